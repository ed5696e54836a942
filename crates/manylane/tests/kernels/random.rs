//! Random kernels: the interpreter against machine code for the target under test, in several gangs.
//!
//! `MANYLANE_SEEDS=1000..2000` runs other seeds.

use manylane_compiler::{
    CpuEntry, Effort, Format, Gang, KernelOptions, PartSizes, Strategy, Tactics, compile_kernel,
};
use manylane_ir::LaunchFacts;
use manylane_kernelgen::{Case, Config, Outcome, check_seeds};
use manylane_target::Target;

use crate::guarded::execute;

#[test]
fn machine_code_agrees() {
    let target = Target::from_environment().unwrap();
    // Each instruction set has seeds of its own.
    let first = 100 * u64::from(target.features.bits().count_ones());
    check_seeds(first..first + 40, &config(&target), |case| {
        let (facts, options) = variant(case);
        execute(case, &machine_code(case, &facts, &target, options)?)
    });
}

/// This needs no such processor.
#[test]
fn interpreted_avx512_code_agrees() {
    let target: Target = "x86-64-linux-avx512".parse().unwrap();
    check_seeds(30..40, &config(&target), |case| {
        let (facts, options) = variant(case);
        interpret(case, &facts, &target, options)
    });
}

#[test]
fn each_tactic_for_divergence_agrees() {
    let target = Target::from_environment().unwrap();
    check_seeds(200..230, &config(&target), |case| {
        let tactics = Tactics::DIVERGENT.iter().nth(case.seed as usize % 3);
        let options = for_divergence(case, tactics.expect("there are three"));
        execute(case, &machine_code(case, &case.facts(), &target, options)?)
    });
}

/// A tactic for work-items that part ways, with a gang that suits it.
pub fn for_divergence(case: &Case, tactics: Tactics) -> KernelOptions {
    let gangs = match tactics {
        Tactics::PACKED => [(8, 8), (32, 1), (16, 2)],
        _ => [(8, 1), (4, 2), (16, 2)],
    };
    let (lanes, rows) = gangs[fastrand::Rng::with_seed(case.seed).usize(..gangs.len())];
    let strategy = Some(Strategy { gang: Gang { lanes, rows }, tactics });
    KernelOptions { strategy, ..KernelOptions::new(Effort::Full) }
}

fn config(target: &Target) -> Config {
    Config { sub_group_size: target.sub_group_size(), ..Config::default() }
}

pub fn machine_code(
    case: &Case,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> manylane_compiler::Result<CpuEntry> {
    let options = KernelOptions { format: Format::Objects { threads: 2 }, ..options };
    compile_kernel(&case.module, Case::KERNEL, facts, target, options)
        .map(|kernel| kernel.into_cpu())
}

/// Interprets the vector IR, which also shows any stray load.
pub fn interpret(
    case: &Case,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> Outcome {
    let options = KernelOptions { format: Format::Ir, ..options };
    let CpuEntry { output, symbol, granule, scratch_bytes, .. } =
        compile_kernel(&case.module, Case::KERNEL, facts, target, options)?.into_cpu();
    let module = manylane_ir::verify(String::from_utf8(output)?.parse()?)?;
    let entry = module.find_function(&symbol).ok_or("there is no entry")?;
    case.interpret_entry(&module, entry, granule, scratch_bytes)
}

/// The facts, the gang and the parts follow from the seed, so that each mixture comes up.
pub fn variant(case: &Case) -> (LaunchFacts, KernelOptions) {
    let mut rng = fastrand::Rng::with_seed(case.seed + 1);
    let facts = match rng.u8(..3) {
        0 => LaunchFacts::default(),
        1 => case.some_facts(),
        _ => case.facts(),
    };
    let gangs = [(1, 1), (4, 1), (8, 1), (16, 1), (32, 1), (4, 2), (8, 4)];
    let gang = gangs.get(rng.usize(..gangs.len() + 4)).map(|&(lanes, rows)| Gang { lanes, rows });
    let effort = if rng.u8(..3) == 0 { Effort::Quick } else { Effort::Full };
    let parts = rng.bool().then(|| PartSizes { whole: 0, whole_loop: 40, part: 4 << rng.u8(..6) });
    let tactics = Tactics::from_bits_truncate(rng.u16(..));
    let strategy = gang.map(|gang| Strategy { gang, tactics });
    (facts, KernelOptions { strategy, parts, ..KernelOptions::new(effort) })
}
