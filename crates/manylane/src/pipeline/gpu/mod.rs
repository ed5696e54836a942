//! Running a pipeline's kernels, and keeping its buffers in step on the host and the device.
#![allow(unsafe_code)]

mod installed;
mod own;

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use manylane_pipeline::{Dim, Error, Gpu, Kernels, Request, Result};
use manylane_runtime::device::DeviceKind;
use manylane_target::{Features, Target};

use super::{Argument, View};
use crate::Device;

/// A buffer or a program of one [`Driver`].
type Handle = Box<dyn Any + Send + Sync>;

enum KernelArgument<'a> {
    Buffer(&'a Handle),
    Bytes(&'a [u8]),
}

/// An OpenCL device with one in-order queue. Reads and writes wait, and launches do not.
trait Driver: Send + Sync {
    fn describe(&self) -> Gpu;
    fn build(&self, source: &str) -> Result<Handle>;
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    fn write(&self, buffer: &Handle, bytes: &[u8]) -> Result<()>;
    fn read(&self, buffer: &Handle, bytes: &mut [u8]) -> Result<()>;
    fn launch(
        &self,
        program: &Handle,
        kernel: &str,
        arguments: &[KernelArgument],
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<()>;
}

/// The device on which a pipeline's block loops run.
#[derive(Clone)]
pub struct Accelerator(Arc<dyn Driver>);

impl Accelerator {
    /// The one that a target asks for, if any.
    pub fn for_target(target: &Target) -> Result<Option<Accelerator>> {
        if target.has(Features::CUDA) {
            let missing = || {
                Error::new(format!(
                    "`{target}` needs an NVIDIA GPU and its driver, and there is none"
                ))
            };
            return Accelerator::own(Device::of_kind(DeviceKind::Gpu).first().ok_or_else(missing)?)
                .map(Some);
        }
        target.has(Features::OPENCL).then(|| Ok(Accelerator(installed::open()?))).transpose()
    }

    pub fn own(device: &Device) -> Result<Accelerator> {
        Ok(Accelerator(Arc::new(own::Own::open(device)?)))
    }

    pub fn describe(&self) -> Gpu {
        self.0.describe()
    }

    pub fn load(&self, kernels: Kernels) -> Result<Loaded> {
        Ok(Loaded {
            program: self.0.build(&kernels.source)?,
            driver: self.0.clone(),
            kernels,
            spare: Mutex::default(),
        })
    }
}

/// Kernels that have been built.
pub struct Loaded {
    driver: Arc<dyn Driver>,
    kernels: Kernels,
    program: Handle,
    /// The device memory of the last call, by size. It is only ever tried, for the sake of `fork`.
    spare: Mutex<Vec<(usize, Handle)>>,
}

/// Which side has contents that the other lacks.
#[derive(Clone, Copy, PartialEq)]
enum Newer {
    Neither,
    Host,
    Device,
}

/// A buffer during one call.
struct Shared {
    /// The lowest byte on the host.
    start: *mut u8,
    bytes: usize,
    /// The bytes before the element that offsets count from.
    lead: usize,
    /// Present if there are gaps, which are not the pipeline's to write.
    sparse: Option<Vec<Dim>>,
    device: Option<Handle>,
    newer: Newer,
}

struct Call {
    loaded: Arc<Loaded>,
    buffers: Vec<Option<Shared>>,
    spare: Vec<(usize, Handle)>,
    used: Vec<(usize, Handle)>,
    error: Option<Error>,
}

thread_local! {
    /// Requests come only from the thread that called the pipeline.
    static CALL: RefCell<Option<Call>> = const { RefCell::new(None) };
}

impl Shared {
    fn of(view: &View, is_input: bool) -> Shared {
        let (addresses, count) = (
            view.addresses(),
            view.dims().iter().map(|dim| dim.extent as usize).product::<usize>(),
        );
        let (bytes, lead) = (addresses.len(), view.origin().addr() - addresses.start);
        let sparse = (count * view.ty().bytes() as usize != bytes).then(|| view.dims().to_vec());
        let newer = if is_input { Newer::Host } else { Newer::Neither };
        Shared { start: view.origin().wrapping_sub(lead), bytes, lead, sparse, device: None, newer }
    }
}

impl Loaded {
    /// Runs `host`, the compiled code, serving its requests, and then brings the outputs back.
    ///
    /// # Safety
    /// `host` must be the code that these kernels were lowered with, called with `arguments`.
    pub unsafe fn serve(
        self: &Arc<Self>,
        arguments: &[Argument],
        inputs: usize,
        host: impl FnOnce() -> Result<i32>,
    ) -> Result<i32> {
        let shared = |&(parameter, _): &(Option<usize>, _)| match &arguments[parameter?] {
            Argument::Buffer(view) => Some(Shared::of(view, parameter? < inputs)),
            Argument::Scalar(..) => None,
        };
        let (buffers, spare) = (
            self.kernels.buffers.iter().map(shared).collect(),
            self.spare.try_lock().map(|mut it| std::mem::take(&mut *it)),
        );
        CALL.set(Some(Call {
            loaded: self.clone(),
            buffers,
            spare: spare.unwrap_or_default(),
            used: Vec::new(),
            error: None,
        }));
        let status = host();
        let mut call = CALL.take().expect("it was set above");
        let status = call.error.take().map_or(status, Err)?;
        for number in 0..call.buffers.len() {
            if status == 0 && call.buffers[number].is_some() {
                call.download(number)?;
            }
            call.release(number);
        }
        if let Ok(mut spare) = self.spare.try_lock() {
            *spare = call.used;
        }
        Ok(status)
    }
}

impl Call {
    fn buffer(&mut self, number: usize) -> &mut Shared {
        self.buffers[number].as_mut().expect("a buffer is attached while it is used")
    }

    fn release(&mut self, number: usize) {
        if let Some(Shared { bytes, device: Some(device), .. }) = self.buffers[number].take() {
            self.used.push((bytes, device));
        }
    }

    fn upload(&mut self, number: usize) -> Result<()> {
        let (driver, bytes) = (self.loaded.driver.clone(), self.buffer(number).bytes);
        let device = match self.buffer(number).device.take() {
            Some(device) => device,
            None => {
                let take = |pool: &mut Vec<(usize, Handle)>| {
                    Some(pool.swap_remove(pool.iter().position(|it| it.0 == bytes)?).1)
                };
                take(&mut self.used)
                    .or_else(|| take(&mut self.spare))
                    .map_or_else(|| driver.allocate(bytes.max(1)), Ok)?
            }
        };
        let buffer = self.buffer(number);
        if buffer.newer == Newer::Host && bytes > 0 {
            // SAFETY: the whole range of a view or of attached storage is readable.
            driver.write(&device, unsafe { std::slice::from_raw_parts(buffer.start, bytes) })?;
            buffer.newer = Newer::Neither;
        }
        buffer.device = Some(device);
        Ok(())
    }

    fn download(&mut self, number: usize) -> Result<()> {
        let (driver, size) =
            (self.loaded.driver.clone(), self.loaded.kernels.buffers[number].1.bytes() as usize);
        let buffer = self.buffer(number);
        let Some(device) = buffer.device.as_ref().filter(|_| buffer.newer == Newer::Device) else {
            return Ok(());
        };
        buffer.newer = Newer::Neither;
        let Some(dims) = &buffer.sparse else {
            // SAFETY: kernels write only outputs and storage, and this one has no gaps.
            return driver.read(device, unsafe {
                std::slice::from_raw_parts_mut(buffer.start, buffer.bytes)
            });
        };
        let mut copy = vec![0; buffer.bytes];
        driver.read(device, &mut copy)?;
        // SAFETY: each position is that of an element of the output.
        each_element(dims, buffer.lead, size, &mut |at| unsafe {
            buffer.start.add(at).copy_from_nonoverlapping(copy[at..at + size].as_ptr(), size)
        });
        Ok(())
    }

    fn launch(&mut self, number: usize, words: &[u64]) -> Result<()> {
        let (loaded, (groups, scalars)) = (self.loaded.clone(), words.split_at(3));
        let kernel = &loaded.kernels.kernels[number];
        if groups.iter().any(|&count| count as i32 <= 0) {
            return Ok(());
        }
        let mut origins = Vec::new();
        for &(number, is_written) in &kernel.buffers {
            self.upload(number)?;
            let buffer = self.buffer(number);
            buffer.newer = if is_written { Newer::Device } else { buffer.newer };
            origins.push(
                (buffer.lead as u32 / loaded.kernels.buffers[number].1.bytes()).to_le_bytes(),
            );
        }
        let mut arguments = Vec::new();
        for (&(number, _), origin) in kernel.buffers.iter().zip(&origins) {
            let device = self.buffers[number].as_ref().and_then(|it| it.device.as_ref());
            arguments.extend([
                KernelArgument::Buffer(device.expect("it was uploaded")),
                KernelArgument::Bytes(origin),
            ]);
        }
        arguments.extend(scalars.iter().zip(&kernel.scalars).map(|(word, ty)| {
            KernelArgument::Bytes(&bytemuck::bytes_of(word)[..ty.bytes() as usize])
        }));
        let local = kernel.group_size.map(|size| size as usize);
        loaded.driver.launch(
            &loaded.program,
            &kernel.name,
            &arguments,
            [0, 1, 2].map(|at| groups[at] as usize * local[at]),
            local,
        )
    }

    fn serve(&mut self, request: Request, number: usize, words: &[u64]) -> Result<()> {
        match request {
            Request::Launch => self.launch(number, words)?,
            Request::Attach => {
                let bytes =
                    words[0] as usize * self.loaded.kernels.buffers[number].1.bytes() as usize;
                let start = std::ptr::with_exposed_provenance_mut(words[1] as usize);
                self.buffers[number] = Some(Shared {
                    start,
                    bytes,
                    lead: 0,
                    sparse: None,
                    device: None,
                    newer: Newer::Neither,
                });
            }
            Request::Release => self.release(number),
            Request::Read => self.download(number)?,
            Request::Write => {
                self.download(number)?;
                self.buffer(number).newer = Newer::Host;
            }
        }
        Ok(())
    }
}

/// Visits the position in bytes of each element.
fn each_element(dims: &[Dim], origin: usize, size: usize, visit: &mut impl FnMut(usize)) {
    let Some((outer, inner)) = dims.split_last() else { return visit(origin) };
    for at in 0..outer.extent as isize {
        each_element(
            inner,
            origin.wrapping_add_signed(at * outer.stride as isize * size as isize),
            size,
            visit,
        );
    }
}

/// See [`runtime::GPU`](manylane_pipeline::runtime::GPU).
///
/// # Safety
/// Only the code that [`Loaded::serve`] is running may call this, with `count` words.
pub unsafe extern "C" fn request(request: i32, number: i32, words: *const u64, count: i32) -> i32 {
    // SAFETY: the caller's promise.
    let words = unsafe { std::slice::from_raw_parts(words, count as usize) };
    CALL.with_borrow_mut(|call| {
        let (Some(call), Some(request)) = (call, Request::from_repr(request)) else { return 1 };
        call.error = call.serve(request, number as usize, words).err();
        call.error.is_some().into()
    })
}
