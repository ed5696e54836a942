//! The formats of pixels.

use half::f16;
use manylane_ir::{ImageFormat, ImageKind};
use smallvec::SmallVec;
use strum::{EnumIter, FromRepr, IntoEnumIterator};

/// The channels of a pixel, in the order of memory. Each discriminant is OpenCL's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, FromRepr)]
#[repr(u32)]
pub enum ChannelOrder {
    R = 0x10b0,
    A = 0x10b1,
    Rg = 0x10b2,
    Ra = 0x10b3,
    /// Only with the packed channel types.
    Rgb = 0x10b4,
    Rgba = 0x10b5,
    Bgra = 0x10b6,
    Argb = 0x10b7,
    /// One value, read as all four components.
    Intensity = 0x10b8,
    /// One value, read as red, green and blue.
    Luminance = 0x10b9,
    /// One value, which kernels read and write as a scalar.
    Depth = 0x10bd,
    Srgba = 0x10c1,
    Sbgra = 0x10c2,
    Abgr = 0x10c3,
}

impl ChannelOrder {
    /// For each channel, the component of red, green, blue and alpha that is stored in it.
    fn components(self) -> &'static [usize] {
        match self {
            ChannelOrder::R
            | ChannelOrder::Intensity
            | ChannelOrder::Luminance
            | ChannelOrder::Depth => &[0],
            ChannelOrder::A => &[3],
            ChannelOrder::Rg => &[0, 1],
            ChannelOrder::Ra => &[0, 3],
            ChannelOrder::Rgb => &[0, 1, 2],
            ChannelOrder::Rgba | ChannelOrder::Srgba => &[0, 1, 2, 3],
            ChannelOrder::Bgra | ChannelOrder::Sbgra => &[2, 1, 0, 3],
            ChannelOrder::Argb => &[3, 0, 1, 2],
            ChannelOrder::Abgr => &[3, 2, 1, 0],
        }
    }
}

/// How one channel is stored. Each discriminant is OpenCL's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumIter, FromRepr)]
#[repr(u32)]
pub enum ChannelType {
    Snorm8 = 0x10d0,
    Snorm16 = 0x10d1,
    Unorm8 = 0x10d2,
    Unorm16 = 0x10d3,
    Packed565 = 0x10d4,
    Packed555 = 0x10d5,
    Packed101010 = 0x10d6,
    I8 = 0x10d7,
    I16 = 0x10d8,
    I32 = 0x10d9,
    U8 = 0x10da,
    U16 = 0x10db,
    U32 = 0x10dc,
    F16 = 0x10dd,
    F32 = 0x10de,
}

impl ChannelType {
    /// The bytes in a channel, or in a whole packed pixel.
    pub fn size(self) -> usize {
        use ChannelType::*;
        match self {
            Snorm8 | Unorm8 | I8 | U8 => 1,
            Snorm16 | Unorm16 | I16 | U16 | F16 | Packed565 | Packed555 => 2,
            I32 | U32 | F32 | Packed101010 => 4,
        }
    }

    /// The bits of red, green and blue in a packed pixel, where blue is lowest.
    fn packing(self) -> Option<[u32; 3]> {
        match self {
            ChannelType::Packed565 => Some([5, 6, 5]),
            ChannelType::Packed555 => Some([5; 3]),
            ChannelType::Packed101010 => Some([10; 3]),
            _ => None,
        }
    }

    fn is_integer(self) -> bool {
        use ChannelType::*;
        matches!(self, I8 | I16 | I32 | U8 | U16 | U32)
    }

    /// Converts one component of a [`Color`] to `width` bits, as `write_image` does.
    fn encode(self, bits: u32, width: u32) -> u32 {
        use ChannelType::*;
        let unsigned_max = u32::MAX >> (32 - width);
        let signed_max = (unsigned_max >> 1) as i32;
        let float = f32::from_bits(bits);
        // The product is exact in 64 bits, so the host's rounding mode has no say.
        let scaled = |max: u32| (f64::from(float) * f64::from(max)).round_ties_even() as i64;
        match self {
            Unorm8 | Unorm16 | Packed565 | Packed555 | Packed101010 => {
                scaled(unsigned_max).clamp(0, unsigned_max.into()) as u32
            }
            Snorm8 | Snorm16 => {
                scaled(signed_max as u32).clamp((-signed_max - 1).into(), signed_max.into()) as u32
            }
            I8 | I16 | I32 => (bits as i32).clamp(-signed_max - 1, signed_max) as u32,
            U8 | U16 | U32 => bits.min(unsigned_max),
            F16 => f16::from_f32(float).to_bits().into(),
            F32 => bits,
        }
    }
}

/// Red, green, blue and alpha: the bits of integers for an integer format, and else of floats.
pub type Color = [u32; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PixelFormat {
    pub order: ChannelOrder,
    pub channel: ChannelType,
}

impl PixelFormat {
    /// The formats that every device reads, in the kinds of image that they [suit](Self::suits).
    pub fn supported() -> impl Iterator<Item = PixelFormat> {
        let with = |order| ChannelType::iter().map(move |channel| PixelFormat { order, channel });
        ChannelOrder::iter().flat_map(with).filter(|format| format.is_supported())
    }

    pub fn is_supported(self) -> bool {
        use ChannelOrder::*;
        match self.order {
            order if self.channel.packing().is_some() => order == Rgb,
            Rgb => false,
            R | A | Rg | Ra | Rgba => true,
            Srgba | Sbgra => self.channel == ChannelType::Unorm8,
            Bgra | Argb | Abgr => self.channel.size() == 1,
            Intensity | Luminance => !self.channel.is_integer(),
            Depth => matches!(self.channel, ChannelType::Unorm16 | ChannelType::F32),
        }
    }

    /// Whether an image of this kind can have the format.
    pub fn suits(self, kind: ImageKind) -> bool {
        self.order != ChannelOrder::Depth
            || matches!(kind.without_depth(), ImageKind::Image2d | ImageKind::Image2dArray)
    }

    /// Whether kernels may write images of this format.
    pub fn is_writable(self) -> bool {
        !self.is_srgb()
    }

    fn is_srgb(self) -> bool {
        matches!(self.order, ChannelOrder::Srgba | ChannelOrder::Sbgra)
    }

    /// The bytes in a pixel.
    pub fn size(self) -> usize {
        let channels =
            if self.channel.packing().is_some() { 1 } else { self.order.components().len() };
        channels * self.channel.size()
    }

    /// The bytes of a pixel of this colour.
    pub fn encode(self, mut color: Color) -> SmallVec<[u8; 16]> {
        let channel = self.channel;
        let size = self.channel.size();
        let bytes = |bits: u32| bits.to_le_bytes().into_iter().take(size);
        if let Some(widths) = channel.packing() {
            let fields = color.into_iter().zip(widths);
            return bytes(
                fields.fold(0, |all, (bits, width)| all << width | channel.encode(bits, width)),
            )
            .collect();
        }
        if self.is_srgb() {
            color[..3].iter_mut().for_each(|bits| *bits = to_srgb(f32::from_bits(*bits)).to_bits());
        }
        let components = self.order.components().iter();
        components
            .flat_map(|&component| bytes(channel.encode(color[component], 8 * size as u32)))
            .collect()
    }
}

fn to_srgb(linear: f32) -> f32 {
    if linear < 0.003_130_8 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

impl From<PixelFormat> for ImageFormat {
    fn from(format: PixelFormat) -> ImageFormat {
        ImageFormat { channel_order: format.order as u32, channel_type: format.channel as u32 }
    }
}
