//! The shape of one instruction, given the shapes of its operands.

use manylane_analysis::{LowBits, Origin, Provenance};
use manylane_ir::BinaryOp::*;
use manylane_ir::{
    BinaryOp, CastOp, Collective, Comparison, Function, Op, Query, Scope, Type, UnaryOp, Value,
};

use super::{Shape, Step};
use crate::Gang;
use crate::edit::is_observed;

/// The most bytes that a gang's addresses may span and still count as strided when their offsets
/// are 32 bits wide. A lane that is off then stays within the margin of a near object.
const NEAR_SPAN: u64 = 1 << 28;

/// Which work-items are being compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Those of a gang, told apart by [`Query::Lane`].
    Gang,
    /// Those that a gang would hold if its lanes and its rows lay along these dimensions.
    Planned { across: u8, down: u8 },
    /// Those of a whole work-group.
    Group,
}

/// The rules of shapes for one function.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub gang: Gang,
    pub view: View,
    pub provenance: &'a Provenance,
    pub address_bits: u32,
    /// Gives the shape that most gangs have, taking it that no index wraps or is clamped. Code
    /// that relies on such a shape must test for it.
    pub speculative: bool,
}

impl Rules<'_> {
    /// The shape of a value about which nothing is known.
    pub fn varying(&self) -> Shape {
        self.fit(Shape::VARYING)
    }

    /// Nothing varies along an axis of length 1.
    fn fit(&self, shape: Shape) -> Shape {
        let along = |length, step| if length == 1 { Step::UNIFORM } else { step };
        let lanes = along(self.gang.lanes, shape.lanes);
        let rows = along(self.gang.rows, shape.rows);
        Shape { lanes, rows, ..shape }
    }

    /// The shape of a parameter of the function, or of a constant.
    pub fn given(&self, function: &Function, value: Value) -> Shape {
        let low = match function[value].op {
            Op::Const(raw) => LowBits::new(function.ty(value).lane_bits(64), raw),
            Op::Undef => LowBits::zeros_in(64),
            _ => LowBits::zeros_in(function.pointer_facts[value].align_log2.into()),
        };
        Shape { low, ..Shape::UNIFORM }
    }

    /// The shape of an instruction. The rules below find its steps, and [`LowBits`] the rest.
    pub fn of(&self, function: &Function, value: Value, shape: impl Fn(Value) -> Shape) -> Shape {
        let inst = &function[value];
        let scrambled = inst.args.iter().fold(Shape::UNIFORM, |all, &arg| Shape {
            lanes: all.lanes.join(shape(arg).lanes).scrambled(),
            rows: all.rows.join(shape(arg).rows).scrambled(),
            ..all
        });
        let is_number = |ty: Type| !ty.is_vector() && (ty.is_int() || ty.is_ptr());
        let arg = |index: usize| shape(inst.args[index]);
        let steps = match inst.op {
            Op::Query(query, dimension) => self.query(query, dimension),
            Op::Collective(kind, scope) => self.collective(kind, scope, scrambled),
            Op::Clock(_) => return Shape::VARYING,
            ref op if manylane_ir::debug::as_stop(op).is_some() => return Shape::VARYING,
            Op::Atomic(_) | Op::Call(_) | Op::CallIndirect | Op::CallLanes { .. } | Op::Print => {
                Shape::VARYING
            }
            _ if is_observed(function, inst) => Shape::VARYING,
            // Until the plan is made, one slot stands for the copies of all work-items.
            Op::Load(_)
                if matches!(
                    (self.view, self.provenance.of(inst.args[0])),
                    (View::Planned { .. }, Origin::Slot(_))
                ) =>
            {
                Shape::VARYING
            }
            Op::Compare(comparison) if self.is_settled(comparison, arg(0), arg(1)) => {
                Shape { lanes: Step::UNIFORM, ..scrambled }
            }
            _ if !is_number(inst.ty) => scrambled,
            Op::SlotAddress(slot) => Shape {
                low: LowBits::zeros_in(function.slots[slot].align.ilog2()),
                ..Shape::UNIFORM
            },
            // No test on entry can tell that a gang shares the quotients of what a loop carries.
            Op::Binary(Sdiv | Udiv | Srem | Urem)
                if matches!(self.view, View::Planned { .. })
                    && function[inst.args[0]].op == Op::Param
                    && function.as_constant(inst.args[1]).is_none() =>
            {
                scrambled
            }
            Op::Binary(op) => {
                let constant = function.as_signed(inst.args[1]);
                self.binary(op, inst.ty, [arg(0), arg(1)], constant).unwrap_or(scrambled)
            }
            Op::Unary(UnaryOp::Not) => scaled(arg(0), -1, inst.ty),
            Op::Unary(UnaryOp::Abs) if self.speculative => arg(0),
            Op::Cast(op) if is_number(function.ty(inst.args[0])) => match op {
                CastOp::Sext | CastOp::Zext => self.extended(arg(0), function.ty(inst.args[0])),
                CastOp::Trunc | CastOp::PtrToInt | CastOp::IntToPtr | CastOp::Space => {
                    scaled(arg(0), 1, inst.ty)
                }
                _ => scrambled,
            },
            Op::PtrAdd => sum(arg(0), self.offset(function, value, arg(1)), inst.ty),
            Op::Select => self.select(arg(0), arg(1), arg(2)),
            _ => scrambled,
        };
        let low = match inst.op {
            Op::Query(..) | Op::SlotAddress(_) => steps.low,
            _ if inst.ty.is_vector() => LowBits::UNKNOWN,
            _ => LowBits::of(inst, |index| {
                arg(index).low.truncated(function.ty(inst.args[index]).lane_bits(64))
            }),
        };
        self.fit(Shape { low, ..steps })
    }

    fn query(&self, query: Query, dimension: u8) -> Shape {
        let (across, down) = match (query, self.view) {
            (Query::Lane | Query::GlobalId | Query::LocalId, View::Group) => return Shape::VARYING,
            (Query::Lane, _) if dimension == 2 => {
                return Shape { lanes: Step::By(1), ..Shape::VARYING };
            }
            (Query::Lane, _) => (0, 1),
            (Query::GlobalId | Query::LocalId, View::Planned { across, down }) => (across, down),
            _ => return Shape::UNIFORM,
        };
        let step = |axis| Step::By((axis == dimension).into());
        let zeros = match query {
            _ if dimension != across => 0,
            Query::Lane => 64,
            _ => self.gang.lanes.ilog2(),
        };
        Shape { lanes: step(across), rows: step(down), low: LowBits::zeros_in(zeros) }
    }

    fn collective(&self, kind: Collective, scope: Scope, operands: Shape) -> Shape {
        match (kind, scope) {
            (_, Scope::SubGroup) if self.view == View::Group => Shape::VARYING,
            (Collective::Broadcast, Scope::Gang) => Shape { lanes: Step::UNIFORM, ..operands },
            (Collective::Reduce(_) | Collective::Broadcast | Collective::Ballot, _) => {
                Shape::UNIFORM
            }
            _ => Shape::VARYING,
        }
    }

    /// Whether a comparison has one answer for a whole row. `8 * gang + lane < 16 * n` has, because
    /// a multiple of 16 cannot fall between two of 8 aligned lanes.
    fn is_settled(&self, comparison: Comparison, left: Shape, right: Shape) -> bool {
        let (counter, bound) = match comparison {
            Comparison::Slt | Comparison::Ult => (left, right),
            Comparison::Sle | Comparison::Ule => (right, left),
            _ => return false,
        };
        // Under 8 bits, so that the row cannot cross the sign bit of any type.
        let bits = counter.counting_bits(self.gang.lanes).filter(|&bits| bits < 8);
        bound.lanes.is_uniform() && bits.is_some_and(|bits| bits <= bound.low.zeros())
    }

    fn binary(
        &self,
        op: BinaryOp,
        ty: Type,
        [x, y]: [Shape; 2],
        constant: Option<i64>,
    ) -> Option<Shape> {
        let product = |a: Step, b: Step| match (a, b) {
            (Step::UNIFORM, other) | (other, Step::UNIFORM) => other.join(Step::UNIFORM),
            _ => Step::Varying,
        };
        let shift = constant.map(|count| count as u32 & (ty.bits() - 1));
        Some(match (op, constant) {
            (Add, _) => sum(x, y, ty),
            (Sub, _) => sum(x, scaled(y, -1, ty), ty),
            (Mul, Some(factor)) => scaled(x, factor, ty),
            (Shl, Some(_)) => scaled(x, 1 << shift?, ty),
            (Mul, None) => {
                Shape { lanes: product(x.lanes, y.lanes), rows: product(x.rows, y.rows), ..x }
            }
            (Shl, None) => Shape {
                lanes: product(x.lanes, y.lanes.scrambled()),
                rows: product(x.rows, y.rows.scrambled()),
                ..x
            },
            _ => {
                let (x, y) =
                    if op.is_commutative() && x.lanes.is_uniform() { (y, x) } else { (x, y) };
                let lanes = match y.lanes {
                    Step::UNIFORM if x.lanes.is_uniform() => Step::UNIFORM,
                    Step::UNIFORM if keeps_low_bits(op, x.lanes, constant) => Step::UNIFORM,
                    Step::UNIFORM => (self.by_alignment(op, ty, x, y, constant))
                        .or_else(|| self.by_speculation(op, x.lanes, constant))
                        .unwrap_or(Step::Varying),
                    // Away from the edges, a reflected coordinate is the one that rises.
                    _ if self.speculative && matches!(op, Smin | Smax | Umin | Umax) => {
                        rising(x, y).unwrap_or(Step::Varying)
                    }
                    _ => Step::Varying,
                };
                Shape { lanes, rows: x.rows.join(y.rows).scrambled(), ..x }
            }
        })
    }

    /// The step of `x op y` for a uniform `y`, where the bits that count the lanes of `x` are all
    /// kept or all dropped, as in `id & 255` and `id >> 4` for 8 lanes.
    fn by_alignment(
        &self,
        op: BinaryOp,
        ty: Type,
        x: Shape,
        y: Shape,
        constant: Option<i64>,
    ) -> Option<Step> {
        let bits = x.counting_bits(self.gang.lanes).filter(|&bits| bits < ty.bits())?;
        let clear = y.low.zeros() >= bits;
        match (op, constant) {
            (And | Udiv, _) if clear => Some(Step::UNIFORM),
            (Or | Xor, _) if clear => Some(x.lanes),
            (Urem, Some(1..)) if clear => Some(x.lanes),
            (And, Some(mask)) if mask.trailing_ones() >= bits => Some(x.lanes),
            (Lshr | Ashr, Some(count)) => {
                let count = count as u32 & (ty.bits() - 1);
                let stride = x.lanes.stride()?;
                let exact = stride.trailing_zeros() >= count;
                (count >= bits || exact).then_some(Step::By(stride >> count))
            }
            _ => None,
        }
    }

    /// The step of `x op y`, for a uniform `y`, in a gang that lies away from every edge.
    fn by_speculation(&self, op: BinaryOp, x: Step, constant: Option<i64>) -> Option<Step> {
        let span = x.stride().filter(|_| self.speculative)?.unsigned_abs();
        let span = span.saturating_mul(self.gang.lanes.into());
        let exceeds = |period: i64| period.unsigned_abs() > span;
        match op {
            Smin | Smax | Umin | Umax => Some(x),
            Sdiv | Udiv if constant.is_none_or(exceeds) => Some(Step::UNIFORM),
            Srem | Urem if constant.is_none_or(exceeds) => Some(x),
            Lshr | Ashr if constant.is_some_and(|count| exceeds(1 << (count & 31))) => {
                Some(Step::UNIFORM)
            }
            And if constant.is_none_or(|mask| exceeds(1 << mask.trailing_ones().min(62))) => {
                Some(x)
            }
            _ => None,
        }
    }

    /// The shape of an integer of type `from` once it is widened.
    fn extended(&self, shape: Shape, from: Type) -> Shape {
        let bits = shape.counting_bits(self.gang.lanes);
        let keeps = self.speculative || bits.is_some_and(|bits| bits < from.bits());
        let lanes = if keeps { shape.lanes } else { shape.lanes.scrambled() };
        Shape { lanes, rows: shape.rows.scrambled(), ..shape }
    }

    /// The shape of a `PtrAdd`'s offset, once it is as wide as a pointer.
    fn offset(&self, function: &Function, pointer: Value, shape: Shape) -> Shape {
        let ty = function.ty(function[pointer].args[1]);
        if ty.bits() == self.address_bits {
            return shape;
        }
        if !self.provenance.is_near(pointer) {
            return self.extended(shape, ty);
        }
        let near = |step: Step, length: u16| match step {
            Step::By(bytes) if bytes.unsigned_abs() * u64::from(length) < NEAR_SPAN => step,
            _ => Step::Varying,
        };
        let lanes = near(shape.lanes, self.gang.lanes);
        let rows = near(shape.rows, self.gang.rows);
        Shape { lanes, rows, ..shape }
    }

    /// The shape of a block parameter that may receive either. If one path clamps or reflects a
    /// coordinate and the other leaves it rising, speculation takes the rising one.
    pub fn join(&self, x: Shape, y: Shape) -> Shape {
        let either = x.join(y);
        match (x.lanes, y.lanes) {
            (Step::By(a), Step::By(b)) if self.speculative && (a > 0) != (b > 0) => {
                Shape { lanes: Step::By(a.max(b)), ..either }
            }
            _ => either,
        }
    }

    fn select(&self, condition: Shape, x: Shape, y: Shape) -> Shape {
        let either = x.join(y);
        let choose =
            |condition: Step, step| if condition.is_uniform() { step } else { Step::Varying };
        let mut lanes = choose(condition.lanes, either.lanes);
        if self.speculative {
            lanes = rising(x, y).or(either.lanes.stride().map(Step::By)).unwrap_or(lanes);
        }
        Shape { lanes, rows: choose(condition.rows, either.rows), ..either }
    }
}

/// Whether `op` masks away every bit that the step changes, as in `(4 * id) & 3`.
fn keeps_low_bits(op: BinaryOp, step: Step, constant: Option<i64>) -> bool {
    let zeros = step.stride().map_or(0, i64::trailing_zeros);
    op == And && constant.is_some_and(|mask| mask as u64 >> zeros == 0)
}

/// The smallest positive stride of two alternatives, unless one of them is varying.
fn rising(x: Shape, y: Shape) -> Option<Step> {
    let strides = [x, y].into_iter().filter_map(|arm| arm.lanes.stride()).filter(|&s| s > 0);
    strides.min().filter(|_| x.lanes.join(y.lanes) != Step::Varying).map(Step::By)
}

fn sum(x: Shape, y: Shape, ty: Type) -> Shape {
    Shape { lanes: x.lanes.plus(y.lanes, ty), rows: x.rows.plus(y.rows, ty), ..x }
}

fn scaled(x: Shape, factor: i64, ty: Type) -> Shape {
    Shape { lanes: x.lanes.times(factor, ty), rows: x.rows.times(factor, ty), ..x }
}
