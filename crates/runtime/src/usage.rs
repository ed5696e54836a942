//! What a kernel uses, together with the functions that it calls.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{AddressSpace, EntitySet, FuncId, Function, Module, Op, Scope, SecondaryMap};

/// About the most instructions that inlining adds to a kernel.
const INLINED_INSTRUCTIONS: u64 = 200_000;

/// What can be told of a kernel before it is compiled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub local_bytes: u64,
    /// For one work-item. Inlining gives each call of a function its own variables.
    pub private_bytes: u64,
    /// The most that a work-item runs, if there are no loops.
    pub instructions: u64,
    pub has_loops: bool,
    /// Whether it has an atomic or volatile access, by which a loop can wait for another thread.
    pub can_poll: bool,
    pub has_barriers: bool,
    pub prints: bool,
}

impl Usage {
    pub fn of(module: &Module, kernel: FuncId) -> Usage {
        let mut usage = Usage::default();
        let mut globals = EntitySet::new();
        // The number of paths by which the kernel calls each function.
        let mut calls = SecondaryMap::<FuncId, u64>::new();
        calls[kernel] = 1;
        for id in callers_first(module, kernel) {
            let function = &module.functions[id];
            let times = calls[id];
            let size = function.values.len().max(1) as u64;
            let slots: u64 = function.slots.values().map(|slot| u64::from(slot.size)).sum();
            usage.private_bytes += slots * times.min(1 + INLINED_INSTRUCTIONS / size);
            usage.instructions = usage.instructions.saturating_add(size.saturating_mul(times));
            usage.has_loops = usage.has_loops || has_loops(function);
            for inst in function.instructions() {
                match function[inst].op {
                    Op::Call(callee) => calls[callee] = calls[callee].saturating_add(times),
                    Op::GlobalAddress(global) if globals.insert(global) => {
                        let data = &module.globals[global];
                        if data.space == AddressSpace::Local {
                            usage.local_bytes += data.size;
                        }
                    }
                    Op::Atomic(_) => usage.can_poll = true,
                    Op::Load(access) => usage.can_poll |= access.volatile,
                    Op::Barrier(scope) | Op::Collective(_, scope) => {
                        usage.has_barriers |= scope == Scope::WorkGroup;
                    }
                    Op::Print => usage.prints = true,
                    _ => {}
                }
            }
        }
        usage
    }
}

/// The functions that `kernel` reaches, each before those that it calls.
fn callers_first(module: &Module, kernel: FuncId) -> Vec<FuncId> {
    let mut seen = EntitySet::new();
    let mut order = Vec::new();
    // A function is on the stack first to be entered, and again to be left.
    let mut stack = vec![(kernel, false)];
    while let Some((id, is_done)) = stack.pop() {
        if is_done {
            order.push(id);
        } else if seen.insert(id) {
            stack.push((id, true));
            stack.extend(module.functions[id].callees().map(|callee| (callee, false)));
        }
    }
    order.reverse();
    order
}

fn has_loops(function: &Function) -> bool {
    let mut earlier = EntitySet::new();
    reverse_postorder(function).into_iter().any(|block| {
        earlier.insert(block);
        function.successors(block).any(|next| earlier.contains(next))
    })
}
