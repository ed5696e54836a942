//! The loops that run one region for each gang in a box of work-items.
//!
//! ```text
//! for each plane, band of lines, and column of gangs in the band:
//!     if the gang fits in the box and wide(gang) returns true: continue
//!     for each line and each narrow gang that it covers: edge(narrow gang)
//! ```

use manylane_ir::{BinaryOp, Builder, Comparison, Function, Type, Value};

use super::outline::outline_if_large;
use super::plan::Plan;
use super::refill::Refilling;
use super::{ids, inner_loops};
use crate::edit::counted_loop;
use crate::gang::Setting;
use crate::{Gang, Remark, Tactics, prepare};

/// The start and the end along each dimension. The box is not empty.
pub type Bounds = [[Value; 2]; 3];

pub struct GangLoops<'a> {
    pub plan: &'a Plan,
    pub setting: &'a Setting<'a>,
    pub remarks: Vec<Remark>,
}

/// The code for one region.
struct Versions {
    /// For whole gangs. It may return false, having done nothing.
    wide: Option<Function>,
    /// For whatever that leaves.
    edge: Option<Function>,
}

impl GangLoops<'_> {
    /// Appends the loops. With `is_shortened`, the box has been cut to the work-items that have
    /// work, so its width may be any multiple of an edge gang's.
    pub fn run(
        &mut self,
        b: &mut Builder,
        region: Function,
        args: &[Value],
        bounds: Bounds,
        is_shortened: bool,
    ) {
        let plan = self.plan;
        let [across, down, planes] = plan.axes.map(|axis| bounds[usize::from(axis)]);
        let is_line = b.function.as_constant(down[1]) == Some(1);
        if plan.tactics.contains(Tactics::REFILLED)
            && let Some(refilling) = Refilling::new(&region, plan, is_line, self.setting)
        {
            refilling.run(b, args, [across, down, planes], self.setting);
            return self.remarks.extend(refilling.remarks);
        }
        let mut versions = self.versions(region, is_shortened);
        for version in [&mut versions.wide, &mut versions.edge].into_iter().flatten() {
            outline_if_large(version, self.setting);
        }
        let ends = [across[1], down[1]];
        let edge = versions.edge.as_ref();
        counted_loop(b, planes, 1, |b, plane| {
            let call = GangCall { setting: self.setting, plan, edge, args, plane };
            let Some(wide) = &versions.wide else { return call.edge_gangs(b, across, down) };
            let [width, height] = plan.span();
            let units = in_units(b, across, plan.gang.lanes);
            counted_loop(b, down, plan.band, |b, top| {
                counted_loop(b, units, width / u32::from(plan.gang.lanes), |b, unit| {
                    let gang = |b: &mut Builder, y| call.whole_gang(b, wide, [unit, y], ends);
                    if plan.band == height {
                        return gang(b, top);
                    }
                    let band = clipped(b, top, plan.band, down[1]);
                    counted_loop(b, band, height, gang);
                });
            });
        });
    }

    fn versions(&mut self, mut region: Function, is_shortened: bool) -> Versions {
        let plan = self.plan;
        let setting = self.setting;
        let edge_gang = Gang { lanes: plan.edge_lanes, rows: 1 };
        if plan.gang.items() == 1 && plan.tactics.contains(Tactics::BATCHED) {
            self.remarks.extend(
                setting.step("batch loops", &mut region, |it| inner_loops::batch(it, setting)),
            );
        }
        let bound = |mut function, gang, has_tail| {
            setting
                .step("bind ids", &mut function, |it| ids::bind(it, plan, gang, has_tail, setting));
            setting.clean_up(&mut function);
            function
        };
        let mut wide = None;
        let mut needs_edge = true;
        let does_nothing = !region.instructions().any(|inst| region[inst].op.has_effect());
        if !does_nothing && plan.has_room() && (plan.gang != edge_gang || plan.assumes_interior) {
            let mut function = bound(region.clone(), plan.gang, false);
            if plan.assumes_interior {
                self.remarks.extend(setting.step("assume interior", &mut function, |it| {
                    prepare::assume_interior(it, plan.gang, plan.has_short_rows(), setting)
                }));
            }
            let may_give_up = function.result != Type::VOID;
            if may_give_up {
                setting.clean_up(&mut function);
            }
            if may_give_up || plan.gang != edge_gang {
                let (function, remarks) = setting.vectorize_with(function, plan.gang, plan.tactics);
                self.remarks.extend(remarks);
                needs_edge = may_give_up || is_shortened || !plan.is_covered_by(plan.span());
                wide = Some(function);
            }
        }
        let edge = needs_edge.then(|| {
            let has_tail = !plan.is_covered_by([plan.edge_lanes.into(), 1]);
            let (function, remarks) =
                setting.vectorize_with(bound(region, edge_gang, has_tail), edge_gang, plan.tactics);
            if wide.is_none() {
                self.remarks.extend(remarks);
            }
            function
        });
        Versions { wide, edge }
    }
}

/// What all gangs of one plane are called with.
struct GangCall<'a> {
    setting: &'a Setting<'a>,
    plan: &'a Plan,
    edge: Option<&'a Function>,
    args: &'a [Value],
    plane: Value,
}

impl GangCall<'_> {
    fn gang(&self, b: &mut Builder, code: &Function, [unit, y]: [Value; 2], left: Value) -> Value {
        self.setting.append(b, code, &[self.args, &[unit, y, self.plane, left]].concat())
    }

    /// Tries the wide version, and covers the same work-items with edge gangs if it cannot run.
    fn whole_gang(
        &self,
        b: &mut Builder,
        wide: &Function,
        [unit, y]: [Value; 2],
        ends: [Value; 2],
    ) {
        let plan = self.plan;
        let all = b.int(Type::I32, plan.gang.lanes.into());
        if self.edge.is_none() {
            self.gang(b, wide, [unit, y], all);
            return;
        }
        let starts = [b.binary_imm(BinaryOp::Mul, unit, plan.gang.lanes.into()), y];
        let [attempt, fallback, done] = b.function.add_blocks();
        b.function[fallback].cold = true;
        let mut fits = b.int(Type::BOOL, 1);
        for (axis, span) in plan.span().into_iter().enumerate() {
            if !plan.divides(axis, span) || axis == 0 && plan.has_barriers {
                let end = b.binary_imm(BinaryOp::Add, starts[axis], span.into());
                let inside = b.compare(Comparison::Ule, end, ends[axis]);
                fits = b.binary(BinaryOp::And, fits, inside);
            }
        }
        b.branch(fits, attempt, fallback);

        b.block = attempt;
        let ran = self.gang(b, wide, [unit, y], all);
        let ran = if wide.result == Type::VOID { b.int(Type::BOOL, 1) } else { ran };
        b.branch(ran, done, fallback);

        b.block = fallback;
        let first_new = b.function.blocks.len();
        let [across, down] =
            [0, 1].map(|axis| clipped(b, starts[axis], plan.span()[axis], ends[axis]));
        self.edge_gangs(b, across, down);
        b.function.blocks.values_mut().skip(first_new).for_each(|block| block.cold = true);
        b.jump(done, &[]);
        b.block = done;
    }

    fn edge_gangs(&self, b: &mut Builder, across: [Value; 2], down: [Value; 2]) {
        let edge = self.edge.expect("a region has a version for each of its gangs");
        let lanes = self.plan.edge_lanes;
        let units = in_units(b, across, lanes);
        counted_loop(b, down, 1, |b, y| {
            counted_loop(b, units, 1, |b, unit| {
                let x = b.binary_imm(BinaryOp::Mul, unit, lanes.into());
                let left = b.binary(BinaryOp::Sub, across[1], x);
                let left = b.binary_imm(BinaryOp::Umin, left, lanes.into());
                let left = b.resize(left, Type::I32, false);
                self.gang(b, edge, [unit, y], left);
            });
        });
    }
}

/// The range of `length` from `start`, as far as it lies before `end`.
pub fn clipped(b: &mut Builder, start: Value, length: u32, end: Value) -> [Value; 2] {
    let own_end = b.binary_imm(BinaryOp::Add, start, length.into());
    [start, b.binary(BinaryOp::Umin, own_end, end)]
}

/// A range of work-items as a range of units, which are `lanes` work-items each.
fn in_units(b: &mut Builder, [start, end]: [Value; 2], lanes: u16) -> [Value; 2] {
    [(start, 0), (end, lanes - 1)].map(|(bound, rounding)| match b.function.as_signed(bound) {
        Some(known) => b.int(b.ty(bound), (known + i64::from(rounding)) / i64::from(lanes)),
        None => {
            let rounded = b.binary_imm(BinaryOp::Add, bound, rounding.into());
            b.binary_imm(BinaryOp::Lshr, rounded, lanes.ilog2().into())
        }
    })
}
