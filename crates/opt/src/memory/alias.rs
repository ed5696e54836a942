//! Decides whether two accesses may touch the same bytes.

use manylane_analysis::{Affine, Affines, Origin, Provenance, constant_offset};
use manylane_ir::{AddressSpace, Function, Op, ParamKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Context;

/// The bytes that an access touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// The address is exactly `base + offset`.
    pub base: Value,
    pub offset: i64,
    /// `None` if the extent is unknown.
    pub bytes: Option<u32>,
    pub object: Origin,
    space: AddressSpace,
    /// Addresses that differ only by a constant, modulo 2³², share a `family`. `residue` is that
    /// constant.
    family: u32,
    residue: u32,
    /// Nothing writes the object while the kernel runs.
    is_immutable: bool,
    /// No other parameter of the function points into the object.
    is_exclusive: bool,
    /// Also, its address has not escaped, so no pointer of unknown origin leads to it.
    is_hidden: bool,
}

impl Location {
    /// One of the two is written, or the question would not be asked.
    pub fn may_overlap(&self, other: &Location) -> bool {
        if self.family == other.family
            && let (Some(mine), Some(theirs)) = (self.bytes, other.bytes)
        {
            let ahead = other.residue.wrapping_sub(self.residue);
            return ahead < mine || ahead.wrapping_neg() < theirs;
        }
        self.may_share_object(other)
    }

    /// The same access, so many bytes on.
    pub fn moved(&self, bytes: i64) -> Location {
        Location {
            offset: self.offset.wrapping_add(bytes),
            residue: self.residue.wrapping_add(bytes as u32),
            ..*self
        }
    }

    /// Like [`Location::may_overlap`], wherever in their objects the two may be.
    pub fn may_share_object(&self, other: &Location) -> bool {
        let is_generic = [self.space, other.space].contains(&AddressSpace::Generic);
        if self.is_immutable || other.is_immutable || self.space != other.space && !is_generic {
            return false;
        }
        match (self.object, other.object) {
            (mine, theirs) if mine == theirs => true,
            (mine, _) if !mine.is_single() => !other.is_hidden,
            (_, theirs) if !theirs.is_single() => !self.is_hidden,
            (Origin::Global(_), Origin::Global(_)) => false,
            _ => !self.is_exclusive && !other.is_exclusive,
        }
    }

    /// The offset of `inner` within this, if it certainly lies within.
    pub fn contains(&self, inner: &Location) -> Option<u32> {
        let start = u32::try_from(inner.offset.checked_sub(self.offset)?).ok()?;
        (self.base == inner.base && start.checked_add(inner.bytes?)? <= self.bytes?)
            .then_some(start)
    }

    /// Whether other work-items and callees are unable to reach it.
    pub fn is_own(&self) -> bool {
        self.is_hidden && matches!(self.object, Origin::Slot(_))
    }
}

/// What an instruction does to memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effects {
    pub reads: Option<Location>,
    pub writes: Option<Location>,
    /// It may read and write all that is not [this work-item's own](Location::is_own).
    pub is_opaque: bool,
}

impl Effects {
    /// What it reads, or else what it writes.
    pub fn location(&self) -> Option<Location> {
        self.reads.or(self.writes)
    }

    pub fn may_write(&self, location: &Location) -> bool {
        self.touches(self.writes, location)
    }

    pub fn may_read(&self, location: &Location) -> bool {
        self.touches(self.reads, location)
    }

    pub fn is_read_only(&self) -> bool {
        self.writes.is_none() && !self.is_opaque
    }

    fn touches(&self, accessed: Option<Location>, location: &Location) -> bool {
        self.is_opaque && !location.is_own()
            || accessed.is_some_and(|own| own.may_overlap(location))
    }
}

/// What is known of where a function's pointers lead.
pub(crate) struct Aliases<'a> {
    context: Context<'a>,
    provenance: Provenance,
    escaped: FxHashSet<Origin>,
    affines: Affines<'a>,
    /// A number for each address without its constant.
    families: FxHashMap<Affine, u32>,
}

impl<'a> Aliases<'a> {
    pub fn new(function: &Function, context: &Context<'a>) -> Aliases<'a> {
        let provenance = Provenance::new(function);
        Aliases {
            context: *context,
            escaped: provenance.escaped(function),
            provenance,
            affines: Affines::modulo(32),
            families: FxHashMap::default(),
        }
    }

    pub fn effects(&mut self, function: &Function, inst: Value) -> Effects {
        let data = &function[inst];
        let args = &data.args[..];
        let context = self.context;
        let mut at =
            |index: usize, bytes: Option<u32>| Some(self.locate(function, args[index], bytes));
        let size_of = |value: Value| Some(context.bytes(function.ty(value)));
        let length = || function.as_constant(args[2]).and_then(|bytes| u32::try_from(bytes).ok());
        let (reads, writes) = match data.op {
            Op::Load(_) | Op::MaskedLoad(_) => (at(0, size_of(inst)), None),
            Op::Store(_) | Op::MaskedStore(_) => (None, at(0, size_of(args[1]))),
            Op::Gather(_) => (at(0, None), None),
            Op::Scatter(_) => (None, at(0, None)),
            Op::Copy(_) => (at(1, length()), at(0, length())),
            Op::Fill(_) => (None, at(0, length())),
            Op::Atomic(_) => (at(0, None), at(0, None)),
            _ => (None, None),
        };
        let is_opaque = match data.op {
            Op::Prefetch => false,
            // Old code synchronizes through volatile accesses, and through relaxed atomics.
            ref op if let Some(access) = op.access() => access.volatile,
            ref op => op.has_effect() || op.is_convergent(),
        };
        Effects { reads, writes, is_opaque }
    }

    /// Whether reading a location cannot fault. `span` gives the least and the most that an offset
    /// can be.
    pub fn is_readable(
        &self,
        function: &Function,
        location: &Location,
        span: impl FnOnce(Value) -> (i128, i128),
    ) -> bool {
        let (start, index) = match (&function[location.base].op, &function[location.base].args[..])
        {
            (Op::PtrAdd, &[start, index]) => (start, Some(index)),
            _ => (location.base, None),
        };
        let size = match function[start].op {
            Op::SlotAddress(slot) => Some(function.slots[slot].size.into()),
            Op::GlobalAddress(global) => {
                self.context.global(global).filter(|data| !data.imported).map(|data| data.size)
            }
            _ if let Some(ParamKind::Aggregate { size, .. }) = function.param_kind(start) => {
                Some(size.into())
            }
            _ => function.pointer_facts[start].size,
        };
        size.zip(location.bytes).is_some_and(|(size, bytes)| {
            let (least, most) = index.map_or((0, 0), span);
            let offset = i128::from(location.offset);
            least + offset >= 0 && most + offset + i128::from(bytes) <= size.into()
        })
    }

    fn locate(&mut self, function: &Function, pointer: Value, bytes: Option<u32>) -> Location {
        let (base, offset) = constant_offset(function, pointer);
        let object = self.provenance.of(pointer);
        let space = match function.ty(pointer).space() {
            // One buffer may be given as both.
            Some(AddressSpace::Constant) => AddressSpace::Global,
            space => space.unwrap_or(AddressSpace::Generic),
        };
        let is_immutable = match object {
            Origin::Global(id) => {
                self.context.global(id).is_some_and(|it| it.space == AddressSpace::Constant)
            }
            Origin::Given(root) => matches!(
                function.param_kind(root),
                Some(ParamKind::Aggregate { .. } | ParamKind::Image(..))
            ),
            _ => false,
        };
        let is_exclusive = object.is_exclusive(function);
        let is_hidden = is_exclusive && !self.escaped.contains(&object);
        let mut address = self.affines.of(function, pointer);
        let residue = std::mem::take(&mut address.constant) as u32;
        let next = self.families.len() as u32;
        let family = *self.families.entry(address).or_insert(next);
        Location {
            base,
            offset,
            bytes,
            object,
            space,
            family,
            residue,
            is_immutable,
            is_exclusive,
            is_hidden,
        }
    }
}
