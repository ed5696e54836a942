//! Readies a strip for HVX: chooses how many lanes it gets, and writes inline reductions as plain
//! terms so that `streams` can see their stencils.
//!
//! ```text
//! allocate sum[1]
//! sum[0] = in[x]; sum[0] = add(sum[0], in[x + 1])    =>    out[x] = add(in[x], in[x + 1])
//! out[x] = sum[0]
//! ```

use rustc_hash::FxHashMap;

use super::tree::{Loop, Stmt, Write, walk};
use crate::term::{BufferId, Kind, Term, Terms};

/// The lanes that suit HVX. What does not fill its registers with small integers is scalar code,
/// written out for each lane, so a schedule's narrower vector is widened, and one of floats is cut.
pub(super) fn lanes(terms: &mut Terms, own: &Loop, asked: i64, register: i64) -> i64 {
    const SCALAR_LANES: i64 = 4;
    let mut values = Vec::new();
    let mut has_storage = false;
    walk(&own.body, &mut |stmt| match stmt {
        Stmt::Store(writes) => values.extend(writes.iter().map(|write| write.value)),
        Stmt::Allocate(_, size) => has_storage |= terms.as_int(*size) != Some(1),
        _ => {}
    });
    let mut data = terms.collect(values.iter().copied(), |it| it.reads || it.ty.is_float());
    data.retain(|&term| terms.uses(term, own.counter));
    let types = || data.iter().chain(&values).map(|&it| terms[it].ty).filter(|ty| ty.bits() > 1);
    if types().any(|ty| ty.is_float() || ty.bits() > 32) {
        return asked.min(SCALAR_LANES);
    }
    let filling = register / types().map(|ty| i64::from(ty.bytes())).min().unwrap_or(1);
    let extent = terms.extent(own.first, own.last);
    let is_tiny = terms.upper_bound(extent, SCALAR_LANES).is_some();
    if has_storage {
        // Each lane's is on the stack.
        return asked.min(register);
    }
    let lanes = (asked + filling - 1) / filling * filling;
    // A short body leaves its packets half empty, so a second vector runs beside the first.
    let is_even =
        terms.as_int(extent).is_some_and(|it| it >= 4 * lanes && (it - 1) % (2 * lanes) >= lanes);
    let is_light = data.len() <= 40 && lanes == filling;
    if is_tiny {
        asked
    } else if is_light && is_even {
        2 * lanes
    } else {
        lanes
    }
}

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
