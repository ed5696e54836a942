//! Random inner loops, whose passes run as lanes wherever they do not depend on one another.

use fastrand::Rng;
use manylane_compiler::{Effort, KernelOptions, Output, build};
use manylane_kernelgen::{Argument, Case, NdRange};
use manylane_target::Target;

use crate::guarded::execute;
use crate::random::{interpret, machine_code};

/// The elements of each array that one work-item has.
const ROOM: usize = 400;
const ITEMS: usize = 3;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// An element that moves with the counter, stands still, or lies where the data says.
fn element(random: &mut Rng, arrays: &[&str]) -> String {
    let array = pick(random, arrays);
    let offset = *random.choice(&[0, 0, 0, 0, 1, -1, 15, 16, -16, 100]).unwrap();
    let index =
        pick(random, &["j", "j", "j", "j", "j", "2 * j", "-j", "3", "(int)(in[j] & 31)", "k"]);
    format!("{array}[{index} + {offset}]")
}

fn value(random: &mut Rng, depth: u32) -> String {
    let mut operand = |depth| value(random, depth);
    let [x, y] =
        if depth > 0 { [operand(depth - 1), operand(depth - 1)] } else { Default::default() };
    match random.u8(..if depth == 0 { 8 } else { 5 }) {
        0 if depth > 0 => format!("({x} * 3 + {y})"),
        1 if depth > 0 => format!("({x} ^ {y} >> 3)"),
        2 if depth > 0 => format!("min({x}, {y})"),
        _ if depth > 0 => format!("({x} & 4 ? {y} : 7u)"),
        0 => "(uint)j".to_owned(),
        1 => "*p".to_owned(),
        2 => element(random, &["out", "own", "shared"]),
        _ => element(random, &["in"]),
    }
}

fn statement(random: &mut Rng, depth: u32) -> String {
    let x = value(random, 2);
    match random.u8(..if depth == 0 { 8 } else { 11 }) {
        0 => format!("sum += (float)({x} & 1023) / 7;"),
        1 => format!("sum = sum * 0.5f + (float)({x} & 255);"),
        2 => format!("hash = hash * 31 + {x};"),
        3 => format!("last = {x};"),
        4 => "{ uint t = hash; hash = last; last = t; }".to_owned(),
        5 => format!("{} += {x};", element(random, &["out", "own", "shared"])),
        6 | 7 => format!("{} = {x};", element(random, &["out", "own", "shared"])),
        8 => format!("if ({x} & 8) continue;"),
        9 => {
            format!("if ({x} & 2) {{ {} {} }}", statement(random, 0), statement(random, depth - 1))
        }
        _ => format!("if ({x} & 1) {} else {}", statement(random, 0), statement(random, 0)),
    }
}

fn kernel(random: &mut Rng) -> String {
    let count = pick(random, &["32", "45", "(int)(in[0] & 63)", "(int)(in[1] & 63)"]);
    let counter = pick(random, &["int", "int", "long"]);
    let header = match random.u8(..4) {
        0 => format!("{counter} j = {count}; j > 0; j--"),
        1 => format!("{counter} j = 1; j <= {count}; j += 2"),
        _ => format!("{counter} j = 0; j < {count}; j++"),
    };
    let body: Vec<_> = (0..random.u8(1..4)).map(|_| statement(random, 1)).collect();
    let barrier = pick(random, &["", "", "barrier(CLK_LOCAL_MEM_FENCE);"]);
    format!(
        "kernel void {}(global uint *out, global const uint *in) {{
            local uint all[{ITEMS} * {ROOM}];
            uint mine[{ROOM}], hash = 1, last = 2, *own = mine + 100;
            int start = get_global_id(0) * {ROOM} + 100, k = 0;
            local uint *shared = all + start;
            out += start, in += start;
            global const uint *p = in;
            for (int i = -100; i < {ROOM} - 100; i++) own[i] = in[i] + 1, shared[i] = in[i] * 5;
            float sum = 0;
            {barrier}
            #pragma nounroll
            for ({header}, p++, k += 3) {{
                {}
            }}
            for (int i = -100; i < {ROOM} - 100; i++) out[i] ^= own[i] + 3 * shared[i];
            out[-100] = as_uint(sum), out[-99] = hash, out[-98] = last, out[-97] = k;
        }}",
        Case::KERNEL,
        body.join("\n")
    )
}

#[test]
fn batched_loops_give_the_same_bits() {
    let target = Target::from_environment().unwrap();
    let mut cases = 0;
    let mut batched = 0;
    for seed in manylane_kernelgen::seeds(0..60) {
        let random = &mut Rng::with_seed(seed);
        let source = kernel(random);
        let built = build(source.as_bytes(), "", &[], &target, Output::Executable).unwrap();
        let buffer = |_| Argument::Buffer((0..4 * ROOM * ITEMS).map(|_| random.u8(..)).collect());
        let range = NdRange::new(&[ITEMS as u64], &[ITEMS as u64]);
        let buffers = [(); 2].map(buffer).into();
        let case = Case::of(seed, manylane_ir::verify(built.module).unwrap(), range, buffers);

        let facts = if random.u8(..8) > 0 { case.facts() } else { case.some_facts() };
        let strategy = Some("1x1,batched".parse().unwrap());
        let options = KernelOptions { strategy, ..KernelOptions::new(Effort::Full) };
        let code = machine_code(&case, &facts, &target, options).unwrap();
        let expected = case.interpret(&case.module).unwrap();
        for outcome in [execute(&case, &code), interpret(&case, &facts, &target, options)] {
            let verdict = outcome.map_err(|error| error.to_string());
            if let Err(error) = verdict.and_then(|found| case.compare(&expected, &found)) {
                panic!("seed {seed}: {error}\n{source}");
            }
        }
        let line = source.lines().position(|line| line.contains("k += 3")).unwrap() as u32 + 1;
        let on_loop = code.remarks.iter().filter(|remark| remark.span.line == line);
        batched += on_loop.filter(|remark| remark.to_string().contains("run as lanes")).count();
        cases += 1;
    }
    assert!(cases < 60 || 5 * batched >= cases, "only {batched} of {cases} loops were batched");
}
