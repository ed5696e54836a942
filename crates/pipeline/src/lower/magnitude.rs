//! Upper bounds on the size of index arithmetic, in terms of the sizes of what it starts from.
//!
//! The magnitude of `y * width + min(x, 2 * x) - 3` is `|y|·|width| + 2·|x| + 3`. Nothing cancels in
//! it, so it also bounds every partial result, in whatever order the arithmetic is later done.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::term::Term;

/// Longer products and larger polynomials are not followed.
const MAX_DEGREE: usize = 3;
const MAX_MONOMIALS: usize = 16;

/// The terms whose sizes are multiplied, in order. The constant of a polynomial has none.
type Factors = SmallVec<[Term; MAX_DEGREE]>;

/// A polynomial with positive coefficients.
#[derive(Clone, Default)]
pub(crate) struct Magnitude(BTreeMap<Factors, f64>);

impl Magnitude {
    pub fn constant(size: f64) -> Magnitude {
        Magnitude((size > 0.0).then_some((Factors::new(), size)).into_iter().collect())
    }

    /// The size of one term.
    pub fn of(leaf: Term) -> Magnitude {
        Magnitude([(Factors::from_slice(&[leaf]), 1.0)].into())
    }

    pub fn monomials(&self) -> impl Iterator<Item = (&[Term], f64)> {
        self.0.iter().map(|(factors, &coefficient)| (&factors[..], coefficient))
    }

    fn merged(mut self, other: &Magnitude, combine: fn(f64, f64) -> f64) -> Magnitude {
        for (factors, &coefficient) in &other.0 {
            let own = self.0.entry(factors.clone()).or_default();
            *own = combine(*own, coefficient);
        }
        self
    }

    pub fn plus(self, other: &Magnitude) -> Magnitude {
        self.merged(other, |a, b| a + b)
    }

    /// One that is at least as large as both.
    pub fn max(self, other: &Magnitude) -> Magnitude {
        self.merged(other, f64::max)
    }

    pub fn scaled(mut self, factor: f64) -> Magnitude {
        self.0.values_mut().for_each(|coefficient| *coefficient *= factor);
        self
    }

    pub fn times(&self, other: &Magnitude) -> Option<Magnitude> {
        let mut product = Magnitude::default();
        for (left, a) in self.monomials() {
            for (right, b) in other.monomials() {
                let mut factors: Factors = left.iter().chain(right).copied().collect();
                factors.sort_unstable();
                *product.0.entry(factors).or_default() += a * b;
            }
        }
        let is_short = product.0.keys().all(|factors| factors.len() <= MAX_DEGREE);
        (is_short && product.0.len() <= MAX_MONOMIALS).then_some(product)
    }

    pub fn evaluate(&self, size_of: impl Fn(Term) -> f64) -> f64 {
        let value = |(factors, coefficient): (&[Term], f64)| {
            factors.iter().fold(coefficient, |product, &leaf| product * size_of(leaf))
        };
        self.monomials().map(value).sum()
    }

    /// Whether it is at least `other`, whatever the sizes.
    pub fn covers(&self, other: &Magnitude) -> bool {
        other.0.iter().all(|(factors, theirs)| self.0.get(factors).is_some_and(|own| own >= theirs))
    }

    /// Whether it exceeds the largest of its leaves by no more than `margin`.
    pub fn stays_near_leaves(&self, margin: f64) -> bool {
        let total = |degree| {
            self.monomials().filter(|(factors, _)| factors.len() == degree).map(|(_, it)| it).sum()
        };
        let [constant, linear]: [f64; 2] = [0, 1].map(total);
        constant <= margin && linear <= 1.0 && self.0.keys().all(|factors| factors.len() <= 1)
    }
}
