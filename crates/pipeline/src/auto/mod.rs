//! The automatic scheduler. It follows rules, from which a [`Plan`] may depart.
//!
//! 1. Long reductions that no pure dimension gives vectors or threads to are factored.
//! 2. From the outputs back, each function is inlined unless storing it saves work.
//! 3. Each that is left gets a dimension for its vectors. Copies are put in where a reduction is
//!    stored, and where a source would be read across its rows.
//! 4. A function joins its consumers' group if a little of it serves each step of the group's
//!    result. It then slides down each strip in a ring that stays in the cache.
//! 5. A large one that several groups read is computed again in each, if that saves time.
//! 6. One that would not fit in storage is computed in chunks.
//! 7. Each stage gets its vectors and tiles of registers, and each group's strips run in parallel.

mod chunks;
mod clones;
mod code;
mod copies;
mod cost;
mod dsp;
mod forms;
mod groups;
mod kernel;
mod lanes;
mod loops;
mod members;
mod plan;
mod reductions;
mod roles;
mod tiles;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::clones::Grouping;
pub use self::code::Syntax;
use self::cost::Survey;
use self::plan::Choices;
pub use self::plan::{Change, Plan, Proposal};
use crate::facts::{ArgumentFacts, DimFacts, MAX_CHANNELS};
use crate::language::expr::Kind;
use crate::language::func::{Definition, FuncData};
use crate::{
    Directive, Expr, Facts, Func, Input, LoopKind, LoopLevel, Machine, Program, Result, Source,
    TailStrategy, Var,
};

/// The most places that each point of a scatter is unrolled to update.
pub(crate) const MAX_TAPS: i64 = 16;

/// No automatic schedule has tiles wider than this.
pub(crate) const COMFORTABLE_EXTENT: i32 = 64;

/// Stands in for an extent that is not known.
const USUAL_EXTENT: i32 = 1024;

/// What the user has settled of a function, in a partial schedule.
#[derive(Clone, Copy, Default, PartialEq)]
enum Pin {
    #[default]
    Free,
    Inline,
    Root,
    /// At root, with loops of its own.
    Whole,
    /// It is the scheduler's own copy of another, which may have to run along some dimension.
    Copy {
        along: Option<usize>,
    },
}

impl Pin {
    /// Whether it may be computed at any level.
    fn is_movable(self) -> bool {
        matches!(self, Pin::Free | Pin::Copy { .. })
    }
}

/// By the id of a function.
type Pins = FxHashMap<u32, Pin>;

fn pins(program: &Program) -> Pins {
    let pin = |(func, data): &(Func, FuncData)| match data.storage.compute {
        _ if data.definitions.iter().any(|it| it.loops.is_shaped) => (func.id(), Pin::Whole),
        LoopLevel::Root => (func.id(), Pin::Root),
        _ => (func.id(), Pin::Inline),
    };
    program.funcs.iter().filter(|(_, data)| data.scheduled).map(pin).collect()
}

/// A program with the directives that were chosen for it.
pub(crate) struct Automatic {
    pub program: Program,
    steps: Vec<Choice>,
    pins: Pins,
}

/// One thing that was done to a definition, kept so that the schedule can be printed as code.
struct Choice {
    func: Func,
    stage: usize,
    action: Action,
}

enum Action {
    Directive(Directive),
    Factor(Vec<(Var, Var)>, Func),
    /// Some consumers, and the clone that they read.
    Clone(Vec<Func>, Func),
    /// The function is a copy of this source, for some consumers or else for all.
    Copy(Source, Vec<Func>),
}

/// What a schedule is made for.
struct Brief {
    /// What the code may assume, and the same with a guess for all that is left open.
    known: Facts,
    facts: Facts,
    machine: Machine,
    choices: Choices,
}

pub(crate) fn schedule(program: &Program, known: &Facts, machine: &Machine) -> Result<Automatic> {
    Ok(schedule_and_survey(program, known, machine)?.0)
}

/// The schedule as code, and the changes to its plan that might make it faster.
pub(crate) fn propose(
    program: &Program,
    known: &Facts,
    machine: &Machine,
) -> Result<(String, Vec<Proposal>)> {
    let (automatic, grouping) = schedule_and_survey(program, known, machine)?;
    let shares = grouping.shares();
    let shares_of = |func: &Func| grouping.survey.graph.find(func.id()).map(|id| shares[id]);
    let proposals = grouping.survey.choices().proposals(|it| shares_of(it).unwrap_or_default());
    Ok((automatic.code(Syntax::Python), proposals))
}

fn schedule_and_survey(
    program: &Program,
    known: &Facts,
    machine: &Machine,
) -> Result<(Automatic, Grouping)> {
    let mut automatic =
        Automatic { program: program.clone(), steps: Vec::new(), pins: pins(program) };
    let facts = with_estimates(program, known);
    let brief_for = |plan: Plan| {
        let choices = Choices::new(program, plan);
        Rc::new(Brief {
            known: known.clone(),
            facts: facts.clone(),
            machine: machine.clone(),
            choices,
        })
    };
    let brief = brief_for(program.plan.clone());
    let survey_of = |it: &Automatic| Survey::new(&it.program, &it.pins, &brief);
    // Factoring may reorder an `atomic` sum, so no plan has a say in it.
    let is_planned = program.plan != Plan::default();
    let rules = if is_planned { brief_for(Plan::default()) } else { brief.clone() };
    let mut survey = Survey::new(program, &automatic.pins, &rules)?;
    if automatic.factor_reductions(&survey, &brief.choices)? || is_planned {
        survey = survey_of(&automatic)?;
    }
    for copy in [Automatic::copy_reductions, Automatic::copy_sources] {
        if copy(&mut automatic, &survey)? {
            survey = survey_of(&automatic)?;
        }
    }
    let mut grouping = Grouping { places: groups::place(&mut survey)?, survey };
    if machine.gpu.is_none() {
        grouping = grouping.with_clones(&mut automatic)?;
    }
    let Grouping { survey, places } = &mut grouping;
    let chunks = chunks::find(survey, places, machine)?;
    chunks.iter().try_for_each(|it| it.split(&mut automatic, survey))?;
    let on_host = match &machine.gpu {
        Some(gpu) => tiles::arrange(&mut automatic, survey, places, gpu, *known == facts)?,
        None => survey.graph.computed().map(|(id, _)| id).rev().collect(),
    };
    loops::arrange(&mut automatic, survey, places, &on_host)?;
    chunks.iter().try_for_each(|it| it.enclose(&mut automatic, survey))?;
    Ok((automatic, grouping))
}

/// The facts, with a guess for all that they leave open.
fn with_estimates(program: &Program, facts: &Facts) -> Facts {
    let estimates = program.estimates();
    let estimate = |(position, parameter): (usize, crate::Parameter)| {
        let Some(dimensions) = parameter.dimensions else {
            let known = facts.0.get(position).filter(|it| matches!(it, ArgumentFacts::Scalar(_)));
            return known.cloned().unwrap_or_else(|| scalar_estimate(program, position));
        };
        let mut dense = 1i32;
        let mut long = 0;
        let dim = |dimension: usize| {
            let DimFacts { fields: [min, extent, stride], likely_extent, .. } =
                facts.dim(position, dimension);
            let estimate: Option<[i32; 2]> = estimates[position][dimension];
            let extent = extent
                .or(likely_extent)
                .or(estimate.map(|it| it[1]))
                .unwrap_or(if long < 2 { USUAL_EXTENT } else { 2 * MAX_CHANNELS });
            let stride = stride.unwrap_or(dense);
            long += i32::from(extent > MAX_CHANNELS);
            dense = dense.saturating_mul(extent.max(2));
            DimFacts {
                fields: [min.or(Some(0)), Some(extent), Some(stride)],
                ..DimFacts::default()
            }
        };
        ArgumentFacts::Buffer((0..dimensions).map(dim).collect())
    };
    Facts(program.parameters().into_iter().enumerate().map(estimate).collect())
}

/// Only a scalar that no value uses is guessed at, since a guess could hide a reader of a function.
fn scalar_estimate(program: &Program, position: usize) -> ArgumentFacts {
    let Input::Scalar(param) = &program.inputs()[position] else { return ArgumentFacts::Unknown };
    let is_used = || {
        let definitions = program.funcs.iter().flat_map(|(_, data)| &data.definitions);
        let mut nodes = definitions.flat_map(Definition::exprs).flat_map(Expr::nodes);
        nodes.any(|node| matches!(node.kind(), Kind::Param(it) if it == param))
    };
    param.estimate().filter(|_| !is_used()).map_or(ArgumentFacts::Unknown, ArgumentFacts::Scalar)
}

/// One definition that is being scheduled.
struct Editor<'a> {
    automatic: &'a mut Automatic,
    func: Func,
    stage: usize,
}

impl Editor<'_> {
    fn apply(&mut self, directive: Directive) -> Result<()> {
        let Editor { automatic, func, stage } = self;
        automatic.program.data_mut(func).apply(func.name(), *stage, directive.clone())?;
        automatic.steps.push(Choice {
            func: func.clone(),
            stage: *stage,
            action: Action::Directive(directive),
        });
        Ok(())
    }

    /// Returns the inner variable. The outer one keeps the name.
    fn split(&mut self, var: Var, factor: i64) -> Result<Var> {
        self.split_with(var, factor, TailStrategy::Auto)
    }

    fn split_with(&mut self, var: Var, factor: i64, tail: TailStrategy) -> Result<Var> {
        let inner = Var::fresh();
        let factor = (factor as i32).into();
        self.apply(Directive::Split { old: var, outer: var, inner, factor, tail })?;
        Ok(inner)
    }

    fn split_to_run(&mut self, var: Var, factor: i64, kind: LoopKind) -> Result<Var> {
        let inner = self.split(var, factor)?;
        self.apply(Directive::Run(inner, kind))?;
        Ok(inner)
    }

    fn reorder(&mut self, order: Vec<Var>) -> Result<()> {
        let nest = &self.automatic.program.data(&self.func).definitions[self.stage].loops.nest;
        let in_place = nest
            .iter()
            .map(|it| it.var)
            .filter(|var| order.contains(var))
            .eq(order.iter().copied());
        if in_place { Ok(()) } else { self.apply(Directive::Reorder(order)) }
    }
}

impl Automatic {
    fn edit(&mut self, func: &Func, stage: usize) -> Editor<'_> {
        Editor { automatic: self, func: func.clone(), stage }
    }
}
