//! Arithmetic, comparisons and conversions.

use manylane_ir::{self as ir, BinaryOp, CastOp, Comparison, UnaryOp, Value};
use spirv::Op;

use super::library::{number, rounding_suffix};
use super::{Body, Expression, Operand, Translated};
use crate::binary::Id;
use crate::{Result, ensure};

fn binary(op: Op) -> Option<BinaryOp> {
    Some(match op {
        Op::IAdd => BinaryOp::Add,
        Op::ISub => BinaryOp::Sub,
        Op::IMul => BinaryOp::Mul,
        Op::SDiv => BinaryOp::Sdiv,
        Op::UDiv => BinaryOp::Udiv,
        Op::SRem => BinaryOp::Srem,
        Op::UMod => BinaryOp::Urem,
        Op::FAdd => BinaryOp::Fadd,
        Op::FSub => BinaryOp::Fsub,
        Op::FMul => BinaryOp::Fmul,
        Op::FDiv => BinaryOp::Fdiv,
        Op::BitwiseAnd | Op::LogicalAnd => BinaryOp::And,
        Op::BitwiseOr | Op::LogicalOr => BinaryOp::Or,
        Op::BitwiseXor | Op::LogicalNotEqual => BinaryOp::Xor,
        _ => return None,
    })
}

fn shift(op: Op) -> Option<BinaryOp> {
    Some(match op {
        Op::ShiftLeftLogical => BinaryOp::Shl,
        Op::ShiftRightLogical => BinaryOp::Lshr,
        Op::ShiftRightArithmetic => BinaryOp::Ashr,
        _ => return None,
    })
}

/// A comparison of SPIR-V, in terms of the fewer that the IR has.
struct Test {
    comparison: Comparison,
    swapped: bool,
    negated: bool,
}

fn comparison(op: Op) -> Option<Test> {
    use Comparison::*;
    let plain = |comparison| Test { comparison, swapped: false, negated: false };
    let swapped = |comparison| Test { swapped: true, ..plain(comparison) };
    let not = |test| Test { negated: true, ..test };
    Some(match op {
        Op::IEqual | Op::LogicalEqual | Op::PtrEqual => plain(Eq),
        Op::INotEqual | Op::PtrNotEqual => plain(Ne),
        Op::SLessThan => plain(Slt),
        Op::SLessThanEqual => plain(Sle),
        Op::SGreaterThan => swapped(Slt),
        Op::SGreaterThanEqual => swapped(Sle),
        Op::ULessThan => plain(Ult),
        Op::ULessThanEqual => plain(Ule),
        Op::UGreaterThan => swapped(Ult),
        Op::UGreaterThanEqual => swapped(Ule),
        Op::FOrdEqual => plain(Feq),
        Op::FUnordNotEqual => plain(Fne),
        Op::FOrdLessThan => plain(Flt),
        Op::FOrdLessThanEqual => plain(Fle),
        Op::FOrdGreaterThan => swapped(Flt),
        Op::FOrdGreaterThanEqual => swapped(Fle),
        Op::FUnordLessThan => not(swapped(Fle)),
        Op::FUnordLessThanEqual => not(swapped(Flt)),
        Op::FUnordGreaterThan => not(plain(Fle)),
        Op::FUnordGreaterThanEqual => not(plain(Flt)),
        _ => return None,
    })
}

/// The relational built-in that answers, and whether its result is negated.
fn relation(op: Op) -> Option<(&'static str, bool)> {
    Some(match op {
        Op::IsNan => ("isnan", false),
        Op::IsInf => ("isinf", false),
        Op::IsFinite => ("isfinite", false),
        Op::IsNormal => ("isnormal", false),
        Op::SignBitSet => ("signbit", false),
        Op::Ordered => ("isordered", false),
        Op::Unordered => ("isunordered", false),
        Op::LessOrGreater | Op::FOrdNotEqual => ("islessgreater", false),
        Op::FUnordEqual => ("islessgreater", true),
        _ => return None,
    })
}

/// Whether the source and the result of a conversion are signed.
struct Signs {
    from_signed: bool,
    to_signed: bool,
}

fn conversion(op: Op) -> Option<Signs> {
    let (from_signed, to_signed) = match op {
        Op::SConvert | Op::FConvert | Op::ConvertFToS | Op::ConvertSToF => (true, true),
        Op::UConvert | Op::ConvertFToU | Op::ConvertUToF => (false, false),
        Op::SatConvertSToU => (true, false),
        Op::SatConvertUToS => (false, true),
        _ => return None,
    };
    Some(Signs { from_signed, to_signed })
}

impl Body<'_, '_> {
    pub(super) fn arithmetic(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, operands, .. } = *expression;
        Ok(Some(match (op, operands) {
            (_, &[x, y]) if let Some(op) = binary(op) => {
                let x = self.value(x)?;
                let y = self.value(y)?;
                self.build().binary(op, x, y)
            }
            (_, &[x, count]) if let Some(op) = shift(op) => {
                let x = self.value(x)?;
                let count = self.integer(count, ty.ir, false)?;
                self.build().binary(op, x, count)
            }
            (_, &[x, y]) if let Some(Test { comparison, swapped, negated }) = comparison(op) => {
                let (x, y) = if swapped { (y, x) } else { (x, y) };
                let x = self.value(x)?;
                let y = self.value(y)?;
                let holds = self.build().compare(comparison, x, y);
                if negated { self.build().unary(UnaryOp::Not, holds) } else { holds }
            }
            _ if let Some((name, negated)) = relation(op) => {
                let answer = self.call_with_ids(name, operands, true)?;
                self.build().compare_imm(
                    if negated { Comparison::Eq } else { Comparison::Ne },
                    answer,
                    0,
                )
            }
            (_, &[x]) if let Some(signs) = conversion(op) => self.convert(expression, x, signs)?,
            (Op::Not | Op::LogicalNot | Op::FNegate, &[x]) => {
                let x = self.value(x)?;
                self.build().unary(if op == Op::FNegate { UnaryOp::Fneg } else { UnaryOp::Not }, x)
            }
            (Op::SNegate, &[x]) => {
                let zero = self.function.constant(ty.ir, 0);
                let x = self.value(x)?;
                self.build().binary(BinaryOp::Sub, zero, x)
            }
            (Op::BitCount, &[x]) => {
                let x = self.value(x)?;
                let count = self.build().unary(UnaryOp::Popcount, x);
                self.resize(count, ty.ir, false)?
            }
            (Op::Any | Op::All, &[x]) => {
                let mut x = self.value(x)?;
                // SPIR-V wants booleans here, but clang 22 passes the integers of OpenCL C's `any`
                // and `all` as they are. Their sign bits are what counts.
                if self.function.ty(x).is_int() {
                    x = self.build().compare_imm(Comparison::Slt, x, 0);
                }
                if !self.function.ty(x).is_vector() {
                    return Ok(Some(x));
                }
                let op = if op == Op::Any { BinaryOp::Or } else { BinaryOp::And };
                self.build().emit(ir::Op::Reduce(op), ty.ir, &[x])
            }
            (Op::VectorTimesScalar, &[vector, scalar]) => {
                let vector = self.value(vector)?;
                let scalar = self.value(scalar)?;
                let spread = self.build().emit(ir::Op::Splat, ty.ir, &[scalar]);
                self.build().binary(BinaryOp::Fmul, vector, spread)
            }
            (Op::Dot, &[x, y]) => self.dot(x, y)?,
            (Op::FRem, _) => self.call_with_ids("fmod", operands, true)?,
            (Op::SMod | Op::FMod, &[x, y]) => self.modulo(x, y, op == Op::FMod)?,
            (Op::IAddCarry | Op::ISubBorrow | Op::UMulExtended | Op::SMulExtended, &[x, y]) => {
                self.two_halves(expression, x, y)?
            }
            (Op::BitReverse, _) => self.call_with_ids("bit_reverse", operands, false)?,
            (Op::BitFieldInsert, _) => self.call_with_ids("bitfield_insert", operands, false)?,
            (Op::BitFieldSExtract, _) => {
                self.call_with_ids("bitfield_extract_signed", operands, false)?
            }
            (Op::BitFieldUExtract, _) => {
                self.call_with_ids("bitfield_extract_unsigned", operands, false)?
            }
            (Op::SDot | Op::UDot | Op::SUDot, &[x, y, ..]) => self.integer_dot(op, ty.ir, x, y)?,
            (Op::SDotAccSat | Op::UDotAccSat | Op::SUDotAccSat, &[x, y, sum, ..]) => {
                let product = self.integer_dot(op, ty.ir, x, y)?;
                let sum = self.value(sum)?;
                let add = if op == Op::UDotAccSat { BinaryOp::UaddSat } else { BinaryOp::SaddSat };
                self.build().binary(add, product, sum)
            }
            _ => return Ok(None),
        }))
    }

    fn convert(
        &mut self,
        expression: &Expression,
        x: Id,
        Signs { from_signed, to_signed }: Signs,
    ) -> Result<Value> {
        let decorations = self.translator.annotations.of(expression.id);
        let to = expression.ty.ir;
        let saturated = to.is_int() && (decorations.saturated || from_signed != to_signed);
        if saturated || decorations.rounding.is_some() {
            let rounding = decorations.rounding.map_or(Ok(""), rounding_suffix)?;
            let name = format!(
                "convert_{}{}{rounding}",
                number(to, to_signed)?,
                if saturated { "_sat" } else { "" }
            );
            return self.call_with_ids(&name, &[x], from_signed);
        }
        let x = self.value(x)?;
        let cast = match expression.op {
            Op::FConvert if self.function.ty(x) == to => return Ok(x),
            Op::FConvert => CastOp::FloatResize,
            Op::ConvertFToS => CastOp::FloatToSigned,
            Op::ConvertFToU => CastOp::FloatToUnsigned,
            Op::ConvertSToF => CastOp::SignedToFloat,
            Op::ConvertUToF => CastOp::UnsignedToFloat,
            _ => return self.resize(x, to, from_signed),
        };
        Ok(self.build().cast(cast, x, to))
    }

    /// The remainder that has the sign of the divisor.
    fn modulo(&mut self, x: Id, y: Id, float: bool) -> Result<Value> {
        let dividend = self.value(x)?;
        let divisor = self.value(y)?;
        let (rest, less, differs, add) = match float {
            true => (
                self.call_with_ids("fmod", &[x, y], true)?,
                Comparison::Flt,
                Comparison::Fne,
                BinaryOp::Fadd,
            ),
            false => (
                self.build().binary(BinaryOp::Srem, dividend, divisor),
                Comparison::Slt,
                Comparison::Ne,
                BinaryOp::Add,
            ),
        };
        let mut build = self.build();
        let negative = [rest, divisor].map(|value| build.compare_imm(less, value, 0));
        let opposite = build.binary(BinaryOp::Xor, negative[0], negative[1]);
        let nonzero = build.compare_imm(differs, rest, 0);
        let wrong = build.binary(BinaryOp::And, opposite, nonzero);
        let moved = build.binary(add, rest, divisor);
        let result = build.select(wrong, moved, rest);
        Ok(if float { build.binary(BinaryOp::CopySign, result, divisor) } else { result })
    }

    fn dot(&mut self, x: Id, y: Id) -> Result<Value> {
        let a = self.value(x)?;
        let b = self.value(y)?;
        let lanes = self.function.ty(a).lanes;
        if lanes <= 4 {
            return self.call_with_ids("dot", &[x, y], true);
        }
        let mut build = self.build();
        let products = build.binary(BinaryOp::Fmul, a, b);
        let first = build.extract(products, 0);
        Ok((1..lanes).fold(first, |sum, lane| {
            let product = build.extract(products, lane);
            build.binary(BinaryOp::Fadd, sum, product)
        }))
    }

    fn integer_dot(&mut self, op: Op, ty: ir::Type, x: Id, y: Id) -> Result<Value> {
        let mut widen = |id, signed| {
            let mut value = self.value(id)?;
            if self.function.ty(value) == ir::Type::I32 {
                value = self.reinterpret(value, ir::Type::I8.with_lanes(4))?;
            }
            self.resize(value, ty, signed)
        };
        let x = widen(x, !matches!(op, Op::UDot | Op::UDotAccSat))?;
        let y = widen(y, matches!(op, Op::SDot | Op::SDotAccSat))?;
        let products = self.build().binary(BinaryOp::Mul, x, y);
        Ok(self.build().emit(ir::Op::Reduce(BinaryOp::Add), ty, &[products]))
    }

    /// A struct of the low half of a result and the high half, carry or borrow.
    fn two_halves(&mut self, expression: &Expression, x: Id, y: Id) -> Result<Value> {
        let Operand { value: x, ty } = self.operand(x)?;
        let y = self.value(y)?;
        ensure!(ty.ir.is_int(), "expected integers");
        let mut build = self.build();
        let low = build.binary(
            match expression.op {
                Op::IAddCarry => BinaryOp::Add,
                Op::ISubBorrow => BinaryOp::Sub,
                _ => BinaryOp::Mul,
            },
            x,
            y,
        );
        let high = match expression.op {
            Op::UMulExtended => build.binary(BinaryOp::UmulHigh, x, y),
            Op::SMulExtended => build.binary(BinaryOp::SmulHigh, x, y),
            op => {
                let carried =
                    build.compare(Comparison::Ult, if op == Op::IAddCarry { low } else { x }, y);
                build.cast(CastOp::Zext, carried, ty.ir)
            }
        };
        self.construct(&expression.ty, &[low, high].map(|value| Operand { value, ty: ty.clone() }))
    }
}
