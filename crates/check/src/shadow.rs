//! The record of who last touched each cell of memory, and the rule for what races.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// One access: its phase, work-item, place in the source and flags. 0 stands for none.
///
/// A *phase* is the stretch of one work-group between two barriers of any kind. Its number is unique
/// within the launch, and tells which thread ran it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    const ATOMIC: u64 = 1 << 0;
    /// Other sub-groups made the same kind of access, with no barrier between.
    const SHARED: u64 = 1 << 1;
    /// Other work-groups made the same kind of access.
    const FOREIGN: u64 = 1 << 2;
    /// Not part of a stamp: see [`Cell`].
    const MARK: u64 = 1 << 3;
    /// Others of the sub-group made the same kind of access, with no barrier between.
    const NEIGHBOURED: u64 = 1 << 4;
    const PLACE_SHIFT: u32 = 5;
    const ITEM_SHIFT: u32 = 19;
    const PHASE_SHIFT: u32 = 31;
    /// Stands for this place and all later ones.
    const LAST_PLACE: u32 = (1 << (Stamp::ITEM_SHIFT - Stamp::PLACE_SHIFT)) - 1;
    pub const PHASES: u64 = 1 << (64 - Stamp::PHASE_SHIFT);

    pub fn new(phase: u64, item: u32, place: u32, is_atomic: bool) -> Stamp {
        let item = u64::from(item);
        let place = u64::from(place.min(Stamp::LAST_PLACE));
        Stamp(
            phase << Stamp::PHASE_SHIFT
                | item << Stamp::ITEM_SHIFT
                | place << Stamp::PLACE_SHIFT
                | u64::from(is_atomic),
        )
    }

    pub fn phase(self) -> u64 {
        self.0 >> Stamp::PHASE_SHIFT
    }

    pub fn item(self) -> u32 {
        ((self.0 % (1 << Stamp::PHASE_SHIFT)) >> Stamp::ITEM_SHIFT) as u32
    }

    pub fn place(self) -> Option<u32> {
        Some(self.0 as u32 >> Stamp::PLACE_SHIFT & Stamp::LAST_PLACE)
            .filter(|&place| place != Stamp::LAST_PLACE)
    }

    pub fn is_atomic(self) -> bool {
        self.has(Stamp::ATOMIC)
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

const _: () =
    assert!(manylane_ir::abi::MAX_GROUP_SIZE <= 1 << (Stamp::PHASE_SHIFT - Stamp::ITEM_SHIFT));

/// The history of a few bytes: the last write, and the reads since. Until a read must be noted,
/// the second word holds a hash of the value that was written, and [`Stamp::MARK`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cell {
    write: Stamp,
    rest: u64,
}

/// An access that is about to be made.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub stamp: Stamp,
    pub is_write: bool,
    /// A hash of what a store writes.
    pub value: Option<u64>,
    /// The first phase of the work-group.
    pub first_phase: u64,
    /// Phases that agree in these bits are one thread's.
    pub thread_mask: u64,
    /// Work-items whose numbers agree in these bits are one sub-group.
    pub sub_group_mask: u32,
    /// A barrier has ordered all that the group did to this memory before this phase.
    pub group_since: u64,
    /// The same for the sub-group. It is no earlier.
    pub sub_group_since: u64,
}

/// An earlier access that nothing orders before the present one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conflict {
    pub stamp: Stamp,
    pub is_write: bool,
    /// Whether the stamp names the other party. If not, it names this very work-item, and only says
    /// that others did the same.
    pub is_identified: bool,
    /// Other work-items, or other work-groups, made the same kind of access.
    pub has_company: bool,
    pub has_foreign_company: bool,
}

/// How an earlier access stands to the present one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    /// There was none, or it was this work-item's, or a barrier came between.
    Before,
    Neighbour,
    OtherSubGroup,
    OtherGroup,
}

impl Touch {
    pub fn is_in_group(&self, earlier: Stamp) -> bool {
        earlier.phase() >= self.first_phase
            && (earlier.phase() ^ self.first_phase) & self.thread_mask == 0
    }

    fn relation(&self, earlier: Stamp) -> Relation {
        if !self.is_in_group(earlier) {
            let is_none = earlier == Stamp::default();
            return if is_none { Relation::Before } else { Relation::OtherGroup };
        }
        match earlier.item() ^ self.stamp.item() {
            0 => Relation::Before,
            _ if earlier.phase() < self.group_since => Relation::Before,
            apart if apart & self.sub_group_mask != 0 => Relation::OtherSubGroup,
            _ if earlier.phase() < self.sub_group_since => Relation::Before,
            _ => Relation::Neighbour,
        }
    }

    /// Whether others made the same kind of access, and no barrier has ordered theirs before this one.
    fn has_company(&self, earlier: Stamp) -> bool {
        earlier.has(Stamp::FOREIGN)
            || earlier.has(Stamp::SHARED) && earlier.phase() >= self.group_since
            || earlier.has(Stamp::NEIGHBOURED) && earlier.phase() >= self.sub_group_since
    }

    fn conflict(&self, earlier: Stamp, is_write: bool) -> Option<Conflict> {
        let is_identified = self.relation(earlier) != Relation::Before;
        let has_company = self.has_company(earlier);
        let are_atomic = earlier.is_atomic() && self.stamp.is_atomic();
        ((is_identified || has_company) && !are_atomic).then_some(Conflict {
            stamp: earlier,
            is_write,
            is_identified,
            has_company,
            has_foreign_company: earlier.has(Stamp::FOREIGN),
        })
    }

    /// One stamp for `earlier` and this access, which is of its kind and does not conflict with it.
    fn merged(&self, earlier: Stamp) -> Stamp {
        let kept = |flag: u64| Stamp((earlier.0 | flag) & (self.stamp.0 | !Stamp::ATOMIC));
        match self.relation(earlier) {
            Relation::Neighbour => kept(Stamp::NEIGHBOURED),
            Relation::OtherSubGroup => kept(Stamp::SHARED),
            Relation::OtherGroup => kept(Stamp::FOREIGN),
            Relation::Before if self.has_company(earlier) => kept(0),
            Relation::Before if earlier.phase() == self.stamp.phase() => kept(0),
            Relation::Before => self.stamp,
        }
    }
}

impl Cell {
    fn read(self) -> Stamp {
        Stamp(if self.rest & Stamp::MARK == 0 { self.rest } else { 0 })
    }

    /// Forgets what earlier groups did, as local memory does.
    #[inline]
    pub fn within_group(self, touch: &Touch) -> Cell {
        match (touch.is_in_group(self.write), touch.is_in_group(self.read())) {
            (true, _) => self,
            (false, true) => Cell { write: Stamp::default(), ..self },
            (false, false) => Cell::default(),
        }
    }

    pub fn is_written(self) -> bool {
        self.write != Stamp::default()
    }

    /// The cell after an access, unless that races.
    #[inline]
    pub fn after(self, touch: &Touch) -> Result<Cell, Conflict> {
        let written = touch.value.map_or(0, |hash| (hash ^ hash >> 60) << 4 | Stamp::MARK);
        if let Some(conflict) = touch.conflict(self.write, true) {
            // Writing the value that another has just written changes nothing.
            let is_repeat = written != 0 && self.rest == written;
            return if is_repeat {
                Ok(Cell { write: touch.merged(self.write), ..self })
            } else {
                Err(conflict)
            };
        }
        if !touch.is_write {
            // Whatever races with a read of its own fresh write races with that write too.
            let is_fresh = self.write.phase() >= touch.sub_group_since && !self.write.is_atomic();
            return Ok(if is_fresh {
                self
            } else {
                Cell { rest: touch.merged(self.read()).0, ..self }
            });
        }
        if let Some(conflict) = touch.conflict(self.read(), false) {
            return Err(conflict);
        }
        Ok(match touch.stamp.is_atomic() {
            true => Cell { write: touch.merged(self.write), rest: self.read().0 },
            false => Cell { write: touch.stamp, rest: written },
        })
    }
}

/// A [`Cell`] that threads share. While one changes it, its first word is [`Stamp::MARK`].
pub(crate) type SharedCell = [AtomicU64; 2];

/// Notes an access in a shared cell, unless it races.
#[inline]
pub(crate) fn update([write, rest]: &SharedCell, touch: &Touch) -> Result<(), Conflict> {
    // Most reads tell nothing new, and need no lock.
    if !touch.is_write {
        let seen = Cell { write: Stamp(write.load(Acquire)), rest: rest.load(Relaxed) };
        if seen.write.0 != Stamp::MARK && seen.after(touch).is_ok_and(|cell| cell == seen) {
            return Ok(());
        }
    }
    let held = loop {
        match write.swap(Stamp::MARK, Acquire) {
            Stamp::MARK => std::thread::yield_now(),
            held => break held,
        }
    };
    let old = Cell { write: Stamp(held), rest: rest.load(Relaxed) };
    let outcome = old.after(touch);
    let new = outcome.unwrap_or(old);
    rest.store(new.rest, Relaxed);
    write.store(new.write.0, Release);
    outcome.map(drop)
}
