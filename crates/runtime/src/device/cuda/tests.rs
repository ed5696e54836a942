//! The CUDA device's compiler and grids, with the interpreter standing in for the GPU.
#![allow(unsafe_code)]

use manylane_compiler::{Effort, Format, KernelOptions, Mapping, ThreadPlan, compile_kernel};
use manylane_ir::abi::{BLOCK_ALIGN, BlockGrid};
use manylane_ir::{LaunchFacts, Module, Verified, verify};
use manylane_kernelgen::{Argument, Case, Config, Features, NdRange, Outcome, check_seeds};
use manylane_simt::grids::{self, Dispatch, Planned};
use manylane_target::{Target, WARP};

use crate::device::Grid;

fn compile(
    case: &Case,
    facts: &LaunchFacts,
    mapping: Mapping,
    pool: u64,
) -> manylane_compiler::Result<Verified> {
    let options = KernelOptions {
        mapping: Some(mapping),
        format: Format::Ir,
        ..KernelOptions::new(Effort::Full)
    };
    let text = compile_kernel(&case.module, Case::KERNEL, facts, &Target::cuda(9, 0), options)?
        .into_gpu()
        .output;
    let mut module: Module = String::from_utf8(text).unwrap().parse().unwrap();
    for global in module.globals.values_mut().filter(|global| global.imported) {
        (global.size, global.imported) = (pool, false);
    }
    Ok(verify(module).unwrap())
}

/// Runs a case as the device would under `plan`, or plainly if the kernel does not suit it.
fn run(case: &Case, plan: ThreadPlan, unroll: u32, planned_runs: &std::cell::Cell<u32>) -> Outcome {
    let NdRange { dimensions, global_size, local_size, offset } = case.range;
    let grid = Grid { dimensions, offset, global_size, local_size, free_local_size: false };
    let observes_groups =
        manylane_compiler::extract_kernel(&case.module, case.kernel).0.observes_groups();
    let mut arguments = case.arguments.clone();
    let mut pool = 0;
    for argument in &mut arguments {
        if let Argument::Local(size) = *argument {
            *argument = Argument::Value((pool / BLOCK_ALIGN).to_le_bytes().into());
            pool += (size as u32).next_multiple_of(BLOCK_ALIGN);
        }
    }
    let mut launch = |module: &Verified, dispatch: Dispatch| {
        let described =
            BlockGrid { launch: grid.describe(0, 0), first_group: dispatch.first_group };
        // SAFETY: it is all integers, without padding.
        arguments.push(Argument::Value(
            unsafe { std::mem::transmute::<BlockGrid, [u8; size_of::<BlockGrid>()]>(described) }
                .into(),
        ));
        let threads = dispatch.threads.map(u64::from);
        let range = NdRange::new(
            &[0, 1, 2].map(|axis| threads[axis] * u64::from(dispatch.blocks[axis])),
            &threads,
        );
        let outcome = case.machine(module).launch(
            module.find_function(Case::KERNEL).unwrap(),
            &range,
            &mut arguments,
        );
        arguments.pop();
        outcome
    };

    let facts = case.some_facts();
    let mut covered = [0; 3];
    if let Some(Planned { dispatch, covered: groups }) = grids::planned(&grid.describe(0, 0), &plan)
    {
        match compile(case, &facts, Mapping { plan: Some(plan), unroll }, pool.into()) {
            Err(manylane_compiler::Error::Unfit) => {}
            module => {
                launch(&module?, dispatch)?;
                covered = groups;
                planned_runs.set(planned_runs.get() + 1);
            }
        }
    }
    let plain = compile(case, &facts, Mapping { plan: None, unroll }, pool.into())?;
    grids::plain(&grid.describe(0, 0), covered, observes_groups)
        .into_iter()
        .try_for_each(|dispatch| launch(&plain, dispatch))?;
    let restored = arguments.into_iter().zip(&case.arguments);
    Ok(restored
        .map(|(now, before)| if let Argument::Local(_) = before { before.clone() } else { now })
        .collect())
}

#[test]
fn random_kernels_give_the_same_bytes_under_any_plan() {
    // A warp's threads that have returned are no concern of OpenCL's, and the rest rule plans out.
    let left_out = Features::RETURN_BEFORE_BARRIER
        | Features::SUB_GROUP_COLLECTIVES
        | Features::DIVERGENT_COLLECTIVES;
    let config =
        Config { features: Features::all() - left_out, sub_group_size: WARP, ..Config::default() };
    let planned_runs = std::cell::Cell::new(0);
    check_seeds(0..80, &config, |case| {
        let mut random = fastrand::Rng::with_seed(case.seed);
        let local = case.range.local_size.map(|size| size as u32);
        let items = local.map(|size| {
            let divisors: Vec<_> = (1..=4).filter(|&n| size.is_multiple_of(n)).collect();
            divisors[random.usize(..divisors.len())]
        });
        let block = [0, 1, 2].map(|axis| local[axis] / items[axis]);
        let plan = ThreadPlan { block, items, spread: random.bool(), rounds: random.u32(1..=2) };
        run(case, plan, 1 << random.u32(..3), &planned_runs)
    });
    assert!(planned_runs.get() >= 20, "only {} kernels suited their plan", planned_runs.get());
}
