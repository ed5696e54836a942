//! Gives addresses the form that a GPU's instructions take: a register and a constant.
//!
//! An offset into a near object is exact in wrapping 32-bit arithmetic, so it may be regrouped
//! freely. Accesses that differ by a constant then share their arithmetic and are seen to be
//! neighbours, and the terms of the offset show how each is aligned.

use manylane_analysis::{Affine, Affines, Context, Provenance, Ranges};
use manylane_ir::{BinaryOp, Builder, Function, NEAR_LIMIT, Op, Type, Value};

/// No access gains by more than 16 bytes of alignment.
const BEST_ALIGN_LOG2: u32 = 4;

pub fn split_addresses(function: &mut Function, context: &Context) {
    let ranges = Ranges::new(function, context);
    let provenance = Provenance::new(function);
    let mut affines = Affines::modulo(32);
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Load(_) | Op::Store(_) = function[inst].op
                && let pointer = function[inst].args[0]
                && let mut offset = affines.of(function, pointer)
                && let Some(start) = take_start(function, &mut offset)
                && provenance.is_near(start)
                && offset.constant.unsigned_abs() <= NEAR_LIMIT
            {
                let zeros = |value| ranges.of(function, value).low.zeros();
                let terms = offset
                    .terms
                    .iter()
                    .map(|&(value, factor)| factor.trailing_zeros() + zeros(value));
                let least = terms
                    .chain([zeros(start), offset.constant.trailing_zeros()])
                    .fold(BEST_ALIGN_LOG2, u32::min);
                let span = function[inst].span;
                function[inst].args[0] =
                    address(&mut Builder { function, block, span }, start, &offset);
                if let Op::Load(access) | Op::Store(access) = &mut function[inst].op {
                    access.align = access.align.max(1 << least);
                }
            }
            function[block].insts.push(inst);
        }
    }
}

/// Takes the pointer out of an address, if it is the start of a parameter's or a variable's object.
fn take_start(function: &Function, address: &mut Affine) -> Option<Value> {
    let index = address.terms.iter().position(|&(value, _)| function.ty(value).is_ptr())?;
    let (start, _) = address.terms.remove(index);
    (function.params().contains(&start) || matches!(function[start].op, Op::GlobalAddress(_)))
        .then_some(start)
}

fn address(b: &mut Builder, start: Value, offset: &Affine) -> Value {
    let mut sum = b.int(Type::I32, 0);
    for &(value, factor) in &offset.terms {
        let value = b.resize(value, Type::I32, false);
        let term = b.binary_imm(BinaryOp::Mul, value, factor);
        sum = b.binary(BinaryOp::Add, sum, term);
    }
    let shared = b.ptr_add(start, sum);
    b.ptr_add_imm(shared, offset.constant)
}
