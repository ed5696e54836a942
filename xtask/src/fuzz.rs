//! Runs the fuzz targets, from seeds that are made of the repository's own kernels.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

pub const TARGETS: [&str; 7] =
    ["preprocess", "compile", "spirv", "binary", "machine", "recording", "pipeline"];

pub fn run(sh: &Shell, targets: &[String], minutes: u32) -> Result<()> {
    setup::install(sh, &[setup::TO_BUILD, setup::TO_TEST].concat())?;
    if cmd!(sh, "cargo fuzz --version").quiet().ignore_stderr().run().is_err() {
        cmd!(sh, "cargo install --locked cargo-fuzz").run()?;
    }
    if !sh.path_exists("fuzz/corpus") {
        cmd!(sh, "cargo run --manifest-path fuzz/Cargo.toml --example seeds").run()?;
    }
    let time = format!("-max_total_time={}", u64::from(minutes) * 60);
    // The limits that docs/limits.md promises, but for the cost of measuring coverage.
    let limits = ["-timeout=60", "-rss_limit_mb=2048", "-max_len=16384"];
    for target in targets {
        cmd!(sh, "cargo fuzz run --sanitizer none {target} -- {time} {limits...}").run()?;
    }
    Ok(())
}
