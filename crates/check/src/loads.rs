//! Decides how much of what a load reads really matters.

use manylane_ir::{EntitySet, Function, Module, Op, Span, Value};
use rustc_hash::FxHashSet;

use crate::manifest::Initialized;

/// Where the source copies a struct. Promotion turns such a copy into loads, padding and all.
pub(crate) fn copy_places(module: &Module) -> FxHashSet<Span> {
    let insts = module
        .functions
        .values()
        .flat_map(|function| function.instructions().map(|inst| &function[inst]));
    insts
        .filter(|inst| matches!(inst.op, Op::Copy(_)) && inst.span.line > 0)
        .map(|inst| inst.span)
        .collect()
}

/// How the values of a function are used.
pub(crate) struct Uses {
    copy_places: FxHashSet<Span>,
    /// Used otherwise than by picking lanes.
    whole: EntitySet<Value>,
    /// Used otherwise than by being stored or passed along an edge.
    inspected: EntitySet<Value>,
}

impl Uses {
    pub fn new(function: &Function, copy_places: FxHashSet<Span>) -> Uses {
        let mut uses = Uses { copy_places, whole: EntitySet::new(), inspected: EntitySet::new() };
        for inst in function.instructions() {
            let data = &function[inst];
            if !matches!(data.op, Op::Extract | Op::Shuffle(_)) {
                uses.whole.extend(data.args.iter().copied());
            }
            let looked_at =
                if matches!(data.op, Op::Store(_)) { &data.args[..1] } else { &data.args[..] };
            uses.inspected.extend(looked_at.iter().copied());
        }
        uses
    }

    pub fn initialized(&self, function: &Function, load: Value) -> Initialized {
        let data = &function[load];
        match (self.copy_places.contains(&data.span), self.inspected.contains(load)) {
            (true, false) => Initialized::None,
            (true, true) => Initialized::Some,
            (false, true) if data.ty.is_vector() && !self.whole.contains(load) => Initialized::Some,
            _ => Initialized::All,
        }
    }
}
