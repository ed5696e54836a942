//! Turns a local array of vectors or structs into a struct of arrays.
//!
//! ```text
//! local float2 a[64];  a[id].y    =>    local float a[2][64];  a[1][id]
//! ```
//!
//! Neighbouring work-items then find the same field side by side, and need no shuffles. No one else
//! sees local memory, so its layout is ours to choose while every access names its field.

use manylane_analysis::{Affine, Affines, Origin, Provenance, Ranges};
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{AddressSpace, BinaryOp, Builder, Function, Op, Query, Type, Value};
use rustc_hash::FxHashMap;

use crate::edit::rewrite;
use crate::gang::Setting;

struct Access {
    inst: Value,
    start: Value,
    /// In bytes.
    offset: Affine,
    bytes: i64,
}

/// Returns a copy of the kernel with such arrays rearranged, if it has any. Its vectors must have
/// been split, and its addresses not yet simplified.
pub fn as_struct_of_arrays(kernel: &Function, setting: &Setting) -> Option<Function> {
    let is_local = |&value: &Value| kernel.ty(value) == Type::ptr(AddressSpace::Local);
    let mut values = kernel.params().iter().copied().chain(kernel.instructions());
    // Offsets are divided by the size of a record, which is exact only if they did not wrap. That
    // is proved only for 64-bit addresses.
    if setting.module.address_bits < 64 || !values.any(|value| is_local(&value)) {
        return None;
    }
    let mut moves = FxHashMap::default();
    for (origin, accesses) in local_accesses(kernel, setting) {
        let size = match origin {
            Origin::Given(param) => kernel.pointer_facts[param].size,
            Origin::Global(id) => Some(setting.module.globals[id].size),
            _ => None,
        };
        let (Some(accesses), Some(size)) = (accesses, size) else { continue };
        if let Some(record) = record_size(kernel, &accesses, size as i64) {
            let records = size as i64 / record;
            moves.extend(accesses.into_iter().map(|it| (it.inst, (it, record, records))));
        }
    }
    if moves.is_empty() {
        return None;
    }
    let mut kernel = kernel.clone();
    let to_field_array = |b: &mut Builder, inst| {
        let (Access { start, offset, bytes, .. }, record, records) = moves.get(&inst)?;
        let index = offset.constant.div_euclid(*record);
        let field = offset.constant.rem_euclid(*record);
        let mut address = b.ptr_add_imm(*start, field * records + index * bytes);
        for &(value, factor) in &offset.terms {
            let value = b.resize(value, Type::I64, true);
            let term = b.binary_imm(BinaryOp::Mul, value, factor / record * bytes);
            address = b.ptr_add(address, term);
        }
        b.function[inst].args[0] = address;
        if let Op::Load(access) | Op::Store(access) = &mut b.function[inst].op {
            access.align = *bytes as u32;
        }
        None
    };
    setting.step("struct of arrays", &mut kernel, |it| rewrite(it, to_field_array));
    Some(kernel)
}

/// The accesses to each local object, or `None` if anything else is done with its address.
fn local_accesses(kernel: &Function, setting: &Setting) -> FxHashMap<Origin, Option<Vec<Access>>> {
    let provenance = Provenance::new(kernel);
    let ranges = Ranges::new(kernel, &setting.context());
    let mut affines = Affines::exact(&ranges);
    let mut objects = FxHashMap::<Origin, Option<Vec<Access>>>::default();
    let mut note = |pointer: Value, inst: Option<Value>| {
        if kernel.ty(pointer) == Type::ptr(AddressSpace::Local) {
            let known = objects.entry(provenance.of(pointer)).or_insert(Some(Vec::new()));
            match (known.as_mut(), inst.and_then(|inst| access(kernel, &mut affines, inst))) {
                (Some(accesses), Some(access)) => accesses.push(access),
                _ => *known = None,
            }
        }
    };
    for block in reverse_postorder(kernel) {
        kernel[block].terminator.values().for_each(|value| note(value, None));
        for &inst in kernel[block].insts.iter().filter(|&&inst| kernel[inst].op != Op::PtrAdd) {
            let moves_data = matches!(kernel[inst].op, Op::Load(_) | Op::Store(_) | Op::Atomic(_));
            for (index, &arg) in kernel[inst].args.iter().enumerate() {
                note(arg, (moves_data && index == 0).then_some(inst));
            }
        }
    }
    objects
}

fn access(kernel: &Function, affines: &mut Affines, inst: Value) -> Option<Access> {
    let ty = kernel.accessed_type(inst);
    let mut offset = affines.of(kernel, kernel[inst].args[0]);
    let pointer = offset.terms.iter().position(|&(it, _)| kernel.ty(it).is_ptr())?;
    let (start, _) = offset.terms.remove(pointer);
    let is_whole = kernel[start].op != Op::PtrAdd;
    let bytes = ty.bytes(64).into();
    (is_whole && !ty.is_vector()).then_some(Access { inst, start, offset, bytes })
}

/// The size of the records that the accesses step through, if each stays within a field of its own
/// and there is room for more than one.
fn record_size(kernel: &Function, accesses: &[Access], size: i64) -> Option<i64> {
    let terms = || accesses.iter().flat_map(|access| &access.offset.terms);
    let record = terms().fold(size, |divisor, &(_, factor)| common_divisor(divisor, factor));
    // A product that wraps around 64 bits keeps only its factors of two.
    let may_wrap = |&(value, _): &(Value, i64)| {
        let is_small = matches!(kernel[value].op, Op::Cast(_) | Op::Query(Query::LocalId, _));
        kernel.ty(value) == Type::I64 && !is_small
    };
    if !(1..size).contains(&record) || record.count_ones() > 1 && terms().any(may_wrap) {
        return None;
    }
    let field = |access: &Access| (access.offset.constant.rem_euclid(record), access.bytes);
    let mut fields: Vec<_> = accesses.iter().map(field).collect();
    fields.sort_unstable();
    fields.dedup();
    let is_field =
        |&(at, bytes): &(i64, i64)| at % bytes == 0 && record % bytes == 0 && bytes < record;
    let are_apart = fields.is_sorted_by(|&(at, bytes), &(next, _)| at + bytes <= next);
    (are_apart && fields.iter().all(is_field)).then_some(record)
}

fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a.wrapping_abs() } else { common_divisor(b, a.wrapping_rem(b)) }
}
