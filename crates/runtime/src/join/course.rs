//! Takes one window through a plan, a segment at a time, and times it.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use manylane_compiler::on_compiler_thread;
use manylane_ir::abi::Tile;

use super::draft::Manner;
use super::plan::{Cut, Plan, Segment, Stage, TRANSFER_GRANULE};
use super::record::Record;
use super::schedule::Piece;
use crate::command::Resolved;
use crate::device::cpu::{Sliced, parallel_for};
use crate::device::{Argument, Fence, Fill, Recording, Stream, Transfer};
use crate::memory::Site;
use crate::sync::lock;
use crate::{Command, Error, Result};

/// The most sets of arguments for which a segment keeps a graph.
const MOST_GRAPHS: usize = 8;

/// A window on its way.
pub struct Course {
    record: Arc<Record>,
    /// With none, each command runs alone.
    plan: Option<Arc<Plan>>,
    /// The number of the candidate, while the window's time counts.
    number: Option<usize>,
    is_promising: bool,
    /// How long the first command was held back for the others.
    held: f64,
    next_step: usize,
    /// What the host has spent on each segment.
    seconds: Vec<f32>,
    start: Option<Box<dyn Fence>>,
}

/// The fences around a window on an asynchronous stream.
pub struct Timing {
    start: Box<dyn Fence>,
    end: Box<dyn Fence>,
    /// The seconds that count besides, and the least that count in all.
    extra: f64,
    least: f64,
}

/// Launches with one set of arguments, which a device can repeat by itself.
pub struct Graph {
    arguments: Vec<u8>,
    /// It is made when the same arguments come again.
    recording: Option<Arc<dyn Recording>>,
}

impl Timing {
    pub fn is_over(&self) -> bool {
        self.end.is_reached()
    }

    pub fn seconds(&self) -> Result<f64> {
        self.start.wait().and(self.end.wait())?;
        let on_device = self.end.time()?.saturating_sub(self.start.time()?) as f64 * 1e-9;
        Ok((on_device + self.extra).max(self.least))
    }
}

impl Course {
    pub(super) fn new(
        record: Arc<Record>,
        plan: Option<Arc<Plan>>,
        number: Option<usize>,
        is_promising: bool,
        held: f64,
    ) -> Course {
        let seconds = Vec::new();
        Course { record, plan, number, is_promising, held, next_step: 0, seconds, start: None }
    }

    /// Whether such windows gain by being joined, or may turn out to.
    pub fn is_promising(&self) -> bool {
        self.is_promising
    }

    pub fn is_over(&self) -> bool {
        self.next_step == self.record.shape.steps.len()
    }

    fn segment(&self) -> Option<&Segment> {
        self.plan.as_ref()?.segments.get(self.seconds.len()).filter(|it| !it.is_plain())
    }

    /// The number of commands that [`Course::run_joined`] takes, unless the next is to run alone.
    pub fn joined(&self) -> Option<usize> {
        self.segment().map(|segment| segment.steps.len())
    }

    /// It owns code, so it must outlast the work of joined commands.
    pub fn plan(&self) -> Option<Arc<Plan>> {
        self.plan.clone()
    }

    /// Has the rest of the commands run alone.
    pub fn abandon(&mut self) {
        (self.plan, self.number) = (None, None);
    }

    /// How the time of the next joined commands is to be divided among them.
    pub fn weights(&self) -> Vec<f32> {
        self.segment().map_or(Vec::new(), |segment| self.record.seconds(segment.steps.clone()))
    }

    /// Has `submit` give the next command to the stream.
    pub fn run_alone<T>(
        &mut self,
        stream: &dyn Stream,
        submit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let began = self.begin(stream);
        let outcome = submit();
        self.end(stream, began, 1, outcome.is_ok());
        outcome
    }

    /// Gives the next [joined](Course::joined) commands to the stream. It calls `start` once nothing
    /// is left to prepare. If it fails before, nothing has been done, and the commands are to run alone.
    ///
    /// # Safety
    /// They are the window's own, and are kept until the stream has done the work.
    pub unsafe fn run_joined(
        &mut self,
        commands: &[&Command],
        site: Site,
        start: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let began = self.begin(site.stream);
        let plan = self.plan.clone().expect("only a plan joins commands");
        let segment = &plan.segments[self.seconds.len()];
        // SAFETY: our caller's promise.
        let outcome = unsafe { run(&plan, segment, commands, site, start) };
        match outcome {
            Ok(Pace::Usual) => {}
            Ok(Pace::Unusual) => self.number = None,
            Err(_) => {
                self.abandon();
                return outcome.map(drop);
            }
        }
        self.end(site.stream, began, commands.len(), true);
        Ok(())
    }

    fn begin(&mut self, stream: &dyn Stream) -> Instant {
        if let Some(fences) =
            stream.fences().filter(|_| self.next_step == 0 && self.number.is_some())
        {
            self.start = fences.insert(true).ok();
        }
        Instant::now()
    }

    fn end(&mut self, stream: &dyn Stream, began: Instant, steps: usize, is_done: bool) {
        self.seconds.push(began.elapsed().as_secs_f32());
        self.next_step += steps;
        if !is_done {
            self.abandon();
        }
        let Some(number) = self.number.filter(|_| self.is_over()) else { return };
        let on_host = f64::from(self.seconds.iter().sum::<f32>());
        let Some(fences) = stream.fences() else {
            let steps = if self.plan.is_none() { &self.seconds[..] } else { &[] };
            return self.record.note(number, on_host, steps);
        };
        if let (Some(start), Ok(end)) = (self.start.take(), fences.insert(true)) {
            // Commands that run alone need not be held back, and then run while the host enqueues.
            let extra = if self.plan.is_some() { self.held } else { 0.0 };
            self.record
                .note_later(number, Timing { start, end, extra, least: self.held + on_host });
        }
    }
}

/// Whether a segment has taken as long as it will next time.
enum Pace {
    Usual,
    Unusual,
}

/// # Safety
/// As for [`Course::run_joined`].
unsafe fn run(
    plan: &Plan,
    segment: &Segment,
    commands: &[&Command],
    site: Site,
    start: &mut dyn FnMut() -> Result<()>,
) -> Result<Pace> {
    let members = commands.iter().map(|it| it.resolve(site)).collect::<Result<Vec<_>>>()?;
    let of_stage = |Stage { steps, fused }: &'_ Stage| {
        let members = &members[steps.start - segment.steps.start..];
        let Some(fused) = fused else { return members[0].clone() };
        let arguments = fused.arguments(|member, index| members[member].arguments()[index]);
        Resolved::Launch { code: fused.code.clone(), grid: fused.grid, arguments }
    };
    let stages: Vec<Resolved> = segment.stages.iter().map(of_stage).collect();
    let launches = || stages.iter().filter_map(Resolved::launch);
    // SAFETY: each stage does the work of its commands, which our caller keeps.
    let in_order =
        |stream: &dyn Stream| stages.iter().try_for_each(|it| unsafe { it.submit(stream) });

    if segment.manner == Manner::Graph {
        let (recording, pace) = recording(segment, &stages, site.stream, &in_order)?;
        start()?;
        // SAFETY: it has the arguments of these commands, and the plan keeps its code.
        let replay = |recording: Arc<dyn Recording>| unsafe { recording.replay(site.stream) };
        return recording.map_or_else(|| in_order(site.stream), replay).map(|()| pace);
    }
    if segment.manner == Manner::Alone {
        launches().try_for_each(|(code, launch)| code.prepare(&launch))?;
        return start().and_then(|()| in_order(site.stream)).map(|()| Pace::Usual);
    }

    let slice = |stage| {
        let launch = Resolved::launch(stage);
        launch
            .map(|(code, it)| code.as_cpu().expect("only a CPU runs pieces").slice(it))
            .transpose()
    };
    let sliced = stages.iter().map(slice).collect::<Result<Vec<_>>>()?;
    let granules = |side: usize| -> Vec<_> {
        sliced
            .iter()
            .map(|it| it.as_ref().map_or(TRANSFER_GRANULE, |it| it.granules()[side]))
            .collect()
    };
    let leaders = granules(0);
    let (cut, pace) = match segment.cut(&leaders) {
        Some(cut) => (cut, Pace::Usual),
        None => {
            let cut = on_compiler_thread(|| Ok(segment.cut_anew(&plan.outline, &leaders)));
            (cut.map_err(Error::of_compiler)?, Pace::Unusual)
        }
    };
    start()?;
    if segment.cut(&granules(1)).is_none() {
        // A kernel's tuner has a challenger that needs thicker pieces.
        return in_order(site.stream).map(|()| Pace::Unusual);
    }
    // SAFETY: as above, and the cut keeps to all granules.
    unsafe { run_pieces(&cut, &stages, sliced, site.stream) }.map(|()| pace)
}

/// # Safety
/// The stages are safe to run, and are those that the cut was made for.
unsafe fn run_pieces(
    cut: &Cut,
    stages: &[Resolved],
    sliced: Vec<Option<Sliced>>,
    stream: &dyn Stream,
) -> Result<()> {
    let failure = OnceLock::new();
    let run = |&Piece { stage, index }: &Piece| {
        let tile = cut.slicings[stage as usize].tile(index);
        // SAFETY: the piece is a part of its stage, and the schedule has it wait for all that it needs.
        let outcome = unsafe {
            match &sliced[stage as usize] {
                Some(launch) => launch.run(&tile, index),
                None => transfer_part(&stages[stage as usize], &tile, stream),
            }
        };
        outcome.unwrap_or_else(|error| _ = failure.set(error));
    };
    for bands in &cut.schedule.0 {
        if let [band] = &bands[..]
            && let [Piece { stage, .. }] = band[..]
            && cut.slicings[stage as usize].count() == 1
        {
            // SAFETY: as above. A whole stage that nothing runs beside is shared among the threads.
            unsafe { stages[stage as usize].submit(stream)? };
        } else {
            parallel_for(bands.len(), &|band| bands[band].iter().for_each(run));
        }
    }
    sliced.into_iter().flatten().for_each(Sliced::finish);
    failure.into_inner().map_or(Ok(()), Err)
}

/// # Safety
/// The stage is a fill or a copy without gaps that is safe to run, and has the tile's bytes.
unsafe fn transfer_part(stage: &Resolved, tile: &Tile, stream: &dyn Stream) -> Result<()> {
    let (at, size) = (tile.start[0] as usize, (tile.end[0] - tile.start[0]) as usize);
    let part = match *stage {
        Resolved::Copy(Transfer { to, from, .. }) => {
            Resolved::Copy(Transfer::flat(to.start.offset(at), from.start.offset(at), size))
        }
        Resolved::Fill(Fill { to, pattern, .. }) => {
            let to = crate::device::Strided::flat(to.start.offset(at));
            Resolved::Fill(Fill { to, extent: [size, 1, 1], pattern })
        }
        Resolved::Launch { .. } => unreachable!("a launch is sliced"),
    };
    // SAFETY: it is a part of the stage.
    unsafe { part.submit(stream) }
}

/// The graph of some launches. It is made once their arguments have come twice, and their kernels'
/// tuners have had their say.
fn recording(
    segment: &Segment,
    stages: &[Resolved],
    stream: &dyn Stream,
    in_order: &dyn Fn(&dyn Stream) -> Result<()>,
) -> Result<(Option<Arc<dyn Recording>>, Pace)> {
    let launches = || stages.iter().filter_map(Resolved::launch);
    let arguments = argument_bytes(stages);
    let mut graphs = lock(&segment.graphs);
    let known = graphs.iter().position(|graph| graph.arguments == arguments);
    let mut recording = known.and_then(|index| graphs.remove(index).recording);
    let mut pace = Pace::Usual;
    if recording.is_none() {
        launches().try_for_each(|(code, launch)| code.prepare(&launch))?;
        pace = if known.is_some() { Pace::Unusual } else { pace };
        let is_due = known.is_some() && launches().all(|(code, launch)| code.is_settled(&launch));
        if is_due || super::is_forced() {
            recording = Some(stream.record(in_order)?.into());
        }
    }
    graphs.truncate(MOST_GRAPHS - 1);
    graphs.insert(0, Graph { arguments, recording: recording.clone() });
    Ok((recording, pace))
}

/// All that can differ between two runs of a segment's launches.
fn argument_bytes(stages: &[Resolved]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for argument in stages.iter().flat_map(Resolved::arguments) {
        match argument {
            Argument::Bytes(value) => bytes.extend_from_slice(value),
            Argument::Pointer(address, _) => bytes.extend(address.to_le_bytes()),
            Argument::Image(image, _) => bytes.extend(image.data.to_le_bytes()),
            Argument::Local(_) => {}
        }
    }
    bytes
}
