//! Some of the host's memory, its copy on a device, and which of them is newer.
//!
//! This is the only record of where a pipeline's own buffer is. The runtime's record cannot serve:
//! other makers' drivers have none, and it changes when a command runs, not when it is enqueued. So
//! the runtime's buffer beneath a copy has no host side, and never moves.
#![allow(unsafe_code)]

use manylane_pipeline::{Dim, Result, ensure};

use super::{Accelerator, Handle};
use crate::View;
use crate::buffer::copy_elements;

/// Which side has contents that the other lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Newer {
    #[default]
    Neither,
    Host,
    Device,
}

/// Whose memory the device's copy is.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// The mirror's, which may free it or move it to another device.
    Own,
    /// A kernel's or another library's, where results must be once a call returns.
    Borrowed,
    /// The same, on a device that works in the host's memory, so there is only ever waiting to do.
    InPlace,
}

pub struct DeviceCopy {
    pub device: Accelerator,
    pub memory: Handle,
}

pub struct Mirror {
    /// The address of the lowest byte on the host.
    start: usize,
    bytes: usize,
    /// Present if there are gaps between the elements, which are not ours to write.
    sparse: Option<Box<Sparse>>,
    pub copy: Option<DeviceCopy>,
    pub newer: Newer,
    pub tenure: Tenure,
}

struct Sparse {
    dims: Vec<Dim>,
    /// The bytes before the element at the min of each dimension.
    lead: usize,
    element_bytes: usize,
}

impl Mirror {
    /// # Safety
    /// The bytes stay readable while this is used, and writable if the device is ever newer.
    pub unsafe fn dense(start: usize, bytes: usize, newer: Newer) -> Mirror {
        Mirror { start, bytes, sparse: None, copy: None, newer, tenure: Tenure::Own }
    }

    /// # Safety
    /// As for [`Mirror::dense`], of the view's elements.
    pub unsafe fn of(view: &View, newer: Newer) -> Mirror {
        let addresses = view.addresses();
        let sparse = (view.size_in_bytes() != addresses.len()).then(|| {
            Box::new(Sparse {
                dims: view.dims().to_vec(),
                lead: view.origin().addr() - addresses.start,
                element_bytes: view.ty().bytes() as usize,
            })
        });
        let start = view.origin().with_addr(addresses.start).expose_provenance();
        Mirror { start, bytes: addresses.len(), sparse, copy: None, newer, tenure: Tenure::Own }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many of its own elements a view's origin lies from the start, if kernels can reach all
    /// of it from there with an `int`.
    pub fn origin_of(&self, view: &View) -> Option<i32> {
        let addresses = view.addresses();
        let size = view.ty().bytes() as usize;
        let is_within = self.start <= addresses.start && addresses.end <= self.start + self.bytes;
        let lead = view.origin().addr().checked_sub(self.start)?;
        (is_within && lead.is_multiple_of(size)).then(|| (lead / size).try_into().ok())?
    }

    /// Whether writing all of a view within this leaves none of the old contents.
    pub fn is_filled_by(&self, view: &View) -> bool {
        let own = self.sparse.as_ref().map_or(self.bytes, |it| {
            it.dims.iter().map(|dim| dim.extent as usize).product::<usize>() * it.element_bytes
        });
        view.size_in_bytes() == own
    }

    /// Makes the copy on `device` current, and takes memory for it from `allocate` if need be.
    pub fn upload(
        &mut self,
        device: &Accelerator,
        allocate: impl FnOnce(usize) -> Result<Handle>,
    ) -> Result<()> {
        if self.copy.as_ref().is_some_and(|copy| copy.device != *device) {
            self.evict()?;
        }
        let copy = match &mut self.copy {
            Some(copy) => copy,
            vacant => {
                // Should there be no room, the host's memory is all that there is.
                let newer = std::mem::replace(&mut self.newer, Newer::Host);
                let memory = allocate(self.bytes.max(1))?;
                let copy = vacant.insert(DeviceCopy { device: device.clone(), memory });
                self.newer = newer;
                copy
            }
        };
        if self.newer == Newer::Host {
            if self.bytes > 0 && self.tenure != Tenure::InPlace {
                let start = std::ptr::with_exposed_provenance(self.start);
                // SAFETY: the whole range is readable, gaps too.
                let bytes = unsafe { std::slice::from_raw_parts(start, self.bytes) };
                device.queue.write(&copy.memory, bytes)?;
            }
            self.newer = Newer::Neither;
        }
        Ok(())
    }

    /// Makes the host's memory current.
    pub fn download(&mut self) -> Result<()> {
        let (Some(DeviceCopy { device, memory }), Newer::Device) = (&self.copy, self.newer) else {
            return Ok(());
        };
        let start: *mut u8 = std::ptr::with_exposed_provenance_mut(self.start);
        if self.tenure == Tenure::InPlace || self.bytes == 0 {
            device.queue.finish()?;
        } else if let Some(sparse) = &self.sparse {
            let mut bytes = vec![0; self.bytes];
            device.queue.read(memory, &mut bytes)?;
            // SAFETY: a kernel has written to this memory's copy, so its elements are writable.
            unsafe {
                let from = bytes.as_ptr().add(sparse.lead);
                copy_elements(start.add(sparse.lead), from, &sparse.dims, sparse.element_bytes);
            }
        } else {
            // SAFETY: as above, and there are no gaps.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, self.bytes) };
            device.queue.read(memory, bytes)?;
        }
        self.newer = Newer::Neither;
        Ok(())
    }

    /// Makes the host's memory current, for the host to change.
    pub fn give_to_host(&mut self) -> Result<()> {
        self.download()?;
        self.newer = Newer::Host;
        Ok(())
    }

    /// Frees the copy, and loses nothing.
    pub fn evict(&mut self) -> Result<()> {
        ensure!(
            self.tenure == Tenure::Own,
            "an array cannot leave its device. A pipeline for a buffer of kernels must be on that \
             buffer's context. One for a CUDA array needs the target `host-cuda`, and the array's GPU \
             must be the first that CUDA_VISIBLE_DEVICES lists"
        );
        self.give_to_host()?;
        self.copy = None;
        Ok(())
    }
}
