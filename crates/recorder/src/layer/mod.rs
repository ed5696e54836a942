//! An OpenCL layer (`cl_loader_layers`) that writes a program's launches to a journal.
//!
//! The loader passes it every call, whichever driver that is for. Handles stay the driver's own.
//! The layer notes what cannot be asked of the driver later: how programs were built, what
//! arguments were set, and which handles and addresses are memory.
//!
//! Each hook has the contract of the entry point that it stands for. No lock is held while the
//! driver runs, since that may call the program back.

mod capture;
mod extensions;
mod headers;
mod launches;
mod objects;
mod programs;
pub mod proxy;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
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

/// What an entry point gives where the driver lacks it.
trait Refusal {
    const REFUSAL: Self;
}

impl Refusal for cl_int {
    const REFUSAL: cl_int = CL_INVALID_OPERATION;
}

impl Refusal for *mut c_void {
    const REFUSAL: *mut c_void = std::ptr::null_mut();
}

/// Passes a call on to the driver.
macro_rules! forward {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::layer::below().$name.map_or($crate::layer::Refusal::REFUSAL, |call| call($($arg),*))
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
    let count = (count as usize).min(size_of::<Table>() / size_of::<usize>());
    // SAFETY: the loader's table has `count` entries, and it gives places for both answers.
    unsafe {
        match install(target, count) {
            Ok(hooks) => *own_table = hooks,
            Err(why) => {
                eprintln!("manylane record: {why:#}");
                return CL_INVALID_OPERATION;
            }
        }
        *own_count = count as cl_uint;
    }
    CL_SUCCESS
}

/// Opens the journal, and returns the entry points that stand in for those of `target`.
///
/// # Safety
/// `target` has `count` entries, which is no more than a [`Table`] has.
unsafe fn install(target: *const Table, count: usize) -> Result<&'static Table> {
    let path = std::env::var_os(journal::VARIABLE).context("it did not start this program")?;
    let attached = Journal::attach(path.as_ref());
    let (journal, bounds) = attached.with_context(|| format!("cannot open {}", path.display()))?;
    // SAFETY: a table is all optional pointers, and the caller's has `count` of them.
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
    let is_first = LAYER.set(Layer { below, hooks, bounds, state }).is_ok();
    ensure!(is_first, "only the first of this process's two loaders is recorded, without --driver");
    Ok(&layer().hooks)
}
