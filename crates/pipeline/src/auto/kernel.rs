//! How an automatic schedule deals one stage's points to a GPU's blocks and threads.

use super::Editor;
use super::cost::{ReductionLoop, Survey};
use super::groups::{Place, Places};
use super::plan::Knob;
use crate::facts::MAX_CHANNELS;
use crate::gpu::lingers;
use crate::term::NodeId;
use crate::{Directive, Gpu, LoopKind, Result, TailStrategy, Var};

/// A function with fewer independent points than this is computed by the host.
pub(super) const LEAST_THREADS: f64 = 256.0;

/// How one dimension is dealt out: a block has so many threads, each with so many adjacent points.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub dimension: usize,
    pub threads: i64,
    pub points: i64,
}

pub(super) fn points(survey: &Survey, id: NodeId, dimensions: &[usize]) -> f64 {
    dimensions.iter().map(|&at| survey.extents[id][at] as f64).product()
}

/// Halves a thread's columns and rows until it has at most so many points.
fn shrink(each: &mut [i64; 2], most: f64) {
    while (each[0] * each[1]) as f64 > most.max(1.0) {
        each[usize::from(each[1] > 1 && 2 * each[1] >= each[0])] /= 2;
    }
}

/// One stage that becomes a kernel.
#[derive(Clone, Copy)]
pub(super) struct KernelStage<'a> {
    pub survey: &'a Survey,
    pub places: &'a Places,
    pub gpu: &'a Gpu,
    pub id: NodeId,
    pub at: usize,
}

impl KernelStage<'_> {
    fn extent(&self, dimension: usize) -> i64 {
        self.survey.extents[self.id][dimension]
    }

    fn moves(&self) -> bool {
        self.survey.moves(self.id, self.at)
    }

    /// Whether one point reads several rows of something, which the next row's point reads again.
    fn shares_rows(&self, dimension: usize) -> bool {
        let terms = &self.survey.terms;
        let node = &self.survey.graph.nodes[self.id];
        let calls = node.stages[self.at].calls.iter();
        let coordinates = calls.flat_map(|&call| terms[call].args.iter().copied());
        let mut rows = coordinates.filter(|&it| terms.uses(it, node.args[dimension]));
        rows.next().is_some_and(|first| rows.any(|other| other != first))
    }

    /// The most operations that a thread is given at once.
    fn budget(&self) -> f64 {
        5.0 * f64::from(self.gpu.tuning.registers)
    }

    fn enough_threads(&self) -> f64 {
        f64::from(self.gpu.compute_units * self.gpu.tuning.threads_per_unit)
    }

    fn reductions(&self) -> Vec<ReductionLoop> {
        self.survey.reductions(self.id, self.at)
    }

    /// Whether it is a long scatter with too few pure points to keep the device busy.
    pub fn has_few_points(&self, pure: &[usize]) -> bool {
        let domain = self.survey.reduction_points(self.id, self.at);
        self.moves()
            && points(self.survey, self.id, pure) < LEAST_THREADS
            && domain >= 16.0 * LEAST_THREADS
    }

    /// Channels do. So does a dimension that is a little longer, unless the device needs it for threads.
    pub fn stays_in_thread(&self, dimension: usize, pure: &[usize]) -> bool {
        let depth = &self.survey.roles[self.id].depth;
        let others = Vec::from_iter(pure.iter().copied().filter(|it| !depth.contains(it)));
        depth.contains(&dimension)
            && (self.extent(dimension) <= MAX_CHANNELS.into()
                || points(self.survey, self.id, &others) >= self.enough_threads())
    }

    /// Unrolls the dimensions that are channels. Returns the inner loops.
    fn unroll_channels(&self, editor: &mut Editor, dimensions: &[usize]) -> Result<Vec<Var>> {
        let args = self.survey.func(self.id).args();
        let channels = dimensions.iter().filter(|&&it| self.extent(it) <= MAX_CHANNELS.into());
        channels
            .map(|&it| editor.split_to_run(args[it], self.extent(it), LoopKind::Unrolled))
            .collect()
    }

    /// Shares the reduction among blocks and threads, which update atomically.
    pub fn scatter(&self, editor: &mut Editor, pure: &[usize]) -> Result<()> {
        let args = self.survey.func(self.id).args();
        let axes = self.reductions();
        let longest =
            (0..axes.len()).max_by_key(|&at| axes[at].extent).expect("it has a reduction");
        let along = axes.iter().position(|axis| axis.extent >= 64).unwrap_or(longest);
        let var = axes[along].var;
        let threads = self.gpu.tuning.tile.map(i64::from).iter().product::<i64>();
        // Into a large result, neighbouring threads should write neighbouring elements.
        let is_large =
            4.0 * self.survey.points(self.id) > self.survey.reduction_points(self.id, self.at);
        let each = (axes[along].extent / threads).clamp(1, if is_large { 1 } else { 16 });
        editor.apply(Directive::Atomic)?;
        let mut order = self.unroll_channels(editor, pure)?;
        if let Some(taps) = self.survey.scattered_taps(self.id, self.at).filter(|_| along > 0) {
            order.push(editor.split_to_run(taps.var, taps.extent, LoopKind::Unrolled)?);
        }
        order.push(editor.split_to_run(var, 1 << each.ilog2(), LoopKind::Unrolled)?);
        order.extend(
            pure.iter().map(|&at| args[at]).chain(axes[..along].iter().map(|axis| axis.var)),
        );
        let thread = editor.split_to_run(var, threads, LoopKind::GpuThreads)?;
        // Blocks are few and long, so that each adds its totals to the result only once.
        let mut outer = axes[along..].to_vec();
        outer[0].extent /= threads << each.ilog2();
        let at = (0..outer.len()).max_by_key(|&at| outer[at].extent).expect("there is one");
        let ReductionLoop { var: block, extent } = outer[at];
        let blocks = (2 * self.enough_threads() as i64 / threads).max(1);
        outer[at].var = editor.split(block, (extent / blocks).max(1))?;
        order.extend(outer.iter().map(|axis| axis.var).chain([thread, block]));
        editor.reorder(order)?;
        editor.apply(Directive::Run(block, LoopKind::GpuBlocks))
    }

    /// Shares a function that is staged for one block among that block's threads.
    pub fn share(&self, editor: &mut Editor, order: &[usize], lengths: &[i64]) -> Result<()> {
        let node = &self.survey.graph.nodes[self.id];
        let args = self.survey.func(self.id).args();
        let (shared, own) = order.split_at(2.min(order.len()));
        // A border puts a row's loads out of line, and then single ones are quicker.
        let most = if lengths[shared[0]].count_ones() == 1 { 4 } else { 1 };
        let lanes = self.gpu.tuning.vector_lanes(node.types[0].bytes()).min(most);
        let rows = shared.get(1).is_some_and(|&rows| self.shares_rows(rows));
        let mut each = [lanes.into(), if rows { 4 } else { 1 }];
        shrink(&mut each, self.budget() / (self.survey.work(&node.stages[0]) + 1.0));
        if node.stages.len() > 1 {
            each = [1, 1];
        }
        let mut loops = self.unroll_channels(editor, own)?;
        for (&dimension, points) in shared.iter().zip(each).filter(|it| it.1 > 1) {
            // An overlapping tail would spoil the alignment of all the others.
            let inner = editor.split_with(args[dimension], points, TailStrategy::GuardWithIf)?;
            editor.apply(Directive::Run(inner, LoopKind::Unrolled))?;
            loops.push(inner);
        }
        loops.extend(self.reductions().iter().map(|axis| axis.var));
        loops.extend(own.iter().chain(shared).map(|&at| args[at]));
        editor.reorder(loops)?;
        // One loop, since the region is a little larger than the block.
        let var = args[shared[0]];
        if let Some(&rows) = shared.get(1) {
            editor.apply(Directive::Fuse { inner: var, outer: args[rows], fused: var })?;
        }
        editor.apply(Directive::Run(var, LoopKind::GpuThreads))
    }

    /// The one or two of the `pure` dimensions that a block spans.
    pub fn sides(&self, pure: &[usize]) -> Vec<Side> {
        let KernelStage { survey, gpu, id, at, .. } = *self;
        let roles = &survey.roles[id];
        let node = &survey.graph.nodes[id];
        let mut threads = gpu.tuning.tile.map(i64::from);
        let rows = pure.get(1).copied().filter(|&rows| self.extent(rows) >= threads[1]);
        let bytes = i64::from(node.types[0].bytes());
        let lanes = (i64::from(gpu.tuning.vector_bytes) / bytes).max(1);
        let work = survey.work(&node.stages[at]) + 1.0;
        let has_lanes = survey.graph.computed().any(|(inner, _)| {
            self.places.place[inner] == Place::Lane
                && node.stages[at].calls_of(&survey.terms, inner).next().is_some()
        });
        let has_depth = roles.depth.iter().any(|&it| self.extent(it) > MAX_CHANNELS.into());
        let mut each = match rows {
            _ if Some(pure[0]) != roles.along || self.moves() || has_lanes || has_depth => [1, 1],
            Some(_) if at > 0 && survey.is_tiled(id) => [4, 4],
            Some(_) if work <= 5.0 && at == 0 && survey.transposed(id) == rows => {
                // A warp reads eight vectors of a row, and writes four.
                threads = [4.min(threads[0]), threads[0] * threads[1] / 4.min(threads[0])];
                let lanes = (16 / bytes).max(1);
                [lanes, if bytes <= 2 { 16 } else { 4 }]
            }
            Some(rows) if self.shares_rows(rows) => [lanes.min(8), 4],
            _ => [lanes, 1],
        };
        // A thread takes fewer points if their code would be long, or the device left idle.
        let depth: Vec<usize> =
            pure.iter().copied().filter(|it| roles.depth.contains(it)).collect();
        let all = points(survey, id, pure);
        let channels = points(survey, id, &depth);
        let enough = self.enough_threads();
        let most = (self.budget() / work).min(all / enough) / channels;
        shrink(&mut each, most);
        let pick =
            |knob, usual, allowed| survey.choices().pick(survey.func(id), knob, usual, allowed);
        let shifted = |count: i64, shift: i64| (count << 2 >> (2 - shift)).max(1);
        if !self.moves() {
            each[0] = shifted(each[0], pick(Knob::Lanes, 0, &[-2, -1, 0, 1, 2]));
            each[1] = rows.map_or(each[1], |_| pick(Knob::Rows, each[1], &[1, 2, 4, 8]));
        }
        threads[1] = shifted(threads[1], pick(Knob::Tasks, 0, &[-2, -1, 0, 1]));
        // A short row leaves its threads to the rows below.
        let useful =
            (self.extent(pure[0]) as u64).div_ceil(each[0] as u64).next_power_of_two() as i64;
        let whole = threads[0] * threads[1];
        let side = |dimension, threads, points| Side { dimension, threads, points };
        match rows {
            Some(rows) => {
                let width = threads[0].min(useful);
                vec![side(pure[0], width, each[0]), side(rows, whole / width, each[1])]
            }
            // Small blocks spread few threads over more of the device.
            None if all < enough => vec![side(pure[0], threads[0], each[0])],
            None => vec![side(pure[0], whole, each[0])],
        }
    }

    /// From the inside: a thread's channels and points, the reductions, threads, and blocks.
    pub fn tile(
        &self,
        editor: &mut Editor,
        sides: &[Side],
        channels: &[usize],
        planes: &[usize],
    ) -> Result<()> {
        let KernelStage { survey, id, .. } = *self;
        let args = survey.func(id).args();
        let mut order = self.unroll_channels(editor, channels)?;
        for side in sides.iter().filter(|side| side.points > 1) {
            order.push(editor.split_to_run(
                args[side.dimension],
                side.points,
                LoopKind::Unrolled,
            )?);
        }
        let reductions = self.reductions();
        // A scan then has several loads in flight, and keeps its running value in a register.
        let stage = &survey.graph.nodes[id].stages[self.at];
        if self.moves()
            && !stage.site.iter().any(|&it| lingers(&survey.terms, it, stage.roots[0].0))
            && let Some(&ReductionLoop { var, extent: 64.. }) = reductions.first()
        {
            order.push(editor.split_to_run(var, 8, LoopKind::Unrolled)?);
        }
        order.extend(
            reductions.iter().map(|axis| axis.var).chain(channels.iter().map(|&at| args[at])),
        );
        for side in sides {
            order.push(editor.split_to_run(
                args[side.dimension],
                side.threads,
                LoopKind::GpuThreads,
            )?);
        }
        let tiled: Vec<Var> = sides.iter().map(|side| args[side.dimension]).collect();
        let planes: Vec<Var> = planes.iter().map(|&at| args[at]).collect();
        editor.reorder([&order[..], &tiled, &planes].concat())?;
        for &var in planes.iter().skip(1) {
            editor.apply(Directive::Fuse { inner: planes[0], outer: var, fused: planes[0] })?;
        }
        let mut blocks = tiled.iter().chain(planes.first());
        blocks.try_for_each(|&var| editor.apply(Directive::Run(var, LoopKind::GpuBlocks)))
    }
}
