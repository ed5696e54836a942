//! Random schedules. Directives are tried at random, and those that are refused are left out.

use fastrand::Rng;
use manylane_pipeline::*;
use manylane_target::Features;

/// The reasons for which a level may be refused. Since refused levels are left out, a legal one that
/// was refused for some other reason would otherwise go unnoticed.
const GOOD_REASONS: [&str; 9] = [
    "which is a race",
    "is stored inside the loop that computes it",
    "uses it outside that loop",
    "has no loop over",
    "is computed inline",
    "is not part of the pipeline",
    "cannot be computed with",
    "`async_`",
    "cannot be memoized",
];

fn is_legal(output: &Func, machine: &Machine) -> bool {
    let program = Program::new(std::slice::from_ref(output)).expect("the output is defined");
    if machine.gpu.is_some() {
        // Only lowering a kernel shows whether its storage fits.
        let programs = [program.without_assumptions(), program];
        return programs.iter().all(|it| it.lower("entry", &Facts::default(), machine).is_ok());
    }
    let Err(error) = program.check(machine) else { return true };
    assert!(GOOD_REASONS.iter().any(|it| error.to_string().contains(it)), "refused: {error}");
    false
}

/// Schedules `funcs`, of which the last is the output.
pub fn randomize(rng: &mut Rng, funcs: &[Func], machine: &Machine) {
    let is_legal = || is_legal(&funcs[funcs.len() - 1], machine);
    // The loops that producers may be placed in.
    let mut levels: Vec<LoopLevel> = Vec::new();
    for (at, func) in funcs.iter().enumerate().rev() {
        if at + 1 < funcs.len() && rng.u8(..4) < if at == 0 { 3 } else { 1 } {
            continue;
        }
        let place = |directive| func.apply(directive).map(drop).expect("any level can be named");
        let mut candidates = levels.clone();
        rng.shuffle(&mut candidates);
        let tries = candidates.iter().take(rng.usize(..6)).chain([&LoopLevel::Root]);
        let computed = tries.into_iter().find(|&level| {
            place(Directive::ComputeAt(level.clone()));
            is_legal()
        });
        let computed_at_root =
            *computed.expect("computing at root is always legal") == LoopLevel::Root;
        let stored =
            candidates.iter().chain([&LoopLevel::Root]).skip(rng.usize(..8)).any(|level| {
                place(Directive::StoreAt(level.clone()));
                is_legal()
            });
        if !stored {
            place(Directive::StoreAt(LoopLevel::Inline));
        }
        let mut args = func.args();
        if rng.u8(..6) == 0 {
            rng.shuffle(&mut args);
            func.reorder_storage(args).expect("these are its variables");
        }
        if machine.gpu.is_some() && rng.u8(..4) == 0 {
            func.align_storage(func.args()[0], rng.i32(1..40)).expect("that is its variable");
        }
        let pure = func.args();
        let is_inner = !computed_at_root;
        let mut loops = match machine.gpu {
            Some(_) if rng.u8(..4) > 0 => shape_for_gpu(rng, func, pure, is_inner, &is_legal),
            _ => shape_loops(rng, func, pure, &funcs[..at]),
        };
        for update in 0..func.update_count() {
            let stage = func.update(update);
            let mut vars = func.rvars(update);
            if !func.types()[0].is_float() && !vars.is_empty() && rng.u8(..3) == 0 {
                let split = vars[rng.usize(..vars.len())];
                let kept = Var::fresh();
                if rng.bool() {
                    stage
                        .split(split, split, Var::fresh(), rng.i32(2..4))
                        .expect("any loop can be split");
                }
                if let Ok(partial) = stage.rfactor(&[(split, kept)]) {
                    partial.compute_root().expect("any level can be named");
                    shape_loops(
                        rng,
                        &partial.update(0),
                        [partial.rvars(0), partial.args()].concat(),
                        &[],
                    );
                    continue;
                }
            }
            // Floats would round differently.
            let is_exact = !func.types()[0].is_float();
            if machine.gpu.is_some()
                && !vars.is_empty()
                && rng.bool()
                && is_exact
                && stage.atomic().is_ok()
            {
                loops.extend(shape_for_gpu(rng, &stage, vars, is_inner, &is_legal));
                continue;
            }
            if is_on_cpu(machine) && is_exact && rng.u8(..3) == 0 {
                let _ = stage.atomic();
            }
            vars.extend(func.args());
            loops.extend(shape_loops(rng, &stage, vars, &funcs[..at]));
        }
        levels.extend(loops.into_iter().map(|var| LoopLevel::at(func, var)));
    }
    if is_on_cpu(machine) {
        share_work(rng, funcs, machine);
    }
}

/// Computes all but the first and last of `funcs` at one level and with the same loops, which is
/// where they can be fused or run beside one another.
pub fn randomize_alike(rng: &mut Rng, funcs: &[Func], machine: &Machine) {
    let [input, siblings @ .., output] = funcs else { return };
    let loops = shape_loops(rng, output, output.args(), &[]);
    let level = match rng
        .choice(loops)
        .filter(|&var| output.pure().loops().is_ok_and(|it| it.contains(&var)))
    {
        Some(var) if rng.u8(..3) > 0 => LoopLevel::at(output, var),
        _ => LoopLevel::Root,
    };
    let splits: Vec<(Var, Var, i32, u8)> = output
        .args()
        .into_iter()
        .map(|var| (var, Var::fresh(), rng.i32(2..6), rng.u8(..8)))
        .collect();
    let attempt = |func: &Func, directive| {
        let before = func.schedule();
        if func.apply(directive).is_ok() && !is_legal(output, machine) {
            before.restore();
        }
    };
    for func in siblings {
        func.apply(Directive::ComputeAt(level.clone())).expect("any level can be named");
        for stage in (0..func.update_count()).map(|at| func.update(at)).chain([func.pure()]) {
            for &(var, inner, factor, choice) in splits.iter().filter(|it| it.3 < 4) {
                // An update may lack the loop.
                let _ = stage.split(var, var, inner, factor).and_then(|stage| match choice {
                    0 => stage.vectorize(inner),
                    1 => stage.unroll(inner),
                    2 => stage.parallel(var),
                    _ => Ok(stage),
                });
            }
        }
    }
    for func in siblings.iter().filter(|_| rng.u8(..3) == 0) {
        attempt(func, Directive::StoreAt(LoopLevel::Root));
    }
    for func in siblings.iter().filter(|_| rng.u8(..3) == 0).collect::<Vec<_>>() {
        let copy = input.in_(std::slice::from_ref(func)).expect("it is defined");
        let var = rng.choice(func.args()).expect("it has a dimension");
        attempt(&copy, Directive::ComputeAt(LoopLevel::at(func, var)));
    }
    (0..2).for_each(|_| share_work(rng, &funcs[1..], machine));
}

fn is_on_cpu(machine: &Machine) -> bool {
    machine.gpu.is_none() && !machine.target.is_dsp() && !machine.target.has(Features::HVX)
}

/// Tries `compute_with`, `async_`, `memoize` and `bound_extent`.
fn share_work(rng: &mut Rng, funcs: &[Func], machine: &Machine) {
    let output = &funcs[funcs.len() - 1];
    for _ in 0..6 {
        let [func, other] = [(); 2].map(|()| &funcs[rng.usize(..funcs.len())]);
        let [stage, beside] = [func, other].map(|it| match rng.usize(..=it.update_count()) {
            0 => it.pure(),
            number => it.update(number - 1),
        });
        let loops = beside.loops().expect("it is defined");
        let var = rng.choice(&loops).copied().unwrap_or(Var::OUTERMOST);
        use LoopAlignStrategy::{AlignEnd, AlignStart, NoAlign};
        let align = |&var: &Var| (var, [NoAlign, AlignStart, AlignEnd][rng.usize(..3)]);
        let alignments: Vec<_> = loops.iter().map(align).collect();
        let before = func.schedule();
        match rng.u8(..8) {
            0..4 => stage.compute_with_aligned(&beside, var, &alignments).map(drop),
            4 | 5 => func.async_().map(drop),
            6 => func.memoize().map(drop),
            _ => func.bound_extent(func.args()[0], 1 << 20).map(drop),
        }
        .expect("only the whole schedule can be refused");
        if !is_legal(output, machine) {
            before.restore();
        }
    }
}

/// Returns the names of the loops, among which may be some that the stage does not have.
fn shape_loops(
    rng: &mut Rng,
    stage: &impl Schedule,
    mut loops: Vec<Var>,
    producers: &[Func],
) -> Vec<Var> {
    let mut unrolled = 0;
    for _ in 0..rng.u8(..5) {
        let [var, other] = [(); 2].map(|()| loops[rng.usize(..loops.len())]);
        let tail = rng.choice([
            TailStrategy::Auto,
            TailStrategy::Auto,
            TailStrategy::GuardWithIf,
            TailStrategy::ShiftInwards,
        ]);
        let choice = rng.u8(..12);
        let inner = Var::fresh();
        let tail = tail.unwrap_or_default();
        let factor = match choice {
            0..4 => rng.choice([2, 3, 4, 8, 16]).unwrap_or(4),
            _ => rng.i32(1..6),
        };
        // A refusal leaves the schedule as it was.
        let _ = match choice {
            0..8 => stage.split_with(var, var, inner, factor, tail).and_then(|stage| {
                loops.push(inner);
                unrolled += i32::from(choice == 4);
                match choice {
                    0..4 => stage.vectorize(inner),
                    4 if unrolled < 3 => stage.unroll(inner),
                    5 => stage.parallel(var),
                    _ => Ok(stage),
                }
            }),
            8 => stage
                .fuse(var, other, var)
                .and_then(|stage| stage.apply(Directive::Run(var, LoopKind::Serial))),
            9 if !producers.is_empty() => {
                stage.prefetch(&producers[rng.usize(..producers.len())], var, var, 2)
            }
            _ => stage.reorder([var, other]),
        };
    }
    loops
}

/// Tiles of blocks and threads; or, within another function's loops, perhaps threads alone.
fn shape_for_gpu(
    rng: &mut Rng,
    func: &impl Schedule,
    mut loops: Vec<Var>,
    is_inner: bool,
    is_legal: &dyn Fn() -> bool,
) -> Vec<Var> {
    let tiled = loops[..rng.usize(1..=loops.len())].to_vec();
    let run = |vars: &[Var], kind| {
        vars.iter().for_each(|&var| drop(func.apply(Directive::Run(var, kind))))
    };
    if rng.bool() {
        let lane = Var::fresh();
        let lanes = 2 << rng.u8(..3);
        func.split(loops[0], loops[0], lane, lanes).expect("any loop can be split");
        run(&[lane], if rng.bool() { LoopKind::Unrolled } else { LoopKind::Vectorized });
    }
    if is_inner {
        run(&tiled, LoopKind::GpuThreads);
    } else {
        let inner: Vec<Var> = tiled.iter().map(|_| Var::fresh()).collect();
        for (&var, &inner) in tiled.iter().zip(&inner) {
            func.split(var, var, inner, rng.choice([1, 3, 4, 20]).unwrap_or(4))
                .expect("any loop can be split");
        }
        func.reorder([&inner[..], &tiled].concat())
            .and_then(|it| it.gpu_blocks(tiled.clone()))
            .expect("these are its loops");
        run(&inner, LoopKind::GpuThreads);
        loops.extend(inner);
    }
    if !is_legal() {
        run(&loops, LoopKind::Serial);
    }
    loops
}
