//! Installs the peers, and runs `bench/compare.py` or `manylane replay` beside them.

use std::path::{Path, PathBuf};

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
    let replay = || {
        let peers = drivers.iter().flat_map(|driver| ["--driver", driver]);
        cmd!(sh, "{built}/manylane replay --time --driver manylane={ours} {peers...}")
    };
    match options.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        Some(("--replay", options)) => {
            // The user's paths start from where the user is.
            let _here = sh.push_dir(std::env::current_dir()?);
            return Ok(replay().args(options).run()?);
        }
        Some(("--applications", options)) => {
            let recordings = record_applications(sh, &built.join("manylane"), &peers)?;
            let chosen = ["--costliest", "2", "--summary"];
            return Ok(replay().arg(recordings).args(chosen).args(options).run()?);
        }
        _ => {}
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

/// Records each job on a peer, so that neither the launches nor their results depend on Manylane.
/// Returns the folder of recordings, which later runs reuse.
fn record_applications(sh: &Shell, manylane: &Path, peers: &Path) -> Result<PathBuf> {
    setup::install(sh, setup::FOR_APPLICATIONS)?;
    let requirements = "bench/applications/requirements.txt";
    let python = setup::python_environment(sh, &peers.join("applications"), requirements)?;
    let jobs = &[python.join("python"), "bench/applications/jobs.py".into()];
    let recordings = sh.create_dir(peers.join("recordings"))?;
    let attempt = peers.join("attempt.mlrec");
    for name in sh.cmd(&jobs[0]).arg(&jobs[1]).read()?.split_whitespace() {
        let file = recordings.join(format!("{name}.mlrec"));
        let record = |peer: &str| {
            let driver = peers.join(peer);
            cmd!(
                sh,
                "{manylane} record -o {attempt} --first 1 --driver {driver} -- {jobs...} {name}"
            )
            .ignore_stdout()
            .run()
        };
        if !file.exists() {
            // Neither peer runs every job.
            record("pocl").or_else(|_| record("intel"))?;
            std::fs::rename(&attempt, file)?;
        }
    }
    Ok(recordings)
}
