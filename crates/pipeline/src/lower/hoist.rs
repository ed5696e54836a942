//! Allocates once for a loop what each of its iterations would allocate anew.
//!
//! ```text
//! for y:                          allocate row[width]
//!   allocate row[width]     =>    for y:
//!   ...                             ...
//!   free row                      free row
//! ```

use manylane_target::Target;

use super::reshape::map_loops_by_processor;
use super::tree::{LoopMode, Stmt};
use crate::term::Terms;

/// A DSP's stack is so small that more elements than this may be on its heap.
const MOST_ON_DSP_STACK: i64 = 512;

/// Moves storage out of each serial loop that does not change its size. Storage of a constant
/// size stays: it is on the stack, or else so large that allocating it takes no time in comparison.
pub(crate) fn hoist_storage(terms: &Terms, target: &Target, body: Vec<Stmt>) -> Vec<Stmt> {
    map_loops_by_processor(body, target, &mut |mut own, target| {
        let is_on_heap =
            |size| terms.as_int(size).is_none_or(|it| target.is_dsp() && it > MOST_ON_DSP_STACK);
        let counter = own.counter;
        let is_serial = matches!(own.kind, LoopMode::Serial | LoopMode::Unrolled(_));
        let body = match &mut own.body[..] {
            [Stmt::If { then, .. }] => then,
            _ => &mut own.body,
        };
        let moves = |stmt: &mut Stmt| {
            matches!(*stmt, Stmt::Allocate(_, size)
                if is_serial && is_on_heap(size) && !terms.uses(size, counter))
        };
        let before: Vec<Stmt> = body.extract_if(.., moves).collect();
        let has_moved =
            |buffer| before.iter().any(|it| matches!(*it, Stmt::Allocate(own, _) if own == buffer));
        let after = body
            .extract_if(.., |stmt| matches!(*stmt, Stmt::Free(buffer) if has_moved(buffer)))
            .collect();
        [before, vec![Stmt::For(own)], after].concat()
    })
}
