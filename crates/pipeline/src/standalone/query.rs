//! Bounds queries from C: a call in which some buffer has no memory sets the shapes of all such.

use manylane_ir::{BinaryOp, Comparison, Edge, Type, Value};

use super::{BufferArgument, Call, Entry, pointer_list};
use crate::emit::{POINTER, load_at};
use crate::lower::shapes::{self, MAX_ROUNDS};
use crate::lower::tree::{Buffer, Stmt, Tree, Write};
use crate::{BufferLayout, Dim, Facts, Program, Result};

impl Entry<'_> {
    /// Whether a buffer has memory neither on the host nor on a device.
    pub(super) fn is_query(&mut self, buffer: Value) -> Value {
        let bits = self.module.address_bits;
        let host = load_at(&mut self.b, POINTER, buffer, BufferLayout::of(bits).host, bits);
        let device = load_at(&mut self.b, Type::I64, buffer, 0, bits);
        let [host, device] = [host, device].map(|it| self.b.compare_imm(Comparison::Eq, it, 0));
        self.b.binary(BinaryOp::And, host, device)
    }

    /// Returns with the answers, if the call is a query.
    pub(super) fn answer_queries(&mut self, program: &Program, call: &mut Call) -> Result<()> {
        let open: Vec<Value> = call.buffers.iter().map(|it| self.is_query(it.address)).collect();
        let any = open[1..].iter().fold(open[0], |any, &it| self.b.binary(BinaryOp::Or, any, it));
        self.when(any, |this| {
            let facts = call.with_constants(Facts::default());
            let (mut terms, shapes) = shapes::needed(program, &facts, call.machine)?;
            let bits = this.module.address_bits;
            let argument = |at: usize| (at * bits as usize / 8) as i64;
            let mut list: Vec<Value> = (0..shapes.len())
                .map(|at| load_at(&mut this.b, POINTER, call.arguments, argument(at), bits))
                .collect();
            // Each buffer's dimensions are passed as one more buffer, of `int32`s.
            let mut tree = Tree::default();
            let mut writes = Vec::new();
            for (buffer, &is_open) in call.buffers.iter().zip(&open) {
                let answer = Buffer::storage("answer", crate::Type::I32, None);
                let answer = tree.buffers.push(Buffer { parameter: Some(list.len()), ..answer });
                list.push(this.place_for_answer(buffer, is_open));
                for (at, fields) in shapes[buffer.position].iter().enumerate() {
                    for (field, &value) in fields.iter().enumerate() {
                        let offset = terms.int((at * size_of::<Dim>() / 4 + field) as i64);
                        writes.push(Write { buffer: answer, offset, value, combines: None });
                    }
                }
            }
            tree.body.push(Stmt::Store(writes));
            let list = pointer_list(&mut this.b, &list, bits);
            let [again, done] = [(); 2].map(|()| this.b.function.add_block());
            this.b.function[again].unroll = manylane_ir::Unroll::Never;
            let round = this.b.function.add_param(again, Type::I32);
            let zero = this.b.int(Type::I32, 0);
            this.b.jump(again, &[zero]);
            this.b.block = again;
            let arguments = std::mem::replace(&mut call.arguments, list);
            this.run(&mut terms, tree, call)?;
            call.arguments = arguments;
            let next = this.b.binary_imm(BinaryOp::Add, round, 1);
            let goes_on = this.b.compare_imm(Comparison::Slt, next, MAX_ROUNDS as i64);
            this.b.branch(goes_on, Edge::new(again, &[next]), done);
            this.b.block = done;
            this.b.ret(Some(zero));
            Ok(())
        })
    }

    /// A buffer whose memory is the dimensions of one that is open, or else is thrown away.
    fn place_for_answer(&mut self, buffer: &BufferArgument, is_open: Value) -> Value {
        let bits = self.module.address_bits;
        let layout = BufferLayout::of(bits);
        let dims = load_at(&mut self.b, POINTER, buffer.address, layout.dims, bits);
        let spare = self.b.add_slot((buffer.dimensions.max(1) * size_of::<Dim>()) as u32, 8);
        let spare = super::as_global(&mut self.b, spare, bits);
        let host = self.b.select(is_open, dims, spare);
        let answer = self.b.add_slot(layout.size as u32, 8);
        let place = self.b.ptr_add_imm(answer, layout.host);
        self.b.store(place, host, bits / 8);
        answer
    }
}
