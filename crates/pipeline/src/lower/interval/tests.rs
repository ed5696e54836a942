//! Intervals, ranges, proofs and simplification, each against evaluation of random terms
//! whose arithmetic may wrap.

use fastrand::Rng;
use manylane_ir::{BinaryOp, UnaryOp};

use super::{Interval, Intervals};
use crate::Type;
use crate::language::op::Op;
use crate::term::{Substitution, Term, Terms};

/// An expression as it was generated, before simplification.
enum Sample {
    Variable(usize),
    Node(Op, Type, Vec<Sample>),
}

fn large(rng: &mut Rng) -> i32 {
    if rng.bool() { rng.i32(..) >> rng.u8(..16) } else { i32::MIN.wrapping_add(rng.i32(-9..10)) }
}

impl Sample {
    fn random(rng: &mut Rng, ty: Type, depth: u32) -> Sample {
        let constant =
            |value: i32| Sample::Node(Op::Const(ty.bits_of_integer(value.into())), ty, Vec::new());
        if depth == 0 {
            return match ty {
                Type::I32 if rng.u8(..4) > 0 => Sample::Variable(rng.usize(..3)),
                _ if rng.u8(..5) == 0 => constant(large(rng)),
                _ => constant(rng.i32(-9..10)),
            };
        }
        let choice = rng.u8(..14);
        let small = rng.i32(-4..9);
        let inner = depth - 1 - rng.u32(..depth.min(2));
        let other = rng
            .choice([Type::I32, Type::I32, Type::F32, Type::U8, Type::I16, Type::U32, Type::I64])
            .unwrap();
        let mut operand = |ty| Sample::random(rng, ty, inner);
        let (op, args) = match choice {
            _ if ty == Type::Bool && choice < 7 => {
                (Op::less(other), vec![operand(other), operand(other)])
            }
            _ if ty == Type::Bool => (Op::at_most(other), vec![operand(other), operand(other)]),
            0 | 1 => (Op::add(ty), vec![operand(ty), operand(ty)]),
            2 => (Op::sub(ty), vec![operand(ty), operand(ty)]),
            3 => (Op::mul(ty), vec![operand(ty), constant(small)]),
            4 => (Op::mul(ty), vec![operand(ty), operand(ty)]),
            5 => (Op::min(ty), vec![operand(ty), operand(ty)]),
            6 => (Op::max(ty), vec![operand(ty), operand(ty)]),
            7 => (Op::Select, vec![operand(Type::Bool), operand(ty), operand(ty)]),
            8 if !other.is_float() || ty == Type::I32 => (Op::Cast, vec![operand(other)]),
            9 if ty.is_float() => (Op::MulAdd, vec![operand(ty), operand(ty), operand(ty)]),
            10 if ty.is_float() => (Op::Unary(UnaryOp::Floor), vec![operand(ty)]),
            _ if ty.is_float() => (Op::Div, vec![operand(ty), constant(small | 1)]),
            9 => (Op::Div, vec![operand(ty), operand(ty)]),
            10 => (Op::Mod, vec![operand(ty), operand(ty)]),
            11 => (Op::Mod, vec![operand(ty), constant(small)]),
            12 => (
                Op::Binary(if ty.is_signed() { BinaryOp::Ashr } else { BinaryOp::Lshr }),
                vec![operand(ty), constant(small & 3)],
            ),
            _ => (Op::Div, vec![operand(ty), constant(small)]),
        };
        Sample::Node(op, ty, args)
    }

    fn evaluate(&self, point: &[i64]) -> Option<(Type, u64)> {
        let Sample::Node(op, ty, args) = self else {
            let Sample::Variable(at) = self else { return None };
            return Some((Type::I32, Type::I32.bits_of_integer(point[*at].into())));
        };
        let (types, bits): (Vec<Type>, Vec<u64>) =
            args.iter().map(|arg| arg.evaluate(point)).collect::<Option<_>>()?;
        Some((*ty, op.evaluate(*ty, *types.first().unwrap_or(ty), &bits)?))
    }

    fn term(&self, terms: &mut Terms, variables: &[Term]) -> Term {
        match self {
            Sample::Variable(at) => variables[*at],
            Sample::Node(op, ty, args) => {
                let args: Vec<Term> = args.iter().map(|arg| arg.term(terms, variables)).collect();
                terms.make(*op, *ty, &args)
            }
        }
    }
}

#[test]
fn analyses_agree_with_evaluation() {
    let mut bounded = 0;
    for seed in manylane_kernelgen::seeds(0..3000) {
        let rng = &mut Rng::with_seed(seed);
        let terms = &mut Terms::new(true, false);
        let tree = Sample::random(rng, Type::I32, 4);
        // Two loops, the second starting where the first is, and one variable that is unknown.
        let first = rng.i64(-9..9);
        let lengths = [rng.i64(0..7), rng.i64(0..5)];
        let unknown = terms.variable();
        let limits = [first, first + lengths[0]].map(|end| terms.int(end));
        let outer = terms.counter(limits[0], limits[1]);
        let last = terms.offset(outer, lengths[1]);
        let inner = terms.counter(outer, last);
        let variables = [outer, inner, unknown];
        let term = tree.term(terms, &variables);
        let interval =
            Intervals::new(terms, None, [(inner, Interval::between(outer, last))]).of(term);
        let greatest = terms.upper_bound(term, i64::MAX);
        let rises = terms.never_falls(term, inner);
        bounded += u32::from(interval.ends().is_some());

        let x = first + rng.i64(0..=lengths[0]);
        let z = if rng.bool() { rng.i64(-20..20) } else { large(rng).into() };
        let row: Option<Vec<_>> = (x..=x + lengths[1])
            .map(|y| Some((y, tree.evaluate(&[x, y, z])?.1 as i32 as i64)))
            .collect();
        let Some(row) = row else { continue };
        assert!(!rises || row.is_sorted_by_key(|it| it.1), "seed {seed}: it falls");
        for (y, expected) in row {
            let point = [x, y, z].map(|value| terms.int(value));
            let mut substitution = Substitution::of(terms, variables.into_iter().zip(point));
            let mut at = |term: Term| {
                let constant = substitution.apply(terms, term);
                terms.as_int(constant).unwrap()
            };
            assert_eq!(at(term), expected, "seed {seed}: simplification");
            assert!(interval.min.is_none_or(|min| at(min) <= expected), "seed {seed}: least value");
            assert!(
                interval.max.is_none_or(|max| at(max) >= expected),
                "seed {seed}: greatest value"
            );
            assert!(greatest.is_none_or(|it| it >= expected), "seed {seed}: proof");
            assert!(terms[term].range.low <= expected.into(), "seed {seed}: range");
            assert!(terms[term].range.high >= expected.into(), "seed {seed}: range");
        }
    }
    assert!(bounded > 2500, "only {bounded} terms have bounds");
}
