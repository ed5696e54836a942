//! Images.

use manylane_ir::{self as ir, BinaryOp, Comparison, ImageField, ImageKind, Scalar, Value};
use spirv::{ImageOperands, Op};

use super::library::TypedValue;
use super::{Body, Expression, SampledImage, Translated};
use crate::binary::Id;
use crate::types::TypeKind;
use crate::{Result, ensure, error};

/// SPIR-V numbers channel orders and types from 0, and OpenCL from `CL_R` and `CL_SNORM_INT8`.
const FIRST_ORDER: i64 = 0x10b0;
const FIRST_TYPE: i64 = 0x10d0;
/// `CL_SIGNED_INT8`, which the 16-bit and 32-bit types follow.
const FIRST_SIGNED_TYPE: i64 = 0x10d7;

impl Body<'_, '_> {
    pub(super) fn image(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, operands, .. } = *expression;
        Ok(Some(match (op, operands) {
            (Op::Image, &[sampled]) => self.value(self.sampled_image(sampled)?.image)?,
            (Op::ImageRead, &[image, at, ref flags @ ..]) => {
                let arguments = [self.argument(image, true)?, self.coordinates(at)?];
                self.read(&arguments, ty.ir, flags)?
            }
            (Op::ImageSampleExplicitLod, &[sampled, at, ref flags @ ..]) => {
                let SampledImage { image, sampler } = self.sampled_image(sampled)?;
                let arguments = [
                    self.argument(image, true)?,
                    self.argument(sampler, true)?,
                    self.coordinates(at)?,
                ];
                self.read(&arguments, ty.ir, flags)?
            }
            (Op::ImageQueryOrder | Op::ImageQueryFormat, &[image]) => {
                let (field, first) = match op {
                    Op::ImageQueryOrder => (ImageField::ChannelOrder, FIRST_ORDER),
                    _ => (ImageField::ChannelType, FIRST_TYPE),
                };
                let image = self.value(image)?;
                let code = self.field(image, field);
                let number = self.build().binary_imm(BinaryOp::Sub, code, first);
                self.resize(number, ty.ir, false)?
            }
            (Op::ImageQuerySize | Op::ImageQuerySizeLod, &[image, ..]) => {
                use ImageField::*;
                let image = self.operand(image)?;
                let fields: &[_] = match image.ty.kind {
                    TypeKind::Image(ImageKind::Image1d | ImageKind::Image1dBuffer, _) => &[Width],
                    TypeKind::Image(ImageKind::Image1dArray, _) => &[Width, Depth],
                    TypeKind::Image(ImageKind::Image2d | ImageKind::Image2dDepth, _) => {
                        &[Width, Height]
                    }
                    TypeKind::Image(..) => &[Width, Height, Depth],
                    _ => return Err(error!("expected an image")),
                };
                let mut sizes: Vec<_> =
                    fields.iter().map(|&field| self.field(image.value, field)).collect();
                sizes.resize(ty.ir.lanes.into(), self.function.constant(ir::Type::I32, 0));
                let sizes = self.build().concat(&sizes);
                self.resize(sizes, ty.ir, false)?
            }
            _ => return Ok(None),
        }))
    }

    fn sampled_image(&self, id: Id) -> Result<SampledImage> {
        self.sampled_images.get(&id).copied().ok_or_else(|| error!("%{id} is not a sampled image"))
    }

    fn field(&mut self, image: Value, field: ImageField) -> Value {
        self.build().emit(ir::Op::Image(field), ir::Type::I32, &[image])
    }

    /// OpenCL C gives three coordinates as four.
    fn coordinates(&mut self, id: Id) -> Result<TypedValue> {
        let mut at = self.value(id)?;
        if self.function.ty(at).lanes == 3 {
            at = self.build().shuffle(&[at], [0, 1, 2, 2]);
        }
        self.number_argument(at, true)
    }

    /// Whether integer texels are signed. Where the instruction does not say, the format does.
    fn is_signed(&mut self, image: Value, flags: &[u32]) -> Value {
        let flags = ImageOperands::from_bits_retain(flags.first().copied().unwrap_or(0));
        if flags.intersects(ImageOperands::SIGN_EXTEND | ImageOperands::ZERO_EXTEND) {
            return self
                .function
                .constant(ir::Type::BOOL, flags.contains(ImageOperands::SIGN_EXTEND).into());
        }
        let code = self.field(image, ImageField::ChannelType);
        let index = self.build().binary_imm(BinaryOp::Sub, code, FIRST_SIGNED_TYPE);
        self.build().compare_imm(Comparison::Ult, index, 3)
    }

    fn read(&mut self, arguments: &[TypedValue], ty: ir::Type, flags: &[u32]) -> Result<Value> {
        let mut call = |suffix| self.call(&format!("read_image{suffix}"), arguments);
        match ty.scalar {
            // Clang gives a depth four lanes.
            Scalar::F32 => call("f").and_then(|texel| self.adapt(texel, ty, true)),
            Scalar::F16 => call("h"),
            _ => {
                let signed = call("i")?;
                let unsigned = call("ui")?;
                let condition = self.is_signed(arguments[0].value, flags);
                Ok(self.build().select(condition, signed, unsigned))
            }
        }
    }

    /// Translates an instruction if it writes an image, and says whether it did.
    pub(super) fn write_image(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        let (Op::ImageWrite, &[image, at, texel, ref flags @ ..]) = (op, operands) else {
            return Ok(false);
        };
        let image = self.argument(image, true)?;
        let at = self.coordinates(at)?;
        let texel = self.value(texel)?;
        let ty = self.function.ty(texel);
        ensure!(ty.lanes == 4 || ty == ir::Type::F32, "a texel has four lanes, or is a depth");
        if ty.is_float() {
            let name = if ty.scalar == Scalar::F16 { "write_imageh" } else { "write_imagef" };
            self.call(name, &[image, at, self.number_argument(texel, true)?])?;
            return Ok(true);
        }
        let condition = self.is_signed(image.value, flags);
        let [if_signed, if_unsigned, after] = [(); 3].map(|()| self.function.add_block());
        self.build().branch(condition, if_signed, if_unsigned);
        for (block, name, signed) in
            [(if_signed, "write_imagei", true), (if_unsigned, "write_imageui", false)]
        {
            self.block = block;
            self.call(name, &[image, at, self.number_argument(texel, signed)?])?;
            self.build().jump(after, &[]);
        }
        self.block = after;
        Ok(true)
    }
}
