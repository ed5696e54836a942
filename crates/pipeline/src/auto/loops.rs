//! The directives that carry out a placement: strips, tiles, vectors and threads.

use cranelift_entity::SecondaryMap;
use manylane_target::CACHE_LINE;

use super::cost::{ReductionLoop, Survey, volume};
use super::forms::{Arranger, Form, Strips, Tile};
use super::groups::{Frame, Place, Places};
use super::plan::Knob;
use super::roles::Roles;
use super::{Automatic, Pin};
use crate::lower::graph::StageId;
use crate::term::NodeId;
use crate::{Directive, LoopKind, LoopLevel, Result, TailStrategy, Var};

/// Less work than this, in scalar operations, is not worth waking a thread for.
const LEAST_PARALLEL_WORK: f64 = 200_000.0;

/// The most rows and columns of a tile that is transposed in registers.
pub(super) const TRANSPOSED_ROWS: i64 = 16;

/// The loops of a function at which others are stored or computed.
#[derive(Clone, Default)]
struct Levels {
    strip: Option<Var>,
    row: Option<Var>,
    /// The innermost of a reduction that sweeps.
    swept: Option<Var>,
    /// By definition.
    tiles: Vec<Option<Tile>>,
}

/// Schedules `funcs`, which are listed consumers first.
pub(super) fn arrange(
    automatic: &mut Automatic,
    survey: &Survey,
    places: &Places,
    funcs: &[NodeId],
) -> Result<()> {
    let mut levels: SecondaryMap<NodeId, Levels> = SecondaryMap::new();
    for &id in funcs.iter().filter(|&&id| survey.pins[id] != Pin::Whole) {
        let node = &survey.graph.nodes[id];
        let func = survey.func(id);
        let place = places.place[id];
        let level = |owner: NodeId, var: Option<Var>| {
            LoopLevel::at(survey.func(owner), var.expect("a member's loop has been made"))
        };
        let mut editor = automatic.edit(func, 0);
        let mut unrolled = Vec::new();
        let computed = match place {
            Place::Root => Some(LoopLevel::Root),
            Place::Strip { leader } => Some(level(leader, levels[leader].strip)),
            Place::Row { leader, .. } => Some(level(leader, levels[leader].row)),
            Place::Swept { owner } => Some(level(owner, levels[owner].swept)),
            Place::Lane => survey.lane_host[id].and_then(|StageId { node: host, index }| {
                let tile = levels[host].tiles.get(index)?.as_ref()?;
                unrolled = survey.share_of_tile(id, host, tile)?;
                Some(level(host, Some(tile.vector)))
            }),
        };
        computed.into_iter().try_for_each(|it| editor.apply(Directive::ComputeAt(it)))?;
        if let Place::Row { leader, slides: true } = place {
            editor.apply(Directive::StoreAt(level(leader, levels[leader].strip)))?;
        }
        let Roles { along, interleaved, .. } = survey.roles[id];
        let is_free = place != Place::Lane && !node.is_output() && node.storage.order.is_sorted();
        if let Some(along) = along.filter(|&at| at > 0 && is_free && interleaved.is_none()) {
            let args = func.args();
            let order = [along].into_iter().chain(0..along).map(|at| args[at]);
            editor.apply(Directive::ReorderStorage(order.collect()))?;
        }
        for at in 0..node.stages.len() {
            let mut editor = automatic.edit(func, at);
            if survey.on_dsp[id] && place == Place::Root && !node.stages[at].loops.is_remote {
                editor.apply(Directive::Hexagon)?;
            }
            let mut stage = Arranger::new(editor, survey, places, StageId { node: id, index: at });
            let own = &mut levels[id];
            match place {
                Place::Lane => stage.arrange_in_lanes(&unrolled)?,
                _ if at == 1 && places.sweeps[id] => own.swept = Some(stage.sweep()?),
                _ => stage.arrange(own)?,
            }
            own.tiles.push(stage.tile);
        }
    }
    Ok(())
}

impl Survey {
    /// The dimensions of a function in lanes that its host's tile unrolls, and by how much.
    fn share_of_tile(&self, id: NodeId, host: NodeId, tile: &Tile) -> Option<Vec<(usize, i64)>> {
        let mut unrolled = Vec::new();
        for &(dimension, count) in &tile.unrolled {
            let mut own = 0..self.extents[id].len();
            match own.find(|&at| self.host_dimension(id, at, host) == Some(dimension)) {
                Some(at) => unrolled.push((at, count)),
                None if self.follows(id, self.graph.nodes[host].args[dimension]) => return None,
                None => {}
            }
        }
        Some(unrolled)
    }

    /// The side of the tiles in which a function is transposed, and how many make a block.
    pub fn transposed_tiles(&self, id: NodeId, rows: i64) -> [i64; 2] {
        let bytes = i64::from(self.graph.nodes[id].types[0].bytes());
        let vector = i64::from(self.machine_of(id).target.vector_bytes());
        let side = (vector / bytes).clamp(2, TRANSPOSED_ROWS).min(1 << rows.ilog2());
        // Wide elements come from memory, which gives long runs of a row fastest.
        let run = if bytes >= 4 { 1024 / bytes } else { i64::from(CACHE_LINE) / bytes };
        [side, (run.min(rows / 8) / side).max(1)]
    }

    pub fn transposed_band(&self, id: NodeId, lengths: &[i64]) -> i64 {
        let rows = self.roles[id].rows.map_or(1, |at| lengths[at]);
        self.transposed_tiles(id, rows).into_iter().product()
    }
}

impl Arranger<'_> {
    /// Cuts a leader into tiles and bands, gives a piece its form, and shares the pieces among threads.
    fn arrange(&mut self, levels: &mut Levels) -> Result<()> {
        let Arranger { survey, places, id, at, .. } = *self;
        let plain = Frame { roles: survey.roles[id].clone(), ..Frame::default() };
        let frame = places.frames[id].as_ref().filter(|it| it.stage == at).unwrap_or(&plain);
        let form = survey.form(id, at, &frame.roles);
        let mut pure = frame.roles.restricted(|at| self.stage.site[at] == self.node.args[at]);
        self.has_members = frame.has_members;
        self.is_cut = frame.cut.is_some();
        let tiles = frame.cut.map(|(at, size)| self.cut(at, size)).transpose()?;
        let mut outer = Vec::from_iter(tiles);
        let band = frame.band.zip(pure.rows);
        let steps = band.filter(|&(band, at)| band < self.lengths[at]);
        let steps = steps.map(|(band, at)| self.cut(at, band)).transpose()?;

        let mut order = Vec::new();
        let mut strips = match form {
            Form::Product { x, y } => Some(self.tile_product(x, y, &mut order)?),
            Form::Transposition { x, y } => Some(self.tile_transposition(x, y, &pure, &mut order)?),
            Form::Vectors { x } => self.vectorize_rows(x, &mut pure, band.is_some(), &mut order)?,
            Form::Scalars => self.interleave_scalars(&mut pure, &mut order)?,
        };
        let depth = pure.depth.iter().map(|&at| self.args[at]);
        order.extend(Vec::from_iter(depth.filter(|it| !order.contains(it))));
        if let Some((_, at)) = band {
            order.extend(Some(self.args[at]).filter(|it| !order.contains(it)));
            strips = steps.map(|(var, count)| Strips::Of(var, count));
        }
        let others = pure.outer.iter().map(|&at| (self.args[at], self.lengths[at]));
        outer.extend(others.filter(|it| !order.contains(&it.0)));
        let rows = pure.rows.map_or(1, |at| survey.extents[id][at]);
        if strips.is_none() && !outer.is_empty() {
            strips = Some(Strips::Tasks(outer.remove(0).0));
        }
        let [strip, row] = match strips {
            Some(strips) => self.make_tasks(order, strips, &outer, frame.overlap / rows as f64)?,
            None => self.editor.reorder(order).map(|()| [Var::OUTERMOST; 2])?,
        };
        if frame.has_members {
            (levels.strip, levels.row) = (Some(strip), Some(row));
        }
        Ok(())
    }

    /// Returns the loop over the pieces, and their number. The one within a piece keeps the name.
    fn cut(&mut self, dimension: usize, size: i64) -> Result<(Var, i64)> {
        let var = self.args[dimension];
        let outer = Var::fresh();
        let count = (self.lengths[dimension] + size - 1) / size;
        // A small piece gains more from a constant size than it loses by overlapping another.
        let overlaps = self.at == 0 && size <= 128 && count >= 4;
        let tail = if overlaps { TailStrategy::ShiftInwards } else { TailStrategy::GuardWithIf };
        let factor = (size as i32).into();
        self.editor.apply(Directive::Split { old: var, outer, inner: var, factor, tail })?;
        self.lengths[dimension] = self.lengths[dimension].min(size);
        Ok((outer, count))
    }

    /// A reduction in its host's lanes, with the `unrolled` rows of the host's tile innermost.
    fn arrange_in_lanes(&mut self, unrolled: &[(usize, i64)]) -> Result<()> {
        let mut order = Vec::new();
        for &(at, count) in unrolled {
            order.push(self.editor.split_to_run(self.args[at], count, LoopKind::Unrolled)?);
        }
        order.extend(self.unroll_reduction(unrolled.iter().map(|it| it.1).product())?);
        order.extend(self.args.iter().filter(|_| !unrolled.is_empty()));
        self.editor.reorder(order)
    }

    /// Puts the reduction's loops outermost. Returns the first of them.
    fn sweep(&mut self) -> Result<Var> {
        let roles = &self.survey.roles[self.id];
        let x = roles.along.expect("it was checked");
        let mut order = vec![self.vectorize(x, roles.interleaved, 1, false)?];
        let others = roles.depth.iter().chain(&roles.rows).chain(&roles.outer);
        let others = others.filter(|&&at| Some(at) != roles.interleaved);
        order.extend([&x].into_iter().chain(others).map(|&at| self.args[at]));
        let reductions = self.reductions();
        order.extend(reductions.iter().map(|ReductionLoop { var, .. }| var));
        self.editor.reorder(order)?;
        Ok(reductions[0].var)
    }

    /// How many of `extent` iterations make one task, if threads are worth using. Each task
    /// repeats a share of the whole, its `overlap`.
    pub fn task_size(&self, extent: i64, others: f64, overlap: f64) -> Option<i64> {
        let Arranger { survey, places, id, at, .. } = *self;
        if places.place[id] != Place::Root || self.machine.threads == 1 {
            return None;
        }
        let own = (survey.work(self.stage) + 1.0) * volume(&survey.root_extents(id, at));
        let work =
            if self.node.stages.len() == 1 || self.has_members { places.work[id] } else { own };
        let more = survey.choices().pick(survey.func(id), Knob::Tasks, 0, &[-2, -1, 0, 1, 2]);
        let more = 2f64.powi(more as i32);
        if work * more * more < LEAST_PARALLEL_WORK {
            return None;
        }
        // Many tasks even out the threads' speeds, but each strip starts its windows afresh.
        let threads = self.machine.threads as f64;
        let most = if survey.on_dsp[id] { 2.0 } else { 8.0 };
        let affordable = (others / (16.0 * overlap)).min(extent as f64 * others);
        let each = (affordable.min(work / LEAST_PARALLEL_WORK * 4.0) / threads).clamp(2.0, most);
        let tasks = ((each * more).floor().max(1.0) * threads / others).ceil() as i64;
        let size = (extent + tasks - 1) / tasks;
        // The last task overlaps the one before, and the DSP has too few for that to be little.
        let overlap = |size: &i64| (size - extent % size) % size;
        match survey.on_dsp[id] && size > 0 {
            true => ((size + 1) / 2..=size).rev().min_by_key(overlap),
            false => Some(size),
        }
    }

    /// Finishes the order of the loops with the strips and the `outer` loops, in parallel if there
    /// is work enough. Returns the loop over strips, and that over their rows.
    fn make_tasks(
        &mut self,
        mut order: Vec<Var>,
        strips: Strips,
        outer: &[(Var, i64)],
        overlap: f64,
    ) -> Result<[Var; 2]> {
        let (var, extent) = match strips {
            Strips::Of(var, extent) => (var, extent),
            Strips::Tasks(var) => (var, 0),
        };
        let size = self.task_size(extent, outer.iter().map(|it| it.1 as f64).product(), overlap);
        let row = match (strips, size) {
            (Strips::Of(..), Some(size)) if self.has_members && !self.survey.on_dsp[self.id] => {
                self.editor.split_with(var, size, TailStrategy::GuardWithIf)?
            }
            (Strips::Of(..), Some(size)) if size > 1 || self.has_members => {
                self.editor.split(var, size)?
            }
            _ => var,
        };
        order.extend((row != var).then_some(row));
        order.extend([var].into_iter().chain(outer.iter().map(|it| it.0)));
        self.editor.reorder(order)?;
        if size.is_none() {
            let around = outer.first().map_or(Var::OUTERMOST, |it| it.0);
            return Ok([if let Strips::Of(..) = strips { around } else { var }, row]);
        }
        for &(outer, _) in outer {
            self.editor.apply(Directive::Fuse { inner: var, outer, fused: var })?;
        }
        self.editor.apply(Directive::Run(var, LoopKind::Parallel))?;
        Ok([var, row])
    }
}
