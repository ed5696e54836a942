//! `manylane record`: runs a program under the recording layer, and gathers what that wrote.

mod summary;

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use manylane_recorder::layer::proxy;
use manylane_recording::journal::{self, Bounds, Journal};

use crate::driver::Driver;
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
    #[arg(long, value_name = "N", default_value = "2")]
    first: NonZeroU64,
    /// How many such launches to pass over before those
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// How many different sizes to keep for each kernel
    #[arg(long, value_name = "N", default_value_t = 8)]
    sizes: usize,
    /// Leave out launches that could take the data past this, before it is compressed
    #[arg(long, value_name = "MB", default_value_t = 1024)]
    limit: u32,
    /// Offer the program this driver alone, which works with any loader: a library, its .icd file,
    /// or a conda prefix that holds it [default: the drivers that the program's loader finds]
    #[arg(long, value_name = "PATH")]
    driver: Option<Driver>,
    /// The library that holds the layer [default: Manylane's driver]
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
        keep: options.first.get(),
        sizes: options.sizes,
        most_bytes: u64::from(options.limit) << 20,
    };
    Journal::create(&journal, &bounds)?;
    let program = options.command[0].display();
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env(journal::VARIABLE, &journal);
    // A program that comes from PyOpenCL's cache has no source.
    command.env("PYOPENCL_NO_CACHE", "1");
    match &options.driver {
        Some(driver) => stand_in_for(driver, &layer, scratch.path(), &mut command)?,
        None => add_layer(&layer, &mut command),
    }
    let status = run(command).with_context(|| format!("cannot run {program}"))?;

    let mut recording = journal::gather(&journal)?.with_context(|| {
        format!(
            "{program} ended ({status}) and never loaded the recording layer. If it uses OpenCL, \
             its loader may be too old for layers: name the driver with --driver"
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

fn add_layer(layer: &Path, command: &mut Command) {
    // The first in the list is nearest to the driver.
    let mut layers = OsString::from(layer);
    if let Some(others) = env::var_os(LAYERS).filter(|others| !others.is_empty()) {
        layers.extend([":".into(), others]);
    }
    command.env(LAYERS, layers);
}

/// Makes the layer's library the only driver that the loader finds, in the folder `vendors`.
fn stand_in_for(
    driver: &Driver,
    layer: &Path,
    vendors: &Path,
    command: &mut Command,
) -> Result<()> {
    fs::write(vendors.join("manylane.icd"), [layer.as_os_str().as_bytes(), b"\n"].concat())?;
    command.env("OCL_ICD_VENDORS", std::path::absolute(vendors)?).env_remove("OCL_ICD_FILENAMES");
    driver.add_dependencies(command.env(proxy::VARIABLE, &driver.library))
}

fn run(mut command: Command) -> io::Result<ExitStatus> {
    let mut child = command.spawn()?;
    #[expect(unsafe_code)]
    // SAFETY: this only ignores Ctrl-C for a while, so that it ends the program alone.
    unsafe {
        let handler = libc::signal(libc::SIGINT, libc::SIG_IGN);
        let status = child.wait();
        libc::signal(libc::SIGINT, handler);
        status
    }
}
