//! Copies and fills, on all cores when they are large.
#![allow(unsafe_code)]

use std::ptr::copy_nonoverlapping;

use manylane_target::Caches;

use super::pool::parallel_for;
use crate::Result;
use crate::device::{Fill, Stream, Transfer};

/// What a thread takes at a time. A multiple of every pattern's length.
const PIECE_BYTES: usize = 128 << 10;

/// Less than this is done sooner than a worker wakes.
const SHARED_BYTES: usize = 512 << 10;

/// A cache line's multiple that holds any pattern.
const BLOCK_BYTES: usize = 128;

/// The stream of a device that works on the host's memory, at once.
pub struct HostStream;

impl Stream for HostStream {
    unsafe fn copy(&self, &Transfer { to, from, extent }: &Transfer) -> Result<()> {
        let bypass = outgrows_cache(extent, 2);
        for_each_piece(extent, &|x, y, z, size| {
            let to = to.row(y, z).offset(x).address() as *mut u8;
            let from = from.row(y, z).offset(x).address() as *const u8;
            // SAFETY: the piece lies in both boxes, which the caller vouches for.
            unsafe { write_blocks(to, size, bypass, from, usize::MAX) }
        });
        Ok(())
    }

    unsafe fn fill(&self, &Fill { to, extent, pattern }: &Fill) -> Result<()> {
        let bypass = outgrows_cache(extent, 1);
        // Any stretch of up to a block can be read from the first block on.
        let mut repeats = [0; 2 * BLOCK_BYTES];
        repeats
            .iter_mut()
            .enumerate()
            .for_each(|(at, byte)| *byte = pattern[at & (pattern.len() - 1)]);
        let is_one_byte = pattern.iter().all(|&byte| byte == pattern[0]);
        for_each_piece(extent, &|x, y, z, size| {
            let to = to.row(y, z).offset(x).address() as *mut u8;
            // SAFETY: the piece lies in the box, which the caller vouches for.
            unsafe {
                if is_one_byte && !bypass {
                    to.write_bytes(pattern[0], size);
                } else {
                    write_blocks(to, size, bypass, repeats.as_ptr(), BLOCK_BYTES - 1);
                }
            }
        });
        Ok(())
    }
}

/// Whether this many boxes would push all else, and their own beginnings, out of the cache.
fn outgrows_cache(extent: [usize; 3], boxes: usize) -> bool {
    let bytes = extent.iter().product::<usize>();
    extent[0] >= 16 * BLOCK_BYTES
        && bytes >= SHARED_BYTES
        && (bytes * boxes) as u64 > Caches::of_host().shared_bytes
}

/// Calls `work(x, y, z, size)` on stretches of rows that cover a box.
fn for_each_piece(
    [width, height, depth]: [usize; 3],
    work: &(dyn Fn(usize, usize, usize, usize) + Sync),
) {
    let rows = height * depth;
    let whole_rows = |rows: std::ops::Range<usize>| {
        rows.for_each(|row| work(0, row % height, row / height, width))
    };
    if width * rows < SHARED_BYTES {
        whole_rows(0..rows);
    } else if width <= PIECE_BYTES {
        let step = PIECE_BYTES / width;
        parallel_for(rows.div_ceil(step), &|piece| {
            whole_rows(piece * step..rows.min((piece + 1) * step))
        });
    } else {
        let in_row = width.div_ceil(PIECE_BYTES);
        parallel_for(rows * in_row, &|piece| {
            let row = piece / in_row;
            let x = piece % in_row * PIECE_BYTES;
            work(x, row % height, row / height, PIECE_BYTES.min(width - x));
        });
    }
}

/// Sets byte `i` of `to` to byte `i & wrap` of `from`, perhaps bypassing the cache.
///
/// # Safety
/// `to` is valid for `size` bytes. So is `from`, which is apart from it; or it holds two blocks
/// that are alike, and `wrap` wraps at one.
unsafe fn write_blocks(to: *mut u8, size: usize, bypass: bool, from: *const u8, wrap: usize) {
    // SAFETY: each stretch ends within `size`, and is no longer than a block if `from` wraps.
    unsafe {
        if wrap == usize::MAX && !bypass {
            return copy_nonoverlapping(from, to, size);
        }
        let head = to.align_offset(BLOCK_BYTES).min(size);
        let tail = size - (size - head) % BLOCK_BYTES;
        copy_nonoverlapping(from, to, head);
        for at in (head..tail).step_by(BLOCK_BYTES) {
            write_block(to.add(at), from.add(at & wrap), bypass);
        }
        copy_nonoverlapping(from.add(tail & wrap), to.add(tail), size - tail);
        #[cfg(target_arch = "x86_64")]
        if bypass {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// # Safety
/// Both are valid for a block, and `to` is aligned to one. After a bypass, the caller fences.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn write_block(to: *mut u8, from: *const u8, bypass: bool) {
    // SAFETY: as the caller vouches.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if bypass {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            for at in (0..BLOCK_BYTES / 16).map(|vector| vector * 16) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
            return;
        }
        copy_nonoverlapping(from, to, BLOCK_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{Place, Strided};

    #[test]
    fn boxes_of_every_shape_are_written_and_nothing_else_is() {
        let pattern = [1, 2, 3, 4];
        for extent @ [width, height, depth] in
            [[4, 1, 1], [700_004, 1, 1], [140_000, 2, 2], [1000, 300, 2]]
        {
            let row_pitch = width + 3;
            let slice_pitch = (width + 3) * height + 5;
            let strided = |start: *const u8| Strided {
                start: Place::Host(start as u64),
                row_pitch,
                slice_pitch,
            };
            let mut expected = vec![0; 1 + slice_pitch * depth];
            for row in 0..height * depth {
                let start = 1 + row / height * slice_pitch + row % height * row_pitch;
                expected[start..][..width].copy_from_slice(&pattern.repeat(width / 4));
            }
            let mut filled = vec![0; expected.len()];
            let mut copied = vec![0; expected.len()];
            let [first, second] =
                [&mut filled, &mut copied].map(|bytes| strided(bytes[1..].as_mut_ptr()));
            // SAFETY: each box lies in a vector of its own.
            unsafe {
                HostStream.fill(&Fill { to: first, extent, pattern: &pattern }).unwrap();
                HostStream.copy(&Transfer { to: second, from: first, extent }).unwrap();
            }
            assert!(filled == expected && copied == expected, "{extent:?}");
        }
    }

    #[test]
    fn bypassing_the_cache_changes_no_byte() {
        let source: Vec<u8> = (0..1000u32).map(|at| (at * 7) as u8).collect();
        for (start, size) in [(0, 1000), (3, 900), (77, 40)] {
            let mut target = vec![0; 1100];
            // SAFETY: both vectors are long enough.
            unsafe {
                write_blocks(target[start..].as_mut_ptr(), size, true, source.as_ptr(), usize::MAX)
            };
            assert_eq!(
                target,
                [&vec![0; start], &source[..size], &vec![0; 1100 - start - size]].concat()
            );
        }
    }
}
