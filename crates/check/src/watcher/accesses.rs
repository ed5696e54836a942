//! Judges each access against its object's bounds and the record of earlier ones.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use manylane_ir::AddressSpace;

use super::{HookCall, Watcher};
use crate::manifest::{Access, BLOCK_LOG2, Initialized, MIXER, SizeSource, UNKNOWN};
use crate::report::{Problem, Spot};
use crate::shadow::{self, Conflict, Stamp, Touch};

/// The unit in which memory is mapped. The first holds none.
const PAGE: u64 = 4096;

impl Watcher<'_> {
    #[inline]
    pub(super) fn access(&mut self, mut call: HookCall, access: Access, place: u32) -> bool {
        let session = self.session;
        let bytes = access.bytes.map_or(call.operand, u64::from);
        if bytes == 0 {
            return true;
        }
        let is_lost = call.object & UNKNOWN != 0;
        if is_lost && let Some(problem) = self.strays_from_allocation(call, bytes) {
            return self.refuse(call.site, call.item, problem);
        }
        if is_lost || session.objects[call.object as usize].is_unbounded {
            match self.find(call.item, call.offset, bytes) {
                Some(Spot { object, offset, .. }) => call = HookCall { object, offset, ..call },
                None => return self.access_elsewhere(call, access, bytes),
            }
        }
        let location = &session.objects[call.object as usize];
        let spot = Spot { object: call.object, offset: call.offset, bytes };
        if call.offset.checked_add(bytes).is_none_or(|end| end > location.size) {
            return self.refuse(
                call.site,
                call.item,
                Problem::OutOfBounds { spot, size: location.size },
            );
        }
        if access.is_write
            && session.manifest.objects[call.object as usize].space == AddressSpace::Constant
        {
            return self.refuse(call.site, call.item, Problem::ReadOnly { spot });
        }
        if access.is_atomic {
            // This may be a wait for a work-item that has been stopped.
            if session.has_failed.load(Relaxed)
                && (self.fault.is_some() || location.shadow.is_some())
            {
                self.is_abandoned = true;
                return false;
            }
            if session.manifest.has_fences {
                (self.synchronized[call.item as usize], self.any_synchronized) =
                    (self.phase, self.phase);
            }
        }
        if self.phase >= Stamp::PHASES {
            return true;
        }
        // Equal bytes are only the same write if they are put at the same place.
        let place_hash =
            (location.start.wrapping_add(call.offset) ^ bytes << 48).wrapping_mul(MIXER);
        let is_store = access.is_write && !access.is_atomic && access.bytes.is_some();
        let kind = usize::from(location.shadow.is_some());
        let capacity = session.work_items.sub_group_size;
        let sub_group = (call.item >> capacity.trailing_zeros()) as usize;
        let touch = Touch {
            stamp: Stamp::new(self.phase, call.item, place, access.is_atomic),
            is_write: access.is_write,
            value: is_store.then_some(call.operand ^ place_hash),
            first_phase: self.first_phase,
            thread_mask: session.thread_mask,
            sub_group_mask: !(capacity - 1),
            group_since: self.group_since[kind],
            sub_group_since: self.group_since[kind].max(self.sub_groups_since[sub_group][kind]),
        };
        let outcome = match location.shadow {
            Some(shadow) => {
                let shadow = &session.shadows[shadow];
                let cells = &shadow.cells
                    [cells(location.start - shadow.start + call.offset, bytes, shadow.grain_log2)];
                cells.iter().try_for_each(|cell| shadow::update(cell, &touch)).map(|()| true)
            }
            None => self.touch_local(spot, &touch, access),
        };
        match outcome {
            Ok(true) => true,
            Ok(false) => self.refuse(call.site, call.item, Problem::Uninitialized { spot }),
            Err(conflict) if self.may_be_ordered(conflict, &touch) => true,
            Err(conflict) => {
                let lacks_flag = touch.is_in_group(conflict.stamp)
                    && !conflict.has_company
                    && conflict.stamp.phase() < self.last_met;
                self.refuse(call.site, call.item, Problem::Race { spot, conflict, lacks_flag })
            }
        }
    }

    /// Whether atomics, which the record does not follow, could have ordered two accesses.
    fn may_be_ordered(&self, conflict: Conflict, touch: &Touch) -> bool {
        if conflict.has_foreign_company || !touch.is_in_group(conflict.stamp) {
            return self.any_synchronized >= self.first_phase;
        }
        if self.session.manifest.has_sub_group_barriers {
            return self.any_synchronized >= touch.group_since;
        }
        // With no barrier between, each of the two must have run one itself.
        let has_run_one =
            |stamp: Stamp| self.synchronized[stamp.item() as usize] >= touch.group_since;
        has_run_one(touch.stamp) && (conflict.has_company || has_run_one(conflict.stamp))
    }

    /// Whether an access through a pointer that was found in memory leaves the allocation which
    /// that pointed into.
    fn strays_from_allocation(&mut self, call: HookCall, bytes: u64) -> Option<Problem> {
        // Of all blocks whose number ends in those 31 bits, the nearest is meant.
        let block = call.offset >> BLOCK_LOG2;
        let distance = (call.object.wrapping_sub(block as u32) << 1).cast_signed() >> 1;
        let origin = block.wrapping_add_signed(distance.into()) << BLOCK_LOG2;
        if self.looked_up.0 != origin {
            self.looked_up = (origin, (self.session.surroundings.allocation_at)(origin));
        }
        let Range { start, end } = self.looked_up.1.clone()?;
        let is_inside = call.offset >= start && call.offset.saturating_add(bytes) <= end;
        let spot = Spot { object: UNKNOWN, offset: call.offset.wrapping_sub(start), bytes };
        (!is_inside).then_some(Problem::OutOfBounds { spot, size: end - start })
    }

    /// Judges an access that lies in none of the launch's objects.
    fn access_elsewhere(&mut self, call: HookCall, access: Access, bytes: u64) -> bool {
        let address = call.offset;
        let mut exists = |address: u64| {
            let page = address - address % PAGE;
            let exists =
                self.mapped_page == Some(page) || (self.session.surroundings.may_reach)(page);
            self.mapped_page = exists.then_some(page);
            exists
        };
        let problem = match address.checked_add(bytes - 1) {
            _ if address < PAGE => Problem::Null { address },
            Some(last) if !access.is_local && exists(address) && exists(last) => return true,
            _ => Problem::Wild { address },
        };
        self.refuse(call.site, call.item, problem)
    }

    /// Notes an access if it is to local memory, and says whether what it reads has been written.
    #[inline]
    fn touch_local(&mut self, spot: Spot, touch: &Touch, access: Access) -> Result<bool, Conflict> {
        let local = &mut self.locals[spot.object as usize];
        let Some(cells) = local.cells.get_mut(cells(spot.offset, spot.bytes, local.grain_log2))
        else {
            return Ok(true);
        };
        let mut any_written = false;
        let mut all_written = true;
        for cell in cells {
            let old = cell.within_group(touch);
            (any_written, all_written) =
                (any_written | old.is_written(), all_written & old.is_written());
            *cell = old.after(touch)?;
        }
        Ok(match access.initialized {
            Initialized::None => true,
            Initialized::Some => any_written,
            Initialized::All => all_written,
        })
    }

    /// The object that an address lies in. Of objects that overlap, one that holds all the bytes.
    fn find(&self, item: u32, address: u64, bytes: u64) -> Option<Spot> {
        let session = self.session;
        let holders = (0..).zip(&session.manifest.objects).filter_map(|(number, object)| {
            let location = &session.objects[number as usize];
            let start = match object.source {
                _ if object.is_announced() => {
                    (*self.announced.get(self.announced_index(item, number))?)?
                }
                SizeSource::Argument(_) | SizeSource::Variable(_) => location.start,
                SizeSource::Fixed(_) | SizeSource::Print => return None,
            };
            let offset = address.checked_sub(start).filter(|&offset| offset < location.size)?;
            Some(Spot { object: number, offset, bytes })
        });
        holders.min_by_key(|spot| {
            spot.offset.saturating_add(bytes) > session.objects[spot.object as usize].size
        })
    }
}

/// The indices of the cells that hold some bytes.
fn cells(offset: u64, bytes: u64, grain_log2: u32) -> Range<usize> {
    (offset >> grain_log2) as usize..((offset + bytes - 1) >> grain_log2) as usize + 1
}
