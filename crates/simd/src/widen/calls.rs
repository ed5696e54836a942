//! Calls of functions that have vector code. See [`Convention`] for how they are made.

use manylane_ir::{
    Args, BinaryOp, CastOp, Comparison, Edge, FuncId, Function, Op, SlotData, Type, UnaryOp,
    Unroll, Value,
};

use super::Widener;
use super::forms::{Form, RowForms, Values};
use crate::analysis::{Shape, Step};
use crate::convention::{Columns, Convention, FRAME_ALIGN, Passing};
use crate::prepare::MOST_PACKED;
use crate::{Gang, RemarkKind};

impl Widener<'_> {
    pub fn call_together(&mut self, call: Value, callee: FuncId) -> RowForms {
        let inst = &self.scalar[call];
        let passing = |&arg: &Value| Passing::of(self.shapes.shape(arg), self.gang);
        let args = inst.args.iter().map(passing).collect();
        let wanted = Convention { gang: self.gang, is_masked: self.mask.is_some(), args };
        let version = self.setting.gang_version(callee, wanted);
        self.remark(RemarkKind::VectorCall);
        self.remarks.extend(&version.remarks);

        // No call outlasts the next, so one frame serves all.
        let empty = SlotData { size: FRAME_ALIGN, align: FRAME_ALIGN };
        let slot = *self.frame.get_or_insert_with(|| self.b.function.slots.push(empty));
        let frame = self.b.slot_address(slot);
        let mut columns = Columns::new(self.gang.items(), self.setting);
        if version.convention.is_masked {
            let column = columns.next(&mut self.b, frame, Type::I32);
            self.fill_column(column, |this, row| {
                let on = this.on(row);
                let mask = this.mask_vector(on);
                this.b.resize(mask, Type::I32, true)
            });
        }
        let mut args = Args::from_slice(&[frame]);
        for (&arg, &passing) in inst.args.iter().zip(&version.convention.args) {
            match passing {
                Passing::Stepped { lanes, rows, .. } => {
                    args.extend(self.first_and_steps(arg, lanes, rows))
                }
                _ => _ = self.fill_columns(arg, frame, &mut columns),
            }
        }
        self.b.effect(Op::Call(version.id), &args);

        let count = if inst.ty == Type::VOID { 0 } else { inst.ty.lanes };
        let results: Values =
            (0..count).map(|_| columns.next(&mut self.b, frame, inst.ty)).collect();
        let size = &mut self.b.function.slots[slot].size;
        *size = columns.bytes.max(*size);
        let wide = inst.ty.with_lanes(self.gang.lanes);
        let rows = 0..self.gang.rows;
        let row = |row| {
            let load = |&column: &Value| {
                let address = self.row_of_column(column, wide, row);
                self.b.load_any(wide, address, self.target.address_bits())
            };
            Form::Wide(results.iter().map(load).collect())
        };
        rows.map(row).collect()
    }

    /// Runs `callee` for one register of the work-items that are on, and again while any are left.
    /// Each of its `results` goes to a column that has a spare element.
    pub fn call_packed(&mut self, call: Value, callee: &Function, results: &[Type]) {
        let address_bits = self.target.address_bits();
        let args = &self.scalar[call].args;
        let (inputs, outputs) = args.split_at(args.len() - results.len());
        let gang = Gang { lanes: self.setting.native_lanes(), rows: 1 };
        let shape = |input| Some(self.shapes.shape(input)).filter(|it| it.is_uniform());
        let passing = |&input: &Value| Passing::of(shape(input).unwrap_or(Shape::VARYING), gang);
        let passings =
            inputs.iter().map(passing).chain(results.iter().map(|&ty| Passing::Result(ty)));
        let convention = Convention { gang, is_masked: true, args: passings.collect() };
        let (code, remarks) = convention.vectorize(callee, self.setting);
        self.remark(RemarkKind::Packed);
        self.remarks.extend(remarks);

        let [spilled_slot, frame_slot] =
            [(); 2].map(|()| self.b.function.slots.push(SlotData { size: 0, align: FRAME_ALIGN }));
        let [spilled, frame] = [spilled_slot, frame_slot].map(|slot| self.b.slot_address(slot));
        let mut spilled_columns = Columns::new(MOST_PACKED + 1, self.setting);
        let mut uniform = Args::from_slice(&[frame]);
        let mut sources: Vec<(Type, Value)> = Vec::new();
        for (&input, &passing) in inputs.iter().zip(&convention.args) {
            if passing == Passing::InColumns {
                let columns = self.fill_columns(input, spilled, &mut spilled_columns);
                sources.extend(columns.into_iter().map(|it| (self.scalar.ty(input).element(), it)));
            } else {
                uniform.push(self.lane(input, 0, 0));
            }
        }
        let destinations: Values = outputs.iter().map(|&output| self.lane(output, 0, 0)).collect();
        let all = self.bits_of_gang();
        let [again, done] = self.b.function.add_blocks();
        self.b.function[again].unroll = Unroll::Never;
        self.b.jump(again, &[all]);

        // Once no bit is left, the lanes get the number of the spare element.
        self.b.block = again;
        let mut left = self.b.function.add_param(again, Type::I64);
        let numbers =
            self.b.function.constant_lanes(Type::I32, &Vec::from_iter(0..gang.lanes.into()));
        let b = &mut self.b;
        let count = b.unary(UnaryOp::Popcount, left);
        let count = b.resize(count, Type::I32, false);
        let count = b.splat(count, gang.lanes);
        let mask = b.compare(Comparison::Slt, numbers, count);
        let mask = b.resize(mask, Type::I32, true);
        let take_lowest = |_| {
            let item = b.unary(UnaryOp::Ctz, left);
            let below = b.binary_imm(BinaryOp::Add, left, -1);
            left = b.binary(BinaryOp::And, left, below);
            b.resize(item, self.module.size_type(), false)
        };
        let items: Vec<Value> = (0..gang.lanes).map(take_lowest).collect();

        let mut columns = Columns::new(gang.items(), self.setting);
        let column = columns.next(&mut self.b, frame, Type::I32);
        self.b.store_any(column, mask, address_bits);
        for (ty, source) in sources {
            let load = |&item: &Value| {
                let address = self.element_address(source, ty, item);
                self.b.load_any(ty.stored(), address, address_bits)
            };
            let lanes: Vec<Value> = items.iter().map(load).collect();
            let packed = self.b.concat(&lanes);
            let column = columns.next(&mut self.b, frame, ty);
            self.b.store_any(column, packed, address_bits);
        }
        self.setting.append(&mut self.b, &code, &uniform);
        for (&ty, destination) in results.iter().zip(destinations) {
            let column = columns.next(&mut self.b, frame, ty);
            let packed = self.b.load_any(ty.with_lanes(gang.lanes), column, address_bits);
            for (lane, &item) in (0..).zip(&items) {
                let address = self.element_address(destination, ty, item);
                let value = self.b.extract(packed, lane);
                self.b.store_any(address, value, address_bits);
            }
        }
        let is_done = self.b.compare_imm(Comparison::Eq, left, 0);
        self.b.branch(is_done, done, Edge::new(again, &[left]));
        self.b.block = done;
        self.b.function.slots[spilled_slot].size = spilled_columns.bytes.max(FRAME_ALIGN);
        self.b.function.slots[frame_slot].size = columns.bytes;
    }

    /// An `i64` with a bit for each work-item that is on.
    fn bits_of_gang(&mut self) -> Value {
        let mut all = self.b.int(Type::I64, 0);
        for row in 0..self.gang.rows {
            let on = self.on(row);
            let mask = self.mask_vector(on);
            let bits = self.b.emit(Op::MaskBits, Type::I64, &[mask]);
            let bits = self.b.binary_imm(BinaryOp::Shl, bits, (row * self.gang.lanes).into());
            all = self.b.binary(BinaryOp::Or, all, bits);
        }
        all
    }

    /// What stands for an argument that is [`Passing::Stepped`].
    fn first_and_steps(&mut self, arg: Value, lanes: Step, rows: Step) -> Values {
        let first = self.lane(arg, 0, 0);
        let mut passed = Values::from_elem(first, 1);
        if lanes == Step::Affine {
            passed.push(self.step(arg, 0));
        }
        if rows == Step::Affine {
            let ty = self.step_type(self.b.ty(first));
            let [below, first] =
                [self.lane(arg, 1, 0), first].map(|it| match self.b.ty(it).is_ptr() {
                    true => self.b.cast(CastOp::PtrToInt, it, ty),
                    false => it,
                });
            passed.push(self.b.binary(BinaryOp::Sub, below, first));
        }
        passed
    }

    /// Stores each component of a value in a new column, and returns those.
    fn fill_columns(&mut self, value: Value, frame: Value, columns: &mut Columns) -> Values {
        let ty = self.scalar.ty(value);
        let rows: Vec<Values> =
            (0..self.gang.rows).map(|row| self.components(value, row)).collect();
        let fill = |index: usize| {
            let column = columns.next(&mut self.b, frame, ty);
            self.fill_column(column, |_, row| rows[usize::from(row)][index]);
            column
        };
        (0..ty.lanes.into()).map(fill).collect()
    }

    fn fill_column(&mut self, column: Value, mut vector: impl FnMut(&mut Self, u16) -> Value) {
        for row in 0..self.gang.rows {
            let vector = vector(self, row);
            let address = self.row_of_column(column, self.b.ty(vector), row);
            self.b.store_any(address, vector, self.target.address_bits());
        }
    }

    fn row_of_column(&mut self, column: Value, row_type: Type, row: u16) -> Value {
        let bytes = row_type.stored().bytes(self.target.address_bits());
        self.b.ptr_add_imm(column, i64::from(bytes) * i64::from(row))
    }
}
