//! Puts variables into SSA form, by the method of Cytron and others.

use manylane_analysis::homes;
use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, EntitySet, Function, SecondaryMap, Type, Value};
use smallvec::SmallVec;

use crate::edit::dominator_preorder;

/// Something that holds different values at different places.
pub struct Variable {
    pub ty: Type,
    /// The blocks that set it. It may be left empty if every read follows a write in its block.
    pub writers: SmallVec<[Block; 2]>,
}

/// The value of each variable at one point of a walk down the dominator tree.
///
/// The walker calls [`Renamer::enter`], then reads and writes, then [`Renamer::leave`], for each
/// block of [`dominator_preorder`].
pub struct Renamer<'a> {
    cfg: &'a Cfg,
    current: Vec<Value>,
    /// The parameters added to each block, with their variables.
    joins: SecondaryMap<Block, Vec<(usize, Value)>>,
    /// What writes have overwritten.
    history: Vec<(usize, Value)>,
    /// The dominators of the current block, each with the length of the history on entering it.
    path: Vec<(Block, usize)>,
}

impl<'a> Renamer<'a> {
    /// Adds a parameter wherever writes to a variable meet. Some will be dead.
    pub fn new(function: &mut Function, cfg: &'a Cfg, variables: &[Variable]) -> Renamer<'a> {
        let frontiers = dominance_frontiers(cfg);
        let mut joins = SecondaryMap::<Block, Vec<(usize, Value)>>::new();
        let mut pending = Vec::new();
        for (index, variable) in variables.iter().enumerate() {
            pending.extend_from_slice(&variable.writers);
            while let Some(block) = pending.pop() {
                for &join in &frontiers[block] {
                    if joins[join].last().is_none_or(|&(last, _)| last != index) {
                        joins[join].push((index, function.add_param(join, variable.ty)));
                        pending.push(join);
                    }
                }
            }
        }
        let current = variables.iter().map(|variable| function.undef(variable.ty)).collect();
        Renamer { cfg, current, joins, history: Vec::new(), path: Vec::new() }
    }

    pub fn enter(&mut self, block: Block) {
        while let Some((_, length)) = self.path.pop_if(|(top, _)| !self.cfg.dominates(*top, block))
        {
            for (variable, old) in self.history.drain(length..).rev() {
                self.current[variable] = old;
            }
        }
        self.path.push((block, self.history.len()));
        for index in 0..self.joins[block].len() {
            let (variable, param) = self.joins[block][index];
            self.write(variable, param);
        }
    }

    pub fn read(&self, variable: usize) -> Value {
        self.current[variable]
    }

    pub fn write(&mut self, variable: usize, value: Value) {
        self.history.push((variable, std::mem::replace(&mut self.current[variable], value)));
    }

    /// Passes the variables along the block's edges.
    pub fn leave(&self, function: &mut Function, block: Block) {
        for edge in function[block].terminator.edges_mut() {
            edge.args
                .extend(self.joins[edge.block].iter().map(|&(variable, _)| self.read(variable)));
        }
    }
}

/// Leaves out some joins that iterating would find anyway. A ladder of jumps has quadratically many.
fn dominance_frontiers(cfg: &Cfg) -> SecondaryMap<Block, SmallVec<[Block; 2]>> {
    let mut frontiers = SecondaryMap::<Block, SmallVec<[Block; 2]>>::new();
    for &join in &cfg.order {
        for &from in cfg.predecessors(join).iter().rev() {
            let mut runner = Some(from);
            while let Some(block) = runner
                && runner != cfg.dominator(join)
                && !frontiers[block]
                    .last()
                    .is_some_and(|&last| last == join || frontiers[last].last() == Some(&join))
            {
                frontiers[block].push(join);
                runner = cfg.dominator(block);
            }
        }
    }
    frontiers
}

/// Restores SSA form after edits to the graph. Each use that its definition no longer dominates
/// gets the value that was last defined on the way to it, or `undef` if there was none.
pub fn repair_ssa(function: &mut Function) {
    repair_with_copies(function, &[]);
}

/// Like [`repair_ssa`], where each `(original, copy)` pair says that `copy` also defines
/// `original`, for the uses that name `original`.
pub(crate) fn repair_with_copies(function: &mut Function, copies: &[(Value, Value)]) {
    let cfg = Cfg::of(function);
    let homes = homes(function, &cfg);
    let mut is_copied = EntitySet::new();
    is_copied.extend(copies.iter().map(|&(original, _)| original));

    let mut variables = Vec::new();
    let mut read_as = SecondaryMap::<Value, Option<u32>>::new();
    let mut defined = EntitySet::with_capacity(function.values.len());
    for &block in &cfg.order {
        let mut visit = |value: Value, defined: &EntitySet<Value>| {
            let is_sound = match homes[value] {
                Some(home) if home == block => defined.contains(value),
                Some(home) => cfg.dominates(home, block) && !is_copied.contains(value),
                None => function[value].op.is_floating(),
            };
            if !is_sound && read_as[value].is_none() {
                read_as[value] = Some(variables.len() as u32);
                variables.push(Variable {
                    ty: function.ty(value),
                    writers: homes[value].into_iter().collect(),
                });
            }
        };
        defined.extend(function[block].params.iter().copied());
        for &inst in &function[block].insts {
            function[inst].args.iter().for_each(|&arg| visit(arg, &defined));
            defined.insert(inst);
        }
        function[block].terminator.values().for_each(|value| visit(value, &defined));
    }
    if variables.is_empty() {
        return;
    }
    let mut written_as = read_as.clone();
    for &(original, copy) in copies {
        if let (Some(variable), Some(home)) = (read_as[original], homes[copy]) {
            variables[variable as usize].writers.push(home);
            written_as[copy] = Some(variable);
        }
    }

    let mut renamer = Renamer::new(function, &cfg, &variables);
    for block in dominator_preorder(&cfg) {
        renamer.enter(block);
        let read = |renamer: &Renamer, value: &mut Value| {
            *value = read_as[*value].map_or(*value, |variable| renamer.read(variable as usize));
        };
        let data = &mut function.blocks[block];
        for &value in data.params.iter().chain(&data.insts) {
            function.values[value].args.iter_mut().for_each(|arg| read(&renamer, arg));
            if let Some(variable) = written_as[value] {
                renamer.write(variable as usize, value);
            }
        }
        data.terminator.values_mut().for_each(|value| read(&renamer, value));
        renamer.leave(function, block);
    }
    remove_unused_joins(function, &cfg, &renamer);
}

/// Drops the added parameters that nothing reads, and leaves all else as the caller had it.
fn remove_unused_joins(function: &mut Function, cfg: &Cfg, renamer: &Renamer) {
    let mut added = EntitySet::new();
    added.extend(renamer.joins.values().flatten().map(|&(_, param)| param));
    let live = crate::clean::find_live(function, &cfg.order, |value| !added.contains(value));
    crate::edit::retain_params(function, &cfg.order, |param| live.contains(param));
}
