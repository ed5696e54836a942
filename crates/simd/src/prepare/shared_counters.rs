//! Makes the work-items in a loop share its counter, where each starts from a value of its own.
//!
//! ```text
//! for (j = first; j < last; j++)    =>    for (j = first, k = …; …; k++) {
//!     row[j] += 1;                            if (no lane has j == k) k = the least j;
//!                                             if (j == k) { if (k >= last) break; row[k] += 1; j++; }
//!                                         }
//! ```
//!
//! A lane waits until the counter reaches it. In return, gathers and scatters become vector
//! accesses. That pays where the ranges overlap, as the bands of neighbouring alignments do.

use manylane_analysis::{Affines, LoopSteps};
use manylane_ir::cfg::{Loop, LoopData};
use manylane_ir::{BinaryOp, Builder, Collective, Comparison, Edge, Function, Op, Scope, Value};

use crate::analysis::{Divergence, Order, Step};
use crate::edit::{is_unshared, split_block};
use crate::{Remark, RemarkKind};

/// A parameter of a loop's header that grows by `step` in each iteration.
#[derive(Clone, Copy)]
pub struct Counter {
    id: Loop,
    param: Value,
    step: i64,
}

/// For each loop that has one, the counter whose sharing would help the most accesses to private
/// and local memory. Ranges in a buffer seldom overlap.
pub fn counters_to_share(
    function: &Function,
    order: &Order,
    divergence: &Divergence,
) -> Vec<Counter> {
    let mut affines = Affines::modulo(32);
    let mut chosen: Vec<Counter> = Vec::new();
    for (id, data) in order.loops.all.iter().filter(|(_, data)| !order.is_cold(data.header)) {
        let params = function[data.header].params.iter().copied();
        let mut differing = params
            .filter(|&it| function.ty(it).is_int() && !function.ty(it).is_vector())
            .filter(|&it| !divergence.shape(it).lanes.is_uniform())
            .peekable();
        if differing.peek().is_none()
            || instructions(function, data).any(|it| function[it].op.is_convergent())
        {
            continue;
        }
        let steps = LoopSteps::new(function, data);
        let counters = differing.filter_map(|param| {
            let counter = Counter { id, param, step: steps.advance(param).filter(|&it| it != 0)? };
            Some((gain(function, data, param, divergence, &mut affines), counter))
        });
        let best = counters.filter(|&(gain, _)| gain > 0).max_by_key(|&(gain, _)| gain);
        chosen.extend(best.map(|(_, counter)| counter));
    }
    chosen
}

fn instructions(function: &Function, data: &LoopData) -> impl Iterator<Item = Value> {
    data.blocks.iter().flat_map(|&block| function[block].insts.iter().copied())
}

/// How many accesses would come to lie in a row, less those that would cease to.
fn gain(
    function: &Function,
    data: &LoopData,
    counter: Value,
    divergence: &Divergence,
    affines: &mut Affines,
) -> i32 {
    let is_regular = |value| matches!(divergence.shape(value).lanes, Step::By(_));
    let accesses = instructions(function, data)
        .filter(|&it| matches!(function[it].op, Op::Load(_) | Op::Store(_)));
    let gain = |access: Value| {
        let pointer = function[access].args[0];
        let step = divergence.shape(pointer).lanes;
        let terms = affines.of(function, pointer).terms;
        let mut others = terms.iter().map(|&(term, _)| term).filter(|&term| term != counter);
        if step.is_uniform() || step.close_stride().is_some() {
            return -i32::from(others.any(|it| function[data.header].params.contains(&it)));
        }
        let has_counter = terms.iter().any(|&(term, _)| term == counter);
        let is_own = is_unshared(function.ty(pointer));
        i32::from(is_own && has_counter && others.all(is_regular))
    };
    accesses.map(gain).sum()
}

/// The function must be in [normal form](super::normalize), and is left out of it.
pub fn share_counters(function: &mut Function, order: &Order, counters: &[Counter]) -> Vec<Remark> {
    let share = |&counter: &Counter| {
        let data = &order.loops[counter.id];
        let span = function[data.header].span;
        share(function, data, counter);
        Remark { span, kind: RemarkKind::SharedCounter }
    };
    counters.iter().map(share).collect()
}

fn share(function: &mut Function, data: &LoopData, counter: Counter) {
    let ty = function.ty(counter.param);
    let params = function[data.header].params.clone();
    let latch = data.latches[0];
    let [skip_ahead, test] = function.add_blocks();
    let shared = function.add_param(test, ty);
    // In normal form, no block outside the loop uses the counter.
    function.map_uses(|value| if value == counter.param { shared } else { value });
    let body = split_block(function, data.header, 0);
    let expected = function.add_param(data.header, ty);

    let mut b = Builder::new(function, data.header);
    let over_gang = |op| Op::Collective(Collective::Reduce(op), Scope::Gang);
    let is_next = b.compare(Comparison::Eq, counter.param, expected);
    let is_anyones = b.emit(over_gang(BinaryOp::Or), b.ty(is_next), &[is_next]);
    b.branch(is_anyones, Edge::new(test, &[expected]), skip_ahead);

    b.block = skip_ahead;
    let earliest = if counter.step > 0 { BinaryOp::Smin } else { BinaryOp::Smax };
    let earliest = b.emit(over_gang(earliest), ty, &[counter.param]);
    b.jump(test, &[earliest]);

    b.block = test;
    let is_turn = b.compare(Comparison::Eq, counter.param, shared);
    b.branch(is_turn, body, Edge::new(latch, &params));

    b.block = latch;
    let next = b.binary_imm(BinaryOp::Add, shared, counter.step);
    // Any value will do on entry. This one is seldom anyone's.
    let unlikely = b.int(ty, 1 << (ty.bits() - 1));
    for (block, contents) in &mut function.blocks {
        let edges = contents.terminator.edges_mut().iter_mut();
        edges
            .filter(|it| it.block == data.header)
            .for_each(|it| it.args.push(if block == latch { next } else { unlikely }));
    }
}
