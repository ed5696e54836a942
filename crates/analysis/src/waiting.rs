//! Finds the loops that may wait for another work-item: locks, flags and barriers between groups.
//!
//! ```c
//! while (atomic_max(lock, 1)) {}  // polls `lock`,
//! *total += 1;
//! atomic_xchg(lock, 0);           // which is written after the loop
//! ```
//!
//! OpenCL promises such a loop nothing, but programs rely on it. Work-items that run in step all
//! stay in a loop until the last has left, so the one that took this lock could never give it back.

use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{
    AddressSpace, AtomicOp, Block, CastOp, Comparison, EntitySet, FuncId, Function, Module, Op,
    Scope, SecondaryMap, Span, Terminator, Value,
};
use rustc_hash::FxHashSet;

use crate::{Provenance, argument_edges, before_bitcasts, deciding_branch, homes, implied};

/// What a kernel needs in order to end, from least to most. The span is that of a read that shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiting {
    Never,
    /// Other work-groups must run at the same time.
    ForOtherGroups(Span),
    /// Also, no other work-item may run in step with the one that waits.
    ForAnyone(Span),
}

impl Waiting {
    /// Every other function of the module is taken to be called by the kernel.
    pub fn of(module: &Module, kernel: FuncId) -> Waiting {
        let callees = || module.functions.iter().filter(|&(id, _)| id != kernel).map(|(_, it)| it);
        let calls_synchronize = callees_synchronize(module, kernel);
        let within = |function: &Function| match calls_synchronize || synchronizes(function) {
            true => Search::new(function, calls_synchronize).waiting(),
            false => Waiting::Never,
        };
        // What a callee waits for may be written by its caller, after it has returned.
        let for_caller = |waiting| match waiting {
            Waiting::ForOtherGroups(span) => Waiting::ForAnyone(span),
            other => other,
        };
        callees().map(within).map(for_caller).fold(within(&module.functions[kernel]), Ord::max)
    }
}

fn synchronizes(function: &Function) -> bool {
    function.instructions().any(|it| is_shared_read(function, it))
}

/// Whether a function of the module other than the kernel may read what other work-items write.
pub fn callees_synchronize(module: &Module, kernel: FuncId) -> bool {
    module.functions.iter().any(|(id, function)| id != kernel && synchronizes(function))
}

/// The headers of the loops that may repeat until someone else writes, without meeting their
/// work-group each time. The function is reducible, and what it calls does not synchronize.
pub fn polling_loops(function: &Function) -> Vec<Block> {
    if !synchronizes(function) {
        return Vec::new();
    }
    let search = Search::new(function, false);
    let always_meets = |id: Loop| {
        let data = &search.loops[id];
        data.blocks.iter().any(|&block| {
            function[block].insts.iter().any(|&inst| function[inst].op.is_group_sync())
                && data.latches.iter().all(|&latch| search.cfg.dominates(block, latch))
        })
    };
    let polls = |&id: &Loop| {
        search.may_poll(id) && !search.polled_reads(id).is_empty() && !always_meets(id)
    };
    search.loops.all.keys().filter(polls).map(|id| search.loops[id].header).collect()
}

/// Whether an instruction is meant to see what other work-items write.
fn is_shared_read(function: &Function, inst: Value) -> bool {
    match function[inst].op {
        Op::Atomic(atomic) => atomic.op != AtomicOp::Store,
        Op::Load(access) => {
            access.volatile
                && function.ty(function[inst].args[0]).space() != Some(AddressSpace::Private)
        }
        // With this, a plain load is read again in each iteration.
        Op::Fence(..) => true,
        _ => false,
    }
}

struct Search<'a> {
    function: &'a Function,
    cfg: std::sync::Arc<Cfg>,
    loops: std::sync::Arc<Loops>,
    homes: SecondaryMap<Value, Option<Block>>,
    edges: SecondaryMap<Block, Vec<EdgeId>>,
    provenance: Provenance,
    calls_synchronize: bool,
}

impl<'a> Search<'a> {
    fn new(function: &'a Function, calls_synchronize: bool) -> Search<'a> {
        let cfg = Cfg::of(function);
        Search {
            function,
            loops: Loops::of(&cfg),
            homes: homes(function, &cfg),
            edges: argument_edges(function, &cfg),
            provenance: Provenance::new(function),
            cfg,
            calls_synchronize,
        }
    }

    fn waiting(&self) -> Waiting {
        let function = self.function;
        if !self.cfg.is_reducible() {
            // Its cycles are not among the loops, so any read may be polled.
            let first = function.instructions().find(|&inst| self.synchronizes(inst));
            return first.map_or(Waiting::Never, |read| Waiting::ForAnyone(function[read].span));
        }
        let writes = |&inst: &Value| {
            let op = &function[inst].op;
            op.has_effect()
                && (op.access().is_some() || matches!(op, Op::Atomic(_) | Op::Call(_)))
                && !matches!(op, Op::Atomic(atomic) if atomic.op == AtomicOp::Load)
                && !matches!(op, Op::Load(_))
        };
        let writes: Vec<Value> = function.instructions().filter(writes).collect();
        let mut most = Waiting::Never;
        for id in self.loops.all.keys() {
            if !self.may_poll(id) {
                continue;
            }
            // A whole group runs each iteration of such a loop together, however it is run.
            let has_barrier =
                self.instructions(id).any(|it| function[it].op == Op::Barrier(Scope::WorkGroup));
            let alongside = self.between_same_barriers(self.loops[id].header);
            for read in self.polled_reads(id) {
                let mut outside =
                    writes.iter().filter(|&&it| !self.is_inside(id, it) && alongside.contains(it));
                if !has_barrier && outside.any(|&write| self.may_meet(read, write)) {
                    return Waiting::ForAnyone(function[read].span);
                }
                if self.space(read) != Some(AddressSpace::Local) {
                    most = Waiting::ForOtherGroups(function[read].span);
                }
            }
        }
        most
    }

    fn may_poll(&self, id: Loop) -> bool {
        self.instructions(id).any(|inst| self.synchronizes(inst)) && !self.is_lock_free(id)
    }

    /// What some work-items of a group may have yet to run while others are at the start of `block`.
    fn between_same_barriers(&self, block: Block) -> EntitySet<Value> {
        let function = self.function;
        let is_barrier = |&inst: &Value| function[inst].op.is_group_sync();
        let mut starts = Vec::new();
        let mut seen = EntitySet::new();
        let mut pending = vec![block];
        while let Some(block) = pending.pop() {
            starts.extend((block == Function::ENTRY).then_some((block, 0)));
            for &from in self.cfg.predecessors(block).iter().filter(|&&from| seen.insert(from)) {
                match function[from].insts.iter().rposition(is_barrier) {
                    Some(barrier) => starts.push((from, barrier + 1)),
                    None => pending.push(from),
                }
            }
        }
        seen.clear();
        let mut found = EntitySet::new();
        while let Some((block, first)) = starts.pop() {
            let insts = &function[block].insts[first..];
            found.extend(insts.iter().take_while(|inst| !is_barrier(inst)).copied());
            if !insts.iter().any(is_barrier) {
                starts.extend(
                    function.successors(block).filter(|&it| seen.insert(it)).map(|it| (it, 0)),
                );
            }
        }
        found
    }

    fn instructions(&self, id: Loop) -> impl Iterator<Item = Value> {
        self.loops[id].blocks.iter().flat_map(|&block| self.function[block].insts.iter().copied())
    }

    fn is_inside(&self, id: Loop, value: Value) -> bool {
        self.homes[value].is_some_and(|home| self.loops.contains(id, home))
    }

    fn synchronizes(&self, inst: Value) -> bool {
        is_shared_read(self.function, inst)
            || self.calls_synchronize && matches!(self.function[inst].op, Op::Call(_))
    }

    /// The address of an access. A call has none.
    fn pointer(&self, inst: Value) -> Option<Value> {
        let data = &self.function[inst];
        (!matches!(data.op, Op::Call(_))).then(|| data.args[0])
    }

    fn space(&self, inst: Value) -> Option<AddressSpace> {
        self.function.ty(self.pointer(inst)?).space().filter(|&it| it != AddressSpace::Generic)
    }

    fn may_meet(&self, read: Value, write: Value) -> bool {
        let spaces_differ = self.space(read).zip(self.space(write)).is_some_and(|(a, b)| a != b);
        let pointers = self.pointer(read).zip(self.pointer(write));
        !spaces_differ
            && !pointers.is_some_and(|(a, b)| self.provenance.are_apart(self.function, a, b))
    }

    /// What the edges within a loop pass to a parameter of one of its blocks.
    fn passed_within(&self, id: Loop, param: Value) -> Vec<Value> {
        let block = self.homes[param].expect("the parameter is in the loop");
        let place =
            self.function[block].params.iter().position(|&it| it == param).expect("it is one");
        let within = self.edges[block].iter().filter(|edge| self.loops.contains(id, edge.from));
        within.map(|&edge| self.function[edge].args[place]).collect()
    }

    /// The reads within a loop that decide when it ends.
    fn polled_reads(&self, id: Loop) -> Vec<Value> {
        let function = self.function;
        let data = &self.loops[id];
        let condition = |&block: &Block| function[block].terminator.operand();
        let leaves =
            |block: &&Block| function.successors(**block).any(|to| !self.loops.contains(id, to));
        let exits = || data.blocks.iter().filter(leaves);
        let mut pending: Vec<Value> = exits().filter_map(condition).collect();
        // Once the path through the loop matters, so does every branch in it.
        let mut other_branches: Vec<Value> = data.blocks.iter().filter_map(condition).collect();
        if exits().any(|&exit| data.latches.iter().any(|&latch| !self.cfg.dominates(exit, latch))) {
            pending.append(&mut other_branches);
        }
        let mut seen = FxHashSet::default();
        let mut reads = Vec::new();
        while let Some(value) = pending.pop() {
            if !self.is_inside(id, value) || !seen.insert(value) {
                continue;
            }
            let inst = &function[value];
            let rereads = matches!(inst.op, Op::Load(_))
                && !self.is_inside(id, inst.args[0])
                && self.space(value) != Some(AddressSpace::Private);
            reads.extend((self.synchronizes(value) || rereads).then_some(value));
            pending.extend(&inst.args);
            if inst.op == Op::Param {
                let passed = self.passed_within(id, value);
                if passed.iter().any(|&arg| arg != passed[0]) {
                    pending.append(&mut other_branches);
                }
                pending.extend(passed);
            }
        }
        reads
    }

    /// Whether a loop repeats only after a compare-exchange has failed to replace what was just read.
    /// Someone else has then made progress, and the next try needs nothing of anyone.
    fn is_lock_free(&self, id: Loop) -> bool {
        let function = self.function;
        let header = self.loops[id].header;
        self.loops[id].latches.iter().all(|&latch| {
            let last_test = match &function[latch].terminator {
                Terminator::Branch { condition, edges: [then, otherwise] }
                    if then.block != otherwise.block =>
                {
                    Some((*condition, then.block == header))
                }
                _ => None,
            };
            let path = std::iter::successors(Some(latch), |&block| self.cfg.dominator(block));
            let path = path.take_while(|&block| block != header);
            let tests = path.filter_map(|block| deciding_branch(function, &self.cfg, block));
            let mut known =
                tests.chain(last_test).flat_map(|(test, outcome)| implied(function, test, outcome));
            known.any(|(test, outcome)| self.is_failed_retry(id, test, outcome))
        })
    }

    fn is_failed_retry(&self, id: Loop, test: Value, outcome: bool) -> bool {
        use Comparison::*;
        let function = self.function;
        let (Op::Compare(relation), &[x, y]) = (&function[test].op, &function[test].args[..])
        else {
            return false;
        };
        let is_retry = |result: Value, guess: Value| {
            let op = &function[result].op;
            let args = &function[result].args;
            matches!(op, Op::Atomic(atomic) if atomic.op == AtomicOp::CompareExchange)
                && before_bitcasts(function, args[1]) == guess
                && self.was_just_read(id, guess, args[0])
        };
        let [x, y] = [x, y].map(|side| before_bitcasts(function, side));
        matches!((relation, outcome), (Ne | Fne, true) | (Eq | Feq, false))
            && (is_retry(x, y) || is_retry(y, x))
    }

    /// Whether, in every iteration after the first, a value is one that the loop read at `pointer`.
    fn was_just_read(&self, id: Loop, value: Value, pointer: Value) -> bool {
        let mut pending = vec![value];
        let mut seen = FxHashSet::default();
        while let Some(value) = pending.pop() {
            let inst = &self.function[value];
            match inst.op {
                _ if !self.is_inside(id, value) => return false,
                _ if !seen.insert(value) => {}
                Op::Load(_) | Op::Atomic(_) if inst.args[0] == pointer => {}
                Op::Cast(CastOp::Bitcast) => pending.push(inst.args[0]),
                Op::Select => pending.extend(&inst.args[1..]),
                Op::Param => pending.extend(self.passed_within(id, value)),
                _ => return false,
            }
        }
        true
    }
}
