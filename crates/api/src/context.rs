//! A device to work on, and the programs that are built for it.

use manylane_runtime::{self as runtime, Queue, QueueOptions};

use crate::{Device, Kernel, Result};

/// One device, and a queue that runs its commands in order. A clone shares the queue.
#[derive(Clone)]
pub struct Context {
    queue: Queue,
}

impl Context {
    /// Opens one of [`Device::all`].
    pub fn new(device: &Device) -> Result<Context> {
        // A launch that fails is reported to whoever waits next, and not also on standard error.
        let context =
            runtime::Context::with_listener(std::slice::from_ref(device), Some(Box::new(|_| {})))?;
        Ok(Context { queue: Queue::new(&context, device, QueueOptions::default())? })
    }

    pub fn cpu() -> Result<Context> {
        Context::new(&Device::cpu()?)
    }

    /// The processor with its checks on, where [`Kernel::launch_checked`] runs any kernel safely.
    pub fn checked_cpu() -> Result<Context> {
        Context::new(&Device::checked_cpu()?)
    }

    pub fn device(&self) -> &Device {
        self.queue.device()
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Compiles OpenCL C or a SPIR-V binary. If the source is wrong, the error's message is the build log.
    pub fn build(&self, source: impl AsRef<[u8]>) -> Result<Program> {
        self.build_with(source, "")
    }

    /// Like [`Context::build`], with the options of `clBuildProgram`: `-DN=4 -cl-std=CL3.0`.
    pub fn build_with(&self, source: impl AsRef<[u8]>, options: &str) -> Result<Program> {
        let context = self.queue.context();
        let source = source.as_ref();
        let program = match manylane_spirv::is_spirv(source) {
            true => runtime::Program::from_il(context, source)?,
            false => runtime::Program::from_source(context, source),
        };
        program.build(options)?;
        Ok(Program { context: self.clone(), program })
    }

    /// Waits for all launches, and reports the first that has failed since the last call.
    pub fn finish(&self) -> Result<()> {
        self.queue.finish()
    }
}

/// Source that has been built. Each kernel's machine code is made at its first launch.
#[derive(Clone)]
pub struct Program {
    context: Context,
    program: runtime::Program,
}

impl Program {
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel::new(self.context.clone(), self.program.kernel(name)?))
    }

    /// All the kernels, in the order of the source.
    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        self.program.kernel_names()?.iter().map(|name| self.kernel(name)).collect()
    }

    /// The compiler's warnings. It is usually empty.
    pub fn log(&self) -> String {
        self.program.report(self.context.device()).map(|report| report.log).unwrap_or_default()
    }
}
