use manylane_ir::{Function, LaunchFacts, Op, verify};
use manylane_kernelgen::{Case, Config, Outcome, check_seeds};
use manylane_opt::Context;
use manylane_simd::{Effort, Gang, Options, Strategy, Tactics, vectorize_kernel};
use manylane_target::Target;

fn run(case: &Case, target: &Target, facts: &LaunchFacts, options: Options) -> Outcome {
    let mut module = case.module.clone().into_inner();
    let context = Context::new(module.address_bits, facts);
    let mut kernel = module.functions[case.kernel].clone();
    let first_call = |kernel: &Function| {
        kernel.instructions().find_map(|inst| match kernel[inst].op {
            Op::Call(callee) => Some((inst, callee)),
            _ => None,
        })
    };
    while let Some((call, callee)) = first_call(&kernel) {
        manylane_opt::inline_call(&mut kernel, call, &module.functions[callee], &context);
    }
    manylane_opt::promote_slots(&mut kernel, &context);
    manylane_opt::clean_up(&mut kernel, &context);
    for (index, argument) in facts.arguments.iter().enumerate() {
        if let manylane_ir::ArgumentFacts::Pointer(known) = argument {
            let param = kernel[Function::ENTRY].params[index];
            kernel.pointer_facts[param] = *known;
        }
    }
    module.functions[case.kernel] = kernel;
    let code = vectorize_kernel(&mut module, case.kernel, facts, target, &options)?;
    case.interpret_entry(&verify(module)?, code.entry, code.granule, code.scratch_bytes)
}

fn check(seeds: std::ops::Range<u64>, target: &str, options: impl Fn(u64) -> Options) {
    let target: Target = target.parse().unwrap();
    let config = Config { sub_group_size: target.sub_group_size(), ..Config::default() };
    check_seeds(seeds, &config, |case| {
        let facts = if case.seed % 3 == 0 { case.some_facts() } else { case.facts() };
        run(case, &target, &facts, options(case.seed))
    });
}

#[test]
fn chosen_gangs() {
    let effort = |seed| if seed % 4 == 1 { Effort::Quick } else { Effort::Full };
    check(0..120, "x86-64-linux-avx2", |seed| Options { effort: effort(seed), strategy: None });
}

#[test]
fn forced_gangs() {
    let gangs = [(4, 1), (8, 2), (1, 2), (2, 4), (16, 1), (1, 1), (32, 2)];
    let options = |seed: u64| {
        let (lanes, rows) = gangs[seed as usize % gangs.len()];
        let tactics = Tactics::from_bits_truncate(fastrand::Rng::with_seed(seed).u16(..));
        Options {
            effort: Effort::Full,
            strategy: Some(Strategy { gang: Gang { lanes, rows }, tactics }),
        }
    };
    check(0..100, "x86-64-linux-sse41", options);
    check(100..160, "x86-64-linux-avx512", options);
}
