//! Estimates the cycles that a launch takes under a mapping.
//!
//! A multiprocessor is bound by the instructions that it issues, by its cache, by the memory behind
//! that, by starting blocks, or by waits that it has too few threads to hide. Its warps, registers and
//! local memory are those of the GPU's model, and the other figures are an H100's.

use manylane_analysis::Origin;
use manylane_target::GpuTuning;
use rustc_hash::FxHashSet;

use super::profile::{Profile, Source, Stream};
use super::strides::ALONG_LOOP;
use crate::offsets::ACCESS_BYTES;
use crate::{Mapping, ThreadPlan};

// What a multiprocessor has.
const SCHEDULERS: f64 = 4.0;
const MOST_BLOCKS: f64 = 32.0;
const MOST_WARPS: f64 = 64.0;
/// The cache is what local memory leaves of these.
const ON_CHIP_BYTES: f64 = 228.0 * 1024.0;
const LINE_BYTES: f64 = 128.0;
/// The part of a line that is fetched or written at a time.
const SECTOR_BYTES: f64 = 32.0;

// Cycles.
const BLOCK_START: f64 = 140.0;
const NEAR_WAIT: f64 = 35.0;
const FAR_WAIT: f64 = 500.0;
const BARRIER_WAIT: f64 = 40.0;
/// From one of a warp's instructions to its next.
const ISSUE_GAP: f64 = 2.5;
const SECTOR_READ: f64 = 1.5;
const LINE_WRITE: f64 = 4.0;
/// For each work-item, when all of the GPU updates a few lines.
const CONTENDED_ATOMIC: f64 = 10.0;

/// The instructions with which a thread finds its place.
const THREAD_START: f64 = 16.0;

/// What does not depend on the mapping.
pub struct Model<'a> {
    pub profile: &'a Profile,
    pub tuning: GpuTuning,
    /// The work-items of a multiprocessor.
    pub items: f64,
    /// The bytes of local memory that the kernel asks for, and how many more a block may have.
    pub local_bytes: f64,
    pub spare_bytes: f64,
}

/// What a warp's accesses to a [`Stream`] ask of the memory, for one time that it runs them all.
#[derive(Clone, Copy)]
pub struct Traffic {
    accesses: f64,
    /// The turns that the cache takes.
    lines: f64,
    /// The cycles of the memory behind the cache, if the cache keeps all that a block reads.
    fetches: f64,
    /// The lines that it comes back to in a later iteration.
    held_lines: f64,
}

/// How many pieces of `unit` bytes a box of accesses touches. Each side is a step and a count.
fn pieces(unit: f64, width: f64, mut sides: Vec<(f64, f64)>) -> f64 {
    sides.iter_mut().for_each(|(step, _)| *step = step.abs());
    sides.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut run = width;
    let mut runs = 1.0;
    for (step, count) in sides {
        match step <= run.max(unit) {
            true => run += step * (count - 1.0),
            false => runs *= count,
        }
    }
    runs * (run / unit).ceil()
}

/// How many wide accesses a thread makes to a stream, with `counts` of each step at a time.
pub fn thread_accesses(stream: &Stream, steps: [f64; 4], counts: [u32; 4]) -> f64 {
    /// Beyond so many places, no more sharing is sought.
    const MOST_PLACES: usize = 512;
    let is_wide = !stream.is_atomic && !stream.strides.is_irregular || stream.offsets.len() > 1;
    let unit = i64::from(if is_wide { ACCESS_BYTES } else { stream.bytes });
    let mut places: FxHashSet<i64> = stream.offsets.iter().copied().collect();
    let mut repeats = 1.0;
    for axis in (0..4).filter(|&axis| counts[axis] > 1 && (steps[axis] != 0.0 || stream.is_atomic))
    {
        let step = steps[axis];
        if stream.is_atomic
            || step.abs() > 1e9
            || places.len() * counts[axis] as usize > MOST_PLACES
        {
            let shares = step.abs() < unit as f64 && !stream.is_atomic;
            let share = if shares { step.abs() / unit as f64 } else { 1.0 };
            repeats *= (f64::from(counts[axis]) * share).max(1.0);
            continue;
        }
        let moved = |place: i64| {
            (0..counts[axis]).map(move |n| place.wrapping_add((step * f64::from(n)) as i64))
        };
        places = places.into_iter().flat_map(moved).collect();
    }
    let pieces: FxHashSet<i64> = places.into_iter().map(|place| place.div_euclid(unit)).collect();
    repeats * pieces.len() as f64
}

/// The steps between the work-items of a thread, and between its iterations.
pub fn item_steps(stream: &Stream, plan: &ThreadPlan) -> [f64; 4] {
    let mut steps = stream.strides.steps;
    steps[0] *= if plan.spread { plan.block[0].into() } else { 1.0 };
    steps
}

impl Traffic {
    /// `accesses` are those of one thread, in so many `iterations`.
    pub fn of(
        stream: &Stream,
        plan: &ThreadPlan,
        iterations: u32,
        accesses: f64,
        lanes: u32,
    ) -> Traffic {
        let steps = stream.strides.steps;
        let iterations = f64::from(iterations);
        let mut left = lanes;
        let mut warp = Vec::new();
        let mut block = vec![(steps[ALONG_LOOP], 8.0)];
        let mut wanted = f64::from(stream.bytes) * stream.offsets.len() as f64 * iterations;
        for (axis, step) in steps[..3].iter().copied().enumerate() {
            let [threads, items] = [plan.block[axis], plan.items[axis]];
            let apart = if plan.spread && axis == 0 { 1 } else { items };
            warp.push((step * f64::from(apart), f64::from(threads.min(left))));
            left = left.div_ceil(threads);
            block.push((step, f64::from(threads * items)));
            wanted *= if step == 0.0 { 1.0 } else { items.into() };
        }
        let width = (wanted / accesses).min(ACCESS_BYTES.into());
        let mut lines = pieces(LINE_BYTES, width, warp.clone());
        if stream.is_local || stream.source == Source::Private && !stream.strides.is_irregular {
            // Banks serve any words that do not meet in one, and private words are interleaved.
            lines = lines.min(if stream.strides.is_irregular { 3.0 } else { width / 4.0 }).max(1.0);
        }
        let warps = f64::from(plan.block.iter().product::<u32>().div_ceil(lanes));
        let fetches = match stream.source {
            Source::Far if stream.is_write => {
                let sectors = pieces(SECTOR_BYTES, width, warp);
                accesses * (LINE_WRITE * lines).max(SECTOR_READ * sectors) / iterations
            }
            Source::Far => {
                let shared = if steps[ALONG_LOOP] == 0.0 { 1.0 } else { 8.0 };
                let sectors = pieces(SECTOR_BYTES, stream.row_bytes(), block);
                SECTOR_READ * stream.rows() * sectors / shared / warps
            }
            _ => 0.0,
        };
        let returns = (0.5..LINE_BYTES).contains(&steps[ALONG_LOOP].abs());
        let held_lines = if returns && stream.source == Source::Far { lines } else { 0.0 };
        let accesses = accesses / iterations;
        Traffic { accesses, lines: accesses * lines, fetches, held_lines }
    }
}

impl Stream {
    /// Offsets within this many bytes are taken for one row.
    const ROW_BYTES: i64 = 512;

    /// How many rows a work-item touches that its neighbours do not.
    fn rows(&self) -> f64 {
        let pitch = self.strides.steps[..3].iter().map(|step| step.abs() as i64).max().unwrap_or(0);
        let row = |offset: &i64| {
            let offset = offset.wrapping_add(Stream::ROW_BYTES / 2);
            let own = if pitch >= Stream::ROW_BYTES { offset.rem_euclid(pitch) } else { offset };
            own.div_euclid(Stream::ROW_BYTES)
        };
        self.offsets.iter().map(row).collect::<FxHashSet<_>>().len() as f64
    }

    fn row_bytes(&self) -> f64 {
        let near = self.offsets.iter().filter(|it| it.abs_diff(self.offsets[0]) < 256).count();
        near as f64 * f64::from(self.bytes)
    }
}

impl Model<'_> {
    /// The objects that a block would keep in local memory, and the bytes that it then has there.
    /// `None` if something that the mapping asks for has no effect.
    fn kept_near(&self, mapping: &Mapping, threads: u32) -> Option<(Vec<Origin>, f64)> {
        if (mapping.local_tables || mapping.local_arrays) && !self.tuning.has_fast_local_memory {
            return None;
        }
        let profile = self.profile;
        let bins = profile.bins.iter().map(|it| (it.origin(), 4 * it.count));
        let tables = profile.tables.iter().filter(|it| it.pays(threads));
        let arrays =
            profile.arrays.iter().map(|it| (it.origin(), it.bytes.saturating_mul(threads)));
        let kinds: [(bool, Vec<_>); 3] = [
            (mapping.local_bins, bins.collect()),
            (mapping.local_tables, tables.map(|it| (it.origin, it.bytes)).collect()),
            (mapping.local_arrays, arrays.collect()),
        ];
        let mut kept = Vec::new();
        let mut taken = 0.0;
        for (_, objects) in kinds.into_iter().filter(|&(is_wanted, _)| is_wanted) {
            let before = kept.len();
            for (origin, bytes) in objects {
                if taken + f64::from(bytes) <= self.spare_bytes {
                    taken += f64::from(bytes);
                    kept.push(origin);
                }
            }
            (kept.len() > before).then_some(())?;
        }
        Some((kept, self.local_bytes + taken))
    }

    /// A thread needs so many `registers`, and `traffic` is that of each stream.
    pub fn cycles(&self, mapping: &Mapping, registers: f64, traffic: &[Traffic]) -> Option<f64> {
        let profile = self.profile;
        let plan = mapping.plan?;
        let threads: u32 = plan.block.iter().product();
        let copies = f64::from(plan.items.iter().product::<u32>());
        let rounds = f64::from(plan.rounds);
        let GpuTuning { warp_size, threads_per_unit, registers: most_registers, .. } = self.tuning;
        let lanes = f64::from(threads.min(warp_size));
        let block_warps = f64::from(threads.div_ceil(warp_size));
        let (kept, local_bytes) = self.kept_near(mapping, threads)?;

        let blocks = self.items / (f64::from(threads) * copies * rounds);
        let thread_registers = registers.min(most_registers.into());
        let unit_registers = f64::from(threads_per_unit * most_registers.next_power_of_two() / 2);
        let room = (unit_registers / f64::from(warp_size) / thread_registers).min(MOST_WARPS)
            / block_warps;
        let resident = room.min(ON_CHIP_BYTES / (local_bytes + 1024.0)).floor();
        let resident = Some(resident.min(MOST_BLOCKS).min(blocks.ceil())).filter(|&it| it > 0.0)?;

        // The share of what threads come back to that the cache has lost by then.
        let in_cache = |origin| !kept.contains(&origin);
        let arrays = profile.arrays.iter().filter(|it| in_cache(it.origin()));
        let private: f64 = arrays.map(|it| f64::from(it.bytes) * copies * lanes).sum();
        let held = traffic.iter().map(|it| it.held_lines * copies).fold(0.0, f64::max);
        let wanted = (private + held * LINE_BYTES) * block_warps * resident;
        let lost = (1.0 - (ON_CHIP_BYTES - resident * local_bytes) / (wanted + 1.0)).max(0.0);

        // From here on, figures are those of one warp in one round.
        let mut instructions = THREAD_START / rounds + 2.0 * profile.barriers;
        let mut waits = BARRIER_WAIT * profile.barriers * block_warps.sqrt();
        let private_wait =
            if private > 0.0 { NEAR_WAIT + lost * FAR_WAIT } else { 0.7 * NEAR_WAIT };
        let divergence =
            |is_divergent| if is_divergent { (lanes * copies).powf(0.15) } else { 1.0 };
        for work in &profile.work {
            let iterations = f64::from(work.most_unrolled.min(mapping.unroll));
            // Work-items that part run one after another.
            let alone = if work.is_divergent { copies } else { 1.0 };
            let repeats = |axes: usize| -> u32 {
                (0..3).filter(|axis| axes >> axis & 1 == 1).map(|axis| plan.items[axis]).product()
            };
            let own =
                (0..8).map(|axes| work.instructions[axes] * f64::from(repeats(axes)).max(alone));
            let own = own.sum::<f64>() + alone * work.overhead / iterations.sqrt();
            let [near, private, far] = work.waits;
            let wait = near * NEAR_WAIT + private * private_wait + far * FAR_WAIT;
            instructions += own * divergence(work.is_divergent);
            waits += wait * alone * divergence(work.is_divergent) / iterations.powf(0.7);
        }
        let mut lines = 0.0;
        let mut fetches = 0.0;
        for (stream, traffic) in profile.streams.iter().zip(traffic) {
            let is_kept = !in_cache(stream.origin);
            let turns = match stream.source {
                Source::Private if is_kept => traffic.accesses,
                _ if is_kept => traffic.lines.min(3.0 * traffic.accesses),
                // Scattered accesses to a small object share its lines.
                Source::Near | Source::Private => traffic.lines.min(8.0 * traffic.accesses),
                Source::Far => traffic.lines,
            };
            let is_wide = !stream.is_local && !is_kept && stream.strides.is_irregular;
            instructions += stream.frequency * traffic.accesses * if is_wide { 2.5 } else { 1.2 };
            lines += stream.frequency * turns;
            let comes_back = stream.source == Source::Private || traffic.held_lines > 0.0;
            let refetches = if comes_back && !is_kept { lost * turns * SECTOR_READ } else { 0.0 };
            let is_contended =
                profile.bins.iter().any(|it| it.origin() == stream.origin) && !is_kept;
            let atomics =
                if is_contended { CONTENDED_ATOMIC * lanes * traffic.accesses } else { 0.0 };
            fetches += stream.frequency * (traffic.fetches + refetches + atomics);
        }
        let bins = profile.bins.iter().filter(|it| !in_cache(it.origin()));
        let tables = profile.tables.iter().filter(|it| !in_cache(it.origin));
        let merged: f64 = bins.map(|it| f64::from(it.count)).sum();
        let copied: f64 = tables.map(|it| f64::from(it.bytes) / SECTOR_BYTES).sum();
        fetches += (merged * CONTENDED_ATOMIC / 8.0 + copied * SECTOR_READ) / block_warps / rounds;
        instructions += (merged / 2.0 + copied / 2.0) / block_warps / rounds;
        waits += if merged + copied > 0.0 { FAR_WAIT / rounds } else { 0.0 };
        instructions *= (registers / thread_registers).powi(2);

        let warps = blocks.ceil() * block_warps * rounds;
        let waves = (blocks.ceil() / resident).max(1.0) * rounds;
        let bounds = [
            warps * instructions / SCHEDULERS,
            warps * lines,
            warps * fetches,
            blocks * BLOCK_START,
            waves * (instructions * ISSUE_GAP + waits + lines),
        ];
        // Bounds that are close to the greatest get in its way.
        Some(bounds.iter().map(|bound| bound * bound).sum::<f64>().sqrt())
    }
}
