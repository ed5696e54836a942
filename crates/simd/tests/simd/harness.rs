//! Runs a kernel in the interpreter, as it is written and as it is vectorized.

use manylane_compiler::{CpuEntry, Format, KernelOptions, Output, build, compile_kernel};
use manylane_interp::{Argument, Entry, Machine, NdRange};
use manylane_ir::{ArgumentFacts, LaunchFacts, Module, PointerFacts, verify};
use manylane_simd::{Effort, Strategy};
use manylane_target::Target;

/// Checks that `kernel void k(PARAMS) { BODY }` gives the same results both ways, on buffers of
/// these sizes that hold random bytes. The body has its global ids in `x` and `y`.
#[track_caller]
pub fn vectorized(
    [params, body]: [&str; 2],
    sizes: &[usize],
    range: &NdRange,
    target: &str,
) -> CpuEntry {
    let source = format!(
        "kernel void k({params}) {{\nint x = get_global_id(0), y = get_global_id(1);\n{body}\n}}"
    );
    vectorized_by(&source, sizes, range, target, None)
}

/// The same for a whole program with a kernel `k`, by the strategy given or else the likeliest.
#[track_caller]
pub fn vectorized_by(
    source: &str,
    sizes: &[usize],
    range: &NdRange,
    target: &str,
    strategy: Option<Strategy>,
) -> CpuEntry {
    let mut random = fastrand::Rng::with_seed(1);
    let buffer = |&size: &usize| Argument::Buffer((0..size).map(|_| random.u8(..)).collect());
    let arguments: Vec<Argument> = sizes.iter().map(buffer).collect();
    let pointer = |&size: &usize| {
        let size = Some(size as u64);
        ArgumentFacts::Pointer(PointerFacts { align_log2: 7, distinct: true, near: true, size })
    };
    let facts = LaunchFacts {
        dimensions: Some(range.dimensions),
        local_size: Some(range.local_size.map(|size| size as u32)),
        global_size: Some(range.global_size),
        uniform_groups: true,
        zero_offset: true,
        small_grid: true,
        arguments: sizes.iter().map(pointer).collect(),
    };

    let target: Target = target.parse().unwrap();
    let built = build(source.as_bytes(), "-cl-std=CL3.0", &[], &target, Output::Executable);
    let scalar = verify(built.unwrap().module).unwrap();
    let (id, _, interface) = scalar.kernels().next().unwrap();
    let mut wanted = arguments.clone();
    Machine::new(&scalar).launch(id, range, &mut wanted).unwrap();

    let options =
        KernelOptions { format: Format::Ir, strategy, ..KernelOptions::new(Effort::Full) };
    let code = compile_kernel(&scalar, "k", &facts, &target, options).unwrap().into_cpu();
    let vector: Module = str::from_utf8(&code.output).unwrap().parse().unwrap();
    let vector = verify(vector).unwrap();
    let granule = code.granule.map_or(range.local_size, |granule| granule.map(u64::from));
    let tile = granule.map(|length| 3 * length);
    let entry = Entry { kernel: interface, tile, scratch_bytes: code.scratch_bytes };
    let function = vector.find_function(&code.symbol).unwrap();
    let mut found = arguments;
    let ran = Machine::new(&vector).launch_entry(function, &entry, range, &mut found);
    assert!(
        ran.is_ok() && found == wanted,
        "{ran:?} on {target} with {}:\n{source}",
        code.strategy
    );
    code
}
