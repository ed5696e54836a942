//! Saving pipelines, with the elements of the images that have been set.
#![allow(unsafe_code)]

use manylane_pipeline::{
    Constant, Dim, ImageParam, Input, Program, Restored, Result, Type, ensure,
};

use super::jit::{Binding, host_target};
use super::{Bind, Memory, Pipeline, View, compiling};

/// The algorithm and the schedule, the values of the parameters, and the elements of each image
/// that has been set. The target and the machine code are left out.
pub fn serialize_pipeline(pipeline: &Pipeline) -> Result<Vec<u8>> {
    serialize_program(&pipeline.program, pipeline.given, |_| true)
}

/// A pipeline for the host. Each of `inputs` takes the place of the one with its name.
pub fn deserialize_pipeline(bytes: &[u8], inputs: &[Input]) -> Result<Pipeline> {
    let by_name = |_, own: &Input| inputs.iter().find(|it| it.name() == own.name()).cloned();
    let (program, given) = deserialize_program(bytes, by_name)?;
    Pipeline::from_program(program, given, host_target()?)
}

/// New inputs like those of a serialized pipeline, which [`deserialize_pipeline`] can be given.
pub fn deserialize_parameters(bytes: &[u8]) -> Result<Vec<Input>> {
    let (program, _) = deserialize_program(bytes, |_, _| None)?;
    // A new image has none of the wrappers, which belong to this reading's functions.
    let plain = |input: &Input| {
        let Input::Image(old) = input else { return input.clone() };
        let image = ImageParam::new(old.ty(), old.dimensions(), old.name());
        image.bind(old.binding());
        Input::Image(image)
    };
    Ok(program.inputs().iter().map(plain).collect())
}

/// Like [`serialize_pipeline`], for a program whose calls give its first `given` inputs. It saves
/// the elements only of the images whose positions it is told to `keep`.
pub fn serialize_program(
    program: &Program,
    given: usize,
    keep: impl Fn(usize) -> bool,
) -> Result<Vec<u8>> {
    let contents = |(position, input): (usize, &Input)| match input {
        Input::Image(image) if keep(position) && image.binding().is_some() => {
            Binding::constant(image).map(Some)
        }
        _ => Ok(None),
    };
    let contents = program.inputs().iter().enumerate().map(contents).collect::<Result<_>>()?;
    compiling(|| program.to_bytes(given, contents))
}

/// The program, and how many inputs its calls give. See [`Program::from_bytes`].
pub fn deserialize_program(
    bytes: &[u8],
    replace: impl Send + FnMut(usize, &Input) -> Option<Input>,
) -> Result<(Program, usize)> {
    let Restored { program, given, contents } = compiling(|| Program::from_bytes(bytes, replace))?;
    for (input, contents) in program.inputs().iter().zip(contents) {
        if let (Input::Image(image), Some(contents)) = (input, contents) {
            image.set(Elements::new(image, contents)?);
        }
    }
    Ok((program, given))
}

/// What came with an image.
struct Elements {
    ty: Type,
    dims: Vec<Dim>,
    words: Vec<u64>,
    /// The position in bytes of the element at the min of each dimension.
    origin: usize,
}

impl Elements {
    fn new(image: &ImageParam, Constant { dims, bytes, origin }: Constant) -> Result<Elements> {
        let elements =
            Elements { ty: image.ty(), dims, words: bytemuck::pod_collect_to_vec(&bytes), origin };
        let start = elements.words.as_ptr().addr();
        // SAFETY: the view is only asked where it lies.
        let view = unsafe { elements.unchecked_view() }?;
        let reached = view.addresses();
        let is_within = origin <= bytes.len()
            && start <= reached.start
            && reached.start < reached.end
            && reached.end <= start + bytes.len();
        ensure!(
            view.dims().len() == image.dimensions() && (view.is_empty() || is_within),
            "the serialized elements of {} do not match its shape",
            image.name()
        );
        drop(view);
        Ok(elements)
    }

    /// # Safety
    /// The dimensions stay within the words.
    unsafe fn unchecked_view(&self) -> Result<View<'_>> {
        let origin = self.words.as_ptr().cast::<u8>().cast_mut().wrapping_add(self.origin);
        // SAFETY: the caller's promise.
        unsafe { View::from_raw(self.ty, origin, &self.dims, false) }
    }
}

impl Memory for Elements {
    fn view(&self) -> View<'_> {
        // SAFETY: that was checked when it was made.
        unsafe { self.unchecked_view() }.expect("it was checked when it was made")
    }
}
