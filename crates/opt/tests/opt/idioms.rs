//! Sums of bytes and carry chains, which processors have instructions for.

use expect_test::{Expect, expect};
use manylane_ir::{LaunchFacts, verify};
use manylane_opt::{Options, finish_for_cpu, optimize};

fn check(text: &str, options: Options, expected: Expect) {
    let mut module = verify(text.parse().unwrap()).unwrap().into_inner();
    let options = Options { packed_sums: true, ..options };
    optimize(&mut module, None, &LaunchFacts::default(), &options).unwrap();
    finish_for_cpu(&mut module);
    expected.assert_eq(&verify(module).unwrap().to_string());
}

fn sum_of_products(count: u32) -> String {
    format!(
        "export fn @f(a: ptr.global, b: ptr.global) -> i32 {{
        start:
            jump step(i64 0, i32 0)
        step(i: i64, sum: i32):
            more = slt i, i64 {count}
            branch more, body, done
        body:
            p = ptr_add a, i
            q = ptr_add b, i
            x: i8 = load.1 p
            y: i8 = load.1 q
            unsigned: i32 = zext x
            signed: i32 = sext y
            product = mul unsigned, signed
            total = add sum, product
            next = add i, i64 1
            jump step(next, total)
        done:
            return sum
        }}"
    )
}

#[test]
fn a_long_dot_product_is_carried_in_a_vector() {
    check(&sum_of_products(4096), Options::default(), expect![[]]);
}

#[test]
fn a_thread_takes_a_dot_product_word_by_word() {
    check(&sum_of_products(8), Options { narrow: false, ..Options::default() }, expect![[]]);
}

#[test]
fn a_carry_chain_is_a_wide_sum() {
    check(
        "export fn @f(a: i32, b: i32, carry: i32, out: ptr.global) -> i32 {
        start:
            product = mul a, b
            low = add product, carry
            store.4 out, low
            upper = umul_high a, b
            wrapped = ult low, carry
            one: i32 = zext wrapped
            high = add upper, one
            return high
        }",
        Options::default(),
        expect![[]],
    );
}
