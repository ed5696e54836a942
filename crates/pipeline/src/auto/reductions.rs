//! Factoring long reductions, where that changes no bit of the result or `atomic` allows it.

use super::cost::{ReductionLoop, Survey, volume};
use super::plan::{Choices, Knob};
use super::{Action, Automatic, Choice, Pin};
use crate::facts::MAX_CHANNELS;
use crate::language::func::FuncData;
use crate::language::rfactor;
use crate::lower::graph::{StageId, callee};
use crate::{Directive, Machine, Result, Var};

const LEAST_POINTS: f64 = 32768.0;

/// A reduction of integers over one long axis is taken as rows of this length.
const ROW: i64 = 1024;

/// The partial results that a search or a sum of floats keeps side by side.
const LANES: i64 = 32;

/// Why an update may be factored.
#[derive(Clone, Copy, PartialEq)]
enum Licence {
    OrderFree,
    /// It is a search, or the user has marked it `atomic`.
    InLanes,
}

fn licence(data: &FuncData, at: usize) -> Option<Licence> {
    let update = &data.definitions[at];
    // A greatest value that starts as NaN would not end as one when all the values are.
    let starts_as_number = at == 1
        && data.definitions[0].values.iter().all(|value| {
            value
                .constant_bits()
                .is_some_and(|it| !value.ty().is_float() || !value.ty().float_value(it).is_nan())
        });
    if rfactor::is_order_free(update) {
        return Some(Licence::OrderFree);
    }
    (update.loops.combiners.is_some() || starts_as_number && rfactor::is_search(update))
        .then_some(Licence::InLanes)
}

impl Survey {
    /// Whether a stage reads only images, each along its rows as the first reduction variable runs.
    fn reduces_along_rows(&self, id: StageId) -> bool {
        let stage = self.graph.stage(id);
        let (variable, _) = stage.roots[0];
        stage.calls.iter().filter(|&&call| self.terms.uses(call, variable)).all(|&call| {
            let Some(parameter) = self.graph.nodes[callee(&self.terms, call)].parameter else {
                return false;
            };
            let mut dims = self.terms[call].args.iter().zip(&self.graph.shapes[parameter]);
            dims.all(|(&at, &[_, _, stride])| {
                !self.terms.uses(at, variable) || self.terms.as_int(stride) == Some(1)
            })
        })
    }
}

impl Automatic {
    /// Gives parallel parts, and vector lanes where they can be had, to each long reduction that has
    /// no pure dimension to take them from. Returns whether there was one.
    ///
    /// A histogram so gets a private table for each part. The vectorizer and `gpu::atomics` also
    /// privatize tables, but they start from atomic updates, which are slow on a CPU.
    pub(super) fn factor_reductions(&mut self, survey: &Survey, choices: &Choices) -> Result<bool> {
        let machine = &survey.brief.machine;
        for (node, data) in survey.graph.computed().filter(|it| survey.pins[it.0] != Pin::Whole) {
            let func = survey.func(node);
            for index in 1..data.stages.len() {
                let in_lanes = licence(self.program.data(func), index) == Some(Licence::InLanes);
                let kept = self.split_for_factoring(survey, machine, StageId { node, index })?;
                if kept.is_empty() {
                    continue;
                }
                let kept: Vec<(Var, Var)> =
                    kept.into_iter().map(|rvar| (rvar, Var::fresh())).collect();
                let partial =
                    rfactor::factor(self.program.data_mut(func), func.name(), index, &kept)?;
                self.program.include(&partial)?;
                choices.derive(&partial, choices.site(func) + ((index as u64) << 48), Knob::Taps);
                if in_lanes {
                    // Within its consumer, its lanes would be that one's reduction loop.
                    self.pins.insert(partial.id(), Pin::Root);
                }
                let has_rows = volume(&survey.extents[node]) > MAX_CHANNELS.into()
                    && !survey.moves(node, index);
                self.steps.push(Choice {
                    func: func.clone(),
                    stage: index,
                    action: Action::Factor(kept.clone(), partial.clone()),
                });
                if has_rows {
                    let lanes_first = [kept[0].1].into_iter().chain(func.args()).collect();
                    self.edit(&partial, 0).apply(Directive::ReorderStorage(lanes_first))?;
                }
            }
        }
        Ok(!self.steps.is_empty())
    }

    /// Returns the reduction variables to keep, innermost first, if the update is worth factoring.
    fn split_for_factoring(
        &mut self,
        survey: &Survey,
        machine: &Machine,
        id: StageId,
    ) -> Result<Vec<Var>> {
        let StageId { node, index: at } = id;
        let func = survey.func(node);
        let data = self.program.data(func);
        let update = &data.definitions[at];
        let mut axes = survey.reductions(node, at);
        let points = survey.reduction_points(node, at);
        let pure = volume(&survey.root_extents(node, at)[axes.len()..]);
        let scatters = survey.moves(node, at);
        let is_left_to_gpu =
            scatters && machine.gpu.is_some() && rfactor::suits_gpu_atomics(update);
        let Some(licence) =
            licence(data, at).filter(|_| !update.loops.is_specialized() && !is_left_to_gpu)
        else {
            return Ok(Vec::new());
        };
        let wants_lanes = licence == Licence::InLanes && !scatters;
        let on_cpu = machine.gpu.is_none() && !survey.on_dsp[node];
        if wants_lanes && !(on_cpu && axes.first().is_some_and(|axis| axis.extent >= 8 * LANES)) {
            return Ok(Vec::new());
        }
        let mut editor = self.edit(func, at);
        if points < LEAST_POINTS || pure > MAX_CHANNELS.into() {
            let gains = wants_lanes && survey.reduces_along_rows(id) && !survey.is_tiled(node);
            return Ok(if gains { vec![editor.split(axes[0].var, LANES)?] } else { Vec::new() });
        }
        if volume(&survey.extents[node]) * 64.0 > points {
            return Ok(Vec::new());
        }
        if wants_lanes || axes.len() == 1 {
            let ReductionLoop { var, extent } = axes[0];
            let length = if wants_lanes { LANES } else { ROW };
            let inner = ReductionLoop { var: editor.split(var, length)?, extent: length };
            axes.splice(..1, [inner, ReductionLoop { var, extent: extent / length }]);
        }
        let ReductionLoop { var: outer, extent } =
            *axes[1..].iter().max_by_key(|axis| axis.extent).expect("there are two axes");
        let parts = (2 * machine.threads as i64).max(8);
        editor.split(outer, (extent + parts - 1) / parts)?;
        let lanes = (!scatters && axes[0].extent >= 16).then_some(axes[0].var);
        Ok(lanes.into_iter().chain([outer]).collect())
    }
}
