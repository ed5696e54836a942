//! Rewrites of scalar code that make good vector code easy to write.

mod addresses;
mod alignment;
mod callees;
mod coalesce;
mod columns;
mod copies;
mod interior;
mod normalize;
mod packing;
mod pointer_loops;
mod prefetch;
mod private;
mod shared_counters;
mod stragglers;
mod struct_of_arrays;

pub use addresses::simplify_addresses;
pub use alignment::prove_alignment;
pub use callees::replicate_with_callees;
pub use coalesce::coalesce_accesses;
pub use columns::transpose_columns;
pub use copies::expand_small_copies;
pub use interior::assume_interior;
pub use normalize::normalize;
pub use packing::{MOST_PACKED, blocks_to_pack, pack_arms};
pub use pointer_loops::compare_offsets;
pub use prefetch::prefetch_long_strides;
pub use shared_counters::{counters_to_share, share_counters};
pub use stragglers::pause_stragglers;
pub use struct_of_arrays::as_struct_of_arrays;
