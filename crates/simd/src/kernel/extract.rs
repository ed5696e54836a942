//! Copies one region out of a kernel, with the fetching and saving of what crosses its borders.

use manylane_analysis::Provenance;
use manylane_ir::cfg::reverse_postorder_from;
use manylane_ir::passes::Runner;
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, Function, Op, Query, Slot, SlotData, Span,
    Terminator, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{Cut, NEXT, Region, Storage};
use crate::gang::Setting;

/// A kernel whose cuts are known.
pub struct CutKernel<'a> {
    pub kernel: &'a Function,
    pub cuts: &'a [Cut],
    /// For the block of each cut, the number of the region after it.
    pub numbers: FxHashMap<Block, usize>,
    pub storage: &'a FxHashMap<Value, Storage>,
    pub provenance: Provenance,
    /// Which parameter points to the saved area.
    pub saved: usize,
    pub alive: Option<u64>,
    pub setting: &'a Setting<'a>,
}

impl CutKernel<'_> {
    /// The region after a cut, or the first.
    pub fn extract(&self, start: Option<&Cut>) -> Region {
        let kernel = self.kernel;
        let first = start.map_or(Function::ENTRY, |cut| cut.after);
        let order = reverse_postorder_from(kernel, first, |b| self.numbers.contains_key(&b));
        let mut successors: Vec<_> =
            order.iter().filter_map(|b| self.numbers.get(b).copied()).collect();
        let goes_on = !successors.is_empty();
        let returns = order.iter().any(|&block| kernel[block].terminator.edges().is_empty());
        successors.extend((returns || !goes_on || self.alive.is_some()).then_some(0));

        let mut function = kernel.with_same_params(Type::VOID);
        let inner = order.iter().filter(|block| !self.numbers.contains_key(block));
        let mut copier = Copier {
            source: self,
            defined: inner
                .flat_map(|&b| kernel[b].params.iter().chain(&kernel[b].insts))
                .copied()
                .collect(),
            names: kernel.params().iter().copied().zip(function.params().iter().copied()).collect(),
            b: Builder::new(&mut function, Function::ENTRY),
            slots: FxHashMap::default(),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        let operands = |&block: &Block| kernel.uses_in(block);
        start.inspect(|cut| copier.fetch(cut, &order.iter().flat_map(operands).collect()));
        let blocks: FxHashMap<_, _> =
            order.iter().map(|&block| (block, copier.declare(block))).collect();
        copier.b.jump(blocks[&order[0]], &[]);
        for &block in &order {
            copier.b.block = blocks[&block];
            match self.numbers.get(&block) {
                Some(&next) => {
                    copier.save(&self.cuts[next - 1], (successors.len() > 1).then_some(next))
                }
                None => copier.copy(block, &blocks, goes_on),
            }
        }
        let Copier { inputs, outputs, .. } = copier;
        let outputs = outputs.into_iter().map(|(variable, _)| variable).collect();
        Runner::within(&function.name, self.setting).inspect("extract region", &function);
        self.setting.promote_slots(&mut function);
        Region {
            function,
            inputs,
            outputs,
            successors,
            collective: start.and_then(|cut| cut.collective),
        }
    }
}

struct Copier<'a> {
    source: &'a CutKernel<'a>,
    b: Builder<'a>,
    /// The kernel's values that the region defines.
    defined: FxHashSet<Value>,
    names: FxHashMap<Value, Value>,
    /// In a loop with a barrier, one region may both fetch a value and define it for the next
    /// iteration. A slot then holds whichever came last.
    slots: FxHashMap<Value, Slot>,
    inputs: Vec<usize>,
    /// Variables, each with the parameter that points to it.
    outputs: Vec<(usize, Value)>,
}

impl Copier<'_> {
    fn fetch(&mut self, cut: &Cut, used: &FxHashSet<Value>) {
        let source = self.source;
        if let Some(alive) = source.alive {
            let address = self.element(alive, Type::BOOL);
            let is_alive =
                self.b.load_any(Type::BOOL, address, source.setting.target.address_bits());
            let [run, idle] = self.b.function.add_blocks();
            self.b.function[idle].terminator = Terminator::Return(None);
            self.b.branch(is_alive, run, idle);
            self.b.block = run;
        }
        for &value in &cut.live {
            let ty = source.kernel.ty(value);
            let is_defined = self.defined.contains(&value);
            if !is_defined && !used.contains(&value) {
                continue;
            }
            if is_defined {
                let size = ty.stored().bytes(source.setting.module.address_bits);
                self.slots.insert(value, self.b.function.slots.push(SlotData { size, align: 8 }));
            }
            let copy = match source.storage[&value] {
                Storage::Array(offset) => {
                    let address = self.element(offset, ty);
                    self.b.load_any(ty, address, source.setting.target.address_bits())
                }
                Storage::Variable(variable) => {
                    self.inputs.push(variable);
                    let param = self.b.function.add_param(Function::ENTRY, ty);
                    self.b.function.pointer_facts[param].near = source.provenance.is_near(value);
                    param
                }
            };
            self.define(value, copy);
        }
    }

    fn declare(&mut self, block: Block) -> Block {
        let kernel = self.source.kernel;
        let copy = self.b.function.add_block();
        let data = &mut self.b.function[copy];
        (data.cold, data.unroll) = (kernel[block].cold, kernel[block].unroll);
        for &param in kernel[block].params.iter().filter(|_| block != Function::ENTRY) {
            self.b.function.add_param(copy, kernel.ty(param));
        }
        copy
    }

    /// With `others_go_on`, a work-item that returns here may leave others to run further regions.
    fn copy(&mut self, block: Block, blocks: &FxHashMap<Block, Block>, others_go_on: bool) {
        let kernel = self.source.kernel;
        for (&param, copy) in
            kernel[block].params.iter().zip(self.b.function[self.b.block].params.clone())
        {
            self.define(param, copy);
        }
        for &value in &kernel[block].insts {
            let inst = &kernel[value];
            let args: Args = inst.args.iter().map(|&arg| self.name(arg)).collect();
            self.b.span = inst.span;
            let copy = self.b.emit(inst.op.clone(), inst.ty, &args);
            self.define(value, copy);
        }
        self.b.span = Span::NONE;
        let mut terminator = kernel[block].terminator.clone();
        terminator.values_mut().for_each(|value| *value = self.name(*value));
        terminator.edges_mut().iter_mut().for_each(|edge| edge.block = blocks[&edge.block]);
        if let (Terminator::Return(_), Some(alive), true) =
            (&terminator, self.source.alive, others_go_on)
        {
            let no = self.b.int(Type::BOOL, 0);
            self.put(Storage::Array(alive), no);
        }
        self.b.span = kernel[block].span;
        self.b.terminate(terminator);
        self.b.span = Span::NONE;
    }

    /// Stores what the region has changed, and `next` if the group cannot know it otherwise.
    fn save(&mut self, cut: &Cut, next: Option<usize>) {
        let source = self.source;
        for &value in &cut.live {
            if self.defined.contains(&value) {
                let copy = self.name(value);
                self.put(source.storage[&value], copy);
            }
        }
        if let Some(collective) = cut.collective {
            let args = &source.kernel[cut.inst].args;
            let storage = Storage::Array(collective.operand);
            let is_in_place = source.storage.get(&args[0]) == Some(&storage)
                && (!self.defined.contains(&args[0]) || cut.live.contains(&args[0]));
            let id = collective.id.map(|id| (Storage::Variable(id), args[1]));
            for (storage, value) in
                (!is_in_place).then_some((storage, args[0])).into_iter().chain(id)
            {
                let copy = self.name(value);
                self.put(storage, copy);
            }
        }
        if let Some(next) = next {
            let next = self.b.int(Type::I32, next as i64);
            self.put(Storage::Variable(NEXT), next);
        }
        self.b.ret(None);
    }

    fn define(&mut self, value: Value, copy: Value) {
        match self.slots.get(&value) {
            Some(&slot) => {
                let address = self.b.slot_address(slot);
                self.b.store_any(address, copy, self.source.setting.target.address_bits());
            }
            None => _ = self.names.insert(value, copy),
        }
    }

    fn name(&mut self, value: Value) -> Value {
        let inst = &self.source.kernel[value];
        match self.slots.get(&value) {
            _ if inst.op.is_floating() => self.b.function.floating(inst.op.clone(), inst.ty),
            Some(&slot) => {
                let address = self.b.slot_address(slot);
                self.b.load_any(inst.ty, address, self.source.setting.target.address_bits())
            }
            None => self.names[&value],
        }
    }

    fn put(&mut self, storage: Storage, value: Value) {
        let address = match storage {
            Storage::Array(offset) => self.element(offset, self.b.ty(value)),
            Storage::Variable(variable) => self.output(variable),
        };
        self.b.store_any(address, value, self.source.setting.target.address_bits());
    }

    fn output(&mut self, variable: usize) -> Value {
        if let Some(&(_, address)) = self.outputs.iter().find(|&&(own, _)| own == variable) {
            return address;
        }
        let address = self.b.function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Private));
        self.b.function.pointer_facts[address].distinct = true;
        self.outputs.push((variable, address));
        address
    }

    /// The address of this work-item's element of an array.
    fn element(&mut self, array: u64, ty: Type) -> Value {
        let b = &mut self.b;
        let item = b.emit(Op::Query(Query::Lane, 2), Type::I32, &[]);
        let bytes = ty.stored().bytes(self.source.setting.module.address_bits);
        let offset = b.binary_imm(BinaryOp::Mul, item, bytes.into());
        let element = b.ptr_add(b.function.params()[self.source.saved], offset);
        b.ptr_add_imm(element, array as i64)
    }
}
