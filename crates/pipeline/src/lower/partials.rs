//! Runs a vectorized reduction variable in lanes, each of which keeps a partial result.
//!
//! ```text
//! reduction(8) r in 0..=65:          lanes i: partial[i] = 0
//!   out[0] += in[r]           =>     for k in 0..=7: lanes i: partial[i] += in[8*k + i]
//!                                    fold the halves of partial, and add partial[0] to out[0]
//!                                    for r in 64..=65: out[0] += in[r]
//! ```

use manylane_ir::{BinaryOp, eval};
use manylane_target::Target;

use super::reshape::map_loops_by_processor;
use super::tree::{Buffer, Buffers, Loop, LoopMode, Mapper, Stmt, Write, substituted};
use crate::Type;
use crate::language::op::Op;
use crate::term::{BufferId, Term, Terms};

pub(crate) fn vectorize_reductions(
    terms: &mut Terms,
    buffers: &mut Buffers,
    target: &Target,
    body: Vec<Stmt>,
) -> Vec<Stmt> {
    map_loops_by_processor(body, target, &mut |mut own, target| {
        let LoopMode::Reduction { lanes, is_atomic } = own.kind else {
            return vec![Stmt::For(own)];
        };
        let stmts = match fixed_writes(terms, &own) {
            Some(writes) => {
                let (lanes, period) = shape(terms, &writes, lanes.into(), target);
                Partials::new(terms, buffers, writes, lanes)
                    .run(terms, buffers, &own, period, target)
            }
            None => {
                own.kind = LoopMode::Serial;
                vec![Stmt::For(own)]
            }
        };
        if is_atomic { stmts } else { Plain.body(terms, &stmts) }
    })
}

/// The writes of a loop that does nothing but combine values with the same few elements.
fn fixed_writes(terms: &Terms, own: &Loop) -> Option<Vec<Write>> {
    let writes = own.only_writes()?;
    let is_fixed = |it: &Write| it.combines.is_some() && !terms.uses(it.offset, own.counter);
    writes.iter().all(is_fixed).then_some(writes)
}

/// The lanes, and how many neighbouring terms each takes. Processors add a word's worth of narrow
/// products in one instruction.
fn shape(terms: &Terms, writes: &[Write], asked: i64, target: &Target) -> (i64, i64) {
    let loads = terms.accesses(writes.iter().map(|it| it.value));
    let sizes = || loads.iter().map(|&it| i64::from(terms[it].ty.bytes()));
    let is_dot = |it: &Write| {
        let ty = terms[it.value].ty;
        let factors = terms.collect([it.value], |_| true);
        (it.combines, ty.is_integer(), ty.bits()) == (Some(BinaryOp::Add), true, 32)
            && factors.into_iter().any(|it| {
                terms.op(it) == Some(Op::Binary(BinaryOp::Mul))
                    && terms[it].args.iter().all(|&arg| terms[arg].reads)
            })
    };
    let narrowest = sizes().min().unwrap_or(4).min(4);
    let is_packed = writes.iter().all(is_dot) && sizes().all(|it| it == narrowest);
    let period = if is_packed && (narrowest == 1 || !target.is_dsp()) { 4 / narrowest } else { 1 };
    let least = if target.is_dsp() { i64::from(target.vector_bytes()) / narrowest } else { 1 };
    ((asked.max(least) as u64).div_ceil(period as u64).next_power_of_two() as i64, period)
}

struct Partials {
    /// Each write, with its operator and the buffer of its partial results. That has room for
    /// as many again, which a whole register may read but never uses.
    all: Vec<(Write, BinaryOp, BufferId)>,
    lanes: i64,
}

impl Partials {
    fn new(terms: &Terms, buffers: &mut Buffers, writes: Vec<Write>, lanes: i64) -> Partials {
        let partial = |write: Write| {
            let buffer = Buffer::registers("partial", terms[write.value].ty, 2 * lanes as u64);
            (write, write.combines.expect("it was checked"), buffers.push(buffer))
        };
        Partials { all: writes.into_iter().map(partial).collect(), lanes }
    }

    fn run(
        mut self,
        terms: &mut Terms,
        buffers: &mut Buffers,
        own: &Loop,
        period: i64,
        target: &Target,
    ) -> Vec<Stmt> {
        let count = terms.extent(own.first, own.last);
        let count = terms.at_least(count, 0);
        let steps = terms.div_by(count, self.lanes * period);
        let first =
            terms.sum(&terms.linear(own.first).plus(self.lanes * period, &terms.linear(steps)));
        let rest = Loop::over(terms, first, own.last, LoopMode::Serial);
        let body = substituted(terms, &own.body, own.counter, rest.counter);
        let rest = rest.around(terms, body);
        if terms.as_int(steps) == Some(0) {
            return rest;
        }

        let mut stmts = self.allocate(terms);
        stmts.extend(self.set(terms, |terms, _, at| {
            let (write, op, _) = self.all[at];
            let ty = terms[write.value].ty;
            terms.constant(ty, eval::identity(op, ty.in_register()).expect("a combiner has one"))
        }));
        let step = Loop::counting(terms, steps, LoopMode::Serial);
        let start = terms.linear(own.first).plus(self.lanes * period, &terms.linear(step.counter));
        let vector = self.set(terms, |terms, lane, at| {
            let (write, op, partial) = self.all[at];
            let ty = terms[write.value].ty;
            (0..period).fold(terms.load(partial, ty, lane), |total, phase| {
                let at = terms.sum(&start.clone().plus(period, &terms.linear(lane)).offset(phase));
                let value = terms.substitute(write.value, own.counter, at);
                terms.make(Op::Binary(op), ty, &[total, value])
            })
        });
        stmts.extend(step.around(terms, vector));
        for half in (0..self.lanes.ilog2()).rev().map(|power| 1 << power) {
            // Where only whole registers are quick, each step keeps them whole.
            let count = if target.cpu_tuning().has_narrow_registers { half } else { self.lanes };
            let writes = self.all.iter().map(|it| it.0).collect();
            let halved = Partials::new(terms, buffers, writes, count);
            stmts.extend(halved.allocate(terms));
            stmts.extend(halved.set(terms, |terms, lane, at| {
                let (write, op, partial) = self.all[at];
                let ty = terms[write.value].ty;
                let halves = [lane, terms.offset(lane, half)].map(|at| terms.load(partial, ty, at));
                terms.make(Op::Binary(op), ty, &halves)
            }));
            stmts.extend(self.all.iter().map(|it| Stmt::Free(it.2)));
            self = halved;
        }
        for &(write, _, partial) in &self.all {
            let zero = terms.int(0);
            let value = terms.load(partial, terms[write.value].ty, zero);
            stmts.extend([Stmt::Store(vec![Write { value, ..write }]), Stmt::Free(partial)]);
        }
        [stmts, rest].concat()
    }

    fn allocate(&self, terms: &mut Terms) -> Vec<Stmt> {
        let size = terms.number(Type::I64, (2 * self.lanes).into());
        self.all.iter().map(|it| Stmt::Allocate(it.2, size)).collect()
    }

    /// Gives each partial result the `value` for a lane and its own position.
    fn set(
        &self,
        terms: &mut Terms,
        mut value: impl FnMut(&mut Terms, Term, usize) -> Term,
    ) -> Vec<Stmt> {
        let width = terms.int(self.lanes);
        let lane = Loop::counting(terms, width, LoopMode::Lanes(self.lanes as u16));
        let write = |(at, &(_, _, buffer)): (usize, &(Write, BinaryOp, BufferId))| {
            let value = value(terms, lane.counter, at);
            Write { buffer, offset: lane.counter, value, combines: None }
        };
        let writes = self.all.iter().enumerate().map(write).collect();
        lane.around(terms, vec![Stmt::Store(writes)])
    }
}

/// Makes atomic writes plain, where one thread makes them all.
struct Plain;

impl Mapper for Plain {
    fn value(&mut self, _: &mut Terms, term: Term) -> Term {
        term
    }

    fn write(&mut self, terms: &mut Terms, write: &Write) -> Write {
        let Some(op) = write.combines else { return *write };
        let ty = terms[write.value].ty;
        let old = terms.load(write.buffer, ty, write.offset);
        Write {
            value: terms.make(Op::Binary(op), ty, &[old, write.value]),
            combines: None,
            ..*write
        }
    }
}
