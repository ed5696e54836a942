//! Arrays that another library, such as PyTorch or CuPy, has on an NVIDIA GPU.

use std::ops::Range;

use manylane_pipeline::{Dim, Result, Type, bail};
use manylane_runtime::Device;
use manylane_runtime::device::DeviceKind;
use smallvec::SmallVec;

use super::mirror::{Mirror, Newer};
use super::{Accelerator, Handle, Residence};
use crate::{Memory, View};

/// Elements in CUDA's primary context, lent for one call. Kernels use them where they are.
pub struct CudaArray {
    ty: Type,
    dims: SmallVec<[Dim; 4]>,
    writable: bool,
    addresses: Range<usize>,
    /// Where a stage on the host finds the elements. Otherwise its pages are never touched.
    shadow: Vec<u64>,
    origin: usize,
    device: Accelerator,
    residence: Residence,
}

/// Finds the GPU that has some memory.
///
/// # Safety
/// As for [`manylane_runtime::Buffer::adopt`].
unsafe fn adopt(addresses: &Range<usize>) -> Result<(Accelerator, Handle)> {
    let mut refusals = Vec::new();
    for device in Device::of_kind(DeviceKind::Gpu) {
        let device = Accelerator::own(device)?;
        // SAFETY: the caller's promise.
        match unsafe { device.driver.adopt(addresses.start as u64, addresses.len()) } {
            Ok(copy) => return Ok((device, copy)),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    Accelerator::cuda()?;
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
        let bytes = addresses.len();
        // SAFETY: the caller's promise.
        let copy = (bytes > 0).then(|| unsafe { adopt(&addresses) }).transpose()?;
        let device = copy.as_ref().map_or_else(Accelerator::cuda, |it| Ok(it.0.clone()))?;
        let mut shadow = vec![0; bytes.div_ceil(8)];
        let start = shadow.as_mut_ptr().expose_provenance();
        // Dense, so that the gaps between the elements go back to the device as they came.
        // SAFETY: the shadow is that long, and is kept with the mirror.
        let mut mirror = unsafe { Mirror::dense(start, bytes, Newer::Device) };
        (mirror.copy, mirror.is_fixed) = (copy, true);
        let (origin, residence) = (start + (origin - addresses.start), Residence::around(mirror));
        Ok(CudaArray {
            ty,
            dims: dims.into(),
            writable,
            addresses,
            shadow,
            origin,
            device,
            residence,
        })
    }

    /// Whether the spans of the two meet. A call cannot tell that from their views.
    pub fn overlaps(&self, other: &CudaArray) -> bool {
        let (ours, theirs) = (&self.addresses, &other.addresses);
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Waits until the memory holds all that calls have written, and they are done with it.
    pub fn finish(&self) -> Result<()> {
        if !self.shadow.is_empty() {
            self.residence.copy_to_device(&self.device)?;
        }
        self.residence.device_sync()
    }
}

impl Memory for CudaArray {
    fn view(&self) -> View<'_> {
        let origin = std::ptr::with_exposed_provenance_mut(self.origin);
        // SAFETY: the shadow has the layout of the elements, and the residence is over all of it.
        unsafe {
            let view = View::from_raw(self.ty, origin, &self.dims, self.writable);
            view.expect("it was checked when it was made").with_residence(&self.residence)
        }
    }
}
