//! What a kernel would cost with lanes along one dimension, and what it would need.
//!
//! Costs are rough counts of instructions. A loop is taken to run [`TRIPS`] times.

use manylane_ir::{
    BinaryOp, Block, EntitySet, Function, Op, SecondaryMap, Terminator, Type, UnaryOp, Value,
};

use super::walks::{self, Walks};
use crate::analysis::{Divergence, Order, Origins, Rules, Shape, Step, View, lane_offsets};
use crate::gang::Setting;
use crate::{Gang, prepare};

const TRIPS: f32 = 16.0;

/// How much longer a gang stays in a divergent loop than its average work-item does.
const STRAGGLING: f32 = 1.7;

/// What a branch on data costs scalar code, in wrong predictions.
const MISPREDICTION: f32 = 6.0;

/// A kernel as a gang of one register would see it.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The cost of one work-item in a gang.
    pub vector_cost: f32,
    /// The cost of one work-item alone.
    pub scalar_cost: f32,
    /// The instructions that would be vectors, each counted once.
    pub vector_instructions: u32,
    /// The loads and stores among those.
    pub vector_accesses: u32,
    /// The most 32-bit vectors that are live at once.
    pub pressure: u32,
    pub walks: Walks,
    /// Whether some branch depends on data that differs among work-items.
    pub has_erratic_branch: bool,
    /// The step between rows of an access whose lanes lie in different cache lines.
    pub column_step: Option<u32>,
    /// The width of the narrowest scalars that lie side by side in memory.
    pub narrowest_bits: Option<u32>,
    /// The 32-bit vectors that the hottest loop carries, if there is a loop.
    pub carried: Option<u32>,
    pub has_divergent_loop: bool,
    /// A loop's load that all rows share.
    pub rows_share_loads: bool,
    /// The size of the scalars of an access in which it is the rows that lie side by side.
    pub transposed_bytes: Option<u32>,
    /// The share of the cost that goes to work done lane by lane.
    pub per_lane_share: f32,
    /// An access whose lanes are permuted, which is cheap only within a register.
    pub has_exchange: bool,
    /// A loop that may wait for another work-item, which must then not be in its gang.
    pub may_spin: bool,
}

pub fn profile(kernel: &Function, setting: &Setting, [across, down]: [u8; 2]) -> Profile {
    let mut function = kernel.clone();
    prepare::normalize(&mut function);
    let gang = Gang { lanes: (setting.target.vector_bytes() / 4) as u16, rows: 2 };
    let (order, origins) = (Order::new(&function), Origins::new(&function));
    let analyze = |function: &Function, origins: &Origins| {
        let rules = setting.rules(gang, View::Planned { across, down }, origins);
        Divergence::new(function, &order, Rules { hopeful: true, ..rules })
    };
    let mut shapes = analyze(&function, &origins);
    let (size, walks) = (function.values.len(), walks::find(&function, &order, &shapes));
    prepare::permute_exchanges(&mut function, &order, &shapes, gang);
    let has_exchange = function.values.len() > size;
    prepare::regroup_accesses(&mut function, &order, &shapes, &origins);
    if function.values.len() > size {
        shapes = analyze(&function, &Origins::new(&function));
    }

    let profile = Profile {
        has_exchange,
        walks,
        pressure: pressure(&function, &order, &shapes),
        ..Profile::default()
    };
    let mut survey = Survey { function: &function, order: &order, shapes, setting, gang, profile };
    let weights = weights(&order);
    order.blocks.iter().for_each(|&block| survey.block(block, weights[block]));
    survey.hottest_loop(&weights);
    let mut profile = survey.profile;
    profile.per_lane_share /= profile.vector_cost.max(1.0);
    profile.vector_cost /= f32::from(gang.lanes);
    profile
}

/// The cost of one work-item that keeps the source's vectors whole.
pub fn whole_cost(function: &Function, setting: &Setting) -> f32 {
    let order = Order::new(function);
    let weights = weights(&order);
    let block_cost = |&block: &Block| {
        let insts = function[block].insts.iter().map(|&inst| scalar_cost(function, inst, setting));
        let branches = matches!(function[block].terminator, Terminator::Branch { .. });
        weights[block] * (insts.sum::<f32>() + f32::from(u8::from(branches)))
    };
    order.blocks.iter().map(block_cost).sum()
}

fn weights(order: &Order) -> SecondaryMap<Block, f32> {
    let mut weights = SecondaryMap::new();
    for &block in order.blocks.iter().filter(|&&block| !order.is_cold(block)) {
        weights[block] = TRIPS.powi(order.loops.around(block).count().min(4) as i32);
    }
    weights
}

/// Counts each varying value as live from its definition to its last use in the order of blocks.
fn pressure(function: &Function, order: &Order, shapes: &Divergence) -> u32 {
    let (mut live, mut count, mut most) = (EntitySet::new(), 0, 0);
    let registers = |value| match shapes.shape(value).lanes {
        Step::Varying if !function.ty(value).is_bool() && function[value].op != Op::PtrAdd => {
            function.ty(value).bytes(64).div_ceil(4)
        }
        _ => 0,
    };
    for block in order.blocks.iter().rev().map(|&block| &function[block]) {
        let uses = block.insts.iter().rev().map(|&inst| (Some(inst), function[inst].args.clone()));
        let params = block.params.iter().map(|&param| (Some(param), Default::default()));
        let end = (None, block.terminator.values().collect());
        for (defined, used) in std::iter::once(end).chain(uses).chain(params) {
            count -= defined.filter(|&value| live.remove(value)).map_or(0, registers);
            count += used
                .iter()
                .filter(|&&arg| live.insert(arg))
                .map(|&arg| registers(arg))
                .sum::<u32>();
            most = if block.cold { most } else { most.max(count) };
        }
    }
    most
}

/// The type that an instruction works on.
fn working_type(function: &Function, value: Value) -> Type {
    match function[value].op {
        Op::Store(_) | Op::Atomic(_) | Op::Compare(_) => {
            function.ty(*function[value].args.last().unwrap_or(&value))
        }
        _ => function.ty(value),
    }
}

fn is_division(function: &Function, value: Value) -> bool {
    use BinaryOp::*;
    matches!(function[value].op, Op::Binary(Sdiv | Udiv | Srem | Urem))
}

/// The cost of an operation on one register.
fn operation_cost(function: &Function, value: Value) -> f32 {
    match function[value].op {
        Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => 8.0,
        _ if is_division(function, value) => 6.0,
        Op::Query(..) | Op::PtrAdd | Op::Barrier(_) | Op::GlobalAddress(_) | Op::SlotAddress(_) => {
            0.0
        }
        _ => 1.0,
    }
}

fn scalar_cost(function: &Function, value: Value, setting: &Setting) -> f32 {
    let ty = working_type(function, value);
    let registers = ty.bytes(setting.module.address_bits).div_ceil(setting.target.vector_bytes());
    // There are more units for scalar integers than for floats and vectors.
    let speed =
        if ty.is_float() || ty.is_vector() || !function[value].op.is_pure() { 1.0 } else { 0.6 };
    operation_cost(function, value) * speed * registers.max(1) as f32
}

struct Survey<'a> {
    function: &'a Function,
    order: &'a Order,
    shapes: Divergence,
    setting: &'a Setting<'a>,
    gang: Gang,
    profile: Profile,
}

impl Survey<'_> {
    fn block(&mut self, block: Block, weight: f32) {
        let (function, loops) = (self.function, &self.order.loops);
        let diverges = |&id: &_| !self.shapes.deferred_exits(id).is_empty();
        // A loop whose work-items are a constant stride apart ends for all at about the same time.
        let straggles = loops.around(block).filter(diverges).any(|id| {
            let exits = loops[id]
                .blocks
                .iter()
                .filter(|&&b| function.successors(b).any(|next| !loops.contains(id, next)));
            exits
                .filter_map(|&b| function[b].terminator.operand())
                .any(|condition| self.depends_on_data(condition))
        });
        let is_masked = !self.shapes.is_full(block);
        let gang_weight = if straggles { weight * STRAGGLING } else { weight };
        self.profile.has_divergent_loop |= straggles && weight > 0.0;
        for &value in &function[block].insts {
            self.profile.scalar_cost += weight * scalar_cost(function, value, self.setting);
            let (whole, per_lane) = self.instruction(value, is_masked && straggles, weight);
            self.profile.vector_cost += gang_weight * (whole + per_lane);
            self.profile.per_lane_share += gang_weight * per_lane;
        }
        let blends = function[block].params.len() * usize::from(self.shapes.join_diverges(block));
        self.profile.vector_cost += gang_weight * blends as f32;
        if let Terminator::Branch { condition, .. } = function[block].terminator {
            let leaves = |id| function.successors(block).any(|next| !loops.contains(id, next));
            let ends_loop = loops.innermost(block).is_some_and(leaves);
            let is_erratic = self.depends_on_data(condition);
            self.profile.has_erratic_branch |= is_erratic;
            let misses = if ends_loop { 3.0 * MISPREDICTION / TRIPS } else { MISPREDICTION };
            self.profile.scalar_cost += weight * if is_erratic { 1.0 + misses } else { 1.0 };
            self.profile.vector_cost += gang_weight * if is_erratic { 3.0 } else { 1.0 };
            self.profile.may_spin |= ends_loop && self.comes_from_atomic(condition, 0);
        }
    }

    fn depends_on_data(&self, condition: Value) -> bool {
        !self.is_made_of_counters(condition, 0)
    }

    fn is_made_of_counters(&self, condition: Value, depth: u32) -> bool {
        let inst = &self.function[condition];
        let counts = |&value: &Value| self.shapes.shape(value).lanes != Step::Varying;
        counts(&condition)
            || match inst.op {
                Op::Compare(_) => inst.args.iter().all(counts),
                Op::Binary(_) | Op::Unary(_) if depth < 8 => {
                    inst.args.iter().all(|&arg| self.is_made_of_counters(arg, depth + 1))
                }
                _ => false,
            }
    }

    fn comes_from_atomic(&self, value: Value, depth: u32) -> bool {
        let inst = &self.function[value];
        match inst.op {
            Op::Atomic(_) => true,
            Op::Load(access) => access.volatile,
            // Any parameter may stand for an atomic's result from the round before.
            Op::Param => self.function.values.values().any(|other| {
                matches!(other.op, Op::Atomic(atomic) if !matches!(atomic.op, manylane_ir::AtomicOp::Update(_)))
            }) && self.shapes.shape(value).lanes == Step::Varying,
            _ => depth < 4 && inst.args.iter().any(|&arg| self.comes_from_atomic(arg, depth + 1)),
        }
    }

    /// An instruction's cost for a gang: in whole vectors, and lane by lane.
    fn instruction(&mut self, value: Value, is_masked: bool, weight: f32) -> (f32, f32) {
        let (function, lanes) = (self.function, f32::from(self.gang.lanes));
        let (inst, ty) = (&function[value], working_type(function, value));
        let bits = ty.lane_bits(self.setting.module.address_bits);
        let registers = (bits as f32 / 32.0).max(0.5);
        let shape = self.shapes.shape(value);
        let is_access = matches!(inst.op, Op::Load(access) | Op::Store(access) if !access.volatile);
        if shape.lanes != Step::Varying && !is_access || inst.op == Op::PtrAdd {
            return (0.3 * operation_cost(function, value), 0.0);
        }
        self.profile.vector_instructions += u32::from(shape.lanes == Step::Varying);
        match inst.op {
            _ if is_access => self.access(value, is_masked, weight),
            Op::Extract | Op::Concat => (0.0, 0.0),
            Op::Atomic(_) if self.shapes.shape(inst.args[0]).lanes.is_uniform() => (8.0, 0.0),
            Op::Collective(..) => (4.0, 0.0),
            _ if !self.setting.target.has_float_vectors() && (ty.is_float() || bits == 64) => {
                (0.0, lanes * 2.0)
            }
            _ if !inst.op.is_pure() => (0.0, lanes * (1.0 + inst.args.len() as f32 / 2.0)),
            _ if is_division(function, value)
                && (bits == 64 || function.as_constant(inst.args[1]).is_none()) =>
            {
                (0.0, lanes * 4.0)
            }
            Op::Binary(BinaryOp::Mul | BinaryOp::SmulHigh | BinaryOp::UmulHigh) if bits == 64 => {
                (12.0, 0.0)
            }
            _ => (operation_cost(function, value) * registers, 0.0),
        }
    }

    fn access(&mut self, value: Value, is_masked: bool, weight: f32) -> (f32, f32) {
        let (function, lanes) = (self.function, f32::from(self.gang.lanes));
        let (pointer, ty) = (function[value].args[0], working_type(function, value));
        let Shape { lanes: step, rows, .. } = self.shapes.shape(pointer);
        let bytes = ty.element().bytes(self.setting.module.address_bits);
        let (components, registers) = (f32::from(ty.lanes), (bytes as f32 / 4.0).max(0.5));
        let distance = step.stride().map(i64::unsigned_abs);
        let is_contiguous = distance == Some(bytes.into());
        self.profile.rows_share_loads |= weight > 1.0 && rows.is_uniform() && !step.is_uniform();
        if weight > 0.0 && distance.is_some_and(|distance| distance < 16) {
            let narrowest = self.profile.narrowest_bits.get_or_insert(bytes * 8);
            *narrowest = (bytes * 8).min(*narrowest);
        }
        self.profile.vector_accesses += u32::from(!step.is_uniform());
        let is_apart = !step.is_uniform() && distance.is_none_or(|distance| distance >= 64);
        if let Some(step @ 1..64) = rows.stride().filter(|_| is_apart && weight == 1.0) {
            self.profile.column_step = Some(step as u32);
        }
        let is_close = |offsets: Vec<i64>| offsets.iter().all(|offset| offset.unsigned_abs() < 128);
        let shuffles = components * registers * (1.0 + components.log2());
        match distance {
            _ if step.is_uniform() => (1.0, 0.0),
            _ if is_contiguous => (registers, 0.0),
            _ if rows == Step::By(bytes.into()) && !ty.is_vector() && !is_masked => {
                self.profile.transposed_bytes = Some(bytes);
                (4.0 * registers, 0.0)
            }
            _ if self.profile.walks.accesses.contains(&value) => {
                (lanes * bytes as f32 / 16.0 + 2.0 * registers, 0.0)
            }
            None if lane_offsets(function, &self.shapes, self.gang.lanes, pointer)
                .is_some_and(is_close) =>
            {
                (1.0 + shuffles, 0.0)
            }
            Some(distance) if distance < 16 => (distance as f32 / 2.0 + shuffles, 0.0),
            _ => {
                let is_computed = step == Step::Varying
                    && self
                        .shapes
                        .shape(function[pointer].args.last().copied().unwrap_or(pointer))
                        .lanes
                        == Step::Varying;
                let each = 1.0 + f32::from(u8::from(is_computed)) + f32::from(u8::from(is_masked));
                let pieces = (components * bytes as f32 / 16.0).ceil();
                (if ty.is_vector() { shuffles } else { 0.0 }, lanes * (each + pieces - 1.0))
            }
        }
    }

    fn hottest_loop(&mut self, weights: &SecondaryMap<Block, f32>) {
        let function = self.function;
        let has_cut = |block: &Block| {
            function[*block].insts.iter().any(|&i| super::regions::is_cut(&function[i].op))
        };
        let work = |data: &&manylane_ir::cfg::LoopData| {
            let own = data.blocks.iter().filter(|&&b| {
                self.order.loops.innermost(b) == self.order.loops.innermost(data.header)
            });
            own.map(|&block| weights[block] * function[block].insts.len() as f32).sum::<f32>()
                as u64
        };
        let loops = self.order.loops.all.values().filter(|data| !data.blocks.iter().any(has_cut));
        self.profile.carried = loops.filter(|data| work(data) > 0).max_by_key(work).map(|data| {
            let varying = function[data.header]
                .params
                .iter()
                .filter(|&&p| self.shapes.shape(p).lanes == Step::Varying);
            varying.map(|&param| function.ty(param).lane_bits(64).div_ceil(32)).sum()
        });
    }
}
