//! Settles tests and clamps of `x + dx`, where `x` is known on entry and a short loop counts `dx`.

use manylane_ir::{BinaryOp, Comparison, EntitySet, Function, Op, Value};
use rustc_hash::FxHashMap;

use super::{Early, Interior};
use crate::gang::Setting;

/// The furthest that a loop's counter may take a value from where it starts. Gangs within that
/// distance of a bound fail the check.
const MOST_SLACK: i64 = 64;

/// A value that lies within constant bounds of an early one, as `x + dx` does in a short loop.
#[derive(Clone, Copy)]
pub struct Anchored {
    anchor: Value,
    slack: [i64; 2],
}

/// An instruction that adds something within `slack` to its operand with this index.
#[derive(Clone, Copy)]
pub struct Offset {
    index: usize,
    slack: [i64; 2],
}

/// The sums and differences that have a small operand.
pub fn small_offsets(
    function: &Function,
    steering: &EntitySet<Value>,
    setting: &Setting,
) -> FxHashMap<Value, Offset> {
    let ranges = manylane_analysis::Ranges::new(function, &setting.context());
    let mut offsets = FxHashMap::default();
    for &block in &ranges.cfg().order {
        for &value in function[block].insts.iter().filter(|&&value| steering.contains(value)) {
            let added_to = |index: usize| {
                let range = ranges.at(function, function[value].args[1 - index], block);
                (range.smin >= -MOST_SLACK && range.smax <= MOST_SLACK)
                    .then_some(Offset { index, slack: [range.smin, range.smax] })
            };
            let negated = |it: Offset| Offset { slack: [-it.slack[1], -it.slack[0]], ..it };
            let ty = function.ty(value);
            let found = match function[value].op {
                _ if ty.is_vector() || ty.lane_bits(64) < 32 => None,
                Op::Binary(BinaryOp::Add) => added_to(0).or_else(|| added_to(1)),
                Op::Binary(BinaryOp::Sub) => added_to(0).map(negated),
                _ => None,
            };
            offsets.extend(found.map(|found| (value, found)));
        }
    }
    offsets
}

impl Interior<'_> {
    /// Notes which values are [`Anchored`], and returns a replacement for a test or clamp of one.
    pub fn simplify_anchored(&mut self, value: Value, offset: Option<Offset>) -> Option<Value> {
        use BinaryOp::{Smax, Smin, Umax, Umin};
        use Comparison::{Sle, Slt, Ule, Ult};
        let inst = self.b.function[value].clone();
        if let Some(Offset { index, slack: [least, most] }) = offset {
            let moves = |early: Early| early.is_wide_ranging && !early.shape.is_uniform();
            let anchor = inst.args[index];
            let own =
                self.early(anchor).is_some_and(moves).then_some(Anchored { anchor, slack: [0; 2] });
            let Anchored { anchor, slack } = own.or(self.anchored.get(&anchor).copied())?;
            self.anchored
                .insert(value, Anchored { anchor, slack: [slack[0] + least, slack[1] + most] });
            return None;
        }
        let side = inst.args.iter().position(|arg| self.anchored.contains_key(arg))?;
        let signed = match inst.op {
            Op::Compare(Slt | Sle) | Op::Binary(Smin | Smax) => true,
            Op::Compare(Ult | Ule) | Op::Binary(Umin | Umax) => false,
            _ => return None,
        };
        let Anchored { anchor, slack } = self.anchored[&inst.args[side]];
        let bound = inst.args[1 - side];
        let is_strided = self.span(anchor).is_some();
        let is_test = matches!(inst.op, Op::Compare(_)) && self.shape(anchor).lanes.is_uniform();
        self.early(bound)
            .filter(|bound| bound.shape.lanes.is_uniform() && (is_strided || is_test))?;

        let start = self.b.function[Function::ENTRY].insts.len();
        let at_most = if signed { Sle } else { Ule };
        let ends = self.ends_or_same(anchor, signed);
        let bound = self.copy(bound);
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
}
