//! One of Manylane's own devices.

use manylane_pipeline::{Gpu, Result};
use manylane_runtime::{self as runtime, Arg, NdRange, Region};
use manylane_target::GpuModel;

use super::{Driver, Handle, KernelArgument};
use crate::pipeline::described;
use crate::{Context, Device, Kernel};

pub struct Own(Context);

impl Own {
    pub fn open(device: &Device) -> Result<Own> {
        Context::new(device).map(Own).map_err(described)
    }
}

fn buffer(handle: &Handle) -> &runtime::Buffer {
    handle.downcast_ref().expect("this driver made it")
}

impl Driver for Own {
    fn describe(&self) -> Gpu {
        let info = self.0.device().info();
        Gpu {
            tuning: GpuModel::identify(&info.name).tuning(),
            max_group_size: info.max_group_size,
            local_memory: info.local_memory,
        }
    }

    fn build(&self, source: &str) -> Result<Handle> {
        let program = self.0.build_with(source, "-cl-fp32-correctly-rounded-divide-sqrt");
        Ok(Box::new(program.and_then(|program| program.kernels()).map_err(described)?))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        Ok(Box::new(runtime::Buffer::new(self.0.queue().context(), bytes).map_err(described)?))
    }

    fn write(&self, handle: &Handle, bytes: &[u8]) -> Result<()> {
        self.0.queue().write(Region::whole(buffer(handle)), bytes).map_err(described)
    }

    fn read(&self, handle: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.0
            .finish()
            .and_then(|()| self.0.queue().read(Region::whole(buffer(handle)), bytes))
            .map_err(described)
    }

    fn launch(
        &self,
        program: &Handle,
        name: &str,
        arguments: &[KernelArgument],
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<()> {
        let kernels: &Vec<Kernel> = program.downcast_ref().expect("this driver made it");
        let kernel =
            kernels.iter().find(|kernel| kernel.name() == name).expect("the source defines it");
        let argument = |argument: &KernelArgument| match *argument {
            KernelArgument::Buffer(handle) => Arg::Pointer(buffer(handle).clone(), 0),
            KernelArgument::Bytes(bytes) => Arg::Bytes(bytes.into()),
        };
        let range = NdRange::new(&global)
            .and_then(|range| range.with_local_size(&local))
            .map_err(described)?;
        self.0
            .queue()
            .launch(kernel.raw(), arguments.iter().map(argument).collect(), &range)
            .map(drop)
            .map_err(described)
    }
}
