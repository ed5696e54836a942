//! Serves the requests that a pipeline's host code makes during one call.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Mutex;

use manylane_pipeline::{Error, ErrorKind, Kernels, Request, Result};
use smallvec::SmallVec;

use super::mirror::{Mirror, Newer};
use super::residence::{Locked, Residence};
use super::{Accelerator, Handle, KernelArgument};
use crate::{Argument, View};

/// Kernels that have been built.
pub struct Loaded {
    device: Accelerator,
    kernels: Kernels,
    built: Vec<Handle>,
    /// The device memory of the last call. It is only ever tried, for the sake of `fork`.
    spare: Mutex<Vec<Allocation>>,
}

/// Device memory that no buffer is using.
struct Allocation {
    bytes: usize,
    memory: Handle,
}

/// Who keeps a buffer's mirror.
enum Keeper {
    Call(Mirror),
    /// The residence at this position of those that the call has locked.
    Residence(usize),
}

/// One of the kernels' buffers.
struct Attached {
    keeper: Keeper,
    /// The position in the mirror of the element that offsets count from.
    origin: i32,
    /// Nothing has used the mirror yet, and the call will replace all of it.
    is_disposable: bool,
}

struct Call<'a> {
    loaded: &'a Loaded,
    residences: SmallVec<[(&'a Residence, Locked<'a>); 4]>,
    /// By number.
    buffers: Vec<Option<Attached>>,
    /// Device memory that the last call left, and that this one has finished with.
    spare: Vec<Allocation>,
    used: Vec<Allocation>,
    error: Option<Error>,
}

thread_local! {
    /// Requests come only from the thread that called the pipeline.
    static CALL: Cell<*mut Call<'static>> = const { Cell::new(std::ptr::null_mut()) };
}

impl Loaded {
    pub fn new(device: &Accelerator, kernels: Kernels) -> Result<Loaded> {
        let built = device.queue.build(&kernels)?;
        Ok(Loaded { device: device.clone(), kernels, built, spare: Mutex::default() })
    }

    /// Runs `host`, the compiled code, and serves its requests. Results stay on the device, and may
    /// still be under way, if their views have residences. Others are brought back.
    ///
    /// # Safety
    /// `host` must be the code that these kernels were lowered with, called with `arguments`.
    pub unsafe fn serve(
        &self,
        arguments: &[Argument],
        inputs: usize,
        host: impl FnOnce() -> Result<i32>,
    ) -> Result<i32> {
        let mut residences: SmallVec<[&Residence; 4]> =
            arguments.iter().filter_map(|it| it.view()?.residence()).collect();
        // In one order for all threads, and each once.
        residences.sort_unstable_by_key(|&it| std::ptr::from_ref(it));
        residences.dedup_by_key(|it| std::ptr::from_ref(*it));
        let mut call = Call {
            loaded: self,
            residences: residences.into_iter().map(|it| (it, it.lock())).collect(),
            buffers: self.kernels.buffers.iter().map(|_| None).collect(),
            spare: self.spare.try_lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default(),
            used: Vec::new(),
            error: None,
        };
        call.attach_arguments(arguments, inputs)?;

        CALL.set((&raw mut call).cast());
        let status = host();
        CALL.set(std::ptr::null_mut());
        let status = call.error.take().map_or(status, Err)?;

        for number in 0..call.buffers.len() {
            if let (0, Some(Attached { keeper: Keeper::Call(mirror), .. })) =
                (status, &mut call.buffers[number])
            {
                mirror.download()?;
            }
            call.release(number);
        }
        if let Ok(mut spare) = self.spare.try_lock() {
            *spare = call.used;
        }
        Ok(status)
    }
}

impl Call<'_> {
    fn attach_arguments(&mut self, arguments: &[Argument], inputs: usize) -> Result<()> {
        let loaded = self.loaded;
        let views = || {
            let described = loaded.kernels.buffers.iter().enumerate();
            described.filter_map(|(number, buffer)| {
                let position = buffer.parameter?;
                Some((number, buffer, arguments[position].view()?, position >= inputs))
            })
        };
        // A residence stays on the host for the whole call if it is lent, if the device cannot
        // address a view of it, or if it holds an output about which the code makes no requests.
        let mut on_host = SmallVec::<[usize; 4]>::new();
        for (_, buffer, view, is_output) in views() {
            let Some(at) = self.residence_of(view) else { continue };
            let state = &mut self.residences[at].1;
            if state.is_lent()
                || state.mirror.origin_of(view).is_none()
                || is_output && !buffer.on_device
            {
                state.mirror.give_to_host()?;
                on_host.push(at);
            } else if buffer.on_host && !is_output {
                state.mirror.download()?;
            }
        }
        for (number, _, view, is_output) in views().filter(|it| it.1.on_device) {
            let attached = match self.residence_of(view).filter(|at| !on_host.contains(at)) {
                Some(at) => {
                    let mirror = &self.residences[at].1.mirror;
                    Attached {
                        keeper: Keeper::Residence(at),
                        origin: mirror.origin_of(view).expect("it was tried above"),
                        is_disposable: is_output && mirror.is_filled_by(view),
                    }
                }
                None => {
                    // SAFETY: the view outlives the call, and kernels write only outputs.
                    let mirror = unsafe { Mirror::of(view, Newer::Host) };
                    let too_large =
                        || ErrorKind::Limit.error("a buffer on a GPU spans under 2^31 elements");
                    let origin = match view.is_empty() {
                        true => 0,
                        false => mirror.origin_of(view).ok_or_else(too_large)?,
                    };
                    Attached { keeper: Keeper::Call(mirror), origin, is_disposable: is_output }
                }
            };
            self.buffers[number] = Some(attached);
        }
        Ok(())
    }

    fn residence_of(&self, view: &View) -> Option<usize> {
        let wanted = view.residence()?;
        self.residences.iter().position(|(it, _)| std::ptr::eq(*it, wanted))
    }

    /// A buffer's mirror, which is about to be used, and the device memory that it may take.
    fn mirror(&mut self, number: usize) -> (&mut Mirror, [&mut Vec<Allocation>; 2]) {
        let attached = self.buffers[number].as_mut().expect("it is attached while it is used");
        let mirror = match &mut attached.keeper {
            Keeper::Call(mirror) => mirror,
            Keeper::Residence(at) => &mut self.residences[*at].1.mirror,
        };
        (mirror, [&mut self.used, &mut self.spare])
    }

    /// Forgets the old contents of a buffer that is about to be written, if none will be left.
    fn dispose(&mut self, number: usize) {
        let attached = self.buffers[number].as_mut().expect("it is attached while it is used");
        if std::mem::take(&mut attached.is_disposable) {
            self.mirror(number).0.newer = Newer::Neither;
        }
    }

    fn release(&mut self, number: usize) {
        if let Some(Attached { keeper: Keeper::Call(mut mirror), .. }) = self.buffers[number].take()
        {
            let bytes = mirror.bytes().max(1);
            self.used
                .extend(mirror.copy.take().map(|copy| Allocation { bytes, memory: copy.memory }));
        }
    }

    fn upload(&mut self, number: usize) -> Result<()> {
        let device = &self.loaded.device;
        let (mirror, pools) = self.mirror(number);
        let allocate = |bytes| {
            let take = |pool: &mut Vec<Allocation>| {
                Some(pool.swap_remove(pool.iter().position(|it| it.bytes == bytes)?).memory)
            };
            pools.into_iter().find_map(take).map_or_else(|| device.allocate(bytes), Ok)
        };
        mirror.upload(device, allocate)
    }

    fn launch(&mut self, number: usize, words: &[u64]) -> Result<()> {
        let loaded = self.loaded;
        let (groups, scalars) = words.split_at(3);
        let kernel = &loaded.kernels.kernels[number];
        if groups.iter().any(|&count| count as i32 <= 0) {
            return Ok(());
        }
        for used in &kernel.buffers {
            let number = used.number;
            if used.is_written {
                self.dispose(number);
            }
            self.upload(number)?;
            if used.is_written {
                self.mirror(number).0.newer = Newer::Device;
            }
        }
        let buffers = kernel.buffers.iter().map(|used| {
            let number = used.number;
            let attached = self.buffers[number].as_ref().expect("it was uploaded");
            let mirror = match &attached.keeper {
                Keeper::Call(mirror) => mirror,
                Keeper::Residence(at) => &self.residences[*at].1.mirror,
            };
            let copy = mirror.copy.as_ref().expect("it was uploaded");
            let element_bytes = loaded.kernels.buffers[number].ty.bytes() as usize;
            KernelArgument::Buffer { memory: &copy.memory, origin: attached.origin, element_bytes }
        });
        let scalars = scalars.iter().zip(&kernel.scalars).map(|(word, ty)| {
            KernelArgument::Bytes(&bytemuck::bytes_of(word)[..ty.bytes() as usize])
        });
        let arguments: SmallVec<[_; 16]> = buffers.chain(scalars).collect();
        let local = kernel.group_size.map(|size| size as usize);
        let global = [0, 1, 2].map(|at| groups[at] as usize * local[at]);
        loaded.device.queue.launch(&loaded.built[number], &arguments, global, local)
    }

    fn serve(&mut self, request: Request, number: usize, words: &[u64]) -> Result<()> {
        match request {
            Request::Launch => self.launch(number, words)?,
            Request::Attach => {
                let size = self.loaded.kernels.buffers[number].ty.bytes() as usize;
                let bytes = words[0] as usize * size;
                let start = words[1] as usize;
                // SAFETY: the code has allocated this storage, and releases it before freeing it.
                let mirror = unsafe { Mirror::dense(start, bytes, Newer::Neither) };
                self.buffers[number] =
                    Some(Attached { keeper: Keeper::Call(mirror), origin: 0, is_disposable: true });
            }
            Request::Release => self.release(number),
            Request::Read => self.mirror(number).0.download()?,
            Request::Write => {
                self.dispose(number);
                self.mirror(number).0.give_to_host()?;
            }
        }
        Ok(())
    }
}

/// See [`runtime::GPU`](manylane_pipeline::runtime::GPU).
///
/// # Safety
/// Only the code that [`Loaded::serve`] is running may call this, with `count` words.
pub unsafe extern "C" fn request(request: i32, number: i32, words: *const u64, count: i32) -> i32 {
    // SAFETY: the caller's promise. `serve` leaves the call alone until the code returns.
    let (call, words) =
        unsafe { (CALL.get().as_mut(), std::slice::from_raw_parts(words, count as usize)) };
    let (Some(call), Some(request)) = (call, Request::from_repr(request)) else { return 1 };
    call.error = call.serve(request, number as usize, words).err();
    call.error.is_some().into()
}
