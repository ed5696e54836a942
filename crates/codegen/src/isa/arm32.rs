//! ARMv7, with NEON for integers. NEON flushes subnormal floats to zero there, so each lane of floats
//! is computed by the scalar unit.

use manylane_ir::Type;
use manylane_target::{Features, Os, Target};

use super::{Halves, Isa, VECTOR_PASSES};
use crate::llvm::Description;
use crate::registers::Emitter;

pub struct Arm32;

impl Isa for Arm32 {
    fn expands_scalar_distances(&self) -> bool {
        true
    }

    fn describe(&self, target: &Target) -> Description {
        let is_v7s = target.has(Features::ARMV7S);
        Description {
            triple: match target.os {
                Os::Android => c"armv7-unknown-linux-androideabi",
                Os::Ios if is_v7s => c"armv7s-apple-ios9.0",
                Os::Ios => c"armv7-apple-ios9.0",
                _ => c"armv7-unknown-linux-gnueabihf",
            },
            cpu: if is_v7s { "swift" } else { "generic" }.to_owned(),
            features: "+neon,-neonfp".to_owned(),
            passes: VECTOR_PASSES,
            only_text: false,
        }
    }

    fn halves(&self, _: &Target) -> Halves {
        Halves::Nothing
    }

    fn part_lanes(&self, e: &Emitter, ty: Type) -> u16 {
        if ty.is_float() { 1 } else { (128 / e.lane_bits(ty)) as u16 }
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        true
    }
}
