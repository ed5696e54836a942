//! Operations on floats. No driver may fuse or regroup them.

use manylane_ir::{BinaryOp, CastOp, Type, UnaryOp, eval};
use manylane_target::VulkanFeatures as Has;
use spirv::{Capability, Decoration, ExecutionMode, GlslStd450Op as Glsl, Op as Spv};

use super::writer::ids;
use super::{Emitter, Val, held, unsupported};
use crate::Result;

impl Emitter<'_> {
    /// Asks for IEEE 754's behaviour, as far as the device offers it.
    pub fn ask_for_float_controls(&mut self) {
        let controls = [
            (Capability::DenormPreserve, ExecutionMode::DenormPreserve),
            (Capability::SignedZeroInfNanPreserve, ExecutionMode::SignedZeroInfNanPreserve),
            (Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE),
        ];
        for (bits, offers) in [
            (16, [Has::KEEP_DENORMALS_16, Has::KEEP_SPECIALS_16, Has::ROUND_TO_EVEN_16]),
            (32, [Has::KEEP_DENORMALS_32, Has::KEEP_SPECIALS_32, Has::ROUND_TO_EVEN_32]),
            (64, [Has::KEEP_DENORMALS_64, Has::KEEP_SPECIALS_64, Has::ROUND_TO_EVEN_64]),
        ] {
            for ((capability, mode), offer) in controls.into_iter().zip(offers) {
                if self.profile.has(offer) {
                    self.writer.require(capability);
                    self.writer.execution_mode(mode, &[bits]);
                }
            }
        }
    }

    fn precise(&mut self, result: Val) -> Val {
        self.writer.decorate(result.id, Decoration::NoContraction, None);
        result
    }

    fn reciprocal(&mut self, x: Val) -> Val {
        let one = self.int(x.ty, eval::float_to_bits(x.ty, 1.0));
        self.apply(Spv::FDiv, one, x)
    }

    /// `x` with the bits of `mask` taken from `y`.
    fn with_bits(&mut self, x: Val, y: Val, mask: u64) -> Val {
        let [kept, taken] = [(x, !mask), (y, mask)].map(|(it, mask)| {
            let bits = self.bitcast(it, Type::int(it.ty.bits()));
            self.apply_imm(Spv::BitwiseAnd, bits, mask)
        });
        let bits = self.apply(Spv::BitwiseOr, kept, taken);
        self.bitcast(bits, x.ty)
    }

    pub fn float_unary(&mut self, op: UnaryOp, x: Val) -> Val {
        let function = match op {
            UnaryOp::Fneg => return self.op(Spv::FNegate, x.ty, &[x.id]),
            UnaryOp::RecipEstimate => return self.reciprocal(x),
            UnaryOp::Fabs => Glsl::FAbs,
            UnaryOp::Sqrt => Glsl::Sqrt,
            UnaryOp::Floor => Glsl::Floor,
            UnaryOp::Ceil => Glsl::Ceil,
            UnaryOp::RoundToZero => Glsl::Trunc,
            UnaryOp::RoundEven => Glsl::RoundEven,
            UnaryOp::RsqrtEstimate => Glsl::InverseSqrt,
            _ => unreachable!("`{op}` is not for floats"),
        };
        let result = self.library(function, &[x]);
        self.precise(result)
    }

    /// `constants` are the bits of the operands, where those are known.
    pub fn float_binary(
        &mut self,
        op: BinaryOp,
        x: Val,
        y: Val,
        constants: [Option<u64>; 2],
    ) -> Val {
        let sign = 1 << (x.ty.bits() - 1);
        let result = match op {
            BinaryOp::Fadd => self.apply(Spv::FAdd, x, y),
            BinaryOp::Fsub => self.apply(Spv::FSub, x, y),
            BinaryOp::Fmul => self.apply(Spv::FMul, x, y),
            BinaryOp::Fdiv => self.apply(Spv::FDiv, x, y),
            BinaryOp::CopySign => return self.with_bits(x, y, sign),
            BinaryOp::Fmin | BinaryOp::Fmax => {
                let function = if op == BinaryOp::Fmin { Glsl::NMin } else { Glsl::NMax };
                let extreme = self.library(function, &[x, y]);
                let extreme = self.precise(extreme);
                // Of two zeros, Vulkan may give either.
                if constants.into_iter().flatten().any(|bits| bits & !sign != 0) {
                    return extreme;
                }
                let are_equal = self.test(Spv::FOrdEqual, x, y);
                return self.select(are_equal, x, extreme);
            }
            _ => unreachable!("`{op}` is not for floats"),
        };
        self.precise(result)
    }

    pub fn fma(&mut self, args: &[Val]) -> Val {
        let result = self.library(Glsl::Fma, args);
        self.precise(result)
    }

    pub fn float_cast(&mut self, op: CastOp, x: Val, ty: Type) -> Val {
        let is_signed = matches!(op, CastOp::FloatToSigned | CastOp::SignedToFloat);
        // Each step is to a type of exactly this width.
        let mut through = |steps: [(Spv, Type); 3]| {
            let id = steps.into_iter().fold(x.id, |id, (op, ty)| {
                let ty = self.writer.exact_type(ty);
                self.writer.result(op, ty, ids(&[id]))
            });
            Val { id, ty }
        };
        match op {
            CastOp::FloatResize if ty == Type::F16 => {
                through([(Spv::FConvert, ty), (Spv::Bitcast, Type::I16), (Spv::UConvert, held(ty))])
            }
            CastOp::FloatResize if x.ty == Type::F16 => {
                through([(Spv::UConvert, Type::I16), (Spv::Bitcast, x.ty), (Spv::FConvert, ty)])
            }
            CastOp::FloatResize => {
                let resized = self.op(Spv::FConvert, ty, &[x.id]);
                self.precise(resized)
            }
            CastOp::FloatToSigned | CastOp::FloatToUnsigned => {
                let op = if is_signed { Spv::ConvertFToS } else { Spv::ConvertFToU };
                let whole = self.op(op, held(ty), &[x.id]);
                self.truncated(whole, ty)
            }
            _ => {
                let x = self.extended(x, is_signed);
                self.op(if is_signed { Spv::ConvertSToF } else { Spv::ConvertUToF }, ty, &[x.id])
            }
        }
    }

    /// An instruction that the built-in library names, as accurate as the device makes it.
    pub fn estimate(&mut self, name: &str, args: &[Val]) -> Result<Val> {
        let function = match name {
            "pure.recip" => return Ok(self.reciprocal(args[0])),
            "pure.rsqrt" => Glsl::InverseSqrt,
            "pure.sqrt" => Glsl::Sqrt,
            "pure.exp2" => Glsl::Exp2,
            "pure.log2" => Glsl::Log2,
            "pure.sin" => Glsl::Sin,
            "pure.cos" => Glsl::Cos,
            _ => return unsupported(format!("`{name}`")),
        };
        Ok(self.library(function, args))
    }
}
