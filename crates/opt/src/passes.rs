//! The order of the passes.

use manylane_ir::passes::Runner;
use manylane_ir::{EntityRef, EntitySet, FuncId, Function, LaunchFacts, Module, Op, Value};

use crate::calls::take_function;
use crate::extract::prune;
use crate::second_names::{detach_strays, doubt_distinct_buffers};
use crate::slots::drop_unused_slots;
use crate::*;

/// The deepest nest of loops that is unrolled.
const MAX_UNROLL_DEPTH: usize = 8;

/// What differs between targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether lanes of 8 and 16 bits are faster than wider ones, as they are in vector registers.
    pub narrow: bool,
    /// See [`Context::slow_division`].
    pub slow_division: bool,
    /// See [`Context::scalar_floats`].
    pub scalar_floats: bool,
    /// Leave no call to a function that has a body.
    pub inline_all: bool,
    /// A large function is inlined if its copies beyond the first add no more instructions than this.
    pub growth: usize,
    /// Unroll tree reductions and scans, barriers and all. They run faster, but compile slower.
    pub unroll_trees: bool,
    /// Leave each `Op::Image`, for a target whose images have no descriptor.
    pub opaque_images: bool,
    /// Whether an atomic addition of floats gives what a plain one does, denormals included.
    pub exact_float_atomics: bool,
    /// Whether the target has instructions for [`Op::PackedSum`](manylane_ir::Op::PackedSum).
    pub packed_sums: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            narrow: true,
            slow_division: false,
            scalar_floats: false,
            inline_all: false,
            opaque_images: false,
            exact_float_atomics: false,
            packed_sums: false,
            growth: 4000,
            unroll_trees: false,
        }
    }
}

/// Why a module cannot be optimized.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("'{function}' calls itself, and recursion is not supported")]
    Recursion { function: String },
    #[error(
        "inlining into '{function}' passes the limit of {MAX_INLINED_INSTRUCTIONS} instructions"
    )]
    TooLarge { function: String },
    #[error("the loops of '{function}' nest more than {MAX_LOOP_DEPTH} deep")]
    TooDeep { function: String },
}

/// Optimizes a module for the launches of `kernel` that `facts` describe, or with no kernel, for any
/// use of its kernels and exported functions. Images are lowered to their descriptors.
///
/// What is no longer needed is dropped, so numbers change, except that of `kernel`.
pub fn optimize(
    module: &mut Module,
    kernel: Option<FuncId>,
    facts: &LaunchFacts,
    options: &Options,
) -> Result<(), Error> {
    let is_root = |&(id, function): &(FuncId, &Function)| match kernel {
        Some(kernel) => id <= kernel,
        None => !function.imported && (function.exported || function.kernel.is_some()),
    };
    let roots: Vec<FuncId> = module.functions.iter().filter(is_root).map(|(id, _)| id).collect();
    let first = || (0..roots.len()).map(FuncId::new);
    let name = kernel.map_or("module", |kernel| &module.functions[kernel].name).to_owned();
    let runner = Runner::new(&name);
    runner.run("prune", module, |module| prune(module, roots.iter().copied()));
    if let Some(kernel) = kernel {
        runner.run("specialize", module, |module| specialize(module, kernel, facts));
    }
    runner.try_run("inline", module, |module| inline(module, facts, options))?;
    runner.run("prune", module, |module| prune(module, first()));
    let mut vector_bodies = EntitySet::new();
    for function in module.functions.values().filter(|it| kernel.is_none() && !it.imported) {
        vector_bodies.extend(function.instructions().filter_map(|inst| match function[inst].op {
            Op::CallLanes { callee, .. } => Some(callee),
            _ => None,
        }));
    }
    for id in module.functions.keys() {
        if !module.functions[id].imported {
            let mut function = take_function(module, id);
            let lane = vector_bodies.contains(id).then(|| function.params()[0]);
            let packed_sums = options.packed_sums && (kernel.is_some() || lane.is_some());
            let options = &Options { packed_sums, ..*options };
            optimize_function(&mut function, module, facts, options, lane);
            module.functions[id] = function;
        }
    }
    runner.run("prune", module, |module| prune(module, first()));
    Ok(())
}

/// The last passes for a processor that runs the code as it stands, after the vectorizer.
pub fn finish_for_cpu(module: &mut Module) {
    let facts = LaunchFacts::default();
    let context = &Context::new(module.address_bits, &facts);
    for id in module.functions.keys() {
        if module.functions[id].imported {
            continue;
        }
        let mut function = take_function(module, id);
        let name = function.name.clone();
        let runner = Runner::within(&name, module);
        if runner.run("sink reductions", &mut function, sink_reductions) {
            runner.run("clean up", &mut function, |it| clean_up(it, context));
        }
        module.functions[id] = function;
    }
}

/// Runs every pass that works within one function, which should be clean.
fn optimize_function(
    function: &mut Function,
    module: &Module,
    facts: &LaunchFacts,
    options: &Options,
    lane: Option<Value>,
) {
    let context = &Context {
        slow_division: options.slow_division,
        scalar_floats: options.scalar_floats,
        ..Context::new(module.address_bits, facts).with_globals(&module.globals)
    };
    let name = function.name.clone();
    let runner = Runner::within(&name, module);
    // Runs a pass under its own name.
    macro_rules! run {
        ($pass:ident($($argument:expr),*)) => {{
            let name = stringify!($pass).replace('_', " ");
            runner.run(&name, function, |it| $pass(it, $($argument),*))
        }};
    }
    // Runs passes, and cleans up if any of them did something.
    macro_rules! step {
        ($($pass:ident $arguments:tt),+) => {{
            let changed = $(run!($pass $arguments))|+;
            if changed {
                run!(clean_up(context));
            }
            changed
        }};
    }

    if !options.opaque_images {
        run!(lower_images(context));
    }
    step!(infer_address_spaces(context));
    step!(find_global_ids(context));
    // Unrolling makes indices constant, and promotion then makes more counts constant.
    for _ in 0..MAX_UNROLL_DEPTH {
        if !step!(unroll_loops(context, options)) {
            break;
        }
        if step!(promote_slots(context)) {
            step!(infer_address_spaces(context));
        }
    }
    if step!(select_from_small_arrays(context)) {
        step!(promote_slots(context));
    }
    // Before the first pass that asks whether two accesses overlap.
    step!(detach_strays(context));
    run!(doubt_distinct_buffers(module));
    // The rules for arithmetic must see that `a[i]` and `a[i]` are one value.
    step!(forward_loads(context));
    // What is left in the arms of a branch is then more often pure.
    step!(hoist_common(context));
    step!(merge_stores(context));
    // Selects first: threading would part the paths that they join.
    step!(convert_branches(context));
    if step!(thread_jumps()) {
        step!(convert_branches(context));
    }
    if options.exact_float_atomics {
        step!(replace_exchange_loops());
    }
    step!(rejoin_vectors(context));
    // Before sums are regrouped, while they are still the values that branches tested.
    step!(fold_ranges(context));
    step!(narrow_integers(context, if options.narrow { 8 } else { 32 }));
    // Before regrouping, which would part a sum from the operand that it is compared with.
    if !options.scalar_floats {
        step!(widen_carry_chains(context));
    }
    step!(reassociate(context));
    // After regrouping, which would break up a remainder that addresses share.
    if options.narrow {
        step!(share_divisions(context), divide_small_data(context));
    } else {
        step!(share_divisions(context));
    }
    if step!(forward_loads(context), remove_dead_stores(context)) {
        step!(promote_slots(context), convert_branches(context));
    }
    run!(hoist_invariants());
    // What depends on a hoisted load can follow it.
    if step!(promote_in_loops(context)) {
        step!(forward_loads(context), reassociate(context));
        run!(hoist_invariants());
    }
    run!(clean_up(context));
    // Last, when each byte is loaded once and each sum is in a register.
    if options.packed_sums && step!(pack_sums(context, options, lane)) {
        run!(hoist_invariants());
    }
    run!(drop_unused_slots());
}
