//! Slots, address spaces, loads and stores.

use expect_test::expect;

use crate::check;

#[test]
fn a_union_is_read_by_shifts() {
    check(
        "
        export fn @f(x: f32) -> i8 {
            slot0: size 4 align 4
        start:
            whole = slot_address slot0
            store.4 whole, x
            top = ptr_add whole, i32 3
            byte: i8 = load.1 top
            return byte
        }",
        expect![[r#"
            export fn @f(v0: f32) -> i8 {
            b0:
                v1: i32 = bitcast v0
                v2: i32 = lshr v1, i32 24
                v3: i8 = trunc v2
                return v3
            }
        "#]],
    );
}

#[test]
fn copying_a_struct_reads_only_what_is_used() {
    check(
        "
        global @table constant size 8 align 4 = \"0100000002000000\"
        export fn @f(p: ptr.global) -> i32 {
            slot0: size 64 align 4
        start:
            own = slot_address slot0
            copy.4 own, p, i64 64
            constants = global_address @table
            copy.4 own, constants, i64 8
            second = ptr_add own, i32 4
            far = ptr_add own, i32 40
            x: i32 = load.4 second
            y: i32 = load.4 far
            sum = add x, y
            return sum
        }",
        expect![[r#"
            export fn @f(v0: ptr.global) -> i32 {
            b0:
                v1: ptr.global = ptr_add v0, i32 40
                v2: i32 = load.4 v1
                v3: i32 = add v2, i32 2
                return v3
            }
        "#]],
    );
}

#[test]
fn generic_pointers_get_their_space() {
    check(
        "
        export fn @f(p: ptr.local, c: bool) -> bool {
        start:
            generic: ptr.generic = space p
            next = ptr_add generic, i32 4
            either = select c, generic, next
            store.4 either, i32 1
            is_global: bool = points_into.global either
            return is_global
        }",
        expect![[r#"
            export fn @f(v0: ptr.local, v1: bool) -> bool {
            b0:
                v2: ptr.local = ptr_add v0, i32 4
                v3: ptr.local = select v1, v0, v2
                store.4 v3, i32 1
                return false
            }
        "#]],
    );
}

#[test]
fn loads_pass_stores_to_other_places_only() {
    check(
        "
        export kernel fn @f(a: ptr.global {distinct}, b: ptr.global, c: ptr.global) {
        start:
            x: i32 = load.4 a
            y: i32 = load.4 b
            store.4 c, y
            neighbour = ptr_add c, i32 4
            store.4 neighbour, x
            x_again: i32 = load.4 a
            y_again: i32 = load.4 b
            sum = add x_again, y_again
            store.4 a, i32 0
            store.4 a, sum
            return
        }",
        expect![[r#"
            export kernel fn @f(v0: ptr.global {distinct}, v1: ptr.global, v2: ptr.global) {
            b0:
                v3: i32 = load.4 v0
                v4: i32 = load.4 v1
                store.4 v2, v4
                v5: ptr.global = ptr_add v2, i32 4
                store.4 v5, v3
                v6: i32 = load.4 v1
                v7: i32 = add v3, v6
                store.4 v0, v7
                return
            }
        "#]],
    );
}

#[test]
fn nothing_shared_passes_a_barrier() {
    check(
        "
        export kernel fn @f(a: ptr.local, out: ptr.global) {
        start:
            store.4 a, i32 1
            barrier.work_group
            x: i32 = load.4 a
            store.4 out, x
            return
        }",
        expect![[r#"
            export kernel fn @f(v0: ptr.local, v1: ptr.global) {
            b0:
                store.4 v0, i32 1
                barrier.work_group
                v2: i32 = load.4 v0
                store.4 v1, v2
                return
            }
        "#]],
    );
}

#[test]
fn an_accumulator_in_memory_is_touched_only_if_the_loop_runs() {
    check(
        "
        export kernel fn @f(y: ptr.global {distinct}, x: ptr.global, n: i32) {
        start:
            jump head(i32 0)
        head(i: i32):
            more = slt i, n
            branch more, body, done
        body:
            place = ptr_add x, i
            term: i8 = load.1 place
            old: i8 = load.1 y
            new = add old, term
            store.1 y, new
            next = add i, i32 1
            jump head(next)
        done:
            return
        }",
        expect![[r#"
            export kernel fn @f(v0: ptr.global {distinct}, v1: ptr.global, v2: i32) {
            b0:
                v3: bool = slt i32 0, v2
                branch v3, b1, b2(i8 undef)
            b1:
                v4: i8 = load.1 v0
                jump b2(v4)
            b2(v5: i8):
                jump b3(i32 0, v5, i32 0)
            b3(v6: i32, v7: i8, v8: i32):
                v9: bool = slt v6, v2
                branch v9, b4, b5
            b4:
                v10: ptr.global = ptr_add v1, v6
                v11: i8 = load.1 v10
                v12: i8 = add v7, v11
                v13: i32 = add v6, i32 1
                jump b3(v13, v12, i32 1)
            b5:
                v14: bool = ne v8, i32 0
                branch v14, b6, b7
            b6:
                store.1 v0, v7
                jump b7
            b7:
                return
            }
        "#]],
    );
}

#[test]
fn arms_that_load_and_store_the_same_places_become_a_select() {
    check(
        "
        export fn @f(a: ptr.global, b: ptr.global, i: i32, c: bool) {
        start:
            branch c, left, right
        left:
            from_left = ptr_add a, i
            x: i8 = load.1 from_left
            raised = add x, i8 1
            to_left = ptr_add b, i
            store.1 to_left, raised
            return
        right:
            from_right = ptr_add a, i
            y: i8 = load.1 from_right
            to_right = ptr_add b, i
            store.1 to_right, y
            return
        }",
        expect![[r#"
            export fn @f(v0: ptr.global, v1: ptr.global, v2: i32, v3: bool) {
            b0:
                v4: ptr.global = ptr_add v0, v2
                v5: i8 = load.1 v4
                v6: ptr.global = ptr_add v1, v2
                v7: i8 = add v5, i8 1
                v8: i8 = select v3, v7, v5
                store.1 v6, v8
                return
            }
        "#]],
    );
}

#[test]
fn accesses_in_arms_stay_behind_what_may_alias_them() {
    check(
        "
        export fn @f(a: ptr.global, b: ptr.global, c: bool) {
        start:
            branch c, left, right
        left:
            store.1 b, i8 1
            x: i8 = load.1 a
            raised = add x, i8 1
            store.1 a, raised
            return
        right:
            y: i8 = load.1 a
            store.1 b, y
            return
        }",
        expect![[r#"
            export fn @f(v0: ptr.global, v1: ptr.global, v2: bool) {
            b0:
                branch v2, b1, b2
            b1:
                store.1 v1, i8 1
                v3: i8 = load.1 v0
                v4: i8 = add v3, i8 1
                store.1 v0, v4
                return
            b2:
                v5: i8 = load.1 v0
                store.1 v1, v5
                return
            }
        "#]],
    );
}

#[test]
fn a_default_that_a_branch_overrides_is_stored_once() {
    check(
        "
        export fn @f(p: ptr.global, c: bool) {
        start:
            store.4 p, i32 5
            branch c, change, done
        change:
            store.4 p, i32 7
            jump done
        done:
            return
        }",
        expect![[r#"
            export fn @f(v0: ptr.global, v1: bool) {
            b0:
                v2: i32 = select v1, i32 7, i32 5
                store.4 v0, v2
                return
            }
        "#]],
    );
}

#[test]
fn a_tiny_array_is_indexed_by_selects() {
    check(
        "
        export fn @f(a: f32, b: f32, index: i32) -> f32 {
            slot0: size 8 align 4
        start:
            first = slot_address slot0
            second = ptr_add first, i32 4
            store.4 first, a
            store.4 second, b
            offset = shl index, i32 2
            either = ptr_add first, offset
            store.4 either, f32 1.0
            x: f32 = load.4 second
            return x
        }",
        expect![[r#"
            export fn @f(v0: f32, v1: f32, v2: i32) -> f32 {
            b0:
                v3: i32 = shl v2, i32 2
                v4: bool = eq v3, i32 4
                v5: f32 = select v4, f32 1.0, v1
                return v5
            }
        "#]],
    );
}

#[test]
fn accesses_stay_within_a_lock_made_of_relaxed_atomics() {
    check(
        "
        export kernel fn @f(lock: ptr.global {distinct}, sum: ptr.global {distinct size 4}) {
        start:
            jump try
        try:
            held: i32 = atomic.exchange.relaxed.device lock, i32 1
            busy = ne held, i32 0
            branch busy, try, inside
        inside:
            old: i32 = load.4 sum
            new = add old, i32 1
            store.4 sum, new
            was: i32 = atomic.exchange.relaxed.device lock, i32 0
            more = slt new, i32 100
            branch more, try, done
        done:
            return
        }",
        expect![[r#"
            export kernel fn @f(v0: ptr.global {distinct}, v1: ptr.global {distinct size 4}) {
            b0:
                jump b1
            b1:
                v2: i32 = atomic.exchange.relaxed.device v0, i32 1
                v3: bool = ne v2, i32 0
                branch v3, b1, b2
            b2:
                v4: i32 = load.4 v1
                v5: i32 = add v4, i32 1
                store.4 v1, v5
                v6: i32 = atomic.exchange.relaxed.device v0, i32 0
                v7: bool = slt v5, i32 100
                branch v7, b1, b3
            b3:
                return
            }
        "#]],
    );
}

#[test]
fn a_load_that_leaves_its_branch_claims_no_more_alignment_than_is_sure() {
    let module = crate::optimize(
        "
        export fn @f(data: ptr.global {align 16 size 64}, index: i32, count: i32) -> i32x4 {
        start:
            bytes = and index, i32 28
            place = ptr_add data, bytes
            stray = and index, i32 12
            is_aligned = eq stray, i32 0
            jump head(i32 0, i32x4 1)
        head(turn: i32, product: i32x4):
            next = add turn, i32 1
            more = slt turn, count
            branch more, body, done
        body:
            branch is_aligned, wide, head(next, product)
        wide:
            factor: i32x4 = load.16 place
            grown = mul product, factor
            jump head(next, grown)
        done:
            return product
        }",
    );
    let text = module.unwrap().to_string();
    assert!(text.contains("load.4 ") && !text.contains("load.16"), "{text}");
}
