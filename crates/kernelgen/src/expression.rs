//! Values, each kept clear of the cases that the IR leaves unspecified.

use manylane_ir::{BinaryOp, CastOp, Comparison, Op, Query, Type, UnaryOp, Value};
use strum::IntoEnumIterator;

use crate::Features;
use crate::generator::{Generator, Spread};
use crate::kernel::Param;

/// Makes a value of a type and spread, from operands of a depth.
type Form<'a> = fn(&mut Generator<'a>, Type, Spread, u32) -> Value;

impl<'a> Generator<'a> {
    /// An integer or float value that varies no more than `spread`.
    pub fn expression(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let made = self.part(|g| {
            let vectors = g.with(Features::VECTORS, if ty.is_vector() { 4 } else { 1 });
            let forms: [(u32, Form<'a>); 9] = [
                (4, |g, ty, spread, _| g.leaf(ty, spread)),
                (9, Generator::binary),
                (2, Generator::unary),
                (2, Generator::selection),
                (3, Generator::conversion),
                (1, Generator::gathered),
                (
                    4 * u32::from(ty.is_int() && ty.bits() < 32)
                        + u32::from(ty.element() == Type::I32),
                    Generator::widened,
                ),
                (vectors, Generator::lane_motion),
                (g.with(Features::FMA, 2 * u32::from(ty.is_float())), Generator::fused),
            ];
            let form = if depth == 0 { forms[0].1 } else { g.weigh(&forms) };
            form(g, ty, spread, depth.saturating_sub(1))
        });
        made.unwrap_or_else(|| self.literal_one(ty))
    }

    /// An operand, which is now and then uniform where it need not be.
    fn operand(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let spread = if self.one_in(5) { Spread::Uniform } else { spread };
        self.expression(ty, spread, depth)
    }

    pub fn literal_one(&mut self, ty: Type) -> Value {
        if ty.is_float() { self.b().float(ty, 1.0) } else { self.b().int(ty, 1) }
    }

    fn literal(&mut self, ty: Type) -> Value {
        let lane = |g: &mut Self| {
            if ty.is_float() {
                let value = g.pick(&[0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 0.1, 3.25, -7.0, 255.0]);
                return manylane_ir::eval::float_to_bits(ty, value);
            }
            let top = 1u64 << (ty.bits() - 1);
            let any = g.rng.u64(..);
            let small = g.rng.u64(..40);
            g.pick(&[0, 1, 2, 3, 8, 255, u64::MAX, top, top - 1, any, small, small, small])
        };
        let distinct = if self.one_in(2) { ty.lanes } else { 1 };
        let lanes: Vec<u64> = (0..distinct).map(|_| lane(self)).collect();
        let lanes: Vec<u64> = lanes.into_iter().cycle().take(ty.lanes.into()).collect();
        self.body.function.constant_lanes(ty, &lanes)
    }

    fn leaf(&mut self, ty: Type, spread: Spread) -> Value {
        let variable =
            self.pick_variable(|variable| variable.spread <= spread && variable.ty == ty);
        let other = self.pick_variable(|variable| variable.spread <= spread);
        let shared = self.has(Features::BARRIERS);
        let value = match (self.rng.u32(..12), variable.or(other)) {
            (0..6, Some(index)) => self.read_variable(index, spread),
            (6, _) if shared => self.load_shared(spread),
            (7, _) if spread == Spread::Varying => self.load_cell(),
            (8, _) => self.counter_or_zero(spread).0,
            (9, _) => self.literal(ty),
            (10, _) if spread == Spread::Varying => {
                let ty = self.int_type();
                let depth = self.rng.u32(1..4);
                self.id_arithmetic(ty, depth)
            }
            _ => self.source(ty, spread),
        };
        self.convert(value, ty)
    }

    /// A value that depends on no variable and on no memory that changes.
    pub fn source(&mut self, ty: Type, spread: Spread) -> Value {
        let value = match self.rng.u32(..10) {
            0..3 => self.query(spread),
            3 => self.param(Param::Extra),
            4 if self.has(Features::CONSTANTS) => self.load_constant(spread),
            _ => self.load_input(ty, spread),
        };
        self.convert(value, ty)
    }

    fn query(&mut self, spread: Spread) -> Value {
        use Query::*;
        let uniform = [GroupId, GlobalSize, LocalSize, EnqueuedLocalSize, GroupCount, GlobalOffset];
        let query = match spread {
            Spread::Uniform if self.one_in(8) => {
                return self.b().emit(Op::Query(Dimensions, 0), Type::I32, &[]);
            }
            Spread::Uniform => self.pick(&uniform),
            Spread::Varying => self.pick(&[GlobalId, GlobalId, LocalId]),
        };
        let dimension = self.pick(&[0, 0, 0, 1, 1, 2]);
        self.ask(query, dimension, self.grid.index_type)
    }

    fn binary(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        use BinaryOp::*;
        let all: Vec<BinaryOp> =
            BinaryOp::iter().filter(|op| op.is_float() == ty.is_float()).collect();
        let op = match (self.one_in(2), ty.is_float()) {
            (true, _) => self.pick(&all),
            (false, true) => self.pick(&[Fadd, Fsub, Fmul]),
            (false, false) => self.pick(&[Add, Add, Sub, Mul, And, Xor, Shl, Lshr, Ashr]),
        };
        let x = self.operand(ty, spread, depth);
        let y = if self.one_in(3) { self.literal(ty) } else { self.operand(ty, spread, depth) };
        let y = match op {
            CopySign => self.without_nan(y),
            _ => y,
        };
        self.b().binary(op, x, y)
    }

    fn unary(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        use UnaryOp::*;
        let op = match ty.is_float() {
            true => self.pick(&[Fneg, Fabs, Sqrt, Floor, Ceil, RoundToZero, RoundEven]),
            false => self.pick(&[Not, Abs, Clz, Ctz, Popcount]),
        };
        let x = self.expression(ty, spread, depth);
        self.b().unary(op, x)
    }

    fn fused(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let [x, y, z] = [(); 3].map(|()| self.operand(ty, spread, depth));
        self.b().fma(x, y, z)
    }

    fn selection(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let lanes = self.pick(&[1, ty.lanes]);
        let condition = self.comparison(lanes, spread, depth);
        if ty.is_int() && lanes == ty.lanes && self.one_in(4) {
            let signed = self.rng.bool();
            return self.b().resize(condition, ty.element(), signed);
        }
        let [x, y] = [(); 2].map(|()| self.operand(ty, spread, depth));
        self.b().select(condition, x, y)
    }

    fn comparison(&mut self, lanes: u16, spread: Spread, depth: u32) -> Value {
        use Comparison::*;
        let ty = self.scalar_type().with_lanes(lanes);
        let relation = match ty.is_float() {
            true => self.pick(&[Flt, Flt, Fle, Feq, Fne]),
            false => self.pick(&[Slt, Slt, Sle, Ult, Ule, Eq, Ne]),
        };
        let x = self.expression(ty, spread, depth);
        let y = self.operand(ty, spread, depth);
        self.b().compare(relation, x, y)
    }

    /// A boolean that is seldom the same every time.
    pub fn condition(&mut self, spread: Spread) -> Value {
        let made = self.part(|g| match g.rng.u32(..10) {
            0..3 => {
                let bits = g.below(4, spread);
                let relation = g.pick(&[Comparison::Eq, Comparison::Ne, Comparison::Ule]);
                g.b().compare_imm(relation, bits, 1)
            }
            3..5 if spread == Spread::Varying => g.edge_test(),
            7 | 8 if spread == Spread::Varying => {
                let ty = g.int_type();
                let depth = g.rng.u32(..3);
                let x = g.id_arithmetic(ty, depth);
                g.id_comparison(x)
            }
            5 => {
                let op = g.pick(&[BinaryOp::And, BinaryOp::Or, BinaryOp::Xor]);
                let other = spread.min(g.any_spread());
                let x = g.condition(spread);
                let y = g.condition(other);
                let y = if g.one_in(3) { g.b().unary(UnaryOp::Not, y) } else { y };
                g.b().binary(op, x, y)
            }
            6 if g.has(Features::VECTORS) => {
                let lanes = g.vector_lanes();
                let op = g.pick(&[BinaryOp::And, BinaryOp::Or]);
                let each = g.comparison(lanes, spread, 0);
                g.b().emit(Op::Reduce(op), Type::BOOL, &[each])
            }
            _ => g.comparison(1, spread, 1),
        });
        made.unwrap_or_else(|| self.b().int(Type::BOOL, 1))
    }

    /// An `i32` from 0 up to `limit`.
    pub fn below(&mut self, limit: u64, spread: Spread) -> Value {
        let x = self.expression(Type::I32, spread, 1);
        match limit.is_power_of_two() {
            true => self.b().binary_imm(BinaryOp::And, x, limit as i64 - 1),
            false => self.b().binary_imm(BinaryOp::Urem, x, limit as i64),
        }
    }

    fn conversion(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let element = self.scalar_type();
        let lanes = (ty.bytes(64) / element.bytes(64)) as u16;
        let whole = element.with_lanes(lanes);
        let allowed =
            lanes == 1 || (self.has(Features::VECTORS) && matches!(lanes, 2 | 4 | 8 | 16));
        if self.one_in(3) && allowed && whole.bytes(64) == ty.bytes(64) && whole != ty {
            let x = self.expression(whole, spread, depth);
            let x = self.without_nan(x);
            return self.b().cast(CastOp::Bitcast, x, ty);
        }
        let x = self.expression(ty.with_element(element), spread, depth);
        self.convert(x, ty)
    }

    /// Turns any number into one of another type.
    pub fn convert(&mut self, x: Value, to: Type) -> Value {
        use CastOp::*;
        let x = self.with_lanes(x, to.lanes);
        let from = self.b().ty(x);
        let signed = self.rng.bool();
        let op = match (from.is_float(), to.is_float()) {
            _ if from == to => return x,
            (true, true) => FloatResize,
            (false, true) => self.pick(&[SignedToFloat, UnsignedToFloat]),
            (true, false) => {
                let top = if from.bits() == 16 { 2047.0 } else { 4e18f64 };
                let top = top.min(2f64.powi(to.bits() as i32 - i32::from(signed)) * 0.99);
                let low = self.b().float(from, if signed { -top } else { 0.0 });
                let x = self.b().binary(BinaryOp::Fmax, x, low);
                let high = self.b().float(from, top);
                let x = self.b().binary(BinaryOp::Fmin, x, high);
                return self.b().cast(if signed { FloatToSigned } else { FloatToUnsigned }, x, to);
            }
            _ if to.bits() < from.bits() => {
                self.pick(&[Trunc, Trunc, Trunc, SatSigned, SatUnsigned, SatSignedToUnsigned])
            }
            _ => self.pick(&[Sext, Zext]),
        };
        self.b().cast(op, x, to)
    }

    fn with_lanes(&mut self, x: Value, lanes: u16) -> Value {
        match self.b().ty(x).lanes {
            from if from == lanes => x,
            1 => self.b().splat(x, lanes),
            from => {
                let picks: Vec<u16> = (0..lanes).map(|_| self.rng.u16(..from)).collect();
                self.b().shuffle(&[x], picks)
            }
        }
    }

    fn lane_motion(&mut self, ty: Type, spread: Spread, depth: u32) -> Value {
        let source = ty.with_lanes(self.vector_lanes());
        match (self.rng.u32(..4), ty.is_vector()) {
            (0, false) if ty.is_int() => {
                let ops: Vec<BinaryOp> =
                    BinaryOp::iter().filter(|op| op.is_associative()).collect();
                let op = self.pick(&ops);
                let x = self.expression(source, spread, depth);
                self.b().emit(Op::Reduce(op), ty, &[x])
            }
            (1, false) => {
                let x = self.operand(source, spread, depth);
                let lane = self.below(source.lanes.into(), spread);
                self.b().emit(Op::Extract, ty, &[x, lane])
            }
            (0, true) => {
                let first = self.rng.u16(1..ty.lanes);
                let parts = [first, ty.lanes - first]
                    .map(|lanes| self.operand(ty.with_lanes(lanes), spread, depth));
                self.b().concat(&parts)
            }
            (1, true) => {
                let vector = self.operand(ty, spread, depth);
                let x = self.operand(ty.element(), spread, depth);
                let any = self.below(ty.lanes.into(), spread);
                let fixed = self.rng.u16(..ty.lanes);
                match self.one_in(3) {
                    true => self.b().emit(Op::Insert, ty, &[vector, any, x]),
                    false => self.b().insert(vector, fixed, x),
                }
            }
            (2, true) if ty.lanes.is_power_of_two() => {
                let vector = self.operand(ty, spread, depth);
                let indices = self.operand(ty.with_element(Type::I32), spread, 0);
                self.b().emit(Op::Permute, ty, &[vector, indices])
            }
            _ => {
                let sources = [(); 2].map(|()| self.operand(source, spread, depth));
                let picks: Vec<u16> =
                    (0..ty.lanes).map(|_| self.rng.u16(..2 * source.lanes)).collect();
                self.b().shuffle(&sources, picks)
            }
        }
    }

    /// Replaces NaNs, whose bits are unspecified.
    pub fn without_nan(&mut self, x: Value) -> Value {
        let ty = self.b().ty(x);
        if !ty.is_float() {
            return x;
        }
        let is_number = self.b().compare(Comparison::Feq, x, x);
        let stand_in = self.b().float(ty, 1.5);
        self.b().select(is_number, x, stand_in)
    }

    /// An `i32` that depends on every bit of a number.
    pub fn digest(&mut self, x: Value) -> Value {
        let (mut x, ty) = (self.without_nan(x), self.b().ty(x));
        let bits = Type::int(ty.bits());
        if ty.is_float() {
            x = self.b().cast(CastOp::Bitcast, x, ty.with_element(bits));
        }
        if ty.is_vector() {
            x = self.b().emit(Op::Reduce(BinaryOp::Add), bits, &[x]);
        }
        if bits == Type::I64 {
            let high = self.b().binary_imm(BinaryOp::Lshr, x, 32);
            x = self.b().binary(BinaryOp::Add, x, high);
        }
        self.b().resize(x, Type::I32, false)
    }
}
