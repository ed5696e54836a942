//! Runs a launch on the pool.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use manylane_ir::FuncId;
use manylane_ir::abi::{ArgumentLayout, MAX_GROUP_SIZE};
use memmap2::MmapMut;

use super::pool::{self, Expected, WORTH_SHARING, thread_count};
use super::tiling::{self, Tiling};
use super::variants::{Needs, Tiers, Variant};
use super::{Program, map_memory};
use crate::Result;
use crate::device::arguments::Invocation;
use crate::device::{DeviceKernel, Grid, KernelLimits, Launch, Stream};

/// A tile should take this many seconds: much more than it takes to claim and enter one, and so
/// little that no thread waits long for the last.
const TILE_TIME: f64 = 15e-6;
const MOST_TILES_A_THREAD: u64 = 32;

/// A granule that suits every variant which needs no whole groups.
const COMMON_GRANULE: [u64; 3] = [256, 8, 1];

/// Room for our own frames and the C library's.
const STACK_MARGIN: usize = 16 << 10;

/// A thread keeps scratch memory of up to this size between launches.
const KEPT_SCRATCH: usize = 4 << 20;

pub struct CpuKernel {
    variants: Arc<Tiers>,
    layout: ArgumentLayout,
}

impl CpuKernel {
    pub(super) fn new(program: Arc<Program>, function: FuncId) -> CpuKernel {
        let variants = Arc::new(Tiers::new(program, function));
        CpuKernel { layout: ArgumentLayout::of(variants.interface()), variants }
    }
}

impl DeviceKernel for CpuKernel {
    fn limits(&self) -> KernelLimits {
        let preferred_multiple = self.variants.program.target.sub_group_size();
        KernelLimits { max_group_size: MAX_GROUP_SIZE, preferred_multiple }
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        tiling::choose_local_size(global_size, thread_count() as u64)
    }

    unsafe fn launch(&self, _: &dyn Stream, launch: &Launch) -> Result<()> {
        let variant = self.variants.choose(launch)?;
        let items = launch.grid.global_size.iter().map(|&size| size as f64).product();
        let (tiling, expected) = plan(variant, &launch.grid, variant.predict(items));
        let run = RunningLaunch { kernel: self, launch, tiling };
        let busy_nanoseconds = AtomicU64::new(0);
        let failure = OnceLock::new();
        pool::share(run.tiling.count(), expected, &|tiles| {
            let start = Instant::now();
            // SAFETY: the variant admits the launch, for whose memory our caller vouches.
            if let Err(error) = unsafe { run.tiles(variant, tiles, start) } {
                _ = failure.set(error);
            }
            busy_nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        });
        variant.record(items, busy_nanoseconds.into_inner());
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn granule(variant: &Variant, grid: &Grid) -> [u64; 3] {
    variant.needs.granule.map_or(grid.local_size, |granule| granule.map(u64::from))
}

/// Tiles a launch that one thread would take about `seconds` over.
fn plan(variant: &Variant, grid: &Grid, seconds: Option<f64>) -> (Tiling, Expected) {
    let threads = thread_count() as u64;
    let granule = granule(variant, grid);
    if variant.needs.waits {
        // Whole groups, in order, so that one may wait for an earlier one. A program that launches no
        // more groups than we have compute units may have each wait for all.
        let groups =
            std::array::from_fn(|axis| grid.local_size[axis].next_multiple_of(granule[axis]));
        let tiling = Tiling::new(grid.global_size, groups, threads * MOST_TILES_A_THREAD);
        let expected =
            if tiling.count() as u64 <= threads { Expected::Together } else { Expected::Long };
        return (tiling, expected);
    }
    if seconds.is_some_and(|seconds| seconds < WORTH_SHARING.as_secs_f64()) {
        // In pieces all the same, so that a wrong guess is found out early.
        return (Tiling::new(grid.global_size, granule, 4), Expected::Short);
    }
    let most = threads * MOST_TILES_A_THREAD;
    let wanted = seconds.map_or(most, |seconds| ((seconds / TILE_TIME) as u64).clamp(2, most));
    let common = Tiling::new(grid.global_size, COMMON_GRANULE, wanted);
    let keeps_options_open = variant.may_improve() && variant.needs.granule.is_some();
    if keeps_options_open && common.suits(granule) && common.count() as u64 >= wanted / 2 {
        return (common, Expected::Long);
    }
    (Tiling::new(grid.global_size, granule, wanted), Expected::Long)
}

/// A launch in progress.
struct RunningLaunch<'a> {
    kernel: &'a CpuKernel,
    launch: &'a Launch<'a>,
    tiling: Tiling,
}

impl<'a> RunningLaunch<'a> {
    /// Runs tiles on this thread until there are no more.
    ///
    /// # Safety
    /// The variant admits the launch, which is safe to run.
    unsafe fn tiles(
        &self,
        variant: &Variant,
        tiles: &mut dyn Iterator<Item = usize>,
        start: Instant,
    ) -> Result<()> {
        let variables = self.kernel.variants.program.variables.address;
        let call = Invocation::new(
            &self.kernel.layout,
            self.launch,
            variant.needs.scratch_bytes,
            variables,
        );
        let better = with_memory(&call, variant.needs, |scratch| {
            (1..).zip(&mut *tiles).find_map(|(done, index)| {
                let tile = self.tiling.tile(index);
                // SAFETY: the tile keeps to the granule, and scratch and stack are as asked for.
                unsafe { self.kernel.variants.call(variant, &call, &tile, scratch) };
                self.better_variant(variant, done, start)
            })
        })?;
        // SAFETY: it admits the launch too.
        better.map_or(Ok(()), |better| unsafe { self.tiles(better, tiles, start) })
    }

    /// A launch that is plainly long does not wait for the next one to get full code.
    fn better_variant(&self, variant: &Variant, done: u32, start: Instant) -> Option<&'a Variant> {
        let share = (self.tiling.count() / thread_count()) as u32;
        if !variant.may_improve()
            || done >= share
            || start.elapsed() * share < 6 * variant.compile_time * done
        {
            return None;
        }
        let variants = &self.kernel.variants;
        let Some(full) = variants.find_full(self.launch) else {
            variants.improve(variant);
            return None;
        };
        self.tiling.suits(granule(full, &self.launch.grid)).then_some(full)
    }
}

/// Lends the scratch memory that a call needs, on a stack with room for it.
pub(super) fn with_memory<T>(
    call: &Invocation,
    needs: Needs,
    work: impl FnOnce(*mut u8) -> T,
) -> Result<T> {
    let stack_bytes = needs.stack_bytes as usize + STACK_MARGIN;
    if stacker::remaining_stack().is_none_or(|left| left < stack_bytes) {
        // `stacker` panics if it gets no memory.
        map_memory(2 * stack_bytes as u64, "a kernel's stack")?;
    }
    with_scratch(call.launch.scratch_size, |scratch| {
        stacker::maybe_grow(stack_bytes, 2 * stack_bytes, || work(scratch))
    })
}

/// Lends this thread's scratch memory, which is aligned to a page.
fn with_scratch<T>(bytes: u64, work: impl FnOnce(*mut u8) -> T) -> Result<T> {
    thread_local!(static KEPT: Cell<Option<MmapMut>> = const { Cell::new(None) });
    let kept =
        KEPT.try_with(Cell::take).ok().flatten().filter(|memory| memory.len() as u64 >= bytes);
    let mut memory =
        kept.map_or_else(|| map_memory(bytes.max(64 << 10), "a work-group's memory"), Ok)?;
    let result = work(memory.as_mut_ptr());
    if memory.len() <= KEPT_SCRATCH {
        _ = KEPT.try_with(|kept| kept.set(Some(memory)));
    }
    Ok(result)
}
