//! Finds bugs in kernels as they run: accesses out of bounds, data races, barriers that only some
//! work-items reach, and uses of local or private memory that nothing has written.
//!
//! [`instrument`] rewrites a kernel's scalar IR, so its checks are vectorized with it. Each access
//! compares its offset with a limit. Within the limit it goes ahead. For memory that can race the
//! limit is 0, and there, as out of bounds and at barriers, the work-item calls the host's hook.
//!
//! On the host, a [`Session`] holds what is known of one launch, and each thread has a [`Watcher`]
//! that answers the hook for one work-group at a time. A work-item that is refused returns at once.

mod instrument;
mod loads;
mod manifest;
mod marks;
mod pointers;
mod report;
mod session;
mod shadow;
mod unwritten;
mod watcher;

pub use instrument::instrument;
pub use manifest::Manifest;
pub use report::Report;
pub use session::{ArgumentMemory, OutOfMemory, Session, Surroundings, WorkItems};
pub use watcher::{HookCall, Watcher};
