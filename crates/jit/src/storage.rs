//! The memory of arrays that Manylane allocates.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use manylane_pipeline::Element;
use manylane_runtime::device::Allocation;
use manylane_runtime::device::hexagon::{Simulator, Transport};
use manylane_target::{Features, Target};

/// A smaller array is copied in less time than it is mapped.
const LEAST_SHARED_BYTES: usize = 4096;

static SHARES: LazyLock<AtomicBool> = LazyLock::new(|| {
    AtomicBool::new(Target::from_environment().is_ok_and(|target| target.has(Features::HVX)))
});

/// Puts later [`Buffer`](super::Buffer)s into memory that the Hexagon DSP maps too, while there is
/// room. A target with `hvx` does so by itself, in `MANYLANE_TARGET` or in a pipeline.
pub fn share_with_dsp() {
    SHARES.store(true, Ordering::Relaxed);
}

/// Elements in a row, like a `Vec` that cannot grow.
pub struct Storage<T>(Place<T>);

enum Place<T> {
    Heap(Vec<T>),
    Shared { start: *mut T, length: usize, _memory: Box<dyn Allocation> },
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Send> Send for Storage<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Storage<T> {}

impl<T: Element> Storage<T> {
    pub fn zeroed(length: usize) -> Storage<T> {
        Storage::shared(length).unwrap_or_else(|| vec![T::default(); length].into())
    }

    /// Zeros that the DSP maps too, if it is in use and they are worth that.
    pub fn shared(length: usize) -> Option<Storage<T>> {
        let size = length.checked_mul(size_of::<T>())?;
        if size < LEAST_SHARED_BYTES || !SHARES.load(Ordering::Relaxed) {
            return None;
        }
        let dsp = Simulator::shared().ok()?;
        let memory = dsp.allocate_for_host(size).ok()?;
        let start = dsp.host_address(memory.address()).cast();
        Some(Storage(Place::Shared { start, length, _memory: memory }))
    }

    pub fn into_vec(self) -> Vec<T> {
        match self.0 {
            Place::Heap(elements) => elements,
            Place::Shared { .. } => self.to_vec(),
        }
    }
}

impl<T> Storage<T> {
    pub(super) fn len(&self) -> usize {
        match self.0 {
            Place::Heap(ref elements) => elements.len(),
            Place::Shared { length, .. } => length,
        }
    }

    /// The first element, with no reference made to any.
    pub fn as_ptr(&self) -> *mut T {
        match self.0 {
            Place::Heap(ref elements) => elements.as_ptr().cast_mut(),
            Place::Shared { start, .. } => start,
        }
    }
}

impl<T> From<Vec<T>> for Storage<T> {
    fn from(elements: Vec<T>) -> Storage<T> {
        Storage(Place::Heap(elements))
    }
}

impl<T> Deref for Storage<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self.0 {
            Place::Heap(ref elements) => elements,
            // SAFETY: the memory is aligned and this long, and began as zeros, which any element may be.
            Place::Shared { start, length, .. } => unsafe {
                std::slice::from_raw_parts(start, length)
            },
        }
    }
}

impl<T> DerefMut for Storage<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self.0 {
            Place::Heap(ref mut elements) => elements,
            // SAFETY: as above, and it has no other owner.
            Place::Shared { start, length, .. } => unsafe {
                std::slice::from_raw_parts_mut(start, length)
            },
        }
    }
}

impl<T: Element> From<&[T]> for Storage<T> {
    fn from(elements: &[T]) -> Storage<T> {
        let Some(mut copy) = Storage::shared(elements.len()) else {
            return elements.to_vec().into();
        };
        copy.copy_from_slice(elements);
        copy
    }
}
