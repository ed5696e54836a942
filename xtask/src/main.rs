//! The project's chores. Each installs the system packages that it needs, and says so.

mod arm;
mod bench;
mod dist;
mod fuzz;
mod notices;
mod setup;
mod test;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Manylane's chores")]
enum Task {
    /// Build, run a kernel that draws a picture, and print its time.
    Demo,
    /// Check formatting and lints, and run every test.
    Test {
        /// Instead, build for AArch64 Linux and test the CPU device under QEMU.
        #[arg(long)]
        arm: bool,
    },
    /// Make a .deb, a tarball and a wheel in target/dist.
    Dist {
        /// For AArch64 Linux, on another Debian machine.
        #[arg(long)]
        arm: bool,
    },
    /// Fuzz the readers of source, SPIR-V, binaries and recordings, and the compiler behind them.
    Fuzz {
        #[arg(value_parser = fuzz::TARGETS, default_values = fuzz::TARGETS)]
        targets: Vec<String>,
        /// For each target.
        #[arg(long, default_value_t = 15)]
        minutes: u32,
    },
    /// Time Manylane beside PoCL and Intel's runtime. `--help` lists the options.
    ///
    /// `--replay FOLDER` as the first option times recordings in place of the suites.
    /// `--applications` records real applications, and times those.
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    let manifest_dir = sh.var("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    sh.change_dir(Path::new(&manifest_dir).parent().context("xtask is not in a workspace")?);
    match task {
        Task::Demo => demo(&sh),
        Task::Test { arm: false } => test::run(&sh),
        Task::Test { arm: true } => arm::test(&sh),
        Task::Dist { arm: false } => dist::run(&sh),
        Task::Dist { arm: true } => dist::run_for_arm(&sh),
        Task::Fuzz { targets, minutes } => fuzz::run(&sh, &targets, minutes),
        Task::Bench { options } => bench::run(&sh, &options),
    }
}

fn target_dir(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Builds the driver and the command, and returns their folder.
fn build_release(sh: &Shell) -> Result<PathBuf> {
    setup::install(sh, setup::TO_BUILD)?;
    cmd!(sh, "cargo build --release --locked -p manylane -p manylane-opencl").run()?;
    Ok(target_dir(sh).join("release"))
}

fn demo(sh: &Shell) -> Result<()> {
    let command = build_release(sh)?.join("manylane");
    let [fractal, edges] = ["fractal.png", "edges.png"].map(|name| target_dir(sh).join(name));
    let [fractal, edges] = [fractal, edges].map(|path| path.display().to_string());
    cmd!(sh, "{command} run examples/fractal.cl out:{fractal}:1920x1080 500 --repeat 20").run()?;
    cmd!(sh, "{command} run examples/edges.cl {fractal} out:{edges} --repeat 20").run()?;
    Ok(())
}
