//! How values change from one round of a loop to the next. The answers guide choices of speed, and
//! are not exact where paths join.

use manylane_ir::cfg::LoopData;
use manylane_ir::{BinaryOp, CastOp, EntitySet, Function, Op, Value};
use rustc_hash::FxHashMap;

const DEEPEST: u32 = 16;

pub struct Round<'a> {
    function: &'a Function,
    inside: EntitySet<Value>,
    /// For the header's parameters, what comes round again.
    next: FxHashMap<Value, Value>,
    /// For the other parameters in the loop, the first thing that is passed to them.
    sources: FxHashMap<Value, Value>,
}

impl<'a> Round<'a> {
    pub fn new(function: &'a Function, data: &LoopData) -> Round<'a> {
        let (next, sources) = Default::default();
        let mut round = Round { function, inside: EntitySet::new(), next, sources };
        for block in data.blocks.iter().map(|&block| &function[block]) {
            round.inside.extend(block.params.iter().chain(&block.insts).copied());
            for edge in block.terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    let arg = round.resolve(arg);
                    let known = if edge.block == data.header {
                        &mut round.next
                    } else {
                        &mut round.sources
                    };
                    known.entry(param).or_insert(arg);
                }
            }
        }
        round
    }

    fn resolve(&self, value: Value) -> Value {
        *self.sources.get(&value).unwrap_or(&value)
    }

    /// The constant by which a value grows in each round.
    pub fn advance(&self, value: Value) -> Option<i64> {
        self.advance_at(value, 0, &mut FxHashMap::default())
    }

    fn advance_at(
        &self,
        value: Value,
        depth: u32,
        known: &mut FxHashMap<Value, Option<i64>>,
    ) -> Option<i64> {
        let value = self.resolve(value);
        if !self.inside.contains(value) {
            return Some(0);
        }
        if let Some(&advance) = known.get(&value) {
            return advance;
        }
        let advance = self.derive(value, &mut |operand| {
            (depth < DEEPEST).then(|| self.advance_at(operand, depth + 1, known))?
        });
        known.insert(value, advance);
        advance
    }

    fn derive(&self, value: Value, advance: &mut dyn FnMut(Value) -> Option<i64>) -> Option<i64> {
        let inst = &self.function[value];
        let constant = inst.args.get(1).and_then(|&right| self.function.as_signed(right));
        let mut operand = |index: usize| advance(inst.args[index]);
        match (&inst.op, constant) {
            (Op::Param, _) => {
                let next = &self.function[*self.next.get(&value)?];
                let adds =
                    next.op == Op::Binary(BinaryOp::Add) && self.resolve(next.args[0]) == value;
                adds.then(|| self.function.as_signed(next.args[1]))?
            }
            (Op::PtrAdd | Op::Binary(BinaryOp::Add), _) => operand(0)?.checked_add(operand(1)?),
            (Op::Binary(BinaryOp::Sub), _) => operand(0)?.checked_sub(operand(1)?),
            (Op::Binary(BinaryOp::Mul), Some(factor)) => operand(0)?.checked_mul(factor),
            (Op::Binary(BinaryOp::Shl), Some(count)) => operand(0)?.checked_mul(1 << (count & 31)),
            (Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc | CastOp::Space), _) => {
                operand(0)
            }
            (op, _) => {
                (op.is_pure() && (0..inst.args.len()).all(|i| operand(i) == Some(0))).then_some(0)
            }
        }
    }
}
