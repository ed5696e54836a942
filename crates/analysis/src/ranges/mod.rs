//! Finds the values that each integer can have.
//!
//! ```
//! # use manylane_analysis::{Context, Ranges};
//! # let module: manylane_ir::Module = "fn @f(x: i32) -> i32 { start:
//! index = and x, i32 15
//! scaled = shl index, i32 3
//! offset = add scaled, i32 4
//! return offset
//! # }".parse()?;
//! # let (function, facts) = (module.functions.values().next().unwrap(), Default::default());
//! # let offset = function.instructions().last().unwrap();
//! let range = Ranges::new(function, &Context::new(64, &facts)).of(function, offset);
//! assert_eq!((range.smin, range.smax, range.low.remainder(8)), (4, 124, Some(4)));
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```
//!
//! The analysis sweeps the function, starting each loop from what enters it, and widens a
//! parameter's bounds while they move. A last sweep takes back what the loop's tests rule out.

mod low_bits;
mod range;

use std::sync::Arc;

use manylane_ir::cfg::{Cfg, EdgeId};
use manylane_ir::{
    BinaryOp, Block, CastOp, Collective, Comparison, Function, ImageField, NEAR_LIMIT, Op,
    ParamKind, Query, SecondaryMap, Terminator, Type, Value, abi,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    Context, argument_edges, deciding_branch, implied, is_cycle_entry, linear_operands, negation,
    split_sum,
};
pub use low_bits::LowBits;
pub use range::{Interval, Range, corners};

/// After so many sweeps, a parameter that still moves may be anything.
const PATIENT_SWEEPS: u32 = 5;
/// After so many, all parameters of loops may.
const MAX_SWEEPS: u32 = 10;
/// The most comparisons that are remembered of one value.
const MAX_CONSTRAINTS: usize = 12;

/// The [`Range`] of every integer, boolean and pointer in a function, from launch facts, the steps
/// of loops, and the branches that lead to each block. It outlives edits that keep the meaning of
/// values and blocks; of newer ones it knows nothing.
pub struct Ranges {
    cfg: Arc<Cfg>,
    edges: SecondaryMap<Block, Vec<EdgeId>>,
    ranges: SecondaryMap<Value, Option<Range>>,
    constraints: FxHashMap<Value, SmallVec<[(Block, Constraint); 2]>>,
    /// The work-items in question, if not all are.
    tile: Option<abi::Tile>,
    /// The blocks that none of those reaches.
    is_skipped: SecondaryMap<Block, bool>,
}

/// A comparison that a value is known to satisfy.
#[derive(Clone, Copy)]
struct Constraint {
    relation: Comparison,
    other: Value,
    is_left: bool,
}

impl Ranges {
    pub fn new(function: &Function, context: &Context) -> Ranges {
        Ranges::find(function, context, None)
    }

    /// For a box of the work-items of a launch that has no offset. Paths that none of them takes
    /// are left out.
    pub fn within(function: &Function, context: &Context, tile: &abi::Tile) -> Ranges {
        assert!(context.facts.zero_offset, "a tile's bounds are then global ids");
        Ranges::find(function, context, Some(*tile))
    }

    fn find(function: &Function, context: &Context, tile: Option<abi::Tile>) -> Ranges {
        let cfg = Cfg::of(function);
        let mut constraints = FxHashMap::<Value, SmallVec<_>>::default();
        for &block in &cfg.order {
            let Some((condition, outcome)) = deciding_branch(function, &cfg, block) else {
                continue;
            };
            for (value, constraint) in condition_constraints(function, condition, outcome) {
                let list = constraints.entry(value).or_default();
                if list.len() < MAX_CONSTRAINTS {
                    list.push((block, constraint));
                }
            }
        }
        let mut this = Ranges {
            edges: argument_edges(function, &cfg),
            cfg,
            ranges: SecondaryMap::with_capacity(function.values.len()),
            constraints,
            tile,
            is_skipped: SecondaryMap::new(),
        };
        for (index, &param) in function.params().iter().enumerate() {
            let zeros = match function.kernel.as_ref().map(|kernel| kernel.params[index].kind) {
                Some(ParamKind::Aggregate { align, .. }) => {
                    align.min(abi::BLOCK_ALIGN).ilog2() as u8
                }
                _ => function.pointer_facts[param].align_log2,
            };
            this.ranges[param] = Some(Range::full(function.ty(param)).with_zeros(zeros.into()));
        }

        let has_cycles = this.cfg.order.iter().any(|&block| is_cycle_entry(&this.cfg, block));
        for sweep in 0.. {
            let moved = this.sweep(function, context, |ty, old, new| match old {
                _ if sweep >= MAX_SWEEPS => Range::full(ty),
                Some(old) if sweep < PATIENT_SWEEPS => old.widened(new),
                Some(old) if old.union(new) == old => old,
                Some(old) => Range::full(ty).with_low(old.low.union(new.low)),
                None => new,
            });
            if !moved {
                break;
            }
        }
        if has_cycles {
            this.sweep(function, context, |_, old, new| {
                old.map_or(new, |old| old.intersection(new))
            });
        }
        this
    }

    /// The shape of the function that was analysed.
    pub fn cfg(&self) -> &Cfg {
        &self.cfg
    }

    /// Whether the work-items in question may run a block.
    pub fn may_reach(&self, block: Block) -> bool {
        !self.is_skipped[block]
    }

    /// Whether they may take an edge.
    pub fn may_take(&self, function: &Function, EdgeId { from, index }: EdgeId) -> bool {
        let terminator = &function[from].terminator;
        let operand = terminator.operand().filter(|_| self.tile.is_some());
        let known = operand.and_then(|it| self.at(function, it, from).as_constant());
        self.may_reach(from) && known.is_none_or(|raw| terminator.edge_taken(raw) == index)
    }

    /// The range of a value wherever it is used.
    pub fn of(&self, function: &Function, value: Value) -> Range {
        self.known(function, value).unwrap_or_else(|| Range::full(function.ty(value)))
    }

    /// The range of a value in one block, given the branches that lead there.
    pub fn at(&self, function: &Function, value: Value, block: Block) -> Range {
        let mut range = self.of(function, value);
        for &(from, constraint) in self.constraints.get(&value).into_iter().flatten() {
            if self.cfg.dominates(from, block) {
                range = self.constrain(function, range, constraint);
            }
        }
        range
    }

    /// The outcome in `block` of an integer comparison, if ranges or earlier branches settle it.
    pub fn compare(
        &self,
        function: &Function,
        relation: Comparison,
        x: Value,
        y: Value,
        block: Block,
    ) -> Option<bool> {
        use Comparison::*;
        let holds = |(relation, x, y): (Comparison, Value, Value)| {
            self.constraints.get(&x).into_iter().flatten().any(|&(from, known)| {
                let follows = match (known.relation, relation) {
                    (Slt | Ult | Ne, Ne) | (Eq, Eq | Sle | Ule) => true,
                    (Slt, Slt | Sle) | (Ult, Ult | Ule) | (Sle, Sle) | (Ule, Ule) => known.is_left,
                    _ => false,
                };
                follows && known.other == y && self.cfg.dominates(from, block)
            })
        };
        let by_ranges = self.at(function, x, block).compare(relation, self.at(function, y, block));
        by_ranges
            .or_else(|| self.compare_offsets(function, relation, [x, y], block))
            .or_else(|| holds((relation, x, y)).then_some(true))
            .or_else(|| holds(negation(relation, x, y)?).then_some(false))
    }

    /// Compares `base + a` with `base + b`, if neither wraps.
    fn compare_offsets(
        &self,
        function: &Function,
        relation: Comparison,
        sides: [Value; 2],
        block: Block,
    ) -> Option<bool> {
        let [(base, a), (other, b)] = sides.map(|side| split_sum(function, side));
        if base != other || !function.ty(base).is_int() {
            return None;
        }
        let signed = matches!(relation, Comparison::Slt | Comparison::Sle);
        let (low, high) = self.at(function, base, block).interval(signed);
        let (least, most) = Range::full(function.ty(base)).interval(signed);
        let is_exact = least <= low + i128::from(a.min(b)) && high + i128::from(a.max(b)) <= most;
        match relation {
            Comparison::Eq | Comparison::Ne => Some((a == b) == (relation == Comparison::Eq)),
            Comparison::Slt | Comparison::Ult => is_exact.then_some(a < b),
            _ => is_exact.then_some(a <= b),
        }
    }

    fn known(&self, function: &Function, value: Value) -> Option<Range> {
        let ty = function.ty(value);
        match &function[value].op {
            Op::Const(raw) if !ty.is_ptr() => Some(Range::constant(ty, *raw)),
            Op::ConstLanes(lanes) if !ty.is_ptr() => {
                lanes.iter().map(|&raw| Range::constant(ty, raw)).reduce(Range::union)
            }
            op if op.is_floating() => Some(Range::full(ty)),
            _ => self.ranges[value],
        }
    }

    fn constrain(&self, function: &Function, range: Range, constraint: Constraint) -> Range {
        range.given(constraint.relation, self.of(function, constraint.other), constraint.is_left)
    }

    /// Recomputes every range. `settle` picks that of a parameter of a cycle, from its type, its
    /// last range and what its edges now pass. Says whether one of those moved.
    fn sweep(
        &mut self,
        function: &Function,
        context: &Context,
        settle: impl Fn(Type, Option<Range>, Range) -> Range,
    ) -> bool {
        let mut moved = false;
        for position in 0..self.cfg.order.len() {
            let block = self.cfg.order[position];
            if self.tile.is_some() && block != Function::ENTRY {
                let entries = self.cfg.predecessors(block).iter();
                let entries = entries.filter(|&&from| !self.cfg.dominates(block, from));
                // A later block that is no part of a natural loop has not been swept yet.
                self.is_skipped[block] = !entries.copied().any(|from| {
                    let mut edges = EdgeId::leaving(function, from);
                    self.cfg.position(from) > position
                        || edges
                            .any(|it| function[it].block == block && self.may_take(function, it))
                });
            }
            let params = &function[block].params;
            if block != Function::ENTRY && !params.is_empty() {
                let is_cyclic = is_cycle_entry(&self.cfg, block);
                for (&param, passed) in params.iter().zip(self.passed_to(function, block)) {
                    let ty = function.ty(param);
                    let old = self.ranges[param];
                    let passed = passed.unwrap_or_else(|| Range::full(ty));
                    let new = if is_cyclic { settle(ty, old, passed) } else { passed };
                    moved |= is_cyclic && old != Some(new);
                    self.ranges[param] = Some(new);
                }
            }
            for &inst in &function[block].insts {
                let data = &function[inst];
                let low = LowBits::of(data, |index| self.of(function, data.args[index]).low);
                self.ranges[inst] =
                    Some(self.evaluate(function, context, inst, block).with_low(low));
            }
        }
        moved
    }

    /// What the edges pass to each parameter, leaving out values that no sweep has reached yet.
    fn passed_to(&self, function: &Function, block: Block) -> SmallVec<[Option<Range>; 4]> {
        let mut passed: SmallVec<[Option<Range>; 4]> =
            smallvec::smallvec![None; function[block].params.len()];
        for &edge in self.edges[block].iter().filter(|&&edge| self.may_take(function, edge)) {
            let constraints = edge_constraints(function, edge);
            for (all, &arg) in passed.iter_mut().zip(&function[edge].args) {
                if self.known(function, arg).is_none() {
                    continue;
                }
                let on_edge = constraints.iter().filter(|&&(value, _)| value == arg);
                let start = self.at(function, arg, edge.from);
                let range =
                    on_edge.fold(start, |range, &(_, it)| self.constrain(function, range, it));
                *all = Some(all.map_or(range, |all| all.union(range)));
            }
        }
        passed
    }

    /// The range of an instruction in `block`, from the bounds of its operands.
    fn evaluate(&self, function: &Function, context: &Context, inst: Value, block: Block) -> Range {
        use BinaryOp::{Smax, Smin, Umax, Umin};
        let data = &function[inst];
        let ty = data.ty;
        let full = Range::full(data.ty);
        if ty.is_float() || ty == Type::VOID {
            return full;
        }
        let arg = |index: usize| self.at(function, data.args[index], block);
        let from_floats = data.args.first().is_some_and(|&x| function.ty(x).is_float());
        let aligned = |align: u32| full.with_zeros(align.trailing_zeros());
        match data.op {
            _ if from_floats => full,
            Op::Unary(op) => arg(0).unary(op),
            Op::Binary(op) => arg(0).binary(op, arg(1)),
            Op::Cast(op) => arg(0).cast(op, ty),
            Op::Compare(relation) if function.ty(data.args[0]).is_int() => {
                let outcome = self.compare(function, relation, data.args[0], data.args[1], block);
                outcome.map_or(full, |holds| Range::constant(ty, holds.into()))
            }
            Op::Select => {
                let arm = |index: usize, outcome: bool| {
                    let constraints = condition_constraints(function, data.args[0], outcome);
                    let on_arm =
                        constraints.into_iter().filter(|&(value, _)| value == data.args[index]);
                    on_arm.fold(arg(index), |range, (_, constraint)| {
                        self.constrain(function, range, constraint)
                    })
                };
                match self.tile.and_then(|_| arg(0).as_constant()) {
                    Some(0) => arm(2, false),
                    Some(_) => arm(1, true),
                    None => arm(1, true).union(arm(2, false)),
                }
            }
            Op::Splat | Op::Permute => arg(0),
            Op::Extract | Op::Insert if arg(1).umax >= function.ty(data.args[0]).lanes.into() => {
                full
            }
            Op::Extract => arg(0),
            Op::Insert => arg(0).union(arg(2)),
            Op::Concat | Op::Shuffle(_) => (1..data.args.len()).map(arg).fold(arg(0), Range::union),
            Op::Reduce(Smin | Smax | Umin | Umax)
            | Op::Collective(Collective::Reduce(Smin | Smax | Umin | Umax), _) => arg(0),
            Op::SlotAddress(slot) => aligned(function.slots[slot].align),
            Op::GlobalAddress(global) => {
                context.global(global).map_or(full, |data| aligned(data.align))
            }
            Op::PtrAdd => aligned(rounded_up_to(function, data.args[0], data.args[1]).unwrap_or(1)),
            Op::Query(query @ (Query::GlobalId | Query::GroupId), dimension)
                if let Some(abi::Tile { start, end }) = self.tile
                    && let Some(items) = if query == Query::GroupId {
                        context.local_size(dimension)
                    } else {
                        Some(1)
                    } =>
            {
                let axis = usize::from(dimension);
                Range::between(ty, (start[axis] / items).into(), ((end[axis] - 1) / items).into())
            }
            Op::Query(query, dimension) => query_range(context, query, dimension, ty),
            Op::Image(ImageField::Width | ImageField::Height | ImageField::Depth) => {
                Range::between(ty, 1, i32::MAX.into())
            }
            _ => full.with_zeros(function.pointer_facts[inst].align_log2.into()),
        }
    }
}

/// The power of two `n` for which `pointer + gap` is `p + (-p & (n - 1))`, as in aligning a block.
fn rounded_up_to(function: &Function, pointer: Value, gap: Value) -> Option<u32> {
    let (Op::Binary(BinaryOp::And), &[negated, mask]) =
        (&function[gap].op, &function[gap].args[..])
    else {
        return None;
    };
    let align = u32::try_from(function.as_constant(mask)?).ok()?.checked_add(1)?;
    let mut operands = linear_operands(function, negated);
    operands.retain(|&mut (operand, _)| function.as_constant(operand) != Some(0));
    let [(address, -1)] = operands[..] else { return None };
    let is_own =
        function[address].op == Op::Cast(CastOp::PtrToInt) && function[address].args[0] == pointer;
    (is_own && align.is_power_of_two()).then_some(align)
}

fn query_range(context: &Context, query: Query, dimension: u8, ty: Type) -> Range {
    let full = Range::full(ty);
    let grid = if context.facts.small_grid { NEAR_LIMIT } else { full.umax };
    let local = context.local_size(dimension);
    let global = context.global_size(dimension).unwrap_or(grid);
    let groups = global.div_ceil(local.unwrap_or(1));
    let most_local = local.unwrap_or(abi::MAX_GROUP_SIZE.into());
    let sizes = |most: u64| Range::between(ty, 1, most.into());
    let ids = |count: u64| Range::between(ty, 0, i128::from(count) - 1);
    match query {
        Query::GlobalId if context.has_zero_offset(dimension) => ids(global),
        Query::GlobalId | Query::GlobalOffset => ids(grid),
        Query::LocalId => ids(most_local),
        Query::GroupId => ids(groups),
        Query::GlobalSize if context.facts.uniform_groups => {
            sizes(global).with_zeros(local.map_or(0, u64::trailing_zeros))
        }
        Query::GlobalSize => sizes(global),
        Query::LocalSize | Query::EnqueuedLocalSize => sizes(most_local),
        Query::GroupCount => sizes(groups),
        Query::Dimensions => sizes(3),
        Query::SubGroupCapacity => sizes(abi::MAX_GROUP_SIZE.into()),
        Query::PrintBuffer | Query::ProgramData | Query::Lane => full,
    }
}

type Constraints = SmallVec<[(Value, Constraint); 4]>;

/// What is known along one edge.
fn edge_constraints(function: &Function, EdgeId { from, index }: EdgeId) -> Constraints {
    match function[from].terminator {
        Terminator::Branch { condition, .. } => {
            condition_constraints(function, condition, index == 0)
        }
        _ => Constraints::new(),
    }
}

fn condition_constraints(function: &Function, condition: Value, outcome: bool) -> Constraints {
    let mut constraints = Constraints::new();
    for (value, outcome) in implied(function, condition, outcome) {
        if let Op::Compare(relation) = function[value].op
            && let [x, y] = function[value].args[..]
            && function.ty(x).is_int()
            && let Some((relation, x, y)) =
                if outcome { Some((relation, x, y)) } else { negation(relation, x, y) }
        {
            for (value, other, is_left) in [(x, y, true), (y, x, false)] {
                if !function[value].op.is_floating() {
                    constraints.push((value, Constraint { relation, other, is_left }));
                }
            }
        }
    }
    constraints
}
