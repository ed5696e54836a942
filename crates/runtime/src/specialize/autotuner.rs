//! Picks the fastest of some candidates, from timed trials of each. It keeps no clock of its own.

/// How often a candidate is timed. Its best time counts.
const TRIALS: u32 = 3;

/// The seconds from which one trial says enough.
const TELLING: f64 = 1e-3;

/// A candidate that takes this many times as long as the best gets no further trial.
const HOPELESS: f64 = 2.0;

pub struct Autotuner<C> {
    /// The first is there from the start. Losers stay, since a stream may still be running them.
    candidates: Vec<Record<C>>,
    /// No further candidate will be added.
    is_complete: bool,
}

struct Record<C> {
    candidate: C,
    trials: u32,
    seconds_an_item: f64,
}

/// What to run next, by a candidate's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// This one is to be timed.
    Trial(usize),
    /// This is the fastest so far.
    Leader(usize),
    /// This is the fastest of all.
    Winner(usize),
}

impl<C> Autotuner<C> {
    pub fn new(first: C) -> Autotuner<C> {
        let mut tuner = Autotuner { candidates: Vec::new(), is_complete: false };
        tuner.add(first);
        tuner
    }

    pub fn add(&mut self, candidate: C) {
        self.candidates.push(Record { candidate, trials: 0, seconds_an_item: f64::INFINITY });
    }

    pub fn complete(&mut self) {
        self.is_complete = true;
    }

    /// Notes that a trial took so long over so many work-items.
    pub fn record(&mut self, number: usize, seconds: f64, items: u64) {
        let record = &mut self.candidates[number];
        record.trials += if seconds < TELLING { 1 } else { TRIALS };
        record.seconds_an_item = record.seconds_an_item.min(seconds / items as f64);
    }

    /// Only one trial is under way at a time.
    pub fn next(&self, is_trial_under_way: bool) -> Next {
        let time = |number: &usize| self.candidates[*number].seconds_an_item;
        let leader = (0..self.candidates.len()).min_by(|a, b| time(a).total_cmp(&time(b)));
        let leader = leader.expect("there is a first candidate");
        let has_chance = |record: &Record<C>| {
            record.trials == 0
                || record.trials < TRIALS && record.seconds_an_item < HOPELESS * time(&leader)
        };
        match self.candidates.iter().position(has_chance) {
            Some(number) if !is_trial_under_way => Next::Trial(number),
            None if self.is_complete => Next::Winner(leader),
            _ => Next::Leader(leader),
        }
    }

    pub fn candidate(&self, number: usize) -> &C {
        &self.candidates[number].candidate
    }

    /// Each candidate, with its best seconds for a work-item.
    pub fn times(&self) -> impl Iterator<Item = (&C, f64)> {
        self.candidates.iter().map(|record| (&record.candidate, record.seconds_an_item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tunes candidates whose successive trials take these microseconds. Returns the winner, and
    /// how many trials each had.
    fn tune<const N: usize>(times: [&[f64]; N]) -> (usize, [usize; N]) {
        let mut tuner = Autotuner::new(());
        (1..N).for_each(|_| tuner.add(()));
        tuner.complete();
        let mut trials = [0; N];
        loop {
            match tuner.next(false) {
                Next::Trial(number) => {
                    tuner.record(number, times[number][trials[number]] * 1e-6, 100);
                    trials[number] += 1;
                }
                Next::Winner(number) => return (number, trials),
                Next::Leader(_) => panic!("there is nothing to wait for"),
            }
        }
    }

    #[test]
    fn the_best_of_three_trials_counts() {
        assert_eq!(tune([&[100.0; 3], &[150.0, 80.0, 190.0], &[90.0; 3]]), (1, [3, 3, 3]));
    }

    #[test]
    fn one_trial_is_enough_if_it_is_long_or_hopeless_or_fails() {
        assert_eq!(tune([&[3000.0], &[2000.0]]), (1, [1, 1]));
        assert_eq!(tune([&[100.0; 3], &[201.0], &[f64::INFINITY]]), (0, [3, 1, 1]));
    }

    #[test]
    fn launches_of_different_sizes_are_compared_by_the_work_item() {
        let mut tuner = Autotuner::new("small");
        tuner.add("large");
        tuner.record(0, 1.0, 100);
        tuner.record(1, 5.0, 1000);
        assert_eq!(tuner.next(false), Next::Leader(1));
    }

    #[test]
    fn nothing_wins_while_a_trial_or_a_candidate_is_awaited() {
        let mut tuner = Autotuner::new(());
        tuner.record(0, 1.0, 1);
        assert_eq!(tuner.next(false), Next::Leader(0));
        tuner.add(());
        tuner.complete();
        assert_eq!([tuner.next(false), tuner.next(true)], [Next::Trial(1), Next::Leader(0)]);
        tuner.record(1, 0.5, 1);
        assert_eq!(tuner.next(false), Next::Winner(1));
    }
}
