//! Moves the private arrays that stay in memory into the block's local memory.
//!
//! ```text
//! int t[24];  t[i]    =>    local int t[24][threads];  t[i][thread]
//! ```
//!
//! Private memory goes through the cache, which takes a turn for each index that a warp's threads
//! use, and which the arrays of many threads overflow. Here each thread has a bank to itself.

use manylane_analysis::{Affines, Context, Origin, Provenance, Ranges};
use manylane_ir::{
    AddressSpace, BinaryOp, Builder, Function, Global, GlobalData, Op, PrimaryMap, SecondaryMap,
    Slot, Type, Value,
};

use crate::frequency::frequencies;
use crate::local_memory::take_room;
use crate::offsets::{clamped_offset, thread_number};

/// The bytes of a bank of local memory.
const BANK_BYTES: u32 = 4;

/// A slot that only aligned loads and stores reach.
#[derive(Clone, Copy)]
pub struct PrivateArray {
    slot: Slot,
    /// The threads' copies alternate in pieces of this size, which no access straddles.
    piece_bytes: u32,
    pub bytes: u32,
    /// How many times a thread is expected to access it.
    pub accesses: f64,
}

impl PrivateArray {
    pub fn origin(&self) -> Origin {
        Origin::Slot(self.slot)
    }
}

/// The busiest for its size comes first.
pub fn private_arrays(function: &Function, ranges: &Ranges) -> Vec<PrivateArray> {
    let provenance = Provenance::new(function);
    let frequencies = frequencies(function, ranges);
    let mut refused = provenance.escaped(function);
    let mut found = SecondaryMap::<Slot, Option<PrivateArray>>::new();
    for &block in &ranges.cfg().order {
        for &inst in &function[block].insts {
            let data = &function[inst];
            let bytes = || function.accessed_type(inst).element().bytes(64);
            match data.op {
                Op::Load(access) | Op::Store(access) if access.align >= bytes() => {
                    let Origin::Slot(slot) = provenance.of(data.args[0]) else { continue };
                    let unused =
                        PrivateArray { slot, piece_bytes: BANK_BYTES, bytes: 0, accesses: 0.0 };
                    let array = found[slot].get_or_insert(unused);
                    array.piece_bytes = array.piece_bytes.max(bytes());
                    array.bytes =
                        function.slots[slot].size.max(1).next_multiple_of(array.piece_bytes);
                    array.accesses += frequencies[block];
                }
                ref op if op.is_pure() => {}
                _ => refused.extend(data.args.iter().map(|&arg| provenance.of(arg))),
            }
        }
    }
    let mut arrays: Vec<_> = found.values().flatten().copied().collect();
    arrays.retain(|array| !refused.contains(&Origin::Slot(array.slot)));
    let density = |array: &PrivateArray| array.accesses / f64::from(array.bytes);
    arrays.sort_by(|a, b| density(b).total_cmp(&density(a)));
    arrays
}

/// Moves as many as fit in `room` bytes, for blocks of this shape. Vectors have been split.
pub fn move_private_arrays(
    function: &mut Function,
    globals: &mut PrimaryMap<Global, GlobalData>,
    context: &Context,
    shape: [u32; 3],
    mut room: u64,
) {
    let ranges = Ranges::new(function, context);
    let threads: u32 = shape.iter().product();
    let mut moved = SecondaryMap::<Slot, Option<(PrivateArray, Global)>>::new();
    for array in private_arrays(function, &ranges) {
        let size = u64::from(array.bytes) * u64::from(threads);
        moved[array.slot] = take_room(globals, &mut room, size).map(|global| (array, global));
    }
    let provenance = Provenance::new(function);
    let mut affines = Affines::modulo(32);
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Load(_) | Op::Store(_) = function[inst].op
                && let pointer = function[inst].args[0]
                && let Origin::Slot(slot) = provenance.of(pointer)
                && let Some((array, global)) = moved[slot]
            {
                let bytes = function.accessed_type(inst).bytes(64);
                let address = affines.of(function, pointer);
                let mut b = Builder { span: function[inst].span, function, block };
                let start = b.slot_address(slot);
                let offset = clamped_offset(&mut b, &ranges, address, start, array.bytes - bytes);
                let offset = interleave(&mut b, offset, bytes, array.piece_bytes, shape);
                let start = b.emit(Op::GlobalAddress(global), Type::ptr(AddressSpace::Local), &[]);
                function[inst].args[0] = Builder::new(function, block).ptr_add(start, offset);
                if let Op::Load(access) | Op::Store(access) = &mut function[inst].op {
                    access.align = bytes;
                }
            }
            function[block].insts.push(inst);
        }
    }
}

/// Where a thread's access of so many `bytes` at `offset` lies among the copies of all threads.
fn interleave(b: &mut Builder, offset: Value, bytes: u32, piece: u32, shape: [u32; 3]) -> Value {
    let threads = i64::from(shape.iter().product::<u32>());
    let thread = thread_number(b, shape);
    let own = b.binary_imm(BinaryOp::Mul, thread, piece.into());
    let row = b.binary_imm(BinaryOp::Mul, offset, threads);
    let place = b.binary(BinaryOp::Add, own, row);
    let within = b.binary_imm(BinaryOp::And, offset, (piece - bytes).into());
    let excess = b.binary_imm(BinaryOp::Mul, within, threads - 1);
    b.binary(BinaryOp::Sub, place, excess)
}
