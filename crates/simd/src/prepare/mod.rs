//! Rewrites of scalar code that make good vector code easy to write.

mod addresses;
mod alignment;
mod bulk;
mod columns;
mod interior;
mod normalize;
mod planes;
mod prefetch;
mod private;
mod regroup;

pub use addresses::simplify_addresses;
pub use alignment::prove_alignment;
pub use bulk::expand_small_copies;
pub use columns::transpose_columns;
pub use interior::assume_interior;
pub use normalize::normalize;
pub use planes::in_planes;
pub use prefetch::prefetch_leaps;
pub use private::spread_slots;
pub use regroup::regroup_accesses;
