//! Reshapes what a GPU thread does, before it becomes IR.

use crate::lower::interior::Interior;
use crate::lower::reshape::map_loops;
use crate::lower::tree::{Loop, LoopMode, Mapper, Stmt, branch};
use crate::term::Terms;

/// Within blocks, makes each vector loop of a known length an unrolled one. Its copies then share
/// their loads, and become vectors again where that suits the device.
pub(crate) fn unroll_vectors(terms: &mut Terms, body: Vec<Stmt>) -> Vec<Stmt> {
    map_loops(body, &mut |mut own| {
        if own.kind == LoopMode::Blocks {
            own.body = map_loops(own.body, &mut |mut inner| {
                if let LoopMode::Strip { lanes, .. } = inner.kind {
                    let extent = terms.extent(inner.first, inner.last);
                    let most = terms.upper_bound(extent, i64::from(lanes).min(16));
                    inner.kind = most
                        .map_or(LoopMode::Serial, |most| LoopMode::Unrolled(most.max(1) as u32));
                }
                vec![Stmt::For(inner)]
            });
        }
        vec![Stmt::For(own)]
    })
}

/// Gives each thread a second version of its work, for where no clamp of an address bites. There,
/// neighbouring loads are a constant apart, and so become wide ones.
pub(crate) fn separate_interiors(terms: &mut Terms, body: &mut [Stmt]) {
    visit(terms, body, &mut Vec::new());
}

/// `around` holds the block and thread loops that the statements are in, without their bodies.
fn visit(terms: &mut Terms, body: &mut [Stmt], around: &mut Vec<Loop>) {
    for stmt in body {
        match stmt {
            Stmt::For(own) => {
                let mut body = std::mem::take(&mut own.body);
                let depth = around.len();
                around.extend(
                    matches!(own.kind, LoopMode::Blocks | LoopMode::Threads).then(|| own.clone()),
                );
                if own.kind == LoopMode::Threads && !super::contains(&body, LoopMode::Threads) {
                    body = with_interior(terms, body, around);
                } else {
                    visit(terms, &mut body, around);
                }
                own.body = body;
                around.truncate(depth);
            }
            Stmt::If { then, otherwise, .. } => {
                visit(terms, then, around);
                visit(terms, otherwise, around);
            }
            _ => {}
        }
    }
}

fn with_interior(terms: &mut Terms, general: Vec<Stmt>, around: &[Loop]) -> Vec<Stmt> {
    let mut inside = general.clone();
    let mut tests = Vec::new();
    for own in around.iter().rev() {
        let mut interior = Interior::of(own);
        inside = interior.body(terms, &inside);
        let Interior { first, last, .. } = interior;
        tests.extend((first != own.first).then(|| terms.le(first, own.counter)));
        tests.extend((last != own.last).then(|| terms.le(own.counter, last)));
    }
    let test = terms.all(tests);
    branch(terms, test, inside, general)
}
