//! `manylane record`: runs a program under the recording layer, and gathers what that wrote.

mod summary;

use std::env;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use manylane_recorder::layer::proxy;
use manylane_recording::journal::{self, Bounds, Journal};

use crate::driver::Driver;
use crate::{file, install, program};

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
    let layer = install::library(options.library.clone().or(driver))?;
    ensure!(
        !layer.as_os_str().as_bytes().contains(&b':'),
        "the loader cannot use {}",
        layer.display()
    );
    let output = std::path::absolute(&options.output)?;
    let shown = options.output.display();
    file::check_place(&options.output)?;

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
        Some(driver) => {
            program::offer_only(&layer, scratch.path(), &mut command)?;
            driver.add_dependencies(command.env(proxy::VARIABLE, &driver.library))?;
        }
        None => add_layer(&layer, &mut command),
    }
    let status = program::run(command).with_context(|| format!("cannot run {program}"))?;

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
