//! Gives each work-item a copy of its own of every stack slot.
//!
//! ```text
//! int t[4];  t[i]    =>    int t[4][items];  t[i][item]
//! ```

use manylane_analysis::{Origin, Provenance};
use manylane_ir::{BinaryOp, Builder, Function, Op, Query, Type, Value};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::edit::{address_count, as_pointer, rewrite};

/// How an object is used, if it is only indexed: by aligned loads and stores of scalars, by fills and
/// copies, and by calls of functions that do the same.
#[derive(Clone, Copy, PartialEq)]
pub struct Indexing {
    /// The size of the widest scalar, or 0 if there is none.
    pub widest: u32,
    /// A number of bytes that divides the start and the length of all that is passed on or copied.
    pub passed_align: u32,
}

/// `None` for an object that is used in some other way.
pub type Use = Option<Indexing>;

impl Indexing {
    pub const UNUSED: Indexing = Indexing { widest: 0, passed_align: u32::MAX };

    fn and(self, other: Indexing) -> Indexing {
        let passed_align = self.passed_align.min(other.passed_align);
        Indexing { widest: self.widest.max(other.widest), passed_align }
    }
}

/// How the copies of an object lie among one another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Interleaving {
    /// The bytes that stay together.
    pub element: u32,
    /// How many copies there are.
    pub items: u32,
}

pub type Interleaved = FxHashMap<Origin, Interleaving>;

/// Makes each slot large enough for `items` work-items, numbered by `Query::Lane` 2. Addresses
/// must be [simplified](super::simplify_addresses).
///
/// With `has_lanes`, an array that is only indexed is interleaved, so that a gang finds one element of all its
/// copies side by side. It is added to `interleaved`, which starts with the parameters that point
/// into such arrays. `passing` says how a call uses the argument at an index.
pub fn replicate_slots(
    function: &mut Function,
    items: u32,
    has_lanes: bool,
    address_bits: u32,
    interleaved: &mut Interleaved,
    passing: impl Fn(Value, usize) -> Use,
) -> Result<(), Error> {
    let mut provenance = Provenance::new(function);
    let uses = find_uses(function, &provenance, address_bits, passing);
    let mut strides = FxHashMap::default();
    for (slot, data) in &mut function.slots {
        let mut stride = data.size.next_multiple_of(data.align);
        match uses.get(&Origin::Slot(slot)) {
            None => continue,
            Some(&Some(Indexing { widest, passed_align }))
                if has_lanes && (1..=passed_align).contains(&widest) =>
            {
                stride = stride.next_multiple_of(widest);
                interleaved.insert(Origin::Slot(slot), Interleaving { element: widest, items });
            }
            Some(_) => _ = strides.insert(slot, stride),
        }
        let size = u64::from(stride) * u64::from(items);
        if size > manylane_ir::NEAR_LIMIT {
            return Err(Error::TooMuchMemory(size));
        }
        (data.size, data.align) = (size as u32, data.align.max(64));
    }
    let element = |pointer| interleaved.get(&provenance.of(pointer)).map(|it| it.element);
    if super::copies::copy_by_elements(function, element) {
        provenance = Provenance::new(function);
    }
    rewrite(function, |b, inst| {
        let pointers = match b.function[inst].op {
            Op::SlotAddress(slot) if let Some(&stride) = strides.get(&slot) => {
                let start = b.slot_address(slot);
                let offset = own_offset(b, stride);
                return Some(b.ptr_add(start, offset));
            }
            Op::Load(_) | Op::Store(_) => 1,
            Op::Call(_) => b.function[inst].args.len(),
            _ => 0,
        };
        for index in 0..pointers {
            let pointer = b.function[inst].args[index];
            let origin = provenance.of(pointer);
            let Some(&interleaving) = interleaved.get(&origin) else { continue };
            let is_call = b.function[inst].op.access().is_none();
            let bytes = if is_call {
                interleaving.element
            } else {
                b.function.accessed_type(inst).bytes(address_bits)
            };
            b.function[inst].args[index] = spread_out(b, pointer, origin, interleaving, bytes);
            if let Op::Load(access) | Op::Store(access) = &mut b.function[inst].op {
                access.align = bytes;
            }
        }
        None
    });
    Ok(())
}

fn own_offset(b: &mut Builder, stride: u32) -> Value {
    let item = b.emit(Op::Query(Query::Lane, 2), Type::I32, &[]);
    b.binary_imm(BinaryOp::Mul, item, stride.into())
}

/// Where an access of so many `bytes` lies once its object is interleaved.
fn spread_out(
    b: &mut Builder,
    pointer: Value,
    origin: Origin,
    interleaving: Interleaving,
    bytes: u32,
) -> Value {
    let Interleaving { element, items } = interleaving;
    let (start, mut offset) = match origin {
        Origin::Slot(slot) => (b.slot_address(slot), own_offset(b, element)),
        // The caller has added the work-item's own offset.
        Origin::Given(param) => (param, b.int(Type::I32, 0)),
        _ => unreachable!("only slots and parameters are interleaved"),
    };
    let mut total = b.int(Type::I32, 0);
    for term in offsets_from_start(b.function, pointer) {
        let term = b.resize(term, Type::I32, true);
        total = b.binary(BinaryOp::Add, total, term);
        let term = b.binary_imm(BinaryOp::Mul, term, items.into());
        offset = b.binary(BinaryOp::Add, offset, term);
    }
    if bytes < element {
        // Bytes within an element stay side by side.
        let within = b.binary_imm(BinaryOp::And, total, i64::from(element - 1));
        let excess = b.binary_imm(BinaryOp::Mul, within, i64::from(items - 1));
        offset = b.binary(BinaryOp::Sub, offset, excess);
    }
    let start = as_pointer(b, start, b.ty(pointer));
    b.ptr_add(start, offset)
}

fn offsets_from_start(function: &Function, mut pointer: Value) -> Vec<Value> {
    let mut offsets = Vec::new();
    while let Some(&inner) = function[pointer].args.first() {
        offsets.extend(function[pointer].args.get(1));
        pointer = inner;
    }
    offsets
}

/// How each object is used. `passing` is as for [`replicate_slots`].
pub fn find_uses(
    function: &Function,
    provenance: &Provenance,
    address_bits: u32,
    passing: impl Fn(Value, usize) -> Use,
) -> FxHashMap<Origin, Use> {
    let mut uses = FxHashMap::<Origin, Use>::default();
    let mut note = |pointer: Value, how: Use| {
        let origin = provenance.of(pointer);
        if origin.is_single() && how != Some(Indexing::UNUSED) {
            let known = uses.entry(origin).or_insert(how);
            *known = known.zip(how).map(|(known, how)| known.and(how));
        }
    };
    for block in manylane_ir::cfg::reverse_postorder(function) {
        function[block].terminator.values().for_each(|value| note(value, None));
        for &value in &function[block].insts {
            let inst = &function[value];
            let (access, ty) = match inst.op {
                Op::PtrAdd | Op::Cast(manylane_ir::CastOp::Space) => continue,
                Op::Load(access) => (access, inst.ty),
                Op::Store(access) => {
                    note(inst.args[1], None);
                    (access, function.ty(inst.args[1]))
                }
                Op::Fill(access) | Op::Copy(access) => {
                    let pointers = &inst.args[..address_count(&inst.op)];
                    let may_overlap =
                        matches!(*pointers, [a, b] if !provenance.are_apart(function, a, b));
                    let length = function
                        .as_constant(inst.args[2])
                        .filter(|&it| it > 0 && !access.volatile && !may_overlap);
                    let how = length.map(|it| Indexing {
                        widest: 0,
                        passed_align: access.at_offset(it as u32).align,
                    });
                    pointers.iter().for_each(|&pointer| note(pointer, how));
                    continue;
                }
                Op::Call(_) => {
                    (0..)
                        .zip(&inst.args)
                        .for_each(|(index, &arg)| note(arg, passing(value, index)));
                    continue;
                }
                _ => {
                    inst.args.iter().for_each(|&arg| note(arg, None));
                    continue;
                }
            };
            let bytes = ty.bytes(address_bits);
            let is_element = !ty.is_vector() && access.align >= bytes;
            note(
                inst.args[0],
                is_element.then_some(Indexing { widest: bytes, ..Indexing::UNUSED }),
            );
        }
    }
    uses
}
