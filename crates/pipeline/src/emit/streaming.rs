//! Writing whole cache lines of a very large output without reading them first.

use manylane_ir::{Access, BinaryOp, CastOp, Comparison, Function, Op, PointerFacts, Type};
use manylane_target::CACHE_LINE;

use super::frames::{Key, Role};
use super::{Emitter, POINTER};
use crate::lower::tree::{Loop, Stmt, Write};
use crate::term::{Kind, Term};

const LINE: i64 = CACHE_LINE as i64;

/// The writes of a vector loop that each fill whole lines, if the first starts on one.
pub(super) struct Streams<'a> {
    writes: &'a [Write],
    /// The offset of the first write's first lane.
    start: Term,
    /// The bytes from the first write to each.
    distances: Vec<i64>,
}

impl Emitter<'_> {
    pub(super) fn streams<'a>(&mut self, own: &'a Loop, lanes: u16) -> Option<Streams<'a>> {
        let [Stmt::Store(writes)] = &own.body[..] else { return None };
        let tuning = self.target.cpu_tuning();
        // An output this large has left the caches before anything reads it.
        let least_bytes = tuning.caches().shared_bytes / 4 * 3;
        let first = writes[0];
        let buffer = &self.buffers[writes[0].buffer];
        let bytes = i64::from(buffer.ty.bytes());
        let offset = self.terms.linear(first.offset);
        let start = self.terms.sum(&offset.without(own.counter));
        let loads = self.terms.accesses(writes.iter().map(|it| it.value));
        let suits = tuning.has_streaming_stores
            && buffer.parameter.is_some()
            && buffer.ty != crate::Type::Bool
            && buffer.elements? * bytes as u64 >= least_bytes
            && i64::from(lanes) * bytes % LINE == 0
            && self.terms.as_int(own.last) == Some(i64::from(lanes) - 1)
            && offset.multiple_of(own.counter) == 1
            && !(self.terms.uses(start, own.counter) || self.terms[start].reads)
            && loads.iter().all(|&load| self.terms[load].kind != Kind::Load(first.buffer));
        let distance = |write: &Write| {
            let apart = self.terms.difference(write.offset, first.offset);
            Some(apart.constant * bytes).filter(|it| {
                write.buffer == first.buffer
                    && write.combines.is_none()
                    && apart.parts.is_empty()
                    && it % LINE == 0
            })
        };
        let distances = writes.iter().map(distance).collect::<Option<_>>().filter(|_| suits)?;
        Some(Streams { writes, start, distances })
    }

    /// Streams the writes where they turn out to start on a line, and otherwise runs `plain`.
    pub(super) fn stream(
        &mut self,
        own: &Loop,
        lanes: u16,
        streams: Streams,
        plain: impl FnOnce(&mut Self),
    ) {
        let buffer = streams.writes[0].buffer;
        let size_type = self.module.size_type();
        let start = self.address(buffer, streams.start);
        let mut b = self.frames.here();
        let [aligned, otherwise, after] = [(); 3].map(|()| b.function.add_block());
        let address = b.cast(CastOp::PtrToInt, start, size_type);
        let excess = b.binary_imm(BinaryOp::And, address, LINE - 1);
        let is_aligned = b.compare_imm(Comparison::Eq, excess, 0);
        b.branch(is_aligned, aligned, otherwise);

        self.frames.enter(aligned);
        let mut function = Function::new("", &[Type::I32, POINTER], Type::VOID);
        let lane = function.params()[0];
        let line = function.params()[1];
        let near = self.buffers[buffer].is_near;
        function.pointer_facts[line] =
            PointerFacts { align_log2: LINE.ilog2() as u8, near, ..PointerFacts::default() };
        self.frames.enter_function(function, Role::Lanes);
        self.frames.bind(Key::Term(own.counter), lane);
        self.lane = Some(own.counter);
        let values: Vec<_> = streams.writes.iter().map(|write| self.value(write.value)).collect();
        let mut b = self.frames.here();
        let bytes = self.buffers[buffer].ty.bytes();
        let within = b.binary_imm(BinaryOp::Mul, lane, bytes.into());
        let first = b.ptr_add(line, within);
        for (value, distance) in values.into_iter().zip(streams.distances) {
            let place = b.ptr_add_imm(first, distance);
            b.effect(
                Op::Store(Access { streaming: true, ..Access::aligned(bytes) }),
                &[place, value],
            );
        }
        b.ret(None);
        let (callee, captures) = self.finish_function("streams");
        let mut b = self.frames.here();
        let count = b.int(Type::I32, lanes.into());
        b.effect(Op::CallLanes { callee, lanes }, &[&[count, start], &captures[..]].concat());
        b.jump(after, &[]);
        self.frames.leave();
        self.frames.frame().has_streamed = true;

        self.frames.enter(otherwise);
        plain(self);
        self.frames.here().jump(after, &[]);
        self.frames.leave();
        self.frames.move_to(after);
    }
}
