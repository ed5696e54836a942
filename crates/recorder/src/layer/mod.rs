//! An OpenCL layer (`cl_loader_layers`) that writes a program's launches to a journal.
//!
//! The loader passes it every call, whichever driver that is for. Handles stay the driver's own.
//! The layer notes what cannot be asked of the driver later: how programs were built, what
//! arguments were set, and which handles and addresses are memory.
//!
//! Each hook has the contract of the entry point that it stands for. It reads its arguments only
//! once the driver has accepted them, and no lock is held while the driver runs.

mod capture;
mod extensions;
mod headers;
mod launches;
mod objects;
mod programs;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use manylane_recording::journal::{self, Bounds, Entry, Journal};
use opencl_sys::*;

use crate::calls::Table;

/// A handle, as a key.
type Id = usize;

struct Layer {
    /// The entry points of the next layer, or of the loader.
    below: Table,
    hooks: Table,
    bounds: Bounds,
    state: Mutex<State>,
}

// SAFETY: the tables never change, and their only data pointers are never followed.
unsafe impl Send for Layer {}
// SAFETY: as above.
unsafe impl Sync for Layer {}

/// An entry for a handle is replaced when the driver uses that handle again.
struct State {
    journal: Journal,
    programs: HashMap<Id, programs::KnownProgram>,
    args: HashMap<Id, BTreeMap<cl_uint, objects::GivenArg>>,
    memories: HashSet<Id>,
    samplers: HashMap<Id, manylane_recording::Arg>,
    /// By address.
    allocations: BTreeMap<u64, objects::Allocation>,
    unset_user_events: HashSet<Id>,
    counts: launches::Counts,
    omissions: HashSet<String>,
}

static LAYER: OnceLock<Layer> = OnceLock::new();

fn layer() -> &'static Layer {
    LAYER.get().expect("the loader has the hooks only once the layer is set up")
}

fn below() -> &'static Table {
    &layer().below
}

fn state() -> MutexGuard<'static, State> {
    layer().state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes something that cannot be recorded.
fn omit(what: String) {
    let mut state = state();
    if state.omissions.insert(what.clone())
        && let Err(error) = state.journal.append(&Entry::Omitted(what.clone()))
    {
        eprintln!("manylane record: {what}, and the journal cannot be written: {error}");
    }
}

/// Passes a call on to the driver. Where that lacks the entry point, gives `$missing`.
macro_rules! forward {
    ($name:ident($($arg:expr),*)) => {
        $crate::layer::forward!($name($($arg),*) else opencl_sys::CL_INVALID_OPERATION)
    };
    ($name:ident($($arg:expr),*) else $missing:expr) => {
        $crate::layer::below().$name.map_or($missing, |entry| entry($($arg),*))
    };
}
use forward;

/// # Safety
/// `items` is null, or points to `count` items.
unsafe fn slice<'a, T>(items: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

const CL_LAYER_API_VERSION: cl_uint = 0x4240;
const CL_LAYER_API_VERSION_100: cl_uint = 100;

/// `clGetLayerInfo`.
///
/// # Safety
/// The arguments are as `cl_loader_layers` requires.
pub unsafe fn info(name: cl_uint, room: usize, value: *mut c_void, size: *mut usize) -> cl_int {
    if name != CL_LAYER_API_VERSION || !value.is_null() && room < size_of::<cl_uint>() {
        return CL_INVALID_VALUE;
    }
    // SAFETY: each is null, or has room for what is written.
    unsafe {
        if !value.is_null() {
            value.cast::<cl_uint>().write_unaligned(CL_LAYER_API_VERSION_100);
        }
        if let Some(size) = size.as_mut() {
            *size = size_of::<cl_uint>();
        }
    }
    CL_SUCCESS
}

/// `clInitLayer`. It refuses outside `manylane record`, and the loader then goes on without it.
///
/// # Safety
/// The arguments are as `cl_loader_layers` requires.
pub unsafe fn init(
    count: cl_uint,
    target: *const Table,
    own_count: *mut cl_uint,
    own_table: *mut *const Table,
) -> cl_int {
    let Some(path) = std::env::var_os(journal::VARIABLE) else { return CL_INVALID_OPERATION };
    let (journal, bounds) = match Journal::attach(path.as_ref()) {
        Ok(attached) => attached,
        Err(error) => {
            eprintln!("manylane record: cannot open {}: {error}", path.display());
            return CL_INVALID_OPERATION;
        }
    };
    let count = (count as usize).min(size_of::<Table>() / size_of::<usize>());
    // SAFETY: a table is all optional pointers, and the loader's has at least `count` of them.
    let below = unsafe {
        let mut below: Table = std::mem::zeroed();
        target.cast::<usize>().copy_to((&raw mut below).cast(), count);
        below
    };
    let mut hooks = below;
    programs::hook(&mut hooks);
    objects::hook(&mut hooks);
    launches::hook(&mut hooks);
    extensions::hook(&mut hooks);
    let state = Mutex::new(State {
        journal,
        programs: HashMap::new(),
        args: HashMap::new(),
        memories: HashSet::new(),
        samplers: HashMap::new(),
        allocations: BTreeMap::new(),
        unset_user_events: HashSet::new(),
        counts: launches::Counts::default(),
        omissions: HashSet::new(),
    });
    if LAYER.set(Layer { below, hooks, bounds, state }).is_err() {
        omit("a process has two OpenCL loaders, and only the first is recorded".into());
        return CL_INVALID_OPERATION;
    }
    // SAFETY: the loader gives places for both.
    unsafe {
        *own_count = count as cl_uint;
        *own_table = &layer().hooks;
    }
    CL_SUCCESS
}
