//! The nests of block and thread loops, and the size of the group that runs them.

use crate::lower::tree::{Loop, LoopMode, Stmt};
use crate::term::Terms;

/// The innermost dimension, x, is this many loops deep at most.
pub(super) const DIMENSIONS: usize = 3;

/// `outer` and the loops of its kind that are each the whole body of the one before.
pub(super) fn direct_nest(outer: &Loop) -> Vec<&Loop> {
    let mut nest = vec![outer];
    while let [Stmt::For(inner)] = &nest[nest.len() - 1].body[..]
        && inner.kind == outer.kind
        && nest.len() < DIMENSIONS
    {
        nest.push(inner);
    }
    nest
}

/// The outermost thread loops within some statements.
pub(super) fn thread_nests<'a>(body: &'a [Stmt], found: &mut Vec<&'a Loop>) {
    for stmt in body {
        match stmt {
            Stmt::For(it) if it.kind == LoopMode::Threads => found.push(it),
            Stmt::For(it) => thread_nests(&it.body, found),
            Stmt::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| thread_nests(arm, found))
            }
            _ => {}
        }
    }
}

/// Room for every nest of thread loops, if the device has it. Otherwise room for the last, which is
/// the consumer's, halved until the device can run it. Threads take several iterations of a loop
/// that is longer.
pub(super) fn group_size(terms: &mut Terms, body: &[Stmt], limit: u32) -> [u32; 3] {
    const DEEPEST: u32 = 64;
    let mut nests = Vec::new();
    thread_nests(body, &mut nests);
    let sides = |outer: &&Loop| {
        let side = |it: &Loop| {
            let extent = terms.extent(it.first, it.last);
            terms.upper_bound(extent, limit.into()).map_or(limit, |most| most.max(1) as u32)
        };
        direct_nest(outer).into_iter().rev().map(side).collect()
    };
    let nests: Vec<Vec<u32>> = nests.iter().map(sides).collect();
    let padded = |sides: &[u32]| std::array::from_fn(|at| sides.get(at).copied().unwrap_or(1));
    let mut size: [u32; 3] = padded(nests.last().map_or(&[], Vec::as_slice));
    let mut roomy = size;
    for nest in &nests {
        let wanted = match nest[..] {
            // A single loop is shared among all rows, and gets up to as many again.
            [count] if size[1] > 1 => {
                let rows = count.div_ceil(size[0] * size[2]);
                [size[0], rows.div_ceil(rows.div_ceil(2 * size[1])), size[2]]
            }
            _ => padded(nest),
        };
        roomy = std::array::from_fn(|at| roomy[at].max(wanted[at]));
    }
    if roomy.iter().fold(1, |all: u32, &side| all.saturating_mul(side)) <= limit {
        size = roomy;
    }
    size[2] = size[2].min(DEEPEST);
    while size.iter().product::<u32>() > limit {
        let longest = size.iter_mut().max().expect("there are three");
        *longest = longest.div_ceil(2);
    }
    size
}
