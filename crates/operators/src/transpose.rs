//! Transposing on a GPU where wide accesses do not fit: rows that start at odd addresses, and pixels
//! that are not one integer.
//!
//! The automatic schedule has each thread turn a small tile in its registers. Here a block turns a
//! tile in shared memory, and a warp reads and writes single samples that lie side by side.

use manylane_jit::*;

/// The bytes of a GPU's widest access.
pub const VECTOR: i32 = 16;

const WARP: i32 = manylane_target::WARP as i32;

/// Whether the rows of a view of `[x, y]` start at addresses that wide accesses cannot take.
pub fn has_odd_rows(view: &View) -> bool {
    view.dims()[1].stride % (VECTOR / view.ty().bytes() as i32) != 0
}

/// For `[x, y]` or `[channel, x, y]`, with pixels of at most [`VECTOR`] bytes. `room` is the bytes of
/// shared memory that a block may have.
pub fn through_shared_memory(input: &ImageParam, channels: i32, room: u64) -> Result<Func> {
    let [c, x, y, column, row, across, down] =
        vars(["c", "x", "y", "column", "row", "across", "down"]);
    let has_channels = input.dimensions() == 3;
    let site = |x, y| if has_channels { vec![c, x, y] } else { vec![x, y] };
    let tile = Func::define("tile", &site(x, y)[..], input.at(&site(x, y)[..]))?;
    let turned = Func::define("transposed", &site(x, y)[..], tile.at(&site(y, x)[..]))?;

    let bytes = input.ty().bytes() as i32 * channels;
    // A little more in each row puts a column's pixels in different banks.
    let pitch = WARP + (4 / bytes).max(1);
    // A row that is written is long, since the memory sectors at both its ends are only partly filled.
    let width = 1 << (room as i32 / (pitch * bytes)).min(384 / channels).max(WARP).ilog2();
    let warps = (2 * bytes as u32).next_power_of_two().clamp(4, 16) as i32;
    // A thread's samples lie a warp apart.
    let deal = |func: &Func, [x, y]: [Var; 2]| {
        if has_channels {
            func.reorder([c, x])?.fuse(c, x, x)?;
        }
        func.tile([x, y], [column, row], [WARP, warps])?.reorder([x, y, column, row])?;
        func.unroll(x)?.unroll(y)?.gpu_threads([column, row]).map(drop)
    };
    if has_channels {
        turned.bound(c, 0, channels)?;
    }
    turned.split_with(x, x, across, width, TailStrategy::ShiftInwards)?;
    turned.split_with(y, y, down, WARP, TailStrategy::ShiftInwards)?;
    turned.reorder([across, down, x, y])?.gpu_blocks([x, y])?;
    deal(&turned, [across, down])?;
    deal(tile.compute_at(&turned, x)?.align_storage(x, pitch)?, [x, y])?;
    Ok(turned)
}
