//! The shapes of all values of a function, and which branches, joins and loops diverge.
//!
//! The analysis simulates what [`linearize`](crate::linearize) will do. A gang takes one side of a
//! divergent branch and leaves the other *pending*; it always goes on with the first block, in
//! [`Order`], that is pending or that it has just jumped to. A join diverges exactly when an edge
//! leads to it while it is pending, and a loop when some work-items leave while others go on.

use manylane_analysis::LowBits;
use manylane_ir::cfg::Loop;
use manylane_ir::{Block, Edge, EntitySet, Function, Op, SecondaryMap, Terminator, Value};
use smallvec::SmallVec;

use super::{Order, Rules, Shape, Step};

/// After this many sweeps, an alignment that still shrinks is given up.
const PATIENT_SWEEPS: u32 = 3;

type Blocks = SmallVec<[Block; 4]>;

/// The findings for a function that is in [normal form](crate::prepare::normalize), or linearized.
pub struct Divergence {
    /// `None` for `undef`, and for parameters that receive nothing else.
    shapes: SecondaryMap<Value, Option<Shape>>,
    divergent_joins: EntitySet<Block>,
    pending: SecondaryMap<Block, Blocks>,
    deferred_exits: SecondaryMap<Loop, Blocks>,
}

impl Divergence {
    pub fn new(function: &Function, order: &Order, rules: Rules) -> Divergence {
        let mut found = Divergence {
            shapes: SecondaryMap::with_capacity(function.values.len()),
            divergent_joins: EntitySet::new(),
            pending: SecondaryMap::new(),
            deferred_exits: SecondaryMap::new(),
        };
        let constants = function.values.iter().filter(|(_, inst)| inst.op.is_floating());
        let constants = constants.filter(|(_, inst)| inst.op != Op::Undef).map(|(value, _)| value);
        for value in constants.chain(function.params().iter().copied()) {
            found.shapes[value] = Some(rules.given(function, value));
        }
        for number in 0.. {
            found.pending.clear();
            let mut sweep =
                Sweep { function, order, rules, found: &mut found, number, changed: false };
            order.blocks.iter().for_each(|&block| sweep.visit(block));
            if !sweep.changed {
                break;
            }
        }
        found
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.shapes[value].unwrap_or(Shape { low: LowBits::zeros_in(64), ..Shape::UNIFORM })
    }

    pub fn branch_diverges(&self, function: &Function, block: Block) -> bool {
        let terminator = &function[block].terminator;
        matches!(*terminator, Terminator::Branch { condition, .. } if !self.shape(condition).is_uniform())
    }

    pub fn join_diverges(&self, block: Block) -> bool {
        self.divergent_joins.contains(block)
    }

    /// Whether all work-items are on whenever the block runs.
    pub fn is_full(&self, block: Block) -> bool {
        self.pending[block].is_empty()
    }

    /// The blocks at which some work-items may wait while this one runs.
    pub fn awaited(&self, block: Block) -> &[Block] {
        &self.pending[block]
    }

    /// The blocks after a loop at which work-items wait while others repeat it.
    pub fn deferred_exits(&self, id: Loop) -> &[Block] {
        &self.deferred_exits[id]
    }

    /// Whether a block ends in a branch on data. Neighbouring work-items often disagree on those,
    /// and seldom on a branch on ids and counters.
    pub fn branches_erratically(&self, function: &Function, block: Block) -> bool {
        let condition = function[block].terminator.operand();
        condition.is_some_and(|condition| !self.is_made_of_counters(function, condition, 0))
    }

    fn is_made_of_counters(&self, function: &Function, condition: Value, depth: u32) -> bool {
        let varies = |value| self.shape(value).lanes == Step::Varying;
        let mut args = function[condition].args.iter().copied();
        match function[condition].op {
            _ if !varies(condition) => true,
            Op::Compare(_) => !args.any(varies),
            Op::Binary(_) | Op::Unary(_) if depth < 8 => {
                args.all(|arg| self.is_made_of_counters(function, arg, depth + 1))
            }
            _ => false,
        }
    }

    /// Whether work-items leave a loop at very different times.
    pub fn is_uneven(&self, function: &Function, order: &Order, id: Loop) -> bool {
        order.loops[id].blocks.iter().any(|&block| {
            self.branches_erratically(function, block)
                && function.successors(block).any(|next| !order.loops.contains(id, next))
        })
    }

    /// The headers of the [uneven](Self::is_uneven) loops that are not cold.
    pub fn uneven_loops(&self, function: &Function, order: &Order) -> Vec<Block> {
        let uneven = order.loops.all.iter().filter(|&(id, _)| self.is_uneven(function, order, id));
        uneven.map(|(_, data)| data.header).filter(|&header| !order.is_cold(header)).collect()
    }
}

/// One pass over the blocks.
struct Sweep<'a> {
    function: &'a Function,
    order: &'a Order,
    rules: Rules<'a>,
    found: &'a mut Divergence,
    number: u32,
    /// Whether something was learned about a block that this pass has left behind.
    changed: bool,
}

impl Sweep<'_> {
    fn visit(&mut self, block: Block) {
        let function = self.function;
        if let Some(id) = self.order.loops.headed_by(block) {
            include(&mut self.found.pending[block], &self.found.deferred_exits[id]);
        }
        for &value in &function[block].insts {
            let shape = self.rules.of(function, value, |arg| self.found.shape(arg));
            self.found.shapes[value] = Some(shape);
        }
        let pending = self.found.pending[block].clone();
        let edges = function[block].terminator.edges();
        let diverges = self.found.branch_diverges(function, block);
        if diverges && edges.iter().all(|edge| self.order.repeated_by(block, edge.block).is_none())
        {
            return self.take(block, edges, pending);
        }
        for edge in edges {
            let Some(id) = self.order.repeated_by(block, edge.block) else {
                self.take(block, std::slice::from_ref(edge), pending.clone());
                continue;
            };
            self.changed |= self.pass_arguments(edge, false);
            if !self.found.deferred_exits[id].is_empty() {
                let mut waiting = pending.clone();
                include(&mut waiting, &self.found.deferred_exits[id]);
                self.go_on(waiting);
            }
        }
    }

    /// Sends work-items along all of `edges` at once.
    fn take(&mut self, from: Block, edges: &[Edge], mut pending: Blocks) {
        for edge in edges {
            let meets_others = !include(&mut pending, &[edge.block]);
            self.pass_arguments(edge, meets_others);
        }
        let next = self.go_on(pending);
        let loops = &self.order.loops;
        for edge in edges {
            for id in loops.around(from).take_while(|&id| !loops.contains(id, edge.block)) {
                if loops.contains(id, next) {
                    self.changed |= include(&mut self.found.deferred_exits[id], &[edge.block]);
                }
            }
        }
    }

    /// Goes on with the first of the pending blocks, and returns it.
    fn go_on(&mut self, mut pending: Blocks) -> Block {
        let first = pending.iter().copied().min_by_key(|&block| self.order.position(block));
        let next = first.expect("a block is pending");
        pending.retain(|&mut block| block != next);
        include(&mut self.found.pending[next], &pending);
        next
    }

    /// Returns whether a parameter's shape changed.
    fn pass_arguments(&mut self, edge: &Edge, meets_others: bool) -> bool {
        if meets_others {
            self.found.divergent_joins.insert(edge.block);
        }
        let mut changed = false;
        for (&param, &arg) in self.function[edge.block].params.iter().zip(&edge.args) {
            let passed =
                if meets_others { Some(self.rules.varying()) } else { self.found.shapes[arg] };
            let Some(mut shape) = passed else { continue };
            if let Some(old) = self.found.shapes[param] {
                shape = self.rules.join(shape, old);
                if shape.low != old.low && self.number >= PATIENT_SWEEPS {
                    shape.low = LowBits::UNKNOWN;
                }
            }
            changed |= self.found.shapes[param].replace(shape) != Some(shape);
        }
        changed
    }
}

/// Adds the blocks that `set` lacks, and returns whether there were any.
fn include(set: &mut Blocks, blocks: &[Block]) -> bool {
    let before = set.len();
    for block in blocks {
        if !set.contains(block) {
            set.push(*block);
        }
    }
    set.len() > before
}
