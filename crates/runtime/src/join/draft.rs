//! The ways to run a shape, and what each is likely to cost.

use std::fmt::{self, Write};
use std::ops::Range;

use manylane_fuse::{Group, Object};
use manylane_target::Caches;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::is_forced;
use super::outline::{Outline, Work};
use super::schedule::{Schedule, Span};
use super::shape::Step;
use crate::device::DeviceKind;
use crate::specialize::tuner::{self, Candidate, Standings};

/// A launch costs as much as moving so many bytes, on a CPU and on a GPU.
const CPU_LAUNCH_BYTES: f32 = 40e3;
const GPU_LAUNCH_BYTES: f32 = 8e6;

/// The share of a run's time that is taken to go to arithmetic, and so to stay.
const ARITHMETIC: f32 = 0.15;

/// What is expected to take more than this share of the time is not tried.
pub const WORTH_TRYING: f32 = 0.92;

/// A launch that takes less than so many seconds, or has so few work-items, cannot keep threads busy.
pub const SMALL_SECONDS: f32 = 60e-6;
const FEW_ITEMS: u64 = 256;

/// What it takes a CPU to compile a fused kernel, and to find the footprints of one stage's strips.
const FUSING_SECONDS: f32 = 20e-3;
const CUTTING_SECONDS: f32 = 2e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fusion {
    None,
    /// Of launches without loops, which cannot have much to lose by it.
    Light,
    All,
}

/// What is done to a window, wherever it is legal and promises something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub fusion: Fusion,
    /// Fused kernels store past the cache.
    pub is_streaming: bool,
    /// What one stage touches in one strip.
    pub strip_bytes: Option<u32>,
    /// Small launches run side by side on a CPU, and as a graph on a GPU.
    pub gathers_small: bool,
}

impl Choice {
    pub const ALONE: Choice = Choice {
        fusion: Fusion::None,
        is_streaming: false,
        strip_bytes: None,
        gathers_small: false,
    };
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = [
            (self.fusion == Fusion::Light).then(|| "launches without loops fused".to_owned()),
            (self.fusion == Fusion::All).then(|| "fused".to_owned()),
            self.is_streaming.then(|| "stores past the cache".to_owned()),
            self.strip_bytes.map(|bytes| format!("strips of {} KiB", bytes >> 10)),
            self.gathers_small.then(|| "small launches gathered".to_owned()),
        ];
        let words: Vec<_> = words.into_iter().flatten().collect();
        f.write_str(&if words.is_empty() { "each alone".to_owned() } else { words.join(", ") })
    }
}

impl tuner::Choice for Choice {
    fn distance(self, other: Choice) -> f32 {
        let differences = [
            (self.fusion != other.fusion, 4.0),
            (self.is_streaming != other.is_streaming, 4.0),
            (self.strip_bytes.is_some() != other.strip_bytes.is_some(), 3.0),
            (self.strip_bytes != other.strip_bytes, 2.0),
            (self.gathers_small != other.gathers_small, 4.0),
        ];
        differences.iter().filter(|it| it.0).map(|it| it.1).sum()
    }
}

/// One step, or several that one kernel is to run.
pub struct Stage {
    pub steps: Range<usize>,
    pub group: Option<Group>,
    /// All that it touches, or why that is not known.
    spans: Result<Vec<Span>, String>,
    /// Why it is not fused with the stage before.
    obstacle: Option<String>,
}

/// How the stages of a segment run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// There is one stage.
    Alone,
    Strips,
    SideBySide,
    Graph,
}

/// A choice as it turns out for one shape.
pub struct Draft {
    pub stages: Vec<Stage>,
    /// They cover the stages.
    pub segments: Vec<(Range<usize>, Manner)>,
}

impl Outline {
    pub fn is_cpu(&self) -> bool {
        self.device.info().kind == DeviceKind::Cpu
    }

    /// A program that launches the very same thing again and again is timing it.
    fn is_repeat(&self, step: usize) -> bool {
        matches!(self.shape.steps[step], Step::Launch { is_repeat: true, .. }) && !is_forced()
    }

    pub fn draft(&self, choice: Choice) -> Draft {
        let mut draft = Draft { stages: self.stages(choice.fusion), segments: Vec::new() };
        let mut start = 0;
        while start < draft.stages.len() {
            let rest = &draft.stages[start..];
            let strips =
                || (choice.strip_bytes.is_some() && self.is_cpu()).then(|| self.strips(rest));
            let small = || choice.gathers_small.then(|| self.small_launches(rest));
            let found = strips().flatten().or_else(|| small().flatten());
            let (count, manner) = found.unwrap_or((1, Manner::Alone));
            draft.segments.push((start..start + count, manner));
            start += count;
        }
        draft
    }

    /// Fuses each launch with those before it if it can.
    fn stages(&self, fusion: Fusion) -> Vec<Stage> {
        let mut stages = Vec::<Stage>::new();
        for step in 0..self.shape.steps.len() {
            let member = self.member(step).filter(|_| fusion != Fusion::None).map(|member| {
                let member = member.map_err(|obstacle| obstacle.to_string())?;
                let is_heavy = fusion == Fusion::Light && member.body.has_loops();
                if is_heavy { Err("it has a loop".to_owned()) } else { Ok(member) }
            });
            let mut obstacle = member.clone().and_then(Result::err);
            let member = member.and_then(Result::ok);
            if let (Some(member), Some(Stage { steps, group: Some(group), .. })) =
                (&member, stages.last_mut())
            {
                match group.with(member.clone()) {
                    _ if self.is_repeat(step) => {
                        obstacle = Some("it repeats the launch before it".into())
                    }
                    Ok(grown) => {
                        (*group, steps.end) = (grown, step + 1);
                        continue;
                    }
                    Err(why) => obstacle = Some(why.to_string()),
                }
            }
            let group = member.and_then(|member| Group::default().with(member).ok());
            stages.push(Stage { steps: step..step + 1, group, spans: Ok(Vec::new()), obstacle });
        }
        for stage in &mut stages {
            stage.group.take_if(|it| matches!(it.members(), [only] if !only.body.is_unrolled()));
            let spans = stage.steps.clone().map(|step| Ok(self.all_spans(&self.work(step)?)));
            stage.spans = spans.collect::<Result<Vec<_>, String>>().map(|all| all.concat());
        }
        stages
    }

    /// The number of pieces that a stage can be cut into along one axis.
    fn most_pieces(&self, stage: &Stage) -> u64 {
        let pieces = |size: [u64; 3], group: Option<[u64; 3]>| {
            (0..3)
                .map(|axis| size[axis].div_ceil(group.map_or(1, |it| it[axis])))
                .max()
                .unwrap_or(1)
        };
        match (&stage.group, self.work(stage.steps.start)) {
            (Some(group), _) => {
                let study = group.members()[0].body.study();
                pieces(study.global_size(), study.local_size())
            }
            (_, Ok(Work::Kernel(study, _))) => pieces(study.global_size(), study.local_size()),
            (_, work) => work.map_or(1, |work| pieces(work.whole().end, None)),
        }
    }

    /// How many of the first stages are to run in strips.
    fn strips(&self, stages: &[Stage]) -> Option<(usize, Manner)> {
        let threads = u64::from(self.device.info().compute_units);
        let fits = |(index, stage): &(usize, &Stage)| {
            stage.spans.is_ok()
                && (is_forced() || self.most_pieces(stage) >= 8 * threads)
                && (*index == 0 || !self.is_repeat(stage.steps.start))
        };
        let run = &stages[..stages.iter().enumerate().take_while(fits).count()];
        let apart: f32 = run.chunks(1).map(|it| self.traffic(it)).sum();
        let together = self.traffic(run);
        let outgrows_cache = together > (threads * Caches::of_host().core_bytes) as f32;
        let is_worth = is_forced() || outgrows_cache && together < WORTH_TRYING * apart;
        (run.len() > 1 && is_worth).then_some((run.len(), Manner::Strips))
    }

    /// How many of the first stages are to be gathered.
    fn small_launches(&self, stages: &[Stage]) -> Option<(usize, Manner)> {
        if !self.is_cpu() {
            let is_small = |stage: &&Stage| {
                let bytes = self.traffic(std::slice::from_ref(stage));
                matches!(self.shape.steps[stage.steps.start], Step::Launch { .. })
                    && (is_forced() || bytes < 4.0 * GPU_LAUNCH_BYTES)
            };
            let count = stages.iter().take_while(is_small).count();
            return (count > 1 && self.device.driver().has_graphs())
                .then_some((count, Manner::Graph));
        }
        let is_small = |stage: &&Stage| {
            let has_few_items = |step: usize| match &self.shape.steps[step] {
                Step::Launch { grid, .. } => grid.global_size.iter().product::<u64>() <= FEW_ITEMS,
                Step::Transfer { .. } => false,
            };
            let mut steps = stage.steps.clone();
            stage.spans.is_ok()
                && (is_forced()
                    || steps.all(|it| self.seconds[it] < SMALL_SECONDS || has_few_items(it)))
        };
        let run = &stages[..stages.iter().take_while(is_small).count()];
        let is_worth = phases(run) as f32 <= 0.75 * run.len() as f32;
        (run.len() > 1 && is_worth).then_some((run.len(), Manner::SideBySide))
    }

    /// The bytes that pass to and from memory, if those that some stages share stay in the cache.
    fn traffic(&self, stages: &[Stage]) -> f32 {
        // A CPU reads a line before it writes it.
        let writing = if self.is_cpu() { 2 } else { 1 };
        let mut largest = FxHashMap::<Object, [i64; 2]>::default();
        for stage in stages {
            for Span { object, is_write, bytes } in stage.spans.iter().flatten() {
                let is_dropped =
                    stage.group.is_some() && !self.shape.is_seen(*object, stage.steps.end);
                let [read, written] = largest.entry(*object).or_default();
                let size = bytes.end - bytes.start;
                match is_write {
                    true => *written = (*written).max(if is_dropped { 1 } else { writing * size }),
                    false if *written == 0 => *read = (*read).max(size),
                    false => {}
                }
            }
        }
        let bytes = |&[read, written]: &[i64; 2]| {
            if self.is_cpu() { read.max(written) } else { read + written }
        };
        largest.values().map(bytes).sum::<i64>() as f32
    }

    fn cost(&self, draft: &Draft) -> f32 {
        let launch = if self.is_cpu() { CPU_LAUNCH_BYTES } else { GPU_LAUNCH_BYTES };
        let segment = |(stages, manner): &(Range<usize>, Manner)| {
            let run = &draft.stages[stages.clone()];
            let apart: f32 = run.chunks(1).map(|it| self.traffic(it) + launch).sum();
            match manner {
                Manner::Alone => apart,
                // What stays in the cache has its price too.
                Manner::Strips => self.traffic(run) + 0.1 * apart,
                Manner::SideBySide => apart * (phases(run) as f32 / run.len() as f32).max(0.5),
                Manner::Graph => apart - 0.5 * launch * (run.len() - 2) as f32,
            }
        };
        draft.segments.iter().map(segment).sum()
    }

    /// The candidates for the tuner. `None` if nothing promises anything.
    pub fn propose(&self) -> Option<Standings<Choice>> {
        let core_bytes = Caches::of_host().core_bytes as u32;
        let alone = self.cost(&self.draft(Choice::ALONE));
        let mut proposed = Vec::new();
        let mut seen = Vec::new();
        for fusion in [Fusion::None, Fusion::Light, Fusion::All] {
            for (strip_bytes, gathers_small) in
                [(None, false), (None, true), (Some(core_bytes / 16), false)]
            {
                let choice = Choice { fusion, strip_bytes, gathers_small, is_streaming: false };
                let draft = self.draft(choice);
                let groups = draft.stages.iter().filter(|it| it.group.is_some());
                let groups: Vec<_> = groups.map(|it| it.steps.clone()).collect();
                let is_unrolled = draft.stages.iter().flat_map(|it| &it.group).any(|group| {
                    self.is_cpu() && group.members().iter().any(|it| it.body.is_unrolled())
                });
                let share = self.cost(&draft) / alone * if is_unrolled { 0.8 } else { 1.0 };
                let predicted = ARITHMETIC + (1.0 - ARITHMETIC) * share;
                let cutting = if strip_bytes.is_some() { draft.stages.len() } else { 0 };
                let seconds =
                    FUSING_SECONDS * groups.len() as f32 + CUTTING_SECONDS * cutting as f32;
                // A GPU loses nothing while the host compiles.
                let compile_seconds = if self.is_cpu() { seconds } else { 0.0 };
                let streams = self.is_cpu()
                    && !groups.is_empty()
                    && strip_bytes.is_none()
                    && self.traffic(&draft.stages) > self.device.info().cache_size as f32;
                let key = (groups, draft.segments);
                if predicted > WORTH_TRYING || seen.contains(&key) {
                    continue;
                }
                seen.push(key);
                let mut add = |choice, factor: f32| {
                    let predicted = predicted * factor;
                    proposed.push(Candidate { choice, predicted, compile_seconds, measured: None });
                };
                add(choice, 1.0);
                if strip_bytes.is_some() {
                    add(Choice { strip_bytes: Some(core_bytes / 4), ..choice }, 1.02);
                }
                if streams {
                    add(Choice { is_streaming: true, ..choice }, 1.01);
                }
            }
        }
        proposed.sort_by(|a, b| a.predicted.total_cmp(&b.predicted));
        let first = Candidate {
            choice: Choice::ALONE,
            predicted: 1.0,
            compile_seconds: 0.0,
            measured: None,
        };
        (!proposed.is_empty()).then(|| Standings::new(first, proposed))
    }

    /// Says what a draft joins, and what stands in its way.
    pub fn describe(&self, draft: &Draft) -> String {
        let mut text = String::new();
        for (stages, manner) in &draft.segments {
            let (heading, indent) = match manner {
                Manner::Alone => ("", "  "),
                Manner::Strips => ("  in strips:\n", "    "),
                Manner::SideBySide => ("  side by side:\n", "    "),
                Manner::Graph => ("  as a graph:\n", "    "),
            };
            text += heading;
            for Stage { steps, group, spans, obstacle } in &draft.stages[stages.clone()] {
                _ = write!(text, "{indent}{}", self.shape.title(steps.clone()));
                if group.is_some() {
                    let written = spans.iter().flatten().filter(|it| it.is_write);
                    let unseen = written.filter(|it| !self.shape.is_seen(it.object, steps.end));
                    let unseen: rustc_hash::FxHashSet<_> = unseen.map(|it| it.object).collect();
                    text += ", fused";
                    if !unseen.is_empty() {
                        _ = write!(
                            text,
                            ", with {} temporaries that nothing else sees",
                            unseen.len()
                        );
                    }
                }
                match (spans, obstacle) {
                    (Err(why), _) => _ = write!(text, " (its footprints are not known: {why})"),
                    (_, Some(why)) => _ = write!(text, " (not fused with the one before: {why})"),
                    _ => {}
                }
                text += "\n";
            }
        }
        text
    }
}

/// The number of phases in which some stages run side by side.
fn phases(stages: &[Stage]) -> usize {
    let pieces = stages.iter().map(|it| vec![it.spans.clone().unwrap_or_default()]);
    Schedule::side_by_side(&pieces.collect::<Vec<_>>()).0.len()
}
