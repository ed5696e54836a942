//! `manylane record`: runs a program under the recording layer, and gathers what that wrote.

mod summary;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use manylane_recording::journal::{self, Bounds, Journal};

use crate::{file, install};

/// The loader's list of layers, with colons between.
const LAYERS: &str = "OPENCL_LAYERS";

/// Record a program's kernel launches with their data, on any OpenCL driver
#[derive(clap::Args)]
pub struct Options {
    /// The recording, such as app.mlrec
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record only these kernels
    #[arg(short, long = "kernel", value_name = "NAME", value_delimiter = ',')]
    kernels: Vec<String>,
    /// How many launches to keep of each kernel with the same global and local sizes
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    first: u64,
    /// How many such launches to pass over before those
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// How many different sizes to keep for each kernel
    #[arg(long, value_name = "N", default_value_t = 8)]
    sizes: usize,
    /// Leave out launches that could take the data past this, before it is compressed
    #[arg(long, value_name = "MB", default_value_t = 1024)]
    limit: u32,
    /// The library that holds the layer [default: libmanylane_opencl.so beside this program, or in ../lib]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(options: &Options, driver: Option<PathBuf>) -> Result<()> {
    let layer = options
        .library
        .clone()
        .or(driver)
        .map_or_else(|| install::library_nearby("--library"), Ok)?;
    let layer = layer.canonicalize().with_context(|| format!("cannot find {}", layer.display()))?;
    ensure!(
        !layer.as_os_str().as_bytes().contains(&b':'),
        "the loader cannot use {}",
        layer.display()
    );
    let output = std::path::absolute(&options.output)?;
    let shown = options.output.display();
    ensure!(output.parent().is_some_and(Path::is_dir), "the folder of {shown} does not exist");
    ensure!(!output.is_dir(), "{shown} is a folder");

    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let journal = std::path::absolute(scratch.path().join("journal"))?;
    let bounds = Bounds {
        kernels: options.kernels.clone(),
        skip: options.skip,
        keep: options.first,
        sizes: options.sizes,
        most_bytes: u64::from(options.limit) << 20,
    };
    Journal::create(&journal, &bounds)?;
    let program = options.command[0].display();
    let status =
        run(&options.command, &layer, &journal).with_context(|| format!("cannot run {program}"))?;

    let mut recording = journal::gather(&journal)?.with_context(|| {
        format!(
            "{program} ended ({status}) and never loaded the recording layer. It must use OpenCL \
             through a loader that knows layers: ocl-icd 2.3 or later, or Khronos's from 2021 on"
        )
    })?;
    summary::add_to(&mut recording);
    recording.launches.sort_by(|a, b| b.usage.seconds().total_cmp(&a.usage.seconds()));
    for omission in &recording.omissions {
        eprintln!("warning: {omission}");
    }
    let count = recording.launches.len();
    ensure!(count > 0, "{program} ended ({status}) with no launch to record");
    let bytes = recording.encode()?;
    file::write(&output, &bytes)?;
    eprintln!(
        "wrote {shown}: {}, {:.1} MB",
        crate::replay::launches(count),
        bytes.len() as f64 / 1e6
    );
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

fn run(command: &[OsString], layer: &Path, journal: &Path) -> io::Result<ExitStatus> {
    // The first in the list is nearest to the driver.
    let mut layers = OsString::from(layer);
    if let Some(others) = env::var_os(LAYERS).filter(|others| !others.is_empty()) {
        layers.extend([":".into(), others]);
    }
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .env(LAYERS, layers)
        .env(journal::VARIABLE, journal)
        // A program that comes from PyOpenCL's cache has no source.
        .env("PYOPENCL_NO_CACHE", "1")
        .spawn()?;
    #[expect(unsafe_code)]
    // SAFETY: this only ignores Ctrl-C for a while, so that it ends the program and keeps the recording.
    unsafe {
        let handler = libc::signal(libc::SIGINT, libc::SIG_IGN);
        let status = child.wait();
        libc::signal(libc::SIGINT, handler);
        status
    }
}
