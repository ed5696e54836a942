//! A trial analysis of a kernel, as a gang of one register would see it.

use manylane_analysis::Provenance;
use manylane_ir::cfg::Loop;
use manylane_ir::{AddressSpace, Block, Function, Op, Type, Value};
use manylane_target::Target;

use super::sequential::{self, SequentialLoops};
use crate::analysis::{Divergence, Order, Rules, Step, View, lane_offsets, path_to_butterfly};
use crate::edit::is_observed;
use crate::gang::Setting;
use crate::widen::{WIDEST_FREE_STRIDE, shuffles_freely};
use crate::{CACHE_LINE, Gang, prepare};

/// How often a loop is taken to run.
pub const TRIPS: f32 = 16.0;

/// The bytes within which shuffles are cheap.
pub const BLOCK_BYTES: u64 = 16;

/// The kernel with its accesses coalesced, and the shapes that most gangs have.
pub struct Probe {
    target: Target,
    pub function: Function,
    pub order: Order,
    pub shapes: Divergence,
    pub lanes: u16,
    pub sequential: SequentialLoops,
}

/// How a gang would make a load or a store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AccessKind {
    Uniform,
    Contiguous,
    /// The lanes lie apart, but each lane's rows are consecutive.
    Transposed,
    /// As for `array[id ^ distance]`.
    Butterfly,
    /// See [`sequential`].
    Sequential,
    /// Lanes share blocks of memory, and are this many bytes apart.
    Close(u64),
    /// Each lane has its own access, at an address that is affine or must be extracted.
    Apart {
        is_extracted: bool,
    },
}

impl Probe {
    pub fn new(kernel: &Function, setting: &Setting, [across, down]: [u8; 2]) -> Probe {
        let mut function = kernel.clone();
        prepare::normalize(&mut function);
        let gang = Gang { lanes: setting.native_lanes(), rows: 2 };
        let order = Order::new(&function);
        let provenance = Provenance::new(&function);
        let analyze = |function: &Function, provenance: &Provenance| {
            let rules = setting.rules(gang, View::Planned { across, down }, provenance);
            Divergence::new(function, &order, Rules { speculative: true, ..rules })
        };
        let mut shapes = analyze(&function, &provenance);
        let size = function.values.len();
        let sequential = sequential::find(&function, &order, &shapes);
        prepare::coalesce_accesses(&mut function, &order, &shapes, &provenance);
        if function.values.len() > size {
            shapes = analyze(&function, &Provenance::new(&function));
        }
        Probe {
            target: setting.target.clone(),
            function,
            order,
            shapes,
            lanes: gang.lanes,
            sequential,
        }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.shapes.shape(value).lanes == Step::Varying
    }

    pub fn instructions(&self, block: Block) -> impl DoubleEndedIterator<Item = Value> {
        self.function[block].insts.iter().copied()
    }

    /// Whether each work-item will have its own copy of what a pointer leads to.
    pub fn is_private(&self, pointer: Value) -> bool {
        self.function.ty(pointer).space() == Some(AddressSpace::Private)
    }

    /// How a plain load or store reaches memory.
    pub fn access_kind(&self, inst: Value, is_masked: bool) -> Option<AccessKind> {
        let function = &self.function;
        let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
        let pointer = function[inst].args[0];
        let ty = working_type(function, inst);
        let shape = self.shapes.shape(pointer);
        let bytes = u64::from(ty.element().bytes(64));
        let is_free = |distance: u64| {
            shuffles_freely(&self.target, bytes as u32)
                && distance <= bytes * u64::from(WIDEST_FREE_STRIDE)
                && distance < CACHE_LINE.into()
        };
        let is_pattern = || {
            let offsets = lane_offsets(function, &self.shapes, self.lanes, pointer);
            offsets.is_some_and(|offsets| offsets.iter().all(|offset| offset.unsigned_abs() < 128))
        };
        Some(match shape.lanes.stride().map(i64::unsigned_abs) {
            _ if is_observed(function, &function[inst]) => return None,
            _ if shape.lanes.is_uniform() && self.is_private(pointer) => AccessKind::Contiguous,
            _ if shape.lanes.is_uniform() => AccessKind::Uniform,
            Some(distance) if distance == bytes => AccessKind::Contiguous,
            _ if shape.rows == Step::By(bytes as i64) && !ty.is_vector() && !is_masked => {
                AccessKind::Transposed
            }
            None if path_to_butterfly(function, &self.shapes, self.lanes, pointer, ty)
                .is_some() =>
            {
                AccessKind::Butterfly
            }
            _ if self.sequential.accesses.contains(inst) => AccessKind::Sequential,
            Some(distance) if distance < BLOCK_BYTES => AccessKind::Close(distance),
            Some(distance) if is_free(distance) => AccessKind::Close(distance / 2),
            None if is_pattern() => AccessKind::Close(bytes),
            _ => {
                let offset = function[pointer].args.last().copied().unwrap_or(pointer);
                AccessKind::Apart { is_extracted: self.varies(pointer) && self.varies(offset) }
            }
        })
    }

    pub fn branches_erratically(&self, block: Block) -> bool {
        self.shapes.branches_erratically(&self.function, block)
    }

    pub fn leaves(&self, id: Loop, block: Block) -> bool {
        self.function.successors(block).any(|next| !self.order.loops.contains(id, next))
    }
}

/// How often a block is taken to run.
pub fn weight(order: &Order, block: Block) -> f32 {
    if order.is_cold(block) {
        0.0
    } else {
        TRIPS.powi(order.loops.around(block).take(4).count() as i32)
    }
}

/// The type that an instruction works on.
pub fn working_type(function: &Function, value: Value) -> Type {
    match (&function[value].op, function[value].args.last()) {
        (Op::Store(_) | Op::Atomic(_) | Op::Compare(_), Some(&operand)) => function.ty(operand),
        _ => function.ty(value),
    }
}
