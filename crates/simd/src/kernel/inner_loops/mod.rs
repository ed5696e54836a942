//! Makes lanes of a loop's passes, for a work-item that runs alone.
//!
//! Code that was written for a CPU often has few work-items, each with long loops. Such a loop is
//! taken in *batches* of passes, in two steps:
//!
//! ```text
//! for (j = 0; j < n; j++)               for (j = 0; j + 16 <= n; j += 16) {
//!     if (near(j))                =>        lanes 0..16: if (near(j + lane)) f[lane] = force(j + lane);
//!         sum += force(j);                  for (each lane that was near) sum += f[lane];
//!                                       }
//! ```
//!
//! All that does not depend on what the loop carries is vector code. The rest then runs for one pass
//! after another, so floats are added in the order of the source.

mod split;
mod write;

use manylane_analysis::{Provenance, split_sum};
use manylane_ir::cfg::{Cfg, LoopData, Loops};
use manylane_ir::{Function, Value};
use manylane_opt::{PassDependences, add_main_loop, is_counted};

pub use self::split::SplitLoop;
use crate::gang::Setting;
use crate::{Remark, RemarkKind};

/// The passes of a batch.
const BATCH: u16 = 16;

/// The innermost loops that can be batched, and would gain by it.
pub fn find(function: &Function, setting: &Setting) -> Vec<SplitLoop> {
    if !setting.tuning.has_mask_bits {
        return Vec::new();
    }
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let counted = is_counted(function, &cfg, &loops);
    let mut dependences = PassDependences::new(function, &setting.context());
    let batched = |(id, data): (_, &LoopData)| {
        let is_innermost = data.blocks.iter().all(|&block| loops.innermost(block) == Some(id));
        if !is_innermost || !cfg.is_reducible() || !counted(id) {
            return None;
        }
        let split = SplitLoop::new(function, data, counters(function, data))?;
        let is_free = dependences.are_absent(&split.blocks, &split.counters, BATCH.into());
        is_free.then_some(split)
    };
    loops.all.iter().filter_map(batched).collect()
}

/// The parameters of a loop's header that take constant steps, with those.
fn counters(function: &Function, data: &LoopData) -> Vec<(Value, i64)> {
    let edges = data.latches.iter().flat_map(|&latch| function[latch].terminator.edges());
    let back_edges = edges.filter(|edge| edge.block == data.header);
    let with_step = |(index, &param): (usize, &Value)| {
        let mut next = back_edges.clone().map(|edge| split_sum(function, edge.args[index]));
        let first @ (stepped, step) = next.next()?;
        let is_small =
            i64::from(BATCH).checked_mul(step).is_some_and(|it| i32::try_from(it).is_ok());
        let ty = function.ty(param);
        let is_scalar = !ty.is_vector() && (ty.is_ptr() || ty.is_int() && !ty.is_bool());
        (stepped == param && is_small && is_scalar && next.all(|it| it == first))
            .then_some((param, step))
    };
    function[data.header].params.iter().enumerate().filter_map(with_step).collect()
}

/// Batches the loops of a function that one work-item runs.
pub fn batch(function: &mut Function, setting: &Setting) -> Vec<Remark> {
    manylane_opt::make_preheaders(function);
    let provenance = Provenance::new(function);
    let mut remarks = Vec::new();
    for split in find(function, setting) {
        let header = split.blocks[0];
        let span = function[header].span;
        let Some(main) = add_main_loop(function, &setting.context(), header, BATCH.into()) else {
            continue;
        };
        remarks.push(Remark { span, kind: RemarkKind::Batched });
        remarks.extend(write::batch(function, &main, &split, &provenance, setting));
    }
    remarks
}
