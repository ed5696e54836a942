//! Writes the parts of a function, and the loop that calls them.

use std::sync::Arc;

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, Edge, EntityRef, FuncId, Function, Inlining, Op,
    PrimaryMap, SecondaryMap, Slot, SlotData, Terminator, Type, Value,
};
use manylane_target::Target;
use rustc_hash::FxHashMap;

use super::partition::Partition;
use crate::edit::{load_any, store_any, stored_type, with_params_of};

/// A door's number is that of its part above this many bits, and its own within the part below.
const DOOR_BITS: i64 = 32;
/// The door by which the function is left.
const EXIT: i64 = -1;
const POINTER: Type = Type::ptr(AddressSpace::Private);

/// Makes `function` call its parts, and returns them. Their ids will count from `first_part`.
pub fn replace_by_parts(
    function: &mut Function,
    partition: &Partition,
    first_part: FuncId,
    target: &Target,
) -> Vec<Function> {
    let plan = Plan::new(function, partition, target);
    let parts = (0..partition.parts.len()).map(|part| Writer::part(&plan, part)).collect();
    *function = plan.caller(first_part);
    parts
}

/// Memory that is handed out piece by piece.
struct Area(SlotData);

impl Area {
    const EMPTY: Area = Area(SlotData { size: 0, align: 1 });

    fn take(&mut self, SlotData { size, align }: SlotData) -> u32 {
        let offset = self.0.size.next_multiple_of(align);
        self.0 = SlotData { size: offset.saturating_add(size), align: self.0.align.max(align) };
        offset
    }

    fn take_cell(&mut self, ty: Type, target: &Target) -> u32 {
        let size = stored_type(ty).bytes(target.address_bits());
        self.take(SlotData { size, align: size.next_power_of_two().min(target.vector_bytes()) })
    }
}

/// What the parts and their caller agree on.
struct Plan<'a> {
    whole: &'a Function,
    partition: &'a Partition,
    target: &'a Target,
    /// The blocks by which each part is entered.
    doors: Vec<Vec<Block>>,
    door_numbers: SecondaryMap<Block, Option<i64>>,
    homes: SecondaryMap<Value, Option<Block>>,
    /// The graph in which each door is entered from the start, and no edge joins two parts.
    apart: Arc<Cfg>,
    /// Only cells lie here, so nothing else can point to them.
    cell_area: Area,
    cells: SecondaryMap<Value, Option<u32>>,
    result_cell: u32,
    slot_area: Area,
    slots: PrimaryMap<Slot, u32>,
}

impl<'a> Plan<'a> {
    fn new(whole: &'a Function, partition: &'a Partition, target: &'a Target) -> Plan<'a> {
        let Partition { cfg, parts, part_of } = partition;
        let is_door = |&block: &Block| {
            let is_foreign = |&from: &Block| part_of[from] != part_of[block];
            block == Function::ENTRY || cfg.predecessors(block).iter().any(is_foreign)
        };
        let doors_of = |blocks: &Vec<Block>| blocks.iter().copied().filter(is_door).collect();
        let doors: Vec<Vec<Block>> = parts.iter().map(doors_of).collect();
        let mut door_numbers = SecondaryMap::new();
        for (part, doors) in (0..).zip(&doors) {
            for (index, &door) in (0..).zip(doors) {
                door_numbers[door] = Some(part << DOOR_BITS | index);
            }
        }
        let (mut cell_area, mut slot_area) = (Area::EMPTY, Area::EMPTY);
        let mut plan = Plan {
            apart: apart(whole, partition, &doors.concat()),
            homes: manylane_analysis::homes(whole, cfg),
            cells: SecondaryMap::new(),
            result_cell: cell_area.take_cell(whole.result, target),
            slots: whole.slots.values().map(|&slot| slot_area.take(slot)).collect(),
            whole,
            partition,
            target,
            doors,
            door_numbers,
            cell_area,
            slot_area,
        };
        for &block in &cfg.order {
            let data = &whole[block];
            let operands = data.insts.iter().flat_map(|&inst| whole[inst].args.iter().copied());
            let passed = data.params.iter().copied().filter(|_| plan.door_numbers[block].is_some());
            let uses = operands.chain(data.terminator.values());
            let afar = uses.filter(|&value| !plan.is_at_hand(value, block));
            for value in afar.chain(passed).collect::<Vec<_>>() {
                if plan.cells[value].is_none() && !is_made_anew(&whole[value].op) {
                    plan.cells[value] = Some(plan.cell_area.take_cell(whole.ty(value), target));
                }
            }
        }
        plan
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
        let mut caller = with_params_of(whole, whole.result);
        // What the parts reach through these, LLVM could not trace back to them.
        caller.pointer_facts.clear();
        (caller.exported, caller.inlining) = (whole.exported, whole.inlining);
        let [next, done] = caller.add_blocks();
        let door = caller.add_param(next, Type::I64);
        let mut b = Builder::new(&mut caller, Function::ENTRY);
        let [cells, slots] = [&self.cell_area, &self.slot_area].map(|area| {
            let slot = b.function.slots.push(area.0);
            b.slot_address(slot)
        });
        for (index, &param) in whole.params().iter().enumerate() {
            let (cell, own) = (self.cell(&mut b, cells, param), b.function.params()[index]);
            store_any(&mut b, cell, own, self.target);
        }
        let first = b.int(Type::I64, 0);
        b.jump(next, &[first]);

        let mut edges = Vec::new();
        for part in 0..self.doors.len() {
            b.block = b.function.add_block();
            let id = FuncId::new(first_part.index() + part);
            let onward = b.emit(Op::Call(id), Type::I64, &[cells, slots, door]);
            b.jump(next, &[onward]);
            edges.push(b.block.into());
        }
        edges.push(done.into());
        b.block = next;
        let part = b.binary_imm(BinaryOp::Lshr, door, DOOR_BITS);
        b.terminate(choice(part, edges));

        b.block = done;
        let result = (whole.result != Type::VOID).then(|| {
            let cell = b.ptr_add_imm(cells, self.result_cell.into());
            load_any(&mut b, whole.result, cell, self.target)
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

/// A block's counterpart in [`Plan::apart`], which has an entry of its own.
fn shifted(block: Block) -> Block {
    Block::new(block.index() + 1)
}

fn apart(whole: &Function, partition: &Partition, doors: &[Block]) -> Arc<Cfg> {
    let mut graph = Function::new("", &[], Type::VOID);
    let value = graph.undef(Type::I32);
    let fan_out = |targets: &mut dyn Iterator<Item = Block>| Terminator::Switch {
        value,
        cases: Vec::new(),
        edges: targets.map(|block| shifted(block).into()).collect(),
    };
    graph[Function::ENTRY].terminator = fan_out(&mut doors.iter().copied());
    for block in whole.blocks.keys() {
        let is_within = |&next: &Block| partition.part_of[next] == partition.part_of[block];
        let own = graph.add_block();
        graph[own].terminator = fan_out(&mut whole.successors(block).filter(is_within));
    }
    Cfg::of(&graph)
}

/// The state of one part's copy.
struct Writer<'a> {
    plan: &'a Plan<'a>,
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
    fn part(plan: &Plan, part: usize) -> Function {
        let name = format!("{}.part{part}", plan.whole.name);
        let mut function = Function::new(name, &[POINTER, POINTER, Type::I64], Type::I64);
        (function.span, function.inlining) = (plan.whole.span, Inlining::Never);
        let [cells, slots, door] = function.params().try_into().expect("there are three");
        function.pointer_facts[cells].distinct = true;
        let (names, fetched, blocks) = Default::default();
        let b = Builder::new(&mut function, Function::ENTRY);
        let mut writer = Writer { plan, b, cells, slots, names, fetched, blocks };
        for &block in &plan.partition.parts[part] {
            let params = writer.open(block);
            writer.names.extend(plan.whole[block].params.iter().copied().zip(params));
        }
        let ways_in = plan.doors[part].iter().map(|&door| writer.way_in(door)).collect();
        writer.b.block = Function::ENTRY;
        let index = writer.b.resize(door, Type::I32, false);
        writer.b.terminate(choice(index, ways_in));
        plan.partition.parts[part].iter().for_each(|&block| writer.copy(block));
        function
    }

    /// Goes on in a new block that stands for `block`, and returns its parameters.
    fn open(&mut self, block: Block) -> Args {
        let (whole, own) = (self.plan.whole, self.b.function.add_block());
        self.blocks.insert(block, own);
        (self.b.block, self.b.function[own].cold) = (own, whole[block].cold);
        whole[block].params.iter().map(|&p| self.b.function.add_param(own, whole.ty(p))).collect()
    }

    fn way_in(&mut self, door: Block) -> Edge {
        self.b.block = self.b.function.add_block();
        let params = &self.plan.whole[door].params;
        let args: Args = params.iter().map(|&param| self.load(param)).collect();
        self.b.jump(self.blocks[&door], &args);
        self.b.block.into()
    }

    fn way_to(&mut self, block: Block) -> Block {
        if !self.blocks.contains_key(&block) {
            let from = self.b.block;
            for (own, &param) in self.open(block).into_iter().zip(&self.plan.whole[block].params) {
                self.keep(param, own);
            }
            self.leave(self.plan.door_numbers[block].expect("another part leads to it"));
            self.b.block = from;
        }
        self.blocks[&block]
    }

    fn leave(&mut self, door: i64) {
        let door = self.b.int(Type::I64, door);
        self.b.ret(Some(door));
    }

    fn copy(&mut self, block: Block) {
        let whole = self.plan.whole;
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
            let cell = self.b.ptr_add_imm(self.cells, self.plan.result_cell.into());
            store_any(&mut self.b, cell, result, self.plan.target);
        }
        self.leave(EXIT);
    }

    fn make(&mut self, value: Value, args: &[Value]) -> Value {
        let inst = &self.plan.whole[value];
        self.b.span = inst.span;
        match inst.op {
            Op::SlotAddress(slot) => self.b.ptr_add_imm(self.slots, self.plan.slots[slot].into()),
            ref op => self.b.emit(op.clone(), inst.ty, args),
        }
    }

    /// What stands for a value where `block` uses it.
    fn name(&mut self, value: Value, block: Block) -> Value {
        if self.plan.is_at_hand(value, block) {
            return self.names[&value];
        }
        if let Some(&fetched) = self.fetched.get(&value) {
            return fetched;
        }
        let is_made = is_made_anew(&self.plan.whole[value].op);
        let fetched = if is_made { self.make(value, &[]) } else { self.load(value) };
        self.fetched.insert(value, fetched);
        fetched
    }

    fn load(&mut self, value: Value) -> Value {
        let cell = self.plan.cell(&mut self.b, self.cells, value);
        load_any(&mut self.b, self.plan.whole.ty(value), cell, self.plan.target)
    }

    /// Stores the copy of a value, if it has a cell.
    fn keep(&mut self, value: Value, copy: Value) {
        if self.plan.cells[value].is_some() {
            let cell = self.plan.cell(&mut self.b, self.cells, value);
            store_any(&mut self.b, cell, copy, self.plan.target);
        }
    }
}
