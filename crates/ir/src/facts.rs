//! What is known of a launch when a kernel is compiled for it.

use serde::{Deserialize, Serialize};

/// An object is *near* if it is at most this large. Any offset into it, and into a margin as large
/// on each side, is then exact in wrapping 32-bit arithmetic.
pub const NEAR_LIMIT: u64 = 1 << 30;

/// Assumptions under which a kernel is compiled. The default assumes nothing.
///
/// Facts never change a result: they only make the code faster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaunchFacts {
    pub dimensions: Option<u8>,
    /// The enqueued local size.
    pub local_size: Option<[u32; 3]>,
    pub global_size: Option<[u64; 3]>,
    /// No group is short.
    pub uniform_groups: bool,
    pub zero_offset: bool,
    /// In each dimension, the offset plus the global size is at most [`NEAR_LIMIT`].
    pub small_grid: bool,
    /// One for each parameter, or none at all.
    pub arguments: Vec<ArgumentFacts>,
}

/// What is known of one argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ArgumentFacts {
    #[default]
    Unknown,
    /// The bytes of a scalar, vector, aggregate or sampler.
    Constant(Vec<u8>),
    /// For a buffer or local memory.
    Pointer(PointerFacts),
    Image {
        format: ImageFormat,
        /// Describes the pixels.
        data: PointerFacts,
        /// Width, height, depth, row pitch and slice pitch.
        extent: Option<[u64; 5]>,
    },
}

/// What is known of a pointer parameter. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PointerFacts {
    /// The address is a multiple of 2 to this power.
    pub align_log2: u8,
    /// What is written through this pointer is reached through no other, and the reverse.
    pub distinct: bool,
    /// The object is near (see [`NEAR_LIMIT`]).
    pub near: bool,
    /// The pointer is to the start of its object, which has this many bytes. All may be read.
    pub size: Option<u64>,
}

/// OpenCL's `cl_channel_order` and `cl_channel_type` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageFormat {
    pub channel_order: u32,
    pub channel_type: u32,
}
