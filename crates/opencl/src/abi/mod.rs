//! The border with C: handles, pointers, replies to queries, and the making of C functions.
//!
//! The types here are made only from the arguments of an API call. So each stands for the promise
//! that the specification takes from the caller: a handle is null or alive, and a pointer is null
//! or valid for as many elements as the call's other arguments say.

mod handle;
mod pointer;
mod reply;
mod shim;

pub use self::handle::{Handle, Kind, Ref, release, retain};
pub use self::pointer::{Address, In, Out};
pub use self::reply::{Reply, unknown_query};
pub use self::shim::{Creates, Param, Records, Refused, Status, WithTail, guard};
