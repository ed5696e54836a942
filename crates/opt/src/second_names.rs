//! Keeps later passes from trusting a pointer's object where the program reaches it another way.
//!
//! C leaves these undefined, but programs store addresses in buffers for later kernels, and step
//! from one buffer to another by the difference of their addresses.

use manylane_analysis::{Provenance, Uniformity};
use manylane_ir::cfg::Cfg;
use manylane_ir::{AddressSpace, BinaryOp, CastOp, Function, Module, Op, Type, Value};

use crate::Context;
use crate::edit::rewrite;

/// Writes `a + (b - a)` as arithmetic on numbers where `a` and `b` may be in different objects, so
/// that the sum is no longer taken to point into `a`'s. Says whether there was such a sum.
pub(crate) fn detach_strays(function: &mut Function, context: &Context) -> bool {
    let address_of = |value: Value| {
        (function[value].op == Op::Cast(CastOp::PtrToInt)).then(|| function[value].args[0])
    };
    if !function.instructions().any(|inst| address_of(inst).is_some()) {
        return false;
    }
    let provenance = Provenance::new(function);
    let spans_objects = |value: Value| {
        let (Op::Binary(BinaryOp::Sub), &[x, y]) = (&function[value].op, &function[value].args[..])
        else {
            return false;
        };
        let [x, y] = [x, y].map(|side| address_of(side).map(|pointer| provenance.of(pointer)));
        x.zip(y).is_some_and(|(x, y)| x != y || !x.is_single())
    };
    let strays = Uniformity::new(function, |value, operands| {
        match function.ty(value).is_int() && function[value].op.is_pure() {
            true => operands | u8::from(spans_objects(value)),
            false => 0,
        }
    });
    rewrite(function, &Cfg::of(function), context, |folder, inst, old| {
        let data = folder.function[inst].clone();
        (data.op == Op::PtrAdd && !data.ty.is_vector() && strays.varies(old[1])).then(|| {
            let start = folder.cast(CastOp::PtrToInt, data.args[0], context.size_type());
            let offset = folder.resize(data.args[1], context.size_type(), true);
            let address = folder.binary(BinaryOp::Add, start, offset);
            folder.cast(CastOp::IntToPtr, address, data.ty)
        })
    })
}

/// A launch compares a kernel's buffers only with one another. If the kernel or a function that it
/// calls makes a pointer from memory or from a number, that may be a second name for any of them.
pub(crate) fn doubt_distinct_buffers(kernel: &mut Function, module: &Module) {
    let may_be_buffer =
        |ty: Type| !matches!(ty.space(), Some(AddressSpace::Private | AddressSpace::Local));
    let makes_pointers = |function: &Function| {
        Provenance::new(function).unknown_roots().any(|it| may_be_buffer(function.ty(it)))
    };
    if kernel.kernel.is_some() && module.functions.values().chain([&*kernel]).any(makes_pointers) {
        for (value, facts) in kernel.pointer_facts.iter_mut() {
            facts.distinct &= !may_be_buffer(kernel.values[value].ty);
        }
    }
}
