//! Small edits to IR that several steps make.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    AddressSpace, Args, AtomicOp, BinaryOp, Block, Builder, CastOp, Comparison, Edge, Function,
    Inst, Op, Query, SecondaryMap, Type, Value,
};
use manylane_target::Target;
use rustc_hash::FxHashMap;

use crate::Gang;

/// Rebuilds each block. Where `rewrite` returns a value, what it has emitted replaces the
/// instruction, and that value its result; otherwise the instruction follows what was emitted.
/// Unlike the optimizer's `rewrite`, it folds and merges nothing, so tables of shapes and masks
/// stay right for the values that it keeps.
pub fn rewrite(
    function: &mut Function,
    mut rewrite: impl FnMut(&mut Builder, Value) -> Option<Value>,
) {
    let mut names = SecondaryMap::<Value, Option<Value>>::new();
    for block in reverse_postorder(function) {
        let insts = std::mem::take(&mut function[block].insts);
        let mut b = Builder::new(function, block);
        for inst in insts {
            b.span = b.function[inst].span;
            b.function[inst].args.iter_mut().for_each(|arg| *arg = names[*arg].unwrap_or(*arg));
            match rewrite(&mut b, inst) {
                Some(value) => names[inst] = Some(value),
                None => b.function[block].insts.push(inst),
            }
        }
        let values = function[block].terminator.values_mut();
        values.for_each(|value| *value = names[*value].unwrap_or(*value));
    }
}

/// Moves a block's instructions from `index` on, and its terminator, to a new block that it jumps to.
pub fn split_block(function: &mut Function, block: Block, index: usize) -> Block {
    let rest = function.add_block();
    function[rest].insts = function[block].insts.split_off(index);
    (function[rest].span, function[rest].cold) = (function[block].span, function[block].cold);
    let jump = manylane_ir::Terminator::Jump(Edge::from(rest));
    function[rest].terminator = std::mem::replace(&mut function[block].terminator, jump);
    rest
}

/// Emits a copy of an expression of bounded depth. `definition` gives the instruction to copy for
/// a value, or `None` if the value can be used as it is; `copies` remembers what has been done.
pub fn copy_expression(
    b: &mut Builder,
    value: Value,
    copies: &mut FxHashMap<Value, Value>,
    definition: &impl Fn(&Function, Value) -> Option<Inst>,
) -> Value {
    if let Some(&copy) = copies.get(&value) {
        return copy;
    }
    let Some(inst) = definition(b.function, value) else { return value };
    let args: Args = inst.args.iter().map(|&a| copy_expression(b, a, copies, definition)).collect();
    let outer = std::mem::replace(&mut b.span, inst.span);
    let copy = b.emit(inst.op, inst.ty, &args);
    b.span = outer;
    copies.insert(value, copy);
    copy
}

/// Builds `for (i = start; i < end; i += step) body(i)`, for a range that is not empty.
pub fn counted_loop(
    b: &mut Builder,
    [start, end]: [Value; 2],
    step: u32,
    body: impl FnOnce(&mut Builder, Value),
) {
    if let [Some(first), Some(end)] = [start, end].map(|bound| b.function.as_constant(bound))
        && end - first <= step.into()
    {
        return body(b, start);
    }
    let [header, done] = b.function.add_blocks();
    b.jump(header, &[start]);
    b.block = header;
    let index = b.function.add_param(header, b.ty(start));
    body(b, index);
    let next = b.binary_imm(BinaryOp::Add, index, step.into());
    let more = b.compare(Comparison::Ult, next, end);
    b.branch(more, Edge::new(header, &[next]), done);
    b.block = done;
}

/// The same address as a pointer of another space. The devices here have one memory.
pub fn as_pointer(b: &mut Builder, pointer: Value, to: Type) -> Value {
    let generic = Type::ptr(AddressSpace::Generic);
    let mut cast = |pointer, to| match b.ty(pointer) == to {
        true => pointer,
        false => b.cast(CastOp::Space, pointer, to),
    };
    match to.space() {
        Some(AddressSpace::Constant) => {
            [generic, Type::ptr(AddressSpace::Global), to].into_iter().fold(pointer, &mut cast)
        }
        _ => [generic, to].into_iter().fold(pointer, &mut cast),
    }
}

/// Whether only one thread ever reaches memory through such a pointer.
pub fn is_unshared(pointer: Type) -> bool {
    matches!(pointer.space(), Some(AddressSpace::Local | AddressSpace::Private))
}

/// Whether an access must be made by each work-item itself. No one can count the accesses to memory
/// that only this thread reaches, so those may be vectors even if they are volatile.
pub fn is_observed(function: &Function, inst: &Inst) -> bool {
    inst.op.access().is_some_and(|access| access.volatile)
        && !is_unshared(function.ty(inst.args[0]))
}

/// Does what an atomic does, with a plain load and store.
pub fn plain_atomic(
    b: &mut Builder,
    op: AtomicOp,
    ty: Type,
    args: &[Value],
    target: &Target,
) -> Value {
    if op == AtomicOp::Store {
        b.store_any(args[0], args[1], target.address_bits());
        return args[1];
    }
    let old = b.load_any(ty, args[0], target.address_bits());
    let new = match op {
        AtomicOp::Load | AtomicOp::Store => return old,
        AtomicOp::Exchange => args[1],
        AtomicOp::CompareExchange => {
            let matches = b.compare(Comparison::Eq, old, args[1]);
            b.select(matches, args[2], old)
        }
        AtomicOp::Update(op) => b.binary(op, old, args[1]),
    };
    b.store_any(args[0], new, target.address_bits());
    old
}

/// How many of an instruction's first operands are addresses that it accesses.
pub fn address_count(op: &Op) -> usize {
    match op {
        Op::Copy(_) => 2,
        Op::Load(_) | Op::Store(_) | Op::Fill(_) | Op::Atomic(_) | Op::Prefetch => 1,
        _ => 0,
    }
}

/// A work-item's number in its gang.
pub fn item_number(b: &mut Builder, gang: Gang) -> Value {
    let lane = b.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
    if gang.rows == 1 {
        return lane;
    }
    let row = b.emit(Op::Query(Query::Lane, 1), Type::I32, &[]);
    let before = b.binary_imm(BinaryOp::Mul, row, gang.lanes.into());
    b.binary(BinaryOp::Add, before, lane)
}

/// Gives each work-item the private memory of its place in the gang.
pub fn bind_private_memory(function: &mut Function, gang: Gang) {
    rewrite(function, |b, inst| {
        (b.function[inst].op == Op::Query(Query::Lane, 2)).then(|| item_number(b, gang))
    });
}
