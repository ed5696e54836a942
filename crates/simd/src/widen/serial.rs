//! What has no vector form runs in a loop over the lanes that are on.

use manylane_ir::{Args, BinaryOp, Comparison, Edge, Op, Type, UnaryOp, Unroll, Value};

use super::Widener;
use super::forms::{Form, On, Values};

impl Widener<'_> {
    /// Runs the scalar instruction for each work-item of a row.
    pub fn serialize(&mut self, value: Value, row: u16) -> Form {
        let inst = &self.scalar[value];
        let on = self.on(row);
        let run = |this: &mut Self, args: &[Value]| this.b.emit(inst.op.clone(), inst.ty, args);
        let results = self.each_lane(&inst.args, row, on, inst.ty, run);
        self.wide(results)
    }

    /// Calls `body` with each lane's `operands`, and returns the components of what it yields.
    pub fn each_lane(
        &mut self,
        operands: &[Value],
        row: u16,
        on: On,
        result: Type,
        body: impl FnOnce(&mut Self, &[Value]) -> Value,
    ) -> Values {
        if self.gang.lanes == 1 {
            let args: Args = operands.iter().map(|&operand| self.lane(operand, row, 0)).collect();
            let yields = |value| Values::from_elem(value, usize::from(result != Type::VOID));
            let run = |this: &mut Self| yields(body(this, &args));
            return self.by_mask(on, run, |this| yields(this.b.function.undef(result)));
        }
        let sources: Vec<Form> = operands.iter().map(|&operand| self.park(operand, row)).collect();
        let wide = result.with_lanes(self.gang.lanes);
        let count = if result == Type::VOID { 0 } else { result.lanes };
        let outputs: Values = (0..count).map(|_| self.buffer(wide)).collect();
        self.loop_over_lanes(on, |this, lane| {
            let types = operands.iter().map(|&operand| this.scalar.ty(operand));
            let args: Args = types.zip(&sources).map(|(ty, s)| this.fetch(s, ty, lane)).collect();
            let value = body(this, &args);
            for (index, &output) in (0..).zip(&outputs) {
                let component = this.b.extract(value, index);
                let address = this.element_address(output, result, lane);
                this.b.store_any(address, component, this.target.address_bits());
            }
        });
        outputs
            .iter()
            .map(|&output| self.b.load_any(wide, output, self.target.address_bits()))
            .collect()
    }

    fn loop_over_lanes(&mut self, on: On, body: impl FnOnce(&mut Self, Value)) {
        let lanes = self.gang.lanes;
        let mask = self.mask_vector(on);
        let [header, work, done] = self.b.function.add_blocks();
        self.b.function[header].unroll = Unroll::Never;
        if lanes > 64 || !self.tuning.has_mask_bits {
            return self.loop_over_all_lanes(mask, [header, work, done], body);
        }
        let ty = if lanes > 32 { Type::I64 } else { Type::I32 };
        let bits = self.b.emit(Op::MaskBits, ty, &[mask]);
        self.b.jump(header, &[bits]);

        self.b.block = header;
        let left = self.b.function.add_param(header, ty);
        let finished = self.b.compare_imm(Comparison::Eq, left, 0);
        self.b.branch(finished, done, work);

        self.b.block = work;
        let lane = self.b.unary(UnaryOp::Ctz, left);
        let lane = self.b.resize(lane, Type::I32, false);
        body(self, lane);
        let below = self.b.binary_imm(BinaryOp::Add, left, -1);
        let rest = self.b.binary(BinaryOp::And, left, below);
        self.b.jump(header, &[rest]);
        self.b.block = done;
    }

    /// Visits every lane and looks its mask up in memory.
    fn loop_over_all_lanes(
        &mut self,
        mask: Value,
        [header, work, done]: [manylane_ir::Block; 3],
        body: impl FnOnce(&mut Self, Value),
    ) {
        let flags = self.buffer(self.b.ty(mask));
        let latch = self.b.function.add_block();
        self.b.store_any(flags, mask, self.target.address_bits());
        let zero = self.b.int(Type::I32, 0);
        self.b.jump(header, &[zero]);

        self.b.block = header;
        let lane = self.b.function.add_param(header, Type::I32);
        let is_on = self.fetch(&Form::Wide(Values::from_elem(flags, 1)), Type::BOOL, lane);
        self.b.branch(is_on, work, latch);

        self.b.block = work;
        body(self, lane);
        self.b.jump(latch, &[]);

        self.b.block = latch;
        let next = self.b.binary_imm(BinaryOp::Add, lane, 1);
        let more = self.b.compare_imm(Comparison::Ult, next, self.gang.lanes.into());
        self.b.branch(more, Edge::new(header, &[next]), done);
        self.b.block = done;
    }

    /// An operand's form, with its vectors replaced by the addresses of copies on the stack.
    fn park(&mut self, operand: Value, row: u16) -> Form {
        let mut form = self.form(operand, row);
        if let Form::Wide(components) = &mut form {
            for component in components {
                let buffer = self.buffer(self.b.ty(*component));
                self.b.store_any(buffer, *component, self.target.address_bits());
                *component = buffer;
            }
        }
        form
    }

    /// One lane of what [`Widener::park`] returned.
    fn fetch(&mut self, source: &Form, ty: Type, lane: Value) -> Value {
        match *source {
            Form::Same(scalar) => scalar,
            Form::Linear { first, step } => {
                let lane = self.b.resize(lane, self.b.ty(step), false);
                let distance = self.b.binary(BinaryOp::Mul, lane, step);
                self.advance(first, distance)
            }
            Form::Wide(ref buffers) => {
                let load = |&buffer: &Value| {
                    let address = self.element_address(buffer, ty, lane);
                    self.b.load_any(ty.element(), address, self.target.address_bits())
                };
                let parts: Values = buffers.iter().map(load).collect();
                self.b.concat(&parts)
            }
        }
    }

    /// Room on the stack for a vector.
    pub fn buffer(&mut self, ty: Type) -> Value {
        let size = ty.stored().bytes(self.target.address_bits());
        let align = size.min(self.target.vector_bytes());
        self.b.add_slot(size, align)
    }

    pub fn element_address(&mut self, buffer: Value, ty: Type, lane: Value) -> Value {
        let bytes = self.element_bytes(ty.stored());
        let offset = self.b.binary_imm(BinaryOp::Mul, lane, bytes);
        self.b.ptr_add(buffer, offset)
    }
}
