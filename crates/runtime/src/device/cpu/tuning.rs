//! Gives the tuner a hot kernel's candidates, and compiles those that it asks for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use manylane_compiler::{self as compiler, Proposal, Strategy};
use manylane_ir::LaunchFacts;

use super::pool::{ReservedCore, thread_count};
use super::tiling::imbalance;
use super::variants::{Making, Needs, Tiers, UNHINDERED, Variant};
use crate::Result;
use crate::device::Launch;
use crate::specialize::tuner::{Candidate, Choice, Entrant, Rounds, Sample, Standings, Tuner};
use crate::specialize::{Facts, Finding, Findings, KernelSource, facts};
use crate::sync::lock;

/// Interrupts and other processes get in the way of a CPU's timings.
const ROUNDS: Rounds = Rounds { seconds: 500e-6, most: 6 };

/// Quick code is taken to need this many times as long as full code with the same strategy.
const QUICK_HANDICAP: f32 = 1.15;

/// Compiling a kernel of no instructions takes as long as compiling this many more.
const FIXED_INSTRUCTIONS: f32 = 400.0;
const BYTES_AN_INSTRUCTION: f32 = 6.0;

/// Where it shares a core with a launch, a thread of this priority gets about a fifth of it.
const NICENESS: i32 = 6;

/// Starts to compile, unless no thread can be started.
pub fn in_background(
    core: ReservedCore,
    work: impl FnOnce() -> compiler::Result<()> + Send + 'static,
) {
    _ = compiler::spawn_compiler_thread(move || {
        let _core = core;
        // On Linux this is a property of the thread.
        _ = rustix::process::nice(NICENESS);
        work()
    });
}

/// Starts work of the compiler's on a core that can be spared. Says whether there was one.
pub fn try_in_background(work: impl FnOnce() + Send + 'static) -> bool {
    let start = |core| {
        in_background(core, || {
            work();
            Ok(())
        })
    };
    ReservedCore::take().map(start).is_some()
}

impl Choice for Strategy {
    fn distance(self, other: Strategy) -> f32 {
        Strategy::distance(self, other)
    }
}

/// The search for the best code for the launches that some facts admit.
pub struct Tuning {
    facts: LaunchFacts,
    tuner: Mutex<Tuner<Strategy, Arc<Variant>>>,
}

impl Tuning {
    fn new(facts: LaunchFacts, tuner: Tuner<Strategy, Arc<Variant>>) -> Arc<Tuning> {
        Arc::new(Tuning { facts, tuner: Mutex::new(tuner) })
    }
}

/// The launches of a quick variant that no tuning has admitted, since one was last begun for it.
#[derive(Default)]
pub struct Profile {
    facts: Mutex<Option<LaunchFacts>>,
    busy_nanoseconds: AtomicU64,
    /// Stays set if that fails.
    is_proposing: AtomicBool,
}

impl Profile {
    fn note(&self, launch: &Launch) {
        // A launch that finds another here goes unnoted, which costs at most one more tuning.
        let Ok(mut seen) = self.facts.try_lock() else { return };
        *seen = Some(match seen.take() {
            Some(seen) if seen.admit(launch) => seen,
            Some(seen) => facts::common(&seen, &facts::exact(launch)),
            None => facts::exact(launch),
        });
    }
}

/// Code for a launch, with its number in the tuning.
pub struct Runner {
    number: usize,
    pub variant: Arc<Variant>,
}

/// The code that is to run a launch.
pub struct Lineup<'a> {
    pub leader: Runner,
    pub challenger: Option<Runner>,
    pub is_challengers_turn: bool,
    /// Whether better code may come soon.
    pub may_improve: bool,
    tuning: Option<&'a Arc<Tuning>>,
}

impl Lineup<'_> {
    /// The leader's code, and the challenger's or else the leader's again.
    pub fn sides(&self) -> [&Variant; 2] {
        let leader = &*self.leader.variant;
        [leader, self.challenger.as_ref().map_or(leader, |it| &it.variant)]
    }

    /// What suits both sides.
    pub fn needs(&self) -> Needs {
        let [leader, challenger] = self.sides().map(|variant| variant.needs);
        Needs {
            scratch_bytes: leader.scratch_bytes.max(challenger.scratch_bytes),
            stack_bytes: leader.stack_bytes.max(challenger.stack_bytes),
            waits: leader.waits || challenger.waits,
            granule: None,
        }
    }
}

impl Tiers {
    fn findings(&self) -> Findings<'_> {
        Findings { kernel: &self.source, device: &self.program.device }
    }

    /// The best code for a launch, compiled now if there is none.
    pub fn lineup(&self, launch: &Launch) -> Result<Lineup<'_>> {
        let known = self.hot.find(launch);
        let is_new = known.is_none() && self.quick.find(launch).is_none();
        let tuning = if is_new { self.resume(launch)? } else { known };
        let runner = |Entrant { number, code }| -> Result<Runner> {
            let variant = Option::map_or_else(code, || self.quick(launch).cloned(), Ok)?;
            Ok(Runner { number, variant })
        };
        let Some(tuning) = tuning else {
            let leader = runner(Entrant { number: 0, code: None })?;
            let may_improve = leader.variant.profile.is_some();
            return Ok(Lineup {
                leader,
                challenger: None,
                is_challengers_turn: false,
                may_improve,
                tuning,
            });
        };
        let tuner = lock(&tuning.tuner);
        let lineup = tuner.lineup();
        let may_improve = !tuner.is_settled();
        drop(tuner);
        Ok(Lineup {
            leader: runner(lineup.leader)?,
            challenger: lineup.challenger.map(runner).transpose()?,
            is_challengers_turn: lineup.is_challengers_turn,
            may_improve,
            tuning: Some(tuning),
        })
    }

    /// Notes what the leader and the challenger took, and starts any compilation that is now due.
    pub fn record(
        self: &Arc<Self>,
        launch: &Launch,
        lineup: &Lineup,
        [leader, challenger]: [Sample; 2],
    ) {
        let Some(tuning) = lineup.tuning else {
            return self.profile(launch, &lineup.leader.variant, leader);
        };
        let mut tuner = lock(&tuning.tuner);
        let challengers_number = lineup.challenger.as_ref().map_or(usize::MAX, |it| it.number);
        let has_news =
            tuner.record(&[(lineup.leader.number, leader), (challengers_number, challenger)]);
        let standings = has_news.then(|| tuner.standings().clone());
        let is_due = tuner.is_due() && !tuner.is_waiting();
        drop(tuner);
        if let Some(standings) = standings {
            self.findings().keep(Finding { facts: tuning.facts.clone(), standings });
        }
        if is_due && let Some(core) = ReservedCore::take() {
            let this = self.clone();
            let tuning = tuning.clone();
            // If no thread starts, the leader goes on serving.
            in_background(core, move || {
                this.compile_due(&tuning);
                Ok(())
            });
        }
    }

    /// Takes up a tuning where an earlier process left it.
    fn resume(&self, launch: &Launch) -> Result<Option<&Arc<Tuning>>> {
        let has_room = self.hot.count() + 1 < KernelSource::MOST_VARIANTS;
        if !self.program.optimize || self.program.strategy.is_some() || !has_room {
            return Ok(None);
        }
        let resume = || {
            let mut findings = self.findings().recall().into_iter();
            let tuning = self.resumed(findings.find(|it| it.facts.admit(launch))?)?;
            self.hot.add(tuning.facts.clone(), tuning);
            self.hot.find(launch)
        };
        // Finding the kernel's key takes a large stack. Its quick variant is made on the same one.
        let work =
            || Ok(resume().map_or_else(|| self.quick(launch).map(|_| None), |it| Ok(Some(it))));
        compiler::on_compiler_thread(work).map_err(crate::Error::of_compiler)?
    }

    /// `None` if the disk cache has lost the winner's code.
    fn resumed(&self, Finding { facts, standings }: Finding<Strategy>) -> Option<Arc<Tuning>> {
        let code = match standings.winner() {
            Some(winner) => Some(self.cached(&facts, winner)?),
            None => None,
        };
        Some(Tuning::new(facts, Tuner::new(standings, code, 0.0, ROUNDS)))
    }

    /// Begins a tuning once a quick variant has run for twice as long as it took to compile.
    fn profile(self: &Arc<Self>, launch: &Launch, quick: &Arc<Variant>, sample: Sample) {
        let Some(profile) = &quick.profile else { return };
        profile.note(launch);
        let nanoseconds = (sample.seconds * 1e9) as u64;
        let busy = (profile.busy_nanoseconds.fetch_add(nanoseconds, Relaxed) + nanoseconds) as f64;
        // A tuning that assumed nothing would be chosen over quick variants that are faster.
        if busy * 1e-9 < 2.0 * quick.making.time.as_secs_f64()
            || profile.is_proposing.load(Relaxed)
            || self.hot.count() + 1 >= KernelSource::MOST_VARIANTS
        {
            return;
        }
        let Some(core) = ReservedCore::take() else { return };
        let Some(seen) = profile.facts.try_lock().ok().and_then(|seen| seen.clone()) else {
            return;
        };
        if profile.is_proposing.swap(true, Relaxed) {
            return;
        }
        let this = self.clone();
        let quick = quick.clone();
        // If this fails, the quick variant goes on serving.
        in_background(core, move || {
            let profile = quick.profile.as_ref().expect("it had one above");
            let facts = this.source.widen(this.relevant(seen), &this.hot, UNHINDERED);
            let earlier = this.findings().recall::<Strategy>();
            let same = earlier.iter().find(|finding| finding.facts == facts);
            let tuning = match same.and_then(|finding| this.resumed(finding.clone())) {
                Some(tuning) => tuning,
                None => {
                    let mut standings = this.propose(&facts, quick.making)?;
                    if let Some(winner) = earlier.iter().find_map(|it| it.standings.winner()) {
                        standings.favour(winner);
                    }
                    let busy = profile.busy_nanoseconds.load(Relaxed) as f64 * 1e-9;
                    Tuning::new(facts.clone(), Tuner::new(standings, None, busy, ROUNDS))
                }
            };
            this.hot.add(facts, tuning.clone());
            *lock(&profile.facts) = None;
            profile.busy_nanoseconds.store(0, Relaxed);
            profile.is_proposing.store(false, Relaxed);
            this.compile_due(&tuning);
            Ok(())
        });
    }

    /// The cost model's candidates to replace a quick variant.
    fn propose(&self, facts: &LaunchFacts, quick: Making) -> compiler::Result<Standings<Strategy>> {
        let source = &self.source;
        let target = &self.program.device.target;
        let proposals =
            compiler::propose_strategies(&source.extracted().module, source.name(), facts, target)?;

        let items = facts.global_size.map(|size| size.iter().map(|&it| it as f64).product::<f64>());
        let group = facts.local_size.map_or(1, |size| size.iter().product());
        let predicted = |proposal: &Proposal| {
            let pieces =
                items.map(|items| items / f64::from(proposal.strategy.gang.items().max(group)));
            proposal.time * pieces.map_or(1.0, |it| imbalance(it.ceil(), thread_count()) as f32)
        };
        let quick_instructions = quick.object_bytes as f32 / BYTES_AN_INSTRUCTION;
        let rate = quick.time.as_secs_f32() / (FIXED_INSTRUCTIONS + quick_instructions);
        let candidate = |proposal: &Proposal| Candidate {
            choice: proposal.strategy,
            predicted: predicted(proposal),
            // There is also a narrow gang for the edges.
            compile_seconds: rate * (2.0 * FIXED_INSTRUCTIONS + 2.0 * proposal.instructions as f32),
            measured: None,
        };
        let away = |proposal: &&Proposal| proposal.strategy.distance(quick.strategy);
        let likest = proposals.iter().min_by(|a, b| away(a).total_cmp(&away(b)));
        let likest = candidate(likest.expect("there is always a proposal"));
        let first = Candidate {
            choice: quick.strategy,
            predicted: QUICK_HANDICAP * likest.predicted,
            ..likest
        };
        let mut proposed: Vec<_> = proposals.iter().map(candidate).collect();
        proposed.sort_by(|a, b| a.predicted.total_cmp(&b.predicted));
        Ok(Standings::new(first, proposed))
    }

    fn compile_due(&self, tuning: &Tuning) {
        let due = Some(lock(&tuning.tuner))
            .filter(|it| !it.is_waiting())
            .and_then(|mut it| it.take_due());
        let Some((number, strategy)) = due else { return };
        let start = Instant::now();
        let made = compiler::on_compiler_thread(|| self.make(&tuning.facts, Some(strategy)));
        let mut tuner = lock(&tuning.tuner);
        match &made {
            Ok(variant) => tuner.calibrate(number, variant.making.time.as_secs_f64()),
            // The leader gives the same results, so the application need not hear of this.
            Err(error) => compiler::trace("plans", self.source.name(), || {
                format!("{strategy} failed: {error}\n")
            }),
        }
        tuner.add(number, made.ok(), start.elapsed().as_secs_f64());
    }
}
