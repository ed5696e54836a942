//! Cuts a slot into the pieces that become variables.

use std::cmp::Reverse;
use std::ops::Range;

use manylane_ir::Type;

use crate::Context;

/// The lanes of a vector that is too long to take apart.
pub(super) const LONG: u16 = 32;

/// A typed run of bytes.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub start: u32,
    pub end: u32,
    pub ty: Type,
}

/// Disjoint pieces, in order, that cover all the accesses. Where one access covers those that
/// overlap it, as the widest member of a union does, it gives the piece its type.
pub(super) fn cut(accesses: impl Iterator<Item = (u32, Type)>, context: &Context) -> Vec<Piece> {
    let mut accesses: Vec<Piece> =
        accesses.map(|(start, ty)| Piece { start, end: start + context.bytes(ty), ty }).collect();
    accesses.sort_by_key(|access| (access.start, Reverse(access.end), access.ty.lanes));
    let mut pieces = Vec::new();
    let mut rest = &accesses[..];
    while let Some(&first) = rest.first() {
        let mut end = first.end;
        let mut count = 0;
        while let Some(next) = rest.get(count).filter(|next| next.start < end) {
            (end, count) = (end.max(next.end), count + 1);
        }
        let size = first.end - first.start;
        if end == first.end {
            pieces.push(first);
        } else if first.ty.is_vector()
            && rest[..count].iter().all(|access| access.ty == first.ty)
            && ((end - first.start).is_multiple_of(size) || first.ty.lanes >= LONG)
        {
            // A window that slides over whole vectors.
            let starts = (first.start..end).step_by(size as usize);
            pieces.extend(starts.map(|start| Piece { start, end: start + size, ..first }));
        } else {
            fill(&mut pieces, first.start..end, first.ty.element(), context);
        }
        rest = &rest[count..];
    }
    pieces
}

/// Covers `bytes` with pieces of type `preferred`, and with smaller integers at the edges.
pub(super) fn fill(pieces: &mut Vec<Piece>, bytes: Range<u32>, preferred: Type, context: &Context) {
    let mut start = bytes.start;
    while start < bytes.end {
        let most = context.bytes(preferred);
        let size = 1 << (start | most).trailing_zeros().min((bytes.end - start).ilog2());
        let ty = if size == most { preferred } else { Type::int(size * 8) };
        pieces.push(Piece { start, end: start + size, ty });
        start += size;
    }
}

/// The indices of the pieces that overlap `bytes`.
pub(super) fn overlapping(pieces: &[Piece], bytes: Range<u32>) -> Range<usize> {
    pieces.partition_point(|piece| piece.end <= bytes.start)
        ..pieces.partition_point(|piece| piece.start < bytes.end)
}
