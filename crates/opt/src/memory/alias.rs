//! Decides whether two accesses may touch the same bytes.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    AddressSpace, BinaryOp, CastOp, EntitySet, Function, Global, Op, ParamKind, PointerFacts,
    SecondaryMap, Slot, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::Context;
use crate::fold::constant_offset;

/// What a pointer was derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Object {
    Slot(Slot),
    Global(Global),
    /// A parameter, or another pointer that has facts of its own.
    Given(Value),
    Unknown,
}

/// The bytes that an access touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// The address is exactly `base + offset`.
    pub base: Value,
    pub offset: i64,
    /// `None` if the extent is unknown.
    pub bytes: Option<u32>,
    pub object: Object,
    space: AddressSpace,
    /// Modulo 2³², the address is `residue` more than the sum of terms that has this number.
    family: u32,
    residue: u32,
    /// The object is not one that another [`Object::Given`] may be.
    is_identified: bool,
    /// Nor does a pointer of unknown origin lead to it.
    is_hidden: bool,
}

impl Location {
    pub fn may_overlap(&self, other: &Location) -> bool {
        use AddressSpace::*;
        if self.family == other.family
            && let (Some(mine), Some(theirs)) = (self.bytes, other.bytes)
        {
            let ahead = other.residue.wrapping_sub(self.residue);
            return ahead < mine || ahead.wrapping_neg() < theirs;
        }
        match (self.space, other.space) {
            // One of the two writes, or the question would not be asked.
            (Constant, _) | (_, Constant) => return false,
            (Generic, _) | (_, Generic) => {}
            (mine, theirs) if mine != theirs => return false,
            _ => {}
        }
        match (self.object, other.object) {
            (mine, theirs) if mine == theirs => true,
            (Object::Unknown, _) => !other.is_hidden,
            (_, Object::Unknown) => !self.is_hidden,
            _ => !self.is_identified && !other.is_identified,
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
        self.is_hidden && matches!(self.object, Object::Slot(_))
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

type Terms = SmallVec<[(Value, u32); 4]>;

/// The origins of a function's pointers.
pub(crate) struct Aliases<'a> {
    context: Context<'a>,
    origins: SecondaryMap<Value, Option<Object>>,
    escaped: FxHashSet<Object>,
    families: FxHashMap<Terms, u32>,
}

impl<'a> Aliases<'a> {
    pub fn new(function: &Function, cfg: &Cfg, context: &Context<'a>) -> Aliases<'a> {
        let mut users = SecondaryMap::<Value, SmallVec<[Value; 2]>>::new();
        let mut pending = Vec::new();
        let mut leaks = EntitySet::new();
        let is_pointer = |value: &&Value| function.ty(**value).is_ptr();
        pending.extend(
            function.params().iter().filter(is_pointer).map(|&param| (param, Object::Given(param))),
        );
        for &block in &cfg.order {
            for &inst in &function[block].insts {
                let data = &function[inst];
                for (index, &arg) in data.args.iter().enumerate().filter(|(_, arg)| is_pointer(arg))
                {
                    match data.op {
                        Op::PtrAdd | Op::Cast(CastOp::Space) | Op::Select => users[arg].push(inst),
                        Op::Copy(_) | Op::Compare(_) | Op::Prefetch | Op::PointsInto(_) => {}
                        Op::Atomic(_) if index == 0 => {}
                        ref op if index == 0 && op.access().is_some() => {}
                        _ => _ = leaks.insert(arg),
                    }
                }
                pending.extend(match data.op {
                    _ if !data.ty.is_ptr() => None,
                    Op::PtrAdd | Op::Cast(CastOp::Space) | Op::Select => None,
                    Op::SlotAddress(slot) => Some((inst, Object::Slot(slot))),
                    Op::GlobalAddress(global) => Some((inst, Object::Global(global))),
                    _ if function.pointer_facts[inst] != PointerFacts::default() => {
                        Some((inst, Object::Given(inst)))
                    }
                    _ => Some((inst, Object::Unknown)),
                });
            }
            for edge in function[block].terminator.edges() {
                let pairs = edge.args.iter().zip(&function[edge.block].params);
                pairs
                    .filter(|(arg, _)| is_pointer(arg))
                    .for_each(|(&arg, &param)| users[arg].push(param));
            }
        }
        // An address written as a number may be that of anything.
        let is_literal =
            |value: Value| matches!(function[value].op, Op::Const(1..) | Op::ConstLanes(_));
        pending.extend(
            users
                .iter()
                .filter(|(value, users)| !users.is_empty() && is_literal(*value))
                .map(|(value, _)| (value, Object::Unknown)),
        );

        let mut aliases = Aliases {
            context: *context,
            origins: SecondaryMap::new(),
            escaped: FxHashSet::default(),
            families: FxHashMap::default(),
        };
        while let Some((value, object)) = pending.pop() {
            let old = aliases.origins[value];
            let is_mixed = old.is_some_and(|old| old != object);
            if is_mixed || leaks.contains(value) {
                aliases.escaped.extend([object].into_iter().chain(old));
            }
            let merged = if is_mixed { Object::Unknown } else { object };
            if aliases.origins[value].replace(merged) != Some(merged) {
                pending.extend(users[value].iter().map(|&user| (user, merged)));
            }
        }
        aliases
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
            _ => function.pointer_facts[start].size.or_else(|| aggregate_size(function, start)),
        };
        size.zip(location.bytes).is_some_and(|(size, bytes)| {
            let ((least, most), offset) = (index.map_or((0, 0), span), i128::from(location.offset));
            least + offset >= 0 && most + offset + i128::from(bytes) <= size.into()
        })
    }

    fn locate(&mut self, function: &Function, pointer: Value, bytes: Option<u32>) -> Location {
        let (base, offset) = constant_offset(function, pointer);
        let object = self.origins[pointer].unwrap_or(Object::Unknown);
        let space = function.ty(pointer).space().unwrap_or(AddressSpace::Generic);
        let is_contained = !self.escaped.contains(&object);
        let (is_identified, is_hidden) = match object {
            Object::Slot(_) => (true, is_contained),
            // A function may be passed the address of a variable, but a kernel may not.
            Object::Global(_) => (function.kernel.is_some() && space == AddressSpace::Local, false),
            Object::Given(root) => {
                let is_distinct = function.pointer_facts[root].distinct
                    || function.kernel.is_some() && space == AddressSpace::Local;
                (is_distinct, is_distinct && is_contained)
            }
            Object::Unknown => (false, false),
        };
        let (mut terms, mut residue) = (Terms::new(), offset as u32);
        add_terms(function, base, 1, &mut terms, &mut residue, &mut 24);
        terms.sort_unstable();
        let next = self.families.len() as u32;
        let family = *self.families.entry(terms).or_insert(next);
        Location { base, offset, bytes, object, space, family, residue, is_identified, is_hidden }
    }
}

fn aggregate_size(function: &Function, pointer: Value) -> Option<u64> {
    let index = function.params().iter().position(|&param| param == pointer)?;
    match function.kernel.as_ref()?.params[index].kind {
        ParamKind::Aggregate { size, .. } => Some(size.into()),
        _ => None,
    }
}

/// Adds `value × factor` to a sum modulo 2³², where extensions and overflow make no difference.
/// It looks into at most `fuel` definitions.
fn add_terms(
    function: &Function,
    value: Value,
    factor: u32,
    terms: &mut Terms,
    constant: &mut u32,
    fuel: &mut u32,
) {
    let data = &function[value];
    let right = data.args.get(1).and_then(|&arg| function.as_constant(arg));
    let parts: SmallVec<[u32; 2]> = match (&data.op, right) {
        (&Op::Const(raw), _) => {
            *constant = constant.wrapping_add((raw as u32).wrapping_mul(factor));
            return;
        }
        _ if *fuel == 0 => SmallVec::new(),
        (Op::PtrAdd | Op::Binary(BinaryOp::Add), _) => [1, 1].into(),
        (Op::Binary(BinaryOp::Sub), _) => [1, u32::MAX].into(),
        (Op::Binary(BinaryOp::Mul), Some(raw)) => [raw as u32][..].into(),
        (Op::Binary(BinaryOp::Shl), Some(count @ ..32)) => [1 << count][..].into(),
        (Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc), _)
            if function.ty(data.args[0]).bits() >= 32 =>
        {
            [1][..].into()
        }
        _ => SmallVec::new(),
    };
    if parts.is_empty() {
        return terms.push((value, factor));
    }
    *fuel -= 1;
    for (&arg, part) in data.args.iter().zip(parts) {
        add_terms(function, arg, factor.wrapping_mul(part), terms, constant, fuel);
    }
}
