//! OpenCL C's integer types and operations, and what each operation gives.

use std::fmt;

/// An integer type. Its values are held as the numbers that they mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Int {
    pub bits: u32,
    pub signed: bool,
}

impl Int {
    pub fn all() -> impl Iterator<Item = Int> {
        [8, 16, 32, 64]
            .into_iter()
            .flat_map(|bits| [true, false].map(|signed| Int { bits, signed }))
    }

    pub fn min(self) -> i128 {
        if self.signed { -1 << (self.bits - 1) } else { 0 }
    }

    pub fn max(self) -> i128 {
        self.min() + (1 << self.bits) - 1
    }

    pub fn wrap(self, x: i128) -> i128 {
        let spare = 128 - self.bits;
        if self.signed { x << spare >> spare } else { x & ((1 << self.bits) - 1) }
    }

    pub fn saturate(self, x: i128) -> i128 {
        x.clamp(self.min(), self.max())
    }

    pub fn unsigned(self) -> Int {
        Int { signed: false, ..self }
    }

    pub fn half(self) -> Int {
        Int { bits: self.bits / 2, ..self }
    }
}

impl fmt::Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = ["char", "short", "int", "long"][self.bits.ilog2() as usize - 3];
        write!(f, "{}{name}", if self.signed { "" } else { "u" })
    }
}

/// One lane's operands.
#[derive(Clone, Copy)]
pub struct Operands {
    pub ty: Int,
    /// Vectors are not promoted to `int`, and their truth is in the top bit.
    pub is_vector: bool,
    pub a: i128,
    pub b: i128,
    pub c: i128,
}

impl Operands {
    fn truth(self, holds: bool) -> Option<i128> {
        Some(i128::from(holds) * if self.is_vector { -1 } else { 1 })
    }

    fn shift_count(self) -> i128 {
        let width = if self.is_vector { self.ty.bits } else { self.ty.bits.max(32) };
        self.b & i128::from(width - 1)
    }

    fn bits(self) -> u64 {
        self.ty.unsigned().wrap(self.a) as u64
    }

    fn divides(self) -> bool {
        self.b != 0 && (self.a, self.b) != (self.ty.min(), -1)
    }

    fn high_product(self) -> i128 {
        match self.ty.signed {
            true => (self.a * self.b) >> self.ty.bits,
            false => ((self.a as u128 * self.b as u128) >> self.ty.bits) as i128,
        }
    }

    fn product_24(self) -> Option<i128> {
        let narrow = Int { bits: 24, ..self.ty };
        (narrow.wrap(self.a) == self.a && narrow.wrap(self.b) == self.b).then(|| self.a * self.b)
    }

    fn rotated(self) -> i128 {
        let bits = u128::from(self.bits());
        let width = self.ty.bits;
        let count = self.b as u32 % width;
        (bits << count | bits >> (width - count)) as i128
    }
}

/// The types that an operation is tried on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Types {
    All,
    /// It gives the same bits for signed types, so those would be the same code.
    Unsigned,
    Ints,
    AboveBytes,
}

pub struct Operation {
    /// `A`, `B` and `C` are the operands and `T` is their type. `H` is the type of half its width,
    /// and `L` is that without a sign.
    pub spelling: &'static str,
    types: Types,
    /// The result before it wraps to `T`, where OpenCL C specifies one.
    pub value: fn(Operands) -> Option<i128>,
}

impl Operation {
    pub fn spelt(spelling: &str) -> &'static Operation {
        OPERATIONS.iter().find(|operation| operation.spelling == spelling).expect("it is listed")
    }

    pub fn arity(&self) -> usize {
        ['A', 'B', 'C'].iter().filter(|&&name| self.spelling.contains(name)).count()
    }

    pub fn types(&self) -> impl Iterator<Item = Int> {
        Int::all().filter(|ty| match self.types {
            Types::All => true,
            Types::Unsigned => !ty.signed,
            Types::Ints => ty.bits == 32,
            Types::AboveBytes => ty.bits > 8,
        })
    }
}

const fn operation(
    spelling: &'static str,
    types: Types,
    value: fn(Operands) -> Option<i128>,
) -> Operation {
    Operation { spelling, types, value }
}

pub static OPERATIONS: &[Operation] = {
    use Types::*;
    &[
        operation("A", All, |x| Some(x.a)),
        operation("-A", Unsigned, |x| Some(-x.a)),
        operation("~A", Unsigned, |x| Some(!x.a)),
        operation("!A", Unsigned, |x| x.truth(x.a == 0)),
        operation("A + B", Unsigned, |x| Some(x.a + x.b)),
        operation("A - B", Unsigned, |x| Some(x.a - x.b)),
        operation("A * B", Unsigned, |x| Some(x.a.wrapping_mul(x.b))),
        operation("A / B", All, |x| x.divides().then(|| x.a / x.b)),
        operation("A % B", All, |x| x.divides().then(|| x.a % x.b)),
        operation("A & B", Unsigned, |x| Some(x.a & x.b)),
        operation("A | B", Unsigned, |x| Some(x.a | x.b)),
        operation("A ^ B", Unsigned, |x| Some(x.a ^ x.b)),
        operation("A << B", Unsigned, |x| Some(x.a << x.shift_count())),
        operation("A >> B", All, |x| Some(x.a >> x.shift_count())),
        operation("A < B", All, |x| x.truth(x.a < x.b)),
        operation("A >= B", All, |x| x.truth(x.a >= x.b)),
        operation("A == B", Unsigned, |x| x.truth(x.a == x.b)),
        operation("A != B", Unsigned, |x| x.truth(x.a != x.b)),
        operation("A > B ? A - B : (T)0", All, |x| Some((x.a - x.b).max(0))),
        operation("A <= B ? B - A : A - B", All, |x| Some((x.a - x.b).abs())),
        operation("abs(A)", All, |x| Some(x.a.abs())),
        operation("abs_diff(A, B)", All, |x| Some((x.a - x.b).abs())),
        operation("min(A, B)", All, |x| Some(x.a.min(x.b))),
        operation("max(A, B)", All, |x| Some(x.a.max(x.b))),
        operation("clamp(A, B, C)", All, |x| (x.b <= x.c).then(|| x.a.clamp(x.b, x.c))),
        operation("add_sat(A, B)", All, |x| Some(x.ty.saturate(x.a + x.b))),
        operation("sub_sat(A, B)", All, |x| Some(x.ty.saturate(x.a - x.b))),
        operation("hadd(A, B)", All, |x| Some((x.a + x.b) >> 1)),
        operation("rhadd(A, B)", All, |x| Some((x.a + x.b + 1) >> 1)),
        operation("mul_hi(A, B)", All, |x| Some(x.high_product())),
        operation("mad_hi(A, B, C)", All, |x| Some(x.high_product() + x.c)),
        operation("mad_sat(A, B, C)", All, |x| {
            Some(x.ty.saturate(x.a.saturating_mul(x.b).saturating_add(x.c)))
        }),
        operation("mul24(A, B)", Ints, |x| x.product_24()),
        operation("mad24(A, B, C)", Ints, |x| Some(x.product_24()? + x.c)),
        operation("rotate(A, B)", Unsigned, |x| Some(x.rotated())),
        operation("clz(A)", Unsigned, |x| Some((x.bits().leading_zeros() + x.ty.bits - 64).into())),
        operation("ctz(A)", Unsigned, |x| Some(x.bits().trailing_zeros().min(x.ty.bits).into())),
        operation("popcount(A)", Unsigned, |x| Some(x.bits().count_ones().into())),
        operation("bit_reverse(A)", Unsigned, |x| {
            Some((x.bits().reverse_bits() >> (64 - x.ty.bits)).into())
        }),
        operation("bitfield_extract_signed(A, 2, 5)", Unsigned, |x| {
            Some(Int { bits: 5, signed: true }.wrap(x.a >> 2))
        }),
        operation("bitfield_extract_unsigned(A, 3, 4)", Unsigned, |x| Some(x.a >> 3 & 15)),
        operation("bitfield_insert(A, B, 1, 6)", Unsigned, |x| Some(x.a & !126 | x.b << 1 & 126)),
        operation("upsample(convert_H(A), convert_L(B))", AboveBytes, |x| {
            Some(x.a << x.ty.half().bits | x.ty.half().unsigned().wrap(x.b))
        }),
        operation("bitselect(A, B, C)", Unsigned, |x| Some(x.a & !x.c | x.b & x.c)),
        operation("select(A, B, C)", Unsigned, |x| {
            let chosen = if x.is_vector { x.c >> (x.ty.bits - 1) } else { x.c };
            Some(if chosen != 0 { x.b } else { x.a })
        }),
    ]
};
