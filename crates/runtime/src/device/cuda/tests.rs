//! The CUDA device's compiler and grids, with the interpreter standing in for the GPU.

use std::cell::Cell;

use manylane_compiler::{
    Effort, Format, KernelOptions, Mapping, Output, ThreadPlan, build, compile_kernel,
};
use manylane_ir::abi::{BLOCK_ALIGN, BlockGrid};
use manylane_ir::{LaunchFacts, Module, Verified, verify};
use manylane_kernelgen::{Argument, Case, Config, Features, NdRange, Outcome, check_seeds};
use manylane_simt::Hardware;
use manylane_simt::grids::{self, Dispatch, Planned};
use manylane_target::{Target, WARP};

use crate::device::Grid;

fn hardware() -> Hardware {
    Hardware::of(&Target::cuda(9, 0))
}

fn compile(
    case: &Case,
    facts: &LaunchFacts,
    mapping: Mapping,
    pool: u64,
) -> manylane_compiler::Result<Verified> {
    let options = KernelOptions {
        mapping: Some(mapping),
        format: Format::Ir,
        ..KernelOptions::new(Effort::Full)
    };
    let text = compile_kernel(&case.module, Case::KERNEL, facts, &Target::cuda(9, 0), options)?
        .into_gpu()
        .output;
    let mut module: Module = String::from_utf8(text).unwrap().parse().unwrap();
    for global in module.globals.values_mut().filter(|global| global.imported) {
        (global.size, global.imported) = (pool, false);
    }
    Ok(verify(module).unwrap())
}

/// Runs a case as the device would under `mapping`, or plainly if the kernel does not suit it.
fn run(case: &Case, facts: &LaunchFacts, mapping: Mapping, planned_runs: &Cell<u32>) -> Outcome {
    let plan = mapping.plan.expect("there is a plan");
    let NdRange { dimensions, global_size, local_size, offset } = case.range;
    let grid = Grid { dimensions, offset, global_size, local_size, free_local_size: false };
    let observes_groups =
        manylane_compiler::extract_kernel(&case.module, case.kernel).0.observes_groups();
    let mut arguments = case.arguments.clone();
    let mut pool = 0;
    for argument in &mut arguments {
        if let Argument::Local(size) = *argument {
            *argument = Argument::Value((pool / BLOCK_ALIGN).to_le_bytes().into());
            pool += (size as u32).next_multiple_of(BLOCK_ALIGN);
        }
    }
    let mut launch = |module: &Verified, dispatch: Dispatch| {
        let described =
            BlockGrid { launch: grid.describe(0, 0), first_group: dispatch.first_group };
        arguments.push(Argument::Value(bytemuck::bytes_of(&described).into()));
        let threads = dispatch.threads.map(u64::from);
        let range = NdRange::new(
            &[0, 1, 2].map(|axis| threads[axis] * u64::from(dispatch.blocks[axis])),
            &threads,
        );
        let outcome = case.machine(module).launch(
            module.find_function(Case::KERNEL).unwrap(),
            &range,
            &mut arguments,
        );
        arguments.pop();
        outcome
    };

    let mut covered = [0; 3];
    if let Some(Planned { dispatch, covered: groups }) =
        grids::planned(&grid.describe(0, 0), &plan, &hardware())
    {
        match compile(case, facts, mapping, pool.into()) {
            Err(manylane_compiler::Error::Unfit) => {}
            module => {
                launch(&module?, dispatch)?;
                covered = groups;
                planned_runs.set(planned_runs.get() + 1);
            }
        }
    }
    let plain = compile(case, facts, Mapping { plan: None, ..mapping }, pool.into())?;
    grids::plain(&grid.describe(0, 0), covered, observes_groups, &hardware())
        .into_iter()
        .try_for_each(|dispatch| launch(&plain, dispatch))?;
    let restored = arguments.into_iter().zip(&case.arguments);
    Ok(restored
        .map(|(now, before)| if let Argument::Local(_) = before { before.clone() } else { now })
        .collect())
}

#[test]
fn random_kernels_give_the_same_bytes_under_any_plan() {
    // A warp's threads that have returned are no concern of OpenCL's, and the rest rule plans out.
    let left_out = Features::RETURN_BEFORE_BARRIER
        | Features::SUB_GROUP_COLLECTIVES
        | Features::DIVERGENT_COLLECTIVES;
    let config =
        Config { features: Features::all() - left_out, sub_group_size: WARP, ..Config::default() };
    let planned_runs = Cell::new(0);
    check_seeds(0..80, &config, |case| {
        let mut random = fastrand::Rng::with_seed(case.seed);
        let local = case.range.local_size.map(|size| size as u32);
        let items = local.map(|size| {
            let divisors: Vec<_> = (1..=4).filter(|&n| size.is_multiple_of(n)).collect();
            divisors[random.usize(..divisors.len())]
        });
        let block = [0, 1, 2].map(|axis| local[axis] / items[axis]);
        let plan = ThreadPlan { block, items, spread: random.bool(), rounds: random.u32(1..=2) };
        let mapping = Mapping {
            plan: Some(plan),
            unroll: 1 << random.u32(..3),
            local_arrays: random.bool(),
            local_tables: random.bool(),
            local_bins: random.bool(),
            is_lavish: false,
        };
        run(case, &case.some_facts(), mapping, &planned_runs)
    });
    assert!(planned_runs.get() >= 20, "only {} kernels suited their plan", planned_runs.get());
}

/// A launch of a kernel that takes `in`, `table` and `out`, of so many random bytes each.
fn case_of(body: &str, range: NdRange, sizes: [usize; 3]) -> Case {
    let name = Case::KERNEL;
    let source = format!(
        "kernel void {name}(global const uint *in, constant uchar *table, global uint *out) {{
             uint x = get_global_id(0), y = get_global_id(1);
             {body}
         }}"
    );
    let built = build(source.as_bytes(), "", &[], &Target::cuda(9, 0), Output::Executable);
    let mut random = fastrand::Rng::with_seed(1);
    let mut case = Case::new(0, &Config::default());
    case.module = verify(built.unwrap().module).unwrap();
    case.kernel = case.module.find_function(name).unwrap();
    case.range = range;
    case.arguments =
        sizes.map(|size| Argument::Buffer((0..size).map(|_| random.u8(..)).collect())).into();
    case
}

const STACK: &str = "uint stack[24] = {0}, depth = 0, sum = 0; ushort marks[9] = {0};
    for (uint bits = in[x]; bits; bits >>= 1) {
        stack[depth] = bits, marks[bits % 9] += depth;
        depth = bits & 1 ? min(depth + 1, 23u) : depth / 2, sum += stack[depth] ^ marks[depth % 9];
    }
    out[x] = sum;";
const LOOK_UPS: &str = "uint h = in[x];
    for (int i = 0; i < 200; i++) h = h * 33 + table[h >> 24] + table[256 + h % 44];
    out[x] = h;";
const HISTOGRAM: &str = "if (in[x] & 3) atomic_sub(out + in[x] % 61, in[x] >> 28);";

#[test]
fn what_moves_to_local_memory_gives_the_same_bytes() {
    let plan = ThreadPlan { block: [8, 1, 1], items: [2, 1, 1], spread: true, rounds: 2 };
    let plain = Mapping { plan: Some(plan), ..Mapping::PLAIN };
    for (body, mapping) in [
        (STACK, Mapping { local_arrays: true, ..plain }),
        (LOOK_UPS, Mapping { local_tables: true, ..plain }),
        (HISTOGRAM, Mapping { local_bins: true, ..plain }),
    ] {
        let case = case_of(body, NdRange::new(&[72], &[8]), [288, 300, 288]);
        let has_local = |mapping| {
            let module = compile(&case, &case.facts(), mapping, 0).unwrap();
            module.globals.values().any(|global| global.space == manylane_ir::AddressSpace::Local)
        };
        assert_eq!([plain, mapping].map(has_local), [false, true], "{body}");
        let found = run(&case, &case.facts(), mapping, &Cell::new(0)).unwrap();
        assert!(found == case.interpret(&case.module).unwrap(), "{body}");
    }
}

#[test]
fn the_first_candidates_mend_what_holds_a_kernel_back() {
    let transpose = "global const uchar *from = (global const uchar *)in + 4 * y * 4096 + 8 * x;
        global uchar *to = (global uchar *)out + 4 * x * 4096 + 8 * y;
        ushort4 row[4];
        for (int i = 0; i < 4; i++) row[i] = vload4(0, (global const ushort *)(from + i * 4096));
        for (int i = 0; i < 4; i++) {
            ushort4 column = (ushort4)(row[0][i], row[1][i], row[2][i], row[3][i]);
            vstore4(column, 0, (global ushort *)(to + i * 4096));
        }";
    let product = "uint sum = 0;
        for (int k = 0; k < 512; k++) sum += in[y * 512 + k] * in[(512 + k) * 512 + x];
        out[y * 512 + x] = sum;";
    let writes_whole_sectors: fn(Mapping, ThreadPlan) -> bool =
        |_, plan| WARP / plan.block[0] * plan.items[1] * 8 >= 32;
    for (body, height, is_mended) in [
        (STACK, 1, (|mapping, _| mapping.local_arrays) as fn(Mapping, ThreadPlan) -> bool),
        (HISTOGRAM, 1, |mapping, _| mapping.local_bins),
        (transpose, 512, writes_whole_sectors),
        (product, 512, |_, plan| plan.items[0] > 1 && plan.items[1] > 1),
    ] {
        let range = NdRange::new(&[512 * 512 / height, height], &[32, 1]);
        let NdRange { dimensions, global_size, local_size, offset } = range;
        let grid = Grid { dimensions, offset, global_size, local_size, free_local_size: false };
        let case =
            case_of(body, range, [1 << 17, 4, if body == HISTOGRAM { 244 } else { 1 << 17 }]);
        let facts = LaunchFacts { local_size: None, ..case.facts() };
        let all =
            manylane_simt::candidates(&case.module, &facts, &grid.describe(0, 0), 32, &hardware());
        assert!(all[..2].iter().any(|&it| is_mended(it, it.plan.unwrap())), "{body}: {all:#?}");
    }
}
