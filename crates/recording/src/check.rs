//! Judges the results of a launch against those that were recorded.
//!
//! A kernel with neither floats nor atomics must give the same bytes. Floats may round differently,
//! and so may integers that were made from them. Atomics may put the same values in another order.

use half::f16;
use serde::{Deserialize, Serialize};

use crate::{Element, KernelSummary, Launch, Store};

/// A 32-bit word of unknown type is taken for an integer below this, where floats are denormal.
const LARGEST_SMALL_INTEGER: u32 = 1 << 23;
/// A 64-bit word may be a fixed-point number below this. Pairs of floats look larger.
const LARGEST_FIXED_POINT: u64 = 1 << 55;
/// A few units in the last place of a `half`.
const HALF_TOLERANCE: f64 = 4e-3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    /// How far a number may be off, as a share of its own size plus that of a typical result.
    pub relative: f64,
    /// The share of a memory's results that may be further off, as when a threshold tips.
    pub outliers: f64,
}

/// From best to worst.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Verdict {
    Same,
    Close,
    Reordered,
    /// The recording has no results.
    Unchecked,
    /// `share` of the results in some memory are wrong.
    Differs {
        share: f64,
        detail: String,
    },
}

impl Verdict {
    pub fn or_worse(self, other: Verdict) -> Verdict {
        if other > self { other } else { self }
    }
}

/// A way to read bytes as numbers.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Exact {
        bytes: usize,
    },
    /// Integers that may be off by one.
    Rounded {
        bytes: usize,
    },
    FixedPoint,
    Half,
    Float,
    Double,
    /// Floats among small integers, as in an array of structs.
    Words,
}

enum Number {
    Integer(i64),
    Real(f64),
}

impl Reading {
    fn bytes(self) -> usize {
        match self {
            Reading::Exact { bytes } | Reading::Rounded { bytes } => bytes,
            Reading::Half => 2,
            Reading::Float | Reading::Words => 4,
            Reading::FixedPoint | Reading::Double => 8,
        }
    }

    fn number(self, bytes: &[u8]) -> Number {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let unused = 64 - 8 * bytes.len();
        let signed = ((bits << unused) as i64) >> unused;
        match self {
            Reading::Half => Number::Real(f16::from_bits(bits as u16).into()),
            Reading::Double => Number::Real(f64::from_bits(bits)),
            Reading::FixedPoint if signed.unsigned_abs() < LARGEST_FIXED_POINT => {
                Number::Real(signed as f64)
            }
            Reading::Words if bits != 0 && signed.unsigned_abs() < LARGEST_SMALL_INTEGER.into() => {
                Number::Integer(signed)
            }
            Reading::Float | Reading::Words => Number::Real(f32::from_bits(bits as u32).into()),
            _ => Number::Integer(signed),
        }
    }

    /// Whether two different elements are near enough. `typical` is the size of most results.
    fn is_close(self, got: &[u8], recorded: &[u8], relative: f64, typical: f64) -> bool {
        let relative = if self == Reading::Half { relative.max(HALF_TOLERANCE) } else { relative };
        match (self.number(got), self.number(recorded)) {
            _ if matches!(self, Reading::Exact { .. }) => false,
            (Number::Real(a), Number::Real(b)) if a.is_finite() && b.is_finite() => {
                (a - b).abs() <= relative * (b.abs() + typical).max(f32::MIN_POSITIVE.into())
            }
            (Number::Real(a), Number::Real(b)) => a.is_nan() && b.is_nan(),
            // An unsigned integer may cross the point where a signed one wraps.
            (Number::Integer(a), Number::Integer(b)) => {
                let unit = 1i64 << (64 - 8 * got.len());
                a.wrapping_sub(b).wrapping_mul(unit).unsigned_abs() == unit as u64
            }
            (Number::Integer(a), Number::Real(zero)) | (Number::Real(zero), Number::Integer(a)) => {
                zero == 0.0 && a.unsigned_abs() == 1
            }
        }
    }

    fn show(self, bytes: &[u8]) -> String {
        match self.number(bytes) {
            Number::Integer(integer) => integer.to_string(),
            Number::Real(real) if self.bytes() < 8 => format!("{:?}", real as f32),
            Number::Real(real) => format!("{real:?}"),
        }
    }
}

/// The ways in which a kernel may have meant a memory. A declared integer type does not settle
/// that, since programs pass floats as `char*`, and as `int*` to update them atomically.
fn readings(element: Option<Element>, summary: &KernelSummary) -> Vec<Reading> {
    let integer_bytes = match element {
        Some(Element::Integer { bytes: bytes @ (1 | 2 | 4 | 8) }) => Some(bytes.into()),
        _ => None,
    };
    match element {
        _ if !summary.uses_floats => vec![Reading::Exact { bytes: integer_bytes.unwrap_or(4) }],
        Some(Element::Half) => vec![Reading::Half],
        Some(Element::Float) => vec![Reading::Float],
        Some(Element::Double) => vec![Reading::Double],
        _ => {
            let mut readings = vec![Reading::Words];
            readings.extend(integer_bytes.map(|bytes| Reading::Rounded { bytes }));
            readings.extend(matches!(integer_bytes, None | Some(8)).then_some(Reading::FixedPoint));
            readings.extend(summary.uses_doubles.then_some(Reading::Double));
            readings.extend(summary.uses_halves.then_some(Reading::Half));
            readings
        }
    }
}

/// One memory's bytes.
#[derive(Clone, Copy)]
struct Contents<'a> {
    before: &'a [u8],
    recorded: &'a [u8],
    got: &'a [u8],
}

struct Distance {
    reading: Reading,
    /// The elements that either run changed, and those of them that are not close.
    results: usize,
    wrong: usize,
    first_wrong_byte: usize,
}

impl Distance {
    fn share(&self) -> f64 {
        self.wrong as f64 / self.results.max(1) as f64
    }
}

impl Contents<'_> {
    fn distance(self, reading: Reading, relative: f64) -> Distance {
        let size = reading.bytes();
        let recorded = || self.before.chunks(size).zip(self.recorded.chunks(size));
        let changed = recorded().filter(|(before, recorded)| before != recorded);
        // The median, since a mean would follow one huge marker value.
        let mut sizes: Vec<f64> = changed
            .filter_map(|(_, recorded)| match reading.number(recorded) {
                Number::Real(real) if real.is_normal() => Some(real.abs()),
                _ => None,
            })
            .collect();
        let middle = sizes.len() / 2;
        let typical = if sizes.is_empty() {
            0.0
        } else {
            *sizes.select_nth_unstable_by(middle, f64::total_cmp).1
        };

        let mut distance = Distance { reading, results: 0, wrong: 0, first_wrong_byte: 0 };
        for (index, ((before, recorded), got)) in recorded().zip(self.got.chunks(size)).enumerate()
        {
            distance.results += usize::from(recorded != before || got != before);
            if got != recorded && !reading.is_close(got, recorded, relative, typical) {
                if distance.wrong == 0 {
                    distance.first_wrong_byte = index * size;
                }
                distance.wrong += 1;
            }
        }
        distance
    }

    fn least_distance(self, readings: &[Reading], relative: f64) -> Distance {
        let distances = readings.iter().map(|&reading| self.distance(reading, relative));
        distances.min_by(|a, b| a.share().total_cmp(&b.share())).expect("there is a reading")
    }

    fn verdict(self, readings: &[Reading], summary: &KernelSummary, allowed: Tolerance) -> Verdict {
        let outliers = if summary.uses_floats { allowed.outliers } else { 0.0 };
        let distance = self.least_distance(readings, allowed.relative);
        if distance.share() <= outliers {
            return Verdict::Close;
        }
        // Sorted floats lie so close together that a tolerance would pass nearly anything.
        let size = readings[0].bytes();
        if summary.uses_atomics && sorted(self.got, size) == sorted(self.recorded, size) {
            return Verdict::Reordered;
        }
        let Distance { reading, results, wrong, first_wrong_byte: at } = distance;
        let [got, recorded] = [self.got, self.recorded]
            .map(|bytes| reading.show(&bytes[at..bytes.len().min(at + reading.bytes())]));
        let detail = format!("{wrong} of {results} results; at byte {at}, {got} for {recorded}");
        Verdict::Differs { share: distance.share(), detail }
    }
}

fn sorted(bytes: &[u8], size: usize) -> Vec<&[u8]> {
    let mut elements: Vec<&[u8]> = bytes.chunks(size).collect();
    elements.sort_unstable();
    elements
}

impl Launch {
    /// `results` has the bytes of each memory after the launch.
    pub fn check(&self, results: &[Vec<u8>], store: &Store, allowed: Tolerance) -> Verdict {
        let anything = KernelSummary {
            params: Vec::new(),
            uses_floats: true,
            uses_halves: true,
            uses_doubles: true,
            uses_atomics: true,
        };
        let summary = self.summary.as_ref().unwrap_or(&anything);
        let mut worst = Verdict::Same;
        for (index, (memory, got)) in self.memories.iter().zip(results).enumerate() {
            let Some(after) = &memory.after else { return Verdict::Unchecked };
            let recorded = store.bytes(after);
            if *got == recorded {
                continue;
            }
            let before = store.bytes(&memory.before);
            let contents = Contents { before: &before, recorded: &recorded, got };
            let mut verdict =
                contents.verdict(&readings(memory.element, summary), summary, allowed);
            if let Verdict::Differs { detail, .. } = &mut verdict {
                let arg = self.args.iter().position(|arg| self.memory_of(arg) == Some(index));
                let name = arg.map_or_else(|| "shared memory".into(), |arg| self.arg_name(arg));
                *detail = format!("in {name}, {detail}");
            }
            worst = worst.or_worse(verdict);
        }
        worst
    }
}
