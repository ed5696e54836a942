//! What single instructions cost, alone and in a gang. The unit is the time that a processor takes
//! to issue one simple vector instruction.

use std::ops::AddAssign;

use manylane_ir::{BinaryOp, Function, Op, UnaryOp, Value};

use super::probe::{AccessKind, BLOCK_BYTES, Probe, working_type};
use crate::gang::Setting;

/// What one row of a gang does.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Done once, whatever the lanes.
    pub scalar: f32,
    /// Done for each register that the lanes fill, with elements of 1, 2, 4 and 8 bytes.
    pub vector: [f32; 4],
    /// Done for each lane.
    pub per_lane: f32,
}

impl Work {
    fn scalar(scalar: f32) -> Work {
        Work { scalar, ..Work::default() }
    }

    fn per_lane(per_lane: f32) -> Work {
        Work { per_lane, ..Work::default() }
    }

    pub fn vector(bytes: u32, cost: f32) -> Work {
        let mut work = Work::default();
        work.vector[bytes.clamp(1, 8).ilog2() as usize] = cost;
        work
    }

    pub fn times(self, factor: f32) -> Work {
        Work {
            scalar: self.scalar * factor,
            vector: self.vector.map(|cost| cost * factor),
            per_lane: self.per_lane * factor,
        }
    }

    /// The cost of the vector instructions alone.
    pub fn in_vectors(&self, lanes: u16, setting: &Setting) -> f32 {
        let register = setting.target.vector_bytes() as f32;
        let registers = |bytes: f32| match f32::from(lanes) * bytes / register {
            filled if filled >= 1.0 => filled,
            _ if setting.tuning.has_narrow_registers => 1.0,
            _ => PADDING,
        };
        self.vector.iter().zip([1.0, 2.0, 4.0, 8.0]).map(|(cost, it)| cost * registers(it)).sum()
    }

    pub fn total(&self, lanes: u16, setting: &Setting) -> f32 {
        self.scalar + self.in_vectors(lanes, setting) + self.per_lane * f32::from(lanes)
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Work) {
        self.scalar += other.scalar;
        self.vector.iter_mut().zip(other.vector).for_each(|(sum, cost)| *sum += cost);
        self.per_lane += other.per_lane;
    }
}

/// What an instruction costs on a vector that must be padded to a whole register.
const PADDING: f32 = 3.0;

fn is_division(op: &Op) -> bool {
    matches!(op, Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem))
}

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Binary(BinaryOp::Mul | BinaryOp::SmulHigh | BinaryOp::UmulHigh))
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

/// The cycles until an instruction's result can be used.
pub fn latency(function: &Function, value: Value) -> u32 {
    match &function[value].op {
        Op::Query(..) | Op::PtrAdd | Op::Extract | Op::Concat => 0,
        Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => 12,
        op if is_division(op) => 10,
        Op::Load(_) => 6,
        op if is_product(op) || working_type(function, value).is_float() => 3,
        _ => 1,
    }
}

/// What an instruction costs a work-item that runs alone.
pub fn scalar_cost(function: &Function, value: Value, setting: &Setting) -> f32 {
    let op = &function[value].op;
    let ty = working_type(function, value);
    let registers = ty.bytes(setting.module.address_bits).div_ceil(setting.target.vector_bytes());
    // There are more units for scalar integers than for floats and vectors.
    let speed = if ty.is_float() || ty.is_vector() || !op.is_pure() { 1.0 } else { 0.6 };
    operation_cost(op, setting) * speed * registers.max(1) as f32
}

/// What an instruction that is no load or store costs a row.
pub fn vector_cost(probe: &Probe, value: Value, setting: &Setting) -> Work {
    let inst = &probe.function[value];
    match inst.op {
        _ if !probe.varies(value) => Work::scalar(0.3 * operation_cost(&inst.op, setting)),
        Op::Atomic(_) if probe.shapes.shape(inst.args[0]).lanes.is_uniform() => {
            Work::vector(4, 8.0)
        }
        _ => varying_cost(&probe.function, value, setting),
    }
}

/// What one component of an instruction costs a row whose lanes differ in it. Accesses are taken to
/// be in a row.
pub fn varying_cost(function: &Function, value: Value, setting: &Setting) -> Work {
    let inst = &function[value];
    let ty = working_type(function, value);
    let bits = ty.lane_bits(setting.module.address_bits);
    match inst.op {
        Op::PtrAdd | Op::Extract | Op::Concat => Work::default(),
        Op::Load(_) | Op::Store(_) => Work::vector(bits / 8, 1.0),
        Op::Collective(..) => Work::vector(4, 4.0),
        _ if !setting.target.has_float_vectors() && (ty.is_float() || bits == 64) => {
            Work::per_lane(2.0)
        }
        _ if !inst.op.is_pure() => Work::per_lane(1.0 + inst.args.len() as f32 / 2.0),
        _ if is_division(&inst.op) && bits == 64 => Work::per_lane(4.0),
        Op::Binary(BinaryOp::Mul) if bits == 64 => Work::vector(8, 6.0),
        _ if is_product(&inst.op) && bits == 64 => Work::vector(8, 16.0),
        // Masks are mostly as wide as the 32-bit values that they come from.
        _ if bits == 1 => Work::vector(2, 1.0),
        _ => Work::vector(bits / 8, operation_cost(&inst.op, setting)),
    }
}

/// What a load or a store costs a row.
pub fn access_cost(probe: &Probe, value: Value, kind: AccessKind, is_masked: bool) -> Work {
    let ty = working_type(&probe.function, value);
    let components = f32::from(ty.lanes);
    let bytes = ty.element().bytes(64);
    let blocks = components * bytes as f32 / BLOCK_BYTES as f32;
    let shuffles = components * (1.0 + components.log2());
    let vector = |cost: f32| Work::vector(bytes, cost);
    match kind {
        AccessKind::Uniform => Work::scalar(1.0),
        AccessKind::Contiguous => vector(1.0),
        AccessKind::Butterfly => vector(2.0),
        AccessKind::Transposed => vector(4.0),
        AccessKind::Sequential => Work { per_lane: blocks, ..vector(2.0) },
        AccessKind::Close(distance) => vector(2.0 * distance as f32 / bytes as f32 + shuffles),
        AccessKind::Apart { is_extracted } => {
            let extra = u8::from(is_extracted) + u8::from(is_masked);
            // A store must also take its value out of a vector.
            let is_store = matches!(probe.function[value].op, Op::Store(_));
            let per_lane = blocks.ceil() + f32::from(extra) + if is_store { 0.5 } else { 0.0 };
            Work { per_lane, ..vector(if ty.is_vector() { shuffles } else { 0.0 }) }
        }
    }
}
