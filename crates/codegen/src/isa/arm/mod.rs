//! AArch64, with NEON.

mod packed;
mod tables;

use manylane_ir::{BinaryOp, Comparison, Function, Module, PackedOp, Type};
use manylane_target::{Features, Os, Target};

use super::{Halves, Isa, VECTOR_PASSES};
use crate::llvm::{Attribute, Description, Val};
use crate::lower::neon::NeonSelector;
use crate::lower::{Reprs, Selector};
use crate::registers::{Emitter, Parts, Reg};

const BYTES: Type = Type::I8.with_lanes(16);

pub struct Arm;

/// Calls one of NEON's intrinsics.
fn instruction<'a>(
    e: &Emitter<'a>,
    name: &str,
    result: Type,
    overloads: &[Type],
    args: &[Reg<'a>],
) -> Reg<'a> {
    let overloads: Vec<_> = overloads.iter().map(|&ty| e.ty(ty)).collect();
    let args: Vec<_> = args.iter().map(|arg| arg.val).collect();
    Reg::new(e.llvm.intrinsic(&format!("aarch64.neon.{name}"), &overloads, &args), result)
}

impl Isa for Arm {
    fn expands_scalar_distances(&self) -> bool {
        true
    }

    fn describe(&self, target: &Target) -> Description {
        let mut features = "+neon".to_owned();
        for (feature, name) in [
            (Features::ARMV81A, ",+lse"),
            (Features::ARM_FP16, ",+fullfp16"),
            (Features::ARM_DOT_PROD, ",+dotprod"),
        ] {
            if target.has(feature) {
                features += name;
            }
        }
        Description {
            triple: match target.os {
                Os::Android => c"aarch64-unknown-linux-android",
                Os::Osx => c"arm64-apple-macosx11.0",
                Os::Ios => c"arm64-apple-ios12.0",
                Os::Windows => c"aarch64-pc-windows-msvc",
                _ => c"aarch64-unknown-linux-gnu",
            },
            cpu: "generic".to_owned(),
            features,
            passes: VECTOR_PASSES,
            only_text: false,
        }
    }

    fn halves(&self, target: &Target) -> Halves {
        if target.has(Features::ARM_FP16) { Halves::Arithmetic } else { Halves::Conversions }
    }

    fn prepare_function(&self, e: &Emitter, function: Val) {
        if matches!(e.target.os, Os::Linux | Os::Android) {
            e.llvm.add_attribute(function, None, Attribute::Text("probe-stack", "inline-asm"));
        }
    }

    fn selector(
        &self,
        _: &Emitter,
        _: &Module,
        function: &Function,
        reprs: &mut Reprs,
    ) -> Option<Box<dyn Selector>> {
        Some(Box::new(NeonSelector::new(function, &reprs.use_counts)))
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
        let fits = !table[0].ty.is_ptr() && table.len() <= tables::MOST_REGISTERS;
        fits.then(|| indices().into_iter().map(|part| tables::look_up(e, table, part)).collect())
    }

    fn locks_slowly(&self) -> bool {
        true
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        true
    }

    /// LLVM would turn the usual spelling into `fminnm`, which lets a signalling NaN through.
    fn binary<'a>(&self, e: &Emitter<'a>, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        let y_wins = match op {
            BinaryOp::Fmin => e.compare(Comparison::Flt, y, x),
            BinaryOp::Fmax => e.compare(Comparison::Flt, x, y),
            _ => return None,
        };
        Some(e.select(e.binary(BinaryOp::Or, y_wins, e.compare(Comparison::Fne, x, x)), y, x))
    }
}
