//! Builds OpenCL C and runs it, on the CPU's vector units or on a GPU, without the C API.
//!
//! ```
//! let context = manylane::Context::cpu()?;
//! let program = context.build(
//!     "kernel void scale(global float *x, float by) { x[get_global_id(0)] *= by; }",
//! )?;
//! let x = context.buffer(&[1.0f32, 2.0, 3.0])?;
//! // SAFETY: there is one work-item for each element.
//! unsafe { program.kernel("scale")?.launch([x.len()], &[&x, &10.0f32])? };
//! assert_eq!(x.to_vec()?, [10.0, 20.0, 30.0]);
//! # Ok::<(), manylane::Error>(())
//! ```
//!
//! Arguments are checked against the kernel's parameters, and memory lives as long as a launch
//! uses it. The kernel itself is C, which may write anywhere, so [`Kernel::launch`] is `unsafe`.
//! [`Kernel::launch_checked`] is safe, and runs on a device that checks every access.
//!
//! A [`Context`] is one device and one in-order queue. [`runtime`] is the layer beneath, with
//! events, several queues, sub-buffers and shared memory.

pub use manylane_api::*;
#[cfg(feature = "cli")]
pub use manylane_command as cli;

/// Common operations on images, each written once as a pipeline.
///
/// An image has the dimensions `[x, y]` or `[channel, x, y]`, as interleaved pixels do, and any
/// strides. An operator runs on the GPU that holds a copy of its input, and otherwise on the CPU.
///
/// ```
/// use manylane::operators::Operator;
/// use manylane::pipeline::Buffer;
///
/// let image = Buffer::from_fn(&[3, 64, 48], |at| at[1] as u8)?;
/// let turned: Buffer<u8> = Operator::Transpose.run(image.view())?;
/// assert_eq!(turned[[0, 5, 60]], 60);
/// # Ok::<(), manylane::pipeline::Error>(())
/// ```
pub mod operators {
    pub use manylane_operators::*;
}

/// Pipelines: write the algorithm once, and schedule it apart.
///
/// ```
/// use manylane::pipeline::*;
///
/// let [x, y, yi] = vars(["x", "y", "yi"]);
/// let input = ImageParam::new(Type::U16, 2, "input");
/// let padded = Boundary::RepeatEdge.around(&input)?;
/// let rows = Func::define("rows", (x, y), (padded.at((x - 1, y)) + padded.at((x + 1, y))) / 2)?;
/// let blur = Func::define("blur", (x, y), (rows.at((x, y - 1)) + rows.at((x, y + 1))) / 2)?;
///
/// // Without these two lines, Manylane chooses a schedule.
/// blur.split(y, y, yi, 32)?.parallel(y)?.vectorize_by(x, 16)?;
/// rows.store_at(&blur, y)?.compute_at(&blur, yi)?.vectorize_by(x, 16)?;
///
/// input.set(Buffer::from_fn(&[640, 480], |at| at[0] as u16)?);
/// let result = blur.realize::<u16>(&[640, 480])?;
/// assert_eq!(result[[100, 7]], 100);
/// # Ok::<(), Error>(())
/// ```
///
/// Every access is proved or checked to be within its buffer, whatever wraps.
pub mod pipeline {
    pub use manylane_jit::*;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/pipelines.md")]
struct Manual;
