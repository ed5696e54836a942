//! What a [`KernelEntry`](abi::KernelEntry) is told of its launch.
#![allow(unsafe_code)]

use manylane_ir::abi::{self, ArgumentLayout, BLOCK_ALIGN};
use smallvec::{SmallVec, smallvec};

use crate::device::{Argument, Launch};

#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Line([u8; BLOCK_ALIGN as usize]);

/// The arguments and the description of a launch, for one compiled kernel.
pub struct Invocation {
    block: SmallVec<[Line; 2]>,
    pub launch: abi::Launch,
}

impl Invocation {
    /// `scratch_bytes` is what the code asks for; the local memory of parameters follows it.
    pub fn new(
        layout: &ArgumentLayout,
        launch: &Launch,
        scratch_bytes: u64,
        program_data: u64,
    ) -> Invocation {
        let mut block: SmallVec<[Line; 2]> =
            smallvec![Line([0; _]); layout.size.div_ceil(BLOCK_ALIGN) as usize];
        // SAFETY: lines are bytes, without padding.
        let bytes: &mut [u8] = unsafe {
            std::slice::from_raw_parts_mut(block.as_mut_ptr().cast(), size_of_val(&*block))
        };
        let mut scratch_size = scratch_bytes;
        for (argument, &offset) in launch.arguments.iter().zip(&layout.offsets) {
            let mut put =
                |value: &[u8]| bytes[offset as usize..][..value.len()].copy_from_slice(value);
            match *argument {
                Argument::Bytes(value) => put(value),
                Argument::Pointer(address, _) => put(&address.to_le_bytes()),
                Argument::Local(size) => {
                    let start = scratch_size.next_multiple_of(BLOCK_ALIGN.into());
                    scratch_size = start + size;
                    put(&start.to_le_bytes());
                }
                Argument::Image(image, _) => put(bytemuck::bytes_of(&image)),
            }
        }
        let launch =
            abi::Launch { scratch_size, ..launch.grid.describe(launch.print_buffer, program_data) };
        Invocation { block, launch }
    }

    /// The argument block, aligned to [`BLOCK_ALIGN`].
    pub fn arguments(&self) -> &[u8] {
        // SAFETY: lines are bytes, without padding.
        unsafe { std::slice::from_raw_parts(self.block.as_ptr().cast(), size_of_val(&*self.block)) }
    }
}
