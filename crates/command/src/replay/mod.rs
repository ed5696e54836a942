//! `manylane replay`: lists, checks, times and extracts recorded launches.

mod extract;
mod report;
mod selection;
mod worker;
mod workers;

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use self::report::Report;
use self::selection::{Selected, Selection};
pub use self::worker::{WORKER, WorkerOptions, work};
use self::workers::Workers;
use crate::driver::Driver;
use crate::{Extent, file, install};

/// Check or time recorded launches on any OpenCL drivers, side by side
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Only list the launches
    #[arg(long, group = "action")]
    list: bool,
    /// Time the launches as well as checking them
    #[arg(long, group = "action")]
    time: bool,
    /// Write the selected launches to a recording of their own
    #[arg(long, group = "action", value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write one launch's source and arguments to a new folder
    #[arg(long, group = "action", value_name = "DIR")]
    extract: Option<PathBuf>,
    /// A driver's library, its .icd file, or a conda prefix that holds it. Repeat this to compare
    /// the first with the others [default: Manylane's]
    #[arg(long = "driver", value_name = "[NAME=]PATH")]
    drivers: Vec<Driver>,
    /// With --time, how many times to measure each launch. The best times count
    #[arg(long, value_name = "N", default_value = "1", requires = "time")]
    rounds: NonZeroU32,
    /// Print only the means and the lowest ratios, and name no kernel
    #[arg(long, conflicts_with_all = ["list", "save", "extract", "verbose"])]
    summary: bool,
    /// Show what the drivers and the kernels print
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    method: worker::Method,
}

/// `own_arguments` is the number of words at the end of the process's command line that are ours.
pub fn main(options: &Options, own_driver: Option<PathBuf>, own_arguments: usize) -> Result<()> {
    let files = options.selection.read()?;
    if options.list {
        return files.iter().try_for_each(list);
    }
    if let Some(path) = &options.save {
        let [only] = &files[..] else { bail!("select launches of one recording to save") };
        return file::write(path, &only.recording.encode()?);
    }
    if let Some(folder) = &options.extract {
        let names: Vec<&str> = files.iter().flat_map(|it| &it.names).map(String::as_str).collect();
        ensure!(names.len() == 1, "choose one of {} with --only", names.join(", "));
        return extract::write(&files[0].recording, folder);
    }

    let mut drivers = options.drivers.clone();
    if drivers.is_empty() {
        let library = own_driver.map_or_else(|| install::library_nearby("--driver"), Ok)?;
        drivers.push(Driver { name: "manylane".into(), library, dependencies: None });
    }
    let workers = Workers::new(own_arguments, &options.method, options.time, options.verbose)?;
    let mut report = Report::start(&drivers, &files, options.time, options.summary)?;
    for Selected { application, names, recording } in &files {
        for (name, launch) in names.iter().zip(&recording.launches) {
            let alone = recording.with_only([launch.clone()]);
            report.add(
                application,
                name,
                &workers.play(&alone, &drivers, options.rounds.get())?,
            )?;
        }
    }
    report.end()
}

/// A count with its noun.
pub fn launches(count: usize) -> String {
    format!("{count} launch{}", if count == 1 { "" } else { "es" })
}

fn list(Selected { names, recording, .. }: &Selected) -> Result<()> {
    let width = names.iter().map(String::len).max().unwrap_or(0).max("launch".len());
    let mut text = format!(
        "{:width$} {:>16} {:>10} {:>9} {:>9} {:>10} {:>10}  recorded on\n",
        "launch", "global", "local", "MB", "launches", "ms each", "ms in all"
    );
    for (name, launch) in names.iter().zip(&recording.launches) {
        let bytes: usize = launch.memories.iter().map(|memory| memory.before.size()).sum();
        text += &format!(
            "{name:width$} {:>16} {:>10} {:>9.2} {:>9} {:>10.3} {:>10.1}  {}\n",
            Extent(launch.range.global.clone()).to_string(),
            launch.range.local.clone().map_or("any".into(), |local| Extent(local).to_string()),
            bytes as f64 / 1e6,
            launch.usage.launches,
            launch.usage.seconds_each * 1e3,
            launch.usage.seconds() * 1e3,
            launch.device,
        );
    }
    text.extend(recording.omissions.iter().map(|omission| format!("note: {omission}\n")));
    crate::print(text)
}
