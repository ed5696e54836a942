//! Where a buffer's contents are between calls.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use manylane_pipeline::{Result, ensure};

use super::Accelerator;
use super::mirror::{Mirror, Newer, Tenure};
use crate::View;

/// Lets some memory keep a copy on a device, so that only what has changed is ever transferred.
///
/// A pipeline leaves its results on the device, and the host fetches them when it looks. That only
/// works if every access of the host's is seen. So memory that others can reach has a [`Loan`], and
/// is then transferred at each call.
pub struct Residence {
    state: Mutex<State>,
    /// Repeats what the state says, so that reading one element takes no lock.
    host_is_stale: AtomicBool,
    /// Repeats the mirror's, which never changes.
    tenure: Tenure,
}

pub(super) struct State {
    pub mirror: Mirror,
    /// While any of these has a clone, the host's memory is the newer.
    watched: Vec<Loan>,
    /// The loans whose holders have taken it on themselves to say what they change.
    excused: Vec<Loan>,
}

/// While this lives, its holder may read and write the host's memory between calls, unseen.
#[derive(Clone, Default)]
pub struct Loan(Arc<()>);

impl Loan {
    fn is_out(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl State {
    pub fn is_lent(&self) -> bool {
        self.watched.iter().any(Loan::is_out)
    }
}

pub(super) struct Locked<'a>(MutexGuard<'a, State>, &'a AtomicBool);

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.1.store(self.0.mirror.newer == Newer::Device, Ordering::Release);
    }
}

impl Residence {
    /// For the elements of a view, which are current on the host.
    ///
    /// # Safety
    /// The elements stay in place while this lives. The host reads them only after
    /// [`Residence::copy_to_host`], and writes them only under a [`Loan`], or after that and
    /// [`Residence::set_host_dirty`].
    pub unsafe fn of(view: &View) -> Residence {
        // SAFETY: the device only becomes newer through a view that is writable.
        Residence::around(unsafe { Mirror::of(view, Newer::Host) })
    }

    pub(super) fn around(mirror: Mirror) -> Residence {
        let host_is_stale = AtomicBool::new(mirror.newer == Newer::Device);
        let tenure = mirror.tenure;
        let state = State { mirror, watched: Vec::new(), excused: Vec::new() };
        Residence { state: Mutex::new(state), host_is_stale, tenure }
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(self.state.lock().unwrap_or_else(PoisonError::into_inner), &self.host_is_stale)
    }

    /// The device that holds a copy, if one does.
    pub fn device(&self) -> Option<Accelerator> {
        self.holder().filter(|_| self.tenure != Tenure::InPlace)
    }

    fn holder(&self) -> Option<Accelerator> {
        self.lock().mirror.copy.as_ref().map(|copy| copy.device.clone())
    }

    /// Whether the host may have contents that the device lacks.
    pub fn host_dirty(&self) -> bool {
        self.lock().mirror.newer == Newer::Host
    }

    /// Whether the device has contents that the host lacks.
    #[inline]
    pub fn device_dirty(&self) -> bool {
        self.host_is_stale.load(Ordering::Acquire)
    }

    /// Waits for the device's results, and fetches them, if there are any.
    #[inline]
    pub fn copy_to_host(&self) -> Result<()> {
        if self.device_dirty() { self.lock().mirror.download() } else { Ok(()) }
    }

    /// Gives the device the current contents. The holders of loans that are out must from now on
    /// call [`Residence::copy_to_host`] before they read, and [`Residence::set_host_dirty`] after
    /// they write, until [`Residence::device_free`].
    pub fn copy_to_device(&self, device: &Accelerator) -> Result<()> {
        let State { mirror, watched, excused } = &mut *self.lock();
        mirror.upload(device, |bytes| device.allocate(bytes))?;
        excused.append(watched);
        excused.retain(Loan::is_out);
        Ok(())
    }

    /// Says that the host's memory has changed.
    pub fn set_host_dirty(&self) -> Result<()> {
        let mirror = &mut self.lock().mirror;
        ensure!(
            mirror.newer != Newer::Device,
            "the device has results that the host lacks: call copy_to_host before writing"
        );
        mirror.newer = Newer::Host;
        Ok(())
    }

    /// Says that another library has changed the device's copy.
    pub fn set_device_dirty(&self) -> Result<()> {
        let mirror = &mut self.lock().mirror;
        ensure!(
            mirror.copy.is_some() && mirror.newer != Newer::Host,
            "the host has contents that the device lacks: call copy_to_device before writing there"
        );
        mirror.newer = Newer::Device;
        Ok(())
    }

    /// Fetches any results, for the only holder to change.
    #[inline]
    pub(crate) fn give_to_host(&mut self) -> Result<()> {
        let mirror = &mut self.state.get_mut().unwrap_or_else(PoisonError::into_inner).mirror;
        if mirror.newer != Newer::Host {
            mirror.give_to_host()?;
            *self.host_is_stale.get_mut() = false;
        }
        Ok(())
    }

    /// Hands what the host has written to the owner of the device's memory, if that is someone else.
    pub(crate) fn write_back(&self) -> Result<()> {
        match (self.tenure == Tenure::Borrowed).then(|| self.holder()).flatten() {
            Some(device) => self.copy_to_device(&device),
            None => Ok(()),
        }
    }

    /// Waits until the device has done all that it was given, and reports a launch that failed.
    pub fn device_sync(&self) -> Result<()> {
        self.holder().map_or(Ok(()), |device| device.queue.finish())
    }

    /// Fetches any results, and frees the device's copy.
    pub fn device_free(&self) -> Result<()> {
        let State { mirror, watched, excused } = &mut *self.lock();
        mirror.evict()?;
        watched.append(excused);
        Ok(())
    }

    /// Fetches any results, and keeps the host's memory current for as long as the loan lives.
    pub fn lend(&self) -> Result<Loan> {
        // Calls on the host come here, and the child of a `fork` may make those too.
        let _fork = manylane_compiler::fork::delay();
        let State { mirror, watched, .. } = &mut *self.lock();
        mirror.give_to_host()?;
        if watched.is_empty() {
            watched.push(Loan::default());
        }
        Ok(watched[0].clone())
    }
}

impl std::fmt::Debug for Residence {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Residence").field("device_dirty", &self.device_dirty()).finish()
    }
}
