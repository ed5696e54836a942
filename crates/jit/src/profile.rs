//! Where a call's time and memory went.

use std::cell::RefCell;
use std::fmt;
use std::time::Duration;

use manylane_pipeline::{FuncSummary, Result};

/// What one call did, function by function.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// From the start of the call to its end.
    pub elapsed: Duration,
    /// Those that are not inlined, producers first.
    pub funcs: Vec<FuncProfile>,
}

/// What one function took.
#[derive(Clone, Debug)]
pub struct FuncProfile {
    pub summary: FuncSummary,
    /// Of all threads together, without that of its producers.
    pub time: Duration,
    /// Its largest single storage, which each thread may have one of.
    pub bytes: u64,
    /// The points that were computed, over those in the box that was needed.
    pub recomputation: Option<f64>,
}

thread_local! {
    static COLLECTED: RefCell<Option<Profile>> = const { RefCell::new(None) };
}

impl Profile {
    /// The profile of the calls that `work` makes on this thread, of pipelines whose target has the
    /// feature `profile`. Without this, each such call prints its own.
    pub fn of(work: impl FnOnce() -> Result<()>) -> Result<Profile> {
        let outer = COLLECTED.replace(Some(Profile::default()));
        let outcome = work();
        let profile = COLLECTED.replace(outer);
        outcome.map(|()| profile.unwrap_or_default())
    }

    pub(super) fn deliver(self) {
        let left = COLLECTED.with_borrow_mut(|collected| match collected {
            Some(all) => {
                all.elapsed += self.elapsed;
                all.funcs.extend(self.funcs);
                None
            }
            None => Some(self),
        });
        left.inspect(|profile| super::services::show(&profile.to_string()));
    }

    /// The cells of the table, with its headings first.
    pub fn rows(&self) -> Vec<[String; 6]> {
        let total: Duration = self.funcs.iter().map(|it| it.time).sum();
        let row = |FuncProfile { summary, time, bytes, recomputation }: &FuncProfile| {
            let lanes: Vec<String> = summary.stages.iter().map(|it| it.lanes.to_string()).collect();
            let [time, share] = match &summary.within {
                Some(consumer) => [format!("in {consumer}"), String::new()],
                None => [
                    format!("{:.3} ms", time.as_secs_f64() * 1e3),
                    format!("{:.0}%", 100.0 * time.as_secs_f64() / total.as_secs_f64().max(1e-12)),
                ],
            };
            let bytes = if *bytes == 0 { String::new() } else { format!("{bytes} B") };
            let computed = recomputation.map_or(String::new(), |it| format!("{it:.2}x"));
            [summary.name.clone(), time, share, bytes, lanes.join(", "), computed]
        };
        let headings =
            ["function", "time", "share", "storage", "lanes", "computed"].map(String::from);
        [headings].into_iter().chain(self.funcs.iter().map(row)).collect()
    }

    pub fn remarks(&self) -> Vec<String> {
        remarks(self.funcs.iter().map(|it| &it.summary))
    }
}

/// A line for each definition that is scalar or otherwise slow.
pub(super) fn remarks<'a>(funcs: impl Iterator<Item = &'a FuncSummary>) -> Vec<String> {
    let stages = funcs.flat_map(|it| &it.stages);
    stages.filter_map(|it| Some(format!("{}: {}", it.name, it.remark.as_ref()?))).collect()
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows = self.rows();
        let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
        for row in &rows {
            let numbers: String =
                (1..row.len()).map(|at| format!("  {:>1$}", row[at], width(at))).collect();
            writeln!(f, "{:1$}{2}", row[0], width(0), numbers.trim_end())?;
        }
        writeln!(f, "The call took {:.3} ms.", self.elapsed.as_secs_f64() * 1e3)?;
        self.remarks().iter().try_for_each(|remark| writeln!(f, "{remark}"))
    }
}
