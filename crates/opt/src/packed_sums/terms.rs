//! Takes a sum apart, and groups the terms that do the same to consecutive elements.

use manylane_ir::BinaryOp::*;
use manylane_ir::{EntitySet, Op, SecondaryMap, UnaryOp, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::elements::{Element, Located, Number, Place, Reader};

/// With no more terms than this, products of bytes add up to less than 2³¹.
const MAX_TERMS: usize = 4096;

/// A number that is added or subtracted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Addend {
    pub number: Number,
    pub negated: bool,
}

/// An element, perhaps moved by a number such as the zero point of quantized data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Factor {
    pub element: Element,
    pub bias: Option<Addend>,
}

/// What a term does with its elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Formula {
    Plain(Element),
    Distance([Element; 2]),
    SquaredDistance([Element; 2]),
    Product([Factor; 2]),
}

impl Formula {
    pub fn elements(&self) -> SmallVec<[&Element; 2]> {
        match self {
            Formula::Plain(only) => [only].into_iter().collect(),
            Formula::Distance(both) | Formula::SquaredDistance(both) => both.iter().collect(),
            Formula::Product(both) => both.iter().map(|factor| &factor.element).collect(),
        }
    }

    pub fn element_bytes(&self) -> u32 {
        self.elements()[0].bytes
    }
}

/// The places of all the fields of a term's elements, in order.
pub type Places = SmallVec<[Place; 2]>;

/// Terms with one formula and one sign, each of which reads the elements after those of the last.
pub struct Series {
    pub formula: Formula,
    pub terms: Vec<(Addend, Places)>,
}

/// A sum, taken apart.
pub struct Sum {
    pub root: Value,
    pub series: Vec<Series>,
    pub others: Vec<Addend>,
}

impl Reader<'_> {
    /// Adds to `opened` the partial sums that it looks into.
    pub fn addends(
        &mut self,
        root: Value,
        uses: &SecondaryMap<Value, u32>,
        opened: &mut EntitySet<Value>,
    ) -> Vec<Addend> {
        let function = self.function;
        self.sum_bits = function.ty(root).bits();
        let mut addends = Vec::new();
        let number = Number { value: root, lane: 0, signed: None };
        let mut pending = vec![Addend { number, negated: false }];
        // Vectors may share their partial sums, so the work needs a bound of its own.
        let mut steps_left = 2 * MAX_TERMS;
        while let Some(Addend { number, negated }) = pending.pop() {
            let inst = &function[number.value];
            let is_own = number.value == root || inst.ty.is_vector() || uses[number.value] == 1;
            // A 32-bit sum that is then extended is a root itself.
            let is_inner = number.signed.is_none() || inst.ty.bits() < 32;
            let has_room = steps_left > 0 && addends.len() + pending.len() < MAX_TERMS;
            match inst.op {
                Op::Binary(op @ (Add | Sub))
                    if is_own && is_inner && has_room && self.is_exact(number) =>
                {
                    let [x, y] = self.operands(number, op).expect("it is that operation");
                    pending.push(Addend { number: y, negated: negated != (op == Sub) });
                    pending.push(Addend { number: x, negated });
                }
                Op::Reduce(Add) if is_own && has_room && number.signed.is_none() => {
                    let vector = inst.args[0];
                    pending.extend((0..function.ty(vector).lanes).map(|lane| Addend {
                        number: self.resolve(Number { value: vector, lane, signed: None }),
                        negated,
                    }));
                }
                _ => {
                    addends.push(Addend { number, negated });
                    continue;
                }
            }
            steps_left -= 1;
            opened.insert(number.value);
        }
        addends
    }

    pub fn group(&mut self, root: Value, addends: Vec<Addend>) -> Sum {
        let mut others = Vec::new();
        let mut numbers = FxHashMap::default();
        let mut alike = Vec::<Series>::new();
        for addend in addends {
            let Some((formula, places)) = self.term(addend.number) else {
                others.push(addend);
                continue;
            };
            // Within a series, the distances between the places of a term stay the same.
            let gap = |place: &Place| place.position.wrapping_sub(places[0].position);
            let gaps: SmallVec<[i64; 2]> = places.iter().map(gap).collect();
            let key = (formula.clone(), addend.negated, gaps);
            let number = *numbers.entry(key).or_insert_with(|| {
                alike.push(Series { formula, terms: Vec::new() });
                alike.len() - 1
            });
            alike[number].terms.push((addend, places));
        }
        let mut series = Vec::new();
        for Series { formula, mut terms } in alike {
            let position = |(_, places): &(Addend, Places)| i128::from(places[0].position);
            terms.sort_by_key(position);
            let step = i128::from(formula.element_bytes());
            let runs = terms.chunk_by(|a, b| position(a) + step == position(b));
            series.extend(runs.map(|run| Series { formula: formula.clone(), terms: run.to_vec() }));
        }
        Sum { root, series, others }
    }

    fn term(&mut self, number: Number) -> Option<(Formula, Places)> {
        if let Some(both) = self.distance(number) {
            return self.byte_pair(both, Formula::Distance);
        }
        let Some([x, y]) = self.operands(number, Mul) else {
            let Located { element, places } = self.element(number)?;
            return (element.bytes == 1).then_some((Formula::Plain(element), places));
        };
        let square = (x == y).then(|| {
            let difference = || self.operands(x, Sub).filter(|_| self.is_exact(x));
            self.byte_pair(self.distance(x).or_else(difference)?, Formula::SquaredDistance)
        });
        square.flatten().or_else(|| self.product([x, y])).filter(|_| self.is_exact(number))
    }

    /// The two numbers that this is the distance between, provided that they are bytes.
    fn distance(&self, number: Number) -> Option<[Number; 2]> {
        let inst = &self.function[number.value];
        let read = |value, signed| Number { value, lane: number.lane, signed: Some(signed) };
        let is_wide = self.bits(number) > 8;
        match inst.op {
            Op::Binary(op @ (SabsDiff | UabsDiff)) if is_wide || number.signed == Some(false) => {
                self.operands(read(number.value, op == SabsDiff), op)
            }
            Op::Unary(UnaryOp::Abs) if is_wide => {
                let difference = self.resolve(read(inst.args[0], true));
                let is_signed = difference.signed == Some(true) && self.bits(difference) > 8;
                self.operands(difference, Sub).filter(|_| is_signed)
            }
            _ => None,
        }
    }

    fn byte_pair(
        &mut self,
        [x, y]: [Number; 2],
        formula: fn([Element; 2]) -> Formula,
    ) -> Option<(Formula, Places)> {
        let x = self.element(x)?;
        let y = self.element(y)?;
        let fits =
            [x.element.bytes, y.element.bytes] == [1; 2] && x.element.signed == y.element.signed;
        fits.then(|| {
            (formula([x.element, y.element]), x.places.into_iter().chain(y.places).collect())
        })
    }

    fn product(&mut self, [x, y]: [Number; 2]) -> Option<(Formula, Places)> {
        let (x, mut places) = self.factor(x)?;
        let (y, more) = self.factor(y)?;
        places.extend(more);
        let fits = match [x.element.bytes, y.element.bytes] {
            [1, 1] => true,
            // Two products of shorts can overflow 32 bits.
            [2, 2] => self.sum_bits <= 32,
            _ => false,
        };
        fits.then_some((Formula::Product([x, y]), places))
    }

    fn factor(&mut self, number: Number) -> Option<(Factor, Places)> {
        for op in [Add, Sub] {
            if let Some([x, y]) = self.operands(number, op)
                && let Some(Located { element, places }) = self.element(x)
                && self.is_exact(number)
            {
                let bias = Some(Addend { number: y, negated: op == Sub });
                return Some((Factor { element, bias }, places));
            }
        }
        let Located { element, places } = self.element(number)?;
        Some((Factor { element, bias: None }, places))
    }
}
