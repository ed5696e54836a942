//! Finds the global id where the source builds it from the group and the local id.

use manylane_ir::cfg::Cfg;
use manylane_ir::{BinaryOp, CastOp, Function, Op, Query, Value};
use smallvec::SmallVec;

use crate::edit::rewrite;
use crate::{Context, Folder};

/// The most terms of a sum that are searched.
const MAX_TERMS: usize = 8;

/// Writes `group_id * local_size + local_id` as the global id, less the offset, also among other
/// terms and with a common factor. A kernel that then never looks at its group can run without
/// regard to groups. Says whether there was such a sum.
pub fn find_global_ids(function: &mut Function, context: &Context) -> bool {
    let is_group_id = |inst: Value| matches!(function[inst].op, Op::Query(Query::GroupId, _));
    if !function.instructions().any(is_group_id) {
        return false;
    }
    let cfg = Cfg::of(function);
    rewrite(function, &cfg, context, |folder, inst, _| {
        let ty = folder.ty(inst);
        if let Op::Query(Query::GroupId, dimension) = folder.function[inst].op {
            return (context.local_size(dimension) == Some(1))
                .then(|| id_from_zero(folder, dimension));
        }
        let (x, y) = folder.as_binary(inst, BinaryOp::Add).filter(|_| !ty.is_vector())?;
        let mut terms = SmallVec::<[Value; MAX_TERMS]>::from_slice(&[x, y]);
        while terms.len() < MAX_TERMS
            && let Some((index, (x, y))) = terms
                .iter()
                .enumerate()
                .find_map(|(index, &term)| Some((index, folder.as_binary(term, BinaryOp::Add)?)))
        {
            terms[index] = x;
            terms.push(y);
        }
        let (local, group, dimension, factor) = (0..terms.len()).find_map(|local| {
            let (id, factor) = split_factor(folder, terms[local]);
            let (Query::LocalId, dimension) = as_query(folder, id)? else { return None };
            let group =
                terms.iter().position(|&term| is_group_start(folder, term, dimension, factor))?;
            Some((local, group, dimension, factor))
        })?;
        let id = id_from_zero(folder, dimension);
        let id = folder.resize(id, ty, false);
        terms[local] = folder.binary_imm(BinaryOp::Mul, id, factor);
        terms.remove(group);
        terms.into_iter().reduce(|sum, term| folder.binary(BinaryOp::Add, sum, term))
    })
}

/// The global id, less the offset.
fn id_from_zero(folder: &mut Folder, dimension: u8) -> Value {
    let ty = folder.context().size_type();
    let [id, offset] = [Query::GlobalId, Query::GlobalOffset]
        .map(|query| folder.emit(Op::Query(query, dimension), ty, &[]));
    folder.binary(BinaryOp::Sub, id, offset)
}

fn split_factor(folder: &Folder, value: Value) -> (Value, u64) {
    let shifted = folder
        .as_binary_imm(value, BinaryOp::Shl)
        .and_then(|(x, count)| Some((x, 1u64.checked_shl(count as u32)?)));
    shifted.or(folder.as_binary_imm(value, BinaryOp::Mul)).unwrap_or((value, 1))
}

/// Looks through the conversions that cannot change an id's low bits.
fn unconverted(folder: &Folder, mut value: Value) -> Value {
    while let Some((op, inner)) = folder.as_cast(value)
        && folder.ty(value).is_int()
        && folder.ty(value).bits() >= 32
        && (op == CastOp::Trunc
            || matches!(op, CastOp::Sext | CastOp::Zext)
                && folder.ty(inner).bits() == 32
                && folder.context().facts.small_grid)
    {
        value = inner;
    }
    value
}

fn as_query(folder: &Folder, value: Value) -> Option<(Query, u8)> {
    match folder.function[unconverted(folder, value)].op {
        Op::Query(query, dimension) => Some((query, dimension)),
        _ => None,
    }
}

/// Whether `term` is `group_id * local_size * factor`.
fn is_group_start(folder: &Folder, term: Value, dimension: u8, factor: u64) -> bool {
    // A multiple of an id may have wrapped before it was extended.
    let (product, scale) =
        split_factor(folder, if factor == 1 { unconverted(folder, term) } else { term });
    let is = |value: Value, query: Query| as_query(folder, value) == Some((query, dimension));
    match folder.as_binary(unconverted(folder, product), BinaryOp::Mul) {
        Some((x, y)) => {
            scale == factor
                && [(x, y), (y, x)]
                    .into_iter()
                    .any(|(id, size)| is(id, Query::GroupId) && is(size, Query::EnqueuedLocalSize))
        }
        None => {
            is(product, Query::GroupId)
                && folder.context().local_size(dimension).and_then(|size| size.checked_mul(factor))
                    == Some(scale)
        }
    }
}
