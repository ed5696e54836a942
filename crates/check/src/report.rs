//! What was found, and its wording.

use std::fmt::{self, Write};

use manylane_ir::AddressSpace;

use crate::manifest::{Action, Manifest};
use crate::session::WorkItems;
use crate::shadow::Conflict;

/// The most faults that one launch describes.
const MAX_FAULTS: usize = 10;

/// Some bytes of an object.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub object: u32,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Problem {
    OutOfBounds {
        spot: Spot,
        size: u64,
    },
    Null {
        address: u64,
    },
    /// A write to constant memory.
    ReadOnly {
        spot: Spot,
    },
    Race {
        spot: Spot,
        conflict: Conflict,
        /// A barrier lies between the two, but does not order this memory.
        lacks_flag: bool,
    },
    /// No memory that the pointer could rightly lead to is there.
    Wild {
        address: u64,
    },
    StrayPixel {
        object: u32,
        at: [i32; 3],
        dimensions: u8,
    },
    Uninitialized {
        spot: Spot,
    },
    /// A value comes from a private variable that has not been written.
    Unwritten,
    /// `absent` is a work-item that did not arrive, and `elsewhere` the site where it waits.
    Divergence {
        arrived: u32,
        size: u32,
        absent: u32,
        elsewhere: Option<u32>,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Fault {
    pub site: u32,
    pub group: u64,
    pub item: u32,
    pub problem: Problem,
    /// How many times this happened at this site.
    pub count: u64,
}

impl Fault {
    pub fn is_like(&self, other: &Fault) -> bool {
        self.site == other.site
            && std::mem::discriminant(&self.problem) == std::mem::discriminant(&other.problem)
    }
}

/// The phase in which a work-group began.
pub(crate) struct GroupStart {
    pub phase: u64,
    pub group: u64,
}

/// What one thread has seen.
#[derive(Default)]
pub(crate) struct Findings {
    pub thread: u64,
    /// The groups that it ran, in order.
    pub groups: Vec<GroupStart>,
    /// The first of each sort.
    pub faults: Vec<Fault>,
}

impl Findings {
    pub fn add(&mut self, fault: Fault) {
        match self.faults.iter_mut().find(|known| known.is_like(&fault)) {
            Some(known) => {
                let first = if fault.group < known.group { fault } else { *known };
                *known = Fault { count: known.count + fault.count, ..first };
            }
            None => self.faults.push(fault),
        }
    }
}

/// The faults of a launch. `Display` gives a few lines on each.
#[derive(Clone, Debug)]
pub struct Report {
    /// The first fault's kind, kernel and place, in one line.
    pub summary: String,
    text: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Report {
    pub(crate) fn new(
        manifest: &Manifest,
        work_items: &WorkItems,
        thread_mask: u64,
        threads: &[Findings],
    ) -> Option<Report> {
        let mut all = Findings::default();
        threads.iter().flat_map(|thread| &thread.faults).for_each(|&fault| all.add(fault));
        all.faults.sort_by_key(|fault| (fault.group, fault.site));
        let wording = Wording { manifest, work_items, thread_mask, threads };
        let mut report =
            Report { summary: wording.heading(all.faults.first()?), text: String::new() };
        for fault in all.faults.iter().take(MAX_FAULTS) {
            _ = write!(
                report.text,
                "manylane: {}\n{}",
                wording.heading(fault),
                wording.details(fault)
            );
        }
        if let Some(more @ 1..) = all.faults.len().checked_sub(MAX_FAULTS) {
            _ = writeln!(report.text, "manylane: and {more} more in this launch");
        }
        Some(report)
    }
}

struct Wording<'a> {
    manifest: &'a Manifest,
    work_items: &'a WorkItems,
    thread_mask: u64,
    threads: &'a [Findings],
}

fn verb(is_write: bool, is_atomic: bool) -> &'static str {
    match (is_write, is_atomic) {
        (false, false) => "reads",
        (true, false) => "writes",
        (false, true) => "atomically reads",
        (true, true) => "atomically writes",
    }
}

impl Wording<'_> {
    fn heading(&self, fault: &Fault) -> String {
        let site = self.manifest.sites[fault.site as usize];
        let access = match site.action {
            Action::Access(access) if access.is_write => "write",
            _ => "read",
        };
        let kind = match (fault.problem, site.action) {
            (Problem::OutOfBounds { spot, .. }, _) => {
                format!("out-of-bounds {access} of {} memory", self.space(spot))
            }
            (Problem::ReadOnly { .. }, _) => "write of constant memory".into(),
            (Problem::Null { .. }, _) => format!("{access} through a null pointer"),
            (Problem::Wild { .. }, _) => format!("{access} through a wild pointer"),
            (Problem::StrayPixel { .. }, _) => "out-of-bounds write of an image".into(),
            (Problem::Race { spot, .. }, _) => format!("data race in {} memory", self.space(spot)),
            (Problem::Uninitialized { .. }, _) => "read of uninitialized local memory".into(),
            (Problem::Unwritten, _) => "use of uninitialized private memory".into(),
            (_, Action::Arrive { is_barrier: false }) => "divergent work-group function".into(),
            (_, Action::PartOfSubGroup) => "divergent sub-group barrier".into(),
            _ => "divergent barrier".into(),
        };
        format!("{kind} in kernel `{}`, at {}", self.manifest.kernel, self.place(Some(site.place)))
    }

    fn details(&self, fault: &Fault) -> String {
        let does = match self.manifest.sites[fault.site as usize].action {
            Action::Access(access) => verb(access.is_write, access.is_atomic),
            Action::StrayPixel { .. } => "writes",
            Action::UseUnwritten => "uses",
            _ => "reaches",
        };
        let (first, second) = match fault.problem {
            Problem::OutOfBounds { spot, size } => {
                (format!("{}, which has {size} bytes", self.spot(spot)), None)
            }
            Problem::ReadOnly { spot } => (self.spot(spot), None),
            Problem::Null { address } => (format!("address {address}"), None),
            Problem::Uninitialized { spot } => {
                (format!("{}, which its group has not written", self.spot(spot)), None)
            }
            Problem::Unwritten => ("a value from a variable that it has not written".into(), None),
            Problem::Wild { address } => (format!("address {address:#x}"), None),
            Problem::StrayPixel { object, at, dimensions } => {
                let at =
                    at.map(|coordinate| coordinate.to_string())[..dimensions.into()].join(", ");
                let image = self.manifest.objects.get(object as usize).map_or("it", |it| &it.name);
                (format!("the pixel at ({at}), which is outside {image}"), None)
            }
            Problem::Race { spot, conflict, lacks_flag } => {
                let cause = match (lacks_flag, self.space(spot)) {
                    (false, _) => "nothing orders the two",
                    (true, AddressSpace::Local) => "no barrier between has CLK_LOCAL_MEM_FENCE",
                    (true, _) => "no barrier between has CLK_GLOBAL_MEM_FENCE",
                };
                (self.spot(spot), Some(format!("{}, and {cause}", self.conflict(conflict))))
            }
            Problem::Divergence { arrived, size, absent, elsewhere } => {
                let instead = match elsewhere {
                    Some(site) => format!(
                        "waits at {}",
                        self.place(Some(self.manifest.sites[site as usize].place))
                    ),
                    None => "does not reach it".into(),
                };
                (
                    format!("it, as do {arrived} of {size} in all"),
                    Some(format!("{} {instead}", self.item(fault.group, absent))),
                )
            }
        };
        let again = (fault.count > 1).then(|| format!("this happened {} times", fault.count));
        let first = format!("{} {does} {first}", self.item(fault.group, fault.item));
        [Some(first), second, again]
            .into_iter()
            .flatten()
            .map(|line| format!("  {line}\n"))
            .collect()
    }

    fn conflict(&self, Conflict { stamp, is_write, is_identified, .. }: Conflict) -> String {
        let group = self
            .threads
            .iter()
            .find(|findings| findings.thread == stamp.phase() & self.thread_mask)
            .and_then(|findings| {
                let later = findings.groups.partition_point(|start| start.phase <= stamp.phase());
                Some(findings.groups.get(later.checked_sub(1)?)?.group)
            });
        let who = match group.filter(|_| is_identified) {
            Some(group) => self.item(group, stamp.item()),
            None => "another work-item".into(),
        };
        format!(
            "{who} {} there too, at {}",
            verb(is_write, stamp.is_atomic()),
            self.place(stamp.place())
        )
    }

    fn space(&self, spot: Spot) -> AddressSpace {
        self.manifest.objects.get(spot.object as usize).map_or(AddressSpace::Global, |it| it.space)
    }

    fn spot(&self, Spot { object, offset, bytes }: Spot) -> String {
        let plural = if bytes == 1 { "" } else { "s" };
        let object = self.manifest.objects.get(object as usize);
        let name = object.map_or("a shared allocation", |object| &object.name);
        format!("{bytes} byte{plural} at offset {} of {name}", offset as i64)
    }

    fn place(&self, place: Option<u32>) -> String {
        let span =
            place.map(|place| self.manifest.places[place as usize]).filter(|span| span.line > 0);
        span.map_or("an unknown place".into(), |span| {
            let file = self.manifest.files.get(usize::from(span.file)).map_or("?", String::as_str);
            format!("{file}:{}:{}", span.line, span.column)
        })
    }

    /// Names a work-item by its global id, and its group.
    fn item(&self, group: u64, item: u32) -> String {
        let ranges = self.work_items.group(group);
        let mut rest = u64::from(item);
        let mut ids = Vec::new();
        let mut groups = Vec::new();
        for (axis, range) in ranges.iter().enumerate().take(self.work_items.dimensions.into()) {
            let length = range.end - range.start;
            ids.push((self.work_items.offset[axis] + range.start + rest % length).to_string());
            groups.push((range.start / self.work_items.local_size[axis]).to_string());
            rest /= length;
        }
        format!("work-item ({}) of group ({})", ids.join(", "), groups.join(", "))
    }
}
