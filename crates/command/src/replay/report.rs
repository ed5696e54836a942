//! The table of verdicts and times, and the means under it.
//!
//! The first driver is the subject, and the others are its peers.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use manylane_recording::Verdict;

use super::launches;
use super::selection::Selected;
use super::worker::{Outcome, Played, Times};
use crate::driver::Driver;
use crate::print;

/// A difference is put down to the kernel if another driver has one at least this large beside it.
const COMPARABLE_SHARE: f64 = 0.25;
/// Of a build log or the like.
const MOST_LINES: usize = 8;

/// The faster peer's time over the subject's: hot, early, and of the build.
type Ratios = [f64; 3];

const FAILS: &str = "fails";
const DIFFERS: &str = "differs";

pub struct Report<'a> {
    drivers: &'a [Driver],
    is_timed: bool,
    is_summary: bool,
    name_width: usize,
    ratios_by_application: BTreeMap<String, Vec<Ratios>>,
    /// The subject's verdict on each launch.
    words: Vec<&'static str>,
}

impl<'a> Report<'a> {
    pub fn start(
        drivers: &'a [Driver],
        files: &[Selected],
        is_timed: bool,
        is_summary: bool,
    ) -> Result<Report<'a>> {
        let names = files.iter().flat_map(|file| &file.names);
        let report = Report {
            drivers,
            is_timed,
            is_summary,
            name_width: names.map(String::len).max().unwrap_or(0).max("launch".len()),
            ratios_by_application: BTreeMap::new(),
            words: Vec::new(),
        };
        let names = drivers.iter().map(|driver| driver.name.clone());
        let has_ratios = is_timed && drivers.len() > 1;
        report.row("launch", names, if has_ratios { "faster peer's / ours" } else { "" })?;
        if is_timed {
            let units = format!("{:>9} {:>9} {:>6} {:>9}", "hot ms", "early", "build", "results");
            let ratios = format!("{:>6} {:>6} {:>6}", "hot", "early", "build");
            report.row(
                "",
                drivers.iter().map(|_| units.clone()),
                if has_ratios { &ratios } else { "" },
            )?;
        }
        Ok(report)
    }

    fn row(&self, name: &str, cells: impl Iterator<Item = String>, end: &str) -> Result<()> {
        let width = if self.is_timed { 36 } else { 12 };
        let cells: String = cells.map(|cell| format!("  {cell:>width$}")).collect();
        let row = format!("{name:0$}{cells}  {end}", self.name_width);
        self.detail(row.trim_end())
    }

    /// Prints a line that a summary leaves out.
    fn detail(&self, line: &str) -> Result<()> {
        if self.is_summary { Ok(()) } else { print(format!("{line}\n")) }
    }

    pub fn add(&mut self, application: &str, name: &str, outcomes: &[Outcome]) -> Result<()> {
        let words: Vec<_> = (0..outcomes.len()).map(|index| word(outcomes, index)).collect();
        let cells = outcomes.iter().zip(&words).map(|(outcome, word)| match outcome {
            Ok(Played { times: Times { hot, early, build }, .. }) if self.is_timed => {
                format!("{:9.3} {:9.3} {:6.0} {word:>9}", hot * 1e3, early * 1e3, build * 1e3)
            }
            _ => (*word).to_owned(),
        });
        let ratios = ratios(outcomes).filter(|_| self.is_timed && words[0] != DIFFERS);
        self.row(name, cells, &ratios.map(columns).unwrap_or_default())?;
        for (driver, outcome) in self.drivers.iter().zip(outcomes) {
            if let Err(detail) | Ok(Played { verdict: Verdict::Differs { detail, .. }, .. }) =
                outcome
            {
                let lines: Vec<&str> = detail.trim().lines().take(MOST_LINES).collect();
                self.detail(&format!("    {}: {}", driver.name, lines.join("\n        ")))?;
            }
        }
        self.words.push(words[0]);
        if let Some(ratios) = ratios {
            self.ratios_by_application.entry(application.to_owned()).or_default().push(ratios);
        }
        Ok(())
    }

    pub fn end(self) -> Result<()> {
        let subject = &self.drivers[0].name;
        let applications = &self.ratios_by_application;
        let all: Vec<Ratios> = applications.values().flatten().copied().collect();
        if !all.is_empty() {
            let title = format!("{subject} against the faster peer");
            let width = applications.keys().map(String::len).fold(title.len().max(32), usize::max);
            let line = |name: &str, ratios| format!("{name:width$}  {}", columns(ratios));
            self.detail("")?;
            print(format!("{title:width$}  {:>6} {:>6} {:>6}\n", "hot", "early", "build"))?;
            let means: Vec<Ratios> =
                applications.values().map(|ratios| geometric_mean(ratios)).collect();
            for (application, &mean) in applications.keys().zip(&means) {
                self.detail(&line(application, mean))?;
            }
            let lowest =
                [0, 1, 2].map(|kind| all.iter().map(|it| it[kind]).fold(f64::INFINITY, f64::min));
            print(
                line(&format!("mean over applications ({})", means.len()), geometric_mean(&means))
                    + "\n",
            )?;
            print(line(&format!("lowest over launches ({})", all.len()), lowest) + "\n")?;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        self.words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(word, count)| format!("{count} {word}")).collect();
        print(format!("{subject}, {}: {}\n", launches(self.words.len()), counts.join(", ")))?;
        let failed = self.words.iter().filter(|word| [FAILS, DIFFERS].contains(word)).count();
        ensure!(failed == 0, "{} did not replay as recorded on {subject}", launches(failed));
        Ok(())
    }
}

fn word(outcomes: &[Outcome], index: usize) -> &'static str {
    let Ok(played) = &outcomes[index] else { return FAILS };
    match played.verdict {
        Verdict::Same => "same",
        Verdict::Close => "close",
        Verdict::Reordered => "reordered",
        Verdict::Unchecked => "unchecked",
        Verdict::Differs { share: own, .. } => {
            let others = outcomes[..index].iter().chain(&outcomes[index + 1..]).flatten();
            let is_comparable = |other: &Played| match other.verdict {
                Verdict::Differs { share, .. } => share >= own * COMPARABLE_SHARE,
                _ => false,
            };
            if others.into_iter().any(is_comparable) { "varies" } else { DIFFERS }
        }
    }
}

fn ratios(outcomes: &[Outcome]) -> Option<Ratios> {
    let listed = |played: &Played| [played.times.hot, played.times.early, played.times.build];
    let own = listed(outcomes[0].as_ref().ok()?);
    let peers = outcomes[1..].iter().flatten().map(listed);
    let best = peers.reduce(|a, b| [0, 1, 2].map(|kind| a[kind].min(b[kind])))?;
    Some([0, 1, 2].map(|kind| best[kind] / own[kind]))
}

fn geometric_mean(all: &[Ratios]) -> Ratios {
    [0, 1, 2].map(|kind| (all.iter().map(|it| it[kind].ln()).sum::<f64>() / all.len() as f64).exp())
}

fn columns([hot, early, build]: Ratios) -> String {
    format!("{hot:6.2} {early:6.2} {build:6.2}")
}
