//! Sums of bytes and carry chains, which processors have instructions for.

use expect_test::{Expect, expect};
use manylane_ir::{LaunchFacts, verify};
use manylane_opt::{Options, finish_for_cpu, optimize};

fn check(text: &str, options: Options, expected: Expect) {
    let mut module = verify(text.parse().unwrap()).unwrap().into_inner();
    let options = Options { packed_sums: true, ..options };
    let kernel = module.find_function("f");
    optimize(&mut module, kernel, &LaunchFacts::default(), &options).unwrap();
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
    check(
        &sum_of_products(4096),
        Options::default(),
        expect![[r#"
        export fn @f(v0: ptr.global, v1: ptr.global) -> i32 {
        b0:
            jump b1(i64 0, i32x8 0)
        b1(v2: i64, v3: i32x8) unroll never:
            v4: bool = slt v2, i64 4096
            branch v4, b2, b3
        b2:
            v5: ptr.global = ptr_add v0, v2
            v6: ptr.global = ptr_add v1, v2
            v7: i32x8 = load.1 v5
            v8: i32x8 = load.1 v6
            v9: i32x8 = packed_sum.mixed_dot v7, v8, i32x8 0
            v10: i64 = add v2, i64 32
            v11: i32x8 = add v3, v9
            jump b1(v10, v11)
        b3:
            v12: i32 = reduce.add v3
            return v12
        }
    "#]],
    );
}

#[test]
fn a_thread_takes_a_dot_product_word_by_word() {
    check(
        &sum_of_products(8),
        Options { narrow: false, ..Options::default() },
        expect![[r#"
        export fn @f(v0: ptr.global, v1: ptr.global) -> i32 {
        b0:
            v2: i32x2 = load.1 v0
            v3: i32x2 = load.1 v1
            v4: i32 = extract v2, i32 0
            v5: i32 = extract v3, i32 0
            v6: i32 = packed_sum.mixed_dot v4, v5, i32 0
            v7: i32 = extract v2, i32 1
            v8: i32 = extract v3, i32 1
            v9: i32 = packed_sum.mixed_dot v7, v8, v6
            return v9
        }
    "#]],
    );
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
        expect![[r#"
            export fn @f(v0: i32, v1: i32, v2: i32, v3: ptr.global) -> i32 {
            b0:
                v4: i64 = zext v0
                v5: i64 = zext v1
                v6: i64 = mul v5, v4
                v7: i64 = zext v2
                v8: i64 = add v6, v7
                v9: i32 = trunc v8
                store.4 v3, v9
                v10: i64 = lshr v8, i64 32
                v11: i32 = trunc v10
                return v11
            }
        "#]],
    );
}
