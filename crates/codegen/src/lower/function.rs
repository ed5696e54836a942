//! Blocks and the edges between them.

use manylane_ir::debug::as_stop;
use manylane_ir::{
    Block, Edge, FuncId, Function, Module, Op, PrimaryMap, SecondaryMap, Slot, Terminator, Value,
    cfg,
};

use super::Symbols;
use super::places::Places;
use super::repr::Reprs;
use super::selector::Selector;
use crate::llvm::Label;
use crate::registers::{Emitter, Parts, Reg};
use crate::{Error, Level};

/// LLVM's scalar evolution takes time quadratic in the length of a chain of integer operations.
const LONGEST_CHAIN: u8 = 128;

/// The state of one function's translation.
pub struct Lowering<'a, 'f> {
    pub e: &'f Emitter<'a>,
    pub symbols: &'f Symbols<'a>,
    pub function: &'f Function,
    pub reprs: Reprs,
    pub selector: Option<Box<dyn Selector>>,
    pub values: SecondaryMap<Value, Parts<'a>>,
    pub slots: PrimaryMap<Slot, Option<Reg<'a>>>,
    labels: SecondaryMap<Block, Option<Label<'a>>>,
    /// How many scalar operations in a row lead up to each value.
    chains: SecondaryMap<Value, u8>,
}

impl<'a, 'f> Lowering<'a, 'f> {
    pub fn run(
        e: &'f Emitter<'a>,
        module: &'f Module,
        symbols: &'f Symbols<'a>,
        id: FuncId,
        mut places: Option<Places<'a, '_>>,
    ) -> Result<(), Error> {
        let function = &module.functions[id];
        let order = cfg::reverse_postorder(function);
        let mut reprs = Reprs::new(e, function, &order);
        let selector = e.isa.selector(e, module, function, &mut reprs);
        if selector.is_none() {
            reprs.narrow_loads(function, &order);
        }
        let mut lowering = Lowering {
            e,
            symbols,
            function,
            reprs,
            selector,
            values: SecondaryMap::new(),
            slots: function.slots.values().map(|_| None).collect(),
            labels: SecondaryMap::new(),
            chains: SecondaryMap::new(),
        };
        order.iter().for_each(|&block| lowering.open(id, block));
        let crowded_latches = lowering.latches_of_crowded_loops();
        for &block in &order {
            e.llvm.switch_to(lowering.label(block));
            let mut barriers = match e.level {
                Level::Scalar => lowering.vectorization_barrier(block).into_iter().collect(),
                _ => lowering.scheduling_barriers(block),
            };
            places.iter_mut().for_each(Places::begin_block);
            for &value in &function[block].insts {
                if let (Some(places), inst) = (&mut places, &function[value]) {
                    if as_stop(&inst.op).is_some() {
                        let addresses = inst.args.iter().map(|&arg| lowering.passed(arg));
                        places.stop(e, inst, &addresses.collect::<Vec<_>>());
                        continue;
                    }
                    places.locate(inst.span, inst.op.is_pure());
                }
                lowering.values[value] = lowering.instruction(value)?;
                lowering.cut_long_chain(value);
                if barriers.pop_if(|barrier| *barrier == value).is_some() {
                    lowering.bar_scheduling_after(value);
                }
            }
            places.iter_mut().for_each(|places| places.locate(function[block].span, true));
            lowering.terminator(&function[block].terminator);
            if crowded_latches.contains(&block) {
                e.llvm.add_loop_hint(e.llvm.current_block(), "llvm.licm.disable");
            }
        }
        let insts = order.iter().flat_map(|&block| &function[block].insts);
        let size = insts.map(|&inst| lowering.values[inst].len().max(1)).sum();
        e.isa.finish_function(e, symbols.functions[id], size);
        Ok(())
    }

    pub fn unsupported(&self, op: &Op) -> Error {
        self.refusal(match op {
            Op::Print => "`printf`".to_owned(),
            Op::Image(_) => "the pixels of an image".to_owned(),
            _ => format!("the operation `{op}`"),
        })
    }

    pub fn refusal(&self, what: String) -> Error {
        let function = self.function.name.clone();
        let target = self.e.target.to_string();
        Error::Unsupported { function, what, target }
    }

    /// LLVM's analyses stop at a freeze, which costs no instruction.
    fn cut_long_chain(&mut self, value: Value) {
        let inst = &self.function[value];
        let [part] = &mut self.values[value][..] else { return };
        if !part.ty.is_int() || part.ty.is_vector() || part.val.is_constant() {
            return;
        }
        let length = 1 + inst.args.iter().map(|&arg| self.chains[arg]).max().unwrap_or(0);
        if length < LONGEST_CHAIN {
            self.chains[value] = length;
        } else {
            *part = part.like(self.e.llvm.freeze(part.val));
        }
    }

    fn label(&self, block: Block) -> Label<'a> {
        self.labels[block].expect("the block is reachable")
    }

    /// Makes a block and its parameters.
    fn open(&mut self, id: FuncId, block: Block) {
        let e = self.e;
        let declared = self.symbols.functions[id];
        let label = e.llvm.append_block(declared);
        self.labels[block] = Some(label);
        e.llvm.switch_to(label);
        for (index, &param) in self.function[block].params.iter().enumerate() {
            self.values[param] = if block == Function::ENTRY {
                self.received(param, e.held(declared.param(index), self.function.ty(param)))
            } else {
                let parts = self.own_repr(param).parts();
                parts.map(|ty| Reg::new(e.llvm.phi(e.ty(ty)), ty)).collect()
            };
        }
    }

    fn terminator(&self, terminator: &Terminator) {
        let llvm = self.e.llvm;
        let operand = terminator.operand().map(|value| self.passed(value));
        let targets: Vec<_> =
            terminator.edges().iter().map(|edge| self.edge(terminator, edge)).collect();
        match (terminator, operand) {
            (Terminator::Jump(_), _) => llvm.jump(targets[0]),
            (Terminator::Branch { edges, .. }, Some(condition)) => {
                let branch = llvm.branch(condition, targets[0], targets[1]);
                let cold = edges.each_ref().map(|edge| self.function[edge.block].cold);
                if cold[0] != cold[1] {
                    let weights = cold.map(|is_cold| if is_cold { 1 } else { 2000 });
                    llvm.add_metadata(branch, "prof", Some("branch_weights"), &weights);
                }
            }
            (Terminator::Switch { cases, .. }, Some(value)) => {
                llvm.switch(value, cases, &targets, targets[cases.len()]);
            }
            (Terminator::Return(_), result) => llvm.ret(result),
            _ => llvm.unreachable(),
        }
    }

    /// Passes an edge's arguments, and yields the block to jump to.
    fn edge(&self, terminator: &Terminator, edge: &Edge) -> Label<'a> {
        let llvm = self.e.llvm;
        let from = llvm.current_block();
        let target = self.label(edge.block);
        // A phi has one value for each predecessor, so edges that may share one get a block each.
        let may_share = match terminator.edges() {
            [_] => false,
            [a, b] => a.block == b.block,
            _ => true,
        };
        let detour = (may_share && !edge.args.is_empty()).then(|| llvm.insert_block());
        llvm.switch_to(detour.unwrap_or(from));
        for (&param, &arg) in self.function[edge.block].params.iter().zip(&edge.args) {
            let repr = self.own_repr(param);
            for (phi, part) in self.values[param].iter().zip(self.get(arg, repr)) {
                llvm.add_incoming(phi.val, part.val, llvm.current_block());
            }
        }
        if detour.is_some() {
            llvm.jump(target);
            llvm.switch_to(from);
        }
        detour.unwrap_or(target)
    }
}
