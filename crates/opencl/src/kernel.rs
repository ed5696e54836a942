//! Kernel objects (§5.9).

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use manylane_ir::{AddressSpace, ImageAccess, ParamKind};
use runtime::device::Sharing;
use runtime::{Arg, IndirectAccess, WeakBuffer, WeakImage};

use crate::abi::unknown_query;
use crate::kernel_memory::ExecutionInfo;
use crate::prelude::*;
use crate::program::Program;
use crate::sampler::Sampler;

pub struct Kernel {
    pub inner: runtime::Kernel,
    pub settings: Mutex<Settings>,
    program: Ref<Program>,
}

#[derive(Clone)]
pub struct Settings {
    pub args: Vec<Setting>,
    pub execution: ExecutionInfo,
}

/// An argument between `clSetKernelArg` and a launch. A kernel does not keep memory alive.
#[derive(Clone)]
pub enum Setting {
    Unset,
    Plain(Arg),
    Pointer(WeakBuffer, usize),
    Image(WeakImage),
    /// It points to whatever lies there at the launch.
    AnyPointer(Address),
    /// It points to memory that the application has allocated itself.
    SystemPointer(Address),
}

impl Kind for Kernel {
    const INVALID: ErrorKind = ErrorKind::InvalidKernel;
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.program.kernels.fetch_sub(1, Ordering::Release);
    }
}

impl Kernel {
    fn create(program: &Ref<Program>, inner: runtime::Kernel) -> Ref<Kernel> {
        let settings = Mutex::new(Settings {
            args: vec![Setting::Unset; inner.params().len()],
            execution: ExecutionInfo::default(),
        });
        program.kernels.fetch_add(1, Ordering::Relaxed);
        Ref::new(Kernel { inner, settings, program: program.clone() })
    }

    /// Another kernel object with the same settings.
    pub fn duplicate(&self) -> Ref<Kernel> {
        let copy = Kernel::create(&self.program, self.inner.clone());
        lock(&copy.settings).clone_from(&lock(&self.settings));
        copy
    }

    pub fn lacks_arguments(&self) -> bool {
        lock(&self.settings).args.iter().any(|setting| matches!(setting, Setting::Unset))
    }

    pub fn context(&self) -> &Context {
        &self.program.context
    }

    /// The arguments as they are now, for a launch on `device`, and what else the kernel reaches.
    pub fn arguments(&self, device: &runtime::Device) -> Result<(Vec<Arg>, IndirectAccess)> {
        let settings = lock(&self.settings);
        let mut args = Vec::with_capacity(settings.args.len());
        for (index, setting) in settings.args.iter().enumerate() {
            let name = self.inner.name();
            let arg = match setting {
                Setting::Unset => {
                    bail!(MissingArguments, "argument {index} of `{name}` has not been set")
                }
                Setting::Plain(arg) => Some(arg.clone()),
                Setting::Pointer(buffer, offset) => {
                    buffer.upgrade().map(|buffer| Arg::Pointer(buffer, *offset))
                }
                Setting::Image(image) => image.upgrade().map(Arg::Image),
                &Setting::AnyPointer(pointer) => Some(match self.context().locate(pointer) {
                    Some((buffer, offset)) => Arg::Pointer(buffer, offset),
                    None if pointer.is_null() => Arg::Null,
                    None => Arg::Address(pointer.0 as u64),
                }),
                &Setting::SystemPointer(pointer) => {
                    ensure!(
                        device.info().sharing == Sharing::System
                            && !settings.execution.forbids_system_memory,
                        InvalidOperation,
                        "argument {index} of `{name}` is no pointer into a shared allocation"
                    );
                    Some(Arg::Address(pointer.0 as u64))
                }
            };
            let Some(arg) = arg else {
                bail!(MissingArguments, "argument {index} of `{name}` has been released")
            };
            args.push(arg);
        }
        Ok((args, settings.execution.indirect_access(self.context())))
    }

    pub fn set(&self, index: usize, arg: Arg) -> Result<()> {
        self.inner.check_argument(index, &arg)?;
        lock(&self.settings).args[index] = match arg {
            Arg::Pointer(buffer, offset) => Setting::Pointer(buffer.downgrade(), offset),
            Arg::Image(image) => Setting::Image(image.downgrade()),
            plain => Setting::Plain(plain),
        };
        Ok(())
    }

    /// The device that a query is about. It may go unnamed if there is only one.
    fn device(&self, named: Option<Ref<Device>>) -> Result<runtime::Device> {
        match (named, self.program.inner.devices().as_slice()) {
            (Some(device), devices) if devices.contains(&device.inner) => Ok(device.inner.clone()),
            (None, [only]) => Ok(only.clone()),
            _ => bail!(InvalidDevice, "the query names none of the kernel's devices"),
        }
    }
}

pub fn create(program: Ref<Program>, name: In<u8>) -> Result<Address> {
    ensure!(!name.is_null(), InvalidValue, "the name is null");
    Ok(Kernel::create(&program, program.inner.kernel(&name.text())?).give())
}

pub fn create_all(
    program: Ref<Program>,
    room: cl_uint,
    out: Out<Address>,
    count: Out<cl_uint>,
) -> Result<()> {
    let names = program.inner.kernel_names()?;
    if !out.is_null() {
        ensure!(
            names.len() <= room as usize,
            InvalidValue,
            "the program has {} kernels",
            names.len()
        );
        let kernels =
            names.iter().map(|name| program.inner.kernel(name)).collect::<Result<Vec<_>>>()?;
        out.write_all(kernels.into_iter().map(|kernel| Kernel::create(&program, kernel).give()));
    }
    count.write(names.len() as cl_uint);
    Ok(())
}

pub fn clone(kernel: Ref<Kernel>) -> Result<Address> {
    Ok(kernel.duplicate().give())
}

pub fn set_argument(kernel: Ref<Kernel>, index: cl_uint, size: usize, value: In<u8>) -> Result<()> {
    let index = index as usize;
    let check_size = |wanted: usize| {
        ensure!(
            size == wanted,
            InvalidArgumentSize,
            "argument {index} takes {wanted} bytes, not {size}"
        );
        Ok(())
    };
    let null = || Error::new(ErrorKind::InvalidArgumentValue, format!("argument {index} is null"));
    let handle = || check_size(size_of::<Handle>()).map(|()| value.cast::<Handle>().read());
    let arg = match kernel.inner.param(index)?.kind {
        ParamKind::Value { size: wanted } | ParamKind::Aggregate { size: wanted, .. } => {
            check_size(wanted as usize)?;
            Arg::bytes(value.slice(size).ok_or_else(null)?)
        }
        ParamKind::Buffer(_) => match handle()?.filter(|handle| !handle.is_null()) {
            Some(handle) => handle.get::<Memory>()?.buffer()?.into(),
            None => Arg::Null,
        },
        ParamKind::Local => {
            ensure!(
                value.is_null(),
                InvalidArgumentValue,
                "argument {index} is local memory, which has no value"
            );
            Arg::Local(size)
        }
        ParamKind::Image(_, access) => {
            let memory = handle()?.ok_or_else(null)?.get::<Memory>()?;
            let forbidden = match access {
                ImageAccess::ReadOnly => CL_MEM_WRITE_ONLY,
                ImageAccess::WriteOnly => CL_MEM_READ_ONLY,
                ImageAccess::ReadWrite => CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY,
            };
            let image = memory.image()?;
            ensure!(
                !memory.origin.flags.has(forbidden),
                InvalidArgumentValue,
                "the image's flags forbid {access} use"
            );
            image.into()
        }
        ParamKind::Sampler => {
            let sampler = handle()?.unwrap_or(Handle::NULL).get::<Sampler>()?;
            ensure!(
                sampler.context == kernel.program.context,
                InvalidSampler,
                "the sampler belongs to another context"
            );
            sampler.inner.into()
        }
    };
    kernel.set(index, arg)
}

pub fn info(kernel: Ref<Kernel>, name: cl_kernel_info, reply: Reply) -> Result<()> {
    match name {
        CL_KERNEL_FUNCTION_NAME => reply.text(kernel.inner.name()),
        CL_KERNEL_NUM_ARGS => reply.value(kernel.inner.params().len() as cl_uint),
        CL_KERNEL_REFERENCE_COUNT => reply.value(kernel.references()),
        CL_KERNEL_CONTEXT => reply.value(kernel.program.context.handle()),
        CL_KERNEL_PROGRAM => reply.value(kernel.program.handle()),
        CL_KERNEL_ATTRIBUTES => reply.text(&kernel.inner.interface().attributes),
        _ => unknown_query(name),
    }
}

pub fn argument_info(
    kernel: Ref<Kernel>,
    index: cl_uint,
    name: cl_kernel_arg_info,
    reply: Reply,
) -> Result<()> {
    let param = kernel.inner.param(index as usize)?;
    ensure!(
        !kernel.program.hides_arguments.load(Ordering::Relaxed),
        ArgumentInfoNotAvailable,
        "the program was built without -cl-kernel-arg-info"
    );
    // The qualifiers are a bit-field of 64 bits, though the bindings give them 32.
    let bit = |is_set: bool, bit: u32| if is_set { cl_bitfield::from(bit) } else { 0 };
    match name {
        CL_KERNEL_ARG_NAME => reply.text(&param.name),
        CL_KERNEL_ARG_TYPE_NAME => reply.text(&param.type_name),
        CL_KERNEL_ARG_ADDRESS_QUALIFIER => reply.value(match param.kind {
            ParamKind::Buffer(AddressSpace::Constant) => CL_KERNEL_ARG_ADDRESS_CONSTANT,
            ParamKind::Buffer(_) | ParamKind::Image(..) => CL_KERNEL_ARG_ADDRESS_GLOBAL,
            ParamKind::Local => CL_KERNEL_ARG_ADDRESS_LOCAL,
            _ => CL_KERNEL_ARG_ADDRESS_PRIVATE,
        }),
        CL_KERNEL_ARG_ACCESS_QUALIFIER => reply.value(match param.kind {
            ParamKind::Image(_, ImageAccess::ReadOnly) => CL_KERNEL_ARG_ACCESS_READ_ONLY,
            ParamKind::Image(_, ImageAccess::WriteOnly) => CL_KERNEL_ARG_ACCESS_WRITE_ONLY,
            ParamKind::Image(_, ImageAccess::ReadWrite) => CL_KERNEL_ARG_ACCESS_READ_WRITE,
            _ => CL_KERNEL_ARG_ACCESS_NONE,
        }),
        CL_KERNEL_ARG_TYPE_QUALIFIER => reply.value(
            bit(
                param.is_const || param.kind == ParamKind::Buffer(AddressSpace::Constant),
                CL_KERNEL_ARG_TYPE_CONST,
            ) | bit(param.is_volatile, CL_KERNEL_ARG_TYPE_VOLATILE)
                | bit(param.is_restrict, CL_KERNEL_ARG_TYPE_RESTRICT),
        ),
        _ => unknown_query(name),
    }
}

pub fn group_info(
    kernel: Ref<Kernel>,
    device: Option<Ref<Device>>,
    name: cl_kernel_work_group_info,
    reply: Reply,
) -> Result<()> {
    let resources = kernel.inner.resources(&kernel.device(device)?)?;
    let required = kernel.inner.interface().required_group_size;
    match name {
        CL_KERNEL_WORK_GROUP_SIZE => reply.value(resources.limits.max_group_size as usize),
        CL_KERNEL_COMPILE_WORK_GROUP_SIZE => {
            reply.list(&required.unwrap_or_default().map(|size| size as usize))
        }
        CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => {
            reply.value(resources.limits.preferred_multiple as usize)
        }
        CL_KERNEL_PRIVATE_MEM_SIZE => reply.value(resources.private_memory),
        // 0 would promise that no register is spilled, and machine code is only made at a launch.
        CL_KERNEL_SPILL_MEM_SIZE_INTEL => reply.value(resources.private_memory.max(1)),
        CL_KERNEL_LOCAL_MEM_SIZE => {
            let add = |total: u64, setting: &Setting| match *setting {
                Setting::Plain(Arg::Local(size)) => total.saturating_add(size as u64),
                _ => total,
            };
            reply.value(lock(&kernel.settings).args.iter().fold(resources.local_memory, add))
        }
        _ => unknown_query(name),
    }
}

pub fn sub_group_info(
    kernel: Ref<Kernel>,
    device: Option<Ref<Device>>,
    name: cl_kernel_sub_group_info,
    input_size: usize,
    input: In<u8>,
    reply: Reply,
) -> Result<()> {
    const WORD: usize = size_of::<usize>();
    let device = kernel.device(device)?;
    let interface = kernel.inner.interface();
    let width = interface.required_sub_group_size.unwrap_or(device.info().sub_group_size) as usize;
    let most = kernel.inner.resources(&device)?.limits.max_group_size as usize;
    let words = |size: usize| {
        ensure!(
            [WORD, 2 * WORD, 3 * WORD].contains(&size),
            InvalidValue,
            "{size} bytes are not 1 to 3 sizes"
        );
        Ok(size / WORD)
    };
    let product = || {
        let sizes = input.cast::<usize>();
        let sizes = sizes.filled(words(input_size)? as u32, "the input")?;
        Ok(sizes.iter().fold(1, |product: usize, &size| product.saturating_mul(size)))
    };
    match name {
        CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE => product().and_then(|_| reply.value(width)),
        CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => reply.value(product()?.div_ceil(width)),
        CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => {
            ensure!(input_size == WORD, InvalidValue, "the input is one size");
            let size = product()?.saturating_mul(width);
            let sizes = if (1..=most).contains(&size) { [size, 1, 1] } else { [0; 3] };
            let count = words(reply.room()).unwrap_or(3);
            reply.list(&sizes[..count])
        }
        CL_KERNEL_MAX_NUM_SUB_GROUPS => reply.value(most.div_ceil(width)),
        CL_KERNEL_COMPILE_NUM_SUB_GROUPS => {
            reply.value(interface.required_sub_group_count.unwrap_or(0) as usize)
        }
        CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL => {
            reply.value(interface.required_sub_group_size.unwrap_or(0) as usize)
        }
        _ => unknown_query(name),
    }
}
