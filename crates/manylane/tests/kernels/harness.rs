//! Short ways to build and run a kernel. Source is OpenCL C 3.0, and must build without warnings.

use manylane::{Argument, Buffer, Context, Grid, Kernel, Pod};

pub const OPTIONS: &str = "-cl-std=CL3.0";

thread_local! {
    // A queue for each test, so that none hears of another's failures.
    static CONTEXT: Context = Context::cpu().unwrap();
}

pub fn context() -> Context {
    CONTEXT.with(Context::clone)
}

pub fn buffer<T: Pod>(data: &[T]) -> Buffer<T> {
    context().buffer(data).unwrap()
}

/// The last kernel of `source`.
#[track_caller]
pub fn kernel(source: &str) -> Kernel {
    let program = context().build_with(source, OPTIONS).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(program.log(), "");
    program.kernels().unwrap().pop().expect("the source has a kernel")
}

/// Enqueues a kernel that a test has written.
#[expect(unsafe_code)]
pub fn launch(
    kernel: &Kernel,
    grid: impl Into<Grid>,
    arguments: &[&dyn Argument],
) -> manylane::Result<()> {
    // SAFETY: each test gives its kernel the memory that it uses.
    unsafe { kernel.launch(grid, arguments) }
}

/// Runs the last kernel of `source` with `inputs` and then a buffer of `len` zeros, and returns
/// that buffer.
#[track_caller]
pub fn run<T: Pod>(
    source: &str,
    grid: impl Into<Grid>,
    inputs: &[&dyn Argument],
    len: usize,
) -> Vec<T> {
    let output = context().zeros::<T>(len).unwrap();
    let arguments: Vec<&dyn Argument> = inputs.iter().copied().chain([&output as _]).collect();
    let results = launch(&kernel(source), grid, &arguments).and_then(|()| output.to_vec());
    results.unwrap_or_else(|error| panic!("{error}"))
}

/// Requires that one work-item for each expected element leave those in its only buffer.
#[track_caller]
pub fn check<T: Pod + PartialEq + std::fmt::Debug>(source: &str, expected: &[T]) {
    assert_eq!(run::<T>(source, [expected.len()], &[], expected.len()), expected);
}

/// The log of a build that must fail.
#[track_caller]
pub fn build_error(source: &str) -> String {
    context().build_with(source, OPTIONS).err().expect("the build fails").message
}
