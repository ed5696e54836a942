//! OpenCL C's scalar and vector types, as a kernel's interface names them.

use std::any::TypeId;
use std::fmt;

use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Scalar {
    Char,
    Uchar,
    Short,
    Ushort,
    Int,
    Uint,
    Long,
    Ulong,
    Half,
    Float,
    Double,
}

/// Evaluates `$body` with `$T` as the Rust type of a [`Scalar`].
#[macro_export]
macro_rules! with_rust_type {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_rust_type!($scalar, $T, $body;
            Char i8, Uchar u8, Short i16, Ushort u16, Int i32, Uint u32, Long i64, Ulong u64,
            Half half::f16, Float f32, Double f64)
    };
    ($scalar:expr, $T:ident, $body:expr; $($variant:ident $ty:ty),*) => {
        match $scalar {
            $($crate::number::Scalar::$variant => { type $T = $ty; $body })*
        }
    };
}
pub use with_rust_type;

impl Scalar {
    pub fn of<R: 'static>() -> Option<Scalar> {
        let is_it =
            |scalar: &Scalar| with_rust_type!(scalar, T => TypeId::of::<T>()) == TypeId::of::<R>();
        Scalar::VARIANTS.iter().copied().find(is_it)
    }

    pub fn size(self) -> usize {
        with_rust_type!(self, T => size_of::<T>())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::Half | Scalar::Float | Scalar::Double)
    }

    /// Whether the two differ at most in their sign.
    pub fn is_like(self, other: Scalar) -> bool {
        (self.size(), self.is_float()) == (other.size(), other.is_float())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Number {
    /// Reads `float`, `uchar4` or `int*`. A typedef or a struct gives `None`.
    pub fn named(name: &str) -> Option<Number> {
        let name = name.strip_suffix('*').unwrap_or(name);
        let (scalar, lanes) =
            name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
        let lanes = match lanes {
            "" => 1,
            "2" | "3" | "4" | "8" | "16" => lanes.parse().ok()?,
            _ => return None,
        };
        Some(Number { scalar: scalar.parse().ok()?, lanes })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.scalar),
            lanes => write!(f, "{}{lanes}", self.scalar),
        }
    }
}
