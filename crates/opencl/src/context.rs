//! Contexts (§4.4).
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::sync::Mutex;

use runtime::device::Sharing;

use crate::abi::unknown_query;
use crate::prelude::*;
use crate::{device, platform, usm};

type Notify = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;

/// A callback that is told of an object's end.
pub type Destructor = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;

pub struct Context {
    /// What `clSVMAlloc` has given out, by address.
    pub shared: Mutex<BTreeMap<usize, runtime::Buffer>>,
    /// What the allocators of unified shared memory have given out, by address.
    pub unified: Mutex<BTreeMap<usize, (runtime::Buffer, usm::Request)>>,
    /// The buffers whose addresses the application may ask for, by their address on each device.
    pub addressed: Mutex<BTreeMap<usize, runtime::WeakBuffer>>,
    pub inner: runtime::Context,
    /// In the order of `inner`'s.
    pub devices: Vec<Ref<Device>>,
    properties: Vec<cl_context_properties>,
}

impl Kind for Context {
    const INVALID: ErrorKind = ErrorKind::InvalidContext;
}

impl Context {
    pub fn handle_of(&self, device: &runtime::Device) -> Result<Address> {
        Ok(self.devices[self.inner.index_of(device)?].handle())
    }

    /// Checks that some device shares memory at least so closely.
    pub fn require_sharing(&self, least: Sharing) -> Result<()> {
        let any = self.inner.devices().iter().any(|device| device.info().sharing >= least);
        ensure!(any, InvalidOperation, "no device of the context shares memory so closely");
        Ok(())
    }

    /// The allocation or buffer that a kernel's pointer points into, and the offset there.
    pub fn locate(&self, pointer: Address) -> Option<(runtime::Buffer, usize)> {
        runtime::Buffer::find_shared(&self.inner, pointer.0).or_else(|| {
            let addressed = lock(&self.addressed);
            let (&start, buffer) = addressed.range(..=pointer.0).next_back()?;
            let buffer = buffer.upgrade()?;
            // The buffer takes this lock when it goes.
            drop(addressed);
            let offset = pointer.0 - start;
            (offset <= buffer.size()).then_some((buffer, offset))
        })
    }
}

/// The names and values of a list of properties, each name at most once.
pub fn pairs<T: Copy + PartialEq>(properties: &[T], error: ErrorKind) -> Result<Vec<(T, T)>> {
    let mut pairs: Vec<(T, T)> = Vec::new();
    for &[name, value] in properties.as_chunks().0 {
        if pairs.iter().any(|&(earlier, _)| earlier == name) {
            return Err(Error::new(error, "a property is given twice"));
        }
        pairs.push((name, value));
    }
    Ok(pairs)
}

/// Makes a hook of a destructor callback for the object at `handle`.
pub fn destructor(
    callback: Destructor,
    handle: Address,
    data: Address,
) -> Result<impl FnOnce() + Send> {
    let Some(callback) = callback else { bail!(InvalidValue, "the callback is null") };
    // SAFETY: the application gave the function for these arguments.
    Ok(move || unsafe { callback(handle.as_ptr(), data.as_ptr()) })
}

pub fn create(
    properties: In<cl_context_properties>,
    count: cl_uint,
    devices: In<Handle>,
    notify: Notify,
    data: Address,
) -> Result<Address> {
    let properties = check(properties, notify, data)?;
    ensure!(count > 0, InvalidValue, "a context needs a device");
    new(properties, &devices.objects(count, "the list of devices")?, notify, data)
}

pub fn create_from_type(
    properties: In<cl_context_properties>,
    types: cl_device_type,
    notify: Notify,
    data: Address,
) -> Result<Address> {
    let properties = check(properties, notify, data)?;
    let devices = device::of_type(types)?;
    ensure!(!devices.is_empty(), DeviceNotFound, "there is no device of this type");
    new(properties, &devices, notify, data)
}

fn check(
    properties: In<cl_context_properties>,
    notify: Notify,
    data: Address,
) -> Result<Vec<cl_context_properties>> {
    let properties = properties.properties();
    for (name, value) in pairs(&properties, ErrorKind::InvalidProperty)? {
        match name {
            CL_CONTEXT_PLATFORM => ensure!(
                value as usize == platform::handle().0,
                InvalidPlatform,
                "not this platform"
            ),
            CL_CONTEXT_INTEROP_USER_SYNC => {
                ensure!(matches!(value, 0 | 1), InvalidProperty, "{value} is not a boolean")
            }
            _ => bail!(InvalidProperty, "{name:#x} is not a property of contexts"),
        }
    }
    ensure!(notify.is_some() || data.is_null(), InvalidValue, "there is data but no callback");
    Ok(properties)
}

fn new(
    properties: Vec<cl_context_properties>,
    devices: &[Ref<Device>],
    notify: Notify,
    data: Address,
) -> Result<Address> {
    let listener = notify.map(|notify| -> runtime::ErrorListener {
        Box::new(move |error| {
            let message = CString::new(error.message.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the application gave the function for these arguments.
            unsafe { notify(message.as_ptr(), std::ptr::null(), 0, data.as_ptr()) };
        })
    });
    let inner: Vec<_> = devices.iter().map(|device| device.inner.clone()).collect();
    let inner = runtime::Context::with_listener(&inner, listener)?;
    let find = |own: &runtime::Device| devices.iter().find(|device| device.inner == *own).cloned();
    let devices = inner.devices().iter().filter_map(find).collect();
    Ok(Ref::new(Context {
        shared: Mutex::default(),
        unified: Mutex::default(),
        addressed: Mutex::default(),
        inner,
        devices,
        properties,
    })
    .give())
}

pub fn info(context: Ref<Context>, name: cl_context_info, reply: Reply) -> Result<()> {
    match name {
        CL_CONTEXT_REFERENCE_COUNT => reply.value(context.references()),
        CL_CONTEXT_NUM_DEVICES => reply.value(context.devices.len() as cl_uint),
        CL_CONTEXT_DEVICES => {
            reply.list(&context.devices.iter().map(Ref::handle).collect::<Vec<_>>())
        }
        CL_CONTEXT_PROPERTIES => reply.list(&context.properties),
        _ => unknown_query(name),
    }
}

pub fn on_destruction(context: Ref<Context>, callback: Destructor, data: Address) -> Result<()> {
    context.inner.on_drop(destructor(callback, context.handle(), data)?);
    Ok(())
}
