//! The process that plays one launch on one driver.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use manylane_recorder::player::{Device, Player};
use manylane_recording::{Recording, Tolerance, Verdict};
use serde::{Deserialize, Serialize};

use crate::file;

/// The hidden subcommand.
pub const WORKER: &str = "replay-worker";
/// The files of a worker's folder.
pub const JOB: &str = "job";
pub const OUTCOME: &str = "outcome";

/// A time is the median of the runs that take this long together.
const WINDOW: Duration = Duration::from_millis(150);
const FEWEST_RUNS: usize = 3;
/// Restoring a large buffer can take far longer than a kernel that changes a little of it. A period
/// ends early if it has lasted this many times as long as it should.
const MOST_STRETCH: u32 = 4;

/// How a launch is played.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Method {
    /// The kind of device [default: each driver's first device]
    #[arg(short, long, value_name = "KIND", value_parser = ["cpu", "gpu", "accelerator"])]
    device: Option<String>,
    /// With --time, the seconds of launches before the hot time is taken
    #[arg(long, value_name = "SECONDS", default_value = "1.2", value_parser = seconds)]
    #[arg(requires = "time")]
    warm: Duration,
    /// How far a float may be off, as a share of its size plus that of a typical result
    #[arg(long, value_name = "SHARE", default_value_t = 1e-3, value_parser = share)]
    tolerance: f64,
    /// The share of a buffer's results that may be further off, if the kernel uses floats
    #[arg(long, value_name = "SHARE", default_value_t = 1e-3, value_parser = share)]
    outliers: f64,
    /// Give up on a launch that a driver has spent this long on
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(duration.as_secs() <= 3600, "that is more than an hour");
    Ok(duration)
}

fn share(text: &str) -> Result<f64> {
    Some(text.parse()?)
        .filter(|share| (0.0..=1.0).contains(share))
        .context("a share is from 0 to 1")
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub method: Method,
    pub is_timed: bool,
    pub library: PathBuf,
    /// A recording of one launch, in its plain form.
    pub launch: PathBuf,
}

/// In seconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Times {
    pub hot: f64,
    /// Of the runs that follow the first.
    pub early: f64,
    /// With what the first run spent on compiling.
    pub build: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Played {
    pub verdict: Verdict,
    pub times: Times,
}

pub type Outcome = Result<Played, String>;

#[derive(clap::Args)]
pub struct WorkerOptions {
    folder: PathBuf,
}

pub fn work(WorkerOptions { folder }: &WorkerOptions) -> Result<()> {
    let job: Job = postcard::from_bytes(&file::read(&folder.join(JOB))?)?;
    let outcome: Outcome = play(&job, folder).map_err(|error| format!("{error:#}"));
    Ok(fs::write(folder.join(OUTCOME), postcard::to_stdvec(&outcome)?)?)
}

#[expect(unsafe_code)]
fn play(job: &Job, folder: &std::path::Path) -> Result<Played> {
    let Method { ref device, warm, tolerance, outliers, timeout } = job.method;
    let recording = Recording::decode_plain(&file::read(&job.launch)?)?;
    let launch = recording.launches.first().context("there is no launch")?;
    // SAFETY: the user has named this driver, and this process does nothing else.
    let device = unsafe {
        libc::alarm(timeout);
        Device::open(&job.library, device.as_deref())?
    };
    let mut player = Player::new(&device, launch, &recording.store, folder)?;
    // SAFETY: the user has asked to run this C, likewise.
    let run = |player: &Player| unsafe { player.run() };
    let check = |results: Vec<Vec<u8>>| {
        launch.check(&results, &recording.store, Tolerance { relative: tolerance, outliers })
    };
    let first_time = run(&player)?;
    // These are checked later, so that a driver gains no time to compile in.
    let first_results = player.results()?;
    if !job.is_timed {
        return Ok(Played { verdict: check(first_results), times: Times::default() });
    }

    let median_over = |period: Duration| -> Result<Duration> {
        let start = Instant::now();
        let mut times = Vec::new();
        let mut spent = Duration::ZERO;
        while times.len() < FEWEST_RUNS || spent < period && start.elapsed() < period * MOST_STRETCH
        {
            player.restore()?;
            times.push(run(&player)?);
            spent += times[times.len() - 1];
        }
        times.sort();
        Ok(times[times.len() / 2])
    };
    let early = median_over(WINDOW)?;
    let mut hot = early;
    if !warm.is_zero() {
        median_over(warm)?;
        hot = median_over(WINDOW)?;
    }
    let build = player.build_time + first_time.saturating_sub(early);
    let times =
        Times { hot: hot.as_secs_f64(), early: early.as_secs_f64(), build: build.as_secs_f64() };
    // The first run and the last may have been of different machine code.
    Ok(Played { verdict: check(first_results).or_worse(check(player.results()?)), times })
}
