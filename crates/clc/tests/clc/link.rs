//! Separate compilation.

use manylane_clc::Output;
use manylane_interp::{Argument, Machine, NdRange};
use manylane_ir::link::check_complete;
use manylane_ir::{LinkError, Module};

use crate::{compile_for, dialect};

fn link(sources: &[&str]) -> Result<Module, LinkError> {
    let object =
        |source: &&str| compile_for(source, "", &dialect(64), Output::Object).unwrap().module;
    let module = manylane_ir::link(sources.iter().map(object).collect())?;
    check_complete(&module).map(|()| module)
}

#[test]
fn imports_meet_exports_and_private_names_stay_apart() {
    let module = link(&[
        "extern constant char table[]; typedef struct { char a, b; } Pair;
         __attribute__((overloadable)) char pick(Pair), pick(float);
         kernel void inner(global char *out, Pair pair);
         static char own(void) { return 1; } inline char same(void) { return 5; }
         kernel void k(global char *out) {
             out[0] = own() + same(), out[1] = table[1], out[2] = pick((Pair){3, 4}), out[3] = pick(0.5f);
             inner(out, (Pair){7, 8});
         }",
        "constant char table[] = {10, 20}; typedef struct { char a, b; } Pair;
         static char own(void) { return 2; } inline char same(void) { return 5; }
         __attribute__((overloadable)) char pick(Pair pair) { return pair.b; }
         __attribute__((overloadable)) char pick(float x) { return own() + same(); }
         kernel void inner(global char *out, Pair pair) { out[4] = pair.b; }",
    ]);
    let module = manylane_ir::verify(module.unwrap()).unwrap();
    let mut arguments = [Argument::Buffer(vec![0; 5])];
    let kernel = module.find_function("k").unwrap();
    Machine::new(&module).launch(kernel, &NdRange::new(&[1], &[1]), &mut arguments).unwrap();
    assert_eq!(arguments[0].bytes(), [6, 20, 4, 7, 8]);
    assert_eq!(module.kernels().count(), 2);
}

#[test]
fn a_program_that_does_not_fit_together_is_refused() {
    let error = |sources: &[&str]| link(sources).unwrap_err().to_string();
    let caller = "int f(int); int g(void) { return f(1); }";
    assert_eq!(error(&[caller]), "'f' is declared but never defined");
    assert_eq!(error(&[caller, caller]), "'g' is defined more than once");
    assert_eq!(
        error(&[caller, "int f(float x) { return x; }"]),
        "'f' is declared with different types"
    );
    assert_eq!(
        error(&[caller, "int g(void); int f(int x) { return g(); }"]),
        "'g' calls itself through 'f', and OpenCL C has no recursion"
    );
}
