//! Partly unrolled loops run as often as before, also where their counters wrap.

use manylane_interp::Machine;
use manylane_ir::{Block, EntityRef, FuncId, LaunchFacts, Module, verify};
use manylane_opt::{Context, clean_up, unroll_counted};

fn check(test: &str, step: i8, alignment: i8) {
    let text = format!(
        "fn @f(from: i8, to: i8) -> i32 {{
        start:
            first = and from, i8 -{alignment}
            bound = and to, i8 -{alignment}
            jump head(first, i32 0)
        head(i: i8, hash: i32):
            next = add i, i8 {step}
            wide: i32 = zext i
            scaled = mul hash, i32 31
            mixed = add scaled, wide
            more = {test}
            branch more, head(next, mixed), done
        done:
            return mixed
        }}"
    );
    let mut module: Module = text.parse().unwrap();
    let before = verify(module.clone()).unwrap();
    let facts = LaunchFacts::default();
    let id = FuncId::new(0);
    let context = Context::new(64, &facts);
    assert!(unroll_counted(&mut module.functions[id], &context, Block::new(1), 4), "{text}");
    clean_up(&mut module.functions[id], &context);
    let after = verify(module).unwrap();
    let mut old = Machine::new(&before);
    let mut new = Machine::new(&after);
    // An inclusive test of the very last number would never fail.
    for to in [2, 3, 12, 17, 125, 130, 131, 253] {
        for from in [0, 1, 4, 9, 120, 127, 128, 133, 250, 255] {
            let results = [&mut old, &mut new].map(|m| m.call_scalars(id, &[from, to]).unwrap());
            assert_eq!(results[0], results[1], "from {from} to {to}\n{text}\n{}", *after);
        }
    }
}

#[test]
fn each_relation_in_each_direction() {
    for counter in ["i", "next"] {
        for relation in ["slt", "sle", "ult", "ule", "ne"] {
            for step in [1, 3] {
                check(&format!("{relation} {counter}, bound"), step, 1);
                check(&format!("{relation} bound, {counter}"), -step, 1);
            }
        }
        check(&format!("slt {counter}, bound"), 1, 4);
        check(&format!("ult bound, {counter}"), -1, 4);
    }
}
