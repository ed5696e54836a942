//! Runs a kernel over an ND-range, a work-group at a time.

use std::array::from_fn;

use manylane_ir::abi::{BLOCK_ALIGN, ImageDescriptor};
use manylane_ir::{AddressSpace, FuncId, Kernel, ParamKind, Query};

use crate::memory::from_bytes;
use crate::thread::Thread;
use crate::{Lanes, Machine, Result, bail, group};

/// The work-items of a launch. Dimensions that it lacks have size 1 and offset 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NdRange {
    pub dimensions: u8,
    pub global_size: [u64; 3],
    /// It need not divide the global size: the last groups are then short.
    pub local_size: [u64; 3],
    pub offset: [u64; 3],
}

impl NdRange {
    /// From one to three sizes each, with no offset.
    pub fn new(global_size: &[u64], local_size: &[u64]) -> NdRange {
        let padded = |sizes: &[u64]| from_fn(|d| sizes.get(d).copied().unwrap_or(1));
        NdRange {
            dimensions: global_size.len() as u8,
            global_size: padded(global_size),
            local_size: padded(local_size),
            offset: [0; 3],
        }
    }

    pub fn group_count(&self) -> [u64; 3] {
        from_fn(|d| self.global_size[d].div_ceil(self.local_size[d]))
    }

    fn size_of_group(&self, group_id: [u64; 3]) -> [u64; 3] {
        from_fn(|d| self.local_size[d].min(self.global_size[d] - group_id[d] * self.local_size[d]))
    }
}

/// Every point of a box, by linear id.
pub(crate) fn points([width, height, depth]: [u64; 3]) -> Vec<[u64; 3]> {
    let point = |id| [id % width, id / width % height, id / width / height];
    (0..width * height * depth).map(point).collect()
}

/// What is passed for one parameter of a kernel. A launch updates buffers and pixels in place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The bytes of a scalar, vector, aggregate or sampler.
    Value(Vec<u8>),
    Buffer(Vec<u8>),
    /// A pointer into the buffer of an earlier argument.
    Alias {
        argument: usize,
        offset: u64,
    },
    /// A pointer into the machine's [`Memory`](crate::Memory), or null.
    Address(u64),
    /// So many bytes of local memory.
    Local(usize),
    /// The descriptor's `data` is ignored.
    Image(ImageDescriptor, Vec<u8>),
}

impl Argument {
    /// The contents of a value, buffer or image.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Argument::Value(bytes) | Argument::Buffer(bytes) | Argument::Image(_, bytes) => bytes,
            Argument::Alias { .. } | Argument::Address(_) | Argument::Local(_) => &[],
        }
    }

    /// The bytes that stand for this in an argument block, where `address` is that of the buffer
    /// or pixels, or the offset of the local memory.
    pub fn encode(&self, address: u64) -> Vec<u8> {
        match self {
            Argument::Value(bytes) => bytes.clone(),
            Argument::Image(image, _) => {
                let wide = [address, image.row_pitch, image.slice_pitch].map(u64::to_le_bytes);
                let ImageDescriptor { width, height, depth, channel_order, channel_type, .. } =
                    *image;
                let narrow =
                    [width, height, depth, channel_order, channel_type, 0].map(u32::to_le_bytes);
                [wide.as_flattened(), narrow.as_flattened()].concat()
            }
            _ => address.to_le_bytes().into(),
        }
    }

    fn suits(&self, kind: ParamKind) -> bool {
        match (self, kind) {
            (
                Argument::Value(bytes),
                ParamKind::Value { size } | ParamKind::Aggregate { size, .. },
            ) => bytes.len() == size as usize,
            (Argument::Value(bytes), ParamKind::Sampler) => bytes.len() == 4,
            (
                Argument::Buffer(_) | Argument::Alias { .. } | Argument::Address(_),
                ParamKind::Buffer(_),
            ) => true,
            (Argument::Local(_), ParamKind::Local)
            | (Argument::Image(..), ParamKind::Image(..)) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WorkItem {
    range: NdRange,
    pub group_id: [u64; 3],
    pub local_id: [u64; 3],
}

impl Machine<'_> {
    /// Runs every work-item of a kernel.
    pub fn launch(
        &mut self,
        kernel: FuncId,
        range: &NdRange,
        arguments: &mut [Argument],
    ) -> Result<()> {
        let function = self.function(kernel);
        let Some(interface) = &function.kernel else { bail!("@{} is not a kernel", function.name) };
        self.sub_group_size = interface.required_sub_group_size.unwrap_or(self.sub_group_size);
        self.with_buffers(interface, arguments, |machine, arguments, addresses| {
            let globals = machine.module.globals.iter();
            let local = globals.filter(|(_, global)| global.space == AddressSpace::Local);
            let mut local: Vec<u64> = local.map(|(id, _)| machine.globals[id]).collect();
            let mut values = Vec::new();
            let memory = &mut machine.memory;
            for ((argument, &address), &param) in
                arguments.iter().zip(addresses).zip(function.params())
            {
                let pointer = match argument {
                    Argument::Value(bytes) if !function.ty(param).is_ptr() => {
                        values.push(from_bytes(function.ty(param), bytes));
                        continue;
                    }
                    Argument::Value(_) | Argument::Image(..) => {
                        memory.place(AddressSpace::Constant, argument.encode(address), BLOCK_ALIGN)
                    }
                    Argument::Local(size) => {
                        *local.push_mut(memory.reserve(AddressSpace::Local, *size, BLOCK_ALIGN))
                    }
                    _ => address,
                };
                values.push(Lanes::from_elem(pointer, 1));
            }
            for group_id in machine.in_order(points(range.group_count())) {
                local.iter().for_each(|&base| machine.memory.forget(base));
                let threads = points(range.size_of_group(group_id)).into_iter().map(|local_id| {
                    let item = WorkItem { range: *range, group_id, local_id };
                    Thread::start(machine, Some(item), kernel, &values)
                });
                let threads = threads.collect::<Result<_>>()?;
                group::run(machine, threads)?;
            }
            Ok(())
        })
    }

    pub(crate) fn in_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.backwards {
            items.reverse();
        }
        items
    }

    /// Copies buffers and pixels into memory, runs `body` with their addresses, and copies back.
    pub(crate) fn with_buffers(
        &mut self,
        kernel: &Kernel,
        arguments: &mut [Argument],
        body: impl FnOnce(&mut Self, &[Argument], &[u64]) -> Result<()>,
    ) -> Result<()> {
        if arguments.len() != kernel.params.len() {
            bail!("the kernel takes {} arguments, not {}", kernel.params.len(), arguments.len());
        }
        let mut addresses: Vec<u64> = Vec::new();
        for (index, (argument, param)) in arguments.iter().zip(&kernel.params).enumerate() {
            if !argument.suits(param.kind) {
                bail!("argument {index} does not suit {:?}", param.kind);
            }
            addresses.push(match *argument {
                Argument::Buffer(_) | Argument::Image(..) => self.memory.allocate(argument.bytes()),
                Argument::Alias { argument, offset } => addresses[argument] + offset,
                Argument::Address(address) => address,
                Argument::Value(_) | Argument::Local(_) => 0,
            });
        }
        let outcome = body(self, arguments, &addresses);
        for (argument, address) in arguments.iter_mut().zip(addresses) {
            if let Argument::Buffer(bytes) | Argument::Image(_, bytes) = argument {
                *bytes = self.memory.free(address)?;
            }
        }
        outcome
    }

    pub(crate) fn answer(
        &self,
        item: Option<&WorkItem>,
        query: Query,
        dimension: u8,
    ) -> Result<u64> {
        let d = usize::from(dimension);
        Ok(match (query, item) {
            (Query::SubGroupCapacity, _) => self.sub_group_size.into(),
            (Query::PrintBuffer, _) => self.print_buffer,
            (Query::ProgramData, _) => self.program_data,
            (Query::Lane, _) => bail!("only the vectorizer has lanes"),
            (_, None) => bail!("there is no work-item to ask about"),
            (Query::GlobalId, Some(WorkItem { range, group_id, local_id })) => {
                range.offset[d] + group_id[d] * range.local_size[d] + local_id[d]
            }
            (Query::LocalId, Some(item)) => item.local_id[d],
            (Query::GroupId, Some(item)) => item.group_id[d],
            (Query::GlobalSize, Some(item)) => item.range.global_size[d],
            (Query::LocalSize, Some(item)) => item.range.size_of_group(item.group_id)[d],
            (Query::EnqueuedLocalSize, Some(item)) => item.range.local_size[d],
            (Query::GroupCount, Some(item)) => item.range.group_count()[d],
            (Query::GlobalOffset, Some(item)) => item.range.offset[d],
            (Query::Dimensions, Some(item)) => item.range.dimensions.into(),
        })
    }
}
