//! Terms: the compiler's form of expressions.
//!
//! A term is a node of one shared graph, simplified as it is made and stored once. So equal terms
//! have equal numbers, inlining shares common work by itself, and there is no `let`: code
//! generation puts each term in the outermost loop where its symbols have values.
//!
//! # Overflow
//!
//! Every operation wraps, as it does in the IR. Only [`Kind::Sum`] and [`Op::Product`] are *exact*:
//! whoever makes one knows that it does not overflow, so ranges, proofs and bounds treat it as
//! arithmetic on whole numbers. The simplifier makes one only where constant ranges prove that.
//! Otherwise it is `lower::indices` that does, and it leaves a check for each call to make.
//!
//! An *index* is an `int32` that reads no memory and is known, in one of those two ways, to be at
//! most [`MAX_INDEX`] in size. Lowering can rearrange a comparison of indices without overflow.

mod linear;
mod prove;
mod range;
mod rewrite;
mod simplify;

use std::borrow::Cow;

use cranelift_entity::{PrimaryMap, entity_impl};
use manylane_ir::BinaryOp;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use self::linear::{Bound, Linear};
pub(crate) use self::range::Range;
pub(crate) use self::rewrite::Substitution;
use crate::language::expr::MAX_DEPTH;
use crate::language::op::Op;
use crate::{Field, Result, Type, ensure};

const MAX_TERMS: usize = 1 << 20;

/// The sum of four indices and some small constants fits an `int32`.
pub(crate) const MAX_INDEX: i128 = 500_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term(u32);
entity_impl!(Term, "t");

/// A function or image of the pipeline. Producers have lower numbers than their consumers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(u32);
entity_impl!(NodeId, "node");

/// The memory that holds one value of a function or image.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(u32);
entity_impl!(BufferId, "buffer");

/// The integers from `first` to `last`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub first: Term,
    pub last: Term,
}

impl Span {
    pub fn point(at: Term) -> Span {
        Span { first: at, last: at }
    }

    pub fn ends(self) -> [Term; 2] {
        [self.first, self.last]
    }

    pub fn map(self, mut change: impl FnMut(Term) -> Term) -> Span {
        Span { first: change(self.first), last: change(self.last) }
    }
}

pub(crate) type Args = SmallVec<[Term; 3]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Op(Op),
    /// A multiple of each operand, plus the last number. The total fits an `int32`, though a part
    /// may not.
    Sum(SmallVec<[i64; 4]>),
    /// A coordinate or a loop's counter. Each is distinct.
    Variable(u32),
    /// The scalar argument at this position.
    Argument(usize),
    /// A field of one dimension of the buffer argument at this position.
    Shape(usize, usize, Field),
    /// One value of a node, at the coordinates in the operands.
    Call(NodeId, usize),
    /// The element whose offset is the operand.
    Load(BufferId),
}

pub(crate) struct TermData {
    pub kind: Kind,
    pub ty: Type,
    pub args: Args,
    pub range: Range,
    /// Whether it holds a `Call` or a `Load`.
    pub reads: bool,
    pub is_index: bool,
    /// A Bloom filter of the variables that it holds.
    variables: u128,
    depth: u32,
}

#[derive(Default)]
pub(crate) struct Terms {
    data: PrimaryMap<Term, TermData>,
    known: FxHashMap<(Kind, Type, Args), Term>,
    /// What each operation simplified to.
    simplified: FxHashMap<(Op, Type, Args), Term>,
    /// The first and last value of each loop counter.
    limits: FxHashMap<Term, Span>,
    /// What variables and arguments are called, for traces.
    names: FxHashMap<Term, Cow<'static, str>>,
    variables: u32,
    too_large: bool,
    pub has_fma: bool,
    /// Each call checks that all coordinates and extents are small enough to be indices.
    pub assumes_small: bool,
}

impl std::ops::Index<Term> for Terms {
    type Output = TermData;

    fn index(&self, term: Term) -> &TermData {
        &self.data[term]
    }
}

impl Terms {
    pub fn new(has_fma: bool, assumes_small: bool) -> Terms {
        Terms { has_fma, assumes_small, ..Terms::default() }
    }

    /// Fails if a limit was passed, since when every new term has been zero.
    pub fn check_size(&self) -> Result<()> {
        ensure!(
            !self.too_large,
            Limit,
            "the pipeline has more than {MAX_TERMS} operations, or {MAX_DEPTH} in a row, once it is \
             inlined and unrolled: compute some functions at root"
        );
        Ok(())
    }

    /// Finds or adds a term as it is, with its range if that is not for its operands to say.
    fn intern(&mut self, kind: Kind, ty: Type, args: &[Term], range: Option<Range>) -> Term {
        let key = (kind, ty, Args::from_slice(args));
        if let Some(&term) = self.known.get(&key) {
            return term;
        }
        let operands = || args.iter().map(|&arg| &self.data[arg]);
        let depth = operands().map(|arg| arg.depth + 1).max().unwrap_or(0);
        if !args.is_empty() && (depth > MAX_DEPTH || self.data.len() > MAX_TERMS) {
            self.too_large = true;
            return self.constant(ty, 0);
        }
        let own = if let Kind::Variable(number) = key.0 { 1 << (number % 128) } else { 0 };
        let variables = operands().fold(own, |all, arg| all | arg.variables);
        let reads =
            matches!(key.0, Kind::Call(..) | Kind::Load(_)) || operands().any(|it| it.reads);
        let range = range.unwrap_or_else(|| self.range_of(&key.0, ty, args));
        let is_index = ty == Type::I32 && !reads && self.is_small(&key.0, args, range);
        let kind = key.0.clone();
        let args = key.2.clone();
        let data = TermData { kind, ty, args, range, reads, is_index, variables, depth };
        let term = self.data.push(data);
        self.known.insert(key, term);
        term
    }

    /// Whether a new `int32` term is proved or checked to be at most [`MAX_INDEX`] in size.
    fn is_small(&self, kind: &Kind, args: &[Term], range: Range) -> bool {
        use BinaryOp::{Smax, Smin};
        let are_indices = |args: &[Term]| args.iter().all(|&arg| self[arg].is_index);
        match kind {
            Kind::Sum(_) if self.assumes_small => are_indices(args),
            Kind::Sum(numbers) => self.is_proved_small(&Linear::of(args, numbers)),
            _ if range.magnitude() <= MAX_INDEX => true,
            _ if !self.assumes_small => false,
            Kind::Variable(_) | Kind::Shape(_, _, Field::Min | Field::Extent) => true,
            Kind::Op(Op::Index) => true,
            Kind::Op(Op::Product | Op::Div | Op::Binary(Smin | Smax)) => are_indices(args),
            Kind::Op(Op::Mod | Op::Select) => are_indices(&args[1..]),
            _ => false,
        }
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Term {
        self.intern(Kind::Op(Op::Const(bits)), ty, &[], None)
    }

    pub fn number(&mut self, ty: Type, value: i128) -> Term {
        self.constant(ty, ty.bits_of_integer(value))
    }

    pub fn int(&mut self, value: i64) -> Term {
        self.number(Type::I32, value.into())
    }

    pub fn boolean(&mut self, value: bool) -> Term {
        self.constant(Type::Bool, value.into())
    }

    pub fn bits(&self, term: Term) -> Option<u64> {
        match self[term].kind {
            Kind::Op(Op::Const(bits)) => Some(bits),
            _ => None,
        }
    }

    /// The value of an integer or boolean constant that fits an `i64`.
    pub fn as_int(&self, term: Term) -> Option<i64> {
        let ty = self[term].ty;
        let bits = self.bits(term).filter(|_| !ty.is_float())?;
        ty.integer_value(bits).try_into().ok()
    }

    pub fn op(&self, term: Term) -> Option<Op> {
        match self[term].kind {
            Kind::Op(op) => Some(op),
            _ => None,
        }
    }

    /// A new variable for a coordinate at which a function is computed.
    pub fn variable(&mut self) -> Term {
        self.variable_in(Range::of(Type::I32))
    }

    /// A new variable that inlining may replace by any `int32`, so that it is never an index.
    pub fn placeholder(&mut self) -> Term {
        let variable = self.variable();
        self.data[variable].is_index = false;
        variable
    }

    fn variable_in(&mut self, range: Range) -> Term {
        self.variables += 1;
        self.intern(Kind::Variable(self.variables), Type::I32, &[], Some(range))
    }

    /// A new variable that is used only where it lies between `first` and `last`.
    pub fn counter(&mut self, first: Term, last: Term) -> Term {
        let low = self[first].range.low;
        let high = self[last].range.high;
        let counter = self.variable_in(Range { low, high: high.max(low) });
        self.limits.insert(counter, Span { first, last });
        counter
    }

    pub fn name(&self, leaf: Term) -> Option<&str> {
        self.names.get(&leaf).map(|name| &name[..])
    }

    pub fn named(&mut self, leaf: Term, name: impl Into<Cow<'static, str>>) -> Term {
        self.names.insert(leaf, name.into());
        leaf
    }

    /// Gives a variable the name of the one that it replaces.
    pub fn named_after(&mut self, new: Term, old: Term) -> Term {
        self.names.get(&old).cloned().map_or(new, |name| self.named(new, name))
    }

    pub fn limits(&self, counter: Term) -> Option<Span> {
        self.limits.get(&counter).copied()
    }

    /// An `Argument` or a `Shape` of the parameter with this name.
    pub fn input(&mut self, kind: Kind, name: &str, ty: Type, range: Range) -> Term {
        let input = self.intern(kind, ty, &[], Some(range));
        self.named(input, name.to_owned())
    }

    pub fn call(&mut self, node: NodeId, value: usize, ty: Type, site: &[Term]) -> Term {
        self.intern(Kind::Call(node, value), ty, site, None)
    }

    pub fn load(&mut self, buffer: BufferId, ty: Type, offset: Term) -> Term {
        self.intern(Kind::Load(buffer), ty, &[offset], None)
    }

    /// The distinct terms within `roots` for which `enter` holds, each before its operands. Those
    /// for which it does not are not looked into.
    pub fn collect(
        &self,
        roots: impl IntoIterator<Item = Term>,
        mut enter: impl FnMut(&TermData) -> bool,
    ) -> Vec<Term> {
        let mut found = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<Term> = roots.into_iter().collect();
        while let Some(term) = pending.pop() {
            if enter(&self[term]) && seen.insert(term) {
                found.push(term);
                pending.extend(self[term].args.iter().rev());
            }
        }
        found
    }

    /// The distinct calls and loads within `roots`.
    pub fn accesses(&self, roots: impl IntoIterator<Item = Term>) -> Vec<Term> {
        let mut found = self.collect(roots, |term| term.reads);
        found.retain(|&term| matches!(self[term].kind, Kind::Call(..) | Kind::Load(_)));
        found
    }

    /// Whether `term` holds the variable.
    pub fn uses(&self, term: Term, variable: Term) -> bool {
        let bit = self[variable].variables;
        term == variable
            || self[term].variables & bit != 0
                && self.collect([term], |term| term.variables & bit != 0).contains(&variable)
    }

    /// Whether `term` has one value for a whole run of the pipeline.
    pub fn is_uniform(&self, term: Term) -> bool {
        self[term].variables == 0 && !self[term].reads
    }
}
