//! Which values are dealt, and how their lanes go in and out of order.

use manylane_ir::{Block, CastOp, Function, Op, Type, Value};

use super::stencils::first_of_run;
use crate::isa::hexagon::{halves, instruction, is_native, permute_pair, suffix};
use crate::lower::function::Lowering;
use crate::lower::repr::{LaneOrder, Repr, Reprs};
use crate::registers::{Emitter, Parts, Reg};

fn order_of(deal: u16) -> LaneOrder {
    LaneOrder(deal - 1)
}

impl Repr {
    /// 1 if the lanes are in order. Otherwise they are dealt like cards among this many parts: with
    /// 2, one part has the even lanes and the next the odd ones.
    pub(super) fn deal(self) -> u16 {
        self.order.0 + 1
    }

    pub(super) fn dealt(self, deal: u16) -> Repr {
        Repr { order: order_of(deal), ..self }
    }

    /// Which lane is at this place in the parts.
    pub fn lane_at(self, place: usize) -> usize {
        let lanes = usize::from(self.part_lanes);
        let deal = usize::from(self.deal());
        let run = place / (lanes * deal);
        let part = place / lanes % deal;
        run * lanes * deal + place % lanes * deal + part
    }
}

impl Reprs {
    fn deal(&self, value: Value) -> u16 {
        self.orders[value].0 + 1
    }

    pub fn choose_deals(&mut self, e: &Emitter, function: &Function, order: &[Block]) {
        // Any choice is correct, and two rounds carry a deal around a loop.
        for &block in order.iter().chain(order) {
            for &value in &function[block].insts {
                self.raise_deal(e, function, value, self.deal_from_operands(e, function, value));
            }
            for edge in function[block].terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    self.raise_deal(e, function, param, self.deal(arg));
                }
            }
        }
    }

    fn deal_from_operands(&self, e: &Emitter, function: &Function, value: Value) -> u16 {
        use CastOp::*;
        let inst = &function[value];
        let bits = |value| e.lane_bits(self.of(e, function, value).held) as u16;
        // A mask that is narrowed for its user is dealt among fewer parts.
        let deal = |&arg: &Value| match function.ty(arg).is_bool() && bits(value) < bits(arg) {
            true => self.deal(arg) * bits(value) / bits(arg),
            false => self.deal(arg),
        };
        let most = inst.args.iter().map(deal).fold(1, u16::max);
        match inst.op {
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select => most,
            Op::Shuffle(_) if inst.ty.is_int() && first_of_run(function, value).is_some() => most,
            Op::Cast(Sext | Zext | Trunc | SatSigned | SatUnsigned | SatSignedToUnsigned)
                if is_native(e, function.ty(inst.args[0])) =>
            {
                most * inst.ty.bits() as u16 / function.ty(inst.args[0]).bits() as u16
            }
            _ => 1,
        }
    }

    fn raise_deal(&mut self, e: &Emitter, function: &Function, value: Value, deal: u16) {
        let Repr { held, part_lanes, .. } = self.of(e, function, value);
        // A deal is what widening from bytes can have made, so that narrowing can undo it.
        if is_native(e, held)
            && held.lanes.is_multiple_of(part_lanes * deal.max(1))
            && u32::from(deal) * 8 <= held.bits()
        {
            self.orders[value] = order_of(self.deal(value).max(deal));
        }
    }
}

/// Doubles a deal. `split` makes registers of the even and of the odd lanes from each `inputs`
/// registers that hold every `deal`th lane.
pub fn split_lanes<'a>(
    parts: &[Reg<'a>],
    deal: u16,
    inputs: usize,
    mut split: impl FnMut(&[usize]) -> [Reg<'a>; 2],
) -> Parts<'a> {
    let deal = usize::from(deal);
    let mut result = Parts::new();
    for run in (0..parts.len()).step_by(deal * inputs) {
        let pairs: Vec<_> =
            (run..run + deal).map(|first| split(&[first, first + deal][..inputs])).collect();
        result.extend(
            [0, 1].into_iter().flat_map(|parity| pairs.iter().map(move |pair| pair[parity])),
        );
    }
    result
}

/// Halves a deal. `merge` makes one or two registers from those of the even and of the odd lanes.
pub fn merge_lanes<'a, const OUTPUTS: usize>(
    parts: &[Reg<'a>],
    deal: u16,
    merge: impl Fn(Reg<'a>, Reg<'a>) -> [Reg<'a>; OUTPUTS],
) -> Parts<'a> {
    let mut result = Parts::new();
    for run in parts.chunks(deal.into()) {
        let (even, odd) = run.split_at(run.len() / 2);
        let merged: Vec<_> = even.iter().zip(odd).map(|(&even, &odd)| merge(even, odd)).collect();
        result
            .extend((0..OUTPUTS).flat_map(|output| merged.iter().map(move |parts| parts[output])));
    }
    result
}

impl<'a> Lowering<'a, '_> {
    /// Takes parts from one representation to another, either of which is dealt.
    pub fn deal_again(&self, parts: &[Reg<'a>], from: Repr, to: Repr) -> Parts<'a> {
        let permute = |name, low, high| permute_pair(self.e, name, [low, high]);
        let mut parts = Parts::from(parts);
        let mut deal = from.deal();
        // A mask changes its width and its deal together, without the permute unit.
        if is_native(self.e, from.held) && is_native(self.e, to.held) {
            while deal > 1 && parts[0].ty.bits() > to.held.bits() {
                parts = self.halve(CastOp::Trunc, &parts, deal);
                deal /= 2;
            }
            while deal < to.deal() && parts[0].ty.bits() < to.held.bits() {
                parts = self.double(&parts, true, deal);
                deal *= 2;
            }
        }
        let is_alike = parts[0].ty == to.held.with_lanes(to.part_lanes);
        while deal > if is_alike { to.deal() } else { 1 } {
            parts = merge_lanes(&parts, deal, |even, odd| permute("vshuffvdd", even, odd));
            deal /= 2;
        }
        parts = self.in_repr(&parts, to);
        while deal < to.deal() {
            parts =
                split_lanes(&parts, deal, 2, |at| permute("vdealvdd", parts[at[0]], parts[at[1]]));
            deal *= 2;
        }
        parts
    }

    /// The representation in which `narrow` is widened to `wide` without moving a lane.
    pub fn repr_before_widening(&self, narrow: Value, wide: Repr) -> Option<Repr> {
        let repr = self.repr(narrow);
        let deal = wide.deal() * wide.part_lanes / repr.part_lanes;
        (deal > 0 && is_native(self.e, repr.held)).then(|| repr.dealt(deal))
    }

    pub fn widen(&self, narrow: Value, signed: bool, wide: Repr) -> Parts<'a> {
        let from = self.repr_before_widening(narrow, wide).expect("the deal came from widening");
        let mut parts = self.get(narrow, from);
        let mut deal = from.deal();
        while deal < wide.deal() {
            parts = self.double(&parts, signed, deal);
            deal *= 2;
        }
        parts
    }

    /// Doubles the width of lanes, and their deal.
    fn double(&self, parts: &[Reg<'a>], signed: bool, deal: u16) -> Parts<'a> {
        let e = self.e;
        let ty = parts[0].ty;
        let name = format!("v{}{}", if signed { "s" } else { "z" }, suffix(ty, true));
        let doubled = ty.with_element(Type::int(2 * ty.bits()));
        split_lanes(parts, deal, 1, |at| halves(e, instruction(e, &name, doubled, &[parts[at[0]]])))
    }
}
