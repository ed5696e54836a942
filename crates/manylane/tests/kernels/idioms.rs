//! Arithmetic that processors have instructions for, in the many ways that programs spell it. Each
//! spelling must get the instruction, and give what the interpreter gives for the front end's IR.

use manylane_compiler::{Effort, Emit, Format, Gang, KernelOptions, Output, build, compile_kernel};
use manylane_ir::LaunchFacts;
use manylane_kernelgen::{Argument, Case, NdRange};
use manylane_target::Target;

use crate::guarded::execute;
use crate::random::machine_code;

const ITEMS: usize = 24;

/// The bytes of each input that a work-item has to itself.
const ROW: usize = 128;

/// `body` adds to `sum` what it finds in the rows `a` and `b`, which have elements of these types.
/// `n` is 43, and `zero` is a number that the compiler cannot know.
fn case([a, b]: [&str; 2], sum: &str, body: &str) -> Case {
    let source = format!(
        "kernel void {}(global long *out, global {a} *a, global {b} *b, int n, int zero) {{
            int id = get_global_id(0);
            a += id * ({ROW} / sizeof *a), b += id * ({ROW} / sizeof *b);
            {sum} sum = id;
            {body}
            out[id] = sum;
        }}",
        Case::KERNEL
    );
    let target = Target::from_environment().unwrap();
    let built = build(source.as_bytes(), "-cl-std=CL3.0", &[], &target, Output::Executable);
    let module = manylane_ir::verify(built.unwrap().module).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    // The first rows have the extremes, alike and unlike.
    let mut input = |extremes: [u8; 6]| {
        let byte = |index: usize| extremes.get(index / ROW).copied().unwrap_or(rng.u8(..));
        Argument::Buffer((0..ITEMS * ROW).map(byte).collect())
    };
    let arguments = vec![
        Argument::Buffer(vec![0; 8 * ITEMS]),
        input([255, 255, 255, 128, 128, 0]),
        input([255, 128, 127, 128, 127, 255]),
        Argument::Value(43_i32.to_le_bytes().into()),
        Argument::Value((-1_000_003_i32).to_le_bytes().into()),
    ];
    Case::of(0, module, NdRange::new(&[ITEMS as u64], &[8]), arguments)
}

/// Returns the assembly for AVX2, with one lane.
#[track_caller]
fn check_results(case: &Case, body: &str) -> String {
    let expected = case.interpret(&case.module).unwrap();
    let target = Target::from_environment().unwrap();
    let with = |effort, lanes| KernelOptions {
        strategy: Some(Gang { lanes, rows: 1 }.into()),
        ..KernelOptions::new(effort)
    };
    for (facts, options) in [
        (LaunchFacts::default(), with(Effort::Quick, 1)),
        (case.lasting_facts(), with(Effort::Quick, 8)),
        (case.facts(), with(Effort::Full, 1)),
    ] {
        let found = execute(case, &machine_code(case, &facts, &target, options).unwrap()).unwrap();
        assert!(found[0].bytes() == expected[0].bytes(), "{body} is wrong with {options:?}");
    }
    let options = KernelOptions { format: Format::Code(Emit::Asm), ..with(Effort::Quick, 1) };
    let avx2 = "x86-64-linux-avx2".parse().unwrap();
    let code = compile_kernel(&case.module, Case::KERNEL, &case.lasting_facts(), &avx2, options);
    String::from_utf8(code.unwrap().into_cpu().output).unwrap()
}

#[track_caller]
fn check(types: [&str; 2], sum: &str, body: &str, instruction: &str) {
    let code = check_results(&case(types, sum, body), body);
    assert!(code.contains(instruction), "{body} has no {instruction}:\n{code}");
}

/// Adds a term for each `i` below the count.
fn for_each(count: &str, term: &str) -> String {
    format!("for (int i = 0; i < {count}; i++) sum += {term};")
}

#[test]
fn sums_of_distances() {
    for term in [
        "abs(a[i] - b[i])",
        "abs_diff(a[i], b[i + 3])",
        "a[i] > b[i] ? a[i] - b[i] : b[i] - a[i]",
        "max(a[i], b[i]) - min(a[i], b[i])",
        "abs((a[i] & 240) - (b[i] >> 2))",
    ] {
        check(["uchar"; 2], "int", &for_each("11", term), "psadbw");
    }
    for (element, sum) in
        [("uchar", "uint"), ("char", "int"), ("uchar", "ushort"), ("uchar", "long")]
    {
        check([element; 2], sum, &for_each("n", "abs(a[i] - b[i])"), "psadbw");
    }
    check(["uchar"; 2], "int", "for (int i = 0; i < 100; i++) sum -= a[i];", "psadbw");
    let pointers = "for (global uchar *end = a + n; a < end;) sum += abs(*a++ - *b++);";
    check(["uchar"; 2], "int", pointers, "psadbw");
}

#[test]
fn sums_of_distances_in_vectors_and_words() {
    let halves = "ushort16 all = convert_ushort16(abs_diff(a[1], rhadd(b[0], b[1])));
        ushort8 eight = all.lo + all.hi;
        uint4 four = convert_uint4(eight.even) + convert_uint4(eight.odd);
        sum += four.x + four.y + four.z + four.w;";
    check(["uchar16"; 2], "uint", halves, "psadbw");
    let carried = "uint4 lanes = 1;
        for (int row = 0; row < (n & 2); row++)
            for (int i = 0; i < n / 3; i++) lanes += convert_uint4(abs_diff(a[row + i], b[i]));
        uint2 two = lanes.lo + lanes.hi;
        sum += two.x + two.y;";
    check(["uchar4"; 2], "uint", carried, "psadbw");
    let shifts = "for (int i = 0; i < n / 2; i++)
        for (int s = 0; s < 32; s += 8) sum += abs((int)(a[i] >> s & 255) - (int)(b[i] >> s & 255));";
    check(["uint"; 2], "uint", shifts, "psadbw");
}

#[test]
fn dot_products() {
    for types in [["char"; 2], ["uchar"; 2], ["uchar", "char"], ["char", "uchar"], ["short"; 2]] {
        check(types, "int", &for_each("n", "a[i] * b[i]"), "pmaddwd");
        check(types, "int", &for_each("16", "(a[i] - zero) * (b[i] + 3)"), "pmaddwd");
    }
    check(["char"; 2], "long", &for_each("n", "a[i] * b[i]"), "pmaddwd");
    check(["char"; 2], "int", &for_each("n", "(a[i] - b[i]) * (a[i] - b[i])"), "pmaddwd");
    check(["char4"; 2], "int", &for_each("n / 2", "dot(a[i], b[i])"), "pmaddwd");
    let words = "for (int s = 0; s < 32; s += 8) sum += (char)(*a >> s) * (*b << 24 - s >> 24);";
    check(["int"; 2], "int", words, "pmaddwd");
}

#[test]
fn dot_products_of_quantized_blocks() {
    for term in [
        "((a[i] & 15) - 8) * b[i] + ((a[i] >> 4) - 8) * b[i + 16]",
        "(char)((a[i] & 15 | (a[i + 16] >> 2 & 3) << 4) - 32) * b[i]",
    ] {
        check(["uchar", "char"], "int", &for_each("16", term), "pmaddubsw");
    }
}

#[test]
fn sums_that_only_look_alike() {
    let lanes = "int4 lanes = 0; for (int i = 0; i < n / 2; i++)";
    let products = "convert_int4(a[i]) * convert_int4(b[i])";
    let total = "sum = lanes.x + lanes.y + lanes.z + lanes.w;";
    for (types, sum, body) in [
        (["short"; 2], "long", for_each("16", "a[i] * b[i]")),
        (["uchar", "char"], "int", for_each("16", "abs(a[i] - b[i])")),
        (["uchar"; 2], "int", for_each("16", "(char)abs_diff(a[i], b[i])")),
        (["uchar"; 2], "int", for_each("16", "(short)(a[i] * b[i])")),
        (["uchar"; 2], "int", for_each("16", "(uchar)(a[i] - 8) * b[i]")),
        (["char"; 2], "int", for_each("16", "(ushort)a[i] + (a[i] >> 1)")),
        (["char"; 2], "int", for_each("16", "abs_diff((uint)a[i], (uint)b[i])")),
        (["uchar"; 2], "long", for_each("16", "(uint)(a[i] - b[i])")),
        (["uchar"; 2], "int", for_each("16", "a[i], a[i + 1] = sum")),
        (["char4"; 2], "int", format!("{lanes} lanes += {products}; {total} sum ^= lanes.y;")),
        (["char4"; 2], "int", format!("{lanes} lanes += {products}; {total} sum += lanes.y;")),
        (["char4"; 2], "int", format!("{lanes} lanes += {products} + lanes.xxyz; {total}")),
    ] {
        check_results(&case(types, sum, &body), &body);
    }
}

#[test]
fn carry_chains() {
    for step in [
        "low = x * y + carry, word += low; carry = mul_hi(x, y) + (low < carry) + (word < low);",
        "low = x * y, high = mul_hi(y, x), low += carry; if (low < carry) high++;
         word += low; if (low > word) ++high; carry = high;",
        "ulong both = (ulong)x * y; low = both, high = both >> 32;
         word += low; carry += high + (word < low ? 1 : 0);",
        "low = word + carry, word = low + x * y; carry = mad_hi(x, y, low < carry) + (word < low);",
    ] {
        let body = format!(
            "uint carry = zero;
            for (int i = 0; i < 8; i++) {{
                uint x = a[i], y = b[i], word = a[i + 8], low, high;
                {step}
                sum = sum * 31 + word;
            }}
            sum ^= carry;"
        );
        let code = check_results(&case(["uint"; 2], "uint", &body), &body);
        assert!(!code.contains("adc") && !code.contains("setb"), "{step}:\n{code}");
    }
}

#[test]
fn carries_that_are_not_a_chain() {
    for step in [
        "low = x * y + word; sum += mul_hi(x, word) + (low < word);",
        "low = x * y + word; sum += mul_hi(x, y) + (low < x);",
        "low = x * y + word; sum += mul_hi(x, y) - (low < word);",
        "low = x * y + word; sum += mul_hi(x, y) + (low < word) + (low < word);",
        "low = x * y, low += low; sum += mul_hi(x, y) + (low < x * y);",
        "uint2 both = (uint2)(x, y) * word + x, high = mul_hi((uint2)(x, y), (uint2)word);
         high += as_uint2(both < x); sum += high.x * high.y + both.x;",
        "uint2 both = (uint2)(x, y) * word + x, high = mul_hi((uint2)(x, y), (uint2)word);
         high -= as_uint2(both < x); sum += high.x * high.y + both.x;",
    ] {
        let body = format!("uint x = a[0], y = b[0], word = a[1], low; {step}");
        check_results(&case(["uint"; 2], "uint", &body), &body);
    }
}

/// The assembly of `k` for groups of 64.
fn avx2_code(source: &str) -> String {
    let target: Target = "x86-64-linux-avx2".parse().unwrap();
    let built = build(source.as_bytes(), "-cl-std=CL3.0", &[], &target, Output::Executable);
    let local_size = Some([64, 1, 1]);
    let facts = LaunchFacts { local_size, uniform_groups: true, ..LaunchFacts::default() };
    let options =
        KernelOptions { format: Format::Code(Emit::Asm), ..KernelOptions::new(Effort::Full) };
    let code = compile_kernel(&built.unwrap().module, "k", &facts, &target, options);
    String::from_utf8(code.unwrap().into_cpu().output).unwrap()
}

#[test]
fn a_sub_group_moves_its_block_in_whole_vectors() {
    let code = avx2_code(
        "kernel void k(global uint *a) {
            global uint *own = a + 2 * get_max_sub_group_size() * get_sub_group_id();
            own = own ? own : 0;
            intel_sub_group_block_write2(own, intel_sub_group_block_read2(own) * 3);
        }",
    );
    assert!(code.contains("ymm") && !code.contains("gather") && !code.contains("extr"), "{code}");
}

#[test]
fn a_matrix_products_sums_stay_in_registers() {
    let code = avx2_code(
        "kernel void k(global float *a, global float *b, global float *c) {
            size_t x = get_global_id(0), y = get_global_id(1);
            float sum = 0;
            for (int k = 0; k < 640; k++) sum += a[y * 640 + k] * b[k * 640 + x];
            c[y * 640 + x] = sum;
        }",
    );
    let products: Vec<_> = code.lines().filter(|it| it.contains("vfmadd")).collect();
    assert!(products.len() >= 8 && products.iter().all(|it| !it.contains("rsp")), "{code}");
}
