//! Makes the plan: the domain, then the dimension for lanes, then the gang.

use manylane_analysis::Pressure;
use manylane_ir::Scope::SubGroup;
use manylane_ir::{AddressSpace, Function, Inst, Op, Query, Type};

use super::{Domain, Estimate, Plan, complexity, cost, sizing};
use crate::gang::Setting;
use crate::kernel::regions::capacity;
use crate::{CACHE_LINE, Effort, Error, Gang, Options, prepare};

/// A kernel with a loop and at most this many vector instructions always gets the full effort: it
/// is soon compiled, and a single launch may spend long in it.
const SHORT_KERNEL: u32 = 12;

/// Vectors that stay whole need fewer registers and broadcasts than the costs show.
const WHOLE_BIAS: f32 = 0.75;

/// What a kernel uses that limits the choice.
struct Requirements {
    groups: bool,
    barriers: bool,
    sub_groups: bool,
    vectors: bool,
}

impl Requirements {
    fn of(function: &Function) -> Requirements {
        use Query::{GroupId, LocalId, LocalSize};
        let insts: Vec<&Inst> = function.instructions().map(|value| &function[value]).collect();
        let holds = |test: fn(&Op) -> bool| insts.iter().any(|inst| test(&inst.op));
        let barriers = holds(Op::is_group_sync);
        let sub_groups =
            holds(|op| matches!(op, Op::Barrier(SubGroup) | Op::Collective(_, SubGroup)));
        let results = || insts.iter().map(|inst| inst.ty);
        let operands = insts.iter().flat_map(|inst| &inst.args).map(|&arg| function.ty(arg));
        let params = function.params().iter().map(|&param| function.ty(param));
        let vectors = results().chain(operands).any(Type::is_vector);
        let groups = barriers
            || sub_groups
            || holds(|op| matches!(op, Op::Query(LocalId | GroupId | LocalSize, _)))
            || results().chain(params).any(|ty| ty.space() == Some(AddressSpace::Local));
        Requirements { groups, barriers, sub_groups, vectors }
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
    let needs = Requirements::of(&kernel);
    let pending = complexity::pending_masks(&kernel);
    if (needs.barriers || needs.sub_groups) && pending > complexity::MOST_FOR_GROUPS {
        return Err(Error::TooManyCrossingJumps);
    }
    // One work-item at a time, which is always possible.
    let plan = Plan {
        domain: choose_domain(&needs, setting),
        has_barriers: needs.barriers,
        gang: Gang { lanes: 1, rows: 1 },
        edge_lanes: 1,
        axes: [0, 1, 2],
        rows_in_line: false,
        band: 1,
        assumes_interior: false,
        index: if setting.facts.small_grid { Type::I32 } else { setting.module.size_type() },
        pressure: Pressure::default(),
        lengths: [None; 2],
    };
    if needs.sub_groups || pending <= complexity::MOST_FOR_LANES && !runs_alone {
        return Ok(by_cost(kernel, plan, &needs, setting, options));
    }
    Ok((kernel, plan))
}

/// The two forms of a kernel that the plan chooses between.
struct KernelForms {
    /// It keeps the source's vectors and addresses, as suits a gang of one lane.
    whole: Function,
    /// The cost of `whole`, if it has vectors.
    whole_cost: Option<f32>,
    /// It has only scalars and simplified addresses, as suits a gang of several lanes.
    split: Function,
    /// That of `split`, along `axes`.
    estimate: Estimate,
    axes: [u8; 3],
}

impl KernelForms {
    fn new(
        mut whole: Function,
        domain: Domain,
        has_vectors: bool,
        setting: &Setting,
    ) -> KernelForms {
        let mut split = whole.clone();
        setting.step("expand copies", &mut split, prepare::expand_small_copies);
        let whole_cost = has_vectors.then(|| {
            setting.split_vectors(&mut split);
            let transposes =
                setting.step("transpose columns", &mut whole, prepare::transpose_columns);
            setting.clean_up(&mut whole);
            // Across lanes, each matrix would be transposed twice more: in and out.
            let bias = if transposes { WHOLE_BIAS / 3.0 } else { WHOLE_BIAS };
            cost::whole_cost(&whole, setting) * bias
        });
        let rearranged = prepare::as_struct_of_arrays(&split, setting);
        setting.simplify_addresses(&mut split);
        let (axes, mut estimate) = choose_axes(&split, domain, setting);
        if let Some(mut rearranged) = rearranged {
            setting.simplify_addresses(&mut rearranged);
            let other = Estimate::new(&rearranged, setting, [axes[0], axes[1]]);
            if other.costs.in_gang < estimate.costs.in_gang {
                (split, estimate) = (rearranged, other);
            }
        }
        KernelForms { whole, whole_cost, split, estimate, axes }
    }

    /// The gang that suits the code, in a domain of any size.
    fn best_gang(&self, is_full: bool, has_lines: bool, setting: &Setting) -> Gang {
        let Estimate { costs, metrics, .. } = self.estimate;
        // Components that do not fit in registers cost a store and a load each time.
        let crowding = metrics.pressure.registers as f32 / setting.target.vector_registers() as f32;
        let alone = self.whole_cost.map_or(costs.alone, |whole| whole / crowding.clamp(1.0, 1.6));
        match (costs.in_gang < alone, is_full) {
            (true, true) => sizing::wide_gang(&self.estimate, has_lines, setting),
            (true, false) => Gang { lanes: setting.native_lanes(), rows: 1 },
            (false, true) if self.whole_cost.is_some() => {
                sizing::whole_gang(&self.whole, &metrics, setting.target)
            }
            (false, true) => sizing::scalar_gang(&metrics, setting.target),
            (false, false) => Gang { lanes: 1, rows: 1 },
        }
    }
}

/// Gives `plan` the gang that costs least.
fn by_cost(
    kernel: Function,
    mut plan: Plan,
    needs: &Requirements,
    setting: &Setting,
    options: &Options,
) -> (Function, Plan) {
    let forms = KernelForms::new(kernel, plan.domain, needs.vectors, setting);
    let metrics = forms.estimate.metrics;
    let is_short_loop = metrics.carried.is_some() && metrics.instructions <= SHORT_KERNEL;
    let is_full = options.effort == Effort::Full || is_short_loop;
    let is_grid = plan.domain == Domain::Grid;
    let lengths = lengths_of(plan.domain, setting);
    let [width, height, _] = forms.axes.map(|axis| lengths[usize::from(axis)]);
    let has_lines = height != Some(1);
    (plan.gang, plan.rows_in_line) = match options.gang {
        _ if needs.sub_groups => (Gang { lanes: setting.native_lanes(), rows: 1 }, true),
        Some(gang) => (gang, !has_lines),
        None => {
            let mut gang = forms.best_gang(is_full, has_lines, setting);
            if is_grid && metrics.carried.is_some() {
                gang = sizing::shared_among_threads(gang, lengths);
            }
            sizing::fitted(gang, [width, height], &forms.split, &metrics, setting.target)
        }
    };
    if !plan.rows_in_line {
        // Lanes that go down a column use up each cache line before they move on.
        let filling = metrics.column_step.filter(|_| is_grid).map_or(1, |step| CACHE_LINE / step);
        plan.band = filling.next_power_of_two().max(plan.gang.rows.into());
    }
    // Without narrower registers, a narrower gang of small integers would be scalar.
    let narrow =
        if setting.tuning.has_narrow_registers { setting.native_lanes() } else { u16::MAX };
    plan.edge_lanes = plan.gang.lanes.min(narrow);
    plan.axes = forms.axes;
    plan.pressure = metrics.pressure;
    plan.assumes_interior =
        is_full && plan.gang.items() > 1 && metrics.instructions <= sizing::INSTRUCTION_BUDGET;
    if is_grid || setting.facts.uniform_groups {
        plan.lengths = [width, height];
    }
    let KernelForms { whole, mut split, estimate, .. } = forms;
    if is_full && plan.gang.lanes > 1 {
        estimate.sequential.unroll(&mut split, setting, options.effort);
    }
    (if plan.gang.lanes == 1 { whole } else { split }, plan)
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
fn choose_axes(kernel: &Function, domain: Domain, setting: &Setting) -> ([u8; 3], Estimate) {
    let lengths = lengths_of(domain, setting);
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
