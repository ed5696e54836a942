//! What is known of each candidate, and what that suggests about those that have not been timed.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A challenger must be faster by this factor to lead. Less than that may be noise.
const MARGIN: f32 = 1.015;

/// How far the logarithm of a time may be from the model's, at a distance of 1 from a timed candidate.
const DOUBT: f32 = 0.15;

/// The code from before assumes less and was compiled with less care, which sets it this far apart.
const FIRST_CODE_DISTANCE: f32 = 0.7;

/// A candidate is not compiled if it is expected to save less than this share of the time.
const LEAST_GAIN: f32 = 0.01;

const MOST_TIMED: usize = 16;

/// What a device's compiler is told to make.
pub trait Choice: Copy + PartialEq + fmt::Display + Serialize + DeserializeOwned {
    /// How little the time of one says about that of the other. Near neighbours are 1 apart.
    fn distance(self, other: Self) -> f32;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate<P> {
    pub choice: P,
    /// What the cost model expects it to take, in any unit that the candidates share.
    pub predicted: f32,
    pub compile_seconds: f32,
    /// Its time over that of the code from before.
    pub measured: Option<f32>,
}

/// The first candidate is the code from before. The others are in the cost model's order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standings<P> {
    pub(super) candidates: Vec<Candidate<P>>,
    pub(super) leader: usize,
}

impl<P: Choice> Standings<P> {
    pub fn new(first: Candidate<P>, proposed: impl IntoIterator<Item = Candidate<P>>) -> Self {
        let first = Candidate { measured: Some(1.0), ..first };
        Standings { candidates: std::iter::once(first).chain(proposed).collect(), leader: 0 }
    }

    /// What the leader was compiled with, unless it is the code from before.
    pub fn winner(&self) -> Option<P> {
        (self.leader > 0).then_some(self.candidates[self.leader].choice)
    }

    /// A candidate's time over that of the code from before.
    pub fn time_of(&self, number: usize) -> Option<f32> {
        self.candidates[number].measured
    }

    /// Has a choice that won on other calls tried first.
    pub fn favour(&mut self, choice: P) {
        let least = self.candidates.iter().map(|it| it.predicted).fold(f32::MAX, f32::min);
        let mut proposed = self.candidates.iter_mut().skip(1);
        if let Some(favourite) = proposed.find(|candidate| candidate.choice == choice) {
            favourite.predicted = 0.85 * least;
        }
    }

    fn leaders_time(&self) -> f32 {
        self.candidates[self.leader].measured.unwrap_or(1.0)
    }

    /// Whether a candidate has lost by so little that noise may have done it.
    pub(super) fn is_close(&self, number: usize) -> bool {
        self.candidates[number].measured.is_some_and(|time| time < 2.0 * self.leaders_time())
    }

    /// Notes a challenger's time over the leader's.
    pub(super) fn enter(&mut self, challenger: usize, ratio: f32) {
        self.candidates[challenger].measured = Some(ratio * self.leaders_time());
        if ratio * MARGIN < 1.0 {
            self.leader = challenger;
        }
    }

    /// The candidate that is expected to save the most for what it costs to compile, and the share of
    /// the leader's time that it is expected to save.
    pub(super) fn most_promising(&self, may_try: impl Fn(usize) -> bool) -> Option<(usize, f32)> {
        if self.timed().count() >= MOST_TIMED {
            return None;
        }
        let untimed = self.candidates.iter().enumerate().filter(|(_, it)| it.measured.is_none());
        let gains = untimed.filter(|&(number, _)| may_try(number));
        let gains = gains.map(|(number, candidate)| (number, self.expected_gain(candidate)));
        // A cheap candidate comes a little earlier, but seldom before one that is plainly better.
        let worth = |&(number, gain): &(usize, f32)| {
            gain / (self.candidates[number].compile_seconds + 1e-3).sqrt()
        };
        gains
            .filter(|&(_, gain)| gain >= LEAST_GAIN)
            .rev()
            .max_by(|a, b| worth(a).total_cmp(&worth(b)))
    }

    fn timed(&self) -> impl Iterator<Item = (usize, &Candidate<P>, f32)> {
        let numbered = self.candidates.iter().enumerate();
        numbered.filter_map(|(number, candidate)| Some((number, candidate, candidate.measured?)))
    }

    /// The model is taken to be as wrong about a candidate as it was about its timed neighbours, give
    /// or take more the further away they are. This is Bayesian optimization's expected improvement.
    fn expected_gain(&self, candidate: &Candidate<P>) -> f32 {
        let mut nearest = f32::MAX;
        let mut weights = 0.0;
        let mut errors = 0.0;
        for (number, timed, time) in self.timed() {
            let between = candidate.choice.distance(timed.choice);
            let distance = between + if number == 0 { FIRST_CODE_DISTANCE } else { 0.0 };
            let weight = (0.1 + distance).powi(-3);
            nearest = nearest.min(distance);
            weights += weight;
            errors += weight * (time / timed.predicted).ln();
        }
        let lead = (self.leaders_time() / candidate.predicted).ln() - errors / weights;
        // This curve is close to the mean of the positive part of a normal distribution.
        let spread = 0.58 * DOUBT * nearest.max(0.1).sqrt();
        let gain = spread * (lead / spread).min(50.0).exp().ln_1p();
        1.0 - (-gain).exp()
    }
}

/// A line for each candidate that has been timed, the fastest first.
impl<P: Choice> fmt::Display for Standings<P> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut timed: Vec<_> = self.timed().collect();
        timed.sort_by(|a, b| a.2.total_cmp(&b.2));
        for (number, candidate, time) in timed {
            let choice = candidate.choice;
            let origin = if number == 0 { " (first variant)" } else { "" };
            let role = if number == self.leader { ", in use" } else { "" };
            writeln!(f, "{:7.2}x the time: {choice}{origin}{role}", time / self.leaders_time())?;
        }
        Ok(())
    }
}
