//! What all threads know of one checked launch.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use manylane_ir::{AddressSpace, Global};

use crate::manifest::{Manifest, Object, SizeSource};
use crate::report::{Findings, Report};
use crate::shadow::SharedCell;
use crate::watcher::Watcher;

/// The work-items of a launch, in each dimension.
#[derive(Clone, Copy, Debug)]
pub struct WorkItems {
    pub dimensions: u8,
    pub offset: [u64; 3],
    pub global_size: [u64; 3],
    pub local_size: [u64; 3],
    pub sub_group_size: u32,
}

impl WorkItems {
    pub fn group_count(&self) -> u64 {
        (0..3).map(|axis| self.global_size[axis].div_ceil(self.local_size[axis])).product()
    }

    /// The global ids, less the offset, of the group with this linear number.
    pub fn group(&self, mut number: u64) -> [Range<u64>; 3] {
        [0, 1, 2].map(|axis| {
            let count = self.global_size[axis].div_ceil(self.local_size[axis]);
            let start = number % count * self.local_size[axis];
            number /= count;
            start..self.global_size[axis].min(start + self.local_size[axis])
        })
    }

    pub(crate) fn group_size(&self, number: u64) -> u32 {
        self.group(number).map(|ids| (ids.end - ids.start) as u32).iter().product()
    }
}

/// The memory that an argument gives a kernel.
#[derive(Clone, Debug, Default)]
pub struct ArgumentMemory {
    /// The addresses that may be reached. Of local memory, only the length matters. A pointer to
    /// memory whose bounds nobody knows has them all.
    pub range: Range<u64>,
    /// The address that the kernel receives.
    pub address: u64,
}

/// What is known of the memory that a launch does not name. Kernels reach it through pointers that
/// they find in memory.
#[derive(Clone, Copy)]
pub struct Surroundings {
    /// Whether the kernel may use the page at this address.
    pub may_reach: fn(u64) -> bool,
    /// The allocation that holds an address or ends there, if its bounds are known. It starts at a
    /// multiple of `BLOCK_ALIGN`, and no other object starts in the block where it ends.
    pub allocation_at: fn(u64) -> Option<Range<u64>>,
}

impl Surroundings {
    pub const NOTHING: Surroundings =
        Surroundings { may_reach: |_| false, allocation_at: |_| None };
}

/// The record of a launch's accesses could not be allocated.
#[derive(Debug, thiserror::Error)]
#[error("there is no memory to check accesses to {0} bytes")]
pub struct OutOfMemory(pub u64);

/// Where an object lies in this launch.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub start: u64,
    pub size: u64,
    /// The bounds are not known. The start and the size are then 0, so that offsets are addresses.
    pub is_unbounded: bool,
    /// The shadow whose cells record accesses, if they can race.
    pub shadow: Option<usize>,
}

/// Global memory that is written, together with all that overlaps it.
pub(crate) struct ShadowMemory {
    pub start: u64,
    pub grain_log2: u32,
    pub cells: Box<[SharedCell]>,
}

/// The state of one launch of an instrumented kernel.
pub struct Session<'a> {
    pub(crate) manifest: &'a Manifest,
    pub(crate) work_items: WorkItems,
    pub(crate) objects: Vec<Location>,
    pub(crate) shadows: Vec<ShadowMemory>,
    /// One less than a power of two that the number of watchers does not pass.
    pub(crate) thread_mask: u64,
    pub(crate) surroundings: Surroundings,
    pub(crate) has_failed: AtomicBool,
    table: Vec<u8>,
    watchers: AtomicU64,
    findings: Mutex<Vec<Findings>>,
}

impl<'a> Session<'a> {
    /// `arguments` has an entry for each of the kernel's own parameters. At most `threads` watchers
    /// may be made.
    pub fn new(
        manifest: &'a Manifest,
        work_items: WorkItems,
        arguments: &[ArgumentMemory],
        variables: &dyn Fn(Global) -> ArgumentMemory,
        surroundings: Surroundings,
        threads: usize,
    ) -> Result<Session<'a>, OutOfMemory> {
        let memories = manifest.objects.iter().map(|object| match object.source {
            SizeSource::Fixed(size) => ArgumentMemory { range: 0..size, address: 0 },
            SizeSource::Print => ArgumentMemory { range: 0..u64::MAX, address: 0 },
            SizeSource::Argument(index) => arguments[index].clone(),
            SizeSource::Variable(global) => variables(global),
        });
        let memories: Vec<ArgumentMemory> = memories.collect();
        let place = |(memory, object): (&ArgumentMemory, &Object)| {
            let Range { start, end } = memory.range;
            let is_unbounded = end == u64::MAX && object.source != SizeSource::Print;
            let size = if is_unbounded { 0 } else { end - start };
            Location { start, size, is_unbounded, shadow: None }
        };
        let mut objects: Vec<_> = memories.iter().zip(&manifest.objects).map(place).collect();
        let shadows = make_shadows(manifest, &mut objects)?;
        let mut table = Vec::new();
        for (memory, location) in memories.iter().zip(&objects) {
            table.extend(memory.address.wrapping_sub(location.start).to_le_bytes());
            table.extend(if location.shadow.is_some() { 0 } else { location.size }.to_le_bytes());
        }
        Ok(Session {
            manifest,
            work_items,
            objects,
            shadows,
            thread_mask: threads.next_power_of_two() as u64 - 1,
            surroundings,
            has_failed: AtomicBool::new(false),
            table,
            watchers: AtomicU64::new(0),
            findings: Mutex::default(),
        })
    }

    /// The kernel's last argument.
    pub fn table(&self) -> &[u8] {
        &self.table
    }

    /// The state of one thread.
    pub fn watcher(&self) -> Watcher<'_> {
        let number = self.watchers.fetch_add(1, Relaxed);
        assert!(number <= self.thread_mask, "there are more watchers than threads");
        Watcher::new(self, number)
    }

    pub(crate) fn hand_in(&self, findings: Findings) {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner).push(findings);
    }

    /// What the watchers have found, if anything.
    pub fn finish(self) -> Option<Report> {
        let findings = self.findings.into_inner().unwrap_or_else(PoisonError::into_inner);
        Report::new(self.manifest, &self.work_items, self.thread_mask, &findings)
    }
}

fn make_shadows(
    manifest: &Manifest,
    objects: &mut [Location],
) -> Result<Vec<ShadowMemory>, OutOfMemory> {
    let is_shared = |&number: &usize| {
        let object = &manifest.objects[number];
        object.space != AddressSpace::Local
            && matches!(object.source, SizeSource::Argument(_) | SizeSource::Variable(_))
            && objects[number].size > 0
    };
    let mut shared: Vec<usize> = (0..objects.len()).filter(is_shared).collect();
    shared.sort_by_key(|&number| objects[number].start);
    let mut shadows = Vec::new();
    let mut rest = &shared[..];
    while let Some(&first) = rest.first() {
        let start = objects[first].start;
        let mut end = objects[first].start + 1;
        let mut count = 0;
        while let Some(next) =
            rest.get(count).map(|&number| &objects[number]).filter(|next| next.start < end)
        {
            (end, count) = (end.max(next.start + next.size), count + 1);
        }
        let members;
        (members, rest) = rest.split_at(count);
        if members.iter().any(|&number| manifest.objects[number].is_written) {
            let grains = members
                .iter()
                .map(|&number| u64::from(manifest.objects[number].grain) | objects[number].start);
            let grain_log2 = grains.map(u64::trailing_zeros).min().unwrap_or(0);
            let cells =
                bytemuck::try_zeroed_slice_box((end - start).div_ceil(1 << grain_log2) as usize);
            members.iter().for_each(|&number| objects[number].shadow = Some(shadows.len()));
            shadows.push(ShadowMemory {
                start,
                grain_log2,
                cells: cells.map_err(|()| OutOfMemory(end - start))?,
            });
        }
    }
    Ok(shadows)
}
