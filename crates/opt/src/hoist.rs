//! Loop-invariant code motion: moves pure computations out of the loops that they do not depend on.

use manylane_analysis::homes;
use manylane_ir::cfg::{Cfg, Loop, Loops};
use manylane_ir::{Block, EntitySet, Function};

use crate::edit::make_preheaders;

/// Moves each pure instruction to the preheader of the outermost loop that it is invariant in.
///
/// Nothing leaves a cold block, or a loop that holds a work-group barrier: there, a value that
/// lives longer must be saved for each work-item, which costs more than most instructions do.
pub fn hoist_invariants(function: &mut Function) {
    let (cfg, loops) = make_preheaders(function);
    if loops.all.is_empty() {
        return;
    }
    let mut homes = homes(function, &cfg);
    let synchronized = synchronized_loops(function, &cfg, &loops);
    for &block in &cfg.order {
        if loops.innermost(block).is_none() || function[block].cold {
            continue;
        }
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            let data = &function[inst];
            // A definition that dominates its use in a loop is outside if it precedes the header.
            let latest =
                data.args.iter().filter_map(|&arg| homes[arg]).map(|home| cfg.position(home)).max();
            let can_leave = |&id: &Loop| {
                !synchronized.contains(id) && latest < Some(cfg.position(loops[id].header))
            };
            let left =
                loops.around(block).take_while(can_leave).last().filter(|_| data.op.is_pure());
            if let Some(id) = left {
                let preheader = preheader(&cfg, &loops, id);
                function[preheader].insts.push(inst);
                homes[inst] = Some(preheader);
            }
            left.is_none()
        });
        function[block].insts = insts;
    }
}

/// The block that [`make_preheaders`] gave a loop.
pub(crate) fn preheader(cfg: &Cfg, loops: &Loops, id: Loop) -> Block {
    cfg.dominator(loops[id].header).expect("no edge leads to the entry")
}

fn synchronized_loops(function: &Function, cfg: &Cfg, loops: &Loops) -> EntitySet<Loop> {
    let mut synchronized = EntitySet::new();
    for &block in &cfg.order {
        if function[block].insts.iter().any(|&inst| function[inst].op.is_group_sync()) {
            synchronized.extend(loops.around(block));
        }
    }
    synchronized
}
