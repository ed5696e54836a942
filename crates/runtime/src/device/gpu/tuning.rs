//! Gives the tuner a hot kernel's mappings, and times them on the application's own launches.
//!
//! All mappings give the same results, so a trial is an ordinary launch, and nothing is run twice.

use std::sync::{Arc, Mutex};

use manylane_compiler::{fork, on_compiler_thread};
use manylane_ir::{LaunchFacts, abi};
use manylane_simt::Mapping;

use super::program::Source;
use super::{Code, Timing};
use crate::device::cpu::thread_count;
use crate::specialize::tuner::{Candidate, Choice, Rounds, Sample, Standings, Tuner};
use crate::specialize::{Finding, Findings};
use crate::sync::lock;

/// A GPU times a launch well, however short it is.
const ROUNDS: Rounds = Rounds { seconds: 0.0, most: 2 };

/// Of the launches outside duels, one in so many is timed, to see whether the data has changed.
const WATCHED: u64 = 64;

/// The time of one mapping says nothing of another's, since the driver's compiler has the last word.
impl Choice for Mapping {
    fn distance(self, _: Mapping) -> f32 {
        100.0
    }
}

/// The search for the best mapping for the launches that some facts admit.
pub struct Tuning {
    pub facts: LaunchFacts,
    state: Mutex<State>,
}

/// Code, and the mapping that it was compiled under.
pub struct Mapped {
    pub mapping: Mapping,
    pub code: Box<dyn Code>,
}

struct State {
    tuner: Tuner<Mapping, Arc<Mapped>>,
    trial: Option<Trial>,
    launches: u64,
}

/// How to run the next launch.
pub struct Turn {
    /// `None` stands for plain code.
    pub mapped: Option<Arc<Mapped>>,
    /// The candidate's number, if the launch is to be a [`Trial`].
    pub trial: Option<usize>,
    /// Whether [`Tuning::compile_due`] has work that nobody is doing.
    pub has_work: bool,
}

/// A launch that is being timed.
pub struct Trial {
    pub number: usize,
    pub timing: Box<dyn Timing>,
    pub items: u64,
}

pub fn findings(source: &Source) -> Findings<'_> {
    Findings { kernel: &source.kernel, device: source.program.gpu.info() }
}

impl Tuning {
    /// Starts with the cost model's candidates for a launch.
    pub fn new(facts: LaunchFacts, source: &Source, launch: &abi::Launch) -> Tuning {
        let multiprocessors = source.program.gpu.info().compute_units;
        let hardware = &source.program.hardware;
        let module = &source.kernel.extracted().module;
        // They are compiled on the host's cores, which costs the GPU nothing.
        let candidate = |choice, predicted| Candidate {
            choice,
            predicted,
            compile_seconds: 0.0,
            measured: None,
        };
        let propose =
            || Ok(manylane_simt::candidates(module, &facts, launch, multiprocessors, hardware));
        let mappings = (0_u8..).zip(on_compiler_thread(propose).unwrap_or_default());
        let proposed = mappings.map(|(rank, it)| candidate(it, 1.0 + 0.01 * f32::from(rank)));
        Tuning::with(facts, Standings::new(candidate(Mapping::PLAIN, 1.0), proposed), None)
    }

    /// Goes on from where an earlier process left off.
    pub fn resume(
        Finding { facts, standings }: Finding<Mapping>,
        source: &Source,
    ) -> Option<Tuning> {
        let code = match standings.winner() {
            Some(winner) => Some(compile(source, &facts, winner)?),
            None => None,
        };
        Some(Tuning::with(facts, standings, code))
    }

    fn with(
        facts: LaunchFacts,
        standings: Standings<Mapping>,
        code: Option<Arc<Mapped>>,
    ) -> Tuning {
        let tuner = Tuner::new(standings, code, 0.0, ROUNDS);
        Tuning { facts, state: Mutex::new(State { tuner, trial: None, launches: 0 }) }
    }

    /// Compiles what the tuner asks for, on up to half the cores.
    pub fn compile_due(&self, source: &Source) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let take_due = || lock(&self.state).tuner.take_due();
        let make = |(number, mapping)| {
            let code = compile(source, &self.facts, mapping);
            lock(&self.state).tuner.add(number, code, 0.0);
        };
        let make_all = move |first| {
            std::iter::successors(Some(first), |&it| {
                make(it);
                take_due()
            })
            .for_each(drop)
        };
        std::thread::scope(|scope| {
            for first in std::iter::from_fn(take_due).take((thread_count() / 2).max(1)) {
                let body = fork::thread_body(move || make_all(first));
                if std::thread::Builder::new().spawn_scoped(scope, body).is_err() {
                    make_all(first);
                }
            }
        });
    }

    /// `None` stands for plain code.
    pub fn leader(&self) -> Option<Arc<Mapped>> {
        lock(&self.state).tuner.lineup().leader.code
    }

    pub fn is_settled(&self) -> bool {
        let tuner = &lock(&self.state).tuner;
        !tuner.is_due() && !tuner.is_waiting()
    }

    pub fn next_turn(&self, source: &Source) -> Turn {
        let State { tuner, trial, launches } = &mut *lock(&self.state);
        if let Some(done) = trial.take_if(|trial| trial.timing.is_over())
            && let Ok(seconds) = done.timing.seconds()
            && tuner.record(&[(done.number, Sample { seconds, items: done.items as f64 })])
        {
            let standings = tuner.standings().clone();
            findings(source).keep(Finding { facts: self.facts.clone(), standings });
        }
        *launches += 1;
        let is_watched = launches.is_multiple_of(WATCHED);
        let lineup = tuner.lineup();
        // Only one trial is under way at a time.
        let is_trial = trial.is_none() && (lineup.challenger.is_some() || is_watched);
        let challenger = lineup.challenger.filter(|_| is_trial && lineup.is_challengers_turn);
        let entrant = challenger.unwrap_or(lineup.leader);
        Turn {
            mapped: entrant.code,
            trial: is_trial.then_some(entrant.number),
            has_work: is_watched && tuner.is_due() && !tuner.is_waiting(),
        }
    }

    pub fn start(&self, trial: Trial) {
        lock(&self.state).trial = Some(trial);
    }
}

/// `None` if the kernel does not suit the mapping, or if compiling fails.
fn compile(source: &Source, facts: &LaunchFacts, mapping: Mapping) -> Option<Arc<Mapped>> {
    // Plain code gives the same results, so the application need not hear of a failure.
    let trace = |error: &crate::Error| {
        manylane_compiler::trace("plans", source.kernel.name(), || {
            format!("{mapping} failed: {error}\n")
        })
    };
    let code = source.compile(facts, mapping).inspect_err(trace).ok()??;
    Some(Arc::new(Mapped { mapping, code }))
}
