//! Kernels whose size or tangle calls for other ways to compile them, or for an error.

use manylane::Grid;

use crate::harness::{buffer, check, kernel, launch, run};

fn lines(count: u32, line: impl Fn(u32) -> String) -> String {
    (0..count).map(line).collect()
}

fn kernel_of(body: &str) -> String {
    format!(
        "kernel void k(global uint *out) {{
            uint id = get_global_id(0), x = id;
            {body}
            out[id] = x;
        }}"
    )
}

fn launch_error(source: &str) -> String {
    let out = buffer(&[0u32; 8]);
    let launched = launch(&kernel(source), [8], &[&out]);
    launched.and_then(|()| out.to_vec()).unwrap_err().message
}

#[test]
fn the_parts_of_a_long_kernel_share_values_tables_and_functions() {
    let steps = lines(400, |i| format!("x = next(x ^ x >> 7) * {}u + table[x & 3];", 2 * i + 1));
    let source = format!(
        "constant uint table[] = {{3, 5, 7, 11}};
        constant uint *constant ends[] = {{table, table + 3}};
        __attribute__((noinline)) uint next(uint x) {{ return x + table[x & 1]; }}
        {}",
        kernel_of(&format!("constant uint *end = ends[id & 1]; {steps} x += end - table;"))
    );
    let table = [3, 5, 7, 11];
    let step = |x: u32, i: u32| {
        let mixed = x ^ x >> 7;
        let next = mixed.wrapping_add(table[mixed as usize & 1]);
        next.wrapping_mul(2 * i + 1).wrapping_add(table[x as usize & 3])
    };
    check(&source, &Vec::from_iter((0..21).map(|id| (0..400).fold(id, step) + 3 * (id & 1))));
}

#[test]
fn a_tangle_of_jumps_runs_unless_it_has_barriers() {
    let falling = |count| {
        let cases = lines(count, |i| format!("case {i}: x = x * 3 + {i};"));
        format!("switch (id * 90) {{ {cases} }}")
    };
    let step = |x: u32, i| x.wrapping_mul(3).wrapping_add(i);
    let expected = Vec::from_iter((0..8).map(|id| (id * 90..600).fold(id, step)));
    check(&kernel_of(&falling(600)), &expected);
    let error = launch_error(&kernel_of(&(falling(1400) + "out[id] = x; barrier(0); x = out[0];")));
    assert!(error.contains("too many jumps cross one another"), "{error}");
}

#[test]
fn hundreds_of_barriers_may_each_be_skipped() {
    // Each round has work-item 0 hand its value to the others.
    let round = |i| {
        let skip = if i % 2 == 0 { "if (x & 2)" } else { "for (uint n = x & 3; n > 0; n--)" };
        format!(
            "{skip} {{ if (id == 0) cells[turn] = x * 5 + {i}; barrier(1); x = cells[turn]; turn ^= 1; }}"
        )
    };
    let body = format!("local uint cells[2]; uint turn = 0; x = out[8] + 2; {}", lines(120, round));
    let rounds = |x: u32, i| if i % 2 == 0 { x >> 1 & 1 } else { x & 3 };
    let step = |x, i| (0..rounds(x, i)).fold(x, |x, _| x.wrapping_mul(5).wrapping_add(i));
    let results = run::<u32>(&kernel_of(&body), Grid::new([8]).local([8]), &[], 9);
    assert_eq!(results[..8], [(0..120).fold(2, step); 8]);
}

#[test]
fn loops_that_nest_too_deeply_are_refused() {
    let labels = lines(130, |i| format!("again{i}: x = x * 3 + 1;"));
    let jumps = lines(130, |i| format!("if (out[{i}] == x) goto again{i};"));
    let error = launch_error(&kernel_of(&(labels + &jumps)));
    assert!(error.contains("the loops of 'k' nest more than 128 deep"), "{error}");
}

#[test]
fn a_function_whose_variables_no_stack_holds_is_refused() {
    let source = "__attribute__((noinline)) uint f(uint i) {
            uint a[500000000], b[500000000];
            a[i] = b[i] = i;
            return a[i * i] + b[i * 3];
        }";
    let error = launch_error(&(source.to_owned() + &kernel_of("x = f(x);")));
    assert!(error.contains("bytes of variables, and the limit is 1 GiB"), "{error}");
}

#[test]
fn a_long_chain_of_look_ups() {
    let steps = lines(150, |i| format!("x += table[x % 61] * {}u;", 2 * i + 3));
    let source =
        kernel_of(&steps).replace("global uint *out", "global uint *table, global uint *out");
    let step = |x: u32, i: u32| x.wrapping_add(x % 61 * (2 * i + 3));
    let table = buffer(&Vec::from_iter(0..61u32));
    let expected = Vec::from_iter((0..64).map(|id| (0..150).fold(id, step)));
    assert_eq!(run::<u32>(&source, [64], &[&table], 64), expected);
}
