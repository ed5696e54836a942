//! The automatic scheduler. It follows rules, and searches nothing.
//!
//! 1. Long reductions that no pure dimension gives vectors or threads to are factored.
//! 2. From the outputs back, each function is inlined unless storing it saves work.
//! 3. A function that is left joins its consumers' group if a few of its rows serve each row of the
//!    group's result. It then slides down each strip of rows in a ring that stays in the cache.
//! 4. A large one that several groups read is computed again in each, if that saves time.
//! 5. One that would not fit in storage is computed in chunks.
//! 6. Each stage gets vectors along its rows, and each group's strips run in parallel.

mod chunks;
mod clones;
mod code;
mod cost;
mod dsp;
mod groups;
mod kernel;
mod loops;
mod reductions;
mod tiles;

use rustc_hash::FxHashMap;

use self::clones::Grouping;
pub use self::code::Syntax;
use self::cost::Survey;
use crate::facts::{ArgumentFacts, DimFacts, MAX_CHANNELS};
use crate::language::expr::Kind;
use crate::language::func::{Definition, FuncData};
use crate::{
    Directive, Expr, Facts, Func, Input, LoopKind, LoopLevel, Machine, Program, Result,
    TailStrategy, Var,
};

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
}

pub(crate) fn schedule(program: &Program, facts: &Facts, machine: &Machine) -> Result<Automatic> {
    let mut automatic =
        Automatic { program: program.clone(), steps: Vec::new(), pins: pins(program) };
    let known = facts;
    let facts = with_estimates(program, facts);
    let mut survey = Survey::new(program, &automatic.pins, &facts, machine)?;
    if automatic.factor_reductions(&survey, machine)? {
        survey = Survey::new(&automatic.program, &automatic.pins, &facts, machine)?;
    }
    let mut grouping = Grouping { places: groups::place(&mut survey, machine)?, survey };
    if machine.gpu.is_none() {
        grouping = grouping.with_clones(&mut automatic, &facts, machine)?;
    }
    let Grouping { mut survey, mut places } = grouping;
    let chunks = chunks::find(&mut survey, &mut places, machine)?;
    chunks.iter().try_for_each(|it| it.split(&mut automatic, &survey))?;
    let on_host = match &machine.gpu {
        Some(gpu) => tiles::arrange(&mut automatic, &mut survey, &places, gpu, *known == facts)?,
        None => survey.graph.computed().map(|(id, _)| id).rev().collect(),
    };
    loops::arrange(&mut automatic, &survey, &places, &on_host, machine)?;
    chunks.iter().try_for_each(|it| it.enclose(&mut automatic, &survey))?;
    Ok(automatic)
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
        let inner = Var::fresh();
        let factor = (factor as i32).into();
        self.apply(Directive::Split {
            old: var,
            outer: var,
            inner,
            factor,
            tail: TailStrategy::Auto,
        })?;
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
