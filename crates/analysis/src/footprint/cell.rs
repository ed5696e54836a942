//! Accesses whose addresses follow from the work-item's ids alone.

use manylane_ir::{Function, Op, Query};

use super::Touch;
use crate::{Affines, Context};

/// The bytes that one access touches for each work-item. They start at
/// `offset + Σ item_strides × global id + Σ group_strides × group id` from where its parameter points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub item_strides: [i64; 3],
    pub group_strides: [i64; 3],
    pub offset: i64,
    pub size: u32,
}

/// No sum of a few such strides, times ids of a small grid, overflows.
const LARGEST: i64 = 1 << 40;

impl Cell {
    /// That of a plain load or store, in a launch that has no offset. `affines` are exact ones.
    pub fn of(
        function: &Function,
        context: &Context,
        affines: &mut Affines,
        touch: &Touch,
    ) -> Option<Cell> {
        let (Op::Load(_) | Op::Store(_)) = function[touch.inst].op else { return None };
        let form = affines.of(function, touch.pointer);
        let size = context.bytes(function.accessed_type(touch.inst));
        let is_small = |number: i64| (-LARGEST..LARGEST).contains(&number).then_some(number);
        let mut cell = Cell { offset: is_small(form.constant)?, size, ..Cell::default() };
        for &(term, factor) in &form.terms {
            let factor = is_small(factor)?;
            match function[term].op {
                _ if term == function.params()[touch.param] && factor == 1 => {}
                Op::Query(Query::GlobalId, axis) => cell.item_strides[usize::from(axis)] += factor,
                Op::Query(Query::GroupId, axis) => cell.group_strides[usize::from(axis)] += factor,
                Op::Query(Query::LocalId, axis) => {
                    let items = context.local_size(axis)? as i64;
                    cell.item_strides[usize::from(axis)] += factor;
                    cell.group_strides[usize::from(axis)] -= factor * items;
                }
                _ => return None,
            }
        }
        Some(cell)
    }

    /// Whether no byte is touched by two work-items of a launch, through any of `cells`.
    pub fn are_private(cells: &[Cell], global_size: [u64; 3], local_size: [u64; 3]) -> bool {
        let Some(first) = cells.first() else { return true };
        let strides = |cell: &Cell| (cell.item_strides, cell.group_strides);
        if cells.iter().any(|cell| strides(cell) != strides(first)) {
            return false;
        }
        let start = cells.iter().map(|it| it.offset).min().unwrap_or(0);
        let end = cells.iter().map(|it| it.offset + i64::from(it.size)).max().unwrap_or(0);
        // Ids are the digits of an address: each stride must pass all that the smaller ones reach.
        let mut digits = Vec::new();
        for axis in 0..3 {
            let [items, in_group] = [global_size[axis], local_size[axis]];
            let item = i128::from(first.item_strides[axis]);
            match i128::from(first.group_strides[axis]) {
                0 => digits.push((item.abs(), items)),
                group => digits.extend([
                    (item.abs(), in_group.min(items)),
                    ((item * i128::from(in_group) + group).abs(), items.div_ceil(in_group)),
                ]),
            }
        }
        digits.retain(|&(_, count)| count > 1);
        digits.sort();
        let reach =
            digits.into_iter().try_fold(i128::from(end - start), |reach, (stride, count)| {
                (stride >= reach).then(|| reach + stride * i128::from(count - 1))
            });
        reach.is_some_and(|reach| reach < LARGEST.into())
    }
}
