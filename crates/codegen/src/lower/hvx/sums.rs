//! Sums of products. HVX widens, multiplies and accumulates in one instruction, and does so for
//! two terms at once if both factors are small constants.

use manylane_ir::BinaryOp::{Add, Mul, Shl, Sub};
use manylane_ir::{CastOp, Op, Type, Value};

use super::deal::split_lanes;
use crate::isa::hexagon::{halves, instruction, pair, suffix};
use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// Keeps the work on a long chain of sums linear.
const MOST_STEPS: usize = 64;

/// A value that half the width of the sum holds: a narrower vector, or a scalar for all lanes.
#[derive(Clone, Copy)]
struct Narrow {
    value: Value,
    /// Whether it is extended by its sign, and whether the instruction takes it as signed.
    has_sign: bool,
    signed: bool,
    bits: u32,
}

/// The terms of a sum, with their constant factors.
#[derive(Default)]
struct Terms {
    narrow: Vec<(Narrow, i64)>,
    products: Vec<[Narrow; 2]>,
    wide: Vec<(Value, i64)>,
    constant: i64,
}

/// An instruction that yields a pair of registers, and that has a form which adds to one.
struct Step {
    name: String,
    values: Vec<Narrow>,
    /// Whether the two values go in as a pair of registers.
    is_paired: bool,
    scalar: Option<u32>,
}

fn fits_byte(factor: i64) -> bool {
    i8::try_from(factor).is_ok()
}

fn has_multiply(narrow: Narrow, factor: i64) -> bool {
    match (narrow.bits, narrow.signed) {
        (8, true) => false,
        (8, false) => (-128..256).contains(&factor),
        (_, true) => i16::try_from(factor).is_ok(),
        (_, false) => u16::try_from(factor).is_ok(),
    }
}

/// Two bytes, twice over.
fn bytes(first: i64, second: i64) -> Option<u32> {
    Some(u32::from_le_bytes([first, second, first, second].map(|factor| factor as u8)))
}

impl<'a> Lowering<'a, '_> {
    pub fn sum(&self, value: Value, repr: Repr) -> Option<Parts<'a>> {
        let mut terms = self.terms(value, repr)?;
        let steps = self.steps(&mut terms);
        if steps.is_empty() && terms.wide.iter().all(|&(_, factor)| factor == 1 || factor == -1) {
            return None;
        }
        // A plain term starts the sum for nothing.
        let start = terms.wide.iter().position(|&(_, factor)| factor == 1);
        let mut total = start.map(|start| self.get(terms.wide.remove(start).0, repr));
        if total.is_none() && terms.constant != 0 {
            let constant = std::mem::take(&mut terms.constant);
            total = Some(repr.parts().map(|ty| self.e.int(ty, constant)).collect());
        }
        if !steps.is_empty() {
            total = Some(self.accumulate(&steps, total, repr));
        }
        for (term, factor) in terms.wide {
            let term = self.get(term, repr).into_iter().enumerate();
            total = Some(
                term.map(|(part, term)| {
                    self.add_multiple(total.as_ref().map(|total| total[part]), term, factor)
                })
                .collect(),
            );
        }
        let finish = |part| match terms.constant {
            0 => part,
            constant => self.e.binary_imm(Add, part, constant),
        };
        Some(total?.into_iter().map(finish).collect())
    }

    /// What a value of a sum with this representation was widened from.
    fn as_narrow(&self, value: Value, repr: Repr) -> Option<Narrow> {
        let inst = &self.function[self.uniform_scalar(value).unwrap_or(value)];
        let (&Op::Cast(op @ (CastOp::Sext | CastOp::Zext)), &[source]) = (&inst.op, &inst.args[..])
        else {
            return None;
        };
        let (from, bits, has_sign) = (self.ty(source), repr.held.bits() / 2, op == CastOp::Sext);
        let is_dealt = !from.is_vector() || u32::from(repr.deal()) * from.bits() >= 2 * bits;
        let signed = has_sign || from.bits() < bits;
        (repr.deal() > 1 && is_dealt && from.is_int()).then_some(Narrow {
            value: source,
            has_sign,
            signed,
            bits,
        })
    }

    fn narrow_parts(&self, narrow: Narrow, repr: Repr) -> Parts<'a> {
        let e = self.e;
        match self.ty(narrow.value) {
            ty if !ty.is_vector() => {
                let lane = e.resize(self.scalar(narrow.value), repr.held, narrow.has_sign);
                repr.parts().map(|_| e.splat(lane, repr.part_lanes)).collect()
            }
            ty if ty.bits() < narrow.bits => self.widen(narrow.value, narrow.has_sign, repr),
            _ => self.get(narrow.value, repr),
        }
    }

    /// `None` if the value is its own only term.
    fn terms(&self, root: Value, repr: Repr) -> Option<Terms> {
        let function = self.function;
        let ty = repr.held;
        let as_narrow = |value| self.as_narrow(value, repr);
        let is_vector = |it: &Narrow| self.ty(it.value).is_vector();
        let mut terms = Terms::default();
        let mut pending = vec![(root, 1i64)];
        for step in 0.. {
            let Some((value, factor)) = pending.pop() else { break };
            let inst = &function[value];
            let factor = ty.signed(ty.wrap(factor as u64));
            let constant = |index: usize| function.as_signed(inst.args[index]);
            // A multiple of a narrow value costs no more to make again than to add.
            let is_free = || match inst.op {
                Op::Binary(Mul | Shl) => as_narrow(inst.args[0]).is_some(),
                Op::Binary(Add | Sub) if factor.unsigned_abs() > 1 && constant(1).is_some() => {
                    as_narrow(inst.args[0]).is_some()
                }
                _ => false,
            };
            let may_open = value == root
                || step < MOST_STEPS && (self.reprs.use_counts[value] == 1 || is_free());
            match inst.op {
                Op::Binary(op @ (Add | Sub)) if may_open => {
                    let second = if op == Sub { factor.wrapping_neg() } else { factor };
                    pending.extend([(inst.args[1], second), (inst.args[0], factor)]);
                }
                Op::Binary(Shl) if may_open && let Some(count) = constant(1) => {
                    pending.push((inst.args[0], factor << (count as u32 % ty.bits())));
                }
                Op::Binary(Mul) if may_open && let Some(by) = constant(1) => {
                    pending.push((inst.args[0], factor.wrapping_mul(by)));
                }
                Op::Binary(Mul)
                    if may_open
                        && factor == 1
                        && let [Some(x), Some(y)] =
                            [0, 1].map(|index| as_narrow(inst.args[index])) =>
                {
                    terms.products.push([x, y]);
                }
                _ if value == root => return None,
                _ if let Some(number) = function.as_signed(value) => {
                    terms.constant = terms.constant.wrapping_add(number.wrapping_mul(factor));
                }
                _ => match as_narrow(value).filter(|it| is_vector(it) && has_multiply(*it, factor))
                {
                    Some(narrow) => terms.narrow.push((narrow, factor)),
                    None => terms.wide.push((value, factor)),
                },
            }
        }
        Some(terms)
    }

    fn steps(&self, terms: &mut Terms) -> Vec<Step> {
        let kind = |narrow: Narrow| suffix(Type::int(narrow.bits), narrow.signed);
        let mut steps = Vec::new();
        // Terms that can share an instruction become neighbours.
        terms
            .narrow
            .sort_by_key(|&(narrow, factor)| (narrow.signed, factor != 1, !fits_byte(factor)));
        let mut rest = &terms.narrow[..];
        while let [(x, factor), ref others @ ..] = *rest {
            let partner = others.first().filter(|(y, other)| {
                y.signed == x.signed && fits_byte(factor) && fits_byte(*other)
            });
            let (name, scalar) = match (kind(x), partner.map(|&(_, other)| (factor, other))) {
                ("ub", Some((1, 1))) => ("vaddubh", None),
                ("uh", Some((1, 1))) => ("vadduhw", None),
                (_, Some((1, 1))) => ("vaddhw", None),
                ("ub", Some((a, b))) => ("vmpabus", bytes(a, b)),
                ("uh", Some((a, b))) => ("vmpauhb", bytes(a, b)),
                (_, Some((a, b))) => ("vmpahb", bytes(a, b)),
                ("ub", None) => {
                    (if factor < 0 { "vmpybus" } else { "vmpyub" }, bytes(factor, factor))
                }
                ("uh", None) => ("vmpyuh", Some(u32::from(factor as u16) * 0x1_0001)),
                (_, None) => ("vmpyh", Some(u32::from(factor as u16) * 0x1_0001)),
            };
            let values: Vec<_> = [x].into_iter().chain(partner.map(|&(y, _)| y)).collect();
            rest = &rest[values.len()..];
            steps.push(Step {
                name: name.to_owned(),
                values,
                is_paired: partner.is_some() && scalar.is_some(),
                scalar,
            });
        }
        for &[x, y] in &terms.products {
            let (name, [x, y]) = match (kind(x), kind(y)) {
                ("ub", "b") => ("vmpybusv".to_owned(), [x, y]),
                ("b", "ub") => ("vmpybusv".to_owned(), [y, x]),
                ("h", "uh") => ("vmpyhus".to_owned(), [x, y]),
                ("uh", "h") => ("vmpyhus".to_owned(), [y, x]),
                (both, _) => (format!("vmpy{both}v"), [x, y]),
            };
            steps.push(Step { name, values: vec![x, y], is_paired: false, scalar: None });
        }
        steps
    }

    /// The sum stays in its pair of registers from step to step.
    fn accumulate(&self, steps: &[Step], start: Option<Parts<'a>>, repr: Repr) -> Parts<'a> {
        let e = self.e;
        let held = repr.held.with_element(Type::int(repr.held.bits() / 2));
        let narrow = Repr::standard(e, held).dealt(repr.deal() / 2);
        let get =
            |step: &Step| step.values.iter().map(|&it| self.narrow_parts(it, narrow)).collect();
        let values: Vec<Vec<Parts>> = steps.iter().map(get).collect();
        let deal = usize::from(narrow.deal());
        let ty = repr.held.with_lanes(narrow.part_lanes);
        split_lanes(&values[0][0], narrow.deal(), 1, |at| {
            let even = at[0] / deal * 2 * deal + at[0] % deal;
            let start = start.as_ref().map(|start| pair(e, [start[even], start[even + deal]]));
            let total = steps.iter().zip(&values).fold(start, |total, (step, values)| {
                let mut operands: Parts = total.into_iter().collect();
                if step.is_paired {
                    operands.push(pair(e, [values[0][at[0]], values[1][at[0]]]));
                } else {
                    operands.extend(values.iter().map(|parts| parts[at[0]]));
                }
                operands.extend(step.scalar.map(|scalar| e.constant(Type::I32, scalar.into())));
                let name = format!("{}{}", step.name, if total.is_some() { "_acc" } else { "" });
                Some(instruction(e, &name, ty, &operands))
            });
            halves(e, total.expect("there is a step"))
        })
    }

    fn add_multiple(&self, total: Option<Reg<'a>>, term: Reg<'a>, factor: i64) -> Reg<'a> {
        let e = self.e;
        let repeated = |factor: i64| match term.ty.bits() {
            16.. if fits_byte(factor) => Some(("b", u64::from(factor as u8) * 0x0101_0101)),
            32 if i16::try_from(factor).is_ok() => Some(("h", u64::from(factor as u16) * 0x1_0001)),
            _ => None,
        };
        let product = match (total, factor) {
            (Some(total), -1) => return e.binary(Sub, total, term),
            (_, 1) => term,
            // The shifter is idle more often than the multipliers are.
            (None, 2..) if factor.count_ones() == 1 => {
                e.binary_imm(Shl, term, factor.ilog2().into())
            }
            _ if let Some((size, word)) = repeated(factor).filter(|_| term.constant.is_none()) => {
                let name = format!(
                    "vmpyi{}{size}{}",
                    suffix(term.ty, true),
                    if total.is_some() { "_acc" } else { "" }
                );
                let factor = e.constant(Type::I32, word);
                return instruction(
                    e,
                    &name,
                    term.ty,
                    &total.into_iter().chain([term, factor]).collect::<Parts>(),
                );
            }
            _ => e.binary_imm(Mul, term, factor),
        };
        total.map_or(product, |total| e.binary(Add, total, product))
    }
}
