//! Expressions: immutable, shared trees.

use std::fmt;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::bfloat;
use super::op::Op;
use super::report::Report;
use crate::{Element, Error, Field, Func, ImageParam, Param, RDom, Result, Type, Var, ensure};

/// The most operations on one path through an expression, or through inlined functions.
pub(crate) const MAX_DEPTH: u32 = 20_000;

/// A value computed from coordinates, parameters, images and functions.
///
/// Operators cannot fail, so a mistake such as `x & 1.5` yields an expression that carries an
/// error, which the definition that uses it returns.
#[derive(Clone)]
pub struct Expr(Arc<Node>);

struct Node {
    kind: Kind,
    ty: Type,
    args: Vec<Expr>,
    depth: u32,
    /// It is a `float32` only for want of another type: all its floats come from literals and
    /// from integers that were converted without being asked.
    is_untyped: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Op(Op),
    /// A number as the user wrote it, which takes the type of the other operand.
    Literal(Literal),
    Var(Var),
    RVar(Var, RDom),
    Param(Param),
    /// One value of a function, at the coordinates in the operands.
    Call(Func, usize),
    /// Like `Call`, of the function being updated, which must not own itself.
    Recur(usize),
    /// Like `Call`, of the function or image that a wrapper stands for and is owned by.
    Wrapped(usize),
    Image(ImageParam),
    Shape(ImageParam, usize, Field),
    /// Like `Shape`, of the image whose constraint this is, and which must not own itself.
    OwnShape(usize, Field),
    /// Like `Shape`, of the output with this id and name.
    OutputShape(u32, Arc<str>, usize, Field),
    /// Random bits from the seed in the operand. A definition turns it into a hash of its variables.
    Random(u32),
    /// Its first operand. Where the second holds, the others are reported.
    Report(Arc<Report>),
    /// A value that a definition leaves as it is. It is never an operand.
    Undefined,
    Invalid(Error),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Literal {
    Integer(i128),
    Float(f64),
}

impl Drop for Node {
    /// Frees a long chain without recursion.
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.args);
        while let Some(Expr(node)) = pending.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                pending.append(&mut node.args);
            }
        }
    }
}

impl Expr {
    pub(crate) fn new(kind: Kind, ty: Type, args: impl IntoIterator<Item = Expr>) -> Expr {
        let args: Vec<Expr> = args.into_iter().collect();
        if let Some(invalid) = args.iter().find(|arg| arg.error().is_some()) {
            return invalid.clone();
        }
        let depth = args.iter().map(|arg| arg.0.depth + 1).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return Expr::invalid(format!(
                "an expression is more than {MAX_DEPTH} operations deep"
            ));
        }
        if args.iter().any(|arg| matches!(arg.kind(), Kind::Undefined)) {
            return Expr::invalid("`undef` can only be a whole value of a definition");
        }
        let is_untyped = ty == Type::F32
            && match kind {
                Kind::Literal(_) => true,
                Kind::Op(Op::Const(_) | Op::Cast | Op::Reinterpret) => false,
                Kind::Op(_) => args.iter().all(|arg| arg.ty() != ty || arg.is_untyped()),
                _ => false,
            };
        Expr(Arc::new(Node { kind, ty, args, depth, is_untyped }))
    }

    pub(crate) fn is_untyped(&self) -> bool {
        self.0.is_untyped
    }

    /// The same `float32`, which may yet become a `float64`, or no longer may.
    pub(super) fn with_untyped(self, is_untyped: bool) -> Expr {
        if self.ty() != Type::F32 || self.is_untyped() == is_untyped {
            return self;
        }
        let Node { ref kind, ty, ref args, depth, .. } = *self.0;
        Expr(Arc::new(Node { kind: kind.clone(), ty, args: args.clone(), depth, is_untyped }))
    }

    /// As a whole value of a definition, leaves in place what the memory holds. An output so keeps
    /// its old contents for the updates to change.
    pub fn undef(ty: Type) -> Expr {
        Expr::new(Kind::Undefined, ty, [])
    }

    pub(crate) fn op(op: Op, ty: Type, args: impl IntoIterator<Item = Expr>) -> Expr {
        let args: Vec<Expr> = args.into_iter().collect();
        bfloat::expanded(op, ty, &args).unwrap_or_else(|| Expr::new(Kind::Op(op), ty, args))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Expr {
        Expr::new(Kind::Invalid(Error::new(message)), Type::I32, [])
    }

    /// Runs `build`, and yields an expression that carries its error if it fails.
    pub(crate) fn attempt(build: impl FnOnce() -> Result<Expr>) -> Expr {
        build().unwrap_or_else(|error| Expr::new(Kind::Invalid(error), Type::I32, []))
    }

    /// A constant of exactly the type of `value`.
    pub fn constant<T: Element>(value: T) -> Expr {
        Expr::from_bits(T::TYPE, value.raw())
    }

    pub fn from_bits(ty: Type, bits: u64) -> Expr {
        Expr::op(Op::Const(ty.in_register().wrap(bits)), ty, [])
    }

    /// An integer that takes the type of the other operand, and is otherwise an `int32` if it fits.
    pub fn integer(value: i128) -> Expr {
        match [Type::I32, Type::I64, Type::U64].into_iter().find(|ty| ty.holds(value)) {
            Some(ty) => Expr::new(Kind::Literal(Literal::Integer(value)), ty, []),
            None => Expr::invalid(format!("{value} does not fit in 64 bits")),
        }
    }

    pub fn ty(&self) -> Type {
        self.0.ty
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0.kind
    }

    pub(crate) fn args(&self) -> &[Expr] {
        &self.0.args
    }

    pub(crate) fn is_op(&self, op: Op) -> bool {
        matches!(self.kind(), Kind::Op(own) if *own == op)
    }

    /// Tells this node from every other that is alive.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn error(&self) -> Option<&Error> {
        match self.kind() {
            Kind::Invalid(error) => Some(error),
            _ => None,
        }
    }

    /// The expression, or the error that it carries.
    pub fn checked(self) -> Result<Expr> {
        self.error().cloned().map_or(Ok(self), Err)
    }

    /// The bits of a constant or literal.
    pub(crate) fn constant_bits(&self) -> Option<u64> {
        match *self.kind() {
            Kind::Op(Op::Const(bits)) => Some(bits),
            Kind::Literal(Literal::Integer(value)) => Some(self.ty().bits_of_integer(value)),
            Kind::Literal(Literal::Float(value)) => Some(self.ty().bits_of_float(value)),
            _ => None,
        }
    }

    /// The value of an integer constant.
    pub fn as_integer(&self) -> Option<i128> {
        let bits = self.constant_bits().filter(|_| !self.ty().is_float())?;
        Some(self.ty().integer_value(bits))
    }

    /// The distinct pure variables that appear, from left to right.
    pub fn vars(&self) -> Vec<Var> {
        let mut vars: Vec<Var> = self.nodes().iter().filter_map(Expr::as_var).collect();
        let mut seen = FxHashSet::default();
        vars.retain(|&var| seen.insert(var));
        vars
    }

    pub(crate) fn as_var(&self) -> Option<Var> {
        match *self.kind() {
            Kind::Var(var) => Some(var),
            _ => None,
        }
    }

    /// This as an `int32`, if that loses nothing.
    pub(crate) fn index(self, what: impl fmt::Display) -> Result<Expr> {
        let ty = self.ty();
        let this = self.checked()?;
        ensure!(Type::I32.includes(ty), "{what} has type {ty}: cast it to int32");
        Ok(if ty == Type::I32 { this } else { this.cast(Type::I32) })
    }

    /// This, if it is known before any loop runs.
    pub(crate) fn uniform(self, what: &str) -> Result<Expr> {
        let is_fixed = |node: &Expr| {
            use Kind::{Literal, Op, OutputShape, Param, Shape};
            matches!(node.kind(), Op(_) | Literal(_) | Param(_) | Shape(..) | OutputShape(..))
        };
        let this = self.checked()?;
        ensure!(
            this.nodes().iter().all(is_fixed),
            "{what} may use only constants, parameters and the sizes of images"
        );
        Ok(this)
    }

    /// This as an `int32`, if it is known before any loop runs.
    pub(crate) fn uniform_index(self, what: &str) -> Result<Expr> {
        let this = self.uniform(what)?;
        ensure!(!this.ty().is_float(), "{what} has type {}: cast it to int32", this.ty());
        Ok(this.cast(Type::I32))
    }

    /// The bits of the value, if `known` gives those of each parameter and size in it.
    pub(crate) fn evaluate(&self, known: impl Fn(&Expr) -> Option<u64>) -> Option<u64> {
        self.fold(|node, args: Vec<Option<u64>>| match node.kind() {
            Kind::Op(op) => {
                let args: Vec<u64> = args.into_iter().collect::<Option<_>>()?;
                op.evaluate(node.ty(), node.args().first().map_or(node.ty(), Expr::ty), &args)
            }
            _ => node.constant_bits().or_else(|| known(node)),
        })
    }

    /// Each distinct node once, operands first and from left to right.
    pub(crate) fn nodes(&self) -> Vec<Expr> {
        let mut order = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![(self, false)];
        while let Some((node, expanded)) = pending.pop() {
            if expanded {
                order.push(node.clone());
            } else if seen.insert(node.identity()) {
                pending.push((node, true));
                pending.extend(node.args().iter().rev().map(|arg| (arg, false)));
            }
        }
        order
    }

    /// Computes something for each node from what was computed for its operands.
    pub(crate) fn fold<T: Clone>(&self, mut visit: impl FnMut(&Expr, Vec<T>) -> T) -> T {
        let mut done: FxHashMap<usize, T> = FxHashMap::default();
        for node in self.nodes() {
            let args = node.args().iter().map(|arg| done[&arg.identity()].clone()).collect();
            done.insert(node.identity(), visit(&node, args));
        }
        done[&self.identity()].clone()
    }

    /// Rebuilds the tree from the leaves up. `replace` sees each node with its new operands.
    pub(crate) fn rewrite(&self, mut replace: impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        self.fold(|node, args: Vec<Expr>| {
            let same = args.iter().zip(node.args()).all(|(a, b)| a.identity() == b.identity());
            let node = match same {
                true => node.clone(),
                false => {
                    Expr::new(node.kind().clone(), node.ty(), args).with_untyped(node.is_untyped())
                }
            };
            replace(&node).unwrap_or(node)
        })
    }

    pub(crate) fn substitute(&self, var: Var, value: &Expr) -> Expr {
        self.rewrite(|node| (node.as_var() == Some(var)).then(|| value.clone()))
    }

    /// The distinct reduction domains whose variables appear.
    pub(crate) fn domains(&self) -> Vec<RDom> {
        let mut domains: Vec<RDom> = Vec::new();
        for node in self.nodes() {
            if let Kind::RVar(_, domain) = node.kind()
                && !domains.iter().any(|known| known.is(domain))
            {
                domains.push(domain.clone());
            }
        }
        domains
    }

    /// Turns the variables of `domain` into plain ones.
    pub(crate) fn without_domain(&self, domain: &RDom) -> Expr {
        self.rewrite(|node| match node.kind() {
            Kind::RVar(var, owner) if owner.is(domain) => Some((*var).into()),
            _ => None,
        })
    }

    /// Whether two expressions are written alike.
    pub(crate) fn same_as(&self, other: &Expr) -> bool {
        let mut pending = vec![(self, other)];
        let mut seen = FxHashSet::default();
        while let Some((a, b)) = pending.pop() {
            if a.identity() == b.identity() || !seen.insert((a.identity(), b.identity())) {
                continue;
            }
            let alike = match (a.kind(), b.kind()) {
                _ if a.constant_bits().is_some() => a.constant_bits() == b.constant_bits(),
                (Kind::Op(x), Kind::Op(y)) => x == y,
                (Kind::Var(x), Kind::Var(y)) | (Kind::RVar(x, _), Kind::RVar(y, _)) => x == y,
                (Kind::Param(x), Kind::Param(y)) => x == y,
                (Kind::Call(f, i), Kind::Call(g, j)) => f == g && i == j,
                (Kind::Recur(i), Kind::Recur(j)) => i == j,
                (Kind::Image(x), Kind::Image(y)) => x == y,
                (Kind::Shape(x, i, p), Kind::Shape(y, j, q)) => (x, i, p) == (y, j, q),
                (Kind::OutputShape(x, _, i, p), Kind::OutputShape(y, _, j, q)) => {
                    (x, i, p) == (y, j, q)
                }
                _ => false,
            };
            if !alike || a.ty() != b.ty() {
                return false;
            }
            pending.extend(a.args().iter().zip(b.args()));
        }
        true
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

impl From<i32> for Expr {
    fn from(value: i32) -> Expr {
        Expr::integer(value.into())
    }
}

/// A `float32`, unless it, or arithmetic on it and on integers, meets a float of another width.
impl From<f64> for Expr {
    fn from(value: f64) -> Expr {
        Expr::new(Kind::Literal(Literal::Float(value)), Type::F32, [])
    }
}

impl From<bool> for Expr {
    fn from(value: bool) -> Expr {
        Expr::constant(value)
    }
}

/// Coordinates, or the values of a definition: one expression, or a tuple, array or vector of them.
pub trait Exprs {
    fn into_exprs(self) -> Vec<Expr>;
}

impl<T: Into<Expr>> Exprs for T {
    fn into_exprs(self) -> Vec<Expr> {
        vec![self.into()]
    }
}

impl<T: Into<Expr>, const N: usize> Exprs for [T; N] {
    fn into_exprs(self) -> Vec<Expr> {
        self.into_iter().map(T::into).collect()
    }
}

impl<T: Into<Expr>> Exprs for Vec<T> {
    fn into_exprs(self) -> Vec<Expr> {
        self.into_iter().map(T::into).collect()
    }
}

impl<T: Into<Expr> + Clone> Exprs for &[T] {
    fn into_exprs(self) -> Vec<Expr> {
        self.to_vec().into_exprs()
    }
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Into<Expr>),*> Exprs for ($($name,)*) {
            fn into_exprs(self) -> Vec<Expr> {
                vec![$(self.$position.into()),*]
            }
        }
    )*};
}

tuples! {
    ()
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
