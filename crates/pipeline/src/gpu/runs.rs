//! Keeps an element in a register for as long as a thread's scatter stays on it, as in the gradient
//! of a resampling. Otherwise each step would wait for the one before to pass through memory.
//!
//! ```text
//! for r: out[r / 8] += in[r]    =>    place = 0; cell = out[0]
//!                                     for r:
//!                                       if r / 8 != place: out[place] = cell; place = r / 8; cell = out[place]
//!                                       cell += in[r]
//!                                     out[place] = cell
//! ```

use crate::Type;
use crate::language::op::Op;
use crate::lower::reshape::{Cells, MAX_WRITES, map_loops};
use crate::lower::tree::{Buffer, Buffers, Loop, LoopMode, Stmt, Write, branch, substituted};
use crate::term::{BufferId, Kind, Term, Terms};

/// Whether a place is likely to stay the same for several steps of a variable.
pub(crate) fn lingers(terms: &Terms, place: Term, variable: Term) -> bool {
    let rounds = |it: Term| match terms.op(it) {
        Some(Op::Cast) => terms[terms[it].args[0]].ty.is_float() && terms.uses(it, variable),
        Some(Op::Div) => terms.uses(it, variable),
        _ => false,
    };
    !terms[place].reads && terms.collect([place], |_| true).into_iter().any(rounds)
}

pub(crate) fn keep_runs(terms: &mut Terms, buffers: &mut Buffers, body: Vec<Stmt>) -> Vec<Stmt> {
    map_loops(body, &mut |mut own| {
        if own.kind == LoopMode::Blocks {
            own.body = map_loops(own.body, &mut |inner| match lingering_sites(terms, &inner) {
                Some(sites) => in_runs(terms, buffers, inner, &sites),
                None => vec![Stmt::For(inner)],
            });
        }
        vec![Stmt::For(own)]
    })
}

/// The elements that a loop writes, if they linger, move together, and are all that it reads of
/// their buffers.
fn lingering_sites(terms: &Terms, own: &Loop) -> Option<Vec<(BufferId, Term)>> {
    let writes = own.only_writes().filter(|it| it.iter().all(|it| it.combines.is_none()))?;
    let mut sites = Vec::from_iter(writes.iter().map(|it| (it.buffer, it.offset)));
    sites.sort_unstable();
    sites.dedup();
    let first = sites.first()?.1;
    let reads_elsewhere = |access: Term| match terms[access].kind {
        Kind::Load(buffer) => {
            sites.iter().any(|it| it.0 == buffer)
                && !sites.contains(&(buffer, terms[access].args[0]))
        }
        _ => false,
    };
    let suits = own.kind == LoopMode::Serial
        && sites.len() <= MAX_WRITES
        && terms[first].ty == Type::I32
        && lingers(terms, first, own.counter)
        && sites.iter().all(|it| terms.difference(it.1, first).parts.is_empty())
        && !terms.accesses(writes.iter().map(|it| it.value)).into_iter().any(reads_elsewhere);
    suits.then_some(sites)
}

fn in_runs(
    terms: &mut Terms,
    buffers: &mut Buffers,
    mut own: Loop,
    sites: &[(BufferId, Term)],
) -> Vec<Stmt> {
    let Cells { mut allocate, mut fill, mut drain, mut free, body } =
        Cells::new(terms, buffers, sites, &own.body);
    let (current, zero) = (sites[0].1, terms.int(0));
    let place = buffers.push(Buffer::registers("place", Type::I32, 1));
    allocate.push(Stmt::Allocate(place, terms.number(Type::I64, 1)));
    free.push(Stmt::Free(place));
    fill.push(Write { buffer: place, offset: zero, value: current, combines: None });
    let kept = terms.load(place, Type::I32, zero);
    for write in &mut drain {
        write.offset = terms.offset(kept, terms.difference(write.offset, current).constant);
    }
    let [fill, drain] = [fill, drain].map(Stmt::Store);

    let start = substituted(terms, std::slice::from_ref(&fill), own.counter, own.first);
    let stays = terms.eq(kept, current);
    own.body = [branch(terms, stays, Vec::new(), vec![drain.clone(), fill]), body].concat();
    let has_steps = terms.le(own.first, own.last);
    let all = [allocate, start, vec![Stmt::For(own), drain], free].concat();
    branch(terms, has_steps, all, Vec::new())
}
