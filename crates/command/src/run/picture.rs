//! Pictures, as `uchar`, `ushort`, or `float` from 0 to 1. The lanes of a vector are the channels.

use anyhow::{Result, bail, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use image::{DynamicImage, ImageFormat};

use super::array::{Array, Wanted};
use crate::picture_file::{self, Samples};
use manylane_api::number::{Number, Scalar};

pub fn decode(bytes: &[u8], wanted: Wanted) -> Result<Array> {
    ensure!(image::guess_format(bytes).is_ok(), "it is not a .npy, PNG or JPEG file");
    let (picture, _) = picture_file::decode(bytes)?;
    let color = picture.color();
    let deep = color.bytes_per_pixel() > color.channel_count();
    let element = match wanted {
        Wanted::Declared(Number { scalar, lanes: 1 }) if has_colour(&picture) => {
            bail!(
                "the picture has colours: add :{scalar} for grey, :{scalar}3 for RGB or :{scalar}4 for RGBA"
            )
        }
        Wanted::Named(number) | Wanted::Declared(number) => number,
        Wanted::Pixels(_) => {
            Number { scalar: if deep { Scalar::Ushort } else { Scalar::Uchar }, lanes: 4 }
        }
        Wanted::Anything => bail!("add the type of a pixel, such as :uchar4"),
    };
    check_element(element)?;
    let bytes = match (element.scalar, element.lanes) {
        (Scalar::Uchar, 1) => picture.to_luma8().into_raw(),
        (Scalar::Uchar, 2) => picture.to_luma_alpha8().into_raw(),
        (Scalar::Uchar, 3) => picture.to_rgb8().into_raw(),
        (Scalar::Uchar, _) => picture.to_rgba8().into_raw(),
        (Scalar::Ushort, 1) => cast_slice(&picture.to_luma16()).to_vec(),
        (Scalar::Ushort, 2) => cast_slice(&picture.to_luma_alpha16()).to_vec(),
        (Scalar::Ushort, 3) => cast_slice(&picture.to_rgb16()).to_vec(),
        (Scalar::Ushort, _) => cast_slice(&picture.to_rgba16()).to_vec(),
        // Weighing equal channels as floats would not give their value back exactly.
        (_, 1) if !has_colour(&picture) => fractions(&picture.to_luma16()),
        (_, 2) if !has_colour(&picture) => fractions(&picture.to_luma_alpha16()),
        (_, 1) => cast_slice(&picture.to_luma32f()).to_vec(),
        (_, 2) => cast_slice(&picture.to_luma_alpha32f()).to_vec(),
        (_, 3) => cast_slice(&picture.to_rgb32f()).to_vec(),
        (_, _) => cast_slice(&picture.to_rgba32f()).to_vec(),
    };
    Ok(Array { element, extent: vec![picture.width() as usize, picture.height() as usize], bytes })
}

fn fractions(samples: &[u16]) -> Vec<u8> {
    samples.iter().flat_map(|&sample| (f32::from(sample) / 65535.0).to_le_bytes()).collect()
}

/// Many programs save a grey picture as RGB.
fn has_colour(picture: &DynamicImage) -> bool {
    picture.color().has_color() && picture.to_rgb16().pixels().any(|p| p[0] != p[1] || p[1] != p[2])
}

fn check_element(element: Number) -> Result<()> {
    let known = matches!(element.scalar, Scalar::Uchar | Scalar::Ushort | Scalar::Float);
    ensure!(
        known && element.lanes <= 4,
        "a pixel is 1 to 4 of uchar, ushort or float, not {element}"
    );
    Ok(())
}

/// The width and height, if an array like this can be a picture.
pub fn size_for(element: Number, extent: &[usize]) -> Result<(u32, u32)> {
    check_element(element)?;
    let &[width, height] = extent else { bail!("a picture's size is written like 1920x1080") };
    Ok((width.try_into()?, height.try_into()?))
}

/// Floats are saved with 16 bits.
pub fn encode(array: &Array) -> Result<Vec<u8>> {
    let Array { element, extent, bytes } = array;
    let (width, height) = size_for(*element, extent)?;
    let quantized: Vec<u16>;
    let pixels = if element.scalar == Scalar::Float {
        let floats = pod_collect_to_vec::<u8, f32>(bytes);
        quantized = floats.iter().map(|x| (x * 65535.0).round() as u16).collect();
        cast_slice(&quantized)
    } else {
        &bytes[..]
    };
    let is_deep = element.scalar != Scalar::Uchar;
    let channels = element.lanes;
    Samples { bytes: pixels, is_deep, channels, size: [width, height] }
        .encode(ImageFormat::Png, None)
}
