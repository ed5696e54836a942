//! Runs a queue's commands together, where that is faster and nothing can tell.
//!
//! The launches, fills and copies that are ready in a queue are its *window*. Windows of one [`shape`]
//! share a [`record`]. When a shape has come again and taken some time, its kernels are studied, and
//! [`draft`] proposes ways to run it: fused, in strips, side by side, or as a graph. Each is made into
//! a [`plan`], and the tuner times it against running each command alone. A [`Course`] is one window
//! on its way through a plan.

mod course;
mod draft;
mod outline;
mod plan;
mod record;
mod schedule;
mod shape;

use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::course::Course;
use self::draft::{Choice, Fusion};
pub(crate) use self::plan::Plan;
use self::record::{Record, Wasted};
use self::shape::Shape;
use crate::sync::lock;
use crate::{Command, Device};

/// The most commands in a window.
pub(crate) const WINDOW: usize = 64;

/// The most shapes that a queue remembers.
const MOST_RECORDS: usize = 128;

/// What `MANYLANE_JOIN` says.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Off,
    Tuned,
    /// For tests: this is done at once, wherever it is legal, however small the launches are.
    Forced(Choice),
}

fn setting() -> Setting {
    static SETTING: LazyLock<Setting> = LazyLock::new(|| {
        let fused = Choice { fusion: Fusion::All, ..Choice::ALONE };
        let strips = Choice { strip_bytes: Some(1), ..Choice::ALONE };
        let small = Choice { gathers_small: true, ..Choice::ALONE };
        match std::env::var("MANYLANE_JOIN").as_deref() {
            Ok("0") => Setting::Off,
            // A profile gives each kernel its own time.
            _ if crate::profile::is_on() => Setting::Off,
            Ok("always") => {
                Setting::Forced(Choice { strip_bytes: Some(1), gathers_small: true, ..fused })
            }
            Ok("fuse") => Setting::Forced(fused),
            Ok("strips") => Setting::Forced(strips),
            Ok("small") => Setting::Forced(small),
            _ => Setting::Tuned,
        }
    });
    *SETTING
}

pub(crate) fn is_on() -> bool {
    setting() != Setting::Off
}

pub(crate) fn is_forced() -> bool {
    matches!(setting(), Setting::Forced(_))
}

fn trace(subject: &str, listing: impl FnOnce() -> String) {
    manylane_compiler::trace("join", subject, listing);
}

/// What one queue knows of the windows that it has had.
#[derive(Default)]
pub(crate) struct Planner(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// With the number of the latest window that had the shape.
    records: FxHashMap<Arc<Shape>, (Arc<Record>, u64)>,
    windows: u64,
    wasted: Wasted,
    traced: FxHashSet<String>,
}

impl Planner {
    /// How to run some [joinable](Command::why_alone) commands, which were `held` back for so many
    /// seconds. `None` if each is simply to run alone.
    pub fn open(&self, commands: &[&Command], device: &Device, held: f64) -> Option<Course> {
        let shape = Shape::of(commands)?;
        let mut memory = lock(&self.0);
        memory.windows += 1;
        let Memory { records, windows, wasted, .. } = &mut *memory;
        let record = match records.get_mut(&shape) {
            Some((record, latest)) => {
                *latest = *windows;
                if !record.admits(commands) {
                    *record = record.widened(commands);
                }
                record.clone()
            }
            None => {
                if records.len() == MOST_RECORDS {
                    // The older half goes at once, so that this is seldom done.
                    let mut ages: Vec<u64> = records.values().map(|it| it.1).collect();
                    let middle = *ages.select_nth_unstable(MOST_RECORDS / 2).1;
                    records.retain(|_, &mut (_, latest)| latest >= middle);
                }
                let shape = Arc::new(shape);
                let record = Record::new(shape.clone(), commands, device, wasted.clone());
                records.insert(shape, (record.clone(), *windows));
                record
            }
        };
        drop(memory);
        record.course(held)
    }

    /// Traces, once, why a command has ended a window.
    pub fn note_obstacle(&self, command: &Command, why: &str) {
        if manylane_ir::passes::wants("join") {
            let name = command.name();
            if lock(&self.0).traced.insert(format!("{name} {why}")) {
                trace(name, || format!("  ends the run of commands before it: {why}\n"));
            }
        }
    }
}
