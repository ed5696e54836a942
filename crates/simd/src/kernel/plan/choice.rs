//! Makes the plan: the domain, then the dimension for lanes, then the gang.

use manylane_ir::{AddressSpace, Function, Op, Query, Scope, Type};

use super::{Domain, Estimate, Plan, complexity, cost, sizing};
use crate::gang::Setting;
use crate::kernel::regions::{capacity, is_cut};
use crate::{CACHE_LINE, Effort, Error, Gang, Options, prepare};

/// The most vector instructions of a kernel with a loop that always gets the full effort: it is
/// soon compiled, and a single launch may spend long in it.
const SHORT_KERNEL: u32 = 12;

const FEWEST_GANGS: u64 = 8;

/// Vectors that stay whole need fewer registers and broadcasts than the costs show.
const WHOLE_BIAS: f32 = 0.75;

/// What a kernel does that limits the choice.
#[derive(Default)]
struct Requirements {
    groups: bool,
    barriers: bool,
    sub_groups: bool,
    vectors: bool,
}

impl Requirements {
    fn of(function: &Function) -> Requirements {
        let is_local = |ty: Type| ty.space() == Some(AddressSpace::Local);
        let groups = function.params().iter().any(|&param| is_local(function.ty(param)));
        let mut needs = Requirements { groups, ..Requirements::default() };
        for inst in function.instructions().map(|value| &function[value]) {
            needs.barriers |= is_cut(&inst.op);
            needs.sub_groups |= matches!(
                inst.op,
                Op::Barrier(Scope::SubGroup) | Op::Collective(_, Scope::SubGroup)
            );
            needs.vectors |=
                inst.ty.is_vector() || inst.args.iter().any(|&arg| function.ty(arg).is_vector());
            needs.groups |= is_local(inst.ty)
                || matches!(
                    inst.op,
                    Op::Query(Query::LocalId | Query::GroupId | Query::LocalSize, _)
                );
        }
        needs.groups |= needs.barriers || needs.sub_groups;
        needs
    }
}

/// Returns the plan, and the kernel made ready for it. With `runs_alone`, no two work-items may run in
/// step, unless they are one sub-group.
pub fn choose(
    kernel: Function,
    setting: &Setting,
    options: &Options,
    runs_alone: bool,
) -> Result<(Function, Plan), Error> {
    let pending = complexity::pending_masks(&kernel);
    if pending <= complexity::MOST_FOR_LANES && !runs_alone {
        return Ok(by_cost(kernel, setting, options));
    }
    let needs = Requirements::of(&kernel);
    if (needs.barriers || needs.sub_groups) && pending > complexity::MOST_FOR_GROUPS {
        return Err(Error::TooManyCrossingJumps);
    }
    if needs.sub_groups {
        return Ok(by_cost(kernel, setting, options));
    }
    let plan = Plan {
        domain: choose_domain(&needs, setting),
        has_barriers: needs.barriers,
        gang: Gang { lanes: 1, rows: 1 },
        edge_lanes: 1,
        axes: [0, 1, 2],
        rows_in_line: false,
        band: 1,
        assumes_interior: false,
        index: index_type(setting),
        lengths: [None; 2],
    };
    Ok((kernel, plan))
}

fn index_type(setting: &Setting) -> Type {
    if setting.facts.small_grid { Type::I32 } else { setting.module.size_type() }
}

fn by_cost(mut whole: Function, setting: &Setting, options: &Options) -> (Function, Plan) {
    let (needs, facts, native) = (Requirements::of(&whole), setting.facts, setting.native_lanes());
    let mut split = whole.clone();
    setting.step("expand copies", &mut split, prepare::expand_small_copies);
    let mut whole_bias = WHOLE_BIAS;
    if needs.vectors {
        setting.split_vectors(&mut split);
        if setting.step("transpose columns", &mut whole, prepare::transpose_columns) {
            // Across lanes, each block would be transposed twice more: in and out.
            whole_bias /= 3.0;
        }
        setting.clean_up(&mut whole);
    }
    let rearranged = prepare::as_struct_of_arrays(&split, setting);
    setting.simplify_addresses(&mut split);

    let domain = choose_domain(&needs, setting);
    let lengths = lengths_of(domain, setting);
    let (axes, mut estimate) = choose_axes(&split, domain, lengths, setting);
    if let Some(mut rearranged) = rearranged {
        setting.simplify_addresses(&mut rearranged);
        let other = Estimate::new(&rearranged, setting, [axes[0], axes[1]]);
        if other.costs.in_gang < estimate.costs.in_gang {
            (split, estimate) = (rearranged, other);
        }
    }
    let [width, height] = [0, 1].map(|axis| lengths[usize::from(axes[axis])]);
    let is_short_loop =
        estimate.metrics.carried.is_some() && estimate.metrics.instructions <= SHORT_KERNEL;
    let is_full = options.effort == Effort::Full || is_short_loop;

    let (plain, has_lines) = (Gang { lanes: native, rows: 1 }, height != Some(1));
    let (gang, rows_in_line) = match options.gang {
        _ if needs.sub_groups => (plain, true),
        Some(gang) => (gang, !has_lines),
        None => {
            let mut gang = match (
                is_worth_lanes(
                    &estimate,
                    needs.vectors.then(|| cost::whole_cost(&whole, setting) * whole_bias),
                    setting,
                ),
                is_full,
            ) {
                (true, true) => sizing::wide_gang(&estimate, has_lines, setting),
                (true, false) => plain,
                (false, true) if needs.vectors => {
                    sizing::whole_gang(&whole, &estimate, setting.target)
                }
                (false, true) => sizing::scalar_gang(&estimate, setting.target),
                (false, false) => Gang { lanes: 1, rows: 1 },
            };
            // A small range with long loops is better shared among threads than among rows.
            let items =
                lengths.iter().try_fold(1, |items: u64, &length| items.checked_mul(length?));
            let is_scarce = |gang: Gang| {
                items.is_some_and(|items| items < FEWEST_GANGS * u64::from(gang.items()))
            };
            while domain == Domain::Grid
                && estimate.metrics.carried.is_some()
                && gang.rows > 1
                && is_scarce(gang)
            {
                gang.rows /= 2;
            }
            let room = [width, height].map(|length| length.unwrap_or(u64::MAX));
            let private_bytes = split.slots.values().map(|slot| u64::from(slot.size)).sum();
            let rows_in_registers = setting.target.vector_registers()
                / estimate.metrics.carried.unwrap_or(0).saturating_add(2);
            sizing::fitted(gang, room, private_bytes, rows_in_registers)
        }
    };
    let mut band = if rows_in_line { 1 } else { gang.rows.into() };
    if let Some(step) =
        estimate.metrics.column_step.filter(|_| domain == Domain::Grid && !rows_in_line)
    {
        band = band.max((CACHE_LINE / step).next_power_of_two());
    }
    // Without narrower registers, a narrower gang of small integers would be scalar.
    let may_narrow = setting.tuning.has_narrow_registers;
    let is_constant = domain == Domain::Grid || facts.uniform_groups;
    let plan = Plan {
        domain,
        has_barriers: needs.barriers,
        gang,
        edge_lanes: if may_narrow { gang.lanes.min(native) } else { gang.lanes },
        axes,
        rows_in_line,
        band,
        assumes_interior: is_full
            && gang.items() > 1
            && estimate.metrics.instructions <= sizing::INSTRUCTION_BUDGET,
        index: index_type(setting),
        lengths: [width, height].map(|length| length.filter(|_| is_constant)),
    };

    if gang.lanes == 1 {
        // Scalar code does best with the source's own addresses.
        return (whole, plan);
    }
    if is_full && !estimate.sequential.loops.is_empty() {
        setting.step("unroll sequential", &mut split, |split| {
            for &(header, factor) in &estimate.sequential.loops {
                manylane_opt::unroll_counted(split, &setting.context(), header, factor);
            }
        });
        setting.clean_up(&mut split);
        setting.simplify_addresses(&mut split);
    }
    (split, plan)
}

fn choose_domain(needs: &Requirements, setting: &Setting) -> Domain {
    let facts = setting.facts;
    let wants_line = match facts.local_size {
        None => needs.sub_groups && facts.dimensions != Some(1),
        Some([_, 1, 1]) => false,
        Some([width, ..]) if needs.sub_groups => {
            width % u32::from(setting.native_lanes()) != 0 || !facts.uniform_groups
        }
        Some([width, ..]) => width < 4,
    };
    match (needs.groups, wants_line) {
        (false, _) => Domain::Grid,
        (true, false) => Domain::Group,
        (true, true) => Domain::FlatGroup,
    }
}

/// The most work-items along each dimension of a domain, where that is known.
fn lengths_of(domain: Domain, setting: &Setting) -> [Option<u64>; 3] {
    let facts = setting.facts;
    [0, 1, 2].map(|dimension| match domain {
        Domain::FlatGroup if dimension == 0 => facts.local_size.map(|_| capacity(setting).into()),
        Domain::FlatGroup => Some(1),
        _ if facts.dimensions.is_some_and(|count| dimension >= count.into()) => Some(1),
        Domain::Group => facts.local_size.map(|size| size[dimension].into()),
        Domain::Grid => facts.global_size.map(|size| size[dimension]),
    })
}

/// Lanes lie along x, unless x is too short or the kernel's neighbours in memory lie along y.
fn choose_axes(
    kernel: &Function,
    domain: Domain,
    lengths: [Option<u64>; 3],
    setting: &Setting,
) -> ([u8; 3], Estimate) {
    let straight = Estimate::new(kernel, setting, [0, 1]);
    let is_short = |axis: usize| lengths[axis].is_some_and(|l| l < setting.native_lanes().into());
    let is_awkward =
        straight.costs.per_lane_share() > 0.2 || straight.metrics.transposed_bytes.is_some();
    if domain == Domain::Grid && !is_short(1) && (is_short(0) || is_awkward) {
        let turned = Estimate::new(kernel, setting, [1, 0]);
        // A dimension that the launch may lack is no place for lanes.
        let exists = setting.facts.dimensions.is_some() || lengths[1].is_some();
        if exists && (is_short(0) || turned.costs.in_gang < 0.75 * straight.costs.in_gang) {
            return ([1, 0, 2], turned);
        }
    }
    ([0, 1, 2], straight)
}

/// `whole` is the cost of the kernel with its own vectors, if it has any.
fn is_worth_lanes(estimate: &Estimate, whole: Option<f32>, setting: &Setting) -> bool {
    // Components that do not fit in registers cost a store and a load each time.
    let crowding = estimate.metrics.pressure as f32 / setting.target.vector_registers() as f32;
    let alone = whole.map_or(estimate.costs.alone, |whole| whole / crowding.clamp(1.0, 1.6));
    estimate.costs.in_gang < alone
}
