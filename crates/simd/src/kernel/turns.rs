//! Lets the sub-groups of a work-group wait for one another, by making them take turns.
//!
//! A group runs on one thread, so a sub-group that polled for a later one would never end. The kernel's
//! blocks become numbered *steps*, and each work-item keeps the number of its next:
//!
//! ```text
//! loop:
//!     at most TURN times, until the step is a barrier or the end:
//!         step = sub_group_reduce_min(next)
//!         if next == step: next = run(step)
//!     unless work_group_any(out of time):
//!         do the barrier that all have reached, or return
//! ```
//!
//! Steps are numbered in the linearizer's order, so the work-items of a sub-group meet again where they
//! otherwise would. A loop that holds no polling loop and no barrier is one step, and runs at full speed.

use manylane_analysis::polling_loops;
use manylane_ir::cfg::Loop;
use manylane_ir::{
    BinaryOp, Block, Builder, Collective, Comparison, Edge, EntitySet, FuncId, Function, Module,
    Op, Query, Scope, SecondaryMap, Terminator, Type, Value,
};
use manylane_target::Target;

use super::regions::isolate_cuts;
use crate::analysis::Order;
use crate::edit::{rewrite, split_block};
use crate::prepare::normalize;

/// The steps of one turn.
const TURN: i64 = 1024;

/// No step has this number, which is the entry block's.
const OUT_OF_TIME: i64 = 0;

/// Whether a kernel can tell its sub-groups apart, and has been promised that each makes progress.
pub fn relies_on_progress(kernel: &Function) -> bool {
    let is_about_sub_groups = |inst: Value| {
        is_sub_group_sync(&kernel[inst].op)
            || matches!(kernel[inst].op, Op::Query(Query::SubGroupCapacity, _))
    };
    kernel.kernel.as_ref().is_some_and(|interface| !interface.waives_progress)
        && kernel.instructions().any(is_about_sub_groups)
}

/// Writes the size of a sub-group into a kernel and all that it calls. Done before optimizing, this
/// shows which values a sub-group shares, and which addresses are consecutive in it.
pub fn settle_sub_group_size(module: &mut Module, kernel: FuncId, target: &Target) {
    let holds = |test: fn(&Op) -> bool| {
        let mut functions = module.functions.values().filter(|it| !it.imported);
        functions.any(|it| it.instructions().any(|inst| test(&it[inst].op)))
    };
    if !holds(|op| matches!(op, Op::Query(Query::SubGroupCapacity, _))) {
        return;
    }
    let may_poll =
        holds(|op| matches!(op, Op::Atomic(_)) || op.access().is_some_and(|it| it.volatile));
    let interface = module.functions[kernel].kernel.as_ref().expect("it is a kernel");
    let size = interface.required_sub_group_size.unwrap_or(target.sub_group_size());
    if may_poll && !interface.waives_progress {
        // The query may be the only sign that it relies on progress.
        return;
    }
    for function in module.functions.values_mut().filter(|it| !it.imported) {
        rewrite(function, |b, inst| {
            let asks = matches!(b.function[inst].op, Op::Query(Query::SubGroupCapacity, _));
            asks.then(|| b.int(Type::I32, size.into()))
        });
    }
}

fn is_sub_group_sync(op: &Op) -> bool {
    matches!(op, Op::Barrier(Scope::SubGroup) | Op::Collective(_, Scope::SubGroup))
}

/// Returns whether the kernel has a polling loop, and so has been changed.
pub fn take_turns(kernel: &mut Function) -> bool {
    let mut function = kernel.clone();
    // What no work-item can change is computed ahead of all steps, and so keeps its shape.
    hoist_settled(&mut function);
    isolate_cuts(&mut function);
    normalize(&mut function);
    let order = Order::new(&function);
    let polling = polling_loops(&function);
    if polling.is_empty() {
        return false;
    }
    let is_cut = |function: &Function, block: Block| {
        function[block].insts.first().is_some_and(|&inst| function[inst].op.is_group_sync())
    };
    let cuts = order.blocks.iter().copied().filter(|&block| is_cut(&function, block));
    let mut opened = EntitySet::<Loop>::new();
    opened.extend(cuts.chain(polling).flat_map(|block| order.loops.around(block)));
    let step_of = |block: Block| {
        let whole = order.loops.around(block).filter(|&id| !opened.contains(id)).last();
        whole.map_or(block, |id| order.loops[id].header)
    };
    let steps: Vec<Block> =
        order.blocks[1..].iter().copied().filter(|&it| step_of(it) == it).collect();
    let (meetings, ordinary): (Vec<Block>, Vec<Block>) = steps
        .iter()
        .partition(|&&it| is_cut(&function, it) || function[it].terminator.edges().is_empty());
    let number = |block: Block| i64::from(order.position(block));

    let [begin_turn, choose, ran, end_turn] = function.add_blocks();
    let mut b = Builder::new(&mut function, begin_turn);
    let [first, next, count, after] =
        [begin_turn, choose, choose, ran].map(|block| b.function.add_param(block, Type::I32));
    let awaited = b.function.add_param(end_turn, Type::I32);

    // The arguments of an edge between steps wait in slots, which are promoted again.
    let mut slots = SecondaryMap::<Value, Option<Value>>::new();
    let bits = 64;
    b.block = Function::ENTRY;
    for param in
        steps.iter().flat_map(|&step| function_params(b.function, step)).collect::<Vec<_>>()
    {
        slots[param] = Some(b.add_slot(b.ty(param).stored().bytes(bits), 8));
    }
    for &block in &order.blocks {
        let mut terminator = std::mem::take(&mut b.function[block].terminator);
        for edge in
            terminator.edges_mut().iter_mut().filter(|it| step_of(it.block) != step_of(block))
        {
            b.block = b.function.add_block();
            for (param, &arg) in function_params(b.function, edge.block).into_iter().zip(&edge.args)
            {
                b.store_any(slots[param].expect("it is a step's"), arg, bits);
            }
            let mut target = b.int(Type::I32, number(edge.block));
            if meetings.contains(&block) {
                // Work-items that have returned early stay where they are.
                let has_arrived = b.compare_imm(Comparison::Eq, next, number(block));
                target = b.select(has_arrived, target, next);
            }
            let is_together = block == Function::ENTRY || meetings.contains(&block);
            b.jump(if is_together { begin_turn } else { ran }, &[target]);
            *edge = b.block.into();
        }
        b.function[block].terminator = terminator;
    }
    let enter = |b: &mut Builder, step: Block| {
        b.block = b.function.add_block();
        let params = function_params(b.function, step).into_iter();
        let load = |param| b.load_any(b.ty(param), slots[param].expect("it is a step's"), bits);
        let args: Vec<Value> = params.map(load).collect();
        b.jump(step, &args);
        b.block
    };
    let least = |b: &mut Builder, scope, x| {
        b.emit(Op::Collective(Collective::Reduce(BinaryOp::Umin), scope), Type::I32, &[x])
    };
    let switch = |b: &mut Builder, block: Block, value, steps: &[Block], edges| {
        let cases = steps.iter().map(|&step| number(step) as u64).collect();
        b.function[block].terminator = Terminator::Switch { value, cases, edges };
    };

    b.block = begin_turn;
    let zero = b.int(Type::I32, 0);
    b.jump(choose, &[first, zero]);

    b.block = choose;
    // Work-items that never meet their sub-group may as well wait for one another too.
    let in_step = kernel.instructions().any(|inst| is_sub_group_sync(&kernel[inst].op));
    let lowest = if in_step { least(&mut b, Scope::SubGroup, next) } else { next };
    let has_time = b.compare_imm(Comparison::Ult, count, TURN);
    let out_of_time = b.int(Type::I32, OUT_OF_TIME);
    let step = b.select(has_time, lowest, out_of_time);
    let is_mine = b.compare(Comparison::Eq, next, lowest);
    let guarded = |&step: &Block| {
        let entrance = enter(&mut b, step);
        b.block = b.function.add_block();
        b.branch(is_mine, entrance, Edge::new(ran, &[next]));
        Edge::from(b.block)
    };
    let edges = ordinary.iter().map(guarded).chain([Edge::new(end_turn, &[step])]).collect();
    switch(&mut b, choose, step, &ordinary, edges);

    b.block = ran;
    let counted = b.binary_imm(BinaryOp::Add, count, 1);
    b.jump(choose, &[after, counted]);

    b.block = end_turn;
    let meeting = least(&mut b, Scope::WorkGroup, awaited);
    let edges = meetings.iter().map(|&step| Edge::from(enter(&mut b, step)));
    let edges = edges.chain([Edge::new(begin_turn, &[next])]).collect();
    switch(&mut b, end_turn, meeting, &meetings, edges);

    manylane_opt::repair_ssa(&mut function);
    *kernel = function;
    true
}

fn function_params(function: &Function, block: Block) -> Vec<Value> {
    function[block].params.clone()
}

/// Leaves in the entry block all that depends on the arguments and ids alone, and nothing else.
fn hoist_settled(function: &mut Function) {
    split_block(function, Function::ENTRY, 0);
    let mut settled = EntitySet::new();
    settled.extend(function.params().iter().copied());
    for block in manylane_ir::cfg::reverse_postorder(function) {
        for inst in std::mem::take(&mut function[block].insts) {
            let is_known = |&arg: &Value| settled.contains(arg) || function[arg].op.is_floating();
            let is_settled =
                function[inst].op.is_pure() && function[inst].args.iter().all(is_known);
            settled.extend(is_settled.then_some(inst));
            function[if is_settled { Function::ENTRY } else { block }].insts.push(inst);
        }
    }
}
