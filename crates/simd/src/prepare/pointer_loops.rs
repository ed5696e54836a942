//! Compares pointers into one object by their offsets, and gives a loop over a pointer a counter.
//!
//! ```c
//! for (p = row; p != row + n; p++) sum += *p;     // before: each work-item has its own test
//! for (i = 0; i != 4 * n; i += 4) sum += row[i / 4];  // after: all share one
//! ```
//!
//! The offsets keep all 64 bits. A pointer that is only compared may lie far outside its object.

use manylane_analysis::{Affine, Affines};
use manylane_ir::{BinaryOp, Block, Builder, Comparison, Function, Op, Span, Type, Value};
use manylane_opt::Replacements;

use crate::edit::rewrite;

/// Pointers must have 64 bits, so that no sum of offsets leads round the address space. Says
/// whether the function compares any.
pub fn compare_offsets(function: &mut Function) -> bool {
    let compares_pointers = |function: &Function, inst: Value| {
        matches!(function[inst].op, Op::Compare(_))
            && function.ty(function[inst].args[0]).is_ptr()
            && !function.ty(inst).is_vector()
    };
    if !function.instructions().any(|inst| compares_pointers(function, inst)) {
        return false;
    }
    let (cfg, loops) = manylane_opt::make_preheaders(function);
    let mut replacements = Replacements::default();
    for data in loops.all.values() {
        for index in 0..function[data.header].params.len() {
            let pointer = function[data.header].params[index];
            if let Some(moved) =
                add_counter(function, data.header, cfg.predecessors(data.header), index)
            {
                replacements.insert(pointer, moved);
            }
        }
    }
    replacements.apply(function);

    let mut affines = Affines::modulo(64);
    rewrite(function, |b, inst| {
        let Op::Compare(relation) = b.function[inst].op else { return None };
        let args = compares_pointers(b.function, inst).then(|| b.function[inst].args.clone())?;
        let [x, y] = [0, 1].map(|side| affines.of(b.function, args[side]));
        let distance = x.plus(&y, -1, 64);
        if distance.terms.iter().any(|&(term, _)| b.ty(term).is_ptr()) {
            return None;
        }
        let relation = match relation {
            Comparison::Ult => Comparison::Slt,
            Comparison::Ule => Comparison::Sle,
            other => other,
        };
        let [ahead, behind] = [1, -1].map(|sign| terms_with_sign(b, &distance, sign));
        let behind = b.binary_imm(BinaryOp::Sub, behind, distance.constant);
        Some(b.compare(relation, ahead, behind))
    });
    true
}

/// If the header's parameter at `index` is a pointer that each iteration only adds to, counts those
/// bytes apart, and returns the start plus the count. The first of `sources` is the preheader.
fn add_counter(
    function: &mut Function,
    header: Block,
    sources: &[Block],
    index: usize,
) -> Option<Value> {
    let pointer = function[header].params[index];
    let ty = Some(function.ty(pointer)).filter(|ty| ty.is_ptr() && !ty.is_vector())?;
    let passed = |from: Block| {
        let mut edges =
            function[from].terminator.edges().iter().filter(|edge| edge.block == header);
        edges.next().filter(|_| edges.next().is_none()).map(|edge| edge.args[index])
    };
    let steps_from = |latch: &Block| {
        let mut next = passed(*latch)?;
        let mut steps = Vec::new();
        while let (Op::PtrAdd, &[earlier, step]) = (&function[next].op, &function[next].args[..]) {
            steps.push(step);
            next = earlier;
        }
        (next == pointer).then_some(steps)
    };
    let start = passed(sources[0])?;
    let steps: Vec<Vec<Value>> = sources[1..].iter().map(steps_from).collect::<Option<_>>()?;

    let counter = function.add_param(header, Type::I64);
    let zero = function.constant(Type::I64, 0);
    let iterations = steps.into_iter().map(|steps| (counter, steps));
    for (&from, (count, steps)) in
        sources.iter().zip([(zero, Vec::new())].into_iter().chain(iterations))
    {
        let mut b = Builder::new(function, from);
        let count = steps.into_iter().fold(count, |count, step| {
            let step = b.resize(step, Type::I64, true);
            b.binary(BinaryOp::Add, count, step)
        });
        let edges = function[from].terminator.edges_mut().iter_mut();
        edges.filter(|edge| edge.block == header).for_each(|edge| edge.args.push(count));
    }
    let moved = function.add_value(Op::PtrAdd, ty, &[start, counter], Span::NONE);
    function[header].insts.insert(0, moved);
    Some(moved)
}

/// The sum of the terms whose factors have this sign, without the sign.
fn terms_with_sign(b: &mut Builder, form: &Affine, sign: i64) -> Value {
    let chosen = form.terms.iter().filter(|&&(_, factor)| factor.signum() == sign);
    chosen.fold(b.int(Type::I64, 0), |sum, &(value, factor)| {
        let value = b.resize(value, Type::I64, true);
        let term = b.binary_imm(BinaryOp::Mul, value, factor.wrapping_mul(sign));
        b.binary(BinaryOp::Add, sum, term)
    })
}
