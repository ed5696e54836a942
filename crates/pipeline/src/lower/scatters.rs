//! Computes the places and values of a scatter in vectors, and leaves only its writes to run in order.
//!
//! ```text
//! for r in 0..=999:                         for each piece of 128:
//!   bins[f(in[r])] += g(in[r])      =>        strip i: place[i] = f(in[r]); value[i] = g(in[r])
//!                                             for i: bins[place[i]] += value[i]
//! ```

use manylane_target::Target;
use rustc_hash::FxHashMap;

use super::tree::{
    Buffer, Buffers, Loop, LoopMode, Mapper, Replace, Stmt, Write, outer_buffers, substituted,
};
use crate::Type;
use crate::term::{BufferId, Kind, Term, Terms};

const PIECE: i64 = 128;

/// The operations for each point that make a vector loop worth starting, and a value worth storing.
const LEAST_WORK: usize = 6;
const WORK_FOR_EACH: usize = 2;

pub(crate) fn stage_scatters(
    terms: &mut Terms,
    buffers: &mut Buffers,
    target: &Target,
    body: &mut Vec<Stmt>,
) {
    for mut stmt in std::mem::take(body) {
        match &mut stmt {
            Stmt::If { then, otherwise, .. } => {
                [then, otherwise]
                    .into_iter()
                    .for_each(|it| stage_scatters(terms, buffers, target, it));
            }
            Stmt::For(own) if matches!(own.kind, LoopMode::Serial | LoopMode::Parallel) => {
                if let Some(staged) = in_pieces(terms, buffers, target, own) {
                    body.extend(staged);
                    continue;
                }
                stage_scatters(terms, buffers, target, &mut own.body);
            }
            _ => {}
        }
        body.push(stmt);
    }
}

fn in_pieces(
    terms: &mut Terms,
    buffers: &mut Buffers,
    target: &Target,
    own: &Loop,
) -> Option<Vec<Stmt>> {
    let writes = own.only_writes()?;
    let scatters = |it: &Write| terms[it.offset].reads && terms.uses(it.offset, own.counter);
    if own.kind != LoopMode::Serial || target.is_dsp() || !writes.iter().any(scatters) {
        return None;
    }
    let count = terms.extent(own.first, own.last);
    let found = independent_parts(terms, own);
    let mut staged = Vec::from_iter(found.iter().map(|it| it.1));
    staged.sort_unstable();
    staged.dedup();
    let steps = terms.collect(staged.iter().copied(), |it| !it.args.is_empty());
    let work = steps.into_iter().filter(|&it| terms.uses(it, own.counter)).count();
    let lanes = (target.vector_bytes() / 4) as u16;
    let is_short = terms.as_int(count).is_some_and(|it| it < 2 * i64::from(lanes));
    if is_short || work < LEAST_WORK + WORK_FOR_EACH * staged.len() {
        return None;
    }

    let rounded_up = terms.offset(count, PIECE - 1);
    let pieces = terms.div_by(rounded_up, PIECE);
    let piece = Loop::counting(terms, pieces, LoopMode::Serial);
    let start = terms.sum(&terms.linear(own.first).plus(PIECE, &terms.linear(piece.counter)));
    let (left, most) = (terms.extent(start, own.last), terms.int(PIECE));
    let length = terms.min(left, most);
    let place = terms.sub(own.counter, start);
    let mut store = |value: Term| {
        let buffer = buffers.push(Buffer::storage("staged", terms[value].ty, Some(PIECE as u64)));
        Write { buffer, offset: place, value, combines: None }
    };
    let stores = Vec::from_iter(staged.iter().map(|&it| store(it)));
    let mut replacements = FxHashMap::default();
    for (whole, part) in found {
        let buffer = stores[staged.binary_search(&part).expect("it was listed")].buffer;
        let mut loaded = terms.load(buffer, terms[part].ty, place);
        if whole != part {
            loaded = terms.sum(&terms.difference(whole, part).plus(1, &terms.linear(loaded)));
        }
        replacements.insert(whole, loaded);
    }

    let size = terms.number(Type::I64, PIECE.into());
    let mut stmts = Vec::from_iter(stores.iter().map(|it| Stmt::Allocate(it.buffer, size)));
    let frees = Vec::from_iter(stores.iter().map(|it| Stmt::Free(it.buffer)));
    let phases = [
        (LoopMode::Strip { lanes, repeatable: true }, vec![Stmt::Store(stores)]),
        (LoopMode::Serial, Replace(replacements).body(terms, &own.body)),
    ];
    for (kind, body) in phases {
        let each = Loop::counting(terms, length, kind);
        let at = terms.add(start, each.counter);
        let body = substituted(terms, &body, own.counter, at);
        stmts.extend(each.around(terms, body));
    }
    Some(piece.around(terms, [stmts, frees].concat()))
}

/// The largest terms of a loop that read nothing that it writes, each with the part that varies.
/// Channels differ only in the rest of an offset, and so share that part.
fn independent_parts(terms: &mut Terms, own: &Loop) -> Vec<(Term, Term)> {
    let written: Vec<BufferId> =
        outer_buffers(terms, &own.body).into_iter().filter(|it| it.1).map(|it| it.0).collect();
    let roots = Vec::from_iter(own.body.iter().flat_map(Stmt::terms));
    let mut all = terms.collect(roots.iter().copied(), |it| it.reads);
    all.sort_unstable();
    let mut waits = FxHashMap::<Term, bool>::default();
    for &term in &all {
        let is_written = matches!(terms[term].kind, Kind::Load(it) if written.contains(&it));
        let after = terms[term].args.iter().any(|it| waits.get(it) == Some(&true));
        waits.insert(term, is_written || after);
    }

    let mut found = Vec::new();
    let mut pending = roots;
    while let Some(term) = pending.pop() {
        let Some(waits) = waits.remove(&term).filter(|_| terms.uses(term, own.counter)) else {
            continue;
        };
        match terms[term].kind {
            _ if waits || terms[term].ty == Type::Bool => pending.extend(&terms[term].args),
            Kind::Sum(_) => {
                let mut varying = terms.linear(term);
                varying.parts.retain(|it| terms.uses(it.0, own.counter));
                varying.constant = 0;
                found.push((term, terms.sum(&varying)));
            }
            _ => found.push((term, term)),
        }
    }
    found
}
