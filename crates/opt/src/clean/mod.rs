//! The tidying that follows every other pass.

mod dead;
mod flow;
mod params;
mod sweep;

use manylane_ir::Function;
use manylane_ir::cfg::Cfg;

use crate::Context;
pub(crate) use dead::find_live;
pub use dead::remove_dead_code;
pub(crate) use sweep::Incoming;

/// Each iteration is linear, and real code settles in two or three.
const MAX_ITERATIONS: usize = 8;

/// Folds and simplifies instructions and branches, merges equal values, drops dead code and
/// trivial block parameters, and joins blocks. Values and blocks that survive keep their numbers.
pub fn clean_up(function: &mut Function, context: &Context) {
    for _ in 0..MAX_ITERATIONS {
        let mut cfg = Cfg::of(function);
        let mut changed = sweep::fold_all(function, &cfg, context);
        if changed {
            cfg = Cfg::of(function);
        }
        changed |= params::drop_trivial(function, &cfg);
        dead::remove_from(function, &cfg.order);
        changed |= flow::shorten(function, &cfg);
        if !changed {
            break;
        }
    }
}
