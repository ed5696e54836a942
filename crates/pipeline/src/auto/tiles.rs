//! Automatic schedules for a GPU: a kernel for each function that is not inlined, in tiles of the
//! size that the device's model likes, with stencils' producers staged in shared memory.

use cranelift_entity::SecondaryMap;

use super::cost::{Survey, volume};
use super::groups::{Place, Places};
use super::{Automatic, Editor};
use crate::lower::bounds::Extent;
use crate::term::NodeId;
use crate::{Directive, Gpu, LoopKind, LoopLevel, Result, Var};

/// A function with fewer independent points than this is computed by the host.
const LEAST_THREADS: f64 = 256.0;

/// The most shared memory that one tile's producers take, so that several tiles run at once.
const MAX_STAGED_BYTES: f64 = 16384.0;

/// A kernel's result, as its producers see it.
#[derive(Clone)]
struct Tile {
    level: LoopLevel,
    /// What one block computes.
    extent: Extent,
    staged_bytes: f64,
}

/// Schedules what suits the device. Returns the functions that are left for the host.
pub(super) fn arrange(
    automatic: &mut Automatic,
    survey: &mut Survey,
    places: &Places,
    gpu: &Gpu,
) -> Result<Vec<NodeId>> {
    let (mut tiles, mut left) = (SecondaryMap::<NodeId, Option<Tile>>::new(), Vec::new());
    let computed: Vec<NodeId> = survey.graph.computed().map(|(id, _)| id).rev().collect();
    for id in computed {
        let (roles, func) = (&places.roles[id], survey.func(id).clone());
        if places.place[id] == Place::Lane {
            continue;
        }
        let order: Vec<usize> = roles
            .along
            .iter()
            .chain(&roles.rows)
            .chain(&roles.outer)
            .chain(&roles.depth)
            .copied()
            .collect();
        let (args, node) = (func.args(), &survey.graph.nodes[id]);
        let pure = |at: usize| -> Vec<usize> {
            order.iter().copied().filter(|&it| node.stages[at].site[it] == node.args[it]).collect()
        };
        let stages: Vec<Vec<usize>> = (0..node.stages.len()).map(pure).collect();
        if stages.iter().any(|pure| {
            pure.iter().map(|&at| survey.extents[id][at] as f64).product::<f64>() < LEAST_THREADS
        }) {
            left.push(id);
            continue;
        }
        let (is_pure, is_output) = (stages.len() == 1, node.is_output());
        let mut editor = automatic.edit(&func, 0);
        if !is_output && order[0] > 0 {
            editor.apply(Directive::ReorderStorage(order.iter().map(|&at| args[at]).collect()))?;
        }
        if is_pure
            && !is_output
            && gpu.tuning.has_fast_local_memory
            && let Some(level) = stage_in_shared_memory(survey, id, &mut tiles)?
        {
            editor.apply(Directive::ComputeAt(level))?;
            editor.reorder(
                order[2.min(order.len())..]
                    .iter()
                    .chain(order.iter().take(2))
                    .map(|&at| args[at])
                    .collect(),
            )?;
            order
                .iter()
                .take(2)
                .try_for_each(|&at| editor.apply(Directive::Run(args[at], LoopKind::GpuThreads)))?;
            continue;
        }
        editor.apply(Directive::ComputeAt(LoopLevel::Root))?;
        let [width, height] = gpu.tuning.tile.map(i64::from);
        let each = i64::from(gpu.tuning.vector_lanes(survey.graph.nodes[id].types[0].bytes()));
        let mut extent = survey.regions[id].clone().expect("it was measured");
        for (at, pure) in stages.iter().enumerate() {
            let has_rows = pure.get(1).is_some_and(|&rows| survey.extents[id][rows] >= height);
            let sides = if has_rows { vec![width, height] } else { vec![width * height] };
            // Channels stay within a thread.
            let (short, long): (Vec<usize>, Vec<usize>) =
                pure[sides.len()..].iter().partition(|it| roles.depth.contains(it));
            let vars =
                |dimensions: &[usize]| dimensions.iter().map(|&at| args[at]).collect::<Vec<Var>>();
            let within = [
                &survey.graph.nodes[id].stages[at].loops.roots[..survey.func_axes(id, at)],
                &vars(&short),
            ]
            .concat();
            tile(
                &mut automatic.edit(&func, at),
                within,
                (&vars(&pure[..sides.len()]), &sides),
                each,
                &vars(&long),
            )?;
            for (&dimension, side) in pure
                .iter()
                .zip(&sides)
                .map(|(at, side)| (at, side * if *at == pure[0] { each } else { 1 }))
                .chain(long.iter().map(|at| (at, 1)))
            {
                let first = survey.terms.variable();
                extent.stages[at][dimension] = (first, survey.terms.offset(first, side - 1));
            }
        }
        tiles[id] = is_pure.then(|| Tile {
            level: LoopLevel::at(&func, args[order[0]]),
            extent,
            staged_bytes: 0.0,
        });
    }
    Ok(left)
}

/// Threads over tiles of the `tiled` variables, each taking `each` adjacent points of the first.
fn tile(
    editor: &mut Editor,
    mut order: Vec<Var>,
    (tiled, sides): (&[Var], &[i64]),
    each: i64,
    outer: &[Var],
) -> Result<()> {
    if each > 1 {
        order.push(editor.split_to_run(tiled[0], each, LoopKind::Unrolled)?);
    }
    for (&var, &side) in tiled.iter().zip(sides) {
        order.push(editor.split_to_run(var, side, LoopKind::GpuThreads)?);
    }
    editor.reorder([&order, tiled, outer].concat())?;
    for &var in outer.iter().skip(1) {
        editor.apply(Directive::Fuse { inner: outer[0], outer: var, fused: outer[0] })?;
    }
    tiled
        .iter()
        .chain(outer.first())
        .try_for_each(|&var| editor.apply(Directive::Run(var, LoopKind::GpuBlocks)))
}

/// The level of its consumer's blocks, if what each needs is small and is mostly its own.
fn stage_in_shared_memory(
    survey: &mut Survey,
    id: NodeId,
    tiles: &mut SecondaryMap<NodeId, Option<Tile>>,
) -> Result<Option<LoopLevel>> {
    let consumers = survey.graph.consumers(&survey.terms, id);
    let (&[(consumer, _)], true) =
        (&consumers[..], survey.graph.nodes[id].bounds.iter().all(Option::is_none))
    else {
        return Ok(None);
    };
    let Some(tile) = &mut tiles[consumer] else { return Ok(None) };
    let Some(needed) = survey.needed(id, &consumers, |_, _| Some(tile.extent.clone()))? else {
        return Ok(None);
    };
    // A length that does not cancel to a constant may depend on the sizes of the buffers.
    let length = |&(first, last): &(_, _)| {
        let moves = !survey.terms.is_uniform(first)
            || survey.terms.difference(last, first).constant < crate::facts::MAX_CHANNELS.into();
        let extent = survey.terms.extent(first, last);
        survey.terms.as_int(extent).filter(|_| moves)
    };
    let Some(lengths) = needed.iter().map(length).collect::<Option<Vec<i64>>>() else {
        return Ok(None);
    };
    let blocks =
        volume(&survey.extents[consumer]) / volume(&survey.lengths(&tile.extent.stages[0]));
    let bytes = volume(&lengths)
        * survey.graph.nodes[id].types.iter().map(|ty| f64::from(ty.bytes())).sum::<f64>();
    let suits = tile.staged_bytes + bytes <= MAX_STAGED_BYTES
        && blocks * volume(&lengths) <= 2.0 * volume(&survey.extents[id]);
    tile.staged_bytes += if suits { bytes } else { 0.0 };
    Ok(suits.then(|| tile.level.clone()))
}
