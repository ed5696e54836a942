//! Runs the threads of one work-group.
//!
//! The threads of a sub-group move as one bundle, a block at a time. Where they take different
//! edges the bundle splits, and the parts wait for one another at the branch's post-dominator.
//! A sub-group collective acts on one bundle.

use manylane_ir::{Collective, Inst, Op, Scope, Type, eval};

use crate::thread::{Event, Meeting, Thread};
use crate::{Error, Machine, Result, UNSPECIFIED, numeric};

/// Threads of one sub-group that stand at one place, by local linear id, in order.
struct Bundle {
    threads: Vec<usize>,
    /// The index of the join that the bundle is bound for.
    join: Option<usize>,
}

/// Where the parts of a bundle meet again.
struct Join {
    meeting: Meeting,
    missing: usize,
    /// Those that have come, and the join that they go on to.
    arrived: Bundle,
}

impl Join {
    fn release(&mut self) -> Bundle {
        self.arrived.threads.sort_unstable();
        Bundle { threads: std::mem::take(&mut self.arrived.threads), join: self.arrived.join }
    }
}

struct Group<'a, 'm> {
    machine: &'a mut Machine<'m>,
    threads: Vec<Thread<'m>>,
    ready: Vec<Bundle>,
    joins: Vec<Join>,
    /// A thread that stands at a work-group barrier or collective, and that instruction.
    waiting: Option<(usize, &'m Inst)>,
}

pub(crate) fn run<'m>(machine: &mut Machine<'m>, threads: Vec<Thread<'m>>) -> Result<()> {
    let mut group = Group { machine, threads, ready: Vec::new(), joins: Vec::new(), waiting: None };
    loop {
        group.run_sub_groups()?;
        let Some((first, inst)) = group.waiting.take() else { return Ok(()) };
        let live = group.live();
        let first = &group.threads[first];
        if let Some(&stray) = live.iter().find(|&&id| !group.threads[id].is_beside(first)) {
            let stray = group.threads[stray].blame(Error("while another stands".into()));
            let Error(message) = first.blame(Error("not all of the group comes to wait".into()));
            return Err(Error(format!("{message}, {stray}")));
        }
        group.exchange(inst, &live, group.threads.len())?;
    }
}

impl<'m> Group<'_, 'm> {
    fn live(&self) -> Vec<usize> {
        (0..self.threads.len()).filter(|&id| !self.threads[id].is_finished()).collect()
    }

    /// Runs until each thread has finished or waits for the whole group.
    fn run_sub_groups(&mut self) -> Result<()> {
        let live = self.live();
        let size = self.machine.sub_group_size as usize;
        let sub_groups = live.chunk_by(|a, b| a / size == b / size);
        self.ready =
            sub_groups.map(|threads| Bundle { threads: threads.into(), join: None }).collect();
        if !self.machine.backwards {
            self.ready.reverse();
        }
        self.joins.clear();
        while let Some(bundle) = self.ready.pop().or_else(|| self.stop_waiting()) {
            self.advance(bundle)?;
        }
        Ok(())
    }

    /// Lets threads go on from a join that the rest will not reach before a work-group barrier.
    /// They must be on their way to return, or to that barrier.
    fn stop_waiting(&mut self) -> Option<Bundle> {
        let join = self.joins.iter_mut().rfind(|join| !join.arrived.threads.is_empty())?;
        Some(join.release())
    }

    /// Runs a bundle until it ends, splits or has to wait.
    fn advance(&mut self, bundle: Bundle) -> Result<()> {
        let first = bundle.threads[0];
        loop {
            if let Some(join) = bundle.join
                && self.threads[first].has_reached(self.joins[join].meeting)
            {
                self.arrive(join, &bundle.threads);
                return Ok(());
            }
            if self.threads[first].is_finished() {
                return Ok(());
            }
            match self.run_each(&bundle.threads)? {
                Event::Waits(
                    inst @ Inst { op: Op::Barrier(scope) | Op::Collective(_, scope), .. },
                ) if *scope != Scope::WorkGroup => {
                    self.exchange(inst, &bundle.threads, self.machine.sub_group_size as usize)?
                }
                Event::Waits(inst) => {
                    self.waiting.get_or_insert((first, inst));
                    return Ok(());
                }
                Event::Moved(Some(meeting)) if self.split(&bundle, meeting) => return Ok(()),
                Event::Moved(_) | Event::Finished(_) => {}
            }
        }
    }

    /// The threads start at one place, so they all stop for the same reason.
    fn run_each(&mut self, threads: &[usize]) -> Result<Event<'m>> {
        let mut event = Event::Moved(None);
        for index in 0..threads.len() {
            let index = if self.machine.backwards { threads.len() - 1 - index } else { index };
            event = self.threads[threads[index]].run(self.machine)?;
        }
        Ok(event)
    }

    /// Splits the bundle if its threads have parted.
    fn split(&mut self, bundle: &Bundle, meeting: Meeting) -> bool {
        let join = Some(self.joins.len());
        let mut parts: Vec<Bundle> = Vec::new();
        for &id in &bundle.threads {
            let beside =
                |part: &&mut Bundle| self.threads[part.threads[0]].is_beside(&self.threads[id]);
            match parts.iter_mut().find(beside) {
                Some(part) => part.threads.push(id),
                None => parts.push(Bundle { threads: vec![id], join }),
            }
        }
        let parted = parts.len() > 1;
        if parted {
            let arrived = Bundle { threads: Vec::new(), join: bundle.join };
            self.joins.push(Join { meeting, missing: bundle.threads.len(), arrived });
            self.ready.extend(parts);
        }
        parted
    }

    fn arrive(&mut self, join: usize, threads: &[usize]) {
        let join = &mut self.joins[join];
        join.arrived.threads.extend(threads);
        join.missing -= threads.len();
        if join.missing == 0 {
            self.ready.push(join.release());
        }
    }

    /// Completes a barrier or collective for `members`, whose scope holds `capacity` threads.
    fn exchange(&mut self, inst: &Inst, members: &[usize], capacity: usize) -> Result<()> {
        let Op::Collective(collective, _) = inst.op else {
            members.iter().for_each(|&id| self.threads[id].complete(&[]));
            return Ok(());
        };
        let operand =
            |index| members.iter().map(|&id| self.threads[id].operand(inst, index)).collect();
        let values: Vec<u64> = operand(0);
        let sources = if inst.args.len() > 1 { operand(1) } else { Vec::new() };
        if collective == Collective::Broadcast && sources.iter().any(|&id| id != sources[0]) {
            return Err(
                self.threads[members[0]].blame(Error("the ids of a broadcast differ".into()))
            );
        }
        let ids: Vec<u64> = members.iter().map(|&id| (id % capacity) as u64).collect();
        let ty = numeric(inst.ty, self.machine.module.size_type());
        for (&id, result) in members.iter().zip(combine(collective, ty, &ids, &values, &sources)) {
            self.threads[id].complete(&[result]);
        }
        Ok(())
    }
}

/// Each member's result, given its id within the scope and its operands.
fn combine(what: Collective, ty: Type, ids: &[u64], values: &[u64], sources: &[u64]) -> Vec<u64> {
    let scan = |op| {
        let mut sums = values.to_vec();
        (1..sums.len()).for_each(|i| sums[i] = eval::binary(op, ty, sums[i - 1], sums[i]));
        sums
    };
    match what {
        Collective::Reduce(op) => vec![scan(op)[values.len() - 1]; values.len()],
        Collective::ScanInclusive(op) => scan(op),
        Collective::ScanExclusive(op) => {
            eval::identity(op, ty).into_iter().chain(scan(op)).collect()
        }
        Collective::Broadcast | Collective::Shuffle => {
            let value_of = |id| ids.binary_search(id).map_or(ty.wrap(UNSPECIFIED), |at| values[at]);
            sources.iter().map(value_of).collect()
        }
        Collective::Ballot => {
            vec![ids.iter().zip(values).map(|(id, yes)| yes << id).sum(); ids.len()]
        }
    }
}
