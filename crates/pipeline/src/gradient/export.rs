//! Makes functions of terms.

use std::ops::{Deref, DerefMut};

use manylane_ir::BinaryOp;
use rustc_hash::FxHashMap;

use super::copy::leaf;
use super::invert::Sweep;
use crate::language::expr::Kind as ExprKind;
use crate::language::op::Op;
use crate::language::var::{Axis, Domain};
use crate::lower::graph::{Graph, Node};
use crate::term::{Kind, NodeId, Span, Term, Terms};
use crate::{Expr, Func, Given, Input, Result, Source, Type, Var};

/// The terms of a program, and of the functions that have been added to it.
pub(super) struct Exporter {
    pub terms: Terms,
    pub graph: Graph,
    inputs: Vec<Input>,
    vars: FxHashMap<Term, Var>,
    exprs: FxHashMap<Term, Expr>,
}

impl Deref for Exporter {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.terms
    }
}

impl DerefMut for Exporter {
    fn deref_mut(&mut self) -> &mut Terms {
        &mut self.terms
    }
}

impl Exporter {
    pub fn new(terms: Terms, graph: Graph, inputs: Vec<Input>) -> Exporter {
        Exporter { terms, graph, inputs, vars: FxHashMap::default(), exprs: FxHashMap::default() }
    }

    /// New variables that are exported as these. Any other is exported as a fresh one.
    pub fn variables(&mut self, vars: &[Var]) -> Vec<Term> {
        let variable = |&var| {
            let variable = self.terms.variable();
            self.vars.insert(variable, var);
            variable
        };
        vars.iter().map(variable).collect()
    }

    fn var(&mut self, variable: Term) -> Var {
        *self.vars.entry(variable).or_insert_with(Var::fresh)
    }

    /// Lets terms call a function.
    pub fn node(&mut self, func: &Func) -> NodeId {
        self.graph.nodes.push(Node { types: func.types(), ..Node::empty(&func.into()) })
    }

    pub fn func(&self, node: NodeId) -> &Func {
        match &self.graph.nodes[node].source {
            Source::Func(func) => func,
            Source::Image(_) => unreachable!("images have no definitions"),
        }
    }

    pub fn read(&mut self, node: NodeId, value: usize, site: &[Term]) -> Term {
        self.terms.call(node, value, self.graph.nodes[node].types[value], site)
    }

    /// A new function with this pure definition.
    pub fn define(&mut self, name: &str, args: &[Term], values: &[Term]) -> Result<NodeId> {
        self.terms.check_size()?;
        let func = Func::define(name, self.exprs(args), self.exprs(values))?;
        Ok(self.node(&func))
    }

    pub fn update(
        &mut self,
        node: NodeId,
        site: &[Term],
        values: &[Term],
        sweeps: &[Sweep],
        conditions: &[Term],
    ) -> Result<()> {
        let mut domain = Domain { axes: Vec::new(), conditions: self.exprs(conditions) };
        for &Sweep { variable, span, .. } in sweeps {
            let extent = self.terms.length(span);
            let var = self.var(variable);
            domain.axes.push(Axis { var, min: self.expr(span.first), extent: self.expr(extent) });
        }
        self.terms.check_size()?;
        let site = self.exprs(site);
        let values = self.exprs(values);
        self.func(node).update_over(site, values, domain)
    }

    /// The update `node(site) += value`.
    pub fn accumulate(
        &mut self,
        node: NodeId,
        site: &[Term],
        value: Term,
        sweeps: &[Sweep],
    ) -> Result<()> {
        let old = self.read(node, 0, site);
        let new = self.plus(old, value);
        self.update(node, site, &[new], sweeps, &[])
    }

    /// A new function of `args`: the sum of `value` over `sweeps`.
    pub fn total(
        &mut self,
        name: &str,
        args: &[Term],
        value: Term,
        sweeps: &[Sweep],
    ) -> Result<NodeId> {
        let zero = self.zero_like(value);
        let node = self.define(name, args, &[zero])?;
        self.accumulate(node, args, value, sweeps)?;
        Ok(node)
    }

    fn exprs(&mut self, terms: &[Term]) -> Vec<Expr> {
        terms.iter().map(|&term| self.expr(term)).collect()
    }

    fn expr(&mut self, term: Term) -> Expr {
        if let Some(known) = self.exprs.get(&term) {
            return known.clone();
        }
        let ty = self.terms[term].ty;
        let mut args = self.exprs(&self.terms[term].args.clone());
        let expr = match self.terms[term].kind.clone() {
            Kind::Op(Op::Index | Op::Report(_)) => args.swap_remove(0),
            Kind::Op(Op::Product) => Expr::op(Op::mul(ty), ty, args),
            Kind::Op(op) => Expr::op(op, ty, args),
            Kind::Sum(numbers) => {
                let constant = Expr::constant(numbers[args.len()] as i32);
                let part = |(arg, by): (Expr, i64)| if by == 1 { arg } else { arg * (by as i32) };
                args.into_iter().zip(numbers).map(part).chain([constant]).sum()
            }
            Kind::Variable(_) => self.var(term).into(),
            Kind::Argument(at) => leaf(&self.inputs[at], Given::Scalar(at)),
            Kind::Shape(at, dimension, field) => {
                leaf(&self.inputs[at], Given::Field(at, dimension, field))
            }
            Kind::Call(node, value) => match &self.graph.nodes[node].source {
                Source::Func(func) => Expr::new(ExprKind::Call(func.clone(), value), ty, args),
                Source::Image(image) => image.at(args),
            },
            Kind::Load(_) => unreachable!("definitions have no loads"),
        };
        self.exprs.insert(term, expr.clone());
        expr
    }
}

/// Shorthands for the terms that gradients are made of.
impl Terms {
    pub(super) fn real(&mut self, ty: Type, value: f64) -> Term {
        self.constant(ty, ty.bits_of_float(value))
    }

    pub(super) fn zero_like(&mut self, term: Term) -> Term {
        self.constant(self[term].ty, 0)
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Term, b: Term) -> Term {
        self.make(Op::Binary(op), self[a].ty, &[a, b])
    }

    /// The sum of two floats, fused with a product where there is one.
    pub(super) fn plus(&mut self, a: Term, b: Term) -> Term {
        let product = Some(Op::Binary(BinaryOp::Fmul));
        match [[a, b], [b, a]].into_iter().find(|&[_, it]| self.op(it) == product) {
            _ if self.bits(a) == Some(0) => b,
            _ if self.bits(b) == Some(0) => a,
            Some([other, it]) => {
                self.make(Op::MulAdd, self[a].ty, &[self[it].args[0], self[it].args[1], other])
            }
            None => self.binary(BinaryOp::Fadd, a, b),
        }
    }

    pub(super) fn or_zero(&mut self, condition: Term, value: Term) -> Term {
        let zero = self.zero_like(value);
        self.select(condition, value, zero)
    }

    pub(super) fn likely(&mut self, condition: Term) -> Term {
        self.make(Op::Likely, Type::Bool, &[condition])
    }

    pub(super) fn lt(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::less(self[a].ty), Type::Bool, &[a, b])
    }

    pub(super) fn is_within(&mut self, at: Term, span: Span) -> Term {
        let ends = [self.le(span.first, at), self.le(at, span.last)];
        self.all(ends)
    }

    pub(super) fn clamp(&mut self, at: Term, span: Span) -> Term {
        let below = self.min(at, span.last);
        self.max(below, span.first)
    }
}
