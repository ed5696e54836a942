//! The directives that carry out a placement: strips, tiles, vectors and threads.

use cranelift_entity::SecondaryMap;
use manylane_target::CACHE_LINE;

use super::cost::{ReductionLoop, Survey, volume};
use super::groups::{Place, Places, Roles, SHORT_REDUCTION};
use super::{Automatic, Editor, Pin};
use crate::facts::MAX_CHANNELS;
use crate::language::op::Op;
use crate::lower::graph::{Node, Stage, callee};
use crate::term::NodeId;
use crate::{Directive, LoopKind, LoopLevel, Machine, Result, Var};

/// Less work than this, in scalar operations, is not worth waking a thread for.
const LEAST_PARALLEL_WORK: f64 = 200_000.0;

/// The most operations that unrolling a reduction may make of it.
const MAX_UNROLLED_WORK: f64 = 160.0;

/// The loops of a group's leader at which its members are stored, and computed.
#[derive(Clone)]
struct GroupLoops<T> {
    strip: T,
    row: T,
}

/// The loop that is shared among threads.
#[derive(Clone, Copy)]
enum Strips {
    /// It has this many iterations, which are yet to be grouped into tasks.
    Of(Var, i64),
    /// Each iteration is a task.
    Tasks(Var),
}

/// Schedules `funcs`, which are listed consumers first.
pub(super) fn arrange(
    automatic: &mut Automatic,
    survey: &Survey,
    places: &Places,
    funcs: &[NodeId],
    machine: &Machine,
) -> Result<()> {
    let mut levels: SecondaryMap<NodeId, Option<GroupLoops<LoopLevel>>> = SecondaryMap::new();
    for (id, node) in funcs.iter().map(|&id| (id, &survey.graph.nodes[id])) {
        if survey.pins[id] == Pin::Whole {
            continue;
        }
        let func = survey.func(id);
        let place = places.place[id];
        let roles = &places.roles[id];
        let mut editor = automatic.edit(func, 0);
        match place {
            Place::Root => editor.apply(Directive::ComputeAt(LoopLevel::Root))?,
            Place::Row { leader, slides } => {
                let GroupLoops { strip, row } =
                    levels[leader].clone().expect("a group's leader has rows");
                editor.apply(Directive::ComputeAt(row))?;
                if slides {
                    editor.apply(Directive::StoreAt(strip))?;
                }
            }
            Place::Lane => {}
        }
        let is_free = place != Place::Lane && !node.is_output() && node.storage.order.is_sorted();
        if let Some(along) = roles.along.filter(|&at| at > 0 && is_free) {
            let args = func.args();
            editor.apply(Directive::ReorderStorage(
                [along].into_iter().chain(0..along).map(|at| args[at]).collect(),
            ))?;
        }
        for at in 0..node.stages.len() {
            let is_member = |(member, _): (NodeId, &Node)| matches!(places.place[member], Place::Row { leader, .. } if leader == id);
            let has_members = survey.graph.computed().any(is_member);
            let mut editor = automatic.edit(func, at);
            let machine = &survey.machine_of(id, machine);
            if survey.on_dsp[id] && place == Place::Root && !node.stages[at].loops.is_remote {
                editor.apply(Directive::Hexagon)?;
            }
            let mut stage = Arranger {
                editor,
                survey,
                places,
                machine,
                id,
                at,
                node,
                stage: &node.stages[at],
                args: func.args(),
            };
            if place == Place::Lane {
                stage.unroll_short_reduction()?;
            } else if let Some(GroupLoops { strip, row }) = stage.arrange(roles, has_members)? {
                let [strip, row] = [strip, row].map(|var| LoopLevel::at(func, var));
                levels[id] = Some(GroupLoops { strip, row });
            }
        }
    }
    Ok(())
}

struct Arranger<'a> {
    editor: Editor<'a>,
    survey: &'a Survey,
    places: &'a Places,
    machine: &'a Machine,
    id: NodeId,
    at: usize,
    node: &'a Node,
    stage: &'a Stage,
    args: Vec<Var>,
}

impl Arranger<'_> {
    fn extent(&self, dimension: usize) -> i64 {
        self.survey.extents[self.id][dimension]
    }

    fn reductions(&self) -> Vec<ReductionLoop> {
        self.survey.reductions(self.id, self.at)
    }

    fn reduction_points(&self) -> f64 {
        self.survey.reduction_points(self.id, self.at)
    }

    /// The reductions that run within this stage's lanes.
    fn lane_stages(&self) -> impl Iterator<Item = &Stage> {
        let is_inner = |&(id, _): &(NodeId, &Node)| {
            self.places.place[id] == Place::Lane
                && self.stage.calls_of(&self.survey.terms, id).next().is_some()
        };
        self.survey.graph.computed().filter(is_inner).flat_map(|(_, node)| &node.stages)
    }

    /// Enough lanes to hide latency, and few enough to stay in registers.
    fn lanes(&self, extent: i64, copies: i64) -> i64 {
        let stages = || self.lane_stages().chain([self.stage]);
        let data = stages()
            .flat_map(|stage| self.survey.data_terms(stage))
            .map(|term| self.survey.terms[term].ty);
        let sizes: Vec<i64> = data
            .chain(self.node.types.iter().copied())
            .filter(|ty| ty.bits() > 1)
            .map(|ty| ty.bytes().into())
            .collect();
        let narrowest = sizes.iter().min().unwrap_or(&1);
        let widest = sizes.iter().max().unwrap_or(&1);
        let work = stages().map(|stage| self.survey.work(stage)).sum::<f64>() * copies as f64;
        let chains = self.lane_stages().next().is_some() || self.reduction_points() > 1.0;
        // Each lane of a gather is code of its own.
        let gathers =
            stages().any(|stage| stage.calls.iter().any(|&call| self.survey.is_gather(call)));
        let registers = match work {
            _ if gathers => 1,
            ..=24.0 if chains => 4,
            ..=48.0 => 2,
            _ => 1,
        };
        let vector = i64::from(self.machine.target.vector_bytes());
        if !self.machine.target.cpu_tuning().has_narrow_registers {
            return (vector / narrowest.min(&4)).max(1).min(1 << extent.ilog2());
        }
        let lanes = (vector * registers / widest)
            .max(vector / if work <= 16.0 { 1 } else { 2 } / narrowest);
        lanes.min(1 << extent.ilog2()).min(vector.max(super::COMFORTABLE_EXTENT.into()))
    }

    /// Unrolls the inner reduction loops as far as that stays small. Returns the loops in order.
    fn unroll_short_reduction(&mut self) -> Result<Vec<Var>> {
        let mut order = Vec::new();
        let mut work = self.survey.work(self.stage);
        for (ReductionLoop { var, extent }, (_, span)) in
            self.reductions().into_iter().zip(self.stage.fixed_roots())
        {
            work *= extent as f64;
            let is_constant = self.survey.terms.as_int(span.last).is_some();
            if work <= MAX_UNROLLED_WORK && extent > 1 && is_constant {
                order.push(self.editor.split_to_run(var, extent, LoopKind::Unrolled)?);
            }
            order.push(var);
        }
        Ok(order)
    }

    /// Whether a short dimension should be unrolled within each vector: it is interleaved in memory,
    /// chooses between formulas, or has loads to share.
    fn unrolls(&self, dimension: usize, along: usize) -> bool {
        let terms = &self.survey.terms;
        let variable = self.node.args[dimension];
        let stride =
            |parameter: usize, at: usize| terms.as_int(self.survey.graph.shapes[parameter][at][2]);
        let interleaved =
            self.node.parameter.is_some_and(|it| stride(it, dimension) < stride(it, along));
        let selects = |&term: &_| {
            terms.op(term) == Some(Op::Select)
                && !terms[terms[term].args[0]].reads
                && terms.uses(terms[term].args[0], variable)
                && terms.op(terms[term].args[0]) != Some(Op::Likely)
        };
        let is_shared =
            |&call: &_| !terms.uses(call, variable) && terms.uses(call, self.node.args[along]);
        let reads_interleaved = |&call: &_| {
            let source = &self.survey.graph.nodes[callee(terms, call)];
            let is_adjacent = |(at, &coordinate): (usize, &_)| {
                terms.uses(coordinate, variable)
                    && source.parameter.is_some_and(|it| stride(it, at) == Some(1))
            };
            terms[call].args.iter().enumerate().any(is_adjacent)
        };
        self.extent(dimension) <= MAX_CHANNELS.into()
            && (interleaved
                || self.stage.calls.iter().any(|call| is_shared(call) || reads_interleaved(call))
                || terms.collect(self.stage.exprs(), |_| true).iter().any(selects))
    }

    /// How many of `extent` iterations make one task, if threads are worth using.
    fn task_size(&self, extent: i64, others: f64) -> Option<i64> {
        let own = (self.survey.work(self.stage) + 1.0)
            * volume(&self.survey.root_extents(self.id, self.at));
        let work = if self.node.stages.len() == 1 { self.places.work[self.id] } else { own };
        if self.places.place[self.id] != Place::Root
            || self.machine.threads == 1
            || work < LEAST_PARALLEL_WORK
        {
            return None;
        }
        // Many tasks even out the threads' speeds, but each strip starts its windows afresh.
        let threads = self.machine.threads as f64;
        let most = if self.survey.on_dsp[self.id] { 2.0 } else { 8.0 };
        let affordable = extent as f64 / (16.0 * self.places.overlap[self.id]).max(1.0);
        let each =
            (affordable.min(work / LEAST_PARALLEL_WORK * 4.0) / threads).clamp(2.0, most).floor();
        let tasks = (each * threads / others).ceil().max(1.0) as i64;
        let size = (extent + tasks - 1) / tasks;
        // The last task overlaps the one before, and the DSP has too few for that to be little.
        let overlap = |size: &i64| (size - extent % size) % size;
        match self.survey.on_dsp[self.id] && size > 0 {
            true => ((size + 1) / 2..=size).rev().min_by_key(overlap),
            false => Some(size),
        }
    }

    /// Unrolls the whole of a short dimension. Returns the unrolled loop.
    fn unroll_whole(&mut self, dimension: usize) -> Result<Var> {
        self.editor.split_to_run(self.args[dimension], self.extent(dimension), LoopKind::Unrolled)
    }

    fn strips_of(&self, dimension: usize, each: i64) -> Strips {
        Strips::Of(self.args[dimension], (self.extent(dimension) + each - 1) / each)
    }

    /// Whether the element that is written changes as the reduction runs, as in a scan or a scatter.
    fn moves(&self) -> bool {
        let moves = |&at| !self.survey.terms.is_uniform(at) && !self.node.args.contains(&at);
        self.stage.site.iter().any(moves)
    }

    fn scatters(&self) -> bool {
        self.stage.site.iter().any(|&at| self.survey.terms[at].reads)
    }

    /// Chooses the form of the stage's loops. `has_members` says whether other functions are
    /// computed at its rows, and the result is where those go.
    fn arrange(&mut self, roles: &Roles, has_members: bool) -> Result<Option<GroupLoops<Var>>> {
        let mut pure = roles.restricted(|at| self.stage.site[at] == self.node.args[at]);
        let Arranger { survey, id, at, .. } = *self;
        let mut order = Vec::new();
        let strips = match (pure.along, pure.rows) {
            (Some(x), Some(y)) if at > 0 && !self.moves() && survey.is_tiled(id) => {
                Some(self.tile_product(x, y, &mut order)?)
            }
            (Some(x), Some(y))
                if at == 0
                    && survey.work(self.stage) <= 4.0
                    && survey.is_transposing(id, 0, roles) =>
            {
                if let Some(&channels) = pure.depth.iter().find(|&&at| self.unrolls(at, x)) {
                    order.push(self.unroll_whole(channels)?);
                }
                Some(self.tile_transposition(x, y, &mut order)?)
            }
            (Some(x), _)
                if !self.scatters()
                    && (self.reduction_points() <= SHORT_REDUCTION || self.reads_along(x)) =>
            {
                self.vectorize_rows(x, &mut pure, has_members, &mut order)?
            }
            _ => self.interleave_scalars(&mut pure, &mut order)?,
        };
        order.extend(pure.depth.iter().map(|&at| self.args[at]));
        match strips {
            Some(strips) => self.make_tasks(order, strips, &pure.outer, has_members).map(Some),
            None => self.editor.reorder(order).map(|()| None),
        }
    }

    /// Vectors along dimension `x`, with channels unrolled within them. Like the other forms, it
    /// adds its loops to `order`, innermost first.
    fn vectorize_rows(
        &mut self,
        x: usize,
        pure: &mut Roles,
        has_members: bool,
        order: &mut Vec<Var>,
    ) -> Result<Option<Strips>> {
        let mut copies = 1;
        for at in pure.depth.extract_if(.., |&mut at| self.unrolls(at, x)).collect::<Vec<_>>() {
            order.push(self.unroll_whole(at)?);
            copies *= self.extent(at);
            pure.depth.push(at);
        }
        // A short reduction stays in registers. A long one, or a scan, goes over whole rows.
        let points = self.reduction_points();
        let sweeps_rows = self.moves() || points > SHORT_REDUCTION;
        let reductions = match sweeps_rows {
            true => self.reductions().iter().map(|axis| axis.var).collect(),
            false => self.unroll_short_reduction()?,
        };

        let mut strips = pure.rows.map(|y| self.strips_of(y, 1));
        let mut lanes = self.lanes(self.extent(x), copies);
        // A DSP runs in order, so other rows, or else a second register, must fill its packets.
        if self.machine.target.cpu_tuning().runs_in_order() {
            let is_alone =
                self.places.place[self.id] == Place::Root && !has_members && points == 1.0;
            if let Some(y) = pure.rows.filter(|_| is_alone) {
                let stages: Vec<_> = self.lane_stages().chain([self.stage]).collect();
                let count = (self.survey.hvx_rows(&stages) / copies).clamp(1, self.extent(y));
                order.push(self.editor.split_to_run(self.args[y], count, LoopKind::Unrolled)?);
                strips = Some(self.strips_of(y, count));
            } else if !is_alone && self.extent(x) >= 4 * lanes {
                lanes *= 2;
            }
        }

        // With only one row, threads take pieces of it.
        let mut row = self.args[x];
        if let Some(size) = self.task_size(self.extent(x), 1.0).filter(|_| pure.rows.is_none()) {
            strips = Some(Strips::Tasks(row));
            row = self.editor.split(row, (size as u64).next_multiple_of(64) as i64)?;
        }
        let vector = [self.editor.split_to_run(row, lanes, LoopKind::Vectorized)?, row];
        order.extend(match sweeps_rows {
            true => [&vector[..], &reductions].concat(),
            false => [&reductions, &vector[..]].concat(),
        });
        Ok(strips)
    }

    /// For a stage that vectors do not suit: a few independent chains at once, to hide latency.
    fn interleave_scalars(
        &mut self,
        pure: &mut Roles,
        order: &mut Vec<Var>,
    ) -> Result<Option<Strips>> {
        const CHAINS: i64 = 4;
        let reductions = self.reductions();
        let reduces = self.reduction_points() > 1.0;
        let across = pure.along.or(pure.rows).filter(|_| reduces && !self.scatters());
        let is_channels = |&at: &usize| (2..=MAX_CHANNELS.into()).contains(&self.extent(at));
        if let Some(at) = across {
            order.push(self.editor.split_to_run(self.args[at], CHAINS, LoopKind::Unrolled)?);
        } else if let Some(at) = pure.depth.iter().copied().find(is_channels).filter(|_| reduces) {
            order.push(self.unroll_whole(at)?);
        } else if let Some(&ReductionLoop { var, extent: 64.. }) = reductions.first()
            && self.survey.work(self.stage) <= 16.0
        {
            order.push(self.editor.split_to_run(var, CHAINS, LoopKind::Unrolled)?);
        }
        order.extend(reductions.iter().map(|axis| axis.var));
        order.extend(pure.along.filter(|_| pure.rows.is_some()).map(|at| self.args[at]));
        let outermost = pure.rows.or(pure.along).or_else(|| pure.depth.pop());
        let each = if across == outermost { CHAINS } else { 1 };
        Ok(outermost.map(|at| Strips::Of(self.args[at], (self.extent(at) / each).max(1))))
    }

    /// Finishes the order of the loops with the strips and the `outer` dimensions, in parallel if
    /// there is work enough.
    fn make_tasks(
        &mut self,
        mut order: Vec<Var>,
        strips: Strips,
        outer: &[usize],
        has_members: bool,
    ) -> Result<GroupLoops<Var>> {
        let (var, extent) = match strips {
            Strips::Of(var, extent) => (var, extent),
            Strips::Tasks(var) => (var, 0),
        };
        let size = self.task_size(extent, outer.iter().map(|&at| self.extent(at) as f64).product());
        let row = match (strips, size) {
            (Strips::Of(..), Some(size)) if size > 1 || has_members => {
                self.editor.split(var, size)?
            }
            _ => var,
        };
        order.extend((row != var).then_some(row));
        order.extend([var].into_iter().chain(outer.iter().map(|&at| self.args[at])));
        self.editor.reorder(order)?;
        if size.is_none() {
            let strip = outer.first().map_or(Var::OUTERMOST, |&at| self.args[at]);
            return Ok(GroupLoops { strip, row });
        }
        for &at in outer {
            self.editor.apply(Directive::Fuse { inner: var, outer: self.args[at], fused: var })?;
        }
        self.editor.apply(Directive::Run(var, LoopKind::Parallel))?;
        Ok(GroupLoops { strip: var, row })
    }

    /// Whether no read of the stage steps across rows as this dimension advances.
    fn reads_along(&self, dimension: usize) -> bool {
        let terms = &self.survey.terms;
        let variable = self.node.args[dimension];
        self.stage.calls.iter().all(|&call| {
            let source = callee(terms, call);
            let is_near = |at: usize| match self.survey.graph.nodes[source].parameter {
                Some(it) => terms
                    .as_int(self.survey.graph.shapes[it][at][2])
                    .is_some_and(|it| it.abs() <= MAX_CHANNELS.into()),
                None => self.places.roles[source].along == Some(at),
            };
            terms[call]
                .args
                .iter()
                .enumerate()
                .all(|(at, &coordinate)| is_near(at) || !terms.uses(coordinate, variable))
        })
    }

    /// A tile of accumulators that fills the registers, swept down a panel that stays in the cache.
    fn tile_product(&mut self, x: usize, y: usize, order: &mut Vec<Var>) -> Result<Strips> {
        const PANEL: i64 = 256;
        let target = &self.machine.target;
        let bytes: i64 = self.node.types.iter().map(|ty| i64::from(ty.bytes())).sum();
        let vectors = i64::from(target.vector_registers()) / 8;
        let lanes = (vectors * i64::from(target.vector_bytes()) / bytes).max(2);
        let lanes = 1 << lanes.min(self.extent(x)).ilog2();
        let across = self.args[x];
        let down = self.args[y];
        let mut reductions = self.reductions();
        order.push(self.editor.split_to_run(down, 6, LoopKind::Unrolled)?);
        let long = reductions.pop_if(|axis| axis.extent > PANEL);
        order.extend(reductions.iter().map(|axis| axis.var));
        if let Some(ReductionLoop { var, extent }) = long {
            let panels = (extent + PANEL - 1) / PANEL;
            order.push(self.editor.split(var, (extent + panels - 1) / panels)?);
        }
        order.push(self.editor.split_to_run(across, lanes, LoopKind::Vectorized)?);
        let panels = (self.extent(x) + lanes - 1) / lanes;
        let tasks = 2 * self.machine.threads as i64;
        if panels < 2 * tasks {
            // Too few panels to share out evenly, so threads take bands of rows.
            order.push(self.editor.split(down, (self.extent(y) + 6 * tasks - 1) / (6 * tasks))?);
            order.extend(long.map(|axis| axis.var).into_iter().chain([across]));
            return Ok(Strips::Tasks(down));
        }
        order.extend([down].into_iter().chain(long.map(|axis| axis.var)));
        Ok(Strips::Of(across, panels))
    }

    /// Square tiles that are transposed in registers, within blocks that use whole cache lines.
    fn tile_transposition(&mut self, x: usize, y: usize, order: &mut Vec<Var>) -> Result<Strips> {
        let bytes = i64::from(self.node.types[0].bytes());
        let side = (i64::from(self.machine.target.vector_bytes()) / bytes).clamp(2, 16);
        let across = self.args[x];
        let down = self.args[y];
        let row = self.editor.split_to_run(down, side, LoopKind::Unrolled)?;
        let column = self.editor.split_to_run(across, side, LoopKind::Vectorized)?;
        // Wide elements come from memory, which gives long runs of a row fastest.
        let run = if bytes >= 4 { 1024 / bytes } else { i64::from(CACHE_LINE) / bytes };
        let tiles = (run.min(self.extent(y) / 8) / side).max(1);
        order.extend([row, column, self.editor.split(down, tiles)?, across]);
        Ok(self.strips_of(y, side * tiles))
    }
}
