//! Passes that remove loads and stores, and the alias analysis under them.

mod alias;
mod arms;
mod dead_stores;
mod forward;
mod loops;

pub use arms::{hoist_common, merge_stores};
pub use dead_stores::remove_dead_stores;
pub use forward::forward_loads;
pub use loops::promote_in_loops;
