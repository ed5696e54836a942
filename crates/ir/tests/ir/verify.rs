use manylane_ir::verify;

#[track_caller]
fn check(text: &str, expected: &str) {
    let error = verify(text.parse().unwrap()).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[track_caller]
fn check_body(body: &str, expected: &str) {
    check(&format!("fn @f(n: i32, p: ptr.global, c: bool) {{\nstart:\n{body}\n}}"), expected);
}

#[test]
fn definitions_dominate_uses() {
    let expected = "dominates its use";
    check_body("x: i32 = add x, n \n return", expected);
    check_body(
        "branch c, a, b \n a: \n x = not n \n jump b \n b: \n y = not x \n return",
        expected,
    );
}

#[test]
fn terminators() {
    check_body("jump start(n, p, c)", "an edge leads to the entry");
    check_body("jump a(n) \n a(x: i64): \n return", "do not match the parameters");
    check_body("branch n, a, a \n a: \n return", "the condition is a i32");
    check_body("switch n, 1: a, 1: a, a \n a: \n return", "not distinct");
    check_body("return n", "the function returns void");
}

#[test]
fn operand_types() {
    for inst in [
        "x = add n, i64 1",
        "x = fadd n, n",
        "x = add c, c",
        "x = flt n, n",
        "x: i32 = zext n",
        "x: bool = trunc n",
        "x: i64 = bitcast p",
        "x: ptr.local = space p",
        "x: bool = load.1 p",
        "x = ptr_add p, i16 1",
        "x = select boolx2 1, i32x4 0, i32x4 1",
        "x = shuffle [0, 4] i32x4 0",
        "x = reduce.fadd f32x4 0",
        "x: i8 = mask_bits boolx16 0",
        "x: i32x4 = gather.4 p, boolx4 1",
        "x = atomic.mul.relaxed.device p, n",
        "x: i32 = global_id.0",
        "x = work_group.ballot c",
        "barrier.device",
        "call @f n",
    ] {
        check_body(&format!("{inst} \n return"), "does not take");
    }
    check_body("store.3 p, n \n return", "not a power of two");
}

#[test]
fn interfaces_and_globals() {
    check("import kernel fn @k(x: i64 {sampler})", "does not suit Sampler");
    check("import kernel fn @k() -> i32", "a kernel returns nothing");
    check("global @g constant size 1 align 1 = \"0000\"", "exceed its size");
    check("global @g global size 8 align 8 [4: @g 0]", "a relocation lies outside it");
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "invalid after `inner`")]
fn the_runner_blames_the_innermost_step() {
    let text = "export fn @f(x: i32) -> i32 { start: \n y = add x, x \n return y \n }";
    let mut module: manylane_ir::Module = text.parse().unwrap();
    let runner = manylane_ir::passes::Runner::new("f");
    runner.run("outer", &mut module, |module| {
        runner.run("harmless", module, |_| ());
        runner.run("inner", module, |module| {
            module
                .functions
                .values_mut()
                .for_each(|it| it[manylane_ir::Function::ENTRY].insts.clear());
        });
    });
}
