//! The variants of one kernel or pipeline.

use std::sync::{Mutex, OnceLock};

use crate::sync::lock;

/// What some code assumes of each `Call` that it serves.
pub trait Facts<Call: ?Sized> {
    fn admit(&self, call: &Call) -> bool;
}

/// Pieces of code `C`, each under its facts `F`, from the oldest to the latest.
///
/// The list only grows, so calls read it without a lock, and code stays loaded while it may be
/// running. Its owner bounds it, by assuming less as it gets longer.
pub struct Variants<F, C> {
    first: Link<F, C>,
    /// Keeps threads that need the same variant from each making it.
    making: Mutex<()>,
}

type Link<F, C> = OnceLock<Box<Variant<F, C>>>;

struct Variant<F, C> {
    facts: F,
    code: C,
    next: Link<F, C>,
}

impl<F, C> Default for Variants<F, C> {
    fn default() -> Self {
        Variants { first: Link::new(), making: Mutex::new(()) }
    }
}

impl<F, C> Variants<F, C> {
    fn iter(&self) -> impl Iterator<Item = &Variant<F, C>> {
        let links = std::iter::successors(self.first.get(), |variant| variant.next.get());
        links.map(Box::as_ref)
    }

    pub fn count(&self) -> usize {
        self.iter().count()
    }

    pub fn latest_facts(&self) -> Option<&F> {
        self.iter().last().map(|variant| &variant.facts)
    }

    /// The oldest code that admits `call`.
    pub fn find<Call: ?Sized>(&self, call: &Call) -> Option<&C>
    where
        F: Facts<Call>,
    {
        self.iter().find(|variant| variant.facts.admit(call)).map(|variant| &variant.code)
    }

    /// Code that admits `call`. If there is none, `make` compiles it under what `facts` gives, which
    /// must admit the call.
    pub fn get_or_make<Call: ?Sized, E>(
        &self,
        call: &Call,
        facts: impl FnOnce() -> F,
        make: impl FnOnce(&F) -> Result<C, E>,
    ) -> Result<&C, E>
    where
        F: Facts<Call>,
    {
        if let Some(code) = self.find(call) {
            return Ok(code);
        }
        let _alone = lock(&self.making);
        if let Some(code) = self.find(call) {
            return Ok(code);
        }
        let facts = facts();
        assert!(facts.admit(call), "a variant admits the call that it is made for");
        let code = make(&facts)?;
        Ok(self.append(facts, code))
    }

    /// Adds code that no call is waiting for.
    pub fn add(&self, facts: F, code: C) {
        let _alone = lock(&self.making);
        self.append(facts, code);
    }

    /// The caller holds `making`.
    fn append(&self, facts: F, code: C) -> &C {
        let end = self.iter().last().map_or(&self.first, |latest| &latest.next);
        &end.get_or_init(|| Box::new(Variant { facts, code, next: Link::new() })).code
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    impl Facts<u32> for Range<u32> {
        fn admit(&self, call: &u32) -> bool {
            self.contains(call)
        }
    }

    #[test]
    fn threads_that_need_the_same_variant_make_it_once() {
        let variants = Variants::default();
        let made = AtomicU32::new(0);
        let serve = |call: u32| {
            let decade = call / 10 * 10;
            let make = |facts: &Range<u32>| {
                made.fetch_add(1, Relaxed);
                std::thread::yield_now();
                Ok::<_, ()>(facts.start)
            };
            assert_eq!(variants.get_or_make(&call, || decade..decade + 10, make), Ok(&decade));
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(serve)));
        });
        assert_eq!((made.into_inner(), variants.count()), (10, 10));
    }

    #[test]
    fn a_failure_adds_nothing_and_is_not_remembered() {
        let variants = Variants::default();
        assert_eq!(variants.get_or_make(&3, || 0..5, |_| Err("no room")), Err("no room"));
        assert_eq!(variants.get_or_make(&3, || 0..5, |_| Ok::<_, ()>('a')), Ok(&'a'));
        variants.add(0..9, 'b');
        assert_eq!([3, 7, 9].map(|call| variants.find(&call)), [Some(&'a'), Some(&'b'), None]);
    }
}
