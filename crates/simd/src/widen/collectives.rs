//! Collectives of a sub-group, which is a whole gang of one row, and those of the gang itself.

use std::ops::Range;

use manylane_ir::{BinaryOp, Builder, Collective, Op, Scope, Type, UnaryOp, Value};
use smallvec::smallvec;

use super::Widener;
use super::forms::{Form, On, RowForms};

impl Widener<'_> {
    pub fn collective(&mut self, value: Value, kind: Collective, scope: Scope) -> RowForms {
        let args = &self.scalar[value].args;
        let ty = self.scalar.ty(value);
        let x = args[0];
        let form = match (kind, scope) {
            (Collective::Reduce(BinaryOp::Add), Scope::Gang)
                if self.scalar.as_constant(x) == Some(1) =>
            {
                Form::Same(self.count_on())
            }
            (Collective::Reduce(BinaryOp::Or), Scope::Gang)
                if self.mask.is_some_and(|it| it.value == x) =>
            {
                Form::Same(self.combine_booleans(BinaryOp::Or, x, 0..self.copies(x)))
            }
            (Collective::Reduce(op), Scope::Gang) if self.mask.is_none() && ty.is_bool() => {
                Form::Same(self.combine_booleans(op, x, 0..self.copies(x)))
            }
            (Collective::Reduce(op), Scope::Gang) => {
                let rows: Vec<Value> =
                    (0..self.gang.rows).map(|row| self.contributions(op, x, row)).collect();
                let lanes = rows.into_iter().reduce(|x, y| self.b.binary(op, x, y));
                Form::Same(reduce_lanes(&mut self.b, op, lanes.expect("a gang has a row")))
            }
            (Collective::Broadcast, Scope::Gang) => {
                let lane = self.scalar.as_constant(args[1]).expect("a constant lane") as u16;
                let rows = 0..self.copies(value);
                return rows.map(|row| Form::Same(self.lane(x, row, lane))).collect();
            }
            (Collective::Shuffle, _) => {
                let args = [self.vector(x, 0), self.vector(args[1], 0)];
                Form::Wide(smallvec![self.b.emit(Op::Permute, self.b.ty(args[0]), &args)])
            }
            (Collective::Broadcast, _) => {
                let all = self.vector(x, 0);
                let lane = self.of_a_lane_that_is_on(args[1], 0, true);
                Form::Same(self.b.emit(Op::Extract, ty, &[all, lane]))
            }
            (Collective::Ballot, _) => {
                let votes = self.contributions(BinaryOp::Or, x, 0);
                Form::Same(self.b.emit(Op::MaskBits, ty, &[votes]))
            }
            (Collective::Reduce(op), _) => {
                let all = self.contributions(op, x, 0);
                Form::Same(reduce_lanes(&mut self.b, op, all))
            }
            (Collective::ScanInclusive(op) | Collective::ScanExclusive(op), _) => {
                let all = self.contributions(op, x, 0);
                let inclusive = matches!(kind, Collective::ScanInclusive(_));
                Form::Wide(smallvec![scan_lanes(&mut self.b, op, all, inclusive)])
            }
        };
        smallvec![form]
    }

    /// How many work-items are on.
    fn count_on(&mut self) -> Value {
        let mut total = self.b.int(Type::I32, 0);
        for row in 0..self.gang.rows {
            let on = self.on(row);
            let mask = self.mask_vector(on);
            let count = self.count_true(mask);
            total = self.b.binary(BinaryOp::Add, total, count);
        }
        total
    }

    fn count_true(&mut self, booleans: Value) -> Value {
        if self.tuning.has_mask_bits && (2..=32).contains(&self.b.ty(booleans).lanes) {
            let bits = self.b.emit(Op::MaskBits, Type::I32, &[booleans]);
            return self.b.unary(UnaryOp::Popcount, bits);
        }
        let ones = self.b.resize(booleans, Type::I32, false);
        reduce_lanes(&mut self.b, BinaryOp::Add, ones)
    }

    /// A row of `value`, with the identity of `op` in the lanes that are off.
    pub fn contributions(&mut self, op: BinaryOp, value: Value, row: u16) -> Value {
        let all = self.vector(value, row);
        let (On::Together(mask) | On::Some(mask)) = self.on(row) else { return all };
        let nothing = self.b.identity(op, self.b.ty(all));
        self.b.select(mask, all, nothing)
    }

    /// Combines some rows of a boolean, lane by lane. The result is scalar if the lanes agree.
    pub fn combine_rows(&mut self, op: BinaryOp, value: Value, rows: Range<u16>) -> Value {
        let is_scalar = self.shapes.shape(value).lanes.is_uniform();
        let row = |row| if is_scalar { self.lane(value, row, 0) } else { self.vector(value, row) };
        let rows: Vec<Value> = rows.map(row).collect();
        rows.into_iter().reduce(|x, y| self.b.binary(op, x, y)).expect("a gang has a row")
    }

    /// Combines all lanes, on or off, of some rows of a boolean.
    pub fn combine_booleans(&mut self, op: BinaryOp, value: Value, rows: Range<u16>) -> Value {
        let lanes = self.combine_rows(op, value, rows);
        reduce_lanes(&mut self.b, op, lanes)
    }
}

/// Combines the lanes of a vector whose length is a power of two, in a fixed order.
pub fn reduce_lanes(b: &mut Builder, op: BinaryOp, mut vector: Value) -> Value {
    while b.ty(vector).is_vector() {
        if op.is_associative() {
            return b.emit(Op::Reduce(op), b.ty(vector).element(), &[vector]);
        }
        let half = b.ty(vector).lanes / 2;
        let [low, high] = [0, half].map(|start| b.shuffle(&[vector], start..start + half));
        vector = b.binary(op, low, high);
    }
    vector
}

/// Gives each lane the combination of those before it, and of itself if `inclusive`.
pub fn scan_lanes(b: &mut Builder, op: BinaryOp, mut vector: Value, inclusive: bool) -> Value {
    let lanes = b.ty(vector).lanes;
    let nothing = b.identity(op, b.ty(vector));
    if lanes == 1 {
        return if inclusive { vector } else { nothing };
    }
    // Within each four lanes first, where shuffles are cheapest; then each half takes the total of
    // the half before it.
    for distance in (0..lanes.ilog2()).map(|power| 1 << power) {
        let source = |lane: u16| match distance {
            1 | 2 if lane % 4 >= distance => lane - distance,
            4.. if lane & distance != 0 => (lane & !(distance - 1)) - 1,
            _ => lanes + lane,
        };
        let before = b.shuffle(&[vector, nothing], (0..lanes).map(source));
        vector = b.binary(op, before, vector);
    }
    if inclusive {
        return vector;
    }
    b.shuffle(&[vector, nothing], (0..lanes).map(|lane| lane.checked_sub(1).unwrap_or(lanes)))
}
