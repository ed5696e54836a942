//! Ranges, narrowing, and the operations that C has no operator for.

use expect_test::expect;

use crate::check;

#[test]
fn a_branch_settles_later_tests_and_divisions() {
    check(
        "
        export fn @f(x: i32) -> i32 {
        start:
            small = ult x, i32 100
            branch small, inside, outside
        inside:
            limited = smin x, i32 200
            quarter = sdiv limited, i32 4
            return quarter
        outside:
            return x
        }",
        expect![[r#"
            export fn @f(v0: i32) -> i32 {
            b0:
                v1: bool = ult v0, i32 100
                branch v1, b1, b2
            b1:
                v2: i32 = lshr v0, i32 2
                return v2
            b2:
                return v0
            }
        "#]],
    );
}

#[test]
fn a_clamped_sum_of_bytes_saturates() {
    check(
        "
        export fn @f(a: i8, b: i8) -> i8 {
        start:
            x: i32 = zext a
            y: i32 = zext b
            sum = add x, y
            over = slt i32 255, sum
            clamped = select over, i32 255, sum
            result: i8 = trunc clamped
            return result
        }",
        expect![[r#"
            export fn @f(v0: i8, v1: i8) -> i8 {
            b0:
                v2: i8 = uadd_sat v0, v1
                return v2
            }
        "#]],
    );
}

#[test]
fn averages_and_distances_are_found() {
    check(
        "
        export fn @f(a: i8, b: i8) -> i8 {
        start:
            x: i32 = zext a
            y: i32 = zext b
            sum = add x, y
            rounded = add sum, i32 1
            mean = sdiv rounded, i32 2
            difference = sub x, y
            distance = abs difference
            both = xor mean, distance
            result: i8 = trunc both
            return result
        }",
        expect![[r#"
            export fn @f(v0: i8, v1: i8) -> i8 {
            b0:
                v2: i8 = uavg_up v0, v1
                v3: i8 = uabs_diff v0, v1
                v4: i8 = xor v2, v3
                return v4
            }
        "#]],
    );
}

#[test]
fn a_weighted_sum_of_bytes_takes_sixteen_bits() {
    check(
        "
        export fn @f(a: i8, b: i8) -> i8 {
        start:
            x: i32 = zext a
            y: i32 = zext b
            p = mul x, i32 77
            q = mul y, i32 179
            sum = add p, q
            scaled = ashr sum, i32 8
            result: i8 = trunc scaled
            return result
        }",
        expect![[r#"
            export fn @f(v0: i8, v1: i8) -> i8 {
            b0:
                v2: i16 = zext v0
                v3: i16 = mul v2, i16 77
                v4: i16 = zext v1
                v5: i16 = mul v4, i16 179
                v6: i16 = add v3, v5
                v7: i16 = lshr v6, i16 8
                v8: i8 = trunc v7
                return v8
            }
        "#]],
    );
}

#[test]
fn two_shifts_rotate() {
    check(
        "
        export fn @f(x: i32, n: i32) -> i32 {
        start:
            rest = sub i32 32, n
            high = shl x, n
            low = lshr x, rest
            both = or high, low
            return both
        }",
        expect![[r#"
            export fn @f(v0: i32, v1: i32) -> i32 {
            b0:
                v2: i32 = rotate_left v0, v1
                return v2
            }
        "#]],
    );
}

#[test]
fn one_operation_is_not_narrowed_only_to_be_widened() {
    check(
        "
        export fn @f(a: i8, b: i32) -> i32 {
        start:
            x: i32 = zext a
            centred = add x, i32 -16
            scaled = mul centred, b
            return scaled
        }",
        expect![[r#"
            export fn @f(v0: i8, v1: i32) -> i32 {
            b0:
                v2: i32 = zext v0
                v3: i32 = add v2, i32 -16
                v4: i32 = mul v3, v1
                return v4
            }
        "#]],
    );
}

#[test]
fn a_remainder_shares_its_division() {
    check(
        "
        export fn @f(x: i32, y: i32) -> i32 {
        start:
            column = srem x, y
            row = sdiv x, y
            both = xor column, row
            return both
        }",
        expect![[r#"
            export fn @f(v0: i32, v1: i32) -> i32 {
            b0:
                v2: i32 = sdiv v0, v1
                v3: i32 = mul v2, v1
                v4: i32 = sub v0, v3
                v5: i32 = xor v4, v2
                return v5
            }
        "#]],
    );
}

#[test]
fn components_that_are_treated_alike_are_rejoined() {
    check(
        "
        export fn @f(v: i32x2, s: i32) -> i32x2 {
        start:
            x = extract v, i32 0
            y = extract v, i32 1
            scaled_x = mul x, s
            scaled_y = mul y, s
            moved_x = add scaled_x, i32 1
            moved_y = add scaled_y, i32 2
            both: i32x2 = concat moved_x, moved_y
            return both
        }",
        expect![[r#"
            export fn @f(v0: i32x2, v1: i32) -> i32x2 {
            b0:
                v2: i32x2 = splat v1
                v3: i32x2 = mul v0, v2
                v4: i32x2 = add v3, i32x2 [1, 2]
                return v4
            }
        "#]],
    );
}

#[test]
fn a_global_id_that_is_spelled_out_is_found() {
    check(
        "
        export fn @f(n: i32) -> i32 {
        start:
            wide_group = group_id.1
            wide_size = enqueued_local_size.1
            wide_place = local_id.1
            group: i32 = trunc wide_group
            size: i32 = trunc wide_size
            place: i32 = trunc wide_place
            first = mul size, group
            moved = add first, n
            id = add moved, place
            return id
        }",
        expect![[r#"
            export fn @f(v0: i32) -> i32 {
            b0:
                v1: i64 = global_id.1
                v2: i64 = global_offset.1
                v3: i32 = trunc v1
                v4: i32 = trunc v2
                v5: i32 = sub v3, v4
                v6: i32 = add v5, v0
                return v6
            }
        "#]],
    );
}

#[test]
fn two_shifts_are_a_sign_extension() {
    check(
        "
        export fn @f(x: i64) -> i64 {
        start:
            high = shl x, i64 32
            bytes = ashr high, i64 30
            return bytes
        }",
        expect![[r#"
            export fn @f(v0: i64) -> i64 {
            b0:
                v1: i32 = trunc v0
                v2: i64 = sext v1
                v3: i64 = shl v2, i64 2
                return v3
            }
        "#]],
    );
}

#[test]
fn a_float_is_compared_with_a_double_as_a_float() {
    check(
        "
        export fn @f(x: f32) -> bool {
        start:
            wide: f64 = float_resize x
            above = flt f64 0.1, wide
            below = flt wide, f64 0.3
            between = and above, below
            return between
        }",
        expect![[r#"
            export fn @f(v0: f32) -> bool {
            b0:
                v1: bool = fle f32 0.1, v0
                v2: bool = fle v0, f32 0.29999998
                v3: bool = and v1, v2
                return v3
            }
        "#]],
    );
}
