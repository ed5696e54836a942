//! Gives each block a copy in local memory of the small buffers that it only updates with atomics.
//!
//! ```text
//! atomic_inc(&bins[k]);    =>    atomic_inc(&copy[k]);                  // each thread
//!                                for (k) atomic_add(&bins[k], copy[k]); // the block, at its end
//! ```
//!
//! All of the GPU's atomics on one line of global memory take turns.

use manylane_analysis::{Affines, Context, Origin, Provenance, Ranges, Update, sole_updates};
use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, BinaryOp, Builder, Comparison, Function, Global, GlobalData,
    Op, Ordering, PrimaryMap, Scope, Terminator, Type, Value,
};

use crate::divergence::Divergence;
use crate::local_memory::{STATIC_LOCAL_BYTES, take_room};
use crate::offsets::{clamped_offset, thread_number};

/// Only atomics of this size are single instructions on local memory.
const ELEMENT_BYTES: u32 = 4;

/// A parameter that points to such a buffer.
#[derive(Clone, Copy)]
pub struct Bins {
    param: Value,
    update: Update,
    pub count: u32,
}

impl Bins {
    pub fn origin(&self) -> Origin {
        Origin::Given(self.param)
    }
}

pub fn bins(function: &Function, ranges: &Ranges) -> Vec<Bins> {
    let is_atomic = |inst: &Value| matches!(function[*inst].op, Op::Atomic(_));
    if !function.instructions().any(|inst| is_atomic(&inst)) {
        return Vec::new();
    }
    let provenance = Provenance::new(function);
    let sole = sole_updates(function, &provenance, ranges);
    let describe =
        |&param: &Value| {
            let facts = function.pointer_facts[param];
            let update = (*sole.get(&param)?).filter(|it| it.ty.bytes(64) == ELEMENT_BYTES)?;
            let size = facts.size.filter(|size| (1..=STATIC_LOCAL_BYTES).contains(size))?;
            let count = (size as u32).div_ceil(ELEMENT_BYTES);
            (facts.distinct && function.ty(param) == Type::ptr(AddressSpace::Global))
                .then_some(Bins { param, update, count })
        };
    function.params().iter().filter_map(describe).collect()
}

/// Copies as many as fit in `room` bytes, for whole blocks of this shape.
pub fn gather_updates(
    function: &mut Function,
    globals: &mut PrimaryMap<Global, GlobalData>,
    context: &Context,
    shape: [u32; 3],
    mut room: u64,
) {
    // A thread that returned early would wait at the last barrier while others are at an earlier one.
    if Divergence::of(function).parts_before_convergent(function) {
        return;
    }
    let ranges = Ranges::new(function, context);
    let mut with_copy = |bins: Bins| {
        Some((bins, take_room(globals, &mut room, (bins.count * ELEMENT_BYTES).into())?))
    };
    let copies: Vec<_> = bins(function, &ranges).into_iter().filter_map(&mut with_copy).collect();
    if copies.is_empty() {
        return;
    }
    let local = Type::ptr(AddressSpace::Local);
    let provenance = Provenance::new(function);
    let mut affines = Affines::modulo(32);
    let [body, end] = function.add_blocks();
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Atomic(atomic) = function[inst].op
                && let pointer = function[inst].args[0]
                && let Origin::Given(param) = provenance.of(pointer)
                && let Some(&(bins, copy)) = copies.iter().find(|(bins, _)| bins.param == param)
            {
                let address = affines.of(function, pointer);
                let mut b = Builder { span: function[inst].span, function, block };
                let last = (bins.count - 1) * ELEMENT_BYTES;
                let offset = clamped_offset(&mut b, &ranges, address, param, last);
                let start = b.emit(Op::GlobalAddress(copy), local, &[]);
                b.function[inst].args[0] = b.ptr_add(start, offset);
                function[inst].op = Op::Atomic(Atomic { scope: Scope::WorkGroup, ..atomic });
            }
            function[block].insts.push(inst);
        }
        if function[block].terminator == Terminator::Return(None) {
            function[block].terminator = Terminator::Jump(end.into());
        }
    }

    function[body] = std::mem::take(&mut function[Function::ENTRY]);
    function[Function::ENTRY].params = std::mem::take(&mut function[body].params);
    let mut b = Builder::new(function, Function::ENTRY);
    for &(Bins { update, count, .. }, copy) in &copies {
        share_out(&mut b, shape, count, |b, offset| {
            let start = b.emit(Op::GlobalAddress(copy), local, &[]);
            let place = b.ptr_add(start, offset);
            let identity = b.identity(update.op, update.ty);
            b.store(place, identity, ELEMENT_BYTES);
        });
    }
    b.effect(Op::Barrier(Scope::WorkGroup), &[]);
    b.jump(body, &[]);

    b.block = end;
    b.effect(Op::Barrier(Scope::WorkGroup), &[]);
    for &(Bins { param, update: Update { op, ty }, count }, copy) in &copies {
        share_out(&mut b, shape, count, |b, offset| {
            let start = b.emit(Op::GlobalAddress(copy), local, &[]);
            let [own, shared] = [start, param].map(|start| b.ptr_add(start, offset));
            let value = b.load(ty, own, ELEMENT_BYTES);
            let identity = b.identity(op, ty);
            let has_changed = b.compare(Comparison::Ne, value, identity);
            let [merge, done] = b.function.add_blocks();
            b.branch(has_changed, merge, done);
            b.block = merge;
            let op = AtomicOp::Update(op);
            let atomic = Atomic { op, ordering: Ordering::Relaxed, scope: Scope::Device };
            b.emit(Op::Atomic(atomic), ty, &[shared, value]);
            b.jump(done, &[]);
            b.block = done;
        });
    }
    b.ret(None);
}

/// Writes a loop in which a block's threads take turns at `count` elements. `work` is given an offset.
fn share_out(b: &mut Builder, shape: [u32; 3], count: u32, work: impl FnOnce(&mut Builder, Value)) {
    let [head, body, exit] = b.function.add_blocks();
    let index = b.function.add_param(head, Type::I32);
    let first = thread_number(b, shape);
    b.jump(head, &[first]);
    b.block = head;
    let is_inside = b.compare_imm(Comparison::Ult, index, count.into());
    b.branch(is_inside, body, exit);
    b.block = body;
    let offset = b.binary_imm(BinaryOp::Mul, index, ELEMENT_BYTES.into());
    work(b, offset);
    let next = b.binary_imm(BinaryOp::Add, index, shape.iter().product::<u32>().into());
    b.jump(head, &[next]);
    b.block = exit;
}
