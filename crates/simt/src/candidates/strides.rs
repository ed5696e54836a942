//! Guesses how integers and addresses change from one work-item to the next. The guesses only guide
//! choices of speed: a clamped or masked index is taken to move as the plain one does.

use std::hash::{BuildHasher, Hash};

use manylane_analysis::{Uniformity, linear_operands, split_sum};
use manylane_ir::BinaryOp::*;
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Function, Op, Query, SecondaryMap, Value};
use rustc_hash::FxBuildHasher;

/// The step of a value that follows no pattern. It takes each access to a line of its own.
pub const SCATTERED: f64 = 1021.0;

/// The index of the step from one iteration of an innermost loop to the next.
pub const ALONG_LOOP: usize = 3;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Strides {
    /// Along x, y and z, and [`ALONG_LOOP`].
    pub steps: [f64; 4],
    pub constant: f64,
    /// Tells apart values that differ by more than their constants.
    pub rest: u64,
    /// Something that follows no pattern is part of it.
    pub is_irregular: bool,
}

impl Strides {
    fn plus(mut self, other: Strides, factor: f64) -> Strides {
        (0..4).for_each(|axis| self.steps[axis] += other.steps[axis] * factor);
        self.constant += other.constant * factor;
        self.rest = self.rest.wrapping_add(other.rest.wrapping_mul(factor.to_bits() >> 40 | 1));
        self.is_irregular |= other.is_irregular;
        self
    }

    fn times(self, factor: f64) -> Strides {
        Strides::default().plus(self, factor)
    }
}

fn name(what: impl Hash) -> u64 {
    FxBuildHasher.hash_one(what)
}

pub fn strides(function: &Function, uniformity: &Uniformity) -> SecondaryMap<Value, Strides> {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let mut all = SecondaryMap::<Value, Strides>::new();
    for &param in function.params() {
        all[param].rest = name(param);
    }
    for &block in &cfg.order {
        for &inst in &function[block].insts {
            all[inst] = of_instruction(function, uniformity, &all, inst);
        }
        for edge in function[block].terminator.edges() {
            if cfg.position(edge.block) <= cfg.position(block) {
                continue;
            }
            let latch = loops.headed_by(edge.block).map(|id| loops[id].latches[0]);
            let back = latch.and_then(|latch| {
                function[latch].terminator.edges().iter().find(|back| back.block == edge.block)
            });
            for (index, &param) in function[edge.block].params.iter().enumerate() {
                let first = of(function, &all, edge.args[index]);
                all[param] = match back.map(|back| split_sum(function, back.args[index])) {
                    Some((base, step)) if base == param => {
                        let [x, y, z, _] = first.steps;
                        Strides { steps: [x, y, z, step as f64], rest: name(param), ..first }
                    }
                    None if first.steps != [0.0; 4] => first,
                    _ => opaque(uniformity, param),
                };
            }
        }
    }
    all
}

fn of(function: &Function, all: &SecondaryMap<Value, Strides>, value: Value) -> Strides {
    let constant = |it: i64| Strides { constant: it as f64, ..Strides::default() };
    function.as_signed(value).map_or(all[value], constant)
}

fn opaque(uniformity: &Uniformity, value: Value) -> Strides {
    let step = |axis: usize| f64::from(uniformity.axes(value) >> axis & 1) * SCATTERED;
    // Different along each axis, so that no two work-items seem to meet.
    let steps = [step(0), 67.0 * step(1), 4099.0 * step(2), 0.0];
    Strides { steps, constant: 0.0, rest: name(value), is_irregular: uniformity.varies(value) }
}

fn of_instruction(
    function: &Function,
    uniformity: &Uniformity,
    all: &SecondaryMap<Value, Strides>,
    inst: Value,
) -> Strides {
    let data = &function[inst];
    let arg = |index: usize| of(function, all, data.args[index]);
    let terms = linear_operands(function, inst);
    if !terms.is_empty() {
        let add =
            |sum: Strides, (term, by): (Value, i64)| sum.plus(of(function, all, term), by as f64);
        return terms.into_iter().fold(Strides::default(), add);
    }
    let moves = |index: usize| arg(index).steps != [0.0; 4];
    let constant = data.args.get(1).and_then(|&arg| function.as_signed(arg)).filter(|&it| it > 0);
    let followed = match (&data.op, constant) {
        (&Op::Query(Query::GlobalId | Query::LocalId, axis), _) => {
            let mut unit = Strides::default();
            unit.steps[usize::from(axis)] = 1.0;
            Some(unit)
        }
        (Op::SlotAddress(_) | Op::GlobalAddress(_), _) => {
            Some(Strides { rest: name(&data.op), ..Strides::default() })
        }
        (Op::Binary(Smin | Smax | Umin | Umax | Or | Xor), _) if moves(0) != moves(1) => {
            Some(arg(usize::from(moves(1))))
        }
        (Op::Binary(Mul), _) if moves(0) != moves(1) => {
            Some(arg(usize::from(moves(1))).times(SCATTERED))
        }
        (Op::Select, _) if moves(1) || moves(2) => Some(arg(if moves(2) { 2 } else { 1 })),
        (Op::Binary(And | Urem | Srem), _) if !moves(1) => Some(arg(0)),
        // Most neighbours get the same quotient.
        (Op::Binary(Udiv | Sdiv), Some(by)) => Some(divided(arg(0), by as f64)),
        (Op::Binary(Lshr | Ashr), Some(count)) => Some(divided(arg(0), (count as f64).exp2())),
        _ => None,
    };
    followed.filter(|it| !it.is_irregular).unwrap_or_else(|| opaque(uniformity, inst))
}

fn divided(dividend: Strides, divisor: f64) -> Strides {
    let mut quotient = dividend.times(divisor.recip());
    quotient.steps.iter_mut().filter(|step| step.abs() < 0.1).for_each(|step| *step = 0.0);
    quotient
}
