//! Copies between the GPU and memory that is not pinned.
//!
//! The driver passes such bytes through a pinned buffer on one thread, at a fraction of the bus's
//! speed. Here all cores fill or empty one buffer while the GPU works on another. A small read
//! goes through a buffer of ours too, so that it is one trip to the GPU and the wait is our own.
#![allow(unsafe_code)]

use std::sync::Mutex;

use cudarc::driver::sys::{CUpointer_attribute, CUstream};

use super::api::cu;
use super::fence::Mark;
use super::gpu::Gpu;
use crate::Result;
use crate::device::cpu::HostStream;
use crate::device::gpu::wait_until;
use crate::device::{Allocation, DeviceMemory, Place, Stream, Transfer};

const PIECE: usize = 4 << 20;

/// Below this, waking the cores costs what they gain.
const SMALLEST: usize = 2 << 20;

/// The largest read that is quicker through one small buffer.
const SMALL: usize = 256 << 10;

/// Pinned memory, which a GPU keeps once it has needed it. If another queue is using it, the driver
/// does the copy.
#[derive(Default)]
pub struct Staging {
    pieces: Mutex<Option<Box<dyn Allocation>>>,
    small: Mutex<Option<Box<dyn Allocation>>>,
}

/// Does the whole copy, if it is a small read. `wait` returns when the stream is idle.
///
/// # Safety
/// As for [`Stream::copy`].
pub unsafe fn read_small(
    gpu: &'static Gpu,
    stream: CUstream,
    transfer: &Transfer,
    wait: impl FnOnce() -> Result<()>,
) -> Option<Result<()>> {
    let (Place::Host(to), Place::Device(from), [size @ ..=SMALL, 1, 1]) =
        (transfer.to.start, transfer.from.start, transfer.extent)
    else {
        return None;
    };
    let mut small = gpu.staging.small.try_lock().ok()?;
    if small.is_none() {
        *small = gpu.allocate_pinned(SMALL);
    }
    let pinned = small.as_ref()?.address();
    let arrived =
        cu!(cuMemcpyDtoHAsync_v2(pinned as *mut _, from, size, stream)).and_then(|()| wait());
    // SAFETY: the bytes have arrived, and the target is the caller's.
    Some(
        arrived.map(|()| unsafe {
            (to as *mut u8).copy_from_nonoverlapping(pinned as *const u8, size)
        }),
    )
}

/// Does the whole copy, if it is of the kind that gains. The GPU's context is current.
///
/// # Safety
/// As for [`Stream::copy`].
pub unsafe fn copy(gpu: &'static Gpu, stream: CUstream, transfer: &Transfer) -> Option<Result<()>> {
    let (to, from, [size, 1, 1]) = (transfer.to.start, transfer.from.start, transfer.extent) else {
        return None;
    };
    let ((Place::Host(host), Place::Device(_)) | (Place::Device(_), Place::Host(host))) =
        (to, from)
    else {
        return None;
    };
    if size < SMALLEST || is_known_to_cuda(host) {
        return None;
    }
    let mut staging = gpu.staging.pieces.try_lock().ok()?;
    if staging.is_none() {
        *staging = gpu.allocate_pinned(2 * PIECE);
    }
    let pinned = Place::Host(staging.as_ref()?.address());

    let pieces = size.div_ceil(PIECE);
    let leg = |index: usize, is_first: bool| {
        let offset = index * PIECE;
        let between = pinned.offset(index % 2 * PIECE);
        let (to, from) =
            if is_first { (between, from.offset(offset)) } else { (to.offset(offset), between) };
        Transfer::flat(to, from, PIECE.min(size - offset))
    };
    let on_gpu = |Transfer { to, from, extent }| {
        cu!(cuMemcpyAsync(to.start.address(), from.start.address(), extent[0], stream))?;
        Mark::new(gpu, stream, false)
    };
    // SAFETY: one side is a part of the caller's, and the other a piece that the GPU is done with.
    let on_host = |leg: Transfer| unsafe { HostStream.copy(&leg) };
    let wait = |mark: Option<Mark>| mark.map_or(Ok(()), |mark| wait_until(|| mark.poll()));

    let mut under_way = None;
    let outcome = if to == Place::Host(host) {
        (0..=pieces).try_for_each(|index| {
            let next = (index < pieces).then(|| on_gpu(leg(index, true))).transpose()?;
            wait(std::mem::replace(&mut under_way, next))?;
            index.checked_sub(1).map_or(Ok(()), |arrived| on_host(leg(arrived, false)))
        })
    } else {
        (0..pieces).try_for_each(|index| {
            on_host(leg(index, true))?;
            wait(under_way.replace(on_gpu(leg(index, false))?))
        })
    };
    Some(outcome.and(wait(under_way)))
}

/// Whether the memory is pinned or shared, so that the GPU reaches it directly.
fn is_known_to_cuda(address: u64) -> bool {
    let mut kind = 0_u32;
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    cu!(cuPointerGetAttribute((&raw mut kind).cast(), attribute, address)).is_ok()
}
