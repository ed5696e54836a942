//! Finds the fastest plan for a kernel by timing the application's own launches.
//!
//! All plans give the same results, so a trial is an ordinary launch, and nothing is run twice.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use manylane_compiler::{ThreadPlan, Threads};
use manylane_ir::LaunchFacts;

use super::code::{Code, Source};
use super::fence::Mark;
use super::plans;
use crate::cache::Cache;
use crate::device::Grid;
use crate::device::cpu::thread_count;
use crate::sync::lock;

/// How often each entrant is timed. Its best time counts.
const TRIALS: u32 = 3;

/// The seconds from which one trial says enough.
const TELLING: f64 = 1e-3;

/// The plans for the launches that some facts admit.
pub struct Contest {
    pub facts: LaunchFacts,
    standings: Mutex<Standings>,
}

/// A plan with its code, or `None` for plain code.
pub type Choice = Option<Arc<(ThreadPlan, Code)>>;

struct Entrant {
    /// Its place among the candidates, and what it is.
    candidate: Option<(usize, Threads)>,
    choice: Choice,
    trials: u32,
    /// Seconds for a work-item.
    best: f64,
}

struct Standings {
    /// Losers stay loaded, since a stream may still be running them.
    entrants: Vec<Entrant>,
    is_open: bool,
    trial: Option<Trial>,
    winner: Option<Choice>,
}

/// A launch between two marks.
pub struct Timing {
    pub start: Mark,
    pub end: Mark,
    pub items: f64,
}

struct Trial {
    entrant: usize,
    timing: Timing,
}

impl Contest {
    pub fn new(facts: LaunchFacts) -> Contest {
        let plain = Entrant { candidate: None, choice: None, trials: 0, best: f64::INFINITY };
        let standings =
            Standings { entrants: vec![plain], is_open: true, trial: None, winner: None };
        Contest { facts, standings: Mutex::new(standings) }
    }

    /// Compiles the candidates on up to half the cores, or only an earlier process's winner.
    pub fn recruit(&self, source: &Source, grid: &Grid) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let extracted = source.extracted();
        let mut candidates: Vec<_> =
            plans::candidates(extracted, grid, source.program.gpu.info.compute_units)
                .into_iter()
                .enumerate()
                .collect();
        let remembered =
            Cache::of_user().and_then(|cache| cache.get::<Option<usize>>(source.key(&self.facts)));
        candidates.retain(|&(index, _)| remembered.is_none_or(|winner| winner == Some(index)));

        let next = AtomicUsize::new(0);
        let compile = || {
            while let Some(&(index, threads)) = candidates.get(next.fetch_add(1, Ordering::Relaxed))
            {
                // A plan that the kernel does not suit just stays out.
                let (Threads { plan: Some(plan), .. }, Ok(code)) =
                    (threads, source.compile(&self.facts, threads))
                else {
                    continue;
                };
                let choice = Some(Arc::new((plan, code)));
                lock(&self.standings).entrants.push(Entrant {
                    candidate: Some((index, threads)),
                    choice,
                    trials: 0,
                    best: f64::INFINITY,
                });
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..candidates.len().min(thread_count() / 2) {
                // With fewer helpers it only takes longer.
                _ = std::thread::Builder::new().spawn_scoped(scope, compile);
            }
            compile();
        });
        lock(&self.standings).is_open = false;
    }

    /// The code for the next launch, and if that is to be timed, whom to report it for.
    pub fn choose(&self, source: &Source) -> (Choice, Option<usize>) {
        let standings = &mut *lock(&self.standings);
        if let Some(winner) = &standings.winner {
            return (winner.clone(), None);
        }
        if let Some(Trial { entrant, timing }) =
            standings.trial.take_if(|trial| trial.timing.end.poll().unwrap_or(true))
        {
            let (entrant, seconds) =
                (&mut standings.entrants[entrant], timing.end.since(&timing.start));
            let seconds = seconds.unwrap_or(f64::INFINITY);
            entrant.trials += if seconds < TELLING { 1 } else { TRIALS };
            entrant.best = entrant.best.min(seconds / timing.items);
        }
        let entrants = &standings.entrants;
        let leader = entrants
            .iter()
            .min_by(|a, b| a.best.total_cmp(&b.best))
            .expect("plain code always runs");
        let has_chance = |entrant: &Entrant| {
            entrant.trials == 0 || entrant.trials < TRIALS && entrant.best < 2.0 * leader.best
        };
        match entrants.iter().position(has_chance) {
            Some(index) if standings.trial.is_none() => {
                return (entrants[index].choice.clone(), Some(index));
            }
            None if !standings.is_open => {
                standings.winner = Some(leader.choice.clone());
                Cache::of_user().inspect(|cache| {
                    cache.put(source.key(&self.facts), &leader.candidate.map(|(index, _)| index))
                });
                manylane_compiler::trace("plans", source.name(), || {
                    entrants.iter().map(Entrant::report).collect()
                });
            }
            _ => {}
        }
        (leader.choice.clone(), None)
    }

    pub fn report(&self, entrant: usize, timing: Timing) {
        lock(&self.standings).trial = Some(Trial { entrant, timing });
    }
}

impl Entrant {
    fn report(&self) -> String {
        let plan = self.candidate.map_or("plain".to_owned(), |(_, threads)| format!("{threads:?}"));
        format!("{:10.2} ps a work-item: {plan}\n", self.best * 1e12)
    }
}
