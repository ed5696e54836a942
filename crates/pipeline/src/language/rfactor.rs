//! Recognizing associative updates, and splitting one into partial results and their merge.

use manylane_ir::{BinaryOp, eval};

use super::expr::Kind;
use super::func::{Definition, FuncData};
use super::op::Op;
use super::schedule::{Step, stage_name};
use super::var::{Axis, Domain};
use crate::{ErrorKind, Expr, Exprs, Func, Result, Type, Var, bail, ensure, lt};

/// For each value of an update of the form `f(site) = f(site) op term`, the commutative and
/// associative `op`.
pub(crate) fn combiners(update: &Definition) -> Option<Vec<BinaryOp>> {
    let recurs = |expr: &Expr| expr.nodes().iter().any(|it| matches!(it.kind(), Kind::Recur(_)));
    if update.site.iter().chain(&update.domain.conditions).any(recurs) {
        return None;
    }
    let combiner = |(at, value): (usize, &Expr)| {
        let own = Expr::new(Kind::Recur(at), value.ty(), update.site.clone());
        let mut node = value.clone();
        let mut found = None;
        // Follows the one path that leads to the old value, which must repeat one operation.
        while !node.same_as(&own) {
            let mut paths = node.args().iter().enumerate().filter(|(_, arg)| recurs(arg));
            let (Some((position, next)), None) = (paths.next(), paths.next()) else { return None };
            use BinaryOp::*;
            let op = match (node.kind(), position) {
                (Kind::Op(Op::MulAdd), 2) | (Kind::Op(Op::Binary(Fsub)), 0) => Fadd,
                (Kind::Op(Op::Binary(Sub)), 0) => Add,
                (Kind::Op(Op::Binary(op)), _) => *op,
                _ => return None,
            };
            eval::identity(op, node.ty().in_register())?;
            if *found.get_or_insert(op) != op {
                return None;
            }
            node = next.clone();
        }
        found
    };
    update.values.iter().enumerate().map(combiner).collect()
}

/// Whether an update gives the same bits in whatever order it visits its domain.
pub(crate) fn is_order_free(update: &Definition) -> bool {
    combiners(update).is_some_and(|ops| ops.iter().all(|op| !op.is_float()))
}

/// The combiners, if each is an atomic operation of every GPU.
pub(crate) fn atomic_combiners(update: &Definition) -> Option<Vec<BinaryOp>> {
    let are_words = update.values.iter().all(|it| matches!(it.ty(), Type::I32 | Type::U32));
    combiners(update).filter(|ops| are_words && !ops.contains(&BinaryOp::Mul))
}

/// The update with the splits and fusions of its reduction variables written into it, so that each
/// of those loops is an axis of its domain.
fn with_loops_as_axes(update: &Definition) -> Result<Definition> {
    let loops = &update.loops;
    let mut extents: Vec<Option<Expr>> = vec![None; loops.numbers];
    for (number, axis) in update.domain.axes.iter().enumerate() {
        extents[number] = Some(crate::max(&axis.extent, 0));
    }
    for step in &loops.steps {
        match *step {
            Step::Split { old, outer, inner, ref factor, .. } => {
                extents[outer] = extents[old].as_ref().map(|all| (all + factor - 1) / factor);
                extents[inner] = extents[old].as_ref().map(|_| factor.clone());
            }
            Step::Fuse { inner, outer, fused } => match (&extents[inner], &extents[outer]) {
                (Some(inner), Some(outer)) => extents[fused] = Some(inner * outer),
                (None, None) => {}
                _ => bail!("a reduction variable is fused with a pure one"),
            },
        }
    }
    let mut offsets = vec![Expr::from(0); loops.numbers];
    let mut domain = Domain::default();
    for it in &loops.nest {
        if let Some(extent) = extents[it.number].clone() {
            offsets[it.number] = it.var.into();
            domain.axes.push(Axis { var: it.var, min: 0.into(), extent });
        }
    }
    for step in loops.steps.iter().rev() {
        match *step {
            Step::Split { old, outer, inner, ref factor, .. } => {
                let Some(extent) = &extents[old] else { continue };
                offsets[old] = &offsets[outer] * factor + &offsets[inner];
                domain.conditions.push(lt(&offsets[old], extent));
            }
            Step::Fuse { inner, outer, fused } => {
                let Some(extent) = &extents[inner] else { continue };
                offsets[inner] = &offsets[fused] % extent;
                offsets[outer] = &offsets[fused] / extent;
            }
        }
    }
    let axes = &update.domain.axes;
    let translate = |expr: &Expr| {
        expr.rewrite(|node| {
            let number = axes.iter().position(|axis| node.as_var() == Some(axis.var))?;
            // The conditions imply the clamp, which bounds inference can see through anything.
            let last = &axes[number].extent - 1;
            let inside = if loops.steps.is_empty() {
                offsets[number].clone()
            } else {
                crate::min(&offsets[number], last)
            };
            Some(&axes[number].min + inside)
        })
    };
    domain.conditions.extend(update.domain.conditions.iter().map(translate));
    let [site, values] =
        [&update.site, &update.values].map(|it| it.iter().map(translate).collect());
    Ok(Definition { site, values, domain, loops: loops.clone() })
}

/// Carries out [`Stage::rfactor`](crate::Stage::rfactor).
pub(crate) fn factor(
    data: &mut FuncData,
    name: &str,
    stage: usize,
    kept: &[(Var, Var)],
) -> Result<Func> {
    let failed = |cause| {
        ErrorKind::Schedule.error(format!("cannot rfactor {}: {cause}", stage_name(name, stage)))
    };
    try_factor(data, name, stage, kept).map_err(failed)
}

fn try_factor(data: &mut FuncData, name: &str, stage: usize, kept: &[(Var, Var)]) -> Result<Func> {
    let Some(update) = data.definitions.get(stage) else { bail!("it has no such definition") };
    ensure!(!update.loops.is_specialized(), "it is specialized: factor it first");
    let Some(ops) = combiners(update) else {
        bail!("each value must be its old value combined by +, *, min, max, &, | or ^");
    };
    let Definition { site, values, domain, .. } = with_loops_as_axes(update)?;
    let mut args = data.args.clone();
    let mut merged = Domain::default();
    let Domain { mut axes, conditions } = domain;
    for &(rvar, var) in kept {
        let Some(at) = axes.iter().position(|axis| axis.var == rvar) else {
            bail!("{rvar} is not one of its reduction variables");
        };
        merged.axes.push(axes.remove(at));
        let taken = args.contains(&var) || update.loops.position(var).is_some();
        ensure!(!taken, "the name {var} is in use");
        args.push(var);
    }

    let extended = |site: &[Expr], more: Vec<Var>| [site, &more.into_exprs()].concat();
    let (rvars, vars): (Vec<Var>, Vec<Var>) = kept.iter().copied().unzip();
    let purify = |expr: &Expr| {
        let expr =
            kept.iter().fold(expr.clone(), |it, &(rvar, var)| it.substitute(rvar, &var.into()));
        expr.rewrite(|node| {
            let recurs = matches!(node.kind(), Kind::Recur(_));
            recurs.then(|| {
                Expr::new(node.kind().clone(), node.ty(), extended(node.args(), vars.clone()))
            })
        })
    };
    let [site, values, conditions]: [Vec<Expr>; 3] =
        [site, values, conditions].map(|exprs| exprs.iter().map(purify).collect());
    let types = data.types();
    let identity = |(&op, &ty): (&BinaryOp, &Type)| {
        Expr::from_bits(ty, eval::identity(op, ty.in_register()).expect("combiners have one"))
    };
    let partial = Func::new(&format!("{name}_intm"));
    let reduce =
        Definition::new(&args, extended(&site, vars.clone()), values, Domain { axes, conditions });
    partial.data().define(args, ops.iter().zip(&types).map(identity).collect());
    partial.data().definitions.push(reduce);

    // A coordinate that no reduction variable decides is still the only one that is written.
    let merged_site: Vec<Expr> = (data.args.iter().zip(&site))
        .map(|(&var, at)| if at.as_integer().is_some() { at.clone() } else { var.into() })
        .collect();
    let parts = partial.tuple_at(extended(&merged_site, rvars))?;
    let merge = |(at, part): (usize, Expr)| {
        let old = Expr::new(Kind::Recur(at), part.ty(), merged_site.clone());
        Expr::op(Op::Binary(ops[at]), part.ty(), [old, part])
    };
    let values = parts.into_iter().enumerate().map(merge).collect();
    data.definitions[stage] = Definition::new(&data.args, merged_site, values, merged);
    data.scheduled = true;
    data.revision += 1;
    Ok(partial)
}
