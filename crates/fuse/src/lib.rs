//! Makes one kernel of several launches.
//!
//! A [`Study`] is a kernel that has been optimized for one launch, so that its footprints show. Its
//! [`Body`] is the same work with one element for each work-item. A [`Group`] takes bodies for as long
//! as no work-item needs what another has written, and [`Group::fuse`] writes the kernel that runs
//! them in turn.
//!
//! The front end has settled where `fma` is used, so a fused kernel gives the same bits.

mod body;
mod group;
mod loops;
mod study;
mod write;

pub use self::body::Body;
pub use self::group::{Group, Member, Object, Place};
pub use self::study::Study;
pub use self::write::Fused;

/// What keeps a launch apart from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("{0}")]
    Hidden(manylane_analysis::Hidden),
    #[error("the code would be too large")]
    TooLarge,
    #[error("its work-items work together in groups")]
    Groups,
    #[error("it may flush denormals")]
    Denormals,
    #[error("it has other work-items than the launches before it")]
    Grid,
    #[error("its argument {0} holds bytes that pass from one work-item to another")]
    Shared(usize),
}
