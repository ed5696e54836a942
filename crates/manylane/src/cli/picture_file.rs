//! Reading PNG and JPEG files.

use std::io::Cursor;

use anyhow::{Context, Result};
use image::{DynamicImage, ImageDecoder, ImageReader};

/// The picture the right way up, and its colour profile if it has one.
pub fn decode(bytes: &[u8]) -> Result<(DynamicImage, Option<Vec<u8>>)> {
    let format = image::guess_format(bytes).ok().context("it is not a PNG or JPEG file")?;
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (orientation, profile) = (decoder.orientation()?, decoder.icc_profile()?);
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok((picture, profile))
}
