//! Loops in which each work-item walks along a row of its own.
//!
//! One round of such a loop is a gather. Several rounds together are a vector load for each lane
//! and a transposition, so the loop is unrolled until regrouping can see that.

use manylane_ir::cfg::LoopData;
use manylane_ir::{BinaryOp, Block, CastOp, EntitySet, Function, Op, Terminator, Value};
use rustc_hash::FxHashMap;

use crate::analysis::{Divergence, Order};

/// The bytes that each lane should load at once.
const PIECE_BYTES: i64 = 16;

/// The most instructions that a loop may become.
const UNROLLED_BUDGET: usize = 600;

const DEEPEST: u32 = 10;

/// The loops to unroll, and the accesses that gain by it.
#[derive(Default)]
pub struct Walks {
    /// Headers, each with its factor.
    pub loops: Vec<(Block, u32)>,
    pub accesses: EntitySet<Value>,
}

/// The function must be in normal form.
pub fn find(function: &Function, order: &Order, shapes: &Divergence) -> Walks {
    let mut walks = Walks::default();
    for (id, data) in &order.loops.all {
        let branches =
            |&&block: &&Block| matches!(function[block].terminator, Terminator::Branch { .. });
        if data.blocks.iter().filter(branches).count() != 1 || !shapes.deferred_exits(id).is_empty()
        {
            continue;
        }
        let insts = || data.blocks.iter().flat_map(|&block| function[block].insts.iter().copied());
        let round = Round::new(function, data);
        let walking = |inst: Value| {
            let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
            let pointer = function[inst].args[0];
            let step = shapes.shape(pointer).lanes;
            let is_apart =
                !step.is_uniform() && step.stride().is_none_or(|s| s.abs() >= PIECE_BYTES);
            let advance =
                round.advance(pointer, 0).filter(|advance| matches!(advance, 1 | 2 | 4 | 8))?;
            is_apart.then_some((inst, advance))
        };
        let found: Vec<_> = insts().filter_map(walking).collect();
        let Some(least) = found.iter().map(|&(_, advance)| advance).min() else { continue };
        // Four bytes are still worth having: they make one gather of four.
        let factors = [PIECE_BYTES / least, 4 / least].into_iter().filter(|&factor| factor > 1);
        let size = insts().count();
        if let Some(factor) = factors.into_iter().find(|&f| f as usize * size <= UNROLLED_BUDGET) {
            walks.loops.push((data.header, factor as u32));
            walks.accesses.extend(found.iter().map(|&(inst, _)| inst));
        }
    }
    walks
}

/// How values change from one round of a loop to the next.
struct Round<'a> {
    function: &'a Function,
    params: &'a [Value],
    next: Vec<Value>,
    inside: EntitySet<Value>,
}

impl<'a> Round<'a> {
    fn new(function: &'a Function, data: &LoopData) -> Round<'a> {
        let mut inside = EntitySet::new();
        for block in data.blocks.iter().map(|&block| &function[block]) {
            inside.extend(block.params.iter().chain(&block.insts).copied());
        }
        // The loop has one path, on which parameters only rename.
        let mut names = FxHashMap::default();
        let mut next = Vec::new();
        for edge in data.blocks.iter().flat_map(|&block| function[block].terminator.edges()) {
            let args = edge.args.iter().map(|arg| *names.get(arg).unwrap_or(arg)).collect();
            if edge.block == data.header {
                next = args;
            } else {
                names.extend(function[edge.block].params.iter().copied().zip(args));
            }
        }
        Round { function, params: &function[data.header].params, next, inside }
    }

    /// The constant by which a value grows in each round.
    fn advance(&self, value: Value, depth: u32) -> Option<i64> {
        let inst = &self.function[value];
        let operand = |index: usize| self.advance(inst.args[index], depth + 1);
        let constant = || self.function.as_signed(inst.args[1]);
        match inst.op {
            _ if !self.inside.contains(value) => Some(0),
            _ if depth == DEEPEST => None,
            Op::Param => {
                let next =
                    &self.function[self.next[self.params.iter().position(|&p| p == value)?]];
                let adds = next.op == Op::Binary(BinaryOp::Add) && next.args[0] == value;
                adds.then(|| self.function.as_signed(next.args[1]))?
            }
            Op::PtrAdd | Op::Binary(BinaryOp::Add) => operand(0)?.checked_add(operand(1)?),
            Op::Binary(BinaryOp::Sub) => operand(0)?.checked_sub(operand(1)?),
            Op::Binary(BinaryOp::Mul) if constant().is_some() => {
                operand(0)?.checked_mul(constant()?)
            }
            Op::Binary(BinaryOp::Shl) if constant().is_some() => {
                operand(0)?.checked_mul(1 << (constant()? & 31))
            }
            Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc | CastOp::Space) => operand(0),
            ref op => {
                (op.is_pure() && (0..inst.args.len()).all(|i| operand(i) == Some(0))).then_some(0)
            }
        }
    }
}
