//! Random kernels: the interpreter against machine code for the target under test, in several gangs.
//!
//! `MANYLANE_SEEDS=1000..2000` runs other seeds.
#![allow(unsafe_code)]

use std::ops::Range;

use manylane::runtime::device::cpu::Code;
use manylane_compiler::{
    CompiledKernel, Effort, Format, Gang, KernelOptions, PartSizes, compile_kernel,
};
use manylane_ir::LaunchFacts;
use manylane_ir::abi::{BLOCK_ALIGN, KernelEntry};
use manylane_kernelgen::{Argument, Case, Config, Outcome, check_seeds};
use manylane_target::Target;
use memmap2::MmapMut;

#[test]
fn machine_code_agrees() {
    let target = Target::from_environment().unwrap();
    // Each instruction set has seeds of its own.
    let first = 100 * u64::from(target.features.bits().count_ones());
    check_seeds(first..first + 40, &config(&target), |case| {
        let (facts, options) = variant(case);
        execute(case, &machine_code(case, &facts, &target, options)?)
    });
}

/// This needs no such processor.
#[test]
fn interpreted_avx512_code_agrees() {
    let target: Target = "x86-64-linux-avx512".parse().unwrap();
    check_seeds(30..40, &config(&target), |case| {
        let (facts, options) = variant(case);
        interpret(case, &facts, &target, options)
    });
}

fn config(target: &Target) -> Config {
    Config { sub_group_size: target.sub_group_size(), ..Config::default() }
}

pub fn machine_code(
    case: &Case,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> manylane_compiler::Result<CompiledKernel> {
    let options = KernelOptions { format: Format::Objects { threads: 2 }, ..options };
    compile_kernel(&case.module, Case::KERNEL, facts, target, options)
}

/// Interprets the vector IR, which also shows any stray load.
pub fn interpret(
    case: &Case,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> Outcome {
    let options = KernelOptions { format: Format::Ir, ..options };
    let CompiledKernel { output, symbol, granule, scratch_bytes, .. } =
        compile_kernel(&case.module, Case::KERNEL, facts, target, options)?;
    let module = manylane_ir::verify(String::from_utf8(output)?.parse()?)?;
    let entry = module.find_function(&symbol).ok_or("there is no entry")?;
    case.interpret_entry(&module, entry, granule, scratch_bytes)
}

/// The facts, the gang and the parts follow from the seed, so that each mixture comes up.
pub fn variant(case: &Case) -> (LaunchFacts, KernelOptions) {
    let mut rng = fastrand::Rng::with_seed(case.seed + 1);
    let facts = match rng.u8(..3) {
        0 => LaunchFacts::default(),
        1 => case.some_facts(),
        _ => case.facts(),
    };
    let gangs = [(1, 1), (4, 1), (8, 1), (16, 1), (32, 1), (4, 2), (8, 4)];
    let gang = gangs.get(rng.usize(..gangs.len() + 4)).map(|&(lanes, rows)| Gang { lanes, rows });
    let effort = if rng.u8(..3) == 0 { Effort::Quick } else { Effort::Full };
    let parts = rng.bool().then(|| PartSizes { whole: 0, whole_loop: 40, part: 4 << rng.u8(..6) });
    (facts, KernelOptions { gang, parts, ..KernelOptions::new(effort) })
}

/// Aligned memory between two margins, which show a stray store.
struct Fenced {
    pages: MmapMut,
    inside: Range<usize>,
}

impl Fenced {
    const MARGIN: usize = 65 * BLOCK_ALIGN as usize;
    const PATTERN: u8 = 0xa7;

    fn new(size: usize, contents: &[u8]) -> Fenced {
        let mut pages = MmapMut::map_anon(size + 2 * Fenced::MARGIN).unwrap();
        pages.fill(Fenced::PATTERN);
        pages[Fenced::MARGIN..][..contents.len()].copy_from_slice(contents);
        Fenced { pages, inside: Fenced::MARGIN..Fenced::MARGIN + size }
    }

    fn pointer(&mut self) -> *mut u8 {
        self.pages.as_mut_ptr().wrapping_add(self.inside.start)
    }

    fn contents(&self) -> Result<Vec<u8>, &'static str> {
        let mut margins =
            self.pages[..self.inside.start].iter().chain(&self.pages[self.inside.end..]);
        let intact = margins.all(|&byte| byte == Fenced::PATTERN);
        intact.then(|| self.pages[self.inside.clone()].into()).ok_or("a store went out of bounds")
    }
}

pub fn execute(case: &Case, compiled: &CompiledKernel) -> Outcome {
    let code = Code::load_all(
        &Vec::from_iter(compiled.earlier_objects.iter().chain([&compiled.output])),
        &|_| None,
    )?;
    let address = code.symbol(&compiled.symbol).ok_or("there is no entry")?;
    // SAFETY: the compiler gives the symbol this signature.
    let function: KernelEntry = unsafe { std::mem::transmute(address) };

    let contents = case.arguments.iter().map(Argument::bytes);
    let mut buffers: Vec<Fenced> = contents.map(|bytes| Fenced::new(bytes.len(), bytes)).collect();
    let addresses = case.arguments.iter().enumerate().map(|(index, argument)| match *argument {
        Argument::Alias { argument, offset } => buffers[argument].pointer() as u64 + offset,
        _ => buffers[index].pointer() as u64,
    });
    let addresses: Vec<u64> = addresses.collect();
    let entry = case.entry(compiled.granule, compiled.scratch_bytes);
    let (block, launch) = entry.prepare(&case.range, &case.arguments, &addresses);
    let mut block = Fenced::new(block.len(), &block);
    let mut scratch = Fenced::new(launch.scratch_size as usize, &[]);
    for tile in entry.tiles(&case.range) {
        // SAFETY: the memory is as `KernelEntry` asks, and the interpreter has run this launch
        // without a stray access. If the compiler is wrong, a crash fails the test.
        unsafe { function(block.pointer(), &launch, &tile, scratch.pointer()) };
    }
    scratch.contents()?;
    buffers.iter().map(|buffer| Ok(Argument::Buffer(buffer.contents()?))).collect()
}
