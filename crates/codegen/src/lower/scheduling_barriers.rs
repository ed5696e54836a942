//! Scheduling barriers, which keep LLVM from separating the rows that the vectorizer interleaved.
//!
//! Given `a1 b1 a2 b2 a3 b3`, its scheduler would write `a1 a2 a3 b1 b2 b3` to save registers, and
//! the processor would then wait on each result. It moves nothing past a barrier.

use manylane_analysis::{longest_chain, most_live};
use manylane_ir::{Block, Op, Value};

use super::function::Lowering;
use crate::Level;
use crate::registers::Emitter;

/// The machine instructions between barriers: few enough for the processor to overlap in any order.
const STRETCH: usize = 48;

/// Waiting on so many operations of floats, each for the one before, costs more than spilling does.
const LONG_FLOAT_CHAIN: u32 = 12;

impl Lowering<'_, '_> {
    /// The instructions of a block that a barrier should follow, last first.
    pub fn scheduling_barriers(&self, block: Block) -> Vec<Value> {
        let insts = &self.function[block].insts;
        let sizes = || insts.iter().map(|&inst| self.registers(inst));
        let size = sizes().sum();
        if !self.e.isa.keeps_interleaving()
            || size < 3 * STRETCH
            || !(self.has_long_chains_and_room(block) || self.interleaves_floats(block, size))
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

    fn has_long_chains_and_room(&self, block: Block) -> bool {
        let target = self.e.target;
        let registers = |value| self.registers(value) as u32;
        let pressure =
            || most_live(self.function, &[block], &self.reprs.use_counts, registers, |_| true);
        longest_chain(self.function, &[block], |_| 1) >= 2 * target.cpu_tuning().look_ahead
            && pressure().registers <= target.vector_registers()
    }

    /// Whether a block of so many machine instructions has long chains of floats side by side.
    fn interleaves_floats(&self, block: Block, size: usize) -> bool {
        let function = self.function;
        let is_arithmetic = |it: Value| {
            function.ty(it).is_float()
                && matches!(function[it].op, Op::Fma | Op::Binary(_) | Op::Unary(_))
        };
        let insts = function[block].insts.iter().copied();
        let vectors = Vec::from_iter(insts.filter(|&it| self.registers(it) > 0));
        let waits = |pair: &&[Value]| {
            self.registers(pair[1]) == 1 && function[pair[1]].args.contains(&pair[0])
        };
        self.e.level == Level::Full
            && 4 * vectors.windows(2).filter(waits).count() < size
            && longest_chain(function, &[block], |it| is_arithmetic(it).into()) >= LONG_FLOAT_CHAIN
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
