//! The target-independent optimizer: what the vectorizer needs done before it, and after it.
//!
//! [`optimize`] runs the passes in order.
//!
//! Each pass takes valid IR to valid IR, and can be run and tested alone. Passes leave dead code
//! behind for [`clean_up`]. None recurses without a bound, and none lets hash order reach its
//! output. Loops keep the shape that the source gave them, and convergent operations stay with the
//! work-items that reached them.

mod calls;
mod carries;
mod clean;
mod constants;
mod copy;
mod divide_module;
mod division;
mod edit;
mod exchange_loops;
mod extract;
mod fold;
mod global_ids;
mod globals;
mod hoist;
mod if_convert;
mod inline;
mod jump_threading;
mod memory;
mod narrow;
mod ordering;
mod outline;
mod packed_sums;
mod passes;
mod properties;
mod queries;
mod range_fold;
mod reassociate;
mod reducible;
mod rejoin;
mod second_names;
mod slots;
mod spaces;
mod specialize;
mod split_vectors;
mod ssa;
mod switches;
mod unroll;

pub use calls::{MAX_INLINED_INSTRUCTIONS, MAX_LOOP_DEPTH, inline};
pub use carries::widen_carry_chains;
pub use clean::{clean_up, remove_dead_code};
pub use divide_module::divide_module;
pub use division::{divide_small_data, share_divisions};
pub use edit::{Replacements, dominator_preorder, make_preheaders, rewrite};
pub use exchange_loops::replace_exchange_loops;
pub use extract::{drop_unreached, extract_kernel};
pub use fold::Folder;
pub use global_ids::find_global_ids;
pub use globals::move_globals;
pub use hoist::hoist_invariants;
pub use if_convert::convert_branches;
pub use inline::{append_body, inline_call};
pub use jump_threading::thread_jumps;
pub use manylane_analysis::Context;
pub use memory::{
    PassDependences, forward_loads, hoist_common, merge_stores, promote_in_loops,
    remove_dead_stores,
};
pub use narrow::narrow_integers;
pub use ordering::strengthen_orderings;
pub use outline::{PartSizes, outline_large_functions};
pub use packed_sums::{pack_sums, sink_reductions};
pub use passes::{Error, Options, finish_for_cpu, optimize};
pub use properties::size;
pub use queries::lift_queries;
pub use range_fold::fold_ranges;
pub use reassociate::reassociate;
pub use reducible::make_reducible;
pub use rejoin::rejoin_vectors;
pub use slots::{promote_slots, select_from_small_arrays};
pub use spaces::infer_address_spaces;
pub use specialize::{lower_images, specialize};
pub use split_vectors::split_vectors;
pub use ssa::{Renamer, Variable, repair_ssa};
pub use switches::lower_switches;
pub use unroll::{
    MAX_UNROLLED_INSTRUCTIONS, MainLoop, add_main_loop, is_counted, unroll_counted, unroll_loops,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/contributing.md")]
struct ContributorsGuide;
