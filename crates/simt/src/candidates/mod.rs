//! Proposes the ways of running a kernel that are worth a trial.
//!
//! `profile` sums up what a work-item does, and `cost` estimates from that how long each mapping takes.
//! It knows neither the data nor what the GPU's assembler will do, so the proposals are the few best
//! that differ from one another, and the clock decides among them.

mod cost;
mod profile;
mod strides;

use manylane_analysis::{Context, Uniformity, most_live, use_counts};
use manylane_ir::abi::Launch;
use manylane_ir::cfg::Cfg;
use manylane_ir::{FuncId, Function, LaunchFacts, Module};
use manylane_opt as opt;
use rustc_hash::FxHashMap;

use self::cost::{Model, Traffic, item_steps, thread_accesses};
use self::profile::Profile;
use crate::bulk::expand_bulk_moves;
use crate::local_memory::{argument_bytes, spare_bytes};
use crate::threads::may_suit;
use crate::{Hardware, Mapping, ThreadPlan, grids, optimizer};

const MOST_CANDIDATES: usize = 8;

/// The most instructions that all of a kernel's candidates may start from, unless it has only one.
const COMPILING_BUDGET: usize = 60_000;

/// Only so many of the likeliest mappings are compared with one another.
const MOST_COMPARED: usize = 400;

/// The most work-items of a thread.
const MOST_ITEMS: u32 = 64;

/// The registers that a thread needs beyond those of its values.
const OWN_REGISTERS: u32 = 14;

/// For a module that holds one kernel, and launches like this one that bear out `facts`. The likeliest
/// comes first.
pub fn candidates(
    kernel: &Module,
    facts: &LaunchFacts,
    launch: &Launch,
    multiprocessors: u32,
    hardware: &Hardware,
) -> Vec<Mapping> {
    let mut module = kernel.clone();
    let Some((id, ..)) = kernel.kernels().next() else { return Vec::new() };
    if opt::optimize(&mut module, Some(id), facts, &optimizer()).is_err() {
        return Vec::new();
    }
    let size: usize = module.functions.values().map(opt::size).sum();
    let most = (COMPILING_BUDGET / size.max(1)).clamp(1, MOST_CANDIDATES);
    let plans = plans(launch, kernel.observes_groups(), hardware, may_suit(&module.functions[id]));
    let items = launch.global_size.iter().map(|&it| it as f64).product::<f64>();
    let mut left =
        estimates(module, id, facts, &plans, items / f64::from(multiprocessors), hardware);
    let mut chosen = Vec::<Mapping>::new();
    while chosen.len() < most && !left.is_empty() {
        // A mapping that is like one already chosen must promise to be this much faster.
        let handicap = |mapping: &Mapping| -> f64 {
            chosen
                .iter()
                .map(|other| 1.0 + 1.5 / (1.0 + distance(mapping, other)).powi(2))
                .product()
        };
        let scores = left.iter().map(|(mapping, cycles)| cycles * handicap(mapping)).enumerate();
        let (best, _) = scores.min_by(|a, b| a.1.total_cmp(&b.1)).expect("some are left");
        chosen.push(left.remove(best).0);
    }
    chosen
}

/// In how many respects two mappings differ, each by how much it tends to matter.
fn distance(a: &Mapping, b: &Mapping) -> f64 {
    let (Some(p), Some(q)) = (a.plan, b.plan) else { return 0.0 };
    let doublings = |x: u32, y: u32| (f64::from(x) / f64::from(y)).log2().abs();
    let apart = |x: [u32; 3], y: [u32; 3]| (0..3).map(|at| doublings(x[at], y[at])).sum::<f64>();
    let choices = |it: &Mapping| [it.local_arrays, it.local_tables, it.local_bins];
    let changed = choices(a).into_iter().zip(choices(b)).filter(|(x, y)| x != y).count();
    0.8 * apart(p.items, q.items)
        + 0.25 * apart(p.block, q.block).min(4.0)
        + 0.2 * doublings(p.rounds, q.rounds)
        + 0.3 * doublings(a.unroll, b.unroll)
        + 0.8 * (changed + usize::from(p.spread != q.spread)) as f64
        + 0.6 * f64::from(a.is_lavish != b.is_lavish)
}

/// What a mapping's estimate is raised by for being far from plain code. The model flatters those.
fn doubt(mapping: &Mapping) -> f64 {
    let Some(plan) = mapping.plan else { return 1.0 };
    let doublings = |shape: [u32; 3]| f64::from(shape.iter().product::<u32>()).log2();
    1.0 + 0.05 * doublings(plan.items)
        + 0.02 * (doublings(plan.block) - 7.0).abs()
        + 0.04 * f64::from(plan.rounds).log2()
        + 0.06 * f64::from(mapping.unroll > 4)
        + 0.05 * f64::from(plan.block[0] < 8)
}

/// The likeliest mappings with these plans, and their cycles for a multiprocessor's `items`.
fn estimates(
    mut module: Module,
    id: FuncId,
    facts: &LaunchFacts,
    plans: &[ThreadPlan],
    items: f64,
    hardware: &Hardware,
) -> Vec<(Mapping, f64)> {
    let spare_bytes = spare_bytes(&module, argument_bytes(&module.functions[id]), hardware) as f64;
    let context = Context::new(module.address_bits, facts).with_globals(&module.globals);
    let function = &mut module.functions[id];
    expand_bulk_moves(function);
    opt::split_vectors(function, &context);
    let profile = Profile::of(function, &context);
    let model = Model {
        profile: &profile,
        items,
        tuning: hardware.tuning,
        local_bytes: hardware.local_bytes as f64 - spare_bytes,
        spare_bytes,
    };

    let warp = hardware.tuning.warp_size;
    let most_unrolled = profile.work.iter().map(|work| work.most_unrolled).max().unwrap_or(1);
    let unrolls: &[u32] = match most_unrolled {
        8.. => &[1, 4, 16],
        2.. => &[1, 4],
        _ if profile.has_barrier_loop => &[4],
        _ => &[1],
    };
    let mut registers_of = FxHashMap::default();
    let mut accesses_of = FxHashMap::default();
    let mut all = Vec::new();
    for (plan, &unroll) in plans.iter().flat_map(|plan| unrolls.iter().map(move |it| (*plan, it))) {
        let [x, y, z] = plan.items;
        let iterations = |work: usize| profile.work[work].most_unrolled.min(unroll);
        let accesses: &Vec<f64> =
            accesses_of.entry((plan.items, plan.spread, unroll)).or_insert_with(|| {
                let streams = profile.streams.iter();
                let counts = |work| [x, y, z, iterations(work)];
                streams
                    .map(|it| thread_accesses(it, item_steps(it, &plan), counts(it.work)))
                    .collect()
            });
        let traffic = profile.streams.iter().zip(accesses);
        let traffic: Vec<_> = traffic
            .map(|(it, &count)| Traffic::of(it, &plan, iterations(it.work), count, warp))
            .collect();
        let values =
            *registers_of.entry(plan.items).or_insert_with(|| registers(function, plan.items));
        let registers = f64::from(OWN_REGISTERS + values + 2 * unroll);
        for choices in 0..8 {
            let [local_arrays, local_tables, local_bins] = [1, 2, 4].map(|bit| choices & bit != 0);
            let plan = Some(plan);
            let mapping =
                Mapping { plan, unroll, local_arrays, local_tables, local_bins, is_lavish: false };
            all.extend(
                model
                    .cycles(&mapping, registers, &traffic)
                    .map(|it| (mapping, it * doubt(&mapping))),
            );
        }
    }
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    // The best mapping with a work-item to a thread is the one to fall back on, so it comes early.
    let is_modest = |plan: ThreadPlan| {
        plan.items == [1; 3] && plan.rounds == 1 && plan.block.iter().product::<u32>() >= warp
    };
    let modest = all.iter().position(|(it, _)| {
        it.unroll == unrolls[1.min(unrolls.len() - 1)] && it.plan.is_some_and(is_modest)
    });
    if let Some(index) = modest {
        all[index].1 = all[0].1;
        all[1.min(index)..=index].rotate_right(1);
    }
    all.truncate(MOST_COMPARED);
    if !hardware.can_be_lavish {
        return all;
    }
    let lavish = all.iter().map(|&(mapping, cycles)| {
        let plan = mapping.plan.expect("each has a plan");
        let threads = model.items / f64::from(plan.items.iter().product::<u32>() * plan.rounds);
        (Mapping { is_lavish: true, ..mapping }, cycles * if threads <= 512.0 { 0.9 } else { 1.05 })
    });
    all.extend(lavish.collect::<Vec<_>>());
    all
}

/// The most registers that the values of so many work-items take at once.
fn registers(function: &Function, items: [u32; 3]) -> u32 {
    let uniformity = Uniformity::of_work_items(function, 0);
    let size = |value| {
        let data = &function[value];
        let axes = (0..3).filter(|axis| uniformity.axes(value) >> axis & 1 == 1);
        match data.ty {
            // Neighbours share addresses, and tests have registers of their own.
            ty if ty.is_ptr() || ty.is_bool() => u32::from(uniformity.varies(value)),
            ty => ty.bytes(64).div_ceil(4) * axes.map(|axis| items[axis]).product::<u32>(),
        }
    };
    most_live(function, &Cfg::of(function).order, &use_counts(function), size, |_| true).registers
}

/// The plans that cover all or most of a launch, of those that `suit` the kernel.
fn plans(
    launch: &Launch,
    observes_groups: bool,
    hardware: &Hardware,
    suit: impl Fn(&ThreadPlan) -> bool,
) -> Vec<ThreadPlan> {
    let powers = |most: u32| (0..=most.ilog2()).map(|power| 1 << power);
    let shapes = |[x, y, z]: [u32; 3]| {
        powers(x).flat_map(move |x| powers(y).flat_map(move |y| powers(z).map(move |z| [x, y, z])))
    };
    let within = |most: [u32; 3]| {
        [0, 1, 2].map(|axis| launch.global_size[axis].clamp(1, most[axis].into()) as u32)
    };
    let size = |shape: &[u32; 3]| shape.iter().product::<u32>();
    let local = launch.local_size.map(|size| size as u32);
    let warp = hardware.tuning.warp_size;
    let mut plans = Vec::new();
    for items in shapes(within([16, 8, 4])).filter(|items| size(items) <= MOST_ITEMS) {
        let blocks: Vec<_> = if observes_groups {
            let block = [0, 1, 2].map(|axis| local[axis] / items[axis]);
            let divides = (0..3).all(|axis| block[axis] * items[axis] == local[axis]);
            (divides && size(&block) >= warp.min(size(&local)))
                .then_some(block)
                .into_iter()
                .collect()
        } else {
            let is_flat = launch.global_size[1] < 16;
            let most = within(if is_flat { [1024, 1, 1] } else { [128, 32, 1] });
            let is_usual = |block: &[u32; 3]| match size(block) {
                4..64 => size(&items) == 1 || size(block) == warp,
                threads => threads >= 4 && (is_flat || threads <= 256),
            };
            shapes(most).filter(is_usual).filter(|block| block[0] >= 4.min(most[0])).collect()
        };
        for block in blocks {
            let spreads = [false, true].into_iter().take(if items[0] > 1 { 2 } else { 1 });
            for spread in spreads.filter(|&spread| !spread || items[1..] == [1, 1]) {
                plans.extend([1, 4, 16].map(|rounds| ThreadPlan { block, items, spread, rounds }));
            }
        }
    }
    let covers = |plan: &ThreadPlan| {
        let share = |covered: [u64; 3], axis: usize| {
            (covered[axis] * launch.local_size[axis]) as f64 / launch.global_size[axis] as f64
        };
        grids::planned(launch, plan, hardware)
            .is_some_and(|it| (0..3).all(|axis| share(it.covered, axis) > 0.9))
    };
    plans.retain(|plan| {
        size(&plan.block) <= hardware.warps.max_group_size && suit(plan) && covers(plan)
    });
    plans
}
