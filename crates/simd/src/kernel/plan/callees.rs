//! What the functions that a kernel calls cost, taking it that all their values vary.

use manylane_analysis::{most_live, use_counts};
use manylane_ir::{FuncId, Op, Value};
use rustc_hash::FxHashMap;

use super::cost::{self, Work};
use super::probe::{weight, working_type};
use crate::analysis::Order;
use crate::gang::Setting;

/// The cost of one call.
#[derive(Clone, Copy, Default)]
pub struct CallCost {
    pub alone: f32,
    pub in_lanes: Work,
    /// The 32-bit vectors that a row holds at once.
    pub pressure: u32,
}

#[derive(Default)]
pub struct Callees {
    costs: FxHashMap<FuncId, CallCost>,
    /// Those of all the functions that have been priced, each counted once.
    pub instructions: u32,
}

impl Callees {
    pub fn cost(&mut self, id: FuncId, setting: &Setting) -> CallCost {
        if let Some(&known) = self.costs.get(&id) {
            return known;
        }
        let function = &setting.module.functions[id];
        let order = Order::new(function);
        let registers = |value: Value| {
            let ty = function.ty(value);
            if ty.is_ptr() { 0 } else { ty.bytes(64).div_ceil(4) }
        };
        let is_hot = |block| !order.is_cold(block);
        let pressure = most_live(function, &order.blocks, &use_counts(function), registers, is_hot);
        let mut total = CallCost { pressure: pressure.registers, ..CallCost::default() };
        for &block in &order.blocks {
            let weight = weight(&order, block);
            self.instructions += function[block].insts.len() as u32;
            for &inst in &function[block].insts {
                let own = match function[inst].op {
                    Op::Call(inner) => self.cost(inner, setting),
                    _ => CallCost {
                        alone: cost::scalar_cost(function, inst, setting),
                        in_lanes: cost::varying_cost(function, inst, setting)
                            .times(working_type(function, inst).lanes.into()),
                        pressure: 0,
                    },
                };
                total.alone += weight * own.alone;
                total.in_lanes += own.in_lanes.times(weight);
                total.pressure = total.pressure.max(own.pressure);
            }
        }
        self.costs.insert(id, total);
        total
    }
}
