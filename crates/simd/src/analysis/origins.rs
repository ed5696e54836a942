//! The object that each pointer points into.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{CastOp, Function, Global, NEAR_LIMIT, Op, SecondaryMap, Slot, Value};

/// Where a pointer comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// Not a pointer, or one with no value.
    #[default]
    Nothing,
    Param(Value),
    Slot(Slot),
    Global(Global),
    /// One of several objects, or an unknown one.
    Other,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Source {
    origin: Origin,
    far: bool,
}

impl Source {
    fn join(self, other: Source) -> Source {
        let origin = match (self.origin, other.origin) {
            (Origin::Nothing, origin) | (origin, Origin::Nothing) => origin,
            (a, b) if a == b => a,
            _ => Origin::Other,
        };
        Source { origin, far: self.far || other.far }
    }
}

/// The origins of a function's pointers.
pub struct Origins(SecondaryMap<Value, Source>);

impl Origins {
    pub fn new(function: &Function) -> Origins {
        let mut origins = Origins(SecondaryMap::with_capacity(function.values.len()));
        let unknown = Source { origin: Origin::Other, far: true };
        for (value, inst) in &function.values {
            if inst.ty.is_ptr() && matches!(inst.op, Op::Const(_)) {
                origins.0[value] = unknown;
            }
        }
        for &param in function.params() {
            let far = !function.pointer_facts[param].near;
            origins.0[param] = Source { origin: Origin::Param(param), far };
        }
        let order = reverse_postorder(function);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &order {
                for &value in function[block].insts.iter().filter(|&&v| function.ty(v).is_ptr()) {
                    let args = &function[value].args;
                    origins.0[value] = match function[value].op {
                        Op::SlotAddress(slot) => {
                            let far = u64::from(function.slots[slot].size) > NEAR_LIMIT;
                            Source { origin: Origin::Slot(slot), far }
                        }
                        Op::GlobalAddress(id) => Source { origin: Origin::Global(id), far: false },
                        Op::PtrAdd | Op::Cast(CastOp::Space) => origins.0[args[0]],
                        Op::Select => origins.0[args[1]].join(origins.0[args[2]]),
                        _ => unknown,
                    };
                }
                for edge in function[block].terminator.edges() {
                    for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                        let joined = origins.0[param].join(origins.0[arg]);
                        changed |= std::mem::replace(&mut origins.0[param], joined) != joined;
                    }
                }
            }
        }
        origins
    }

    pub fn of(&self, pointer: Value) -> Origin {
        self.0[pointer].origin
    }

    /// Whether every object that it may point into is near (see [`NEAR_LIMIT`]).
    pub fn is_near(&self, pointer: Value) -> bool {
        !self.0[pointer].far && self.of(pointer) != Origin::Nothing
    }

    /// Whether a write through one pointer can never touch what the other reaches.
    pub fn are_apart(&self, function: &Function, a: Value, b: Value) -> bool {
        let distinct = |origin| match origin {
            Origin::Param(param) => function.pointer_facts[param].distinct,
            _ => true,
        };
        match (self.of(a), self.of(b)) {
            (Origin::Other | Origin::Nothing, _) | (_, Origin::Other | Origin::Nothing) => false,
            (a @ Origin::Param(_), b @ Origin::Param(_)) => a != b && (distinct(a) || distinct(b)),
            (a, b) => a != b && distinct(a) && distinct(b),
        }
    }
}
