//! Kernels and their arguments.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use manylane_ir::{ImageAccess, KernelParam, Module, ParamKind};
use smallvec::SmallVec;

use crate::device::{DeviceKernel, Executable, KernelLimits};
use crate::usage::Usage;
use crate::{Buffer, Context, Device, Error, ErrorKind, Image, Result, Sampler, bail, ensure};

/// An argument of a kernel.
#[derive(Clone)]
pub enum Arg {
    /// A scalar, vector or struct, as the kernel lays it out.
    Bytes(SmallVec<[u8; 16]>),
    /// A null pointer.
    Null,
    /// A pointer to this offset in a buffer.
    Pointer(Buffer, usize),
    /// A pointer to memory that is no buffer's, such as what `malloc` gives.
    Address(u64),
    /// This many bytes of local memory.
    Local(usize),
    Image(Image),
    Sampler(SamplerBits),
}

/// A [`Sampler`] as a kernel receives it.
#[derive(Clone, Copy)]
pub struct SamplerBits(pub(crate) [u8; 4]);

impl Arg {
    pub fn bytes(bytes: &[u8]) -> Arg {
        Arg::Bytes(SmallVec::from_slice(bytes))
    }

    pub(crate) fn scalar(&self) -> Option<&[u8]> {
        match self {
            Arg::Bytes(bytes) => Some(bytes),
            Arg::Sampler(bits) => Some(&bits.0),
            _ => None,
        }
    }

    pub(crate) fn memory(&self) -> Option<&Buffer> {
        match self {
            Arg::Pointer(buffer, _) => Some(buffer),
            Arg::Image(image) => Some(image.pixels()),
            _ => None,
        }
    }
}

impl From<&Buffer> for Arg {
    fn from(buffer: &Buffer) -> Arg {
        Arg::Pointer(buffer.clone(), 0)
    }
}

impl From<&Image> for Arg {
    fn from(image: &Image) -> Arg {
        Arg::Image(image.clone())
    }
}

impl From<Sampler> for Arg {
    fn from(sampler: Sampler) -> Arg {
        Arg::Sampler(SamplerBits(sampler.bits().to_le_bytes()))
    }
}

/// A kernel of a built program. It holds no arguments, so any number of threads may launch it.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    name: String,
    /// One for each device of the context, and at least one is there.
    devices: Vec<Option<OnDevice>>,
    /// That of the first device.
    interface: manylane_ir::Kernel,
    context: Context,
}

/// A kernel on one device.
pub(crate) struct OnDevice {
    pub code: Arc<dyn DeviceKernel>,
    pub limits: KernelLimits,
    pub address_bits: u32,
    pub usage: Usage,
    interface: manylane_ir::Kernel,
    /// Launches of up to this many work-items are believed to be quick.
    quick_items: AtomicU64,
    _executable: Arc<dyn Executable>,
}

impl OnDevice {
    /// `None` if the module has no such kernel.
    pub fn find(
        device: &Device,
        module: &Module,
        executable: &Arc<dyn Executable>,
        name: &str,
    ) -> Result<Option<OnDevice>> {
        let found = module.kernels().find(|(_, function, _)| function.name == name);
        let Some((id, _, interface)) = found else { return Ok(None) };
        let code = executable.kernel(id)?;
        let usage = Usage::of(module, id);
        let mut limits = code.limits();
        if let Some(memory) = device.driver().group_memory().filter(|_| usage.has_barriers) {
            // An eighth is left for padding and for the values that live across barriers. A power of
            // two is a whole number of gangs.
            let room = (memory - memory / 8).saturating_sub(device.info().local_memory);
            let fitting = (room / usage.private_bytes.max(1)).max(1);
            limits.max_group_size =
                u64::min(limits.max_group_size.into(), 1 << fitting.ilog2()) as u32;
        }
        if let Some(required) = interface.required_group_size {
            let items = required.into_iter().fold(1, u32::saturating_mul);
            limits.max_group_size = limits.max_group_size.min(items);
        }
        Ok(Some(OnDevice {
            code,
            limits,
            address_bits: module.address_bits,
            usage,
            interface: interface.clone(),
            quick_items: AtomicU64::new(0),
            _executable: executable.clone(),
        }))
    }

    pub fn interface(&self) -> &manylane_ir::Kernel {
        &self.interface
    }

    pub fn local_memory(&self, args: &[Arg]) -> u64 {
        args.iter().fold(self.usage.local_bytes, |total, arg| match *arg {
            Arg::Local(size) => total.saturating_add(size as u64),
            _ => total,
        })
    }

    pub fn quick_items(&self) -> u64 {
        self.quick_items.load(Ordering::Relaxed)
    }

    pub fn set_quick_items(&self, items: u64) {
        self.quick_items.store(items, Ordering::Relaxed);
    }
}

/// What a kernel needs of one device, and what it may ask of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelResources {
    pub limits: KernelLimits,
    /// The bytes of the kernel's own local variables.
    pub local_memory: u64,
    /// The bytes of the private variables that the source keeps in memory.
    pub private_memory: u64,
}

impl Kernel {
    pub(crate) fn new(
        context: &Context,
        name: &str,
        devices: Vec<Option<OnDevice>>,
    ) -> Result<Kernel> {
        let Some(first) = devices.iter().flatten().next() else {
            bail!(InvalidKernelName, "the program has no kernel named `{name}`");
        };
        let interface = first.interface.clone();
        let types = |kernel: &manylane_ir::Kernel| -> Vec<String> {
            kernel.params.iter().map(|param| param.type_name.clone()).collect()
        };
        ensure!(
            devices
                .iter()
                .flatten()
                .skip(1)
                .all(|other| types(&other.interface) == types(&interface)),
            InvalidKernelDefinition,
            "`{name}` has other parameters on another device"
        );
        Ok(Kernel(Arc::new(Inner {
            name: name.into(),
            devices,
            interface,
            context: context.clone(),
        })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The parameters and attributes that the source declares.
    pub fn interface(&self) -> &manylane_ir::Kernel {
        &self.0.interface
    }

    pub fn params(&self) -> &[KernelParam] {
        &self.0.interface.params
    }

    pub fn param(&self, index: usize) -> Result<&KernelParam> {
        let name = self.name();
        let count = self.params().len();
        ensure!(index < count, InvalidArgumentIndex, "`{name}` has only {count} parameters");
        Ok(&self.params()[index])
    }

    pub fn resources(&self, device: &Device) -> Result<KernelResources> {
        let on_device = self.on_device(self.context().index_of(device)?)?;
        Ok(KernelResources {
            limits: on_device.limits,
            local_memory: on_device.usage.local_bytes,
            private_memory: on_device.usage.private_bytes,
        })
    }

    /// Checks that `given` arguments are one for each parameter.
    pub fn check_argument_count(&self, given: usize) -> Result<()> {
        let name = self.name();
        let wanted = self.params().len();
        ensure!(
            wanted == given,
            MissingArguments,
            "`{name}` takes {wanted} arguments, not {given}"
        );
        Ok(())
    }

    /// Checks that `arg` suits parameter `index`.
    pub fn check_argument(&self, index: usize, arg: &Arg) -> Result<()> {
        let param = self.param(index)?;
        let refuse = |kind, wanted: &str| {
            let name = &param.name;
            let kernel = self.name();
            let ty = &param.type_name;
            Err(Error::new(
                kind,
                format!("argument {index} of `{kernel}` ({ty} {name}) must be {wanted}"),
            ))
        };
        if arg.memory().is_some_and(|memory| memory.context() != self.context()) {
            return refuse(ErrorKind::InvalidMemoryObject, "from the kernel's context");
        }
        match (param.kind, arg) {
            (ParamKind::Value { size } | ParamKind::Aggregate { size, .. }, arg) => match arg {
                Arg::Bytes(bytes) if bytes.len() == size as usize => Ok(()),
                _ => refuse(ErrorKind::InvalidArgumentSize, &format!("a value of {size} bytes")),
            },
            (ParamKind::Buffer(_), Arg::Null | Arg::Address(_)) => Ok(()),
            (ParamKind::Buffer(_), Arg::Pointer(buffer, offset)) if *offset <= buffer.size() => {
                Ok(())
            }
            (ParamKind::Buffer(_), _) => refuse(ErrorKind::InvalidMemoryObject, "a buffer"),
            (ParamKind::Local, Arg::Local(_)) => Ok(()),
            (ParamKind::Local, _) => refuse(ErrorKind::InvalidArgumentSize, "a size"),
            (ParamKind::Image(_, access), Arg::Image(image))
                if access != ImageAccess::ReadOnly && !image.layout().format.is_writable() =>
            {
                refuse(ErrorKind::InvalidArgumentValue, "of a format that kernels can write")
            }
            (ParamKind::Image(kind, _), Arg::Image(image)) if image.layout().suits(kind) => Ok(()),
            (ParamKind::Image(kind, _), _) => {
                refuse(ErrorKind::InvalidMemoryObject, &format!("an {kind}"))
            }
            (ParamKind::Sampler, Arg::Sampler(_)) => Ok(()),
            (ParamKind::Sampler, _) => refuse(ErrorKind::InvalidSampler, "a sampler"),
        }
    }

    /// The kernel on the context's device of this index.
    pub(crate) fn on_device(&self, device: usize) -> Result<&OnDevice> {
        self.0.devices[device].as_ref().ok_or_else(|| {
            let message = format!("`{}` has not been built for this device", self.name());
            Error::new(ErrorKind::InvalidExecutable, message)
        })
    }
}
