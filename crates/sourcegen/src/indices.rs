//! Coordinates and indices that are in range, because of a test, a rule for edges or their bounds.

use crate::draft::reducible;
use crate::grid::EXTENTS;
use crate::types::Type;
use crate::writer::{Writer, expand};

/// An `int` that is known to lie in `low..=high`.
#[derive(Clone)]
pub(crate) struct Bounded {
    pub text: String,
    pub low: i64,
    pub high: i64,
}

impl Bounded {
    pub fn new(text: &str, low: i64, high: i64) -> Bounded {
        Bounded { text: text.into(), low, high }
    }

    pub fn below(text: &str, end: usize) -> Bounded {
        Bounded::new(text, 0, end as i64 - 1)
    }

    pub fn constant(value: i64) -> Bounded {
        Bounded::new(&value.to_string(), value, value)
    }
}

/// A place along an axis, in the domain or a little outside it.
#[derive(Clone)]
pub(crate) struct Position {
    /// In the type of the kernel's ids, where it may have wrapped.
    pub plain: String,
    /// As an `int`.
    pub signed: String,
    pub may_be_negative: bool,
}

impl Position {
    pub fn at(text: &str, may_be_negative: bool) -> Position {
        Position { plain: text.into(), signed: text.into(), may_be_negative }
    }

    pub fn moved(&self, by: &Bounded) -> Position {
        Position {
            plain: format!("({} + {})", self.plain, by.text),
            signed: format!("({} + {})", self.signed, by.text),
            may_be_negative: self.may_be_negative || by.low < 0,
        }
    }
}

/// Ways to bring any position `$p` into `0..$n`: clamps, mirrors and wraps.
const EDGE_RULES: [&str; 12] = [
    "clamp($p, 0, $n - 1)",
    "clamp($p, 0, $n - 1)",
    "clamp($p, 0, $n - 1)",
    "max(0, min($p, $n - 1))",
    "min(max($p, 0), $n - 1)",
    "($p >= $n ? $n - 1 : $p > 0 ? $p : 0)",
    "min((int)abs($p), $n - 1)",
    "max($n - 1 - (int)abs($n - 1 - (int)abs($p)), 0)",
    "clamp($p < 0 ? ~$p : $p < $n ? $p : 2 * $n + ~$p, 0, $n - 1)",
    "(($p + 64 * $n) % $n)",
    "($p & ($n - 1))",
    "((uint)$p < $n ? $p : 0)",
];

/// The same for a position that is not negative, with changes of scale.
const UPPER_EDGE_RULES: [&str; 8] = [
    "min($p, $n - 1)",
    "min($p, $n - 1)",
    "($p < $n ? $p : $n - 1)",
    "($p % $n)",
    "min($p >> 1, $n - 1)",
    "min(2 * $p + 1, $n - 1)",
    "min($p * 2 / 3, $n - 1)",
    "min((int)($p * 0.7f), $n - 1)",
];

/// Other coordinates, from one that is in range.
const NEIGHBOURS: [&str; 8] = [
    "($n - 1 - $p)",
    "($p / 2)",
    "($p & ~3)",
    "max((int)$p - 1, 0)",
    "min((int)$p + 1, $n - 1)",
    "($p == 0 ? $n - 1 : $p - 1)",
    "($p + 1 == $n ? 0 : $p + 1)",
    "($p - ($p > 0))",
];

impl Writer {
    /// A distance of at most `reach` either way.
    pub fn offset(&mut self, reach: i64) -> Bounded {
        let numbers = self.scope.numbers.clone();
        let near = numbers.into_iter().filter(|one| -reach <= one.low && one.high <= reach);
        match self.recent(near) {
            Some(number) if number.low < 0 || self.one_in(3) => number,
            _ => Bounded::constant(self.rng.i64(-reach..=reach)),
        }
    }

    /// The current position along `axis`, or one near it.
    fn nearby(&mut self, axis: usize) -> Position {
        let position = self.scope.position[axis].clone();
        let by = match self.rng.u8(..16) {
            0..8 => return position,
            8 => self.offset(17),
            _ => self.offset(2),
        };
        position.moved(&by)
    }

    /// A coordinate in the domain.
    pub fn coordinate(&mut self, axis: usize) -> String {
        let inside = self.scope.inside[axis].clone();
        let here = self.scope.position[axis].plain.clone();
        let (rule, position) = match self.recent(inside.clone()) {
            Some(_) if inside.contains(&here) && self.one_in(2) => return here,
            Some(known) if self.one_in(4) => return known,
            Some(known) if self.one_in(4) => (self.pick(&NEIGHBOURS), known),
            _ => {
                let mut position = self.nearby(axis);
                if self.one_in(16) {
                    position = position.moved(&Bounded::below(&self.data_below(4), 4));
                }
                let is_one_sided = !position.may_be_negative && self.one_in(2);
                (
                    self.pick(if is_one_sided { &UPPER_EDGE_RULES } else { &EDGE_RULES }),
                    position.signed,
                )
            }
        };
        let text =
            expand(rule, |letter| if letter == 'p' { &position } else { EXTENTS[axis] }.into());
        reducible(&text, "0")
    }

    pub fn point(&mut self) -> Vec<String> {
        self.grid.axes().map(|axis| self.coordinate(axis)).collect()
    }

    /// A test that `position` is in the domain, which the scope then takes to have passed.
    pub fn assume_inside(&mut self, axis: usize, position: Position) -> String {
        let Position { plain, signed, may_be_negative } = &position;
        let extent = EXTENTS[axis];
        let test = match self.rng.u8(..4) {
            _ if !may_be_negative || plain != signed => format!("{plain} < {extent}"),
            0 => format!("(uint){plain} < {extent}"),
            1 => format!("!({plain} < 0 || {plain} > {extent} - 1)"),
            _ => format!("{plain} >= 0 && {plain} < {extent}"),
        };
        self.scope.inside[axis].push(plain.clone());
        self.scope.position[axis] = position;
        test
    }

    /// The same for a nearby point, along one axis or all.
    pub fn assume_nearby_inside(&mut self) -> String {
        // More often an outer axis, whose test comes out alike along a row.
        let only = self.rng.usize(self.grid.axes()).max(self.rng.usize(self.grid.axes()));
        let axes = if self.one_in(3) { self.grid.axes() } else { only..only + 1 };
        let tests = axes.map(|axis| {
            let position = self.nearby(axis);
            self.assume_inside(axis, position)
        });
        tests.collect::<Vec<_>>().join(" && ")
    }

    /// The same for the work-item's own point, unless that is known already.
    pub fn assume_own_inside(&mut self) -> Option<String> {
        let mut tests = Vec::new();
        for axis in self.grid.axes() {
            let own = self.grid.own(axis);
            if !self.scope.inside[axis].contains(&own.plain) {
                tests.push(self.assume_inside(axis, own));
            }
        }
        (!tests.is_empty()).then(|| tests.join(" && "))
    }

    /// An `int` of any value that comes from memory or a variable.
    fn data_index(&mut self) -> String {
        // Loads have indices in turn, so this must mostly not be a load.
        match self.recent(self.scope.variables.clone()) {
            Some(variable) if !self.one_in(3) => self.convert(variable, Type::INT),
            _ => self.leaf(Type::INT),
        }
    }

    /// An index below `len`.
    pub fn below(&mut self, len: usize) -> String {
        let last = len as i64 - 1;
        let numbers = self.scope.numbers.clone();
        let fitting = numbers.iter().filter(|one| one.high - one.low <= last);
        let text = match (self.recent(fitting), self.rng.u8(..10)) {
            _ if len == 1 => return "0".into(),
            (Some(Bounded { text, low: 0, .. }), 0..4) => text.clone(),
            (Some(Bounded { text, low, .. }), 0..5) => format!("({text} + {})", -low),
            (Some(Bounded { text, high, .. }), 5) => format!("({high} - {text})"),
            (_, 0..3 | 6) => self.rng.usize(..len).to_string(),
            (_, ..8) => {
                let Bounded { text, low, .. } = self.pick(&numbers);
                let step = self.pick(&["+ 1", "^ 1", "^ 4", "* 2", "* 5", "/ 2", "+ radius"]);
                let moved = format!("(({text} + {}) {step})", -low);
                if self.one_in(2) {
                    format!("({moved} % {len})")
                } else {
                    format!("min({moved}, {last})")
                }
            }
            _ => return self.data_below(len),
        };
        reducible(&text, "0")
    }

    /// An index below `len` that depends on data.
    pub fn data_below(&mut self, len: usize) -> String {
        let value = self.data_index();
        let text = match self.rng.u8(..4) {
            0..3 if len >= 256 => format!("(uchar){value}"),
            0..3 if len.is_power_of_two() => format!("({value} & {})", len - 1),
            0 | 1 => format!("(int)((uint){value} % {len})"),
            _ => format!("clamp({value}, 0, {})", len - 1),
        };
        reducible(&text, "0")
    }
}
