//! The forms of a kernel that strategies start from, and what the cost model makes of each.

use manylane_ir::{Block, Function};
use rustc_hash::FxHashSet;

use super::model::Model;
use super::probe::Probe;
use super::tally::{Tally, work_alone};
use super::{Domain, Extent, divergent};
use crate::gang::Setting;
use crate::kernel::inner_loops;
use crate::{Effort, Gang, Proposal, Strategy, Tactics, prepare};

/// About how many machine instructions a gang of several registers may have.
pub const INSTRUCTION_BUDGET: u32 = 3200;

/// The most private memory that a gang's own copies may take.
const PRIVATE_BUDGET: u64 = 1 << 20;

/// Vectors that stay whole need fewer registers and broadcasts than the costs show.
const WHOLE_BIAS: f32 = 0.75;

/// Where lanes along y look as good as along x, they are a little worse: tiles are cut for long rows.
const TURNING: f32 = 1.05;

/// The share of a loop's time that batching its passes is taken to save.
const BATCHING_GAIN: f32 = 0.5;

const MOST_REGISTERS: u16 = 4;
const MOST_ROWS: u16 = 16;

pub struct KernelForms {
    /// It keeps the source's vectors and addresses, as suits a gang of one lane.
    whole: Function,
    /// See [`Model::whole_share`]. It is `None` if there are no vectors.
    whole_share: Option<f32>,
    /// It has only scalars and simplified addresses, as suits a gang of several lanes.
    split: Function,
    /// The same with local arrays laid out field by field, if that is another form.
    rearranged: Option<Function>,
    straight: Orientation,
    /// If lanes may lie along y, and that might be better.
    turned: Option<Orientation>,
}

/// The split form with lanes and rows along two given dimensions.
pub struct Orientation {
    pub axes: [u8; 3],
    pub extent: Extent,
    pub tally: Tally,
    probe: Probe,
}

impl Orientation {
    fn new(split: &Function, domain: Domain, axes: [u8; 3], setting: &Setting) -> Orientation {
        let probe = Probe::new(split, setting, [axes[0], axes[1]]);
        let extent = Extent::of(domain, axes, setting);
        Orientation { axes, extent, tally: Tally::of(&probe, setting), probe }
    }

    /// The cost of a row of one register, and the part of it that is work done lane by lane.
    fn row_cost(&self, setting: &Setting) -> [f32; 2] {
        let lanes = setting.native_lanes();
        self.tally.bodies.iter().fold([0.0; 2], |[total, per_lane], body| {
            let mut work = body.own;
            work += body.shared;
            body.shaped.iter().for_each(|access| work += access.apart);
            work = work.times(body.gang_passes);
            [total + work.total(lanes, setting), per_lane + work.per_lane * f32::from(lanes)]
        })
    }
}

impl KernelForms {
    /// With `must_turn`, lanes can lie along y even if that looks no better.
    pub fn new(
        mut whole: Function,
        domain: Domain,
        has_vectors: bool,
        must_turn: bool,
        setting: &Setting,
    ) -> KernelForms {
        let mut split = whole.clone();
        setting.step("expand copies", &mut split, prepare::expand_small_copies);
        let whole_share = has_vectors.then(|| {
            setting.split_vectors(&mut split);
            let transposes =
                setting.step("transpose columns", &mut whole, prepare::transpose_columns);
            setting.clean_up(&mut whole);
            // Across lanes, each matrix would be transposed twice more: in and out.
            let bias = if transposes { WHOLE_BIAS / 3.0 } else { WHOLE_BIAS };
            bias * work_alone(&whole, setting, |_| true)
                / work_alone(&split, setting, |_| true).max(1.0)
        });
        let mut rearranged = prepare::as_struct_of_arrays(&split, setting);
        setting.simplify_addresses(&mut split);
        rearranged.iter_mut().for_each(|it| setting.simplify_addresses(it));
        let mut straight = Orientation::new(&split, domain, [0, 1, 2], setting);
        if let Some(other) =
            rearranged.as_ref().map(|it| Orientation::new(it, domain, [0, 1, 2], setting))
            && other.row_cost(setting)[0] < straight.row_cost(setting)[0]
        {
            split = rearranged.take().expect("it was just tallied");
            straight = other;
        }
        let [total, per_lane] = straight.row_cost(setting);
        let Extent { width, height } = straight.extent;
        let is_short = width.is_some_and(|width| width < setting.native_lanes().into());
        // A dimension that the launch may lack is no place for lanes.
        let has_y = height.map_or(setting.facts.dimensions.is_some(), |height| height > 1);
        let may_gain = has_y && (is_short || per_lane > 0.2 * total);
        let turned = (domain == Domain::Grid && (must_turn || may_gain))
            .then(|| Orientation::new(&split, domain, [1, 0, 2], setting));
        KernelForms { whole, whole_share, split, rearranged, straight, turned }
    }

    pub fn orientation(&self, tactics: Tactics) -> &Orientation {
        let turned = self.turned.as_ref().filter(|_| tactics.contains(Tactics::TURNED));
        turned.unwrap_or(&self.straight)
    }

    /// The strategies that are worth a trial, the likeliest first. Quick ones have one row, of one
    /// register or one lane.
    pub fn proposals(&self, effort: Effort, setting: &Setting) -> Vec<Proposal> {
        let native = setting.native_lanes();
        let is_quick = effort == Effort::Quick;
        let mut proposals = Vec::new();
        for tactics in self.useful_tactics(effort, setting) {
            let Orientation { extent, tally, .. } = self.orientation(tactics);
            let model = Model {
                tally,
                setting,
                whole_share: self.whole_share.unwrap_or(1.0),
                private_bytes: self.split.slots.values().map(|slot| u64::from(slot.size)).sum(),
            };
            let turning = if tactics.contains(Tactics::TURNED) { TURNING } else { 1.0 };
            let narrowest = if setting.tuning.has_narrow_registers { native / 2 } else { native };
            // A register is only left part empty if the range or the types call for it.
            let widest = extent.width.map_or(u64::MAX, u64::next_power_of_two);
            let fitting = u64::from(native).min(widest) as u16;
            let is_wanted = |lanes: u16| match lanes {
                1 if tactics.contains(Tactics::TURNED)
                    && self.straight.tally.column_step.is_none() =>
                {
                    false
                }
                1 => !tactics.intersects(Tactics::ROLLED | Tactics::DIVERGENT),
                _ if tactics.contains(Tactics::SPLIT) => false,
                _ => {
                    lanes == fitting
                        || !is_quick && lanes >= narrowest && u64::from(lanes) <= widest
                }
            };
            let gangs = powers_of_two(MOST_REGISTERS * native).filter(|&lanes| is_wanted(lanes));
            let gangs = gangs.flat_map(|lanes| {
                powers_of_two(if is_quick { 1 } else { MOST_ROWS })
                    .map(move |rows| Gang { lanes, rows })
            });
            // Packing gains most in the largest gang.
            let packs = |gang: &Gang| gang.lanes == native && gang.items() == prepare::MOST_PACKED;
            for gang in gangs.filter(|gang| packs(gang) || !tactics.contains(Tactics::PACKED)) {
                let strategy = Strategy { gang, tactics };
                let instructions = model.instructions(strategy);
                let is_least = gang.rows == 1 && gang.lanes <= native;
                let fits_memory = model.private_bytes * u64::from(gang.items()) <= PRIVATE_BUDGET;
                let is_small =
                    instructions <= 2 * INSTRUCTION_BUDGET && gang.items() <= Gang::MOST_ITEMS;
                if (fits_memory || gang.items() == 1)
                    && (is_least || is_small && extent.suits(gang))
                {
                    let time = model.time(strategy, extent.lines_up(gang))
                        * extent.padding(gang)
                        * turning;
                    proposals.push(Proposal { strategy, time, instructions });
                }
            }
        }
        if !is_quick {
            let alone = proposals.iter().rfind(|it| it.strategy.gang.items() == 1);
            proposals.extend(alone.and_then(|&alone| self.batched(alone, setting)));
        }
        // What wins or loses by the data is never taken without a trial.
        let is_gamble = |it: &Proposal| it.strategy.tactics.intersects(Tactics::DIVERGENT);
        let safest =
            proposals.iter().filter(|it| !is_gamble(it)).map(|it| it.time).fold(f32::MAX, f32::min);
        for gamble in proposals.iter_mut().filter(|it| is_gamble(it) && it.time <= safest) {
            gamble.time = safest * (1.02 + 0.02 * gamble.time / safest);
        }
        // The model errs most about large gangs, so the plainest, which is soon compiled, gets a trial.
        let plainest = Strategy::from(Gang { lanes: native, rows: 1 });
        for plain in proposals.iter_mut().filter(|it| it.strategy == plainest) {
            plain.time = plain.time.min(1.15 * safest);
        }
        proposals.sort_by(|a, b| a.time.total_cmp(&b.time));
        proposals
    }

    /// The proposal to batch inner loops, given one to run alone without that.
    fn batched(&self, alone: Proposal, setting: &Setting) -> Option<Proposal> {
        let function = self.rearranged.as_ref().unwrap_or(&self.split);
        let loops = inner_loops::find(function, setting);
        let blocks: FxHashSet<Block> =
            loops.iter().flat_map(|it| it.blocks.iter().copied()).collect();
        let share = work_alone(function, setting, |block| blocks.contains(&block))
            / work_alone(function, setting, |_| true);
        (share > 0.1).then(|| Proposal {
            strategy: Strategy { tactics: Tactics::BATCHED, ..alone.strategy },
            time: alone.time * (1.0 - BATCHING_GAIN * share),
            instructions: 2 * alone.instructions,
        })
    }

    /// Each mixture of the tactics that would change this kernel's code.
    fn useful_tactics(&self, effort: Effort, setting: &Setting) -> impl Iterator<Item = Tactics> {
        let is_full = effort == Effort::Full;
        let divergent = match is_full {
            true => divergent::useful_tactics(&self.straight.probe, setting),
            false => Tactics::empty(),
        };
        let mixtures = (0..=Tactics::all().bits()).filter_map(Tactics::from_bits);
        mixtures.filter(move |&tactics| {
            let mut useful = divergent;
            useful.set(Tactics::TURNED, self.turned.is_some());
            useful.set(Tactics::SPLIT, is_full && self.whole_share.is_some());
            let has_sequences = !self.orientation(tactics).probe.sequential.loops.is_empty();
            useful.set(Tactics::ROLLED, has_sequences);
            useful.contains(tactics) && (tactics & Tactics::DIVERGENT).bits().count_ones() <= 1
        })
    }

    /// The form that a strategy runs.
    pub fn into_function(self, strategy: Strategy, effort: Effort, setting: &Setting) -> Function {
        let Strategy { gang, tactics } = strategy;
        if gang.items() == 1 && tactics.contains(Tactics::BATCHED) {
            return self.rearranged.unwrap_or(self.split);
        }
        if gang.lanes == 1 && !tactics.contains(Tactics::SPLIT) {
            return self.whole;
        }
        let turned = self.turned.filter(|_| tactics.contains(Tactics::TURNED));
        let mut split = self.split;
        if gang.lanes > 1 && !tactics.contains(Tactics::ROLLED) {
            turned.unwrap_or(self.straight).probe.sequential.unroll(&mut split, setting, effort);
        }
        split
    }
}

fn powers_of_two(most: u16) -> impl Iterator<Item = u16> {
    (0..=most.ilog2()).map(|exponent| 1 << exponent)
}
