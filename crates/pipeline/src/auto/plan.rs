//! Departures from the scheduler's rules, for the tuner to try.
//!
//! Wherever a rule settles something that the clock might settle better, it asks [`Choices::pick`].
//! That gives the rule's own answer unless the [`Plan`] has another, and notes what else the answer
//! could have been. Those notes are the plan's neighbours.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use crate::{Func, Program};

/// Names a function or image in the same way in every process, and under every plan.
pub(super) type Site = u64;

const EVERY_FUNCTION: Site = Site::MAX;

/// A neighbour that is expected to save less than this share of the time is not worth compiling.
const LEAST_GAIN: f32 = 0.002;

/// Something that is settled for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Knob {
    Inline,
    /// Whether a reduction is computed in the lanes of its consumer.
    InLanes,
    /// Whether it reads this source through a copy that is laid out to suit it.
    Copy(Site),
    /// The dimension that is vectorized.
    Along,
    /// Whether a vector holds whole pixels, with their channels interleaved.
    Interleaved,
    /// Whether it is computed within its consumers' loops.
    Joins,
    /// Whether each group that reads it computes it again.
    Clone,
    /// The number of its group's shape, whose `Band` and `Cut` may be changed too.
    Shape,
    Band,
    Cut,
    /// By how many powers of two its vectors, or a GPU thread's columns, are widened.
    Lanes,
    /// How many rows are unrolled, or 0 to leave that to the rules.
    Rows,
    /// The most operations that unrolling its reduction may make.
    Taps,
    /// By how many powers of two it has more tasks, or a GPU block more rows.
    Tasks,
}

impl Knob {
    /// About what share of the time that it bears on another value saves.
    fn promise(self) -> f32 {
        match self {
            Knob::Shape | Knob::Rows | Knob::Lanes | Knob::Interleaved => 0.2,
            Knob::Inline | Knob::Along | Knob::Copy(_) | Knob::Cut => 0.15,
            Knob::InLanes | Knob::Joins | Knob::Taps | Knob::Band => 0.1,
            Knob::Clone | Knob::Tasks => 0.06,
        }
    }

    fn bears_on_group(self) -> bool {
        matches!(
            self,
            Knob::Shape | Knob::Band | Knob::Cut | Knob::Tasks | Knob::Joins | Knob::Along
        )
    }

    /// Whether a value may be given to all functions at once, each of which alone matters little.
    fn may_be_general(self) -> bool {
        matches!(self, Knob::Lanes | Knob::Rows | Knob::Taps | Knob::Tasks | Knob::Interleaved)
    }

    /// Whether neighbouring values behave alike.
    fn is_ordered(self) -> bool {
        !matches!(self, Knob::Shape | Knob::Along | Knob::Cut)
    }
}

/// One departure from the rules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    site: Site,
    knob: Knob,
    value: i64,
}

impl Change {
    /// Whether both settle the same thing.
    pub fn rivals(self, other: Change) -> bool {
        (self.site, self.knob) == (other.site, other.knob)
    }
}

/// The departures that an automatic schedule makes. No plan changes a bit of a result, and any may
/// be given to any program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan(Vec<Change>);

impl Plan {
    pub fn with(&self, change: Change) -> Plan {
        let others = self.0.iter().copied().filter(|it| !it.rivals(change));
        Plan(others.chain([change]).collect())
    }

    fn get(&self, site: Site, knob: Knob) -> Option<i64> {
        self.0.iter().find(|it| (it.site, it.knob) == (site, knob)).map(|it| it.value)
    }
}

/// A change that might make a pipeline faster.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub change: Change,
    /// The share of the time that it is expected to save.
    pub gain: f32,
    subject: String,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Change { knob, value, .. } = self.change;
        match knob {
            Knob::Copy(_) => write!(f, "{}: Copy = {value}", self.subject),
            _ => write!(f, "{}: {knob:?} = {value}", self.subject),
        }
    }
}

/// What a function's own loops, and those of its whole group, take of a pipeline's time.
#[derive(Clone, Copy, Default)]
pub(super) struct Shares {
    pub own: f64,
    pub group: f64,
}

struct Offer {
    func: Func,
    allowed: Vec<i64>,
    /// The position of the value that was taken, which may lie between two that are allowed.
    taken: f32,
}

/// A plan, and the decisions that have been made under it.
#[derive(Default)]
pub(super) struct Choices {
    plan: Plan,
    /// By the id of a function.
    sites: RefCell<FxHashMap<u32, Site>>,
    offers: RefCell<BTreeMap<(Site, Knob), Offer>>,
}

impl Choices {
    pub fn new(program: &Program, plan: Plan) -> Choices {
        let sites = program.funcs.iter().zip(0..).map(|((func, _), site)| (func.id(), site));
        Choices { plan, sites: RefCell::new(sites.collect()), offers: RefCell::default() }
    }

    pub fn site(&self, func: &Func) -> Site {
        self.sites.borrow().get(&func.id()).copied().unwrap_or(EVERY_FUNCTION - 1)
    }

    /// Gives a site to a function that the scheduler has made of a source, for some purpose.
    pub fn derive(&self, made: &Func, source: Site, purpose: Knob) {
        let site = FxBuildHasher.hash_one((source, purpose));
        self.sites.borrow_mut().insert(made.id(), site);
    }

    /// The plan's value if it has one that is `allowed`. The `usual` one need not be among them.
    pub fn pick(&self, func: &Func, knob: Knob, usual: i64, allowed: &[i64]) -> i64 {
        let value = self.planned(func, knob).filter(|it| allowed.contains(it)).unwrap_or(usual);
        let below = allowed.iter().filter(|&&it| it < value).count() as f32;
        let taken = allowed.iter().position(|&it| it == value).map_or(below - 0.5, |at| at as f32);
        let offer = Offer { func: func.clone(), allowed: allowed.to_vec(), taken };
        self.offers.borrow_mut().insert((self.site(func), knob), offer);
        value
    }

    pub fn decide(&self, func: &Func, knob: Knob, usual: bool) -> bool {
        self.pick(func, knob, usual.into(), &[0, 1]) == 1
    }

    /// What the plan says, without offering anything.
    pub fn planned(&self, func: &Func, knob: Knob) -> Option<i64> {
        self.plan.get(self.site(func), knob).or(self.plan.get(EVERY_FUNCTION, knob))
    }

    /// The most promising come first.
    pub fn proposals(&self, shares_of: impl Fn(&Func) -> Shares) -> Vec<Proposal> {
        let mut all = Vec::new();
        let mut general: BTreeMap<(Knob, i64), (f32, usize)> = BTreeMap::new();
        for (&(site, knob), Offer { func, allowed, taken }) in self.offers.borrow().iter() {
            let Shares { own, group } = shares_of(func);
            let share = if knob.bears_on_group() { group } else { own } as f32;
            for (at, &value) in allowed.iter().enumerate().filter(|it| it.0 as f32 != *taken) {
                let steps = if knob.is_ordered() { (at as f32 - taken).abs() } else { 1.5 };
                let gain = knob.promise() * share / steps.max(1.0);
                let change = Change { site, knob, value };
                all.push(Proposal { change, gain, subject: func.name().into() });
                if knob.may_be_general() && self.plan.get(site, knob).is_none() {
                    let (total, count) = general.entry((knob, value)).or_default();
                    *total += gain;
                    *count += 1;
                }
            }
        }
        for ((knob, value), (gain, _)) in general.into_iter().filter(|it| it.1.1 > 1) {
            let change = Change { site: EVERY_FUNCTION, knob, value };
            let gain = gain.min(knob.promise());
            all.push(Proposal { change, gain, subject: "every function".into() });
        }
        all.retain(|it| it.gain >= LEAST_GAIN);
        all.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        all
    }
}
