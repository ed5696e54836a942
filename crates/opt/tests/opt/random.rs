//! Random kernels give the same bytes after any order of passes.

use manylane_ir::cfg::Cfg;
use manylane_ir::{Function, Op, verify};
use manylane_kernelgen::{Config, check_seeds};
use manylane_opt::*;

type Pass = fn(&mut Function, &Context);

const PASSES: &[(&str, Pass)] = &[
    ("clean_up", clean_up),
    ("promote_slots", |function, context| _ = promote_slots(function, context)),
    ("split_vectors", split_vectors),
    ("lower_switches", |function, _| lower_switches(function)),
    ("hoist_invariants", |function, _| hoist_invariants(function)),
    ("make_reducible", |function, _| {
        make_reducible(function);
        assert!(Cfg::new(function).is_reducible());
    }),
];

#[test]
fn passes_in_any_order() {
    check_seeds(0..150, &Config::default(), |case| {
        let mut random = fastrand::Rng::with_seed(case.seed);
        let mut module = case.module.clone().into_inner();
        let (facts, globals) = (case.some_facts(), module.globals.clone());
        let context = Context::new(module.address_bits, &facts).with_globals(&globals);
        let kernel = &mut module.functions[case.kernel];
        for call in kernel.instructions().collect::<Vec<_>>() {
            if let Op::Call(callee) = kernel[call].op
                && kernel.instructions().any(|inst| inst == call)
            {
                inline_call(kernel, call, &case.module.functions[callee], &context);
            }
        }
        for _ in 0..2 * PASSES.len() {
            let (name, pass) = PASSES[random.usize(..PASSES.len())];
            module.functions.values_mut().for_each(|function| pass(function, &context));
            module =
                verify(module).map_err(|error| format!("after {name}: {error:?}"))?.into_inner();
        }
        case.interpret(&verify(module)?)
    });
}
