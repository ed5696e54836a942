//! Copies a kernel for each work-item of a thread, and interleaves the copies (unroll and jam).
//!
//! The copies keep one control-flow graph, and take a branch together when they agree. When they do
//! not, each runs on alone to where they meet again, one after another.
//!
//! Values pass between the new blocks as variables, which are renamed into SSA at the end.

use manylane_analysis::Axes;
use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Args, BinaryOp, Block, Builder, Collective, Edge, Function, Op, Query, Scope, SecondaryMap,
    Slot, Terminator, Value,
};
use manylane_opt::{Renamer, Replacements, Variable, dominator_preorder, remove_dead_code};
use rustc_hash::FxHashMap;

use super::ThreadPlan;
use crate::divergence::{Divergence, DivergentRegion, defined};

/// A work-item of the thread, by its place along each axis.
type Item = [u32; 3];

/// An old value, for one work-item, or with `None` for the one that is running alone.
type Name = (Value, Option<Item>);

/// Whose code is being written.
#[derive(Clone, Copy)]
enum Runner<'a> {
    Together,
    Alone(&'a Path<'a>),
}

/// One work-item's way through a region.
struct Path<'a> {
    item: Item,
    region: &'a DivergentRegion,
    blocks: FxHashMap<Block, Block>,
    /// Where it goes on leaving the region.
    end: Block,
}

/// The variables that a new block reads on entry, and those that it has set.
#[derive(Clone, Default)]
struct Traffic {
    reads: Vec<(usize, Value)>,
    writes: Vec<(usize, Value)>,
}

struct Jam<'a> {
    old: &'a Function,
    divergence: &'a Divergence,
    /// All of the thread's work-items, x fastest.
    items: Vec<Item>,
    new: Function,
    together: SecondaryMap<Block, Option<Block>>,
    slots: FxHashMap<(Slot, Item), Slot>,
    variables: Vec<Variable>,
    variable_of: FxHashMap<Name, usize>,
    traffic: SecondaryMap<Block, Traffic>,
    /// What names stand for at the end of each new block.
    known: FxHashMap<(Block, Name), Value>,
}

pub fn jam(old: &Function, plan: &ThreadPlan, divergence: &Divergence) -> Function {
    let [width, height, depth] = plan.items;
    let items =
        (0..width * height * depth).map(|n| [n % width, n / width % height, n / width / height]);
    let types: Vec<_> = old.params().iter().map(|&param| old.ty(param)).collect();
    let mut new = Function::new(&old.name, &types, old.result);
    new.span = old.span;
    new.exported = old.exported;
    new.kernel = old.kernel.clone();
    let mut together = SecondaryMap::new();
    for &block in &divergence.cfg.order {
        together[block] =
            Some(if block == Function::ENTRY { block } else { add_like(&mut new, old, block) });
    }
    let mut jam = Jam {
        old,
        divergence,
        items: items.collect(),
        new,
        together,
        slots: FxHashMap::default(),
        variables: Vec::new(),
        variable_of: FxHashMap::default(),
        traffic: SecondaryMap::new(),
        known: FxHashMap::default(),
    };

    for (index, &param) in old.params().iter().enumerate() {
        let own = jam.new.params()[index];
        jam.new.pointer_facts[own] = old.pointer_facts[param];
        jam.write(Function::ENTRY, (param, Some([0; 3])), own);
    }
    for &block in &divergence.cfg.order {
        jam.copy_block(block, jam.block(Runner::Together, block), Runner::Together);
    }
    jam.rename()
}

fn add_like(new: &mut Function, old: &Function, block: Block) -> Block {
    let copy = new.add_block();
    new[copy].span = old[block].span;
    new[copy].unroll = old[block].unroll;
    new[copy].cold = old[block].cold;
    copy
}

/// The first of the work-items that `item` does not differ from along `axes`.
fn leader(item: Item, axes: Axes) -> Item {
    [0, 1, 2].map(|axis| if axes >> axis & 1 == 1 { item[axis] } else { 0 })
}

impl Jam<'_> {
    /// The work-items for which `value` has to be worked out.
    fn leaders(&self, runner: Runner, value: Value) -> Vec<Item> {
        let axes = self.divergence.axes(value);
        match runner {
            Runner::Together => {
                self.items.iter().copied().filter(|&item| leader(item, axes) == item).collect()
            }
            Runner::Alone(path) => vec![path.item],
        }
    }

    fn block(&self, runner: Runner, block: Block) -> Block {
        match runner {
            Runner::Together => self.together[block].expect("the block is reachable"),
            Runner::Alone(path) => path.blocks.get(&block).copied().unwrap_or(path.end),
        }
    }

    fn name(&self, runner: Runner, value: Value, item: Item) -> Name {
        let is_own = |path: &Path| {
            self.divergence.homes[value].is_some_and(|home| path.blocks.contains_key(&home))
                || path
                    .region
                    .meeting
                    .is_some_and(|meeting| self.old[meeting].params.contains(&value))
        };
        match runner {
            Runner::Alone(path) if is_own(path) => (value, None),
            _ => (value, Some(leader(item, self.divergence.axes(value)))),
        }
    }

    fn variable(&mut self, name: Name) -> usize {
        *self.variable_of.entry(name).or_insert_with(|| {
            self.variables.push(Variable { ty: self.old.ty(name.0), writers: Default::default() });
            self.variables.len() - 1
        })
    }

    fn read(&mut self, block: Block, name: Name) -> Value {
        let inst = &self.old[name.0];
        if inst.op.is_floating() {
            return self.new.floating(inst.op.clone(), inst.ty);
        }
        if let Some(&value) = self.known.get(&(block, name)) {
            return value;
        }
        let variable = self.variable(name);
        let stand_in = self.new.add_value(Op::Param, inst.ty, &[], inst.span);
        self.traffic[block].reads.push((variable, stand_in));
        self.known.insert((block, name), stand_in);
        stand_in
    }

    fn write(&mut self, block: Block, name: Name, value: Value) {
        self.known.insert((block, name), value);
        if self.divergence.far_used.contains(name.0) {
            let variable = self.variable(name);
            self.variables[variable].writers.push(block);
            self.traffic[block].writes.push((variable, value));
        }
    }

    fn operand(&mut self, block: Block, runner: Runner, value: Value, item: Item) -> Value {
        self.read(block, self.name(runner, value, item))
    }

    fn copy_block(&mut self, from: Block, to: Block, runner: Runner) {
        for &inst in &self.old[from].insts {
            let items = self.leaders(runner, inst);
            let copies = match self.old[inst].op {
                Op::Collective(collective, scope) if self.items.len() > 1 => {
                    self.collect(to, inst, collective, scope)
                }
                _ => items.iter().map(|&item| self.copy_inst(to, runner, inst, item)).collect(),
            };
            for (item, copy) in items.into_iter().zip(copies) {
                self.write(to, self.name(runner, inst, item), copy);
            }
        }
        match (runner, self.divergence.parting(self.old, from)) {
            (Runner::Together, Some(region)) => self.vote(from, to, region),
            _ => self.copy_terminator(from, to, runner),
        }
    }

    fn copy_inst(&mut self, block: Block, runner: Runner, value: Value, item: Item) -> Value {
        let inst = &self.old[value];
        let args: Args =
            inst.args.iter().map(|&arg| self.operand(block, runner, arg, item)).collect();
        let op = match inst.op {
            Op::Query(Query::Lane, axis) => Op::Const(item[usize::from(axis)].into()),
            Op::SlotAddress(slot) => Op::SlotAddress(
                *self
                    .slots
                    .entry((slot, item))
                    .or_insert_with(|| self.new.slots.push(self.old.slots[slot])),
            ),
            ref op => op.clone(),
        };
        Builder { function: &mut self.new, block, span: inst.span }.emit(op, inst.ty, &args)
    }

    /// Combines the thread's own values, so that the threads exchange one each.
    fn collect(
        &mut self,
        block: Block,
        value: Value,
        collective: Collective,
        scope: Scope,
    ) -> Vec<Value> {
        let (Collective::Reduce(op)
        | Collective::ScanInclusive(op)
        | Collective::ScanExclusive(op)) = collective
        else {
            unreachable!("the analysis lets no other collective through");
        };
        let inst = &self.old[value];
        let mut totals: Vec<_> = self
            .items
            .clone()
            .into_iter()
            .map(|item| self.operand(block, Runner::Together, inst.args[0], item))
            .collect();
        let mut b = Builder { function: &mut self.new, block, span: inst.span };
        for index in 1..totals.len() {
            totals[index] = b.binary(op, totals[index - 1], totals[index]);
        }
        let last = totals.len() - 1;
        if collective == Collective::Reduce(op) {
            return vec![b.emit(inst.op.clone(), inst.ty, &totals[last..])];
        }
        let before =
            b.emit(Op::Collective(Collective::ScanExclusive(op), scope), inst.ty, &totals[last..]);
        let inclusive = totals.into_iter().map(|total| b.binary(op, before, total));
        let first = (collective == Collective::ScanExclusive(op)).then_some(before);
        first.into_iter().chain(inclusive).collect()
    }

    fn copy_terminator(&mut self, from: Block, to: Block, runner: Runner) {
        let item = if let Runner::Alone(path) = runner { path.item } else { [0; 3] };
        self.new[to].terminator = match (&self.old[from].terminator, runner) {
            (Terminator::Jump(edge), _) => Terminator::Jump(self.copy_edge(edge, runner)),
            (Terminator::Branch { condition, edges }, _) => Terminator::Branch {
                condition: self.operand(to, runner, *condition, item),
                edges: edges.each_ref().map(|edge| self.copy_edge(edge, runner)),
            },
            (Terminator::Switch { .. }, _) => unreachable!("switches have been lowered"),
            (Terminator::Return(_), Runner::Alone(path)) => Terminator::Jump(path.end.into()),
            (end, _) => end.clone(),
        };
    }

    /// An edge to a new block that sets the parameters.
    fn copy_edge(&mut self, edge: &Edge, runner: Runner) -> Edge {
        let block = self.new.add_block();
        let mut passed = Vec::new();
        for (&param, &arg) in self.old[edge.block].params.iter().zip(&edge.args) {
            for item in self.leaders(runner, param) {
                passed
                    .push((self.name(runner, param, item), self.operand(block, runner, arg, item)));
            }
        }
        passed.into_iter().for_each(|(name, value)| self.write(block, name, value));
        self.new[block].terminator = Terminator::Jump(self.block(runner, edge.block).into());
        block.into()
    }

    /// Ends `to` with the branch of `from`, at which the work-items may disagree.
    fn vote(&mut self, from: Block, to: Block, region: &DivergentRegion) {
        let Terminator::Branch { condition, edges } = &self.old[from].terminator else {
            unreachable!("only a branch has a condition");
        };
        let runner = Runner::Together;
        let voters = self.leaders(runner, *condition).into_iter();
        let votes: Vec<_> = voters.map(|item| self.operand(to, runner, *condition, item)).collect();
        let [yes, no] = edges.each_ref().map(|edge| self.copy_edge(edge, runner));
        let [not_all, mut apart] = [(); 2].map(|()| self.new.add_block());
        let mut b = Builder::new(&mut self.new, to);
        let [all, any] = [BinaryOp::And, BinaryOp::Or]
            .map(|op| votes[1..].iter().fold(votes[0], |so_far, &vote| b.binary(op, so_far, vote)));
        b.branch(all, yes, not_all);
        b.block = not_all;
        b.branch(any, apart, no);

        for item in self.items.clone() {
            let blocks = region
                .blocks
                .iter()
                .map(|&block| (block, add_like(&mut self.new, self.old, block)));
            let path = Path { item, region, blocks: blocks.collect(), end: self.new.add_block() };
            let alone = Runner::Alone(&path);
            // In a loop, the region and its end hold what was worked out before the branch.
            let earlier = region
                .blocks
                .iter()
                .copied()
                .filter(|&block| self.divergence.cfg.dominates(block, from));
            let in_hand = defined(self.old, &self.divergence.far_used, earlier);
            let params = region.meeting.iter().flat_map(|&meeting| &self.old[meeting].params);
            for value in in_hand.chain(params.copied()).collect::<Vec<_>>() {
                let own = self.operand(apart, runner, value, item);
                self.write(apart, (value, None), own);
            }
            self.copy_terminator(from, apart, alone);
            region
                .blocks
                .iter()
                .for_each(|block| self.copy_block(*block, path.blocks[block], alone));
            for &value in &region.results {
                let own = self.read(path.end, (value, None));
                self.write(path.end, self.name(runner, value, item), own);
            }
            apart = self.new.add_block();
            self.new[path.end].terminator = Terminator::Jump(apart.into());
        }
        self.new[apart].terminator = match region.meeting {
            Some(meeting) => Terminator::Jump(self.block(runner, meeting).into()),
            None => Terminator::Return(None),
        };
    }

    fn rename(mut self) -> Function {
        let cfg = Cfg::of(&self.new);
        self.variables
            .iter_mut()
            .for_each(|variable| variable.writers.retain(|block| cfg.is_reachable(*block)));
        let mut renamer = Renamer::new(&mut self.new, &cfg, &self.variables);
        let mut replacements = Replacements::default();
        for block in dominator_preorder(&cfg) {
            renamer.enter(block);
            let Traffic { reads, writes } = &self.traffic[block];
            reads.iter().for_each(|&(variable, stand_in)| {
                replacements.insert(stand_in, renamer.read(variable))
            });
            writes.iter().for_each(|&(variable, value)| renamer.write(variable, value));
            renamer.leave(&mut self.new, block);
        }
        replacements.apply(&mut self.new);
        remove_dead_code(&mut self.new);
        self.new
    }
}
