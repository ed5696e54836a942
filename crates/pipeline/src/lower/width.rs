//! How many lanes a strip gets. That changes no result, so a schedule's number is only the least.

use rustc_hash::FxHashMap;

use super::interior::Interior;
use super::near::scattered;
use super::tree::{Loop, Mapper, Stmt, walk};
use crate::Type;
use crate::language::op::Op;
use crate::term::{Term, Terms};

/// The most operations of a body that leaves registers enough for a second vector beside it.
const LIGHT: usize = 40;

/// About how many operations a math function has, most of which each need the one before.
const MATH_OPERATIONS: i64 = 20;

/// A processor overlaps too few chains of so many operations on floats, unless they are interleaved.
const LONG_CHAIN: i64 = 16;

/// The most machine instructions that a loop is widened to, so that they stay in the decoded cache.
const MOST_WIDENED: i64 = 1200;

/// If a body of so many `copies` of these terms would wait on a chain of floats: the registers that
/// each value should have, so that others fill the gaps.
pub(crate) fn registers_for_chains(terms: &Terms, data: &[Term], copies: i64) -> Option<i64> {
    let cost = |it| if let Some(Op::Math(_)) = terms.op(it) { MATH_OPERATIONS } else { 1 };
    let mut data = data.to_vec();
    data.sort_unstable();
    let mut chains = FxHashMap::<Term, i64>::default();
    for &term in &data {
        let before = terms[term].args.iter().filter_map(|it| chains.get(it)).max();
        let is_arithmetic = terms[term].ty.is_float() && terms.op(term).is_some();
        chains.insert(term, before.unwrap_or(&0) + if is_arithmetic { cost(term) } else { 0 });
    }
    let operations = copies * data.into_iter().map(cost).sum::<i64>();
    let is_long = chains.into_values().any(|it| it >= LONG_CHAIN);
    [4, 2].into_iter().find(|it| is_long && operations * it <= MOST_WIDENED)
}

/// What a strip's body does in its lanes.
pub(super) struct Weight {
    /// The type of each operation on data, and of each value that is stored.
    types: Vec<Type>,
    /// See [`registers_for_chains`].
    for_chains: Option<i64>,
    writes: usize,
    has_storage: bool,
    extent: Option<i64>,
}

impl Weight {
    pub fn of(terms: &mut Terms, own: &Loop) -> Weight {
        let mut values = Vec::new();
        let mut has_storage = false;
        walk(&own.body, &mut |stmt| match stmt {
            Stmt::Store(writes) => values.extend(writes.iter().map(|write| write.value)),
            Stmt::Allocate(_, size) => has_storage |= terms.as_int(*size) != Some(1),
            _ => {}
        });
        let mut data = terms.collect(values.iter().copied(), |it| it.reads || it.ty.is_float());
        data.retain(|&term| terms.uses(term, own.counter));
        let types = data.iter().chain(&values).map(|&it| terms[it].ty).filter(|ty| ty.bits() > 1);
        let types = types.collect();
        let extent = terms.extent(own.first, own.last);
        let for_chains = registers_for_chains(terms, &data, 1).filter(|_| !has_storage);
        Weight {
            types,
            for_chains,
            writes: values.len(),
            has_storage,
            extent: terms.as_int(extent),
        }
    }

    pub fn is_light(&self) -> bool {
        self.types.len() <= LIGHT && !self.has_storage
    }

    /// The lanes that fill a register with the narrowest type.
    fn filling(&self, register: i64) -> i64 {
        register / self.types.iter().map(|ty| i64::from(ty.bytes())).min().unwrap_or(1)
    }

    /// What does not fill HVX's registers with small integers is scalar code, written out for each
    /// lane. So a narrower vector is widened, and one of floats is cut.
    pub fn on_hvx(&self, asked: i64, register: i64) -> i64 {
        const SCALAR_LANES: i64 = 4;
        if self.types.iter().any(|ty| ty.is_float() || ty.bits() > 32) {
            return asked.min(SCALAR_LANES);
        }
        if self.has_storage {
            // Each lane's is on the stack.
            return asked.min(register);
        }
        let filling = self.filling(register);
        let lanes = (asked + filling - 1) / filling * filling;
        // A light body leaves its packets half empty.
        let is_even = |extent: i64| extent >= 4 * lanes && (extent - 1) % (2 * lanes) >= lanes;
        match self.extent {
            Some(..=SCALAR_LANES) => asked,
            Some(extent) if self.is_light() && lanes == filling && is_even(extent) => 2 * lanes,
            _ => lanes,
        }
    }

    /// A light body that has one register of its widest type gets two, which halves the loop's own
    /// cost and hides latency. One with long chains may get four.
    pub fn on_cpu(
        &self,
        terms: &mut Terms,
        own: &Loop,
        (asked, repeatable): (i64, bool),
        register: i64,
    ) -> i64 {
        let widest = self.types.iter().map(|ty| i64::from(ty.bytes())).max().unwrap_or(1);
        let waste = |extent: i64, lanes: i64| (lanes - extent % lanes) % lanes;
        let fits = |extent: i64, lanes: i64| match repeatable {
            true => 16 * (waste(extent, lanes) - waste(extent, asked)) <= extent,
            false => extent % lanes < asked,
        };
        let most =
            self.for_chains.unwrap_or(if self.is_light() { 2 } else { 1 }) * register / widest;
        let suits = |&lanes: &i64| {
            lanes <= most && self.extent.is_some_and(|it| it >= lanes && fits(it, lanes))
        };
        let pays = |_: &i64| {
            self.writes <= 6 && (asked * widest) % register == 0 && {
                let interior = Interior::of(own).body(terms, &own.body);
                scattered(terms, &interior, own.counter) == 0
            }
        };
        [4 * asked, 2 * asked].into_iter().find(suits).filter(pays).unwrap_or(asked)
    }
}
