//! Counts the work-items at barriers, and the phases between them.

use super::{Arrival, Arrivals, HookCall, Watcher};
use crate::manifest::FenceFlags;
use crate::report::Problem;

impl Watcher<'_> {
    pub(super) fn next_phase(&mut self) {
        self.phase += self.session.thread_mask + 1;
    }

    /// Passes a barrier, and advances the entries of `since` for the memory that it orders.
    pub(super) fn pass(&mut self, since: [u64; 2], barrier: HookCall) -> [u64; 2] {
        self.next_phase();
        // A fence of its own may make up for a barrier's flags.
        let fences = if self.session.manifest.has_fences {
            FenceFlags::ALL
        } else {
            FenceFlags(barrier.operand)
        };
        [0, 1].map(|kind| if fences.orders()[kind] { self.phase } else { since[kind] })
    }

    pub(super) fn next_round(&mut self) {
        let arrivals = &mut self.arrivals;
        arrivals.round += 1;
        arrivals.count = 0;
        arrivals.is_split = false;
    }

    pub(super) fn arrive(&mut self, call: HookCall) {
        let arrivals = &mut self.arrivals;
        if arrivals.count == 0 {
            arrivals.first_site = call.site;
        }
        arrivals.is_split |= arrivals.first_site != call.site;
        arrivals.at[call.item as usize] = Arrival { site: call.site, round: arrivals.round };
        arrivals.count += 1;
        if arrivals.count == self.group_size && !arrivals.is_split {
            self.next_round();
            self.group_since = self.pass(self.group_since, call);
            self.last_met = self.phase;
        }
    }

    #[cold]
    pub(super) fn report_barrier(&mut self) {
        if self.fault.is_some() || self.is_abandoned {
            return;
        }
        let Arrivals { ref at, round, first_site, .. } = self.arrivals;
        let is_here = |&item: &u32| at[item as usize] == Arrival { site: first_site, round };
        let mut items = 0..self.group_size;
        let arrived = items.clone().filter(is_here).count() as u32;
        let present = items.clone().find(is_here);
        if let (Some(present), Some(absent)) = (present, items.find(|item| !is_here(item))) {
            let elsewhere =
                Some(at[absent as usize]).filter(|it| it.round == round).map(|it| it.site);
            self.refuse(
                first_site,
                present,
                Problem::Divergence { arrived, size: self.group_size, absent, elsewhere },
            );
        }
    }
}
