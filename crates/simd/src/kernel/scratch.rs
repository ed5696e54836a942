//! A thread's scratch memory, which holds private arrays, values saved across barriers, and local
//! memory, in that order. Nothing large is left on the stack.

use manylane_ir::abi::BLOCK_ALIGN;
use manylane_ir::{
    AddressSpace, BinaryOp, Builder, CastOp, Comparison, Function, Module, NEAR_LIMIT, Op,
    PointerFacts, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::edit::rewrite;

/// What a parameter after the kernel's own points to.
#[derive(Clone, Copy)]
enum Pointee {
    Area { space: AddressSpace, size: u64, align: u32 },
    Start,
    LocalStart,
    End,
}

/// The parameters that have been added to a kernel.
#[derive(Default)]
pub struct Scratch(Vec<Pointee>);

/// Where in scratch memory each parameter of a [`Scratch`] points.
pub struct ScratchLayout {
    /// `None` stands for the end, which only the launch knows.
    pub offsets: Vec<Option<u64>>,
    /// For each parameter that needs more alignment than scratch memory has, that alignment. Its
    /// area has room for the padding.
    pub realign: Vec<Option<u32>>,
    pub bytes: u64,
}

impl Scratch {
    /// Turns slots and local variables into parameters.
    pub fn take_memory_of(&mut self, function: &mut Function, module: &Module) {
        let mut areas = FxHashMap::default();
        let mut bounds = None;
        rewrite(function, |b, inst| {
            let op = b.function[inst].op.clone();
            let (space, size, align) = match op {
                Op::SlotAddress(slot) => {
                    let slot = b.function.slots[slot];
                    (AddressSpace::Private, slot.size.into(), slot.align)
                }
                Op::GlobalAddress(id) if module.globals[id].space == AddressSpace::Local => {
                    (AddressSpace::Local, module.globals[id].size, module.globals[id].align)
                }
                Op::PointsInto(space) => {
                    let bounds = *bounds.get_or_insert_with(|| self.add_bounds(b.function));
                    let pointer = b.function[inst].args[0];
                    return Some(points_into(b, pointer, space, bounds, module.size_type()));
                }
                _ => return None,
            };
            Some(*areas.entry(op).or_insert_with(|| self.add_area(b.function, space, size, align)))
        });
        function.slots.clear();
    }

    pub fn add_area(
        &mut self,
        function: &mut Function,
        space: AddressSpace,
        size: u64,
        align: u32,
    ) -> Value {
        let align = align.max(BLOCK_ALIGN);
        self.0.push(Pointee::Area { space, size, align });
        let param = function.add_param(Function::ENTRY, Type::ptr(space));
        let align_log2 = align.ilog2() as u8;
        function.pointer_facts[param] =
            PointerFacts { align_log2, distinct: true, near: true, size: Some(size) };
        param
    }

    fn add_bounds(&mut self, function: &mut Function) -> [Value; 3] {
        self.0.extend([Pointee::Start, Pointee::LocalStart, Pointee::End]);
        [(); 3].map(|()| function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Generic)))
    }

    pub fn layout(&self) -> Result<ScratchLayout, Error> {
        let count = self.0.len();
        let mut layout =
            ScratchLayout { offsets: vec![None; count], realign: vec![None; count], bytes: 0 };
        for wanted in [AddressSpace::Private, AddressSpace::Local] {
            let start = layout.bytes;
            for (index, pointee) in self.0.iter().enumerate() {
                match *pointee {
                    Pointee::Area { space, size, align } if space == wanted => {
                        layout.offsets[index] = Some(layout.bytes);
                        layout.realign[index] = (align > BLOCK_ALIGN).then_some(align);
                        // A gap, so that a pointer just past one area is not in the next.
                        let room = size.min(2 * NEAR_LIMIT) + 1 + u64::from(align - BLOCK_ALIGN);
                        layout.bytes += room.next_multiple_of(BLOCK_ALIGN.into());
                    }
                    Pointee::Start => layout.offsets[index] = Some(0),
                    Pointee::LocalStart => layout.offsets[index] = Some(start),
                    _ => {}
                }
            }
        }
        if layout.bytes > NEAR_LIMIT { Err(Error::TooMuchMemory(layout.bytes)) } else { Ok(layout) }
    }
}

fn points_into(
    b: &mut Builder,
    pointer: Value,
    space: AddressSpace,
    bounds: [Value; 3],
    size: Type,
) -> Value {
    let [start, local_start, end] = bounds.map(|bound| b.cast(CastOp::PtrToInt, bound, size));
    let (low, high) = match space {
        AddressSpace::Private => (start, local_start),
        AddressSpace::Local => (local_start, end),
        _ => (end, start),
    };
    let address = b.cast(CastOp::PtrToInt, pointer, size);
    let offset = b.binary(BinaryOp::Sub, address, low);
    let length = b.binary(BinaryOp::Sub, high, low);
    let inside = b.compare(Comparison::Ult, offset, length);
    if space != AddressSpace::Global {
        return inside;
    }
    // Global memory is all the rest, which wraps around; or everything, if there is no scratch.
    let is_everything = b.compare_imm(Comparison::Eq, length, 0);
    b.binary(BinaryOp::Or, inside, is_everything)
}
