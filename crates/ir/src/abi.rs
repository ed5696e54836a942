//! The memory that a runtime shares with compiled kernels.
//!
//! Sizes and addresses take 64 bits on every device, so that one layout serves all. A 32-bit
//! device reads the low half.

use bytemuck::NoUninit;

use crate::{ImageField, Kernel, ParamKind};

/// The name of an `i32` variable, in a module that starts QuRT threads, that holds the size of their
/// stacks. The compiler raises its initial value if the frames of the machine code need more.
pub const THREAD_STACK_BYTES: &str = "manylane_thread_stack_bytes";

/// What an image parameter points to. Pixel `(x, y, z)` lies at
/// `data + z * slice_pitch + y * row_pitch + x * pixel size`. The layer of an array, 1D or 2D,
/// is `z`. Extents that the image lacks are 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub struct ImageDescriptor {
    pub data: u64,
    pub row_pitch: u64,
    pub slice_pitch: u64,
    pub width: u32,
    pub height: u32,
    pub depth: u32,
    pub channel_order: u32,
    pub channel_type: u32,
    pub padding: u32,
}

impl ImageDescriptor {
    pub const fn offset_of(field: ImageField) -> usize {
        use std::mem::offset_of;
        match field {
            ImageField::Data => offset_of!(ImageDescriptor, data),
            ImageField::RowPitch => offset_of!(ImageDescriptor, row_pitch),
            ImageField::SlicePitch => offset_of!(ImageDescriptor, slice_pitch),
            ImageField::Width => offset_of!(ImageDescriptor, width),
            ImageField::Height => offset_of!(ImageDescriptor, height),
            ImageField::Depth => offset_of!(ImageDescriptor, depth),
            ImageField::ChannelOrder => offset_of!(ImageDescriptor, channel_order),
            ImageField::ChannelType => offset_of!(ImageDescriptor, channel_type),
        }
    }
}

/// The bits of a sampler, which are also the values of OpenCL C's `CLK_` constants.
pub mod sampler {
    pub const NORMALIZED_COORDS: u32 = 0x01;
    pub const ADDRESS_NONE: u32 = 0x00;
    pub const ADDRESS_CLAMP_TO_EDGE: u32 = 0x02;
    pub const ADDRESS_CLAMP: u32 = 0x04;
    pub const ADDRESS_REPEAT: u32 = 0x06;
    pub const ADDRESS_MIRRORED_REPEAT: u32 = 0x08;
    pub const FILTER_NEAREST: u32 = 0x10;
    pub const FILTER_LINEAR: u32 = 0x20;
}

/// The most work-items in a group, on devices that run [`KernelEntry`] code.
pub const MAX_GROUP_SIZE: u32 = 4096;

/// The alignment of the argument block, of scratch memory and of each piece of local memory:
/// that of `long16`.
pub const BLOCK_ALIGN: u32 = 128;

/// A kernel compiled for a processor with vector units. It runs the work-items in `tile`.
///
/// `arguments` is laid out by [`ArgumentLayout`]. `scratch` belongs to the calling thread: its
/// first bytes, as many as the compiler asks for, are the kernel's, and the local memory of
/// parameters follows them.
pub type KernelEntry = unsafe extern "C" fn(
    arguments: *const u8,
    launch: *const Launch,
    tile: *const Tile,
    scratch: *mut u8,
);

/// What is the same for all work-items of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub struct Launch {
    pub global_size: [u64; 3],
    pub global_offset: [u64; 3],
    /// The enqueued local size.
    pub local_size: [u64; 3],
    pub group_count: [u64; 3],
    pub dimensions: u64,
    pub print_buffer: u64,
    pub program_data: u64,
    /// The size of a thread's scratch memory, local parameters included.
    pub scratch_size: u64,
}

/// A box of work-items that is not empty, by global id less the offset. Each bound is a multiple
/// of the granule that the compiler names for its dimension, or is the global size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Tile {
    pub start: [u64; 3],
    pub end: [u64; 3],
}

/// The last argument of a kernel that has been mapped to a GPU's threads. The GPU may take several
/// grids of blocks to run one launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub struct BlockGrid {
    pub launch: Launch,
    /// The work-group that this grid's first block runs.
    pub first_group: [u64; 3],
}

/// Where each argument lies in the block that a [`KernelEntry`] receives.
///
/// Values, aggregates, samplers and [`ImageDescriptor`]s lie in the block themselves. A buffer is
/// a 64-bit address, and local memory a 64-bit offset from the start of scratch memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgumentLayout {
    pub offsets: Vec<u32>,
    pub size: u32,
}

impl ArgumentLayout {
    pub fn of(kernel: &Kernel) -> ArgumentLayout {
        let mut layout = ArgumentLayout { offsets: Vec::new(), size: 0 };
        for param in &kernel.params {
            let (size, align) = match param.kind {
                ParamKind::Value { size } => (size, size),
                ParamKind::Aggregate { size, align } => (size, align),
                ParamKind::Buffer(_) | ParamKind::Local => (8, 8),
                ParamKind::Image(..) => (size_of::<ImageDescriptor>() as u32, 8),
                ParamKind::Sampler => (4, 4),
            };
            let offset = layout.size.next_multiple_of(align);
            layout.offsets.push(offset);
            layout.size = offset + size;
        }
        layout
    }
}
