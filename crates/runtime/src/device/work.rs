//! Descriptions of the work that a stream does. The runtime has checked each, and none is empty.

use manylane_ir::abi::{self, ImageDescriptor};

/// The work-items of a launch. In a dimension that it lacks, sizes are 1 and the offset is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub dimensions: u8,
    pub offset: [u64; 3],
    pub global_size: [u64; 3],
    /// Need not divide the global size, and may exceed it.
    pub local_size: [u64; 3],
    /// The local size is the device's own choice, so the application has no view on it.
    pub free_local_size: bool,
}

impl Grid {
    /// What a kernel is told of its launch, but for any scratch memory.
    pub fn describe(&self, print_buffer: u64, program_data: u64) -> abi::Launch {
        abi::Launch {
            global_size: self.global_size,
            global_offset: self.offset,
            local_size: self.local_size,
            group_count: [0, 1, 2]
                .map(|axis| self.global_size[axis].div_ceil(self.local_size[axis])),
            dimensions: self.dimensions.into(),
            print_buffer,
            program_data,
            scratch_size: 0,
        }
    }
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub grid: Grid,
    /// One for each parameter, of the kind that it takes.
    pub arguments: &'a [Argument<'a>],
    /// The address of an empty `printf` buffer, or 0 if the kernel never prints. The runtime
    /// reads it afterwards.
    pub print_buffer: u64,
}

/// An argument, with the device's addresses.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// A scalar, vector, aggregate or sampler.
    Bytes(&'a [u8]),
    /// A pointer into global or constant memory. It may be null.
    Pointer(u64, Reach),
    /// This many bytes of local memory.
    Local(u64),
    Image(ImageDescriptor, Reach),
}

/// The addresses that a kernel may reach through a pointer: those of its buffer, sub-buffer, image
/// or shared allocation. Empty for a null pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub start: u64,
    pub end: u64,
    /// The kernel may find further pointers to these bytes in memory.
    pub escapes: bool,
}

impl Reach {
    /// That of a pointer into memory which we did not allocate.
    pub const ANYWHERE: Reach = Reach { start: 0, end: u64::MAX, escapes: true };
}

/// An address, and whose it is. A device without memory of its own is only given `Host` ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host(u64),
    Device(u64),
}

impl Place {
    pub fn address(self) -> u64 {
        let (Place::Host(address) | Place::Device(address)) = self;
        address
    }

    pub fn offset(self, bytes: usize) -> Place {
        match self {
            Place::Host(address) => Place::Host(address + bytes as u64),
            Place::Device(address) => Place::Device(address + bytes as u64),
        }
    }
}

/// Where the rows of a box of bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    pub start: Place,
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl Strided {
    /// For a box of one row.
    pub fn flat(start: Place) -> Strided {
        Strided { start, row_pitch: 0, slice_pitch: 0 }
    }

    /// The start of row `y` of slice `z`.
    pub fn row(&self, y: usize, z: usize) -> Place {
        self.start.offset(y * self.row_pitch + z * self.slice_pitch)
    }

    /// The copies that spread a box of the extent `done` until it is of this `extent`, in order.
    pub fn doublings(
        self,
        mut done: [usize; 3],
        extent: [usize; 3],
    ) -> impl Iterator<Item = Transfer> {
        std::iter::from_fn(move || {
            let axis = (0..3).find(|&axis| done[axis] < extent[axis])?;
            let mut more = done;
            more[axis] = done[axis].min(extent[axis] - done[axis]);
            let start = self.start.offset(done[axis] * [1, self.row_pitch, self.slice_pitch][axis]);
            done[axis] += more[axis];
            Some(Transfer { to: Strided { start, ..self }, from: self, extent: more })
        })
    }
}

/// A copy of a box of bytes. Rows that follow one another on both sides have been joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub to: Strided,
    pub from: Strided,
    /// Bytes in a row, rows, and slices.
    pub extent: [usize; 3],
}

impl Transfer {
    /// A copy of consecutive bytes.
    pub fn flat(to: Place, from: Place, size: usize) -> Transfer {
        Transfer { to: Strided::flat(to), from: Strided::flat(from), extent: [size, 1, 1] }
    }
}

/// A box in which each row is to repeat a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill<'a> {
    pub to: Strided,
    pub extent: [usize; 3],
    /// Its length is a power of two, at most 128, that divides the length of a row.
    pub pattern: &'a [u8],
}

impl Fill<'_> {
    /// The word that each row repeats, if there is one.
    pub fn word(&self) -> Option<u32> {
        let word: [u8; 4] = std::array::from_fn(|index| self.pattern[index % self.pattern.len()]);
        let repeats = self.pattern.chunks(4).all(|chunk| word.starts_with(chunk));
        (repeats && self.extent[0].is_multiple_of(4)).then_some(u32::from_le_bytes(word))
    }
}
