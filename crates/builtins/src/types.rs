//! The types that built-in functions take and return.

use std::fmt;

use manylane_ir::{AddressSpace, CastOp, ImageAccess, ImageKind};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// An arithmetic scalar type. They are declared in order of rank.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Element {
    Bool,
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

/// An arithmetic scalar (one lane) or vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    pub element: Element,
    pub lanes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub space: AddressSpace,
    /// `None` for `void` and all else that is not a number. An atomic type counts as its value's.
    pub pointee: Option<Number>,
    /// This and the next qualify the pointee, and play no part in resolution.
    pub is_const: bool,
    pub is_volatile: bool,
}

/// The type of an argument, parameter or result. An enum counts as its integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Number(Number),
    Pointer(Pointer),
    Image(ImageKind, ImageAccess),
    Sampler,
    Event,
}

impl Element {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn bits(self) -> u32 {
        match self {
            Element::Bool => 1,
            Element::Char | Element::Uchar => 8,
            Element::Short | Element::Ushort | Element::Half => 16,
            Element::Int | Element::Uint | Element::Float => 32,
            Element::Long | Element::Ulong | Element::Double => 64,
        }
    }

    /// The bytes that it takes in memory.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_float(self) -> bool {
        matches!(self, Element::Half | Element::Float | Element::Double)
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Element::Char | Element::Short | Element::Int | Element::Long)
    }

    /// The instruction that converts this to `to`, or `None` if the bits stay as they are.
    pub fn cast_to(self, to: Element) -> Option<CastOp> {
        Some(match (self.is_float(), to.is_float()) {
            (true, false) if to.is_signed() => CastOp::FloatToSigned,
            (true, false) => CastOp::FloatToUnsigned,
            (false, true) if self.is_signed() => CastOp::SignedToFloat,
            (false, true) => CastOp::UnsignedToFloat,
            _ if self.bits() == to.bits() => return None,
            (true, true) => CastOp::FloatResize,
            _ if to.bits() < self.bits() => CastOp::Trunc,
            _ if self.is_signed() => CastOp::Sext,
            _ => CastOp::Zext,
        })
    }

    /// The type after C's integer promotions.
    pub fn promoted(self) -> Element {
        if !self.is_float() && self.bits() < 32 { Element::Int } else { self }
    }

    fn named(name: &str, address_bits: u32) -> Option<Element> {
        let wide = address_bits == 64;
        Some(match name {
            "memory_order" | "memory_scope" | "atomic_flag" => Element::Int,
            "cl_mem_fence_flags" => Element::Uint,
            "size_t" | "uintptr_t" if wide => Element::Ulong,
            "size_t" | "uintptr_t" => Element::Uint,
            "ptrdiff_t" | "intptr_t" if wide => Element::Long,
            "ptrdiff_t" | "intptr_t" => Element::Int,
            _ if let Ok(element) = name.parse() => element,
            _ => {
                let value = Element::named(name.strip_prefix("atomic_")?, address_bits);
                return value.filter(|value| value.bits() >= 32);
            }
        })
    }
}

impl Type {
    pub fn number(element: Element, lanes: u8) -> Type {
        Type::Number(Number { element, lanes })
    }

    /// The type that one word names: `uchar4`, `size_t`, `memory_order`, `atomic_int` (as `int`),
    /// `image2d_t` (read-only) and so on.
    pub fn named(name: &str, address_bits: u32) -> Option<Type> {
        let (stem, width) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if let Some(element) = Element::named(stem, address_bits) {
            let lanes = match width {
                "" => 1,
                _ if element == Element::Bool || element.name() != stem => return None,
                "2" | "3" | "4" | "8" | "16" => width.parse().ok()?,
                _ => return None,
            };
            return Some(Type::number(element, lanes));
        }
        match name {
            "void" => Some(Type::Void),
            "sampler_t" => Some(Type::Sampler),
            "event_t" => Some(Type::Event),
            _ => Some(Type::Image(name.strip_suffix("_t")?.parse().ok()?, ImageAccess::ReadOnly)),
        }
    }

    /// Reads a type as [`Display`](fmt::Display) writes it, such as `const global float4 *`.
    pub fn parse(text: &str, address_bits: u32) -> Option<Type> {
        if !text.bytes().any(|byte| byte == b' ') {
            return Type::named(text, address_bits);
        }
        let mut words = text.trim_end_matches('*').split_ascii_whitespace();
        let base = Type::named(words.next_back()?, address_bits)?;
        if let Type::Image(kind, _) = base {
            return Some(Type::Image(kind, words.next()?.parse().ok()?));
        }
        let mut space = None;
        let mut is_const = false;
        let mut is_volatile = false;
        for word in words {
            match word {
                "const" => is_const = true,
                "volatile" => is_volatile = true,
                _ => space = Some(word.parse().ok()?),
            }
        }
        if !text.ends_with('*') {
            return Some(base);
        }
        let pointee = if let Type::Number(number) = base { Some(number) } else { None };
        Some(Type::Pointer(Pointer { space: space?, pointee, is_const, is_volatile }))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.element.name())?;
        if self.lanes > 1 { write!(f, "{}", self.lanes) } else { Ok(()) }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Type::Void => f.write_str("void"),
            Type::Number(number) => number.fmt(f),
            Type::Pointer(Pointer { space, pointee, is_const, is_volatile }) => {
                f.write_str(if is_const { "const " } else { "" })?;
                f.write_str(if is_volatile { "volatile " } else { "" })?;
                write!(f, "{space} {} *", pointee.map_or(Type::Void, Type::Number))
            }
            Type::Image(kind, access) => write!(f, "{access} {kind}_t"),
            Type::Sampler => f.write_str("sampler_t"),
            Type::Event => f.write_str("event_t"),
        }
    }
}
