//! Gives addresses the form that a GPU's instructions take: a register and a constant.
//!
//! Accesses that differ by a constant then share their arithmetic and are seen to be neighbours, and
//! the terms of the offset show how each is aligned. The register is `start + index * scale`, which
//! is one widening multiply-add.

use manylane_analysis::{Affine, Affines, Context, Provenance, Ranges, Uniformity, ranks};
use manylane_ir::{AddressSpace, BinaryOp, Builder, Function, NEAR_LIMIT, Op, Type, Value};
use rustc_hash::FxHashMap;

use crate::offsets::{alignment, is_start, sum, take_pointer};

/// An offset without its constant, as `index << shift`.
#[derive(Clone)]
struct Scaled {
    index: Affine,
    shift: u32,
}

pub fn split_addresses(function: &mut Function, context: &Context) {
    let ranges = Ranges::new(function, context);
    let provenance = Provenance::new(function);
    let ranks = ranks(function, &Uniformity::of_work_items(function, 0));
    let mut wrapped = Affines::modulo(32);
    let mut exact = Affines::exact(&ranges);
    // Neighbours must get one form, however their addresses were spelled.
    let mut forms = FxHashMap::default();
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Load(_) | Op::Store(_) | Op::Atomic(_) = function[inst].op
                && let pointer = function[inst].args[0]
                && let mut offset = wrapped.of(function, pointer)
                && let align = alignment(function, &ranges, &offset.terms)
                && let Some(start) = take_pointer(function, &mut offset)
                && provenance.is_near(start)
                && offset.constant.unsigned_abs() <= NEAR_LIMIT
            {
                if let Op::Load(access) | Op::Store(access) = &mut function[inst].op {
                    let own = 1 << (align | offset.constant as u32).trailing_zeros();
                    access.align = access.align.max(own);
                }
                if is_start(function, start) {
                    let form = forms.entry((start, offset.terms.clone())).or_insert_with(|| {
                        let whole = exact.of(function, pointer);
                        let found = scaled(function, &mut wrapped, whole, offset.constant);
                        let mut form = found.unwrap_or(Scaled { index: offset.clone(), shift: 0 });
                        // What changes least comes first, so that it can leave a loop.
                        form.index.terms.sort_by_key(|&(value, _)| ranks[value]);
                        form
                    });
                    let mut b = Builder { span: function[inst].span, function, block };
                    b.function[inst].args[0] = address(&mut b, start, form, offset.constant);
                }
            }
            function[block].insts.push(inst);
        }
    }
}

/// Takes out the power of two that divides an address's terms in all 64 bits. One that only divides
/// them in 32 bits may have pushed high bits out of the index. Offsets into local and private memory
/// are never widened, and gain nothing.
fn scaled(
    function: &Function,
    wrapped: &mut Affines,
    mut whole: Affine,
    constant: i64,
) -> Option<Scaled> {
    let start = take_pointer(function, &mut whole).filter(|&it| is_start(function, it))?;
    if matches!(function.ty(start).space(), Some(AddressSpace::Local | AddressSpace::Private)) {
        return None;
    }
    let shift = whole.terms.iter().map(|(_, factor)| factor.trailing_zeros()).min()?.min(30);
    let index = whole.terms.iter().fold(Affine::default(), |sum, &(value, factor)| {
        sum.plus(&wrapped.of(function, value), factor >> shift, 32)
    });
    let own_constant = whole.constant.checked_add(index.constant << shift)?;
    (own_constant == constant && whole.constant.unsigned_abs() <= NEAR_LIMIT)
        .then_some(Scaled { index, shift })
}

fn address(b: &mut Builder, start: Value, form: &Scaled, constant: i64) -> Value {
    let mut offset = sum(b, &form.index.terms);
    if form.shift > 0 {
        let wide = b.resize(offset, Type::I64, true);
        offset = b.binary_imm(BinaryOp::Shl, wide, form.shift.into());
    }
    let shared = b.ptr_add(start, offset);
    b.ptr_add_imm(shared, constant)
}
