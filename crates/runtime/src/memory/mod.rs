//! Buffers: ranges of bytes that follow their users from device to device.

mod exposure;
mod host;
mod residency;
mod storage;
pub(crate) mod unified;
mod writers;

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use manylane_ir::abi::BLOCK_ALIGN;

pub use self::exposure::HostView;
pub use self::residency::Use;
use self::storage::Storage;
pub(crate) use self::storage::{Side, Site};
pub use self::unified::Home;
use crate::device::{Place, Transfer};
use crate::sync::DropHooks;
use crate::{Context, Device, Event, Result, ensure};

/// Memory that kernels read and write. A clone is another name for the same bytes.
#[derive(Clone)]
pub struct Buffer(Arc<View>);

/// A [`Buffer`] that does not keep its memory alive.
#[derive(Clone)]
pub struct WeakBuffer(Weak<View>);

// The order of the fields is the order of events: a view's hooks run before its parent's, and
// before the context can go.
struct View {
    hooks: DropHooks,
    storage: Arc<Storage>,
    range: Range<usize>,
    is_read_only: bool,
    parent: Option<Buffer>,
}

impl Buffer {
    /// A buffer whose contents are unspecified.
    pub fn new(context: &Context, size: usize) -> Result<Buffer> {
        Ok(Buffer::whole(Storage::new(context, size, false)?))
    }

    /// Like [`Buffer::new`], for a buffer that will often be mapped.
    pub fn pinned(context: &Context, size: usize) -> Result<Buffer> {
        Ok(Buffer::whole(Storage::new(context, size, true)?))
    }

    pub fn from_bytes(context: &Context, bytes: &[u8]) -> Result<Buffer> {
        let buffer = Buffer::new(context, bytes.len())?;
        buffer.initialize(bytes)?;
        Ok(buffer)
    }

    /// A buffer that lives in the caller's memory, or is cached from it.
    ///
    /// # Safety
    /// The memory stays valid until the hooks of [`Buffer::on_drop`] run, and the caller leaves
    /// it alone while a command uses it.
    #[expect(unsafe_code)]
    pub unsafe fn over(context: &Context, data: NonNull<u8>, size: usize) -> Result<Buffer> {
        let address = data.as_ptr() as usize;
        match Buffer::find_shared(context, address) {
            Some((shared, offset)) => {
                ensure!(
                    size <= shared.size() - offset,
                    InvalidBufferSize,
                    "the shared allocation is smaller"
                );
                shared.view(offset, size)
            }
            None => Ok(Buffer::whole(Storage::borrowed(context, address, size)?)),
        }
    }

    /// A buffer over memory that another library has allocated on the context's first device. This
    /// waits for that library's work.
    ///
    /// # Safety
    /// The memory stays allocated, and others leave it alone, while a command uses it.
    #[expect(unsafe_code)]
    pub unsafe fn adopt(context: &Context, address: u64, size: usize) -> Result<Buffer> {
        Ok(Buffer::whole(Storage::adopted(context, address, size)?))
    }

    /// For another library: the address on the context's first device, and that library's number for
    /// the device. This waits for the commands that use the buffer, and for all work on the device.
    pub fn export(&self) -> Result<(u64, i32)> {
        self.0.storage.expose();
        self.wait_until_unused();
        let device = &self.context().devices()[0];
        let mut place = None;
        Site::temporary(device, |site| {
            self.acquire(site, Side::Device, 0..self.size(), Use::Update).map(|it| place = Some(it))
        })?;
        let (Some(Place::Device(address)), Some(memory)) = (place, device.driver().memory()) else {
            crate::bail!(InvalidOperation, "the device has no memory of its own");
        };
        Ok((address, memory.adopt(address, self.size())?))
    }

    fn whole(storage: Storage) -> Buffer {
        Buffer(Arc::new(View {
            hooks: DropHooks::default(),
            range: 0..storage.size(),
            storage: Arc::new(storage),
            is_read_only: false,
            parent: None,
        }))
    }

    /// The same bytes, for kernels that only read them. Each device then keeps its copy.
    pub fn read_only(&self) -> Buffer {
        Buffer(Arc::new(View { is_read_only: true, ..self.child(self.0.range.clone()) }))
    }

    fn child(&self, range: Range<usize>) -> View {
        View {
            hooks: DropHooks::default(),
            storage: self.0.storage.clone(),
            range,
            is_read_only: self.0.is_read_only,
            parent: Some(self.clone()),
        }
    }

    /// A part of this buffer, which starts at a multiple of [`BLOCK_ALIGN`].
    pub fn sub_buffer(&self, offset: usize, size: usize) -> Result<Buffer> {
        let part = self.view(offset, size)?;
        ensure!(
            offset.is_multiple_of(BLOCK_ALIGN as usize),
            MisalignedSubBuffer,
            "a sub-buffer starts at a multiple of {BLOCK_ALIGN} bytes, not at {offset}"
        );
        Ok(part)
    }

    /// A part of this buffer, with drop hooks of its own.
    pub(crate) fn view(&self, offset: usize, size: usize) -> Result<Buffer> {
        ensure!(size > 0, InvalidBufferSize, "a buffer cannot be empty");
        let range = self.locate(self.check_range(offset, size)?);
        Ok(Buffer(Arc::new(self.child(range))))
    }

    /// Gives the start of a buffer that no command uses yet its first contents.
    #[expect(unsafe_code)]
    pub fn initialize(&self, bytes: &[u8]) -> Result<()> {
        let range = self.check_range(0, bytes.len())?;
        Site::temporary(&self.context().devices()[0], |site| {
            let to = self.acquire(site, Side::Device, range, Use::Overwrite)?;
            let from = Place::Host(bytes.as_ptr() as u64);
            // SAFETY: both ranges were checked, and `temporary` waits for the copy.
            unsafe { site.stream.copy(&Transfer::flat(to, from, bytes.len())) }
        })
    }

    pub fn size(&self) -> usize {
        self.0.range.len()
    }

    pub fn context(&self) -> &Context {
        self.0.storage.context()
    }

    /// The buffer's address on a device, which then stays the same. Kernels may keep it in memory,
    /// and a launch that follows it must [name](crate::IndirectAccess) the buffer.
    pub fn device_address(&self, device: &Device) -> Result<u64> {
        Ok(self.0.storage.disclose_address(device)? + self.0.range.start as u64)
    }

    /// Whether a kernel may find pointers to these bytes in memory.
    pub(crate) fn escapes(&self) -> bool {
        self.0.storage.escapes()
    }

    /// Waits for the commands that are enqueued and may use these bytes.
    pub fn wait_until_unused(&self) {
        let users: Vec<_> = self.context().queues().iter().flat_map(|it| it.users(self)).collect();
        users.iter().for_each(Event::wait_until_finished);
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.0.is_read_only
    }

    /// Notes that the command of `event` is to write a checked range.
    pub(crate) fn expect_write(&self, range: Range<usize>, event: &Event) {
        // Shared memory is meant to be used by several at once.
        if !self.is_shared() {
            self.0.storage.writers.add(self.locate(range), event);
        }
    }

    /// The commands that are still to write within a checked range: the latest of each queue.
    pub(crate) fn pending_writers(&self, range: Range<usize>) -> Vec<Event> {
        self.0.storage.writers.pending(self.locate(range))
    }

    /// Where the host sees the bytes while they are mapped. The address may be kept for good.
    pub fn host_pointer(&self) -> Result<*mut u8> {
        self.0.storage.expose();
        Ok((self.0.storage.host_address()? + self.0.range.start as u64) as *mut u8)
    }

    /// Calls `hook` once no name and no command holds the buffer, the latest hook first.
    pub fn on_drop(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.hooks.push(hook);
    }

    pub fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }

    pub(crate) fn check_range(&self, offset: usize, size: usize) -> Result<Range<usize>> {
        let total = self.size();
        ensure!(
            offset <= total && size <= total - offset,
            InvalidValue,
            "{size} bytes at offset {offset} do not fit in a buffer of {total}"
        );
        Ok(offset..offset + size)
    }

    /// Where `range` lies in the storage.
    fn locate(&self, range: Range<usize>) -> Range<usize> {
        self.0.range.start + range.start..self.0.range.start + range.end
    }

    /// If the two are views of one storage, where each starts in it.
    pub(crate) fn starts_beside(&self, other: &Buffer) -> Option<[usize; 2]> {
        let same = Arc::ptr_eq(&self.0.storage, &other.0.storage);
        same.then_some([self.0.range.start, other.0.range.start])
    }

    /// Brings a checked range to the host or to the site's device, and says where it starts there.
    pub(crate) fn acquire(
        &self,
        site: Site,
        side: Side,
        range: Range<usize>,
        usage: Use,
    ) -> Result<Place> {
        self.0.storage.acquire(site, side, self.locate(range), usage)
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl WeakBuffer {
    pub fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer).filter(|buffer| !buffer.is_abandoned())
    }

    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}
