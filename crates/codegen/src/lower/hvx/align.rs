//! Where addresses lie within a vector's bytes.
//!
//! An unaligned access takes a whole packet's memory slots and its permute unit. So accesses that
//! are aligned must be known to be.

use std::collections::BTreeSet;

use manylane_analysis::{Context, LowBits, Ranges, constant_offset};
use manylane_ir::cfg::Loops;
use manylane_ir::{
    Access, Block, EntitySet, Function, LaunchFacts, Module, Op, SecondaryMap, Value,
};

use crate::isa::hexagon::REGISTER_BYTES;

/// What is known of one function's addresses.
#[derive(Default)]
pub struct Alignments {
    known: SecondaryMap<Value, LowBits>,
    /// The address of each vector load, as a value and a constant offset.
    pub(super) loads: BTreeSet<(Value, i64)>,
    /// Likewise for stores.
    pub(super) stores: BTreeSet<(Value, i64)>,
    /// The values that are computed in a loop with no loop inside it.
    pub(super) in_inner_loop: EntitySet<Value>,
}

impl Alignments {
    pub fn new(module: &Module, function: &Function, order: &[Block]) -> Alignments {
        let facts = LaunchFacts::default();
        let ranges = Ranges::new(
            function,
            &Context::new(module.address_bits, &facts).with_globals(&module.globals),
        );
        let loops = Loops::of(ranges.cfg());
        let outer: BTreeSet<_> = loops.all.values().filter_map(|data| data.parent).collect();
        let mut this = Alignments::default();
        for &block in order {
            let is_inner = loops.innermost(block).is_some_and(|it| !outer.contains(&it));
            for &value in function[block].params.iter().chain(&function[block].insts) {
                this.known[value] = ranges.of(function, value).low;
                this.in_inner_loop.extend(is_inner.then_some(value));
                let inst = &function[value];
                let accesses = match inst.op {
                    Op::Load(_) if inst.ty.is_vector() => &mut this.loads,
                    Op::Store(_) if function.ty(inst.args[1]).is_vector() => &mut this.stores,
                    _ => continue,
                };
                accesses.insert(constant_offset(function, inst.args[0]));
            }
        }
        this
    }

    /// How many bytes into a vector an address lies, if that is known.
    pub(super) fn phase(&self, address: Value) -> Option<u32> {
        self.known[address].remainder(REGISTER_BYTES)
    }

    /// An access, with all the alignment that its address is known to have.
    pub fn improve(&self, address: Value, access: Access) -> Access {
        let zeros = self.known[address].zeros().min(REGISTER_BYTES.ilog2());
        Access { align: access.align.max(1 << zeros), ..access }
    }
}
