//! Pure operations.

use manylane_ir::{AddressSpace, BinaryOp, CastOp, Comparison, Type, UnaryOp, Value, eval};
use spirv::{Decoration, Op, OpenclStd100Op as Library};

use super::kernel::Emitter;
use super::writer::Id;
use super::{Result, unsupported};

impl Emitter<'_, '_> {
    pub fn unary(&mut self, op: UnaryOp, ty: Type, x: Id) -> Result<Id> {
        let function = match op {
            UnaryOp::Not if ty.is_bool() => return self.op(Op::LogicalNot, ty, &[x]),
            UnaryOp::Not => return self.op(Op::Not, ty, &[x]),
            UnaryOp::Fneg => return self.op(Op::FNegate, ty, &[x]),
            UnaryOp::RecipEstimate => {
                let one = self.writer.constant(ty, eval::float_to_bits(ty, 1.0))?;
                return self.op(Op::FDiv, ty, &[one, x]);
            }
            UnaryOp::Abs => Library::s_abs,
            UnaryOp::Clz => Library::clz,
            UnaryOp::Ctz => Library::ctz,
            UnaryOp::Popcount => Library::popcount,
            UnaryOp::Fabs => Library::fabs,
            UnaryOp::Sqrt => Library::sqrt,
            UnaryOp::Floor => Library::floor,
            UnaryOp::Ceil => Library::ceil,
            UnaryOp::RoundToZero => Library::trunc,
            UnaryOp::RoundEven => Library::rint,
            UnaryOp::RsqrtEstimate => Library::rsqrt,
        };
        self.library(function, ty, &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, ty: Type, x: Id, mut y: Id) -> Result<Id> {
        use BinaryOp::*;
        if matches!(op, Shl | Lshr | Ashr) {
            let mask = self.writer.constant(ty, (ty.bits() - 1).into())?;
            y = self.op(Op::BitwiseAnd, ty, &[y, mask])?;
        }
        let mut library = |function| self.library(function, ty, &[x, y]);
        let instruction = match op {
            And if ty.is_bool() => Op::LogicalAnd,
            Or if ty.is_bool() => Op::LogicalOr,
            Xor if ty.is_bool() => Op::LogicalNotEqual,
            Add => Op::IAdd,
            Sub => Op::ISub,
            Mul => Op::IMul,
            Sdiv => Op::SDiv,
            Udiv => Op::UDiv,
            Srem => Op::SRem,
            Urem => Op::UMod,
            And => Op::BitwiseAnd,
            Or => Op::BitwiseOr,
            Xor => Op::BitwiseXor,
            Shl => Op::ShiftLeftLogical,
            Lshr => Op::ShiftRightLogical,
            Ashr => Op::ShiftRightArithmetic,
            Fadd => Op::FAdd,
            Fsub => Op::FSub,
            Fmul => Op::FMul,
            Fdiv => Op::FDiv,
            RotateLeft => return library(Library::rotate),
            Smin => return library(Library::s_min),
            Smax => return library(Library::s_max),
            Umin => return library(Library::u_min),
            Umax => return library(Library::u_max),
            SaddSat => return library(Library::s_add_sat),
            UaddSat => return library(Library::u_add_sat),
            SsubSat => return library(Library::s_sub_sat),
            UsubSat => return library(Library::u_sub_sat),
            SmulHigh => return library(Library::s_mul_hi),
            UmulHigh => return library(Library::u_mul_hi),
            SavgDown => return library(Library::s_hadd),
            UavgDown => return library(Library::u_hadd),
            SavgUp => return library(Library::s_rhadd),
            UavgUp => return library(Library::u_rhadd),
            SabsDiff => return library(Library::s_abs_diff),
            UabsDiff => return library(Library::u_abs_diff),
            Fmin => return library(Library::fmin),
            Fmax => return library(Library::fmax),
            CopySign => return library(Library::copysign),
        };
        self.op(instruction, ty, &[x, y])
    }

    /// The divisor, or 1 where the division would trap. SPIR-V would leave the whole
    /// kernel undefined, though the optimizer may have taken the division from under its test.
    pub fn safe_divisor(&mut self, op: BinaryOp, dividend: Value, divisor: Value) -> Result<Id> {
        let ty = self.ty(divisor);
        let x = self.get(dividend)?;
        let y = self.get(divisor)?;
        if self.function.as_constant(divisor).is_some_and(|it| it != 0 && it != ty.wrap(!0)) {
            return Ok(y);
        }
        let truth = ty.with_element(Type::BOOL);
        let is = |this: &mut Self, value, bits| {
            let constant = this.writer.constant(ty, bits)?;
            this.compare(Comparison::Eq, ty, value, constant)
        };
        let mut traps = is(self, y, 0)?;
        if matches!(op, BinaryOp::Sdiv | BinaryOp::Srem) {
            let both = [is(self, x, 1 << (ty.bits() - 1))?, is(self, y, !0)?];
            let overflows = self.op(Op::LogicalAnd, truth, &both)?;
            traps = self.op(Op::LogicalOr, truth, &[traps, overflows])?;
        }
        let one = self.writer.constant(ty, 1)?;
        self.op(Op::Select, ty, &[traps, one, y])
    }

    /// The `result` of a division by its safe divisor, or what the IR gives for a divisor of 0.
    pub fn unless_divisor_is_zero(
        &mut self,
        op: BinaryOp,
        [x, y]: [Value; 2],
        result: Id,
    ) -> Result<Id> {
        let ty = self.ty(x);
        if self.function.as_constant(y).is_some_and(|divisor| divisor != 0) {
            return Ok(result);
        }
        let zero = self.writer.constant(ty, 0)?;
        let divisor = self.get(y)?;
        let is_zero = self.compare(Comparison::Eq, ty, divisor, zero)?;
        let instead =
            if matches!(op, BinaryOp::Sdiv | BinaryOp::Udiv) { zero } else { self.get(x)? };
        self.op(Op::Select, ty, &[is_zero, instead, result])
    }

    /// An index within a vector. SPIR-V leaves any other undefined.
    pub fn safe_lane(&mut self, vector: Type, index: Value) -> Result<Id> {
        let id = self.get(index)?;
        let last = u32::from(vector.lanes) - 1;
        if self.function.as_constant(index).is_some_and(|it| it <= last.into()) {
            return Ok(id);
        }
        let last = self.word(last)?;
        self.binary(BinaryOp::Umin, Type::I32, id, last)
    }

    pub fn compare(&mut self, comparison: Comparison, ty: Type, x: Id, y: Id) -> Result<Id> {
        let mut operands = [x, y];
        if ty.is_ptr() || ty.is_bool() {
            let op = if ty.is_ptr() { CastOp::PtrToInt } else { CastOp::Sext };
            for operand in &mut operands {
                *operand = self.cast(op, ty, ty.with_element(Type::I64), *operand)?;
            }
        }
        let instruction = match comparison {
            Comparison::Eq => Op::IEqual,
            Comparison::Ne => Op::INotEqual,
            Comparison::Slt => Op::SLessThan,
            Comparison::Sle => Op::SLessThanEqual,
            Comparison::Ult => Op::ULessThan,
            Comparison::Ule => Op::ULessThanEqual,
            Comparison::Feq => Op::FOrdEqual,
            Comparison::Fne => Op::FUnordNotEqual,
            Comparison::Flt => Op::FOrdLessThan,
            Comparison::Fle => Op::FOrdLessThanEqual,
        };
        self.op(instruction, ty.with_element(Type::BOOL), &operands)
    }

    pub fn cast(&mut self, op: CastOp, from: Type, to: Type, x: Id) -> Result<Id> {
        use AddressSpace::{Constant, Generic};
        let instruction = match op {
            _ if from == to => return Ok(x),
            CastOp::Sext | CastOp::Zext if from.is_bool() => {
                let truth = self.writer.constant(to, if op == CastOp::Sext { !0 } else { 1 })?;
                let zero = self.writer.constant(to, 0)?;
                return self.op(Op::Select, to, &[x, truth, zero]);
            }
            CastOp::Trunc | CastOp::Zext | CastOp::SatUnsigned => Op::UConvert,
            CastOp::Sext | CastOp::SatSigned => Op::SConvert,
            CastOp::SatSignedToUnsigned => Op::SatConvertSToU,
            CastOp::FloatResize => Op::FConvert,
            CastOp::FloatToSigned => Op::ConvertFToS,
            CastOp::FloatToUnsigned => Op::ConvertFToU,
            CastOp::SignedToFloat => Op::ConvertSToF,
            CastOp::UnsignedToFloat => Op::ConvertUToF,
            CastOp::Bitcast => Op::Bitcast,
            CastOp::PtrToInt => Op::ConvertPtrToU,
            CastOp::IntToPtr => Op::ConvertUToPtr,
            CastOp::Space => match (from.space(), to.space()) {
                (Some(Constant), _) | (_, Some(Constant)) => {
                    let address = self.op(Op::ConvertPtrToU, Type::I64, &[x])?;
                    return self.op(Op::ConvertUToPtr, to, &[address]);
                }
                (_, Some(Generic)) => Op::PtrCastToGeneric,
                _ => Op::GenericCastToPtr,
            },
        };
        let id = self.op(instruction, to, &[x])?;
        if matches!(op, CastOp::SatSigned | CastOp::SatUnsigned) {
            self.writer.decorate(id, Decoration::SaturatedConversion, &[]);
        }
        Ok(id)
    }

    pub fn splat(&mut self, ty: Type, scalar: Id) -> Result<Id> {
        let zero = self.writer.constant(ty, 0)?;
        let first = self.op(Op::CompositeInsert, ty, &[scalar, zero, 0])?;
        self.op(Op::VectorShuffle, ty, &[vec![first; 2], vec![0; ty.lanes.into()]].concat())
    }

    fn lanes(&mut self, ty: Type, x: Id) -> Result<Vec<Id>> {
        let extract = |lane: u16| self.op(Op::CompositeExtract, ty.element(), &[x, lane.into()]);
        if ty.is_vector() { (0..ty.lanes).map(extract).collect() } else { Ok(vec![x]) }
    }

    /// Goes lane by lane, since older drivers take `OpCompositeConstruct` for a constant.
    pub fn concat(&mut self, ty: Type, parts: &[Value]) -> Result<Id> {
        let mut vector = self.writer.constant(ty, 0)?;
        let mut position = 0;
        for &part in parts {
            let id = self.get(part)?;
            for lane in self.lanes(self.ty(part), id)? {
                vector = self.op(Op::CompositeInsert, ty, &[lane, vector, position])?;
                position += 1;
            }
        }
        Ok(vector)
    }

    pub fn permute(&mut self, ty: Type, vector: Id, indices: Id) -> Result<Id> {
        let from = ty.with_element(Type::I32);
        let to = ty.with_element(Type::int(ty.bits()));
        let indices = self.cast(CastOp::Zext, from, to, indices)?;
        self.library(Library::shuffle, ty, &[vector, indices])
    }

    pub fn reduce(&mut self, op: BinaryOp, ty: Type, vector: Id) -> Result<Id> {
        let lanes = self.lanes(ty, vector)?;
        lanes[1..].iter().try_fold(lanes[0], |total, &x| self.binary(op, ty.element(), total, x))
    }

    /// The OpenCL.std function of this name.
    pub fn math(&mut self, name: &str, ty: Type, args: &[Value]) -> Result<Id> {
        let mut functions = (0..).map_while(Library::from_u32);
        let Some(function) = functions.find(|function| format!("{function:?}") == name) else {
            return unsupported(format!("`{name}`"));
        };
        let output = if function == Library::sincos { ty } else { ty.with_element(Type::I32) };
        let operands = args.iter().map(|&arg| match self.ty(arg).is_ptr() {
            true => self.pointer_to(output, arg),
            false => self.get(arg),
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.library(function, ty, &operands)
    }
}
