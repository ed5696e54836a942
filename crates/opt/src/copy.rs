//! Copies a set of blocks, folding as it goes. Inlining and unrolling are both this.

use manylane_analysis::is_cycle_entry;
use manylane_ir::cfg::Cfg;
use manylane_ir::{Args, Block, Function, Op, SecondaryMap, Slot, Span, Terminator, Value};
use rustc_hash::FxHashMap;

use crate::Folder;
use crate::clean::Incoming;

/// Copies from one source, as often as asked.
pub(crate) struct Copier<'a> {
    source: &'a Function,
    cfg: &'a Cfg,
    /// The span of the call, if the source is a callee. Otherwise the source is a snapshot of the
    /// function being written, and shares its slots and outer values.
    call: Option<Span>,
    is_reducible: bool,
    values: SecondaryMap<Value, Option<Value>>,
    slots: SecondaryMap<Slot, Option<Slot>>,
}

/// A copied block, and the indices of its edges that still name a block of the source: the first of
/// those being copied, or one that is not among them.
pub(crate) struct Border {
    pub block: Block,
    pub edges: Vec<usize>,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Function, cfg: &'a Cfg, call: Option<Span>) -> Copier<'a> {
        let values = SecondaryMap::with_capacity(source.values.len());
        Copier {
            source,
            cfg,
            call,
            is_reducible: cfg.is_reducible(),
            values,
            slots: SecondaryMap::new(),
        }
    }

    /// Copies what `args` leave reachable of `blocks`, which is in reverse postorder and is entered
    /// at its first block alone. That block's copy continues the folder's. Returns the copies that
    /// return or leave `blocks`.
    pub fn copy(&mut self, folder: &mut Folder, blocks: &[Block], args: &[Value]) -> Vec<Border> {
        let source = self.source;
        let head = blocks[0];
        let is_cold = folder.function[folder.block].cold;
        let mut copies: FxHashMap<Block, Option<Block>> =
            blocks[1..].iter().map(|&block| (block, None)).collect();
        let mut incoming = FxHashMap::<Value, Incoming>::default();
        let mut borders = Vec::new();
        for (&param, &arg) in source[head].params.iter().zip(args) {
            self.values[param] = Some(arg);
        }
        for &block in blocks {
            if block != head {
                let copy = copies.entry(block).or_default();
                // In an irreducible graph, the first edge to a block may come from a later one.
                if copy.is_none() && self.is_reducible {
                    continue;
                }
                folder.block =
                    *copy.get_or_insert_with(|| self.add_block(folder.function, block, is_cold));
                for (&param, &copy) in
                    source[block].params.iter().zip(&folder.function[folder.block].params)
                {
                    self.values[param] = Some(match incoming.get(&param) {
                        Some(&Incoming::Always(value)) if !is_cycle_entry(self.cfg, block) => value,
                        _ => copy,
                    });
                }
            }
            let mut terminator = self.copy_contents(folder, block);
            let mut leaving = Vec::new();
            for (index, edge) in terminator.edges_mut().iter_mut().enumerate() {
                let Some(copy) = copies.get_mut(&edge.block) else {
                    leaving.push(index);
                    continue;
                };
                for (&param, &arg) in source[edge.block].params.iter().zip(&edge.args) {
                    incoming.entry(param).or_default().meet(arg);
                }
                edge.block = *copy
                    .get_or_insert_with(|| self.add_block(folder.function, edge.block, is_cold));
            }
            if !leaving.is_empty() || matches!(terminator, Terminator::Return(_)) {
                borders.push(Border { block: folder.block, edges: leaving });
            }
            let data = &mut folder.function[folder.block];
            (data.terminator, data.span) = (terminator, self.place(source[block].span));
        }
        borders
    }

    fn add_block(&self, function: &mut Function, like: Block, is_cold: bool) -> Block {
        let block = function.add_block();
        let data = &self.source[like];
        for &param in &data.params {
            function.add_param(block, self.source.ty(param));
        }
        function[block].unroll = data.unroll;
        function[block].cold = data.cold || is_cold;
        block
    }

    fn copy_contents(&mut self, folder: &mut Folder, block: Block) -> Terminator {
        let source = self.source;
        for &inst in &source[block].insts {
            let old = &source[inst];
            let args: Args =
                old.args.iter().map(|&arg| self.look_up(folder.function, arg)).collect();
            let op = match old.op {
                Op::SlotAddress(slot) if self.call.is_some() => Op::SlotAddress(
                    *self.slots[slot]
                        .get_or_insert_with(|| folder.function.slots.push(source.slots[slot])),
                ),
                ref other => other.clone(),
            };
            folder.span = self.place(old.span);
            self.values[inst] = Some(folder.emit(op, old.ty, &args));
        }
        let mut terminator = source[block].terminator.clone();
        terminator.values_mut().for_each(|value| *value = self.look_up(folder.function, *value));
        folder.fold_terminator(terminator)
    }

    fn look_up(&self, function: &mut Function, value: Value) -> Value {
        match self.values[value] {
            Some(copy) => copy,
            None if self.call.is_none() => value,
            None => function.floating(self.source[value].op.clone(), self.source.ty(value)),
        }
    }

    fn place(&self, span: Span) -> Span {
        span.or(self.call.unwrap_or_default())
    }
}
