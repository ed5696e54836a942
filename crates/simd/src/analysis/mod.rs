//! What differs among the work-items of a gang, and what that does to control flow.

mod divergence;
mod exchanges;
mod iteration;
mod offsets;
mod order;
mod rules;
mod shape;

pub use divergence::Divergence;
pub use exchanges::path_to_exchange;
pub use offsets::lane_offsets;
pub use order::Order;

pub use iteration::Iteration;
pub use rules::{Rules, View};
pub use shape::{Shape, Step};
