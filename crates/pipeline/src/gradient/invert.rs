//! Finds the points of a definition that touch a given element.
//!
//! | Coordinate | The points that reach `p` |
//! |---|---|
//! | `x + r` | `x = p - r`, for each `r` |
//! | `2*x` | `x = p / 2`, if `p` is even |
//! | `4*x + r` | `x = p/4 - j` and `r = p%4 + 4*j`, for as few `j` as cover the range of `r` |
//! | `x / 4` | `x = 4*p + j`, for `j` from 0 to 3 |

use crate::term::{Linear, Span, Substitution, Term, Terms};

/// A variable, and the values that it takes.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub variable: Term,
    pub span: Span,
    /// It is a dimension of the function, which is likely to be longer than a reduction.
    pub is_pure: bool,
    /// It is the one along which the definition is likely to read adjacent elements.
    pub is_row: bool,
}

impl Sweep {
    pub fn reduction(variable: Term, span: Span) -> Sweep {
        Sweep { variable, span, is_pure: false, is_row: false }
    }

    /// A new variable that goes from 0 to `count - 1`.
    pub fn counting(terms: &mut Terms, count: Term) -> Sweep {
        let first = terms.int(0);
        let span = terms.span(first, count);
        Sweep::reduction(terms.counter(span.first, span.last), span)
    }

    /// How many values it takes, if that is a constant.
    pub fn length(&self, terms: &Terms) -> Option<i64> {
        let difference = terms.difference(self.span.last, self.span.first);
        difference.parts.is_empty().then_some(difference.constant + 1)
    }
}

/// The points at which some coordinates of a site are those of a target.
#[derive(Clone)]
pub(super) struct Inverse {
    /// What remains to be looped over.
    pub free: Vec<Sweep>,
    /// The other variables, in terms of these and of the target.
    solved: Vec<(Sweep, Term)>,
    /// Each must be zero.
    remainders: Vec<Term>,
    /// The dimensions that have not been inverted.
    pub rest: Vec<usize>,
}

impl Inverse {
    pub fn new(terms: &mut Terms, sweeps: &[Sweep], site: &[Term], target: &[Term]) -> Inverse {
        let mut inverse = Inverse {
            free: sweeps.to_vec(),
            solved: Vec::new(),
            remainders: Vec::new(),
            rest: Vec::new(),
        };
        for (dimension, (&coordinate, &target)) in site.iter().zip(target).enumerate() {
            let coordinate = inverse.exact(terms).apply(terms, coordinate);
            if !inverse.solve(terms, coordinate, target) {
                inverse.rest.push(dimension);
            }
        }
        for sweep in inverse.free.clone() {
            if sweep.length(terms) == Some(1) {
                inverse.bind(terms, sweep, sweep.span.first);
            }
        }
        inverse
    }

    /// Replaces the variables that were solved for.
    pub fn exact(&self, terms: &Terms) -> Substitution {
        Substitution::of(terms, self.solved.iter().map(|&(sweep, value)| (sweep.variable, value)))
    }

    /// Like `exact`, but gives a point of the definition even where the solution is none, so that
    /// what is read there exists.
    pub fn clamped(&self, terms: &mut Terms) -> Substitution {
        let clamp =
            |&(sweep, value): &(Sweep, Term)| (sweep.variable, terms.clamp(value, sweep.span));
        let pairs: Vec<_> = self.solved.iter().map(clamp).collect();
        Substitution::of(terms, pairs)
    }

    /// Whether the solution is within the variables' ranges.
    pub fn is_inside(&self, terms: &mut Terms) -> Term {
        let tests: Vec<Term> =
            self.solved.iter().map(|&(sweep, value)| terms.is_within(value, sweep.span)).collect();
        terms.all(tests)
    }

    /// Whether the solution is in whole numbers.
    pub fn is_whole(&self, terms: &mut Terms) -> Term {
        let zero = terms.int(0);
        let tests: Vec<Term> = self.remainders.iter().map(|&it| terms.eq(it, zero)).collect();
        terms.all(tests)
    }

    pub fn uses_free(&self, terms: &Terms, term: Term) -> bool {
        self.free.iter().any(|it| terms.uses(term, it.variable))
    }

    fn bind(&mut self, terms: &mut Terms, sweep: Sweep, value: Term) {
        self.free.retain(|it| it.variable != sweep.variable);
        for known in self.solved.iter_mut().map(|it| &mut it.1).chain(&mut self.remainders) {
            *known = terms.substitute(*known, sweep.variable, value);
        }
        self.solved.push((sweep, value));
    }

    /// Takes away one free variable, if it can.
    fn solve(&mut self, terms: &mut Terms, coordinate: Term, target: Term) -> bool {
        if terms[coordinate].reads {
            return false;
        }
        let sum = terms.linear(coordinate);
        let moving: Vec<(Term, i64)> =
            sum.parts.iter().copied().filter(|part| self.uses_free(terms, part.0)).collect();
        // What the part for `atom` must come to.
        let wanted = |terms: &Terms, atom| terms.linear(target).plus(-1, &sum.without(atom));
        if let [(atom, sign @ (1 | -1))] = moving[..]
            && let Some((dividend, divisor)) = terms.as_quotient(atom)
        {
            let count = terms.int(divisor);
            let phase = Sweep::counting(terms, count);
            let first = wanted(terms, atom).times(sign * divisor);
            let target = terms.sum(&first.plus(1, &terms.linear(phase.variable)));
            let is_solved = self.solve(terms, dividend, target);
            self.free.extend(is_solved.then_some(phase));
            return is_solved;
        }
        let plain = |&(atom, multiple): &(Term, i64)| {
            self.free.iter().find(|it| it.variable == atom).map(|&sweep| (sweep, multiple))
        };
        let Some(mut parts) = moving.iter().map(plain).collect::<Option<Vec<_>>>() else {
            return false;
        };
        // The others are looped over for each element, so the one that reaches furthest is solved
        // for.
        parts.reverse();
        parts.sort_by_key(|&(sweep, multiple)| {
            let reach =
                sweep.length(terms).map_or(i64::MAX, |it| it.saturating_mul(multiple.abs()));
            (reach, sweep.is_pure, multiple.abs())
        });
        let Some((sweep, multiple)) = parts.pop() else { return false };
        let wanted = wanted(terms, sweep.variable);
        match parts.iter().rfind(|it| it.1 == 1).filter(|_| multiple > 1) {
            Some(&(within, _)) => self.solve_blocks(terms, sweep, multiple, within, wanted),
            None => {
                let dividend = terms.sum(&wanted.times(multiple.signum()));
                let divisor = terms.int(multiple.abs());
                self.remainders.push(terms.rem(dividend, divisor));
                let value = terms.div(dividend, divisor);
                self.bind(terms, sweep, value);
            }
        }
        true
    }

    /// Solves `size * block = wanted`, where `within` is subtracted in `wanted`.
    fn solve_blocks(
        &mut self,
        terms: &mut Terms,
        block: Sweep,
        size: i64,
        within: Sweep,
        wanted: Linear,
    ) {
        let offset = wanted.without(within.variable).plus(-1, &terms.linear(within.span.first));
        let offset = terms.sum(&offset);
        let length = terms.length(within.span);
        let rounded_up = terms.offset(length, size - 1);
        let count = terms.div_by(rounded_up, size);
        let back = Sweep::counting(terms, count);
        self.free.push(back);

        let last = terms.div_by(offset, size);
        let value = terms.sub(last, back.variable);
        self.bind(terms, block, value);
        let divisor = terms.int(size);
        let phase = terms.rem(offset, divisor);
        let start = terms.linear(within.span.first).plus(1, &terms.linear(phase));
        let value = terms.sum(&start.plus(size, &terms.linear(back.variable)));
        self.bind(terms, within, value);
    }
}
