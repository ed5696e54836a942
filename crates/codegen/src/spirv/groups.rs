//! Work-item queries, barriers and collectives.

use manylane_ir::{BinaryOp, CastOp, Collective, Ordering, Query, Scope, Type};
use spirv::{BuiltIn, Capability, GroupOperation, Op};

use super::kernel::Emitter;
use super::writer::Id;
use super::{Result, unsupported};

impl Emitter<'_, '_> {
    fn load_input(&mut self, built_in: BuiltIn, ty: Type) -> Result<Id> {
        let pointee = self.writer.ty(ty)?;
        let variable = self.writer.input(built_in, pointee);
        self.inputs.insert(variable);
        self.op(Op::Load, ty, &[variable])
    }

    pub fn query(&mut self, query: Query, dimension: u8) -> Result<Id> {
        let built_in = match query {
            Query::GlobalId => BuiltIn::GlobalInvocationId,
            Query::LocalId => BuiltIn::LocalInvocationId,
            Query::GroupId => BuiltIn::WorkgroupId,
            Query::GlobalSize => BuiltIn::GlobalSize,
            Query::LocalSize => BuiltIn::WorkgroupSize,
            Query::EnqueuedLocalSize => BuiltIn::EnqueuedWorkgroupSize,
            Query::GroupCount => BuiltIn::NumWorkgroups,
            Query::GlobalOffset => BuiltIn::GlobalOffset,
            Query::Dimensions => return self.load_input(BuiltIn::WorkDim, Type::I32),
            Query::SubGroupCapacity => return self.load_input(BuiltIn::SubgroupMaxSize, Type::I32),
            Query::PrintBuffer | Query::ProgramData | Query::Lane => {
                return unsupported(format!("`{query}`"));
            }
        };
        let all = self.load_input(built_in, Type::I64.with_lanes(3))?;
        self.op(Op::CompositeExtract, Type::I64, &[all, dimension.into()])
    }

    pub fn barrier(&mut self, scope: Scope) -> Result<Id> {
        let scope = self.scope(scope)?;
        let semantics = self.semantics(Ordering::SeqCst)?;
        self.effect(Op::ControlBarrier, &[scope, scope, semantics])
    }

    /// A sub-group query, or a collective that the whole sub-group reaches.
    pub fn sub_group_native(&mut self, name: &str, ty: Type, ids: &[Id]) -> Result<Id> {
        let built_in = match name {
            "sub_group_local_id" => BuiltIn::SubgroupLocalInvocationId,
            "sub_group_id" => BuiltIn::SubgroupId,
            "sub_group_size" => BuiltIn::SubgroupSize,
            "max_sub_group_size" => BuiltIn::SubgroupMaxSize,
            "num_sub_groups" => BuiltIn::NumSubgroups,
            "enqueued_num_sub_groups" => BuiltIn::NumEnqueuedSubgroups,
            _ => {
                let Some(collective) = parse_collective(name) else {
                    return unsupported(format!("`{name}`"));
                };
                return self.uniform(collective, Scope::SubGroup, ty, ids);
            }
        };
        self.load_input(built_in, ty)
    }

    pub fn collective(
        &mut self,
        what: Collective,
        scope: Scope,
        ty: Type,
        ids: &[Id],
    ) -> Result<Id> {
        match scope {
            Scope::WorkGroup => self.uniform(what, scope, ty, ids),
            _ => self.non_uniform(what, ty, ids),
        }
    }

    fn uniform(&mut self, what: Collective, scope: Scope, ty: Type, ids: &[Id]) -> Result<Id> {
        use BinaryOp::*;
        self.writer.require(Capability::Groups);
        let scope_id = self.scope(scope)?;
        let Some((kind, op)) = arithmetic(what) else {
            let id_type = if scope == Scope::WorkGroup { Type::I64 } else { Type::I32 };
            let id = self.cast(CastOp::Zext, Type::I32, id_type, ids[1])?;
            let id = if scope == Scope::WorkGroup { self.local_id_of(id)? } else { id };
            return self.op(Op::GroupBroadcast, ty, &[scope_id, ids[0], id]);
        };
        if matches!(op, Mul | Fmul | And | Or | Xor) {
            let name = "SPV_KHR_uniform_group_instructions";
            self.writer.require_extension(name, Capability::GroupUniformArithmeticKHR);
        }
        let instruction = match op {
            Add => Op::GroupIAdd,
            Fadd => Op::GroupFAdd,
            Smin => Op::GroupSMin,
            Umin => Op::GroupUMin,
            Fmin => Op::GroupFMin,
            Smax => Op::GroupSMax,
            Umax => Op::GroupUMax,
            Fmax => Op::GroupFMax,
            Mul => Op::GroupIMulKHR,
            Fmul => Op::GroupFMulKHR,
            And => Op::GroupBitwiseAndKHR,
            Or => Op::GroupBitwiseOrKHR,
            Xor => Op::GroupBitwiseXorKHR,
            _ => return unsupported(format!("a collective `{op}`")),
        };
        self.op(instruction, ty, &[scope_id, kind as u32, ids[0]])
    }

    /// The three-dimensional local id that has this linear one.
    fn local_id_of(&mut self, mut linear: Id) -> Result<Id> {
        let ty = Type::I64.with_lanes(3);
        let mut id = self.writer.constant(ty, 0)?;
        for dimension in 0..3 {
            let size = self.query(Query::LocalSize, dimension)?;
            let place = self.op(Op::UMod, Type::I64, &[linear, size])?;
            id = self.op(Op::CompositeInsert, ty, &[place, id, dimension.into()])?;
            linear = self.op(Op::UDiv, Type::I64, &[linear, size])?;
        }
        Ok(id)
    }

    fn non_uniform(&mut self, what: Collective, ty: Type, ids: &[Id]) -> Result<Id> {
        use BinaryOp::*;
        self.writer.version = 3;
        let scope = self.scope(Scope::SubGroup)?;
        if what == Collective::Ballot {
            self.writer.require(Capability::GroupNonUniformBallot);
            let words =
                self.op(Op::GroupNonUniformBallot, Type::I32.with_lanes(4), &[scope, ids[0]])?;
            let halves = self.op(Op::Bitcast, Type::I64.with_lanes(2), &[words])?;
            return self.op(Op::CompositeExtract, ty, &[halves, 0]);
        }
        // A broadcast's id would have to be a constant, so it is a shuffle too.
        let Some((kind, op)) = arithmetic(what) else {
            self.writer.require(Capability::GroupNonUniformShuffle);
            return self.op(Op::GroupNonUniformShuffle, ty, &[scope, ids[0], ids[1]]);
        };
        self.writer.require(Capability::GroupNonUniformArithmetic);
        let instruction = match op {
            Add => Op::GroupNonUniformIAdd,
            Fadd => Op::GroupNonUniformFAdd,
            Smin => Op::GroupNonUniformSMin,
            Umin => Op::GroupNonUniformUMin,
            Fmin => Op::GroupNonUniformFMin,
            Smax => Op::GroupNonUniformSMax,
            Umax => Op::GroupNonUniformUMax,
            Fmax => Op::GroupNonUniformFMax,
            Mul => Op::GroupNonUniformIMul,
            Fmul => Op::GroupNonUniformFMul,
            And => Op::GroupNonUniformBitwiseAnd,
            Or => Op::GroupNonUniformBitwiseOr,
            Xor => Op::GroupNonUniformBitwiseXor,
            _ => return unsupported(format!("a collective `{op}`")),
        };
        self.op(instruction, ty, &[scope, kind as u32, ids[0]])
    }
}

fn arithmetic(collective: Collective) -> Option<(GroupOperation, BinaryOp)> {
    match collective {
        Collective::Reduce(op) => Some((GroupOperation::Reduce, op)),
        Collective::ScanInclusive(op) => Some((GroupOperation::InclusiveScan, op)),
        Collective::ScanExclusive(op) => Some((GroupOperation::ExclusiveScan, op)),
        Collective::Broadcast | Collective::Shuffle | Collective::Ballot => None,
    }
}

/// Reads a name such as `sub_group_scan_inclusive_umin`.
fn parse_collective(name: &str) -> Option<Collective> {
    let (kind, op) = name.rsplit_once('_')?;
    let op = match op {
        "broadcast" => return Some(Collective::Broadcast),
        "sadd" | "uadd" => BinaryOp::Add,
        _ => op.parse().ok()?,
    };
    match kind {
        "sub_group_reduce" => Some(Collective::Reduce(op)),
        "sub_group_scan_inclusive" => Some(Collective::ScanInclusive(op)),
        "sub_group_scan_exclusive" => Some(Collective::ScanExclusive(op)),
        _ => None,
    }
}
