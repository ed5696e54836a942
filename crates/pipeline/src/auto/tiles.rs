//! Automatic schedules for a GPU: a kernel for each function that is not inlined, in tiles of the
//! size that the device's model likes, with stencils' producers staged in shared memory.

use cranelift_entity::SecondaryMap;

use super::Automatic;
use super::cost::{Survey, volume};
use super::groups::{Place, Places};
use super::kernel::{KernelStage, LEAST_THREADS, points};
use super::plan::Knob;
use super::roles::Roles;
use crate::language::op::Op;
use crate::language::rfactor;
use crate::lower::bounds::{Bounds, Extent};
use crate::lower::graph::{StageId, callee};
use crate::term::{NodeId, Span, Term};
use crate::{Directive, Gpu, LoopLevel, Result};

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

/// Schedules what suits the device. Returns the functions that are left for the host. Unless the
/// survey `is_exact`, its sizes are guesses.
pub(super) fn arrange(
    automatic: &mut Automatic,
    survey: &mut Survey,
    places: &Places,
    gpu: &Gpu,
    is_exact: bool,
) -> Result<Vec<NodeId>> {
    let mut tiles = SecondaryMap::<NodeId, Option<Tile>>::new();
    let mut left = Vec::new();
    let computed: Vec<NodeId> = survey.graph.computed().map(|(id, _)| id).rev().collect();
    for id in computed.into_iter().filter(|&id| places.place[id] != Place::Lane) {
        let roles = &survey.roles[id].clone();
        let func = survey.func(id).clone();
        let node = &survey.graph.nodes[id];
        let Roles { along, rows, outer, depth, .. } = roles;
        let order: Vec<usize> =
            along.iter().chain(rows).chain(outer).chain(depth).copied().collect();
        let pure = |at: usize| -> Vec<usize> {
            order.iter().copied().filter(|&it| node.stages[at].site[it] == node.args[it]).collect()
        };
        let stages: Vec<Vec<usize>> = (0..node.stages.len()).map(pure).collect();
        let is_atomic = |at: usize| {
            let update = &automatic.program.data(&func).definitions[at];
            KernelStage { survey, places, gpu, id, at }.has_few_points(&stages[at])
                && rfactor::suits_gpu_atomics(update)
        };
        let atomic: Vec<bool> = (0..stages.len()).map(is_atomic).collect();
        let is_small = stages.iter().any(|it| points(survey, id, it) < LEAST_THREADS);
        if is_small && !atomic.contains(&true) || reports(survey, places, id) {
            left.push(id);
            continue;
        }
        let args = func.args();
        let is_pure = stages.len() == 1;
        let is_output = node.is_output();
        let vars = |dimensions: &[usize]| dimensions.iter().map(|&at| args[at]).collect::<Vec<_>>();
        let mut editor = automatic.edit(&func, 0);
        if !is_output && order[0] > 0 {
            editor.apply(Directive::ReorderStorage(vars(&order)))?;
        }
        // A scatter within each point of a tile would otherwise go to main memory at each step.
        let scatters_in_tile =
            stages.iter().all(|pure| pure.starts_with(&order[..2.min(order.len())]))
                && (0..stages.len()).any(|at| survey.moves(id, at));
        if (is_pure || scatters_in_tile)
            && !is_output
            && survey.choices().decide(&func, Knob::Joins, gpu.tuning.has_fast_local_memory)
            && let Some((level, lengths)) =
                stage_in_shared_memory(survey, id, &mut tiles, is_exact)?
        {
            editor.apply(Directive::ComputeAt(level))?;
            for (at, pure) in stages.iter().enumerate() {
                KernelStage { survey, places, gpu, id, at }.share(
                    &mut automatic.edit(&func, at),
                    pure,
                    &lengths,
                )?;
            }
            continue;
        }
        editor.apply(Directive::ComputeAt(LoopLevel::Root))?;
        let mut extent = survey.regions[id].clone().expect("it was measured");
        for (at, pure) in stages.iter().enumerate() {
            let kernel = KernelStage { survey, places, gpu, id, at };
            if atomic[at] {
                kernel.scatter(&mut automatic.edit(&func, at), pure)?;
            }
            if atomic[at] || pure.is_empty() {
                continue;
            }
            let sides = kernel.sides(pure);
            let (channels, planes): (Vec<usize>, Vec<usize>) =
                pure[sides.len()..].iter().partition(|&&it| kernel.stays_in_thread(it, pure));
            kernel.tile(&mut automatic.edit(&func, at), &sides, &channels, &planes)?;
            let lengths = sides.iter().map(|side| (side.dimension, side.threads * side.points));
            for (dimension, length) in lengths.chain(planes.iter().map(|&at| (at, 1))) {
                let first = survey.terms.variable();
                extent.stages[at][dimension] =
                    Span { first, last: survey.terms.offset(first, length - 1) };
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

/// Whether a function, or one that is computed at each of its points, has a `print` or a `require`
/// of its own points. Only the host can make those.
fn reports(survey: &Survey, places: &Places, id: NodeId) -> bool {
    let terms = &survey.terms;
    let is_report = |term: Term| match terms.op(term) {
        Some(Op::Report(number)) => {
            !(survey.graph.reports[number as usize].is_error
                && terms.is_uniform(terms[term].args[1]))
        }
        _ => false,
    };
    survey.graph.nodes[id].stages.iter().any(|stage| {
        let mut inner = stage.calls.iter().map(|&call| callee(terms, call));
        terms.collect(stage.exprs(), |_| true).into_iter().any(is_report)
            || inner.any(|it| {
                it != id && places.place[it] == Place::Lane && reports(survey, places, it)
            })
    })
}

/// The level of its consumer's blocks, if what each needs is small and is mostly its own. With it
/// come the lengths of that part.
fn stage_in_shared_memory(
    survey: &mut Survey,
    id: NodeId,
    tiles: &mut SecondaryMap<NodeId, Option<Tile>>,
    is_exact: bool,
) -> Result<Option<(LoopLevel, Vec<i64>)>> {
    let consumers = survey.graph.consumers(&survey.terms, id);
    let (&[StageId { node: consumer, .. }], true) =
        (&consumers[..], survey.graph.nodes[id].bounds.iter().all(Option::is_none))
    else {
        return Ok(None);
    };
    let Some(tile) = &mut tiles[consumer] else { return Ok(None) };
    let Some(needed) = survey.needed(id, &consumers, |_, _| Some(tile.extent.clone()))? else {
        return Ok(None);
    };
    let bounds = Bounds { graph: &survey.graph, returns: &survey.returns };
    let needed = bounds.extent(&mut survey.terms, id, &needed)?.whole;
    // A length that does not cancel to a constant may depend on the sizes of the buffers.
    let length = |&Span { first, last }: &Span| {
        let moves = is_exact
            || !survey.terms.is_uniform(first)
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
    Ok(suits.then(|| (tile.level.clone(), lengths)))
}
