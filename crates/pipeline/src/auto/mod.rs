//! The automatic scheduler. It follows rules, and searches nothing.
//!
//! 1. Large integer reductions with nothing to run in parallel are factored.
//! 2. From the outputs back, each function is inlined unless storing it saves work.
//! 3. A function that is left joins its consumers' group if a few of its rows serve each row of the
//!    group's result. It then slides down each strip of rows in a ring that stays in the cache.
//! 4. A large one that several groups read is computed again in each, if that saves time.
//! 5. Each stage gets vectors along its rows, and each group's strips run in parallel.

mod clones;
mod code;
mod cost;
mod dsp;
mod groups;
mod kernel;
mod loops;
mod tiles;

use self::clones::Grouping;
pub use self::code::Syntax;
use self::cost::{ReductionLoop, Survey};
use crate::facts::{ArgumentFacts, DimFacts, MAX_CHANNELS};
use crate::language::rfactor;
use crate::{Directive, Facts, Func, LoopKind, Machine, Program, Result, TailStrategy, Var};

/// No automatic schedule has tiles wider than this.
pub(crate) const COMFORTABLE_EXTENT: i32 = 64;

/// Stands in for an extent that is not known.
const USUAL_EXTENT: i32 = 1024;

/// A program with the directives that were chosen for it.
pub(crate) struct Automatic {
    pub program: Program,
    steps: Vec<Choice>,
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
    let mut automatic = Automatic { program: program.clone(), steps: Vec::new() };
    let known = facts;
    let facts = with_estimates(program, facts);
    let mut survey = Survey::new(program, &facts, machine)?;
    if automatic.factor_reductions(&survey, machine)? {
        survey = Survey::new(&automatic.program, &facts, machine)?;
    }
    let mut grouping = Grouping { places: groups::place(&mut survey, machine)?, survey };
    if machine.gpu.is_none() {
        grouping = grouping.with_clones(&mut automatic, &facts, machine)?;
    }
    let Grouping { mut survey, places } = grouping;
    let on_host = match &machine.gpu {
        Some(gpu) => tiles::arrange(&mut automatic, &mut survey, &places, gpu, *known == facts)?,
        None => survey.graph.computed().map(|(id, _)| id).rev().collect(),
    };
    loops::arrange(&mut automatic, &survey, &places, &on_host, machine)?;
    Ok(automatic)
}

/// The facts, with a guess for all that they leave open.
fn with_estimates(program: &Program, facts: &Facts) -> Facts {
    let estimate = |(position, parameter): (usize, crate::Parameter)| {
        let Some(dimensions) = parameter.dimensions else { return ArgumentFacts::Unknown };
        let mut dense = 1i32;
        let mut long = 0;
        let dim = |dimension| {
            let DimFacts { fields: [min, extent, stride], likely_extent, .. } =
                facts.dim(position, dimension);
            let extent = extent.or(likely_extent).unwrap_or(if long < 2 {
                USUAL_EXTENT
            } else {
                2 * MAX_CHANNELS
            });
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

    /// Gives parallel parts, and vector lanes where they can be had, to each long reduction whose
    /// order does not matter and which has no pure dimension to take them from.
    ///
    /// A histogram so gets a private table for each part. The vectorizer and `gpu::atomics` also
    /// privatize tables, but they start from atomic updates, which a CPU's pipelines do not have.
    fn factor_reductions(&mut self, survey: &Survey, machine: &Machine) -> Result<bool> {
        const LEAST_POINTS: f64 = 32768.0;
        const ROW: i64 = 1024;
        for (id, node) in survey.graph.computed() {
            let func = survey.func(id);
            for at in 1..node.stages.len() {
                let update = &self.program.data(func).definitions[at];
                let extents = survey.root_extents(id, at);
                let count = update.domain.axes.len();
                let stage = &node.stages[at];
                let mut axes = survey.reductions(id, at);
                let points = cost::volume(&extents[..count]);
                let pure = cost::volume(&extents[count..]);
                let scatters = stage
                    .site
                    .iter()
                    .any(|&it| !survey.terms.is_uniform(it) && !node.args.contains(&it));
                let is_small = cost::volume(&survey.extents[id]) * 64.0 <= points;
                if points < LEAST_POINTS
                    || pure > MAX_CHANNELS.into()
                    || !is_small
                    || update.loops.is_specialized()
                    || !rfactor::is_order_free(update)
                    || scatters
                        && machine.gpu.is_some()
                        && rfactor::atomic_combiners(update).is_some()
                {
                    continue;
                }
                let mut editor = self.edit(func, at);
                if let [ReductionLoop { var, extent }] = axes[..] {
                    axes = vec![
                        ReductionLoop { var: editor.split(var, ROW)?, extent: ROW },
                        ReductionLoop { var, extent: extent / ROW },
                    ];
                }
                let ReductionLoop { var: outer, extent } =
                    *axes[1..].iter().max_by_key(|axis| axis.extent).expect("there are two axes");
                let parts = (2 * machine.threads as i64).max(8);
                editor.split(outer, (extent + parts - 1) / parts)?;
                let lanes = (!scatters && axes[0].extent >= 16).then_some(axes[0].var);
                let kept: Vec<(Var, Var)> =
                    lanes.into_iter().chain([outer]).map(|rvar| (rvar, Var::fresh())).collect();
                let partial = rfactor::factor(self.program.data_mut(func), func.name(), at, &kept)?;
                self.program.include(&partial)?;
                self.steps.push(Choice {
                    func: func.clone(),
                    stage: at,
                    action: Action::Factor(kept, partial),
                });
            }
        }
        Ok(!self.steps.is_empty())
    }
}
