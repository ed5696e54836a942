//! Random ways to move records through memory: every layout, under every kind of mask.

use fastrand::Rng;
use manylane_compiler::{Effort, Gang, KernelOptions, Output, Strategy, Tactics, build};
use manylane_kernelgen::{Argument, Case, NdRange, Outcome};
use manylane_target::Target;

use crate::guarded::execute;
use crate::random::{interpret, machine_code};

const GROUP: usize = 64;
const ITEMS: usize = 2 * GROUP;

const TARGETS: [&str; 5] = [
    "x86-64-linux-avx512_sapphirerapids",
    "x86-64-linux-avx512",
    "x86-64-linux-avx2",
    "x86-64-linux-avx2-tune_znver3",
    "x86-64-linux-sse41",
];

/// Indices below `N` that differ for each `I` below `N`.
const PERMUTATIONS: [&str; 8] = [
    "I",
    "I",
    "(I & 7) + (I & 8) * 2 + (I & 16) / 2 + (I & ~31)",
    "N - 1 - I",
    "I ^ 5",
    "I ^ keys[0] % 64",
    "I * 37 % N",
    "(I + 3) % N",
];

/// Indices below `N` that may repeat.
const SELECTIONS: [&str; 7] = [
    "keys[x] % N",
    "(2 * I + (int)keys[0] % 2) / 2",
    "max(I - 1, 0)",
    "min(I + 2, N - 1)",
    "I / 2",
    "I * 2 / 3",
    "abs(I - 9)",
];

const CONDITIONS: [&str; 6] = ["1", "1", "keys[x] & 4", "id > 0", "id < 41", "keys[x] % 32 == 0"];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn index(random: &mut Rng, may_repeat: bool, id: &str, count: usize) -> String {
    let choices: &[&str] = if may_repeat && random.bool() { &SELECTIONS } else { &PERMUTATIONS };
    pick(random, choices).replace('I', id).replace('N', &count.to_string())
}

/// A kernel and the sizes of its buffers. Records go from `a`, perhaps through local memory, to
/// `out`. Both end with their last field.
fn kernel(random: &mut Rng) -> (String, [usize; 3]) {
    let (ty, bytes) = pick(random, &[("uchar", 1), ("ushort", 2), ("uint", 4), ("ulong", 8)]);
    let fields = pick(random, &[1, 1, 2, 3, 3, 4, 5, 7, 8, 11]);
    let strides = [(); 3].map(|()| fields + pick(random, &[0, 0, 1, 4]));
    let each = format!("for (int f = 0; f < {fields}; f++)");
    let is_staged = random.bool();
    let mut step = |array: &str, stride: usize, loads: bool| {
        let (id, count) = if array == "t" { ("id", GROUP) } else { ("x", ITEMS) };
        let place = format!("{array}[({}) * {stride} + f]", index(random, loads, id, count));
        let action = match (loads, random.bool()) {
            (true, _) => format!("v[f] += {place}"),
            (false, true) => format!("{place} = v[f]"),
            (false, false) => format!("{place} ^= v[f]"),
        };
        format!("if ({}) {each} {action};\n", pick(random, &CONDITIONS))
    };
    let mut body = format!("int id = get_local_id(0); {ty} v[{fields}]; {each} v[f] = x + f;\n");
    body += &step("a", strides[0], true);
    if is_staged {
        let stride = strides[1];
        let barrier = "barrier(CLK_LOCAL_MEM_FENCE);\n";
        body += &format!("local {ty} t[{GROUP} * {stride}]; {each} t[id * {stride} + f] = id;\n");
        body += &[barrier, &step("t", stride, false), barrier, &step("t", stride, true)].concat();
    }
    body += &step("out", strides[2], false);

    let source = format!(
        "kernel void random(global const uint *keys, global const {ty} *a, global {ty} *out) {{
        int x = get_global_id(0); {body}}}"
    );
    let size = |stride: usize| ((ITEMS - 1) * stride + fields) * bytes;
    (source, [4 * ITEMS, size(strides[0]), size(strides[2])])
}

/// Runs machine code for `target`. Without one, interprets the vector code of any of [`TARGETS`].
fn check(seed: u64, target: Option<Target>) {
    let random = &mut Rng::with_seed(seed);
    let (source, sizes) = kernel(random);
    let is_run = target.is_some();
    let target = target.unwrap_or(pick(random, &TARGETS).parse().unwrap());
    let built = build(source.as_bytes(), "", &[], &target, Output::Executable).unwrap();
    let buffers = sizes.map(|size| Argument::Buffer((0..size).map(|_| random.u8(..)).collect()));
    let range = NdRange::new(&[ITEMS as u64], &[GROUP as u64]);
    let case = Case::of(seed, manylane_ir::verify(built.module).unwrap(), range, buffers.into());

    let facts = if random.u8(..4) > 0 { case.facts() } else { case.some_facts() };
    let (lanes, rows) = pick(random, &[(4, 2), (8, 1), (16, 1), (16, 2), (32, 1), (64, 1)]);
    let tactics = Tactics::from_bits_truncate(random.u16(..) & random.u16(..));
    let strategy = (random.u8(..4) > 0).then_some(Strategy { gang: Gang { lanes, rows }, tactics });
    let options = KernelOptions { strategy, ..KernelOptions::new(Effort::Full) };
    let expected = case.interpret(&case.module).unwrap();
    let require = |how: &str, outcome: Outcome| {
        let verdict = outcome.map_err(|error| error.to_string());
        if let Err(error) = verdict.and_then(|found| case.compare(&expected, &found)) {
            panic!("seed {seed}, {how} for {target} with {strategy:?}: {error}\n{source}");
        }
    };
    if is_run {
        require("run", execute(&case, &machine_code(&case, &facts, &target, options).unwrap()));
    } else {
        require("interpreted", interpret(&case, &facts, &target, options));
    }
}

#[test]
fn records_arrive_whole() {
    let target = Target::from_environment().unwrap();
    manylane_kernelgen::seeds(100..160).for_each(|seed| check(seed, Some(target.clone())));
}

#[test]
fn interpreted_records_arrive_whole_with_no_stray_access() {
    manylane_kernelgen::seeds(0..100).for_each(|seed| check(seed, None));
}
