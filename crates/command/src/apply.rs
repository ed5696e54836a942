//! `manylane apply`: an operator on a picture file.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use image::{DynamicImage, ImageFormat};

use super::picture_file::{self, Samples};
use super::{Extent, file};
use manylane_jit::{Buffer, Element};
use manylane_operators::{Colours, Operator};

/// Apply an image operator to a PNG, JPEG, TIFF or WebP file
#[derive(clap::Args)]
pub struct Options {
    operator: Name,
    input: PathBuf,
    /// A .png, .jpg, .tif or .webp file. A histogram is CSV, and goes to standard output if this is left out
    output: Option<PathBuf>,
    /// Half the side of the window of blur, box-blur, dilate and erode [default: 1, or 3 × sigma]
    #[arg(long)]
    radius: Option<u32>,
    /// The standard deviation of blur [default: from the radius]
    #[arg(long)]
    sigma: Option<f32>,
    /// The size that resize gives
    #[arg(long, value_name = "WIDTHxHEIGHT")]
    size: Option<Extent>,
    /// What convert gives: gray, gray-alpha, rgb, rgba, bgr, bgra or ycbcr
    #[arg(long, value_name = "COLOURS")]
    to: Option<Colours>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Name {
    Transpose,
    /// Gaussian blur
    #[value(alias = "gaussian-blur")]
    Blur,
    BoxBlur,
    Sobel,
    Dilate,
    Erode,
    Resize,
    Convert,
    Histogram,
}

impl Options {
    fn operator(&self, channels: usize) -> Result<Operator> {
        let name = self.operator;
        let has_window = matches!(name, Name::Blur | Name::BoxBlur | Name::Dilate | Name::Erode);
        for (option, is_given, applies) in [
            ("--radius", self.radius.is_some(), has_window),
            ("--sigma", self.sigma.is_some(), name == Name::Blur),
            ("--size", self.size.is_some(), name == Name::Resize),
            ("--to", self.to.is_some(), name == Name::Convert),
        ] {
            ensure!(applies || !is_given, "this operator has no use for {option}");
        }
        let radius =
            self.radius.or(self.sigma.map(|sigma| (3.0 * sigma).ceil() as u32)).unwrap_or(1);
        Ok(match name {
            Name::Transpose => Operator::Transpose,
            Name::Blur => Operator::GaussianBlur { radius, sigma: self.sigma.unwrap_or(0.0) },
            Name::BoxBlur => Operator::BoxBlur { radius },
            Name::Sobel => Operator::Sobel,
            Name::Dilate => Operator::Dilate { radius },
            Name::Erode => Operator::Erode { radius },
            Name::Resize => match self.size.as_ref().map(|size| &size.0[..]) {
                Some(&[width, height]) if width.min(height) > 0 => {
                    Operator::Resize { width, height }
                }
                _ => bail!("resize needs a size, such as --size 1280x720"),
            },
            Name::Convert => {
                let from =
                    [Colours::Gray, Colours::GrayAlpha, Colours::Rgb, Colours::Rgba][channels - 1];
                Operator::Convert {
                    from,
                    to: self.to.context("convert needs --to, such as --to gray")?,
                }
            }
            Name::Histogram => Operator::Histogram,
        })
    }
}

pub fn main(options: &Options) -> Result<()> {
    let shown = options.input.display();
    let (picture, profile) = picture_file::decode(&file::read(&options.input)?)
        .with_context(|| format!("cannot read {shown}"))?;
    let color = picture.color();
    let bytes = match color.bytes_per_pixel() / color.channel_count() {
        1 => process::<u8>(options, &picture, profile)?,
        _ => process::<u16>(options, &picture, profile)?,
    };
    match &options.output {
        Some(path) => file::write(path, &bytes),
        None => super::print(bytes),
    }
}

/// The bytes of the output file.
fn process<T: Element + Pod>(
    options: &Options,
    picture: &DynamicImage,
    profile: Option<Vec<u8>>,
) -> Result<Vec<u8>> {
    let channels = picture.color().channel_count().into();
    let extents = [channels, picture.width() as usize, picture.height() as usize];
    let input = Buffer::<T>::from_vec(&extents, pod_collect_to_vec(picture.as_bytes()))?;
    let operator = options.operator(channels)?;
    let format = options.output.as_ref().and_then(|path| ImageFormat::from_path(path).ok());
    if operator == Operator::Histogram {
        ensure!(format.is_none(), "a histogram is text: name a .csv file");
        let counts: Buffer<u32> = operator.run(input.view())?;
        let names = ["gray", "gray,alpha", "red,green,blue", "red,green,blue,alpha"][channels - 1];
        let row = |value| {
            format!(
                "{value}{}\n",
                (0..channels as i32)
                    .map(|c| format!(",{}", counts[[value, c]]))
                    .collect::<String>()
            )
        };
        return Ok(format!(
            "value,{names}\n{}",
            (0..counts.dims()[0].extent).map(row).collect::<String>()
        )
        .into_bytes());
    }
    let Some(format) = format.filter(ImageFormat::writing_enabled) else {
        bail!("name a .png, .jpg, .tif or .webp file for the result");
    };
    let mut output: Buffer<T> = operator.run(input.view())?;
    if operator == Operator::Sobel && picture.color().has_alpha() {
        // The gradient of an opaque picture's alpha would make all of it transparent.
        let mut samples = output.into_vec();
        samples
            .chunks_mut(channels)
            .zip(input.as_slice().chunks(channels))
            .for_each(|(to, from)| to[channels - 1] = from[channels - 1]);
        output = Buffer::from_vec(&extents, samples)?;
    }
    let (channels, size) = match *output.dims() {
        [channels, width, height] => (channels.extent as usize, [width, height]),
        ref plane => (1, [plane[0], plane[1]]),
    };
    let bytes = cast_slice(output.as_slice());
    let is_deep = size_of::<T>() > 1;
    let size = size.map(|side| side.extent as u32);
    let changes_meaning = matches!(options.to, Some(Colours::Bgr | Colours::Bgra | Colours::Ycbcr));
    Samples { bytes, is_deep, channels, size }.encode(format, profile.filter(|_| !changes_meaning))
}
