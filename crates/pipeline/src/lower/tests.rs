//! What each step makes of a small pipeline, as text, and that a fault is blamed on its step.

use std::panic::{AssertUnwindSafe, catch_unwind};

use expect_test::{Expect, expect};

use super::tree::{Loop, LoopMode, Stmt, Write};
use super::*;
use crate::term::{BufferId, NodeId};
use crate::*;

fn machine() -> Machine {
    Machine::new("x86-64-linux-avx2".parse().unwrap(), 2)
}

/// Every buffer is dense, starts at 0, and has these extents.
fn dense(program: &Program, extents: &[i32]) -> Facts {
    let dim =
        |at: usize| Dim { min: 0, extent: extents[at], stride: extents[..at].iter().product() };
    let facts = |parameter: Parameter| match parameter.dimensions {
        Some(count) => ArgumentFacts::Buffer((0..count).map(dim).map(DimFacts::exactly).collect()),
        None => ArgumentFacts::Unknown,
    };
    Facts(program.parameters().into_iter().map(facts).collect())
}

/// Lowers with `after` run as the last part of each step.
fn lower_with(
    output: &Func,
    extents: &[i32],
    after_definitions: impl Fn(&str, &mut Definitions),
    after_loops: impl Fn(&str, &mut LoopCode),
) {
    let program = Program::new(std::slice::from_ref(output)).unwrap();
    let context = Context {
        name: "test",
        facts: &dense(&program, extents),
        machine: &machine(),
        is_automatic: false,
    };
    let mut definitions = context.import(&program);
    context.run(&mut definitions, DEFINITION_STEPS, after_definitions).unwrap();
    let mut code = context.loops(definitions).unwrap();
    after_loops("loops", &mut code);
    context.run(&mut code, LOOP_STEPS, after_loops).unwrap();
}

#[track_caller]
fn check(output: &Func, extents: &[i32], step: &str, expected: Expect) {
    let text = std::cell::RefCell::new(None);
    let keep = |name: &str, code: &dyn std::fmt::Display| {
        if name == step {
            text.replace(Some(code.to_string()));
        }
    };
    lower_with(output, extents, |name, code| keep(name, code), |name, code| keep(name, code));
    expected.assert_eq(&text.into_inner().expect("there is such a step"));
}

#[test]
fn arithmetic_is_exact_only_where_it_is_checked() -> Result<()> {
    let x = Var::new("x");
    let shift = Param::new(Type::I32, "shift");
    let input = ImageParam::new(Type::I32, 1, "input");
    let edged = Func::define("edged", x, input.at(clamp(x, 0, 99)))?;
    let out = Func::define("out", x, edged.at((x + 1) * 2 + &shift) ^ (x * 73856093 + &shift))?;
    check(
        &out,
        &[100],
        "inline",
        expect![[r#"
            let t0 = max(min(wrapping_add(wrapping_add(wrapping_mul(x, 2), shift), 2), 99), 0)
            out(x) = wrapping_add(shift, wrapping_mul(x, 73856093)) ^ input(t0)
        "#]],
    );
    check(
        &out,
        &[100],
        "indices",
        expect![[r#"
            assume small 2 + |shift| + 2*|x|
            let t0 = wrapping_add(index(shift), wrapping_mul(x, 73856093)) ^ input(max(min(2*x + index(shift) + 2, 99), 0))
            out(x) = t0
        "#]],
    );
    Ok(())
}

#[test]
fn a_costly_function_of_a_byte_becomes_a_table() -> Result<()> {
    let [x, y] = vars(["x", "y"]);
    let input = ImageParam::new(Type::U8, 2, "input");
    let pixel = require(lt(y, 9), input.at((x, y)), ["too tall".into()]);
    let curve = cast::<u8>(pow(cast::<f32>(input.at((x, y))), 0.5));
    check(
        &Func::define("out", (x, y), max(curve, pixel))?.compute_root()?.clone(),
        &[8, 8],
        "effects",
        expect![[r#"
            out_table(i) = uint8(int32(pow(float32(uint8(i)), 0.5)))
            if 9 <= y: fail "y < 9 is required: too tall"
            out(x, y) = max(input(x, y), out_table(int32(input(x, y))))
        "#]],
    );
    Ok(())
}

/// A blur down the columns of a function of an input that has its edges repeated.
fn blur() -> Result<[Func; 2]> {
    let [x, y] = vars(["x", "y"]);
    let edged = Boundary::RepeatEdge.around(&ImageParam::new(Type::U8, 2, "input"))?;
    let rows = Func::define("rows", (x, y), edged.at((x - 1, y)) + edged.at((x + 1, y)))?;
    let out = Func::define("out", (x, y), rows.at((x, y)) + rows.at((x, y + 1)))?;
    rows.store_root()?.compute_at(&out, y)?.vectorize_by(x, 8)?;
    Ok([rows, out])
}

#[test]
fn a_window_slides_and_its_interior_has_no_clamps() -> Result<()> {
    let [_, out] = blur()?;
    check(
        &out,
        &[34, 10],
        "loops",
        expect![[r#"
            allocate rows[int64(68)]
            for y in 0..=9:
              for y_2 in select(y <= 0, y, y + 1)..=y + 1:
                strip(8) v in 0..=33:
                  let t0 = input[max(v - 1, 0) + 34*min(y_2, 9)] + input[34*min(y_2, 9) + min(v + 1, 33)]
                  rows[v + 34*(y_2 % 2)] = t0
              for x in 0..=33:
                out[x + 34*y] = rows[x + 34*(y % 2)] + rows[x + 34*((y + 1) % 2)]
            free rows
        "#]],
    );
    check(
        &out,
        &[34, 10],
        "partition",
        expect![[r#"
            allocate rows[int64(68)]
            for y in 0..=9:
              for y_2 in select(y <= 0, y, y + 1)..=y + 1:
                for i in 0..=3:
                  lanes(8) i_2 in 0..=7:
                    let t0 = input[34*min(y_2, 9) + 8*i + i_2] + input[34*min(y_2, 9) + 8*i + i_2 + 2]
                    rows[34*(y_2 % 2) + 8*i + i_2 + 1] = t0
                for i_3 in 0..=1:
                  let t1 = select(1 <= i_3, 32, 0)
                  let t2 = input[34*min(y_2, 9) + max(i_3 + t1 - 1, 0)] + input[34*min(y_2, 9) + min(i_3 + t1 + 1, 33)]
                  rows[34*(y_2 % 2) + i_3 + t1] = t2
              for x in 0..=33:
                out[x + 34*y] = rows[x + 34*(y % 2)] + rows[x + 34*((y + 1) % 2)]
            free rows
        "#]],
    );
    Ok(())
}

#[test]
fn an_unrolled_reduction_stays_in_registers() -> Result<()> {
    let x = Var::new("x");
    let r = RDom::new([(0, 6)])?;
    let input = ImageParam::new(Type::F32, 2, "input");
    let out = Func::define("out", x, 0.0)?;
    out.add(x, input.at((x, r.x())))?.update(0).reorder([x, r.x().into()])?.unroll(x)?;
    check(
        &out,
        &[2, 6],
        "accumulate",
        expect![[r#"
            for x in 0..=1:
              out[x] = 0.0
            allocate out_2[int64(1)]
            allocate out_3[int64(1)]
            out_2[0] = out[0]
            and out_3[0] = out[1]
            accumulating r.x in 0..=5:
              out_2[0] = input[2*r.x] + out_2[0]
              out_3[0] = input[2*r.x + 1] + out_3[0]
            out[0] = out_2[0]
            and out[1] = out_3[0]
            free out_2
            free out_3
        "#]],
    );
    Ok(())
}

/// The message of the panic that `work` ends in.
fn blame(work: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(work)).unwrap_err().downcast().unwrap()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs a build that verifies each step")]
fn a_planted_fault_is_blamed_on_its_step() -> Result<()> {
    let [_, out] = blur()?;
    for &(guilty, _) in DEFINITION_STEPS {
        let plant = |step: &str, code: &mut Definitions| {
            if step == guilty {
                let last = code.graph.nodes.values_mut().next_back().unwrap();
                let stray = code.terms.variable();
                last.stages[0].values[0] = code.terms.cast(stray, Type::U8);
                last.stages[0].list_calls(&code.terms);
            }
        };
        let expected =
            format!("the code is invalid after `{guilty}`: in out, the variable i is free");
        assert_eq!(blame(|| lower_with(&out, &[34, 10], plant, |_, _| {})), expected);
    }

    // The buffers are the input, the output, and then `rows`.
    fn store(code: &mut LoopCode, buffer: u32, value: impl Fn(&mut Terms) -> term::Term) {
        let buffer = BufferId::from_u32(buffer);
        let offset = code.terms.int(0);
        let value = value(&mut code.terms);
        code.tree.body.push(Stmt::Store(vec![Write { buffer, offset, value, combines: None }]));
    }
    type Fault = fn(&mut LoopCode);
    let faults: [(&str, Fault); 6] = [
        ("rows is used while it is not allocated", |code| {
            store(code, 2, |it| it.constant(Type::U8, 0))
        }),
        ("out is accessed as int32", |code| store(code, 1, |terms| terms.int(0))),
        ("a call is left after flattening", |code| {
            store(code, 1, |terms| terms.call(NodeId::from_u32(0), 0, Type::U8, &[]))
        }),
        ("Op(Binary(Xor)) cannot make uint8 of [I32, I32]", |code| {
            store(code, 1, |terms| {
                let operands = [terms.variable(), terms.variable()];
                terms.make(
                    language::op::Op::Binary(manylane_ir::BinaryOp::Xor),
                    Type::U8,
                    &operands,
                )
            })
        }),
        ("the variable i is free", |code| {
            let count = code.terms.variable();
            code.tree.body.push(Stmt::For(Loop::counting(
                &mut code.terms,
                count,
                LoopMode::Serial,
            )));
        }),
        ("rows is never freed", |code| drop(code.tree.body.pop())),
    ];
    for (&(guilty, _), (broken, fault)) in LOOP_STEPS.iter().zip(faults.iter().cycle()) {
        let plant = |step: &str, code: &mut LoopCode| {
            if step == guilty {
                fault(code);
            }
        };
        let expected = format!("the code is invalid after `{guilty}`: {broken}");
        assert_eq!(blame(|| lower_with(&out, &[34, 10], |_, _| {}, plant)), expected);
    }
    Ok(())
}
