//! Rewrites of scalar code that make good vector code easy to write.

mod addresses;
mod alignment;
mod coalesce;
mod columns;
mod copies;
mod interior;
mod normalize;
mod pointer_loops;
mod prefetch;
mod private;
mod struct_of_arrays;

pub use addresses::simplify_addresses;
pub use alignment::prove_alignment;
pub use coalesce::coalesce_accesses;
pub use columns::transpose_columns;
pub use copies::expand_small_copies;
pub use interior::assume_interior;
pub use normalize::normalize;
pub use pointer_loops::compare_offsets;
pub use prefetch::prefetch_long_strides;
pub use private::replicate_slots;
pub use struct_of_arrays::as_struct_of_arrays;
