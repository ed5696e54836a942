//! Values that are not strided, yet lie in the same pattern in every gang, as `id / 2` does.

use manylane_analysis::linear_operands;
use manylane_ir::BinaryOp::{And, Ashr, Lshr, Or, Xor};
use manylane_ir::{CastOp, Function, Op, Value, eval};

use super::{Divergence, Step};

const DEEPEST: u32 = 10;

/// How far each lane's value is from the first lane's, if that is constant. A 32-bit offset is
/// taken not to wrap, so a pointer must be near.
pub fn lane_offsets(
    function: &Function,
    shapes: &Divergence,
    lanes: u16,
    value: Value,
) -> Option<Vec<i64>> {
    Offsets { function, shapes, lanes }.of(value, 0)
}

struct Offsets<'a> {
    function: &'a Function,
    shapes: &'a Divergence,
    lanes: u16,
}

impl Offsets<'_> {
    fn of(&self, value: Value, depth: u32) -> Option<Vec<i64>> {
        if let Step::By(step) = self.shapes.shape(value).lanes {
            return (0..self.lanes).map(|lane| step.checked_mul(lane.into())).collect();
        }
        let inst = &self.function[value];
        match inst.op {
            _ if depth == DEEPEST || inst.ty.is_vector() => None,
            Op::Cast(CastOp::Sext | CastOp::Zext) => self.low_bits(inst.args[0], depth),
            Op::Binary(op @ (And | Or | Xor | Lshr | Ashr)) => {
                let right = self.function.as_constant(inst.args[1])?;
                let apply = |low: i64| inst.ty.signed(eval::binary(op, inst.ty, low as u64, right));
                let low_bits = self.low_bits(inst.args[0], depth)?;
                Some(low_bits.into_iter().map(|low| apply(low).wrapping_sub(apply(0))).collect())
            }
            _ => {
                let operands = linear_operands(self.function, value);
                let mut sums = (!operands.is_empty()).then(|| vec![0i64; self.lanes.into()])?;
                for (operand, factor) in operands {
                    for (sum, offset) in sums.iter_mut().zip(self.of(operand, depth + 1)?) {
                        *sum = sum.checked_add(offset.checked_mul(factor)?)?;
                    }
                }
                Some(sums)
            }
        }
    }

    /// The offsets of a value, if they fit in the low bits that are zero in its first lane.
    fn low_bits(&self, value: Value, depth: u32) -> Option<Vec<i64>> {
        let ty = Some(self.function.ty(value)).filter(|ty| ty.is_int())?;
        let room = 0..1 << self.shapes.shape(value).low.zeros().min(ty.bits() - 2);
        self.of(value, depth + 1)
            .filter(|offsets| offsets.iter().all(|offset| room.contains(offset)))
    }
}
