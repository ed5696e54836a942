//! Images and samplers.

mod format;

use manylane_ir::abi::{ImageDescriptor, sampler};
use manylane_ir::{ImageFormat, ImageKind};

pub use self::format::{ChannelOrder, ChannelType, Color, PixelFormat};
use crate::command::Region;
use crate::memory::WeakBuffer;
use crate::{Buffer, Context, Result, ensure};

/// The shape of an image and the arrangement of its pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageLayout {
    pub kind: ImageKind,
    pub format: PixelFormat,
    /// Width, height, and the depth or the number of layers. Extents that the kind lacks are 1.
    pub extent: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl ImageLayout {
    /// The largest extent of an image of this kind.
    pub const fn max_extent(kind: ImageKind) -> [usize; 3] {
        const SIDE: usize = 1 << 15;
        const LAYERS: usize = 2048;
        match kind {
            ImageKind::Image1d => [SIDE, 1, 1],
            ImageKind::Image1dBuffer => [1 << 27, 1, 1],
            ImageKind::Image1dArray => [SIDE, 1, LAYERS],
            ImageKind::Image2d | ImageKind::Image2dDepth => [SIDE, SIDE, 1],
            ImageKind::Image2dArray | ImageKind::Image2dArrayDepth => [SIDE, SIDE, LAYERS],
            ImageKind::Image3d => [2048; 3],
        }
    }

    /// A layout without gaps.
    pub fn new(kind: ImageKind, format: PixelFormat, extent: [usize; 3]) -> Result<ImageLayout> {
        let kind = kind.without_depth();
        let is_supported = format.is_supported() && format.suits(kind);
        ensure!(is_supported, ImageFormatNotSupported, "{format:?} is not supported in an {kind}");
        let most = ImageLayout::max_extent(kind);
        ensure!(!extent.contains(&0), InvalidImageDescriptor, "an image cannot be empty");
        ensure!(
            extent.iter().zip(most).all(|(&side, most)| side <= most),
            InvalidImageSize,
            "an {kind} measures at most {most:?}, not {extent:?}"
        );
        let row_pitch = extent[0] * format.size();
        Ok(ImageLayout { kind, format, extent, row_pitch, slice_pitch: row_pitch * extent[1] })
    }

    /// Whether a kernel's parameter of this kind takes the image.
    pub fn suits(&self, kind: ImageKind) -> bool {
        self.kind == kind.without_depth()
            && (self.format.order == ChannelOrder::Depth || !kind.is_depth())
    }

    /// The same image with wider pitches. A pitch of 0 leaves no gap.
    pub fn with_pitches(self, row_pitch: usize, slice_pitch: usize) -> Result<ImageLayout> {
        let tight_row = self.extent[0] * self.format.size();
        let row_pitch = if row_pitch == 0 { tight_row } else { row_pitch };
        let tight_slice = row_pitch.saturating_mul(self.extent[1]);
        let slice_pitch = if slice_pitch == 0 { tight_slice } else { slice_pitch };
        ensure!(
            row_pitch >= tight_row && row_pitch.is_multiple_of(self.format.size()),
            InvalidImageDescriptor,
            "a row pitch of {row_pitch} bytes is not a row or more of whole pixels"
        );
        ensure!(
            slice_pitch >= tight_slice && slice_pitch.is_multiple_of(self.format.size()),
            InvalidImageDescriptor,
            "a slice pitch of {slice_pitch} bytes is not a slice or more of whole pixels"
        );
        let fits = slice_pitch.saturating_mul(self.extent[2]) <= isize::MAX as usize;
        ensure!(fits, InvalidImageDescriptor, "the pitches are too large");
        Ok(ImageLayout { row_pitch, slice_pitch, ..self })
    }

    /// The bytes from the first pixel to the end of the last.
    pub fn size(&self) -> usize {
        let [width, height, depth] = self.extent;
        self.offset_of([width, height - 1, depth - 1])
    }

    pub fn offset_of(&self, [x, y, z]: [usize; 3]) -> usize {
        x * self.format.size() + y * self.row_pitch + z * self.slice_pitch
    }

    /// An extent in pixels as bytes in a row, rows and slices.
    pub fn in_bytes(&self, [width, height, depth]: [usize; 3]) -> [usize; 3] {
        [width.saturating_mul(self.format.size()), height, depth]
    }

    pub(crate) fn descriptor(&self, data: u64) -> ImageDescriptor {
        let [width, height, depth] = self.extent.map(|side| side as u32);
        let ImageFormat { channel_order, channel_type } = self.format.into();
        let row_pitch = self.row_pitch as u64;
        let slice_pitch = self.slice_pitch as u64;
        let padding = 0;
        ImageDescriptor {
            data,
            row_pitch,
            slice_pitch,
            width,
            height,
            depth,
            channel_order,
            channel_type,
            padding,
        }
    }
}

/// Pixels that kernels sample, read and write.
#[derive(Clone, PartialEq)]
pub struct Image {
    pixels: Buffer,
    layout: ImageLayout,
}

/// An [`Image`] that does not keep its memory alive.
#[derive(Clone)]
pub struct WeakImage {
    pixels: WeakBuffer,
    layout: ImageLayout,
}

impl Image {
    /// An image made from pixels that are arranged as `layout` says.
    pub fn from_bytes(context: &Context, layout: ImageLayout, pixels: &[u8]) -> Result<Image> {
        Image::over(&Buffer::from_bytes(context, pixels)?, layout)
    }

    /// An image whose pixels are the bytes of `buffer`.
    pub fn over(buffer: &Buffer, layout: ImageLayout) -> Result<Image> {
        buffer.context().require_images()?;
        let ImageLayout { kind, format, extent, row_pitch, slice_pitch } = layout;
        let layout =
            ImageLayout::new(kind, format, extent)?.with_pitches(row_pitch, slice_pitch)?;
        let needed = layout.size();
        let given = buffer.size();
        ensure!(needed <= given, InvalidImageSize, "the image takes {needed} bytes, not {given}");
        Ok(Image { pixels: buffer.view(0, needed)?, layout })
    }

    pub fn layout(&self) -> &ImageLayout {
        &self.layout
    }

    pub fn pixels(&self) -> &Buffer {
        &self.pixels
    }

    /// The box of `extent` pixels at `origin`, for a command.
    pub fn region(&self, origin: [usize; 3], extent: [usize; 3]) -> Result<Region> {
        let whole = self.layout.extent;
        ensure!(
            (0..3).all(|n| extent[n] > 0 && origin[n].saturating_add(extent[n]) <= whole[n]),
            InvalidValue,
            "{extent:?} pixels at {origin:?} are no part of an image of {whole:?}"
        );
        let pitches = [self.layout.row_pitch, self.layout.slice_pitch];
        let offset = self.layout.offset_of(origin);
        let extent = self.layout.in_bytes(extent);
        Region::strided(&self.pixels, offset, extent, pitches)
    }

    pub fn downgrade(&self) -> WeakImage {
        WeakImage { pixels: self.pixels.downgrade(), layout: self.layout }
    }
}

impl WeakImage {
    pub fn upgrade(&self) -> Option<Image> {
        Some(Image { pixels: self.pixels.upgrade()?, layout: self.layout })
    }
}

/// How a kernel reads an image between and beyond its pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampler {
    /// Coordinates run from 0 to 1.
    pub normalized: bool,
    pub addressing: Addressing,
    pub filter: Filter,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Addressing {
    /// The kernel never looks there.
    None = sampler::ADDRESS_NONE,
    ClampToEdge = sampler::ADDRESS_CLAMP_TO_EDGE,
    /// The border colour.
    #[default]
    Clamp = sampler::ADDRESS_CLAMP,
    Repeat = sampler::ADDRESS_REPEAT,
    MirroredRepeat = sampler::ADDRESS_MIRRORED_REPEAT,
}

/// What lies between the centres of pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Filter {
    #[default]
    Nearest = sampler::FILTER_NEAREST,
    Linear = sampler::FILTER_LINEAR,
}

impl Sampler {
    /// The value that a kernel receives.
    pub fn bits(self) -> u32 {
        let normalized = if self.normalized { sampler::NORMALIZED_COORDS } else { 0 };
        normalized | self.addressing as u32 | self.filter as u32
    }
}
