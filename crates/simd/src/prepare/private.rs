//! Gives each work-item a copy of its own of every stack slot.
//!
//! ```text
//! int t[4];  t[i]    =>    int t[4][items];  t[i][item]
//! ```

use manylane_analysis::{Origin, Provenance};
use manylane_ir::{BinaryOp, Function, Op, Query, SecondaryMap, Slot, Type, Value};

use crate::Error;
use crate::edit::{as_pointer, rewrite};

/// How a slot is used.
#[derive(Clone, Copy, Default, PartialEq)]
enum Use {
    #[default]
    Never,
    /// Only by aligned loads and stores of scalars of this many bytes.
    Elements(u32),
    Otherwise,
}

/// Makes each slot large enough for `items` work-items, numbered by `Query::Lane` 2. Addresses
/// must be [simplified](super::simplify_addresses).
///
/// An array that is only indexed is interleaved, so that a gang finds one element of all its
/// copies side by side.
pub fn replicate_slots(
    function: &mut Function,
    items: u32,
    address_bits: u32,
) -> Result<(), Error> {
    let provenance = Provenance::new(function);
    let uses = find_uses(function, &provenance, address_bits);
    let mut strides = SecondaryMap::<Slot, u32>::new();
    for (slot, data) in function.slots.iter_mut().filter(|(slot, _)| uses[*slot] != Use::Never) {
        strides[slot] = data.size.next_multiple_of(data.align);
        let size = u64::from(strides[slot]) * u64::from(items);
        if size > manylane_ir::NEAR_LIMIT {
            return Err(Error::TooMuchMemory(size));
        }
        (data.size, data.align) = (size as u32, data.align.max(64));
    }
    rewrite(function, |b, inst| {
        let item = |b: &mut manylane_ir::Builder, bytes: u32| {
            let item = b.emit(Op::Query(Query::Lane, 2), Type::I32, &[]);
            b.binary_imm(BinaryOp::Mul, item, bytes.into())
        };
        match b.function[inst].op {
            Op::SlotAddress(slot) if uses[slot] == Use::Otherwise => {
                let start = b.slot_address(slot);
                let offset = item(b, strides[slot]);
                return Some(b.ptr_add(start, offset));
            }
            Op::Load(_) | Op::Store(_) => {}
            _ => return None,
        }
        let pointer = b.function[inst].args[0];
        let Origin::Slot(slot) = provenance.of(pointer) else { return None };
        let Use::Elements(bytes) = uses[slot] else { return None };
        let mut offset = item(b, bytes);
        for term in offsets_from_start(b.function, pointer) {
            let term = b.resize(term, Type::I32, true);
            let term = b.binary_imm(BinaryOp::Mul, term, items.into());
            offset = b.binary(BinaryOp::Add, offset, term);
        }
        let start = b.slot_address(slot);
        let start = as_pointer(b, start, b.ty(pointer));
        b.function[inst].args[0] = b.ptr_add(start, offset);
        if let Op::Load(access) | Op::Store(access) = &mut b.function[inst].op {
            access.align = bytes;
        }
        None
    });
    Ok(())
}

fn offsets_from_start(function: &Function, mut pointer: Value) -> Vec<Value> {
    let mut offsets = Vec::new();
    while let Some(&inner) = function[pointer].args.first() {
        offsets.extend(function[pointer].args.get(1));
        pointer = inner;
    }
    offsets
}

fn find_uses(
    function: &Function,
    provenance: &Provenance,
    address_bits: u32,
) -> SecondaryMap<Slot, Use> {
    let mut uses = SecondaryMap::<Slot, Use>::new();
    let mut note = |pointer: Value, how: Use| {
        if let Origin::Slot(slot) = provenance.of(pointer) {
            uses[slot] =
                if uses[slot] == Use::Never || uses[slot] == how { how } else { Use::Otherwise };
        }
    };
    for block in manylane_ir::cfg::reverse_postorder(function) {
        function[block].terminator.values().for_each(|value| note(value, Use::Otherwise));
        for inst in function[block].insts.iter().map(|&value| &function[value]) {
            let (access, ty) = match inst.op {
                Op::PtrAdd | Op::Cast(manylane_ir::CastOp::Space) => continue,
                Op::Load(access) => (access, inst.ty),
                Op::Store(access) => {
                    note(inst.args[1], Use::Otherwise);
                    (access, function.ty(inst.args[1]))
                }
                _ => {
                    inst.args.iter().for_each(|&arg| note(arg, Use::Otherwise));
                    continue;
                }
            };
            let bytes = ty.bytes(address_bits);
            let is_element = !ty.is_vector() && access.align >= bytes;
            note(inst.args[0], if is_element { Use::Elements(bytes) } else { Use::Otherwise });
        }
    }
    uses
}
