//! The types of values.

use strum::{Display, EnumString};

/// Where a pointer points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum AddressSpace {
    Private,
    Global,
    /// Memory that nothing writes while a kernel runs.
    Constant,
    Local,
    /// Any of private, global and local.
    Generic,
}

/// The type of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    Void,
    Bool,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
    /// As wide as [`Module::address_bits`](crate::Module::address_bits), in every space. Null is 0.
    Ptr(AddressSpace),
}

/// A scalar, or a vector of any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Type {
    pub scalar: Scalar,
    pub lanes: u16,
}

impl Type {
    pub const VOID: Type = Type::of(Scalar::Void);
    pub const BOOL: Type = Type::of(Scalar::Bool);
    pub const I8: Type = Type::of(Scalar::I8);
    pub const I16: Type = Type::of(Scalar::I16);
    pub const I32: Type = Type::of(Scalar::I32);
    pub const I64: Type = Type::of(Scalar::I64);
    pub const F16: Type = Type::of(Scalar::F16);
    pub const F32: Type = Type::of(Scalar::F32);
    pub const F64: Type = Type::of(Scalar::F64);

    pub const fn of(scalar: Scalar) -> Type {
        Type { scalar, lanes: 1 }
    }

    pub const fn ptr(space: AddressSpace) -> Type {
        Type::of(Scalar::Ptr(space))
    }

    /// The integer type of 8, 16, 32 or 64 bits.
    pub fn int(bits: u32) -> Type {
        match bits {
            8 => Type::I8,
            16 => Type::I16,
            32 => Type::I32,
            64 => Type::I64,
            _ => panic!("there is no {bits}-bit integer type"),
        }
    }

    pub const fn with_lanes(self, lanes: u16) -> Type {
        Type { scalar: self.scalar, lanes }
    }

    /// As many lanes as `self` has, of `element`'s scalar.
    pub const fn with_element(self, element: Type) -> Type {
        element.with_lanes(self.lanes)
    }

    pub const fn element(self) -> Type {
        self.with_lanes(1)
    }

    /// The type that holds this one in memory: a boolean takes a byte.
    pub const fn stored(self) -> Type {
        if self.is_bool() { self.with_element(Type::I8) } else { self }
    }

    pub const fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub const fn is_bool(self) -> bool {
        matches!(self.scalar, Scalar::Bool)
    }

    pub const fn is_int(self) -> bool {
        matches!(self.scalar, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
    }

    pub const fn is_float(self) -> bool {
        matches!(self.scalar, Scalar::F16 | Scalar::F32 | Scalar::F64)
    }

    pub const fn is_ptr(self) -> bool {
        self.space().is_some()
    }

    pub const fn space(self) -> Option<AddressSpace> {
        match self.scalar {
            Scalar::Ptr(space) => Some(space),
            _ => None,
        }
    }

    /// The width of one lane, given the width of a pointer.
    pub const fn lane_bits(self, address_bits: u32) -> u32 {
        match self.scalar {
            Scalar::Void => 0,
            Scalar::Bool => 1,
            Scalar::I8 => 8,
            Scalar::I16 | Scalar::F16 => 16,
            Scalar::I32 | Scalar::F32 => 32,
            Scalar::I64 | Scalar::F64 => 64,
            Scalar::Ptr(_) => address_bits,
        }
    }

    /// The width of one lane of a type that is not a pointer.
    pub const fn bits(self) -> u32 {
        debug_assert!(!self.is_ptr());
        self.lane_bits(64)
    }

    /// The bytes that a load or store of this type touches.
    pub const fn bytes(self, address_bits: u32) -> u32 {
        self.lane_bits(address_bits) / 8 * self.lanes as u32
    }

    /// Keeps the bits of `raw` that one lane holds. Lanes are always stored in this form.
    pub const fn wrap(self, raw: u64) -> u64 {
        match self.lane_bits(64) {
            64 => raw,
            bits => raw & ((1 << bits) - 1),
        }
    }

    /// Reads one integer lane as signed.
    pub const fn signed(self, raw: u64) -> i64 {
        let unused = 64 - self.lane_bits(64);
        (raw << unused) as i64 >> unused
    }
}
