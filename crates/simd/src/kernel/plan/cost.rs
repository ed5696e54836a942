//! What a work-item costs, alone and in a gang, as a rough count of instructions.

use manylane_ir::cfg::Loop;
use manylane_ir::{BinaryOp, Block, EntitySet, Function, Op, Terminator, UnaryOp, Value};

use super::probe::{AccessKind, BLOCK_BYTES, Probe, TRIPS, weight, working_type};
use crate::analysis::Order;
use crate::gang::Setting;

/// How much longer a gang stays in a divergent loop than its average work-item does.
const STRAGGLING: f32 = 1.7;

/// The cost of one work-item.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub alone: f32,
    pub in_gang: f32,
    /// The part of `in_gang` that goes to work done lane by lane.
    pub per_lane: f32,
}

impl Costs {
    pub fn of(probe: &Probe, setting: &Setting) -> Costs {
        let loops = &probe.order.loops;
        let mut straggling = EntitySet::<Loop>::new();
        straggling.extend(loops.all.keys().filter(|&id| probe.straggles(id)));
        let mut costs = Costs::default();
        for &block in &probe.order.blocks {
            let straggles = loops.around(block).any(|id| straggling.contains(id));
            let own = block_costs(probe, block, straggles, setting);
            let weight = weight(&probe.order, block);
            let gang_weight =
                weight * if straggles { STRAGGLING } else { 1.0 } / f32::from(probe.lanes);
            costs.alone += weight * own.alone;
            costs.in_gang += gang_weight * (own.in_gang + own.per_lane);
            costs.per_lane += gang_weight * own.per_lane;
        }
        costs
    }

    pub fn per_lane_share(self) -> f32 {
        self.per_lane / self.in_gang.max(f32::MIN_POSITIVE)
    }
}

/// The cost of one work-item that keeps the source's vectors whole.
pub fn whole_cost(function: &Function, setting: &Setting) -> f32 {
    let order = Order::new(function);
    let block_cost = |&block: &Block| {
        let insts = function[block].insts.iter().map(|&inst| scalar_cost(function, inst, setting));
        let branches = matches!(function[block].terminator, Terminator::Branch { .. });
        weight(&order, block) * (insts.sum::<f32>() + f32::from(u8::from(branches)))
    };
    order.blocks.iter().map(block_cost).sum()
}

/// The costs of one run of a block, by a work-item and by a whole gang. Work done lane by lane is
/// not yet counted in `in_gang`.
fn block_costs(probe: &Probe, block: Block, is_masked: bool, setting: &Setting) -> Costs {
    let function = &probe.function;
    let mut costs = Costs::default();
    for value in probe.instructions(block) {
        let (whole, each_lane) = match probe.access_kind(value, is_masked) {
            Some(kind) => access_cost(probe, value, kind, is_masked),
            None => vector_cost(probe, value, setting),
        };
        costs.alone += scalar_cost(function, value, setting);
        costs.in_gang += whole;
        costs.per_lane += each_lane * f32::from(probe.lanes);
    }
    if probe.shapes.join_diverges(block) {
        costs.in_gang += function[block].params.len() as f32;
    }
    if let Terminator::Branch { .. } = function[block].terminator {
        let ends_loop =
            probe.order.loops.innermost(block).is_some_and(|id| probe.leaves(id, block));
        let misses = setting.tuning.misprediction * if ends_loop { 3.0 / TRIPS } else { 1.0 };
        let is_erratic = probe.branches_erratically(block);
        costs.alone += if is_erratic { 1.0 + misses } else { 1.0 };
        costs.in_gang += if is_erratic { 3.0 } else { 1.0 };
    }
    costs
}

fn is_division(op: &Op) -> bool {
    matches!(op, Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem))
}

/// The cost of an operation on one register.
fn operation_cost(op: &Op, setting: &Setting) -> f32 {
    match op {
        Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => setting.tuning.float_division,
        _ if is_division(op) => setting.tuning.integer_division,
        Op::Query(..) | Op::PtrAdd | Op::Barrier(_) | Op::GlobalAddress(_) | Op::SlotAddress(_) => {
            0.0
        }
        _ => 1.0,
    }
}

fn scalar_cost(function: &Function, value: Value, setting: &Setting) -> f32 {
    let op = &function[value].op;
    let ty = working_type(function, value);
    let registers = ty.bytes(setting.module.address_bits).div_ceil(setting.target.vector_bytes());
    // There are more units for scalar integers than for floats and vectors.
    let speed = if ty.is_float() || ty.is_vector() || !op.is_pure() { 1.0 } else { 0.6 };
    operation_cost(op, setting) * speed * registers.max(1) as f32
}

/// What an instruction costs a gang once, and what it costs again for each lane.
fn vector_cost(probe: &Probe, value: Value, setting: &Setting) -> (f32, f32) {
    let inst = &probe.function[value];
    let ty = working_type(&probe.function, value);
    let bits = ty.lane_bits(setting.module.address_bits);
    match inst.op {
        _ if !probe.varies(value) || inst.op == Op::PtrAdd => {
            (0.3 * operation_cost(&inst.op, setting), 0.0)
        }
        Op::Extract | Op::Concat => (0.0, 0.0),
        Op::Atomic(_) if probe.shapes.shape(inst.args[0]).lanes.is_uniform() => (8.0, 0.0),
        Op::Collective(..) => (4.0, 0.0),
        _ if !setting.target.has_float_vectors() && (ty.is_float() || bits == 64) => (0.0, 2.0),
        _ if !inst.op.is_pure() => (0.0, 1.0 + inst.args.len() as f32 / 2.0),
        _ if is_division(&inst.op) && bits == 64 => (0.0, 4.0),
        Op::Binary(BinaryOp::Mul | BinaryOp::SmulHigh | BinaryOp::UmulHigh) if bits == 64 => {
            (12.0, 0.0)
        }
        _ => (operation_cost(&inst.op, setting) * (bits as f32 / 32.0).max(0.5), 0.0),
    }
}

/// Like [`vector_cost`], for a load or store.
fn access_cost(probe: &Probe, value: Value, kind: AccessKind, is_masked: bool) -> (f32, f32) {
    let ty = working_type(&probe.function, value);
    let components = f32::from(ty.lanes);
    let bytes = ty.element().bytes(64) as f32;
    let registers = (bytes / 4.0).max(0.5);
    let blocks = components * bytes / BLOCK_BYTES as f32;
    let shuffles = components * registers * (1.0 + components.log2());
    match kind {
        AccessKind::Uniform => (1.0, 0.0),
        AccessKind::Contiguous => (registers, 0.0),
        AccessKind::Butterfly => (2.0 * registers, 0.0),
        AccessKind::Transposed => (4.0 * registers, 0.0),
        AccessKind::Sequential => (f32::from(probe.lanes) * blocks + 2.0 * registers, 0.0),
        AccessKind::Close(distance) => (distance as f32 / 2.0 + shuffles, 0.0),
        AccessKind::Apart { is_extracted } => {
            let extra = u8::from(is_extracted) + u8::from(is_masked);
            (if ty.is_vector() { shuffles } else { 0.0 }, blocks.ceil() + f32::from(extra))
        }
    }
}
