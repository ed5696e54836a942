//! The `manylane` command. Each subcommand has a file of its own.

mod apply;
mod compile;
mod devices;
mod driver;
mod explain;
mod file;
mod install;
mod picture_file;
mod profile;
mod program;
mod record;
mod registration;
mod replay;
mod run;
mod source;
mod targets;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Compiles and runs OpenCL C kernels.
#[derive(Parser)]
#[command(name = "manylane", version)]
enum Command {
    /// List the devices, and say why one is missing or why OpenCL programs do not see them
    Devices,
    Run(run::Options),
    Compile(compile::Options),
    Explain(explain::Options),
    Targets(targets::Options),
    Apply(apply::Options),
    Profile(profile::Options),
    Record(record::Options),
    Replay(replay::Options),
    #[command(name = replay::WORKER, hide = true)]
    ReplayWorker(replay::WorkerOptions),
    Install(install::Options),
}

/// Runs the command, and returns its exit status. `arguments` starts with the program's name.
/// `driver` is Manylane's OpenCL driver, if that does not lie beside the program. `replay` starts the
/// program again, with other words in place of those that follow its name in `arguments`.
pub fn main(arguments: impl IntoIterator<Item = OsString>, driver: Option<PathBuf>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().collect();
    let outcome = match Command::try_parse_from(&arguments) {
        Ok(Command::Devices) => devices::main(),
        Ok(Command::Run(options)) => run::main(&options),
        Ok(Command::Compile(options)) => compile::main(&options),
        Ok(Command::Explain(options)) => explain::main(&options),
        Ok(Command::Targets(options)) => targets::main(&options),
        Ok(Command::Apply(options)) => apply::main(&options),
        Ok(Command::Profile(options)) => profile::main(&options, driver),
        Ok(Command::Record(options)) => record::main(&options, driver),
        Ok(Command::Replay(options)) => replay::main(&options, driver, arguments.len() - 1),
        Ok(Command::ReplayWorker(options)) => replay::work(&options),
        Ok(Command::Install(options)) => install::main(&options, driver),
        Err(usage) => {
            // There is nowhere left to report a failure to print.
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let Err(error) = outcome else { return 0 };
    if error.downcast_ref().is_some_and(|e: &std::io::Error| e.kind() == ErrorKind::BrokenPipe) {
        return 0;
    }
    // A build log has its own headings.
    let message = format!("{error:#}");
    let heading = if message.contains("error: ") { "" } else { "error: " };
    eprintln!("{heading}{}", message.trim_end());
    1
}

/// Sizes along x, y and z, written `1920x1080`.
#[derive(Clone, Debug, PartialEq)]
struct Extent(Vec<usize>);

impl FromStr for Extent {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Extent> {
        let sizes: Result<Vec<usize>, _> = text.split(['x', ',']).map(str::parse).collect();
        let sizes = sizes.ok().context("sizes are written like 1024 or 1920x1080")?;
        ensure!(sizes.len() <= 3, "there are three dimensions at most");
        Ok(Extent(sizes))
    }
}

impl std::fmt::Display for Extent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    Ok(stdout.write_all(text.as_ref()).and_then(|()| stdout.flush())?)
}
