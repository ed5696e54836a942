//! The target-independent optimizer: what the vectorizer needs done before it, and after it.
//!
//! Each pass takes valid IR to valid IR, and can be run and tested alone. Passes leave dead code
//! behind for [`clean_up`]. None recurses without a bound, and none lets hash order reach its
//! output. Loops keep the shape that the source gave them, and convergent operations stay with the
//! work-items that reached them.

mod clean;
mod collectives;
mod context;
mod edit;
mod fold;
mod hoist;
mod inline;
mod ranges;
mod reducible;
mod slots;
mod split_vectors;
mod ssa;
mod switches;

pub use clean::{clean_up, remove_dead_code};
pub use collectives::{Warps, expand_collectives};
pub use context::Context;
pub use edit::{Replacements, homes, make_preheaders};
pub use fold::Folder;
pub use hoist::hoist_invariants;
pub use inline::{append_body, inline_call};
pub use ranges::{Range, Ranges};
pub use reducible::make_reducible;
pub use slots::promote_slots;
pub use split_vectors::split_vectors;
pub use ssa::repair_ssa;
pub use switches::lower_switches;
