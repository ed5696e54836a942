//! What differs among the work-items of a gang, and what that does to control flow.

mod butterflies;
mod divergence;
mod loop_steps;
mod offsets;
mod order;
mod rules;
mod shape;
mod work;

pub use butterflies::path_to_butterfly;
pub use divergence::Divergence;
pub use loop_steps::LoopSteps;
pub use offsets::lane_offsets;
pub use order::Order;
pub use rules::{Rules, View};
pub use shape::{Shape, Step};
pub use work::{DominatedWork, EFFECT_WORK, block_work, costly_arms};
