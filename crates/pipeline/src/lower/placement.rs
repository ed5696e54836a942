//! Which loop computes and which stores each function, and whether that is legal.
//!
//! `f.compute_at(g, y)` names a variable. It is resolved to the loop over `y` in each definition of
//! `g` that uses `f`, and no use of `f` may lie outside those loops.

use std::fmt::Write;

use cranelift_entity::SecondaryMap;

use super::graph::{Graph, Node, StageId};
use crate::language::schedule::{Fusion, LoopOf, ScheduledLoop, stage_name};
use crate::term::{NodeId, Terms};
use crate::{LoopKind, LoopLevel, Result, Var, bail, ensure};

/// The body of a loop, or of the whole pipeline.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Level {
    #[default]
    Root,
    /// `position` counts from the innermost loop of the stage.
    Loop { node: NodeId, stage: usize, position: usize },
}

/// A function that is computed in several definitions of its consumer has its loops in each, so
/// there are several paths from one of those loops out to the root.
#[derive(Clone, Copy)]
enum Paths {
    Some,
    Every,
}

#[derive(Default)]
pub(crate) struct Placement {
    /// One level, or one in each definition that uses it.
    compute: SecondaryMap<NodeId, Vec<Level>>,
    /// Where it differs from the level that computes.
    store: SecondaryMap<NodeId, Vec<Level>>,
}

/// Inlining would move a function that is marked for the DSP to wherever it is used.
pub(super) fn check_remote_stages(graph: &Graph) -> Result<()> {
    for (_, node) in graph.computed().filter(|(_, node)| node.can_inline()) {
        ensure!(
            node.storage.compute != LoopLevel::Inline || !node.stages[0].loops.is_remote,
            Schedule,
            "{} is computed inline, so it has no loops for `hexagon()`: give it `compute_root()`",
            node.name()
        );
    }
    Ok(())
}

/// Refuses the directives that mean nothing for a function that is computed inline.
fn ensure_needs_no_level(node: &Node) -> Result<()> {
    let is_fused = node.stages.iter().any(|stage| stage.loops.fusion.is_some());
    let storage = &node.storage;
    for (is_given, directive) in
        [(storage.is_memoized, "memoize"), (storage.is_async, "async_"), (is_fused, "compute_with")]
    {
        ensure!(
            !is_given,
            Schedule,
            "{} is computed inline, but `{directive}` needs a level such as `compute_root()`",
            node.name()
        );
    }
    Ok(())
}

impl Placement {
    pub fn new(terms: &Terms, graph: &Graph) -> Result<Placement> {
        let mut placement = Placement::default();
        for (id, node) in graph.computed().rev() {
            let name = node.name();
            let storage = &node.storage;
            if storage.compute == LoopLevel::Inline && !node.is_output() {
                ensure_needs_no_level(node)?;
            }
            let innermost =
                |StageId { node, index }| Level::Loop { node, stage: index, position: 0 };
            let uses: Vec<Level> = graph.consumers(terms, id).into_iter().map(innermost).collect();
            placement.compute[id] = match &storage.compute {
                LoopLevel::At(at) if node.is_output() => {
                    bail!(
                        Schedule,
                        "{name} is an output, so it cannot be computed at {}.{}",
                        at.name,
                        at.var
                    )
                }
                LoopLevel::At(at) => placement.resolve(graph, (name, "computed"), at, &uses)?,
                LoopLevel::Inline if !node.is_output() => uses.clone(),
                _ => vec![Level::Root],
            };

            let stored = match &storage.store {
                None | Some(LoopLevel::Inline) => continue,
                Some(LoopLevel::Root) => vec![Level::Root],
                Some(LoopLevel::At(at)) => placement.resolve(graph, (name, "stored"), at, &uses)?,
            };
            ensure!(
                storage.compute != LoopLevel::Inline || node.is_output(),
                Schedule,
                "{name} has a store level, but is computed inline"
            );
            let computed = &placement.compute[id];
            for &level in computed {
                placement.check_between(graph, name, &stored, level)?;
            }
            if stored != *computed {
                placement.store[id] = stored;
            }
        }
        for node in graph.nodes.values().filter(|node| {
            node.inlined && !node.stages.is_empty() && node.storage.compute == LoopLevel::Inline
        }) {
            let name = node.name();
            ensure!(
                node.storage.store.is_none(),
                Schedule,
                "{name} has a store level, but is computed inline"
            );
            ensure_needs_no_level(node)?;
            let nest = &node.stages[0].loops.nest;
            if let Some(it) =
                nest.iter().find(|it| it.kind != LoopKind::Serial).filter(|_| node.can_inline())
            {
                bail!(
                    Schedule,
                    "{name} is computed inline, so it has no loop for `{}` of {}",
                    it.kind,
                    it.var
                );
            }
        }
        Ok(placement)
    }

    /// Checks the loops from `level` out to where a function is stored, along every path.
    fn check_between(
        &self,
        graph: &Graph,
        name: &str,
        stored: &[Level],
        level: Level,
    ) -> Result<()> {
        if stored.contains(&level) {
            return Ok(());
        }
        ensure!(
            self.lies_within(level, stored, Paths::Every),
            Schedule,
            "{name} is stored inside the loop that computes it"
        );
        let Level::Loop { node, stage, position } = level else { return Ok(()) };
        let nest = &graph.nodes[node].stages[stage].loops.nest;
        let ScheduledLoop { kind, var, .. } = nest[position];
        ensure!(
            matches!(kind, LoopKind::Serial | LoopKind::Unrolled),
            Schedule,
            "{name} is stored outside the `{kind}` loop over {var} but computed inside it, which is a race"
        );
        let next = [Level::Loop { node, stage, position: position + 1 }];
        let around = if position + 1 < nest.len() { &next[..] } else { &self.compute[node] };
        around.iter().try_for_each(|&level| self.check_between(graph, name, stored, level))
    }

    /// Finds the loop that `at` names in each definition that has any of the `uses` within it.
    fn resolve(
        &self,
        graph: &Graph,
        (name, verb): (&str, &str),
        at: &LoopOf,
        uses: &[Level],
    ) -> Result<Vec<Level>> {
        let owner = &at.name;
        let var = at.var;
        let claim = format!("{name} cannot be {verb} at {owner}.{var}");
        let Some(id) = graph.find(at.func) else {
            bail!(Schedule, "{claim}: {owner} is not part of the pipeline");
        };
        let node = &graph.nodes[id];
        ensure!(!node.inlined, Schedule, "{claim}: {owner} is computed inline, so it has no loops");
        let level = |(stage, it): (usize, &super::graph::Stage)| {
            Some(Level::Loop { node: id, stage, position: it.loops.position(var)? })
        };
        let candidates: Vec<Level> =
            node.stages.iter().enumerate().rev().filter_map(level).collect();
        ensure!(!candidates.is_empty(), Schedule, "{claim}: {owner} has no loop over {var}");
        let serves =
            |&level: &Level| uses.iter().any(|&used| self.lies_within(used, &[level], Paths::Some));
        let found: Vec<Level> = candidates.into_iter().filter(serves).collect();
        let outside = uses.iter().find(|&&used| !self.lies_within(used, &found, Paths::Every));
        let Some(&Level::Loop { node, stage, .. }) = outside else { return Ok(found) };
        bail!(
            Schedule,
            "{claim}: {} uses it outside that loop",
            stage_name(graph.nodes[node].name(), stage)
        )
    }

    /// Whether `inner` is one of the `outer` levels or lies within one.
    fn lies_within(&self, inner: Level, outer: &[Level], paths: Paths) -> bool {
        if outer.contains(&Level::Root) {
            return true;
        }
        let Level::Loop { node: own, stage: at, position: depth } = inner else { return false };
        let mut may_be_further_out = false;
        for &level in outer {
            let Level::Loop { node, stage, position } = level else { continue };
            if node == own && stage == at && position >= depth {
                return true;
            }
            may_be_further_out |= node > own;
        }
        let around = &self.compute[own];
        let is_within = |&level: &Level| self.lies_within(level, outer, paths);
        may_be_further_out
            && match paths {
                Paths::Some => around.iter().any(is_within),
                Paths::Every => !around.is_empty() && around.iter().all(is_within),
            }
    }

    /// For each function, whether it is computed at `level` or within it.
    pub fn inside(&self, graph: &Graph, level: Level) -> SecondaryMap<NodeId, bool> {
        let mut inside: SecondaryMap<NodeId, bool> = SecondaryMap::new();
        for (id, _) in graph.computed().rev() {
            inside[id] = self.compute[id].iter().any(|&at| match (level, at) {
                (Level::Loop { node: owner, .. }, Level::Loop { node, .. }) if node != owner => {
                    inside[node]
                }
                _ => self.lies_within(at, &[level], Paths::Some),
            });
        }
        inside
    }

    pub fn computes(&self, level: Level, node: NodeId) -> bool {
        self.compute[node].contains(&level)
    }

    pub fn stores(&self, level: Level, node: NodeId) -> bool {
        let stored = &self.store[node];
        if stored.is_empty() { self.computes(level, node) } else { stored.contains(&level) }
    }

    /// Whether anything is computed or stored at `level`.
    pub fn is_used(&self, level: Level) -> bool {
        self.compute.keys().any(|node| self.computes(level, node) || self.stores(level, node))
    }

    /// The loops as the schedule describes them, in the form of Halide's `print_loop_nest`.
    pub fn describe(&self, terms: &Terms, graph: &Graph) -> String {
        let mut text = String::new();
        self.describe_level(terms, graph, Level::Root, 0, &mut text);
        text
    }

    /// Returns the depth of what follows the producers.
    fn describe_level(
        &self,
        terms: &Terms,
        graph: &Graph,
        level: Level,
        mut depth: usize,
        text: &mut String,
    ) -> usize {
        let line = |text: &mut String, depth: usize, line: String| {
            writeln!(text, "{:1$}{line}", "", 2 * depth).expect("strings grow");
            depth + 1
        };
        for (_, node) in graph.computed().filter(|(id, _)| self.store[*id].contains(&level)) {
            depth = line(text, depth, format!("store {}:", node.name()));
        }
        for (id, node) in graph.computed().filter(|(id, _)| self.computes(level, *id)) {
            line(text, depth, format!("produce {}:", node.name()));
            for (at, stage) in node.stages.iter().enumerate() {
                let mut depth = depth + 1;
                if let Some(Fusion { with: LoopOf { name, var, .. }, stage, .. }) =
                    &stage.loops.fusion
                {
                    line(text, depth, format!("with {} down to {var}:", stage_name(name, *stage)));
                }
                for (position, it) in stage.loops.nest.iter().enumerate().rev() {
                    let kind = match it.kind {
                        LoopKind::Serial => "for",
                        LoopKind::Parallel => "parallel",
                        LoopKind::Vectorized => "vectorized",
                        LoopKind::Unrolled => "unrolled",
                        LoopKind::GpuBlocks => "gpu_block",
                        LoopKind::GpuThreads => "gpu_thread",
                    };
                    let range = stage
                        .constant_extent(terms, it.number)
                        .map(|n| format!(" in [0, {}]", n - 1));
                    if it.var != Var::OUTERMOST {
                        depth = line(
                            text,
                            depth,
                            format!("{kind} {}{}:", it.var, range.unwrap_or_default()),
                        );
                    }
                    depth = self.describe_level(
                        terms,
                        graph,
                        Level::Loop { node: id, stage: at, position },
                        depth,
                        text,
                    );
                }
                line(text, depth, format!("{}(...) = ...", node.name()));
            }
            if !node.is_output() {
                depth = line(text, depth, format!("consume {}:", node.name()));
            }
        }
        depth
    }
}
