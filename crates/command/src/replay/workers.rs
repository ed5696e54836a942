//! Starts the processes that play launches, and hears how they fared.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Context, Result};
use manylane_recording::Recording;

use super::worker::{JOB, Job, Method, OUTCOME, Outcome, Played, Times, WORKER};
use crate::driver::Driver;

/// Where drivers keep compiled kernels.
const CACHE_VARIABLES: [&str; 3] = ["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"];

/// Starts this program again as a worker.
pub struct Workers<'a> {
    /// The words of our own command line before the subcommand: one, or those that start Python.
    prefix: Vec<OsString>,
    method: &'a Method,
    is_timed: bool,
    is_verbose: bool,
}

impl<'a> Workers<'a> {
    pub fn new(
        own_arguments: usize,
        method: &'a Method,
        is_timed: bool,
        is_verbose: bool,
    ) -> Result<Workers<'a>> {
        let mut prefix: Vec<OsString> = env::args_os().collect();
        let subcommand =
            prefix.len().checked_sub(own_arguments).filter(|&at| at > 0 && prefix[at] == "replay");
        prefix.truncate(subcommand.context("replay must be started from a command line")?);
        Ok(Workers { prefix, method, is_timed, is_verbose })
    }

    /// Plays a recording of one launch. The drivers take turns, so a slow spell hits all alike.
    pub fn play(
        &self,
        launch: &Recording,
        drivers: &[Driver],
        rounds: u32,
    ) -> Result<Vec<Outcome>> {
        let file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
        fs::write(&file, launch.encode_plain()).context("cannot write a temporary file")?;
        let round = || drivers.iter().map(|driver| self.play_on(driver, file.path()));
        let mut best = round().collect::<Result<Vec<_>>>()?;
        for _ in 1..rounds {
            best = iter::zip(best, round())
                .map(|(best, next)| Ok(joined(best, next?)))
                .collect::<Result<_>>()?;
        }
        Ok(best)
    }

    fn play_on(&self, driver: &Driver, launch: &Path) -> Result<Outcome> {
        let folder = tempfile::Builder::new().prefix("manylane").tempdir()?;
        let job = Job {
            method: self.method.clone(),
            is_timed: self.is_timed,
            library: driver.library.clone(),
            launch: launch.to_owned(),
        };
        fs::write(folder.path().join(JOB), postcard::to_stdvec(&job)?)?;
        let mut command = Command::new(env::current_exe()?);
        command.arg0(&self.prefix[0]).args(&self.prefix[1..]).arg(WORKER).arg(folder.path());
        command.envs(CACHE_VARIABLES.map(|name| (name, folder.path()))).stdin(Stdio::null());
        driver.add_dependencies(&mut command)?;
        let errors = folder.path().join("errors");
        if !self.is_verbose {
            command.stdout(Stdio::null()).stderr(File::create(&errors)?);
        }
        let status = command.status().context("cannot start a process for the driver")?;
        if let Ok(outcome) = fs::read(folder.path().join(OUTCOME)) {
            return Ok(postcard::from_bytes(&outcome)?);
        }
        if status.signal() == Some(libc::SIGALRM) {
            return Ok(Err("it ran past --timeout".into()));
        }
        let errors = fs::read(errors).unwrap_or_default();
        Ok(Err(format!("the process ended ({status})\n{}", String::from_utf8_lossy(&errors))))
    }
}

/// The best times and the worst verdict.
fn joined(one: Outcome, other: Outcome) -> Outcome {
    let [one, other] = [one?, other?];
    let times = Times {
        hot: one.times.hot.min(other.times.hot),
        early: one.times.early.min(other.times.early),
        build: one.times.build.min(other.times.build),
    };
    Ok(Played { verdict: one.verdict.or_worse(other.verdict), times })
}
