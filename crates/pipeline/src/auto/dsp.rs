//! What automatic schedules do differently on a Hexagon DSP.
//!
//! A function runs there if it is marked `hexagon()`, or if all its consumers do. Stencils are
//! inlined more readily than on a CPU, because unrolled rows and sliding windows share their work.

use manylane_ir::BinaryOp::{Smax, Smin};
use manylane_target::Os;

use super::cost::Survey;
use super::forms::MAX_UNROLLED_WORK;
use crate::Machine;
use crate::language::op::Op;
use crate::lower::graph::{Stage, StageId, callee};
use crate::term::{NodeId, Span, Term};

/// The HVX units of v66. Earlier versions have two.
const THREADS: usize = 4;

/// About how many rows are unrolled.
const USUAL_ROWS: f64 = 4.0;

impl Survey {
    /// Settles where a function runs, once its consumers have been.
    pub fn choose_processor(&mut self, id: NodeId, consumers: &[StageId]) {
        let node = &self.graph.nodes[id];
        let follows = !node.is_output()
            && !consumers.is_empty()
            && consumers.iter().all(|it| self.on_dsp[it.node]);
        self.on_dsp[id] |= follows || node.stages.iter().any(|stage| stage.loops.is_remote);
    }

    /// The machine that runs a function.
    pub fn machine_of(&self, id: NodeId) -> Machine {
        let machine = &self.brief.machine;
        match self.on_dsp[id] && !machine.target.is_dsp() {
            true => Machine::new(machine.target.dsp(Os::Qurt), THREADS),
            false if machine.target.os == Os::Noos => Machine { threads: 1, ..machine.clone() },
            false => machine.clone(),
        }
    }

    /// How many different first coordinates some calls have.
    fn columns(&self, calls: &[Term]) -> f64 {
        let mut columns: Vec<_> =
            calls.iter().filter_map(|&call| self.terms[call].args.first()).collect();
        columns.sort_unstable();
        columns.dedup();
        columns.len().max(1) as f64
    }

    /// How many times a point of a function is computed, if it is inlined at these calls.
    pub fn repeats_on_dsp(&self, id: NodeId, calls: &[Term], sites: f64) -> f64 {
        let columns = self.columns(calls);
        let slides = self.columns(&self.graph.nodes[id].stages[0].calls) == 1.0;
        let rows = 1.0 + (sites / columns - 1.0).max(0.0) / USUAL_ROWS;
        if slides { rows } else { rows * columns }
    }

    /// Whether an update is a stencil that is too long to unroll. It can then slide only if its
    /// vectors are the innermost loop.
    pub fn slides_on_dsp(&self, id: NodeId, at: usize) -> bool {
        let node = &self.graph.nodes[id];
        let stage = &node.stages[at];
        let is_stencil = |&call: &Term| {
            let source = callee(&self.terms, call);
            self.columns(&Vec::from_iter(stage.calls_of(&self.terms, source))) > 2.0
        };
        self.on_dsp[id]
            && at > 0
            && self.reduction_points(id, at) * self.work(stage) > MAX_UNROLLED_WORK as f64
            && stage.calls.iter().any(is_stencil)
    }

    /// Whether a function clamps a coordinate along its rows.
    pub fn has_edges(&self, id: NodeId) -> bool {
        let firsts = self.graph.nodes[id].stages[0]
            .calls
            .iter()
            .filter_map(|&it| self.terms[it].args.first());
        firsts.copied().any(|it| matches!(self.terms.op(it), Some(Op::Binary(Smin | Smax))))
    }

    /// How many rows to unroll of a stage and the reductions in its lanes: they share loads and fill each other's packets, until registers
    /// run out.
    pub fn hvx_rows(&self, stages: &[&Stage]) -> i64 {
        let data = stages.iter().flat_map(|stage| self.data_terms(stage));
        let types: Vec<_> =
            data.map(|term| self.terms[term].ty).filter(|ty| ty.bits() > 1).collect();
        if types.iter().any(|ty| ty.is_float() || ty.bits() > 32) {
            return 1;
        }
        let sizes = || types.iter().map(|ty| ty.bytes());
        let narrowest = sizes().min();
        let widens = sizes().min() != sizes().max();
        let points = |stage: &Stage| -> f64 {
            let length = |(_, Span { first, last })| {
                let span = self.terms.difference(last, first);
                if span.parts.is_empty() { span.constant as f64 + 1.0 } else { f64::INFINITY }
            };
            stage.fixed_roots().map(length).product()
        };
        match stages.iter().map(|stage| self.work(stage) * points(stage)).sum() {
            ..=32.0 if !widens => {
                if narrowest > Some(1) {
                    12
                } else {
                    8
                }
            }
            ..=96.0 => 3 + i64::from(widens),
            ..=200.0 => 2,
            _ => 1,
        }
    }
}
