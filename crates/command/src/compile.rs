//! `manylane compile`: kernels ahead of time, for any target.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use manylane_compiler::{CompiledKernel, CpuEntry, Emit, Format, compile_ahead};
use manylane_target::{Arch, Target};

use super::source::{Source, kernel_names};

/// Compile kernels for any target, without running them
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: Source,
    /// What to make [default: by the output's extension, or asm]
    #[arg(long)]
    emit: Option<Product>,
    /// What to compile for, such as x86-64-linux-avx2
    #[arg(long, default_value = "host")]
    target: Target,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Product {
    /// Manylane's IR, as the code generator receives it
    Ir,
    /// LLVM's IR
    Llvm,
    /// Assembly
    Asm,
    /// An object file: of one kernel, but for SPIR-V and AMD GPUs
    Obj,
}

pub fn main(options: &Options) -> Result<()> {
    let Options { source, target, output, .. } = options;
    let extension = output.as_ref().and_then(|path| path.extension()?.to_str());
    let product = options.emit.unwrap_or(match extension {
        Some("ir") => Product::Ir,
        Some("ll") => Product::Llvm,
        Some("o" | "spv") => Product::Obj,
        _ if target.arch == Arch::Spirv => Product::Obj,
        _ => Product::Asm,
    });
    let format = match product {
        Product::Ir => Format::Ir,
        Product::Llvm => Format::Code(Emit::Llvm),
        Product::Asm => Format::Code(Emit::Asm),
        Product::Obj => Format::Code(Emit::Object),
    };
    let to_terminal = output.is_none() && std::io::stdout().is_terminal();
    ensure!(product != Product::Obj || !to_terminal, "an object is not text: name a file with -o");
    let real = |path: &PathBuf| path.canonicalize().ok();
    let replaces_source =
        output.as_ref().and_then(real).is_some_and(|path| Some(path) == real(&source.path));
    ensure!(!replaces_source, "the output would replace the source");

    let module = source.build(target)?;
    let names = source.select(kernel_names(&module))?;
    let outputs = compile_ahead(&module, &names, target, format);
    if product == Product::Obj && outputs.len() != 1 {
        // Objects cannot be joined. This says how to choose one.
        source.select_one(kernel_names(&module))?;
    }
    let mut bytes = Vec::new();
    for compiled in outputs {
        bytes.extend(match compiled? {
            CompiledKernel::Cpu(CpuEntry { output, symbol, granule, scratch_bytes, .. }) => {
                if product == Product::Obj {
                    let tiles = granule.map_or("whole work-groups".into(), |it| format!("{it:?}"));
                    eprintln!("{symbol}: takes {scratch_bytes} bytes of scratch memory, and tiles of {tiles}");
                }
                output
            }
            CompiledKernel::Gpu(kernel) => kernel.output,
        });
    }
    match output {
        Some(path) => super::file::write(path, &bytes),
        None => super::print(bytes),
    }
}
