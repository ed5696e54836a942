//! Scheduling barriers, which keep LLVM from separating the rows that the vectorizer interleaved.
//!
//! Given `a1 b1 a2 b2 a3 b3`, its scheduler would write `a1 a2 a3 b1 b2 b3` to save registers that
//! are not scarce, and the processor would then wait on each result. It moves nothing past a
//! barrier.

use manylane_analysis::{longest_chain, most_live};
use manylane_ir::{Block, Op, Value};

use super::function::Lowering;
use crate::registers::Emitter;

/// The machine instructions between barriers: few enough for the processor to overlap in any order.
const STRETCH: usize = 48;

impl Lowering<'_, '_> {
    /// The instructions of a block that a barrier should follow, last first.
    pub fn scheduling_barriers(&self, block: Block) -> Vec<Value> {
        let insts = &self.function[block].insts;
        let sizes = || insts.iter().map(|&inst| self.registers(inst));
        let target = self.e.target;
        let registers = |value| self.registers(value) as u32;
        if !self.e.isa.keeps_interleaving()
            || sizes().sum::<usize>() < 3 * STRETCH
            || longest_chain(self.function, &[block], |_| 1) < 2 * target.cpu_tuning().look_ahead
            || most_live(self.function, &[block], &self.reprs.use_counts, registers, |_| true)
                .registers
                > target.vector_registers()
        {
            return Vec::new();
        }
        let mut since = 0;
        let ends_stretch = |&(_, size): &(Value, usize)| {
            since = if since >= STRETCH { size } else { since + size };
            since >= STRETCH
        };
        let barriers =
            insts.iter().copied().zip(sizes()).filter(ends_stretch).map(|(inst, _)| inst);
        barriers.collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// An instruction of the block that must stay scalar. LLVM vectorizes no loop that has a barrier.
    pub fn vectorization_barrier(&self, block: Block) -> Option<Value> {
        self.function[block].insts.iter().copied().find(|&value| {
            let inst = &self.function[value];
            let Op::Binary(op) = inst.op else { return false };
            let has_constant = self.function.as_constant(inst.args[1]).is_some();
            Emitter::may_vectorize_wrongly(op, inst.ty, has_constant)
        })
    }

    pub fn bar_scheduling_after(&self, value: Value) {
        self.e.llvm.intrinsic("fake.use", &[], &[self.values[value][0].val]);
    }

    /// The vector registers that hold a value.
    fn registers(&self, value: Value) -> usize {
        let ty = self.function.ty(value);
        let is_vector = (ty.is_vector() || ty.is_float()) && !ty.is_bool();
        if is_vector && !self.is_deferred(value) { self.own_repr(value).parts().count() } else { 0 }
    }
}
