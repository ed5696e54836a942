//! How values change from one iteration of a loop to the next. The answers guide choices of speed,
//! and are not exact where paths join or integers wrap.

use manylane_ir::cfg::LoopData;
use manylane_ir::{CastOp, EntitySet, Function, Op, Value};
use rustc_hash::FxHashMap;

use crate::{linear_operands, split_sum};

/// The steps of the values of one loop.
pub struct LoopSteps(FxHashMap<Value, Option<i64>>);

impl LoopSteps {
    pub fn new(function: &Function, data: &LoopData) -> LoopSteps {
        let blocks = || data.blocks.iter().map(|&block| &function[block]);
        // What is first passed to each parameter within the loop, traced back through other joins.
        let mut passed = FxHashMap::<Value, Value>::default();
        let mut counters = EntitySet::new();
        counters.extend(function[data.header].params.iter().copied());
        let source = |passed: &FxHashMap<_, _>, value| {
            *passed.get(&value).filter(|_| !counters.contains(value)).unwrap_or(&value)
        };
        for edge in blocks().flat_map(|block| block.terminator.edges()) {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                let arg = source(&passed, arg);
                passed.entry(param).or_insert(arg);
            }
        }
        let mut steps = LoopSteps(FxHashMap::default());
        for &value in blocks().flat_map(|block| block.params.iter().chain(&block.insts)) {
            let inst = &function[value];
            let operands = linear_operands(function, value);
            let step = match inst.op {
                Op::Param if counters.contains(value) => {
                    let (before, step) = split_sum(function, passed[&value]);
                    (source(&passed, before) == value).then_some(step)
                }
                Op::Param => steps.advance(source(&passed, value)),
                Op::Cast(CastOp::Space) => steps.advance(inst.args[0]),
                _ if !operands.is_empty() => {
                    operands.into_iter().try_fold(0i64, |sum, (operand, factor)| {
                        sum.checked_add(steps.advance(operand)?.checked_mul(factor)?)
                    })
                }
                ref op => (op.is_pure()
                    && inst.args.iter().all(|&it| steps.advance(it) == Some(0)))
                .then_some(0),
            };
            steps.0.insert(value, step);
        }
        steps
    }

    /// The constant by which the address of a load or a store grows in each iteration.
    pub fn of_access(&self, function: &Function, inst: Value) -> Option<i64> {
        let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
        self.advance(function[inst].args[0])
    }

    /// The constant by which a value grows in each iteration.
    pub fn advance(&self, value: Value) -> Option<i64> {
        *self.0.get(&value).unwrap_or(&Some(0))
    }
}
