//! Runs a launch on the pool.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use manylane_compiler::Tactics;
use manylane_ir::FuncId;
use manylane_ir::abi::{ArgumentLayout, MAX_GROUP_SIZE, Tile};
use memmap2::MmapMut;

use super::pool::{self, Expected, WORTH_SHARING, thread_count};
use super::sliced::Sliced;
use super::tiling::{self, Tiling, common_granule, imbalance, items_in};
use super::tuning::Lineup;
use super::variants::{Needs, Tiers, Variant};
use super::{Program, map_memory};
use crate::device::arguments::Invocation;
use crate::device::{DeviceKernel, Grid, KernelLimits, Launch, Stream};
use crate::specialize::KernelSource;
use crate::specialize::tuner::Sample;
use crate::{Result, profile};

/// A tile should take this many seconds: much more than it takes to claim and enter one, and so
/// little that no thread waits long for the last.
const TILE_TIME: f64 = 15e-6;
const MOST_TILES_A_THREAD: u64 = 32;

/// A long launch is run in slabs of so many seconds while better code may come, since the tuner has
/// its say between them.
const SLAB_TIME: f64 = 8e-3;

/// The slabs of a launch whose time is not known.
const UNTIMED_SLABS: u64 = 16;

/// A slab has at least so many work-items for each thread.
const FEWEST_SLAB_ITEMS: f64 = 512.0;

/// A granule that suits every variant which needs no whole groups.
const COMMON_GRANULE: [u64; 3] = [256, 256, 1];

/// In a duel, the two sides take turns so many times in each thread's share of the tiles.
const TURNS_A_THREAD: usize = 4;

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
        let preferred_multiple = self.variants.program.device.target.sub_group_size();
        KernelLimits { max_group_size: MAX_GROUP_SIZE, preferred_multiple }
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        tiling::choose_local_size(global_size, thread_count() as u64)
    }

    fn source(&self) -> Option<&KernelSource> {
        self.variants.program.optimize.then_some(&self.variants.source)
    }

    fn prepare(&self, launch: &Launch) -> Result<()> {
        self.variants.lineup(launch).map(drop)
    }

    fn as_cpu(&self) -> Option<&CpuKernel> {
        Some(self)
    }

    unsafe fn launch(&self, _: &dyn Stream, launch: &Launch) -> Result<()> {
        let lineup = self.variants.lineup(launch)?;
        let whole = Tile { start: [0; 3], end: launch.grid.global_size };
        let Some(slabs) = slabs(&lineup, &launch.grid, &whole) else {
            // SAFETY: our caller vouches for the launch.
            return unsafe { self.run(launch, &lineup, &whole) };
        };
        (0..slabs.count()).try_for_each(|index| {
            // SAFETY: the same, and a slab keeps to the granule of any variant.
            unsafe { self.run(launch, &self.variants.lineup(launch)?, &slabs.tile(index)) }
        })
    }
}

impl CpuKernel {
    /// Makes a launch ready for its caller to run, tile by tile.
    pub(crate) fn slice<'a>(&'a self, launch: Launch<'a>) -> Result<Sliced<'a>> {
        let variants = &self.variants;
        let lineup = variants.lineup(&launch)?;
        let needs = lineup.needs();
        let variables = variants.program.variables.address;
        let call = Invocation::new(&self.layout, &launch, needs.scratch_bytes, variables);
        Ok(Sliced { variants, launch, lineup, needs, call, clocks: Default::default() })
    }

    /// Runs some of a launch's work-items, and tells the tuner how long they took.
    ///
    /// # Safety
    /// The launch is safe to run, and `items` keeps to the granules of the lineup.
    unsafe fn run(&self, launch: &Launch, lineup: &Lineup, items: &Tile) -> Result<()> {
        let sides @ [leader, _] = lineup.sides();
        profile::note_variant(|| leader.describe());
        let granules = sides.map(|variant| granule(variant, &launch.grid));
        let expected_seconds = leader.predict(items_in(items));
        let needs = lineup.needs();
        let tile =
            |granule, most| tile(items, granule, most, needs.waits, &launch.grid, expected_seconds);
        let most_tiles = sides.map(most_tiles);

        // Two sides share the tiles if there are enough. If not, they take turns at whole launches.
        let first_side = usize::from(lineup.is_challengers_turn);
        let is_duel = lineup.challenger.is_some();
        let shared = is_duel.then(|| {
            tile(common_granule(granules[0], granules[1]), most_tiles[0].min(most_tiles[1]))
        });
        let shared = shared.filter(|(tiling, _)| tiling.count() >= TURNS_A_THREAD * thread_count());
        let is_shared = shared.is_some();
        let (tiling, expected) =
            shared.unwrap_or_else(|| tile(granules[first_side], most_tiles[first_side]));
        let turn = tiling.count().div_ceil(TURNS_A_THREAD * thread_count());
        let clocks = [Clock::default(), Clock::default()];
        // A challenger has lost once it has taken as long as the leader would over everything.
        let has_lost = || expected_seconds.is_some_and(|all| clocks[1].read().seconds > all);
        let side_of = |index: usize| match is_shared {
            true if has_lost() => 0,
            true => (first_side + (index / turn).count_ones() as usize) % 2,
            false => first_side,
        };

        let failure = OnceLock::new();
        let start = (is_duel && !is_shared).then(Instant::now);
        pool::share(tiling.count(), expected, &|tiles| {
            let variables = self.variants.program.variables.address;
            let call = Invocation::new(&self.layout, launch, needs.scratch_bytes, variables);
            let ran = with_memory(&call, needs, |scratch| {
                let mut start = Instant::now();
                let mut items = 0.0;
                for index in tiles {
                    let side = side_of(index);
                    let tile = tiling.tile(index);
                    // SAFETY: the variant admits the launch, the tile keeps to its granule, and
                    // scratch and stack are as asked for.
                    unsafe { self.variants.call(sides[side], &call, &tile, scratch) };
                    items += items_in(&tile);
                    if is_shared {
                        start = clocks[side].add(start, std::mem::take(&mut items));
                    }
                }
                if !is_shared {
                    clocks[first_side].add(start, items);
                }
            });
            ran.unwrap_or_else(|error| _ = failure.set(error));
        });

        let samples = [0, 1].map(|side| {
            let mut sample = clocks[side].read();
            if sample.items > 0.0 {
                sides[side].record(sample);
            }
            // Threads that a side leaves with nothing to do count against it.
            if let Some(start) = start.filter(|_| side == first_side) {
                sample.seconds = start.elapsed().as_secs_f64() * thread_count() as f64;
            } else if is_shared && expected != Expected::Short {
                let pieces = Tiling::new(items, granules[side], u64::MAX).count();
                sample.seconds *= imbalance(pieces as f64, thread_count());
            }
            sample
        });
        self.variants.record(launch, lineup, samples);
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Adds up the time of all threads.
#[derive(Default)]
pub(super) struct Clock {
    nanoseconds: AtomicU64,
    items: AtomicU64,
}

impl Clock {
    /// Notes that so many work-items have run since `start`, and returns the time.
    pub fn add(&self, start: Instant, items: f64) -> Instant {
        let now = Instant::now();
        self.nanoseconds.fetch_add((now - start).as_nanos() as u64, Relaxed);
        self.items.fetch_add(items as u64, Relaxed);
        now
    }

    pub fn read(&self) -> Sample {
        let seconds = self.nanoseconds.load(Relaxed) as f64 * 1e-9;
        Sample { seconds, items: self.items.load(Relaxed) as f64 }
    }
}

pub(super) fn granule(variant: &Variant, grid: &Grid) -> [u64; 3] {
    variant.needs.granule.map_or(grid.local_size, |granule| granule.map(u64::from))
}

fn most_tiles(variant: &Variant) -> u64 {
    let copies_buffers = variant.making.strategy.tactics.contains(Tactics::COPIED);
    thread_count() as u64 * if copies_buffers { 1 } else { MOST_TILES_A_THREAD }
}

/// The slabs of a launch, if it is to have several.
fn slabs(lineup: &Lineup, grid: &Grid, whole: &Tile) -> Option<Tiling> {
    let leader = &lineup.leader.variant;
    let threads = thread_count() as f64;
    let items = items_in(whole);
    let by_time = leader.predict(items).map(|seconds| (seconds / (threads * SLAB_TIME)) as u64);
    let wanted =
        by_time.unwrap_or(UNTIMED_SLABS).min((items / (threads * FEWEST_SLAB_ITEMS)) as u64);
    let is_cut = lineup.may_improve && !leader.needs.waits && wanted > 1;
    is_cut.then(|| Tiling::new(whole, common_granule(COMMON_GRANULE, grid.local_size), wanted))
}

/// Tiles work-items that one thread would take about `seconds` over.
fn tile(
    items: &Tile,
    granule: [u64; 3],
    most: u64,
    waits: bool,
    grid: &Grid,
    seconds: Option<f64>,
) -> (Tiling, Expected) {
    let threads = thread_count() as u64;

    if waits {
        // Whole groups, in order, so that one may wait for an earlier one. A program that launches no
        // more groups than we have compute units may have each wait for all.
        let groups =
            std::array::from_fn(|axis| grid.local_size[axis].next_multiple_of(granule[axis]));
        let tiling = Tiling::new(items, groups, most);
        let expected =
            if tiling.count() as u64 <= threads { Expected::Together } else { Expected::Long };
        return (tiling, expected);
    }
    if seconds.is_some_and(|seconds| seconds < WORTH_SHARING.as_secs_f64()) {
        // In pieces all the same, so that a wrong guess is found out early.
        return (Tiling::new(items, granule, most.min(4)), Expected::Short);
    }
    let wanted = seconds.map_or(most, |seconds| ((seconds / TILE_TIME) as u64).max(2).min(most));
    (Tiling::new(items, granule, wanted), Expected::Long)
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
        let _sampled = profile::sample();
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
