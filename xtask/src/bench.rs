//! Installs the peers, and runs `bench/compare.py` or `manylane replay` beside them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{build_release, setup, target_dir};

/// Each peer's name, and its package on conda-forge.
const PEERS: [(&str, &str); 2] = [("intel", "intel-opencl-rt=2026.2.0"), ("pocl", "pocl-cpu=7.1")];

pub fn run(sh: &Shell, options: &[String]) -> Result<()> {
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = sh.var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let peers =
        cache.context("there is no home folder to keep the peers in")?.join("manylane-peers");
    let mut drivers = Vec::new();
    for (name, package) in PEERS {
        let prefix = peers.join(name);
        if !sh.path_exists(prefix.join("etc/OpenCL/vendors")) {
            let created =
                cmd!(sh, "micromamba create -y -q -p {prefix} -c conda-forge {package}").run();
            created.context("the peers come from conda-forge, through micromamba")?;
        }
        drivers.push(format!("{name}={}", prefix.display()));
    }
    let built = build_release(sh)?;
    let ours = built.join("libmanylane_opencl.so");
    if let Some((first, options)) = options.split_first()
        && first == "--replay"
    {
        // The user's paths start from where the user is.
        let _here = sh.push_dir(std::env::current_dir()?);
        let peers = drivers.iter().flat_map(|driver| ["--driver", driver]);
        return Ok(cmd!(
            sh,
            "{built}/manylane replay --time --driver manylane={ours} {peers...} {options...}"
        )
        .run()?);
    }
    setup::install(sh, setup::LOADER)?;
    let python = setup::python_environment(sh, &peers.join("py"), "bench/requirements.txt")?;
    let chart = target_dir(sh).join("benchmark.svg");
    cmd!(
        sh,
        "{python}/python bench/compare.py manylane={ours} {drivers...} --chart {chart} {options...}"
    )
    .run()?;
    Ok(())
}
