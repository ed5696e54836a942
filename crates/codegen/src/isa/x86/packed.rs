//! Sums over packed bytes: `psadbw`, `pmaddubsw`, `pmaddwd`, and VNNI's `vpdpbusd`.

use manylane_ir::BinaryOp::{Add, Sub, UabsDiff, Xor};
use manylane_ir::{PackedOp, Type};
use manylane_target::Features;

use crate::registers::{Emitter, Reg};

pub fn packed_sum<'a>(
    e: &Emitter<'a>,
    op: PackedOp,
    packed: [Reg<'a>; 2],
    sum: Reg<'a>,
) -> Option<Reg<'a>> {
    // Two scalar products are done before their factors would have reached a vector register.
    if op == PackedOp::ShortDot && sum.lanes() == 1 {
        return None;
    }
    let lanes = sum.lanes().next_power_of_two().max((128 / sum.ty.bits()) as u16);
    let register = Register { e, ty: sum.ty.with_lanes(lanes) };
    let [x, y] = packed.map(|packed| register.cut(e.fit(packed, lanes), Type::I8));
    Some(e.fit(register.add_terms(op, x, y, e.fit(sum, lanes)), sum.lanes()))
}

/// Writes instructions for whole registers, whose lanes hold sums of this type.
struct Register<'a, 'e> {
    e: &'e Emitter<'a>,
    ty: Type,
}

impl<'a> Register<'a, '_> {
    fn add_terms(&self, op: PackedOp, x: Reg<'a>, y: Reg<'a>, sum: Reg<'a>) -> Reg<'a> {
        use PackedOp::*;
        let e = self.e;
        let has_vnni = e.target.has(Features::AVX512_ICELAKE);
        let ones = e.int(x.ty, 1);
        let top_bits = e.int(x.ty, -128);
        let flipped = |bytes| e.binary(Xor, bytes, top_bits);
        let distances = || if y.constant == Some(0) { x } else { e.binary(UabsDiff, x, y) };
        let plus = |terms| e.binary(Add, sum, terms);
        let zero = e.int(self.ty, 0);
        match op {
            AbsDiff if self.ty.bits() == 64 => {
                plus(self.instruction(["sse2", "psad.bw"], self.ty, [x, y]))
            }
            AbsDiff => self.add_terms(SmallDot, distances(), ones, sum),
            SquaredDiff => {
                let distances = distances();
                self.add_terms(UnsignedDot, distances, distances, sum)
            }
            ShortDot => plus(self.multiply_shorts([x, y])),
            MixedDot | SmallDot if has_vnni => self.vnni(x, y, sum),
            // The instruction takes one unsigned and one signed factor. Flipping a top bit changes
            // which a byte is, and moves it by 128.
            SignedDot if has_vnni => {
                e.binary(Sub, self.vnni(flipped(x), y, sum), self.vnni(top_bits, y, zero))
            }
            UnsignedDot if has_vnni => {
                e.binary(Sub, self.vnni(x, flipped(y), sum), self.vnni(x, top_bits, zero))
            }
            // This saturates, unless one of the factors is small.
            SmallDot => {
                let shorts = Type::I16.with_lanes(x.lanes() / 2);
                let pairs = self.instruction(["ssse3", "pmadd.ub.sw"], shorts, [x, y]);
                plus(self.multiply_shorts([pairs, e.int(shorts, 1)]))
            }
            UnsignedDot | SignedDot | MixedDot => {
                let [even, odd] = [0, 1].map(|index| {
                    let factor =
                        |bytes, signed| e.unpack(self.cut(bytes, Type::I16), 8, index, signed);
                    self.multiply_shorts([factor(x, op == SignedDot), factor(y, op != UnsignedDot)])
                });
                plus(e.binary(Add, even, odd))
            }
        }
    }

    fn bits(&self) -> u32 {
        8 * self.e.bytes(self.ty)
    }

    /// The same register, in lanes of another type.
    fn cut(&self, x: Reg<'a>, element: Type) -> Reg<'a> {
        let ty = element.with_lanes((self.bits() / element.bits()) as u16);
        if x.constant == Some(0) { self.e.int(ty, 0) } else { self.e.bitcast(x, ty) }
    }

    fn multiply_shorts(&self, factors: [Reg<'a>; 2]) -> Reg<'a> {
        self.instruction(["sse2", "pmadd.wd"], self.ty, factors.map(|x| self.cut(x, Type::I16)))
    }

    fn vnni(&self, unsigned: Reg<'a>, signed: Reg<'a>, sum: Reg<'a>) -> Reg<'a> {
        let name = format!("x86.avx512.vpdpbusd.{}", self.bits());
        self.e.intrinsic(&name, self.ty, &[sum, unsigned, signed])
    }

    /// The form for this size of an instruction that came with the given extension.
    fn instruction(&self, [extension, name]: [&str; 2], ty: Type, args: [Reg<'a>; 2]) -> Reg<'a> {
        let name = match (self.bits(), name) {
            (512, "pmadd.wd") => "avx512.pmaddw.d.512".to_owned(),
            (512, "pmadd.ub.sw") => "avx512.pmaddubs.w.512".to_owned(),
            (512, _) => format!("avx512.{name}.512"),
            (256, _) => format!("avx2.{name}"),
            _ if extension == "ssse3" => format!("ssse3.{name}.128"),
            _ => format!("{extension}.{name}"),
        };
        self.e.intrinsic(&format!("x86.{name}"), ty, &args)
    }
}
