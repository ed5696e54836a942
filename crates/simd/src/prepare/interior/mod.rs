//! Makes the version of a gang's code for the interior of its range.
//!
//! ```text
//! if (x < width)                  =>    if (x_first < 1 || x_last >= width) return false;
//!     out[x] = in[max(x - 1, 0)];       out[x] = in[x - 1];
//! ```
//!
//! Bounds tests, clamps and wrap-arounds depend on the id, but for nearly every gang they come out
//! the same in all lanes. Each is monotonic, so the gang's first and last lanes can tell. The
//! version checks those on entry, returns false if they differ, and otherwise runs without masks
//! and with plain strides.

mod anchored;
mod operations;

use manylane_analysis::Provenance;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    BinaryOp, Builder, Collective, Comparison, EntitySet, Function, Inst, Op, Query, Scope,
    SecondaryMap, Terminator, Type, Value,
};
use rustc_hash::FxHashMap;

use self::anchored::{Anchored, small_offsets};
use crate::analysis::{Rules, Shape, View};
use crate::edit::{address_count, copy_expression, split_block};
use crate::gang::Setting;
use crate::{Gang, Remark, RemarkKind};

/// The deepest expression that the check repeats.
const DEEPEST: u32 = 40;

/// The most things assumed: each costs time in every gang, and more gangs fail.
const MOST_ASSUMPTIONS: usize = 96;

/// What is known of an *early* value: one that the check on entry can compute for itself.
#[derive(Clone, Copy)]
struct Early {
    shape: Shape,
    depth: u32,
    /// Whether it counts through the whole range, and not only through one short work-group.
    is_wide_ranging: bool,
    /// Whether it is the same in all lanes only by assumption.
    is_assumed: bool,
}

/// Returns what was assumed. If anything was, the function now returns whether it ran.
pub fn assume_interior(
    function: &mut Function,
    gang: Gang,
    short_rows: bool,
    setting: &Setting,
) -> Vec<Remark> {
    let steering = steering_values(function);
    let provenance = Provenance::new(function);
    let rules = setting.rules(gang, View::Gang, &provenance);
    let offsets = small_offsets(function, &steering, setting);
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
        anchored: FxHashMap::default(),
        copies: FxHashMap::default(),
        assumptions: Vec::new(),
    };
    for param in interior.b.function.params().to_vec() {
        let shape = rules.given(interior.b.function, param);
        let early = Early { shape, depth: 0, is_wide_ranging: !short_rows, is_assumed: false };
        interior.early[param] = Some(early);
    }
    let mut remarks = Vec::new();
    let mut names = FxHashMap::default();
    // These are only right once the check has passed, so it must not load through them.
    let mut unchecked = EntitySet::new();
    for value in insts {
        let inst = &mut interior.b.function[value];
        let is_unchecked =
            inst.args.iter().any(|arg| names.contains_key(arg) || unchecked.contains(*arg));
        unchecked.extend(is_unchecked.then_some(value));
        inst.args.iter_mut().for_each(|arg| *arg = *names.get(arg).unwrap_or(arg));
        let span = inst.span;
        let may_move = inst.op.is_pure() || !is_unchecked && early_loads.contains(&value);
        let early = may_move.then(|| interior.learn(value)).flatten();
        if !steering.contains(value) || interior.assumptions.len() >= MOST_ASSUMPTIONS {
            continue;
        }
        let simpler = match early {
            Some(early) if early.is_wide_ranging => interior.simplify(value, early),
            Some(_) => None,
            None => interior.simplify_anchored(value, offsets.get(&value).copied()),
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
    let yes = b.int(Type::BOOL, 1);
    let no = b.int(Type::BOOL, 0);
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

/// The values that *steer*: those that addresses and branches depend on, other than through memory.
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

fn all(b: &mut Builder, condition: Value) -> Value {
    b.emit(Op::Collective(Collective::Reduce(BinaryOp::And), Scope::Gang), Type::BOOL, &[condition])
}

struct Interior<'a> {
    /// At the end of the check.
    b: Builder<'a>,
    rules: Rules<'a>,
    early: SecondaryMap<Value, Option<Early>>,
    anchored: FxHashMap<Value, Anchored>,
    /// The check's own copies of early values.
    copies: FxHashMap<Value, Value>,
    /// Booleans that are the same along each row.
    assumptions: Vec<Value>,
}

impl Interior<'_> {
    fn early(&self, value: Value) -> Option<Early> {
        if !self.b.function[value].op.is_floating() {
            return self.early[value];
        }
        let shape = self.rules.given(self.b.function, value);
        Some(Early { shape, depth: 0, is_wide_ranging: false, is_assumed: false })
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
        early.is_wide_ranging &= early.shape.lanes.is_uniform() || !self.starts_again_soon(inst);
        self.early[value] = (early.depth <= DEEPEST).then_some(early);
        self.early[value]
    }

    /// Whether an instruction counts through so few values that most gangs hold both ends, as
    /// `id & 7` does.
    fn starts_again_soon(&self, inst: &Inst) -> bool {
        let most = inst.args.get(1).and_then(|&it| self.b.function.as_constant(it));
        matches!(inst.op, Op::Binary(BinaryOp::And | BinaryOp::Urem))
            && most.is_some_and(|most| most <= 2 * u64::from(self.rules.gang.lanes))
    }

    /// Marks as early what the check has emitted since index `start`, with the depth of `early`.
    fn adopt_from(&mut self, start: usize, early: Early) {
        for index in start..self.b.function[Function::ENTRY].insts.len() {
            let own = self.b.function[Function::ENTRY].insts[index];
            self.copies.insert(own, own);
            let shape = self.rules.of(self.b.function, own, |arg| self.shape(arg));
            self.early[own] = Some(Early { shape, is_assumed: true, ..early });
        }
    }

    /// The distance between the ends of a strided value, if it is short for the type.
    fn span(&self, value: Value) -> Option<i64> {
        let stride = self.shape(value).lanes.stride().filter(|_| self.b.ty(value).is_int())?;
        let span = stride.checked_abs()?.checked_mul((self.rules.gang.lanes - 1).into())?;
        (span >> (self.b.ty(value).bits() - 2) == 0).then_some(span)
    }

    /// The least and the greatest lane of a strided value, assuming that it does not wrap.
    fn ends(&mut self, value: Value, signed: bool) -> Option<[Value; 2]> {
        let shape = self.shape(value);
        let lanes = self.rules.gang.lanes;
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
        self.count_by(start, self.shape(like).lanes.stride().expect("the value is strided"))
    }

    fn count_by(&mut self, start: Value, stride: i64) -> Value {
        let lane = self.b.emit(Op::Query(Query::Lane, 0), Type::I32, &[]);
        let lane = self.b.resize(lane, self.b.ty(start), false);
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
