//! Common operations on images, each written once as a pipeline. Users know it as
//! `manylane::operators`.

mod colour;
mod filters;
mod resize;
mod transpose;

use std::sync::{Arc, Mutex};

pub use self::colour::Colours;
use self::resize::Resizing;
use manylane_jit::{
    Accelerator, Buffer, Dim, Element, Expr, Func, ImageParam, Pipeline, RDom, Residence, Result,
    Target, Type, View, bail, cast, ensure, vars,
};

pub const MAX_RADIUS: u32 = 127;
const MAX_CHANNELS: i32 = 4;
const MAX_KEPT: usize = 64;

/// An operation, with its settings. All but `Transpose` take `uint8`, `uint16` or `float32`, in up
/// to four channels. Windows are squares of `2 × radius + 1`, reflected about the image's edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    /// Exchanges x and y.
    Transpose,
    /// The mean of the window, rounded to nearest.
    BoxBlur {
        radius: u32,
    },
    /// A `sigma` of 0 is chosen from the radius, as OpenCV chooses it.
    GaussianBlur {
        radius: u32,
        sigma: f32,
    },
    /// The sum of the magnitudes of the two 3×3 Sobel gradients, saturated.
    Sobel,
    /// The greatest value in the window.
    Dilate {
        radius: u32,
    },
    /// The least value in the window.
    Erode {
        radius: u32,
    },
    /// Bilinear interpolation between the centres of pixels.
    Resize {
        width: usize,
        height: usize,
    },
    Convert {
        from: Colours,
        to: Colours,
    },
    /// `uint32` counts of each integer value, as `[value]` or `[value, channel]`.
    Histogram,
}

/// What a pipeline is built for.
#[derive(Clone, PartialEq)]
struct Case {
    device: Option<Accelerator>,
    operator: Operator,
    ty: Type,
    channels: i32,
    /// The rows of both images are runs of samples, so they are passed as `[sample, y]`.
    flat: bool,
    resizing: Resizing,
    /// A transposition goes through a GPU's shared memory.
    is_staged: bool,
}

/// An image as rows of samples: sample `i` is channel `i % channels` of pixel `i / channels`. A
/// filter that treats all channels alike then has no pixels to take apart.
struct Rows {
    samples: Func,
    channels: i32,
    width: Expr,
    height: Expr,
    on_gpu: bool,
}

impl Operator {
    /// The type and extents of the result for this input.
    pub fn output_shape(&self, input: &View) -> Result<(Type, Vec<usize>)> {
        let (ty, mut extents): (_, Vec<usize>) =
            (input.ty(), input.dims().iter().map(|dim| dim.extent as usize).collect());
        let count = extents.len();
        ensure!(matches!(count, 2 | 3), "an image has 2 or 3 dimensions, not {count}");
        let channels = if count == 3 { extents[0] } else { 1 };
        if *self != Operator::Transpose {
            ensure!(
                matches!(ty, Type::U8 | Type::U16 | Type::F32),
                "the image is {ty}, not uint8, uint16 or float32"
            );
            ensure!(
                (1..=MAX_CHANNELS as usize).contains(&channels),
                "the image has {channels} channels, not 1 to {MAX_CHANNELS}"
            );
        }
        match *self {
            Operator::Transpose => extents.swap(count - 2, count - 1),
            Operator::GaussianBlur { sigma, .. } if !(0.0..f32::INFINITY).contains(&sigma) => {
                bail!("sigma cannot be {sigma}")
            }
            Operator::BoxBlur { radius }
            | Operator::GaussianBlur { radius, .. }
            | Operator::Dilate { radius }
            | Operator::Erode { radius } => {
                ensure!(radius <= MAX_RADIUS, "a radius is at most {MAX_RADIUS}, not {radius}");
            }
            Operator::Sobel => {}
            Operator::Resize { width, height } => {
                ensure!(!input.is_empty(), "an empty image cannot be resized");
                extents[count - 2..].copy_from_slice(&[width, height]);
            }
            Operator::Convert { from, to } => {
                ensure!(
                    channels == from.channels(),
                    "{from} has {} channels, but the image has {channels}",
                    from.channels()
                );
                extents.splice(..count - 2, Some(to.channels()).filter(|&channels| channels > 1));
            }
            Operator::Histogram => {
                ensure!(!ty.is_float(), "a histogram counts integers, not {ty}");
                return Ok((Type::U32, [&[1 << ty.bits()], &extents[..count - 2]].concat()));
            }
        }
        Ok((ty, extents))
    }

    /// Returns the result in a new buffer.
    pub fn run<T: Element>(&self, input: View) -> Result<Buffer<T>> {
        let mut output = Buffer::new(&self.output_shape(&input)?.1)?;
        self.apply(input, output.view_mut())?;
        Ok(output)
    }

    /// Writes the result to `output`, which has the [`output_shape`](Operator::output_shape).
    pub fn apply(&self, input: View, output: View) -> Result<()> {
        let (ty, extents) = self.output_shape(&input)?;
        let found: Vec<usize> = output.dims().iter().map(|dim| dim.extent as usize).collect();
        ensure!(
            (output.ty(), &found) == (ty, &extents),
            "the output must be {extents:?} of {ty}, not {found:?} of {}",
            output.ty()
        );
        let (from, to) = (
            pixels(input.dims()),
            if *self == Operator::Histogram { bins(output.dims()) } else { pixels(output.dims()) },
        );
        let (ty, channels) = (input.ty(), from[0].extent);
        let device = input.residence().and_then(Residence::device);
        let mut case = Case {
            device,
            operator: *self,
            ty,
            channels,
            flat: false,
            is_staged: false,
            resizing: Resizing::default(),
        };
        let is_packed =
            |dims: &[Dim]| channels == 1 || dims[0].stride == 1 && dims[1].stride == channels;
        let (input, output) = match self {
            Operator::Transpose => {
                let gpu = case.device.as_ref().map(Accelerator::describe);
                let can_stage = gpu.is_some_and(|gpu| gpu.tuning.has_fast_local_memory);
                // Pixels of 1, 2, 4 or 8 bytes move as single integers.
                let whole = Type::integer(false, 8 * ty.bytes() * channels.clamp(0, 16) as u32);
                let movable = |view: &View, dims: &[Dim], whole: Type| {
                    is_packed(dims) && dims[2].stride % channels == 0 && view.is_aligned_for(whole)
                };
                let Some(whole) =
                    whole.filter(|&it| movable(&input, &from, it) && movable(&output, &to, it))
                else {
                    case.is_staged = can_stage
                        && (1..=transpose::VECTOR / ty.bytes() as i32).contains(&channels);
                    return case
                        .pipeline()?
                        .call([input.recast(ty, &from)?.into(), output.recast(ty, &to)?.into()]);
                };
                let merged = |dims: &[Dim]| {
                    [1, 2].map(|at| Dim { stride: dims[at].stride / channels, ..dims[at] })
                };
                let views =
                    [input.recast(whole, &merged(&from))?, output.recast(whole, &merged(&to))?];
                let is_staged = can_stage && views.iter().any(transpose::has_odd_rows);
                case = Case { ty: whole, channels: 1, flat: true, is_staged, ..case };
                views.into()
            }
            Operator::Resize { .. } => {
                // The sizes are arguments, so that one pipeline serves them all.
                case.operator = Operator::Resize { width: 0, height: 0 };
                case.resizing = Resizing {
                    enlarges: to[2].extent > from[2].extent,
                    has_pairs: [1, 2].map(|at| from[at].extent > 1),
                };
                let [x, y] =
                    [1, 2].map(|at| (from[at].extent as f32 / to[at].extent.max(1) as f32).into());
                return case.pipeline()?.call([
                    input.recast(ty, &from)?.into(),
                    x,
                    y,
                    output.recast(ty, &to)?.into(),
                ]);
            }
            Operator::Convert { .. } | Operator::Histogram => {
                let counts = output.ty();
                (input.recast(ty, &from)?, output.recast(counts, &to)?)
            }
            _ => {
                case.flat = is_packed(&from) && is_packed(&to);
                let shaped = |dims: &[Dim]| match case.flat {
                    true => vec![
                        Dim {
                            min: 0,
                            extent: dims[1].extent.saturating_mul(channels),
                            stride: dims[1].stride / channels,
                        },
                        dims[2],
                    ],
                    false => dims.to_vec(),
                };
                (input.recast(ty, &shaped(&from))?, output.recast(ty, &shaped(&to))?)
            }
        };
        case.pipeline()?.call([input.into(), output.into()])
    }
}

/// `[channel, x, y]`, each from 0.
fn pixels(dims: &[Dim]) -> Vec<Dim> {
    let channel = (dims.len() == 2).then_some(Dim { min: 0, extent: 1, stride: 1 });
    channel.into_iter().chain(dims.iter().map(|&dim| Dim { min: 0, ..dim })).collect()
}

/// `[value, channel]`, each from 0.
fn bins(dims: &[Dim]) -> Vec<Dim> {
    let channel = (dims.len() == 1).then_some(Dim { min: 0, extent: 1, stride: 1 });
    dims.iter().map(|&dim| Dim { min: 0, ..dim }).chain(channel).collect()
}

impl Case {
    fn pipeline(self) -> Result<Arc<Pipeline>> {
        // Only ever tried, so that a fork while it is held costs the child no more than speed.
        static KEPT: Mutex<Vec<(Case, Arc<Pipeline>)>> = Mutex::new(Vec::new());
        let known = KEPT
            .try_lock()
            .ok()
            .and_then(|kept| kept.iter().find(|it| it.0 == self).map(|it| it.1.clone()));
        if let Some(pipeline) = known {
            return Ok(pipeline);
        }
        let pipeline = Arc::new(self.build()?);
        if let Ok(mut kept) = KEPT.try_lock() {
            kept.truncate(MAX_KEPT - 1);
            kept.insert(0, (self, pipeline.clone()));
        }
        Ok(pipeline)
    }

    fn build(&self) -> Result<Pipeline> {
        let Case { operator, ty, channels, flat, .. } = *self;
        let [c, x, y] = vars(["c", "x", "y"]);
        let input = ImageParam::new(ty, if flat { 2 } else { 3 }, "input");
        let mut inputs = vec![(&input).into()];
        let rows = || {
            let (sample, width, height) = match flat {
                true => (input.at((x, y)), input.extent(0) / channels, input.extent(1)),
                false => {
                    (input.at((x % channels, x / channels, y)), input.extent(1), input.extent(2))
                }
            };
            Ok(Rows {
                samples: Func::define("samples", (x, y), sample)?,
                channels,
                width,
                height,
                on_gpu: self.device.is_some(),
            })
        };
        let shaped = |result: Func| {
            if flat {
                Ok(result)
            } else {
                Func::define("pixels", (c, x, y), result.at((x * channels + c, y)))
            }
        };
        let room = self.device.as_ref().map_or(0, |device| device.describe().local_memory);
        let output = match operator {
            Operator::Transpose if self.is_staged => {
                transpose::through_shared_memory(&input, channels, room)?
            }
            Operator::Transpose if flat => Func::define("transposed", (x, y), input.at((y, x)))?,
            Operator::Transpose => Func::define("transposed", (c, x, y), input.at((c, y, x)))?,
            Operator::BoxBlur { radius } => shaped(filters::box_blur(&rows()?, radius as i32)?)?,
            Operator::GaussianBlur { radius, sigma } => {
                shaped(filters::gaussian_blur(&rows()?, radius as i32, sigma)?)?
            }
            Operator::Sobel => shaped(filters::sobel(&rows()?)?)?,
            Operator::Dilate { radius } => {
                shaped(filters::extreme(&rows()?, radius as i32, manylane_jit::max)?)?
            }
            Operator::Erode { radius } => {
                shaped(filters::extreme(&rows()?, radius as i32, manylane_jit::min)?)?
            }
            Operator::Resize { .. } => {
                let steps =
                    ["x_step", "y_step"].map(|name| manylane_jit::Param::new(Type::F32, name));
                inputs.extend(steps.iter().map(Into::into));
                resize::bilinear(
                    &input,
                    channels,
                    &steps,
                    self.resizing,
                    self.device.is_none().then(|| Target::host().vector_bytes() as i32 / 4),
                )?
            }
            Operator::Convert { from, to } => colour::convert(&input, from, to)?,
            Operator::Histogram => {
                let all = RDom::new([(0, input.extent(1)), (0, input.extent(2))])?;
                let counts = Func::define("counts", (x, c), Expr::constant(0u32))?;
                counts.add((cast::<i32>(input.at((c, all.x(), all.y()))), c), 1)?;
                counts
            }
        };
        match &self.device {
            Some(device) => Pipeline::on_device(&[output], &inputs, device),
            None => Pipeline::with_inputs(&[output], &inputs),
        }
    }
}
