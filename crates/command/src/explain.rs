//! `manylane explain`: what the vectorizer made of each line.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use manylane_compiler::{
    Effort, Format, KernelOptions, Proposal, Remark, Strategy, compile_kernel, propose_strategies,
};
use manylane_ir::abi::{BLOCK_ALIGN, MAX_GROUP_SIZE};
use manylane_ir::{
    ArgumentFacts, ImageFormat, Kernel, LaunchFacts, Module, ParamKind, PointerFacts,
};
use manylane_runtime::PixelFormat;
use manylane_runtime::device::cpu;
use manylane_target::Target;

use super::Extent;
use super::source::{Source, SourceLines, kernel_names};
use manylane_api::{ChannelOrder, ChannelType};

/// Show how each line is vectorized: its loads and stores, and the branches that diverge
///
/// It assumes a usual launch: no offset, whole groups, buffers that are distinct and under 1 GiB,
/// and images of RGBA bytes. It also lists the strategies that the tuner would try first, and the times
/// of those that it has tried in programs on this machine.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// The size of a work-group, such as 16x16
    #[arg(short, long, value_name = "SIZE")]
    local: Option<Extent>,
    /// A processor with vector units, such as x86-64-linux-avx512 [default: the CPU device's]
    #[arg(long)]
    target: Option<Target>,
    /// Lanes, rows and tactics, such as 8x2,turned [default: the cost model's first]
    #[arg(long)]
    strategy: Option<Strategy>,
}

pub fn main(options: &Options) -> Result<()> {
    let Options { source, target, local, strategy } = options;
    let target = &target.clone().map_or_else(Target::from_environment, Ok)?;
    ensure!(!target.is_gpu(), "{target} runs one work-item a thread, so nothing is vectorized");
    let local = local.as_ref().map(local_size).transpose()?;
    let module = Arc::new(source.build(target)?);
    let names = source.select(kernel_names(&module))?;
    for (id, function, kernel) in module.kernels().filter(|kernel| names.contains(&&*kernel.1.name))
    {
        let name = &function.name;
        let facts = usual_launch(kernel, local);
        let how = KernelOptions {
            format: Format::Ir,
            strategy: *strategy,
            ..KernelOptions::new(Effort::Full)
        };
        let compiled = compile_kernel(&module, name, &facts, target, how)?.into_cpu();
        let gang = compiled.strategy.gang;
        let lines = annotate(&module, &compiled.remarks)?;
        let proposals = list_proposals(&propose_strategies(&module, name, &facts, target)?);
        let findings: String =
            cpu::findings(module.clone(), id, target).iter().map(|it| it.to_string()).collect();
        super::print(format!(
            "kernel {name} on {target}: gangs of {gang}\n{lines}{proposals}{findings}\n"
        ))?;
    }
    Ok(())
}

fn list_proposals(proposals: &[Proposal]) -> String {
    const LISTED: usize = 6;
    let line =
        |it: &Proposal| format!("{:7.2}x the time: {}\n", it.time / proposals[0].time, it.strategy);
    let lines: String = proposals.iter().take(LISTED).map(line).collect();
    format!("The cost model expects:\n{lines}")
}

fn local_size(Extent(sizes): &Extent) -> Result<[u32; 3]> {
    let items = sizes.iter().fold(1, |items: usize, &size| items.saturating_mul(size));
    ensure!(
        (1..=MAX_GROUP_SIZE as usize).contains(&items),
        "a group has 1 to {MAX_GROUP_SIZE} work-items"
    );
    Ok(std::array::from_fn(|d| sizes.get(d).map_or(1, |&size| size as u32)))
}

fn usual_launch(kernel: &Kernel, local_size: Option<[u32; 3]>) -> LaunchFacts {
    let data = PointerFacts {
        align_log2: BLOCK_ALIGN.ilog2() as u8,
        distinct: true,
        near: true,
        size: None,
    };
    let format =
        ImageFormat::from(PixelFormat { order: ChannelOrder::Rgba, channel: ChannelType::Unorm8 });
    let arguments = kernel.params.iter().map(|param| match param.kind {
        ParamKind::Buffer(_) | ParamKind::Local => ArgumentFacts::Pointer(data),
        ParamKind::Image(..) => ArgumentFacts::Image { format, data, extent: None },
        _ => ArgumentFacts::Unknown,
    });
    LaunchFacts {
        local_size: local_size.or(kernel.required_group_size),
        uniform_groups: true,
        zero_offset: true,
        small_grid: true,
        arguments: arguments.collect(),
        ..LaunchFacts::default()
    }
}

/// Each line that has remarks, with them beneath it.
fn annotate(module: &Module, remarks: &[Remark]) -> Result<String> {
    let mut text = String::new();
    let mut sources = SourceLines::default();
    let mut latest_file = None;
    for line in remarks.chunk_by(|a, b| (a.span.file, a.span.line) == (b.span.file, b.span.line)) {
        let place = line[0].span;
        let name = &module.files[usize::from(place.file)];
        if latest_file.replace(name) != Some(name) {
            writeln!(text, "{name}")?;
        }
        writeln!(text, "{:5} | {}", place.line, sources.get(name, place.line))?;
        let mut kinds: Vec<_> = line.iter().map(|remark| remark.kind).collect();
        kinds.sort();
        for same in kinds.chunk_by(PartialEq::eq) {
            let times =
                if same.len() > 1 { format!(" ({} places)", same.len()) } else { String::new() };
            writeln!(text, "      = {}{times}", same[0])?;
        }
    }
    Ok(text)
}
