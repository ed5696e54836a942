//! The forms of one definition's inner loops.

use super::Editor;
use super::cost::{ReductionLoop, Survey};
use super::groups::{Place, Places};
use super::lanes::{SHORT_REDUCTION, Unrolled};
use super::plan::Knob;
use super::roles::Roles;
use crate::facts::MAX_CHANNELS;
use crate::lower::graph::{Node, Stage, StageId, callee};
use crate::lower::registers_for_chains;
use crate::term::{NodeId, Term};
use crate::{Directive, LoopKind, Machine, Result, Type, Var};

/// The most operations that unrolling a reduction may make of it.
pub(super) const MAX_UNROLLED_WORK: i64 = 160;

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// A product of matrices that is stored as it is summed.
    Product {
        x: usize,
        y: usize,
    },
    Transposition {
        x: usize,
        y: usize,
    },
    Vectors {
        x: usize,
    },
    Scalars,
}

impl Form {
    pub fn is_plain(self) -> bool {
        matches!(self, Form::Vectors { .. })
    }

    /// Whether it goes through its rows in order, so that others can be computed at them.
    pub fn can_host(self) -> bool {
        matches!(self, Form::Vectors { .. } | Form::Transposition { .. })
    }
}

/// The loop that is shared among threads.
#[derive(Clone, Copy)]
pub(super) enum Strips {
    /// It has this many iterations, which are yet to be grouped into tasks.
    Of(Var, i64),
    /// Each iteration is a task.
    Tasks(Var),
}

/// A vector loop, and the dimensions that are unrolled within it.
#[derive(Clone)]
pub(super) struct Tile {
    pub vector: Var,
    pub unrolled: Vec<(usize, i64)>,
}

impl Survey {
    pub fn form(&self, id: NodeId, at: usize, roles: &Roles) -> Form {
        let node = &self.graph.nodes[id];
        let stage = &node.stages[at];
        let pure = roles.restricted(|at| stage.site[at] == node.args[at]);
        let moves = self.moves(id, at);
        match (pure.along, pure.rows) {
            (Some(x), Some(y)) if at > 0 && !moves && self.is_tiled(id) => Form::Product { x, y },
            (Some(x), Some(y))
                if at == 0
                    && !self.on_dsp[id]
                    && self.transposed(id) == Some(y)
                    && self.is_plain_transposition(id) =>
            {
                Form::Transposition { x, y }
            }
            (Some(x), _)
                if !self.scatters(stage)
                    && (self.reduction_points(id, at) <= SHORT_REDUCTION
                        || self.crossings(id, at).is_empty()
                        || self.has_vectors() && !moves && self.walks_rows(id, at)) =>
            {
                Form::Vectors { x }
            }
            _ => Form::Scalars,
        }
    }

    /// Whether a pure definition does little else than transpose something.
    pub fn is_plain_transposition(&self, id: NodeId) -> bool {
        let node = &self.graph.nodes[id];
        self.work(&node.stages[0]) <= 4.0 * node.types.len() as f64
            && self.guests(StageId { node: id, index: 0 }).next().is_none()
            && self.transposed(id).is_some()
    }

    /// Whether the element that is written changes as the reduction runs, as in a scan or a scatter.
    pub fn moves(&self, id: NodeId, at: usize) -> bool {
        let node = &self.graph.nodes[id];
        let moves = |&at| !self.terms.is_uniform(at) && !node.args.contains(&at);
        node.stages[at].site.iter().any(moves)
    }

    /// For a sum of so many products of narrow integers: how many of them fill a word.
    fn packed_terms(&self, stage: &Stage, extent: i64) -> Option<i64> {
        let is_narrow = |ty: &Type| ty.is_integer() && ty.bits() < 32;
        let narrow = stage.calls.iter().map(|&it| self.terms[it].ty).filter(is_narrow);
        let sizes = Vec::from_iter(narrow.map(|ty| i64::from(ty.bytes())));
        let count = 4 / sizes.iter().max()?;
        (sizes.len() == 2 && extent % count == 0).then_some(count)
    }

    pub fn scatters(&self, stage: &Stage) -> bool {
        stage.site.iter().any(|&at| self.terms[at].reads)
    }

    /// The innermost loop of a scatter, if it only picks one of a few places for each point.
    pub fn scattered_taps(&self, id: NodeId, at: usize) -> Option<ReductionLoop> {
        let stage = &self.graph.nodes[id].stages[at];
        let [taps, _, ..] = self.reductions(id, at)[..] else { return None };
        let is_constant = self.terms.as_int(stage.fixed_roots().next()?.1.last).is_some();
        (self.scatters(stage) && is_constant && taps.extent <= super::MAX_TAPS).then_some(taps)
    }
}

/// One definition that is being given its loops. Each form adds them to `order`, innermost first.
pub(super) struct Arranger<'a> {
    pub editor: Editor<'a>,
    pub survey: &'a Survey,
    pub places: &'a Places,
    pub machine: Machine,
    pub id: NodeId,
    pub at: usize,
    pub node: &'a Node,
    pub stage: &'a Stage,
    pub args: Vec<Var>,
    /// How much of each dimension the inner loops cover.
    pub lengths: Vec<i64>,
    pub has_members: bool,
    pub is_cut: bool,
    /// Where the functions in its lanes may be computed for several points together.
    pub tile: Option<Tile>,
}

impl<'a> Arranger<'a> {
    pub fn new(editor: Editor<'a>, survey: &'a Survey, places: &'a Places, id: StageId) -> Self {
        let StageId { node, index } = id;
        let is_member = !matches!(places.place[node], Place::Root | Place::Lane);
        Arranger {
            editor,
            survey,
            places,
            machine: survey.machine_of(node),
            id: node,
            at: index,
            node: &survey.graph.nodes[node],
            stage: survey.graph.stage(id),
            args: survey.func(node).args(),
            lengths: if is_member { &places.lengths } else { &survey.extents }[node].clone(),
            has_members: false,
            is_cut: false,
            tile: None,
        }
    }

    pub fn reductions(&self) -> Vec<ReductionLoop> {
        self.survey.reductions(self.id, self.at)
    }

    fn reduction_points(&self) -> f64 {
        self.survey.reduction_points(self.id, self.at)
    }

    /// This definition, and those of the reductions that run within its lanes.
    fn stages(&self) -> Vec<StageId> {
        let own = StageId { node: self.id, index: self.at };
        let guests = self.survey.all_guests(own).into_iter();
        let guests = guests.filter(|&it| self.places.place[it] == Place::Lane);
        let stages = |node: NodeId| {
            (0..self.survey.graph.nodes[node].stages.len())
                .map(move |index| StageId { node, index })
        };
        guests.flat_map(stages).chain([own]).collect()
    }

    fn product(&self) -> Option<NodeId> {
        let product = self.survey.hosted_product(self.id).map(|it| it.0);
        product.filter(|&it| self.at == 0 && self.places.place[it] == Place::Lane)
    }

    /// Enough lanes to hide latency, and few enough to stay in registers.
    fn lanes(&self, extent: i64, copies: i64, chains: bool) -> i64 {
        let survey = self.survey;
        let ids = self.stages();
        let stages = || ids.iter().map(|&it| survey.graph.stage(it));
        let data = Vec::from_iter(stages().flat_map(|it| survey.data_terms(it)));
        let types = data.iter().map(|&it| survey.terms[it].ty);
        let types = types.chain(self.node.types.iter().copied()).filter(|ty| ty.bits() > 1);
        let sizes: Vec<i64> = types.map(|ty| ty.bytes().into()).collect();
        let narrowest = sizes.iter().min().unwrap_or(&1);
        let widest = sizes.iter().max().unwrap_or(&1);
        let vector = i64::from(self.machine.target.vector_bytes());
        if !self.machine.target.cpu_tuning().has_narrow_registers {
            return (vector / narrowest.min(&4)).max(1);
        }
        if let Some(product) = self.product() {
            return survey.product_tile(product, extent)[0];
        }
        // Each lane of these is code of its own.
        let gathers = stages().flat_map(|it| &it.calls).any(|&call| survey.is_gather(call));
        if ids.iter().any(|it| survey.walks_rows(it.node, it.index)) {
            return (vector / widest.max(&4)).max(1);
        }
        let work = stages().map(|stage| survey.work(stage)).sum::<f64>() * copies as f64;
        let registers = match work {
            _ if gathers => 1,
            ..=24.0 if chains || ids.len() > 1 => 4,
            _ if let Some(registers) = registers_for_chains(&survey.terms, &data, copies) => {
                registers
            }
            ..=48.0 => 2,
            _ => 1,
        };
        // The optimizer narrows what fits, whatever its type.
        let fits = |it: &&Term| {
            survey.terms[**it].range.fits(Type::U8) && survey.terms[**it].ty.is_integer()
        };
        let is_bytes = 2 * data.iter().filter(fits).count() > data.len();
        let lanes = (vector * registers / widest)
            .max(vector / if work <= 16.0 || is_bytes { 1 } else { 2 } / narrowest);
        lanes.min(vector.max(super::COMFORTABLE_EXTENT.into()))
    }

    /// Vectorizes dimension `x`, which first takes in any `interleaved` one. Returns the vector loop.
    pub fn vectorize(
        &mut self,
        x: usize,
        interleaved: Option<usize>,
        copies: i64,
        chains: bool,
    ) -> Result<Var> {
        let var = self.args[x];
        self.interleave(x, interleaved)?;
        let lanes = self.chosen_lanes(self.lanes(self.lengths[x], copies, chains), x);
        self.editor.split_to_run(var, lanes, LoopKind::Vectorized)
    }

    fn interleave(&mut self, x: usize, channels: Option<usize>) -> Result<()> {
        let Some(channels) = channels else { return Ok(()) };
        let var = self.args[x];
        self.lengths[x] *= self.lengths[channels];
        self.editor.apply(Directive::Fuse { inner: self.args[channels], outer: var, fused: var })
    }

    fn chosen_lanes(&self, usual: i64, x: usize) -> i64 {
        let most = 1 << self.lengths[x].ilog2();
        let func = self.survey.func(self.id);
        let shift = self.survey.choices().pick(func, Knob::Lanes, 0, &[-2, -1, 0, 1, 2]);
        (usual.min(most) << 2 >> (2 - shift)).clamp(1, most)
    }

    /// Unrolls the inner reduction loops as far as that stays small. Returns the loops in order.
    pub fn unroll_reduction(&mut self, copies: i64) -> Result<Vec<Var>> {
        let Arranger { survey, id, at, .. } = *self;
        let mut order = Vec::new();
        if at == 0 {
            return Ok(order);
        }
        let limits = [0, MAX_UNROLLED_WORK, 4 * MAX_UNROLLED_WORK];
        let most = survey.choices().pick(survey.func(id), Knob::Taps, MAX_UNROLLED_WORK, &limits);
        let mut work = survey.work(self.stage) * copies as f64;
        let spans = self.stage.fixed_roots().map(|it| it.1);
        for (ReductionLoop { var, extent }, span) in self.reductions().into_iter().zip(spans) {
            let fits = |count: i64| work * count as f64 <= most as f64;
            let count = match extent {
                _ if fits(extent) && survey.terms.as_int(span.last).is_some() => extent,
                _ if !order.is_empty() => 1,
                // Each lane then loads a few elements of its row at once.
                16.. if survey.has_vectors() && survey.walks_rows(id, at) => {
                    if most > MAX_UNROLLED_WORK { 16 } else { 4 }
                }
                _ if let Some(count) = survey.packed_terms(self.stage, extent) => count,
                _ if most > MAX_UNROLLED_WORK && fits(4) && extent % 4 == 0 => 4,
                _ => 1,
            };
            if count > 1 {
                order.push(self.editor.split_to_run(var, count, LoopKind::Unrolled)?);
            }
            order.push(var);
            work *= extent as f64;
        }
        Ok(order)
    }

    /// Whether a short dimension should be unrolled within each vector: it is interleaved in memory,
    /// chooses between formulas, or has loads to share.
    fn unrolls(&self, dimension: usize, along: usize) -> bool {
        let terms = &self.survey.terms;
        let variable = self.node.args[dimension];
        let stride = |id, at| self.survey.stride(id, at);
        let interleaved = stride(self.id, dimension) < stride(self.id, along);
        let is_shared =
            |&call: &_| !terms.uses(call, variable) && terms.uses(call, self.node.args[along]);
        let reads_interleaved = |&call: &_| {
            let source = callee(terms, call);
            let is_adjacent = |(at, &coordinate): (usize, &_)| {
                terms.uses(coordinate, variable)
                    && (stride(source, at) == Some(1)
                        || self.survey.roles[source].interleaved == Some(at))
            };
            terms[call].args.iter().enumerate().any(is_adjacent)
        };
        self.at == 0 && self.survey.selector(self.id) == Some(dimension)
            || self.lengths[dimension] <= MAX_CHANNELS.into()
                && (interleaved
                    || self
                        .stage
                        .calls
                        .iter()
                        .any(|call| is_shared(call) || reads_interleaved(call))
                    || self.survey.choices_by(self.stage, variable) > 0)
    }

    fn unroll(&mut self, dimension: usize, count: i64) -> Result<Var> {
        self.editor.split_to_run(self.args[dimension], count, LoopKind::Unrolled)
    }

    fn strips_of(&self, dimension: usize, each: i64) -> Strips {
        Strips::Of(self.args[dimension], (self.lengths[dimension] + each - 1) / each)
    }

    /// The rows that are computed together, to share loads or to fill a DSP's packets.
    fn unrolled_rows(&self, pure: &Roles, copies: i64) -> Option<Unrolled> {
        let Arranger { survey, places, id, .. } = *self;
        let is_within = |it: &Unrolled| {
            Some(it.dimension) == pure.rows
                || !pure.outer.contains(&it.dimension)
                || places.place[id] != Place::Root
        };
        if let Some(own) = survey.unrolled(id, &self.lengths).filter(|_| self.at == 0) {
            return Some(own).filter(is_within);
        }
        let dimension = pure.rows?;
        let is_alone = places.place[id] == Place::Root && !self.has_members;
        let runs_in_order = self.machine.target.cpu_tuning().runs_in_order();
        (runs_in_order && is_alone && self.reduction_points() == 1.0).then(|| {
            let stages = Vec::from_iter(self.stages().into_iter().map(|it| survey.graph.stage(it)));
            let count = (survey.hvx_rows(&stages) / copies).clamp(1, self.lengths[dimension]);
            Unrolled { dimension, count }
        })
    }

    /// Vectors along dimension `x`, with channels and perhaps some rows unrolled within them.
    pub fn vectorize_rows(
        &mut self,
        x: usize,
        pure: &mut Roles,
        is_banded: bool,
        order: &mut Vec<Var>,
    ) -> Result<Option<Strips>> {
        let Arranger { survey, id, at, .. } = *self;
        let interleaved = pure.interleaved;
        pure.depth.retain(|&at| Some(at) != interleaved);
        let sharing = survey.hosted_product(id).map(|it| it.1).filter(|_| self.product().is_some());
        let is_channels = |at: usize| self.unrolls(at, x) && sharing.is_none();
        let channels: Vec<usize> = pure.depth.extract_if(.., |&mut at| is_channels(at)).collect();
        pure.depth.extend(&channels);
        let mut unrolled = Vec::from_iter(channels.iter().map(|&at| (at, self.lengths[at])));
        let rows = self.unrolled_rows(pure, unrolled.iter().map(|it| it.1).product());
        let rows = rows.filter(|it| it.count > 1 && !channels.contains(&it.dimension));
        unrolled.extend(rows.map(|it| (it.dimension, it.count)));
        for &(at, count) in &unrolled {
            order.push(self.unroll(at, count)?);
        }
        let copies = unrolled.iter().map(|it| it.1).product();
        let each = rows.filter(|it| Some(it.dimension) == pure.rows).map_or(1, |it| it.count);
        let mut strips = pure.rows.map(|y| self.strips_of(y, each));

        // A short reduction stays in registers. A long one, or a scan, goes over whole rows.
        let points = self.reduction_points();
        let walks_rows = survey.has_vectors() && survey.walks_rows(id, at);
        let sweeps_rows = survey.moves(id, at)
            || survey.slides_on_dsp(id, at)
            || points > SHORT_REDUCTION && !walks_rows;
        let reductions = match sweeps_rows {
            true => self.reductions().iter().map(|axis| axis.var).collect(),
            false => self.unroll_reduction(1)?,
        };

        self.interleave(x, interleaved)?;
        let mut lanes = self.lanes(self.lengths[x], copies, points > 1.0);
        // A DSP runs in order, so other rows, or else a second register, must fill its packets.
        let is_alone = self.places.place[id] == Place::Root && !self.has_members && points == 1.0;
        let runs_in_order = self.machine.target.cpu_tuning().runs_in_order();
        if runs_in_order && !is_alone && rows.is_none() && self.lengths[x] >= 4 * lanes {
            lanes *= 2;
        }
        let lanes = self.chosen_lanes(lanes, x);

        // With only one row, threads take pieces of it.
        let mut row = self.args[x];
        let is_whole = pure.rows.is_none() && !self.is_cut && !self.has_members;
        if let Some(size) = is_whole.then(|| self.task_size(self.lengths[x], 1.0, 0.0)).flatten() {
            strips = Some(Strips::Tasks(row));
            row = self.editor.split(row, (size as u64).next_multiple_of(64) as i64)?;
        }
        let vector = self.editor.split_to_run(row, lanes, LoopKind::Vectorized)?;
        if reductions.is_empty() && !unrolled.is_empty() && survey.has_vectors() {
            self.tile = Some(Tile { vector, unrolled });
        }
        // A product's tiles go down a column, whose operand then stays in the first cache.
        let is_inner = |&at: &usize| {
            pure.depth.contains(&at) || is_banded || self.places.place[id] != Place::Root
        };
        let column = sharing.filter(is_inner).filter(|_| self.lengths[x] >= 2 * lanes);
        let mut vector = vec![vector, row];
        if let Some(at) = column {
            vector.insert(1, self.args[at]);
            if Some(at) == pure.rows && !is_banded {
                strips = None;
            }
        }
        order.extend(match sweeps_rows {
            true => [vector, reductions].concat(),
            false => [reductions, vector].concat(),
        });
        Ok(strips)
    }

    /// For a stage that vectors do not suit: a few independent chains at once, to hide latency.
    pub fn interleave_scalars(
        &mut self,
        pure: &mut Roles,
        order: &mut Vec<Var>,
    ) -> Result<Option<Strips>> {
        const CHAINS: i64 = 4;
        let reductions = self.reductions();
        let reduces = self.reduction_points() > 1.0;
        let across =
            pure.along.or(pure.rows).filter(|_| reduces && !self.survey.scatters(self.stage));
        let is_channels = |&at: &usize| (2..=MAX_CHANNELS.into()).contains(&self.lengths[at]);
        let taps = self.survey.scattered_taps(self.id, self.at);
        if let Some(ReductionLoop { var, extent }) = taps {
            order.push(self.editor.split_to_run(var, extent, LoopKind::Unrolled)?);
        }
        if let Some(at) = across {
            order.push(self.editor.split_to_run(self.args[at], CHAINS, LoopKind::Unrolled)?);
        } else if let Some(at) = pure.depth.iter().copied().find(is_channels).filter(|_| reduces) {
            order.push(self.unroll(at, self.lengths[at])?);
        } else if let Some(&ReductionLoop { var, extent }) = reductions.first()
            && taps.is_none()
            && (extent >= 64 || extent % CHAINS == 0)
            && self.survey.work(self.stage) <= 16.0
        {
            let count = if extent <= 16 { extent } else { CHAINS };
            order.push(self.editor.split_to_run(var, count, LoopKind::Unrolled)?);
        }
        order.extend(reductions.iter().map(|axis| axis.var));
        order.extend(pure.along.filter(|_| pure.rows.is_some()).map(|at| self.args[at]));
        let outermost = pure.rows.or(pure.along).or_else(|| pure.depth.pop());
        let each = if across == outermost { CHAINS } else { 1 };
        Ok(outermost.map(|at| Strips::Of(self.args[at], (self.lengths[at] / each).max(1))))
    }

    /// A tile of accumulators that fills the registers, swept down a panel that stays in the cache.
    pub fn tile_product(&mut self, x: usize, y: usize, order: &mut Vec<Var>) -> Result<Strips> {
        const PANEL: i64 = 256;
        let target = &self.machine.target;
        let bytes: i64 = self.node.types.iter().map(|ty| i64::from(ty.bytes())).sum();
        let vectors = i64::from(target.vector_registers()) / 8;
        let lanes = (vectors * i64::from(target.vector_bytes()) / bytes).max(2);
        let lanes = 1 << lanes.min(self.lengths[x]).ilog2();
        let across = self.args[x];
        let down = self.args[y];
        let mut reductions = self.reductions();
        // A word's worth of narrow products is one instruction.
        if let Some(&ReductionLoop { var, extent }) = reductions.first()
            && let Some(count) = self.survey.packed_terms(self.stage, extent)
        {
            order.push(self.editor.split_to_run(var, count, LoopKind::Unrolled)?);
        }
        order.push(self.editor.split_to_run(down, 6, LoopKind::Unrolled)?);
        let long = reductions.pop_if(|axis| axis.extent > PANEL);
        order.extend(reductions.iter().map(|axis| axis.var));
        if let Some(ReductionLoop { var, extent }) = long {
            let panels = (extent + PANEL - 1) / PANEL;
            order.push(self.editor.split(var, (extent + panels - 1) / panels)?);
        }
        order.push(self.editor.split_to_run(across, lanes, LoopKind::Vectorized)?);
        let panels = (self.lengths[x] + lanes - 1) / lanes;
        let tasks = 2 * self.machine.threads as i64;
        if panels < 2 * tasks {
            // Too few panels to share out evenly, so threads take bands of rows.
            order.push(self.editor.split(down, (self.lengths[y] + 6 * tasks - 1) / (6 * tasks))?);
            order.extend(long.map(|axis| axis.var).into_iter().chain([across]));
            return Ok(Strips::Tasks(down));
        }
        order.extend([down].into_iter().chain(long.map(|axis| axis.var)));
        Ok(Strips::Of(across, panels))
    }

    /// Square tiles that are transposed in registers, within blocks that use whole cache lines.
    pub fn tile_transposition(
        &mut self,
        x: usize,
        y: usize,
        pure: &Roles,
        order: &mut Vec<Var>,
    ) -> Result<Strips> {
        if let Some(&channels) = pure.depth.iter().find(|&&at| self.unrolls(at, x)) {
            order.push(self.unroll(channels, self.lengths[channels])?);
        }
        let [side, tiles] = self.survey.transposed_tiles(self.id, self.lengths[y]);
        let across = self.args[x];
        let row = self.unroll(y, side)?;
        let lanes = self.survey.transposed_tiles(self.id, self.lengths[x])[0];
        let column = self.editor.split_to_run(across, lanes, LoopKind::Vectorized)?;
        order.extend([row, column]);
        if tiles > 1 {
            order.push(self.editor.split(self.args[y], tiles)?);
        }
        order.push(across);
        Ok(self.strips_of(y, side * tiles))
    }
}
