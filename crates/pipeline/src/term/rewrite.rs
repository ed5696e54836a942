//! Replacing parts of terms.

use rustc_hash::FxHashMap;

use super::{Args, Kind, Linear, Term, Terms};

impl Terms {
    /// A term like this one with other operands.
    pub fn with_args(&mut self, term: Term, args: &[Term]) -> Term {
        let data = &self[term];
        if data.args[..] == *args {
            return term;
        }
        match data.kind.clone() {
            Kind::Op(op) => self.make(op, data.ty, args),
            Kind::Sum(numbers) => {
                let start = Linear::default().offset(numbers[args.len()]);
                let add = |sum: Linear, (&arg, by): (&Term, i64)| sum.plus(by, &self.linear(arg));
                self.sum(&args.iter().zip(numbers).fold(start, add))
            }
            kind => self.intern(kind, data.ty, args, None),
        }
    }

    /// Rebuilds the parts of `term` for which `enter` holds, operands first, passing each through
    /// `replace`. `done` holds the results so far, and may be shared between calls.
    pub fn rewrite(
        &mut self,
        term: Term,
        done: &mut FxHashMap<Term, Term>,
        enter: &impl Fn(&super::TermData) -> bool,
        replace: &mut impl FnMut(&mut Terms, Term) -> Term,
    ) -> Term {
        if !enter(&self[term]) {
            return term;
        }
        if let Some(&result) = done.get(&term) {
            return result;
        }
        let args = self[term].args.clone();
        let args: Args =
            args.into_iter().map(|arg| self.rewrite(arg, done, enter, replace)).collect();
        let rebuilt = self.with_args(term, &args);
        let result = replace(self, rebuilt);
        done.insert(term, result);
        result
    }

    pub fn substitute(&mut self, term: Term, variable: Term, value: Term) -> Term {
        Substitution::of(self, [(variable, value)]).apply(self, term)
    }
}

/// Replaces several variables at once.
#[derive(Default)]
pub(crate) struct Substitution {
    done: FxHashMap<Term, Term>,
    variables: u128,
}

impl Substitution {
    pub fn of(terms: &Terms, pairs: impl IntoIterator<Item = (Term, Term)>) -> Substitution {
        let mut substitution = Substitution::default();
        pairs.into_iter().for_each(|(variable, value)| substitution.set(terms, variable, value));
        substitution
    }

    fn set(&mut self, terms: &Terms, variable: Term, value: Term) {
        self.variables |= terms[variable].variables;
        self.done.insert(variable, value);
    }

    pub fn apply(&mut self, terms: &mut Terms, term: Term) -> Term {
        let variables = self.variables;
        terms.rewrite(
            term,
            &mut self.done,
            &|data| data.variables & variables != 0,
            &mut |_, term| term,
        )
    }

    /// Carries the substitution into an inner loop. Its counter is replaced by a new one if what
    /// is known of its limits changes.
    pub fn enter_loop(&mut self, terms: &mut Terms, counter: Term) -> Term {
        if let Some(&known) = self.done.get(&counter) {
            return known;
        }
        let Some(old) = terms.limits(counter) else { return counter };
        let limits = old.map(|end| self.apply(terms, end));
        let new = if limits == old { counter } else { terms.counter(limits.first, limits.last) };
        terms.named_after(new, counter);
        self.set(terms, counter, new);
        new
    }
}
