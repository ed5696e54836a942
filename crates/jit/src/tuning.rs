//! The search for a faster automatic schedule.
//!
//! The scheduler proposes changes to a [`Plan`], each of one decision. The tuner times them against
//! the plan in use, in a *round*. When one wins, it joins the plan and a new round begins with the
//! changes that are left. A hot pipeline does this on its own calls, compiling in the background.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};

use manylane_compiler::{spawn_compiler_thread, trace};
use manylane_pipeline::{Change, ErrorKind, Plan, Proposal, Result};
use manylane_runtime::device::cpu::{ReservedCore, in_background, thread_count};
use manylane_runtime::device::hexagon::{Simulator, Transport};
use manylane_runtime::specialize::tuner::{
    self, Candidate, Choice, Entrant, Rounds, Sample, Standings, Tuner,
};
use manylane_runtime::specialize::{Cache, Key};
use manylane_runtime::sync::lock;
use serde::{Deserialize, Serialize};

use super::variant::{Recipe, Variant};
use super::{Argument, compiling, device_error};

const TIMED: Rounds = Rounds { seconds: 1e-3, most: 7 };
/// Packets are the same each time. A thousand stand for a second, so that no round is too short.
const COUNTED: Rounds = Rounds { seconds: 0.0, most: 1 };
const SECONDS_A_PACKET: f64 = 1e-3;

/// A pipeline is hot when its calls have taken so many times as long as compiling it did.
const HOT: f64 = 5.0;

/// The changes in one round. The tuner times no more.
const ROUND: usize = 15;

/// The most candidates that [`Search::tune`] compiles at once.
const MOST_COMPILERS: usize = 4;

/// A GPU's calls are timed so many at a time, since only the last is waited for.
const GPU_BATCH: usize = 4;

/// A candidate, as a change to the plan that its round began with.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Step(Option<Change>);

impl Choice for Step {
    fn distance(self, other: Step) -> f32 {
        match (self.0, other.0) {
            (Some(a), Some(b)) if a.rivals(b) => 1.5,
            (Some(_), Some(_)) => 6.0,
            _ => 0.3,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// How far a search has come, as the disk cache keeps it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    plan: Plan,
    tried: Vec<Change>,
    is_over: bool,
}

struct Round {
    /// Tells the calls of one round from those of the next.
    number: u64,
    tuner: Tuner<Step, Arc<Variant>>,
    proposals: Vec<Proposal>,
}

struct State {
    progress: Progress,
    leader: Arc<Variant>,
    round: Option<Round>,
    rounds: u64,
    /// The schedules that have been compiled, since many plans give the same one.
    seen: HashSet<Key>,
    /// The seconds of calls since the last round, and those that compiling a variant takes.
    busy: f64,
    compiling: f64,
    /// The searches on demand, and the compilations, that are under way.
    workers: usize,
}

/// A candidate that is to be compiled.
struct Order {
    round: u64,
    number: usize,
    plan: Plan,
}

/// The code for one call, and whom to tell of its time.
struct Turn {
    code: Arc<Variant>,
    /// The number of its round, and its own there.
    entry: Option<(u64, usize)>,
    challenger: Option<usize>,
}

/// The variants of a pipeline for the calls that some facts admit.
pub(super) struct Search {
    recipe: Recipe,
    /// It follows the rules. It also serves any call that another fails.
    first: Arc<Variant>,
    /// Where the progress is cached, unless there is nothing to search for.
    key: Option<Key>,
    state: Mutex<State>,
}

impl Search {
    /// Compiles the first variant, and any better one that an earlier process found.
    pub fn new(recipe: Recipe) -> Result<Arc<Search>> {
        static PROCESSOR: LazyLock<String> = LazyLock::new(|| manylane_linux::processor().name);
        let start = Instant::now();
        let first = Arc::new(recipe.compile(recipe.program.plan())?);
        let compiling = start.elapsed().as_secs_f64();
        let Recipe { program, machine, dsp, .. } = &recipe;
        let key = (tuner::is_on() && program.can_be_tuned(machine)).then(|| {
            let device = format!("{:?} {}", machine.gpu, dsp.is_some());
            Key::of(("plan", first.key, &*PROCESSOR, machine.threads, device))
        });
        let fresh = Progress { plan: program.plan().clone(), ..Progress::default() };
        let recalled = key.and_then(|key| Cache::of_user().get::<Progress>(key));
        let resume = |it: Progress| match it.plan == fresh.plan {
            true => Some((first.clone(), it)),
            false => Some((Arc::new(recipe.compile(&it.plan).ok()?), it)),
        };
        let (leader, progress) = recalled.and_then(resume).unwrap_or((first.clone(), fresh));
        let state = State {
            progress,
            leader,
            round: None,
            rounds: 0,
            seen: HashSet::new(),
            busy: 0.0,
            compiling,
            workers: 0,
        };
        Ok(Arc::new(Search { recipe, first, key, state: Mutex::new(state) }))
    }

    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    pub fn plan(&self) -> Plan {
        lock(&self.state).progress.plan.clone()
    }

    /// # Safety
    /// As for [`Variant::run`].
    pub unsafe fn run(self: &Arc<Self>, arguments: &[Argument]) -> Result<()> {
        // SAFETY: every variant here has the same facts.
        let run = |variant: &Variant| unsafe { variant.run(arguments) };
        if self.key.is_none() {
            return run(&self.first);
        }
        let state = lock(&self.state);
        let turn = state.turn();
        // A call does not wait for a GPU, and a simulator's time says nothing of a DSP's.
        let is_timed = !state.progress.is_over && self.first.runs_on_host_alone();
        drop(state);
        let start = is_timed.then(Instant::now);
        let outcome = run(&turn.code);
        if let Some(start) = start {
            let seconds = outcome.as_ref().ok().map(|()| start.elapsed().as_secs_f64());
            self.record(&turn, seconds, self.points(arguments));
            self.work_if_due();
        }
        match outcome {
            // A function that is stored may need more of an input, or more memory, than inlined.
            Err(error)
                if error.kind() != ErrorKind::Device && !Arc::ptr_eq(&turn.code, &self.first) =>
            {
                run(&self.first)
            }
            outcome => outcome,
        }
    }

    /// What a call's time is divided by, since calls may differ in size.
    fn points(&self, arguments: &[Argument]) -> f64 {
        let views = arguments.iter().filter_map(Argument::view);
        views.map(|it| it.size_in_bytes() as f64).sum::<f64>().max(1.0)
    }

    /// Notes a call's time, or that it failed.
    fn record(&self, turn: &Turn, seconds: Option<f64>, items: f64) {
        let mut state = lock(&self.state);
        let State { round, progress, leader, busy, .. } = &mut *state;
        let Some((own, (_, number))) =
            round.as_mut().zip(turn.entry).filter(|(round, entry)| round.number == entry.0)
        else {
            *busy += seconds.unwrap_or(0.0);
            return;
        };
        let lineup = own.tuner.lineup();
        let challenger = lineup.challenger.filter(|it| Some(it.number) == turn.challenger);
        let sample = match seconds {
            Some(seconds) => Sample { seconds, items },
            // It loses, as if it were far slower.
            None if number > 0 => Sample { seconds: 10e-3, items: items * 1e-9 },
            None => return,
        };
        let has_news = own.tuner.record(&[(number, sample)]);
        let Some(Entrant { number, code }) = challenger.filter(|_| has_news) else { return };
        let proposal = &own.proposals[number - 1];
        let time = own.tuner.standings().time_of(number).unwrap_or(1.0);
        let name = self.recipe.program.outputs()[0].name();
        trace("plans", name, || format!("{time:7.2}x the time: {proposal}\n"));
        progress.tried.push(proposal.change);
        if let (Some(_), Some(code)) = (own.tuner.standings().winner(), code) {
            progress.plan = progress.plan.with(proposal.change);
            *leader = code;
            *round = None;
        }
        let progress = progress.clone();
        drop(state);
        self.keep(&progress);
    }

    fn keep(&self, progress: &Progress) {
        self.key.into_iter().for_each(|key| Cache::of_user().put(key, progress));
    }

    /// Starts in the background whatever the calls so far have paid for.
    fn work_if_due(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.round.take_if(|it| it.tuner.is_settled());
        let is_due = match &state.round {
            Some(round) => round.tuner.is_due() && !round.tuner.is_waiting(),
            None => state.busy >= HOT * state.compiling,
        };
        let Some(core) = (is_due && state.workers == 0).then(ReservedCore::take).flatten() else {
            return;
        };
        state.workers += 1;
        drop(state);
        let this = self.clone();
        // If no thread starts, the leader goes on serving.
        in_background(core, move || {
            this.begin_round(None, TIMED);
            this.order().into_iter().for_each(|order| this.fill(order));
            lock(&this.state).workers -= 1;
            Ok(())
        });
    }

    /// Unless one is under way. `busy` stands in for the time that the calls have taken.
    fn begin_round(&self, busy: Option<f64>, rounds: Rounds) {
        let state = lock(&self.state);
        let (None, plan) = (&state.round, state.progress.plan.clone()) else { return };
        drop(state);
        let (schedule, mut proposals) = self.proposals(&plan).unwrap_or_default();
        let mut state = lock(&self.state);
        if state.round.is_some() || state.progress.plan != plan {
            return;
        }
        state.seen.insert(Key::of(schedule));
        proposals.retain(|it| !state.progress.tried.contains(&it.change));
        proposals.truncate(ROUND);
        let compile_seconds = state.compiling as f32;
        let candidate = |change, gain: f32| Candidate {
            choice: Step(change),
            predicted: 1.0 - gain,
            compile_seconds,
            measured: None,
        };
        let proposed = proposals.iter().map(|it| candidate(Some(it.change), it.gain));
        let standings = Standings::new(candidate(None, 0.0), proposed);
        let busy = busy.unwrap_or(std::mem::take(&mut state.busy));
        let tuner = Tuner::new(standings, None, busy, rounds);
        state.rounds += 1;
        state.progress.is_over = tuner.is_settled();
        state.round = Some(Round { number: state.rounds, tuner, proposals });
        state.round.take_if(|it| it.tuner.is_settled());
        let progress = state.progress.clone();
        drop(state);
        self.keep(&progress);
    }

    fn proposals(&self, plan: &Plan) -> Result<(String, Vec<Proposal>)> {
        let Recipe { program, facts, machine, .. } = &self.recipe;
        compiling(|| program.with_plan(plan.clone()).proposals(facts, machine))
    }

    fn order(&self) -> Option<Order> {
        let State { round, progress, .. } = &mut *lock(&self.state);
        let round = round.as_mut()?;
        let (number, Step(change)) = round.tuner.take_due()?;
        Some(Order { round: round.number, number, plan: progress.plan.with(change?) })
    }

    /// Compiles a candidate, unless its schedule has been met before.
    fn fill(&self, Order { round, number, plan }: Order) {
        let start = Instant::now();
        let schedule = self.proposals(&plan).ok().map(|it| Key::of(it.0));
        let is_new = schedule.is_some_and(|it| lock(&self.state).seen.insert(it));
        let made = is_new.then(|| self.recipe.compile(&plan));
        let seconds = start.elapsed().as_secs_f64();
        let State { round: current, progress, compiling, .. } = &mut *lock(&self.state);
        let Some(own) = current.as_mut().filter(|it| it.number == round) else { return };
        let proposal = &own.proposals[number - 1];
        match &made {
            Some(Ok(_)) => *compiling = (*compiling + seconds) / 2.0,
            // The leader gives the same results, so the application need not hear of this.
            Some(Err(error)) => trace("plans", self.recipe.program.outputs()[0].name(), || {
                format!("{proposal} failed: {error}\n")
            }),
            None => {}
        }
        let code = made.and_then(Result::ok).map(Arc::new);
        progress.tried.extend(code.is_none().then_some(proposal.change));
        own.tuner.add(number, code, seconds);
    }

    /// Searches for this long, or until nothing is left to try, by making this call over and over.
    ///
    /// # Safety
    /// As for [`Variant::run`].
    pub unsafe fn tune(self: &Arc<Self>, budget: Duration, arguments: &[Argument]) -> Result<()> {
        if self.key.is_none() {
            return Ok(());
        }
        if self.first.runs_on_dsp() && self.recipe.dsp.is_none() {
            let counter: Arc<dyn Transport> = Simulator::new(true).map_err(device_error)?;
            let counted = Search::new(Recipe { dsp: Some(counter), ..self.recipe.clone() })?;
            // SAFETY: it has the same facts.
            unsafe { counted.tune(budget, arguments) }?;
            let progress = lock(&counted.state).progress.clone();
            let leader = Arc::new(self.recipe.compile(&progress.plan)?);
            self.keep(&progress);
            let mut state = lock(&self.state);
            (state.leader, state.progress) = (leader, progress);
            return Ok(());
        }
        let mut state = lock(&self.state);
        state.workers += 1;
        state.round = None;
        drop(state);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.search(budget, arguments) };
        let mut state = lock(&self.state);
        state.workers -= 1;
        (state.round, state.busy, state.progress.is_over) = (None, 0.0, true);
        let progress = state.progress.clone();
        drop(state);
        self.keep(&progress);
        outcome
    }

    /// # Safety
    /// As for [`Variant::run`].
    unsafe fn search(self: &Arc<Self>, budget: Duration, arguments: &[Argument]) -> Result<()> {
        let start = Instant::now();
        let rounds = if self.recipe.dsp.is_some() { COUNTED } else { TIMED };
        let mut counts: Vec<(Arc<Variant>, f64)> = Vec::new();
        let mut plan_at_pass = self.recipe.program.plan().clone();
        while start.elapsed() < budget {
            lock(&self.state).round.take_if(|it| it.tuner.is_settled());
            // Nothing has to be paid for.
            self.begin_round(Some(f64::from(u32::MAX)), rounds);
            let mut state = lock(&self.state);
            if state.progress.is_over {
                if plan_at_pass == state.progress.plan {
                    break;
                }
                // What lost against an earlier plan may win against this one.
                plan_at_pass = state.progress.plan.clone();
                state.progress.tried.clear();
                state.progress.is_over = false;
                continue;
            }
            let turn = state.turn();
            drop(state);
            if turn.challenger.is_none() {
                self.compile_some(budget.saturating_sub(start.elapsed()));
                continue;
            }
            let known = counts.iter().find(|it| Arc::ptr_eq(&it.0, &turn.code)).map(|it| it.1);
            // SAFETY: the caller's promise.
            let seconds =
                match known.map_or_else(|| unsafe { self.measure(&turn.code, arguments) }, Ok) {
                    Err(error) if turn.entry.is_none_or(|it| it.1 == 0) => return Err(error),
                    outcome => outcome.ok(),
                };
            if let (Some(seconds), Some((_, 0)), true) =
                (seconds, turn.entry, self.recipe.dsp.is_some())
            {
                counts = vec![(turn.code.clone(), seconds)];
            }
            self.record(&turn, seconds, self.points(arguments));
        }
        Ok(())
    }

    /// Compiles the next few candidates side by side, and waits for them no longer than this.
    fn compile_some(self: &Arc<Self>, patience: Duration) {
        let (done, all_done) = mpsc::channel::<()>();
        for order in (0..thread_count().min(MOST_COMPILERS)).map_while(|_| self.order()) {
            let (this, done) = (self.clone(), done.clone());
            let started = spawn_compiler_thread(move || {
                this.fill(order);
                drop(done);
                Ok(())
            });
            if started.is_err() {
                lock(&self.state).round = None;
            }
        }
        drop(done);
        _ = all_done.recv_timeout(patience);
    }

    /// The seconds of a call, or what stands for them.
    ///
    /// # Safety
    /// As for [`Variant::run`].
    unsafe fn measure(&self, variant: &Variant, arguments: &[Argument]) -> Result<f64> {
        // SAFETY: the caller's promise.
        let run = || unsafe { variant.run(arguments) };
        let Recipe { accelerator, dsp, .. } = &self.recipe;
        if let Some(dsp) = dsp {
            let packets = || dsp.packets().unwrap_or(0) as f64;
            let before = packets();
            return run().map(|()| (packets() - before + 1.0) * SECONDS_A_PACKET);
        }
        let Some(device) = accelerator else {
            let start = Instant::now();
            return run().map(|()| start.elapsed().as_secs_f64());
        };
        // The first launches of a kernel compile it.
        run().and_then(|()| device.finish())?;
        let start = Instant::now();
        (0..GPU_BATCH).try_for_each(|_| run())?;
        device.finish().map(|()| start.elapsed().as_secs_f64())
    }
}

impl State {
    fn turn(&self) -> Turn {
        let Some(round) = &self.round else {
            return Turn { code: self.leader.clone(), entry: None, challenger: None };
        };
        let lineup = round.tuner.lineup();
        let challenger = lineup.challenger.as_ref().map(|it| it.number);
        let Entrant { number, code } =
            lineup.challenger.filter(|_| lineup.is_challengers_turn).unwrap_or(lineup.leader);
        let code = code.unwrap_or_else(|| self.leader.clone());
        Turn { code, entry: Some((round.number, number)), challenger }
    }
}
