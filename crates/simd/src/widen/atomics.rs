//! Atomics. Updates of one address are combined first, and the rest run lane by lane.

use manylane_ir::BinaryOp::{And, Or, Smax, Smin, Umax, Umin};
use manylane_ir::{
    Access, Args, Atomic, AtomicOp, BinaryOp, CastOp, Comparison, Edge, Op, Ordering, Type, Value,
    eval,
};
use smallvec::smallvec;

use super::forms::{Form, On, Values};
use super::mem_ref::MemRef;
use super::{Widener, reduce_lanes, scan_lanes};
use crate::RemarkKind;
use crate::edit::{is_unshared, plain_atomic};

impl Widener<'_> {
    pub fn atomic(&mut self, value: Value, atomic: Atomic, row: u16) -> Form {
        let inst = &self.scalar[value];
        let pointer = inst.args[0];
        let unshared = is_unshared(self.scalar.ty(pointer));
        let run = |this: &mut Self, args: &[Value]| match unshared {
            true => plain_atomic(&mut this.b, atomic.op, inst.ty, args, this.target),
            false => this.b.emit(inst.op.clone(), inst.ty, args),
        };
        if let AtomicOp::Update(op) = atomic.op
            && (op.is_associative() || op == BinaryOp::Sub)
            && self.gang.lanes > 1
            && self.shapes.shape(pointer).lanes.is_uniform()
        {
            self.remark(RemarkKind::CombinedAtomic);
            let combine = if op == BinaryOp::Sub { BinaryOp::Add } else { op };
            let all = self.contributions(combine, inst.args[1], row);
            let total = reduce_lanes(&mut self.b, combine, all);
            let mem = MemRef { row, ..MemRef::new(pointer, inst.ty, Access::aligned(1)) };
            let address = self.safe_address(mem, false);
            let old = run(self, &[address, total]);
            let old = self.b.splat(old, self.gang.lanes);
            let before = scan_lanes(&mut self.b, combine, all, false);
            return Form::Wide(smallvec![self.b.binary(op, old, before)]);
        }
        self.remark(RemarkKind::OneLaneAtATime);
        let on = self.on(row);
        let lanes = self.gang.lanes;
        let looped = |this: &mut Self| this.each_lane(&inst.args, row, on, inst.ty, run);
        // A plain update is so cheap that the loop around it would be most of its cost.
        let results = if unshared && lanes > 1 {
            let unrolled = |this: &mut Self| {
                let lane = |lane| {
                    let args: Args = inst.args.iter().map(|&a| this.lane(a, row, lane)).collect();
                    run(this, &args)
                };
                let old: Vec<Value> = (0..lanes).map(lane).collect();
                if inst.ty == Type::VOID { smallvec![] } else { smallvec![this.b.concat(&old)] }
            };
            self.by_mask(on, unrolled, looped)
        } else if atomic.op == AtomicOp::Update(BinaryOp::Fadd)
            && lanes > 1
            && self.target.has_float_vectors()
        {
            self.add_floats(value, atomic, row, looped)
        } else if let AtomicOp::Update(op @ (And | Or | Smin | Smax | Umin | Umax)) = atomic.op
            && atomic.ordering == Ordering::Relaxed
            && lanes > 1
            && self.scalar.as_constant(inst.args[1]) != eval::identity(op, inst.ty)
        {
            // Most such updates change nothing, and are then as good as loads.
            let access = Access::aligned(self.element_bytes(inst.ty) as u32);
            let mem = MemRef { row, ..MemRef::new(pointer, inst.ty, access) };
            let seen = self.load_as(self.spacing(mem), mem, on)[0];
            let given = self.vector(inst.args[1], row);
            let updated = self.b.binary(op, seen, given);
            let differs = self.b.compare(Comparison::Ne, updated, seen);
            let mask = self.mask_vector(on);
            let changes = self.b.binary(And, differs, mask);
            let old = self.each_lane(&inst.args, row, On::Some(changes), inst.ty, run)[0];
            smallvec![self.b.select(changes, old, seen)]
        } else {
            looped(self)
        };
        self.wide(results)
    }

    /// If the lanes that are on share an address, adds their floats in order, and stores the last
    /// sum with one exchange. Otherwise builds `apart`.
    fn add_floats(
        &mut self,
        value: Value,
        atomic: Atomic,
        row: u16,
        apart: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let inst = &self.scalar[value];
        let on = self.on(row);
        let ty = inst.ty;
        let bits = Type::int(inst.ty.bits());
        let lanes = self.gang.lanes;
        let pointers = self.vector(inst.args[0], row);
        let mask = self.mask_vector(on);
        let first = self.first_lane_on(on);
        let address = self.b.emit(Op::Extract, self.scalar.ty(inst.args[0]), &[pointers, first]);
        let spread = self.b.splat(address, lanes);
        let differ = self.b.compare(Comparison::Ne, pointers, spread);
        let strays = self.b.binary(And, differ, mask);
        let [any_on, any_stray] = [mask, strays].map(|flags| reduce_lanes(&mut self.b, Or, flags));
        let is_shared = self.b.binary(BinaryOp::Xor, any_on, any_stray);
        let together = |this: &mut Self| {
            let given = this.vector(inst.args[1], row);
            let nothing = this.b.float(ty.with_lanes(lanes), -0.0);
            let b = &mut this.b;
            let addends = b.select(mask, given, nothing);
            let [retry, done] = b.function.add_blocks();
            let peek = Atomic { op: AtomicOp::Load, ordering: Ordering::Relaxed, ..atomic };
            let seen = b.emit(Op::Atomic(peek), bits, &[address]);
            b.jump(retry, &[seen]);
            b.block = retry;
            let guess = b.function.add_param(retry, bits);
            let mut sum = b.cast(CastOp::Bitcast, guess, ty);
            let before = |lane| {
                let addend = b.extract(addends, lane);
                let next = b.binary(BinaryOp::Fadd, sum, addend);
                std::mem::replace(&mut sum, next)
            };
            let old: Values = (0..lanes).map(before).collect();
            let new = b.cast(CastOp::Bitcast, sum, bits);
            let exchange = Atomic { op: AtomicOp::CompareExchange, ..atomic };
            let found = b.emit(Op::Atomic(exchange), bits, &[address, guess, new]);
            let has_won = b.compare(Comparison::Eq, found, guess);
            b.branch(has_won, done, Edge::new(retry, &[found]));
            b.block = done;
            smallvec![b.concat(&old)]
        };
        self.either(is_shared, together, apart)
    }
}
