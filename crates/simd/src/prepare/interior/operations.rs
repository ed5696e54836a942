//! What can be assumed of each operation on a strided value, and how its two ends show that.

use manylane_ir::{BinaryOp, CastOp, Comparison, Function, Inst, Op, Type, UnaryOp, Value};

use super::{Early, Interior, all};

impl Interior<'_> {
    /// Returns a value of the check that replaces an early instruction.
    pub fn simplify(&mut self, value: Value, early: Early) -> Option<Value> {
        let inst = self.b.function[value].clone();
        let first = *inst.args.first().filter(|_| !early.shape.is_uniform())?;
        if self.b.ty(first).is_vector() || inst.ty.is_vector() {
            return None;
        }
        let start = self.b.function[Function::ENTRY].insts.len();
        let simpler = match inst.op {
            Op::Compare(comparison) => self.comparison(comparison, first, inst.args[1]),
            _ if early.shape.lanes.is_uniform() || early.shape.lanes.stride().is_some() => None,
            Op::Binary(op) => self.binary(op, &inst),
            Op::Select => self.select(&inst),
            Op::Unary(UnaryOp::Abs) => self.ends(first, true).map(|[least, _]| {
                let zero = self.b.int(inst.ty, 0);
                self.assume(Comparison::Sle, zero, least);
                self.copy(first)
            }),
            Op::Cast(op @ (CastOp::Sext | CastOp::Zext)) => {
                let signed = op == CastOp::Sext;
                self.ends(first, signed).map(|_| {
                    let start = self.lane(first, 0);
                    let start = self.b.resize(start, inst.ty, signed);
                    self.count_from(start, first)
                })
            }
            _ => None,
        }?;
        self.adopt_from(start, early);
        Some(simpler)
    }

    fn comparison(&mut self, comparison: Comparison, x: Value, y: Value) -> Option<Value> {
        use Comparison::*;
        let moves = |this: &Self, value| !this.shape(value).lanes.is_uniform();
        if !self.b.ty(x).is_int()
            || ![x, y].iter().all(|&v| !moves(self, v) || self.span(v).is_some())
        {
            return None;
        }
        let (x_ends, y_ends) = match comparison {
            Slt | Sle => (self.ends_or_same(x, true), self.ends_or_same(y, true)),
            Ult | Ule => (self.ends_or_same(x, false), self.ends_or_same(y, false)),
            _ => return self.inequality(comparison, x, y),
        };
        Some(self.settle(comparison, x_ends, y_ends))
    }

    /// Assumes that an ordering is the same for all values between these ends.
    pub fn settle(&mut self, comparison: Comparison, x: [Value; 2], y: [Value; 2]) -> Value {
        let always = self.b.compare(comparison, x[1], y[0]);
        let ever = self.b.compare(comparison, x[0], y[1]);
        let always = all(&mut self.b, always);
        self.assume(Comparison::Eq, always, ever);
        always
    }

    /// Assumes that no lane is the one whose values are equal.
    fn inequality(&mut self, comparison: Comparison, x: Value, y: Value) -> Option<Value> {
        let (x, y) = if self.shape(x).lanes.is_uniform() { (y, x) } else { (x, y) };
        // Rows that alternate, as for `y % 2 == 0`, would make every gang fail.
        let counts = |step: crate::analysis::Step| step.is_uniform() || step.stride().is_some();
        if !self.shape(y).lanes.is_uniform()
            || !counts(self.shape(x).rows)
            || !counts(self.shape(y).rows)
        {
            return None;
        }
        let descends = self.shape(x).lanes.stride().is_some_and(|stride| stride < 0);
        let least = self.lane(x, if descends { self.rules.gang.lanes - 1 } else { 0 });
        let target = self.copy(y);
        let span = self.span(x).unwrap_or(0);
        let distance = self.b.binary(BinaryOp::Sub, target, least);
        let span = self.b.int(self.b.ty(x), span);
        self.assume(Comparison::Ult, span, distance);
        Some(self.b.int(Type::BOOL, (comparison == Comparison::Ne).into()))
    }

    fn binary(&mut self, op: BinaryOp, inst: &Inst) -> Option<Value> {
        use BinaryOp::*;
        let mut x = inst.args[0];
        let mut y = inst.args[1];
        if op.is_commutative() && self.shape(x).lanes.is_uniform() {
            (x, y) = (y, x);
        }
        let span = self.span(x).filter(|_| self.shape(y).lanes.is_uniform())?;
        let constant = self.b.function.as_signed(y);
        // How far apart the places are at which the result jumps.
        let period = match op {
            Smin | Smax | Umin | Umax => None,
            Sdiv | Udiv | Srem | Urem => constant,
            Lshr | Ashr => Some(1 << constant.filter(|count| (0..32).contains(count))?),
            And => constant?.checked_add(1).filter(|period| period.count_ones() == 1)?.into(),
            _ => return None,
        };
        let signed = matches!(op, Smin | Smax | Sdiv | Srem | Ashr);
        if let Some(period) = period.filter(|period| period / 4 < span) {
            let stride = self.shape(x).lanes.stride()?;
            let divides =
                matches!(op, Sdiv | Udiv | Lshr | Ashr) && period > 0 && stride % period == 0;
            return divides.then(|| self.exact_quotient(op, x, y, stride / period));
        }
        let [least, most] = self.ends(x, signed)?;
        let y = self.copy(y);
        let [low, high] = [least, most].map(|end| self.b.binary(op, end, y));
        Some(match op {
            Smin | Umin | Smax | Umax => {
                let at_most = if signed { Comparison::Sle } else { Comparison::Ule };
                let (below, above) = if matches!(op, Smin | Umin) { (most, y) } else { (y, least) };
                self.assume(at_most, below, above);
                self.copy(x)
            }
            Sdiv | Udiv | Lshr | Ashr => {
                self.assume(Comparison::Eq, low, high);
                low
            }
            _ => {
                // If the remainder wrapped between the ends, they would differ by less than the
                // span.
                let rise = self.b.binary(Sub, high, low);
                let span = self.b.int(inst.ty, span);
                self.assume(Comparison::Eq, rise, span);
                if op != And {
                    let zero = self.b.int(inst.ty, 0);
                    self.assume(Comparison::Slt, zero, y);
                    self.assume(Comparison::Sle, zero, least);
                }
                let ascends = self.shape(x).lanes.stride()? > 0;
                self.count_from(if ascends { low } else { high }, x)
            }
        })
    }

    /// A quotient whose divisor divides the stride of `x`, which is assumed not to be negative.
    fn exact_quotient(&mut self, op: BinaryOp, x: Value, y: Value, step: i64) -> Value {
        let [least, _] = self.ends_or_same(x, matches!(op, BinaryOp::Sdiv | BinaryOp::Ashr));
        let zero = self.b.int(self.b.ty(x), 0);
        self.assume(Comparison::Sle, zero, least);
        let first = self.lane(x, 0);
        let first = self.b.binary(op, first, y);
        self.count_by(first, step)
    }

    /// Where the arms count differently, as for a mirrored edge, assumes the one that rises.
    fn select(&mut self, inst: &Inst) -> Option<Value> {
        let condition = self.early(inst.args[0])?;
        let rise = |&arm: &usize| self.shape(inst.args[arm]).lanes.stride().filter(|&s| s > 0);
        let arm = [1, 2].into_iter().filter(|arm| rise(arm).is_some()).min_by_key(rise)?;
        (condition.is_assumed && condition.shape.lanes.is_uniform()).then(|| {
            let actual = self.copy(inst.args[0]);
            let wanted = self.b.int(Type::BOOL, (arm == 1).into());
            self.assume(Comparison::Eq, actual, wanted);
            self.copy(inst.args[arm])
        })
    }
}
