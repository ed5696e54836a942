//! Functions that other code computes: Halide's `define_extern`.
//!
//! A pipeline reads such a function as an image. Before each call, a bounds query finds the region
//! that is read, the code says what it needs for that, pipelines of their own compute its arguments,
//! and the code fills the image.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use manylane_pipeline::{
    Dim, Element, ErrorKind, ExternArgument, ExternStage, Func, Input, Machine, Queried, Result,
    Type, Var, ensure,
};

use super::gpu::Accelerator;
use super::{Argument, Pipeline, View, compiling};

/// The code of an extern function. Its arguments are in the order given to [`DefineExtern`], with a
/// buffer for each value of a function.
pub trait Extern: Send + Sync + 'static {
    /// Sets the min and extent of each open argument to what is needed to compute `output`. Each
    /// starts as the output's region, as far as it has those dimensions.
    fn query(&self, _arguments: &mut [(Type, Queried)], _output: &[Dim]) -> Result<()> {
        Ok(())
    }

    /// Fills the outputs. All the buffers are dense: see [`View::as_slice`].
    fn compute(&self, arguments: &[Argument], outputs: &mut [View]) -> Result<()>;
}

/// Gives a function its definition as code.
pub trait DefineExtern {
    /// The function has values of these types and these pure variables. It is computed once for
    /// each call of a pipeline, before any other.
    fn define_extern(
        &self,
        code: impl Extern,
        arguments: &[ExternArgument],
        types: &[Type],
        args: &[Var],
    ) -> Result<&Self>;
}

struct Code(Box<dyn Extern>);

impl DefineExtern for Func {
    fn define_extern(
        &self,
        code: impl Extern,
        arguments: &[ExternArgument],
        types: &[Type],
        args: &[Var],
    ) -> Result<&Func> {
        self.define_by(Arc::new(Code(Box::new(code))), arguments, types, args)
    }
}

impl View<'_> {
    fn dense_length<T: Element>(&self) -> Result<usize> {
        ensure!(T::TYPE == self.ty(), "the buffer holds {}, not {}", self.ty(), T::TYPE);
        let is_dense = self.dims().iter().all(|dim| dim.stride > 0)
            && self.addresses().len() == self.size_in_bytes();
        ensure!(
            is_dense && self.residence().is_none(),
            "the buffer is not one run of the host's memory"
        );
        Ok(self.size_in_bytes() / size_of::<T>())
    }

    /// The elements, if they leave no gaps and are on the host alone.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        // SAFETY: that many elements of this type lie from the origin on, while the view lives.
        Ok(unsafe { std::slice::from_raw_parts(self.origin().cast(), self.dense_length::<T>()?) })
    }

    /// Like [`View::as_slice`], for an output.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        ensure!(self.is_writable(), "the buffer is read-only");
        // SAFETY: as above, and only the owner of a writable view reaches its elements.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(self.origin().cast(), self.dense_length::<T>()?)
        })
    }

    /// The element at the min of each dimension, for code in another language.
    pub fn as_ptr(&self) -> *mut u8 {
        self.origin()
    }
}

/// A dense buffer of zeros, of any type.
pub(super) struct Scratch {
    ty: Type,
    dims: Vec<Dim>,
    words: Vec<u64>,
}

impl Scratch {
    fn new(ty: Type, region: &[Dim]) -> Result<Scratch> {
        ensure!(
            region.iter().all(|dim| dim.extent >= 0),
            "an extern function asks for a negative extent"
        );
        let extents: Vec<usize> = region.iter().map(|dim| dim.extent as usize).collect();
        let (mut dims, count) = super::buffer::dense(&extents)?;
        dims.iter_mut().zip(region).for_each(|(dim, wanted)| dim.min = wanted.min);
        let words = bytemuck::try_zeroed_vec((count * ty.bytes() as usize).div_ceil(8))
            .map_err(|()| ErrorKind::Limit.error("there is no memory for an extern function"))?;
        Ok(Scratch { ty, dims, words })
    }

    /// Its integers take any value, and its floats lie from 1 to 2.
    pub fn of_noise(ty: Type, region: &[Dim]) -> Result<Scratch> {
        let mut scratch = Scratch::new(ty, region)?;
        let mut random = fastrand::Rng::with_seed(0);
        let one = ty.bits_of_integer(1);
        let (fixed, free) = match ty {
            Type::Bool => (0, 1),
            _ if ty.is_float() => (one, (1 << one.trailing_zeros()) - 1),
            _ => (0, u64::MAX),
        };
        let size = ty.bytes() as usize;
        for element in bytemuck::cast_slice_mut::<_, u8>(&mut scratch.words).chunks_mut(size) {
            element.copy_from_slice(&(fixed | random.u64(..) & free).to_le_bytes()[..size]);
        }
        Ok(scratch)
    }

    pub fn view(&mut self) -> Result<View<'_>> {
        // SAFETY: the words hold the dense dimensions, and are borrowed with the view.
        unsafe { View::from_raw(self.ty, self.words.as_mut_ptr().cast(), &self.dims, true) }
    }
}

/// An extern function that a pipeline reads.
struct Producer {
    stage: Arc<ExternStage>,
    /// One for each of its arguments.
    suppliers: Vec<Pipeline>,
}

/// What a pipeline keeps for its extern functions.
#[derive(Default)]
pub(super) struct Externs {
    producers: Vec<Producer>,
    /// The latest bounds query and its answer, since most calls are like the one before.
    latest: Mutex<[Vec<Queried>; 2]>,
}

impl Externs {
    pub fn new(
        inputs: &[Input],
        machine: &Machine,
        accelerator: Option<&Accelerator>,
    ) -> Result<Externs> {
        let mut externs = Externs::default();
        for (stage, _) in inputs.iter().filter_map(producer) {
            if externs.producers.iter().all(|known| !Arc::ptr_eq(&known.stage, stage)) {
                let supplier = |(func, _): &(Func, _)| {
                    let outputs = std::slice::from_ref(func);
                    Pipeline::build(outputs, inputs, machine.clone(), accelerator.cloned())
                };
                let suppliers = stage.arguments.iter().map(supplier).collect::<Result<_>>()?;
                externs.producers.push(Producer { stage: stage.clone(), suppliers });
            }
        }
        Ok(externs)
    }

    pub fn is_empty(&self) -> bool {
        self.producers.is_empty()
    }
}

fn producer(input: &Input) -> Option<&(Arc<ExternStage>, usize)> {
    if let Input::Image(image) = input { image.producer() } else { None }
}

fn shared<'a>(argument: &'a Argument) -> Argument<'a> {
    match argument {
        &Argument::Scalar(ty, bits) => Argument::Scalar(ty, bits),
        Argument::Buffer(view) => view.shared().into(),
    }
}

fn fixed(argument: &Argument) -> Queried {
    match argument {
        &Argument::Scalar(_, bits) => Queried::Scalar(bits),
        Argument::Buffer(view) => Queried::Fixed(view.dims().to_vec()),
    }
}

fn dims(queried: &Queried) -> &[Dim] {
    match queried {
        Queried::Fixed(dims) | Queried::Open(dims) => dims,
        Queried::Scalar(_) => &[],
    }
}

/// The least box that holds them all.
fn covering<'a>(regions: impl IntoIterator<Item = &'a [Dim]>) -> Vec<Dim> {
    let join = |a: Vec<Dim>, b: Vec<Dim>| {
        let dim = |(a, b): (Dim, Dim)| {
            let min = a.min.min(b.min);
            let end = a.min.saturating_add(a.extent).max(b.min.saturating_add(b.extent));
            Dim { min, extent: end.saturating_sub(min), stride: 0 }
        };
        a.into_iter().zip(b).map(dim).collect()
    };
    regions.into_iter().map(<[Dim]>::to_vec).reduce(join).unwrap_or_default()
}

impl Pipeline {
    /// The inputs that extern functions compute, which come last.
    fn extern_inputs(&self) -> &[Input] {
        let inputs = self.program.inputs();
        &inputs[inputs.iter().take_while(|it| !it.is_extern()).count()..]
    }

    /// The shapes of the extern inputs and then of the outputs, given the other inputs.
    fn shapes_after(&self, inputs: &[Argument], outputs: Vec<Queried>) -> Result<Vec<Queried>> {
        let parameters = &self.program.parameters()[inputs.len()..self.program.inputs().len()];
        let open = parameters
            .iter()
            .map(|it| Queried::Open(vec![Dim::default(); it.dimensions.unwrap_or(0)]));
        let asked: Vec<Queried> = inputs.iter().map(fixed).chain(open).chain(outputs).collect();
        let mut latest = self.externs.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest[0] != asked {
            let mut answer = asked.clone();
            compiling(|| self.program.query(&mut answer, &self.machine))?;
            *latest = [asked, answer];
        }
        Ok(latest[1][inputs.len()..].to_vec())
    }

    /// Runs the pipeline, given all its arguments but those that extern functions compute.
    pub(super) fn run_with_externs(
        &self,
        mut inputs: Vec<Argument>,
        tuning: Option<Duration>,
    ) -> Result<()> {
        let hidden = self.extern_inputs();
        let outputs = inputs.split_off(self.program.inputs().len() - hidden.len());
        if hidden.is_empty() {
            return self.run(inputs.into_iter().chain(outputs).collect(), tuning);
        }
        let parameters = self.program.parameters();
        let given =
            parameters[..inputs.len()].iter().chain(&parameters[inputs.len() + hidden.len()..]);
        given
            .zip(inputs.iter().chain(&outputs))
            .try_for_each(|it| super::jit::check(it.0, it.1))?;
        if outputs.iter().filter_map(Argument::view).all(View::is_empty) {
            return Ok(());
        }
        let shapes = self.shapes_after(&inputs, outputs.iter().map(fixed).collect())?;
        let mut filled: Vec<Option<Scratch>> = hidden.iter().map(|_| None).collect();
        for own in &self.externs.producers {
            let value = |at: usize| {
                let (_, value) =
                    producer(&hidden[at]).filter(|it| Arc::ptr_eq(&it.0, &own.stage))?;
                Some((at, *value))
            };
            let read: Vec<(usize, usize)> = (0..hidden.len()).filter_map(value).collect();
            let region = covering(read.iter().map(|it| dims(&shapes[it.0])));
            let mut values: Vec<_> =
                own.compute(self, &inputs, &region)?.into_iter().map(Some).collect();
            read.into_iter().for_each(|(at, value)| filled[at] = values[value].take());
        }
        let views = filled.iter_mut().flatten().map(|it| it.view().map(Argument::from));
        let views: Vec<Argument> = views.collect::<Result<_>>()?;
        self.run(inputs.into_iter().chain(views).chain(outputs).collect(), tuning)
    }

    /// Computes at least a region of each output.
    fn supply(&self, inputs: &[Argument], region: &[Dim]) -> Result<Vec<Scratch>> {
        let types = self.program.outputs()[0].types();
        let mut region = region.to_vec();
        if region.iter().all(|dim| dim.extent > 0) {
            // Its updates may touch more.
            let shapes = self.shapes_after(inputs, vec![Queried::Open(region); types.len()])?;
            region = dims(&shapes[shapes.len() - 1]).to_vec();
        }
        let mut values: Vec<Scratch> =
            types.into_iter().map(|ty| Scratch::new(ty, &region)).collect::<Result<_>>()?;
        let outputs = values.iter_mut().map(|it| it.view().map(Argument::from));
        self.run_with_externs(
            inputs.iter().map(shared).map(Ok).chain(outputs).collect::<Result<_>>()?,
            None,
        )?;
        Ok(values)
    }
}

impl Producer {
    /// Computes each value over a region, for a call of `reader` with these inputs.
    fn compute(
        &self,
        reader: &Pipeline,
        inputs: &[Argument],
        region: &[Dim],
    ) -> Result<Vec<Scratch>> {
        let Code(code) = self.stage.code.downcast_ref().expect("`define_extern` gave it");
        let arguments = || self.stage.arguments.iter().zip(&self.suppliers);
        let mut asked: Vec<(Type, Queried)> = Vec::new();
        for ((func, argument), supplier) in arguments() {
            let queried = match argument {
                ExternArgument::Scalar(_) => {
                    Queried::Scalar(supplier.supply(inputs, &[])?[0].words[0])
                }
                ExternArgument::Image(image) => {
                    let position =
                        reader.program.inputs().iter().position(|it| *it == image.into());
                    fixed(&inputs[position.expect("a program lists its inputs")])
                }
                ExternArgument::Func(_) => {
                    let dim = |at| {
                        region.get(at).copied().unwrap_or(Dim { min: 0, extent: 1, stride: 0 })
                    };
                    Queried::Open((0..func.args().len()).map(dim).collect())
                }
            };
            asked.extend(func.types().into_iter().map(|ty| (ty, queried.clone())));
        }
        let mut answers = asked.clone();
        if asked.iter().any(|it| matches!(it.1, Queried::Open(_))) {
            code.query(&mut answers, region)?;
        }
        for (asked, answer) in asked.iter_mut().zip(answers) {
            if let Queried::Open(region) = &mut asked.1 {
                let name = &self.stage.name;
                ensure!(
                    dims(&answer.1).len() == region.len(),
                    "{name} asks for a region with the wrong number of dimensions"
                );
                *region = dims(&answer.1).to_vec();
            }
        }

        let mut supplied: Vec<Option<Scratch>> = Vec::new();
        for ((func, argument), supplier) in arguments() {
            if matches!(argument, ExternArgument::Scalar(_)) {
                supplied.push(None);
                continue;
            }
            let own = &asked[supplied.len()..][..func.types().len()];
            let region = covering(own.iter().map(|it| dims(&it.1)));
            supplied.extend(supplier.supply(inputs, &region)?.into_iter().map(Some));
        }
        let mut given = Vec::new();
        for (buffer, (ty, queried)) in supplied.iter_mut().zip(&asked) {
            given.push(match (buffer, queried) {
                (None, &Queried::Scalar(bits)) => Argument::Scalar(*ty, bits),
                (buffer, _) => buffer.as_mut().expect("it was supplied").view()?.into(),
            });
        }
        let mut values: Vec<Scratch> =
            self.stage.types.iter().map(|&ty| Scratch::new(ty, region)).collect::<Result<_>>()?;
        let mut outputs: Vec<View> = values.iter_mut().map(Scratch::view).collect::<Result<_>>()?;
        code.compute(&given, &mut outputs)?;
        drop(outputs);
        Ok(values)
    }
}
