//! Runs a kernel that has been compiled to a [`KernelEntry`](manylane_ir::abi::KernelEntry), as a
//! device would.

use std::array::from_fn;

use manylane_ir::abi::{ArgumentLayout, BLOCK_ALIGN, Launch, Tile};
use manylane_ir::{AddressSpace, FuncId, Kernel};

use crate::launch::points;
use crate::{Argument, Machine, NdRange, Result};

/// How to call a compiled kernel.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// The interface of the kernel that it was made from.
    pub kernel: &'a Kernel,
    /// The size of each tile: a multiple of the compiler's granule.
    pub tile: [u64; 3],
    /// The scratch memory that the compiler asked for.
    pub scratch_bytes: u64,
}

impl Entry<'_> {
    /// The argument block and the launch's description, given each buffer's address.
    pub fn prepare(
        &self,
        range: &NdRange,
        arguments: &[Argument],
        addresses: &[u64],
    ) -> (Vec<u8>, Launch) {
        let layout = ArgumentLayout::of(self.kernel);
        let mut block = vec![0; layout.size as usize];
        let mut scratch_size = self.scratch_bytes;
        for ((argument, &address), &offset) in arguments.iter().zip(addresses).zip(&layout.offsets)
        {
            let bytes = match argument {
                Argument::Local(size) => {
                    let start = scratch_size.next_multiple_of(BLOCK_ALIGN.into());
                    scratch_size = start + *size as u64;
                    argument.encode(start)
                }
                _ => argument.encode(address),
            };
            block[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        let launch = Launch {
            global_size: range.global_size,
            global_offset: range.offset,
            local_size: range.local_size,
            group_count: range.group_count(),
            dimensions: range.dimensions.into(),
            scratch_size,
            ..Launch::default()
        };
        (block, launch)
    }

    /// The tiles that cover a launch.
    pub fn tiles(&self, range: &NdRange) -> Vec<Tile> {
        let counts = from_fn(|d| range.global_size[d].div_ceil(self.tile[d]));
        let tiles = points(counts).into_iter().map(|index| {
            let start: [u64; 3] = from_fn(|d| index[d] * self.tile[d]);
            Tile { start, end: from_fn(|d| range.global_size[d].min(start[d] + self.tile[d])) }
        });
        tiles.collect()
    }
}

impl Machine<'_> {
    /// Calls `function` for each tile of a launch.
    pub fn launch_entry(
        &mut self,
        function: FuncId,
        entry: &Entry,
        range: &NdRange,
        arguments: &mut [Argument],
    ) -> Result<()> {
        self.with_buffers(entry.kernel, arguments, |machine, arguments, addresses| {
            let (block, launch) = entry.prepare(range, arguments, addresses);
            let sizes =
                [launch.global_size, launch.global_offset, launch.local_size, launch.group_count];
            let rest = [
                launch.dimensions,
                machine.print_buffer,
                machine.program_data,
                launch.scratch_size,
            ];
            let block = machine.memory.place(AddressSpace::Constant, block, BLOCK_ALIGN);
            let scratch = machine.memory.allocate(vec![0; launch.scratch_size as usize]);
            let launch = machine.place_words(&[sizes.as_flattened(), &rest].concat());
            for Tile { start, end } in machine.in_order(entry.tiles(range)) {
                let tile = machine.place_words(&[start, end].concat());
                machine.memory.forget(scratch);
                machine.call_scalars(function, &[block, launch, tile, scratch])?;
                machine.memory.free(tile)?;
            }
            [block, scratch, launch]
                .into_iter()
                .try_for_each(|base| machine.memory.free(base).map(drop))
        })
    }

    fn place_words(&mut self, words: &[u64]) -> u64 {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.memory.place(AddressSpace::Constant, bytes, 8)
    }
}
