//! Checking and making one launch of a kernel.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use manylane_ir::{AddressSpace, ImageAccess, ParamKind};
use smallvec::SmallVec;

use super::print::PrintBuffer;
use super::{Parts, Resolved};
use crate::device::{Argument, DeviceKernel, Grid, Launch, Reach};
use crate::kernel::OnDevice;
use crate::memory::{Side, Site, Use};
use crate::{Arg, Buffer, Context, Device, Kernel, Result, ensure};

/// A launch that takes no longer than this is not worth handing to another thread.
const QUICK: Duration = Duration::from_micros(100);

/// A launch that could run more instructions than this may be long, however short the last one was.
const QUICK_INSTRUCTIONS: u64 = 1 << 24;

/// The work-items of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NdRange {
    dimensions: u8,
    offset: [u64; 3],
    global_size: [u64; 3],
    local_size: Option<[u64; 3]>,
}

impl NdRange {
    /// A range of one, two or three dimensions, whose groups the device chooses.
    pub fn new(global_size: &[usize]) -> Result<NdRange> {
        let count = global_size.len();
        ensure!((1..=3).contains(&count), InvalidWorkDimension, "a range has 1 to 3 dimensions");
        let global_size = pad(global_size, 1);
        Ok(NdRange { dimensions: count as u8, offset: [0; 3], global_size, local_size: None })
    }

    pub fn with_local_size(self, local_size: &[usize]) -> Result<NdRange> {
        self.check_dimensions(local_size)?;
        Ok(NdRange { local_size: Some(pad(local_size, 1)), ..self })
    }

    pub fn with_offset(self, offset: &[usize]) -> Result<NdRange> {
        self.check_dimensions(offset)?;
        Ok(NdRange { offset: pad(offset, 0), ..self })
    }

    /// The offset, the global size and the local size, which is all 0 if the device chooses it.
    pub fn as_given(&self) -> [Vec<usize>; 3] {
        [self.offset, self.global_size, self.local_size.unwrap_or_default()]
            .map(|sizes| sizes[..self.dimensions.into()].iter().map(|&it| it as usize).collect())
    }

    fn check_dimensions(&self, sizes: &[usize]) -> Result<()> {
        let wanted = usize::from(self.dimensions);
        let given = sizes.len();
        ensure!(
            wanted == given,
            InvalidWorkDimension,
            "the range has {wanted} dimensions, not {given}"
        );
        Ok(())
    }

    /// The local size that a launch of this range would have.
    pub fn local_size(&self, device: &Device, kernel: &Kernel) -> Result<[u64; 3]> {
        let on_device = kernel.on_device(kernel.context().index_of(device)?)?;
        Ok(self.grid(device, kernel, on_device)?.local_size)
    }

    /// Checks the range against a kernel and its device, and settles the local size.
    fn grid(&self, device: &Device, kernel: &Kernel, on_device: &OnDevice) -> Result<Grid> {
        let NdRange { dimensions, offset, global_size, .. } = *self;
        let info = device.info();
        let largest = u64::MAX >> (64 - on_device.address_bits);
        let items = global_size.iter().try_fold(1, |items: u64, &size| items.checked_mul(size));
        ensure!(
            items.is_some() && global_size.iter().all(|&size| size <= largest),
            InvalidGlobalSize,
            "the global size {global_size:?} is too large"
        );
        ensure!(
            (0..3).all(|n| offset[n] <= largest - global_size[n]),
            InvalidGlobalOffset,
            "the global offset {offset:?} is too large"
        );

        let interface = on_device.interface();
        let required = interface.required_group_size.map(|size| size.map(u64::from));
        let lanes = u64::from(interface.required_sub_group_size.unwrap_or(info.sub_group_size));
        let sub_groups = interface.required_sub_group_count.map(u64::from);
        let fitting = sub_groups.map(|count| [count * lanes, 1, 1]);
        let Some(local_size) = self.local_size.or(required).or(fitting) else {
            let wished = on_device.code.choose_local_size(global_size.map(|size| size.max(1)));
            let local_size = shrink(wished, on_device.limits.max_group_size.into());
            return Ok(Grid { dimensions, offset, global_size, local_size, free_local_size: true });
        };
        let name = kernel.name();
        ensure!(
            required.is_none_or(|required| required == local_size),
            InvalidWorkGroupSize,
            "`{name}` requires another local size than {local_size:?}"
        );
        let group = local_size.iter().fold(1, |group: u64, &size| group.saturating_mul(size));
        ensure!(
            sub_groups.is_none_or(|count| count == group.div_ceil(lanes)),
            InvalidWorkGroupSize,
            "`{name}` requires another number of sub-groups than {local_size:?} has"
        );
        let sides = info.max_item_sizes;
        let most = on_device.limits.max_group_size;
        ensure!(
            (1..=most.into()).contains(&group),
            InvalidWorkGroupSize,
            "a group of `{name}` holds 1 to {most} work-items, not {local_size:?}"
        );
        ensure!(
            (0..3).all(|n| local_size[n] <= sides[n].into()),
            InvalidWorkItemSize,
            "the local size is at most {sides:?}, not {local_size:?}"
        );
        ensure!(
            !interface.uniform_groups
                || (0..3).all(|n| global_size[n].is_multiple_of(local_size[n])),
            InvalidWorkGroupSize,
            "the local size {local_size:?} does not divide the global size {global_size:?}"
        );
        Ok(Grid { dimensions, offset, global_size, local_size, free_local_size: false })
    }
}

/// Divides each size, the later ones most, so that their product is at most `room`.
fn shrink(local_size: [u64; 3], mut room: u64) -> [u64; 3] {
    if local_size.iter().product::<u64>() <= room {
        return local_size;
    }
    local_size.map(|size| {
        let kept = (1..=size.min(room)).rfind(|&part| size.is_multiple_of(part)).unwrap_or(1);
        room /= kept;
        kept
    })
}

fn pad(sizes: &[usize], missing: u64) -> [u64; 3] {
    std::array::from_fn(|n| sizes.get(n).map_or(missing, |&size| size as u64))
}

/// The memory that a kernel may reach through pointers other than its arguments.
#[derive(Clone, Default)]
pub struct IndirectAccess {
    pub buffers: Vec<Buffer>,
    /// Any [unified](Buffer::unified) allocation of the context.
    pub all_unified: bool,
}

/// Who keeps a kernel within its memory.
pub(super) enum Trust {
    /// Whoever launches it has promised that it stays there.
    Trusted,
    /// The device's checks do.
    Confined,
}

/// A kernel with its arguments and work-items.
pub(super) struct KernelLaunch {
    kernel: Kernel,
    /// The device's place in the context.
    device: usize,
    args: Vec<Arg>,
    pub indirect: IndirectAccess,
    grid: Grid,
    /// What runs in place of the kernel's own code, if that is not trusted.
    confined: Option<Arc<dyn DeviceKernel>>,
}

impl KernelLaunch {
    /// `None` if there are no work-items.
    pub fn new(
        device: &Device,
        kernel: &Kernel,
        args: Vec<Arg>,
        range: &NdRange,
        trust: Trust,
    ) -> Result<Option<KernelLaunch>> {
        let index = kernel.context().index_of(device)?;
        let on_device = kernel.on_device(index)?;
        kernel.check_argument_count(args.len())?;
        args.iter().enumerate().try_for_each(|(n, arg)| kernel.check_argument(n, arg))?;
        let grid = range.grid(device, kernel, on_device)?;
        let local = on_device.local_memory(&args);
        let most = device.info().local_memory;
        ensure!(
            local <= most,
            OutOfResources,
            "`{}` needs {local} bytes of local memory, and the device has {most}",
            kernel.name()
        );
        let confined = match trust {
            Trust::Trusted => None,
            Trust::Confined => Some(on_device.code.confined()?),
        };
        let indirect = IndirectAccess::default();
        let run =
            KernelLaunch { kernel: kernel.clone(), device: index, args, indirect, grid, confined };
        Ok((run.items() > 0).then_some(run))
    }

    fn items(&self) -> u64 {
        self.grid.global_size.iter().product()
    }

    pub fn check_belongs(&self, context: &Context, device: &Device) -> Result<()> {
        context.check_same(self.kernel.context())?;
        self.indirect.buffers.iter().try_for_each(|buffer| context.check_same(buffer.context()))?;
        let same = context.devices()[self.device] == *device;
        ensure!(same, InvalidDevice, "the launch was made for another device");
        Ok(())
    }

    fn on_device(&self) -> &OnDevice {
        self.kernel.on_device(self.device).expect("the launch has been checked")
    }

    /// Whether a stream is sure to take the launch and return soon.
    pub fn is_quick(&self, asynchronous: bool) -> bool {
        let on_device = self.on_device();
        if asynchronous {
            // What a kernel prints is fetched at once.
            return !on_device.usage.prints;
        }
        self.items() <= on_device.quick_items()
            && self.items().saturating_mul(on_device.usage.instructions) <= QUICK_INSTRUCTIONS
    }

    /// Whether the kernel could be waiting for the host or for another queue.
    pub fn may_wait(&self) -> bool {
        let usage = &self.on_device().usage;
        usage.has_loops && usage.can_poll
    }

    /// The buffers that the launch names.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.args.iter().filter_map(Arg::memory).chain(&self.indirect.buffers)
    }

    /// The buffers that the kernel can be expected to write.
    pub fn written(&self) -> impl Iterator<Item = &Buffer> {
        let pairs = self.args.iter().zip(&self.on_device().interface().params);
        let direct = pairs.filter_map(|(arg, param)| {
            arg.memory().filter(|_| !param.is_const && usage(arg, param.kind) != Use::Read)
        });
        direct.chain(self.indirect.buffers.iter().filter(|buffer| !buffer.is_read_only()))
    }

    pub fn name(&self) -> &str {
        self.kernel.name()
    }

    pub fn parts(&self) -> Parts<'_> {
        Parts::Launch { code: &self.on_device().code, grid: self.grid, args: &self.args }
    }

    /// What keeps it out of every window, if anything does.
    pub fn why_alone(&self) -> Option<&'static str> {
        let on_device = self.on_device();
        if self.confined.is_some() || on_device.code.source().is_none() {
            Some("its kernel is run just as it is written")
        } else if on_device.usage.prints {
            Some("it prints")
        } else if self.may_wait() {
            Some("it may wait for another thread")
        } else if self.args.iter().any(|arg| matches!(arg, Arg::Address(_))) {
            Some("an argument points to memory that is no buffer's")
        } else {
            None
        }
    }

    /// Brings all that it uses to the device.
    fn resolve_into<'a>(
        &'a self,
        site: Site,
        arguments: &mut SmallVec<[Argument<'a>; 8]>,
    ) -> Result<()> {
        for (arg, param) in self.args.iter().zip(&self.on_device().interface().params) {
            arguments.push(resolve(site, arg, param.kind)?);
        }
        self.indirect.buffers.iter().try_for_each(|buffer| {
            let usage = if buffer.is_read_only() { Use::Read } else { Use::Update };
            buffer.acquire(site, Side::Device, 0..buffer.size(), usage).map(drop)
        })
    }

    /// For a launch that may be joined.
    pub fn resolve(&self, site: Site) -> Result<Resolved<'_>> {
        let mut arguments = SmallVec::new();
        self.resolve_into(site, &mut arguments)?;
        let code = self.on_device().code.clone();
        Ok(Resolved::Launch { code, grid: self.grid, arguments: arguments.into_vec() })
    }

    /// # Safety
    /// `self` is kept until the stream has done the work.
    pub unsafe fn submit(&self, site: Site) -> Result<()> {
        let on_device = self.on_device();
        // A kernel with a loop is never taken for quick: any byte of memory could make it long.
        let began = (!on_device.usage.has_loops).then(Instant::now);
        // Collecting through `Result` would copy this large array several times.
        let mut arguments = SmallVec::new();
        self.resolve_into(site, &mut arguments)?;
        let printer = on_device
            .usage
            .prints
            .then(|| PrintBuffer::new(self.kernel.context(), site))
            .transpose()?;
        let print_buffer = printer.as_ref().map_or(0, PrintBuffer::address);
        let launch = Launch { grid: self.grid, arguments: &arguments, print_buffer };
        let code = self.confined.as_ref().unwrap_or(&on_device.code);
        // SAFETY: `self` keeps the arguments alive, and `emit` waits before its buffer goes. The
        // code is confined, or the maker of the command has vouched for it.
        let submit = || unsafe { code.launch(site.stream, &launch) };
        crate::profile::launch(site, self.kernel.name(), &launch, submit)?;
        if let Some(printer) = printer {
            printer.emit(site)?;
        }
        let was_quick = began.is_some_and(|began| began.elapsed() <= QUICK);
        on_device.set_quick_items(if was_quick { self.items() } else { 0 });
        Ok(())
    }
}

/// What a kernel may do with an argument's memory.
fn usage(arg: &Arg, kind: ParamKind) -> Use {
    match (kind, arg) {
        (
            ParamKind::Buffer(AddressSpace::Constant) | ParamKind::Image(_, ImageAccess::ReadOnly),
            _,
        ) => Use::Read,
        (_, Arg::Pointer(buffer, _)) if buffer.is_read_only() => Use::Read,
        _ => Use::Update,
    }
}

/// Brings an argument's memory to the device.
fn resolve<'a>(site: Site, arg: &'a Arg, kind: ParamKind) -> Result<Argument<'a>> {
    let usage = usage(arg, kind);
    let reach = |buffer: &Buffer| {
        let start = buffer.acquire(site, Side::Device, 0..buffer.size(), usage)?.address();
        Ok(Reach { start, end: start + buffer.size() as u64, escapes: buffer.escapes() })
    };
    Ok(match arg {
        Arg::Bytes(bytes) => Argument::Bytes(bytes),
        Arg::Null => Argument::Pointer(0, Reach::default()),
        Arg::Address(address) => Argument::Pointer(*address, Reach::ANYWHERE),
        Arg::Pointer(buffer, offset) => {
            let reach = reach(buffer)?;
            Argument::Pointer(reach.start + *offset as u64, reach)
        }
        Arg::Local(size) => Argument::Local(*size as u64),
        Arg::Image(image) => {
            let reach = reach(image.pixels())?;
            Argument::Image(image.layout().descriptor(reach.start), reach)
        }
        Arg::Sampler(bits) => Argument::Bytes(&bits.0),
    })
}
