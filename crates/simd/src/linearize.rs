//! Replaces divergent control flow by masks, while the code is still scalar.
//!
//! ```text
//! if (id < n) x = f(); else x = g();    =>    mask = id < n
//! use(x);                                     x1 = f()   // under mask
//!                                             x2 = g()   // under !mask
//!                                             use(select(mask, x1, x2))
//! ```
//!
//! Afterwards every branch is the same for the whole gang, and each block has a mask that says
//! which work-items are on. Uniform branches and loops stay as they are. For the route that a gang
//! takes, see [`Divergence`].

use manylane_ir::cfg::EdgeId;
use manylane_ir::{
    Args, BinaryOp, Block, Builder, Collective, Edge, Function, Op, Scope, SecondaryMap,
    Terminator, Type, UnaryOp, Value,
};

use crate::analysis::{Divergence, EFFECT_WORK, Order, block_work};

/// Code that costs more than this is skipped when no work-item is on. Less is cheaper to run than
/// to test for.
const WORTH_SKIPPING: u32 = EFFECT_WORK;

/// How many dominators are searched for one with the same mask.
const INHERITANCE_DEPTH: usize = 32;

/// The work-items that are on in a block, when that is not all of them.
#[derive(Clone, Copy)]
pub struct Mask {
    pub value: Value,
    pub never_empty: bool,
}

pub type Masks = SecondaryMap<Block, Option<Mask>>;

/// The work-items that have jumped to a block, with what they passed to it.
#[derive(Clone)]
struct Deferred {
    block: Block,
    mask: Value,
    args: Args,
}

/// All the work-items that wait, sorted by the [`Order`] of their blocks.
type Pending = Vec<Deferred>;

/// An edge of the new graph, whose arguments are not known yet.
#[derive(Clone)]
struct Arrival {
    edge: EdgeId,
    pending: Pending,
}

pub fn linearize(function: &mut Function, order: &Order, divergence: &Divergence) -> Masks {
    let mut linearizer = Linearizer {
        costs: dominated_costs(function, order, divergence),
        everyone: function.constant(Type::BOOL, 1),
        no_one: function.constant(Type::BOOL, 0),
        b: Builder::new(function, Function::ENTRY),
        order,
        divergence,
        arrivals: SecondaryMap::new(),
        left_waiting: SecondaryMap::new(),
        masks: Masks::new(),
        names: SecondaryMap::new(),
    };
    order.blocks.iter().for_each(|&block| linearizer.visit(block));
    linearizer.masks
}

/// What skipping each block would save: its cost, and that of the blocks that it dominates.
fn dominated_costs(
    function: &Function,
    order: &Order,
    divergence: &Divergence,
) -> SecondaryMap<Block, u32> {
    let mut costs = SecondaryMap::<Block, u32>::new();
    for &block in order.blocks.iter().rev() {
        // A uniform loop must be skipped when no work-item is on, as its bounds may then be
        // garbage.
        let must_skip = function[block].cold || order.loops.headed_by(block).is_some();
        // A branch on data often goes one way for a whole gang, and masked loads are slow.
        let is_spread = |&inst: &Value| {
            function[inst].op.is_plain_read()
                && !divergence.shape(function[inst].args[0]).is_uniform()
        };
        let loads_on_data = function[block].insts.iter().any(is_spread)
            && order.parent(block).is_some_and(|it| divergence.branches_erratically(function, it));
        let own = block_work(function, block);
        costs[block] =
            (costs[block] + own + u32::from(must_skip || loads_on_data) * WORTH_SKIPPING)
                .min(1 << 16);
        if let Some(parent) = order.parent(block) {
            costs[parent] += costs[block];
        }
    }
    costs
}

struct Linearizer<'a> {
    b: Builder<'a>,
    order: &'a Order,
    divergence: &'a Divergence,
    costs: SecondaryMap<Block, u32>,
    arrivals: SecondaryMap<Block, Vec<Arrival>>,
    /// The masks of those who wait while each block runs.
    left_waiting: SecondaryMap<Block, Vec<(Block, Value)>>,
    masks: Masks,
    /// What replaces the old block parameters.
    names: SecondaryMap<Value, Option<Value>>,
    everyone: Value,
    no_one: Value,
}

impl Linearizer<'_> {
    fn visit(&mut self, block: Block) {
        let diverges = self.divergence.branch_diverges(self.b.function, block);
        self.b.span = self.b.function[block].span;
        let mut pending = if block == Function::ENTRY { Vec::new() } else { self.enter(block) };
        self.b.block = block;
        self.b.function.map_uses_in(block, |value| self.names[value].unwrap_or(value));
        let on = self.masks[block].map_or(self.everyone, |mask| mask.value);
        match self.b.function[block].terminator.clone() {
            Terminator::Jump(edge) if self.order.repeated_by(block, edge.block).is_some() => {
                self.repeat(edge, pending);
            }
            Terminator::Branch { condition, edges: [then, otherwise] } if diverges => {
                let opposite = self.b.unary(UnaryOp::Not, condition);
                let taken = self.both(on, condition);
                let not_taken = self.both(on, opposite);
                // The first edge's arguments go to all who are on. Those who take the other edge
                // never read them, and the select then need not wait for the condition.
                let receivers = if then.block == otherwise.block { not_taken } else { on };
                self.send(&mut pending, &then, taken, on);
                self.send(&mut pending, &otherwise, not_taken, receivers);
                self.b.jump(block, &[]);
                self.leave(0, pending);
            }
            terminator => {
                for (index, edge) in terminator.edges().iter().enumerate() {
                    let mut pending = pending.clone();
                    self.send(&mut pending, edge, on, on);
                    self.leave(index, pending);
                }
            }
        }
    }

    /// Builds the way into a block, sets its mask, and returns those who wait elsewhere.
    fn enter(&mut self, block: Block) -> Pending {
        let gate = self.b.function.add_block();
        let mut pending = self.merge(block, gate);
        let Deferred { mask: value, mut args, .. } = pending.remove(0);
        self.b.block = gate;
        self.b.jump(block, &[]);
        let mut mask = (!pending.is_empty())
            .then(|| self.inherited(block, &pending).unwrap_or(Mask { value, never_empty: false }));
        if let Some(mask) = &mut mask
            && !mask.never_empty
            && self.costs[block] >= WORTH_SKIPPING
        {
            let any = self.any(mask.value);
            self.b.branch(any, block, block);
            self.leave(1, pending.clone());
            mask.never_empty = true;
        }

        let old_params = std::mem::take(&mut self.b.function[block].params);
        if let Some(id) = self.order.loops.headed_by(block) {
            let carry = |this: &mut Self, value: &mut Value| {
                this.b.function[gate].terminator.edges_mut()[0].args.push(*value);
                *value = this.b.function.add_param(block, this.b.ty(*value));
            };
            args.iter_mut().for_each(|arg| carry(self, arg));
            let exits = self.divergence.deferred_exits(id);
            if !exits.is_empty() {
                let everyone = Mask { value: self.everyone, never_empty: true };
                carry(self, &mut mask.get_or_insert(everyone).value);
            }
            for &exit in exits {
                let waiting = self.waiting_at(&mut pending, exit);
                carry(self, &mut waiting.mask);
                waiting.args.iter_mut().for_each(|arg| carry(self, arg));
            }
        }
        old_params.iter().zip(args).for_each(|(&param, arg)| self.names[param] = Some(arg));
        self.masks[block] = mask;
        self.left_waiting[block] = pending.iter().map(|w| (w.block, w.mask)).collect();
        pending
    }

    /// Leads the block's arrivals to `gate`, with a parameter for each value on which they differ.
    fn merge(&mut self, block: Block, gate: Block) -> Pending {
        let mut arrivals = std::mem::take(&mut self.arrivals[block]);
        let mut merged = Pending::new();
        for waiting in arrivals.iter().flat_map(|arrival| &arrival.pending) {
            self.waiting_at(&mut merged, waiting.block);
        }
        let mut edges = vec![Edge::from(gate); arrivals.len()];
        for waiting in &mut merged {
            let sources: Vec<_> = (arrivals.iter_mut())
                .map(|arrival| self.waiting_at(&mut arrival.pending, waiting.block).clone())
                .collect();
            let mut merge = |pick: &dyn Fn(&Deferred) -> Value| {
                let first = pick(&sources[0]);
                if sources.iter().all(|source| pick(source) == first) {
                    return first;
                }
                edges.iter_mut().zip(&sources).for_each(|(edge, s)| edge.args.push(pick(s)));
                self.b.function.add_param(gate, self.b.ty(first))
            };
            waiting.mask = merge(&|source| source.mask);
            for (index, arg) in waiting.args.iter_mut().enumerate() {
                *arg = merge(&|source| source.args[index]);
            }
        }
        for (arrival, edge) in arrivals.iter().zip(edges) {
            self.b.function[arrival.edge] = edge;
        }
        merged
    }

    /// The mask of a dominator that had the same work-items waiting, and so the same ones on.
    fn inherited(&self, block: Block, pending: &Pending) -> Option<Mask> {
        let waiting = || pending.iter().map(|waiting| (waiting.block, waiting.mask));
        let dominators = std::iter::successors(self.order.parent(block), |&b| self.order.parent(b));
        let loops = &self.order.loops;
        dominators
            .take(INHERITANCE_DEPTH)
            .filter(|&above| loops.innermost(above).is_none_or(|id| loops.contains(id, block)))
            .find(|&above| waiting().eq(self.left_waiting[above].iter().copied()))
            .and_then(|above| self.masks[above])
    }

    /// Ends a latch, which in a divergent loop repeats while anyone is on.
    fn repeat(&mut self, mut edge: Edge, mut pending: Pending) {
        let id = self.order.loops.headed_by(edge.block).expect("a latch jumps to a header");
        let exits = self.divergence.deferred_exits(id);
        let Some(mask) = self.masks[self.b.block].filter(|_| !exits.is_empty()) else { return };
        edge.args.push(mask.value);
        for &exit in exits {
            let waiting = self.waiting_at(&mut pending, exit);
            edge.args.push(waiting.mask);
            edge.args.extend_from_slice(&waiting.args);
        }
        let again = if mask.never_empty { self.everyone } else { self.any(mask.value) };
        self.b.branch(again, edge, self.b.block);
        self.leave(1, pending);
    }

    /// Has the work-items in `mask` wait at the edge's block, where `receivers` get its arguments.
    fn send(&mut self, pending: &mut Pending, edge: &Edge, mask: Value, receivers: Value) {
        let waiting = self.waiting_at(pending, edge.block);
        let is_first = waiting.mask == self.no_one;
        waiting.mask =
            if is_first { mask } else { self.b.binary(BinaryOp::Or, waiting.mask, mask) };
        for (old, &new) in waiting.args.iter_mut().zip(&edge.args) {
            let is_undef = |value: Value| self.b.function[value].op == Op::Undef;
            if is_undef(*old) {
                *old = new;
            } else if !is_undef(new) && !self.already_holds(*old, new, receivers) {
                *old = self.b.select(receivers, new, *old);
            }
        }
    }

    /// Whether `old` is `new` for all of `receivers`, as when they have passed an earlier exit.
    fn already_holds(&self, old: Value, new: Value, receivers: Value) -> bool {
        let function = &*self.b.function;
        let narrowed_from = |&mask: &Value| {
            (function[mask].op == Op::Binary(BinaryOp::And)).then(|| function[mask].args[0])
        };
        let mut wider =
            std::iter::successors(Some(receivers), narrowed_from).take(INHERITANCE_DEPTH);
        let earlier = &function[old];
        old == new
            || earlier.op == Op::Select
                && earlier.args[1] == new
                && wider.any(|it| it == earlier.args[0])
    }

    /// Points an edge of the current block at the first block that anyone waits for.
    fn leave(&mut self, index: usize, pending: Pending) {
        let next = pending[0].block;
        self.arrivals[next].push(Arrival { edge: EdgeId { from: self.b.block, index }, pending });
    }

    /// The entry for `block`, which is added empty if it is missing.
    fn waiting_at<'p>(&mut self, pending: &'p mut Pending, block: Block) -> &'p mut Deferred {
        let position = |block| self.order.position(block);
        let found = pending.binary_search_by_key(&position(block), |w| position(w.block));
        let index = found.unwrap_or_else(|index| {
            let params = self.b.function[block].params.clone();
            let args =
                params.iter().map(|&param| self.b.function.undef(self.b.ty(param))).collect();
            pending.insert(index, Deferred { block, mask: self.no_one, args });
            index
        });
        &mut pending[index]
    }

    fn both(&mut self, mask: Value, condition: Value) -> Value {
        if mask == self.everyone {
            condition
        } else {
            self.b.binary(BinaryOp::And, mask, condition)
        }
    }

    fn any(&mut self, mask: Value) -> Value {
        let any = Op::Collective(Collective::Reduce(BinaryOp::Or), Scope::Gang);
        self.b.emit(any, Type::BOOL, &[mask])
    }
}
