//! `manylane profile`: runs a program on Manylane, and says where its kernels' time goes.

mod bandwidth;
mod gather;
mod lines;
mod table;
mod timeline;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use self::gather::Profile;
use crate::{file, install, program};

/// Run a program, and show the time of each kernel and its slowest lines
///
/// The program is offered Manylane as its only OpenCL driver. The report goes to standard error.
#[derive(clap::Args)]
pub struct Options {
    /// Also write every launch, copy and compilation as JSON, for ui.perfetto.dev
    #[arg(short, long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// How many kernels to list
    #[arg(long, value_name = "N", default_value_t = 15)]
    kernels: usize,
    /// How many lines to show of each kernel that takes 5% of the time or more
    #[arg(long, value_name = "N", default_value_t = 5)]
    lines: usize,
    /// Manylane's OpenCL driver [default: the one beside this command]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(options: &Options, driver: Option<PathBuf>) -> Result<()> {
    let library = install::library(options.library.clone().or(driver))?;
    options.timeline.as_deref().map(file::check_place).transpose()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let folder = std::path::absolute(scratch.path())?;
    let name = options.command[0].display();
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env(manylane_runtime::profile::VARIABLE, &folder);
    // A program that comes from PyOpenCL's cache has lost its macros and comments.
    command.env("PYOPENCL_NO_CACHE", "1");
    // Launches that run as one have no times of their own.
    command.env("MANYLANE_JOIN", "0");
    program::offer_only(&library, &folder, &mut command)?;
    let start = Instant::now();
    let status = program::run(command).with_context(|| format!("cannot run {name}"))?;
    let elapsed = start.elapsed();

    let profile = Profile::gather(&folder)?;
    ensure!(
        !profile.works.is_empty(),
        "{name} ended ({status}) and ran nothing on Manylane. If it only accepts a GPU, see \
         docs/applications.md"
    );
    if let Some(path) = &options.timeline {
        file::write(path, &timeline::encode(&profile)?)?;
    }
    let rows = table::rows(&profile);
    let mut report = table::render(&profile, &rows, options.kernels, elapsed);
    report += &lines::render(&profile, &rows, options.lines)?;
    std::io::stderr().write_all(report.as_bytes())?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}
