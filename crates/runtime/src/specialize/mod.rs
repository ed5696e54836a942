//! Machine code that is made for the calls that a program actually makes.
//!
//! Code is faster the more it may assume: that buffers are aligned and apart, that a size is 1024.
//! Such assumptions are its [`Facts`], and code together with its facts is a *variant*. Every device,
//! and every pipeline, keeps its code in [`Variants`], which finds one that admits a call or has one
//! made. All variants give the same results, so any that admits a call may serve it.
//!
//! [`facts`] has the facts of kernel launches, and [`KernelSource`] is what a device compiles under
//! them. The [`Cache`] keeps what was compiled for later processes. The [`tuner`] finds
//! the fastest of several variants for the same calls, and its [`Findings`] are cached too.

mod cache;
pub mod facts;
mod findings;
mod source;
pub mod tuner;
mod variants;

pub use self::cache::{Cache, Key};
pub use self::findings::{Finding, Findings};
pub use self::source::{Extracted, KernelSource};
pub use self::variants::{Facts, Variants};
