//! The objects that handles point to.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use manylane_runtime::{Error, ErrorKind, Result};
use opencl_sys::cl_icd::cl_icd_dispatch;

use super::{Address, Param};

/// A type of OpenCL object.
pub trait Kind: Send + Sync + Sized {
    /// The error for a handle that is not one of these. It also tells the types apart.
    const INVALID: ErrorKind;

    /// Called when the application gives up its last reference.
    fn released(&self) {}
}

#[repr(C)]
struct Header {
    /// The loader finds this at the start of every object.
    dispatch: &'static cl_icd_dispatch,
    tag: AtomicU64,
    /// The application's references. Each also holds one count of the `Arc`.
    references: AtomicU32,
}

impl Drop for Header {
    /// Lets most uses of a stale handle be refused.
    fn drop(&mut self) {
        // SAFETY: the pointer is to our own field. A plain store would be optimized away.
        unsafe { self.tag.as_ptr().write_volatile(0) };
    }
}

#[repr(C)]
struct Object<T> {
    header: Header,
    value: T,
}

/// The driver's own reference to an object.
pub struct Ref<T>(Arc<Object<T>>);

/// What the application passes for an object, not yet checked.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

fn tag<T: Kind>() -> u64 {
    u64::from_be_bytes(*b"manylan\0") | T::INVALID as u8 as u64
}

fn invalid<T: Kind>() -> Error {
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
    Error::new(T::INVALID, format!("not the handle of a live {name}"))
}

impl Handle {
    pub const NULL: Handle = Handle(std::ptr::null_mut());

    /// # Safety
    /// `raw` is null, or points to an object of some OpenCL driver.
    pub unsafe fn new(raw: *mut c_void) -> Handle {
        Handle(raw)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get<T: Kind>(self) -> Result<Ref<T>> {
        let header = self.0.cast::<Header>().cast_const();
        // SAFETY: any driver's object starts with a table, and only ours are looked into further.
        let is_ours = !header.is_null()
            && header.is_aligned()
            && unsafe {
                std::ptr::eq((*header).dispatch, crate::dispatch::table())
                    && (*header).tag.load(Ordering::Relaxed) == tag::<T>()
            };
        if !is_ours {
            return Err(invalid::<T>());
        }
        // SAFETY: the tag shows that this is the pointer of a live `Arc<Object<T>>`.
        unsafe {
            Arc::increment_strong_count(header.cast::<Object<T>>());
            Ok(Ref(Arc::from_raw(header.cast())))
        }
    }
}

impl<T: Kind> Ref<T> {
    pub fn new(value: T) -> Ref<T> {
        let tag = AtomicU64::new(tag::<T>());
        let references = AtomicU32::new(0);
        Ref(Arc::new(Object {
            header: Header { dispatch: crate::dispatch::table(), tag, references },
            value,
        }))
    }

    /// The handle, without a reference for the application.
    pub fn handle(&self) -> Address {
        Address(Arc::as_ptr(&self.0) as usize)
    }

    /// The handle, with a reference that the application must release.
    pub fn give(self) -> Address {
        self.0.header.references.fetch_add(1, Ordering::Relaxed);
        Address(Arc::into_raw(self.0) as usize)
    }

    pub fn references(&self) -> u32 {
        self.0.header.references.load(Ordering::Relaxed)
    }
}

pub fn retain<T: Kind>(object: Ref<T>) -> Result<()> {
    object.give();
    Ok(())
}

pub fn release<T: Kind>(object: Ref<T>) -> Result<()> {
    let references = &object.0.header.references;
    let before = references.fetch_update(Ordering::AcqRel, Ordering::Acquire, |n| n.checked_sub(1));
    if before.map_err(|_| invalid::<T>())? == 1 {
        object.released();
    }
    // SAFETY: the reference that was just taken back held this count, and `object` holds another.
    unsafe { Arc::decrement_strong_count(Arc::as_ptr(&object.0)) };
    Ok(())
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Ref<T> {
        Ref(self.0.clone())
    }
}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Ref<T>) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Kind> Param<*mut c_void> for Ref<T> {
    unsafe fn from_c(raw: *mut c_void) -> Result<Ref<T>> {
        Handle(raw).get()
    }
}

impl<T: Kind> Param<*mut c_void> for Option<Ref<T>> {
    unsafe fn from_c(raw: *mut c_void) -> Result<Option<Ref<T>>> {
        (!raw.is_null()).then(|| Handle(raw).get()).transpose()
    }
}
