//! Finds butterflies: addresses like that of `array[id ^ distance]`, as in sorting networks and
//! FFTs.

use manylane_analysis::linear_operands;
use manylane_ir::{BinaryOp, Function, Op, Type, Value};

use super::{Divergence, Step};

const LONGEST_PATH: usize = 12;

/// The instructions from such an address, of a scalar of type `ty`, down to its `xor`.
pub fn path_to_butterfly(
    function: &Function,
    shapes: &Divergence,
    lanes: u16,
    pointer: Value,
    ty: Type,
) -> Option<Vec<Value>> {
    if ty.is_vector() || ty.is_ptr() {
        return None;
    }
    let mut path = vec![pointer];
    let mut scale = 1i64;
    while path.len() < LONGEST_PATH {
        let inst = &function[path[path.len() - 1]];
        let mut moving = inst.args.iter().filter(|&&arg| !shapes.shape(arg).lanes.is_uniform());
        let (&operand, None) = (moving.next()?, moving.next()) else { return None };

        match inst.op {
            _ if inst.ty.is_vector() || inst.ty.lane_bits(64) < 32 => return None,
            Op::Binary(BinaryOp::Xor) => {
                let id = shapes.shape(operand);
                let counts = id.lanes == Step::By(1) && id.counting_bits(lanes).is_some();
                let is_scattered = shapes.shape(path[path.len() - 1]).lanes == Step::Varying;
                return (counts && is_scattered && scale == ty.bytes(64).into()).then_some(path);
            }
            _ => {
                let (_, factor) = linear_operands(function, path[path.len() - 1])
                    .into_iter()
                    .find(|&(it, _)| it == operand)?;
                scale = scale.checked_mul(factor)?;
            }
        }
        path.push(operand);
    }
    None
}
