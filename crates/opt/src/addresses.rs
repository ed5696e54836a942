//! Gives addresses the form that a GPU's instructions take: a register and a constant.
//!
//! An offset into a near object is exact in wrapping 32-bit arithmetic, so it may be regrouped
//! freely. Accesses that differ by a constant then share their arithmetic and are seen to be
//! neighbours, and the terms of the offset show how each is aligned.

use manylane_ir::{
    Access, BinaryOp, Builder, CastOp, Function, NEAR_LIMIT, Op, PointerFacts, SecondaryMap, Type,
    Value,
};
use smallvec::SmallVec;

use crate::{Context, Ranges};

/// A longer sum is taken as one term, which keeps the pass linear.
const MOST_TERMS: usize = 8;

/// A constant plus multiples of values, modulo 2³².
#[derive(Clone, Default)]
struct Sum {
    constant: u32,
    /// In the order of the values.
    terms: SmallVec<[(Value, u32); 4]>,
}

impl Sum {
    fn plus(mut self, other: &Sum, factor: u32) -> Sum {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(value, times) in &other.terms {
            let times = times.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(index) => self.terms[index].1 = self.terms[index].1.wrapping_add(times),
                Err(index) => self.terms.insert(index, (value, times)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

/// What is known of an integer or a pointer: for a pointer, its object and its offset there.
#[derive(Clone)]
struct Form {
    object: Option<(Value, u8)>,
    sum: Sum,
}

pub fn split_addresses(function: &mut Function, context: &Context) {
    let ranges = Ranges::new(function, context);
    let mut forms = SecondaryMap::<Value, Option<Form>>::new();
    for &param in function.params() {
        let PointerFacts { near, align_log2, .. } = function.pointer_facts[param];
        forms[param] =
            near.then(|| Form { object: Some((param, align_log2)), sum: Sum::default() });
    }
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            forms[inst] = form(function, context, &forms, inst)
                .filter(|form| form.sum.terms.len() <= MOST_TERMS);
            if let Op::Load(access) | Op::Store(access) = function[inst].op
                && let Some(Form { object: Some((object, align_log2)), sum }) =
                    &forms[function[inst].args[0]]
                && u64::from((sum.constant as i32).unsigned_abs()) <= NEAR_LIMIT
            {
                let zeros = |&(value, times): &(Value, u32)| {
                    times.trailing_zeros() + u32::from(ranges.of(function, value).zeros)
                };
                let least = u32::from(*align_log2).min(sum.constant.trailing_zeros()).min(4);
                let access = Access {
                    align: access.align.max(1 << sum.terms.iter().map(zeros).fold(least, u32::min)),
                    ..access
                };
                let span = function[inst].span;
                let pointer = address(&mut Builder { function, block, span }, *object, sum);
                function[inst].args[0] = pointer;
                function[inst].op = if function[inst].ty == Type::VOID {
                    Op::Store(access)
                } else {
                    Op::Load(access)
                };
            }
            function[block].insts.push(inst);
        }
    }
}

fn form(
    function: &Function,
    context: &Context,
    forms: &SecondaryMap<Value, Option<Form>>,
    value: Value,
) -> Option<Form> {
    let is_wide = |ty: Type| ty == Type::I32 || ty == Type::I64;
    let inst = &function[value];
    let operand = |index: usize| {
        let arg = inst.args[index];
        match (function.as_constant(arg), &forms[arg]) {
            (Some(bits), _) => Sum { constant: bits as u32, ..Sum::default() },
            (None, Some(form)) => form.sum.clone(),
            (None, None) => Sum { constant: 0, terms: [(arg, 1)].into_iter().collect() },
        }
    };
    let constant = |index: usize| function.as_constant(inst.args[index]);
    let sum = match inst.op {
        _ if inst.ty.is_vector() => return None,
        Op::GlobalAddress(global) => {
            let data = &context.globals?[global];
            let object = Some((value, data.align.trailing_zeros() as u8));
            return (data.size <= NEAR_LIMIT).then(|| Form { object, sum: Sum::default() });
        }
        Op::PtrAdd => {
            let base = forms[inst.args[0]].as_ref()?;
            return Some(Form { object: base.object, sum: base.sum.clone().plus(&operand(1), 1) });
        }
        _ if !is_wide(inst.ty) => return None,
        Op::Binary(BinaryOp::Add) => operand(0).plus(&operand(1), 1),
        Op::Binary(BinaryOp::Sub) => operand(0).plus(&operand(1), u32::MAX),
        Op::Binary(BinaryOp::Mul) => Sum::default().plus(&operand(0), constant(1)? as u32),
        Op::Binary(BinaryOp::Shl) => Sum::default()
            .plus(&operand(0), (1_u64 << (constant(1)? % u64::from(inst.ty.bits()))) as u32),
        Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc)
            if is_wide(function.ty(inst.args[0])) =>
        {
            operand(0)
        }
        _ => return None,
    };
    Some(Form { object: None, sum })
}

fn address(b: &mut Builder, object: Value, sum: &Sum) -> Value {
    let mut offset = b.int(Type::I32, 0);
    for &(value, times) in &sum.terms {
        let value = b.resize(value, Type::I32, false);
        let term = b.binary_imm(BinaryOp::Mul, value, (times as i32).into());
        offset = b.binary(BinaryOp::Add, offset, term);
    }
    let shared = b.ptr_add(object, offset);
    b.ptr_add_imm(shared, (sum.constant as i32).into())
}
