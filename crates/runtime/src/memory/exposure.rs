//! Who can see a buffer's bytes, other than the commands at hand.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::Buffer;
use crate::Result;

/// The application may use a buffer's address on the host until this is dropped.
pub struct HostView {
    buffer: Buffer,
    pub address: usize,
}

impl HostView {
    pub fn new(buffer: &Buffer) -> Result<HostView> {
        let address = buffer.host_pointer()?.expose_provenance();
        Ok(HostView { buffer: buffer.clone(), address })
    }
}

impl Drop for HostView {
    fn drop(&mut self) {
        self.buffer.0.storage.conceal();
    }
}

impl Buffer {
    /// Where it starts in the allocation that it is a view of.
    pub(crate) fn start(&self) -> usize {
        self.0.range.start
    }

    /// The size of that allocation.
    pub(crate) fn whole_size(&self) -> usize {
        self.0.storage.size()
    }

    /// Whether the application may know an address of the bytes.
    pub(crate) fn is_exposed(&self) -> bool {
        self.0.storage.is_exposed()
    }

    /// The addresses at which the application may have made another buffer over the same bytes.
    pub(crate) fn exposed_addresses(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let size = self.whole_size() as u64;
        let starts = self.is_exposed().then(|| self.0.storage.addresses());
        starts.into_iter().flatten().map(move |start| start..start + size)
    }

    /// Whether these names of one allocation are the only ways left to its bytes. If so, no
    /// [`WeakBuffer`](super::WeakBuffer) leads to it from now on, and they stay the only ways.
    pub(crate) fn are_last(names: &[&Buffer]) -> bool {
        let storage = &names[0].0.storage;
        // Most buffers are the application's still, which shows without counting the others.
        if storage.is_exposed() || Arc::strong_count(&names[0].0) > 2 * names.len() {
            return false;
        }
        let mut holders = Vec::<(&Buffer, usize)>::new();
        for &name in names {
            for view in std::iter::successors(Some(name), |view| view.0.parent.as_ref()) {
                if let Some((_, count)) = holders.iter_mut().find(|(known, _)| *known == view) {
                    *count += 1;
                    break;
                }
                holders.push((view, 1));
            }
        }
        let are_all = || {
            holders.iter().all(|&(view, count)| Arc::strong_count(&view.0) == count)
                && Arc::strong_count(storage) == holders.len()
        };
        if !are_all() {
            return false;
        }
        // Whoever upgrades does the reverse, so at least one of us sees the other.
        storage.is_abandoned.store(true, Relaxed);
        fence(SeqCst);
        let are_last = are_all() && !storage.is_exposed();
        storage.is_abandoned.store(are_last, Relaxed);
        are_last
    }

    pub(super) fn is_abandoned(&self) -> bool {
        std::sync::atomic::compiler_fence(SeqCst);
        // On x86 the upgrade before this was a fence itself.
        if !cfg!(target_arch = "x86_64") {
            fence(SeqCst);
        }
        self.0.storage.is_abandoned.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Device};

    #[test]
    fn a_buffer_is_exposed_until_its_last_view_ends() {
        let buffer = Buffer::new(&Context::new(&[Device::cpu().unwrap()]).unwrap(), 64).unwrap();
        let [first, second] = [(); 2].map(|()| HostView::new(&buffer).unwrap());
        drop(first);
        assert!(buffer.is_exposed());
        drop(second);
        assert!(!buffer.is_exposed());
    }
}
