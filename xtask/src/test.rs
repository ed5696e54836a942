//! All that CI checks, quickest first.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{setup, target_dir};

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
    cmd!(sh, "{tools}/python -m pytest -q").env("PYTHONPATH", "crates/python").run()?;
    Ok(())
}
