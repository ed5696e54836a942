//! Whether a thread can run several of a kernel's work-items.

use manylane_analysis::use_counts;
use manylane_ir::cfg::Cfg;
use manylane_ir::{AtomicOp, Block, Collective, Function, Op, Scope, Value};
use rustc_hash::FxHashSet;

use super::ThreadPlan;
use crate::divergence::Divergence;

/// The most instructions that a kernel may have once it has been copied.
const BUDGET: usize = 6000;

/// `None` if the kernel does not suit the plan.
pub fn analyze(function: &Function, plan: &ThreadPlan) -> Option<Divergence> {
    let cfg = Cfg::of(function);
    let copies = plan.items.iter().product::<u32>() as usize;
    let size = |blocks: &[Block]| -> usize {
        blocks.iter().map(|&block| function[block].insts.len() + 1).sum()
    };
    let uses = use_counts(function);
    let can_copy = |inst: Value| can_copy(&function[inst].op, uses[inst] > 0, plan);
    let mut total = size(&cfg.order);
    if total * copies > BUDGET || copies > 1 && !function.instructions().all(can_copy) {
        return None;
    }
    let divergence = Divergence::of(function);
    if divergence.parts_before_convergent(function) {
        return None;
    }
    for (branch, _) in divergence.regions() {
        total += divergence.parting(function, branch).map_or(0, |region| size(&region.blocks));
    }
    (total * copies <= BUDGET).then_some(divergence)
}

/// A test of plans for a kernel that has yet to be mapped. One that passes may still turn out unfit.
pub fn may_suit(function: &Function) -> impl Fn(&ThreadPlan) -> bool + use<> {
    let uses = use_counts(function);
    let size = manylane_opt::size(function);
    let ops = function.instructions().filter(|&inst| !function[inst].op.is_pure());
    let ops: FxHashSet<_> = ops.map(|inst| (function[inst].op.clone(), uses[inst] > 0)).collect();
    let stays_together = !Divergence::of(function).parts_before_convergent(function);
    move |plan| {
        let copies = plan.items.iter().product::<u32>() as usize;
        let can_copy = || ops.iter().all(|(op, is_used)| can_copy(op, *is_used, plan));
        copies == 1 && plan.rounds == 1
            || stays_together && 2 * size * copies <= BUDGET && (copies == 1 || can_copy())
    }
}

/// Whether a thread can do this for several work-items.
fn can_copy(op: &Op, is_used: bool, plan: &ThreadPlan) -> bool {
    match *op {
        Op::Barrier(scope) => scope == Scope::WorkGroup,
        // Floats must be combined in one order under every plan.
        Op::Collective(Collective::Reduce(op), Scope::WorkGroup) => op.is_associative(),
        Op::Collective(
            Collective::ScanInclusive(op) | Collective::ScanExclusive(op),
            Scope::WorkGroup,
        ) => op.is_associative() && !plan.spread && plan.items[1..] == [1, 1],
        // Kernels that wait for other work-items happen to work on a GPU, and should go on working.
        Op::Atomic(atomic) => !is_used && matches!(atomic.op, AtomicOp::Update(_)),
        Op::Collective(..) | Op::Fence(..) | Op::Call(_) | Op::CallIndirect => false,
        _ => op.access().is_none_or(|access| !access.volatile),
    }
}
