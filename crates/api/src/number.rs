//! How OpenCL C's scalar and vector types, as a kernel's interface names them, map to Rust's.

use std::any::TypeId;
use std::fmt;

pub use manylane_builtins::Element as Scalar;
use manylane_builtins::Type;
use strum::VariantArray;

/// Evaluates `$body` with `$T` as the Rust type that holds a [`Scalar`].
#[macro_export]
macro_rules! with_rust_type {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_rust_type!($scalar, $T, $body;
            Bool u8, Char i8, Uchar u8, Short i16, Ushort u16, Int i32, Uint u32, Long i64, Ulong u64,
            Half half::f16, Float f32, Double f64)
    };
    ($scalar:expr, $T:ident, $body:expr; $($variant:ident $ty:ty),*) => {
        match $scalar {
            $($crate::number::Scalar::$variant => { type $T = $ty; $body })*
        }
    };
}
pub use with_rust_type;

/// The scalars that a kernel's interface can have, which are all but `bool`.
pub fn scalars() -> impl Iterator<Item = Scalar> {
    Scalar::VARIANTS.iter().copied().filter(|&scalar| scalar != Scalar::Bool)
}

pub fn scalar_of<R: 'static>() -> Option<Scalar> {
    scalars().find(|scalar| with_rust_type!(scalar, T => TypeId::of::<T>()) == TypeId::of::<R>())
}

/// Whether two scalars differ at most in their sign.
pub fn are_alike(a: Scalar, b: Scalar) -> bool {
    a.cast_to(b).is_none()
}

/// An element of an array on the host. Unlike a vector of OpenCL C, it has any number of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Number {
    /// Reads `float`, `uchar4` or `int*`. A typedef or a struct gives `None`.
    pub fn named(name: &str) -> Option<Number> {
        let name = name.strip_suffix('*').unwrap_or(name);
        let Type::Number(number) = Type::named(name, 64)? else { return None };
        // The size of a `size_t` depends on the device, and a program may define that name anew.
        let is_plain = number.to_string() == name && number.element != Scalar::Bool;
        is_plain.then_some(Number { scalar: number.element, lanes: number.lanes.into() })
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
