//! Finds transpositions that the source spells lane by lane, as `(uchar4)(a.x, b.x, c.x, d.x)`, for
//! kernels whose vectors stay whole.

use manylane_ir::{Builder, Function, Op, Value};

use crate::edit::rewrite;
use crate::widen::interleave;

/// Rows of this many bytes or more are zipped; shorter ones are shuffled as one vector.
const ZIPPED_BYTES: u32 = 16;

/// Says whether there was a column. Each gets a whole transposition of its own, and cleaning up
/// leaves one.
pub fn transpose_columns(function: &mut Function) -> bool {
    let size = function.values.len();
    rewrite(function, |b, inst| {
        let (rows, column) = as_column(b.function, inst)?;
        let height = rows.len() as u16;
        let row_type = b.ty(rows[0]);
        let width = row_type.lanes;
        let transposed = if row_type.bytes(64) >= ZIPPED_BYTES {
            interleave(b, rows.as_slice().into(), width).to_vec()
        } else {
            let all = b.concat(&rows);
            vec![b.shuffle(&[all], (0..height * width).map(|i| i % height * width + i / height))]
        };
        Some(lanes_from(b, &transposed, column * height, height))
    });
    function.values.len() > size
}

/// The rows that a `Concat` takes the same lane of, and that lane.
fn as_column(function: &Function, value: Value) -> Option<(Vec<Value>, u16)> {
    let inst = &function[value];
    let parts = || inst.args.iter().map(|&part| &function[part]);
    let first = parts().next().filter(|first| inst.op == Op::Concat && first.op == Op::Extract)?;
    let ty = function.ty(first.args[0]);
    let column = function.as_constant(first.args[1])?;
    let is_alike = |part: &manylane_ir::Inst| {
        part.op == Op::Extract && part.args[1] == first.args[1] && function.ty(part.args[0]) == ty
    };
    let height = inst.args.len();
    let fits = height >= 4 && height.is_power_of_two() && ty.lanes.is_power_of_two();
    (fits && column < ty.lanes.into() && !ty.is_bool() && parts().all(is_alike))
        .then(|| (parts().map(|part| part.args[0]).collect(), column as u16))
}

/// A run of the lanes of several vectors of one type.
fn lanes_from(b: &mut Builder, vectors: &[Value], first: u16, count: u16) -> Value {
    let lanes = b.ty(vectors[0]).lanes;
    let holders =
        &vectors[usize::from(first / lanes)..usize::from((first + count).div_ceil(lanes))];
    let joined = b.concat(holders);
    b.shuffle(&[joined], first % lanes..first % lanes + count)
}
