//! The atomic operations that Vulkan lacks, made of compare-exchange on a word that holds the value.

use manylane_ir::{
    Atomic, AtomicOp, BinaryOp, Builder, Comparison, Edge, Op, Ordering, Type, Value,
};
use manylane_target::{VulkanFeatures, VulkanProfile};

use crate::bits;

/// Whether atomic addition in global memory gives what plain addition does. It may flush denormals.
pub fn adds_floats(profile: &VulkanProfile) -> bool {
    profile.has(VulkanFeatures::FLOAT_ATOMICS) && !profile.has(VulkanFeatures::DENORMALS_32)
}

/// For a type of 32 or 64 bits.
pub fn is_native(atomic: Atomic, ty: Type, adds_floats: bool) -> bool {
    atomic.op != AtomicOp::Update(BinaryOp::Fadd) || adds_floats && ty == Type::F32
}

/// What an atomic instruction other than a load leaves in place of `old`.
pub fn updated(b: &mut Builder, inst: Value, op: AtomicOp, old: Value) -> Value {
    let args = b.function[inst].args.clone();
    match op {
        AtomicOp::Load => old,
        AtomicOp::Store | AtomicOp::Exchange => args[1],
        AtomicOp::CompareExchange => {
            let matches = b.compare(Comparison::Eq, old, args[1]);
            b.select(matches, args[2], old)
        }
        AtomicOp::Update(op) => b.binary(op, old, args[1]),
    }
}

/// Does `inst` to the field at bit `shift` of a word of type `word`, whose address `place` yields.
pub fn emulate(
    b: &mut Builder,
    inst: Value,
    atomic: Atomic,
    word: Type,
    shift: Value,
    place: impl Fn(&mut Builder) -> Value,
) -> Value {
    let ty = b.function.accessed_type(inst);
    let pointer = place(b);
    if atomic.op == AtomicOp::Load {
        let whole = b.emit(Op::Atomic(atomic), word, &[pointer]);
        return bits::field(b, whole, shift, ty);
    }
    let load = Atomic { op: AtomicOp::Load, ordering: Ordering::Relaxed, ..atomic };
    let first = b.emit(Op::Atomic(load), word, &[pointer]);
    let [attempt, done] = b.function.add_blocks();
    let expected = b.function.add_param(attempt, word);
    b.jump(attempt, &[first]);

    b.block = attempt;
    let old = bits::field(b, expected, shift, ty);
    let new = updated(b, inst, atomic.op, old);
    let wanted = bits::with_field(b, expected, shift, new);
    let swap = Atomic { op: AtomicOp::CompareExchange, ..atomic };
    let pointer = place(b);
    let found = b.emit(Op::Atomic(swap), word, &[pointer, expected, wanted]);
    let is_done = b.compare(Comparison::Eq, found, expected);
    b.branch(is_done, done, Edge::new(attempt, &[found]));
    b.block = done;
    old
}
