//! Turns the copies and fills that `simt` has left into loops, and drops prefetches.

use manylane_ir::BinaryOp::{Add, Sub};
use manylane_ir::{Builder, Comparison, Function, Inst, Op, Type, Unroll, Value};

use crate::{bits, expand};

pub fn expand_moves(function: &mut Function) {
    expand(function, |b, inst| match b.function[inst].op {
        Op::Copy(_) | Op::Fill(_) => Some(move_in_loop(b, inst)),
        Op::Prefetch => Some(inst),
        _ => None,
    });
}

fn move_in_loop(b: &mut Builder, inst: Value) -> Value {
    let Inst { op, args, .. } = b.function[inst].clone();
    let [to, from, bytes] = args[..] else { unreachable!("a move has three operands") };
    let access = op.access().expect("a move is an access");
    let is_copy = b.ty(from).is_ptr();
    let is_whole_words = b.function.as_constant(bytes).is_some_and(|it| it.is_multiple_of(4));
    let step = if access.align >= 4 && is_whole_words { 4 } else { 1 };
    let access = access.at_offset(step);

    let [head, body, exit] = b.function.add_blocks();
    b.function[head].unroll = Unroll::Never;
    let done = b.function.add_param(head, Type::I64);
    let zero = b.int(Type::I64, 0);
    b.jump(head, &[zero]);
    b.block = head;
    let has_more = b.compare(Comparison::Ult, done, bytes);
    b.branch(has_more, body, exit);

    b.block = body;
    let next = b.binary_imm(Add, done, step.into());
    let (offset, value) = if is_copy {
        // The ranges may overlap, so a copy to higher addresses starts at the end.
        let [target, source] = [to, from].map(|pointer| bits::to_integer(b, pointer));
        let goes_back = b.compare(Comparison::Ult, source, target);
        let from_end = b.binary(Sub, bytes, next);
        let offset = b.select(goes_back, from_end, done);
        let place = b.ptr_add(from, offset);
        (offset, b.emit(Op::Load(access), bits::of_size(step), &[place]))
    } else {
        (done, bits::join(b, &vec![from; step as usize], bits::of_size(step)))
    };
    let place = b.ptr_add(to, offset);
    b.effect(Op::Store(access), &[place, value]);
    b.jump(head, &[next]);
    b.block = exit;
    inst
}
