//! Calls, loops and branches.

use expect_test::expect;

use crate::check;

#[test]
fn inlining_folds_as_it_goes() {
    check(
        "
        fn @pick(mode: i32, x: i32) -> i32 {
        start:
            switch mode, 0: zero, 1: one, other
        zero:
            return i32 0
        one:
            doubled = mul x, i32 2
            return doubled
        other:
            return x
        }
        export fn @f(x: i32) -> i32 {
        start:
            y = call @pick i32 1, x
            return y
        }",
        expect![[r#"
            export fn @f(v0: i32) -> i32 {
            b0:
                v1: i32 = shl v0, i32 1
                return v1
            }
        "#]],
    );
}

#[test]
fn an_array_indexed_by_a_counter_becomes_values() {
    check(
        "
        export fn @f(x: i32) -> i32 {
            slot0: size 12 align 4
        start:
            array = slot_address slot0
            jump head(i32 0, x)
        head(i: i32, value: i32):
            more = slt i, i32 12
            branch more, body, done
        body:
            element = ptr_add array, i
            store.4 element, value
            next = add i, i32 4
            squared = mul value, value
            jump head(next, squared)
        done:
            last = ptr_add array, i32 8
            result: i32 = load.4 last
            return result
        }",
        expect![[r#"
            export fn @f(v0: i32) -> i32 {
            b0:
                v1: i32 = mul v0, v0
                v2: i32 = mul v1, v1
                return v2
            }
        "#]],
    );
}

#[test]
fn a_loop_keeps_its_test_on_top_and_loses_its_invariants() {
    check(
        "
        export fn @f(n: i32, a: i32, b: i32) -> i32 {
        start:
            jump head(i32 0)
        head(i: i32):
            more = slt i, n
            branch more, body, done
        body:
            partial = add i, a
            next = add partial, b
            jump head(next)
        done:
            return i
        }",
        expect![[r#"
            export fn @f(v0: i32, v1: i32, v2: i32) -> i32 {
            b0:
                v3: i32 = add v1, v2
                jump b1(i32 0)
            b1(v4: i32):
                v5: bool = slt v4, v0
                branch v5, b2, b3
            b2:
                v6: i32 = add v3, v4
                jump b1(v6)
            b3:
                return v4
            }
        "#]],
    );
}

#[test]
fn a_hint_against_unrolling_is_obeyed() {
    check(
        "
        export fn @f(x: i32) -> i32 {
        start:
            jump head(i32 0, x)
        head(i: i32, y: i32) unroll never:
            next = add i, i32 1
            z = mul y, y
            more = slt next, i32 2
            branch more, head(next, z), done
        done:
            return z
        }",
        expect![[r#"
            export fn @f(v0: i32) -> i32 {
            b0:
                jump b1(i32 0, v0)
            b1(v1: i32, v2: i32) unroll never:
                v3: i32 = add v1, i32 1
                v4: i32 = mul v2, v2
                v5: bool = slt v3, i32 2
                branch v5, b1(v3, v4), b2
            b2:
                return v4
            }
        "#]],
    );
}

#[test]
fn short_circuits_become_one_branch() {
    check(
        "
        export fn @f(x: i32, y: i32, out: ptr.global) {
        start:
            first = slt x, i32 5
            branch first, second, done
        second:
            also = slt y, i32 7
            branch also, body, done
        body:
            store.4 out, x
            jump done
        done:
            return
        }",
        expect![[r#"
            export fn @f(v0: i32, v1: i32, v2: ptr.global) {
            b0:
                v3: bool = slt v0, i32 5
                v4: bool = slt v1, i32 7
                v5: bool = and v3, v4
                branch v5, b1, b2
            b1:
                store.4 v2, v0
                jump b2
            b2:
                return
            }
        "#]],
    );
}

#[test]
fn a_settled_branch_is_passed_by() {
    check(
        "
        export fn @f(go: bool, p: ptr.global) {
        start:
            branch go, look, join(false)
        look:
            x: i32 = load.4 p
            found = eq x, i32 0
            jump join(found)
        join(both: bool):
            branch both, body, done
        body:
            store.4 p, i32 1
            jump done
        done:
            return
        }",
        expect![[r#"
            export fn @f(v0: bool, v1: ptr.global) {
            b0:
                branch v0, b1, b3
            b1:
                v2: i32 = load.4 v1
                v3: bool = eq v2, i32 0
                branch v3, b2, b3
            b2:
                store.4 v1, i32 1
                jump b3
            b3:
                return
            }
        "#]],
    );
}

#[test]
fn a_loop_that_runs_once_is_none() {
    check(
        "
        export fn @f(x: f32) -> f32 {
        start:
            jump head(i32 0, x)
        head(i: i32, y: f32):
            z = fmul y, y
            next = add i, i32 1
            more = slt next, i32 1
            branch more, head(next, z), done
        done:
            return z
        }",
        expect![[r#"
            export fn @f(v0: f32) -> f32 {
            b0:
                v1: f32 = fmul v0, v0
                return v1
            }
        "#]],
    );
}

#[test]
fn a_nest_of_small_loops_is_unrolled() {
    check(
        "
        export fn @f(x: f32) -> f32 {
        start:
            jump outer(i32 0, x)
        outer(i: i32, y: f32):
            more = slt i, i32 2
            branch more, inner(i32 0, y), done
        inner(j: i32, z: f32):
            squared = fmul z, z
            next_j = add j, i32 1
            next_i = add i, i32 1
            again = slt next_j, i32 2
            branch again, inner(next_j, squared), outer(next_i, squared)
        done:
            return y
        }",
        expect![[r#"
            export fn @f(v0: f32) -> f32 {
            b0:
                v1: f32 = fmul v0, v0
                v2: f32 = fmul v1, v1
                v3: f32 = fmul v2, v2
                v4: f32 = fmul v3, v3
                return v4
            }
        "#]],
    );
}

#[test]
fn a_loop_over_a_window_cut_off_by_an_edge_is_unrolled() {
    check(
        "
        export fn @f(first: i32, edge: i32, p: ptr.global) {
        start:
            end = add first, i32 2
            bound = smin end, edge
            jump head(first)
        head(i: i32):
            more = slt i, bound
            branch more, body, done
        body:
            store.4.volatile p, i
            next = add i, i32 1
            jump head(next)
        done:
            return
        }",
        expect![[r#"
            export fn @f(v0: i32, v1: i32, v2: ptr.global) {
            b0:
                v3: i32 = add v0, i32 2
                v4: i32 = smin v3, v1
                v5: bool = slt v0, v4
                branch v5, b1, b3
            b1:
                store.4.volatile v2, v0
                v6: i32 = add v0, i32 1
                v7: bool = slt v6, v4
                branch v7, b2, b3
            b2:
                store.4.volatile v2, v6
                jump b3
            b3:
                return
            }
        "#]],
    );
}
