//! Recognizing associative updates, and splitting one into partial results and their merge.

use manylane_ir::{BinaryOp, eval};

use super::expr::Kind;
use super::func::{Definition, FuncData};
use super::op::Op;
use super::schedule::{Step, stage_name};
use super::var::{Axis, Domain};
use crate::{ErrorKind, Expr, Exprs, Func, Result, Type, Var, bail, ensure, eq, lt, select};

fn recurs(expr: &Expr) -> bool {
    expr.nodes().iter().any(|it| matches!(it.kind(), Kind::Recur(_)))
}

/// An update like `argmin`: it replaces all its values where one of them is strictly better.
#[derive(Clone, Copy)]
struct Search {
    /// The position of the value that is compared.
    key: usize,
    seeks_least: bool,
}

impl Search {
    /// Of two equal floats the first stays, and zeros of two signs are equal.
    fn of_floats(update: &Definition) -> Option<Search> {
        let &[op @ (BinaryOp::Fmin | BinaryOp::Fmax)] = &combiners(update)?[..] else {
            return None;
        };
        let is_direct = matches!(update.values[0].args()[0].kind(), Kind::Recur(_));
        is_direct.then_some(Search { key: 0, seeks_least: op == BinaryOp::Fmin })
    }

    fn prefers(self, new: &[Expr], old: &[Expr]) -> Expr {
        let [low, high] = if self.seeks_least { [new, old] } else { [old, new] };
        lt(&low[self.key], &high[self.key])
    }

    /// Gives `partial` its updates. Beside the best values it keeps the `position` of each, innermost
    /// axis first, so that the first of equals wins however the axes are dealt out. The best of all
    /// ends up in the first of the `kept` parts, at `site`.
    fn in_any_order(
        self,
        partial: &mut FuncData,
        reduce: Definition,
        position: Vec<Expr>,
        site: &[Expr],
        kept: &Domain,
    ) {
        let args = partial.args.clone();
        let count = reduce.values.len();
        let new: Vec<Expr> =
            reduce.values.iter().map(|it| it.args()[1].clone()).chain(position).collect();
        partial.definitions[0].values.resize(new.len(), Expr::constant(0i32));
        let own = |site: &[Expr]| -> Vec<Expr> {
            let value =
                |(at, value): (usize, &Expr)| Expr::new(Kind::Recur(at), value.ty(), site.to_vec());
            new.iter().enumerate().map(value).collect()
        };
        let chosen = |wins: Expr, new: &[Expr], old: &[Expr]| -> Vec<Expr> {
            new.iter().zip(old).map(|(new, old)| select(&wins, new, old)).collect()
        };
        let old = own(&reduce.site);
        let values = chosen(self.prefers(&new, &old), &new, &old);
        partial.definitions.push(Definition::new(&args, reduce.site, values, reduce.domain));

        let part = |at: fn(&Axis) -> Expr| {
            site.iter().cloned().chain(kept.axes.iter().map(at)).collect::<Vec<_>>()
        };
        let first = part(|axis| axis.min.clone());
        let [best, other] = [own(&first), own(&part(|axis| axis.var.into()))];
        let precedes = |inner: Expr, (a, b): (&Expr, &Expr)| lt(a, b) | eq(a, b) & inner;
        let is_earlier = other[count..].iter().zip(&best[count..]).fold(false.into(), precedes);
        let wins = self.prefers(&other, &best) | eq(&other[self.key], &best[self.key]) & is_earlier;
        partial.definitions.push(Definition::new(
            &args,
            first,
            chosen(wins, &other, &best),
            kept.clone(),
        ));
    }

    fn of(update: &Definition) -> Option<Search> {
        let own =
            |at: usize| Expr::new(Kind::Recur(at), update.values[at].ty(), update.site.clone());
        let better = update.values[0].args().first()?;
        let [low, high] = better.args() else { return None };
        let replaces = |(at, value): (usize, &Expr)| {
            value.is_op(Op::Select)
                && value.args()[0].same_as(better)
                && !recurs(&value.args()[1])
                && value.args()[2].same_as(&own(at))
        };
        let suits = better.is_op(Op::less(low.ty()))
            && !update.site.iter().chain(&update.domain.conditions).any(recurs)
            && update.values.iter().enumerate().all(replaces);
        let compares = |key: usize| {
            let new = &update.values[key].args()[1];
            let seeks_least = low.same_as(new) && high.same_as(&own(key));
            let seeks_greatest = high.same_as(new) && low.same_as(&own(key));
            (seeks_least || seeks_greatest).then_some(Search { key, seeks_least })
        };
        (0..update.values.len()).filter(|_| suits).find_map(compares)
    }
}

/// How partial results are put together.
enum Merge {
    Each(Vec<BinaryOp>),
    Best(Search),
}

impl Merge {
    /// The value that changes nothing.
    fn identity(&self, at: usize, ty: Type) -> Expr {
        match *self {
            Merge::Each(ref ops) => Expr::from_bits(
                ty,
                eval::identity(ops[at], ty.in_register()).expect("combiners have one"),
            ),
            Merge::Best(Search { seeks_least: true, .. }) => ty.highest(),
            Merge::Best(_) => ty.lowest(),
        }
    }

    fn merged(&self, at: usize, old: &[Expr], new: &[Expr]) -> Expr {
        match *self {
            Merge::Each(ref ops) => {
                Expr::op(Op::Binary(ops[at]), new[at].ty(), [old[at].clone(), new[at].clone()])
            }
            Merge::Best(search) => select(search.prefers(new, old), &new[at], &old[at]),
        }
    }
}

/// For each value of an update of the form `f(site) = f(site) op term`, the commutative and
/// associative `op`.
pub(crate) fn combiners(update: &Definition) -> Option<Vec<BinaryOp>> {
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

/// Whether an update finds a least or greatest value, which factoring does not change a bit of.
pub(crate) fn is_search(update: &Definition) -> bool {
    Search::of(update).or_else(|| Search::of_floats(update)).is_some()
}

/// Whether every GPU can combine values of this type by `op` atomically.
pub(crate) fn is_gpu_atomic(op: BinaryOp, ty: Type) -> bool {
    match ty {
        Type::I32 | Type::U32 => op != BinaryOp::Mul,
        _ => (op, ty) == (BinaryOp::Fadd, Type::F32),
    }
}

/// Whether a GPU can make an update atomic, and either that changes no bit or the user allows it.
pub(crate) fn suits_gpu_atomics(update: &Definition) -> bool {
    let suits = |(&op, value): (&BinaryOp, &Expr)| {
        is_gpu_atomic(op, value.ty()) && (!op.is_float() || update.loops.combiners.is_some())
    };
    combiners(update).is_some_and(|ops| ops.iter().zip(&update.values).all(suits))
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
    let merge = combiners(update).map(Merge::Each).or_else(|| Search::of(update).map(Merge::Best));
    let Some(merge) = merge else {
        bail!(
            "each value must be its old value combined by +, *, min, max, &, | or ^, or be chosen \
             as argmin and argmax choose"
        );
    };
    let Definition { site, values, domain, .. } = with_loops_as_axes(update)?;
    let outermost = domain.axes.iter().rev().map(|axis| axis.var);
    let keeps_order = outermost.take(kept.len()).eq(kept.iter().rev().map(|it| it.0));
    let search = Search::of(update)
        .or_else(|| Search::of_floats(update).filter(|_| update.loops.combiners.is_none()));
    let position: Vec<Expr> = domain.axes.iter().map(|axis| axis.var.into()).collect();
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
    let partial = Func::new(&format!("{name}_intm"));
    let reduce =
        Definition::new(&args, extended(&site, vars.clone()), values, Domain { axes, conditions });
    partial
        .data()
        .define(args, types.iter().enumerate().map(|(at, &ty)| merge.identity(at, ty)).collect());

    // A coordinate that no reduction variable decides is still the only one that is written.
    let merged_site: Vec<Expr> = (data.args.iter().zip(&site))
        .map(|(&var, at)| if at.as_integer().is_some() { at.clone() } else { var.into() })
        .collect();
    let mut part = rvars.into_exprs();
    match search.filter(|_| !keeps_order) {
        Some(search) => {
            let position = position.iter().map(purify).collect();
            search.in_any_order(&mut partial.data(), reduce, position, &merged_site, &merged);
            part = merged.axes.iter().map(|axis| axis.min.clone()).collect();
            merged.conditions = merged.axes.drain(..).map(|axis| lt(0, axis.extent)).collect();
        }
        None => partial.data().definitions.push(reduce),
    }
    let parts = partial.tuple_at([&merged_site[..], &part].concat())?;
    let old = |(at, &ty): (usize, &Type)| Expr::new(Kind::Recur(at), ty, merged_site.clone());
    let old: Vec<Expr> = types.iter().enumerate().map(old).collect();
    let values = (0..types.len()).map(|at| merge.merged(at, &old, &parts)).collect();
    data.definitions[stage] = Definition::new(&data.args, merged_site, values, merged);
    data.scheduled = true;
    data.revision += 1;
    Ok(partial)
}
