//! How many lanes a strip gets. That changes no result, so a schedule's number is only the least.

use super::interior::Interior;
use super::near::scattered;
use super::tree::{Loop, Mapper, Stmt, walk};
use crate::Type;
use crate::term::Terms;

/// The most operations of a body that leaves registers enough for a second vector beside it.
const LIGHT: usize = 40;

/// What a strip's body does in its lanes.
pub(super) struct Weight {
    /// The type of each operation on data, and of each value that is stored.
    types: Vec<Type>,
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
        Weight { types, writes: values.len(), has_storage, extent: terms.as_int(extent) }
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
    /// cost and hides latency.
    pub fn on_cpu(
        &self,
        terms: &mut Terms,
        own: &Loop,
        (asked, repeatable): (i64, bool),
        register: i64,
    ) -> i64 {
        let widest = self.types.iter().map(|ty| i64::from(ty.bytes())).max().unwrap_or(1);
        let waste = |extent: i64, lanes: i64| (lanes - extent % lanes) % lanes;
        let fits = |extent: i64| match repeatable {
            true => 16 * (waste(extent, 2 * asked) - waste(extent, asked)) <= extent,
            false => extent % (2 * asked) < asked,
        };
        let doubles = self.is_light()
            && self.writes <= 6
            && asked * widest == register
            && self.extent.is_some_and(|it| it >= 2 * asked && fits(it))
            && {
                let interior = Interior::of(own).body(terms, &own.body);
                scattered(terms, &interior, own.counter) == 0
            };
        if doubles { 2 * asked } else { asked }
    }
}
