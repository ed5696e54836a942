//! Writes the parts of a function, and the loop that calls them.

use manylane_ir::cfg::{Cfg, shifted};
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, Edge, EntityRef, FuncId, Function, Inlining, Op,
    PrimaryMap, SecondaryMap, Slot, SlotData, Terminator, Type, Value,
};
use rustc_hash::FxHashMap;

use super::partition::{Partition, Scales};

/// An entry's number is `part << ENTRY_BITS | its index within the part`.
const ENTRY_BITS: i64 = 32;
/// The entry by which the function is left.
const EXIT: i64 = -1;
const POINTER: Type = Type::ptr(AddressSpace::Private);

/// Makes `function` call its parts, and returns them. Their ids will count from `first_part`.
pub fn replace_by_parts(
    function: &mut Function,
    partition: &Partition,
    first_part: FuncId,
    scales: Scales,
) -> Vec<Function> {
    let agreed = Convention::new(function, partition, scales);
    let parts = (0..partition.parts.len()).map(|part| Writer::part(&agreed, part)).collect();
    *function = agreed.caller(first_part);
    parts
}

/// Grows an area of memory by one piece, and returns the piece's offset.
fn reserve(area: &mut SlotData, SlotData { size, align }: SlotData) -> u32 {
    let offset = area.size.next_multiple_of(align);
    *area = SlotData { size: offset.saturating_add(size), align: area.align.max(align) };
    offset
}

fn reserve_cell(area: &mut SlotData, ty: Type, scales: Scales) -> u32 {
    let size = ty.stored().bytes(scales.address_bits);
    reserve(area, SlotData { size, align: size.next_power_of_two().min(scales.vector_bytes) })
}

/// What the parts and their caller agree on.
struct Convention<'a> {
    whole: &'a Function,
    partition: &'a Partition,
    scales: Scales,
    /// The blocks by which each part is entered.
    entries: Vec<Vec<Block>>,
    entry_numbers: SecondaryMap<Block, Option<i64>>,
    homes: SecondaryMap<Value, Option<Block>>,
    /// The graph whose start leads to every entry, and in which no edge joins two parts.
    apart: Cfg,
    /// Only cells lie here, so nothing else can point to them.
    cell_area: SlotData,
    cells: SecondaryMap<Value, Option<u32>>,
    result_cell: u32,
    slot_area: SlotData,
    slots: PrimaryMap<Slot, u32>,
}

impl<'a> Convention<'a> {
    fn new(whole: &'a Function, partition: &'a Partition, scales: Scales) -> Convention<'a> {
        let Partition { cfg, parts, part_of } = partition;
        let is_entry = |&block: &Block| {
            let is_foreign = |&from: &Block| part_of[from] != part_of[block];
            block == Function::ENTRY || cfg.predecessors(block).iter().any(is_foreign)
        };
        let entries_of = |blocks: &Vec<Block>| blocks.iter().copied().filter(is_entry).collect();
        let entries: Vec<Vec<Block>> = parts.iter().map(entries_of).collect();
        let mut entry_numbers = SecondaryMap::new();
        for (part, entries) in (0..).zip(&entries) {
            for (index, &entry) in (0..).zip(entries) {
                entry_numbers[entry] = Some(part << ENTRY_BITS | index);
            }
        }
        let [mut cell_area, mut slot_area] = [SlotData { size: 0, align: 1 }; 2];
        let within_part = |block: Block| {
            whole.successors(block).filter(move |&next| part_of[next] == part_of[block])
        };
        let mut agreed = Convention {
            apart: Cfg::rewired(whole, entries.concat().into_iter(), within_part),
            homes: manylane_analysis::homes(whole, cfg),
            cells: SecondaryMap::new(),
            result_cell: reserve_cell(&mut cell_area, whole.result, scales),
            slots: whole.slots.values().map(|&slot| reserve(&mut slot_area, slot)).collect(),
            whole,
            partition,
            scales,
            entries,
            entry_numbers,
            cell_area,
            slot_area,
        };
        for &block in &cfg.order {
            let is_entry = agreed.entry_numbers[block].is_some();
            let passed = whole[block].params.iter().copied().filter(|_| is_entry);
            let afar = whole.uses_in(block).filter(|&value| !agreed.is_at_hand(value, block));
            for value in afar.chain(passed).collect::<Vec<_>>() {
                if agreed.cells[value].is_none() && !is_made_anew(&whole[value].op) {
                    agreed.cells[value] =
                        Some(reserve_cell(&mut agreed.cell_area, whole.ty(value), scales));
                }
            }
        }
        agreed
    }

    /// Whether a value's definition has run in the same call of a part, whenever `block` runs.
    fn is_at_hand(&self, value: Value, block: Block) -> bool {
        self.homes[value].is_some_and(|home| self.apart.dominates(shifted(home), shifted(block)))
    }

    fn cell(&self, b: &mut Builder, cells: Value, value: Value) -> Value {
        b.ptr_add_imm(cells, self.cells[value].expect("it crosses between parts").into())
    }

    fn caller(&self, first_part: FuncId) -> Function {
        let whole = self.whole;
        let mut caller = whole.with_same_params(whole.result);
        // What the parts reach through these, LLVM could not trace back to them.
        caller.pointer_facts.clear();
        (caller.exported, caller.inlining) = (whole.exported, whole.inlining);
        let [next, done] = caller.add_blocks();
        let entry = caller.add_param(next, Type::I64);
        let mut b = Builder::new(&mut caller, Function::ENTRY);
        let [cells, slots] =
            [self.cell_area, self.slot_area].map(|area| b.add_slot(area.size, area.align));
        for (index, &param) in whole.params().iter().enumerate() {
            let cell = self.cell(&mut b, cells, param);
            let own = b.function.params()[index];
            b.store_any(cell, own, self.scales.address_bits);
        }
        let first = b.int(Type::I64, 0);
        b.jump(next, &[first]);

        let mut edges = Vec::new();
        for part in 0..self.entries.len() {
            b.block = b.function.add_block();
            let id = FuncId::new(first_part.index() + part);
            let onward = b.emit(Op::Call(id), Type::I64, &[cells, slots, entry]);
            b.jump(next, &[onward]);
            edges.push(b.block.into());
        }
        edges.push(done.into());
        b.block = next;
        let part = b.binary_imm(BinaryOp::Lshr, entry, ENTRY_BITS);
        b.terminate(choice(part, edges));

        b.block = done;
        let result = (whole.result != Type::VOID).then(|| {
            let cell = b.ptr_add_imm(cells, self.result_cell.into());
            b.load_any(whole.result, cell, self.scales.address_bits)
        });
        b.ret(result);
        caller
    }
}

/// Whether a value is cheaper to make again than to keep.
fn is_made_anew(op: &Op) -> bool {
    op.is_floating() || matches!(op, Op::SlotAddress(_) | Op::GlobalAddress(_))
}

/// Takes the edge with this number, or else the last.
fn choice(value: Value, edges: Vec<Edge>) -> Terminator {
    Terminator::Switch { value, cases: (0..edges.len() as u64 - 1).collect(), edges }
}

/// The state of one part's copy.
struct Writer<'a> {
    agreed: &'a Convention<'a>,
    b: Builder<'a>,
    cells: Value,
    slots: Value,
    names: FxHashMap<Value, Value>,
    /// What the current block has loaded or made anew.
    fetched: FxHashMap<Value, Value>,
    /// The copy of each block of this part, and the way out to each of another.
    blocks: FxHashMap<Block, Block>,
}

impl Writer<'_> {
    fn part(agreed: &Convention, part: usize) -> Function {
        let name = format!("{}.part{part}", agreed.whole.name);
        let mut function = Function::new(name, &[POINTER, POINTER, Type::I64], Type::I64);
        (function.span, function.inlining) = (agreed.whole.span, Inlining::Never);
        let [cells, slots, entry] = function.params().try_into().expect("there are three");
        function.pointer_facts[cells].distinct = true;

        let b = Builder::new(&mut function, Function::ENTRY);
        let mut writer = Writer {
            agreed,
            b,
            cells,
            slots,
            names: FxHashMap::default(),
            fetched: FxHashMap::default(),
            blocks: FxHashMap::default(),
        };
        for &block in &agreed.partition.parts[part] {
            let params = writer.open(block);
            writer.names.extend(agreed.whole[block].params.iter().copied().zip(params));
        }
        let ways_in = agreed.entries[part].iter().map(|&entry| writer.way_in(entry)).collect();
        writer.b.block = Function::ENTRY;
        let index = writer.b.resize(entry, Type::I32, false);
        writer.b.terminate(choice(index, ways_in));
        agreed.partition.parts[part].iter().for_each(|&block| writer.copy(block));
        function
    }

    /// Goes on in a new block that stands for `block`, and returns its parameters.
    fn open(&mut self, block: Block) -> Args {
        let whole = self.agreed.whole;
        let own = self.b.function.add_block();
        self.blocks.insert(block, own);
        (self.b.block, self.b.function[own].cold) = (own, whole[block].cold);
        whole[block].params.iter().map(|&p| self.b.function.add_param(own, whole.ty(p))).collect()
    }

    fn way_in(&mut self, entry: Block) -> Edge {
        self.b.block = self.b.function.add_block();
        let params = &self.agreed.whole[entry].params;
        let args: Args = params.iter().map(|&param| self.load(param)).collect();
        self.b.jump(self.blocks[&entry], &args);
        self.b.block.into()
    }

    fn way_to(&mut self, block: Block) -> Block {
        if !self.blocks.contains_key(&block) {
            let from = self.b.block;
            for (own, &param) in self.open(block).into_iter().zip(&self.agreed.whole[block].params)
            {
                self.keep(param, own);
            }
            self.leave(self.agreed.entry_numbers[block].expect("another part leads to it"));
            self.b.block = from;
        }
        self.blocks[&block]
    }

    fn leave(&mut self, entry: i64) {
        let entry = self.b.int(Type::I64, entry);
        self.b.ret(Some(entry));
    }

    fn copy(&mut self, block: Block) {
        let whole = self.agreed.whole;
        self.b.block = self.blocks[&block];
        self.fetched.clear();
        whole[block].params.iter().for_each(|param| self.keep(*param, self.names[param]));
        for &inst in &whole[block].insts {
            let args: Args = whole[inst].args.iter().map(|&arg| self.name(arg, block)).collect();
            let copy = self.make(inst, &args);
            self.names.insert(inst, copy);
            self.keep(inst, copy);
        }
        let mut terminator = whole[block].terminator.clone();
        terminator.values_mut().for_each(|value| *value = self.name(*value, block));
        terminator.edges_mut().iter_mut().for_each(|edge| edge.block = self.way_to(edge.block));
        let Terminator::Return(result) = terminator else { return self.b.terminate(terminator) };
        if let Some(result) = result {
            let cell = self.b.ptr_add_imm(self.cells, self.agreed.result_cell.into());
            self.b.store_any(cell, result, self.agreed.scales.address_bits);
        }
        self.leave(EXIT);
    }

    fn make(&mut self, value: Value, args: &[Value]) -> Value {
        let inst = &self.agreed.whole[value];
        self.b.span = inst.span;
        match inst.op {
            Op::SlotAddress(slot) => self.b.ptr_add_imm(self.slots, self.agreed.slots[slot].into()),
            ref op => self.b.emit(op.clone(), inst.ty, args),
        }
    }

    /// What stands for a value where `block` uses it.
    fn name(&mut self, value: Value, block: Block) -> Value {
        if self.agreed.is_at_hand(value, block) {
            return self.names[&value];
        }
        if let Some(&fetched) = self.fetched.get(&value) {
            return fetched;
        }
        let is_made = is_made_anew(&self.agreed.whole[value].op);
        let fetched = if is_made { self.make(value, &[]) } else { self.load(value) };
        self.fetched.insert(value, fetched);
        fetched
    }

    fn load(&mut self, value: Value) -> Value {
        let cell = self.agreed.cell(&mut self.b, self.cells, value);
        self.b.load_any(self.agreed.whole.ty(value), cell, self.agreed.scales.address_bits)
    }

    /// Stores the copy of a value, if it has a cell.
    fn keep(&mut self, value: Value, copy: Value) {
        if self.agreed.cells[value].is_some() {
            let cell = self.agreed.cell(&mut self.b, self.cells, value);
            self.b.store_any(cell, copy, self.agreed.scales.address_bits);
        }
    }
}
