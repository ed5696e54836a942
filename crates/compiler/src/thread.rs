//! Keeps the compiler apart from the process that it lives in.
//!
//! It runs on threads of its own, with a large stack. `fork` and `exit` wait for them, and they give
//! up before memory runs out.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};
use std::thread::Builder;

use manylane_linux::headroom;

use crate::{Error, Result, StandardFloatMode, exit, fork};

/// Only the pages that are touched cost anything.
const STACK_BYTES: usize = 256 << 20;

/// Enough for functions of bounded size, and all that is taken where addresses are scarce.
const SMALL_STACK_BYTES: usize = 32 << 20;

/// Addresses are scarce when fewer than this are left.
const PLENTY_OF_BYTES: u64 = 2 << 30;

/// What any one step may allocate for a small kernel.
const STEP_BYTES: u64 = 16 << 20;

thread_local! {
    static IS_COMPILER: Cell<bool> = const { Cell::new(false) };
    /// See [`headroom::spare`].
    static SPARE_AT_START: Cell<Option<u64>> = const { Cell::new(None) };
}

pub(crate) fn is_compiler_thread() -> bool {
    IS_COMPILER.get()
}

/// Runs `work` on a compiler thread and waits for it. A panic becomes an error.
pub fn on_compiler_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if is_compiler_thread() {
        return contain(work);
    }
    let _fork = fork::delay();
    let _exit = exit::delay();
    std::thread::scope(|scope| {
        let run = || {
            fork::share_delay();
            as_compiler(|| may_go_on().and_then(|()| contain(work)))
        };
        let thread = builder()?.spawn_scoped(scope, run).map_err(no_thread)?;
        thread.join().expect("panics are contained")
    })
}

/// On a compiler thread, maps `items` on up to `threads` such threads, this one among them.
pub(crate) fn map_in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let helpers =
        if are_addresses_scarce() { 0 } else { threads.min(items.len()).saturating_sub(1) };
    let left = Mutex::new(items.into_iter().enumerate());
    let next = || left.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_turns = || -> Vec<_> {
        std::iter::from_fn(next).map(|(index, item)| (index, contain(|| work(item)))).collect()
    };
    let mut results = std::thread::scope(|scope| {
        // This thread delays `fork` and `exit` for its helpers, and does the work of any that cannot
        // start.
        let help = || {
            fork::share_delay();
            as_compiler(take_turns)
        };
        let start =
            |_| builder().ok()?.stack_size(SMALL_STACK_BYTES).spawn_scoped(scope, help).ok();
        let helpers: Vec<_> = (0..helpers).map_while(start).collect();
        let mut results = take_turns();
        results.extend(helpers.into_iter().flat_map(|it| it.join().expect("panics are contained")));
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Fails once the process is exiting, which then waits for one step at most. Also fails unless there
/// is room for a step that allocates as much as all before it.
pub(crate) fn may_go_on() -> Result<()> {
    if exit::is_exiting() {
        return Err(Error::Unavailable("the process is exiting".to_owned()));
    }
    let Some(at_start) = SPARE_AT_START.get() else { return Ok(()) };
    require_room(headroom::spare().map_or(0, |spare| at_start.saturating_sub(spare) as usize))
}

/// Fails unless there is room for a step that may allocate so many bytes more than a small one.
pub(crate) fn require_room(bytes: usize) -> Result<()> {
    let is_enough = SPARE_AT_START.get().is_none() || headroom::allows(STEP_BYTES + bytes as u64);
    if is_enough { Ok(()) } else { Err(Error::OutOfMemory) }
}

/// Starts `work` on a compiler thread, unless the process is exiting or is short of memory.
pub fn spawn_compiler_thread(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    // The application goes on allocating meanwhile.
    if !headroom::allows(16 * STEP_BYTES) {
        return Err(Error::OutOfMemory);
    }
    let run = || {
        let _fork = fork::delay();
        let _exit = exit::delay();
        _ = as_compiler(|| may_go_on().and_then(|()| contain(work)));
    };
    builder()?.spawn(fork::thread_body(run)).map(drop).map_err(no_thread)
}

fn are_addresses_scarce() -> bool {
    !headroom::allows(PLENTY_OF_BYTES)
}

fn builder() -> Result<Builder> {
    let builder = Builder::new().name("manylane-build".to_owned());
    if !are_addresses_scarce() {
        return Ok(builder.stack_size(STACK_BYTES));
    }
    // The GNU allocator reserves 64 MiB for each thread. Where it cannot, it maps a page for each
    // allocation, and the room is gone many times faster than any estimate says.
    manylane_linux::share_one_heap();
    // A stack that a finished thread has left is used again, so the spawn tells whether there is one.
    let has_room = headroom::allows(STEP_BYTES);
    if has_room { Ok(builder.stack_size(SMALL_STACK_BYTES)) } else { Err(Error::OutOfMemory) }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::Unavailable(format!("no thread could be started: {error}"))
}

fn as_compiler<T>(work: impl FnOnce() -> T) -> T {
    let _mode = StandardFloatMode::enter();
    IS_COMPILER.set(true);
    SPARE_AT_START.set(headroom::spare());
    work()
}

fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::Internal(text.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_error() {
        let result: Result<()> = on_compiler_thread(|| on_compiler_thread(|| panic!("lost {}", 1)));
        assert_eq!(result, Err(Error::Internal("lost 1".to_owned())));
    }

    #[test]
    fn a_small_thread_can_recurse_deeply() {
        fn depth(left: u32) -> u32 {
            let frame = std::hint::black_box([1u8; 1024]);
            if left == 0 { 0 } else { depth(left - 1) + u32::from(frame[0]) }
        }
        let small = Builder::new().stack_size(32 << 10);
        let thread = small.spawn(|| on_compiler_thread(|| Ok(depth(10_000)))).unwrap();
        assert_eq!(thread.join().unwrap(), Ok(10_000));
    }
}
