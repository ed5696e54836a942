//! Launching kernels: over which work-items, and with which arguments.

use bytemuck::{Pod, bytes_of};
use manylane_ir::KernelParam;
use manylane_runtime::{self as runtime, Arg, Command, NdRange, ensure};

use crate::number::{Number, are_alike, scalar_of};
use crate::{Buffer, Context, Image, Result, Sampler};

/// The work-items of a launch, in one, two or three dimensions. An array of sizes converts to it.
#[derive(Clone, Debug)]
pub struct Grid(Result<NdRange>);

impl Grid {
    /// So many work-items along x, y and z, in groups that the device chooses.
    pub fn new(size: impl AsRef<[usize]>) -> Grid {
        Grid(NdRange::new(size.as_ref()))
    }

    /// Sets the size of a work-group.
    pub fn local(self, size: impl AsRef<[usize]>) -> Grid {
        Grid(self.0.and_then(|range| range.with_local_size(size.as_ref())))
    }

    /// Sets the first global id.
    pub fn offset(self, offset: impl AsRef<[usize]>) -> Grid {
        Grid(self.0.and_then(|range| range.with_offset(offset.as_ref())))
    }
}

impl<const DIMENSIONS: usize> From<[usize; DIMENSIONS]> for Grid {
    fn from(size: [usize; DIMENSIONS]) -> Grid {
        Grid::new(size)
    }
}

/// What a kernel's parameter can be given: a number, an array for a vector, a [`Buffer`], an
/// [`Image`], a [`Sampler`], [`Local`] memory, or the [`Bytes`] of a struct.
pub trait Argument {
    fn to_arg(&self, param: &KernelParam) -> Result<Arg>;
}

/// So many bytes of local memory for each work-group.
#[derive(Clone, Copy, Debug)]
pub struct Local(pub usize);

/// Any plain value, passed as it lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<T>(pub T);

/// Refuses an `f64` for a `float`, or an `i32` for one. Only the built-in types can be told apart.
fn check_scalar<T: 'static>(param: &KernelParam) -> Result<()> {
    if let (Some(given), Some(wanted)) = (scalar_of::<T>(), Number::named(&param.type_name)) {
        let ty = &param.type_name;
        let name = &param.name;
        let rust = std::any::type_name::<T>();
        ensure!(
            are_alike(given, wanted.scalar),
            InvalidArgumentValue,
            "`{ty} {name}` cannot take {rust}"
        );
    }
    Ok(())
}

macro_rules! number_arguments {
    ($($ty:ty)*) => {$(
        impl Argument for $ty {
            fn to_arg(&self, param: &KernelParam) -> Result<Arg> {
                [*self].to_arg(param)
            }
        }
    )*};
}
number_arguments!(i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);

impl<T: Pod, const LANES: usize> Argument for [T; LANES] {
    fn to_arg(&self, param: &KernelParam) -> Result<Arg> {
        check_scalar::<T>(param)?;
        let mut bytes = bytes_of(self).to_vec();
        if LANES == 3 && Number::named(&param.type_name).is_some_and(|number| number.lanes == 3) {
            bytes.resize(4 * size_of::<T>(), 0);
        }
        Ok(Arg::bytes(&bytes))
    }
}

impl<T: Pod> Argument for Bytes<T> {
    fn to_arg(&self, _: &KernelParam) -> Result<Arg> {
        Ok(Arg::bytes(bytes_of(&self.0)))
    }
}

impl<T: Pod> Argument for Buffer<T> {
    fn to_arg(&self, param: &KernelParam) -> Result<Arg> {
        check_scalar::<T>(param).map(|()| self.raw().into())
    }
}

impl Argument for Image {
    fn to_arg(&self, _: &KernelParam) -> Result<Arg> {
        Ok(self.raw().into())
    }
}

impl Argument for Sampler {
    fn to_arg(&self, _: &KernelParam) -> Result<Arg> {
        Ok((*self).into())
    }
}

impl Argument for Local {
    fn to_arg(&self, _: &KernelParam) -> Result<Arg> {
        Ok(Arg::Local(self.0))
    }
}

impl Argument for Arg {
    fn to_arg(&self, _: &KernelParam) -> Result<Arg> {
        Ok(self.clone())
    }
}

/// One kernel of a [`Program`](crate::Program). Any number of threads may launch it.
#[derive(Clone)]
pub struct Kernel {
    context: Context,
    raw: runtime::Kernel,
}

impl Kernel {
    pub(crate) fn new(context: Context, raw: runtime::Kernel) -> Kernel {
        Kernel { context, raw }
    }

    pub fn name(&self) -> &str {
        self.raw.name()
    }

    pub fn params(&self) -> &[KernelParam] {
        self.raw.params()
    }

    /// Enqueues a run. Reading a buffer, or [`Context::finish`], waits for it.
    ///
    /// # Safety
    /// The kernel is C that nothing confines. With these arguments and work-items it must stay
    /// within its memory, and do nothing else that OpenCL C leaves undefined.
    #[expect(unsafe_code)]
    pub unsafe fn launch(&self, grid: impl Into<Grid>, arguments: &[&dyn Argument]) -> Result<()> {
        let args = self.args(arguments)?;
        // SAFETY: our caller vouches for the kernel.
        unsafe { self.context.queue().launch(&self.raw, args, &grid.into().0?) }.map(drop)
    }

    /// Like [`Kernel::launch`], for any kernel, in a context that [`Context::checked_cpu`] made. An
    /// access that leaves the kernel's arguments and variables is not made, and fails the launch.
    pub fn launch_checked(&self, grid: impl Into<Grid>, arguments: &[&dyn Argument]) -> Result<()> {
        let args = self.args(arguments)?;
        let queue = self.context.queue();
        let launch = Command::launch_checked(queue.device(), &self.raw, args, &grid.into().0?)?;
        queue.enqueue(launch, &[]).map(drop)
    }

    fn args(&self, arguments: &[&dyn Argument]) -> Result<Vec<Arg>> {
        self.raw.check_argument_count(arguments.len())?;
        arguments.iter().zip(self.params()).map(|(given, param)| given.to_arg(param)).collect()
    }

    pub fn raw(&self) -> &runtime::Kernel {
        &self.raw
    }
}
