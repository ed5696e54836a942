//! The target-independent optimizer: what the vectorizer needs done before it, and after it.
//!
//! [`optimize`] runs the passes in order.
//!
//! Each pass takes valid IR to valid IR, and can be run and tested alone. Passes leave dead code
//! behind for [`clean_up`]. None recurses without a bound, and none lets hash order reach its
//! output. Loops keep the shape that the source gave them, and convergent operations stay with the
//! work-items that reached them.

mod calls;
mod clean;
mod constants;

mod copy;
mod divide;
mod division;
mod edit;
mod extract;
mod fold;
mod globals;
mod hoist;
mod ids;
mod if_convert;
mod inline;
mod jumps;
mod memory;
mod narrow;
mod passes;
mod queries;
mod range_fold;

mod reassociate;
mod reducible;
mod rejoin;
mod retries;
mod second_names;
mod slots;
mod spaces;
mod specialize;
mod split_vectors;
mod ssa;
mod survey;
mod switches;
mod unroll;

pub use calls::{MAX_INLINED_INSTRUCTIONS, MAX_LOOP_DEPTH, inline};
pub use clean::{clean_up, remove_dead_code};
pub use divide::divide_module;
pub use division::{divide_small_data, share_divisions};
pub use edit::{Replacements, dominator_preorder, make_preheaders, rewrite};
pub use extract::{drop_unreached, extract_kernel};
pub use fold::Folder;
pub use globals::move_globals;
pub use hoist::hoist_invariants;
pub use ids::find_global_ids;
pub use if_convert::convert_branches;
pub use inline::{append_body, inline_call};
pub use jumps::thread_jumps;
pub use manylane_analysis::Context;
pub use memory::{forward_loads, hoist_common, merge_stores, promote_in_loops, remove_dead_stores};
pub use narrow::narrow_integers;
pub use passes::{Error, Options, optimize};
pub use queries::lift_queries;
pub use range_fold::fold_ranges;

pub use reassociate::reassociate;
pub use reducible::make_reducible;
pub use rejoin::rejoin_vectors;
pub use retries::replace_retries;
pub use slots::{promote_slots, select_from_small_arrays};
pub use spaces::infer_address_spaces;
pub use specialize::{lower_images, specialize};
pub use split_vectors::split_vectors;
pub use ssa::{Renamer, Variable, repair_ssa};
pub use survey::size;
pub use switches::lower_switches;
pub use unroll::{MAX_UNROLLED_INSTRUCTIONS, unroll_counted, unroll_loops};
