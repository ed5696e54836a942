//! Moves each costly arm of a branch on data into a function that is [packed](Calling::Packed): it
//! runs for as many registers as its work-items fill, and not for all that the gang has.
//!
//! ```text
//! if (t > hot) t = pow(t, p);    =>    if (t > hot) { arm(t, p, &out[item]); t = out[item]; }
//! ```

use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, CastOp, Comparison, Edge, EntitySet, Function,
    Op, PointerFacts, SecondaryMap, Terminator, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::Gang;
use crate::added::Calling;
use crate::analysis::{Divergence, DominatedWork, Order, costly_arms};
use crate::convention::FRAME_ALIGN;
use crate::edit::{address_count, item_number};
use crate::gang::Setting;

/// The largest gang whose arms can be packed. Its mask is one integer.
pub const MOST_PACKED: u32 = 64;

/// The work that an arm must have for each value that moves into or out of packed lanes, and for
/// each access, which becomes a gather or a scatter.
const MOVING_WORK: u32 = 28;

/// The function must be in [normal form](super::normalize), and is left out of it.
pub fn pack_arms(
    function: &mut Function,
    order: &Order,
    divergence: &Divergence,
    gang: Gang,
    setting: &Setting,
) {
    if gang.items() > setting.native_lanes().into() && gang.items() <= MOST_PACKED {
        for arm in arms_to_pack(function, order, divergence, setting) {
            arm.replace_with_call(function, gang, setting);
        }
    }
}

/// The blocks that [`pack_arms`] would move, for a gang of a suitable size.
pub fn blocks_to_pack(
    function: &Function,
    order: &Order,
    divergence: &Divergence,
    setting: &Setting,
) -> Vec<Block> {
    arms_to_pack(function, order, divergence, setting)
        .into_iter()
        .flat_map(|arm| arm.blocks)
        .collect()
}

/// The arms whose work outweighs that of packing them.
fn arms_to_pack(
    function: &Function,
    order: &Order,
    divergence: &Divergence,
    setting: &Setting,
) -> Vec<Arm> {
    let work = DominatedWork::new(function, order);
    let mut arms = Vec::new();
    let mut taken = EntitySet::new();
    for entry in costly_arms(function, order, divergence, &work) {
        if taken.contains(entry) || !setting.tuning.has_mask_bits {
            continue;
        }
        let blocks = blocks_of_arm(function, order, entry);
        let insts =
            || blocks.iter().flat_map(|&block| &function[block].insts).map(|&it| &function[it]);
        if insts().any(|inst| inst.op.is_convergent()) {
            continue;
        }
        let addresses = insts().flat_map(|inst| inst.args.iter().take(address_count(&inst.op)));
        let accesses = addresses.filter(|&&it| !divergence.shape(it).is_uniform()).count();
        let arm = Arm::copy(function, blocks, setting);
        let varying = arm.inputs.iter().filter(|&&input| !divergence.shape(input).is_uniform());
        if MOVING_WORK * (varying.count() + arm.results.len() + accesses) as u32 <= work.of(entry) {
            taken.extend(arm.blocks.iter().copied());
            arms.push(arm);
        }
    }
    arms
}

/// The blocks that `entry` dominates, short of those that repeat its loop or return.
fn blocks_of_arm(function: &Function, order: &Order, entry: Block) -> Vec<Block> {
    let mut inside = EntitySet::new();
    let later = order.blocks[order.position(entry) as usize..].iter().copied();
    let dominated = later.take_while(|&block| {
        (block == entry || order.parent(block).is_some_and(|it| inside.contains(it)))
            && inside.insert(block)
    });
    let latch = order.loops.innermost(entry).map(|id| order.loops[id].latches[0]);
    let ends = |block: Block| Some(block) == latch || function[block].terminator.edges().is_empty();
    dominated.filter(|&block| !ends(block)).collect()
}

/// What an arm passes to a parameter of a block after it.
#[derive(Clone, Copy)]
enum Passed {
    /// Always this value from before the arm.
    Outer(Value),
    /// The components that are the results from this index on.
    Results(usize),
}

/// A copy of an arm, as a function.
struct Arm {
    /// Where it lies in the source, entry first.
    blocks: Vec<Block>,
    function: Function,
    /// The values that its first parameters stand for.
    inputs: Vec<Value>,
    /// The types of its results. With several exits, the first is the index of the one taken.
    results: Vec<Type>,
    exits: Vec<(Block, Vec<Passed>)>,
}

impl Arm {
    fn copy(source: &Function, blocks: Vec<Block>, setting: &Setting) -> Arm {
        let mut arm = Arm {
            blocks: blocks.clone(),
            function: Function::new(source.name.clone(), &[], Type::VOID),
            inputs: Vec::new(),
            results: Vec::new(),
            exits: Vec::new(),
        };
        let mut copies = SecondaryMap::<Block, Option<Block>>::new();
        let mut names = FxHashMap::default();
        for &block in &blocks {
            let copy = arm.function.add_block();
            arm.function[copy].cold = source[block].cold;
            copies[block] = Some(copy);
            for &param in source[block].params.iter().filter(|_| block != blocks[0]) {
                names.insert(param, arm.function.add_param(copy, source.ty(param)));
            }
        }
        let mut own = EntitySet::new();
        own.extend(
            names.keys().chain(blocks.iter().flat_map(|&block| &source[block].insts)).copied(),
        );
        let edges = blocks.iter().flat_map(|&block| source[block].terminator.edges());
        let leaving: Vec<&Edge> = edges.filter(|edge| copies[edge.block].is_none()).collect();
        let result_params = arm.add_exits(source, &leaving, &own, &mut copies, setting);

        for &block in &blocks {
            let copy = copies[block].expect("it was added above");
            for &inst in source[block].insts.iter().filter(|&&it| !belongs_to_lane(&source[it].op))
            {
                let args: Args =
                    source[inst].args.iter().map(|&it| arm.name(source, it, &mut names)).collect();
                let mut b = Builder::new(&mut arm.function, copy);
                b.span = source[inst].span;
                names.insert(inst, b.emit(source[inst].op.clone(), source.ty(inst), &args));
            }
            let mut terminator = source[block].terminator.clone();
            for edge in terminator.edges_mut() {
                if let Some((_, passed)) = arm.exits.iter().find(|(exit, _)| *exit == edge.block) {
                    let mut passed = passed.iter();
                    edge.args.retain(|_| matches!(passed.next(), Some(Passed::Results(_))));
                }
                edge.block = copies[edge.block].expect("each exit has a block too");
            }
            terminator.values_mut().for_each(|value| *value = arm.name(source, *value, &mut names));
            (arm.function[copy].terminator, arm.function[copy].span) =
                (terminator, source[block].span);
        }
        let start = copies[blocks[0]].expect("it was added above");
        Builder::new(&mut arm.function, Function::ENTRY).jump(start, &[]);
        arm.function[Function::ENTRY].params.rotate_left(result_params);
        arm
    }

    /// Gives each block that the arm leaves for a block that stores the results and returns. Returns
    /// how many parameters that has added.
    fn add_exits(
        &mut self,
        source: &Function,
        leaving: &[&Edge],
        own: &EntitySet<Value>,
        copies: &mut SecondaryMap<Block, Option<Block>>,
        setting: &Setting,
    ) -> usize {
        let pointer = Type::ptr(AddressSpace::Private);
        let has_several = leaving.iter().any(|edge| edge.block != leaving[0].block);
        let taken = has_several.then(|| self.function.add_param(Function::ENTRY, pointer));
        self.results.extend(taken.map(|_| Type::I32));
        for &first in leaving {
            if copies[first.block].is_some() {
                continue;
            }
            let exit = self.function.add_block();
            copies[first.block] = Some(exit);
            let mut b = Builder::new(&mut self.function, exit);
            let pass = |(index, &arg): (usize, &Value)| {
                let mut siblings = leaving.iter().filter(|edge| edge.block == first.block);
                if !own.contains(arg) && siblings.all(|edge| edge.args[index] == arg) {
                    return Passed::Outer(arg);
                }
                let ty = source.ty(arg);
                let value = b.function.add_param(exit, ty);
                let passed = Passed::Results(self.results.len());
                for lane in 0..ty.lanes {
                    let address = b.function.add_param(Function::ENTRY, pointer);
                    let component = b.extract(value, lane);
                    b.store_any(address, component, setting.module.address_bits);
                    self.results.push(ty.element());
                }
                passed
            };
            let passed = first.args.iter().enumerate().map(pass).collect();
            if let Some(taken) = taken {
                let index = b.int(Type::I32, self.exits.len() as i64);
                b.store(taken, index, 4);
            }
            b.ret(None);
            self.exits.push((first.block, passed));
        }
        self.results.len()
    }

    /// What stands for a value of the source. An address is computed again from its base, so that
    /// its object stays known.
    fn name(
        &mut self,
        source: &Function,
        value: Value,
        names: &mut FxHashMap<Value, Value>,
    ) -> Value {
        if let Some(&name) = names.get(&value) {
            return name;
        }
        let inst = &source[value];
        let name = match inst.op {
            ref op if op.is_floating() => self.function.floating(op.clone(), inst.ty),
            Op::PtrAdd | Op::Cast(CastOp::Space) | Op::GlobalAddress(_) => {
                let args: Args =
                    inst.args.iter().map(|&arg| self.name(source, arg, names)).collect();
                Builder::new(&mut self.function, Function::ENTRY).emit(
                    inst.op.clone(),
                    inst.ty,
                    &args,
                )
            }
            _ => {
                let param = self.function.add_param(Function::ENTRY, inst.ty);
                self.function.pointer_facts[param] =
                    PointerFacts { distinct: false, ..source.pointer_facts[value] };
                self.inputs.push(value);
                param
            }
        };
        names.insert(value, name);
        name
    }

    fn replace_with_call(self, function: &mut Function, gang: Gang, setting: &Setting) {
        let entry = self.blocks[0];
        let address_bits = setting.module.address_bits;
        let span =
            function[entry].insts.first().map_or(function[entry].span, |&it| function[it].span);
        function[entry].insts.clear();
        let mut b = Builder::new(function, entry);
        b.span = span;
        let input = |&input: &Value| match b.function[input].op.clone() {
            op if belongs_to_lane(&op) => b.emit(op, b.ty(input), &[]),
            _ => input,
        };
        let mut args: Args = self.inputs.iter().map(input).collect();
        let item = item_number(&mut b, gang);
        for ty in &self.results {
            let bytes = ty.stored().bytes(address_bits);
            let column = b.add_slot((MOST_PACKED + 1) * bytes, FRAME_ALIGN);
            let offset = b.binary_imm(BinaryOp::Mul, item, bytes.into());
            args.push(b.ptr_add(column, offset));
        }
        let calling = Calling::Packed { results: self.results.clone() };
        b.effect(Op::Call(setting.add_function(self.function, calling)), &args);

        b.span = manylane_ir::Span::NONE;
        let places = self.results.iter().zip(&args[self.inputs.len()..]);
        let results: Args =
            places.map(|(&ty, &place)| b.load_any(ty, place, address_bits)).collect();
        let last = self.exits.len().saturating_sub(1);
        b.terminate(Terminator::Unreachable);
        for (index, (block, passed)) in self.exits.into_iter().enumerate() {
            let params = b.function[block].params.clone();
            let arg = |(passed, param): (Passed, Value)| match passed {
                Passed::Outer(value) => value,
                Passed::Results(first) => b.concat(&results[first..][..b.ty(param).lanes.into()]),
            };
            let edge = Edge { block, args: passed.into_iter().zip(params).map(arg).collect() };
            if index == last {
                return b.terminate(Terminator::Jump(edge));
            }
            let others = b.function.add_block();
            let is_taken = b.compare_imm(Comparison::Eq, results[0], index as i64);
            b.branch(is_taken, edge, others);
            b.block = others;
        }
    }
}

/// Whether an instruction would mean something else in the arm's own function.
fn belongs_to_lane(op: &Op) -> bool {
    matches!(op, Op::Query(..) | Op::SlotAddress(_))
}
