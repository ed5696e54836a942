//! Every integer operation, between every extension of its operands and every truncation of its
//! result: machine code against values worked out here.
//!
//! LLVM's instruction selection narrows and fuses such expressions, and is sometimes wrong. It
//! leaves alone what has several uses, so each expression loads inputs of its own.
//!
//! A seed is one kernel. The first seeds share out the expressions of [`systematic`], and all later
//! ones are random: `MANYLANE_SEEDS=1000..2000` runs more of those.

mod operations;
mod terms;

use std::collections::BTreeMap;

use fastrand::Rng;
use manylane::Device;
use manylane::runtime::device::DeviceKind;
use manylane_compiler::{Effort, Gang, KernelOptions};
use manylane_kernelgen::{Argument, Case, NdRange, Outcome};
use manylane_target::Target;

use self::operations::{Int, OPERATIONS, Operation};
use self::terms::{Term, type_name};
use crate::guarded::execute;
use crate::launches::{case_of, on_device};
use crate::random::machine_code;

const TERMS_IN_A_KERNEL: usize = 32;
const RANDOM_KERNELS: u64 = 30;

/// The values that each expression is tried on. The first 64 pair the edges of two inputs.
const VALUES: usize = 128;

#[test]
fn on_the_cpu() {
    let target = Target::from_environment().unwrap();
    check(|seed, source, range, arguments| {
        let case = case_of(seed, source, &target, range, arguments)?;
        // LLVM has other patterns for scalars, and for vectors that it must split or widen.
        let lanes = [None, None, None, Some(1), Some(4), Some(16), Some(32)][seed as usize % 7];
        let strategy = lanes.map(|lanes| Gang { lanes, rows: 1 }.into());
        let effort = if seed % 3 == 0 { Effort::Full } else { Effort::Quick };
        let options = KernelOptions { strategy, ..KernelOptions::new(effort) };
        execute(&case, &machine_code(&case, &case.facts(), &target, options)?)
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn on_a_gpu() {
    let device = Device::of_kind(DeviceKind::Gpu).first().expect("there is a GPU");
    check(|_, source, range, arguments| on_device(device, source, &range, &arguments, 1));
}

#[test]
fn on_a_stand_in_for_a_gpu() {
    crate::gpu::on_stand_in(90, on_a_gpu);
}

fn check(run: impl Fn(u64, &str, NdRange, Vec<Argument>) -> Outcome) {
    let systematic = systematic();
    let kernels: Vec<&[Term]> = systematic.chunks(TERMS_IN_A_KERNEL).collect();
    let mut faults = 0;
    for seed in manylane_kernelgen::seeds(0..kernels.len() as u64 + RANDOM_KERNELS) {
        let rng = &mut Rng::with_seed(seed);
        let batch = match kernels.get(seed as usize) {
            Some(terms) => Batch::new(terms.to_vec(), 1, rng),
            None => random_batch(rng),
        };
        let items = (VALUES / batch.lanes) as u64;
        let range = NdRange::new(&[items], &[items]);
        let arguments = [batch.input.clone(), vec![0; batch.terms.len() * COLUMN]];
        let found = run(seed, &batch.source(), range, arguments.map(Argument::Buffer).into());
        let found = found.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for fault in batch.faults(found[1].bytes()) {
            println!("seed {seed}: {fault}");
            faults += 1;
        }
    }
    assert_eq!(faults, 0, "so many expressions are wrong");
}

/// Each operation on each type, from each type that is no wider, to each width that is no wider.
fn systematic() -> Vec<Term> {
    let rng = &mut Rng::with_seed(0);
    let mut terms = Vec::new();
    for operation in OPERATIONS {
        for ty in operation.types() {
            for from in Int::all().filter(|&from| from.bits < ty.bits || from == ty) {
                for to in Int::all().filter(|to| to.bits <= ty.bits && to.signed == ty.signed) {
                    let mut lists = operand_lists(operation, from, ty, rng);
                    // Known bits matter most where they may let the work be done in `to`.
                    let is_near = to.bits == from.bits || from == ty;
                    if !is_near {
                        lists = vec![lists[0].clone(), lists[rng.usize(1..lists.len())].clone()];
                    }
                    terms.extend(lists.into_iter().map(|list| Term::Apply(operation, list).to(to)));
                }
            }
        }
    }
    let pairs = Int::all().flat_map(|from| Int::all().map(move |through| (from, through)));
    for (from, through) in pairs {
        let value = Term::Input(from, 0).to(through);
        terms.extend(Int::all().map(|to| Term::Saturate(to, value.clone().into())));
    }
    // So that the few kernels with one gang or effort still see each operation.
    rng.shuffle(&mut terms);
    terms
}

/// Operands of type `ty` that are extended from `from`: first all alike, then in other ways.
fn operand_lists(operation: &Operation, from: Int, ty: Int, rng: &mut Rng) -> Vec<Vec<Term>> {
    let arity = operation.arity();
    let alike: Vec<Term> = (0..arity).map(|number| Term::Input(from, number).to(ty)).collect();
    let mut replaced = |make: &dyn Fn(usize, &mut Rng) -> Term| {
        let mut operands = alike.clone();
        let number = rng.usize(..arity);
        operands[number] = make(number, rng);
        operands
    };
    let mut lists = vec![alike.clone()];
    lists.push(replaced(&|number, rng| alike[number].clone().with("A & B", mask(from, rng))));
    if arity > 1 {
        lists.push(replaced(&|_, rng| Term::Constant(ty, ty.wrap(number_of(from, rng)))));
    }
    if arity > 1 && from != ty {
        let other = Int { signed: !from.signed, ..from };
        lists.push(replaced(&|number, _| Term::Input(other, number).to(ty)));
    }
    if arity > 1 {
        // Known bits alone tell which of these two is the greater, as unsigned numbers.
        let mut operands = alike.clone();
        let bit = 1 << rng.u32(1..from.bits - 1);
        operands[0] = alike[0].clone().with("A & B", bit - 1);
        operands[1] = alike[1].clone().with("A | B", bit);
        operands.swap(0, rng.usize(..2));
        lists.push(operands);
    }
    lists
}

fn random_batch(rng: &mut Rng) -> Batch {
    let lanes = [1, 1, 1, 1, 2, 4, 8, 16][rng.usize(..8)];
    // A vector's lanes each cost as much to compile as an expression.
    let terms = (0..TERMS_IN_A_KERNEL.div_ceil(lanes)).map(|_| {
        let inputs = [(); 3].map(|()| any_type(rng));
        let inputs = if rng.bool() { [inputs[0]; 3] } else { inputs };
        let term = random_term(&inputs, rng.u32(1..=2), rng);
        let to = any_type(rng);
        if rng.u8(..4) == 0 { Term::Saturate(to, term.into()) } else { term.to(to) }
    });
    Batch::new(terms.collect(), lanes, rng)
}

fn any_type(rng: &mut Rng) -> Int {
    Int { bits: 8 << rng.u32(..4), signed: rng.bool() }
}

fn random_term(inputs: &[Int; 3], depth: u32, rng: &mut Rng) -> Term {
    let operation = &OPERATIONS[rng.usize(..OPERATIONS.len())];
    let types: Vec<Int> = operation.types().collect();
    // The wider of two, since narrowing is what goes wrong.
    let ty = types[rng.usize(..types.len()).max(rng.usize(..types.len()))];
    let operands = (0..operation.arity()).map(|position| {
        let number = if rng.u8(..4) == 0 { rng.usize(..3) } else { position };
        match rng.u8(..6) {
            0 if position > 0 => Term::Constant(ty, ty.wrap(number_of(inputs[number], rng))),
            1..4 if depth > 1 => random_term(inputs, depth - 1, rng).to(ty),
            _ => adjusted(Term::Input(inputs[number], number).to(ty), inputs[number], rng),
        }
    });
    adjusted(Term::Apply(operation, operands.collect()), inputs[0], rng)
}

/// `term`, perhaps after steps with constants that make some of its bits known.
fn adjusted(term: Term, narrow: Int, rng: &mut Rng) -> Term {
    let count = [1, narrow.bits - 1, narrow.bits, rng.u32(..term.ty().bits)][rng.usize(..4)];
    match rng.u8(..16) {
        0 => term.with("A & B", mask(narrow, rng)),
        1 => term.with("A | B", number_of(narrow, rng)),
        2 | 3 => term.with("A >> B", count.into()),
        4 => term.with("A << B", count.into()),
        5 => term.with("A + B", 1 << (count.max(1) - 1)).with("A >> B", count.into()),
        6 => term.with("max(A, B)", narrow.min()).with("min(A, B)", narrow.max()),
        7 => term.with("min(A, B)", number_of(narrow, rng)),
        _ => term,
    }
}

/// Low bits: as many as `ty` has, one fewer, or any fewer.
fn mask(ty: Int, rng: &mut Rng) -> i128 {
    (1 << [ty.bits, ty.bits - 1, rng.u32(1..ty.bits)][rng.usize(..3)]) - 1
}

fn edges(ty: Int) -> [i128; 8] {
    let top = 1 << (ty.bits - 1);
    [0, 1, 2, -1, -2, top - 1, top, top + 1].map(|edge| ty.wrap(edge))
}

fn number_of(ty: Int, rng: &mut Rng) -> i128 {
    let sign = if rng.bool() { 1 } else { -1 };
    ty.wrap(match rng.u8(..6) {
        0 => edges(ty)[rng.usize(..8)],
        1 => sign * (1 << rng.u32(..ty.bits)) + rng.i128(-1..=1),
        2 => rng.i128(0..70),
        3 => sign * i128::from(rng.u64(..) >> rng.u32(64 - ty.bits..64)),
        _ => rng.i128(..),
    })
}

/// The bytes from one input or result to the next.
const COLUMN: usize = VALUES * 8;

/// The expressions of one kernel, with their inputs.
struct Batch {
    terms: Vec<Term>,
    lanes: usize,
    /// The values of each input of each term, by its number.
    columns: Vec<BTreeMap<usize, Vec<i128>>>,
    /// The same, in three columns for each term.
    input: Vec<u8>,
}

impl Batch {
    fn new(terms: Vec<Term>, lanes: usize, rng: &mut Rng) -> Batch {
        let mut input = vec![0; 3 * terms.len() * COLUMN];
        let columns = terms.iter().zip(input.chunks_mut(3 * COLUMN)).map(|(term, input)| {
            let columns = term.inputs().into_iter().map(|(number, ty)| {
                let value = |row: usize| match (row, number) {
                    (..64, 0) => edges(ty)[row % 8],
                    (..64, 1) => edges(ty)[row / 8],
                    _ => number_of(ty, rng),
                };
                let values: Vec<i128> = (0..VALUES).map(value).collect();
                let size = ty.bits as usize / 8;
                for (bytes, value) in input[number * COLUMN..].chunks_mut(size).zip(&values) {
                    bytes.copy_from_slice(&value.to_le_bytes()[..size]);
                }
                (number, values)
            });
            columns.collect()
        });
        Batch { columns: columns.collect(), terms, lanes, input }
    }

    fn source(&self) -> String {
        let element = |buffer: &str, ty: Int, column: usize| {
            format!("((global {} *)({buffer} + {}))[i]", type_name(ty, self.lanes), column * COLUMN)
        };
        let statements = self.terms.iter().enumerate().map(|(index, term)| {
            let value =
                term.source(self.lanes, &|ty, number| element("in", ty, 3 * index + number));
            format!("{} = {value};\n", element("out", term.ty(), index))
        });
        format!(
            "kernel void {}(global uchar *in, global uchar *out) {{\n\
             size_t i = get_global_id(0);\n{}}}",
            Case::KERNEL,
            statements.collect::<String>()
        )
    }

    /// Describes the first wrong value of each term that has one.
    fn faults(&self, output: &[u8]) -> impl Iterator<Item = String> {
        let results = self.terms.iter().zip(&self.columns).zip(output.chunks(COLUMN));
        results.filter_map(|((term, columns), output)| {
            let mut rows = output.chunks(term.ty().bits as usize / 8).take(VALUES).enumerate();
            rows.find_map(|(row, bytes)| {
                let expected = term.value(self.lanes > 1, &|number| columns[&number][row])?;
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | i128::from(byte));
                let found = term.ty().wrap(bits);
                let input = |ty, number| format!("{ty} {}", columns[&number][row]);
                (found != expected).then(|| {
                    format!("{} is {expected}, not {found}", term.source(self.lanes, &input))
                })
            })
        })
    }
}
