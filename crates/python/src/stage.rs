//! The directives that shape the loops of one definition.

use manylane::pipeline::{self as ml, Directive, Schedule};
use pyo3::prelude::*;

use crate::OrRaise;
use crate::expr::{Expr, Var};
use crate::func::{Func, ImageParam, plain};

#[pyclass(frozen)]
pub struct Stage(pub ml::Stage);

#[derive(FromPyObject)]
enum Source {
    Func(Func),
    Image(ImageParam),
}

impl Stage {
    fn direct(&self, directive: Directive) -> PyResult<()> {
        self.0.apply(directive).map(drop).or_raise()
    }
}

#[pymethods]
impl Stage {
    fn split(&self, vars: [Var; 3], factor: Expr, tail: &str) -> PyResult<()> {
        let [old, outer, inner] = vars.map(|var| var.0);
        let tail = tail.parse().or_raise()?;
        self.direct(Directive::Split { old, outer, inner, factor: factor.0, tail })
    }

    /// Each axis has the arguments of `split`.
    fn tile(&self, axes: Vec<([Var; 3], Expr, String)>, on_gpu: bool) -> PyResult<()> {
        let axis = |(vars, factor, tail): ([Var; 3], Expr, String)| {
            let [old, outer, inner] = vars.map(|var| var.0);
            Ok(ml::TileAxis { old, outer, inner, factor: factor.0, tail: tail.parse().or_raise()? })
        };
        let axes = axes.into_iter().map(axis).collect::<PyResult<Vec<_>>>()?;
        let tile = if on_gpu { ml::Stage::gpu_tile_with } else { ml::Stage::tile_with };
        tile(&self.0, &axes).map(drop).or_raise()
    }

    fn split_and_run(&self, var: Var, factor: Expr, tail: &str, kind: &str) -> PyResult<()> {
        let tail = tail.parse().or_raise()?;
        self.0.split_and_run(var.0, factor.0, tail, kind.parse().or_raise()?).map(drop).or_raise()
    }

    fn fuse(&self, inner: Var, outer: Var, fused: Var) -> PyResult<()> {
        self.direct(Directive::Fuse { inner: inner.0, outer: outer.0, fused: fused.0 })
    }

    fn rename(&self, old: Var, new: Var) -> PyResult<()> {
        self.direct(Directive::Rename { old: old.0, new: new.0 })
    }

    fn atomic(&self) -> PyResult<()> {
        self.0.atomic().map(drop).or_raise()
    }

    fn compute_with(
        &self,
        other: &Stage,
        var: Var,
        alignments: Vec<(Var, String)>,
    ) -> PyResult<()> {
        let alignment = |(var, how): (Var, String)| Ok((var.0, how.parse().or_raise()?));
        let alignments = alignments.into_iter().map(alignment).collect::<PyResult<Vec<_>>>()?;
        self.0.compute_with_aligned(&other.0, var.0, &alignments).map(drop).or_raise()
    }

    fn loops(&self) -> PyResult<Vec<Var>> {
        Ok(self.0.loops().or_raise()?.into_iter().map(Var).collect())
    }

    fn hexagon(&self) -> PyResult<()> {
        self.direct(Directive::Hexagon)
    }

    fn reorder(&self, vars: Vec<Var>) -> PyResult<()> {
        self.direct(Directive::Reorder(plain(vars)))
    }

    fn run(&self, var: Var, kind: &str) -> PyResult<()> {
        self.direct(Directive::Run(var.0, kind.parse().or_raise()?))
    }

    fn prefetch(&self, source: Source, at: Var, ahead: Var, offset: Expr) -> PyResult<()> {
        let source = match source {
            Source::Func(func) => ml::Source::Func(func.0),
            Source::Image(image) => ml::Source::Image(image.0),
        };
        self.0.prefetch(source, at.0, ahead.0, offset.0).map(drop).or_raise()
    }

    fn rfactor(&self, kept: Vec<(Var, Var)>) -> PyResult<Func> {
        let kept: Vec<_> = kept.into_iter().map(|(rvar, var)| (rvar.0, var.0)).collect();
        self.0.rfactor(&kept).map(Func).or_raise()
    }

    fn specialize(&self, condition: Expr) -> PyResult<Stage> {
        self.0.specialize(condition.0).map(Stage).or_raise()
    }

    fn specialize_fail(&self, message: &str) -> PyResult<()> {
        self.0.specialize_fail(message).or_raise()
    }
}
