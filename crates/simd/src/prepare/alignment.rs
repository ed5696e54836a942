//! Takes back the alignment that accesses claim, where it cannot be proved.
//!
//! Programs cast unaligned pointers, as in `*(global uint *)(bytes + i)`, and processors let them.
//! Tables, windows and interleaved arrays would drop the low bits of such an address.

use manylane_analysis::Ranges;
use manylane_ir::{Function, Op};

use crate::gang::Setting;

pub fn prove_alignment(function: &mut Function, setting: &Setting) {
    let ranges = Ranges::new(function, &setting.context().with_globals(&setting.module.globals));
    for inst in function.instructions().collect::<Vec<_>>() {
        let Some(&pointer) = function[inst].args.first() else { continue };
        let proved = 1 << ranges.of(function, pointer).low.zeros().min(31);
        if let Op::Load(access) | Op::Store(access) = &mut function[inst].op {
            access.align = access.align.min(proved);
        }
    }
}
