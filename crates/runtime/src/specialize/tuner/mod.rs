//! Finds the fastest of some candidates by timing the program's own calls.
//!
//! A cost model *proposes* candidates, which all give the same results. [`Standings`] says which is
//! the most promising, and it is compiled once the time that the calls have taken would pay for
//! that. It then meets the leader in a [`Duel`], and leads if it is faster. The code that served the
//! calls before is the first leader, so nothing gets slower by being tuned.
//!
//! The tuner keeps no clock and starts no thread. Its device does both.

mod duel;
mod standings;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::LazyLock;

use self::duel::Duel;
pub use self::duel::{Rounds, Sample};
pub use self::standings::{Candidate, Choice, Standings};

/// Code that has run for some time is expected to run so many times as long again.
const HORIZON: f64 = 2.0;

/// No cost model is believed if it promises to save more than this share of the time.
const MOST_TRUSTED_GAIN: f32 = 0.25;

/// The most time that goes to compiling, as a share of the time that the calls have taken.
const COMPILING_SHARE: f64 = 0.2;

/// The leader's pace is taken over so many seconds of calls.
const PACE_SECONDS: f64 = 50e-3;

/// If the pace changes by this factor, the data may have changed in favour of another candidate.
const DRIFT: f64 = 1.4;

/// The seconds of calls that must pass before the first rematch. Each that changes nothing doubles it.
const PATIENCE: f64 = 0.25;

/// A duel can go wrong, so those that lost narrowly also get a rematch whenever the calls' total has grown by this factor.
const REVIEW: f64 = 8.0;

/// Whether candidates are timed. With `MANYLANE_TUNE=0`, the cost model's first is simply used.
pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("MANYLANE_TUNE").is_none_or(|value| value != "0"));
    *IS_ON
}

/// The search among choices `P` for the fastest code `C`. Candidates are known by their numbers,
/// and number 0 is the code from before, which the device holds itself.
pub struct Tuner<P, C> {
    standings: Standings<P>,
    /// Losers stay, since they may still be running, and may get a rematch.
    slots: Vec<Slot<C>>,
    /// The first of these is in the duel.
    challengers: VecDeque<usize>,
    duel: Duel,
    /// The seconds that the calls have taken, and that compiling has.
    busy: f64,
    compiling: f64,
    /// The candidate to compile next, and what `busy` must reach first.
    wanted: Option<(usize, f64)>,
    watch: Watch,
    is_measuring: bool,
}

enum Slot<C> {
    Empty,
    Compiling,
    Failed,
    Ready(Option<C>),
}

/// A candidate that is ready to run. It has no code if it is number 0.
#[derive(Clone)]
pub struct Entrant<C> {
    pub number: usize,
    pub code: Option<C>,
}

/// What to run next.
pub struct Lineup<C> {
    pub leader: Entrant<C>,
    pub challenger: Option<Entrant<C>>,
    /// Changes from call to call. A device that cannot share a call between the two runs the one
    /// whose turn it is.
    pub is_challengers_turn: bool,
}

/// Looks out for drift while there is no duel.
struct Watch {
    recent: Sample,
    /// The leader's seconds an item after the latest duel.
    settled_pace: Option<f64>,
    patience: f64,
    /// What `busy` must reach before a rematch.
    earliest_rematch: f64,
    /// What it must reach for one without drift.
    review: f64,
}

impl<P: Choice, C: Clone> Tuner<P, C> {
    /// Takes over calls that have taken `busy` seconds so far. `code` is the leader's.
    pub fn new(standings: Standings<P>, code: Option<C>, busy: f64, rounds: Rounds) -> Self {
        let mut slots: Vec<_> = standings.candidates.iter().map(|_| Slot::Empty).collect();
        slots[0] = Slot::Ready(None);
        slots[standings.leader] = Slot::Ready(code);
        let mut tuner = Tuner {
            standings,
            slots,
            challengers: VecDeque::new(),
            duel: Duel::new(rounds),
            busy,
            compiling: 0.0,
            wanted: None,
            watch: Watch {
                recent: Sample::default(),
                settled_pace: None,
                patience: PATIENCE,
                earliest_rematch: busy + PATIENCE,
                review: REVIEW * busy.max(2.0 * PATIENCE),
            },
            is_measuring: is_on(),
        };
        tuner.look_ahead();
        tuner
    }

    pub fn standings(&self) -> &Standings<P> {
        &self.standings
    }

    /// Whether the leader is likely to stay.
    pub fn is_settled(&self) -> bool {
        self.wanted.is_none() && !self.is_waiting()
    }

    /// Whether a candidate is being compiled or timed. Its result will tell which to try next.
    pub fn is_waiting(&self) -> bool {
        !self.challengers.is_empty() || self.slots.iter().any(|it| matches!(it, Slot::Compiling))
    }

    /// Whether [`Tuner::take_due`] has a candidate.
    pub fn is_due(&self) -> bool {
        self.wanted.is_some_and(|(_, due)| self.busy >= due)
    }

    /// A candidate that is worth compiling now. Its code is owed to [`Tuner::add`].
    pub fn take_due(&mut self) -> Option<(usize, P)> {
        let (number, _) = self.wanted.filter(|_| self.is_due())?;
        self.slots[number] = Slot::Compiling;
        self.look_ahead();
        Some((number, self.standings.candidates[number].choice))
    }

    /// Takes a candidate's code, or `None` if it has none, and the seconds spent on making it.
    pub fn add(&mut self, number: usize, code: Option<C>, seconds: f64) {
        self.compiling += seconds;
        self.slots[number] = match code {
            None => Slot::Failed,
            Some(_) if self.is_measuring => {
                self.challengers.push_back(number);
                Slot::Ready(code)
            }
            Some(_) => {
                self.standings.leader = number;
                Slot::Ready(code)
            }
        };
        self.look_ahead();
    }

    /// Corrects what compiling is expected to take, now that one candidate has taken `seconds`.
    pub fn calibrate(&mut self, number: usize, seconds: f64) {
        let candidates = &mut self.standings.candidates;
        let factor = seconds as f32 / candidates[number].compile_seconds;
        candidates.iter_mut().for_each(|candidate| candidate.compile_seconds *= factor);
    }

    pub fn lineup(&self) -> Lineup<C> {
        let entrant = |number: usize| match &self.slots[number] {
            Slot::Ready(code) => Entrant { number, code: code.clone() },
            _ => unreachable!("only code that is ready enters a duel"),
        };
        let challenger = self.challengers.front().map(|&number| entrant(number));
        Lineup {
            leader: entrant(self.standings.leader),
            is_challengers_turn: challenger.is_some() && self.duel.is_challengers_turn(),
            challenger,
        }
    }

    /// Notes what one call took, by candidate. Says whether that has changed the standings.
    pub fn record(&mut self, samples: &[(usize, Sample)]) -> bool {
        let of =
            |number: usize| samples.iter().filter(move |it| it.0 == number).map(|it| it.1).sum();
        self.busy += samples.iter().map(|(_, sample)| sample.seconds).sum::<f64>();
        let leader = self.standings.leader;
        let Some(&challenger) = self.challengers.front() else {
            self.watch(of(leader));
            return false;
        };
        let Some(ratio) = self.duel.record(of(leader), of(challenger)) else { return false };
        self.challengers.pop_front();
        self.standings.enter(challenger, ratio as f32);
        if self.standings.leader != leader {
            self.watch.patience = PATIENCE;
        }
        self.watch.recent = Sample::default();
        self.watch.settled_pace = None;
        self.look_ahead();
        true
    }

    fn watch(&mut self, sample: Sample) {
        let watch = &mut self.watch;
        watch.recent += sample;
        if watch.recent.seconds < PACE_SECONDS || !self.is_measuring {
            return;
        }
        let pace = std::mem::take(&mut watch.recent).pace();
        let settled = *watch.settled_pace.get_or_insert(pace);
        let has_drifted =
            pace.max(settled) > DRIFT * pace.min(settled) && self.busy >= watch.earliest_rematch;
        if !has_drifted && self.busy < watch.review {
            return;
        }
        watch.review = watch.review.max(REVIEW * self.busy);
        watch.patience *= 2.0;
        watch.earliest_rematch = self.busy + watch.patience;
        watch.settled_pace = None;
        for (number, slot) in self.slots.iter().enumerate() {
            match slot {
                Slot::Ready(_)
                    if number != self.standings.leader
                        && (has_drifted || self.standings.is_close(number)) =>
                {
                    self.challengers.push_back(number)
                }
                // An earlier process timed it, on its own data.
                Slot::Empty if has_drifted => self.standings.candidates[number].measured = None,
                _ => {}
            }
        }
        self.look_ahead();
    }

    /// Settles which candidate is next, and when.
    fn look_ahead(&mut self) {
        let is_untried = |number: usize| matches!(self.slots[number], Slot::Empty);
        let due = |(number, gain): (usize, f32)| {
            let price = f64::from(self.standings.candidates[number].compile_seconds);
            let repaid = price / (f64::from(gain.min(MOST_TRUSTED_GAIN)) * HORIZON);
            (number, repaid.max(self.compiling / COMPILING_SHARE))
        };
        self.wanted = match self.is_measuring {
            true => self.standings.most_promising(is_untried).map(due),
            false if self.standings.leader > 0 || self.is_waiting() => None,
            false => (0..self.slots.len())
                .find(|&it| is_untried(it))
                .map(|it| due((it, MOST_TRUSTED_GAIN))),
        };
    }
}
