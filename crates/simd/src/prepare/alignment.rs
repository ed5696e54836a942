//! Takes back the alignment that accesses claim, where it cannot be proved.
//!
//! Programs cast unaligned pointers, as in `*(global uint *)(bytes + i)`, and processors let them.
//! Tables, windows and interleaved arrays would drop the low bits of such an address.

use manylane_analysis::Ranges;
use manylane_ir::{Function, Op};

use crate::edit::address_count;
use crate::gang::Setting;

pub fn prove_alignment(function: &mut Function, setting: &Setting) {
    let ranges = Ranges::new(function, &setting.context().with_globals(&setting.module.globals));
    for inst in function.instructions().collect::<Vec<_>>() {
        let addresses = function[inst].args.iter().take(address_count(&function[inst].op));
        let zeros = addresses.map(|&it| ranges.of(function, it).low.zeros()).fold(31, u32::min);
        if let Op::Load(access) | Op::Store(access) | Op::Copy(access) | Op::Fill(access) =
            &mut function[inst].op
        {
            access.align = access.align.min(1 << zeros);
        }
    }
}
