//! Random OpenCL C in the shapes of real kernels: the interpreter, on the front end's IR, against
//! machine code that is cold and hot.
//!
//! `MANYLANE_SEEDS=1000..2000` runs other seeds.

use std::error::Error;

use fastrand::Rng;
use manylane::Device;
use manylane::runtime::device::DeviceKind;
use manylane_compiler::{Effort, KernelOptions, Tactics};
use manylane_ir::Op;
use manylane_kernelgen::{Argument, Case, Outcome, attempt, seeds};
use manylane_sourcegen::{Config, Sample};
use manylane_target::Target;

use crate::guarded::{Placement, execute_placed};
use crate::launches::{case_of, on_device};
use crate::random::{for_divergence, machine_code, variant};

/// One way to run a sample, and its name.
type Way<'a> = (&'a str, &'a dyn Fn(&Sample, &Case) -> Outcome);

#[test]
fn cold_and_hot_code_agrees() {
    let target = &Target::from_environment().unwrap();
    let run = |case: &Case, turn: usize, (mut facts, options)| {
        let placements = [Placement::Aligned, Placement::End, Placement::Start];
        let placement = placements[(Rng::with_seed(case.seed).usize(..3) + turn) % 3];
        placement.weaken(&mut facts, &case.arguments);
        execute_placed(case, &machine_code(case, &facts, target, options)?, placement)
    };
    let ways: [Way; 4] = [
        ("cold", &|_, case| {
            run(case, 0, (case.lasting_facts(), KernelOptions::new(Effort::Quick)))
        }),
        ("hot", &|_, case| run(case, 1, (case.facts(), KernelOptions::new(Effort::Full)))),
        ("as the seed chooses", &|_, case| run(case, 2, variant(case))),
        ("with a tactic for divergence", &|sample, case| {
            run(case, 0, (case.facts(), for_divergence(case, likeliest_tactic(sample))))
        }),
    ];
    // Each instruction set has seeds of its own.
    let first = 100 * u64::from(target.features.bits().count_ones());
    check(seeds(first..first + 40), Config::default(), target, &ways);
}

#[test]
fn the_cpu_device_agrees() {
    check_device(&Device::cpu().unwrap(), seeds(0..12), Config::default(), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_gpu_agrees() {
    check_gpu(0..100, 8);
}

#[test]
fn a_stand_in_for_a_gpu_agrees() {
    crate::gpu::on_stand_in(90, || check_gpu(0..20, 1));
}

pub fn check_gpu(usual: std::ops::Range<u64>, launches: usize) {
    let device = Device::of_kind(DeviceKind::Gpu).first().expect("there is a GPU");
    let config = Config { unaligned: false, images: false, exponentials: false };
    check_device(device, seeds(usual), config, launches);
}

#[test]
fn samples_have_no_races() {
    let backwards = |_: &Sample, case: &Case| interpret(case, true);
    let target = "x86-64-linux-avx2".parse().unwrap();
    check(seeds(0..60), Config::default(), &target, &[("backwards", &backwards)]);
}

/// The tactic for divergence that is likeliest to change a sample's code, by the generator's names.
fn likeliest_tactic(sample: &Sample) -> Tactics {
    match sample.source() {
        source if source.contains("in_band") => Tactics::SYNCED,
        source if source.contains("mixed") => Tactics::PACKED,
        _ => Tactics::REFILLED,
    }
}

fn check_device(
    device: &Device,
    seeds: impl Iterator<Item = u64>,
    config: Config,
    launches: usize,
) {
    let launch = |sample: &Sample, case: &Case| {
        on_device(device, &sample.source(), &case.range, &case.arguments, launches)
    };
    check(seeds, config, &device.info().target, &[("on the device", &launch)]);
}

/// Runs all the seeds, and then shows each that failed, reduced.
fn check(seeds: impl Iterator<Item = u64>, config: Config, target: &Target, ways: &[Way]) {
    let mut failed = Vec::new();
    for seed in seeds {
        let sample = Sample::new(seed, config);
        let trial = Trial::new(&sample, target);
        let trial = trial.unwrap_or_else(|error| panic!("{sample}the generator is wrong: {error}"));
        if let Some(&(name, run)) = ways.iter().find(|(_, run)| trial.fault(run).is_some()) {
            let fault = |sample: &Sample| Trial::new(sample, target).ok()?.fault(run);
            let reduced = sample.clone().reduce(|smaller| fault(smaller).is_some());
            let fault = fault(&reduced).unwrap_or_else(|| "it does not fail each time".into());
            println!("{reduced}seed {seed} fails {name} for {target}: {fault}\n");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// A sample that compiles, and what it should leave.
struct Trial<'a> {
    sample: &'a Sample,
    case: Case,
    expected: Vec<Argument>,
}

impl Trial<'_> {
    fn new<'a>(sample: &'a Sample, target: &Target) -> Result<Trial<'a>, Box<dyn Error>> {
        let case =
            case_of(sample.seed, &sample.source(), target, sample.range, sample.arguments())?;
        let mut expected = interpret(&case, false)?;
        sample.unify_nans(&mut expected);
        Ok(Trial { sample, case, expected })
    }

    fn fault(&self, run: impl Fn(&Sample, &Case) -> Outcome) -> Option<String> {
        let found = attempt(|| run(self.sample, &self.case));
        let verdict = found.and_then(|mut found| {
            self.sample.unify_nans(&mut found);
            self.case.compare(&self.expected, &found)
        });
        verdict.err()
    }
}

/// Interprets the front end's IR, but lets any load or store be unaligned.
fn interpret(case: &Case, backwards: bool) -> Outcome {
    let mut module = case.module.clone().into_inner();
    for inst in module.functions.values_mut().flat_map(|function| function.values.values_mut()) {
        if let Op::Load(access) | Op::Store(access) = &mut inst.op {
            access.align = 1;
        }
    }
    let module = manylane_ir::verify(module)?;
    let mut machine = case.machine(&module);
    machine.backwards = backwards;
    machine.fuel *= 10;
    let mut arguments = case.arguments.clone();
    machine.launch(case.kernel, &case.range, &mut arguments)?;
    Ok(arguments)
}
