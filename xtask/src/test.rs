//! All that CI checks, quickest first.

use std::path::Path;

use anyhow::Result;
use manylane_target::Target;
use xshell::{Shell, cmd};

use crate::{setup, target_dir};

/// Each gets code of its own. The tests of machine code run once for each that the processor has.
const INSTRUCTION_SETS: [&str; 4] = [
    "x86-64-linux-sse41",
    "x86-64-linux-avx2",
    "x86-64-linux-avx512",
    "x86-64-linux-avx512_sapphirerapids",
];

/// Words in the names of tests that run no code for this processor, so that once is enough.
pub const NOT_FOR_THIS_PROCESSOR: [&str; 9] = [
    "hexagon",
    "hvx",
    "offload::",
    "gpu::",
    "stand_in",
    "targets::",
    "large::",
    "neon",
    "interpreted",
];

pub fn run(sh: &Shell) -> Result<()> {
    setup::install(
        sh,
        &[setup::TO_BUILD, setup::FOR_PYTHON, setup::LOADER, setup::TO_TEST].concat(),
    )?;
    let tools =
        setup::python_environment(sh, &target_dir(sh).join("tools"), "xtask/requirements.txt")?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "{tools}/ruff format --check").run()?;
    cmd!(sh, "{tools}/ruff check").run()?;
    cmd!(sh, "{tools}/mypy").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets --locked -- -D warnings").run()?;

    // Tests neither read nor fill the user's cache of compiled kernels.
    let cache = sh.create_temp_dir()?;
    let _cache = sh.push_env("XDG_CACHE_HOME", cache.path());
    // The GPU tests look for NVIDIA's assembler on the path.
    let find = "import nvidia.cuda_nvcc as package; print(package.__path__[0])";
    let nvcc = cmd!(sh, "{tools}/python -c {find}").quiet().read()?;
    let _path = sh.push_env("PATH", format!("{nvcc}/bin:{}", sh.var("PATH")?));
    cmd!(sh, "cargo test --workspace --locked --no-fail-fast").run()?;

    // With the tests' targets, so that the module shares the crates that they were built from.
    cmd!(sh, "cargo build --workspace --all-targets --locked").run()?;
    let module = target_dir(sh).join("debug/lib_native.so");
    sh.copy_file(module, "crates/python/manylane/_native.abi3.so")?;
    let _python_path = sh.push_env("PYTHONPATH", "crates/python");
    cmd!(sh, "{tools}/python -m pytest -q").run()?;

    test_narrower_instruction_sets(sh, &tools)?;
    let needs_met = if Path::new("/dev/nvidiactl").exists() { "gpu" } else { "gpu::ptxas" };
    cmd!(sh, "cargo test --workspace --locked --test kernels -- --ignored {needs_met}").run()?;
    Ok(())
}

fn test_narrower_instruction_sets(sh: &Shell, tools: &Path) -> Result<()> {
    for name in INSTRUCTION_SETS {
        let target: Target = name.parse()?;
        if !target.runs_on_host() {
            println!("skipped: the tests of machine code for {name}, which this processor lacks");
        } else if target.features != Target::host().features {
            println!("Testing machine code for {name}");
            let _target = sh.push_env("MANYLANE_TARGET", name);
            let suites = ["kernels", "operations", "api"].into_iter().flat_map(|it| ["--test", it]);
            let skips = NOT_FOR_THIS_PROCESSOR.into_iter().flat_map(|word| ["--skip", word]);
            cmd!(sh, "cargo test --workspace --locked --no-fail-fast {suites...} -- {skips...}")
                .run()?;
            cmd!(
                sh,
                "{tools}/python -m pytest -q -k 'not (hexagon or dask or frameworks or sequences)'"
            )
            .run()?;
        }
    }
    Ok(())
}
