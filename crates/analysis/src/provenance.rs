//! Which object each pointer points into.
//!
//! ```
//! # use manylane_analysis::{Origin, Provenance};
//! # let module: manylane_ir::Module = "fn @f(a: ptr.global, b: ptr.global, test: bool) { start:
//! moved = ptr_add a, i32 4
//! either = select test, moved, b
//! loaded: ptr.global = load.8 either
//! # return \n }".parse()?;
//! # let function = module.functions.values().next().unwrap();
//! # let a = function.params()[0];
//! # let [moved, either, loaded] = function.instructions().collect::<Vec<_>>()[..] else { panic!() };
//! let provenance = Provenance::new(function);
//! assert_eq!(provenance.of(moved), Origin::Given(a));
//! assert_eq!(provenance.of(either), Origin::Several);
//! assert_eq!(provenance.of(loaded), Origin::Unknown(loaded));
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    AddressSpace, Block, CastOp, Function, Global, ImageField, NEAR_LIMIT, Op, PointerFacts,
    SecondaryMap, Slot, Value,
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// Where a pointer comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It is not a pointer, or it has no value.
    #[default]
    Nothing,
    /// A parameter, the answer to a query, or the pixels of a kernel's image. Its [`PointerFacts`]
    /// describe the object.
    Given(Value),
    Slot(Slot),
    Global(Global),
    /// One of several of those, or null.
    Several,
    /// Anything at all, because this value made a pointer out of memory, a call or a number.
    Unknown(Value),
}

impl Origin {
    /// Whether it is one object, whose start can be named.
    pub fn is_single(self) -> bool {
        matches!(self, Origin::Given(_) | Origin::Slot(_) | Origin::Global(_))
    }

    /// Whether it is one object, to which no parameter but its own leads.
    pub fn is_exclusive(self, function: &Function) -> bool {
        let Origin::Given(root) = self else { return matches!(self, Origin::Slot(_)) };
        let is_local_argument =
            function.kernel.is_some() && function.ty(root).space() == Some(AddressSpace::Local);
        function.pointer_facts[root].distinct || is_local_argument
    }

    fn join(self, other: Origin) -> Origin {
        match (self, other) {
            (Origin::Nothing, origin) | (origin, Origin::Nothing) => origin,
            (unknown @ Origin::Unknown(_), _) | (_, unknown @ Origin::Unknown(_)) => unknown,
            _ if self == other => self,
            _ => Origin::Several,
        }
    }

    /// The origin of a pointer in `block` that is not derived from others.
    fn of_root(function: &Function, value: Value, block: Block) -> Origin {
        let inst = &function[value];
        let has_facts = function.pointer_facts[value] != PointerFacts::default();
        match inst.op {
            Op::Undef => Origin::Nothing,
            Op::SlotAddress(slot) => Origin::Slot(slot),
            Op::GlobalAddress(global) => Origin::Global(global),
            Op::Const(0) | Op::FunctionAddress(_) => Origin::Several,
            Op::Param | Op::Query(..) => Origin::Given(value),
            Op::Image(ImageField::Data)
                if function.kernel.is_some() && function.params().contains(&inst.args[0]) =>
            {
                Origin::Given(value)
            }
            // Elsewhere it could be another pointer each time that it is made.
            _ if has_facts && block == Function::ENTRY => Origin::Given(value),
            _ => Origin::Unknown(value),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Finding {
    origin: Origin,
    /// Whether it may point into an object that is not near.
    may_be_far: bool,
}

/// The origins of a function's pointers.
pub struct Provenance {
    findings: SecondaryMap<Value, Finding>,
    roots: Vec<Value>,
}

/// Whether an operation yields a pointer into the object of one of its operands.
fn passes_on(op: &Op) -> bool {
    matches!(op, Op::PtrAdd | Op::Cast(CastOp::Space) | Op::Select)
}

/// Calls `visit` with each use of a pointer, and with the pointer that the use derives, if any.
/// Accesses and comparisons, which let no one else see the pointer, are left out.
fn for_each_use(function: &Function, mut visit: impl FnMut(Value, Option<Value>)) {
    let is_pointer = |value: Value| function.ty(value).is_ptr();
    for &block in &Cfg::of(function).order {
        for &inst in &function[block].insts {
            let data = &function[inst];
            for (index, &arg) in data.args.iter().enumerate().filter(|&(_, &arg)| is_pointer(arg)) {
                match data.op {
                    Op::Copy(_) | Op::Compare(_) | Op::Prefetch | Op::PointsInto(_) => {}
                    ref op
                        if index == 0 && (op.access().is_some() || matches!(op, Op::Atomic(_))) => {
                    }
                    ref op => visit(arg, passes_on(op).then_some(inst)),
                }
            }
        }
        for edge in function[block].terminator.edges() {
            let pairs = edge.args.iter().zip(&function[edge.block].params);
            pairs
                .filter(|&(&arg, _)| is_pointer(arg))
                .for_each(|(&arg, &param)| visit(arg, Some(param)));
        }
    }
}

impl Provenance {
    pub fn new(function: &Function) -> Provenance {
        let mut derived = SecondaryMap::<Value, SmallVec<[Value; 2]>>::new();
        let mut roots: Vec<_> = function.params().iter().map(|&it| (it, Function::ENTRY)).collect();
        for_each_use(function, |pointer, user| {
            if function[pointer].op.is_floating() && derived[pointer].is_empty() {
                roots.push((pointer, Function::ENTRY));
            }
            derived[pointer].extend(user);
        });
        for &block in &Cfg::of(function).order {
            let insts =
                function[block].insts.iter().filter(|&&inst| !passes_on(&function[inst].op));
            roots.extend(insts.map(|&inst| (inst, block)));
        }
        roots.retain(|&(root, _)| function.ty(root).is_ptr());

        let finding = |&(root, block): &(Value, Block)| {
            let origin = Origin::of_root(function, root, block);
            let may_be_far = match origin {
                Origin::Given(root) => !function.pointer_facts[root].near,
                Origin::Slot(slot) => u64::from(function.slots[slot].size) > NEAR_LIMIT,
                Origin::Nothing | Origin::Global(_) => false,
                Origin::Several | Origin::Unknown(_) => true,
            };
            (root, Finding { origin, may_be_far })
        };
        let mut pending: Vec<_> = roots.iter().map(finding).collect();
        let mut findings = SecondaryMap::<Value, Finding>::with_capacity(function.values.len());
        while let Some((value, new)) = pending.pop() {
            let old = findings[value];
            let origin = old.origin.join(new.origin);
            let joined = Finding { origin, may_be_far: old.may_be_far || new.may_be_far };
            if joined != old {
                findings[value] = joined;
                pending.extend(derived[value].iter().map(|&user| (user, joined)));
            }
        }
        Provenance { findings, roots: roots.into_iter().map(|(root, _)| root).collect() }
    }

    pub fn of(&self, pointer: Value) -> Origin {
        self.findings[pointer].origin
    }

    /// Whether every object that it may point into is near (see [`NEAR_LIMIT`]).
    pub fn is_near(&self, pointer: Value) -> bool {
        !self.findings[pointer].may_be_far && self.of(pointer) != Origin::Nothing
    }

    /// Whether a write through one pointer can never touch what the other reaches.
    pub fn are_apart(&self, function: &Function, a: Value, b: Value) -> bool {
        match (self.of(a), self.of(b)) {
            (a, b) if a == b || !a.is_single() || !b.is_single() => false,
            (Origin::Global(_), Origin::Global(_)) => true,
            (a, b) => a.is_exclusive(function) || b.is_exclusive(function),
        }
    }

    /// The values that make pointers of unknown origin.
    pub fn unknown_roots(&self) -> impl Iterator<Item = Value> {
        self.roots.iter().copied().filter(|&root| matches!(self.of(root), Origin::Unknown(_)))
    }

    /// The objects whose addresses this function stores, converts, passes on or mixes with others.
    /// A pointer with no single origin may lead to those.
    pub fn escaped(&self, function: &Function) -> FxHashSet<Origin> {
        let mut escaped = FxHashSet::default();
        for_each_use(function, |pointer, user| {
            if user.is_none_or(|user| self.of(user) != self.of(pointer)) {
                escaped.insert(self.of(pointer));
            }
        });
        escaped
    }

    /// The parameters whose objects cannot change while a kernel runs: each is distinct, and the
    /// kernel only loads from it.
    pub fn unchanging_params(&self, kernel: &Function) -> Vec<Value> {
        let mut changing = self.escaped(kernel);
        for inst in kernel.instructions().map(|inst| &kernel[inst]) {
            if inst.op.has_effect() && inst.op != Op::Prefetch {
                changing.extend(inst.args.first().map(|&pointer| self.of(pointer)));
            }
        }
        let is_unchanging = |&param: &Value| {
            kernel.pointer_facts[param].distinct && !changing.contains(&Origin::Given(param))
        };
        kernel.params().iter().copied().filter(is_unchanging).collect()
    }
}
