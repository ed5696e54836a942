//! Two-dimensional images that are as large as the domain.

use manylane_interp::Argument;
use manylane_ir::abi::ImageDescriptor;

use crate::types::{Scalar, Typed};
use crate::writer::Writer;

/// `CL_R`, `CL_RG` and `CL_RGBA`, with their numbers of channels.
const ORDERS: [(u32, usize); 4] = [(0x10b0, 1), (0x10b2, 2), (0x10b5, 4), (0x10b5, 4)];

#[derive(Clone, Copy)]
struct ChannelType {
    code: u32,
    stored: Scalar,
    seen: Scalar,
}

const CHANNEL_TYPES: [ChannelType; 6] = [
    ChannelType { code: 0x10d2, stored: Scalar::Uchar, seen: Scalar::Float },
    ChannelType { code: 0x10d3, stored: Scalar::Ushort, seen: Scalar::Float },
    ChannelType { code: 0x10d8, stored: Scalar::Short, seen: Scalar::Int },
    ChannelType { code: 0x10da, stored: Scalar::Uchar, seen: Scalar::Uint },
    ChannelType { code: 0x10dc, stored: Scalar::Uint, seen: Scalar::Uint },
    ChannelType { code: 0x10de, stored: Scalar::Float, seen: Scalar::Float },
];

impl ChannelType {
    fn suffix(self) -> &'static str {
        match self.seen {
            Scalar::Int => "i",
            Scalar::Uint => "ui",
            _ => "f",
        }
    }
}

impl Writer {
    pub fn may_use_images(&self) -> bool {
        self.config.images && self.grid.axes().len() == 2
    }

    fn image(&mut self) -> (ChannelType, Argument) {
        let (channel_order, channels) = self.pick(&ORDERS);
        let channel = self.pick(&CHANNEL_TYPES);
        let [width, height, _] = self.grid.extent;
        let row_pitch = (width * channels * channel.stored.bytes()) as u64;
        let descriptor = ImageDescriptor {
            data: 0,
            row_pitch,
            slice_pitch: row_pitch * height as u64,
            width: width as u32,
            height: height as u32,
            depth: 1,
            channel_order,
            channel_type: channel.code,
            padding: 0,
        };
        let pixels = channel.stored.data(width * height * channels, &mut self.rng);
        (channel, Argument::Image(descriptor, pixels))
    }

    /// Samples a new image around the current position, which may be outside it.
    pub fn read_image(&mut self) -> Typed {
        let (channel, image) = self.image();
        let name = self.parameter("image", "read_only image2d_t".into(), image);
        let [x, y] = [0, 1].map(|axis| {
            let by = self.offset(2);
            self.scope.position[axis].moved(&by).signed
        });
        let edge = self.pick(&["CLK_ADDRESS_CLAMP", "CLK_ADDRESS_CLAMP_TO_EDGE"]);
        let is_linear = channel.seen == Scalar::Float && self.one_in(2);
        let filter = if is_linear { "CLK_FILTER_LINEAR" } else { "CLK_FILTER_NEAREST" };
        let scale = self.pick(&["1.0f", "0.5f", "1.3f"]);
        let place = match self.rng.u8(..5) {
            0 => format!("(int2)({})", self.point().join(", ")),
            1 | 2 => format!("{edge} | CLK_FILTER_NEAREST, (int2)({x}, {y})"),
            3 => format!("{edge} | {filter}, (float2)({x}, {y}) * {scale} + 0.25f"),
            _ => {
                let edge = self.pick(&[edge, "CLK_ADDRESS_REPEAT", "CLK_ADDRESS_MIRRORED_REPEAT"]);
                let place = format!("(float2)({x}, {y}) * {scale} / (float2)(W, H)");
                format!("CLK_NORMALIZED_COORDS_TRUE | {edge} | {filter}, {place}")
            }
        };
        channel.seen.times(4).of(format!("read_image{}({name}, {place})", channel.suffix()))
    }

    pub fn write_image(&mut self, value: Typed) -> String {
        let (channel, image) = self.image();
        let name = self.result("image", "write_only image2d_t".into(), channel.stored, image);
        let value = self.convert(value, channel.seen.times(4));
        let scale = if channel.seen == Scalar::Float { " / 256" } else { "" };
        self.at_own_point(|_, _| {
            format!("write_image{}({name}, (int2)(x, y), {value}{scale});\n", channel.suffix())
        })
    }
}
