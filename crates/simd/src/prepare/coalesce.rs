//! Coalesces one work-item's accesses to adjacent scalars, such as the fields of a struct.
//!
//! ```text
//! x = p[id].x;  y = p[id].y;    =>    v = vload2(&p[id]);  x = v.s0;  y = v.s1;
//! ```
//!
//! A gang then makes vector accesses and shuffles, and not one gather for each field.

use manylane_analysis::{Provenance, constant_offset};
use manylane_ir::{Access, BinaryOp, Block, Builder, CastOp, Function, Op, Type, Value};
use rustc_hash::FxHashMap;

use crate::analysis::{Divergence, Order};
use crate::edit::rewrite;

const MOST_COMPONENTS: i64 = 16;

/// The most unused elements between two loads of one group.
const WIDEST_GAP: i64 = 2;

/// The most groups that are followed at once, which keeps the work linear.
const MOST_OPEN_GROUPS: usize = 64;

/// The most stores that a group of loads is kept open across.
const MOST_PASSED: usize = 64;

#[derive(Clone, Copy)]
struct Member {
    inst: Value,
    position: usize,
    offset: i64,
}

/// Loads, or stores, of one size from one base, that may all be made at one moment.
#[derive(Clone)]
struct AccessGroup {
    base: Value,
    bytes: i64,
    stores: bool,
    members: Vec<Member>,
    /// The offsets and sizes of the stores at this base that a further load would have to pass.
    passed: Vec<(i64, i64)>,
}

pub fn coalesce_accesses(
    function: &mut Function,
    order: &Order,
    shapes: &Divergence,
    provenance: &Provenance,
) {
    let candidates =
        order.blocks.iter().flat_map(|&block| find_candidates(function, block, shapes, provenance));
    let groups: Vec<AccessGroup> =
        candidates.flat_map(|candidate| split_by_distance(candidate, shapes)).collect();
    if groups.is_empty() {
        return;
    }
    let mut group_of = FxHashMap::default();
    for (index, group) in groups.iter().enumerate() {
        group_of.extend(group.members.iter().map(|member| (member.inst, (index, *member))));
    }
    let mut loaded = vec![None; groups.len()];
    rewrite(function, |b, inst| {
        let &(index, member) = group_of.get(&inst)?;
        let group = &groups[index];
        // The base may itself be a load that has been replaced.
        let start = |b: &mut Builder| {
            let (base, _) = constant_offset(b.function, b.function[inst].args[0]);
            b.ptr_add_imm(base, group.members[0].offset)
        };
        if group.stores {
            if group.members.iter().all(|other| other.position <= member.position) {
                let start = start(b);
                group.store(b, start);
            }
            return Some(inst);
        }
        let whole = *loaded[index].get_or_insert_with(|| {
            let start = start(b);
            b.emit(Op::Load(group.access(b.function)), group.whole_type(b.function), &[start])
        });
        Some(group.component(b, whole, member))
    });
}

fn find_candidates(
    function: &Function,
    block: Block,
    shapes: &Divergence,
    provenance: &Provenance,
) -> Vec<AccessGroup> {
    let mut open = Vec::<AccessGroup>::new();
    let mut closed = Vec::new();
    for (position, &inst) in function[block].insts.iter().enumerate() {
        let stores = match function[inst].op {
            Op::Load(access) if !access.volatile => false,
            Op::Store(access) if !access.volatile => true,
            ref op if op.is_pure() => continue,
            _ => {
                closed.append(&mut open);
                continue;
            }
        };
        let (base, offset) = constant_offset(function, function[inst].args[0]);
        let ty = function.accessed_type(inst);
        let bytes = i64::from(ty.bytes(64));
        let is_own = |candidate: &AccessGroup| {
            candidate.base == base && candidate.bytes == bytes && candidate.stores == stores
        };
        let overlaps = |(start, size): (i64, i64)| {
            start < offset.saturating_add(bytes) && offset < start.saturating_add(size)
        };
        let conflicts =
            |candidate: &mut AccessGroup| match (candidate.base == base, candidate.stores) {
                (false, _) => {
                    (stores || candidate.stores)
                        && !provenance.are_apart(function, candidate.base, base)
                }
                (true, true) => candidate
                    .members
                    .iter()
                    .any(|member| overlaps((member.offset, candidate.bytes))),
                (true, false) => {
                    candidate.passed.extend(stores.then_some((offset, bytes)));
                    candidate.passed.len() > MOST_PASSED
                        || is_own(candidate) && candidate.passed.iter().copied().any(overlaps)
                }
            };
        closed.extend(open.extract_if(.., conflicts));
        let step = shapes.shape(base).lanes;
        let is_close =
            step.is_uniform() || step.stride().is_some_and(|s| s.unsigned_abs() <= bytes as u64);
        if is_close || ty.is_vector() || ty.is_ptr() {
            continue;
        }
        let member = Member { inst, position, offset };
        match open.iter_mut().find(|candidate| is_own(candidate)) {
            Some(candidate) => candidate.members.push(member),
            None => open.push(AccessGroup {
                base,
                bytes,
                stores,
                members: vec![member],
                passed: Vec::new(),
            }),
        }
        if open.len() > MOST_OPEN_GROUPS {
            closed.push(open.remove(0));
        }
    }
    closed.append(&mut open);
    closed
}

/// The parts of a group that are close enough for one access, each in the order of its offsets.
fn split_by_distance(mut candidate: AccessGroup, shapes: &Divergence) -> Vec<AccessGroup> {
    let stride = shapes.shape(candidate.base).lanes.stride().map_or(i64::MAX, i64::saturating_abs);
    let reach = stride.min(MOST_COMPONENTS * candidate.bytes) - candidate.bytes;
    let step = if candidate.stores { candidate.bytes } else { candidate.bytes * (WIDEST_GAP + 1) };
    let mut members = std::mem::take(&mut candidate.members);
    members.sort_by_key(|member| member.offset);
    let mut groups = Vec::<AccessGroup>::new();
    for member in members {
        let fits = |group: &&mut AccessGroup| {
            let distance = |index: usize| member.offset.saturating_sub(group.members[index].offset);
            distance(0) <= reach
                && distance(0) % candidate.bytes == 0
                && distance(group.members.len() - 1) <= step
        };
        match groups.last_mut().filter(fits) {
            Some(group) => group.members.push(member),
            None => groups.push(AccessGroup { members: vec![member], ..candidate.clone() }),
        }
    }
    groups.retain(|group| group.components() > 1);
    groups
}

impl AccessGroup {
    fn index(&self, member: Member) -> u16 {
        ((member.offset - self.members[0].offset) / self.bytes) as u16
    }

    fn components(&self) -> u16 {
        self.index(self.members[self.members.len() - 1]) + 1
    }

    fn access(&self, function: &Function) -> Access {
        let own = function[self.members[0].inst].op.access();
        own.expect("members are loads and stores")
    }

    /// Narrow components that fill an integer travel as one: shifts are cheaper than shuffles.
    fn whole_type(&self, function: &Function) -> Type {
        // Four bytes that are only copied stay a vector, since packing them would widen each first.
        let is_moved = |member: &Member| {
            let value = function[member.inst].args[1];
            matches!(function[value].op, Op::Load(_) | Op::Const(_) | Op::Extract)
        };
        let stays_narrow = self.stores
            && self.bytes == 1
            && self.components() == 4
            && self.members.iter().all(is_moved);
        match self.bytes * i64::from(self.components()) {
            total @ (2 | 4) if !stays_narrow => Type::int(total as u32 * 8),
            _ => function.accessed_type(self.members[0].inst).with_lanes(self.components()),
        }
    }

    fn bit_position(&self, member: Member) -> i64 {
        i64::from(self.index(member)) * self.bytes * 8
    }

    fn component(&self, b: &mut Builder, whole: Value, member: Member) -> Value {
        let part = if b.ty(whole).is_vector() {
            b.extract(whole, self.index(member))
        } else {
            let shifted = b.binary_imm(BinaryOp::Lshr, whole, self.bit_position(member));
            b.resize(shifted, Type::int(self.bytes as u32 * 8), false)
        };
        reinterpret(b, part, b.ty(member.inst))
    }

    fn store(&self, b: &mut Builder, start: Value) {
        let ty = self.whole_type(b.function);
        let part = |&member: &Member| {
            let value = b.function[member.inst].args[1];
            if ty.is_vector() {
                return reinterpret(b, value, ty.element());
            }
            let bits = reinterpret(b, value, Type::int(self.bytes as u32 * 8));
            let bits = b.resize(bits, ty, false);
            b.binary_imm(BinaryOp::Shl, bits, self.bit_position(member))
        };
        let parts: Vec<Value> = self.members.iter().map(part).collect();
        let whole = match ty.is_vector() {
            true => b.concat(&parts),
            false => {
                parts[1..].iter().fold(parts[0], |all, &part| b.binary(BinaryOp::Or, all, part))
            }
        };
        b.effect(Op::Store(self.access(b.function)), &[start, whole]);
    }
}

fn reinterpret(b: &mut Builder, value: Value, ty: Type) -> Value {
    if b.ty(value) == ty { value } else { b.cast(CastOp::Bitcast, value, ty) }
}
