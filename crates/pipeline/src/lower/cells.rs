//! Writes inline reductions as plain terms, so that `streams` can see their stencils.
//!
//! ```text
//! allocate sum[1]
//! sum[0] = in[x]; sum[0] = add(sum[0], in[x + 1])    =>    out[x] = add(in[x], in[x + 1])
//! out[x] = sum[0]
//! ```

use rustc_hash::FxHashMap;

use super::tree::{Stmt, Write};
use crate::term::{BufferId, Kind, Term, Terms};

/// A body of stores alone, if this one's only other statements keep single elements, as unrolled
/// inline reductions do. Their terms are then plain stencils.
pub(super) fn without_cells(terms: &mut Terms, body: &[Stmt]) -> Option<Vec<Stmt>> {
    let mut cells = FxHashMap::<BufferId, Option<Term>>::default();
    let mut all = Vec::new();
    for stmt in body {
        match *stmt {
            Stmt::Allocate(cell, size) if terms.as_int(size) == Some(1) => {
                _ = cells.insert(cell, None)
            }
            Stmt::Free(_) => {}
            Stmt::Store(ref writes) => {
                let mut done = FxHashMap::default();
                let mut held = |terms: &mut Terms, term: Term| match terms[term].kind {
                    Kind::Load(cell) if let Some(&Some(value)) = cells.get(&cell) => value,
                    _ => term,
                };
                let forward = |write: &Write| {
                    let [offset, value] = [write.offset, write.value]
                        .map(|term| terms.rewrite(term, &mut done, &|it| it.reads, &mut held));
                    Write { offset, value, ..*write }
                };
                for write in writes.iter().map(forward).collect::<Vec<_>>() {
                    match cells.get_mut(&write.buffer) {
                        Some(cell) => *cell = Some(write.value),
                        None => all.push(write),
                    }
                }
            }
            _ => return None,
        }
    }
    // The loads have moved, so none may be of what is written.
    let is_written =
        |buffer| cells.contains_key(&buffer) || all.iter().any(|it| it.buffer == buffer);
    let loads = terms.accesses(all.iter().flat_map(|write| [write.offset, write.value]));
    let is_sound =
        !loads.iter().any(|&it| matches!(terms[it].kind, Kind::Load(buffer) if is_written(buffer)));
    (is_sound && !cells.is_empty())
        .then(|| all.into_iter().map(|write| Stmt::Store(vec![write])).collect())
}
