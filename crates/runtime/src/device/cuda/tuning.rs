//! Finds the fastest plan for a kernel by timing the application's own launches.
//!
//! All plans give the same results, so a trial is an ordinary launch, and nothing is run twice.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use manylane_compiler::fork;
use manylane_ir::{LaunchFacts, abi};
use manylane_simt::Mapping;

use super::code::{Code, Source};
use super::fence::Timing;
use crate::device::cpu::thread_count;
use crate::specialize::{Autotuner, Cache, Next};
use crate::sync::lock;

/// The search for the best plan for the launches that some facts admit.
pub struct Tuning {
    pub facts: LaunchFacts,
    state: Mutex<State>,
}

/// Code that has been compiled under a plan.
pub struct Candidate {
    /// Its place among [`manylane_simt::candidates`], by which the disk cache names it.
    index: usize,
    pub mapping: Mapping,
    pub code: Code,
}

/// `None` stands for plain code.
pub type Choice = Option<Arc<Candidate>>;

struct State {
    tuner: Autotuner<Choice>,
    trial: Option<Trial>,
    winner: Option<usize>,
}

/// A launch that is being timed.
pub struct Trial {
    /// The candidate's number, as [`Tuning::choose`] gave it.
    pub number: usize,
    pub timing: Timing,
    pub items: u64,
}

impl Tuning {
    pub fn new(facts: LaunchFacts) -> Tuning {
        let state = State { tuner: Autotuner::new(None), trial: None, winner: None };
        Tuning { facts, state: Mutex::new(state) }
    }

    /// Compiles the candidates on up to half the cores, or only an earlier process's winner.
    pub fn compile_candidates(&self, source: &Source, launch: &abi::Launch) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let multiprocessors = source.program.gpu.info.compute_units;
        let all =
            manylane_simt::candidates(&source.kernel.extracted().module, launch, multiprocessors);
        let remembered = Cache::of_user().get::<Option<usize>>(source.key(&self.facts));
        let wanted: Vec<_> = (0..all.len())
            .filter(|&index| remembered.is_none_or(|winner| winner == Some(index)))
            .collect();

        let next = AtomicUsize::new(0);
        let compile = || {
            while let Some(&index) = wanted.get(next.fetch_add(1, Ordering::Relaxed)) {
                let mapping = all[index];
                match source.compile(&self.facts, mapping) {
                    Ok(Some(code)) => {
                        let candidate = Arc::new(Candidate { index, mapping, code });
                        lock(&self.state).tuner.add(Some(candidate));
                    }
                    Ok(None) => {}
                    // Plain code gives the same results, so the application need not hear of this.
                    Err(error) => manylane_compiler::trace("plans", source.kernel.name(), || {
                        format!("{mapping:?} failed: {error}\n")
                    }),
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..wanted.len().min(thread_count() / 2) {
                // With fewer helpers it only takes longer.
                _ = std::thread::Builder::new().spawn_scoped(scope, fork::thread_body(compile));
            }
            compile();
        });
        lock(&self.state).tuner.complete();
    }

    /// The code for the next launch, and its number if that launch is to be a [`Trial`].
    pub fn choose(&self, source: &Source) -> (Choice, Option<usize>) {
        let State { tuner, trial, winner } = &mut *lock(&self.state);
        if let Some(number) = *winner {
            return (tuner.candidate(number).clone(), None);
        }
        if let Some(done) = trial.take_if(|trial| trial.timing.end.poll().unwrap_or(true)) {
            tuner.record(done.number, done.timing.seconds().unwrap_or(f64::INFINITY), done.items);
        }
        let next = tuner.next(trial.is_some());
        let (Next::Trial(number) | Next::Leader(number) | Next::Winner(number)) = next;
        let choice = tuner.candidate(number).clone();
        if next == Next::Winner(number) {
            *winner = Some(number);
            let index = choice.as_ref().map(|candidate| candidate.index);
            Cache::of_user().put(source.key(&self.facts), &index);
            manylane_compiler::trace("plans", source.kernel.name(), || list_times(tuner));
        }
        (choice, (next == Next::Trial(number)).then_some(number))
    }

    pub fn start(&self, trial: Trial) {
        lock(&self.state).trial = Some(trial);
    }
}

fn list_times(tuner: &Autotuner<Choice>) -> String {
    let line = |(choice, seconds): (&Choice, f64)| {
        let plan = choice.as_ref().map_or("plain".to_owned(), |it| format!("{:?}", it.mapping));
        format!("{:10.2} ps a work-item: {plan}\n", seconds * 1e12)
    };
    tuner.times().map(line).collect()
}
