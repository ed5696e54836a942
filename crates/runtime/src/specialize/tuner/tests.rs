use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Rows(u8);

impl std::fmt::Display for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} rows", self.0)
    }
}

impl Choice for Rows {
    fn distance(self, other: Rows) -> f32 {
        self.0.abs_diff(other.0).into()
    }
}

const COMPILE_SECONDS: f64 = 0.05;

/// A device that runs one candidate a call, on a clock of its own.
struct Simulation {
    tuner: Tuner<Rows, ()>,
    random: fastrand::Rng,
    /// The calls that each candidate has had.
    calls: Vec<u32>,
    compiled: Vec<usize>,
}

impl Simulation {
    /// The code from before is predicted to take 1.
    fn new(predicted: &[f32]) -> Simulation {
        let candidate = |rows, predicted| Candidate {
            choice: Rows(rows),
            predicted,
            compile_seconds: COMPILE_SECONDS as f32,
            measured: None,
        };
        let proposed = (1..).zip(predicted).map(|(rows, &time)| candidate(rows, time));
        Simulation::resume(Standings::new(candidate(1, 1.0), proposed))
    }

    fn resume(standings: Standings<Rows>) -> Simulation {
        let calls = vec![0; standings.candidates.len()];
        let code = standings.winner().map(|_| ());
        let tuner = Tuner::new(standings, code, 0.0, Rounds { seconds: 0.0, most: 6 });
        Simulation { tuner, random: fastrand::Rng::with_seed(1), calls, compiled: Vec::new() }
    }

    /// Makes calls for so many seconds, which take these milliseconds by candidate, and up to 5%
    /// more. One in ten is interrupted. Returns the leader.
    fn run(&mut self, seconds: f64, milliseconds: &[f64]) -> usize {
        let end = self.tuner.busy + seconds;
        while self.tuner.busy < end {
            if !self.tuner.is_waiting()
                && let Some((number, _)) = self.tuner.take_due()
            {
                self.compiled.push(number);
                self.tuner.add(
                    number,
                    milliseconds[number].is_finite().then_some(()),
                    COMPILE_SECONDS,
                );
            }
            let Lineup { leader, challenger, is_challengers_turn } = self.tuner.lineup();
            let number = challenger.filter(|_| is_challengers_turn).unwrap_or(leader).number;
            let noise = 1.0 + 0.05 * self.random.f64() + f64::from(self.random.u8(..10) / 9);
            let sample = Sample { seconds: milliseconds[number] * 1e-3 * noise, items: 1e3 };
            self.calls[number] += 1;
            self.tuner.record(&[(number, sample)]);
        }
        self.tuner.standings.leader
    }
}

#[test]
fn the_clock_overrules_the_model() {
    let finds_best = |&seed: &u64| {
        let mut simulation = Simulation::new(&[0.5, 0.52, 0.54, 0.56, 0.58]);
        simulation.random.seed(seed);
        let leader = simulation.run(10.0, &[2.0, 1.5, 1.2, 0.9, 0.7, 1.0]);
        assert_eq!(simulation.compiled[0], 1);
        leader == 4
    };
    let right = (0..100).filter(finds_best).count();
    assert!(right >= 97, "only {right} of 100 searches found the best");
}

#[test]
fn the_code_from_before_stays_if_nothing_beats_it() {
    let mut simulation = Simulation::new(&[0.5, 0.6]);
    assert_eq!(simulation.run(3.0, &[1.0, 17.0, f64::INFINITY]), 0);
    assert_eq!(simulation.calls[1], 1, "a hopeless candidate gets one call");
    assert_eq!(simulation.tuner.standings.winner(), None);
}

#[test]
fn compiling_is_paid_for_by_the_time_that_calls_have_taken() {
    let times = [1.0; 13];
    let mut simulation = Simulation::new(&[0.8; 12]);
    simulation.run(COMPILE_SECONDS, &times);
    assert_eq!(simulation.compiled, []);
    for _ in 0..40 {
        simulation.run(0.1, &times);
        let tuner = &simulation.tuner;
        assert!(tuner.compiling <= COMPILING_SHARE * tuner.busy + COMPILE_SECONDS);
    }
    assert!(simulation.compiled.len() > 3);
}

#[test]
fn a_candidate_that_cannot_win_is_never_compiled() {
    let mut simulation = Simulation::new(&[0.5, 5.0]);
    simulation.run(50.0, &[2.0, 1.0, 10.0]);
    assert_eq!(simulation.compiled, [1]);
    assert!(simulation.tuner.is_settled());
}

#[test]
fn other_data_gets_a_rematch_and_steady_data_none() {
    let follows_the_data = |&seed: &u64| {
        let mut simulation = Simulation::new(&[0.6, 0.6]);
        simulation.random.seed(seed);
        let first = simulation.run(5.0, &[2.0, 1.0, 1.5]);
        let before = simulation.calls[2];
        simulation.run(5.0, &[2.0, 1.0, 1.5]);
        let is_left_alone = simulation.calls[2] == before;
        first == 1 && is_left_alone && simulation.run(1.0, &[3.0, 4.0, 1.5]) == 2
    };
    let right = (0..100).filter(follows_the_data).count();
    assert!(right >= 97, "only {right} of 100 searches followed the data");
}

#[test]
fn a_later_process_goes_on_from_the_standings() {
    let times = [3.0, 1.5, 1.0];
    let mut first = Simulation::new(&[0.6, 0.6]);
    first.run(5.0, &times);
    let mut later = Simulation::resume(first.tuner.standings().clone());
    assert_eq!(later.run(5.0, &times), 2);
    assert_eq!((later.compiled.len(), &later.calls[..2]), (0, &[0, 0][..]));
    let text = later.tuner.standings().to_string();
    assert_eq!(text.lines().next(), Some("   1.00x the time: 2 rows, in use"));
    assert!(text.ends_with("x the time: 1 rows (first variant)\n"), "{text}");
}

#[test]
fn without_measuring_the_first_proposal_is_used() {
    let mut simulation = Simulation::new(&[0.6, 0.5]);
    simulation.tuner.is_measuring = false;
    simulation.tuner.look_ahead();
    assert_eq!(simulation.run(5.0, &[1.0, 3.0, 0.1]), 1);
    assert_eq!(simulation.compiled, [1]);
}
