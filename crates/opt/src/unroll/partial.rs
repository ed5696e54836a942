//! Unrolls a counted loop by a factor, whatever its count.
//!
//! ```text
//! for (; i < n; i++) f(i);    =>    for (; i < n - 1; i += 2) { f(i); f(i + 1); }
//!                                   for (; i < n; i++) f(i);
//! ```

use std::sync::Arc;

use manylane_analysis::{Range, Ranges, homes};
use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{BinaryOp, Block, Comparison, Edge, Function, Terminator, Unroll, Value};

use super::copy_once;
use super::counted::{Counted, recognize};
use crate::copy::Copier;
use crate::edit::make_preheaders;
use crate::hoist::preheader;
use crate::{Context, Folder};

/// Puts before the loop that `header` heads a main loop of `factor` copies of its body, with no
/// tests between them. The loop itself then does the rest, unless it is known that none is left.
///
/// The loop must have one exit, which compares an integer or pointer that takes constant steps with
/// a value from outside. Says whether it has. Blocks keep their numbers, and [`crate::clean_up`]
/// joins the copies.
pub fn unroll_counted(
    function: &mut Function,
    context: &Context,
    header: Block,
    factor: u32,
) -> bool {
    let Some(main) = add_main_loop(function, context, header, factor) else { return false };
    let mut copier = Copier::new(&main.untested, &main.cfg, None);
    let mut folder = Folder::new(function, context);
    folder.block = main.body;
    if (0..factor).all(|_| copy_once(&mut folder, &mut copier, &main.blocks)) {
        folder.function[folder.block].terminator.edges_mut()[0].block = main.header;
    }
    true
}

/// A loop that goes on while another has a number of passes left, and then leads to that one.
pub struct MainLoop {
    /// It has the parameters of the other's header.
    pub header: Block,
    /// An empty block that jumps to the other's header. It is to make the passes, and come back here.
    pub body: Block,
    /// The function as it was, but with no way out of the other loop.
    pub untested: Function,
    cfg: Arc<Cfg>,
    blocks: Vec<Block>,
}

/// Tells the loops that [`add_main_loop`] takes.
pub fn is_counted<'a>(
    function: &'a Function,
    cfg: &'a Cfg,
    loops: &'a Loops,
) -> impl Fn(Loop) -> bool + 'a {
    let homes = homes(function, cfg);
    move |id| recognize(function, cfg, loops, &homes, id).is_some()
}

/// The first step of [`unroll_counted`].
pub fn add_main_loop(
    function: &mut Function,
    context: &Context,
    header: Block,
    factor: u32,
) -> Option<MainLoop> {
    let (cfg, loops) = make_preheaders(function);
    let id = loops.headed_by(header).filter(|_| factor > 1)?;
    let counted = recognize(function, &cfg, &loops, &homes(function, &cfg), id)?;
    let ty = function.ty(counted.bound);
    let stride = i128::from(counted.step.unsigned_abs()) * i128::from(factor);
    if stride >> (ty.lane_bits(context.address_bits).min(32) - 1) != 0 {
        return None;
    }
    let entry = preheader(&cfg, &loops, id);
    let start = function[entry].terminator.edges()[0].args[counted.counter];
    let divides = counted.divides(function, context, start, stride);

    let EdgeId { from: tester, index: leaving } = counted.exit;
    let edges = function[tester].terminator.edges().to_vec();
    let mut snapshot = function.clone();
    snapshot[tester].terminator = Terminator::Jump(edges[1 - leaving].clone());
    if divides {
        function[tester].terminator = Terminator::Jump(edges[leaving].clone());
    }

    let [main, body] = [function.add_block(), function.add_block()];
    let params: Vec<Value> = snapshot[header]
        .params
        .iter()
        .map(|&param| function.add_param(main, snapshot.ty(param)))
        .collect();
    function[entry].terminator.edges_mut()[0].block = main;
    function[header].unroll = Unroll::Never;
    function[main].unroll = Unroll::Never;
    function[main].span = snapshot[tester].span;
    function[body].terminator = Terminator::Jump(Edge::new(header, &params));

    let mut folder = Folder::new(function, context);
    (folder.block, folder.span) = (entry, snapshot[tester].span);
    let margin = stride as i64 - counted.step.abs() - i64::from(counted.is_inclusive);
    let limit = counted.pull_in(&mut folder, if divides { 0 } else { margin });
    folder.block = main;
    let tested = add(&mut folder, params[counted.counter], counted.lead);
    let mut condition = counted.is_before(&mut folder, tested, limit);
    if ty.is_ptr() && !divides {
        // Pulled in from null, the limit would have wrapped.
        let is_before_bound = counted.is_before(&mut folder, tested, counted.bound);
        condition = folder.binary(BinaryOp::And, condition, is_before_bound);
    }
    folder.function[main].terminator =
        Terminator::Branch { condition, edges: [body.into(), Edge::new(header, &params)] };

    Some(MainLoop { header: main, body, untested: snapshot, cfg, blocks: loops[id].blocks.clone() })
}

fn add(folder: &mut Folder, x: Value, amount: i64) -> Value {
    if folder.ty(x).is_ptr() {
        folder.ptr_add_imm(x, amount)
    } else {
        folder.binary_imm(BinaryOp::Add, x, amount as u64)
    }
}

impl Counted {
    /// Whether the counter meets the bound only after whole strides.
    fn divides(&self, function: &Function, context: &Context, start: Value, stride: i128) -> bool {
        if self.is_inclusive || !self.stops_past_bound {
            return false;
        }
        let ranges = Ranges::new(function, context);
        let [start, bound] = [start, self.bound].map(|value| ranges.of(function, value));
        let is_small = |range: Range| range.as_constant().is_some() && range.is_non_negative();
        if self.lead == 0 && is_small(start) && is_small(bound) {
            return i128::from(bound.smin - start.smin) % stride == 0;
        }
        let zeros = start.low.zeros().min(bound.low.zeros()).min(self.lead.trailing_zeros());
        stride.count_ones() == 1 && stride.trailing_zeros() <= zeros
    }

    /// The bound, moved toward the counter by `margin` without wrapping.
    fn pull_in(&self, folder: &mut Folder, margin: i64) -> Value {
        let op = match (self.step > 0, self.signed) {
            _ if folder.ty(self.bound).is_ptr() => {
                return folder.ptr_add_imm(self.bound, -margin * self.step.signum());
            }
            (true, true) => BinaryOp::SsubSat,
            (true, false) => BinaryOp::UsubSat,
            (false, true) => BinaryOp::SaddSat,
            (false, false) => BinaryOp::UaddSat,
        };
        folder.binary_imm(op, self.bound, margin as u64)
    }

    fn is_before(&self, folder: &mut Folder, tested: Value, limit: Value) -> Value {
        let (x, y) = if self.step > 0 { (tested, limit) } else { (limit, tested) };
        folder.compare(if self.signed { Comparison::Slt } else { Comparison::Ult }, x, y)
    }
}
