//! Arrays whose device memory is not a pipeline's own: the buffers of kernels, and what another
//! library, such as PyTorch or CuPy, has on an NVIDIA GPU. Stages on that device use them where they
//! are. The owner's memory is the one place where their contents stay between calls.
#![allow(unsafe_code)]

use std::ops::Range;

use manylane_api::Pod;
use manylane_pipeline::{Dim, Element, Result, Type, bail, ensure};
use manylane_runtime::Device;
use manylane_runtime::device::DeviceKind;
use manylane_target::Os;
use memmap2::MmapMut;
use smallvec::SmallVec;

use super::mirror::{DeviceCopy, Mirror, Newer, Tenure};
use super::{Accelerator, Residence};
use crate::buffer::dense;
use crate::{Memory, View, device_error};

/// A [buffer of kernels](manylane_api::Buffer), as an argument of pipelines and operators.
///
/// Nothing is copied if the pipeline is [on](crate::Pipeline::on_device) the buffer's context, or
/// if both are on the CPU. A call comes after the context's earlier commands, and before its later ones.
pub struct DeviceArray {
    ty: Type,
    dims: SmallVec<[Dim; 4]>,
    writable: bool,
    /// Where a stage on the host finds the elements. Otherwise its pages are never touched.
    _shadow: Box<dyn Send + Sync>,
    /// The host's address of the element at the min of each dimension.
    origin: usize,
    residence: Residence,
}

/// Elements in CUDA's primary context, lent for one call.
pub struct CudaArray {
    array: DeviceArray,
    addresses: Range<usize>,
}

impl DeviceArray {
    /// The first elements of a buffer, with these extents and no gaps.
    ///
    /// # Safety
    /// During a call that is given a view of this, no other thread enqueues a command that uses the
    /// buffer. If the call writes it, no other argument is a view of the same buffer.
    pub unsafe fn new<T: Element + Pod>(
        buffer: &manylane_api::Buffer<T>,
        extents: &[usize],
    ) -> Result<DeviceArray> {
        let (dims, count) = dense(extents)?;
        let length = buffer.len();
        ensure!(count <= length, "{extents:?} makes {count} elements, but the buffer has {length}");
        let bytes = count * size_of::<T>();
        let copy =
            DeviceCopy { device: buffer.context().into(), memory: Box::new(buffer.raw().clone()) };
        if !buffer.context().device().uses_host_memory() {
            return Ok(DeviceArray::shadowing(Some(copy), T::TYPE, &dims, 0..bytes, 0));
        }
        let origin = buffer.raw().host_pointer().map_err(device_error)?.expose_provenance();
        // SAFETY: the memory is the buffer's, which the mirror keeps.
        let mut mirror = unsafe { Mirror::dense(origin, bytes, Newer::Device) };
        mirror.copy = Some(copy);
        mirror.tenure = Tenure::InPlace;
        Ok(DeviceArray {
            ty: T::TYPE,
            dims: dims.into(),
            writable: true,
            _shadow: Box::new(()),
            origin,
            residence: Residence::around(mirror),
        })
    }

    /// Over device memory that spans `addresses`, among which `origin` is that of the first element.
    fn shadowing(
        copy: Option<DeviceCopy>,
        ty: Type,
        dims: &[Dim],
        addresses: Range<usize>,
        origin: usize,
    ) -> DeviceArray {
        let (shadow, start) = untouched(addresses.len());
        // Dense, so that the gaps between the elements go back to the device as they came.
        // SAFETY: the shadow is that long, and is kept with the mirror.
        let mut mirror = unsafe { Mirror::dense(start, addresses.len(), Newer::Device) };
        mirror.copy = copy;
        mirror.tenure = Tenure::Borrowed;
        DeviceArray {
            ty,
            dims: dims.into(),
            writable: true,
            _shadow: shadow,
            origin: start + (origin - addresses.start),
            residence: Residence::around(mirror),
        }
    }

    /// The elements, as an input or an output of one call.
    pub fn view(&mut self) -> View<'_> {
        // Kernels may have written since the last call.
        self.residence.lock().mirror.newer = Newer::Device;
        self.current_view()
    }

    fn current_view(&self) -> View<'_> {
        let origin = std::ptr::with_exposed_provenance_mut(self.origin);
        // SAFETY: the host's memory has the layout of the elements, and the residence is over all of it.
        unsafe {
            let view = View::from_raw(self.ty, origin, &self.dims, self.writable);
            view.expect("it was checked when it was made").with_residence(&self.residence)
        }
    }
}

/// Room for so many bytes, and its address. It is filled from the device before it is read.
fn untouched(bytes: usize) -> (Box<dyn Send + Sync>, usize) {
    /// `malloc` recycles smaller blocks. It maps larger ones and writes their headers, which costs a
    /// page fault for each array of each call.
    const LEAST_MAPPED: usize = 16 << 20;
    if bytes >= LEAST_MAPPED
        && let Ok(mut pages) = MmapMut::map_anon(bytes)
    {
        let start = pages.as_mut_ptr().expose_provenance();
        return (Box::new(pages), start);
    }
    let mut words = Vec::<u64>::with_capacity(bytes.div_ceil(8));
    let start = words.as_mut_ptr().expose_provenance();
    (Box::new(words), start)
}

/// Finds the GPU that has some memory.
///
/// # Safety
/// As for [`manylane_runtime::Buffer::adopt`].
unsafe fn adopt(addresses: &Range<usize>) -> Result<DeviceCopy> {
    let mut refusals = Vec::new();
    for device in
        Device::of_kind(DeviceKind::Gpu).iter().filter(|it| it.info().target.os == Os::Cuda)
    {
        let device = Accelerator::own(device)?;
        // SAFETY: the caller's promise.
        match unsafe { device.queue.adopt(addresses.start as u64, addresses.len()) } {
            Ok(memory) => return Ok(DeviceCopy { device, memory }),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    Accelerator::first(Os::Cuda)?;
    bail!("no GPU can use the array: {}", refusals.join("; "))
}

impl CudaArray {
    /// Waits for all the work that the GPU has been given. `origin` is the address of the element at
    /// the min of each dimension.
    ///
    /// # Safety
    /// The memory stays allocated, and others leave it alone, until [`CudaArray::finish`].
    pub unsafe fn new(ty: Type, origin: usize, dims: &[Dim], writable: bool) -> Result<CudaArray> {
        let pointer = std::ptr::without_provenance_mut(origin);
        // SAFETY: this view is only asked where it lies.
        let addresses = unsafe { View::from_raw(ty, pointer, dims, false) }?.addresses();
        // SAFETY: the caller's promise.
        let copy = (!addresses.is_empty()).then(|| unsafe { adopt(&addresses) }).transpose()?;
        let array = DeviceArray::shadowing(copy, ty, dims, addresses.clone(), origin);
        Ok(CudaArray { array: DeviceArray { writable, ..array }, addresses })
    }

    /// Whether the spans of the two meet. A call cannot tell that from their views.
    pub fn overlaps(&self, other: &CudaArray) -> bool {
        let ours = &self.addresses;
        let theirs = &other.addresses;
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Waits until the memory holds all that calls have written, and they are done with it.
    pub fn finish(&self) -> Result<()> {
        self.array.residence.device_sync()
    }
}

impl Memory for CudaArray {
    fn view(&self) -> View<'_> {
        self.array.current_view()
    }
}

/// The memory that a buffer has on an NVIDIA GPU, kept for another library to use.
pub struct CudaLoan {
    memory: manylane_runtime::Buffer,
    address: u64,
    ordinal: i32,
}

impl CudaLoan {
    /// Makes the GPU's copy of a view current, and waits for all work on that GPU. There is no loan
    /// if the view has no such copy, or if the host's memory is lent already.
    pub fn of(view: &View) -> Result<Option<CudaLoan>> {
        let Some((residence, device)) = view.residence().and_then(|it| Some((it, it.device()?)))
        else {
            return Ok(None);
        };
        let is_cuda = device.context().is_some_and(|it| it.device().info().target.os == Os::Cuda);
        let state = &mut *residence.lock();
        let origin = state.mirror.origin_of(view).filter(|_| is_cuda && !state.is_lent());
        let Some(origin) = origin else { return Ok(None) };
        state.mirror.upload(&device, |bytes| device.allocate(bytes))?;
        device.queue.finish()?;
        let copy = state.mirror.copy.as_ref().expect("it was uploaded");
        let memory = super::own::buffer(&copy.memory).clone();
        let (start, ordinal) = memory.export().map_err(device_error)?;
        let address = start + origin as u64 * u64::from(view.ty().bytes());
        Ok(Some(CudaLoan { memory, address, ordinal }))
    }

    /// That of the element at the min of each dimension.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// CUDA's number for the GPU.
    pub fn ordinal(&self) -> i32 {
        self.ordinal
    }
}

/// The borrower may still have work under way, which must end before the memory is used again.
impl Drop for CudaLoan {
    fn drop(&mut self) {
        _ = self.memory.export();
    }
}
