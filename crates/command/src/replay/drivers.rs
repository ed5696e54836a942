//! The drivers that the user names, and the processes that load them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::{env, iter};

use anyhow::{Context, Result, bail};
use manylane_recording::Recording;

use super::worker::{JOB, Job, Method, OUTCOME, Outcome, Played, Times, WORKER};

/// Where drivers keep compiled kernels.
const CACHE_VARIABLES: [&str; 3] = ["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"];
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

#[derive(Clone)]
pub struct Driver {
    pub name: String,
    /// A path, or a name for the dynamic linker to find.
    pub library: PathBuf,
    /// The folder of the libraries that it loads, if that is not the system's.
    pub dependencies: Option<PathBuf>,
}

impl FromStr for Driver {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Driver> {
        let (name, path) =
            text.split_once('=').map_or((None, text), |(name, path)| (Some(name), path));
        let path = Path::new(path);
        let stem = path.file_prefix().unwrap_or_default().to_string_lossy();
        let name = name.unwrap_or(stem.trim_start_matches("lib")).to_owned();
        if path.is_dir() {
            let vendors = path.join("etc/OpenCL/vendors");
            let mut entries: Vec<_> =
                vendors.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
            entries.retain(|entry| is_entry(entry));
            let [entry] = &entries[..] else {
                bail!("{} does not hold one .icd file", vendors.display())
            };
            let dependencies = Some(std::path::absolute(path.join("lib"))?);
            return Ok(Driver { name, library: read_entry(entry)?, dependencies });
        }
        let library = match path {
            _ if is_entry(path) => read_entry(path)?,
            _ if path.exists() => std::path::absolute(path)?,
            _ if path.parent() == Some(Path::new("")) => path.to_owned(),
            _ => bail!("there is no {}", path.display()),
        };
        Ok(Driver { name, library, dependencies: None })
    }
}

fn is_entry(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "icd")
}

fn read_entry(path: &Path) -> Result<PathBuf> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().next().unwrap_or_default().trim().into())
}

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

    /// Plays a recording of one launch. The drivers take turns, so that a slow spell hits all alike.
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
        if let Some(dependencies) = &driver.dependencies {
            let others = env::var_os(LIBRARY_PATH).unwrap_or_default();
            let others = env::split_paths(&others).filter(|it| !it.as_os_str().is_empty());
            command.env(
                LIBRARY_PATH,
                env::join_paths(iter::once(dependencies.clone()).chain(others))?,
            );
        }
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
