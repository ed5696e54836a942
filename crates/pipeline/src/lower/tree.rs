//! The loop tree: a pipeline as nested loops over flat buffers.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use manylane_ir::BinaryOp;
use rustc_hash::FxHashMap;

use crate::term::{BufferId, Kind, Span, Substitution, Term, Terms};
use crate::{Error, ErrorKind, FuncSummary, Request, Service, Type};

#[derive(Default)]
pub(crate) struct Tree {
    pub body: Vec<Stmt>,
    pub buffers: Buffers,
    pub failures: Vec<Failure>,
    pub services: Services,
    /// What became of each function that is computed.
    pub summaries: Vec<FuncSummary>,
}

/// What the code asks of its caller.
#[derive(Default)]
pub(crate) struct Services {
    /// The position of the argument that each request passes on.
    pub context: usize,
    pub all: Vec<Service>,
}

pub(crate) type Buffers = PrimaryMap<BufferId, Buffer>;

pub(crate) struct Buffer {
    pub name: String,
    pub ty: Type,
    /// The position of the argument, if it is one.
    pub parameter: Option<usize>,
    /// How many elements lie from offset 0 on, if that is known and none lies before.
    pub elements: Option<u64>,
    /// An argument's min, extent and stride in each dimension.
    pub shape: Vec<[Term; 3]>,
    /// The first and last coordinate that is read in each dimension, if it is an input.
    pub needed: Vec<Span>,
    /// It is accessed only at constant offsets, so the optimizer keeps it out of memory.
    pub in_registers: bool,
    /// It is proved or checked to be no larger than [`NEAR_LIMIT`](manylane_ir::NEAR_LIMIT).
    pub is_near: bool,
}

impl Buffer {
    /// One that the pipeline allocates.
    pub fn storage(name: &str, ty: Type, elements: Option<u64>) -> Buffer {
        Buffer {
            name: name.to_owned(),
            ty,
            parameter: None,
            elements,
            shape: Vec::new(),
            needed: Vec::new(),
            in_registers: false,
            is_near: false,
        }
    }

    pub fn registers(name: &str, ty: Type, elements: u64) -> Buffer {
        Buffer { in_registers: true, ..Buffer::storage(name, ty, Some(elements)) }
    }
}

/// A reason for compiled code to stop. The code returns its position plus one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The matching `halide_error_code_t`.
    pub code: i32,
    pub message: String,
}

impl Failure {
    pub fn error(&self) -> Error {
        let kind = match self.code {
            code::ASSUMPTION => ErrorKind::Assumption,
            code::BOUNDS_TOO_SMALL | code::OUT_OF_BOUNDS => ErrorKind::Bounds,
            code::TOO_LARGE | code::OUT_OF_MEMORY => ErrorKind::Limit,
            code::CONSTRAINT_VIOLATED | code::REQUIREMENT_FAILED => ErrorKind::Requirement,
            code::BAD_FOLD => ErrorKind::Schedule,
            code::GENERIC | code::DEVICE_RUN_FAILED => ErrorKind::Device,
            _ => ErrorKind::Usage,
        };
        kind.error(&self.message)
    }
}

/// Values of `halide_error_code_t`.
pub(crate) mod code {
    pub const GENERIC: i32 = -1;
    pub const BOUNDS_TOO_SMALL: i32 = -2;
    pub const BAD_TYPE: i32 = -3;
    pub const OUT_OF_BOUNDS: i32 = -4;
    pub const TOO_LARGE: i32 = -5;
    /// Halide's code for extents that are too large.
    pub const ASSUMPTION: i32 = -6;
    pub const CONSTRAINT_VIOLATED: i32 = -8;
    pub const OUT_OF_MEMORY: i32 = -11;
    pub const BUFFER_IS_NULL: i32 = -12;
    pub const DEVICE_RUN_FAILED: i32 = -23;
    pub const BAD_FOLD: i32 = -26;
    pub const REQUIREMENT_FAILED: i32 = -27;
    pub const NEGATIVE_EXTENT: i32 = -28;
    pub const SPECIALIZE_FAIL: i32 = -31;
    pub const HOST_IS_NULL: i32 = -34;
    pub const BAD_DIMENSIONS: i32 = -43;
    pub const DEVICE_DIRTY: i32 = -44;
}

#[derive(Clone)]
pub(crate) enum Stmt {
    For(Loop),
    If {
        condition: Term,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Computes all the offsets and values, and then writes in order.
    Store(Vec<Write>),
    /// Gives the buffer this many elements, an `int64`, until it is freed in the same list.
    Allocate(BufferId, Term),
    Free(BufferId),
    Prefetch(BufferId, Term),
    /// Stops with the failure at this position unless the condition holds.
    Check(Term, usize),
    /// Prints a line with this format and these values.
    Print(Arc<str>, Vec<Term>),
    /// Asks something about the kernel or buffer with this number, with these words.
    Gpu(Request, u32, Vec<Term>),
    /// Asks for the service with this number, with these words and then these buffers' addresses.
    Serve(usize, Vec<Term>, Vec<BufferId>),
}

#[derive(Clone, Copy)]
pub(crate) struct Write {
    pub buffer: BufferId,
    pub offset: Term,
    pub value: Term,
    /// The value is combined with the element by this, atomically.
    pub combines: Option<BinaryOp>,
}

/// Runs its body for each value from `first` to `last`, of which there may be none.
#[derive(Clone)]
pub(crate) struct Loop {
    pub counter: Term,
    pub first: Term,
    pub last: Term,
    pub kind: LoopMode,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoopMode {
    Serial,
    /// Serial, and the body reads its own buffers only where it writes them, at places that
    /// differ only between unrolled iterations.
    Accumulating,
    Parallel,
    /// It has at most this many iterations.
    Unrolled(u32),
    /// Independent iterations, `lanes` at a time. If `repeatable`, running one twice is harmless.
    Strip {
        lanes: u16,
        repeatable: bool,
    },
    /// Iterations whose writes all combine, `lanes` at a time. If `is_atomic`, other threads make
    /// such writes too.
    Reduction {
        lanes: u16,
        is_atomic: bool,
    },
    /// From 0, with at most this many iterations, all at once.
    Lanes(u16),
    /// Once, on the DSP.
    Remote,
    /// The work-groups of a kernel.
    Blocks,
    /// The work-items of a group.
    Threads,
}

impl Loop {
    /// A loop with a new counter, whose body is yet to be filled in.
    pub fn over(terms: &mut Terms, first: Term, last: Term, kind: LoopMode) -> Loop {
        Loop { counter: terms.counter(first, last), first, last, kind, body: Vec::new() }
    }

    /// A loop from 0 that runs `count` times.
    pub fn counting(terms: &mut Terms, count: Term, kind: LoopMode) -> Loop {
        let first = terms.int(0);
        let last = terms.offset(count, -1);
        Loop::over(terms, first, last, kind)
    }

    /// All its writes, if it does nothing else.
    pub fn only_writes(&self) -> Option<Vec<Write>> {
        let writes = |stmt: &Stmt| if let Stmt::Store(it) = stmt { Some(it.clone()) } else { None };
        Some(self.body.iter().map(writes).collect::<Option<Vec<_>>>()?.concat())
    }

    /// Whether its limits, or what is known of them, hold `variable`.
    pub fn depends_on(&self, terms: &Terms, variable: Term) -> bool {
        let known = terms.limits(self.counter).into_iter().flat_map(Span::ends);
        known.chain([self.first, self.last]).any(|end| terms.uses(end, variable))
    }

    /// The statements for this loop with `body`: none, or just the body, where that will do.
    pub fn around(mut self, terms: &mut Terms, body: Vec<Stmt>) -> Vec<Stmt> {
        let extent = terms.extent(self.first, self.last);
        match terms.as_int(extent) {
            Some(..=0) => Vec::new(),
            Some(1) if !matches!(self.kind, LoopMode::Remote | LoopMode::Blocks) => {
                substituted(terms, &body, self.counter, self.first)
            }
            _ if body.is_empty() => body,
            _ => {
                self.body = body;
                vec![Stmt::For(self)]
            }
        }
    }
}

/// `then` if the condition holds and `otherwise` if not, with no test where it is constant.
pub(crate) fn branch(
    terms: &Terms,
    condition: Term,
    then: Vec<Stmt>,
    otherwise: Vec<Stmt>,
) -> Vec<Stmt> {
    match terms.as_int(condition) {
        Some(0) => otherwise,
        Some(_) => then,
        None => vec![Stmt::If { condition, then, otherwise }],
    }
}

/// Calls `visit` on each statement, outer ones first.
pub(crate) fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in body {
        visit(stmt);
        match stmt {
            Stmt::For(inner) => walk(&inner.body, visit),
            Stmt::If { then, otherwise, .. } => {
                walk(then, visit);
                walk(otherwise, visit);
            }
            _ => {}
        }
    }
}

/// Calls `change` on each list of statements, inner ones first.
pub(crate) fn for_each_list(body: &mut Vec<Stmt>, change: &mut impl FnMut(&mut Vec<Stmt>)) {
    for stmt in body.iter_mut() {
        match stmt {
            Stmt::For(inner) => for_each_list(&mut inner.body, change),
            Stmt::If { then, otherwise, .. } => {
                for_each_list(then, change);
                for_each_list(otherwise, change);
            }
            _ => {}
        }
    }
    change(body);
}

impl Stmt {
    /// The terms of this statement, without those of the statements within it.
    pub fn terms(&self) -> Vec<Term> {
        match self {
            Stmt::For(it) => vec![it.first, it.last],
            Stmt::Store(writes) => writes.iter().flat_map(|it| [it.offset, it.value]).collect(),
            &(Stmt::If { condition: term, .. } | Stmt::Check(term, _)) => vec![term],
            &(Stmt::Allocate(_, term) | Stmt::Prefetch(_, term)) => vec![term],
            Stmt::Gpu(_, _, words) | Stmt::Print(_, words) | Stmt::Serve(_, words, _) => {
                words.clone()
            }
            Stmt::Free(_) => Vec::new(),
        }
    }
}

/// A change to each term of a tree.
pub(crate) trait Mapper {
    fn value(&mut self, terms: &mut Terms, term: Term) -> Term;

    fn write(&mut self, terms: &mut Terms, write: &Write) -> Write {
        Write {
            offset: self.value(terms, write.offset),
            value: self.value(terms, write.value),
            ..*write
        }
    }

    /// Called before the body of a loop is mapped. Returns the new counter.
    fn enter(&mut self, _terms: &mut Terms, inner: &Loop) -> Term {
        inner.counter
    }

    /// A copy of `body`, less the loops and branches that the change decides.
    fn body(&mut self, terms: &mut Terms, body: &[Stmt]) -> Vec<Stmt> {
        let mut mapped = Vec::new();
        for stmt in body {
            match *stmt {
                Stmt::For(ref it) => {
                    let first = self.value(terms, it.first);
                    let last = self.value(terms, it.last);
                    let counter = self.enter(terms, it);
                    let body = self.body(terms, &it.body);
                    mapped.extend(
                        Loop { counter, first, last, kind: it.kind, body: Vec::new() }
                            .around(terms, body),
                    );
                }
                Stmt::If { condition, ref then, ref otherwise } => {
                    let condition = self.value(terms, condition);
                    let then = self.body(terms, then);
                    let otherwise = self.body(terms, otherwise);
                    mapped.extend(branch(terms, condition, then, otherwise));
                }
                Stmt::Store(ref writes) => {
                    mapped
                        .push(Stmt::Store(writes.iter().map(|it| self.write(terms, it)).collect()));
                }
                Stmt::Allocate(buffer, size) => {
                    mapped.push(Stmt::Allocate(buffer, self.value(terms, size)))
                }
                Stmt::Prefetch(buffer, at) => {
                    mapped.push(Stmt::Prefetch(buffer, self.value(terms, at)))
                }
                Stmt::Check(holds, failure) => {
                    mapped.push(Stmt::Check(self.value(terms, holds), failure))
                }
                Stmt::Gpu(request, number, ref words) => mapped.push(Stmt::Gpu(
                    request,
                    number,
                    words.iter().map(|&it| self.value(terms, it)).collect(),
                )),
                Stmt::Print(ref format, ref values) => {
                    let values = values.iter().map(|&it| self.value(terms, it)).collect();
                    mapped.push(Stmt::Print(format.clone(), values));
                }
                Stmt::Serve(number, ref words, ref buffers) => {
                    let words = words.iter().map(|&it| self.value(terms, it)).collect();
                    mapped.push(Stmt::Serve(number, words, buffers.clone()));
                }
                Stmt::Free(buffer) => mapped.push(Stmt::Free(buffer)),
            }
        }
        mapped
    }
}

impl Mapper for Substitution {
    fn value(&mut self, terms: &mut Terms, term: Term) -> Term {
        self.apply(terms, term)
    }

    fn enter(&mut self, terms: &mut Terms, inner: &Loop) -> Term {
        self.enter_loop(terms, inner.counter)
    }
}

/// Replaces whole terms.
pub(crate) struct Replace(pub FxHashMap<Term, Term>);

impl Mapper for Replace {
    fn value(&mut self, terms: &mut Terms, term: Term) -> Term {
        terms.rewrite(term, &mut self.0, &|it| it.reads, &mut |_, term| term)
    }
}

pub(crate) fn substituted(
    terms: &mut Terms,
    body: &[Stmt],
    variable: Term,
    value: Term,
) -> Vec<Stmt> {
    Substitution::of(terms, [(variable, value)]).body(terms, body)
}

/// The buffers that some statements use but do not allocate, and whether they write each.
pub(crate) fn outer_buffers(terms: &Terms, body: &[Stmt]) -> Vec<(BufferId, bool)> {
    let mut roots = vec![];
    let mut written = vec![];
    let mut fetched = vec![];
    let mut own = vec![];
    walk(body, &mut |stmt| {
        roots.extend(stmt.terms());
        match stmt {
            Stmt::Store(writes) => written.extend(writes.iter().map(|it| it.buffer)),
            Stmt::Serve(_, _, buffers) => written.extend(buffers),
            Stmt::Allocate(buffer, _) => own.push(*buffer),
            Stmt::Prefetch(buffer, _) => fetched.push(*buffer),
            _ => {}
        }
    });
    let read = terms
        .accesses(roots)
        .into_iter()
        .filter_map(|it| if let Kind::Load(buffer) = terms[it].kind { Some(buffer) } else { None });
    let mut all: Vec<BufferId> =
        read.chain(fetched).chain(written.iter().copied()).filter(|it| !own.contains(it)).collect();
    all.sort_unstable();
    all.dedup();
    all.into_iter().map(|buffer| (buffer, written.contains(&buffer))).collect()
}
