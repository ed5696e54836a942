//! OpenCL C's numbers and vectors, and data of those types.

use std::fmt;

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scalar {
    Char,
    Uchar,
    Short,
    Ushort,
    Int,
    Uint,
    Long,
    Ulong,
    Float,
    Double,
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Scalar::Char | Scalar::Uchar => 1,
            Scalar::Short | Scalar::Ushort => 2,
            Scalar::Int | Scalar::Uint | Scalar::Float => 4,
            Scalar::Long | Scalar::Ulong | Scalar::Double => 8,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::Float | Scalar::Double)
    }

    pub fn is_nan(self, bytes: &[u8]) -> bool {
        match self {
            Scalar::Float => bytes.try_into().is_ok_and(|bytes| f32::from_le_bytes(bytes).is_nan()),
            Scalar::Double => {
                bytes.try_into().is_ok_and(|bytes| f64::from_le_bytes(bytes).is_nan())
            }
            _ => false,
        }
    }

    pub fn times(self, lanes: usize) -> Type {
        Type { scalar: self, lanes }
    }

    /// The bytes of `count` elements. Some data comes in runs, in which neighbours branch alike
    /// and meet in one bin.
    pub fn data(self, count: usize, rng: &mut Rng) -> Vec<u8> {
        let longest_run = [1, 1, 1, 40][rng.usize(..4)];
        let is_small = rng.u8(..5) == 0;
        let has_edges = rng.u8(..3) == 0;
        let mut bytes = Vec::new();
        while bytes.len() < count * self.bytes() {
            let is_edge = has_edges && rng.u8(..16) == 0;
            let element = self.element(is_small, is_edge, rng).to_le_bytes();
            bytes.extend(element[..self.bytes()].repeat(rng.usize(1..=longest_run)));
        }
        bytes.truncate(count * self.bytes());
        bytes
    }

    fn element(self, is_small: bool, is_edge: bool, rng: &mut Rng) -> u64 {
        let top = 1 << (self.bits() - 1);
        let real = match (is_edge, is_small) {
            (true, _) => [-0.0, 1e-40, 3e38, -3e9, f64::INFINITY, f64::NAN][rng.usize(..6)],
            (false, true) => rng.i32(-8..8).into(),
            (false, false) => rng.f64() * 400.0 - 100.0,
        };
        match self {
            Scalar::Float => (real as f32).to_bits().into(),
            Scalar::Double => real.to_bits(),
            _ if is_edge => [0, u64::MAX, top, top - 1][rng.usize(..4)],
            _ if is_small => rng.u64(..12),
            _ => rng.u64(..),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names =
            ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double"];
        f.write_str(names[*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Type {
    pub const INT: Type = Type { scalar: Scalar::Int, lanes: 1 };
    pub const UINT: Type = Type { scalar: Scalar::Uint, lanes: 1 };

    /// Its size and alignment.
    pub fn bytes(self) -> usize {
        self.scalar.bytes() * self.lanes.next_power_of_two()
    }

    pub fn of(self, text: impl Into<String>) -> Typed {
        Typed { text: text.into(), ty: self }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.scalar),
            lanes => write!(f, "{}{lanes}", self.scalar),
        }
    }
}

/// An expression that binds as tightly as a cast does.
#[derive(Clone)]
pub(crate) struct Typed {
    pub text: String,
    pub ty: Type,
}
