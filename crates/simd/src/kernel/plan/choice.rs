//! Makes the plan: the domain, then the strategy, then all that follows from those.

use manylane_analysis::Pressure;
use manylane_ir::Scope::SubGroup;
use manylane_ir::{AddressSpace, Function, Inst, Op, Query, Type};

use super::forms::{INSTRUCTION_BUDGET, KernelForms, Orientation};
use super::{Domain, Plan, complexity};
use crate::gang::Setting;
use crate::{CACHE_LINE, Effort, Error, Gang, Options, Proposal, Strategy, Tactics};

/// A kernel with a loop and at most this many vector instructions always gets the full effort: it
/// is soon compiled, and a single launch may spend long in it.
const SHORT_KERNEL: u32 = 12;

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

/// The only gang that a kernel can have, if there is no choice. With `runs_alone`, no two work-items
/// may run in step, unless they are one sub-group.
fn fixed_gang(
    kernel: &Function,
    needs: &Requirements,
    runs_alone: bool,
    setting: &Setting,
) -> Result<Option<Gang>, Error> {
    let pending = complexity::pending_masks(kernel);
    if (needs.barriers || needs.sub_groups) && pending > complexity::MOST_FOR_GROUPS {
        return Err(Error::TooManyCrossingJumps);
    }
    let is_alone = runs_alone || pending > complexity::MOST_FOR_LANES;
    let lanes = if needs.sub_groups { Some(setting.sub_group_size) } else { is_alone.then_some(1) };
    Ok(lanes.map(|lanes| Gang { lanes, rows: 1 }))
}

/// The strategies that are worth a trial, the likeliest first.
pub fn propose(
    kernel: Function,
    setting: &Setting,
    runs_alone: bool,
) -> Result<Vec<Proposal>, Error> {
    let needs = Requirements::of(&kernel);
    if let Some(gang) = fixed_gang(&kernel, &needs, runs_alone, setting)? {
        let instructions = kernel.instructions().count() as u32;
        return Ok(vec![Proposal { strategy: gang.into(), time: 1.0, instructions }]);
    }
    let forms =
        KernelForms::new(kernel, choose_domain(&needs, setting), needs.vectors, false, setting);
    Ok(forms.proposals(Effort::Full, setting))
}

/// Returns the plan, and the kernel made ready for it.
pub fn choose(
    kernel: Function,
    setting: &Setting,
    options: &Options,
    runs_alone: bool,
) -> Result<(Function, Plan), Error> {
    let needs = Requirements::of(&kernel);
    let fixed = fixed_gang(&kernel, &needs, runs_alone, setting)?;
    let domain = choose_domain(&needs, setting);
    // One work-item at a time, which is always possible.
    let mut plan = Plan {
        domain,
        has_barriers: needs.barriers,
        gang: Gang { lanes: 1, rows: 1 },
        tactics: options.strategy.map_or(Tactics::empty(), |it| it.tactics & Tactics::COPIED),
        edge_lanes: 1,
        axes: [0, 1, 2],
        rows_in_line: false,
        band: 1,
        assumes_interior: false,
        index: if setting.facts.small_grid { Type::I32 } else { setting.module.size_type() },
        pressure: Pressure::default(),
        lengths: [None; 2],
    };
    if fixed == Some(plan.gang) {
        return Ok((kernel, plan));
    }

    let given = fixed.map(|gang| Strategy { gang, tactics: plan.tactics }).or(options.strategy);
    let must_turn = given.is_some_and(|given| given.tactics.contains(Tactics::TURNED));
    let forms = KernelForms::new(kernel, domain, needs.vectors, must_turn, setting);
    let tally = &forms.orientation(Tactics::empty()).tally;
    let is_short_loop = tally.has_loop && tally.vector_instructions <= SHORT_KERNEL;
    let effort = if is_short_loop { Effort::Full } else { options.effort };
    let strategy = given.unwrap_or_else(|| forms.proposals(effort, setting)[0].strategy);
    plan.follow(strategy, forms.orientation(strategy.tactics), effort, setting);
    if needs.sub_groups {
        // A sub-group is never divided, though it be short or lie at an edge.
        plan.rows_in_line = true;
        plan.edge_lanes = plan.gang.lanes;
    }
    Ok((forms.into_function(strategy, options.effort, setting), plan))
}

impl Plan {
    fn follow(
        &mut self,
        Strategy { gang, tactics }: Strategy,
        &Orientation { axes, extent, ref tally, .. }: &Orientation,
        effort: Effort,
        setting: &Setting,
    ) {
        let is_grid = self.domain == Domain::Grid;
        self.gang = gang;
        self.tactics = if gang.lanes == 1 { tactics - Tactics::DIVERGENT } else { tactics };
        self.axes = axes;
        self.rows_in_line = extent.lines_up(gang);
        if !self.rows_in_line {
            // Lanes that go down a column use up each cache line before they move on.
            let filling = tally.column_step.filter(|_| is_grid).map_or(1, |step| CACHE_LINE / step);
            self.band = filling.next_power_of_two().max(gang.rows.into());
        }
        // Without narrower registers, a narrower gang of small integers would be scalar.
        let narrow =
            if setting.tuning.has_narrow_registers { setting.native_lanes() } else { u16::MAX };
        self.edge_lanes = gang.lanes.min(narrow);
        self.pressure = tally.pressure;
        self.assumes_interior = effort == Effort::Full
            && gang.items() > 1
            && tally.vector_instructions <= INSTRUCTION_BUDGET;
        if is_grid || setting.facts.uniform_groups {
            self.lengths = [extent.width, extent.height];
        }
    }
}

fn choose_domain(needs: &Requirements, setting: &Setting) -> Domain {
    let facts = setting.facts;
    let wants_line = match facts.local_size {
        None => needs.sub_groups && facts.dimensions != Some(1),
        Some([_, 1, 1]) => false,
        Some([width, ..]) if needs.sub_groups => {
            width % u32::from(setting.sub_group_size) != 0 || !facts.uniform_groups
        }
        Some([width, ..]) => width < 4,
    };
    match (needs.groups, wants_line) {
        (false, _) => Domain::Grid,
        (true, false) => Domain::Group,
        (true, true) => Domain::FlatGroup,
    }
}
