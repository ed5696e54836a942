//! A builder that simplifies each instruction as it is written, and reuses equal ones.
//!
//! The rules look only at the definitions of operands. They leave code in these forms: a constant
//! is the right operand, subtracting a constant is adding its negation, multiplying by a power of
//! two is shifting, and constants are the last to be added to a pointer.

mod cast;
mod compare;
mod constant;
mod float;
mod integer;
mod launch;
mod memory;
mod select;
mod vector;
mod widened;

use manylane_analysis::negation;
use manylane_ir::Comparison::{Eq, Feq, Fne, Ne};
use manylane_ir::cfg::Cfg;
use manylane_ir::{
    Args, BinaryOp, Block, CastOp, Comparison, Function, Op, Span, Terminator, Type, UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use crate::Context;

pub(crate) use constant::{constant_from_bytes, is_lanewise, specified_lane};
pub(crate) use vector::trace_lane;

/// How deeply one rule may call on others.
const MAX_DEPTH: u32 = 12;

/// Appends instructions to a block, like [`manylane_ir::Builder`], but folds them first.
pub struct Folder<'a> {
    pub function: &'a mut Function,
    /// Where instructions go.
    pub block: Block,
    /// The place that new instructions are given.
    pub span: Span,
    context: Context<'a>,
    cfg: Option<&'a Cfg>,
    available: FxHashMap<(Op, Type, Args), (Value, Block)>,
    depth: u32,
}

impl<'a> Folder<'a> {
    /// A folder that reuses only what it has put in the same block.
    pub fn new(function: &'a mut Function, context: &Context<'a>) -> Folder<'a> {
        Folder {
            function,
            block: Function::ENTRY,
            span: Span::NONE,
            context: *context,
            cfg: None,
            available: FxHashMap::default(),
            depth: 0,
        }
    }

    /// A folder that also reuses what it has put in dominating blocks.
    pub fn with_dominators(
        function: &'a mut Function,
        context: &Context<'a>,
        cfg: &'a Cfg,
    ) -> Folder<'a> {
        let mut folder = Folder::new(function, context);
        folder.available.reserve(cfg.order.iter().map(|&b| folder.function[b].insts.len()).sum());
        folder.cfg = Some(cfg);
        folder
    }

    /// Moves to `block` and empties it. The caller [places](Folder::place) what it wants to keep.
    pub fn restart(&mut self, block: Block) -> Vec<Value> {
        self.block = block;
        let room = Vec::with_capacity(self.function[block].insts.len());
        std::mem::replace(&mut self.function[block].insts, room)
    }

    /// Appends an instruction that is already defined, or returns a value that does as well.
    pub fn place(&mut self, inst: Value) -> Value {
        let data = self.function[inst].clone();
        self.span = data.span;
        self.append(data.op, data.ty, data.args, Some(inst))
    }

    /// The value of any instruction, appended only if it must be.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        if op.is_floating() {
            return self.function.floating(op, ty);
        }
        self.append(op, ty, args.into(), None)
    }

    fn append(&mut self, op: Op, ty: Type, mut args: Args, defined: Option<Value>) -> Value {
        let commutes = match op {
            Op::Binary(op) => op.is_commutative(),
            Op::Compare(Eq | Ne | Feq | Fne) | Op::Fma => true,
            _ => false,
        };
        if commutes && self.is_floating(args[0]) && !self.is_floating(args[1]) {
            args.swap(0, 1);
            defined.inspect(|&inst| self.function[inst].args.swap(0, 1));
        }
        if self.depth < MAX_DEPTH {
            self.depth += 1;
            let simpler = self.simplify(&op, ty, &args);
            self.depth -= 1;
            if let Some(value) = simpler {
                return value;
            }
        }

        let key = op.is_pure().then(|| {
            let mut args = args.clone();
            if commutes && args[0] > args[1] {
                args.swap(0, 1);
            }
            (op.clone(), ty, args)
        });
        let entry = key.map(|key| self.available.entry(key));
        if let Some(std::collections::hash_map::Entry::Occupied(found)) = &entry {
            let (value, home) = *found.get();
            if home == self.block || self.cfg.is_some_and(|cfg| cfg.dominates(home, self.block)) {
                return value;
            }
        }
        let value = defined.unwrap_or_else(|| self.function.add_value(op, ty, &args, self.span));
        self.function[self.block].insts.push(value);
        if let Some(entry) = entry {
            entry.insert_entry((value, self.block));
        }
        value
    }

    fn simplify(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        if is_lanewise(self.function, op, ty, args) {
            let folded = self.fold_constants(op, ty, args);
            if let Some(value) = folded.or_else(|| self.fold_splats(op, ty, args)) {
                return Some(value);
            }
        }
        if let Some(value) = self.fold_widened(op, ty, args) {
            return Some(value);
        }
        match *op {
            Op::Image(field) => self.fold_image(field, ty, args[0]),
            Op::Unary(op) => self.fold_unary(op, ty, args[0]),
            Op::Binary(op) if op.is_float() => self.fold_float(op, args[0], args[1]),
            Op::Binary(op) => self.fold_integer(op, args[0], args[1]),
            Op::Compare(relation) => self.fold_compare(relation, args[0], args[1]),
            Op::Fma => self.fold_fma(ty, args[0], args[1], args[2]),
            Op::Select => self.fold_select(args[0], args[1], args[2]),
            Op::Cast(op) => self.fold_cast(op, ty, args[0]),
            Op::Query(query, dimension) => self.fold_query(query, dimension, ty),
            Op::Splat | Op::Concat | Op::Extract | Op::Insert | Op::Shuffle(_) => {
                self.fold_lanes(op, ty, args)
            }
            Op::Permute | Op::Reduce(_) | Op::MaskBits => self.fold_lanes(op, ty, args),
            _ => self.fold_memory(op, ty, args),
        }
    }

    /// Decides a branch or switch if it can.
    pub fn fold_terminator(&mut self, terminator: Terminator) -> Terminator {
        match terminator {
            Terminator::Branch { condition, edges: [then, otherwise] } => {
                match self.function[condition].op {
                    Op::Const(0) | Op::Undef => Terminator::Jump(otherwise),
                    Op::Const(_) => Terminator::Jump(then),
                    _ if then == otherwise => Terminator::Jump(then),
                    Op::Unary(UnaryOp::Not) => {
                        let condition = self.function[condition].args[0];
                        Terminator::Branch { condition, edges: [otherwise, then] }
                    }
                    _ => Terminator::Branch { condition, edges: [then, otherwise] },
                }
            }
            Terminator::Switch { value, ref edges, .. } => match self.as_constant(value) {
                Some(raw) => Terminator::Jump(edges[terminator.edge_taken(raw)].clone()),
                None if edges.iter().all(|edge| *edge == edges[0]) => {
                    Terminator::Jump(edges[0].clone())
                }
                None => terminator,
            },
            other => other,
        }
    }

    manylane_ir::shorthands!(u64);

    /// The constant with the low bits of `raw` in every lane.
    pub fn constant(&mut self, ty: Type, raw: u64) -> Value {
        self.function.constant(ty, raw)
    }

    pub fn not(&mut self, x: Value) -> Value {
        self.unary(UnaryOp::Not, x)
    }

    /// The same bytes as another type of the same size, pointers included.
    pub fn reinterpret(&mut self, mut x: Value, to: Type) -> Value {
        let from = self.ty(x);
        let size_type = self.context.size_type();
        if from == to {
            return x;
        }
        if from.is_ptr() {
            x = self.cast(CastOp::PtrToInt, x, from.with_element(size_type));
        }
        if to.is_ptr() {
            x = self.cast(CastOp::Bitcast, x, to.with_element(size_type));
            return self.cast(CastOp::IntToPtr, x, to);
        }
        self.cast(CastOp::Bitcast, x, to)
    }

    /// Moves a pointer by a constant number of bytes.
    pub fn ptr_add_imm(&mut self, pointer: Value, bytes: i64) -> Value {
        let ty = if i32::try_from(bytes).is_ok() { Type::I32 } else { self.context.size_type() };
        let offset = self.constant(self.ty(pointer).with_element(ty), bytes as u64);
        self.ptr_add(pointer, offset)
    }

    pub(crate) fn context(&self) -> &Context<'a> {
        &self.context
    }

    fn is_floating(&self, value: Value) -> bool {
        self.function[value].op.is_floating()
    }

    fn is_undef(&self, value: Value) -> bool {
        self.function[value].op == Op::Undef
    }

    pub(crate) fn as_constant(&self, value: Value) -> Option<u64> {
        self.function.as_constant(value)
    }

    pub(crate) fn as_unary(&self, value: Value, op: UnaryOp) -> Option<Value> {
        let inst = &self.function[value];
        matches!(inst.op, Op::Unary(found) if found == op).then(|| inst.args[0])
    }

    pub(crate) fn as_binary(&self, value: Value, op: BinaryOp) -> Option<(Value, Value)> {
        let inst = &self.function[value];
        matches!(inst.op, Op::Binary(found) if found == op).then(|| (inst.args[0], inst.args[1]))
    }

    /// The operands of `op` with a constant on the right.
    pub(crate) fn as_binary_imm(&self, value: Value, op: BinaryOp) -> Option<(Value, u64)> {
        let (x, y) = self.as_binary(value, op)?;
        Some((x, self.as_constant(y)?))
    }

    pub(crate) fn as_cast(&self, value: Value) -> Option<(CastOp, Value)> {
        let inst = &self.function[value];
        if let Op::Cast(op) = inst.op { Some((op, inst.args[0])) } else { None }
    }

    /// The narrower value that this one extends, and whether it does so by its sign.
    pub(crate) fn as_extension(&self, value: Value) -> Option<(Value, bool)> {
        match self.as_cast(value)? {
            (CastOp::Sext, x) => Some((x, true)),
            (CastOp::Zext, x) => Some((x, false)),
            _ => None,
        }
    }

    pub(crate) fn as_compare(&self, value: Value) -> Option<(Comparison, Value, Value)> {
        let inst = &self.function[value];
        if let Op::Compare(op) = inst.op { Some((op, inst.args[0], inst.args[1])) } else { None }
    }

    pub(crate) fn as_select(&self, value: Value) -> Option<(Value, Value, Value)> {
        let inst = &self.function[value];
        (inst.op == Op::Select).then(|| (inst.args[0], inst.args[1], inst.args[2]))
    }

    /// Whether one is plainly the `Not` of the other.
    fn are_opposite(&self, x: Value, y: Value) -> bool {
        if let (Some((p, a, b)), Some(other)) = (self.as_compare(x), self.as_compare(y)) {
            return negation(p, a, b).is_some_and(|negated| negated == other);
        }
        self.as_unary(x, UnaryOp::Not) == Some(y) || self.as_unary(y, UnaryOp::Not) == Some(x)
    }
}
