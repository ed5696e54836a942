//! Passes that remove loads and stores, and the alias analysis under them.

mod alias;
mod dead_stores;
mod forward;
mod hoist_sink;
mod loops;
mod passes;

pub use dead_stores::remove_dead_stores;
pub use forward::forward_loads;
pub use hoist_sink::{hoist_common, merge_stores};
pub use loops::promote_in_loops;
pub use passes::PassDependences;
