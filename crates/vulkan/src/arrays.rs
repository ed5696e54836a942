//! Turns local and private memory into typed arrays, since a shader has no pointers into either.
//!
//! Each object becomes an array of its own, of the widest integers that its stores allow. The objects of
//! one space whose addresses escape share an array. A pointer is a number whose top byte names the space,
//! and whose low 32 bits are an offset into the array.
//!
//! A device that can view local memory as several types has one array there, and accesses keep their
//! widths.

use manylane_analysis::{Origin, Provenance, constant_offset};
use manylane_ir::AddressSpace::{Generic, Local, Private};
use manylane_ir::BinaryOp::{Add, And, Ashr, Lshr, Or, Shl};
use manylane_ir::{
    Access, AddressSpace, Atomic, AtomicOp, Builder, CastOp, Comparison, FuncId, Function,
    GlobalData, Inst, Module, Op, Ordering, Scope, SlotData, Type, Value,
};
use manylane_target::{VulkanFeatures, VulkanProfile};
use rustc_hash::FxHashMap;

use crate::accesses::{in_parts, load_or_store};
use crate::bits::{self, width};
use crate::{Error, Result, atomics, expand};

/// `[array, index]`: the address of an element, for one access in the same block. The array is the
/// address of a variable or a slot, and the element is as wide as the access. A variable that is
/// imported has the bytes of the block's pool after its own.
pub const ELEMENT: &str = "pure.element";

/// The size of every array is a multiple of this.
const WIDEST: u64 = 16;

/// The most bytes of one array.
const LARGEST: u64 = 1 << 30;

/// The top byte of pointers into a space. No address of a device has one of these.
fn tag(space: AddressSpace) -> i64 {
    if space == Local { 0x4c } else { 0x50 }
}

struct Array {
    space: AddressSpace,
    bytes: u64,
    /// Whether it ends in the block's pool.
    is_open: bool,
    /// The bytes of its elements, or `None` if it can be viewed as any type.
    unit: Option<u32>,
    /// The bytes of its widest atomic access.
    atomic_bytes: u32,
    /// What yields its address, once it has been declared.
    address: Option<Op>,
}

/// The shared arrays come first, that of local memory and then that of private memory.
struct Layout {
    arrays: Vec<Array>,
    /// The array and the offset of each object.
    places: FxHashMap<Origin, (usize, u64)>,
}

/// Returns the bytes of local memory that a block has besides its pool.
pub fn lay_out(module: &mut Module, kernel: FuncId, profile: &VulkanProfile) -> Result<u64> {
    let mut layout = Layout::of(module, kernel, profile.has(VulkanFeatures::LOCAL_VIEWS));
    if layout.arrays.iter().any(|array| array.bytes > LARGEST) {
        return Err(Error::Unsupported("a variable of over 1 GiB".into()));
    }
    let function = &mut module.functions[kernel];
    layout.resolve_generic_accesses(function);
    let provenance = Provenance::new(function);
    for inst in function.instructions().collect::<Vec<_>>() {
        let Some(index) = layout.accessed(function, &provenance, inst) else { continue };
        let array = &mut layout.arrays[index];
        array.admit(&function[inst].op, width(function.accessed_type(inst)));
        array.address.get_or_insert_with(|| {
            let bytes = array.bytes.next_multiple_of(WIDEST);
            let size = if array.is_open { bytes } else { bytes.max(WIDEST) };
            if array.space == Private {
                let slot = SlotData { size: size as u32, align: WIDEST as u32 };
                return Op::SlotAddress(function.slots.push(slot));
            }
            let data = GlobalData::new(format!("__array_{index}"), Local, size, WIDEST as u32);
            Op::GlobalAddress(module.globals.push(GlobalData { imported: array.is_open, ..data }))
        });
    }
    expand(function, |b, inst| {
        if let Some(&(index, offset)) = layout.places.get(&object(&b.function[inst].op)) {
            // Pointers a little outside an array keep their tag.
            let start = tag(layout.arrays[index].space) << 56 | (index as i64 + 1) << 33;
            return Some(b.int(b.ty(inst), start + offset as i64));
        }
        if let Op::PointsInto(space) = b.function[inst].op {
            return Some(points_into(b, b.function[inst].args[0], space));
        }
        let array = &layout.arrays[layout.accessed(b.function, &provenance, inst)?];
        let place = layout.place(b, b.function[inst].args[0]);
        Some(array.access(b, inst, place))
    });
    let bytes = layout.arrays.iter().filter_map(|array| match array.address {
        Some(Op::GlobalAddress(global)) => Some(module.globals[global].size),
        _ => None,
    });
    Ok(bytes.sum())
}

/// The object whose address an operation yields, if any.
fn object(op: &Op) -> Origin {
    match *op {
        Op::GlobalAddress(global) => Origin::Global(global),
        Op::SlotAddress(slot) => Origin::Slot(slot),
        _ => Origin::Nothing,
    }
}

fn points_into(b: &mut Builder, pointer: Value, space: AddressSpace) -> Value {
    let address = bits::to_integer(b, pointer);
    let top = b.binary_imm(Lshr, address, 56);
    let top = b.resize(top, Type::I32, false);
    if let Local | Private = space {
        return b.compare_imm(Comparison::Eq, top, tag(space));
    }
    let is_not_null = b.compare_imm(Comparison::Ne, address, 0);
    [Local, Private].into_iter().fold(is_not_null, |so_far, other| {
        let is_elsewhere = b.compare_imm(Comparison::Ne, top, tag(other));
        b.binary(And, so_far, is_elsewhere)
    })
}

fn accessed_space(function: &Function, inst: Value) -> Option<AddressSpace> {
    match function[inst].op {
        Op::Load(_) | Op::Store(_) | Op::Atomic(_) => function.ty(function[inst].args[0]).space(),
        _ => None,
    }
}

impl Layout {
    fn of(module: &Module, kernel: FuncId, has_views: bool) -> Layout {
        let function = &module.functions[kernel];
        let escaped = Provenance::new(function).escaped(function);
        let is_viewed = |space| space == Local && has_views;
        let array = |space| {
            let unit = (!is_viewed(space)).then_some(8);
            Array { space, bytes: 0, is_open: false, unit, atomic_bytes: 0, address: None }
        };
        let describe = |inst: Value| match object(&function[inst].op) {
            origin @ Origin::Global(global) => {
                let GlobalData { size, align, imported, .. } = module.globals[global];
                Some((origin, Local, if imported { 0 } else { size.max(1) }, align, imported))
            }
            origin @ Origin::Slot(slot) => {
                let SlotData { size, align } = function.slots[slot];
                Some((origin, Private, size.max(1).into(), align, false))
            }
            _ => None,
        };
        let mut objects: Vec<_> = function.instructions().filter_map(describe).collect();
        objects.sort_by_key(|&(.., is_pool)| is_pool);

        let mut arrays = vec![array(Local), array(Private)];
        let mut places = FxHashMap::default();
        for (origin, space, bytes, align, is_pool) in objects {
            places.entry(origin).or_insert_with(|| {
                let mut index = usize::from(space == Private);
                if !escaped.contains(&origin) && !is_viewed(space) {
                    index = arrays.len();
                    arrays.push(array(space));
                }
                let offset = arrays[index].bytes.next_multiple_of(align.into());
                (arrays[index].bytes, arrays[index].is_open) = (offset + bytes, is_pool);
                (index, offset)
            });
        }
        Layout { arrays, places }
    }

    /// The array that an instruction accesses, if any.
    fn accessed(&self, function: &Function, provenance: &Provenance, inst: Value) -> Option<usize> {
        let space = accessed_space(function, inst).filter(|it| matches!(it, Local | Private))?;
        let own = self.places.get(&provenance.of(function[inst].args[0])).map(|&(index, _)| index);
        let own = own.filter(|&index| self.arrays[index].space == space);
        Some(own.unwrap_or(usize::from(space == Private)))
    }

    /// Gives an access through a generic pointer a branch for each space that it may be in.
    fn resolve_generic_accesses(&self, function: &mut Function) {
        let provenance = Provenance::new(function);
        expand(function, |b, inst| {
            accessed_space(b.function, inst).filter(|&space| space == Generic)?;
            let Inst { op, ty, mut args, .. } = b.function[inst].clone();
            let pointer = args[0];
            let mut access = |b: &mut Builder, space| {
                args[0] = b.cast(CastOp::Space, pointer, Type::ptr(space));
                b.emit(op.clone(), ty, &args)
            };
            if let Some(&(index, _)) = self.places.get(&provenance.of(pointer)) {
                return Some(access(b, self.arrays[index].space));
            }
            let done = b.function.add_block();
            let result = (ty != Type::VOID).then(|| b.function.add_param(done, ty));
            let shared = self.arrays[..2].iter().filter(|array| array.bytes > 0 || array.is_open);
            for space in shared.map(|array| array.space) {
                let [here, elsewhere] = b.function.add_blocks();
                let is_here = points_into(b, pointer, space);
                b.branch(is_here, here, elsewhere);
                b.block = here;
                let value = access(b, space);
                b.jump(done, result.map(|_| value).as_slice());
                b.block = elsewhere;
            }
            let value = access(b, AddressSpace::Global);
            b.jump(done, result.map(|_| value).as_slice());
            b.block = done;
            Some(result.unwrap_or(inst))
        });
    }

    /// Where a pointer lies in its array. Sums are done again in 32 bits, as far as that is cheap.
    fn place(&self, b: &mut Builder, pointer: Value) -> Place {
        const MOST_TERMS: usize = 4;
        let mut terms = Vec::new();
        let (mut base, mut constant) = constant_offset(b.function, pointer);
        while b.function[base].op == Op::PtrAdd && terms.len() < MOST_TERMS {
            terms.push(b.function[base].args[1]);
            let (next, more) = constant_offset(b.function, b.function[base].args[0]);
            (base, constant) = (next, constant.wrapping_add(more));
        }
        match self.places.get(&object(&b.function[base].op)) {
            Some(&(_, offset)) => constant = constant.wrapping_add(offset as i64),
            None => terms.push(bits::to_integer(b, base)),
        }
        let mut variable = None;
        for term in terms.into_iter().rev() {
            let term = b.resize(term, Type::I32, true);
            variable = Some(variable.map_or(term, |sum| b.binary(Add, sum, term)));
        }
        Place { variable, constant: constant as i32 }
    }
}

/// An offset into an array. The constant is kept apart, so that it can become part of an instruction.
#[derive(Clone, Copy)]
struct Place {
    variable: Option<Value>,
    constant: i32,
}

impl Place {
    /// The index of the element of so many bytes that holds this offset.
    fn index(self, b: &mut Builder, unit: u32) -> Value {
        let whole = i64::from(self.constant >> unit.ilog2());
        let Some(mut variable) = self.variable else { return b.int(Type::I32, whole) };
        if let rest @ 1.. = self.constant & (unit as i32 - 1) {
            variable = b.binary_imm(Add, variable, rest.into());
        }
        let index = b.binary_imm(Ashr, variable, unit.ilog2().into());
        if whole == 0 { index } else { b.binary_imm(Add, index, whole) }
    }

    /// The bit of that element at which a value of so many `bytes` starts.
    fn shift(self, b: &mut Builder, unit: u32, bytes: u32) -> Value {
        let mask = i64::from(unit - bytes);
        let Some(variable) = self.variable.filter(|_| mask != 0) else {
            return b.int(Type::I32, 8 * (i64::from(self.constant) & mask));
        };
        let offset = b.binary_imm(Add, variable, self.constant.into());
        let within = b.binary_imm(And, offset, mask);
        b.binary_imm(Shl, within, 3)
    }
}

impl Array {
    /// Chooses elements that suit a further access. A store to part of one would be slow.
    fn admit(&mut self, op: &Op, bytes: u32) {
        let widest = match *op {
            Op::Load(access) => bytes.min(access.align).max(4),
            Op::Store(access) => bytes.min(access.align),
            _ => bytes,
        };
        if let (Op::Atomic(_), Local) = (op, self.space) {
            self.atomic_bytes = self.atomic_bytes.max(bytes.max(4));
        }
        self.unit = self.unit.map(|unit| unit.min(widest).max(self.atomic_bytes));
    }

    fn element(&self, b: &mut Builder, place: Place, unit: u32) -> Value {
        let ty = Type::ptr(self.space);
        let array = b.emit(self.address.clone().expect("it has been declared"), ty, &[]);
        let index = place.index(b, unit);
        b.emit(Op::Native(ELEMENT.into()), ty, &[array, index])
    }

    fn access(&self, b: &mut Builder, inst: Value, place: Place) -> Value {
        let Inst { op, ty: result, mut args, .. } = b.function[inst].clone();
        let ty = b.function.accessed_type(inst);
        let bytes = width(ty);
        let as_it_is = |b: &mut Builder, args: &mut [Value]| {
            args[0] = self.element(b, place, bytes);
            b.emit(op.clone(), result, args)
        };
        match op {
            // No other work-item sees private memory.
            Op::Atomic(atomic) if self.space == Private => {
                let plain = Access::aligned(bytes);
                let load = b.function.add_value(Op::Load(plain), ty, &args[..1], b.span);
                let old = self.access(b, load, place);
                let args = [args[0], atomics::updated(b, inst, atomic.op, old)];
                let store = b.function.add_value(Op::Store(plain), Type::VOID, &args, b.span);
                self.access(b, store, place);
                old
            }
            Op::Atomic(atomic) => match self.unit.unwrap_or(bytes.max(4)) {
                unit if unit == bytes && atomics::is_native(atomic, ty, false) => {
                    as_it_is(b, &mut args)
                }
                unit => {
                    let shift = place.shift(b, unit, bytes);
                    let element = |b: &mut Builder| self.element(b, place, unit);
                    atomics::emulate(b, inst, atomic, bits::of_size(unit), shift, element)
                }
            },
            _ => {
                let access = op.access().expect("it is a load or a store");
                if access.align >= bytes && self.unit.is_none_or(|unit| unit == bytes) {
                    return as_it_is(b, &mut args);
                }
                let part = access.align.min(bytes).min(self.unit.unwrap_or(bytes));
                in_parts(b, inst, part, |b, offset, value| {
                    let constant = place.constant.wrapping_add(offset as i32);
                    self.access_part(b, Place { constant, ..place }, access, part, value)
                })
            }
        }
    }

    /// Loads an integer of so many bytes that lies within one element, or stores `value` there.
    fn access_part(
        &self,
        b: &mut Builder,
        place: Place,
        access: Access,
        bytes: u32,
        value: Option<Value>,
    ) -> Value {
        let unit = self.unit.unwrap_or(bytes);
        let access = Access { align: unit, ..access };
        let element = self.element(b, place, unit);
        if unit == bytes {
            return load_or_store(b, element, access, unit, value);
        }
        let shift = place.shift(b, unit, bytes);
        let Some(value) = value else {
            let whole = load_or_store(b, element, access, unit, None);
            return bits::field(b, whole, shift, bits::of_size(bytes));
        };
        // Other work-items may be storing to the rest of the element.
        let whole = bits::of_size(unit);
        let kept = bits::around_field(b, b.ty(value), shift, whole);
        let new = bits::in_place(b, value, shift, whole);
        for (op, operand) in [(And, kept), (Or, new)] {
            let op = AtomicOp::Update(op);
            let update = Atomic { op, ordering: Ordering::Relaxed, scope: Scope::WorkGroup };
            b.emit(Op::Atomic(update), whole, &[element, operand]);
        }
        value
    }
}
