//! Images and samplers, which SPIR-V keeps opaque.

use manylane_ir::abi::sampler;
use manylane_ir::{ImageAccess, ImageField, ImageKind, ParamKind, Type, Value};
use spirv::{AccessQualifier, Capability, Dim, ImageOperands, Op};

use super::kernel::Emitter;
use super::writer::Id;
use super::{Result, unsupported};

/// OpenCL's codes start here, and SPIR-V's at 0.
const FIRST_CHANNEL_ORDER: u32 = 0x10b0;
const FIRST_CHANNEL_TYPE: u32 = 0x10d0;

/// The dimensionality, and the number of coordinates with the layer's.
fn shape(kind: ImageKind) -> (Dim, u16) {
    match kind {
        ImageKind::Image1d => (Dim::Dim1D, 1),
        ImageKind::Image1dBuffer => (Dim::DimBuffer, 1),
        ImageKind::Image1dArray => (Dim::Dim1D, 2),
        ImageKind::Image2d | ImageKind::Image2dDepth => (Dim::Dim2D, 2),
        ImageKind::Image2dArray | ImageKind::Image2dArrayDepth => (Dim::Dim2D, 3),
        ImageKind::Image3d => (Dim::Dim3D, 3),
    }
}

impl Emitter<'_, '_> {
    /// Whether `value` is an image or sampler parameter.
    pub fn is_opaque(&self, value: Value) -> bool {
        matches!(self.function.param_kind(value), Some(ParamKind::Image(..) | ParamKind::Sampler))
    }

    pub fn reads_and_writes_an_image(&self) -> bool {
        let mut kinds = self.interface.params.iter().map(|param| param.kind);
        kinds.any(|kind| matches!(kind, ParamKind::Image(_, ImageAccess::ReadWrite)))
    }

    fn image(&self, value: Value) -> Result<(ImageKind, ImageAccess)> {
        match self.function.param_kind(value) {
            Some(ParamKind::Image(kind, access)) => Ok((kind, access)),
            _ => unsupported("an image that is chosen at run time"),
        }
    }

    pub fn image_type(&mut self, kind: ImageKind, access: ImageAccess) -> Result<Id> {
        if kind.is_depth() {
            return unsupported("a depth image");
        }
        let (dim, _) = shape(kind);
        self.writer.require(Capability::ImageBasic);
        match dim {
            Dim::Dim1D => self.writer.require(Capability::Sampled1D),
            Dim::DimBuffer => self.writer.require(Capability::SampledBuffer),
            _ => {}
        }
        let access = match access {
            ImageAccess::ReadOnly => AccessQualifier::ReadOnly,
            ImageAccess::WriteOnly => AccessQualifier::WriteOnly,
            ImageAccess::ReadWrite => {
                self.writer.require(Capability::ImageReadWrite);
                AccessQualifier::ReadWrite
            }
        };
        let is_array = matches!(kind, ImageKind::Image1dArray | ImageKind::Image2dArray);
        let void = self.writer.ty(Type::VOID)?;
        let operands = [void, dim as u32, 0, is_array.into(), 0, 0, 0, access as u32];
        Ok(self.writer.declare_type(Op::TypeImage, &operands))
    }

    pub fn sampler_type(&mut self) -> Id {
        self.writer.require(Capability::ImageBasic);
        self.writer.declare_type(Op::TypeSampler, &[])
    }

    fn sampler(&mut self, value: Value) -> Result<Id> {
        if self.is_opaque(value) {
            return self.get(value);
        }
        let Some(bits) = self.function.as_constant(value).map(|bits| bits as u32) else {
            return unsupported("a sampler that is chosen at run time");
        };
        // The addressing modes are in the same order in both.
        let addressing = bits >> 1 & 7;
        let is_linear = bits & sampler::FILTER_LINEAR != 0;
        let operands = [addressing, bits & sampler::NORMALIZED_COORDS, is_linear.into()];
        let ty = self.sampler_type();
        self.writer.require(Capability::LiteralSampler);
        Ok(self.writer.declare_constant(Op::ConstantSampler, ty, &operands))
    }

    pub fn image_query(&mut self, field: ImageField, image: Value) -> Result<Id> {
        let (dim, coordinates) = shape(self.image(image)?.0);
        let id = self.get(image)?;
        let mut code = |op, first| {
            let operands = [self.op(op, Type::I32, &[id])?, self.word(first)?];
            self.op(Op::IAdd, Type::I32, &operands)
        };
        let lane = match field {
            ImageField::ChannelOrder => return code(Op::ImageQueryOrder, FIRST_CHANNEL_ORDER),
            ImageField::ChannelType => return code(Op::ImageQueryFormat, FIRST_CHANNEL_TYPE),
            ImageField::Width => 0,
            ImageField::Height => 1,
            ImageField::Depth => coordinates - 1,
            _ => return unsupported(format!("an image's `{field}`")),
        };
        let ty = Type::I32.with_lanes(coordinates);
        let level = self.word(0)?;
        let size = match dim {
            Dim::DimBuffer => self.op(Op::ImageQuerySize, ty, &[id])?,
            _ => self.op(Op::ImageQuerySizeLod, ty, &[id, level])?,
        };
        if !ty.is_vector() {
            return Ok(size);
        }
        self.op(Op::CompositeExtract, Type::I32, &[size, lane.into()])
    }

    pub fn image_access(&mut self, name: &str, ty: Type, args: &[Value]) -> Result<Id> {
        let ids = args.iter().map(|&arg| self.get(arg)).collect::<Result<Vec<_>>>()?;
        let (kind, access) = self.image(args[0])?;
        match name {
            "read_image" => self.op(Op::ImageRead, ty, &ids),
            "write_image" => self.effect(Op::ImageWrite, &ids),
            _ => {
                let image_type = self.image_type(kind, access)?;
                let sampler = self.sampler(args[1])?;
                let pair_type = self.writer.declare_type(Op::TypeSampledImage, &[image_type]);
                let pair = self.typed_op(Op::SampledImage, pair_type, &[ids[0], sampler]);
                let level = self.writer.constant(Type::F32, 0)?;
                let operands = [pair, ids[2], ImageOperands::LOD.bits(), level];
                self.op(Op::ImageSampleExplicitLod, ty, &operands)
            }
        }
    }
}
