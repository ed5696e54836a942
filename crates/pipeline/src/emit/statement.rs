//! IR for the statements of a loop tree.

use manylane_ir::{
    Atomic, AtomicOp, BinaryOp, Block, Builder, CastOp, Comparison, Edge, Function, Inlining, Op,
    Ordering, Scope, Type, Unroll, Value,
};

use super::frames::{CAPTURE_BYTES, Key, Placed, Role};
use super::{CLOSURE, Emitter, POINTER, constant_data, runtime, store};
use crate::lower::MAX_LANE_STORAGE;
use crate::lower::tree::{Failure, Loop, LoopMode, Stmt, Write, code};
use crate::standalone::as_global;
use crate::term::{BufferId, Term};
use crate::{ErrorKind, Request};

/// The most stack that storage takes in one call, on any thread.
const MAX_STACK: i64 = 96 << 10;

/// A DSP with no system runs on its caller's stack, which may be as small as 16 KiB.
const MAX_DSP_STACK: i64 = 6 << 10;

impl Emitter<'_> {
    pub(super) fn body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match *stmt {
                Stmt::For(ref it) => match it.kind {
                    LoopMode::Parallel
                        if matches!(self.frames.frame().role, Role::Entry | Role::Remote) =>
                    {
                        self.parallel(it)
                    }
                    LoopMode::Lanes(lanes) => match self.streams(it, lanes) {
                        Some(streams) => {
                            self.stream(it, lanes, streams, |this| this.lanes(it, lanes))
                        }
                        None => self.lanes(it, lanes),
                    },
                    LoopMode::Remote => self.remote(&it.body),
                    _ => self.serial(it),
                },
                Stmt::If { condition, ref then, ref otherwise } => {
                    self.branch(condition, [then, otherwise])
                }
                Stmt::Store(ref writes) => self.write(writes),
                Stmt::Serve(number, ref words, ref buffers) => {
                    self.statement(|this| this.serve(number, words, buffers))
                }
                Stmt::Prefetch(buffer, offset) => self.statement(|this| {
                    let address = this.address(buffer, offset);
                    this.frames.here().effect(Op::Prefetch, &[address]);
                }),
                Stmt::Print(ref format, ref values) => {
                    self.statement(|this| this.print(format, values))
                }
                Stmt::Allocate(buffer, size) => self.allocate(buffer, size),
                Stmt::Gpu(request, number, ref words) => self.ask_gpu(request, number, words),
                Stmt::Free(buffer) => {
                    let heap = &mut self.frames.frame().heap;
                    if let Some(at) = heap.iter().position(|block| block.0 == buffer) {
                        let (_, block) = heap.remove(at);
                        self.free(buffer, block);
                    }
                }
                Stmt::Check(holds, failure) => {
                    let holds = self.statement(|this| this.value(holds));
                    let status = self.frames.here().int(Type::I32, failure as i64 + 1);
                    self.return_unless(holds, status);
                }
            }
        }
    }

    /// Runs `emit` in a scope of its own, so that what it loads is not taken for later loads.
    fn statement<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        self.frames.enter(self.frames.block());
        let result = emit(self);
        self.frames.leave();
        result
    }

    fn write(&mut self, writes: &[Write]) {
        let ready: Vec<[Value; 2]> = self.statement(|this| {
            let evaluate = |it: &Write| [this.value(it.value), this.address(it.buffer, it.offset)];
            writes.iter().map(evaluate).collect()
        });
        for (write, [value, address]) in writes.iter().zip(ready) {
            let align = self.buffers[write.buffer].ty.bytes();
            match write.combines {
                Some(op) => self.combine(address, op, value),
                None => store(&mut self.frames.here(), address, value, align),
            }
        }
    }

    /// Combines a value with the one at an address, atomically.
    fn combine(&mut self, address: Value, op: BinaryOp, value: Value) {
        let atomic =
            |op| Op::Atomic(Atomic { op, ordering: Ordering::Relaxed, scope: Scope::Device });
        let mut b = self.frames.here();
        let ty = b.ty(value);
        // Other threads may reach storage on this one's stack, so it must not pass for private.
        let address = as_global(&mut b, address, self.module.address_bits);
        if !matches!(op, BinaryOp::Mul | BinaryOp::Fmul | BinaryOp::Fmin | BinaryOp::Fmax) {
            b.emit(atomic(AtomicOp::Update(op)), ty, &[address, value]);
            return;
        }
        let word = Type::int(ty.bits());
        let retyped = |b: &mut Builder, value, to| match ty.is_float() {
            true => b.cast(CastOp::Bitcast, value, to),
            false => value,
        };
        let [again, after] = [(); 2].map(|()| b.function.add_block());
        let guess = b.function.add_param(again, word);
        let first = b.emit(atomic(AtomicOp::Load), word, &[address]);
        b.jump(again, &[first]);
        b.block = again;
        let old = retyped(&mut b, guess, ty);
        let new = b.binary(op, old, value);
        let new = retyped(&mut b, new, word);
        let seen = b.emit(atomic(AtomicOp::CompareExchange), word, &[address, guess, new]);
        let was_changed = b.compare(Comparison::Ne, seen, guess);
        b.branch(was_changed, Edge::new(again, &[seen]), after);
        self.frames.move_to(after);
    }

    fn serve(&mut self, number: usize, words: &[Term], buffers: &[BufferId]) {
        let mut values: Vec<Value> = words.iter().map(|&word| self.value(word)).collect();
        let first = self.terms.int(0);
        values.extend(buffers.iter().map(|&buffer| self.address(buffer, first)));
        let context = self.argument(self.context, |_, context| context);
        let context = self.frames.local(context);
        let mut b = self.frames.here();
        let [number, count] = [number, values.len()].map(|it| b.int(Type::I32, it as i64));
        let words = words_on_stack(&mut b, &values);
        self.call(runtime::SERVE, Type::VOID, &[context, number, words, count]);
    }

    fn new_block(&mut self) -> Block {
        self.frames.frame().function.add_block()
    }

    fn branch(&mut self, condition: Term, arms: [&Vec<Stmt>; 2]) {
        let condition = self.statement(|this| this.value(condition));
        let blocks = [self.new_block(), self.new_block()];
        let after = self.new_block();
        self.frames.here().branch(condition, blocks[0], blocks[1]);
        for (block, arm) in blocks.into_iter().zip(arms) {
            self.frames.enter(block);
            self.body(arm);
            self.frames.here().jump(after, &[]);
            self.frames.leave();
        }
        self.frames.move_to(after);
    }

    fn serial(&mut self, own: &Loop) {
        let end = self.terms.offset(own.last, 1);
        let runs = self.terms.le(own.first, own.last);
        let [first, end, runs] = [own.first, end, runs].map(|term| self.value(term));
        let head = self.new_block();
        let after = self.new_block();
        let function = &mut self.frames.frame().function;
        let counter = function.add_param(head, Type::I32);
        // The schedule has said what to unroll.
        function[head].unroll = Unroll::Never;
        match function.as_constant(runs) {
            Some(1) => self.frames.here().jump(head, &[first]),
            _ => self.frames.here().branch(runs, Edge::new(head, &[first]), after),
        }
        self.frames.enter(head);
        self.frames.bind(Key::Term(own.counter), counter);
        self.body(&own.body);
        let mut b = self.frames.here();
        let next = b.binary_imm(BinaryOp::Add, counter, 1);
        let again = b.compare(Comparison::Slt, next, end);
        b.branch(again, Edge::new(head, &[next]), after);
        self.frames.leave();
        self.frames.move_to(after);
    }

    /// A function for the body of a loop. Its name is settled when it is finished.
    pub(super) fn finish_function(&mut self, suffix: &str) -> (manylane_ir::FuncId, Vec<Value>) {
        let mut frame = self.frames.leave_function();
        frame.function.name = format!("{}.{suffix}{}", self.name, self.module.functions.len());
        (self.module.functions.push(frame.function), frame.captures)
    }

    fn lanes(&mut self, own: &Loop, lanes: u16) {
        let count = self.terms.offset(own.last, 1);
        let count = self.value(count);
        let function = Function::new("", &[Type::I32], Type::VOID);
        let lane = function.params()[0];
        self.frames.enter_function(function, Role::Lanes);
        self.frames.bind(Key::Term(own.counter), lane);
        self.lane = Some(own.counter);
        self.body(&own.body);
        self.frames.here().ret(None);
        let (callee, captures) = self.finish_function("lanes");
        self.frames
            .here()
            .effect(Op::CallLanes { callee, lanes }, &[&[count], &captures[..]].concat());
    }

    fn parallel(&mut self, own: &Loop) {
        let count = self.terms.extent(own.first, own.last);
        let count = self.value(count);
        let first = self.place(own.first);
        let run = |this: &mut Self| {
            let index = this.frames.frame().function.params()[1];
            let first = this.frames.local(first);
            let counter = this.frames.here().binary(BinaryOp::Add, index, first);
            this.frames.bind(Key::Term(own.counter), counter);
            this.body(&own.body);
            this.succeed();
        };
        let (task, captures) = if self.on_dsp {
            self.task_on_dsp(&own.body, run)
        } else {
            let mut function = Function::new("", &[CLOSURE, Type::I32], Type::I32);
            function.inlining = Inlining::Never;
            self.frames.enter_function(function, Role::Task);
            run(self);
            self.finish_function("task")
        };

        let mut b = self.frames.here();
        let closure = words_on_stack(&mut b, &captures);
        let task = b.emit(Op::FunctionAddress(task), POINTER, &[]);
        let status = self.call(runtime::PARALLEL_FOR, Type::I32, &[task, closure, count]);
        let succeeded = self.frames.here().compare_imm(Comparison::Eq, status, 0);
        self.return_unless(succeeded, status);
    }

    fn ask_gpu(&mut self, request: Request, number: u32, words: &[Term]) {
        let mut values: Vec<Value> = words.iter().map(|&word| self.value(word)).collect();
        if request == Request::Attach {
            let first = self.terms.int(0);
            values.push(self.address(BufferId::from_u32(number), first));
        }
        let message = "the GPU failed".to_owned();
        self.failures.push(Failure { code: code::DEVICE_RUN_FAILED, message });
        let mut b = self.frames.here();
        let [request, number, count, status] =
            [request as usize, number as usize, values.len(), self.failures.len()]
                .map(|it| b.int(Type::I32, it as i64));
        let words = words_on_stack(&mut b, &values);
        let answer = self.call(runtime::GPU, Type::I32, &[request, number, words, count]);
        let served = self.frames.here().compare_imm(Comparison::Eq, answer, 0);
        self.return_unless(served, status);
    }

    fn print(&mut self, format: &str, values: &[Term]) {
        if self.on_dsp {
            self.error =
                Some(ErrorKind::Schedule.error("a stage on the DSP cannot `print` or be traced"));
        }
        let values: Vec<Value> = values.iter().map(|&value| self.value(value)).collect();
        let mut b = self.frames.here();
        let text = constant_data(self.module, &mut b, self.name, format.into());
        let [length, count] = [format.len(), values.len()].map(|it| b.int(Type::I32, it as i64));
        let words = words_on_stack(&mut b, &values);
        self.call(runtime::PRINT, Type::VOID, &[text, length, words, count]);
    }

    pub(super) fn succeed(&mut self) {
        if self.frames.frame().has_streamed {
            self.frames.here().effect(Op::Fence(Ordering::SeqCst, Scope::System), &[]);
        }
        let mut b = self.frames.here();
        let zero = b.int(Type::I32, 0);
        b.ret(Some(zero));
    }

    /// Unless the condition holds, frees what the function has allocated and returns `status`.
    pub(super) fn return_unless(&mut self, holds: Value, status: Value) {
        let failed = self.new_block();
        let after = self.new_block();
        self.frames.frame().function[failed].cold = true;
        self.frames.here().branch(holds, after, failed);
        self.frames.move_to(failed);
        for (buffer, block) in self.frames.frame().heap.clone() {
            self.free(buffer, block);
        }
        self.frames.here().ret(Some(status));
        self.frames.move_to(after);
    }

    /// The functions that allocate and free.
    fn allocator(&self, is_shared: bool) -> [&'static str; 2] {
        /// Those of `standalone/heap.cl`.
        const KEEPING: [&str; 2] = ["manylane_allocate_kept", "manylane_free_kept"];
        match is_shared {
            true => [runtime::ALLOCATE_SHARED, runtime::FREE_SHARED],
            false if !self.on_dsp && self.module.find_function(KEEPING[0]).is_some() => KEEPING,
            false => [runtime::ALLOCATE, runtime::FREE],
        }
    }

    fn free(&mut self, buffer: BufferId, block: Placed) {
        let [_, name] = self.allocator(self.shared.contains(&buffer));
        self.call(name, Type::VOID, &[block.value]);
    }

    fn allocate(&mut self, buffer: BufferId, size: Term) {
        self.sizes.insert(buffer, size);
        let element = i64::from(self.buffers[buffer].ty.bytes());
        let margin = i64::from(self.alignment);
        let in_lanes = self.frames.frame().role == Role::Lanes;
        let in_registers = self.buffers[buffer].in_registers;
        let is_shared = self.shared.contains(&buffer);
        let room = if self.on_dsp { MAX_DSP_STACK } else { MAX_STACK };
        let on_stack = |&bytes: &i64| {
            in_lanes
                || in_registers
                || bytes <= MAX_LANE_STORAGE / 8
                || !is_shared && self.stack + bytes <= room
        };
        let memory = if let Some(bytes) =
            self.terms.as_int(size).map(|size| size * element).filter(on_stack)
        {
            self.stack += if in_registers { 0 } else { bytes };
            let align = if in_lanes || bytes == element { element } else { margin } as u32;
            self.frames.here().add_slot(bytes as u32, align)
        } else {
            let size = self.value(size);
            let size_type = self.module.size_type();
            let mut b = self.frames.here();
            let size = b.resize(size, size_type, true);
            let bytes = b.binary_imm(BinaryOp::Mul, size, element);
            // One margin to align the start, and one since a masked load may read a whole vector.
            let bytes = b.binary_imm(BinaryOp::Add, bytes, 2 * margin);
            let [name, _] = self.allocator(is_shared);
            let block = self.call(name, POINTER, &[bytes]);
            let message = format!("there is no memory for {}", self.buffers[buffer].name);
            self.failures.push(Failure { code: code::OUT_OF_MEMORY, message });
            let mut b = self.frames.here();
            let address = b.cast(CastOp::PtrToInt, block, size_type);
            let status = b.int(Type::I32, self.failures.len() as i64);
            let exists = b.compare_imm(Comparison::Ne, address, 0);
            self.return_unless(exists, status);
            let scope = self.frames.depth();
            self.frames.frame().heap.push((buffer, Placed { value: block, scope }));
            let mut b = self.frames.here();
            let negated = b.binary_imm(BinaryOp::Mul, address, -1);
            let gap = b.binary_imm(BinaryOp::And, negated, margin - 1);
            b.ptr_add(block, gap)
        };
        if !in_lanes && self.terms.as_int(size) != Some(1) {
            self.aligned.push(buffer);
        }
        self.frames.allocated(buffer, self.terms.int(0), memory);
    }
}

/// An array with each value in the low bytes of a word of zeros.
pub(super) fn words_on_stack(b: &mut Builder, values: &[Value]) -> Value {
    let size = (values.len() as u32).max(1) * CAPTURE_BYTES;
    let words = b.add_slot(size, CAPTURE_BYTES);
    let zero = b.int(Type::I64, 0);
    for (at, &value) in values.iter().enumerate() {
        let place = b.ptr_add_imm(words, at as i64 * i64::from(CAPTURE_BYTES));
        b.store(place, zero, CAPTURE_BYTES);
        store(b, place, value, CAPTURE_BYTES);
    }
    words
}
