//! Cuts a kernel at its work-group barriers and collectives.
//!
//! A region is all that a work-item can reach from the start, or from one cut, without passing
//! another. The whole group runs a region before any of it goes on to the next.

use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    AddressSpace, BinaryOp, Block, Builder, Collective, Function, Op, PointerFacts, Query, Scope,
    SlotData, Terminator, Type, Value,
};
use rustc_hash::FxHashMap;

use super::crossing;
use super::frame::Frame;
use crate::analysis::{Divergence, Order, Origins, View};
use crate::edit::{load_any, split_block, store_any, stored_type};
use crate::gang::Setting;
use crate::{Error, Gang, prepare};

/// Regions may overlap, so that all together can be far larger than the kernel.
const MOST_INSTRUCTIONS: usize = 4_000_000;

/// Room after each array, so that whole vectors may be read at its end. It also keeps the arrays
/// from falling into the same sets of the cache.
const ARRAY_PADDING: u64 = 256 + 64;

/// The variable that holds the number of the next region. It is 0 when the group has finished.
pub const NEXT: usize = 0;

/// Where a value is while no region runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// A variable of the group, by its number.
    Variable(usize),
    /// An element for each work-item, at this offset in the saved area.
    Array(u64),
}

/// What the group does at a cut.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub kind: Collective,
    pub ty: Type,
    /// The offset of the operand's array.
    pub operand: u64,
    /// For a broadcast, the variable that holds the id.
    pub id: Option<usize>,
    pub result: Home,
}

pub struct Region {
    /// Takes the kernel's parameters, then the inputs, then the addresses of the outputs.
    pub function: Function,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The regions that may come next, with 0 for the end.
    pub successors: Vec<usize>,
    /// Comes before the region.
    pub exchange: Option<Exchange>,
}

pub struct Regions {
    pub all: Vec<Region>,
    pub variables: Vec<Type>,
    /// Which parameter points to the saved area.
    pub saved: usize,
    /// The array of those who have not returned, if some may return before a barrier.
    pub alive: Option<u64>,
}

pub fn is_cut(op: &Op) -> bool {
    matches!(op, Op::Barrier(Scope::WorkGroup) | Op::Collective(_, Scope::WorkGroup))
}

/// The most work-items in a group.
pub fn capacity(setting: &Setting) -> u32 {
    setting.facts.local_size.map_or(MAX_GROUP_SIZE, |size| size.iter().product())
}

/// A barrier or collective, alone in its block.
struct Cut {
    block: Block,
    inst: Value,
    /// Where the next region starts.
    after: Block,
    live: Vec<Value>,
    exchange: Option<Exchange>,
}

/// Adds the saved area to the kernel's parameters, and returns its regions.
pub fn cut(kernel: &mut Function, frame: &mut Frame, setting: &Setting) -> Result<Regions, Error> {
    if kernel.instructions().any(|inst| is_cut(&kernel[inst].op)) {
        prepare::normalize(kernel);
    }
    let mut cuts = isolate_cuts(kernel);
    let mut homes = Homes {
        capacity: capacity(setting),
        address_bits: setting.module.address_bits,
        variables: vec![Type::I32],
        ..Homes::default()
    };
    let (origins, mut alive) = (Origins::new(kernel), None);
    if !cuts.is_empty() {
        let order = Order::new(kernel);
        let rules = setting.rules(Gang { lanes: 2, rows: 1 }, View::Group, &origins);
        let shapes = Divergence::new(kernel, &order, rules);
        alive = cuts.iter().any(|cut| !shapes.is_full(cut.block)).then(|| homes.array(Type::BOOL));
        let starts: Vec<Block> = cuts.iter().map(|cut| cut.after).collect();
        let crossing = crossing::live_at(kernel, &starts);
        crossing::recompute(kernel, &crossing, &shapes);
        for (cut, live) in cuts.iter_mut().zip(crossing::live_at(kernel, &starts)) {
            live.iter().for_each(|&value| _ = homes.of(kernel, value, &shapes));
            cut.live = live;
        }
        cuts.iter_mut().for_each(|cut| cut.exchange = homes.exchange(kernel, cut, &shapes));
    }
    // A pointer that comes back from its home would seem to be another object's.
    if homes.by_value.keys().any(|&value| kernel.ty(value).is_ptr()) {
        kernel.pointer_facts.values_mut().for_each(|facts| facts.distinct = false);
    }
    let saved = kernel.params().len();
    let area = frame.add_area(kernel, AddressSpace::Private, homes.bytes, 1);

    let cutter = Cutter { kernel, cuts: &cuts, homes: &homes, origins, area, alive, setting };
    let (mut all, mut size) = (Vec::new(), 0);
    for start in std::iter::once(None).chain(cuts.iter().map(Some)) {
        let region = cutter.region(start);
        size += region.function.instructions().count();
        if size > MOST_INSTRUCTIONS {
            return Err(Error::TooManyBarriers(MOST_INSTRUCTIONS));
        }
        all.push(region);
    }
    Ok(Regions { all, variables: homes.variables, saved, alive })
}

fn isolate_cuts(kernel: &mut Function) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for mut rest in reverse_postorder(kernel) {
        while let Some(index) = kernel[rest].insts.iter().position(|&i| is_cut(&kernel[i].op)) {
            let block = split_block(kernel, rest, index);
            rest = split_block(kernel, block, 1);
            let inst = kernel[block].insts[0];
            cuts.push(Cut { block, inst, after: rest, live: Vec::new(), exchange: None });
        }
    }
    cuts
}

#[derive(Default)]
struct Homes {
    capacity: u32,
    address_bits: u32,
    by_value: FxHashMap<Value, Home>,
    variables: Vec<Type>,
    bytes: u64,
}

impl Homes {
    fn array(&mut self, ty: Type) -> u64 {
        let bytes = u64::from(self.capacity) * u64::from(stored_type(ty).bytes(self.address_bits));
        let end = self.bytes + bytes.next_multiple_of(64) + ARRAY_PADDING;
        std::mem::replace(&mut self.bytes, end)
    }

    fn variable(&mut self, ty: Type) -> usize {
        self.variables.push(ty);
        self.variables.len() - 1
    }

    fn of(&mut self, kernel: &Function, value: Value, shapes: &Divergence) -> Home {
        if let Some(&home) = self.by_value.get(&value) {
            return home;
        }
        let home = match shapes.shape(value).is_uniform() {
            true => Home::Variable(self.variable(kernel.ty(value))),
            false => Home::Array(self.array(kernel.ty(value))),
        };
        self.by_value.insert(value, home);
        home
    }

    fn exchange(&mut self, kernel: &Function, cut: &Cut, shapes: &Divergence) -> Option<Exchange> {
        let inst = &kernel[cut.inst];
        let Op::Collective(kind, _) = inst.op else { return None };
        let operand = match self.by_value.get(&inst.args[0]) {
            Some(&Home::Array(own)) => own,
            _ => self.array(inst.ty),
        };
        let id = (kind == Collective::Broadcast).then(|| self.variable(Type::I32));
        Some(Exchange { kind, ty: inst.ty, operand, id, result: self.of(kernel, cut.inst, shapes) })
    }
}

struct Cutter<'a> {
    kernel: &'a Function,
    cuts: &'a [Cut],
    homes: &'a Homes,
    origins: Origins,
    area: Value,
    alive: Option<u64>,
    setting: &'a Setting<'a>,
}

impl Cutter<'_> {
    /// The region after a cut, or the first.
    fn region(&self, start: Option<&Cut>) -> Region {
        let mut function = self.kernel.clone();
        for cut in self.cuts {
            function[cut.block].insts.clear();
            function[cut.block].terminator = Terminator::Return(None);
        }
        let mut region = Region {
            function,
            inputs: Vec::new(),
            outputs: Vec::new(),
            successors: Vec::new(),
            exchange: start.and_then(|cut| cut.exchange),
        };
        let restored = start.map(|cut| self.restore(&mut region, cut)).unwrap_or_default();
        self.save(&mut region);
        rename(&mut region.function, &restored, self.setting);
        self.setting.clean_up(&mut region.function);
        region
    }

    /// Makes the entry block fetch what is live after `cut`. Returns each value with its copy.
    fn restore(&self, region: &mut Region, cut: &Cut) -> Vec<(Value, Value)> {
        region.function[Function::ENTRY].insts.clear();
        let mut b = Builder::new(&mut region.function, Function::ENTRY);
        if let Some(alive) = self.alive {
            let address = self.element(&mut b, alive, Type::BOOL);
            let is_alive = load_any(&mut b, Type::BOOL, address, self.setting.target);
            let [run, idle] = [(); 2].map(|()| b.function.add_block());
            b.branch(is_alive, run, idle);
            b.block = idle;
            b.ret(None);
            b.block = run;
        }
        let fetch = |&value: &Value| {
            let ty = b.ty(value);
            let copy = match self.homes.by_value[&value] {
                Home::Array(offset) => {
                    let address = self.element(&mut b, offset, ty);
                    load_any(&mut b, ty, address, self.setting.target)
                }
                Home::Variable(variable) => {
                    region.inputs.push(variable);
                    let param = b.function.add_param(Function::ENTRY, ty);
                    b.function.pointer_facts[param].near = self.origins.is_near(value);
                    param
                }
            };
            (value, copy)
        };
        let restored = cut.live.iter().map(fetch).collect();
        b.jump(cut.after, &[]);
        restored
    }

    /// Makes each way out of the region store what the region has changed.
    fn save(&self, region: &mut Region) {
        let function = &mut region.function;
        let cfg = manylane_ir::cfg::Cfg::new(function);
        let definitions = manylane_opt::homes(function, &cfg);
        let exits: Vec<_> =
            (1..).zip(self.cuts).filter(|(_, cut)| cfg.is_reachable(cut.block)).collect();
        let is_end = |&block: &Block| {
            self.kernel
                .blocks
                .get(block)
                .is_some_and(|data| matches!(data.terminator, Terminator::Return(_)))
        };
        let ends: Vec<Block> = cfg.order.iter().copied().filter(is_end).collect();
        region.successors.extend(exits.iter().map(|&(next, _)| next));
        if !ends.is_empty() || self.alive.is_some() || exits.is_empty() {
            region.successors.push(0);
        }

        let mut addresses = Vec::new();
        let mut put = |b: &mut Builder, home: Home, value: Value| {
            let address = match home {
                Home::Array(offset) => self.element(b, offset, b.ty(value)),
                Home::Variable(variable) => {
                    let known = region.outputs.iter().position(|&output| output == variable);
                    known.map(|index| addresses[index]).unwrap_or_else(|| {
                        let address =
                            b.function.add_param(Function::ENTRY, Type::ptr(AddressSpace::Private));
                        b.function.pointer_facts[address] =
                            PointerFacts { distinct: true, ..PointerFacts::default() };
                        region.outputs.push(variable);
                        addresses.push(address);
                        address
                    })
                }
            };
            store_any(b, address, value, self.setting.target);
        };
        for &(next, cut) in &exits {
            let mut b = Builder::new(function, cut.block);
            for &value in cut.live.iter().filter(|&&value| definitions[value].is_some()) {
                put(&mut b, self.homes.by_value[&value], value);
            }
            if let Some(exchange) = cut.exchange {
                let (args, home) = (&self.kernel[cut.inst].args, Home::Array(exchange.operand));
                let is_at_home = self.homes.by_value.get(&args[0]) == Some(&home)
                    && (definitions[args[0]].is_none() || cut.live.contains(&args[0]));
                if !is_at_home {
                    put(&mut b, home, args[0]);
                }
                exchange.id.inspect(|&id| put(&mut b, Home::Variable(id), args[1]));
            }
            if region.successors.len() > 1 {
                let next = b.int(Type::I32, next as i64);
                put(&mut b, Home::Variable(NEXT), next);
            }
        }
        for end in ends.into_iter().filter(|_| !exits.is_empty()) {
            let mut b = Builder::new(function, end);
            let no = b.int(Type::BOOL, 0);
            self.alive.inspect(|&alive| put(&mut b, Home::Array(alive), no));
        }
    }

    /// The address of this work-item's element of an array.
    fn element(&self, b: &mut Builder, array: u64, ty: Type) -> Value {
        let item = b.emit(Op::Query(Query::Lane, 2), Type::I32, &[]);
        let bytes = stored_type(ty).bytes(self.homes.address_bits);
        let offset = b.binary_imm(BinaryOp::Mul, item, bytes.into());
        let element = b.ptr_add(self.area, offset);
        b.ptr_add_imm(element, array as i64)
    }
}

/// Has uses take the copies that the entry block fetched. A region that goes round a loop may also
/// define such a value anew; a slot then carries whichever came last.
fn rename(function: &mut Function, restored: &[(Value, Value)], setting: &Setting) {
    let cfg = manylane_ir::cfg::Cfg::new(function);
    let definitions = manylane_opt::homes(function, &cfg);
    let (mut names, mut slots) = (FxHashMap::default(), FxHashMap::default());
    for &(value, copy) in restored {
        let Some(home) = definitions[value] else {
            names.insert(value, copy);
            continue;
        };
        let size = stored_type(function.ty(value)).bytes(setting.module.address_bits);
        let slot = function.slots.push(SlotData { size, align: 8 });
        slots.insert(value, slot);
        let fetched_in = definitions[copy].expect("the copy is made on entry");
        for (block, stored) in [(fetched_in, copy), (home, value)] {
            let mut b = Builder::new(function, block);
            let address = b.slot_address(slot);
            store_any(&mut b, address, stored, setting.target);
        }
    }
    for &block in &cfg.order {
        let mut used = Vec::new();
        function.map_uses_in(block, |value| {
            used.extend(
                (slots.contains_key(&value) && definitions[value] != Some(block)).then_some(value),
            );
            *names.get(&value).unwrap_or(&value)
        });
        let insts = std::mem::take(&mut function[block].insts);
        let (mut b, mut loaded) = (Builder::new(function, block), FxHashMap::default());
        for value in used {
            loaded.entry(value).or_insert_with(|| {
                let (address, ty) = (b.slot_address(slots[&value]), b.ty(value));
                load_any(&mut b, ty, address, setting.target)
            });
        }
        function[block].insts.extend(insts);
        function.map_uses_in(block, |value| *loaded.get(&value).unwrap_or(&value));
    }
    if !slots.is_empty() {
        manylane_opt::promote_slots(function, &setting.context());
    }
}
