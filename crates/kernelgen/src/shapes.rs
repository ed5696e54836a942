//! Integer arithmetic of the kinds that optimizers reason about: on ids, and in widened types.

use manylane_ir::{BinaryOp, CastOp, Comparison, Query, Type, UnaryOp, Value, eval};

use crate::generator::{Generator, Spread};
use crate::kernel::Param;

impl Generator<'_> {
    /// Nearly a linear function of the ids, but for where it wraps, is clamped or is divided.
    pub fn id_arithmetic(&mut self, ty: Type, depth: u32) -> Value {
        use BinaryOp::*;
        let made = self.part(|g| {
            if depth == 0 {
                let query = g.pick(&[Query::GlobalId, Query::GlobalId, Query::LocalId]);
                let dimension = g.pick(&[0, 0, 0, 1, 2]).min(g.grid.range.dimensions - 1);
                return g.ask(query, dimension, ty);
            }
            let choice = g.rng.u32(..12);
            let inner = if choice == 0 { g.int_type() } else { ty };
            let x = g.id_arithmetic(inner, depth - 1);
            match choice {
                0 => {
                    let signed = g.rng.bool();
                    g.b().resize(x, ty, signed)
                }
                1 => {
                    let op = g.pick(&[UnaryOp::Abs, UnaryOp::Not]);
                    g.b().unary(op, x)
                }
                2 => {
                    let condition = g.id_comparison(x);
                    let other = g.id_arithmetic(ty, depth - 1);
                    g.b().select(condition, x, other)
                }
                3 => {
                    let op = g.pick(&[Add, Sub, Xor, Or, Smin]);
                    let y = g.id_arithmetic(ty, depth - 1);
                    g.b().binary(op, x, y)
                }
                4 => {
                    let op = g.pick(&[Shl, Lshr, Ashr]);
                    let count = g.rng.i64(1..8);
                    g.b().binary_imm(op, x, count)
                }
                5 | 6 => {
                    let op = g.pick(&[Sdiv, Udiv, Srem, Urem]);
                    let fixed = g.pick(&[2, 3, 4, 8, 16, 50, 64, -64]);
                    let width = g.param(Param::Width);
                    let narrow = ty.bits() == 8 || g.one_in(2);
                    let divisor =
                        if narrow { g.b().int(ty, fixed) } else { g.b().resize(width, ty, true) };
                    g.b().binary(op, x, divisor)
                }
                _ => {
                    let op = g.pick(&[
                        Add, Add, Add, Sub, Mul, And, And, Or, Xor, Smin, Smax, Umin, Umax,
                    ]);
                    let y = g.landmark(ty);
                    if g.one_in(4) { g.b().binary(op, y, x) } else { g.b().binary(op, x, y) }
                }
            }
        });
        made.unwrap_or_else(|| self.ask(Query::GlobalId, 0, ty))
    }

    /// A uniform value at or near which ids do something.
    fn landmark(&mut self, ty: Type) -> Value {
        let near = self.rng.i64(-20..20);
        let top = 1i64 << (ty.bits() - 1);
        let power = 1i64 << self.rng.u32(..9);
        let value = match self.rng.u32(..6) {
            0 => self.counter_or_zero(Spread::Varying).0,
            1 => self.pick(&[self.param(Param::Width), self.param(Param::Trips)]),
            _ => {
                let value = self.pick(&[
                    near,
                    near,
                    power,
                    power - 1,
                    -power,
                    top.wrapping_add(near),
                    -1,
                    3,
                ]);
                return self.b().int(ty, value);
            }
        };
        self.b().resize(value, ty, true)
    }

    /// A short loop whose counter, of any width, may wrap on its way to the bound.
    pub fn count_near_limits(&mut self) {
        use Comparison::*;
        let ty = self.int_type();
        let step = self.pick(&[1, 1, 2, 3, -1, -1, -4]);
        let start = if self.one_in(3) { self.id_arithmetic(ty, 1) } else { self.landmark(ty) };
        let trips = self.rng.i64(0..10);
        let mut bound = self.b().binary_imm(BinaryOp::Add, start, step * trips);
        let mut relation = self.pick(&[Slt, Ult, Ne]);
        // Such a loop may never end, which only constants can rule out.
        if let Some(first) = self.body.function.as_constant(start) {
            let loose = self.pick(&[Slt, Ult, Sle, Ule]);
            let last = ty.wrap(first.wrapping_add_signed(step * trips + self.rng.i64(-2..=2)));
            let goes_on = |turn: i64| {
                let counter = ty.wrap(first.wrapping_add_signed(step * turn));
                let (x, y) = if step > 0 { (counter, last) } else { (last, counter) };
                eval::compare(loose, ty, x, y)
            };
            if !(0..100).all(goes_on) {
                (relation, bound) = (loose, self.body.function.constant(ty, last));
            }
        }
        let [head, body, after] = [(); 3].map(|()| self.new_block());
        let counter = self.body.function.add_param(head, ty);
        self.b().jump(head, &[start]);
        self.body.block = head;
        let (x, y) = if step > 0 { (counter, bound) } else { (bound, counter) };
        let more = self.b().compare(relation, x, y);
        self.b().branch(more, body, after);
        self.body.block = body;
        let wide = self.int_type();
        let signed = self.rng.bool();
        let seen = self.b().resize(counter, wide, signed);
        let is_past = self.id_comparison(seen);
        let scaled = self.b().binary_imm(BinaryOp::Sdiv, seen, 4);
        let seen = self.b().select(is_past, seen, scaled);
        self.absorb(seen);
        let next = self.b().binary_imm(BinaryOp::Add, counter, step);
        self.b().jump(head, &[next]);
        self.body.block = after;
        self.absorb(counter);
    }

    pub fn id_comparison(&mut self, x: Value) -> Value {
        use Comparison::*;
        let ty = self.b().ty(x);
        let relation = self.pick(&[Slt, Slt, Sle, Ult, Ule, Eq, Ne]);
        let y = if self.one_in(5) { self.id_arithmetic(ty, 1) } else { self.landmark(ty) };
        if self.one_in(3) {
            self.b().compare(relation, y, x)
        } else {
            self.b().compare(relation, x, y)
        }
    }

    /// What C makes of arithmetic on bytes and shorts: widen, work, shift, clamp and narrow. The
    /// constants are those of an idiom, or just beside them.
    pub fn widened(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        use BinaryOp::*;
        let wide = ty
            .with_element(self.pick(&[Type::int(2 * ty.bits()), Type::int(32.max(2 * ty.bits()))]));
        let signed = self.rng.bool();
        let operand = |g: &mut Self| {
            let x = g.expression(ty, spread, depth.min(1));
            let signed = signed ^ g.one_in(10);
            g.b().resize(x, wide.element(), signed)
        };
        let mut x = operand(self);
        for _ in 0..self.pick(&[1, 1, 1, 2, 3]) {
            let op = self.pick(&[Add, Add, Sub, Sub, Mul, Smin, Umax]);
            let y = operand(self);
            x = self.b().binary(op, x, y);
        }
        let bits = i64::from(ty.bits());
        let (low, high) =
            if signed { (-1 << (bits - 1), (1 << (bits - 1)) - 1) } else { (0, (1 << bits) - 1) };
        let scale = self.pick(&[
            (Ashr, 1),
            (Lshr, 1),
            (Ashr, bits),
            (Lshr, bits),
            (Sdiv, 2),
            (Sdiv, 9),
            (Udiv, 255),
        ]);
        if self.one_in(5) {
            x = self.b().unary(UnaryOp::Abs, x);
        }
        for (chances, (op, constant)) in
            [(4, (Add, 1)), (2, scale), (2, (Smax, low)), (2, (Smin, high))]
        {
            if self.one_in(chances) {
                let constant = constant + i64::from(self.one_in(12));
                x = self.b().binary_imm(op, x, constant);
            }
        }
        self.b().cast(CastOp::Trunc, x, ty)
    }
}
