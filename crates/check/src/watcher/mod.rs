//! Answers the hook, for the work-group that one thread is running.

mod accesses;
mod barriers;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use manylane_ir::AddressSpace;

use crate::manifest::Action;
use crate::report::{Fault, Findings, GroupStart, Problem};
use crate::session::Session;
use crate::shadow::Cell;

/// What a work-item tells the hook.
#[derive(Clone, Copy, Debug)]
pub struct HookCall {
    pub site: u32,
    /// Its local linear id.
    pub item: u32,
    pub object: u32,
    pub offset: u64,
    pub operand: u64,
}

/// The record of one object in local memory. Empty for any other.
struct Local {
    grain_log2: u32,
    cells: Vec<Cell>,
}

/// The work-items that wait at barriers.
#[derive(Default)]
struct Arrivals {
    /// The latest of each work-item.
    at: Vec<Arrival>,
    /// Counts the times that the whole group has met.
    round: u64,
    count: u32,
    first_site: u32,
    /// Some wait at another site than the first.
    is_split: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Arrival {
    site: u32,
    round: u64,
}

/// One thread's part in a [`Session`]. Dropping it hands in what it has found.
pub struct Watcher<'a> {
    session: &'a Session<'a>,
    locals: Vec<Local>,
    /// Where each work-item of the group has each object, for those that it has announced.
    announced: Vec<Option<u64>>,
    findings: Findings,
    group: u64,
    group_size: u32,
    first_phase: u64,
    phase: u64,
    arrivals: Arrivals,
    /// For local memory and for the rest: the phase after the last barrier that ordered it.
    group_since: [u64; 2],
    /// The same for each sub-group, by its own barriers alone.
    sub_groups_since: Vec<[u64; 2]>,
    /// The phase after the group's last barrier, whatever its flags.
    last_met: u64,
    /// The last phase in which each work-item, or any, may have synchronized through an atomic.
    synchronized: Vec<u64>,
    any_synchronized: u64,
    /// The page that was last found to exist.
    mapped_page: Option<u64>,
    /// The address that was last looked up, and the allocation there.
    looked_up: (u64, Option<Range<u64>>),
    /// The group's first fault. What else goes wrong may only follow from it.
    fault: Option<Fault>,
    /// A work-item was stopped for a fault elsewhere, so the group is no longer judged.
    is_abandoned: bool,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(session: &'a Session<'a>, thread: u64) -> Watcher<'a> {
        let locals =
            session.manifest.objects.iter().zip(&session.objects).map(|(object, location)| {
                let size = if object.space == AddressSpace::Local { location.size } else { 0 };
                let cells = vec![Cell::default(); size.div_ceil(object.grain.into()) as usize];
                Local { grain_log2: object.grain.ilog2(), cells }
            });
        Watcher {
            session,
            locals: locals.collect(),
            announced: Vec::new(),
            findings: Findings { thread, ..Findings::default() },
            group: 0,
            group_size: 0,
            first_phase: thread,
            phase: thread,
            arrivals: Arrivals::default(),
            group_since: [0; 2],
            sub_groups_since: Vec::new(),
            last_met: 0,
            synchronized: Vec::new(),
            any_synchronized: 0,
            mapped_page: None,
            looked_up: (0, None),
            fault: None,
            is_abandoned: false,
        }
    }

    /// Starts on the group with this linear number.
    pub fn begin_group(&mut self, group: u64) {
        self.next_phase();
        self.group = group;
        self.first_phase = self.phase;
        self.group_size = self.session.work_items.group_size(group);
        self.findings.groups.push(GroupStart { phase: self.phase, group });
        self.group_since = [self.phase; 2];
        self.last_met = self.phase;
        self.is_abandoned = false;
        let sub_groups = self.group_size.div_ceil(self.session.work_items.sub_group_size);
        self.sub_groups_since.resize(sub_groups as usize, [0; 2]);
        self.synchronized.resize(self.group_size as usize, 0);
        self.arrivals.at.resize(self.group_size as usize, Arrival::default());
        if self.session.manifest.loses_track {
            self.announced.resize(self.announced_index(self.group_size, 0), None);
        }
        self.next_round();
    }

    fn announced_index(&self, item: u32, object: u32) -> usize {
        item as usize * self.session.objects.len() + object as usize
    }

    /// Ends the group, once all its work-items have returned or stopped.
    pub fn end_group(&mut self) {
        if self.arrivals.count > 0 {
            self.report_barrier();
        }
        if let Some(fault) = self.fault.take() {
            self.findings.add(fault);
        }
    }

    /// Says whether the work-item may go on.
    #[inline]
    pub fn observe(&mut self, call: HookCall) -> bool {
        let site = self.session.manifest.sites[call.site as usize];
        match site.action {
            Action::Access(access) => self.access(call, access, site.place),
            Action::Announce => {
                let index = self.announced_index(call.item, call.object);
                self.announced[index] = Some(call.offset);
                true
            }
            Action::Arrive { .. } => {
                self.arrive(call);
                true
            }
            Action::Depart => {
                let is_released = self.arrivals.at[call.item as usize].round < self.arrivals.round;
                if !is_released {
                    self.report_barrier();
                }
                is_released
            }
            Action::PartOfSubGroup => {
                let capacity = self.session.work_items.sub_group_size;
                let first = call.item - call.item % capacity;
                let size = capacity.min(self.group_size - first);
                let absent = first + call.operand.trailing_ones();
                let problem = Problem::Divergence {
                    arrived: call.operand.count_ones(),
                    size,
                    absent,
                    elsewhere: None,
                };
                self.refuse(call.site, call.item, problem)
            }
            Action::WholeSubGroup => {
                // Its work-items run as one, so all have done what comes before.
                let capacity = self.session.work_items.sub_group_size;
                if call.item.is_multiple_of(capacity) {
                    let number = (call.item / capacity) as usize;
                    self.sub_groups_since[number] = self.pass(self.sub_groups_since[number], call);
                }
                true
            }
            Action::UseUnwritten => self.refuse(call.site, call.item, Problem::Unwritten),
            Action::StrayPixel { dimensions } => {
                let at = [call.offset, call.offset >> 32, call.operand].map(|raw| raw as i32);
                let problem = Problem::StrayPixel { object: call.object, at, dimensions };
                self.refuse(call.site, call.item, problem)
            }
        }
    }

    #[cold]
    fn refuse(&mut self, site: u32, item: u32, problem: Problem) -> bool {
        self.session.has_failed.store(true, Relaxed);
        let new = Fault { site, group: self.group, item, problem, count: 1 };
        match (&mut self.fault, problem) {
            (None, _) if !self.is_abandoned => self.fault = Some(new),
            (Some(first), _) if first.is_like(&new) => first.count += 1,
            // What was read too early is being written only now, so a barrier is missing.
            (Some(first), Problem::Race { spot, conflict, .. })
                if !conflict.is_write
                    && matches!(first.problem, Problem::Uninitialized { spot: read } if read.object == spot.object) =>
            {
                *first = new;
            }
            _ => {}
        }
        false
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.session.hand_in(std::mem::take(&mut self.findings));
    }
}
