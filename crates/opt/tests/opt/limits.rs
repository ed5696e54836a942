//! Programs that would grow without bound.

use manylane_opt::{Error, size};

use crate::optimize;

/// Functions of which each calls the one before it twice, and the first does `leaf`.
fn doubling(levels: u32, leaf: &str) -> String {
    let mut text = format!("fn @f0(p: ptr.global) {{\nstart:\n{leaf}\nreturn\n}}\n");
    for level in 1..=levels {
        let export = if level == levels { "export" } else { "" };
        let call = format!("call @f{} p", level - 1);
        text += &format!(
            "{export} fn @f{level}(p: ptr.global) {{\nstart:\n{call}\n{call}\nreturn\n}}\n"
        );
    }
    text
}

#[test]
fn large_functions_stay_calls() {
    let module = optimize(&doubling(40, "store.4.volatile p, i32 1")).unwrap();
    assert!(module.functions.values().map(size).sum::<usize>() < 50_000);
}

#[test]
fn what_must_be_inlined_meets_a_limit() {
    assert!(matches!(optimize(&doubling(40, "barrier.work_group")), Err(Error::TooLarge { .. })));
}

#[test]
fn recursion_is_refused() {
    let error = optimize("export fn @f() {\nstart:\ncall @f\nreturn\n}").unwrap_err();
    assert_eq!(error, Error::Recursion { function: "f".into() });
}

#[test]
fn a_hint_does_not_unroll_a_billion_trips() {
    let text = "export fn @f() {
        start:
            jump head(i32 0)
        head(i: i32) unroll fully:
            next = add i, i32 1
            more = slt next, i32 1000000000
            branch more, head(next), done
        done:
            return
        }";
    assert!(optimize(text).unwrap().functions.values().map(size).sum::<usize>() < 10);
}

#[test]
fn a_small_function_that_is_called_too_often_stays_a_call() {
    let leaf = "store.4.volatile p, i32 1\n".repeat(200);
    let calls = "call @f0 p\n".repeat(6000);
    let text =
        doubling(0, &leaf) + &format!("export fn @f(p: ptr.global) {{\nstart:\n{calls}return\n}}");
    assert_eq!(optimize(&text).unwrap().functions.values().map(size).sum::<usize>(), 6202);
}
