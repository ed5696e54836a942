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
    Accelerator, Buffer, Dim, Element, Expr, Func, ImageParam, Param, Pipeline, RDom, Residence,
    Result, Target, Type, View, bail, cast, ensure, max, min, vars,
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
        let ty = input.ty();
        let mut extents: Vec<usize> = input.dims().iter().map(|dim| dim.extent as usize).collect();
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
        let counts = *self == Operator::Histogram;
        let output = reshaped(output, if counts { bins } else { pixels })?;
        let input = reshaped(input, pixels)?;
        let case = Case::new(*self, &input);
        match self {
            Operator::Transpose => case.transpose(input, output),
            Operator::Resize { .. } => case.resize(input, output),
            Operator::Convert { .. } | Operator::Histogram => case.call(input, output),
            _ if is_packed(&input) && is_packed(&output) => Case { flat: true, ..case }
                .call(reshaped(input, samples)?, reshaped(output, samples)?),
            _ => case.call(input, output),
        }
    }

    /// The pipeline for images of this type and size, whatever their strides.
    pub fn pipeline(&self, input: View) -> Result<OperatorPipeline> {
        self.output_shape(&input)?;
        let input = reshaped(input, pixels)?;
        let mut case = Case::new(*self, &input);
        let mut scalars = Vec::new();
        match *self {
            Operator::Resize { width, height } => {
                let steps;
                (case, steps) = case.resizing(&input, [width as i32, height as i32]);
                scalars.extend(steps);
            }
            Operator::Transpose | Operator::Convert { .. } | Operator::Histogram => {}
            _ => case.flat = true,
        }
        Ok(OperatorPipeline { pipeline: case.build()?, scalars, is_flat: case.flat })
    }
}

/// It takes the input, the scalars and the output.
pub struct OperatorPipeline {
    pub pipeline: Pipeline,
    pub scalars: Vec<f32>,
    /// Images are `[sample, y]`, with the channels of each pixel side by side, and not
    /// `[channel, x, y]`.
    pub is_flat: bool,
}

fn reshaped<'a>(view: View<'a>, shape: fn(&[Dim]) -> Vec<Dim>) -> Result<View<'a>> {
    let ty = view.ty();
    let dims = shape(view.dims());
    view.recast(ty, &dims)
}

/// Whether the samples of each row of `[channel, x, y]` are evenly spaced.
fn is_packed(image: &View) -> bool {
    let [channel, x] = [0, 1].map(|at| image.dims()[at]);
    channel.extent == 1 || channel.stride == 1 && x.stride == channel.extent
}

/// `[sample, y]`, for a packed `[channel, x, y]`.
fn samples(dims: &[Dim]) -> Vec<Dim> {
    let channels = dims[0].extent;
    let extent = dims[1].extent.saturating_mul(channels);
    vec![Dim { min: 0, extent, stride: dims[1].stride / channels }, dims[2]]
}

/// The integer that the pixels of `[channel, x, y]` can move as, if they have 1, 2, 4 or 8 bytes.
fn whole_pixel(image: &View) -> Option<Type> {
    let channels = image.dims()[0].extent;
    let ty = Type::integer(false, 8 * image.ty().bytes() * channels.clamp(0, 16) as u32)?;
    let rows_are_whole = image.dims()[2].stride % channels == 0;
    (is_packed(image) && rows_are_whole && image.is_aligned_for(ty)).then_some(ty)
}

/// `[x, y]` of such integers.
fn whole_pixels(image: View, ty: Type) -> Result<View> {
    let dims = image.dims();
    let dims = [1, 2].map(|at| Dim { stride: dims[at].stride / dims[0].extent, ..dims[at] });
    image.recast(ty, &dims)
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
    /// For an input of `[channel, x, y]`.
    fn new(operator: Operator, input: &View) -> Case {
        Case {
            device: input.residence().and_then(Residence::device),
            operator,
            ty: input.ty(),
            channels: input.dims()[0].extent,
            flat: false,
            is_staged: false,
            resizing: Resizing::default(),
        }
    }

    fn call(self, input: View, output: View) -> Result<()> {
        self.pipeline()?.call([input.into(), output.into()])
    }

    fn transpose(self, input: View, output: View) -> Result<()> {
        let gpu = self.device.as_ref().map(Accelerator::describe);
        let can_stage = gpu.is_some_and(|gpu| gpu.tuning.has_fast_local_memory);
        let Some(ty) = whole_pixel(&input).and(whole_pixel(&output)) else {
            let fits = (1..=transpose::VECTOR / self.ty.bytes() as i32).contains(&self.channels);
            return Case { is_staged: can_stage && fits, ..self }.call(input, output);
        };
        let input = whole_pixels(input, ty)?;
        let output = whole_pixels(output, ty)?;
        let is_staged = can_stage && [&input, &output].into_iter().any(transpose::has_odd_rows);
        Case { ty, channels: 1, flat: true, is_staged, ..self }.call(input, output)
    }

    fn resize(self, input: View, output: View) -> Result<()> {
        let (case, [x_step, y_step]) =
            self.resizing(&input, [1, 2].map(|at| output.dims()[at].extent));
        case.pipeline()?.call([input.into(), x_step.into(), y_step.into(), output.into()])
    }

    /// The case that resizes to this width and height, and the steps that it takes as arguments.
    fn resizing(self, input: &View, to: [i32; 2]) -> (Case, [f32; 2]) {
        let from = [1, 2].map(|at| input.dims()[at].extent);
        let case = Case {
            // The sizes are arguments, so that one pipeline serves them all.
            operator: Operator::Resize { width: 0, height: 0 },
            resizing: Resizing { enlarges: to[1] > from[1], has_pairs: from.map(|it| it > 1) },
            ..self
        };
        (case, [0, 1].map(|at| from[at] as f32 / to[at].max(1) as f32))
    }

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
            Operator::Dilate { radius } => shaped(filters::extreme(&rows()?, radius as i32, max)?)?,
            Operator::Erode { radius } => shaped(filters::extreme(&rows()?, radius as i32, min)?)?,
            Operator::Resize { .. } => {
                let steps = ["x_step", "y_step"].map(|name| Param::new(Type::F32, name));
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
