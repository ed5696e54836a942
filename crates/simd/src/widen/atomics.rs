//! Atomics. Updates of one address are combined first, and the rest run lane by lane.

use manylane_ir::{Access, Args, Atomic, AtomicOp, BinaryOp, Type, Value};
use smallvec::smallvec;

use super::forms::Form;
use super::places::Place;
use super::{Widener, reduce_lanes, scan_lanes};
use crate::RemarkKind;
use crate::edit::{is_unshared, plain_atomic};

impl Widener<'_> {
    pub(super) fn atomic(&mut self, value: Value, atomic: Atomic, row: u16) -> Form {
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
            let place = Place { row, ..Place::new(pointer, inst.ty, Access::aligned(1)) };
            let address = self.safe_address(place, false);
            let old = run(self, &[address, total]);
            let old = self.b.splat(old, self.gang.lanes);
            let before = scan_lanes(&mut self.b, combine, all, false);
            return Form::Wide(smallvec![self.b.binary(op, old, before)]);
        }
        self.remark(RemarkKind::OneLaneAtATime);
        let (on, lanes) = (self.on(row), self.gang.lanes);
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
        } else {
            looped(self)
        };
        self.wide(results)
    }
}
