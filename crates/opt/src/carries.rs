//! Finds the wide multiply-adds that multi-word arithmetic spells with comparisons.
//!
//! ```text
//! low = a * b + c                          wide = zext(a) * zext(b) + zext(c)
//! high = mul_hi(a, b) + (low < c)    =>    low = trunc(wide), high = trunc(wide >> 32)
//! ```
//!
//! The upper words of a tree of products and sums, added up, are the upper word of that tree done in
//! 64 bits. That holds even where it overflows, since both then wrap alike.

use manylane_analysis::{split_sum, use_counts};
use manylane_ir::BinaryOp::{Add, Lshr, Mul, Sub, UmulHigh};
use manylane_ir::cfg::Cfg;
use manylane_ir::{CastOp, Comparison, EntitySet, Function, Op, SecondaryMap, Type, Value};
use rustc_hash::FxHashMap;

use crate::edit::Replacements;
use crate::{Context, Folder};

/// The most terms of a sum that are looked at.
const MAX_TERMS: usize = 32;

/// What a sum adds.
#[derive(Clone, Copy, PartialEq)]
enum Term {
    /// The carry out of this addition.
    Carry(Value),
    /// The upper word of the product of these.
    High([Value; 2]),
    Other {
        value: Value,
        negated: bool,
    },
}

/// One step of a calculation in 64 bits, which is kept in postfix order.
#[derive(Clone, Copy)]
enum Step {
    Word(Value),
    Product([Value; 2]),
    Sum,
}

/// A sum of upper words, with the additions whose upper words they are.
struct Upper {
    trees: Vec<(Value, Vec<Step>)>,
    others: Vec<Term>,
}

/// Says whether there was such a chain. Those without a product gain nothing, and stay.
pub fn widen_carry_chains(function: &mut Function, context: &Context) -> bool {
    let is_high_word = |inst: Value| {
        function[inst].op == Op::Binary(UmulHigh) && function.ty(inst).element() == Type::I32
    };
    if !function.instructions().any(is_high_word) {
        return false;
    }
    let cfg = Cfg::of(function);
    let uppers = find_uppers(function, &cfg);
    let trees: FxHashMap<Value, &[Step]> = uppers
        .values()
        .flat_map(|upper| &upper.trees)
        .map(|(low, steps)| (*low, &steps[..]))
        .collect();

    let mut folder = Folder::new(function, context);
    let mut replacements = Replacements::default();
    let mut wides = FxHashMap::default();
    for &block in &cfg.order {
        for inst in folder.restart(block) {
            folder.function[block].insts.push(inst);
            folder.span = folder.function[inst].span;
            let ty = folder.ty(inst);
            if let Some(steps) = trees.get(&inst) {
                let wide = calculate(&mut folder, steps);
                wides.insert(inst, wide);
                replacements.insert(inst, folder.cast(CastOp::Trunc, wide, ty));
            } else if let Some(Upper { trees, others }) = uppers.get(&inst) {
                let mut sum = folder.constant(ty, 0);
                for (low, _) in trees {
                    let high = folder.binary_imm(Lshr, wides[low], 32);
                    let high = folder.cast(CastOp::Trunc, high, ty);
                    sum = folder.binary(Add, sum, high);
                }
                let sum = others.iter().fold(sum, |sum, &term| add_term(&mut folder, sum, term));
                replacements.insert(inst, sum);
            }
        }
    }
    replacements.apply(function)
}

fn find_uppers(function: &Function, cfg: &Cfg) -> FxHashMap<Value, Upper> {
    let insts = || cfg.order.iter().flat_map(|&block| function[block].insts.iter().copied());
    let mut uses = use_counts(function);
    insts()
        .filter_map(|inst| as_increment(function, inst))
        .for_each(|(_, before)| uses[before] = uses[before].saturating_sub(1));
    // A sum whose carry is wanted keeps its operands, and so does one that is part of another.
    let mut passed_over = EntitySet::new();
    passed_over.extend(insts().filter_map(|inst| carrying_sum(function, inst)));
    let mut taken = EntitySet::new();
    let mut uppers = FxHashMap::default();
    for root in insts().rev() {
        let inst = &function[root];
        if matches!(inst.op, Op::Binary(Add | Sub) | Op::Select)
            && inst.ty.element() == Type::I32
            && !passed_over.contains(root)
        {
            let terms = terms_of(function, root, &uses, &mut passed_over);
            uppers.extend(take_trees(function, terms, &mut taken).map(|upper| (root, upper)));
        }
    }
    uppers
}

/// The addition that has carried if this boolean is true: its result is less than an operand.
fn carrying_sum(function: &Function, flag: Value) -> Option<Value> {
    let (Op::Compare(Comparison::Ult), &[sum, operand]) =
        (&function[flag].op, &function[flag].args[..])
    else {
        return None;
    };
    (function[sum].op == Op::Binary(Add) && function[sum].args.contains(&operand)).then_some(sum)
}

/// The flag and the number of `if (flag) number++`.
fn as_increment(function: &Function, value: Value) -> Option<(Value, Value)> {
    let (Op::Select, &[flag, next, before]) = (&function[value].op, &function[value].args[..])
    else {
        return None;
    };
    (split_sum(function, next) == (before, 1)).then_some((flag, before))
}

fn terms_of(
    function: &Function,
    root: Value,
    uses: &SecondaryMap<Value, u32>,
    opened: &mut EntitySet<Value>,
) -> Vec<Term> {
    let mut terms = Vec::new();
    let mut pending = vec![(root, false)];
    while let Some((value, negated)) = pending.pop() {
        let inst = &function[value];
        let may_open =
            (value == root || uses[value] == 1) && terms.len() + pending.len() < MAX_TERMS;
        let carry =
            |flag: Value| carrying_sum(function, flag).filter(|&sum| function.ty(sum) == inst.ty);
        match (&inst.op, &inst.args[..]) {
            (&Op::Binary(op @ (Add | Sub)), &[x, y]) if may_open => {
                opened.insert(value);
                pending.extend([(y, negated != (op == Sub)), (x, negated)]);
            }
            (Op::Select, &[_, next, _])
                if let Some((flag, before)) = as_increment(function, value)
                    && let Some(sum) = carry(flag)
                    && may_open
                    && !negated =>
            {
                opened.extend([value, next]);
                terms.push(Term::Carry(sum));
                pending.push((before, false));
            }
            // A comparison of vectors gives -1 for true.
            (&Op::Cast(op), &[flag])
                if op == if negated { CastOp::Sext } else { CastOp::Zext }
                    && let Some(sum) = carry(flag) =>
            {
                terms.push(Term::Carry(sum))
            }
            (Op::Binary(UmulHigh), &[x, y]) if !negated => terms.push(Term::High([x, y])),
            _ => terms.push(Term::Other { value, negated }),
        }
    }
    terms
}

/// Groups the upper words among `terms` into trees, where those have a product and are not `taken`.
fn take_trees(
    function: &Function,
    mut terms: Vec<Term>,
    taken: &mut EntitySet<Value>,
) -> Option<Upper> {
    let carries = terms.iter().filter_map(|&term| match term {
        Term::Carry(sum) => Some(sum),
        _ => None,
    });
    let carries: Vec<Value> = carries.collect();
    let is_last = |sum: &&Value| !carries.iter().any(|&other| function[other].args.contains(sum));
    let mut trees = Vec::new();
    for &low in carries.iter().filter(is_last) {
        let mut left = terms.clone();
        let mut steps = Vec::new();
        add_steps(function, low, &mut left, &mut steps);
        if steps.iter().any(|step| matches!(step, Step::Product(_))) && taken.insert(low) {
            terms = left;
            trees.push((low, steps));
        }
    }
    (!trees.is_empty()).then_some(Upper { trees, others: terms })
}

/// Calculates `value` widely as far as its upper words are among `terms`, and takes those out.
fn add_steps(function: &Function, value: Value, terms: &mut Vec<Term>, steps: &mut Vec<Step>) {
    let inst = &function[value];
    let mut take =
        |term: Term| terms.iter().position(|&it| it == term).map(|at| terms.remove(at)).is_some();
    match inst.args[..] {
        [x, y] if take(Term::Carry(value)) => {
            add_steps(function, x, terms, steps);
            add_steps(function, y, terms, steps);
            steps.push(Step::Sum);
        }
        [x, y]
            if inst.op == Op::Binary(Mul)
                && (take(Term::High([x, y])) || take(Term::High([y, x]))) =>
        {
            steps.push(Step::Product([x, y]))
        }
        _ => steps.push(Step::Word(value)),
    }
}

fn calculate(folder: &mut Folder, steps: &[Step]) -> Value {
    let mut stack = Vec::new();
    for &step in steps {
        let mut widen = |word| folder.resize(word, Type::I64, false);
        let (op, [x, y]) = match step {
            Step::Word(word) => {
                stack.push(widen(word));
                continue;
            }
            Step::Product(factors) => (Mul, factors.map(widen)),
            Step::Sum => (Add, [(); 2].map(|()| stack.pop().expect("a sum follows its operands"))),
        };
        stack.push(folder.binary(op, y, x));
    }
    stack[0]
}

fn add_term(folder: &mut Folder, sum: Value, term: Term) -> Value {
    let (op, value) = match term {
        Term::Carry(low) => {
            let flag = folder.compare(Comparison::Ult, low, folder.function[low].args[0]);
            (Add, folder.cast(CastOp::Zext, flag, folder.ty(sum)))
        }
        Term::High([x, y]) => (Add, folder.binary(UmulHigh, x, y)),
        Term::Other { value, negated } => (if negated { Sub } else { Add }, value),
    };
    folder.binary(op, sum, value)
}
