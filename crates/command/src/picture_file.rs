//! PNG, JPEG, TIFF and WebP files.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{PngDecoder, PngEncoder};
use image::codecs::tiff::TiffEncoder;
use image::codecs::webp::{WebPDecoder, WebPEncoder};
use image::{
    DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageFormat, ImageReader,
};

const JPEG_QUALITY: u8 = 95;

/// The picture the right way up, and its colour profile if it has one.
pub fn decode(bytes: &[u8]) -> Result<(DynamicImage, Option<Vec<u8>>)> {
    let format =
        image::guess_format(bytes).ok().context("it is not a PNG, JPEG, TIFF or WebP file")?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    match format {
        ImageFormat::Jpeg => ensure!(has_end_marker(bytes), "the file is cut short"),
        ImageFormat::Png => {
            ensure!(!PngDecoder::new(Cursor::new(bytes))?.is_apng()?, "it is an animation")
        }
        ImageFormat::WebP => {
            ensure!(!WebPDecoder::new(Cursor::new(bytes))?.has_animation(), "it is an animation")
        }
        _ => {}
    }
    let colours = decoder.color_type();
    ensure!(colours.bytes_per_pixel() <= 2 * colours.channel_count(), "its samples are floats");
    let orientation = decoder.orientation()?;
    let profile = decoder.icc_profile()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok((picture, profile))
}

/// The JPEG decoder fills in what a file lacks with grey, and says nothing.
fn has_end_marker(mut rest: &[u8]) -> bool {
    loop {
        rest = match *rest {
            [0xff, 0xd9, ..] => return true,
            // A segment with a length is skipped whole: it may hold a thumbnail, with its own end.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        }
    }
}

/// Rows of interleaved samples, of 8 or 16 bits, in one to four channels.
pub struct Samples<'a> {
    pub bytes: &'a [u8],
    pub is_deep: bool,
    pub channels: usize,
    pub size: [u32; 2],
}

impl Samples<'_> {
    /// The bytes of a file. The profile is left out if it describes other channels.
    pub fn encode(&self, format: ImageFormat, profile: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let space: &[u8] = if self.channels < 3 { b"GRAY" } else { b"RGB " };
        let profile = profile.filter(|profile| profile.get(16..20) == Some(space));
        let mut file = Vec::new();
        match format {
            ImageFormat::Png => self.write(PngEncoder::new(&mut file), profile)?,
            ImageFormat::Tiff => self.write(TiffEncoder::new(Cursor::new(&mut file)), profile)?,
            ImageFormat::WebP => self.write(WebPEncoder::new_lossless(&mut file), profile)?,
            _ if self.is_deep || self.channels.is_multiple_of(2) => {
                bail!("JPEG has neither alpha nor 16-bit samples: write a .png file")
            }
            _ if self.size.iter().any(|&side| side > u16::MAX.into()) => {
                bail!("JPEG has at most {} pixels a side: write a .png file", u16::MAX)
            }
            _ => self.write(JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY), profile)?,
        }
        Ok(file)
    }

    fn write(&self, mut encoder: impl ImageEncoder, profile: Option<Vec<u8>>) -> Result<()> {
        use ExtendedColorType::*;
        let colours =
            if self.is_deep { [L16, La16, Rgb16, Rgba16] } else { [L8, La8, Rgb8, Rgba8] };
        profile.map(|profile| encoder.set_icc_profile(profile)).transpose()?;
        let [width, height] = self.size;
        Ok(encoder.write_image(self.bytes, width, height, colours[self.channels - 1])?)
    }
}
