//! IR for the functions that run on the DSP, and for the host's calls of them. See [`crate::offload`].
//!
//! Each takes its arrays as parameters, which can be declared distinct and aligned. A pointer that
//! is read from memory is neither, and packets cannot be filled without both.

use manylane_ir::{
    BinaryOp, Builder, CastOp, Comparison, FuncId, Function, Inlining, Op, PointerFacts, Type,
    Value,
};
use manylane_target::{Features, Target};

use super::frames::{CAPTURE_BYTES, Key, Role};
use super::statement::words_on_stack;
use super::{CLOSURE, Emitter, POINTER, load_at, runtime, store};
use crate::ErrorKind;
use crate::lower::tree::{Failure, Loop, LoopMode, Stmt, code, outer_buffers, walk};
use crate::offload::{self, MAX_ARRAYS, Stage};
use crate::term::Span;
use crate::term::{BufferId, Linear, Term, Terms};

/// The size of a `remote_arg` on the host: an address and a length.
const BUFFER_BYTES: u32 = 16;

/// An input is passed in whole pieces of this size. That keeps its alignment, and small tables,
/// which vector code loads whole, in one piece.
pub(super) const PIECE_BYTES: i64 = 4096;

/// The buffers that stages on the target's DSP use and do not allocate.
pub(super) fn shared_buffers(terms: &Terms, body: &[Stmt], target: &Target) -> Vec<BufferId> {
    let mut shared = Vec::new();
    let mut on_dsp = Vec::new();
    walk(body, &mut |stmt| {
        if let Stmt::For(Loop { kind: LoopMode::Remote, body, .. }) = stmt
            && !target.is_dsp()
        {
            shared.extend(outer_buffers(terms, body).into_iter().map(|(buffer, _)| buffer));
            walk(body, &mut |stmt| {
                if let Stmt::Allocate(buffer, _) = *stmt {
                    on_dsp.push(buffer);
                }
            });
        }
    });
    // One such stage may lie within another.
    shared.retain(|buffer| !on_dsp.contains(buffer));
    shared
}

impl Emitter<'_> {
    pub(super) fn remote(&mut self, body: &[Stmt]) {
        if self.on_dsp {
            return self.body(body);
        }
        let arrays = outer_buffers(self.terms, body);
        if let Err(cause) = self.check_remote(arrays.len()) {
            self.error.get_or_insert(
                ErrorKind::Schedule.error(format!("cannot run a `hexagon()` stage: {cause}")),
            );
            return;
        }
        let zero = self.terms.int(0);
        let reaches: Vec<_> = arrays.iter().map(|&(array, _)| self.reach(array)).collect();
        let origins: Vec<_> =
            arrays.iter().map(|&(array, _)| self.pointer(array, &Linear::default())).collect();

        let declared = arrays.iter().map(|&(array, _)| (array, self.stages.are_aligned));
        let starts = self.enter_with_arrays(&[POINTER], declared.collect(), Role::Remote);
        for ((&(array, _), start), &[lead, _]) in arrays.iter().zip(starts).zip(&reaches) {
            let size = self.buffers[array].ty.bytes();
            let remainder =
                self.terms.linear(lead).times(size.into()).divide(self.alignment.into()).1;
            // What the host knows of its own copy need not hold for the DSP's.
            self.aligned.retain(|&other| other != array);
            if self.stages.are_aligned && remainder == Linear::default() {
                self.aligned.push(array);
            }
            let lead = self.value(lead);
            let mut b = self.frames.here();
            let lead = b.binary_imm(BinaryOp::Mul, lead, size.into());
            let origin = b.ptr_add(start, lead);
            self.frames.allocated(array, zero, origin);
        }
        let host_stack = std::mem::take(&mut self.stack);
        self.on_dsp = true;
        self.body(body);
        (self.on_dsp, self.stack) = (false, host_stack);
        self.succeed();
        let (function, captures) = self.finish_function("hexagon");

        let mut inputs = vec![self.scalars_for(&captures)];
        let mut outputs = Vec::new();
        for ((&(array, is_written), origin), [lead, count]) in
            arrays.iter().zip(origins).zip(reaches)
        {
            self.frames.remember(Key::Address(array, zero), origin);
            let origin = self.frames.local(origin);
            let size = i64::from(self.buffers[array].ty.bytes());
            let [lead, count] = [(lead, -size), (count, size)].map(|(elements, size)| {
                let elements = self.value(elements);
                let mut b = self.frames.here();
                let elements = b.resize(elements, Type::I64, true);
                b.binary_imm(BinaryOp::Mul, elements, size)
            });
            let buffer = [self.frames.here().ptr_add(origin, lead), count];
            inputs.push(buffer);
            outputs.extend(is_written.then_some(buffer));
        }
        let writes = arrays.iter().map(|&(_, is_written)| is_written).collect();
        let parameters = arrays.iter().filter_map(|it| self.buffers[it.0].parameter).collect();
        self.stages.all.push(Stage { function, writes, parameters });
        self.invoke(&inputs, &outputs);
    }

    /// Starts a function whose last parameters are arrays, aligned or not, and yields those.
    fn enter_with_arrays(
        &mut self,
        leading: &[Type],
        arrays: Vec<(BufferId, bool)>,
        role: Role,
    ) -> Vec<Value> {
        let mut function = Function::new("", leading, Type::I32);
        function.inlining = Inlining::Never;
        let add = |(buffer, is_aligned): (BufferId, bool)| {
            let array = function.add_param(Function::ENTRY, POINTER);
            let align_log2 = if is_aligned { self.alignment.ilog2() as u8 } else { 0 };
            function.pointer_facts[array] = PointerFacts {
                align_log2,
                distinct: true,
                near: self.buffers[buffer].is_near,
                size: None,
            };
            array
        };
        let arrays = arrays.into_iter().map(add).collect();
        self.frames.enter_function(function, role);
        arrays
    }

    /// A function that `emit` fills, and whose last parameters are the arrays that `body` uses.
    /// Yields it, what it captures, and those arrays.
    fn outline(
        &mut self,
        body: &[Stmt],
        leading: &[Type],
        role: Role,
        emit: impl FnOnce(&mut Self),
    ) -> (FuncId, Vec<Value>, Vec<Value>) {
        let arrays = outer_buffers(self.terms, body);
        let zero = self.terms.int(0);
        let origins: Vec<_> =
            arrays.iter().map(|it| self.pointer(it.0, &Linear::default())).collect();
        let aligned =
            arrays.iter().map(|&(array, _)| (array, self.aligned.contains(&array))).collect();
        for (&(array, _), param) in
            arrays.iter().zip(self.enter_with_arrays(leading, aligned, role))
        {
            self.frames.allocated(array, zero, param);
        }
        emit(self);
        let (function, captures) = self.finish_function("hexagon");
        let restore = |(&(array, _), origin)| {
            self.frames.remember(Key::Address(array, zero), origin);
            let origin = self.frames.local(origin);
            // Storage may be on the stack, and the DSP has one address space.
            let size_type = self.module.size_type();
            let mut b = self.frames.here();
            if b.ty(origin) == POINTER {
                return origin;
            }
            let address = b.cast(CastOp::PtrToInt, origin, size_type);
            b.cast(CastOp::IntToPtr, address, POINTER)
        };
        (function, captures, arrays.iter().zip(origins).map(restore).collect())
    }

    /// The rest of a pipeline that is compiled for the DSP alone.
    pub(super) fn whole_on_dsp(&mut self, body: &[Stmt]) {
        let (function, captures, arrays) = self.outline(body, &[CLOSURE], Role::Remote, |this| {
            this.body(body);
            this.succeed();
        });
        let mut b = self.frames.here();
        let args = [vec![words_on_stack(&mut b, &captures)], arrays].concat();
        let status = b.emit(Op::Call(function), Type::I32, &args);
        b.ret(Some(status));
    }

    /// The task of a parallel loop, and the values for its closure.
    pub(super) fn task_on_dsp(
        &mut self,
        body: &[Stmt],
        emit: impl FnOnce(&mut Self),
    ) -> (FuncId, Vec<Value>) {
        let leading = [CLOSURE, Type::I32];
        let (inner, captures, arrays) = self.outline(body, &leading, Role::Task, emit);
        let name = format!("{}.task{}", self.name, self.module.functions.len());
        let mut task = Function::new(name, &leading, Type::I32);
        let mut args = task.params().to_vec();
        let mut b = Builder::new(&mut task, Function::ENTRY);
        for word in captures.len()..captures.len() + arrays.len() {
            args.push(load_at(
                &mut b,
                POINTER,
                args[0],
                word as i64 * i64::from(CAPTURE_BYTES),
                32,
            ));
        }
        let status = b.emit(Op::Call(inner), Type::I32, &args);
        b.ret(Some(status));
        (self.module.functions.push(task), [captures, arrays].concat())
    }

    fn check_remote(&mut self, arrays: usize) -> Result<(), String> {
        let target = self.target;
        if !target.has(Features::HVX) {
            Err(format!("the target `{target}` has no DSP; add `-hvx` to it"))
        } else if self.frames.frame().role != Role::Entry {
            Err("it is inside a parallel or vector loop of the host".to_owned())
        } else if arrays > MAX_ARRAYS {
            Err(format!("it uses more than {MAX_ARRAYS} buffers"))
        } else {
            Ok(())
        }
    }

    /// The stretch of a buffer that the DSP gets: how many of its elements lie before the one at
    /// offset 0, and how many it spans.
    fn reach(&mut self, buffer: BufferId) -> [Term; 2] {
        let terms = &mut *self.terms;
        let data = &self.buffers[buffer];
        let zero = terms.int(0);
        let one = terms.int(1);
        if data.parameter.is_none() {
            return [zero, self.sizes[&buffer]];
        }
        // The offsets of the lowest and the highest element, of all and of those that are used.
        let mut all = [zero; 2];
        let mut used = [zero; 2];
        let mut is_filled = terms.boolean(true);
        for (at, &[min, extent, stride]) in data.shape.iter().enumerate() {
            let last = terms.offset(extent, -1);
            let needed = data.needed.get(at).map_or([zero, last], |&Span { first, last: end }| {
                [first, end].map(|coordinate| {
                    let index = terms.sub(coordinate, min);
                    let index = terms.min(index, last);
                    terms.max(index, zero)
                })
            });
            for ([low, high], indices) in [(&mut all, [zero, last]), (&mut used, needed)] {
                let [a, b] = indices.map(|index| terms.mul(index, stride));
                let least = terms.min(a, b);
                let most = terms.max(a, b);
                (*low, *high) = (terms.add(*low, least), terms.add(*high, most));
            }
            let has_elements = terms.le(one, extent);
            is_filled = terms.and(is_filled, has_elements);
        }
        let piece = PIECE_BYTES / i64::from(data.ty.bytes());
        let [start, end] = [(used[0], 0), (used[1], piece)].map(|(offset, beyond)| {
            let above = terms.sub(offset, all[0]);
            let pieces = terms.div_by(above, piece);
            terms.sum(&terms.linear(all[0]).plus(piece, &terms.linear(pieces)).offset(beyond))
        });
        let limit = terms.offset(all[1], 1);
        let end = terms.min(end, limit);
        let lead = terms.times(start, -1);
        let count = terms.sub(end, start);
        [lead, count].map(|elements| terms.select(is_filled, elements, zero))
    }

    /// The first buffer of a call.
    fn scalars_for(&mut self, captures: &[Value]) -> [Value; 2] {
        let mut b = self.frames.here();
        let size = (1 + captures.len() as u32) * CAPTURE_BYTES;
        let start = b.add_slot(size, CAPTURE_BYTES);
        let number = b.int(Type::I32, self.stages.all.len() as i64);
        for (&value, at) in [number].iter().chain(captures).zip(0..) {
            let place = b.ptr_add_imm(start, at * i64::from(CAPTURE_BYTES));
            store(&mut b, place, value, CAPTURE_BYTES);
        }
        [start, b.int(Type::I64, size.into())]
    }

    /// Makes the call, and returns from the pipeline if it or the stage fails.
    fn invoke(&mut self, inputs: &[[Value; 2]], outputs: &[[Value; 2]]) {
        let mut b = self.frames.here();
        let status = b.add_slot(4, 8);
        let list = b.add_slot((inputs.len() + 1 + outputs.len()) as u32 * BUFFER_BYTES, 8);
        let status_buffer = [[status, b.int(Type::I64, 4)]];
        for (&word, at) in [inputs, &status_buffer, outputs].concat().as_flattened().iter().zip(0..)
        {
            let place = b.ptr_add_imm(list, 8 * at);
            b.store(place, word, 8);
        }
        let scalars = b.int(Type::I32, offload::scalars(inputs.len(), 1 + outputs.len()).into());
        let error = self.call(runtime::OFFLOAD, Type::I32, &[scalars, list]);

        let message = "the call to the DSP failed".to_owned();
        self.failures.push(Failure { code: code::DEVICE_RUN_FAILED, message });
        let mut b = self.frames.here();
        let arrived = b.compare_imm(Comparison::Eq, error, 0);
        let lost = b.int(Type::I32, self.failures.len() as i64);
        self.return_unless(arrived, lost);
        let mut b = self.frames.here();
        let status = b.load(Type::I32, status, 4);
        let succeeded = b.compare_imm(Comparison::Eq, status, 0);
        self.return_unless(succeeded, status);
    }
}
