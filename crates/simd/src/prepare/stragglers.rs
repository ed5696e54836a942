//! Lets a gang leave an uneven loop while a few *stragglers* are still in it. They are carried round
//! the enclosing loop, and go on where they paused, beside the work-items that enter afresh.
//!
//! ```text
//! for (…) {                      for (…) {
//!     s = start();                   if (!paused) s = start();
//!     do s = step(s);      =>        do { s = step(s); paused = too few are on; }
//!     while (more(s));               while (more(s) && !paused);
//!     finish(s);                     if (!paused) finish(s); else repeat this iteration;
//! }                              }
//! ```
//!
//! Each work-item does what it did before, in the same order. No count of trips is guessed: the gang
//! leaves once its idle lanes have lost as much as the stragglers will lose on their way round.

use manylane_analysis::{Origin, Provenance, homes};
use manylane_ir::cfg::{Cfg, Loop};
use manylane_ir::{
    AddressSpace, Args, BinaryOp, Block, Builder, CastOp, Collective, Comparison, Edge, EntitySet,
    Function, Op, Scope, SecondaryMap, Terminator, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{DominatedWork, Order};
use crate::edit::{address_count, copy_expression, split_block};

/// What a pause costs in itself, by a branch that is hard to predict.
const PAUSE_WORK: u32 = 60;

/// Losses are counted in such parts of an iteration of one lane.
const PARTS: f32 = 16.0;

/// The longest chain of instructions that is computed again to keep a value the same in all lanes.
const LONGEST_RECOMPUTED: u8 = 24;

/// Pauses the stragglers of the loops that have these headers, and of the loops around those. The
/// function must be in [normal form](super::normalize), and is left out of it.
pub fn pause_stragglers(function: &mut Function, uneven: &[Block]) {
    let cfg = Cfg::of(function);
    let order = Order::new(function);
    let loops = &order.loops;
    let steady = steady_values(function);
    let work = DominatedWork::new(function, &order);
    let mut paused = EntitySet::new();
    paused.extend(uneven.iter().flat_map(|&header| loops.around(header)));
    // A preheader gets a block of its own, since it may also be a header.
    let ends = loops.all.iter().map(|(id, data)| {
        let before = cfg.dominator(data.header).expect("no edge leads to the entry");
        let preheader = split_block(function, before, function[before].insts.len());
        (id, LoopEnds { preheader, header: data.header, latch: data.latches[0] })
    });
    let ends: FxHashMap<Loop, LoopEnds> = ends.collect();
    let mut circuits = FxHashMap::default();
    // Inner loops first, so that what is kept for them is kept for the outer ones too.
    for inner in order.blocks.iter().rev().filter_map(|&block| loops.headed_by(block)) {
        let Some(outer) = loops[inner].parent.filter(|_| paused.contains(inner)) else { continue };
        let circuit = circuits.entry(outer).or_insert_with(|| Circuit::new(function, ends[&outer]));
        let way_round = work.around(loops[outer].header, loops[inner].header) + PAUSE_WORK;
        let price = way_round as f32 / work.of(loops[inner].header).max(1) as f32;
        circuit.pause(function, ends[&inner], price);
    }
    recompute(function, &steady);
    manylane_opt::repair_ssa(function);
}

/// The blocks by which a loop is entered and repeated.
#[derive(Clone, Copy)]
struct LoopEnds {
    preheader: Block,
    header: Block,
    latch: Block,
}

/// A loop that carries paused work-items round.
struct Circuit {
    ends: LoopEnds,
    /// How many parameters the header had before.
    own_params: usize,
    /// How many work-items began this iteration.
    present: Value,
}

impl Circuit {
    fn new(function: &mut Function, ends: LoopEnds) -> Circuit {
        split_block(function, ends.header, 0);
        let present = count_on(&mut Builder::new(function, ends.header));
        Circuit { ends, own_params: function[ends.header].params.len(), present }
    }

    /// Lets work-items pause with `state`, and come back to `entrance`, which takes that. Returns the
    /// edge by which they pause.
    fn add_way_back(&self, function: &mut Function, state: &[Value], entrance: Block) -> Edge {
        let LoopEnds { preheader, header, latch } = self.ends;
        // They take the loop's variables round unchanged, and are paused nowhere else.
        let mut pausing = Args::from(&function[header].params[..self.own_params]);
        pausing.extend_from_slice(&jump_of(function, preheader).args[self.own_params..]);
        pausing.extend_from_slice(state);
        pausing.push(function.constant(Type::BOOL, 1));

        let mut running: Args = state.iter().map(|&it| function.undef(function.ty(it))).collect();
        running.push(function.constant(Type::BOOL, 0));
        for edge in function.blocks.values_mut().flat_map(|block| block.terminator.edges_mut()) {
            if edge.block == latch {
                edge.args.extend_from_slice(&running);
            }
        }
        jump_of(function, preheader).args.extend_from_slice(&running);
        let carried = add_params_like(function, latch, &running);
        jump_of(function, latch).args.extend(carried);
        let mut kept = add_params_like(function, header, &running);
        let is_paused = kept.pop().expect("it comes last");
        let others = split_block(function, header, 1);
        Builder::new(function, header).branch(is_paused, Edge::new(entrance, &kept), others);
        Edge::new(latch, &pausing)
    }

    /// `price` is the work of the way round, in iterations of the inner loop.
    fn pause(&self, function: &mut Function, inner: LoopEnds, price: f32) {
        let state = function[inner.latch].params.clone();
        let entrance = function.add_block();
        let mut entering = add_params_like(function, entrance, &state);
        jump_of(function, inner.preheader).block = entrance;
        let pause = self.add_way_back(function, &state, entrance);
        let mut b = Builder::new(function, entrance);
        entering.push(b.int(Type::I32, 0));
        b.jump(inner.header, &entering);

        let lost = b.function.add_param(inner.header, Type::I32);
        b.block = inner.latch;
        let on = count_on(&mut b);
        let idle = b.binary(BinaryOp::Sub, self.present, on);
        let more = b.binary_imm(BinaryOp::Mul, idle, PARTS as i64);
        let lost = b.binary(BinaryOp::Add, lost, more);
        let limit = b.binary_imm(BinaryOp::Mul, on, (PARTS * price).clamp(1.0, 1e6) as i64);
        let is_too_much = b.compare(Comparison::Ule, limit, lost);
        let mut again = jump_of(b.function, inner.latch).clone();
        again.args.push(lost);
        b.branch(is_too_much, pause, again);
    }
}

fn add_params_like(function: &mut Function, block: Block, values: &[Value]) -> Args {
    values.iter().map(|&value| function.add_param(block, function.ty(value))).collect()
}

fn jump_of(function: &mut Function, block: Block) -> &mut Edge {
    let Terminator::Jump(edge) = &mut function[block].terminator else {
        unreachable!("preheaders and latches end in jumps")
    };
    edge
}

fn count_on(b: &mut Builder) -> Value {
    let one = b.int(Type::I32, 1);
    b.emit(Op::Collective(Collective::Reduce(BinaryOp::Add), Scope::Gang), Type::I32, &[one])
}

/// The instructions that give a lane the same result whenever it runs them.
fn steady_values(function: &Function) -> EntitySet<Value> {
    let provenance = Provenance::new(function);
    let mut written = FxHashSet::default();
    for inst in function.instructions().map(|inst| &function[inst]) {
        if inst.op.has_effect() {
            let addresses = inst.args.iter().take(address_count(&inst.op).min(1));
            written.extend(addresses.map(|&pointer| provenance.of(pointer)));
        }
    }
    let escaped = provenance.escaped(function);
    let never_changes = |pointer: Value| match provenance.of(pointer) {
        Origin::Global(_) => function.ty(pointer).space() == Some(AddressSpace::Constant),
        origin => {
            origin.is_exclusive(function)
                && !written.contains(&origin)
                && !escaped.contains(&origin)
        }
    };
    let mut chains = SecondaryMap::<Value, Option<u8>>::new();
    function.params().iter().for_each(|&param| chains[param] = Some(0));
    let mut steady = EntitySet::new();
    for value in function.instructions() {
        let inst = &function[value];
        if inst.op.is_pure()
            || matches!(inst.op, Op::Load(it) if !it.volatile) && never_changes(inst.args[0])
        {
            let mut operands = inst.args.iter().filter(|&&arg| !function[arg].op.is_floating());
            let longest = operands.try_fold(0, |longest, &arg| Some(chains[arg]?.max(longest)));
            chains[value] = longest.map(|it| it + 1).filter(|&it| it <= LONGEST_RECOMPUTED);
            steady.extend(chains[value].map(|_| value));
        }
    }
    steady
}

/// Computes steady values and addresses again where stragglers rejoin the others. Merged with the
/// stragglers' copies, they would no longer be seen to be uniform or to have a base.
fn recompute(function: &mut Function, steady: &EntitySet<Value>) {
    let cfg = Cfg::of(function);
    let homes = homes(function, &cfg);
    let is_cheap = |function: &Function, value: Value| {
        steady.contains(value) || matches!(function[value].op, Op::PtrAdd | Op::Cast(CastOp::Space))
    };
    let is_cut_off = |value, user| homes[value].is_some_and(|home| !cfg.dominates(home, user));
    let mut copies = FxHashMap::<Block, FxHashMap<Value, Value>>::default();
    // The copies wait in blocks of their own, which no edge leads to.
    let mut holders = SecondaryMap::<Block, Option<Block>>::new();
    for &user in &cfg.order {
        let lost =
            function.uses_in(user).filter(|&it| is_cut_off(it, user) && is_cheap(function, it));
        let mut names = FxHashMap::default();
        for value in lost.collect::<Vec<_>>() {
            let home = homes[value].expect("it is cut off");
            let dominators = std::iter::successors(Some(user), |&block| cfg.dominator(block));
            let join = dominators.take_while(|&block| !cfg.dominates(block, home)).last();
            let Some(join) = join else { continue };
            let holder = *holders[join].get_or_insert_with(|| function.add_block());
            let definition = |function: &Function, it: Value| {
                (is_cut_off(it, join) && is_cheap(function, it)).then(|| function[it].clone())
            };
            let mut b = Builder::new(function, holder);
            let copies = copies.entry(join).or_default();
            names.insert(value, copy_expression(&mut b, value, copies, &definition));
        }
        function.map_uses_in(user, |value| *names.get(&value).unwrap_or(&value));
    }
    for &join in &cfg.order {
        let Some(holder) = holders[join] else { continue };
        let first = std::mem::take(&mut function[holder].insts);
        function[join].insts.splice(..0, first);
    }
}
