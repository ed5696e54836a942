//! Recognizes loops that count up or down to a bound.

use manylane_analysis::{Range, Ranges, negation, split_sum};
use manylane_ir::BinaryOp::{Smax, Smin, Umax, Umin};
use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{Block, Comparison, Function, Op, SecondaryMap, Terminator, Value};

use crate::edit::{edges_to, loop_exits};

/// How many minima and maxima are looked through.
const MAX_DEPTH: u32 = 4;

/// A loop that goes on while `counter + lead` has not reached `bound`.
pub(super) struct Counted {
    /// The edge that leaves, from the block that tests.
    pub exit: EdgeId,
    /// The index of the counter among the header's parameters.
    pub counter: usize,
    pub step: i64,
    pub lead: i64,
    pub bound: Value,
    pub signed: bool,
    /// Whether the loop also goes on at the bound itself.
    pub is_inclusive: bool,
    /// Whether it stops beyond the bound, as a test by `!=` does not.
    pub stops_past_bound: bool,
}

pub(super) fn recognize(
    function: &Function,
    cfg: &Cfg,
    loops: &Loops,
    homes: &SecondaryMap<Value, Option<Block>>,
    id: Loop,
) -> Option<Counted> {
    let data = &loops[id];
    let [exit @ EdgeId { from: tester, index: leaving }] = loop_exits(function, loops, id)[..]
    else {
        return None;
    };
    let Terminator::Branch { condition, .. } = function[tester].terminator else { return None };
    let (&Op::Compare(relation), &[x, y]) =
        (&function[condition].op, &function[condition].args[..])
    else {
        return None;
    };
    let runs_each_time = loops.innermost(tester) == Some(id)
        && data.latches.iter().all(|&latch| cfg.dominates(tester, latch));
    let (relation, x, y) = if leaving == 1 { (relation, x, y) } else { negation(relation, x, y)? };
    let is_outside = |value: Value| homes[value].is_none_or(|home| !loops.contains(id, home));
    let (tested, bound, is_left) = if is_outside(y) { (x, y, true) } else { (y, x, false) };
    let (param, lead) = split_sum(function, tested);
    let counter = function[data.header].params.iter().position(|&other| other == param)?;
    let back_edges = data.latches.iter().flat_map(|&latch| edges_to(function, latch, data.header));
    let mut steps = back_edges.map(|edge| split_sum(function, edge.args[counter]));
    let (stepped, step) = steps.next()?;
    let (signed, is_inclusive) = match relation {
        // Short of the bound is one way to differ from it.
        Comparison::Ne => (!function.ty(bound).is_ptr(), false),
        _ if is_left != (step > 0) => return None,
        Comparison::Slt => (true, false),
        Comparison::Sle => (true, true),
        Comparison::Ult => (false, false),
        Comparison::Ule => (false, true),
        _ => return None,
    };
    let is_counted = runs_each_time
        && is_outside(bound)
        && stepped == param
        && step != 0
        && steps.all(|other| other == (param, step));
    is_counted.then_some(Counted {
        exit,
        counter,
        step,
        lead,
        bound,
        signed,
        is_inclusive,
        stops_past_bound: relation != Comparison::Ne,
    })
}

impl Counted {
    /// The most times that the test can pass, if the counter begins at `start`.
    pub fn most_passes(&self, function: &Function, ranges: &Ranges, start: Value) -> Option<u64> {
        let ty = function.ty(start);
        if !ty.is_int() || !self.stops_past_bound {
            return None;
        }
        let (least, most) = Range::full(ty).interval(self.signed);
        let (first_low, first_high) = ranges.of(function, start).interval(self.signed);
        let (bound_low, bound_high) = ranges.of(function, self.bound).interval(self.signed);
        let step = i128::from(self.step);
        let lead = i128::from(self.lead);
        let short = i128::from(!self.is_inclusive);
        // What is tested must not wrap: neither at first, nor on the step that passes the bound.
        let last = if step > 0 { bound_high - short + step } else { bound_low + short + step };
        if [first_low + lead, first_high + lead, last].iter().any(|&it| it < least || it > most) {
            return None;
        }
        let (high, low) = if step > 0 { (self.bound, start) } else { (start, self.bound) };
        let span =
            self.most_ahead(function, ranges, high, low, MAX_DEPTH) - lead * step.signum() - short;
        u64::try_from((span.div_euclid(step.abs()) + 1).max(0)).ok()
    }

    /// An upper bound on `high - low`.
    fn most_ahead(
        &self,
        function: &Function,
        ranges: &Ranges,
        high: Value,
        low: Value,
        depth: u32,
    ) -> i128 {
        let interval = |value: Value| ranges.of(function, value).interval(self.signed);
        let (_, highest) = interval(high);
        let (lowest, _) = interval(low);
        let mut most = highest - lowest;
        let (base, above) = split_sum(function, high);
        let (other, below) = split_sum(function, low);
        // A sum that wraps only lands lower.
        if base == other && above >= below {
            most = most.min(i128::from(above) - i128::from(below));
        }
        let [min, max] = if self.signed { [Smin, Smax] } else { [Umin, Umax] };
        let operands = |value: Value, op| {
            let data = &function[value];
            data.args.iter().copied().filter(move |_| depth > 0 && data.op == Op::Binary(op))
        };
        let pairs = operands(high, min)
            .map(|high| (high, low))
            .chain(operands(low, max).map(|low| (high, low)));
        pairs
            .map(|(high, low)| self.most_ahead(function, ranges, high, low, depth - 1))
            .fold(most, i128::min)
    }
}
