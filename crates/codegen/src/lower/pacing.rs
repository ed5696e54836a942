//! Keeps LLVM's scheduler from parting independent chains of instructions that come interleaved.
//!
//! To save registers that are not scarce, it would finish one chain before it starts the next, and
//! the processor would then wait on each result. Nothing is moved past a stop.

use manylane_ir::{Block, Value};
use rustc_hash::FxHashMap;

use super::function::Lowering;

/// The machine instructions between stops: few enough for the processor to overlap in any order.
const STRETCH: usize = 48;

impl Lowering<'_, '_> {
    /// The instructions of a block that a stop should follow, last first.
    pub fn stops(&self, block: Block) -> Vec<Value> {
        let insts = &self.function[block].insts;
        let sizes = || insts.iter().map(|&inst| self.registers(inst));
        if !self.e.isa.keeps_interleaving()
            || sizes().sum::<usize>() < 3 * STRETCH
            || self.longest_chain(block) < 2 * self.e.target.cpu_tuning().look_ahead as usize
            || self.pressure(block) > self.e.target.vector_registers() as usize
        {
            return Vec::new();
        }
        let mut since = 0;
        let ends_stretch = |&(_, size): &(Value, usize)| {
            since = if since >= STRETCH { size } else { since + size };
            since >= STRETCH
        };
        let stops = insts.iter().copied().zip(sizes()).filter(ends_stretch).map(|(inst, _)| inst);
        stops.collect::<Vec<_>>().into_iter().rev().collect()
    }

    pub fn stop_after(&self, value: Value) {
        self.e.llvm.intrinsic("fake.use", &[], &[self.values[value][0].val]);
    }

    /// The vector registers that hold a value.
    fn registers(&self, value: Value) -> usize {
        let ty = self.function.ty(value);
        let is_vector = (ty.is_vector() || ty.is_float()) && !ty.is_bool();
        if is_vector && !self.is_deferred(value) {
            self.own_shape(value).parts().count()
        } else {
            0
        }
    }

    fn longest_chain(&self, block: Block) -> usize {
        let mut lengths = FxHashMap::default();
        for &inst in &self.function[block].insts {
            let before = self.function[inst].args.iter().filter_map(|arg| lengths.get(arg)).max();
            lengths.insert(inst, before.unwrap_or(&0) + 1);
        }
        lengths.into_values().max().unwrap_or(0)
    }

    /// The most registers that a block's own values take at once, in the order that they come in.
    fn pressure(&self, block: Block) -> usize {
        let data = &self.function[block];
        let (mut uses_left, mut live, mut most) = (FxHashMap::default(), 0, 0);
        for &value in data.params.iter().chain(&data.insts) {
            for arg in &self.function[value].args {
                if let Some(left) = uses_left.get_mut(arg) {
                    *left -= 1;
                    live -= if *left == 0 { self.registers(*arg) } else { 0 };
                }
            }
            uses_left.insert(value, self.shapes.use_counts[value]);
            live += self.registers(value);
            most = most.max(live);
        }
        most
    }
}
