//! Chooses a kernel's gang, and how gangs cover the range.

use manylane_ir::{AddressSpace, Function, Op, Query, Scope, Type};
use manylane_target::Arch;

use super::cost::{self, Profile};
use super::regions::{capacity, is_cut};
use crate::gang::Setting;
use crate::{Effort, Gang, Options, prepare};

/// About how many machine instructions the wide version may have.
const FULL_BUDGET: u32 = 3000;

/// The most private memory that a gang's own copies may take.
const PRIVATE_BUDGET: u64 = 1 << 20;

/// The most vector instructions of a kernel that is always worth the full effort.
const SHORT_KERNEL: u32 = 12;

const CACHE_LINE: u32 = 64;

/// The fewest lines in a band of a kernel that runs down columns.
const LEAST_BAND: u32 = 16;

/// Vectors that stay whole need fewer registers and broadcasts than the costs show.
const WHOLE_BIAS: f32 = 0.75;

/// What gangs are laid over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// The whole range: the kernel never looks at its group.
    Grid,
    Group,
    /// A group's work-items in one line, by local linear id.
    FlatGroup,
}

pub struct Plan {
    pub space: Space,
    pub has_barriers: bool,
    pub gang: Gang,
    /// The lanes of the one-row gangs that run what whole gangs cannot.
    pub edge_lanes: u16,
    /// The dimensions along which lanes, rows and planes lie.
    pub axes: [u8; 3],
    /// Rows follow one another along the lanes' dimension.
    pub rows_in_line: bool,
    /// How many lines are finished, a column of gangs at a time, before the next are begun.
    pub band: u32,
    pub assumes_interior: bool,
    /// The type of global ids.
    pub index: Type,
    /// The lengths of the space along the first two axes, if they are always the same.
    lengths: [Option<u64>; 2],
}

impl Plan {
    /// The work-items that a gang covers along the first two axes.
    pub fn span(&self) -> [u32; 2] {
        match self.rows_in_line {
            true => [self.gang.items(), 1],
            false => [self.gang.lanes.into(), self.gang.rows.into()],
        }
    }

    pub fn divides(&self, axis: usize, span: u32) -> bool {
        span == 1 || self.lengths[axis].is_some_and(|length| length % u64::from(span) == 0)
    }

    pub fn is_covered_by(&self, span: [u32; 2]) -> bool {
        self.divides(0, span[0]) && self.divides(1, span[1])
    }

    /// Whether a whole gang can ever fit.
    pub fn has_room(&self) -> bool {
        self.lengths
            .iter()
            .zip(self.span())
            .all(|(length, span)| length.is_none_or(|l| l >= span.into()))
    }

    /// Whether most gangs touch an end of the space.
    pub fn has_short_rows(&self) -> bool {
        let is_long = self.lengths[0].is_some_and(|length| length >= 4 * u64::from(self.span()[0]));
        self.space != Space::Grid && !is_long
    }

    /// The type of positions in the space.
    pub fn position_type(&self) -> Type {
        if self.space == Space::Grid { self.index } else { Type::I32 }
    }

    /// How many work-items have private memory at one time.
    pub fn private_copies(&self, setting: &Setting) -> u32 {
        if self.has_barriers { capacity(setting) } else { self.gang.items() }
    }

    pub fn granule(&self) -> Option<[u32; 3]> {
        let mut granule = [1; 3];
        granule[usize::from(self.axes[0])] = self.span()[0];
        granule[usize::from(self.axes[1])] = self.band;
        (self.space == Space::Grid).then_some(granule)
    }
}

/// What a kernel does that limits the choice.
#[derive(Default)]
struct Needs {
    groups: bool,
    barriers: bool,
    sub_groups: bool,
    vectors: bool,
}

impl Needs {
    fn of(function: &Function) -> Needs {
        let mut needs = Needs::default();
        for inst in function.instructions().map(|value| &function[value]) {
            needs.barriers |= is_cut(&inst.op);
            needs.sub_groups |= matches!(
                inst.op,
                Op::Barrier(Scope::SubGroup) | Op::Collective(_, Scope::SubGroup)
            );
            needs.vectors |=
                inst.ty.is_vector() || inst.args.iter().any(|&arg| function.ty(arg).is_vector());
            needs.groups |=
                matches!(inst.op, Op::Query(Query::LocalId | Query::GroupId | Query::LocalSize, _))
                    || inst.ty.space() == Some(AddressSpace::Local);
        }
        needs.groups |= needs.barriers || needs.sub_groups;
        needs.groups |=
            function.params().iter().any(|&p| function.ty(p).space() == Some(AddressSpace::Local));
        needs
    }
}

/// Returns the plan, and the kernel made ready for it.
pub fn choose(mut whole: Function, setting: &Setting, options: &Options) -> (Function, Plan) {
    let (needs, facts) = (Needs::of(&whole), setting.facts);
    let ready = |function: &mut Function| {
        prepare::simplify_addresses(function, setting);
        setting.clean_up(function);
    };
    let mut split = whole.clone();
    prepare::expand_small_copies(&mut split);
    if needs.vectors {
        setting.split_vectors(&mut split);
    }
    ready(&mut split);

    let native = (setting.target.vector_bytes() / 4) as u16;
    let space = choose_space(&needs, setting, native);
    let lengths = match space {
        Space::Grid => facts.global_size,
        Space::Group => facts.local_size.map(|size| size.map(u64::from)),
        Space::FlatGroup => facts.local_size.map(|_| [capacity(setting).into(), 1, 1]),
    };
    let has_lines = match lengths {
        Some(lengths) => lengths[1] > 1,
        None => space != Space::FlatGroup && facts.dimensions.is_some_and(|count| count > 1),
    };
    let mut axes = [0, 1, 2];
    let mut profile = cost::profile(&split, setting, [0, 1]);
    if space == Space::Grid && has_lines && options.gang.is_none() {
        let is_narrow = |axis: usize| lengths.is_some_and(|lengths| lengths[axis] < native.into());
        if !is_narrow(1)
            && (is_narrow(0) || profile.per_lane_share > 0.2 || profile.transposed_bytes.is_some())
        {
            let turned = cost::profile(&split, setting, [1, 0]);
            if is_narrow(0) || turned.vector_cost < 0.75 * profile.vector_cost {
                (axes, profile) = ([1, 0, 2], turned);
            }
        }
    }
    // A short loop is soon compiled, and a single launch may spend long in it.
    let is_short_loop = profile.carried.is_some() && profile.vector_instructions <= SHORT_KERNEL;
    let effort = if is_short_loop { Effort::Full } else { options.effort };
    let known = lengths.filter(|_| space == Space::Grid || facts.uniform_groups);
    let mut plan = Plan {
        space,
        has_barriers: needs.barriers,
        gang: Gang { lanes: native, rows: 1 },
        edge_lanes: native,
        axes,
        rows_in_line: !has_lines,
        band: 1,
        assumes_interior: effort == Effort::Full,
        index: if facts.small_grid { Type::I32 } else { setting.module.size_type() },
        lengths: [0, 1].map(|axis| known.map(|lengths| lengths[usize::from(axes[axis])])),
    };
    if needs.sub_groups {
        return (split, plan);
    }

    let mut scalar_cost = profile.scalar_cost;
    if needs.vectors {
        prepare::transpose_columns(&mut whole);
        setting.clean_up(&mut whole);
        // Components that do not fit in registers cost a store and a load each time.
        let crowding = profile.pressure as f32 / setting.target.vector_registers() as f32;
        scalar_cost = cost::whole_cost(&whole, setting) * WHOLE_BIAS / crowding.clamp(1.0, 1.6);
    }
    let is_worthwhile = !profile.may_spin && profile.vector_cost < scalar_cost;
    plan.gang = options.gang.unwrap_or_else(|| {
        let most = [0, 1].map(|axis| lengths.map(|lengths| lengths[usize::from(axes[axis])]));
        let gang = match (is_worthwhile, effort) {
            (true, Effort::Full) => wide_gang(&profile, has_lines, setting),
            (true, Effort::Quick) => plan.gang,
            (false, Effort::Full) => scalar_gang(&profile, setting),
            (false, Effort::Quick) => Gang { lanes: 1, rows: 1 },
        };
        fitted(gang, most, &mut plan.rows_in_line, &split)
    });
    // HVX has no narrower registers, so a narrower gang of small integers would be scalar.
    let is_hvx = setting.target.arch == Arch::Hexagon;
    plan.edge_lanes = if is_hvx { plan.gang.lanes } else { plan.gang.lanes.min(native) };
    plan.assumes_interior &= plan.gang.items() > 1;
    plan.band = plan.span()[1];
    if let Some(step) = profile.column_step.filter(|_| space == Space::Grid && !plan.rows_in_line) {
        plan.band = plan.band.max(LEAST_BAND).max((CACHE_LINE / step).next_power_of_two());
    }
    if plan.gang.lanes == 1 {
        // Scalar code does best with the source's own addresses.
        return (whole, plan);
    }
    if effort == Effort::Full && !profile.walks.loops.is_empty() {
        for &(header, factor) in &profile.walks.loops {
            manylane_opt::unroll_counted(&mut split, &setting.context(), header, factor);
        }
        setting.clean_up(&mut split);
        ready(&mut split);
    }
    (split, plan)
}

fn choose_space(needs: &Needs, setting: &Setting, native: u16) -> Space {
    let Some([width, height, depth]) = setting.facts.local_size else {
        return match (needs.groups, needs.sub_groups && setting.facts.dimensions != Some(1)) {
            (false, _) => Space::Grid,
            (true, false) => Space::Group,
            (true, true) => Space::FlatGroup,
        };
    };
    let whole_rows = width % u32::from(native) == 0 && setting.facts.uniform_groups;
    let is_awkward = if needs.sub_groups { !whole_rows } else { width < 4 };
    match needs.groups {
        false => Space::Grid,
        true if is_awkward && height * depth > 1 => Space::FlatGroup,
        true => Space::Group,
    }
}

/// The gang that suits the code, on a range of any size.
fn wide_gang(profile: &Profile, has_lines: bool, setting: &Setting) -> Gang {
    let target = setting.target;
    let native = target.vector_bytes() / 4;
    let room = (FULL_BUDGET / profile.vector_instructions.max(1)).max(1);
    // Narrow data fills its registers; the 32-bit values beside it then take several.
    let mut registers = profile.narrowest_bits.map_or(1, |bits| (32 / bits).max(1));
    let mut rows = 1;
    // Independent chains of instructions hide one another's latency, as far as registers allow.
    let chains = |each: u32, most: u32| {
        1 << (target.vector_registers() * 3 / 2 / each.max(1)).clamp(1, most).ilog2()
    };
    if profile.has_exchange {
        registers = 1;
    } else if let Some(bytes) = profile.transposed_bytes.filter(|_| has_lines) {
        (registers, rows) = (registers.min(2), (32 / bytes).min(16));
    } else if let Some(carried) = profile.carried {
        let masks = u32::from(profile.has_divergent_loop && !target.has_mask_registers());
        let is_tile = profile.rows_share_loads && has_lines && !profile.has_erratic_branch;
        let chains: u32 = match is_tile && profile.vector_instructions < 16 {
            true => chains(3 * carried, 16),
            false => chains(carried + masks + 2, 4),
        };
        if !profile.walks.loops.is_empty() {
            (registers, rows) = (1, if is_tile { chains.min(8) } else { 1 });
        } else {
            registers = registers.max(chains / 4);
            rows = (chains / registers).clamp(1, 4);
        }
    } else if target.arch == Arch::Hexagon && has_lines {
        // It runs in order, so only independent rows fill its packets.
        rows = 4;
    } else if profile.vector_instructions > 6 * profile.vector_accesses {
        rows = (chains(profile.pressure + 1, 4) / registers).max(1);
    } else if profile.per_lane_share < 0.5 && profile.pressure < 8 {
        registers = registers.max(2);
    }
    while registers * rows > room {
        *(if rows > 1 { &mut rows } else { &mut registers }) /= 2;
    }
    Gang { lanes: (native * registers) as u16, rows: rows as u16 }
}

/// The gang for code that is not worth spreading across lanes.
fn scalar_gang(profile: &Profile, setting: &Setting) -> Gang {
    let target = setting.target;
    let carried = profile.carried.filter(|_| !profile.has_erratic_branch && !profile.may_spin);
    let registers = carried.map(|carried| (carried * 4).div_ceil(target.vector_bytes()));
    let rows = match registers {
        Some(1..=2) if profile.vector_instructions < FULL_BUDGET => 4,
        _ => 1,
    };
    Gang { lanes: 1, rows }
}

/// Shrinks a gang to a space of these lengths, and to the budget for private memory.
fn fitted(
    mut gang: Gang,
    lengths: [Option<u64>; 2],
    rows_in_line: &mut bool,
    kernel: &Function,
) -> Gang {
    let ([width, height], wanted) =
        (lengths.map(|length| length.unwrap_or(u64::MAX)), gang.items());
    while u64::from(gang.lanes / 2) >= width || gang.lanes > 8 && wastes(gang.lanes.into(), width) {
        gang.lanes /= 2;
    }
    *rows_in_line |= height < gang.rows.into() && width >= gang.items().into();
    // What a narrow space takes from the lanes, the rows can make up for.
    gang.rows = gang.rows.max((wanted / u32::from(gang.lanes)).min(4) as u16);
    let overflows = |gang: Gang| match *rows_in_line {
        true => wastes(gang.items(), width),
        false => wastes(gang.rows.into(), height),
    };
    while gang.rows > 1 && overflows(gang) {
        gang.rows /= 2;
    }
    let used = kernel.instructions().filter_map(|inst| match kernel[inst].op {
        Op::SlotAddress(slot) => Some(u64::from(kernel.slots[slot].size)),
        _ => None,
    });
    let private: u64 = used.sum();
    while gang.items() > 1 && private * u64::from(gang.items()) > PRIVATE_BUDGET {
        *(if gang.rows > 1 { &mut gang.rows } else { &mut gang.lanes }) /= 2;
    }
    gang
}

/// Whether more than a fifth of a length is left over by whole spans.
fn wastes(span: u32, length: u64) -> bool {
    length % u64::from(span) > length / 5
}
