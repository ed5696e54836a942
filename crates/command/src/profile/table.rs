//! The table of kernels.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use manylane_runtime::profile::Name;

use super::bandwidth;
use super::gather::{Profile, seconds};

/// A launch that starts sooner than this has only looked its code up.
const LEAST_WAIT: f64 = 100e-6;

/// All launches of the kernels of one name on one device, or all its copies or fills.
#[derive(Default)]
pub struct Row {
    pub name: Name,
    device: Name,
    count: u64,
    pub seconds: f64,
    waited: f64,
    /// The bytes that were named, and the time of the launches that named them.
    traffic: (u64, f64),
    variant: Option<Name>,
}

/// The costliest come first.
pub fn rows(profile: &Profile) -> Vec<Row> {
    let mut rows = HashMap::<_, Row>::new();
    for (_, work) in &profile.works {
        let (name, device) = (work.name, work.device);
        let row = rows.entry((name, device)).or_insert(Row { name, device, ..Row::default() });
        let waited = seconds(&(work.given..work.time.start));
        row.count += 1;
        row.seconds += seconds(&work.time);
        row.waited += if work.variant.is_some() && waited > LEAST_WAIT { waited } else { 0.0 };
        if let Some(bytes) = work.bytes {
            row.traffic = (row.traffic.0 + bytes, row.traffic.1 + seconds(&work.time));
        }
        row.variant = work.variant;
    }
    let mut rows: Vec<Row> = rows.into_values().collect();
    rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    rows
}

pub fn render(profile: &Profile, rows: &[Row], most: usize, elapsed: Duration) -> String {
    let mut compiled = HashMap::<Option<Name>, f64>::new();
    for compilation in &profile.compilations {
        *compiled.entry(compilation.kernel).or_default() += seconds(&compilation.time);
    }
    let total: f64 = rows.iter().map(|row| row.seconds).sum();
    let mut text = format!(
        "\nThe program took {}: {} in kernels and copies, {} building programs, {} waiting for code.\n",
        time(elapsed.as_secs_f64()),
        time(total),
        time(compiled.get(&None).copied().unwrap_or(0.0)),
        time(rows.iter().map(|row| row.waited).sum()),
    );
    let mut devices = Vec::new();
    for row in rows {
        if !devices.contains(&row.device) {
            devices.push(row.device);
        }
    }
    for device in devices {
        let peak = bandwidth::of(profile.text(device));
        let rate = peak.map(|peak| format!(", whose memory moves {:.0} GB/s", peak / 1e9));
        _ = writeln!(text, "\n{}{}", profile.text(device), rate.unwrap_or_default());
        let titles =
            ["share", "time", "launches", "each", "compiling", "memory", "variant", "kernel"];
        let mut cells = vec![titles.map(String::from)];
        let mut own = rows.iter().filter(|row| row.device == device);
        cells.extend(own.by_ref().take(most).map(|row| {
            let (bytes, taken) = row.traffic;
            let share = |peak: f64| percent(bytes as f64 / taken / peak);
            [
                percent(row.seconds / total),
                time(row.seconds),
                row.count.to_string(),
                time(row.seconds / row.count as f64),
                compiled.get(&Some(row.name)).map_or("-".into(), |&seconds| time(seconds)),
                peak.filter(|_| taken > 0.0).map_or("-".into(), share),
                row.variant.map_or("-", |variant| profile.text(variant)).to_owned(),
                profile.text(row.name).to_owned(),
            ]
        }));
        let width = cells.iter().map(|row| row[6].len()).max().unwrap_or(0);
        for [share, time, count, each, compiling, memory, variant, kernel] in cells {
            _ = writeln!(
                text,
                "{share:>6} {time:>9} {count:>9} {each:>9} {compiling:>10} {memory:>7}  \
                 {variant:width$}  {kernel}"
            );
        }
        let rest: Vec<f64> = own.map(|row| row.seconds).collect();
        if !rest.is_empty() {
            let seconds: f64 = rest.iter().sum();
            let (share, time) = (percent(seconds / total), time(seconds));
            _ = writeln!(text, "{share:>6} {time:>9} in {} more", rest.len());
        }
    }
    text
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::from_secs_f64(seconds.abs()))
}
