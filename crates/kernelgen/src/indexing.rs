//! Ids and indices, in the shapes that a vectorizer treats apart.

use manylane_ir::{BinaryOp, Comparison, Op, Query, Type, Value};

use crate::generator::{Generator, Spread};
use crate::kernel::Param;

/// A value of the grid's index type, and the most that it can be. It is never negative.
#[derive(Clone, Copy)]
pub(crate) struct Index(pub Value, pub u64);

impl Generator<'_> {
    pub fn ask(&mut self, query: Query, dimension: u8, ty: Type) -> Value {
        let size = self.module.size_type();
        let answer = self.b().emit(Op::Query(query, dimension), size, &[]);
        self.b().resize(answer, ty, false)
    }

    /// A global id less the offset.
    fn coordinate(&mut self, dimension: u8) -> Index {
        let ty = self.grid.index_type;
        let d = usize::from(dimension);
        let id = if self.one_in(5) {
            let [group, size, local] = [Query::GroupId, Query::EnqueuedLocalSize, Query::LocalId]
                .map(|q| self.ask(q, dimension, ty));
            let start = self.b().binary(BinaryOp::Mul, group, size);
            self.b().binary(BinaryOp::Add, start, local)
        } else if self.grid.range.offset[d] == 0 {
            self.ask(Query::GlobalId, dimension, ty)
        } else {
            let [id, offset] =
                [Query::GlobalId, Query::GlobalOffset].map(|q| self.ask(q, dimension, ty));
            self.b().binary(BinaryOp::Sub, id, offset)
        };
        Index(id, self.grid.range.global_size[d] - 1)
    }

    fn extent(&mut self, dimension: u8) -> Index {
        let ty = self.grid.index_type;
        let size = self.grid.range.global_size[usize::from(dimension)];
        let value = match self.rng.u32(..3) {
            0 if dimension == 0 => {
                let width = self.param(Param::Width);
                self.b().resize(width, ty, true)
            }
            1 => self.b().int(ty, size as i64),
            _ => self.ask(Query::GlobalSize, dimension, ty),
        };
        Index(value, size)
    }

    /// Numbers the points of the grid. The last of `axes` changes fastest.
    fn flatten(&mut self, axes: &[u8], mut place: impl FnMut(&mut Self, u8) -> Index) -> Index {
        let first = place(self, axes[0]);
        axes[1..].iter().fold(first, |outer, &axis| {
            let extent = self.extent(axis);
            let inner = place(self, axis);
            let start =
                Index(self.b().binary(BinaryOp::Mul, outer.0, extent.0), outer.1 * extent.1);
            self.sum(start, inner)
        })
    }

    fn axes(&self) -> Vec<u8> {
        (0..self.grid.range.dimensions).collect()
    }

    fn row_major(&self) -> Vec<u8> {
        self.axes().into_iter().rev().collect()
    }

    pub fn linear_id(&mut self) -> Index {
        self.flatten(&self.row_major(), Generator::coordinate)
    }

    /// One of several ways to give each work-item a number of its own.
    pub fn numbering(&mut self, way: u32) -> Index {
        let last = self.grid.items() - 1;
        match way {
            0 => self.flatten(&self.axes(), Generator::coordinate),
            1 => {
                let ty = self.grid.index_type;
                let id = self.linear_id();
                let top = self.b().int(ty, last as i64);
                Index(self.b().binary(BinaryOp::Sub, top, id.0), last)
            }
            2 => {
                // A prime above any number of work-items.
                let id = self.linear_id();
                let scrambled = self.scaled(id, 10007).0;
                Index(self.b().binary_imm(BinaryOp::Urem, scrambled, last as i64 + 1), last)
            }
            _ => self.linear_id(),
        }
    }

    pub fn sum(&mut self, x: Index, y: Index) -> Index {
        Index(self.b().binary(BinaryOp::Add, x.0, y.0), x.1 + y.1)
    }

    pub fn shifted(&mut self, x: Index, by: u64) -> Index {
        if by == 0 {
            x
        } else {
            Index(self.b().binary_imm(BinaryOp::Add, x.0, by as i64), x.1 + by)
        }
    }

    pub fn scaled(&mut self, x: Index, by: u64) -> Index {
        if by == 1 {
            x
        } else {
            Index(self.b().binary_imm(BinaryOp::Mul, x.0, by as i64), x.1 * by)
        }
    }

    /// Converts an integer that is at most `most`.
    pub fn index_from(&mut self, x: Value, most: u64) -> Index {
        let ty = self.grid.index_type;
        let signed = self.rng.bool();
        Index(self.b().resize(x, ty, signed), most)
    }

    /// The `i32` counter of a loop around, and its limit.
    pub fn counter_or_zero(&mut self, spread: Spread) -> (Value, u64) {
        let mut counters = self.body.counters.clone();
        counters.retain(|counter| counter.spread <= spread);
        if counters.is_empty() {
            return (self.b().int(Type::I32, 0), 0);
        }
        let counter = self.pick(&counters);
        (self.load_slot(counter.slot, Type::I32), counter.limit)
    }

    /// An index below `length`.
    pub fn index_below(&mut self, length: u64, spread: Spread) -> Index {
        let (counter, limit) = self.counter_or_zero(spread);
        let x = match self.rng.u32(..4) {
            0 | 1 if limit > 0 && limit < length => counter,
            0 | 1 if limit > 0 => self.b().binary_imm(BinaryOp::Urem, counter, length as i64),
            0..3 => {
                let fixed = self.rng.u64(..length);
                self.b().int(Type::I32, fixed as i64)
            }
            _ => self.below(length, spread),
        };
        self.index_from(x, length - 1)
    }

    /// A neighbour's coordinate, which may lie outside the grid.
    fn neighbour(&mut self, dimension: u8) -> Value {
        let x = self.coordinate(dimension).0;
        let distance = self.rng.i64(-3..=3);
        let x = self.b().binary_imm(BinaryOp::Add, x, distance);
        if self.one_in(2) {
            return x;
        }
        let (counter, limit) = self.counter_or_zero(Spread::Varying);
        let counter = self.index_from(counter, limit).0;
        self.b().binary(BinaryOp::Add, x, counter)
    }

    fn clamped_neighbour(&mut self, dimension: u8) -> Index {
        let x = self.neighbour(dimension);
        let extent = self.extent(dimension);
        let last = self.b().binary_imm(BinaryOp::Sub, extent.0, 1);
        let x = self.b().binary_imm(BinaryOp::Smax, x, 0);
        Index(self.b().binary(BinaryOp::Smin, x, last), extent.1 - 1)
    }

    /// An index along x, and whether it is in range.
    pub fn guarded_index(&mut self) -> (Index, Value) {
        let x = self.neighbour(0);
        let extent = self.extent(0);
        let zero = self.body.function.constant(self.grid.index_type, 0);
        let inside = if self.one_in(2) {
            self.b().compare(Comparison::Ult, x, extent.0)
        } else {
            let from_start = self.b().compare(Comparison::Sle, zero, x);
            let before_end = self.b().compare(Comparison::Slt, x, extent.0);
            self.b().binary(BinaryOp::And, from_start, before_end)
        };
        (Index(x, extent.1 - 1), inside)
    }

    /// A comparison of an id with a bound.
    pub fn edge_test(&mut self) -> Value {
        use Comparison::*;
        let ty = self.grid.index_type;
        let dimension = self.rng.u8(..self.grid.range.dimensions);
        let id = match self.rng.u32(..4) {
            0 => return self.guarded_index().1,
            1 => Index(
                self.ask(Query::LocalId, dimension, ty),
                self.grid.range.local_size[usize::from(dimension)],
            ),
            2 => self.linear_id(),
            _ => self.coordinate(dimension),
        };
        let bound = self.index_below(id.1 + 2, Spread::Uniform).0;
        let relation = self.pick(&[Slt, Ult, Sle, Eq, Ne]);
        let (x, y) = if self.one_in(3) { (bound, id.0) } else { (id.0, bound) };
        self.b().compare(relation, x, y)
    }

    /// An index into an input, made of ids, counters and constants alone.
    pub fn input_index(&mut self, spread: Spread) -> Index {
        let ty = self.grid.index_type;
        let start = match self.rng.u32(..15) {
            _ if spread == Spread::Uniform => {
                let groups = self.grid.range.group_count()[0];
                Index(self.ask(Query::GroupId, 0, ty), groups - 1)
            }
            0 | 1 => self.flatten(&self.row_major(), Generator::clamped_neighbour),
            2 => {
                let id = self.linear_id();
                let stride = self.pick(&[2, 3, 4, 5, 8]);
                self.scaled(id, stride)
            }
            3 => {
                let id = self.linear_id();
                let by = self.pick(&[2, 3, 4, 16]);
                let op =
                    self.pick(&[BinaryOp::Udiv, BinaryOp::Sdiv, BinaryOp::Urem, BinaryOp::Srem]);
                let most =
                    if matches!(op, BinaryOp::Udiv | BinaryOp::Sdiv) { id.1 / by } else { by - 1 };
                Index(self.b().binary_imm(op, id.0, by as i64), most)
            }
            4 => {
                // It looks like unit stride, but wraps within a gang.
                let id = self.linear_id();
                let late = self.shifted(id, 251).0;
                let byte = self.b().resize(late, Type::I8, false);
                Index(self.b().resize(byte, ty, false), 255)
            }
            6..9 => {
                let inner = self.pick(&[ty, Type::I32]);
                let depth = self.rng.u32(1..4);
                let x = self.id_arithmetic(inner, depth);
                let (op, limit) = self.pick(&[
                    (BinaryOp::And, 1023),
                    (BinaryOp::Umin, 300),
                    (BinaryOp::Urem, 777),
                ]);
                let x = self.b().binary_imm(op, x, limit);
                self.index_from(x, limit as u64)
            }
            5 => {
                let dimension = self.rng.u8(..self.grid.range.dimensions);
                self.coordinate(dimension)
            }
            _ => {
                let way = self.rng.u32(..6);
                self.numbering(way)
            }
        };
        let distance = self.pick(&[0, 0, 1, 2, 7]);
        let start = self.shifted(start, distance);
        match self.counter_or_zero(spread) {
            (_, 0) => start,
            (counter, limit) => {
                let step = self.index_from(counter, limit);
                let stride = self.pick(&[1, 1, 4, self.grid.items()]);
                let step = self.scaled(step, stride);
                self.sum(start, step)
            }
        }
    }
}
