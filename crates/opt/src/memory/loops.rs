//! Scalar promotion: keeps a location in a register while a loop runs, if its address is invariant.
//!
//! ```text
//! for (i) *sum += a[i];    =>    t = *sum;  for (i) t += a[i];  *sum = t;
//! ```

use std::cell::OnceCell;

use manylane_analysis::{Range, Ranges, homes};
use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{
    Access, Args, Block, Builder, Comparison, EntitySet, Function, Op, SecondaryMap, Terminator,
    Type, Value,
};
use rustc_hash::FxHashMap;

use super::alias::{Aliases, Effects, Location};
use crate::edit::{loop_exits, make_preheaders, split_edge};
use crate::hoist::preheader;
use crate::{Context, promote_slots};

/// The most pairs of accesses that are compared for one loop.
const MAX_PAIRS: usize = 1 << 16;
/// The most locations that are kept for one loop.
const MAX_KEPT: usize = 64;
/// The longest header that is repeated to test whether its loop runs.
const MAX_GUARD: usize = 16;

/// An instruction that may touch memory.
#[derive(Clone, Copy)]
struct Touch {
    inst: Value,
    block: Block,
    effects: Effects,
}

/// The loads and stores of one invariant address in a loop.
struct Candidate {
    pointer: Value,
    ty: Type,
    location: Location,
    touches: Vec<Touch>,
    first_load: FirstLoad,
    /// It may be stored even if the loop did not store it.
    is_owned: bool,
}

/// How a location may be loaded before its loop.
#[derive(Clone, Copy, Default)]
struct FirstLoad {
    /// Only if the loop's body will run.
    needs_guard: bool,
    /// What the address is a multiple of, whether or not the loop makes the access.
    align: u32,
}

/// The locations that one loop will keep in registers.
struct Promotion {
    id: Loop,
    exits: Vec<EdgeId>,
    leaves_if_true: bool,
    candidates: Vec<Candidate>,
}

/// Loads before a loop what each iteration would load, and stores after it what each would store.
/// No access is made that the loop might not have made, unless it is known to be safe. Addresses
/// must have been hoisted. Says whether anything changed.
pub fn promote_in_loops(function: &mut Function, context: &Context) -> bool {
    let (cfg, loops) = make_preheaders(function);
    if loops.all.is_empty() {
        return false;
    }
    let mut finder = Finder::new(function, &cfg, &loops, context);
    let promotions: Vec<Promotion> =
        loops.all.keys().rev().filter_map(|id| finder.find(id)).collect();
    if promotions.is_empty() {
        return false;
    }
    let fill = |promotion: &Promotion| {
        load_cells(function, promotion, preheader(&cfg, &loops, promotion.id), context)
    };
    let cells: Vec<Vec<Cell>> = promotions.iter().map(fill).collect();
    for (promotion, cells) in promotions.iter().zip(cells).filter(|(_, cells)| !cells.is_empty()) {
        // An edge that leaves two loops is split twice.
        for &edge in &promotion.exits {
            let exit = split_edge(function, edge);
            write_back(function, exit, &cells);
        }
    }
    promote_slots(function, context);
    true
}

/// The plain accesses of the whole function, by address.
struct Accesses<'a> {
    cfg: &'a Cfg,
    by_address: FxHashMap<(Value, i64), Vec<Touch>>,
    has_opaque: bool,
}

impl Accesses<'_> {
    /// Those that cover `location` and have certainly run by the end of `block`.
    fn preceding(&self, location: &Location, block: Block) -> impl Iterator<Item = &Touch> {
        let all =
            self.by_address.get(&(location.base, location.offset)).into_iter().flatten().take(8);
        all.filter(move |touch| {
            let touched = touch.effects.location();
            self.cfg.dominates(touch.block, block)
                && touched.is_some_and(|touched| touched.contains(location).is_some())
        })
    }

    /// Whether storing the value that `location` holds after `block` can race with nothing.
    fn is_owned(&self, location: &Location, block: Block) -> bool {
        location.is_own()
            || !self.has_opaque
                && self.preceding(location, block).any(|touch| touch.effects.writes.is_some())
    }
}

struct Finder<'a> {
    function: &'a Function,
    loops: &'a Loops,
    aliases: Aliases<'a>,
    homes: SecondaryMap<Value, Option<Block>>,
    touches: SecondaryMap<Block, Vec<Touch>>,
    before: Accesses<'a>,
    taken: EntitySet<Value>,
    context: Context<'a>,
    ranges: OnceCell<Ranges>,
}

impl<'a> Finder<'a> {
    fn new(
        function: &'a Function,
        cfg: &'a Cfg,
        loops: &'a Loops,
        context: &Context<'a>,
    ) -> Finder<'a> {
        let mut aliases = Aliases::new(function, context);
        let mut touches = SecondaryMap::<Block, Vec<Touch>>::new();
        let mut before = Accesses { cfg, by_address: FxHashMap::default(), has_opaque: false };
        for &block in &cfg.order {
            for &inst in &function[block].insts {
                let touch = Touch { inst, block, effects: aliases.effects(function, inst) };
                let location = touch.effects.location();
                before.has_opaque |= touch.effects.is_opaque;
                if let (Op::Load(_) | Op::Store(_), Some(location)) = (&function[inst].op, location)
                {
                    let address = (location.base, location.offset);
                    before.by_address.entry(address).or_default().push(touch);
                }
                if location.is_some() || touch.effects.is_opaque {
                    touches[block].push(touch);
                }
            }
        }
        Finder {
            function,
            loops,
            aliases,
            homes: homes(function, cfg),
            touches,
            before,
            context: *context,
            ranges: OnceCell::new(),
            taken: EntitySet::new(),
        }
    }

    fn find(&mut self, id: Loop) -> Option<Promotion> {
        let all = self.loops[id].blocks.iter().flat_map(|&block| &self.touches[block]);
        let all: Vec<Touch> =
            all.copied().filter(|touch| !self.taken.contains(touch.inst)).collect();
        // Across a barrier, a register would be memory too.
        if all.iter().any(|touch| self.function[touch.inst].op.is_convergent()) {
            return None;
        }
        let exits = loop_exits(self.function, self.loops, id);
        let mut candidates = Vec::new();
        for candidate in
            self.candidates(id, &all).into_iter().take(MAX_KEPT.min(MAX_PAIRS / all.len().max(1)))
        {
            let is_stored = candidate.touches.iter().any(|touch| touch.effects.writes.is_some());
            let is_loaded = candidate.touches.iter().any(|touch| touch.effects.reads.is_some());
            let interferes = |other: &Touch| {
                (other.effects.may_write(&candidate.location)
                    || is_stored && other.effects.may_read(&candidate.location))
                    && candidate.touches.iter().all(|own| own.inst != other.inst)
            };
            if is_loaded
                && !all.iter().any(interferes)
                && let Some(first_load) = self.first_load(id, &candidate, &exits)
            {
                self.taken.extend(candidate.touches.iter().map(|touch| touch.inst));
                let entry = preheader(self.before.cfg, self.loops, id);
                let is_owned =
                    !first_load.needs_guard && self.before.is_owned(&candidate.location, entry);
                candidates.push(Candidate { first_load, is_owned, ..candidate });
            }
        }
        let leaves_if_true = exits.contains(&EdgeId { from: self.loops[id].header, index: 0 });
        (!candidates.is_empty()).then_some(Promotion { id, exits, leaves_if_true, candidates })
    }

    fn candidates(&self, id: Loop, all: &[Touch]) -> Vec<Candidate> {
        let mut candidates: Vec<Candidate> = Vec::new();
        let mut indices = FxHashMap::default();
        for &touch in all.iter().filter(|touch| !touch.effects.is_opaque) {
            let data = &self.function[touch.inst];
            let (Op::Load(_) | Op::Store(_), Some(location)) = (&data.op, touch.effects.location())
            else {
                continue;
            };
            let ty = self.function.accessed_type(touch.inst);
            let pointer = data.args[0];
            if self.homes[pointer].is_some_and(|home| !self.loops.contains(id, home)) {
                let index = *indices.entry((pointer, ty)).or_insert_with(|| {
                    candidates.push(Candidate {
                        pointer,
                        ty,
                        location,
                        touches: Vec::new(),
                        first_load: FirstLoad::default(),
                        is_owned: false,
                    });
                    candidates.len() - 1
                });
                candidates[index].touches.push(touch);
            }
        }
        candidates
    }

    /// The range of a value wherever it is used.
    fn range(&self, value: Value) -> Range {
        let ranges = self.ranges.get_or_init(|| Ranges::new(self.function, &self.context));
        ranges.of(self.function, value)
    }

    /// `None` if the location may not be loaded before the loop, even behind the header's test.
    fn first_load(&self, id: Loop, candidate: &Candidate, exits: &[EdgeId]) -> Option<FirstLoad> {
        let cfg = self.before.cfg;
        let data = &self.loops[id];
        let entry = preheader(cfg, self.loops, id);
        // Whether the first iteration is sure to make the access, unless it leaves by `excused`.
        let is_certain = |excused: Option<Block>| {
            let leaving = exits.iter().map(|edge| edge.from).filter(|&from| Some(from) != excused);
            let ends = leaving.chain(data.latches.iter().copied());
            candidate.touches.iter().any(|it| ends.clone().all(|end| cfg.dominates(it.block, end)))
        };
        let align_of = |touch: &Touch| Some(self.function[touch.inst].op.access()?.align);
        let claimed = candidate.touches.iter().filter_map(align_of).min()?;
        if is_certain(None) {
            return Some(FirstLoad { needs_guard: false, align: claimed });
        }
        // A branch may keep a wide access from an address that is readable, but not aligned for it.
        let earlier = self.before.preceding(&candidate.location, entry).filter_map(align_of).max();
        let span = |offset| self.range(offset).interval(true);
        let sure = earlier.or_else(|| {
            let is_readable = self.aliases.is_readable(self.function, &candidate.location, span);
            is_readable.then(|| 1 << self.range(candidate.pointer).low.zeros().min(31))
        });
        if let Some(sure) =
            sure.filter(|&sure| sure >= claimed.min(self.context.bytes(candidate.ty.element())))
        {
            return Some(FirstLoad { needs_guard: false, align: sure.min(claimed) });
        }
        let header = &self.function[data.header];
        let is_repeatable = header.insts.len() <= MAX_GUARD
            && header.insts.iter().all(|&inst| self.function[inst].op.is_pure())
            && matches!(header.terminator, Terminator::Branch { .. })
            && exits.iter().filter(|edge| edge.from == data.header).count() == 1;
        (is_repeatable && is_certain(Some(data.header)))
            .then_some(FirstLoad { needs_guard: true, align: claimed })
    }
}

/// A slot that stands in for a location that the loop stores to.
#[derive(Clone, Copy)]
struct Cell {
    pointer: Value,
    ty: Type,
    access: Access,
    address: Value,
    /// A slot that says whether the loop has stored, unless it is safe to store anyway.
    dirty: Option<Value>,
}

impl Cell {
    fn load(&self, builder: &mut Builder) {
        let value = builder.emit(Op::Load(self.access), self.ty, &[self.pointer]);
        builder.store(self.address, value, 1);
    }
}

/// Points the groups' accesses at new slots, and fills those at the end of `entry`.
fn load_cells(
    function: &mut Function,
    promotion: &Promotion,
    entry: Block,
    context: &Context,
) -> Vec<Cell> {
    let mut builder = Builder::new(function, entry);
    let mut cells = Vec::new();
    let mut guarded = Vec::new();
    for candidate in &promotion.candidates {
        let insts = || candidate.touches.iter().map(|touch| touch.inst);
        builder.span = builder.function[candidate.touches[0].inst].span;
        let access = Access::aligned(candidate.first_load.align);
        let address = builder.add_slot(context.bytes(candidate.ty), 1);
        insts().for_each(|inst| builder.function[inst].args[0] = address);
        let mut cell =
            Cell { pointer: candidate.pointer, ty: candidate.ty, access, address, dirty: None };
        if candidate.first_load.needs_guard {
            guarded.push(cell);
        } else {
            cell.load(&mut builder);
        }
        let stores = candidate.touches.iter().filter(|touch| touch.effects.writes.is_some());
        if stores.clone().next().is_none() {
            continue;
        }
        if !candidate.is_owned {
            let dirty = builder.add_slot(4, 1);
            let clean = builder.int(Type::I32, 0);
            let set = builder.int(Type::I32, 1);
            builder.store(dirty, clean, 1);
            stores
                .for_each(|touch| Builder::new(builder.function, touch.block).store(dirty, set, 1));
            cell.dirty = Some(dirty);
        }
        cells.push(cell);
    }
    if !guarded.is_empty() {
        let (body, onward) = guard(&mut builder, promotion);
        builder.block = body;
        guarded.iter().for_each(|cell| cell.load(&mut builder));
        builder.jump(onward, &[]);
    }
    cells
}

/// Repeats the header's first test at the end of the preheader. Returns an empty block that runs
/// only if the body will, and the block that it must go on to.
fn guard(builder: &mut Builder, promotion: &Promotion) -> (Block, Block) {
    let enter = std::mem::take(&mut builder.function[builder.block].terminator);
    let edge = &enter.edges()[0];
    let header = builder.function[edge.block].clone();
    let mut first: FxHashMap<Value, Value> =
        header.params.iter().copied().zip(edge.args.iter().copied()).collect();
    for &inst in &header.insts {
        let data = builder.function[inst].clone();
        let args: Args = data.args.iter().map(|arg| *first.get(arg).unwrap_or(arg)).collect();
        first.insert(inst, builder.emit(data.op, data.ty, &args));
    }
    let condition = header.terminator.operand().expect("the header branches");
    let body = builder.function.add_block();
    let onward = builder.function.add_block();
    let [then, otherwise] = if promotion.leaves_if_true { [onward, body] } else { [body, onward] };
    builder.span = header.span;
    builder.branch(*first.get(&condition).unwrap_or(&condition), then, otherwise);
    builder.function[onward].terminator = enter;
    (body, onward)
}

fn write_back(function: &mut Function, exit: Block, cells: &[Cell]) {
    let leave = std::mem::take(&mut function[exit].terminator);
    let mut builder = Builder::new(function, exit);
    for cell in cells {
        builder.span = builder.function[cell.address].span;
        let mut after = None;
        if let Some(dirty) = cell.dirty {
            let store = builder.function.add_block();
            let next = builder.function.add_block();
            let flag = builder.load(Type::I32, dirty, 1);
            let is_dirty = builder.compare_imm(Comparison::Ne, flag, 0);
            builder.branch(is_dirty, store, next);
            (builder.block, after) = (store, Some(next));
        }
        let value = builder.load(cell.ty, cell.address, 1);
        builder.effect(Op::Store(cell.access), &[cell.pointer, value]);
        if let Some(next) = after {
            builder.jump(next, &[]);
            builder.block = next;
        }
    }
    builder.terminate(leave);
}
