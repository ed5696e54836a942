//! Finds the buffers that are *near*: no larger than [`NEAR_LIMIT`], so that the vectorizer may do
//! address arithmetic in 32 bits.
//!
//! A size that is constant settles it. Where the size varies and a gather or a DSP would gain, it
//! becomes one more assumption that each call checks:
//!
//! ```text
//! allocate table[n]                        check n <= 268435456
//! lanes i: out[i] = table[in[i]]     =>    allocate table[n]
//!                                          lanes i: out[i] = table[in[i]]
//! ```

use manylane_ir::NEAR_LIMIT;
use rustc_hash::FxHashSet;

use super::checks::span;
use super::tree::{Failure, Loop, LoopMode, Stmt, Tree, code, for_each_list, outer_buffers, walk};
use crate::Type;
use crate::term::{BufferId, Kind, Term, Terms};

/// Whether an offset varies between lanes in some other way than by a constant stride.
pub(crate) fn is_gather(terms: &Terms, offset: Term, lane: Term) -> bool {
    let scatters =
        |&(atom, _): &(Term, i64)| atom != lane && (terms[atom].reads || terms.uses(atom, lane));
    terms.linear(offset).parts.iter().any(scatters)
}

/// How many accesses of a body are not evenly spaced along the strip.
pub(super) fn scattered(terms: &Terms, body: &[Stmt], counter: Term) -> usize {
    let mut roots = Vec::new();
    let mut offsets = Vec::new();
    walk(body, &mut |stmt| {
        roots.extend(stmt.terms());
        if let Stmt::Store(writes) = stmt {
            offsets.extend(writes.iter().map(|write| write.offset));
        }
    });
    offsets.extend(terms.accesses(roots).into_iter().map(|load| terms[load].args[0]));
    offsets
        .into_iter()
        .filter(|&it| terms.uses(it, counter) && is_gather(terms, it, counter))
        .count()
}

/// `on_dsp` says whether the whole pipeline runs on one.
pub(crate) fn find(terms: &mut Terms, tree: &mut Tree, on_dsp: bool) {
    let wanted = wanted(terms, &tree.body);
    let Tree { body, buffers, failures, .. } = tree;
    let mut assumed = FxHashSet::default();
    for (id, buffer) in buffers.iter_mut() {
        buffer.is_near = match buffer.elements {
            Some(elements) => elements.saturating_mul(buffer.ty.bytes().into()) <= NEAR_LIMIT,
            None => terms.assumes_small && (on_dsp || wanted.contains(&id)) && assumed.insert(id),
        };
    }
    if assumed.is_empty() {
        return;
    }
    failures.push(Failure { code: code::ASSUMPTION, message: "a buffer is over 1 GiB".into() });
    let check = |terms: &mut Terms, id: BufferId, elements: Term| {
        let most = NEAR_LIMIT / u64::from(buffers[id].ty.bytes());
        let most = terms.number(Type::I64, most.into());
        let holds = terms.le(elements, most);
        (terms.as_int(holds) != Some(1)).then_some(Stmt::Check(holds, failures.len() - 1))
    };
    for_each_list(body, &mut |list| {
        for stmt in std::mem::take(list) {
            if let Stmt::Allocate(id, elements) = stmt
                && assumed.contains(&id)
            {
                list.extend(check(terms, id, elements));
            }
            list.push(stmt);
        }
    });
    for (id, buffer) in
        buffers.iter().filter(|(id, it)| it.parameter.is_some() && assumed.contains(id))
    {
        let elements = span(terms, &buffer.shape);
        body.splice(0..0, check(terms, id, elements));
    }
}

/// The buffers that a vector loop gathers from or scatters to, and those that a DSP is given.
fn wanted(terms: &Terms, body: &[Stmt]) -> FxHashSet<BufferId> {
    let mut wanted = FxHashSet::default();
    walk(body, &mut |stmt| match stmt {
        Stmt::For(Loop { kind: LoopMode::Remote, body, .. }) => walk(body, &mut |stmt| {
            wanted.extend(outer_buffers(terms, std::slice::from_ref(stmt)).iter().map(|it| it.0));
        }),
        &Stmt::For(Loop { kind: LoopMode::Lanes(_), counter, ref body, .. }) => {
            walk(body, &mut |stmt| {
                for load in terms.accesses(stmt.terms()) {
                    let Kind::Load(buffer) = terms[load].kind else { continue };
                    wanted.extend(is_gather(terms, terms[load].args[0], counter).then_some(buffer));
                }
                if let Stmt::Store(writes) = stmt {
                    let scatters = writes.iter().filter(|it| is_gather(terms, it.offset, counter));
                    wanted.extend(scatters.map(|write| write.buffer));
                }
            })
        }
        _ => {}
    });
    wanted
}
