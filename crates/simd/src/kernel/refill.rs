//! Refills lanes: a lane whose work-item has finished takes the next one of the box, while the
//! others are still in an uneven loop.
//!
//! ```text
//! next = 0
//! each lane: while ((n = next++) < count) work_item(n)
//! ```
//!
//! That is only a loop around the work-item's code. It is [`prepare::pause_stragglers`] that lets
//! some lanes go round it before the others.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Atomic, AtomicOp, BinaryOp, Block, Builder, Comparison, Function, Op, Ordering, Scope, Type,
    Value,
};
use manylane_opt::Replacements;

use super::gang_loops::{Bounds, clipped};
use super::ids;
use super::outline::outline_if_large;
use super::plan::Plan;
use crate::analysis::View;
use crate::edit::{bind_private_memory, counted_loop, split_block};
use crate::gang::Setting;
use crate::{Gang, Remark, RemarkKind, prepare};

/// The side of the squares in which a box is covered, so that 32 bits number their work-items.
const SIDE: u32 = 1 << 15;

/// A gang's code for a square of work-items. After the region's parameters, it takes the square's
/// corner, its plane, its width and its number of work-items.
pub struct Refilling {
    function: Function,
    pub remarks: Vec<Remark>,
}

impl Refilling {
    /// `None` if the region has no uneven loop.
    pub fn new(region: &Function, plan: &Plan, is_line: bool, setting: &Setting) -> Option<Self> {
        let mut function = region.clone();
        let view = View::Planned { across: plan.axes[0], down: plan.axes[1] };
        let (order, divergence) = setting.likely_shapes(&mut function, plan.gang, view);
        let uneven = divergence.uneven_loops(&function, &order);
        if uneven.is_empty() {
            return None;
        }
        let remark =
            |&header: &Block| Remark { span: function[header].span, kind: RemarkKind::Refilled };
        let mut remarks: Vec<Remark> = uneven.iter().map(remark).collect();
        setting.step("loop over work-items", &mut function, |it| {
            loop_over_work_items(it, plan, is_line, setting)
        });
        setting.normalize(&mut function);
        setting
            .step("pause stragglers", &mut function, |it| prepare::pause_stragglers(it, &uneven));
        setting.simplify_addresses(&mut function);
        let (mut function, more) = setting.vectorize(function, plan.gang);
        outline_if_large(&mut function, setting);
        remarks.extend(more);
        Some(Refilling { function, remarks })
    }

    /// Appends the code for a box, whose bounds are along the plan's axes.
    pub fn run(&self, b: &mut Builder, args: &[Value], bounds: Bounds, setting: &Setting) {
        let [across, down, planes] = bounds;
        counted_loop(b, planes, 1, |b, plane| {
            counted_loop(b, down, SIDE, |b, top| {
                counted_loop(b, across, SIDE, |b, left| {
                    let [width, height] = [(left, across), (top, down)].map(|(start, [_, end])| {
                        let [_, end] = clipped(b, start, SIDE, end);
                        let length = b.binary(BinaryOp::Sub, end, start);
                        b.resize(length, Type::I32, false)
                    });
                    let count = b.binary(BinaryOp::Mul, width, height);
                    let square = [left, top, plane, width, count];
                    setting.append(b, &self.function, &[args, &square].concat());
                });
            });
        });
    }
}

/// With `is_line`, every square has one row.
fn loop_over_work_items(function: &mut Function, plan: &Plan, is_line: bool, setting: &Setting) {
    if !plan.has_barriers {
        bind_private_memory(function, plan.gang);
    }
    ids::bind(function, plan, Gang { lanes: 1, rows: 1 }, false, setting);
    let &[.., left, top, _, width] = function.params() else { unreachable!("binding adds four") };
    let count = function.add_param(Function::ENTRY, Type::I32);
    let work = split_block(function, Function::ENTRY, 0);
    let blocks = reverse_postorder(function);
    let [claim, done] = function.add_blocks();

    let mut b = Builder::new(function, Function::ENTRY);
    let next = b.add_slot(4, 4);
    let zero = b.int(Type::I32, 0);
    b.store(next, zero, 4);
    b.jump(claim, &[]);

    b.block = claim;
    let op = AtomicOp::Update(BinaryOp::Add);
    let increment = Atomic { op, ordering: Ordering::Relaxed, scope: Scope::WorkGroup };
    let one = b.int(Type::I32, 1);
    let number = b.emit(Op::Atomic(increment), Type::I32, &[next, one]);
    let line = if is_line { zero } else { b.binary(BinaryOp::Udiv, number, width) };
    let before = b.binary(BinaryOp::Mul, line, width);
    let column = b.binary(BinaryOp::Sub, number, before);
    let mut position = Replacements::default();
    for (start, offset) in [(left, column), (top, line)] {
        let offset = b.resize(offset, b.ty(start), false);
        position.insert(start, b.binary(BinaryOp::Add, start, offset));
    }
    let exists = b.compare(Comparison::Ult, number, count);
    b.branch(exists, work, done);
    b.block = done;
    b.ret(None);

    for &block in &blocks[1..] {
        b.function.map_uses_in(block, |value| position.resolve(value));
        if b.function[block].terminator.edges().is_empty() {
            b.block = block;
            b.jump(claim, &[]);
        }
    }
}
