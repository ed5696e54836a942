//! Atomics, fences, barriers and clocks.

use manylane_ir::{self as ir, AddressSpace, Atomic, AtomicOp, BinaryOp, Ordering, Scope, Value};
use spirv::{MemorySemantics, Op};

use super::library::{number, pointer};
use super::{Body, Expression, Translated};
use crate::binary::Id;
use crate::{Result, error};

fn update(op: Op) -> Option<AtomicOp> {
    Some(AtomicOp::Update(match op {
        Op::AtomicExchange => return Some(AtomicOp::Exchange),
        Op::AtomicIAdd | Op::AtomicIIncrement => BinaryOp::Add,
        Op::AtomicISub | Op::AtomicIDecrement => BinaryOp::Sub,
        Op::AtomicSMin => BinaryOp::Smin,
        Op::AtomicUMin => BinaryOp::Umin,
        Op::AtomicSMax => BinaryOp::Smax,
        Op::AtomicUMax => BinaryOp::Umax,
        Op::AtomicAnd => BinaryOp::And,
        Op::AtomicOr => BinaryOp::Or,
        Op::AtomicXor => BinaryOp::Xor,
        _ => return None,
    }))
}

/// The built-in function that an update of a float is, since not every target has an instruction.
fn float_update(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::AtomicFAddEXT => "atomic_fetch_add_explicit",
        Op::AtomicFMinEXT => "atomic_fetch_min_explicit",
        Op::AtomicFMaxEXT => "atomic_fetch_max_explicit",
        _ => return None,
    })
}

impl Body<'_, '_> {
    /// The work-items that a barrier or a collective is among.
    pub(super) fn execution_scope(&self, id: Id) -> Result<Scope> {
        match spirv::Scope::from_u32(self.translator.integer(id)? as u32) {
            Some(spirv::Scope::Workgroup) => Ok(Scope::WorkGroup),
            Some(spirv::Scope::Subgroup) => Ok(Scope::SubGroup),
            _ => Err(error!("the scope must be a work-group or a sub-group")),
        }
    }

    /// A scope that is not a constant is taken for the widest.
    fn memory_scope(&self, id: Id) -> Scope {
        match self
            .translator
            .integer(id)
            .ok()
            .and_then(|scope| spirv::Scope::from_u32(scope as u32))
        {
            Some(spirv::Scope::Invocation | spirv::Scope::Subgroup | spirv::Scope::Workgroup) => {
                Scope::WorkGroup
            }
            Some(spirv::Scope::Device) => Scope::Device,
            _ => Scope::System,
        }
    }

    fn semantics(&self, id: Id) -> MemorySemantics {
        let bits = self.translator.integer(id).map(|bits| bits as u32);
        bits.map_or(MemorySemantics::all(), MemorySemantics::from_bits_retain)
    }

    fn ordering(&self, id: Id) -> Ordering {
        let orderings = [
            (MemorySemantics::SEQUENTIALLY_CONSISTENT, Ordering::SeqCst),
            (MemorySemantics::ACQUIRE_RELEASE, Ordering::AcqRel),
            (MemorySemantics::ACQUIRE, Ordering::Acquire),
            (MemorySemantics::RELEASE, Ordering::Release),
        ];
        let asked = orderings.into_iter().find(|&(flag, _)| self.semantics(id).contains(flag));
        asked.map_or(Ordering::Relaxed, |(_, ordering)| ordering)
    }

    /// `place` is the pointer, the scope and the semantics.
    fn access_atomically(
        &mut self,
        op: AtomicOp,
        ty: ir::Type,
        place: [Id; 3],
        values: &[Value],
    ) -> Result<Value> {
        let pointer = self.value(place[0])?;
        let ordering = match (op, self.ordering(place[2])) {
            (AtomicOp::Load, Ordering::Release | Ordering::AcqRel) => Ordering::Acquire,
            (AtomicOp::Store, Ordering::Acquire | Ordering::AcqRel) => Ordering::Release,
            (_, ordering) => ordering,
        };
        // Clang gives the atomics of OpenCL 1 the scope of a work-group, though programs count on
        // them across the device.
        let scope = match self.memory_scope(place[1]) {
            _ if self.function.ty(pointer).space() == Some(AddressSpace::Local) => Scope::WorkGroup,
            scope => scope.max(Scope::Device),
        };
        let args = [&[pointer], values].concat();
        Ok(self.build().emit(ir::Op::Atomic(Atomic { op, ordering, scope }), ty, &args))
    }

    fn update_float(&mut self, name: &str, ty: ir::Type, place: [Id; 3], x: Id) -> Result<Value> {
        let address = self.value(place[0])?;
        let is_relaxed = self.ordering(place[2]) == Ordering::Relaxed;
        let order = if is_relaxed { "memory_order_relaxed" } else { "memory_order_seq_cst" };
        let is_system = self.memory_scope(place[1]) == Scope::System;
        let scope = if is_system { "memory_scope_all_devices" } else { "memory_scope_device" };
        let mut arguments = vec![
            pointer(address, self.function.ty(address), Some(number(ty, true)?))?,
            self.argument(x, true)?,
        ];
        for name in [order, scope] {
            let code = manylane_builtins::constant(name).and_then(|text| text.parse().ok());
            let code = self.function.constant(ir::Type::I32, code.expect("it is a number"));
            arguments.push(self.number_argument(code, true)?);
        }
        self.call(name, &arguments)
    }

    pub(super) fn atomic(&mut self, expression: &Expression) -> Translated {
        if let (Op::ReadClockKHR, &[scope]) = (expression.op, expression.operands) {
            let scope = self.memory_scope(scope).min(Scope::Device);
            let time = self.build().emit(ir::Op::Clock(scope), ir::Type::I64, &[]);
            return self.reinterpret(time, expression.ty.ir).map(Some);
        }
        let Some((&place, rest)) = expression.operands.split_first_chunk() else { return Ok(None) };
        let ty = expression.ty.ir;
        let (op, values) = match (expression.op, rest) {
            (Op::AtomicLoad, []) => (AtomicOp::Load, vec![]),
            (Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak, &[_, new, expected]) => {
                (AtomicOp::CompareExchange, self.values(&[expected, new])?)
            }
            (Op::AtomicFlagTestAndSet, []) => {
                let set = self.function.constant(ir::Type::I32, 1);
                let old =
                    self.access_atomically(AtomicOp::Exchange, ir::Type::I32, place, &[set])?;
                return Ok(Some(self.is_nonzero(old)));
            }
            (op @ (Op::AtomicIIncrement | Op::AtomicIDecrement), [])
                if let Some(op) = update(op) =>
            {
                (op, vec![self.function.constant(ty, 1)])
            }
            (op, &[value]) if let Some(name) = float_update(op) => {
                return self.update_float(name, ty, place, value).map(Some);
            }
            (op, &[value]) if let Some(op) = update(op) => (op, vec![self.value(value)?]),
            _ => return Ok(None),
        };
        self.access_atomically(op, ty, place, &values).map(Some)
    }

    /// Translates an instruction if it synchronizes and has no result, and says whether it did.
    pub(super) fn synchronize(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        match (op, operands) {
            (
                Op::AtomicStore | Op::AtomicFlagClear,
                &[pointer, scope, semantics, ref value @ ..],
            ) => {
                let value = match op {
                    Op::AtomicStore => self.values(value)?,
                    _ => vec![self.function.constant(ir::Type::I32, 0)],
                };
                self.access_atomically(
                    AtomicOp::Store,
                    ir::Type::VOID,
                    [pointer, scope, semantics],
                    &value,
                )?;
            }
            (Op::MemoryBarrier, &[scope, semantics]) => {
                // A fence on global memory orders at least the whole device, as `mem_fence` does.
                // Programs use it to publish results to other groups.
                let global =
                    self.semantics(semantics).contains(MemorySemantics::CROSS_WORKGROUP_MEMORY);
                let scope = self.memory_scope(scope).max(if global {
                    Scope::Device
                } else {
                    Scope::WorkGroup
                });
                let ordering = self.ordering(semantics).max(Ordering::AcqRel);
                self.build().effect(ir::Op::Fence(ordering, scope), &[]);
            }
            (Op::ControlBarrier, &[among, reach, _]) => {
                let among = self.execution_scope(among)?;
                let reach = self.memory_scope(reach);
                let fence =
                    (reach > Scope::WorkGroup).then_some(ir::Op::Fence(Ordering::AcqRel, reach));
                for op in [fence.clone(), Some(ir::Op::Barrier(among)), fence].into_iter().flatten()
                {
                    self.build().effect(op, &[]);
                }
            }
            (Op::GroupWaitEvents, &[among, _, _]) => {
                let among = self.execution_scope(among)?;
                self.build().effect(ir::Op::Barrier(among), &[]);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
