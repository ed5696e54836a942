//! From one work-item's code to a gang's: the steps, in order.

use std::fmt;

use manylane_analysis::{Provenance, source_of};
use manylane_ir::passes::{Runner, timed};
use manylane_ir::{Builder, Function, LaunchFacts, Module, Op, Query, Type, Value};
use manylane_opt as opt;
use manylane_target::{CpuTuning, Target};
use serde::{Deserialize, Serialize};

use crate::added::Added;
use crate::analysis::{Divergence, Order, Rules, View};
use crate::{Cause, Remark, RemarkKind, Tactics, linearize, prepare, widen};

/// The work-items that run as one stream of code. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gang {
    /// Neighbours that share vectors, which may be several registers long.
    pub lanes: u16,
    /// How many such sets of lanes there are. Their instructions are interleaved to hide latency.
    pub rows: u16,
}

impl Gang {
    /// The largest gang that a strategy may name.
    pub const MOST_ITEMS: u32 = 1024;
    pub fn items(self) -> u32 {
        u32::from(self.lanes) * u32::from(self.rows)
    }
}

impl fmt::Display for Gang {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.rows {
            1 => write!(f, "{} lanes", self.lanes),
            rows => write!(f, "{} lanes by {rows} rows", self.lanes),
        }
    }
}

/// What every step may need to know.
pub struct Setting<'a> {
    pub module: &'a Module,
    pub target: &'a Target,
    pub tuning: CpuTuning,
    pub facts: &'a LaunchFacts,
    pub added: Added,
    pub sub_group_size: u16,
}

impl<'a> Setting<'a> {
    pub fn new(module: &'a Module, target: &'a Target, facts: &'a LaunchFacts) -> Setting<'a> {
        let tuning = target.cpu_tuning();
        let sub_group_size = target.sub_group_size() as u16;
        Setting { module, target, tuning, facts, added: Added::default(), sub_group_size }
    }

    /// The same setting, with the size of sub-group that a kernel requires.
    pub fn for_kernel(self, kernel: Option<&manylane_ir::Kernel>) -> Setting<'a> {
        let required = kernel.and_then(|kernel| kernel.required_sub_group_size);
        Setting { sub_group_size: required.map_or(self.sub_group_size, |size| size as u16), ..self }
    }

    /// Runs a step that changes a function, under its name in traces.
    pub fn step<T>(
        &self,
        name: &str,
        function: &mut Function,
        step: impl FnOnce(&mut Function) -> T,
    ) -> T {
        Runner::within(&function.name.clone(), self).run(name, function, step)
    }

    pub fn context(&self) -> opt::Context<'a> {
        opt::Context::new(self.module.address_bits, self.facts)
    }

    pub fn clean_up(&self, function: &mut Function) {
        self.step("clean up", function, |it| opt::clean_up(it, &self.context()));
    }

    pub fn promote_slots(&self, function: &mut Function) {
        self.step("promote slots", function, |it| opt::promote_slots(it, &self.context()));
        self.clean_up(function);
    }

    /// Leaves only scalars, but for what calls and parameters need.
    pub fn split_vectors(&self, function: &mut Function) {
        let context = &self.context();
        self.step("split vectors", function, |it| opt::split_vectors(it, context));
        self.promote_slots(function);
        // Components have ranges of their own.
        let folded = self.step("fold ranges", function, |it| opt::fold_ranges(it, context));
        let narrowed =
            self.step("narrow integers", function, |it| opt::narrow_integers(it, context, 8));
        if folded || narrowed {
            self.clean_up(function);
        }
    }

    pub fn simplify_addresses(&self, function: &mut Function) {
        self.step("simplify addresses", function, |it| prepare::simplify_addresses(it, self));
        self.clean_up(function);
    }

    pub fn normalize(&self, function: &mut Function) {
        self.step("normalize", function, prepare::normalize);
    }

    /// The 32-bit lanes of a register.
    pub fn native_lanes(&self) -> u16 {
        (self.target.vector_bytes() / 4) as u16
    }

    /// Tidies a function after the code of gangs has been inlined into it.
    pub fn finish(&self, function: &mut Function) {
        self.promote_slots(function);
        self.step("hoist invariants", function, opt::hoist_invariants);
        self.clean_up(function);
    }

    /// Appends what `callee` does with `args`.
    pub fn append(&self, b: &mut Builder, callee: &Function, args: &[Value]) -> Value {
        let result;
        (b.block, result) = opt::append_body(b.function, b.block, callee, args, &self.context());
        result
    }

    /// Appends a query that has a dimension, as an integer of type `ty`.
    pub fn ask(&self, b: &mut Builder, query: Query, dimension: u8, ty: Type) -> Value {
        let mut folder = opt::Folder::new(b.function, &self.context());
        folder.block = b.block;
        let answer = folder.emit(Op::Query(query, dimension), self.module.size_type(), &[]);
        folder.resize(answer, ty, false)
    }

    pub fn rules<'o>(&self, gang: Gang, view: View, provenance: &'o Provenance) -> Rules<'o> {
        Rules { gang, view, provenance, address_bits: self.module.address_bits, speculative: false }
    }

    /// Normalizes a function, and finds the shapes that most gangs have.
    pub fn likely_shapes(
        &self,
        function: &mut Function,
        gang: Gang,
        view: View,
    ) -> (Order, Divergence) {
        self.normalize(function);
        let order = Order::new(function);
        let provenance = Provenance::new(function);
        let rules = Rules { speculative: true, ..self.rules(gang, view, &provenance) };
        let divergence = Divergence::new(function, &order, rules);
        (order, divergence)
    }

    /// Like [`Setting::vectorize`], with those of `tactics` that reshape one gang's control flow.
    pub fn vectorize_with(
        &self,
        mut function: Function,
        gang: Gang,
        tactics: Tactics,
    ) -> (Function, Vec<Remark>) {
        let mut remarks = Vec::new();
        if tactics.contains(Tactics::SYNCED) {
            let (order, divergence) = self.likely_shapes(&mut function, gang, View::Gang);
            let counters = prepare::counters_to_share(&function, &order, &divergence);
            remarks = self.step("share counters", &mut function, |it| {
                prepare::share_counters(it, &order, &counters)
            });
        }
        if tactics.contains(Tactics::PACKED) {
            let (order, divergence) = self.likely_shapes(&mut function, gang, View::Gang);
            self.step("pack arms", &mut function, |it| {
                prepare::pack_arms(it, &order, &divergence, gang, self)
            });
        }
        let (wide, more) = self.vectorize(function, gang);
        remarks.extend(more);
        (wide, remarks)
    }

    /// Vectorizes a function whose parameters are uniform, and whose work-items differ by
    /// [`Query::Lane`] alone.
    pub fn vectorize(&self, mut function: Function, gang: Gang) -> (Function, Vec<Remark>) {
        self.normalize(&mut function);
        let order = Order::new(&function);
        let provenance = Provenance::new(&function);
        let rules = self.rules(gang, View::Gang, &provenance);
        let divergence = Divergence::new(&function, &order, rules);
        let mut remarks = divergence_remarks(&function, &order, &divergence);
        if gang.lanes > 1 {
            let likely = Divergence::new(&function, &order, Rules { speculative: true, ..rules });
            self.step("coalesce accesses", &mut function, |it| {
                prepare::coalesce_accesses(it, &order, &likely, &provenance)
            });
            self.step("prefetch", &mut function, |it| {
                prepare::prefetch_long_strides(it, &order, &divergence)
            });
        }
        let masks = self
            .step("linearize", &mut function, |it| linearize::linearize(it, &order, &divergence));

        let provenance = Provenance::new(&function);
        let rules = self.rules(gang, View::Gang, &provenance);
        let widen = || widen::widen(&function, &masks, rules, self);
        let (wide, memory_remarks) = timed(&function.name, "widen", widen);
        Runner::within(&function.name, self).inspect("widen", &wide);
        remarks.extend(memory_remarks);
        (wide, remarks)
    }
}

fn divergence_remarks(function: &Function, order: &Order, divergence: &Divergence) -> Vec<Remark> {
    let divergent = order.blocks.iter().filter(|&&block| {
        let is_rare = |block| order.is_cold(block);
        divergence.branch_diverges(function, block) && !function.successors(block).any(is_rare)
    });
    let remark = |&block: &manylane_ir::Block| {
        let condition = function[block].terminator.operand()?;
        let cause = cause_of(function, divergence, condition);
        let leaves = |id| function.successors(block).any(|next| !order.loops.contains(id, next));
        let kind = match order.loops.innermost(block).is_some_and(leaves) {
            true => RemarkKind::DivergentLoop(cause),
            false => RemarkKind::DivergentBranch(cause),
        };
        Some(Remark { span: function[block].span, kind })
    };
    divergent.filter_map(remark).collect()
}

fn cause_of(function: &Function, divergence: &Divergence, value: Value) -> Cause {
    let source = source_of(function, value, |value| !divergence.shape(value).is_uniform());
    match function[source].op {
        Op::Param | Op::Query(..) if divergence.shape(source).lanes.stride().is_some() => Cause::Id,
        _ => Cause::of(function, source),
    }
}
