//! The scheduling methods of functions and of their updates.

use super::expr::Kind;
use super::func::FuncData;
use super::op::Op;
use super::rfactor;
use super::schedule::{Fusion, LoopOf, Loops, stage_name};
use crate::{
    Directive, Expr, Func, LoopAlignStrategy, LoopKind, LoopLevel, Prefetch, Result, Source,
    TailStrategy, Trace, Type, Var, bail, ensure, strict_float,
};

/// An update, or a specialization of any definition, to be scheduled.
#[derive(Clone, Debug)]
pub struct Stage {
    func: Func,
    /// 0 is the pure definition.
    index: usize,
    /// Which specialization it is, at each depth.
    path: Vec<usize>,
}

/// See [`Func::schedule`].
pub struct SavedSchedule {
    func: Func,
    data: FuncData,
}

impl SavedSchedule {
    /// Undoes each directive since, and each update.
    pub fn restore(self) {
        let mut data = self.func.data();
        let revision = data.revision + 1;
        let frozen = data.frozen;
        *data = self.data;
        data.revision = revision;
        data.frozen = frozen;
    }
}

/// How a tile splits one loop. See [`Schedule::split_with`].
#[derive(Clone, Debug)]
pub struct TileAxis {
    pub old: Var,
    pub outer: Var,
    pub inner: Var,
    pub factor: Expr,
    pub tail: TailStrategy,
}

impl TileAxis {
    fn plain<const N: usize>(vars: [Var; N], inner: [Var; N], factors: [i32; N]) -> [TileAxis; N] {
        std::array::from_fn(|at| TileAxis {
            old: vars[at],
            outer: vars[at],
            inner: inner[at],
            factor: factors[at].into(),
            tail: TailStrategy::Auto,
        })
    }
}

/// The directives that shape the loops of one definition. On a [`Func`] they concern the pure
/// definition. Loops are listed from the innermost outwards.
pub trait Schedule: Sized {
    fn apply(&self, directive: Directive) -> Result<&Self>;

    /// Replaces a loop by `outer` and, within it, `inner` with `factor` iterations.
    fn split(
        &self,
        old: impl Into<Var>,
        outer: impl Into<Var>,
        inner: Var,
        factor: impl Into<Expr>,
    ) -> Result<&Self> {
        self.split_with(old, outer, inner, factor, TailStrategy::Auto)
    }

    fn split_with(
        &self,
        old: impl Into<Var>,
        outer: impl Into<Var>,
        inner: Var,
        factor: impl Into<Expr>,
        tail: TailStrategy,
    ) -> Result<&Self> {
        self.apply(Directive::Split {
            old: old.into(),
            outer: outer.into(),
            inner,
            factor: factor.into(),
            tail,
        })
    }

    /// Splits each of `vars`, whose names go to the outer loops, and puts the `inner` loops inside.
    fn tile<const N: usize>(
        &self,
        vars: [Var; N],
        inner: [Var; N],
        factors: [i32; N],
    ) -> Result<&Self> {
        self.tile_with(&TileAxis::plain(vars, inner, factors))
    }

    /// Like `tile`, with any names for the outer loops, any factors and any tails.
    fn tile_with(&self, axes: &[TileAxis]) -> Result<&Self> {
        for axis in axes {
            self.split_with(axis.old, axis.outer, axis.inner, axis.factor.clone(), axis.tail)?;
        }
        self.reorder(axes.iter().map(|it| it.inner).chain(axes.iter().map(|it| it.outer)))
    }

    /// Splits a loop by `factor`, and runs one part as `kind` says: the outer part if that is
    /// parallel, and otherwise the inner.
    fn split_and_run(
        &self,
        var: Var,
        factor: Expr,
        tail: TailStrategy,
        kind: LoopKind,
    ) -> Result<&Self> {
        let inner = Var::fresh();
        let part = if kind == LoopKind::Parallel { var } else { inner };
        self.split_with(var, var, inner, factor, tail)?.apply(Directive::Run(part, kind))
    }

    /// Replaces two loops by one.
    fn fuse(&self, inner: impl Into<Var>, outer: impl Into<Var>, fused: Var) -> Result<&Self> {
        self.apply(Directive::Fuse { inner: inner.into(), outer: outer.into(), fused })
    }

    /// Puts these loops in this order, in the places that they now take.
    fn reorder(&self, vars: impl IntoIterator<Item = Var>) -> Result<&Self> {
        self.apply(Directive::Reorder(vars.into_iter().collect()))
    }

    fn rename(&self, old: impl Into<Var>, new: Var) -> Result<&Self> {
        self.apply(Directive::Rename { old: old.into(), new })
    }

    /// Runs these loops, and all that is computed within them, on the Hexagon DSP of a target
    /// such as `host-hvx`. A pipeline with no other directive is still scheduled automatically.
    fn hexagon(&self) -> Result<&Self> {
        self.apply(Directive::Hexagon)
    }

    /// Shares the iterations among the threads of the pool.
    fn parallel(&self, var: impl Into<Var>) -> Result<&Self> {
        self.apply(Directive::Run(var.into(), LoopKind::Parallel))
    }

    /// Like `parallel`, with `size` iterations to a task.
    fn parallel_by(&self, var: impl Into<Var>, size: impl Into<Expr>) -> Result<&Self> {
        self.split_and_run(var.into(), size.into(), TailStrategy::Auto, LoopKind::Parallel)
    }

    /// Runs all the iterations at once, in the lanes of vectors. The extent must be bounded by a
    /// constant.
    fn vectorize(&self, var: impl Into<Var>) -> Result<&Self> {
        self.apply(Directive::Run(var.into(), LoopKind::Vectorized))
    }

    /// Splits by `lanes`, and vectorizes the inner loop.
    fn vectorize_by(&self, var: impl Into<Var>, lanes: i32) -> Result<&Self> {
        self.split_and_run(var.into(), lanes.into(), TailStrategy::Auto, LoopKind::Vectorized)
    }

    /// Writes out each iteration. The extent must be bounded by a constant.
    fn unroll(&self, var: impl Into<Var>) -> Result<&Self> {
        self.apply(Directive::Run(var.into(), LoopKind::Unrolled))
    }

    /// Splits by `factor`, and unrolls the inner loop.
    fn unroll_by(&self, var: impl Into<Var>, factor: i32) -> Result<&Self> {
        self.split_and_run(var.into(), factor.into(), TailStrategy::Auto, LoopKind::Unrolled)
    }

    /// Runs these loops, innermost first, as the work-groups of a kernel on the target's GPU.
    fn gpu_blocks(&self, vars: impl IntoIterator<Item = Var>) -> Result<&Self> {
        vars.into_iter()
            .try_fold(self, |this, var| this.apply(Directive::Run(var, LoopKind::GpuBlocks)))
    }

    /// Shares these loops among the threads of a block. A function that is computed at a block loop is
    /// kept in shared memory.
    fn gpu_threads(&self, vars: impl IntoIterator<Item = Var>) -> Result<&Self> {
        vars.into_iter()
            .try_fold(self, |this, var| this.apply(Directive::Run(var, LoopKind::GpuThreads)))
    }

    /// Like `tile`, with the outer loops as blocks and the inner ones as threads.
    fn gpu_tile<const N: usize>(
        &self,
        vars: [Var; N],
        inner: [Var; N],
        factors: [i32; N],
    ) -> Result<&Self> {
        self.gpu_tile_with(&TileAxis::plain(vars, inner, factors))
    }

    fn gpu_tile_with(&self, axes: &[TileAxis]) -> Result<&Self> {
        self.tile_with(axes)?.gpu_blocks(axes.iter().map(|it| it.outer))?;
        self.gpu_threads(axes.iter().map(|it| it.inner))
    }

    /// Runs this definition within the loops of `other`, from the outermost down to `var`. Both
    /// must be computed at one level, have loops of the same kinds that far, and not need each other.
    fn compute_with(&self, other: &Stage, var: impl Into<Var>) -> Result<&Self> {
        self.compute_with_aligned(other, var, &[])
    }

    /// Like `compute_with`, saying for some of the loops of `other` which iterations run together.
    fn compute_with_aligned(
        &self,
        other: &Stage,
        var: impl Into<Var>,
        alignments: &[(Var, LoopAlignStrategy)],
    ) -> Result<&Self> {
        let name = other.func.name().into();
        let with = LoopOf { func: other.func.id(), name, var: var.into() };
        let alignments = alignments.to_vec();
        self.apply(Directive::ComputeWith(Fusion { with, stage: other.index, alignments }))
    }

    /// In each iteration of `at`, fetches what `source` will supply `offset` iterations of `from`
    /// later.
    fn prefetch(
        &self,
        source: impl Into<Source>,
        at: Var,
        from: Var,
        offset: impl Into<Expr>,
    ) -> Result<&Self> {
        self.apply(Directive::Prefetch(Prefetch {
            source: source.into(),
            at,
            from,
            offset: offset.into(),
        }))
    }
}

impl Schedule for Func {
    fn apply(&self, directive: Directive) -> Result<&Func> {
        self.data().apply(self.name(), 0, directive)?;
        Ok(self)
    }
}

impl Schedule for Stage {
    fn apply(&self, directive: Directive) -> Result<&Stage> {
        self.func.data().apply_within(self.func.name(), self.index, &self.path, directive)?;
        Ok(self)
    }
}

impl Stage {
    /// A copy of the loops so far, to be scheduled apart, for the calls in which the condition
    /// holds and no earlier one does. Their code assumes it. Asking again gives the same copy.
    pub fn specialize(&self, condition: impl Into<Expr>) -> Result<Stage> {
        let condition = strict_float(condition.into().uniform("the condition of `specialize`")?);
        ensure!(
            condition.ty() == Type::Bool,
            Schedule,
            "`specialize` tests a boolean, not {}",
            condition.ty()
        );
        let is_math = |node: &Expr| matches!(node.kind(), Kind::Op(Op::Math(_)));
        ensure!(
            !condition.nodes().iter().any(is_math),
            Schedule,
            "`specialize` cannot test a math function"
        );
        let at = self.edit(|loops| {
            let known = loops.specializations.iter().position(|it| it.0.same_as(&condition));
            known.unwrap_or_else(|| {
                let copy = Loops { specializations: Vec::new(), refusal: None, ..loops.clone() };
                loops.specializations.push((condition, copy));
                loops.specializations.len() - 1
            })
        })?;
        Ok(Stage { path: [&self.path[..], &[at]].concat(), ..self.clone() })
    }

    /// Has a call fail with this message if none of the specializations applies.
    pub fn specialize_fail(&self, message: &str) -> Result<()> {
        self.edit(|loops| loops.refusal = Some(message.into()))
    }

    /// The variable of each loop, innermost first.
    pub fn loops(&self) -> Result<Vec<Var>> {
        let mut data = self.func.data();
        let Some(definition) = data.definitions.get_mut(self.index) else {
            bail!(Schedule, "{} is not defined yet", stage_name(self.func.name(), self.index))
        };
        let vars = definition.loops.within(&self.path).nest.iter().map(|it| it.var);
        Ok(vars.filter(|&var| var != Var::OUTERMOST).collect())
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Loops) -> T) -> Result<T> {
        let mut data = self.func.data();
        data.revision += 1;
        match data.definitions.get_mut(self.index) {
            Some(definition) => Ok(change(definition.loops.within(&self.path))),
            None => {
                bail!(Schedule, "{} is not defined yet", stage_name(self.func.name(), self.index))
            }
        }
    }

    /// Lets threads, lanes and GPUs run reduction variables, by making each update atomic. It must
    /// combine each value with the old one by `+`, `-`, `*`, `min`, `max`, `&`, `|` or `^`. Floats
    /// may then round differently from call to call.
    pub fn atomic(&self) -> Result<&Stage> {
        self.apply(Directive::Atomic)
    }

    /// Splits an associative update in two. The function that is returned reduces over the other
    /// reduction variables, and has a new pure variable for each `(reduction variable, pure
    /// variable)` listed. This update then combines its results. Floats may round differently.
    pub fn rfactor(&self, kept: &[(Var, Var)]) -> Result<Func> {
        rfactor::factor(&mut self.func.data(), self.func.name(), self.index, kept)
    }
}

impl Func {
    /// The update with this number, from 0.
    pub fn update(&self, number: usize) -> Stage {
        Stage { func: self.clone(), index: number.saturating_add(1), path: Vec::new() }
    }

    /// The pure definition.
    pub fn pure(&self) -> Stage {
        Stage { func: self.clone(), index: 0, path: Vec::new() }
    }

    /// Its definitions and their schedule as they are now, so that others can be tried.
    pub fn schedule(&self) -> SavedSchedule {
        SavedSchedule { func: self.clone(), data: self.data().clone() }
    }

    /// See [`Stage::specialize`].
    pub fn specialize(&self, condition: impl Into<Expr>) -> Result<Stage> {
        self.pure().specialize(condition)
    }

    /// Computes all that is needed once, before any consumer.
    pub fn compute_root(&self) -> Result<&Func> {
        self.apply(Directive::ComputeAt(LoopLevel::Root))
    }

    /// Computes what each iteration of a consumer's loop needs, at its start.
    pub fn compute_at(&self, consumer: &Func, var: impl Into<Var>) -> Result<&Func> {
        self.apply(Directive::ComputeAt(LoopLevel::at(consumer, var)))
    }

    pub fn compute_inline(&self) -> Result<&Func> {
        self.apply(Directive::ComputeAt(LoopLevel::Inline))
    }

    pub fn store_root(&self) -> Result<&Func> {
        self.apply(Directive::StoreAt(LoopLevel::Root))
    }

    /// Keeps the values in a loop outside the one that computes them. Each iteration then computes
    /// only what is new (a sliding window), in storage folded to the window's size.
    pub fn store_at(&self, consumer: &Func, var: impl Into<Var>) -> Result<&Func> {
        self.apply(Directive::StoreAt(LoopLevel::at(consumer, var)))
    }

    /// Always computes exactly this range of a pure variable. Needing more is an error.
    pub fn bound(&self, var: Var, min: impl Into<Expr>, extent: impl Into<Expr>) -> Result<&Func> {
        self.apply(Directive::Bound { var, min: min.into(), extent: extent.into() })
    }

    /// Promises that at most this much of a pure variable's range is needed at once, so that its
    /// loop can be unrolled or vectorized whole. Needing more is an error.
    pub fn bound_extent(&self, var: Var, most: impl Into<Expr>) -> Result<&Func> {
        self.apply(Directive::BoundExtent(var, most.into()))
    }

    /// Computes this on another thread, beside the functions of its level that do not need it. A
    /// sliding window is computed one iteration ahead of its consumers.
    pub fn async_(&self) -> Result<&Func> {
        self.apply(Directive::Async)
    }

    /// Keeps what is computed, for later calls that need the same region with the same parameters
    /// and the same contents in the images that it depends on.
    pub fn memoize(&self) -> Result<&Func> {
        self.apply(Directive::Memoize)
    }

    /// Prints a line for each such event, as [`print`](crate::print) does. A function that is
    /// inlined has none.
    pub fn trace(&self, events: Trace) -> Result<&Func> {
        self.apply(Directive::Trace(events))
    }

    /// Lays out storage with these dimensions in this order, the adjacent one first.
    pub fn reorder_storage(&self, vars: impl IntoIterator<Item = Var>) -> Result<&Func> {
        self.apply(Directive::ReorderStorage(vars.into_iter().collect()))
    }

    /// Pads a dimension in memory to a multiple of so many elements. In a GPU's shared memory, an
    /// odd number of words puts the elements of a column in different banks.
    pub fn align_storage(&self, var: Var, multiple: i32) -> Result<&Func> {
        self.apply(Directive::AlignStorage(var, multiple))
    }

    /// Stores a dimension in a ring of `extent` elements.
    pub fn fold_storage(&self, var: Var, extent: i32) -> Result<&Func> {
        self.apply(Directive::FoldStorage(var, extent))
    }
}
