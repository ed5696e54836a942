//! Makes the version of a gang's code for the interior of its range.
//!
//! Bounds tests, clamps and wrap-arounds depend on the id, but for nearly every gang they come out
//! the same in all lanes. Each is monotonic, so the gang's first and last lanes can tell. The
//! version checks those on entry, returns false if they differ, and otherwise runs without masks
//! and with plain strides.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    BinaryOp, Builder, CastOp, Collective, Comparison, EntitySet, Function, Inst, Op, Query, Scope,
    SecondaryMap, Terminator, Type, UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use crate::analysis::{Origins, Rules, Shape, View};
use crate::edit::{address_count, copy_expression, split_block};
use crate::gang::Setting;
use crate::{Gang, Remark, RemarkKind};

/// The deepest expression that the check repeats.
const DEEPEST: u32 = 40;

/// The furthest that a loop's counter may take a value from where it starts. The edge is as wide.
const MOST_SLACK: i64 = 64;

/// The most things assumed: each costs time in every gang, and more gangs fail.
const MOST_ASSUMPTIONS: usize = 96;

/// What is known of a value that can be computed on entry.
#[derive(Clone, Copy)]
struct Early {
    shape: Shape,
    depth: u32,
    /// Whether it counts through the whole range, and not only through one short work-group.
    is_wide_ranging: bool,
    /// Whether it is the same in all lanes only by assumption.
    is_assumed: bool,
}

/// A value that lies within constant bounds of an early one, as `x + dx` does in a short loop.
#[derive(Clone, Copy)]
struct Loose {
    anchor: Value,
    slack: [i64; 2],
}

/// Returns what was assumed. If anything was, the function now returns whether it ran.
pub fn assume_interior(
    function: &mut Function,
    gang: Gang,
    short_rows: bool,
    setting: &Setting,
) -> Vec<Remark> {
    let (steering, origins) = (steering_values(function), Origins::new(function));
    let rules = setting.rules(gang, View::Gang, &origins);
    let slacks = slacks(function, &steering, setting);
    let mut before_effects = true;
    let early_loads: Vec<Value> = (function[Function::ENTRY].insts.iter().copied())
        .filter(|&inst| {
            before_effects &= !function[inst].op.has_effect();
            before_effects && function[inst].op.is_plain_read()
        })
        .collect();
    let insts: Vec<Value> = function.instructions().collect();
    let body = split_block(function, Function::ENTRY, 0);
    let mut interior = Interior {
        b: Builder::new(function, Function::ENTRY),
        rules,
        early: SecondaryMap::new(),
        loose: FxHashMap::default(),
        copies: FxHashMap::default(),
        assumptions: Vec::new(),
    };
    for param in interior.b.function.params().to_vec() {
        let shape = rules.given(interior.b.function, param);
        let early = Early { shape, depth: 0, is_wide_ranging: !short_rows, is_assumed: false };
        interior.early[param] = Some(early);
    }
    let (mut remarks, mut names) = (Vec::new(), FxHashMap::default());
    for value in insts {
        let inst = &mut interior.b.function[value];
        inst.args.iter_mut().for_each(|arg| *arg = *names.get(arg).unwrap_or(arg));
        let (span, may_move) = (inst.span, inst.op.is_pure() || early_loads.contains(&value));
        let early = may_move.then(|| interior.learn(value)).flatten();
        if !steering.contains(value) || interior.assumptions.len() >= MOST_ASSUMPTIONS {
            continue;
        }
        let simpler = match early {
            Some(early) if early.is_wide_ranging => interior.simplify(value, early),
            Some(_) => None,
            None => interior.simplify_loose(value, slacks.get(&value).copied()),
        };
        if let Some(simpler) = simpler {
            remarks.push(Remark { span, kind: RemarkKind::Interior });
            names.insert(value, simpler);
        }
    }
    let Interior { mut b, assumptions, .. } = interior;
    let Some(holds) = assumptions.into_iter().reduce(|x, y| b.binary(BinaryOp::And, x, y)) else {
        return remarks;
    };
    let holds = all(&mut b, holds);
    b.function.map_uses(|value| *names.get(&value).unwrap_or(&value));
    b.function.result = Type::BOOL;
    let (yes, no) = (b.int(Type::BOOL, 1), b.int(Type::BOOL, 0));
    for block in b.function.blocks.values_mut() {
        if let Terminator::Return(result) = &mut block.terminator {
            *result = Some(yes);
        }
    }
    let give_up = b.function.add_block();
    b.function[give_up].terminator = Terminator::Return(Some(no));
    b.branch(holds, body, give_up);
    remarks
}

/// The values that addresses and branches depend on, other than through memory.
fn steering_values(function: &Function) -> EntitySet<Value> {
    let mut sources = SecondaryMap::<Value, Vec<Value>>::new();
    let mut stack = Vec::new();
    for block in reverse_postorder(function) {
        for inst in function[block].insts.iter().map(|&value| &function[value]) {
            stack.extend(&inst.args[..address_count(&inst.op)]);
        }
        stack.extend(function[block].terminator.operand());
        for edge in function[block].terminator.edges() {
            let params = &function[edge.block].params;
            params.iter().zip(&edge.args).for_each(|(&param, &arg)| sources[param].push(arg));
        }
    }
    let mut steering = EntitySet::new();
    while let Some(value) = stack.pop() {
        if steering.insert(value) {
            stack.extend(function[value].args.iter().chain(&sources[value]));
        }
    }
    steering
}

/// For each sum or difference that has a small operand: the other operand's index, and the bounds
/// of what is added to it.
fn slacks(
    function: &Function,
    steering: &EntitySet<Value>,
    setting: &Setting,
) -> FxHashMap<Value, (usize, [i64; 2])> {
    let ranges = manylane_opt::Ranges::new(function, &setting.context());
    let mut slacks = FxHashMap::default();
    for &block in &ranges.cfg().order {
        for &value in function[block].insts.iter().filter(|&&value| steering.contains(value)) {
            let small = |index: usize| {
                let range = ranges.at(function, function[value].args[index], block);
                (range.smin >= -MOST_SLACK && range.smax <= MOST_SLACK)
                    .then_some([range.smin, range.smax])
            };
            let found = match function[value].op {
                _ if function.ty(value).is_vector() || function.ty(value).lane_bits(64) < 32 => {
                    None
                }
                Op::Binary(BinaryOp::Add) => {
                    small(1).map(|s| (0, s)).or_else(|| Some((1, small(0)?)))
                }
                Op::Binary(BinaryOp::Sub) => small(1).map(|[least, most]| (0, [-most, -least])),
                _ => None,
            };
            slacks.extend(found.map(|found| (value, found)));
        }
    }
    slacks
}

fn all(b: &mut Builder, condition: Value) -> Value {
    b.emit(Op::Collective(Collective::Reduce(BinaryOp::And), Scope::Gang), Type::BOOL, &[condition])
}

struct Interior<'a> {
    /// At the end of the check.
    b: Builder<'a>,
    rules: Rules<'a>,
    early: SecondaryMap<Value, Option<Early>>,
    loose: FxHashMap<Value, Loose>,
    /// The check's own copies of early values.
    copies: FxHashMap<Value, Value>,
    /// Booleans that are the same along each row.
    assumptions: Vec<Value>,
}

impl Interior<'_> {
    fn early(&self, value: Value) -> Option<Early> {
        self.b.function[value]
            .op
            .is_floating()
            .then(|| Early {
                shape: self.rules.given(self.b.function, value),
                depth: 0,
                is_wide_ranging: false,
                is_assumed: false,
            })
            .or(self.early[value])
    }

    fn shape(&self, value: Value) -> Shape {
        self.early(value).expect("an operand of an early value").shape
    }

    /// Records an instruction as early if its operands are.
    fn learn(&mut self, value: Value) -> Option<Early> {
        let inst = &self.b.function[value];
        let is_wide_ranging = matches!(inst.op, Op::Query(Query::GroupId, _));
        let mut early =
            Early { shape: Shape::UNIFORM, depth: 0, is_wide_ranging, is_assumed: false };
        for &arg in &inst.args {
            let arg = self.early(arg)?;
            early.depth = early.depth.max(arg.depth + 1);
            early.is_wide_ranging |= arg.is_wide_ranging;
            early.is_assumed |= arg.is_assumed;
        }
        early.shape = self.rules.of(self.b.function, value, |arg| self.shape(arg));
        self.early[value] = (early.depth <= DEEPEST).then_some(early);
        self.early[value]
    }

    /// Returns a value of the check that replaces an early instruction.
    fn simplify(&mut self, value: Value, early: Early) -> Option<Value> {
        let inst = self.b.function[value].clone();
        let first = *inst.args.first().filter(|_| !early.shape.is_uniform())?;
        if self.b.ty(first).is_vector() || inst.ty.is_vector() {
            return None;
        }
        let start = self.b.function[Function::ENTRY].insts.len();
        let simpler = match inst.op {
            Op::Compare(comparison) => self.comparison(comparison, first, inst.args[1]),
            _ if early.shape.lanes.is_uniform() || early.shape.lanes.stride().is_some() => None,
            Op::Binary(op) => self.binary(op, &inst),
            Op::Select => self.select(&inst),
            Op::Unary(UnaryOp::Abs) => self.ends(first, true).map(|[least, _]| {
                let zero = self.b.int(inst.ty, 0);
                self.assume(Comparison::Sle, zero, least);
                self.copy(first)
            }),
            Op::Cast(op @ (CastOp::Sext | CastOp::Zext)) => {
                let signed = op == CastOp::Sext;
                self.ends(first, signed).map(|_| {
                    let start = self.lane(first, 0);
                    let start = self.b.resize(start, inst.ty, signed);
                    self.count_from(start, first)
                })
            }
            _ => None,
        }?;
        self.adopt_from(start, early);
        Some(simpler)
    }

    /// Notes what is loose, and returns a replacement for a test or clamp of something loose.
    fn simplify_loose(&mut self, value: Value, slack: Option<(usize, [i64; 2])>) -> Option<Value> {
        use BinaryOp::{Smax, Smin, Umax, Umin};
        use Comparison::{Sle, Slt, Ule, Ult};
        let inst = self.b.function[value].clone();
        if let Some((index, [least, most])) = slack {
            let moves = |early: Early| early.is_wide_ranging && !early.shape.is_uniform();
            let anchor = inst.args[index];
            let own = self
                .early(anchor)
                .filter(|&early| moves(early))
                .map(|_| Loose { anchor, slack: [0; 2] });
            let Loose { anchor, slack } = own.or(self.loose.get(&anchor).copied())?;
            self.loose.insert(value, Loose { anchor, slack: [slack[0] + least, slack[1] + most] });
            return None;
        }
        let side = inst.args.iter().position(|arg| self.loose.contains_key(arg))?;
        let signed = match inst.op {
            Op::Compare(Slt | Sle) | Op::Binary(Smin | Smax) => true,
            Op::Compare(Ult | Ule) | Op::Binary(Umin | Umax) => false,
            _ => return None,
        };
        let (Loose { anchor, slack }, bound) = (self.loose[&inst.args[side]], inst.args[1 - side]);
        let is_strided = self.span(anchor).is_some();
        let is_test = matches!(inst.op, Op::Compare(_)) && self.shape(anchor).lanes.is_uniform();
        self.early(bound)
            .filter(|bound| bound.shape.lanes.is_uniform() && (is_strided || is_test))?;

        let (start, at_most) =
            (self.b.function[Function::ENTRY].insts.len(), if signed { Sle } else { Ule });
        let (ends, bound) = (self.ends_or_same(anchor, signed), self.copy(bound));
        let [least, most] =
            [0, 1].map(|end| self.b.binary_imm(BinaryOp::Add, ends[end], slack[end]));
        self.assume(at_most, least, most);
        let mut operands = [[bound; 2]; 2];
        operands[side] = [least, most];
        let simpler = match inst.op {
            Op::Compare(comparison) => self.settle(comparison, operands[0], operands[1]),
            _ => {
                let is_min = matches!(inst.op, Op::Binary(Smin | Umin));
                let (below, above) = if is_min { (most, bound) } else { (bound, least) };
                self.assume(at_most, below, above);
                inst.args[side]
            }
        };
        self.adopt_from(start, self.early(anchor)?);
        Some(simpler)
    }

    /// Records the check's instructions from `start` on as early, like `early`.
    fn adopt_from(&mut self, start: usize, early: Early) {
        for index in start..self.b.function[Function::ENTRY].insts.len() {
            let own = self.b.function[Function::ENTRY].insts[index];
            self.copies.insert(own, own);
            let shape = self.rules.of(self.b.function, own, |arg| self.shape(arg));
            self.early[own] = Some(Early { shape, is_assumed: true, ..early });
        }
    }

    fn comparison(&mut self, comparison: Comparison, x: Value, y: Value) -> Option<Value> {
        use Comparison::*;
        let moves = |this: &Self, value| !this.shape(value).lanes.is_uniform();
        if !self.b.ty(x).is_int()
            || ![x, y].iter().all(|&v| !moves(self, v) || self.span(v).is_some())
        {
            return None;
        }
        let (x_ends, y_ends) = match comparison {
            Slt | Sle => (self.ends_or_same(x, true), self.ends_or_same(y, true)),
            Ult | Ule => (self.ends_or_same(x, false), self.ends_or_same(y, false)),
            _ => return self.inequality(comparison, x, y),
        };
        Some(self.settle(comparison, x_ends, y_ends))
    }

    /// Assumes that an ordering is the same for all values between these ends.
    fn settle(&mut self, comparison: Comparison, x_ends: [Value; 2], y_ends: [Value; 2]) -> Value {
        let always = self.b.compare(comparison, x_ends[1], y_ends[0]);
        let ever = self.b.compare(comparison, x_ends[0], y_ends[1]);
        let always = all(&mut self.b, always);
        self.assume(Comparison::Eq, always, ever);
        always
    }

    /// Assumes that no lane is the one whose values are equal.
    fn inequality(&mut self, comparison: Comparison, x: Value, y: Value) -> Option<Value> {
        let (x, y) = if self.shape(x).lanes.is_uniform() { (y, x) } else { (x, y) };
        // Rows that alternate, as for `y % 2 == 0`, would make every gang fail.
        let counts = |step: crate::analysis::Step| step.is_uniform() || step.stride().is_some();
        if !self.shape(y).lanes.is_uniform()
            || !counts(self.shape(x).rows)
            || !counts(self.shape(y).rows)
        {
            return None;
        }
        let descends = self.shape(x).lanes.stride().is_some_and(|stride| stride < 0);
        let least = self.lane(x, if descends { self.rules.gang.lanes - 1 } else { 0 });
        let (target, span) = (self.copy(y), self.span(x).unwrap_or(0));
        let (distance, span) =
            (self.b.binary(BinaryOp::Sub, target, least), self.b.int(self.b.ty(x), span));
        self.assume(Comparison::Ult, span, distance);
        Some(self.b.int(Type::BOOL, (comparison == Comparison::Ne).into()))
    }

    fn binary(&mut self, op: BinaryOp, inst: &Inst) -> Option<Value> {
        use BinaryOp::*;
        let (mut x, mut y) = (inst.args[0], inst.args[1]);
        if op.is_commutative() && self.shape(x).lanes.is_uniform() {
            (x, y) = (y, x);
        }
        let span = self.span(x).filter(|_| self.shape(y).lanes.is_uniform())?;
        let constant = self.b.function.as_signed(y);
        // How far apart the places are at which the result jumps.
        let period = match op {
            Smin | Smax | Umin | Umax => None,
            Sdiv | Udiv | Srem | Urem => constant,
            Lshr | Ashr => Some(1 << (constant? & 31)),
            And => constant?.checked_add(1).filter(|period| period.count_ones() == 1)?.into(),
            _ => return None,
        };
        if period.is_some_and(|period| period / 4 < span) {
            return None;
        }
        let signed = matches!(op, Smin | Smax | Sdiv | Srem | Ashr);
        let ([least, most], y) = (self.ends(x, signed)?, self.copy(y));
        let [low, high] = [least, most].map(|end| self.b.binary(op, end, y));
        Some(match op {
            Smin | Umin | Smax | Umax => {
                let at_most = if signed { Comparison::Sle } else { Comparison::Ule };
                let (below, above) = if matches!(op, Smin | Umin) { (most, y) } else { (y, least) };
                self.assume(at_most, below, above);
                self.copy(x)
            }
            Sdiv | Udiv | Lshr | Ashr => {
                self.assume(Comparison::Eq, low, high);
                low
            }
            _ => {
                // A remainder that has dropped back anywhere has not risen by the whole span.
                let (rise, span) = (self.b.binary(Sub, high, low), self.b.int(inst.ty, span));
                self.assume(Comparison::Eq, rise, span);
                if op != And {
                    let zero = self.b.int(inst.ty, 0);
                    self.assume(Comparison::Slt, zero, y);
                    self.assume(Comparison::Sle, zero, least);
                }
                let ascends = self.shape(x).lanes.stride()? > 0;
                self.count_from(if ascends { low } else { high }, x)
            }
        })
    }

    /// Where the arms count differently, as for a mirrored edge, assumes the one that rises.
    fn select(&mut self, inst: &Inst) -> Option<Value> {
        let condition = self.early(inst.args[0])?;
        let rise = |&arm: &usize| self.shape(inst.args[arm]).lanes.stride().filter(|&s| s > 0);
        let arm = [1, 2].into_iter().filter(|arm| rise(arm).is_some()).min_by_key(rise)?;
        (condition.is_assumed && condition.shape.lanes.is_uniform()).then(|| {
            let (actual, wanted) =
                (self.copy(inst.args[0]), self.b.int(Type::BOOL, (arm == 1).into()));
            self.assume(Comparison::Eq, actual, wanted);
            self.copy(inst.args[arm])
        })
    }

    /// The distance between the ends of a strided value, if it is short for the type.
    fn span(&self, value: Value) -> Option<i64> {
        let stride = self.shape(value).lanes.stride().filter(|_| self.b.ty(value).is_int())?;
        let span = stride.checked_abs()?.checked_mul((self.rules.gang.lanes - 1).into())?;
        (span >> (self.b.ty(value).bits() - 2) == 0).then_some(span)
    }

    /// The least and the greatest lane of a strided value, assuming that it does not wrap.
    fn ends(&mut self, value: Value, signed: bool) -> Option<[Value; 2]> {
        let (shape, lanes) = (self.shape(value), self.rules.gang.lanes);
        self.span(value)?;
        let mut ends = [0, lanes - 1].map(|lane| self.lane(value, lane));
        if shape.lanes.stride()? < 0 {
            ends.reverse();
        }
        if shape.counting_bits(lanes).is_none() {
            self.assume(if signed { Comparison::Sle } else { Comparison::Ule }, ends[0], ends[1]);
        }
        Some(ends)
    }

    fn ends_or_same(&mut self, value: Value, signed: bool) -> [Value; 2] {
        self.ends(value, signed).unwrap_or_else(|| [self.copy(value); 2])
    }

    /// The value that is `start` in the first lane, and has the stride of `like`.
    fn count_from(&mut self, start: Value, like: Value) -> Value {
        let lane = self.b.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
        let lane = self.b.resize(lane, self.b.ty(start), false);
        let stride = self.shape(like).lanes.stride().expect("the value is strided");
        let distance = self.b.binary_imm(BinaryOp::Mul, lane, stride);
        self.b.binary(BinaryOp::Add, start, distance)
    }

    fn lane(&mut self, value: Value, lane: u16) -> Value {
        let args = [self.copy(value), self.b.int(Type::I32, lane.into())];
        self.b.emit(Op::Collective(Collective::Broadcast, Scope::Gang), self.b.ty(value), &args)
    }

    fn copy(&mut self, value: Value) -> Value {
        let definition = |function: &Function, value| {
            let inst: &Inst = &function[value];
            (inst.op != Op::Param).then(|| inst.clone())
        };
        copy_expression(&mut self.b, value, &mut self.copies, &definition)
    }

    fn assume(&mut self, comparison: Comparison, x: Value, y: Value) {
        let holds = self.b.compare(comparison, x, y);
        self.assumptions.push(holds);
    }
}
