//! x86-64, with SSE4.2, AVX2 or AVX-512.

mod packed;

use manylane_ir::{Access, BinaryOp, CastOp, Function, Module, PackedOp, Type, UnaryOp};
use manylane_target::{Features, Os, Target};

use super::{Halves, Isa, MaskedAccess, VECTOR_PASSES};
use crate::llvm::{Attribute, Description, Val};
use crate::lower::x86::X86Selector;
use crate::lower::{Reprs, Selector};
use crate::registers::{Emitter, Parts, Reg};

pub struct X86;

impl Isa for X86 {
    fn describe(&self, target: &Target) -> Description {
        const FEATURES: [(Features, &str); 6] = [
            (Features::AVX, "+avx"),
            (Features::F16C, "+f16c"),
            (Features::FMA, "+fma"),
            // Even a slow gather beats LLVM's substitute, which branches on each lane.
            (Features::AVX2, "+avx2,+bmi,+bmi2,+lzcnt,+movbe,+fast-gather"),
            (Features::AVX512, "+avx512f,+avx512cd,+avx512bw,+avx512dq,+avx512vl"),
            (
                Features::AVX512_ICELAKE,
                "+avx512vbmi,+avx512vbmi2,+avx512vnni,+avx512vpopcntdq,+avx512bitalg,+gfni",
            ),
        ];
        let features = FEATURES.iter().filter(|(feature, _)| target.has(*feature));
        Description {
            triple: match target.os {
                Os::Android => c"x86_64-unknown-linux-android",
                Os::Osx => c"x86_64-apple-macosx11.0",
                Os::Ios => c"x86_64-apple-ios12.0-simulator",
                Os::Windows => c"x86_64-pc-windows-msvc",
                _ => c"x86_64-unknown-linux-gnu",
            },
            cpu: "x86-64-v2".to_owned(),
            features: features.map(|(_, names)| *names).collect::<Vec<_>>().join(","),
            passes: VECTOR_PASSES,
            only_text: false,
        }
    }

    fn halves(&self, target: &Target) -> Halves {
        if target.has(Features::F16C) { Halves::Conversions } else { Halves::Nothing }
    }

    fn prepare_function(&self, e: &Emitter, function: Val) {
        let usual = if e.target.has(Features::AVX2) { "skylake" } else { "generic" };
        for (key, value) in [
            ("tune-cpu", e.target.model.as_deref().unwrap_or(usual)),
            ("prefer-vector-width", "512"),
            ("probe-stack", "inline-asm"),
        ] {
            e.llvm.add_attribute(function, None, Attribute::Text(key, value));
        }
    }

    /// Most spilled vectors would otherwise lie across two cache lines.
    fn stack_alignment(&self, target: &Target) -> Option<u32> {
        Some(target.vector_bytes()).filter(|&bytes| bytes > 16)
    }

    fn selector(
        &self,
        e: &Emitter,
        _: &Module,
        function: &Function,
        reprs: &mut Reprs,
    ) -> Option<Box<dyn Selector>> {
        Some(Box::new(X86Selector::new(e, function, reprs)))
    }

    fn locks_slowly(&self) -> bool {
        true
    }

    fn has_integer_masks(&self, target: &Target) -> bool {
        !target.has_mask_registers()
    }

    fn keeps_interleaving(&self) -> bool {
        true
    }

    fn lacks_unsigned_max(&self, e: &Emitter, ty: Type) -> bool {
        ty.is_vector() && !e.target.has(Features::AVX512)
    }

    fn lacks_rotation(&self, e: &Emitter, ty: Type) -> bool {
        ty.bits() < 32 || !e.target.has(Features::AVX512)
    }

    fn narrows_long_products(&self) -> bool {
        true
    }

    /// Real kernels cast misaligned pointers to vector types. An aligned move would fault on
    /// those, and is no faster.
    fn trusted(&self, access: Access) -> Access {
        if access.streaming { access } else { Access { align: access.align.min(8), ..access } }
    }

    fn masked_access(&self, e: &Emitter, ty: Type) -> MaskedAccess {
        let target = e.target;
        let lane_bits = e.lane_bits(ty);
        MaskedAccess {
            load: target.has_masked_loads(lane_bits),
            store: target.has_masked_loads(lane_bits),
            gather: target.has(Features::AVX2) && lane_bits >= 32,
            scatter: target.has(Features::AVX512) && lane_bits >= 32,
        }
    }

    fn unary<'a>(&self, e: &Emitter<'a>, op: UnaryOp, x: Reg<'a>) -> Option<Reg<'a>> {
        let name = match op {
            UnaryOp::RsqrtEstimate => "rsqrt",
            UnaryOp::RecipEstimate => "rcp",
            _ => return None,
        };
        // One instruction serves every width, scalars too, so that all give the same bits.
        let full = e.fit(x, x.lanes().next_power_of_two().max(4));
        let bits = full.lanes() * 32;
        let estimate = if e.target.has(Features::AVX512) {
            let all = e.int(Type::int(full.lanes().max(8).into()), -1);
            e.intrinsic(&format!("x86.avx512.{name}14.ps.{bits}"), full.ty, &[full, full, all])
        } else if bits == 256 {
            e.intrinsic(&format!("x86.avx.{name}.ps.256"), full.ty, &[full])
        } else {
            e.intrinsic(&format!("x86.sse.{name}.ps"), full.ty, &[full])
        };
        Some(e.fit(estimate, x.lanes()))
    }

    fn binary<'a>(&self, e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        let is_high_product = matches!(op, BinaryOp::SmulHigh | BinaryOp::UmulHigh);
        (is_high_product && x.ty.is_vector() && x.ty.bits() == 32)
            .then(|| high_words(e, x, y, op == BinaryOp::SmulHigh))
    }

    fn packed_sum<'a>(
        &self,
        e: &Emitter<'a>,
        op: PackedOp,
        packed: [Reg<'a>; 2],
        sum: Reg<'a>,
    ) -> Option<Reg<'a>> {
        packed::packed_sum(e, op, packed, sum)
    }

    fn permute<'a>(
        &self,
        e: &Emitter<'a>,
        table: &[Reg<'a>],
        indices: &dyn Fn() -> Parts<'a>,
    ) -> Option<Parts<'a>> {
        let first = table[0];
        let lanes = table.len() * usize::from(table[0].lanes());
        let fits = match e.lane_bits(first.ty) {
            _ if first.ty.is_ptr() => false,
            8 => lanes <= 256,
            16 => table.len() <= 4 && e.target.has(Features::AVX512),
            _ => table.len() <= 4,
        };
        if !fits {
            return None;
        }
        let mut pieces = Parts::from(table);
        let mut piece_lanes = first.lanes();
        if first.ty.bits() == 8 && !e.target.has(Features::AVX512_ICELAKE) {
            // `pshufb` stays within blocks of 16 bytes, so each of those fills a register.
            let block =
                |start| e.pick(table, (0..first.lanes().into()).map(move |i: u32| start + i % 16));
            (pieces, piece_lanes) = ((0..lanes as u32).step_by(16).map(block).collect(), 16);
        }
        let look_up = |indices| look_up(e, &pieces, piece_lanes, indices);
        Some(indices().into_iter().map(look_up).collect())
    }
}

/// The upper halves of the products of 32-bit lanes. The machine multiplies the even lanes and the
/// odd lanes apart. LLVM would write the same, but must not see the products: it narrows them wrongly.
fn high_words<'a>(e: &Emitter<'a>, x: Reg<'a>, y: Reg<'a>, signed: bool) -> Reg<'a> {
    let words = x.ty.with_lanes(x.lanes().next_power_of_two().max(4));
    let lanes = 0..u32::from(words.lanes);
    let products = [0, 1].map(|parity| {
        let [x, y] = [x, y].map(|factor| {
            let chosen =
                e.pick(&[e.fit(factor, words.lanes)], lanes.clone().map(|lane| lane | parity));
            let pairs = e.bitcast(chosen, Type::I64.with_lanes(words.lanes / 2));
            let raised = e.binary_imm(BinaryOp::Shl, pairs, 32);
            e.binary_imm(if signed { BinaryOp::Ashr } else { BinaryOp::Lshr }, raised, 32)
        });
        e.bitcast(e.binary(BinaryOp::Mul, x, y), words)
    });
    let upper_half = |lane: u32| lane % 2 * u32::from(words.lanes) + (lane | 1);
    e.fit(e.pick(&products, lanes.map(upper_half)), x.lanes())
}

/// Permutes each register of the table, which holds `entries` of its entries, and chooses among
/// them by the upper bits of the indices.
fn look_up<'a>(e: &Emitter<'a>, table: &[Reg<'a>], entries: u16, indices: Reg<'a>) -> Reg<'a> {
    let first = table[0];
    let indices = e.resize(indices, e.int_type(first.ty), false);
    if table.len() == 1 {
        return permute_register(e, first, indices);
    }
    let (low, high) = table.split_at(table.len() / 2);
    let bit = (low.len() * usize::from(entries)).ilog2();
    let is_high = e.binary_imm(BinaryOp::Shl, indices, (first.ty.bits() - 1 - bit).into());
    e.select(
        e.truth(is_high),
        look_up(e, high, entries, indices),
        look_up(e, low, entries, indices),
    )
}

fn permute_register<'a>(e: &Emitter<'a>, x: Reg<'a>, indices: Reg<'a>) -> Reg<'a> {
    let bytes = e.bytes(x.ty) as u16;
    if x.ty.bits() == 8 && !e.target.has(Features::AVX512_ICELAKE) {
        let name = match bytes {
            64 => "x86.avx512.pshuf.b.512",
            32 => "x86.avx2.pshuf.b",
            _ => "x86.ssse3.pshuf.b.128",
        };
        return e.intrinsic(name, x.ty, &[x, e.binary_imm(BinaryOp::And, indices, 15)]);
    }
    let (name, unit) = match (bytes, x.ty.bits()) {
        (64, 8) => ("x86.avx512.permvar.qi.512", Type::I8),
        (64, 16) => ("x86.avx512.permvar.hi.512", Type::I16),
        (64, 64) => ("x86.avx512.permvar.di.512", Type::I64),
        (64, _) => ("x86.avx512.permvar.si.512", Type::I32),
        (32, _) => ("x86.avx2.permd", Type::I32),
        _ => ("x86.ssse3.pshuf.b.128", Type::I8),
    };
    let units = unit.with_lanes(bytes * 8 / unit.bits() as u16);
    let per_lane = u64::from(units.lanes / x.lanes());
    let indices = if per_lane == 1 {
        indices
    } else {
        // Lane `i` is the units from `i * per_lane` on.
        let first = e.binary_imm(BinaryOp::And, indices, i64::from(x.lanes()) - 1);
        let first = e.binary_imm(BinaryOp::Shl, first, per_lane.ilog2().into());
        let lanes = 0..u64::from(units.lanes);
        let repeated = lanes.clone().map(|lane| (lane - lane % per_lane) as u32);
        let steps: Vec<_> = lanes.map(|lane| lane % per_lane).collect();
        let repeated = e.pick(&[e.bitcast(first, units)], repeated);
        e.binary(BinaryOp::Or, repeated, e.constant_lanes(unit, &steps))
    };
    e.cast(CastOp::Bitcast, e.intrinsic(name, units, &[e.bitcast(x, units), indices]), x.ty)
}
