//! From an argument's text to the device's memory, and back to a file.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use manylane_ir::{ImageKind, KernelParam, ParamKind};
use manylane_runtime::{Arg, Buffer, Image, ImageLayout, PixelFormat, Region};

use super::array::{Array, Format, Wanted};
use super::fault::Moated;
use super::{picture, value};
use crate::Extent;
use manylane_api::number::{Number, Scalar};
use manylane_api::{ChannelOrder, ChannelType, Context};

/// An argument that has been read.
pub enum Given {
    Plain(Arg),
    Memory {
        /// An output alone has no bytes, and at first perhaps no extent.
        array: Array,
        output: Option<PathBuf>,
        unnormalized: bool,
    },
}

/// An argument on the device.
pub struct Placed {
    pub arg: Arg,
    output: Option<(PathBuf, Buffer, Number, Vec<usize>)>,
    pub moated: Option<Moated>,
}

/// Takes a last `:suffix` off the text, if `read` understands it.
fn suffix<T>(text: &mut &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let (rest, last) = text.rsplit_once(':')?;
    read(last).inspect(|_| *text = rest)
}

fn dimensions_of(kind: ImageKind) -> usize {
    match kind {
        ImageKind::Image1d | ImageKind::Image1dBuffer => 1,
        ImageKind::Image1dArray | ImageKind::Image2d | ImageKind::Image2dDepth => 2,
        ImageKind::Image2dArray | ImageKind::Image2dArrayDepth | ImageKind::Image3d => 3,
    }
}

impl Given {
    pub fn parse(mut text: &str, param: &KernelParam) -> Result<Given> {
        let unnormalized = suffix(&mut text, |word| (word == "raw").then_some(())).is_some();
        let (named, declared) = (suffix(&mut text, Number::named), Number::named(&param.type_name));
        let wanted = match param.kind {
            ParamKind::Value { .. } => {
                let ty = named.or(declared).context("add the number's type, such as :float")?;
                return Ok(Given::Plain(Arg::bytes(&value::number(text, ty)?)));
            }
            ParamKind::Aggregate { .. } => {
                let fields = Array::load(Path::new(text), Wanted::Anything);
                return Ok(Given::Plain(Arg::bytes(
                    &fields.context("a struct's bytes come from a .npy file")?.bytes,
                )));
            }
            ParamKind::Sampler => return Ok(Given::Plain(value::sampler(text)?.into())),
            ParamKind::Local => {
                let bytes = text.strip_prefix("local:").and_then(|bytes| bytes.parse().ok());
                return Ok(Given::Plain(Arg::Local(
                    bytes.context("local memory is written local:BYTES")?,
                )));
            }
            ParamKind::Buffer(_) if text == "null" => return Ok(Given::Plain(Arg::Null)),
            ParamKind::Buffer(_) => declared.map_or(Wanted::Anything, |number| {
                // Three lanes take the room of four.
                Wanted::Declared(Number { lanes: number.lanes.next_power_of_two(), ..number })
            }),
            ParamKind::Image(kind, _) => Wanted::Pixels(dimensions_of(kind)),
        };
        let (array, output) = read_memory(text, named.map_or(wanted, Wanted::Named))?;
        Ok(Given::Memory { array, output, unnormalized })
    }

    pub fn is_input(&self) -> bool {
        matches!(self, Given::Memory { array, .. } if !array.bytes.is_empty())
    }

    pub fn is_output(&self) -> bool {
        matches!(self, Given::Memory { output: Some(_), .. })
    }

    pub fn extent(&self) -> Option<Extent> {
        let Given::Memory { array, .. } = self else { return None };
        Some(Extent(array.extent.clone()))
    }

    /// Gives an output the usual size if it has none, and checks that it can be saved.
    pub fn settle_output(&mut self, usual: Option<&Extent>) -> Result<Option<PathBuf>> {
        let Given::Memory { array, output: Some(path), .. } = self else { return Ok(None) };
        let shown = path.display();
        if array.extent.is_empty() {
            let advice = || format!("give the output a size, such as out:{shown}:1920x1080");
            array.extent.clone_from(&usual.with_context(advice)?.0);
        }
        if let Format::Png = Format::of(path).with_context(|| format!("for {shown}"))? {
            picture::size_for(array.element, &array.extent)
                .with_context(|| format!("for {shown}"))?;
        }
        let path = std::path::absolute(&path)?;
        ensure!(path.parent().is_some_and(Path::is_dir), "the folder of {shown} does not exist");
        Ok(Some(path))
    }

    /// Memory that is `moated` costs more to make, and may be slower.
    pub fn place(&self, context: &Context, param: &KernelParam, moated: bool) -> Result<Placed> {
        let (&Array { element, ref extent, ref bytes }, output, unnormalized) = match self {
            Given::Plain(arg) => {
                return Ok(Placed { arg: arg.clone(), output: None, moated: None });
            }
            Given::Memory { array, output, unnormalized } => (array, output, *unnormalized),
        };
        let size = extent
            .iter()
            .fold(element.scalar.size() * element.lanes, |size, &n| size.saturating_mul(n));
        let buffer = if bytes.is_empty() { context.zeros(size) } else { context.buffer(bytes) }?;
        let moated = moated.then(|| Moated::copy_of(context, buffer.raw())).transpose()?;
        let buffer = moated.as_ref().map_or(buffer.raw(), |it| &it.buffer).clone();
        let arg = match param.kind {
            ParamKind::Image(kind, _) => {
                (&Image::over(&buffer, layout(kind, element, extent, unnormalized)?)?).into()
            }
            _ => (&buffer).into(),
        };
        let output = output.clone().map(|path| (path, buffer, element, extent.clone()));
        Ok(Placed { arg, output, moated })
    }
}

fn read_memory(text: &str, wanted: Wanted) -> Result<(Array, Option<PathBuf>)> {
    if let Some(mut path) = text.strip_prefix("out:") {
        let extent =
            suffix(&mut path, |size| size.parse::<Extent>().ok()).map_or(Vec::new(), |size| size.0);
        let element = match wanted {
            Wanted::Named(number) | Wanted::Declared(number) => number,
            Wanted::Pixels(_) => match Format::of(Path::new(path))? {
                Format::Png => Number { scalar: Scalar::Uchar, lanes: 4 },
                Format::Npy => Number { scalar: Scalar::Float, lanes: 4 },
            },
            Wanted::Anything => bail!("add the type of an element, such as :float"),
        };
        Ok((Array { element, extent, bytes: Vec::new() }, Some(path.into())))
    } else if let Some(both) = text.strip_prefix("inout:") {
        let (input, output) = both.split_once(':').context("write inout:INPUT:OUTPUT")?;
        Ok((Array::load(Path::new(input), wanted)?, Some(output.into())))
    } else {
        Ok((Array::load(Path::new(text), wanted)?, None))
    }
}

fn layout(
    kind: ImageKind,
    pixel: Number,
    extent: &[usize],
    unnormalized: bool,
) -> Result<ImageLayout> {
    use ChannelType::*;
    let order = match pixel.lanes {
        1 if kind.is_depth() => ChannelOrder::Depth,
        1 => ChannelOrder::R,
        2 => ChannelOrder::Rg,
        4 => ChannelOrder::Rgba,
        lanes => bail!("an image has 1, 2 or 4 channels, not {lanes}"),
    };
    let channels = match pixel.scalar {
        Scalar::Char => [Snorm8, I8],
        Scalar::Uchar => [Unorm8, U8],
        Scalar::Short => [Snorm16, I16],
        Scalar::Ushort => [Unorm16, U16],
        Scalar::Int => [I32; 2],
        Scalar::Uint => [U32; 2],
        Scalar::Half => [F16; 2],
        Scalar::Float => [F32; 2],
        scalar => bail!("an image cannot hold {scalar}"),
    };
    let dimensions = dimensions_of(kind);
    ensure!(
        extent.len() == dimensions,
        "an {kind} has {dimensions} dimensions, not {}",
        extent.len()
    );
    let side = |axis: usize| extent.get(axis).copied().unwrap_or(1);
    let extent = if kind == ImageKind::Image1dArray { [0, 2, 1] } else { [0, 1, 2] }.map(side);
    Ok(ImageLayout::new(
        kind,
        PixelFormat { order, channel: channels[usize::from(unnormalized)] },
        extent,
    )?)
}

impl Placed {
    pub fn save(&self, context: &Context) -> Result<()> {
        let Some((path, buffer, element, extent)) = &self.output else { return Ok(()) };
        let mut bytes = vec![0; buffer.size()];
        context.queue().read(Region::whole(buffer), &mut bytes)?;
        Array { element: *element, extent: extent.clone(), bytes }.save(path)?;
        eprintln!("wrote {}", path.display());
        Ok(())
    }
}
