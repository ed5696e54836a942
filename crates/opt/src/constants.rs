//! Evaluates instructions on supposed constants, without changing them.

use manylane_ir::{BinaryOp, Edge, Function, Op, Terminator, Value};
use rustc_hash::FxHashMap;

use crate::fold::specified_lane;

/// The scalars whose values are known.
#[derive(Default)]
pub(crate) struct Constants(FxHashMap<Value, Option<u64>>);

impl Constants {
    pub fn get(&self, function: &Function, value: Value) -> Option<u64> {
        let literal = function.as_constant(value).filter(|_| !function.ty(value).is_vector());
        literal.or_else(|| *self.0.get(&value)?)
    }

    pub fn set(&mut self, value: Value, raw: Option<u64>) {
        self.0.insert(value, raw);
    }

    /// Works out and notes the value of an instruction, if its operands settle it.
    pub fn evaluate(&mut self, function: &Function, inst: Value) -> Option<u64> {
        let data = &function[inst];
        let mut known = [None; 3];
        known.iter_mut().zip(&data.args).for_each(|(raw, &arg)| *raw = self.get(function, arg));
        let raw = match (&data.op, known) {
            _ if data.ty.is_vector() || data.args.is_empty() => None,
            (Op::Binary(BinaryOp::And), [Some(0), ..] | [_, Some(0), _]) => Some(0),
            (Op::Binary(BinaryOp::Or), [Some(1), ..] | [_, Some(1), _]) if data.ty.is_bool() => {
                Some(1)
            }
            (Op::Select, [Some(0), _, arm] | [Some(_), arm, _]) => arm,
            _ if known.iter().take(data.args.len()).any(Option::is_none) => None,
            (op, _) => {
                let from = function.ty(data.args[0]);
                specified_lane(op, from, data.ty, &known.map(Option::unwrap_or_default))
            }
        };
        self.set(inst, raw);
        raw
    }

    /// The edges that may be taken.
    pub fn edges<'a>(&self, function: &Function, terminator: &'a Terminator) -> &'a [Edge] {
        let edges = terminator.edges();
        let known = terminator.operand().and_then(|value| self.get(function, value));
        let taken = known.and_then(|raw| edges.get(terminator.edge_taken(raw)));
        taken.map_or(edges, std::slice::from_ref)
    }
}
