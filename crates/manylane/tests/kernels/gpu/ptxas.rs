//! NVIDIA's assembler takes our PTX.

use std::process::Command;

use manylane_compiler::{Effort, KernelOptions, Mapping, ThreadPlan, compile_kernel};
use manylane_kernelgen::{Case, Config, Features, check_seeds};
use manylane_target::{Target, WARP};

#[test]
#[ignore = "needs ptxas"]
fn random_kernels_assemble() {
    let features = Features::all() - Features::RETURN_BEFORE_BARRIER;
    let config = Config { features, sub_group_size: WARP, ..Config::default() };
    let folder = tempfile::tempdir().unwrap();
    check_seeds((20..29).chain(100..109), &config, |case| {
        let block = case.range.local_size.map(|size| size as u32);
        let plan = ThreadPlan { block, items: [1; 3], spread: false, rounds: 1 };
        let plan = [None, Some(None), Some(Some(plan))][case.seed as usize % 3];
        let mapping =
            plan.map(|plan| Mapping { plan, unroll: 4, is_lavish: true, ..Mapping::PLAIN });
        let major = 7 + case.seed as u32 / 3 % 3;
        let options = KernelOptions { mapping, ..KernelOptions::new(Effort::Full) };
        let ptx = compile_kernel(
            &case.module,
            Case::KERNEL,
            &case.some_facts(),
            &Target::cuda(major, 0),
            options,
        )?;
        std::fs::write(folder.path().join("kernel.ptx"), ptx.into_gpu().output)?;
        let arguments = ["-arch=sm_90", "-O0", "--warning-as-error", "kernel.ptx"];
        let done = Command::new("ptxas").args(arguments).current_dir(&folder).output()?;
        match done.status.success() {
            true => case.interpret(&case.module),
            false => Err(String::from_utf8_lossy(&done.stderr).into()),
        }
    });
}
