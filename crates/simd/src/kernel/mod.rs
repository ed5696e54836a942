//! From a kernel, which describes one work-item, to a function that runs a tile of them.

mod active_width;
mod collective;
mod entry;
mod extra_barriers;
mod extract;
mod gang_loops;
mod groups;
mod ids;
mod images;
mod inductions;
mod inner_loops;
mod outline;
mod plan;
mod privatize;
mod refill;
mod regions;
mod rematerialize;
mod scratch;
mod turns;

use manylane_analysis::{Provenance, Waiting, callees_synchronize};
use manylane_ir::passes::Runner;
use manylane_ir::{
    AddressSpace, Builder, FuncId, Function, Kernel, LaunchFacts, Module, Type, Value,
};
use manylane_target::Target;

use crate::gang::Setting;
use crate::{
    Error, Options, Proposal, Remark, RemarkKind, Strategy, Tactics, Vectorized, prepare, remarks,
};
use gang_loops::GangLoops;
use plan::Domain;
pub use plan::suits_lanes;
use privatize::{PrivateCopy, can_privatize, privatize};
use scratch::Scratch;
pub use turns::settle_sub_group_size;

/// What copying large buffers is taken to do to a kernel's time. It may as well halve it as double it,
/// so it is never the first choice.
const COPYING: f32 = 1.01;

/// A kernel after the steps that all strategies share.
struct Prepared {
    function: Function,
    interface: Kernel,
    image_fields: Vec<u32>,
    remarks: Vec<Remark>,
    scratch: Scratch,
    copies: Vec<PrivateCopy>,
}

impl Prepared {
    fn new(mut function: Function, tactics: Tactics, setting: &Setting) -> Prepared {
        let interface = function.kernel.take().expect("the function is a kernel");
        let image_fields = setting
            .step("take image fields", &mut function, |it| images::take_fields(it, &interface));
        setting.step("single-item groups", &mut function, |it| {
            ids::simplify_single_item_groups(it, setting)
        });
        let remarks = unknown_pointers(&function);
        if setting.module.address_bits == 64
            && setting.step("compare offsets", &mut function, prepare::compare_offsets)
        {
            setting.clean_up(&mut function);
        }
        let mut scratch = Scratch::default();
        let copies = setting.step("privatize", &mut function, |it| {
            privatize(it, &mut scratch, tactics.contains(Tactics::COPIED), setting)
        });
        Prepared { function, interface, image_fields, remarks, scratch, copies }
    }
}

/// A copy of a kernel, and what it may wait for.
fn take_kernel(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
) -> Result<(Function, Waiting), Error> {
    let needs_turns = turns::relies_on_progress(&module.functions[kernel]);
    if needs_turns && callees_synchronize(module, kernel) {
        let everything = manylane_opt::Options { inline_all: true, ..Default::default() };
        manylane_opt::inline(module, facts, &everything).map_err(Error::Inlining)?;
    }
    let mut function = module.functions[kernel].clone();
    if needs_turns && turns::take_turns(&mut function) {
        let context = &manylane_opt::Context::new(module.address_bits, facts);
        manylane_opt::promote_slots(&mut function, context);
        manylane_opt::clean_up(&mut function, context);
    }
    // The module's copy serves only this question, which is answered loop by loop.
    manylane_opt::make_reducible(&mut module.functions[kernel]);
    Ok((function, Waiting::of(module, kernel)))
}

/// The strategies for [`vectorize_kernel`] that are worth a trial, the likeliest first.
pub fn propose_strategies(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
    target: &Target,
) -> Result<Vec<Proposal>, Error> {
    let (function, waiting) = take_kernel(module, kernel, facts)?;
    let setting = Setting::new(module, target, facts).for_kernel(function.kernel.as_ref());
    let may_copy = can_privatize(&function, &setting);
    let function = Prepared::new(function, Tactics::empty(), &setting).function;
    let mut proposals =
        plan::propose(function, &setting, matches!(waiting, Waiting::ForAnyone(_)))?;
    if may_copy {
        // Only the clock knows how many updates there are to an element.
        let copied = |&Proposal { strategy, time, instructions }: &Proposal| {
            let strategy = Strategy { tactics: strategy.tactics | Tactics::COPIED, ..strategy };
            Proposal { strategy, time: time * COPYING, instructions }
        };
        proposals.extend(proposals.iter().map(copied).collect::<Vec<_>>());
        proposals.sort_by(|a, b| a.time.total_cmp(&b.time));
    }
    Ok(proposals)
}

/// Replaces a kernel by an [`abi::KernelEntry`](manylane_ir::abi::KernelEntry) of the same name.
///
/// `Print`, `Image` and program variables must have been lowered. No other function may hold a
/// query, a barrier, a collective, `PointsInto` or a local variable.
pub fn vectorize_kernel(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
    target: &Target,
    options: &Options,
) -> Result<Vectorized, Error> {
    let (function, waiting) = take_kernel(module, kernel, facts)?;
    let setting = Setting::new(module, target, facts).for_kernel(function.kernel.as_ref());
    let Prepared { function, interface, image_fields, mut remarks, mut scratch, copies } =
        Prepared::new(
            function,
            options.strategy.map_or(Tactics::empty(), |it| it.tactics),
            &setting,
        );
    let (mut function, plan) =
        plan::choose(function, &setting, options, matches!(waiting, Waiting::ForAnyone(_)))?;
    setting.step("prove alignment", &mut function, |it| prepare::prove_alignment(it, &setting));

    setting.step("replicate slots", &mut function, |it| {
        prepare::replicate_with_callees(it, plan.private_copies(&setting), plan.gang, &setting)
    })?;
    setting.step("move to scratch", &mut function, |it| scratch.take_memory_of(it, module));
    setting.clean_up(&mut function);
    let regions = match plan.domain {
        Domain::Grid => None,
        _ => Some(setting.step("cut at barriers", &mut function, |it| {
            regions::cut(it, &mut scratch, &setting)
        })?),
    };

    let mut body = function.with_same_params(Type::VOID);
    body.name.push_str(".tile");
    let shared = body.params().to_vec();
    let launch = entry::add_launch_params(&mut body);
    let mut b = Builder::new(&mut body, Function::ENTRY);
    let mut loops = GangLoops { plan: &plan, setting: &setting, remarks: Vec::new() };
    let bounds = entry::tile_bounds(&mut b, launch, plan.index, &setting);
    copies.iter().for_each(|copy| copy.begin(&mut b, &shared));
    let group_ids: Option<[Value; 3]> = match regions {
        Some(regions) => Some(groups::run(&mut b, &mut loops, regions, &shared, bounds)),
        None => {
            loops.run(&mut b, function, &shared, bounds, false);
            None
        }
    };
    copies.iter().for_each(|copy| copy.end(&mut b, &shared));
    b.ret(None);
    remarks.extend(loops.remarks);
    if plan.gang.lanes > 1 && plan.pressure.registers > target.vector_registers() {
        remarks.push(Remark {
            span: plan.pressure.peak,
            kind: RemarkKind::Spills(plan.pressure.registers),
        });
    }
    if let (Waiting::ForAnyone(span), 1) = (waiting, plan.gang.items()) {
        remarks.push(Remark { span, kind: RemarkKind::MayWait });
    }
    setting.added.append_to(module);
    let setting = Setting::new(module, target, facts).for_kernel(Some(&interface));
    Runner::within(&body.name, setting.module).inspect("build loops", &body);
    setting.step("answer queries", &mut body, |it| {
        entry::answer_queries(it, launch, group_ids, &setting)
    });
    setting.finish(&mut body);

    let layout = scratch.layout()?;
    let body = module.functions.push(body);
    module.functions[kernel] =
        entry::build(module, kernel, body, &interface, &image_fields, &layout);
    Ok(Vectorized {
        entry: kernel,
        granule: plan.granule(),
        scratch_bytes: layout.bytes,
        strategy: Strategy { gang: plan.gang, tactics: plan.tactics },
        waits: waiting != Waiting::Never,
        remarks: remarks::tidy(remarks),
    })
}

fn unknown_pointers(kernel: &Function) -> Vec<Remark> {
    let is_global = |&root: &Value| kernel.ty(root).space() == Some(AddressSpace::Global);
    let remark = |root: Value| Remark { span: kernel[root].span, kind: RemarkKind::UnknownPointer };
    Provenance::new(kernel).unknown_roots().filter(is_global).map(remark).collect()
}
