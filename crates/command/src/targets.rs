//! `manylane targets`: what can be compiled for, and which GPU a name stands for.

use std::fmt::Write;

use anyhow::Result;
use manylane_target::{GpuArchitecture, GpuModel, Target};

/// List the targets and GPU models
#[derive(clap::Args)]
pub struct Options {
    /// Name the model of a GPU, such as "Mali-G76 MP12"
    #[arg(long, value_name = "NAME")]
    identify: Option<String>,
}

pub fn main(options: &Options) -> Result<()> {
    super::print(match &options.identify {
        Some(name) => describe(GpuModel::identify(name))?,
        None => list()?,
    })
}

fn describe(model: GpuModel) -> Result<String> {
    let code = |code: Option<u32>| code.map_or(String::new(), |code| format!(" ({code:#x})"));
    let mut text = format!("model: {model}{}\n", code(model.code()));
    match model.architecture() {
        Some(design) => writeln!(text, "architecture: {design}{}", code(design.code()))?,
        None => writeln!(text, "architecture: none")?,
    }
    let tuning = model.tuning();
    let [width, height] = tuning.tile;
    writeln!(
        text,
        "tuning: {} bytes a work-item, groups of {width}x{height}",
        tuning.vector_bytes
    )?;
    Ok(text)
}

fn list() -> Result<String> {
    let mut text =
        format!("Targets, and the words that may follow each:\n  host ({})\n", Target::host());
    let mut last_arch = None;
    for target in Target::all() {
        let is_first = last_arch.replace(target.arch) != Some(target.arch);
        let suffixes = if is_first { target.suffixes().join(" ") } else { String::new() };
        writeln!(text, "{}", format!("  {:20} {suffixes}", target.to_string()).trim_end())?;
    }
    text.push_str("\nGPU models, for host-opencl:\n");
    let models: Vec<_> = GpuModel::all().collect();
    for family in models.chunk_by(|a, b| a.architecture() == b.architecture()) {
        let design = family[0].architecture().as_ref().map(GpuArchitecture::to_string);
        let names: Vec<_> = family.iter().map(GpuModel::to_string).collect();
        writeln!(text, "  {:20} {}", design.unwrap_or_default(), names.join(", "))?;
    }
    Ok(text)
}
