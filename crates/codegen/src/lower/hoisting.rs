//! Loops that LLVM should hoist nothing from.
//!
//! It hoists every load that it can, whether or not a register is free for it. In a product of tiles
//! that copies a tile to the stack, to be read back from there a few times.

use manylane_analysis::homes;
use manylane_ir::cfg::{Cfg, Loop, Loops};
use manylane_ir::{Block, Op, Value};

use super::function::Lowering;
use crate::Level;

/// A loop that counts to no more than this does not repay spilling a broadcast to save making it.
const SHORT_LOOP: u64 = 64;

impl Lowering<'_, '_> {
    /// The loops that load more invariant vectors than there are registers.
    pub fn latches_of_crowded_loops(&self) -> Vec<Block> {
        if self.e.level != Level::Full || !self.e.isa.keeps_interleaving() {
            return Vec::new();
        }
        let function = self.function;
        let cfg = Cfg::of(function);
        let loops = Loops::of(&cfg);
        let homes = homes(function, &cfg);
        let is_crowded = |id: Loop| {
            let own = loops[id].blocks.iter().filter(|&&block| loops.innermost(block) == Some(id));
            let is_invariant_load = |value: Value| {
                let inst = &function[value];
                matches!(inst.op, Op::Load(_))
                    && homes[inst.args[0]].is_none_or(|home| !loops.contains(id, home))
            };
            let is_short = loops[id].latches.iter().any(|&latch| self.tests_small_count(latch))
                || self.tests_small_count(loops[id].header);
            let is_hoisted = |&&value: &&Value| match function[value].op {
                Op::Splat => is_short && is_invariant_load(function[value].args[0]),
                _ => function.ty(value).is_vector() && is_invariant_load(value),
            };
            let hoisted = own.flat_map(|&block| &function[block].insts).filter(is_hoisted);
            let registers = |&value: &Value| match function[value].op {
                Op::Splat => 1,
                _ => self.repr(value).parts().count() as u32,
            };
            hoisted.map(registers).sum::<u32>() > self.e.target.vector_registers()
        };
        let crowded = loops.all.keys().filter(|&id| is_crowded(id));
        crowded.flat_map(|id| loops[id].latches.iter().copied()).collect()
    }

    fn tests_small_count(&self, block: Block) -> bool {
        let function = self.function;
        let test = function[block].terminator.operand().map(|it| &function[it]);
        let is_small = |&arg: &Value| function.as_constant(arg).is_some_and(|it| it <= SHORT_LOOP);
        test.is_some_and(|test| matches!(test.op, Op::Compare(_)) && test.args.iter().any(is_small))
    }
}
