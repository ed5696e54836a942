//! Passes that reshape loops: joining, jamming and unrolling them, and what profits from that.

use manylane_target::{Os, Target};
use rustc_hash::FxHashMap;

use super::tree::{
    Buffer, Buffers, Loop, LoopMode, Mapper, Stmt, Write, branch, for_each_list, substituted, walk,
};
use crate::Type;
use crate::term::{BufferId, Kind, Substitution, Term, Terms};

/// The most writes of one statement.
pub(crate) const MAX_WRITES: usize = 64;

/// Replaces each loop, inner ones first.
pub(crate) fn map_loops(
    mut body: Vec<Stmt>,
    replace: &mut impl FnMut(Loop) -> Vec<Stmt>,
) -> Vec<Stmt> {
    for_each_list(&mut body, &mut |list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::For(own) => list.extend(replace(own)),
                _ => list.push(stmt),
            }
        }
    });
    body
}

/// Like [`map_loops`], but first for the loops that run on the target's DSP, and then for all.
pub(crate) fn map_loops_by_processor(
    body: Vec<Stmt>,
    target: &Target,
    replace: &mut impl FnMut(Loop, &Target) -> Vec<Stmt>,
) -> Vec<Stmt> {
    let body = map_loops(body, &mut |mut own| {
        if own.kind == LoopMode::Remote && !target.is_dsp() {
            let dsp = target.dsp(Os::Qurt);
            own.body = map_loops(own.body, &mut |inner| replace(inner, &dsp));
        }
        vec![Stmt::For(own)]
    });
    map_loops(body, &mut |own| replace(own, target))
}

/// Makes one loop of two parallel ones with nothing between, since only the outermost has threads.
///
/// ```text
/// parallel y in 0..=3:                  parallel i in 0..=19:
///   parallel x in 0..=4: s(x, y)   =>     s(i % 5, i / 5)
/// ```
pub(crate) fn join_parallel_loops(terms: &mut Terms, body: Vec<Stmt>) -> Vec<Stmt> {
    map_loops(body, &mut |outer| match &outer.body[..] {
        [Stmt::For(inner)]
            if [outer.kind, inner.kind] == [LoopMode::Parallel; 2]
                && !inner.depends_on(terms, outer.counter) =>
        {
            let [across, down] = [inner, &outer].map(|it| {
                let extent = terms.extent(it.first, it.last);
                terms.at_least(extent, 0)
            });
            let count = terms.mul(across, down);
            let both = Loop::counting(terms, count, LoopMode::Parallel);
            let column = terms.rem(both.counter, across);
            let row = terms.div(both.counter, across);
            let pairs = [
                (inner.counter, terms.add(inner.first, column)),
                (outer.counter, terms.add(outer.first, row)),
            ];
            let body = Substitution::of(terms, pairs).body(terms, &inner.body);
            both.around(terms, body)
        }
        _ => vec![Stmt::For(outer)],
    })
}

/// Moves each unrolled loop that holds just a vector loop inside it. The copies then share their
/// loads, one test for the edge of the image serves them all, and the vectorizer sees neighbouring
/// accesses together.
///
/// ```text
/// unrolled y: strip x: s(x, y)    =>    strip x: unrolled y: s(x, y)
/// ```
pub(crate) fn jam(terms: &Terms, body: Vec<Stmt>) -> Vec<Stmt> {
    map_loops(body, &mut |mut outer| {
        let swaps = matches!(outer.kind, LoopMode::Unrolled(_))
            && matches!(&outer.body[..], [Stmt::For(inner)] if matches!(inner.kind, LoopMode::Strip { .. } | LoopMode::Reduction { .. }) && !inner.depends_on(terms, outer.counter));
        match outer.body.pop_if(|_| swaps) {
            Some(Stmt::For(mut inner)) => {
                outer.body = std::mem::take(&mut inner.body);
                inner.body = vec![Stmt::For(outer)];
                vec![Stmt::For(inner)]
            }
            _ => vec![Stmt::For(outer)],
        }
    })
}

/// Writes out unrolled loops. One that a tail may cut short gets two versions, copies for when it
/// is whole and a plain loop for when it is not, and the test goes as far out as it can.
///
/// ```text
/// unrolled(2) i in 0..=n: s(i)    =>    if n >= 1: s(0); s(1)
///                                       else: for i in 0..=n: s(i)
/// ```
pub(crate) fn unroll(terms: &mut Terms, body: Vec<Stmt>) -> Vec<Stmt> {
    let mut version_tests: Vec<Term> = Vec::new();
    map_loops(body, &mut |mut own| {
        let mut body = std::mem::take(&mut own.body);
        let splits = |stmt: &mut Stmt| matches!(stmt, Stmt::If { condition, .. } if version_tests.contains(condition) && !terms.uses(*condition, own.counter));
        let (mut test, whole, short) = match body.pop_if(splits) {
            Some(Stmt::If { condition, then, otherwise })
                if body.is_empty()
                    && !matches!(
                        own.kind,
                        LoopMode::Parallel | LoopMode::Blocks | LoopMode::Threads
                    ) =>
            {
                (condition, then, otherwise)
            }
            other => {
                body.extend(other);
                (terms.boolean(true), body.clone(), body)
            }
        };
        let whole = match own.kind {
            LoopMode::Unrolled(most) => {
                let extent = terms.extent(own.first, own.last);
                let count = terms.as_int(extent).unwrap_or(most.into());
                let full = terms.int(count);
                let is_whole = terms.le(full, extent);
                test = terms.and(test, is_whole);
                own.kind = LoopMode::Serial;
                let copy = |at| {
                    let value = terms.offset(own.first, at);
                    if terms.check_size().is_ok() {
                        substituted(terms, &whole, own.counter, value)
                    } else {
                        Vec::new()
                    }
                };
                (0..count).flat_map(copy).collect()
            }
            _ => own.clone().around(terms, whole),
        };
        version_tests.push(test);
        let short = own.around(terms, short);
        branch(terms, test, whole, short)
    })
}

/// Keeps the elements that a reduction loop updates in buffers of one element, which become
/// registers.
///
/// ```text
/// for r: out[x] = add(out[x], in[r])    =>    cell[0] = out[x]
///                                             for r: cell[0] = add(cell[0], in[r])
///                                             out[x] = cell[0]
/// ```
pub(crate) fn accumulate(terms: &mut Terms, buffers: &mut Buffers, body: Vec<Stmt>) -> Vec<Stmt> {
    let mut promoted = Vec::new();
    for stmt in body {
        match stmt {
            Stmt::For(mut it) => match accumulated_sites(terms, &it) {
                Some(sites) => promoted.extend(promote(terms, buffers, it, &sites)),
                None => {
                    it.body = accumulate(terms, buffers, it.body);
                    promoted.push(Stmt::For(it));
                }
            },
            Stmt::If { condition, then, otherwise } => {
                let [then, otherwise] =
                    [then, otherwise].map(|body| accumulate(terms, buffers, body));
                promoted.push(Stmt::If { condition, then, otherwise });
            }
            _ => promoted.push(stmt),
        }
    }
    promoted
}

/// The elements that a loop updates, if they are the same few in every iteration.
fn accumulated_sites(terms: &Terms, outer: &Loop) -> Option<Vec<(BufferId, Term)>> {
    let mut sites = Vec::new();
    let mut counters = vec![outer.counter];
    let mut is_plain = true;
    if outer.kind != LoopMode::Accumulating {
        return None;
    }
    walk(&outer.body, &mut |stmt| match stmt {
        Stmt::For(inner) if inner.kind == LoopMode::Accumulating => counters.push(inner.counter),
        Stmt::Store(writes) => sites.extend(writes.iter().map(|it| (it.buffer, it.offset))),
        _ => is_plain = false,
    });
    sites.sort_unstable();
    sites.dedup();
    let is_fixed = |site: &(BufferId, Term)| !counters.iter().any(|&it| terms.uses(site.1, it));
    (is_plain && sites.len() <= MAX_WRITES && sites.iter().all(is_fixed)).then_some(sites)
}

fn promote(
    terms: &mut Terms,
    buffers: &mut Buffers,
    own: Loop,
    sites: &[(BufferId, Term)],
) -> Vec<Stmt> {
    let Cells { allocate, fill, drain, free, body } = Cells::new(terms, buffers, sites, &own.body);
    let steps = vec![Stmt::Store(fill), Stmt::For(Loop { body, ..own }), Stmt::Store(drain)];
    [allocate, steps, free].concat()
}

/// A register for each of the elements that some statements write, and those statements on them.
pub(crate) struct Cells {
    pub allocate: Vec<Stmt>,
    pub fill: Vec<Write>,
    pub body: Vec<Stmt>,
    pub drain: Vec<Write>,
    pub free: Vec<Stmt>,
}

impl Cells {
    pub fn new(
        terms: &mut Terms,
        buffers: &mut Buffers,
        sites: &[(BufferId, Term)],
        body: &[Stmt],
    ) -> Cells {
        let zero = terms.int(0);
        let one = terms.number(Type::I64, 1);
        let mut redirect = Redirect::default();
        let (mut allocate, mut fill, mut drain, mut free) = (vec![], vec![], vec![], vec![]);
        for &(buffer, offset) in sites {
            let ty = buffers[buffer].ty;
            let cell = buffers.push(Buffer::registers(&buffers[buffer].name, ty, 1));
            let in_buffer = terms.load(buffer, ty, offset);
            let in_cell = terms.load(cell, ty, zero);
            redirect.cells.insert((buffer, offset), cell);
            redirect.loads.insert(in_buffer, in_cell);
            allocate.push(Stmt::Allocate(cell, one));
            fill.push(Write { buffer: cell, offset: zero, value: in_buffer, combines: None });
            drain.push(Write { buffer, offset, value: in_cell, combines: None });
            free.push(Stmt::Free(cell));
        }
        Cells { allocate, fill, body: redirect.body(terms, body), drain, free }
    }
}

#[derive(Default)]
struct Redirect {
    cells: FxHashMap<(BufferId, Term), BufferId>,
    /// Starts with what each load of an element becomes.
    loads: FxHashMap<Term, Term>,
}

impl Mapper for Redirect {
    fn value(&mut self, terms: &mut Terms, term: Term) -> Term {
        terms.rewrite(term, &mut self.loads, &|it| it.reads, &mut |_, term| term)
    }

    fn write(&mut self, terms: &mut Terms, write: &Write) -> Write {
        Write {
            buffer: self.cells[&(write.buffer, write.offset)],
            offset: terms.int(0),
            value: self.value(terms, write.value),
            ..*write
        }
    }
}

/// Joins neighbouring stores of which the later reads nothing that the earlier writes, so that
/// they share their loads. `out[x] = in[x]` and `out[x + 1] = in[x]` then load once.
pub(crate) fn merge_stores(terms: &Terms, body: &mut Vec<Stmt>) {
    let merge = |later: &mut Stmt, earlier: &mut Stmt| {
        let loads = terms.accesses(later.terms());
        let (Stmt::Store(earlier), Stmt::Store(later)) = (earlier, later) else { return false };
        let is_written =
            |&load: &Term| earlier.iter().any(|it| terms[load].kind == Kind::Load(it.buffer));
        let joins = earlier.len() + later.len() <= MAX_WRITES && !loads.iter().any(is_written);
        if joins {
            earlier.append(later);
        }
        joins
    };
    for_each_list(body, &mut |list| list.dedup_by(merge));
}
