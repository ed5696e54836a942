//! The types of expressions and of buffers' elements.

use std::fmt;

use manylane_ir as ir;

/// The type of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumIter)]
pub enum Type {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    /// `bfloat16`
    BF16,
    F32,
    F64,
}

impl Type {
    /// The integer type of 8, 16, 32 or 64 bits.
    pub fn integer(signed: bool, bits: u32) -> Option<Type> {
        let fits = |ty: &Type| ty.is_integer() && ty.is_signed() == signed && ty.bits() == bits;
        <Type as strum::IntoEnumIterator>::iter().find(fits)
    }

    pub fn bits(self) -> u32 {
        self.in_register().bits()
    }

    /// The size of one element in a buffer.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F16 | Type::BF16 | Type::F32 | Type::F64)
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Type::I8 | Type::I16 | Type::I32 | Type::I64)
    }

    pub fn is_integer(self) -> bool {
        self != Type::Bool && !self.is_float()
    }

    /// The least and greatest value of an integer or boolean type.
    pub fn limits(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    /// Whether this is an integer type that has `value`.
    pub fn holds(self, value: i128) -> bool {
        !self.is_float() && (self.limits().0..=self.limits().1).contains(&value)
    }

    /// Whether every value of the integer type `other` is one of this type.
    pub(crate) fn includes(self, other: Type) -> bool {
        !other.is_float() && self.holds(other.limits().0) && self.holds(other.limits().1)
    }

    /// The type of the same kind with twice the bits.
    pub fn widened(self) -> Option<Type> {
        match self {
            Type::F16 | Type::BF16 => Some(Type::F32),
            Type::F32 => Some(Type::F64),
            Type::F64 => None,
            _ => Type::integer(self.is_signed(), self.bits() * 2),
        }
    }

    /// The integer type of this width with or without a sign. Other types stay as they are.
    pub(crate) fn with_sign(self, signed: bool) -> Type {
        Type::integer(signed, self.bits()).filter(|_| self.is_integer()).unwrap_or(self)
    }

    /// Reads the bits of an integer or boolean.
    pub(crate) fn integer_value(self, bits: u64) -> i128 {
        if self.is_signed() { self.in_register().signed(bits).into() } else { bits.into() }
    }

    /// The bits of `value` converted to this type. Integers wrap.
    pub fn bits_of_integer(self, value: i128) -> u64 {
        match self.is_float() {
            true => self.bits_of_float(value as f64),
            false => self.in_register().wrap(value as u64),
        }
    }

    /// The bits of `value` rounded to this float type.
    pub fn bits_of_float(self, value: f64) -> u64 {
        match self {
            Type::BF16 => half::bf16::from_f32(value as f32).to_bits().into(),
            _ => ir::eval::float_to_bits(self.in_register(), value),
        }
    }

    pub(crate) fn float_value(self, bits: u64) -> f64 {
        match self {
            Type::BF16 => half::bf16::from_bits(bits as u16).to_f64(),
            _ => ir::eval::float_from_bits(self.in_register(), bits),
        }
    }

    pub(crate) fn in_register(self) -> ir::Type {
        match self {
            Type::Bool => ir::Type::BOOL,
            Type::U8 | Type::I8 => ir::Type::I8,
            Type::U16 | Type::I16 | Type::BF16 => ir::Type::I16,
            Type::U32 | Type::I32 => ir::Type::I32,
            Type::U64 | Type::I64 => ir::Type::I64,
            Type::F16 => ir::Type::F16,
            Type::F32 => ir::Type::F32,
            Type::F64 => ir::Type::F64,
        }
    }

    pub(crate) fn in_memory(self) -> ir::Type {
        if self == Type::Bool { ir::Type::I8 } else { self.in_register() }
    }

    /// The four bytes of a `halide_type_t`: code, bits and one lane.
    pub fn abi_code(self) -> u32 {
        let code = match self {
            Type::BF16 => 4,
            _ if self.is_float() => 2,
            _ => u32::from(!self.is_signed()),
        };
        code | self.bits() << 8 | 1 << 16
    }
}

impl std::str::FromStr for Type {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Type> {
        let found = <Type as strum::IntoEnumIterator>::iter().find(|ty| ty.to_string() == text);
        found.ok_or_else(|| crate::Error::new(format!("pipelines have no type {text}")))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Type::Bool => f.write_str("bool"),
            Type::BF16 => f.write_str("bfloat16"),
            ty if ty.is_float() => write!(f, "float{}", ty.bits()),
            ty if ty.is_signed() => write!(f, "int{}", ty.bits()),
            ty => write!(f, "uint{}", ty.bits()),
        }
    }
}

/// A Rust type that stands for a [`Type`].
pub trait Element: Copy + Default + Send + Sync + sealed::Sealed + 'static {
    const TYPE: Type;

    /// The value's bits, with zeros above them.
    fn raw(self) -> u64;
}

mod sealed {
    /// Compiled code trusts that an element is what its type says.
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty: $ty:ident, $raw:expr;)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: Type = Type::$ty;

            fn raw(self) -> u64 {
                $raw(self).into()
            }
        }
    )*};
}

elements! {
    bool: Bool, u8::from;
    u8: U8, u8::from;
    u16: U16, u16::from;
    u32: U32, u32::from;
    u64: U64, u64::from;
    i8: I8, i8::cast_unsigned;
    i16: I16, i16::cast_unsigned;
    i32: I32, i32::cast_unsigned;
    i64: I64, i64::cast_unsigned;
    half::f16: F16, half::f16::to_bits;
    half::bf16: BF16, half::bf16::to_bits;
    f32: F32, f32::to_bits;
    f64: F64, f64::to_bits;
}
