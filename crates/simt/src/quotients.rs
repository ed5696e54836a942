//! Works out correctly rounded quotients and square roots without a branch for each.
//!
//! NVIDIA's assembler refines an estimate, and branches to a subroutine if the numbers are extreme. That
//! branch keeps it from overlapping two divisions, and from sharing a reciprocal. Here the refinement is
//! plain arithmetic, and one test serves a batch:
//!
//! ```text
//! a = x / d;            r = refined(1 / d);  a = refined(x * r);  b = refined(y * r);
//! b = y / d;     =>     if (any of x, y, a, b is tiny or NaN) { a = x / d;  b = y / d; }
//! ```
//!
//! The refinements are the assembler's own, and need estimates as good as its GPUs'.

use manylane_ir::BinaryOp::{And, Fdiv, Fmul};
use manylane_ir::UnaryOp::{Fabs, Fneg, RecipEstimate, RsqrtEstimate, Sqrt};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Args, Builder, Comparison, Edge, Function, Op, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most quotients and roots that share a test. Their operands stay in registers until then.
const MOST_IN_BATCH: usize = 8;

/// The most instructions that wait for a test, or that are done again if it fails.
const MOST_WAITING: usize = 64;

/// The remainder of a dividend of this size is exact, and a quotient of this size is not subnormal.
const LEAST_DIVIDEND: f64 = 1.0 / (1_u128 << 100) as f64;
const LEAST_ROOT: f64 = 1.0 / (1_u64 << 50) as f64;

/// The divisions of one block that await their test.
#[derive(Default)]
struct Batch {
    /// Each division, and what a later one needs of it, with the value that stands for it unless
    /// the test fails.
    guesses: Vec<(Value, Value)>,
    divisions: usize,
    /// Whether all the guesses are right.
    test: Option<Value>,
    /// The other instructions that depend on the guesses, in order.
    waiting: Vec<Value>,
    /// All of the above.
    unsettled: FxHashSet<Value>,
}

fn is_division(function: &Function, inst: Value) -> bool {
    matches!(function[inst].op, Op::Binary(Fdiv) | Op::Unary(Sqrt))
        && function.ty(inst) == Type::F32
}

/// Says whether there was a division or a root.
pub fn batch_quotients(function: &mut Function, keeps_denormals: bool) -> bool {
    let mut changed = false;
    for &block in &Cfg::of(function).order {
        let data = &function[block];
        if data.cold || !data.insts.iter().any(|&inst| is_division(function, inst)) {
            continue;
        }
        changed = true;
        let terminator = std::mem::take(&mut function[block].terminator);
        let insts = std::mem::take(&mut function[block].insts);
        let mut b = Builder::new(function, block);
        let mut batch = Batch::default();
        for inst in insts {
            b.span = b.function[inst].span;
            batch.add(&mut b, inst, keeps_denormals);
        }
        batch.settle(&mut b);
        let last = b.block;
        function[last].terminator = terminator;
    }
    changed
}

impl Batch {
    fn add(&mut self, b: &mut Builder, inst: Value, keeps_denormals: bool) {
        let depends = b.function[inst].args.iter().any(|arg| self.unsettled.contains(arg));
        if is_division(b.function, inst) {
            self.guess(b, inst, keeps_denormals);
        } else if depends && b.function[inst].op.is_pure() {
            self.waiting.push(inst);
            self.unsettled.insert(inst);
        } else {
            // Stores stay together, so that they can be joined.
            if depends || b.function[inst].op.has_effect() {
                self.settle(b);
            }
            b.function[b.block].insts.push(inst);
        }
        if self.divisions == MOST_IN_BATCH || self.unsettled.len() >= MOST_WAITING {
            self.settle(b);
        }
    }

    /// Guesses a division, after the waiting instructions that it needs.
    fn guess(&mut self, b: &mut Builder, division: Value, keeps_denormals: bool) {
        let mut needed: FxHashSet<Value> = b.function[division].args.iter().copied().collect();
        for &inst in self.waiting.iter().rev() {
            if needed.contains(&inst) {
                needed.extend(b.function[inst].args.iter().copied());
            }
        }
        let first: Vec<_> = self.waiting.extract_if(.., |inst| needed.contains(inst)).collect();
        for inst in first.into_iter().chain([division]) {
            let data = b.function[inst].clone();
            let guessed = |&arg: &Value| {
                self.guesses.iter().find(|&&(old, _)| old == arg).map_or(arg, |&(_, guess)| guess)
            };
            let args: Args = data.args.iter().map(guessed).collect();
            let guess = match args[..] {
                _ if inst != division => b.emit(data.op, data.ty, &args),
                [x, y] => {
                    // `fma` could take for zero a divisor whose estimate is finite.
                    if !keeps_denormals {
                        self.require(b, y, f32::MIN_POSITIVE.into());
                    }
                    self.quotient(b, x, y)
                }
                _ => self.root(b, args[0]),
            };
            self.guesses.push((inst, guess));
        }
        self.unsettled.insert(division);
        self.divisions += 1;
    }

    /// A divisor or a quotient that is too large or too small leads to zero or NaN.
    fn quotient(&mut self, b: &mut Builder, x: Value, y: Value) -> Value {
        let one = b.float(Type::F32, 1.0);
        let negated = b.unary(Fneg, y);
        let is_usual = |raw: u64| (1e-30..1e30).contains(&f32::from_bits(raw as u32).abs());
        let reciprocal = if b.function.as_constant(y).is_some_and(is_usual) {
            b.binary(Fdiv, one, y)
        } else {
            let estimate = b.unary(RecipEstimate, y);
            let error = b.fma(negated, estimate, one);
            b.fma(estimate, error, estimate)
        };
        let mut quotient = reciprocal;
        if x != one {
            let first = b.binary(Fmul, x, reciprocal);
            let remainder = b.fma(negated, first, x);
            quotient = b.fma(reciprocal, remainder, first);
            self.require(b, x, LEAST_DIVIDEND);
        }
        self.require(b, quotient, LEAST_DIVIDEND);
        quotient
    }

    /// Zero, infinity and a subnormal or negative number lead to NaN.
    fn root(&mut self, b: &mut Builder, x: Value) -> Value {
        let estimate = b.unary(RsqrtEstimate, x);
        let first = b.binary(Fmul, x, estimate);
        let half = b.float(Type::F32, 0.5);
        // A negative subnormal number has an estimate of minus infinity.
        let size = b.unary(Fabs, estimate);
        let slope = b.binary(Fmul, size, half);
        let negated = b.unary(Fneg, first);
        let remainder = b.fma(negated, first, x);
        let root = b.fma(remainder, slope, first);
        self.require(b, root, LEAST_ROOT);
        root
    }

    fn require(&mut self, b: &mut Builder, value: Value, least: f64) {
        let least = b.float(Type::F32, least);
        let size = b.unary(Fabs, value);
        let holds = b.compare(Comparison::Fle, least, size);
        self.test = Some(self.test.map_or(holds, |earlier| b.binary(And, earlier, holds)));
    }

    /// Makes the test. The original instructions become the parameters of the block after it.
    fn settle(&mut self, b: &mut Builder) {
        let Batch { guesses, test: Some(test), waiting, .. } = std::mem::take(self) else { return };
        let [redo, after] = b.function.add_blocks();
        b.function[redo].cold = true;
        let guessed: Args = guesses.iter().map(|&(_, guess)| guess).collect();
        b.branch(test, Edge::new(after, &guessed), redo);
        b.block = redo;
        let mut redone = FxHashMap::default();
        for &(inst, _) in &guesses {
            let op = std::mem::replace(&mut b.function[inst].op, Op::Param);
            let mut args = std::mem::take(&mut b.function[inst].args);
            args.iter_mut().for_each(|arg| *arg = *redone.get(arg).unwrap_or(arg));
            redone.insert(inst, b.emit(op, b.ty(inst), &args));
            b.function[after].params.push(inst);
        }
        let exact: Args = guesses.iter().map(|(inst, _)| redone[inst]).collect();
        b.jump(after, &exact);
        b.block = after;
        b.function[after].insts = waiting;
    }
}
