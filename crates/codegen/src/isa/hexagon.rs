//! Hexagon, with HVX's 128-byte vectors.

use manylane_target::{Features, Target};

use super::{Halves, Isa, VECTOR_PASSES};
use crate::llvm::Description;

pub struct Hexagon;

impl Isa for Hexagon {
    fn describe(&self, target: &Target) -> Description {
        let is_v65 = target.has(Features::HVX_V65) && !target.has(Features::HVX_V66);
        let version = if is_v65 { 65 } else { 66 };
        let vectors = target.has(Features::HVX).then(|| format!("+hvxv{version},+hvx-length128b"));
        Description {
            triple: c"hexagon-unknown-linux-musl",
            cpu: format!("hexagonv{version}"),
            features: vectors.unwrap_or_default(),
            passes: VECTOR_PASSES,
            only_text: false,
        }
    }

    fn halves(&self, _: &Target) -> Halves {
        Halves::Nothing
    }

    fn has_integer_masks(&self, _: &Target) -> bool {
        true
    }
}
