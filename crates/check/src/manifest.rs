//! What the instrumented code and the host agree on.

use manylane_ir::{AddressSpace, Global, Span};

/// Set in the number of an object that is not known. The offset of a pointer into it is its address.
/// The other bits are the low ones of the number of the block where the pointer first pointed, from
/// which the host finds the allocation that it belongs to.
pub(crate) const UNKNOWN: u32 = 1 << 31;

/// The size of those blocks.
pub(crate) const BLOCK_LOG2: u32 = manylane_ir::abi::BLOCK_ALIGN.ilog2();

/// An odd multiplier that spreads bits, for hashing.
pub(crate) const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Lists the objects and the checks of an instrumented kernel, which names them by number.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub(crate) kernel: String,
    pub(crate) files: Vec<String>,
    pub(crate) objects: Vec<Object>,
    pub(crate) sites: Vec<Site>,
    /// The distinct places in the source that sites have.
    pub(crate) places: Vec<Span>,
    /// Whether the kernel has the means to order accesses through atomics.
    pub(crate) has_fences: bool,
    pub(crate) has_sub_group_barriers: bool,
    /// Whether the kernel loads a pointer, or makes one of an integer.
    pub(crate) loses_track: bool,
}

/// A piece of memory that pointers are derived from.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    /// As a report names it.
    pub name: String,
    pub space: AddressSpace,
    pub source: SizeSource,
    /// A power of two that divides the offset and size of each access.
    pub grain: u32,
    pub is_written: bool,
}

impl Object {
    /// Whether only the running kernel knows its address.
    pub fn is_announced(&self) -> bool {
        self.space == AddressSpace::Local || matches!(self.source, SizeSource::Fixed(1..))
    }
}

/// Where an object's size comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SizeSource {
    Fixed(u64),
    /// The launch gives it, for the parameter with this index.
    Argument(usize),
    /// The object is this variable of the program.
    Variable(Global),
    /// The object is `printf`'s buffer, whose end the code that writes it checks itself.
    Print,
}

/// One call of the hook.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub action: Action,
    /// An index into [`Manifest::places`].
    pub place: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Access(Access),
    /// Tells the host an object's address, so that it can follow pointers of unknown origin.
    Announce,
    /// Comes before a barrier or collective of the work-group. The operand is its [`FenceFlags`].
    Arrive {
        is_barrier: bool,
    },
    /// Comes after it.
    Depart,
    /// Only some of a sub-group have reached its barrier. The operand has a bit for each that has.
    PartOfSubGroup,
    /// All of a sub-group have reached its barrier. The operand is its [`FenceFlags`].
    WholeSubGroup,
    /// Bits of a private variable that have not been written are about to matter.
    UseUnwritten,
    /// A pixel outside an image is to be written. Its first two coordinates are the halves of the
    /// offset, and the third is the operand.
    StrayPixel {
        dimensions: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub initialized: Initialized,
    pub is_write: bool,
    pub is_atomic: bool,
    /// The pointer's type says that it is to local memory.
    pub is_local: bool,
    /// `None` for a copy or fill, whose length is the operand. A store's operand is a hash of its
    /// value.
    pub bytes: Option<u32>,
}

/// The memory that a barrier orders: OpenCL's `cl_mem_fence_flags`.
#[derive(Clone, Copy)]
pub(crate) struct FenceFlags(pub u64);

impl FenceFlags {
    pub const ALL: FenceFlags = FenceFlags(7);

    /// For local memory, and for the rest. Images are not told from buffers, since they may share.
    pub fn orders(self) -> [bool; 2] {
        [self.0 & 1 != 0, self.0 & 6 != 0]
    }
}

/// Which of an access's bytes must have been written before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initialized {
    None,
    /// It may take in padding, or lanes that are never looked at.
    Some,
    All,
}
