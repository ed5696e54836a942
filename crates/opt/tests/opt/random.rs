//! Random kernels give the same bytes after any order of passes.

use std::sync::atomic::{AtomicUsize, Ordering};

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Function, Op, verify};
use manylane_kernelgen::{Config, check_seeds};
use manylane_opt::*;

type Pass = fn(&mut Function, &Context);

const PASSES: &[(&str, Pass)] = &[
    ("clean_up", clean_up),
    ("promote_slots", |function, context| _ = promote_slots(function, context)),
    ("infer_address_spaces", |function, context| _ = infer_address_spaces(function, context)),
    ("unroll_loops", |function, context| {
        _ = unroll_loops(function, context, &Options { unroll_trees: true, ..Options::default() })
    }),
    ("convert_branches", |function, context| _ = convert_branches(function, context)),
    ("fold_ranges", |function, context| _ = fold_ranges(function, context)),
    ("reassociate", |function, context| _ = reassociate(function, context)),
    ("forward_loads", |function, context| _ = forward_loads(function, context)),
    ("remove_dead_stores", |function, context| _ = remove_dead_stores(function, context)),
    ("promote_in_loops", |function, context| _ = promote_in_loops(function, context)),
    ("thread_jumps", |function, _| _ = thread_jumps(function)),
    ("narrow_integers", |function, context| _ = narrow_integers(function, context, 8)),
    ("rejoin_vectors", |function, context| _ = rejoin_vectors(function, context)),
    ("share_divisions", |function, context| _ = share_divisions(function, context)),
    ("hoist_common", |function, context| _ = hoist_common(function, context)),
    ("merge_stores", |function, context| _ = merge_stores(function, context)),
    ("find_global_ids", |function, context| _ = find_global_ids(function, context)),
    ("select_from_small_arrays", |function, context| {
        _ = select_from_small_arrays(function, context)
    }),
    ("replace_exchange_loops", |function, _| _ = replace_exchange_loops(function)),
    ("divide_small_data", |function, context| _ = divide_small_data(function, context)),
    ("split_vectors", split_vectors),
    ("lower_switches", |function, _| lower_switches(function)),
    ("hoist_invariants", |function, _| hoist_invariants(function)),
    ("make_reducible", |function, _| {
        make_reducible(function);
        assert!(Cfg::of(function).is_reducible());
    }),
];

#[test]
fn passes_in_any_order() {
    check_seeds(0..150, &Config::default(), |case| {
        let mut random = fastrand::Rng::with_seed(case.seed);
        let mut module = case.module.clone().into_inner();
        let facts = case.some_facts();
        specialize(&mut module, case.kernel, &facts);
        let globals = module.globals.clone();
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

fn check_whole_list(seeds: std::ops::Range<u64>, config: &Config) {
    check_seeds(seeds, config, |case| {
        let facts = if case.seed % 2 == 0 { case.facts() } else { case.some_facts() };
        let (mut module, kernel) = extract_kernel(&case.module, case.kernel);
        let options = Options { exact_float_atomics: case.seed % 3 > 0, ..Options::default() };
        optimize(&mut module, Some(kernel), &facts, &options)?;
        case.interpret(&verify(module)?)
    });
}

#[test]
fn passes_in_their_order() {
    check_whole_list(0..200, &Config::default());
}

#[test]
fn passes_with_narrow_pointers() {
    check_whole_list(200..250, &Config { address_bits: 32, ..Config::default() });
}

#[test]
fn counted_loops_unrolled_by_a_factor() {
    let unrolled = AtomicUsize::new(0);
    check_seeds(0..150, &Config::default(), |case| {
        let mut module = case.module.clone().into_inner();
        let facts = case.facts();
        let context = Context::new(module.address_bits, &facts);
        for function in module.functions.values_mut() {
            promote_slots(function, &context);
            clean_up(function, &context);
            for data in Loops::of(&Cfg::of(function)).all.values().take(3) {
                let done =
                    unroll_counted(function, &context, data.header, 2 + case.seed as u32 % 3);
                unrolled.fetch_add(done.into(), Ordering::Relaxed);
            }
        }
        case.interpret(&verify(module)?)
    });
    assert!(unrolled.into_inner() > 0);
}
