//! Makes a quotient and a remainder of the same operands cost one division.

use manylane_ir::BinaryOp::*;
use manylane_ir::cfg::Cfg;
use manylane_ir::{Function, Op};
use rustc_hash::FxHashSet;

use crate::Context;
use crate::edit::rewrite;

/// Writes `x % y` as `x - x / y * y` where the function also divides `x` by `y`, and `y` is not a
/// constant. Says whether it did.
pub fn share_divisions(function: &mut Function, context: &Context) -> bool {
    let divisions: FxHashSet<_> = function
        .instructions()
        .filter_map(|inst| match (&function[inst].op, &function[inst].args[..]) {
            (&Op::Binary(op @ (Sdiv | Udiv)), &[x, y]) if !function[y].op.is_floating() => {
                Some((op, x, y))
            }
            _ => None,
        })
        .collect();
    if divisions.is_empty() {
        return false;
    }
    let cfg = Cfg::new(function);
    rewrite(function, &cfg, context, |folder, inst, old| {
        let data = &folder.function[inst];
        let (&Op::Binary(op @ (Srem | Urem)), &[x, y]) = (&data.op, &data.args[..]) else {
            return None;
        };
        let division = if op == Srem { Sdiv } else { Udiv };
        divisions.contains(&(division, old[0], old[1])).then(|| {
            let quotient = folder.binary(division, x, y);
            let whole = folder.binary(Mul, quotient, y);
            folder.binary(Sub, x, whole)
        })
    })
}
