//! Built-in variables, and what the work-items of a group do together.

use manylane_ir::{self as ir, Access, BinaryOp, Collective, Query, Scope, Value};
use spirv::{BuiltIn, GroupOperation, Op};

use super::{Body, Expression, Operand, Translated};
use crate::binary::{Id, unknown_form};
use crate::types::Type;
use crate::{Result, ensure, error};

/// How an instruction combines values, and the name of that in the library.
fn combination(op: Op) -> Option<(BinaryOp, &'static str)> {
    use Op::*;
    Some(match op {
        GroupIAdd | GroupNonUniformIAdd => (BinaryOp::Add, "add"),
        GroupFAdd | GroupNonUniformFAdd => (BinaryOp::Fadd, "add"),
        GroupIMulKHR | GroupNonUniformIMul => (BinaryOp::Mul, "mul"),
        GroupFMulKHR | GroupNonUniformFMul => (BinaryOp::Fmul, "mul"),
        GroupSMin | GroupNonUniformSMin => (BinaryOp::Smin, "min"),
        GroupUMin | GroupNonUniformUMin => (BinaryOp::Umin, "min"),
        GroupFMin | GroupNonUniformFMin => (BinaryOp::Fmin, "min"),
        GroupSMax | GroupNonUniformSMax => (BinaryOp::Smax, "max"),
        GroupUMax | GroupNonUniformUMax => (BinaryOp::Umax, "max"),
        GroupFMax | GroupNonUniformFMax => (BinaryOp::Fmax, "max"),
        GroupBitwiseAndKHR
        | GroupNonUniformBitwiseAnd
        | GroupLogicalAndKHR
        | GroupNonUniformLogicalAnd => (BinaryOp::And, "and"),
        GroupBitwiseOrKHR
        | GroupNonUniformBitwiseOr
        | GroupLogicalOrKHR
        | GroupNonUniformLogicalOr => (BinaryOp::Or, "or"),
        GroupBitwiseXorKHR
        | GroupNonUniformBitwiseXor
        | GroupLogicalXorKHR
        | GroupNonUniformLogicalXor => (BinaryOp::Xor, "xor"),
        _ => return None,
    })
}

/// Whether all of the group must reach this instruction.
fn is_uniform(op: Op) -> bool {
    (Op::GroupAll as u32..=Op::GroupSMax as u32).contains(&(op as u32))
}

/// The function, after `sub_group_`, that takes an instruction's operands as they are.
fn whole_function(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::GroupNonUniformElect => "elect",
        Op::GroupNonUniformBallot => "ballot",
        Op::GroupNonUniformInverseBallot => "inverse_ballot",
        Op::GroupNonUniformBallotBitExtract => "ballot_bit_extract",
        Op::GroupNonUniformBallotFindLSB => "ballot_find_lsb",
        Op::GroupNonUniformBallotFindMSB => "ballot_find_msb",
        _ => return None,
    })
}

/// The function, after `sub_group_`, that serves each lane of an instruction's first operand.
fn lane_function(op: Op, further_operands: usize) -> Option<&'static str> {
    Some(match op {
        Op::GroupNonUniformBroadcast => "non_uniform_broadcast",
        Op::GroupNonUniformBroadcastFirst => "broadcast_first",
        Op::GroupNonUniformShuffle => "shuffle",
        Op::GroupNonUniformShuffleXor => "shuffle_xor",
        Op::GroupNonUniformShuffleUp => "shuffle_up",
        Op::GroupNonUniformShuffleDown => "shuffle_down",
        Op::GroupNonUniformRotateKHR if further_operands == 1 => "rotate",
        Op::GroupNonUniformRotateKHR => "clustered_rotate",
        _ => return None,
    })
}

impl Body<'_, '_> {
    /// The address of a private copy of a built-in variable.
    pub(super) fn input(&mut self, which: BuiltIn, pointer: &Type) -> Result<Value> {
        let size = self.size_type();
        let mut per_dimension = |query| {
            let lanes =
                [0, 1, 2].map(|axis| self.build().emit(ir::Op::Query(query, axis), size, &[]));
            self.build().concat(&lanes)
        };
        let value = match which {
            BuiltIn::GlobalInvocationId => per_dimension(Query::GlobalId),
            BuiltIn::LocalInvocationId => per_dimension(Query::LocalId),
            BuiltIn::WorkgroupId => per_dimension(Query::GroupId),
            BuiltIn::GlobalSize => per_dimension(Query::GlobalSize),
            BuiltIn::WorkgroupSize => per_dimension(Query::LocalSize),
            BuiltIn::EnqueuedWorkgroupSize => per_dimension(Query::EnqueuedLocalSize),
            BuiltIn::NumWorkgroups => per_dimension(Query::GroupCount),
            BuiltIn::GlobalOffset => per_dimension(Query::GlobalOffset),
            BuiltIn::WorkDim => self.call("get_work_dim", &[])?,
            BuiltIn::GlobalLinearId => self.call("get_global_linear_id", &[])?,
            BuiltIn::LocalInvocationIndex => self.call("get_local_linear_id", &[])?,
            BuiltIn::SubgroupSize => self.call("get_sub_group_size", &[])?,
            BuiltIn::SubgroupMaxSize => self.call("get_max_sub_group_size", &[])?,
            BuiltIn::NumSubgroups => self.call("get_num_sub_groups", &[])?,
            BuiltIn::NumEnqueuedSubgroups => self.call("get_enqueued_num_sub_groups", &[])?,
            BuiltIn::SubgroupId => self.call("get_sub_group_id", &[])?,
            BuiltIn::SubgroupLocalInvocationId => self.call("get_sub_group_local_id", &[])?,
            BuiltIn::SubgroupEqMask => self.call("get_sub_group_eq_mask", &[])?,
            BuiltIn::SubgroupGeMask => self.call("get_sub_group_ge_mask", &[])?,
            BuiltIn::SubgroupGtMask => self.call("get_sub_group_gt_mask", &[])?,
            BuiltIn::SubgroupLeMask => self.call("get_sub_group_le_mask", &[])?,
            BuiltIn::SubgroupLtMask => self.call("get_sub_group_lt_mask", &[])?,
            _ => return Err(error!("the built-in variable {which:?} is not supported")),
        };
        let ty = self.translator.pointee(pointer)?;
        let value = self.resize(value, ty.ir, false)?;
        ensure!(self.function.ty(value) == ty.ir, "{which:?} has the wrong type");
        let address = self.temporary(&ty);
        let access = Access::aligned(ty.align);
        self.store(address, &Operand { value, ty }, access);
        Ok(address)
    }

    pub(super) fn group(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, operands, .. } = *expression;
        let Some((&scope, operands)) = operands.split_first() else { return Ok(None) };
        if is_uniform(op) && self.execution_scope(scope)? == Scope::SubGroup {
            self.call("__ml_expect_whole_sub_group", &[])?;
        }
        let result = match (op, operands) {
            (_, &[operation, x, ref cluster @ ..]) if let Some((op, name)) = combination(op) => {
                let collective = match GroupOperation::from_u32(operation) {
                    Some(GroupOperation::Reduce) => Collective::Reduce(op),
                    Some(GroupOperation::InclusiveScan) => Collective::ScanInclusive(op),
                    Some(GroupOperation::ExclusiveScan) => Collective::ScanExclusive(op),
                    Some(GroupOperation::ClusteredReduce) => {
                        let signed = matches!(op, BinaryOp::Smin | BinaryOp::Smax);
                        return self
                            .call_for_lanes(&format!("clustered_reduce_{name}"), x, signed, cluster)
                            .map(Some);
                    }
                    _ => return Err(unknown_form()),
                };
                self.collective(collective, scope, x, &[])?
            }
            (Op::GroupAll | Op::GroupNonUniformAll, &[x]) => {
                self.collective(Collective::Reduce(BinaryOp::And), scope, x, &[])?
            }
            (Op::GroupAny | Op::GroupNonUniformAny, &[x]) => {
                self.collective(Collective::Reduce(BinaryOp::Or), scope, x, &[])?
            }
            (Op::GroupBroadcast, &[x, id]) => {
                let id = self.linear_id(id)?;
                self.collective(Collective::Broadcast, scope, x, &[id])?
            }
            (Op::GroupNonUniformAllEqual, &[x]) => {
                let x = self.value(x)?;
                let mut equal = self.function.constant(ir::Type::I32, 1);
                for lane in 0..self.function.ty(x).lanes {
                    let lane = self.build().extract(x, lane);
                    let same = self.call(
                        "sub_group_non_uniform_all_equal",
                        &[self.number_argument(lane, true)?],
                    )?;
                    equal = self.build().binary(BinaryOp::And, equal, same);
                }
                equal
            }
            (Op::GroupNonUniformBallotBitCount, &[operation, ballot]) => {
                let kind =
                    ["bit_count", "inclusive_scan", "exclusive_scan"].get(operation as usize);
                self.call_with_ids(
                    &format!("sub_group_ballot_{}", kind.ok_or_else(unknown_form)?),
                    &[ballot],
                    false,
                )?
            }
            _ if let Some(name) = whole_function(op) => {
                self.call_with_ids(&format!("sub_group_{name}"), operands, false)?
            }
            (_, &[x, ref rest @ ..]) if let Some(name) = lane_function(op, rest.len()) => {
                self.call_for_lanes(name, x, true, rest)?
            }
            (Op::GroupAsyncCopy, &[_, _, _, _, event]) => {
                ensure!(
                    self.execution_scope(scope)? == Scope::WorkGroup,
                    "only a work-group copies"
                );
                self.call_with_ids("async_work_group_strided_copy", operands, false)?;
                self.value(event)?
            }
            _ => return Ok(None),
        };
        self.adapt(result, ty.ir, false).map(Some)
    }

    /// The number of a work-item, from its id in one, two or three dimensions.
    fn linear_id(&mut self, id: Id) -> Result<Value> {
        let size = self.size_type();
        let id = self.integer(id, size, false)?;
        let last = self.function.ty(id).lanes.min(3) - 1;
        let mut build = self.build();
        let outermost = build.extract(id, last);
        let linear = (0..last).rev().fold(outermost, |outer, axis| {
            let extent = build.emit(ir::Op::Query(Query::LocalSize, axis as u8), size, &[]);
            let start = build.binary(BinaryOp::Mul, outer, extent);
            let index = build.extract(id, axis);
            build.binary(BinaryOp::Add, start, index)
        });
        self.resize(linear, ir::Type::I32, false)
    }

    fn collective(
        &mut self,
        collective: Collective,
        scope: Id,
        x: Id,
        further: &[Value],
    ) -> Result<Value> {
        let op = ir::Op::Collective(collective, self.execution_scope(scope)?);
        self.each_lane(x, |this, lane| {
            let ty = this.function.ty(lane);
            Ok(this.build().emit(op.clone(), ty, &[&[lane], further].concat()))
        })
    }

    fn call_for_lanes(&mut self, name: &str, x: Id, signed: bool, further: &[Id]) -> Result<Value> {
        self.each_lane(x, |this, lane| {
            let mut arguments = vec![this.number_argument(lane, signed)?];
            for &id in further {
                arguments.push(this.argument(id, false)?);
            }
            this.call(&format!("sub_group_{name}"), &arguments)
        })
    }

    /// Maps each lane of `x`. A boolean travels as an integer of all ones or none.
    fn each_lane(
        &mut self,
        x: Id,
        mut map: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let mut x = self.value(x)?;
        let ty = self.function.ty(x);
        if ty.is_bool() {
            x = self.resize(x, ir::Type::I32, true)?;
        }
        let lanes = (0..ty.lanes).map(|lane| {
            let lane = self.build().extract(x, lane);
            map(self, lane)
        });
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        let result = self.build().concat(&lanes);
        self.adapt(result, ty, false)
    }
}
