//! Reductions that run within their consumer's vector lanes, and the tiles of registers that they fill.
//!
//! ```text
//! for x, in vectors:
//!   total[0..6] = 0
//!   for r: for i in 0..6, unrolled: total[i] += a(r, y + i) * b(x, r)
//!   for i in 0..6, unrolled: out(x, y + i) = max(total[i], 0)
//! ```

use super::Pin;
use super::cost::{Survey, volume};
use super::plan::Knob;
use crate::lower::graph::{Stage, StageId};
use crate::term::{NodeId, Term};

/// A reduction over more points than this is tiled or streamed, not run lane by lane.
pub(super) const SHORT_REDUCTION: f64 = 128.0;

/// A longer product is cut into panels, since one operand's tile would leave the cache.
const LONGEST_PRODUCT: f64 = 2400.0;

/// Some rows that are computed together.
#[derive(Clone, Copy)]
pub(super) struct Unrolled {
    pub dimension: usize,
    pub count: i64,
}

impl Survey {
    /// Whether some of what a stage reads serves all of `y`, and some all of `x`.
    fn shares_reads(&self, stage: &Stage, x: Term, y: Term) -> bool {
        let uses = |call, variable| self.terms.uses(call, variable);
        let only = |a, b| stage.calls.iter().any(|&call| uses(call, a) && !uses(call, b));
        only(y, x) && only(x, y)
    }

    /// If a reduction is like a product of matrices, the dimension that is not vectorized.
    pub fn product(&self, id: NodeId) -> Option<usize> {
        let node = &self.graph.nodes[id];
        let roles = &self.roles[id];
        let x = roles.along.filter(|&x| node.is_pure_in(x))?;
        let others = roles.depth.iter().chain(&roles.outer).filter(|_| self.has_vectors());
        roles.rows.iter().chain(others).copied().find(|&y| {
            let tiles = |at: usize| {
                self.reduction_points(id, at) >= 16.0
                    && self.shares_reads(&node.stages[at], node.args[x], node.args[y])
            };
            node.is_pure_in(y) && self.extents[id][y] > 1 && (1..node.stages.len()).any(tiles)
        })
    }

    /// Whether a function's reduction is computed in tiles of its rows and columns.
    pub fn is_tiled(&self, id: NodeId) -> bool {
        self.product(id).is_some_and(|it| Some(it) == self.roles[id].rows)
    }

    /// Whether a function with updates is best computed a point at a time, given a consumer to suit.
    pub fn suits_lanes(&self, id: NodeId) -> bool {
        let node = &self.graph.nodes[id];
        let can = node.stages.len() > 1
            && !node.is_output()
            && self.pins[id] == Pin::Free
            && (0..node.args.len()).all(|at| node.is_pure_in(at) && node.bounds[at].is_none());
        let points = (1..node.stages.len()).map(|at| self.reduction_points(id, at));
        let is_within = |most| points.clone().all(|it| it <= most);
        can && match self.has_vectors() {
            false => is_within(4.0 * SHORT_REDUCTION) && !self.is_tiled(id),
            true => {
                let walks_rows = (1..node.stages.len()).all(|at| self.walks_rows(id, at));
                let usual = match self.product(id) {
                    _ if (1..node.stages.len()).any(|at| self.slides_on_dsp(id, at)) => false,
                    Some(_) => is_within(LONGEST_PRODUCT),
                    None => is_within(4.0 * SHORT_REDUCTION) || walks_rows,
                };
                self.choices().decide(self.func(id), Knob::InLanes, usual)
            }
        }
    }

    /// Whether each lane of an update reads along a row of its own as the reduction runs.
    pub fn walks_rows(&self, id: NodeId, at: usize) -> bool {
        let (first, _) = self.graph.nodes[id].stages[at].roots[0];
        let walks =
            |call| self.row_coordinate(call).is_some_and(|it| self.advances_with(it, first));
        let crossings = self.crossings(id, at);
        at > 0 && !self.on_dsp[id] && !crossings.is_empty() && crossings.into_iter().all(walks)
    }

    /// The only consumer of a function and its coordinates there, if it needs each point about once.
    fn sole_use(&self, id: NodeId) -> Option<(StageId, &[Term])> {
        let &[consumer] = &self.consumers[id][..] else { return None };
        let mut calls = self.graph.stage(consumer).calls_of(&self.terms, id);
        let site = &self.terms[calls.next()?].args;
        let points = volume(&self.root_extents(consumer.node, consumer.index));
        let suits = calls.all(|call| self.terms[call].args == *site)
            && site.iter().all(|&coordinate| !self.terms[coordinate].reads)
            && points <= 1.25 * volume(&self.extents[id]);
        suits.then_some((consumer, site))
    }

    /// Settles which functions are computed in their consumers' lanes.
    pub fn find_lanes(&mut self) {
        for id in Vec::from_iter(self.graph.computed().map(|it| it.0).rev()) {
            let host = self.sole_use(id).filter(|&(consumer, site)| {
                let host = consumer.node;
                let along = self.roles[host].along.map(|at| self.graph.nodes[host].args[at]);
                let is_aligned = self.roles[id]
                    .along
                    .is_none_or(|at| along.is_some_and(|it| self.terms.uses(site[at], it)));
                let has_tile = |y| {
                    consumer.index == 0
                        && self.lane_host[host].is_none()
                        && self.pins[host] != Pin::Whole
                        && self.host_dimension(id, y, host).is_some()
                };
                self.on_dsp[host] == self.on_dsp[id]
                    && (!self.has_vectors() || is_aligned && self.product(id).is_none_or(has_tile))
            });
            self.lane_host[id] = host.map(|it| it.0).filter(|_| self.suits_lanes(id));
        }
    }

    /// The dimension of its host that a dimension of a function in lanes advances with.
    pub fn host_dimension(&self, id: NodeId, dimension: usize, host: NodeId) -> Option<usize> {
        let (_, site) = self.sole_use(id)?;
        let args = &self.graph.nodes[host].args;
        (0..args.len()).find(|&at| {
            let sum = self.terms.linear(site[dimension]);
            sum.parts[..] == [(args[at], 1)]
                && site.iter().filter(|&&it| self.terms.uses(it, args[at])).count() == 1
        })
    }

    /// Whether a function in lanes is read at coordinates that hold this variable of its host.
    pub fn follows(&self, id: NodeId, variable: Term) -> bool {
        self.sole_use(id).is_some_and(|it| it.1.iter().any(|&it| self.terms.uses(it, variable)))
    }

    /// The functions that are computed in a stage's lanes, at first hand.
    pub fn guests(&self, host: StageId) -> impl Iterator<Item = NodeId> {
        self.lane_host.iter().filter(move |it| *it.1 == Some(host)).map(|it| it.0)
    }

    /// The same, and those in their lanes in turn.
    pub fn all_guests(&self, host: StageId) -> Vec<NodeId> {
        let within = |node: NodeId| {
            let stages = 0..self.graph.nodes[node].stages.len();
            stages.flat_map(move |index| self.all_guests(StageId { node, index })).chain([node])
        };
        self.guests(host).flat_map(within).collect()
    }

    /// A product in the lanes of a pure definition, and the dimension of that whose rows share reads.
    pub fn hosted_product(&self, host: NodeId) -> Option<(NodeId, usize)> {
        self.guests(StageId { node: host, index: 0 }).find_map(|id| {
            Some((id, self.host_dimension(id, self.product(id)?, host)?))
                .filter(|it| Some(it.1) != self.roles[host].along)
        })
    }

    /// The lanes of a product's tile that is at most this wide, and how many rows then fill the registers.
    pub fn product_tile(&self, id: NodeId, width: i64) -> [i64; 2] {
        let target = &self.machine_of(id).target;
        // A DSP's vectors are never shorter than a register of bytes.
        let width = if self.on_dsp[id] { width.max(target.vector_bytes().into()) } else { width };
        let types = &self.graph.nodes[id].types;
        let bytes: i64 = types.iter().map(|ty| i64::from(ty.bytes())).sum();
        let registers = i64::from(target.vector_registers());
        let vector = i64::from(target.vector_bytes());
        let lanes: i64 = 1 << (registers / 8 * vector / bytes).max(2).min(width).ilog2();
        let vectors = (lanes * bytes + vector - 1) / vector;
        [lanes, (registers * 3 / 4 / vectors).clamp(1, 12)]
    }

    /// The rows of a pure definition that are unrolled, if it computes so many points at once.
    pub fn unrolled(&self, id: NodeId, lengths: &[i64]) -> Option<Unrolled> {
        const COUNTS: [i64; 7] = [1, 2, 3, 4, 6, 8, 12];
        let roles = &self.roles[id];
        let width = lengths[roles.along?];
        let product = self.hosted_product(id).filter(|_| self.has_vectors());
        let dimension = product.map(|it| it.1).or(roles.rows)?;
        let rows = lengths[dimension];
        let usual = product.map_or(0, |(product, _)| {
            let [_, most] = self.product_tile(product, width);
            // The last tile overlaps the one before.
            let time = |count: i64| (rows + count - 1) / count * (2 * count + 1);
            ((most + 1) / 2..=most).rev().min_by_key(|&it| time(it)).unwrap_or(most)
        });
        let count = self.choices().pick(self.func(id), Knob::Rows, usual, &COUNTS);
        (count > 0).then_some(Unrolled { dimension, count: count.min(rows) })
    }
}
