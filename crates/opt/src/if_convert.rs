//! If-conversion: replaces branches around cheap pure code with selects and boolean logic.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Args, BinaryOp, Block, Edge, Function, Op, SecondaryMap, Terminator, UnaryOp, Value,
};

use crate::edit::Replacements;
use crate::properties::has_sub_group_operations;
use crate::{Context, Folder};

/// The most that may be run speculatively, in simple operations. A branch that the lanes of a
/// vector disagree on costs about as much, and runs both arms anyway.
const MAX_SPECULATED: u32 = 16;
/// The longest block that is joined to its predecessor, so that an outer branch sees one arm.
const MAX_JOINED: usize = 32;

/// Turns `c ? a : b` into a `Select`, and `a && b` and `a || b` into one branch, where the parts
/// that may not have run are cheap and pure. Says whether there was such a branch.
pub fn convert_branches(function: &mut Function, context: &Context) -> bool {
    let order = reverse_postorder(function);
    let mut entries = SecondaryMap::<Block, u32>::new();
    order.iter().flat_map(|&block| function.successors(block)).for_each(|next| entries[next] += 1);
    let may_join_paths = !has_sub_group_operations(function, &order);
    let mut converter = Converter {
        folder: Folder::new(function, context),
        entries,
        replacements: Replacements::default(),
    };
    let mut changed = false;
    for &block in order.iter().rev() {
        converter.folder.block = block;
        converter.folder.span = converter.folder.function[block].span;
        while converter.convert_choice().is_some()
            || may_join_paths && converter.merge_tests().is_some()
        {
            changed = true;
        }
    }
    converter.replacements.apply(function);
    changed
}

/// One side of a branch, as far as the edge by which it may meet the other.
struct Arm {
    onward: Edge,
    /// That of the block on the way, if there is one.
    cost: Option<u32>,
}

struct Converter<'a> {
    folder: Folder<'a>,
    /// The number of edges that lead to each block.
    entries: SecondaryMap<Block, u32>,
    replacements: Replacements,
}

impl Converter<'_> {
    fn branch(&self, block: Block) -> Option<(Value, [Edge; 2])> {
        match &self.folder.function[block].terminator {
            Terminator::Branch { condition, edges } => Some((*condition, edges.clone())),
            _ => None,
        }
    }

    /// What running a block costs, if one edge alone leads to it and it may be speculated.
    fn cost(&self, block: Block) -> Option<u32> {
        let function = &*self.folder.function;
        let data = &function[block];
        if self.entries[block] != 1
            || data.cold
            || data.insts.len() > MAX_JOINED
            || block == self.folder.block
        {
            return None;
        }
        data.insts.iter().map(|&inst| speculation_cost(function, self.folder.context(), inst)).sum()
    }

    /// The edge itself, and where it leads past a block that may be speculated.
    fn arms(&self, edge: &Edge) -> [Option<Arm>; 2] {
        let past = match (&self.folder.function[edge.block].terminator, self.cost(edge.block)) {
            (Terminator::Jump(onward), cost @ Some(_)) => {
                Some(Arm { onward: onward.clone(), cost })
            }
            _ => None,
        };
        [Some(Arm { onward: edge.clone(), cost: None }), past]
    }

    /// Moves the contents of the edge's target to the end of the current block.
    fn absorb(&mut self, edge: &Edge) -> Terminator {
        let function = &mut *self.folder.function;
        let taken = std::mem::take(&mut function[edge.block]);
        for (&param, &arg) in taken.params.iter().zip(&edge.args) {
            self.replacements.insert(param, arg);
        }
        function[self.folder.block].insts.extend(taken.insts);
        taken.terminator
    }

    /// One edge that does for two with the same target.
    fn blend(&mut self, condition: Value, then: &Edge, otherwise: &Edge) -> Edge {
        let pairs = then.args.iter().zip(&otherwise.args);
        let args: Args = pairs.map(|(&x, &y)| self.folder.select(condition, x, y)).collect();
        self.entries[then.block] -= 1;
        Edge { block: then.block, args }
    }

    fn convert_choice(&mut self) -> Option<()> {
        let (condition, edges) = self.branch(self.folder.block)?;
        let [left, right] = edges.each_ref().map(|edge| self.arms(edge));
        let (then, otherwise) = left.iter().flatten().find_map(|then| {
            Some((then, right.iter().flatten().find(|it| it.onward.block == then.onward.block)?))
        })?;
        if then.cost.unwrap_or(0) + otherwise.cost.unwrap_or(0) > MAX_SPECULATED
            || !self.can_blend(&then.onward, &otherwise.onward)
        {
            return None;
        }
        for (edge, _) in edges.iter().zip([then, otherwise]).filter(|(_, arm)| arm.cost.is_some()) {
            self.absorb(edge);
        }
        let onward = self.blend(condition, &then.onward, &otherwise.onward);
        let block = self.folder.block;
        let join = &self.folder.function[onward.block];
        let is_joined = self.entries[onward.block] == 1
            && join.insts.len() <= MAX_JOINED
            && onward.block != block;
        if is_joined {
            self.folder.function[block].span = join.span;
        }
        self.folder.function[block].terminator =
            if is_joined { self.absorb(&onward) } else { Terminator::Jump(onward) };
        Some(())
    }

    /// A choice between pointers would hide which object each access is to.
    fn can_blend(&self, then: &Edge, otherwise: &Edge) -> bool {
        let differing = || then.args.iter().zip(&otherwise.args).filter(|(x, y)| x != y);
        differing().count() <= MAX_SPECULATED as usize
            && differing().all(|(&x, _)| !self.folder.ty(x).is_ptr())
    }

    /// Merges a branch with one that follows it and shares a target.
    fn merge_tests(&mut self) -> Option<()> {
        let (first, edges) = self.branch(self.folder.block)?;
        let (side, second, inner, shared_side) = (0..2).find_map(|side| {
            self.cost(edges[side].block).filter(|&cost| cost <= MAX_SPECULATED)?;
            let (second, inner) = self.branch(edges[side].block)?;
            let shared = inner.iter().position(|edge| edge.block == edges[1 - side].block)?;
            self.can_blend(&edges[1 - side], &inner[shared])
                .then_some((side, second, inner, shared))
        })?;
        self.absorb(&edges[side]);
        let goes_on = if side == 0 { first } else { self.folder.not(first) };
        let shared = self.blend(goes_on, &inner[shared_side], &edges[1 - side]);
        let other = inner[1 - shared_side].clone();
        let (condition, edges) = if side == 1 && shared_side == 0 {
            (self.folder.binary(BinaryOp::Or, first, second), [shared, other])
        } else {
            let passes = if shared_side == 1 { second } else { self.folder.not(second) };
            (self.folder.binary(BinaryOp::And, goes_on, passes), [other, shared])
        };
        self.folder.function[self.folder.block].terminator =
            Terminator::Branch { condition, edges };
        Some(())
    }
}

fn speculation_cost(function: &Function, context: &Context, inst: Value) -> Option<u32> {
    use BinaryOp::*;
    let data = &function[inst];
    let each = match data.op {
        _ if !data.op.is_pure() => return None,
        Op::Splat | Op::Concat | Op::Extract | Op::Shuffle(_) | Op::Query(..) => 0,
        Op::Binary(Sdiv | Udiv | Srem | Urem) if function[data.args[1]].op.is_floating() => 5,
        Op::Binary(Sdiv | Udiv | Srem | Urem) => return None,
        Op::Binary(Fdiv) | Op::Unary(UnaryOp::Sqrt) if context.slow_division => return None,
        Op::Binary(Fdiv) | Op::Unary(UnaryOp::Sqrt) => 10,
        _ => 1,
    };
    Some(each * u32::from(data.ty.lanes))
}
