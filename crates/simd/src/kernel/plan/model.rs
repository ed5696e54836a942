//! The cost model: how long a work-item takes under a strategy.
//!
//! A loop takes as long as its instructions take to issue, or as its chains of instructions take to
//! finish. A larger gang shares scalar work and loads, and has more chains to overlap. It also needs
//! more registers and code, and waits longer for its slowest work-item.

use super::cost::Work;
use super::probe::{AccessKind, BLOCK_BYTES};
use super::tally::{Body, ShapedAccess, Tally};
use crate::gang::Setting;
use crate::{CACHE_LINE, Strategy, Tactics};

// These figures were fitted to the times of the benchmark's kernels under many strategies.

/// What a pass through a loop costs beside its instructions, and what a gang does.
const PASS_OVERHEAD: f32 = 1.6;
const GANG_OVERHEAD: f32 = 2.0;

/// A processor overlaps so many times [`look_ahead`](manylane_target::CpuTuning::look_ahead)
/// instructions from one pass to the next.
const OVERLAP: f32 = 6.0;

/// How much longer a gang stays in an uneven loop, each time that it doubles.
const STRAGGLING: f32 = 0.2;

/// Guesses at what some tactics do to the time, which depends on the data. Refilling also cuts
/// [`STRAGGLING`].
const TACTIC_FACTORS: [(Tactics, f32); 3] =
    [(Tactics::REFILLED, 1.9), (Tactics::PACKED, 0.75), (Tactics::SYNCED, 0.6)];

/// What work done lane by lane costs beyond its count, to get into and out of vectors.
const LANE_TRAFFIC: f32 = 1.4;

/// So many times the registers are live before spills cost anything: most become memory operands.
const FREE_SPILLS: f32 = 1.2;

/// What a spill adds to an instruction.
const SPILL: f32 = 0.65;

/// What it costs to store, in each pass, a running value that has no register.
const CARRIED_SPILL: f32 = 2.0;

/// What it costs to visit a cache line for a few of its bytes.
const LINE_VISIT: f32 = 1.6;

/// The sequences of addresses that a prefetcher follows.
const STREAMS: f32 = 16.0;

/// A size that costs nothing, and the share of the time that each doubling beyond it adds.
struct Room(f32, f32);

const CODE_ROOM: Room = Room(1600.0, 0.09);
const PRIVATE_BYTES_ROOM: Room = Room(32768.0, 0.15);
const REGISTERS_ROOM: Room = Room(2.0, 0.04);

/// Only a gang whose work-items all sit a step out can be skipped.
const IDLERS_ROOM: Room = Room(1.0, 0.3);

impl Room {
    fn penalty(&self, size: f32) -> f32 {
        (size / self.0).max(1.0).log2() * self.1
    }
}

/// A kernel on a machine.
pub struct Model<'a> {
    pub tally: &'a Tally,
    pub setting: &'a Setting<'a>,
    /// The share of a lone work-item's instructions that is left if it keeps the source's vectors.
    pub whole_share: f32,
    pub private_bytes: u64,
}

impl Model<'_> {
    /// With `rows_in_line`, rows follow one another along the lanes' dimension and share nothing.
    pub fn time(&self, strategy: Strategy, rows_in_line: bool) -> f32 {
        let items = strategy.gang.items() as f32;
        let mut straggling = 1.0 + STRAGGLING * items.log2();
        if strategy.tactics.contains(Tactics::REFILLED) {
            straggling = straggling.sqrt();
        }
        let body_time = |body: &Body| {
            let passes = match strategy.gang.items() {
                1 => body.passes,
                _ => body.gang_passes * straggling.powi(body.uneven_loops.into()),
            };
            let issue = PASS_OVERHEAD
                + match strategy.gang.lanes {
                    1 => self.issue_alone(body, strategy, rows_in_line),
                    _ => self.issue_in_lanes(body, strategy, rows_in_line),
                };
            passes * issue.hypot(self.waiting(body, issue))
        };
        let time = GANG_OVERHEAD + self.tally.bodies.iter().map(body_time).sum::<f32>();
        let registers = items / f32::from(self.setting.native_lanes());
        let penalty = CODE_ROOM.penalty(self.instructions(strategy) as f32)
            + PRIVATE_BYTES_ROOM.penalty(self.private_bytes as f32 * items)
            + REGISTERS_ROOM.penalty(registers)
            + if self.tally.has_idlers && rows_in_line {
                IDLERS_ROOM.penalty(registers)
            } else {
                0.0
            };
        let used = TACTIC_FACTORS.iter().filter(|&&(tactic, _)| strategy.tactics.contains(tactic));
        time / items * (1.0 + penalty) * used.map(|(_, factor)| factor).product::<f32>()
    }

    /// About how many machine instructions a gang has.
    pub fn instructions(&self, strategy: Strategy) -> u32 {
        let Tally { instructions, vector_instructions, .. } = *self.tally;
        let registers = strategy.gang.lanes.div_ceil(self.setting.native_lanes());
        let copies = u32::from(registers) * u32::from(strategy.gang.rows);
        let all = instructions + vector_instructions.saturating_mul(copies - 1);
        (all as f32 * self.kept_share(strategy)) as u32
    }

    fn kept_share(&self, strategy: Strategy) -> f32 {
        let is_whole = strategy.gang.lanes == 1 && !strategy.tactics.contains(Tactics::SPLIT);
        if is_whole { self.whole_share } else { 1.0 }
    }

    /// The time that a pass takes at the least, because instructions wait for one another.
    fn waiting(&self, body: &Body, issue: f32) -> f32 {
        // A short pass overlaps with those that follow it.
        let exposed = (issue / (OVERLAP * self.setting.tuning.look_ahead as f32)).min(1.0);
        self.setting.tuning.issue_width * body.recurrence.max(body.chain * exposed)
    }

    fn issue_alone(&self, body: &Body, strategy: Strategy, rows_in_line: bool) -> f32 {
        let rows = f32::from(strategy.gang.rows);
        let kept = self.kept_share(strategy);
        let alone = &body.alone;
        let stores = self.carried_stores(body.carried * kept * rows);
        if strategy.gang.rows == 1 {
            let mispredictions = alone.mispredictions * self.setting.tuning.misprediction;
            return alone.work * kept + mispredictions + stores;
        }
        let work =
            alone.uniform + rows * alone.own + alone.shared * if rows_in_line { rows } else { 1.0 };
        work * kept * (1.0 + self.spilled_share(body.pressure * kept * rows)) + stores
    }

    fn issue_in_lanes(&self, body: &Body, strategy: Strategy, rows_in_line: bool) -> f32 {
        let setting = self.setting;
        let lanes = strategy.gang.lanes;
        let rows = f32::from(strategy.gang.rows);
        let mut work = body.own;
        for access in &body.shaped {
            work += self.shaped_cost(access, strategy, rows_in_line);
        }
        work = work.times(rows);
        work += body.shared.times(if rows_in_line { rows } else { 1.0 });
        if rows_in_line {
            work.scalar /= rows;
        }
        work.per_lane *= LANE_TRAFFIC;
        let registers = f32::from(lanes) / f32::from(setting.native_lanes());
        let spilled = self.spilled_share((body.pressure + 1.0) * registers * rows);
        work.total(lanes, setting)
            + SPILL * spilled * work.in_vectors(lanes, setting)
            + self.carried_stores(body.carried * registers.max(1.0) * rows)
    }

    /// What it costs in each pass to have so many registers of running values.
    fn carried_stores(&self, needed: f32) -> f32 {
        // A quarter of the registers go to the operands.
        let room = 0.75 * self.setting.target.vector_registers() as f32;
        CARRIED_SPILL * (needed - room).max(0.0)
    }

    /// The share of so many live registers that must be kept in memory.
    fn spilled_share(&self, needed: f32) -> f32 {
        let usable = FREE_SPILLS * self.setting.target.vector_registers() as f32;
        (1.0 - usable / needed.max(1.0)).max(0.0)
    }

    fn shaped_cost(&self, access: &ShapedAccess, strategy: Strategy, rows_in_line: bool) -> Work {
        let gang = strategy.gang;
        match access.kind {
            AccessKind::Transposed => {
                let run =
                    if rows_in_line { access.bytes } else { access.bytes * u32::from(gang.rows) };
                let mut work =
                    if u64::from(run) < BLOCK_BYTES { access.apart } else { access.suited };
                // Each lane visits its cache line once for each run in it.
                work.per_lane += LINE_VISIT * access.bytes as f32 / run.min(CACHE_LINE) as f32;
                work
            }
            // Permutations are cheap only within a register.
            AccessKind::Butterfly if gang.lanes > self.setting.native_lanes() => access.apart,
            AccessKind::Sequential if strategy.tactics.contains(Tactics::ROLLED) => {
                Work { per_lane: access.apart.per_lane + LINE_VISIT / 4.0, ..access.apart }
            }
            AccessKind::Sequential => {
                // Each lane walks its own memory, and the prefetcher follows only so many.
                let streams = if rows_in_line { gang.items() } else { gang.lanes.into() };
                access.suited.times((streams as f32 / STREAMS).max(1.0).sqrt())
            }
            _ => access.suited,
        }
    }
}
