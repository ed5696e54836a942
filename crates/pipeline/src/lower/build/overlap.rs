//! The loops for `async_`. Threads are forked and joined by a parallel loop, so none ever waits for
//! another in any other way.
//!
//! ```text
//! for y in 0..=9:             for y in 0..=10:
//!   produce(y)          =>      parallel i in 0..=1:
//!   consume(y)                    if i == 0 and y <= 9: produce(y)
//!                                 if i == 1 and y >= 1: consume(y - 1)
//! ```

use super::memoize::Recalled;
use super::order::Group;
use super::{Builder, Demand};
use crate::lower::placement::Level;
use crate::lower::tree::{Loop, LoopMode, Stmt, branch, substituted, walk};
use crate::{Result, ensure};

impl Builder<'_> {
    /// Computes each sequence of groups on a thread of its own.
    pub(super) fn branches(
        &mut self,
        demand: Demand,
        branches: &[Vec<Group>],
        recalled: &Recalled,
    ) -> Result<Vec<Stmt>> {
        let mut bodies = Vec::new();
        for groups in branches {
            let each = groups.iter().map(|group| self.group(demand, group, recalled));
            bodies.push(each.collect::<Result<Vec<_>>>()?.concat());
        }
        self.fork(self.graph.nodes[branches[0][0][0]].name(), bodies)
    }

    /// The loop `own` at `level`, with each of `ahead` running one iteration before the `rest`.
    pub(super) fn overlap(
        &mut self,
        level: Level,
        own: &Loop,
        ahead: Vec<Vec<Stmt>>,
        rest: Vec<Stmt>,
    ) -> Result<Vec<Stmt>> {
        let last = self.terms.offset(own.last, 1);
        let longer = Loop::over(self.terms, own.first, last, LoopMode::Serial);
        self.terms.named_after(longer.counter, own.counter);
        let before = self.terms.offset(longer.counter, -1);
        let mut bodies = Vec::new();
        for (body, at) in ahead.into_iter().map(|it| (it, longer.counter)).chain([(rest, before)]) {
            let ends = [self.terms.le(own.first, at), self.terms.le(at, own.last)];
            let runs = self.terms.all(ends);
            let body = substituted(self.terms, &body, own.counter, at);
            bodies.push(branch(self.terms, runs, body, Vec::new()));
        }
        let mut funcs = self.graph.computed();
        let found = funcs.find(|it| it.1.storage.is_async && self.placement.computes(level, it.0));
        let body = self.fork(found.map_or("", |it| it.1.name()), bodies)?;
        Ok(longer.around(self.terms, body))
    }

    /// Runs the bodies at once, for the sake of the function with this name.
    fn fork(&mut self, name: &str, mut bodies: Vec<Vec<Stmt>>) -> Result<Vec<Stmt>> {
        if bodies.len() == 1 {
            return Ok(bodies.remove(0));
        }
        let mut is_plain = !self.in_lanes && !self.in_blocks;
        for body in &bodies {
            walk(body, &mut |stmt| {
                use LoopMode::{Blocks, Parallel, Remote};
                is_plain &=
                    !matches!(stmt, Stmt::For(Loop { kind: Parallel | Blocks | Remote, .. }));
            });
        }
        ensure!(
            is_plain,
            Schedule,
            "{name} cannot be `async_`: it, and what runs beside it, would each have just one thread, \
             but there are parallel loops or devices within them, or vectors or blocks around them"
        );
        let count = self.terms.int(bodies.len() as i64);
        let threads = Loop::counting(self.terms, count, LoopMode::Parallel);
        let mut body = Vec::new();
        for (own, number) in bodies.into_iter().zip(0..) {
            let number = self.terms.int(number);
            let is_mine = self.terms.eq(threads.counter, number);
            body.extend(branch(self.terms, is_mine, own, Vec::new()));
        }
        Ok(threads.around(self.terms, body))
    }
}
