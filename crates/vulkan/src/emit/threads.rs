//! What a thread asks about its place, and what it exchanges with its sub-group.

use manylane_ir::{CastOp, Collective, Function, Op, Query, Scope, Type};
use rspirv::dr::Operand;
use rustc_hash::FxHashMap;
use spirv::{BuiltIn, Capability, Decoration, ExecutionMode, Op as Spv, StorageClass};

use super::writer::{Id, Writer, ids};
use super::{Emitter, Val, unsupported};
use crate::Result;

pub struct Threads {
    /// The threads of a block along each axis.
    sizes: [Id; 3],
    /// The block is declared as one row. Only then is a sub-group sure to be consecutive threads.
    pub is_flat: bool,
    inputs: FxHashMap<BuiltIn, Id>,
}

impl Threads {
    pub fn new(writer: &mut Writer, function: &Function) -> Threads {
        let is_flat = function.instructions().any(|inst| {
            matches!(function[inst].op, Op::Collective(..) | Op::Barrier(Scope::SubGroup))
        });
        let sizes = [0, 1, 2].map(|axis| writer.specialized_word(axis, 1));
        let mut declared = sizes;
        if is_flat {
            let area = writer.specialized_op(Spv::IMul, [sizes[0], sizes[1]]);
            let all = writer.specialized_op(Spv::IMul, [area, sizes[2]]);
            declared = [all, writer.word(1), writer.word(1)];
        }
        let ty = Some(writer.exact_type(Type::I32.with_lanes(3)));
        let size = writer.define(Spv::SpecConstantComposite, ty, ids(&declared));
        writer.decorate(size, Decoration::BuiltIn, Some(Operand::BuiltIn(BuiltIn::WorkgroupSize)));
        writer.execution_mode(ExecutionMode::LocalSize, &[1, 1, 1]);
        Threads { sizes, is_flat, inputs: FxHashMap::default() }
    }
}

impl Emitter<'_> {
    fn input(&mut self, built_in: BuiltIn, axis: u32) -> Val {
        let ty = Type::I32.with_lanes(3);
        let writer = &mut self.writer;
        let variable = *self.threads.inputs.entry(built_in).or_insert_with(|| {
            let ty = writer.exact_type(ty);
            let variable = writer.variable(StorageClass::Input, ty);
            writer.decorate(variable, Decoration::BuiltIn, Some(Operand::BuiltIn(built_in)));
            variable
        });
        let all = self.op(Spv::Load, ty, &[variable]);
        self.extract(all.id, axis, Type::I32)
    }

    fn local_id(&mut self, axis: u32) -> Val {
        if !self.threads.is_flat {
            return self.input(BuiltIn::LocalInvocationId, axis);
        }
        let sizes = self.threads.sizes.map(|id| Val { id, ty: Type::I32 });
        let number = self.input(BuiltIn::LocalInvocationId, 0);
        let rows =
            sizes[..axis as usize].iter().fold(number, |it, &by| self.apply(Spv::UDiv, it, by));
        self.apply(Spv::UMod, rows, sizes[axis as usize])
    }

    pub fn query(&mut self, query: Query, axis: u32) -> Result<Val> {
        let size = Val { id: self.threads.sizes[axis as usize], ty: Type::I32 };
        let answer = match query {
            Query::LocalId => self.local_id(axis),
            Query::GroupId => self.input(BuiltIn::WorkgroupId, axis),
            Query::LocalSize | Query::EnqueuedLocalSize => size,
            Query::GlobalId => {
                let parts = [Query::GroupId, Query::LocalSize, Query::LocalId];
                let [group, size, local] = parts.map(|part| self.query(part, axis));
                let first = self.apply(Spv::IMul, group?, size?);
                return Ok(self.apply(Spv::IAdd, first, local?));
            }
            _ => return unsupported(format!("`{query}`")),
        };
        Ok(self.cast(CastOp::Zext, answer, Type::I64))
    }

    /// `simt` has left only ballots, and shuffles of words.
    pub fn collective(&mut self, collective: Collective, args: &[Val]) -> Val {
        let scope = self.writer.word(spirv::Scope::Subgroup as u32);
        self.writer.require(Capability::GroupNonUniform);
        if collective == Collective::Shuffle {
            self.writer.require(Capability::GroupNonUniformShuffle);
            return self.op(
                Spv::GroupNonUniformShuffle,
                Type::I32,
                &[scope, args[0].id, args[1].id],
            );
        }
        self.writer.require(Capability::GroupNonUniformBallot);
        let votes =
            self.op(Spv::GroupNonUniformBallot, Type::I32.with_lanes(4), &[scope, args[0].id]);
        let [low, high] = [0, 1].map(|index| self.extract(votes.id, index, Type::I32));
        if self.profile.sub_group_size <= 32 {
            return self.cast(CastOp::Zext, low, Type::I64);
        }
        let words = self.op(Spv::CompositeConstruct, Type::I32.with_lanes(2), &[low.id, high.id]);
        self.bitcast(words, Type::I64)
    }
}
