//! A challenger against the leader, in rounds.
//!
//! Both run in each round, so that they meet the same data and the same noise.

use std::iter::Sum;
use std::ops::AddAssign;

/// The first round warms the challenger's code up, and only counts if it takes this many seconds.
const LONG_ROUND: f64 = 1e-3;

/// Three rounds that are all beyond such a ratio settle the duel. A challenger also loses by two that are close.
const CLEAR: f64 = 1.25;
const CLOSE: f64 = 1.1;

/// One round does if it has such a ratio, and loses more time than an interruption would.
const HOPELESS: f64 = 3.0;
const INTERRUPTION: f64 = 5e-3;

/// How much it takes to tell two times apart, which depends on how steady a device is.
#[derive(Clone, Copy, Default)]
pub struct Rounds {
    /// The least that one takes.
    pub seconds: f64,
    pub most: usize,
}

/// Some work, and how long it took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub seconds: f64,
    pub items: f64,
}

impl Sample {
    /// The seconds an item.
    pub fn pace(self) -> f64 {
        self.seconds / self.items
    }
}

impl AddAssign for Sample {
    fn add_assign(&mut self, other: Sample) {
        self.seconds += other.seconds;
        self.items += other.items;
    }
}

impl Sum for Sample {
    fn sum<I: Iterator<Item = Sample>>(samples: I) -> Sample {
        let mut sum = Sample::default();
        samples.for_each(|sample| sum += sample);
        sum
    }
}

#[derive(Default)]
pub struct Duel {
    rounds: Rounds,
    /// The round that is under way.
    leader: Sample,
    challenger: Sample,
    calls: usize,
    is_warm: bool,
    /// The challenger's time over the leader's, in each round.
    ratios: Vec<f64>,
}

impl Duel {
    pub fn new(rounds: Rounds) -> Duel {
        Duel { rounds, ..Duel::default() }
    }

    /// Turns follow the Thue-Morse sequence, so that neither side keeps meeting the same one of some
    /// calls that take turns themselves.
    pub fn is_challengers_turn(&self) -> bool {
        self.calls.count_ones().is_multiple_of(2)
    }

    /// Notes one call. If that ends the duel, this returns the challenger's time over the leader's,
    /// and is ready for the next challenger.
    pub fn record(&mut self, leader: Sample, challenger: Sample) -> Option<f64> {
        self.calls += 1;
        self.leader += leader;
        self.challenger += challenger;
        let Duel { leader, challenger, .. } = *self;
        let has_both = leader.items > 0.0 && challenger.items > 0.0;
        if !has_both || leader.seconds + challenger.seconds < self.rounds.seconds {
            return None;
        }
        self.leader = Sample::default();
        self.challenger = Sample::default();
        if !std::mem::replace(&mut self.is_warm, true) && challenger.seconds < LONG_ROUND {
            return None;
        }
        // A clock that has not moved must not make a ratio of nothing.
        let [ours, theirs] = [challenger, leader].map(|it| it.pace().max(f64::MIN_POSITIVE));
        let ratio = (ours / theirs).clamp(1e-3, 1e3);
        self.ratios.push(ratio);
        self.ratios.sort_by(f64::total_cmp);

        let rounds = self.ratios.len();
        let [least, most] = [self.ratios[0], self.ratios[rounds - 1]];
        let is_confirmed = rounds > 2 || rounds == 2 && least > 1.0 && most < CLOSE * least;
        let is_over = rounds == self.rounds.most
            || is_confirmed && (least > CLEAR || most < 1.0 / CLEAR)
            || least > HOPELESS && challenger.seconds * (1.0 - 1.0 / ratio) > INTERRUPTION;
        let median = (self.ratios[(rounds - 1) / 2] * self.ratios[rounds / 2]).sqrt();
        if is_over {
            *self = Duel::new(self.rounds);
        }
        is_over.then_some(median)
    }
}
