//! Work-group collectives, as vector loops over the array that holds their operand.
//!
//! The loops' width depends on the target alone, so floats are combined in the same order whatever
//! the gang.

use manylane_ir::{BinaryOp, Builder, Collective, Comparison, Edge, Type, Value};

use super::groups::Group;
use super::regions::{GroupCollective, Storage};
use crate::widen::{reduce_lanes, scan_lanes};

pub fn emit(b: &mut Builder, group: &Group, collective: &GroupCollective) {
    let ty = collective.ty.stored();
    let target = group.setting.target;
    let bytes = ty.bytes(target.address_bits());
    let register = (target.vector_bytes() / bytes).max(1) as u16;
    let arrays = Arrays { group, operand: collective.operand };
    match (collective.kind, collective.result) {
        (Collective::Broadcast, Storage::Variable(result)) => {
            let id = group.get(b, collective.id.expect("a broadcast has an id"));
            let last = b.binary_imm(BinaryOp::Add, group.items, -1);
            let id = b.binary(BinaryOp::Umin, id, last);
            let address = arrays.element(b, collective.operand, id, ty);
            let value = b.load_any(collective.ty, address, target.address_bits());
            group.set(b, result, value);
        }
        (Collective::Reduce(op), Storage::Variable(result)) => {
            // Two registers, so that one's latency hides behind the other's.
            let combine = |b: &mut Builder, total, _, chunk| b.binary(op, total, chunk);
            let totals = arrays.fold(b, op, ty.with_lanes(2 * register), combine);
            let total = reduce_lanes(b, op, totals);
            let total = if collective.ty.is_bool() {
                b.compare_imm(Comparison::Ne, total, 0)
            } else {
                total
            };
            group.set(b, result, total);
        }
        (Collective::ScanInclusive(op) | Collective::ScanExclusive(op), Storage::Array(result)) => {
            let inclusive = matches!(collective.kind, Collective::ScanInclusive(_));
            arrays.fold(b, op, ty.with_lanes(register), |b, before, index, chunk| {
                let own = scan_lanes(b, op, chunk, inclusive);
                let scanned = b.binary(op, before, own);
                let address = arrays.element(b, result, index, ty);
                b.store(address, scanned, bytes);
                let whole = scan_lanes(b, op, chunk, true);
                let total = b.shuffle(&[whole], (0..register).map(|_| register - 1));
                b.binary(op, before, total)
            });
        }
        _ => unreachable!("only scans differ among the work-items of a group"),
    }
}

struct Arrays<'a> {
    group: &'a Group<'a>,
    operand: u64,
}

impl Arrays<'_> {
    fn element(&self, b: &mut Builder, array: u64, index: Value, ty: Type) -> Value {
        let bytes = ty.element().bytes(self.group.setting.module.address_bits);
        let offset = b.binary_imm(BinaryOp::Mul, index, bytes.into());
        let element = b.ptr_add(self.group.saved, offset);
        b.ptr_add_imm(element, array as i64)
    }

    /// Passes `step(state, index, chunk)` over the operand in chunks of type `ty`, starting from
    /// the identity of `op`, which also stands in for work-items that are missing.
    fn fold(
        &self,
        b: &mut Builder,
        op: BinaryOp,
        ty: Type,
        step: impl FnOnce(&mut Builder, Value, Value, Value) -> Value,
    ) -> Value {
        let group = self.group;
        let target = self.group.setting.target;
        let nothing = b.identity(op, ty);
        let zero = b.int(Type::I32, 0);
        let [header, done] = b.function.add_blocks();
        b.jump(header, &[zero, nothing]);

        b.block = header;
        let [index, state] = [Type::I32, ty].map(|ty| b.function.add_param(header, ty));
        let address = self.element(b, self.operand, index, ty);
        let mut chunk = b.load_any(ty, address, target.address_bits());
        let facts = group.setting.facts;
        let known = facts.local_size.filter(|_| facts.uniform_groups);
        if known.is_none_or(|size| size.iter().product::<u32>() % u32::from(ty.lanes) != 0) {
            let lanes: Vec<u64> = (0..ty.lanes.into()).collect();
            let lanes = b.function.constant_lanes(Type::I32, &lanes);
            let left = b.binary(BinaryOp::Sub, group.items, index);
            let left = b.splat(left, ty.lanes);
            let exists = b.compare(Comparison::Slt, lanes, left);
            chunk = b.select(exists, chunk, nothing);
        }
        if let Some(alive) = group.alive {
            let address = self.element(b, alive, index, Type::I8);
            let is_alive = b.load_any(ty.with_element(Type::BOOL), address, target.address_bits());
            chunk = b.select(is_alive, chunk, nothing);
        }
        let state = step(b, state, index, chunk);
        let next = b.binary_imm(BinaryOp::Add, index, ty.lanes.into());
        let more = b.compare(Comparison::Ult, next, group.items);
        b.branch(more, Edge::new(header, &[next, state]), done);
        b.block = done;
        state
    }
}
