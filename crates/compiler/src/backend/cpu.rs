//! Processors whose vector units run gangs of work-items: x86 and Arm. Hexagon builds on this.

use manylane_ir::{FuncId, Module};
use manylane_opt::{self as opt, PartSizes};
use manylane_simd::{self as simd, Effort, Remark};

use super::{Backend, Job};
use crate::passes::beyond_limit;
use crate::thread::map_in_parallel;
use crate::trace::{Passes, trace};
use crate::{CompiledKernel, CpuEntry, Format, Result};

/// LLVM miscompiles a frame of twice this size.
const MOST_STACK_BYTES: u64 = 1 << 30;

pub struct Cpu;

impl Backend for Cpu {
    fn optimizer(&self, job: &Job) -> opt::Options {
        super::for_vectors(job)
    }

    fn compile_kernel(
        &self,
        mut passes: Passes,
        kernel: FuncId,
        job: &Job,
    ) -> Result<CompiledKernel> {
        let entry = vectorize_kernel(&mut passes, kernel, job)?;
        if job.target.has_weak_memory_order() {
            passes.run("order", |module| opt::strengthen_orderings(module, entry.waits))?;
        }
        let sizes = match job.options.effort {
            Effort::Quick => PartSizes { whole: 2500, whole_loop: 2000, part: 1000 },
            Effort::Full => PartSizes { whole: 16_000, whole_loop: 12_000, part: 3000 },
        };
        generate_entry(passes, entry, sizes, job)
    }

    fn compile_module(&self, mut passes: Passes, job: &Job) -> Result<Vec<u8>> {
        vectorize_module(&mut passes, job)?;
        // A pipeline is many small loops, which gain by what LLVM knows of the whole.
        let sizes = PartSizes { whole: 60_000, whole_loop: 12_000, part: 3000 };
        outline(&mut passes, sizes, job)?;
        self.generate(passes, job)
    }
}

pub fn vectorize_module(passes: &mut Passes, job: &Job) -> Result<()> {
    passes
        .try_run("vectorize", |it| simd::vectorize_lanes(it, job.target).map_err(beyond_limit))?;
    passes.run("prune", opt::drop_unreached)
}

/// Leaves the entry point and what it calls. [`generate_entry`] gives the result its code.
pub fn vectorize_kernel(passes: &mut Passes, kernel: FuncId, job: &Job) -> Result<CpuEntry> {
    let options = simd::Options { effort: job.options.effort, strategy: job.options.strategy };
    let vectorized = passes.try_run("vectorize", |module| {
        simd::vectorize_kernel(module, kernel, job.facts, job.target, &options)
            .map_err(beyond_limit)
    })?;
    let name = passes.subject.clone();
    trace("remarks", &name, || list_remarks(&passes.module, &vectorized));
    let symbol = if is_library_name(&name) { name + "_kernel" } else { name };
    passes.run("prune", |module| {
        let entry;
        (*module, entry) = opt::extract_kernel(module, vectorized.entry);
        module.functions[entry].name.clone_from(&symbol);
    })?;
    let simd::Vectorized { granule, scratch_bytes, strategy, waits, remarks, .. } = vectorized;
    Ok(CpuEntry {
        output: Vec::new(),
        earlier_objects: Vec::new(),
        symbol,
        granule,
        scratch_bytes,
        stack_bytes: 0,
        waits,
        strategy,
        remarks,
    })
}

pub fn generate_entry(
    mut passes: Passes,
    entry: CpuEntry,
    sizes: PartSizes,
    job: &Job,
) -> Result<CompiledKernel> {
    if let bytes = slot_bytes(&passes.module)
        && bytes > MOST_STACK_BYTES
    {
        return Err(beyond_limit(format_args!(
            "the functions that `{}` calls have {bytes} bytes of variables, and the limit is 1 GiB",
            passes.subject
        )));
    }
    let sizes = job.options.parts.unwrap_or(sizes);
    outline(&mut passes, sizes, job)?;
    let slot_bytes = slot_bytes(&passes.module);
    let size: usize = passes.module.functions.values().map(opt::size).sum();
    let mut objects = match job.options.format {
        Format::Objects { threads } if size > sizes.whole as usize => {
            let modules = opt::divide_module(passes.module, sizes.part as usize / 2);
            map_in_parallel(modules, threads, |module| {
                job.backend.generate(Passes::new(&passes.subject, module)?, job)
            })?
        }
        _ => vec![job.backend.generate(passes, job)?],
    };
    let code_bytes: usize = objects.iter().map(Vec::len).sum();
    // An instruction of over four bytes fills each spill slot, which has at most a register.
    let spill_bytes = code_bytes as u64 * u64::from(job.target.vector_bytes()) / 4;
    Ok(CompiledKernel::Cpu(CpuEntry {
        output: objects.pop().expect("the entry is in one"),
        earlier_objects: objects,
        stack_bytes: slot_bytes + spill_bytes,
        ..entry
    }))
}

fn outline(passes: &mut Passes, sizes: PartSizes, job: &Job) -> Result<()> {
    passes.run("outline", |it| opt::outline_large_functions(it, sizes, job.target.vector_bytes()))
}

fn list_remarks(module: &Module, vectorized: &simd::Vectorized) -> String {
    let line = |remark: &Remark| {
        let span = remark.span;
        format!(
            "{}:{}:{}: {remark}\n",
            module.files[usize::from(span.file)],
            span.line,
            span.column
        )
    };
    let lines: String = vectorized.remarks.iter().map(line).collect();
    format!("gangs of {} ({})\n{lines}", vectorized.strategy.gang, vectorized.strategy)
}

/// Whether machine code may call a function of this name, and must not find a kernel instead.
fn is_library_name(name: &str) -> bool {
    const NAMES: [&str; 11] = [
        "memcpy",
        "memmove",
        "memset",
        "malloc",
        "free",
        "fmaf",
        "sqrtf",
        "floorf",
        "ceilf",
        "truncf",
        "roundevenf",
    ];
    NAMES.contains(&name)
}

fn slot_bytes(module: &Module) -> u64 {
    let slots = module.functions.values().flat_map(|function| function.slots.values());
    slots.map(|slot| u64::from(slot.size) + u64::from(slot.align)).sum()
}
