//! The windows of one shape: what they have taken, and the search for their best plan.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use manylane_compiler::on_compiler_thread;

use super::course::{Course, Timing};
use super::draft::{Choice, Fusion, SMALL_SECONDS, WORTH_TRYING};
use super::outline::{Outline, Scalars};
use super::plan::{Kernels, Plan};
use super::shape::{Operand, Shape, Step, scalars};
use super::{Setting, setting, trace};
use crate::device::DeviceKind;
use crate::device::cpu::try_in_background;
use crate::specialize::Cache;
use crate::specialize::tuner::{Rounds, Sample, Standings, Tuner};
use crate::sync::lock;
use crate::{Command, Device};

/// A window is timed whole, so its rounds are as noisy as a CPU's are.
const ROUNDS: Rounds = Rounds { seconds: 500e-6, most: 6 };

/// A CPU studies a shape once its windows have taken so many seconds for each of their commands.
const STUDY_SECONDS: f64 = 1e-3;

/// It waits so many times as long where the commands are not small and share little memory.
const UNPROMISING: f64 = 100.0;

/// It also waits so many times as long as the queue's fruitless studies took, each on a core that
/// kernels could have used.
const PAYBACK: f64 = 50.0;

/// A GPU, whose host has time to spare, does so when it has seen it so often.
const GPU_SIGHTINGS: u64 = 3;

/// Outside duels, a GPU times one window in so many.
const WATCHED: u64 = 64;

/// The seconds of a queue's studies that have found nothing since one last did.
pub type Wasted = Arc<Mutex<f64>>;

pub struct Record {
    pub shape: Arc<Shape>,
    scalars: Scalars,
    device: Device,
    shares_memory: bool,
    wasted: Wasted,
    state: Mutex<State>,
    kernels: Kernels,
}

#[derive(Default)]
struct State {
    sightings: u64,
    busy: f64,
    /// What each step took when it last ran alone, on a synchronous stream.
    seconds: Vec<f32>,
    phase: Phase,
    /// The candidates that have run. The first run of each pays for what is done only once.
    warm: Vec<usize>,
    /// A window that an asynchronous stream is timing.
    trial: Option<(usize, Timing)>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Watching,
    Studying,
    Hopeless,
    Tuning(Arc<Outline>, Box<Tuner<Choice, Arc<Plan>>>),
    Forced(Option<Arc<Plan>>),
}

impl Record {
    pub fn new(
        shape: Arc<Shape>,
        commands: &[&Command],
        device: &Device,
        wasted: Wasted,
    ) -> Arc<Record> {
        // No address depends on a float, and it is floats that change most.
        let mut are_fixed = Vec::new();
        for (index, step) in shape.steps.iter().enumerate() {
            let Step::Launch { code, .. } = step else { continue };
            let function = code.source().function();
            let params = function.params().iter().zip(shape.operands(index));
            let params = params.filter(|(_, operand)| **operand == Operand::Scalar);
            are_fixed.extend(params.map(|(&param, _)| !function.ty(param).is_float()));
        }
        let scalars = Scalars { bytes: scalars(commands).map(Vec::from).collect(), are_fixed };
        let state = State { seconds: vec![0.0; shape.steps.len()], ..State::default() }.into();
        Arc::new(Record {
            shares_memory: shape.distinct_share() < WORTH_TRYING,
            shape,
            scalars,
            device: device.clone(),
            wasted,
            state,
            kernels: Kernels::default(),
        })
    }

    /// For each scalar of a window, whether it is as the record takes it to be.
    fn agreement(&self, commands: &[&Command]) -> impl Iterator<Item = (bool, bool)> {
        let Scalars { bytes, are_fixed } = &self.scalars;
        let are_same = scalars(commands).zip(bytes).map(|(now, before)| now == before);
        are_fixed.iter().copied().zip(are_same)
    }

    pub fn admits(&self, commands: &[&Command]) -> bool {
        self.agreement(commands).all(|(is_fixed, is_same)| is_same || !is_fixed)
    }

    /// A record that admits these commands too, and starts its search anew.
    pub fn widened(&self, commands: &[&Command]) -> Arc<Record> {
        let are_fixed = self.agreement(commands).map(|(fixed, same)| fixed && same).collect();
        Arc::new(Record {
            shape: self.shape.clone(),
            scalars: Scalars { bytes: scalars(commands).map(Vec::from).collect(), are_fixed },
            device: self.device.clone(),
            shares_memory: self.shares_memory,
            wasted: self.wasted.clone(),
            state: State { seconds: lock(&self.state).seconds.clone(), ..State::default() }.into(),
            kernels: Kernels::default(),
        })
    }

    fn title(&self) -> String {
        self.shape.title(0..self.shape.steps.len())
    }

    /// How the next window is to run. `None` if there is nothing to gain, and nothing to learn.
    pub fn course(self: Arc<Self>, held: f64) -> Option<Course> {
        if let Setting::Forced(choice) = setting() {
            return self.forced(choice).map(|plan| Course::new(self, Some(plan), None, true, held));
        }
        let mut state = lock(&self.state);
        state.sightings += 1;
        if let Some((number, timing)) = state.trial.take_if(|(_, timing)| timing.is_over())
            && let Ok(seconds) = timing.seconds()
        {
            self.enter(&mut state, number, seconds);
        }
        self.start_due_work(&mut state);
        let is_gpu = self.device.info().kind != DeviceKind::Cpu;
        let (plan, number, is_promising) = match &state.phase {
            Phase::Watching | Phase::Studying => {
                (None, (!is_gpu).then_some(0), state.sightings > 1)
            }
            Phase::Hopeless | Phase::Forced(_) => return None,
            Phase::Tuning(_, tuner) => {
                let lineup = tuner.lineup();
                let is_watched = !is_gpu || state.sightings.is_multiple_of(WATCHED);
                let is_timed = state.trial.is_none()
                    && (is_watched || lineup.challenger.is_some() || tuner.is_due());
                let is_promising = lineup.leader.number > 0 || tuner.is_due() || tuner.is_waiting();
                let challenger =
                    lineup.challenger.filter(|_| is_timed && lineup.is_challengers_turn);
                let entrant = challenger.unwrap_or(lineup.leader);
                (entrant.code, is_timed.then_some(entrant.number), is_promising)
            }
        };
        drop(state);
        Some(Course::new(self, plan, number, is_promising, held))
    }

    fn forced(&self, choice: Choice) -> Option<Arc<Plan>> {
        let mut state = lock(&self.state);
        if let Phase::Forced(plan) = &state.phase {
            return plan.clone();
        }
        let seconds = state.seconds.clone();
        let plan =
            on_compiler_thread(|| Ok(Plan::new(&self.outline(seconds), choice, &self.kernels)));
        // The tests that force a plan must hear if there is none.
        let plan =
            plan.map_err(crate::Error::of_compiler).flatten().inspect_err(crate::process::warn);
        let plan = plan.ok().map(Arc::new);
        state.phase = Phase::Forced(plan.clone());
        plan
    }

    fn outline(&self, seconds: Vec<f32>) -> Arc<Outline> {
        Arc::new(Outline::new(
            self.shape.clone(),
            self.scalars.clone(),
            self.device.clone(),
            seconds,
        ))
    }

    /// Notes what a window took on a synchronous stream, and each step if they ran alone.
    pub fn note(self: &Arc<Self>, number: usize, seconds: f64, steps: &[f32]) {
        let mut state = lock(&self.state);
        if steps.len() == state.seconds.len() {
            state.seconds.copy_from_slice(steps);
        }
        self.enter(&mut state, number, seconds);
        self.start_due_work(&mut state);
    }

    /// Keeps a window's timing until its stream has done the work.
    pub fn note_later(&self, number: usize, timing: Timing) {
        lock(&self.state).trial = Some((number, timing));
    }

    /// What some steps have taken alone, as far as that is known.
    pub fn seconds(&self, steps: std::ops::Range<usize>) -> Vec<f32> {
        lock(&self.state).seconds[steps].to_vec()
    }

    fn enter(&self, state: &mut State, number: usize, seconds: f64) {
        if !state.warm.contains(&number) {
            return state.warm.push(number);
        }
        state.busy += seconds;
        if let Phase::Tuning(_, tuner) = &mut state.phase
            && tuner.record(&[(number, Sample { seconds, items: 1.0 })])
        {
            trace(&self.title(), || format!("Measured:\n{}", tuner.standings()));
        }
    }

    fn start_due_work(self: &Arc<Self>, state: &mut State) {
        let this = self.clone();
        match &state.phase {
            Phase::Watching => {
                let is_due = match self.device.info().kind {
                    DeviceKind::Cpu => {
                        let has_small = state.seconds.iter().any(|&it| it < SMALL_SECONDS);
                        let is_promising = self.shares_memory || has_small;
                        let usual = STUDY_SECONDS * state.seconds.len() as f64;
                        let wait = if is_promising { usual } else { UNPROMISING * usual };
                        state.busy >= wait + PAYBACK * *lock(&self.wasted)
                    }
                    _ => state.sightings >= GPU_SIGHTINGS,
                };
                if is_due && try_in_background(move || this.study()) {
                    state.phase = Phase::Studying;
                }
            }
            Phase::Tuning(_, tuner) if tuner.is_due() && !tuner.is_waiting() => {
                try_in_background(move || this.make_due_plan());
            }
            _ => {}
        }
    }

    /// The ways worth timing. If there are none, the cache keeps the reasons for later processes.
    fn proposals(&self, seconds: Vec<f32>) -> Option<(Arc<Outline>, Standings<Choice>)> {
        let Scalars { bytes, are_fixed } = &self.scalars;
        let fixed = bytes.iter().zip(are_fixed).map(|(it, is_fixed)| is_fixed.then_some(it));
        let are_small = Vec::from_iter(seconds.iter().map(|&it| it < SMALL_SECONDS));
        let threads = self.device.info().compute_units;
        let key = self.shape.key(("nothing to join", Vec::from_iter(fixed), are_small, threads));
        if let Some(reasons) = Cache::of_user().get::<String>(key) {
            trace(&self.title(), || format!("Nothing to gain, as found earlier:\n{reasons}"));
            return None;
        }
        let outline = self.outline(seconds);
        if let Some(standings) = outline.propose() {
            return Some((outline, standings));
        }
        let reasons =
            outline.describe(&outline.draft(Choice { fusion: Fusion::All, ..Choice::ALONE }));
        Cache::of_user().put(key, &reasons);
        trace(&self.title(), || format!("Nothing to gain:\n{reasons}"));
        None
    }

    fn study(&self) {
        let seconds = lock(&self.state).seconds.clone();
        let start = Instant::now();
        let found = on_compiler_thread(|| Ok(self.proposals(seconds)));
        match found {
            Ok(Some(_)) => *lock(&self.wasted) = 0.0,
            _ => *lock(&self.wasted) += start.elapsed().as_secs_f64(),
        }
        let mut state = lock(&self.state);
        state.phase = match found {
            Ok(Some((outline, standings))) => {
                Phase::Tuning(outline, Box::new(Tuner::new(standings, None, state.busy, ROUNDS)))
            }
            Ok(None) => Phase::Hopeless,
            Err(error) => {
                trace(&self.title(), || format!("Its study failed: {error}\n"));
                Phase::Hopeless
            }
        };
        drop(state);
        self.make_due_plan();
    }

    fn make_due_plan(&self) {
        let mut state = lock(&self.state);
        let Phase::Tuning(outline, tuner) = &mut state.phase else { return };
        let Some((number, choice)) = (!tuner.is_waiting()).then(|| tuner.take_due()).flatten()
        else {
            return;
        };
        let outline = outline.clone();
        drop(state);
        let start = Instant::now();
        let plan = on_compiler_thread(|| Ok(Plan::new(&outline, choice, &self.kernels)));
        let plan = plan.map_err(crate::Error::of_compiler).flatten();
        // The commands still run, each alone, so the application need not hear of a failure.
        let plan =
            plan.inspect_err(|it| trace(&self.title(), || format!("{choice} failed: {it}\n")));
        let seconds = if outline.is_cpu() { start.elapsed().as_secs_f64() } else { 0.0 };
        if let Phase::Tuning(_, tuner) = &mut lock(&self.state).phase {
            tuner.add(number, plan.ok().map(Arc::new), seconds);
        }
    }
}
