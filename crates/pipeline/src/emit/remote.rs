//! IR for a stage that runs on the DSP, and for the host's call of it. See [`crate::offload`].

use std::collections::{BTreeMap, BTreeSet};

use manylane_ir::{BinaryOp, Comparison, Function, Inlining, SlotData, Type, Value};
use manylane_target::Features;

use super::frames::{CAPTURE_BYTES, Key, Role};
use super::{Emitter, POINTER, runtime, store};
use crate::Error;
use crate::lower::tree::{Failure, Stmt, code, walk};
use crate::offload::{self, MAX_ARRAYS, Stage};
use crate::term::{BufferId, Kind, Linear, Term};

/// The size of a `remote_arg` on the host: an address and a length.
const BUFFER_BYTES: u32 = 16;

impl Emitter<'_> {
    pub(super) fn remote(&mut self, body: &[Stmt]) {
        if self.on_dsp {
            return self.body(body);
        }
        let arrays = self.arrays_used_by(body);
        if let Err(cause) = self.check_remote(arrays.len()) {
            self.error
                .get_or_insert(Error::new(format!("cannot run a `hexagon()` stage: {cause}")));
            return;
        }
        let zero = self.terms.int(0);
        let reaches: Vec<_> = arrays.keys().map(|&array| self.reach(array)).collect();
        let origins: Vec<_> =
            arrays.keys().map(|&array| self.pointer(array, &Linear::default())).collect();

        let mut function = Function::new("", &vec![POINTER; 1 + arrays.len()], Type::I32);
        function.inlining = Inlining::Never;
        let starts = function.params()[1..].to_vec();
        self.frames.enter_function(function, Role::Task);
        for ((&array, start), &[lead, _]) in arrays.keys().zip(starts).zip(&reaches) {
            let (lead, size) = (self.value(lead), self.buffers[array].ty.bytes());
            let mut b = self.frames.here();
            let lead = b.binary_imm(BinaryOp::Mul, lead, size.into());
            let origin = b.ptr_add(start, lead);
            self.frames.allocated(array, zero, origin);
        }
        self.on_dsp = true;
        self.body(body);
        self.on_dsp = false;
        self.succeed();
        let (function, captures) = self.finish_function("hexagon");

        let (mut inputs, mut outputs) = (vec![self.scalars_for(&captures)], Vec::new());
        for (((&array, &is_written), origin), [lead, count]) in
            arrays.iter().zip(origins).zip(reaches)
        {
            self.frames.remember(Key::Address(array, zero), origin);
            let (origin, size) =
                (self.frames.local(origin), i64::from(self.buffers[array].ty.bytes()));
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
        self.stages.push(Stage { function, writes: arrays.into_values().collect() });
        self.invoke(&inputs, &outputs);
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

    /// The buffers that statements use and do not allocate, and whether they write each.
    fn arrays_used_by(&self, body: &[Stmt]) -> BTreeMap<BufferId, bool> {
        let (mut arrays, mut own, mut roots) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        walk(body, &mut |stmt| {
            roots.extend(stmt.terms());
            match *stmt {
                Stmt::Store(ref writes) => arrays.extend(writes.iter().map(|it| (it.buffer, true))),
                Stmt::Prefetch(buffer, _) => _ = arrays.entry(buffer).or_insert(false),
                Stmt::Allocate(buffer, _) => _ = own.insert(buffer),
                _ => {}
            }
        });
        for access in self.terms.accesses(roots) {
            if let Kind::Load(buffer) = self.terms[access].kind {
                arrays.entry(buffer).or_insert(false);
            }
        }
        arrays.retain(|buffer, _| !own.contains(buffer));
        arrays
    }

    /// How many elements of a buffer lie before the one at offset 0, and how many it spans.
    fn reach(&mut self, buffer: BufferId) -> [Term; 2] {
        let (zero, one) = (self.terms.int(0), self.terms.int(1));
        if self.buffers[buffer].parameter.is_none() {
            return [zero, self.sizes[&buffer]];
        }
        let (terms, mut lead, mut count) = (&mut *self.terms, zero, one);
        let mut is_filled = terms.boolean(true);
        for &[_, extent, stride] in &self.buffers[buffer].shape {
            let steps = terms.offset(extent, -1);
            let forward = terms.mul(steps, stride);
            let backward = terms.times(forward, -1);
            let (before, span) = (terms.max(backward, zero), terms.max(forward, backward));
            (lead, count) = (terms.add(lead, before), terms.add(count, span));
            let has_elements = terms.le(one, extent);
            is_filled = terms.and(is_filled, has_elements);
        }
        [lead, count].map(|elements| terms.select(is_filled, elements, zero))
    }

    /// The first buffer of a call.
    fn scalars_for(&mut self, captures: &[Value]) -> [Value; 2] {
        let mut b = self.frames.here();
        let size = (1 + captures.len() as u32) * CAPTURE_BYTES;
        let slot = b.function.slots.push(SlotData { size, align: CAPTURE_BYTES });
        let (start, number) = (b.slot_address(slot), b.int(Type::I32, self.stages.len() as i64));
        for (&value, at) in [number].iter().chain(captures).zip(0..) {
            let place = b.ptr_add_imm(start, at * i64::from(CAPTURE_BYTES));
            store(&mut b, place, value, CAPTURE_BYTES);
        }
        [start, b.int(Type::I64, size.into())]
    }

    /// Makes the call, and returns from the pipeline if it or the stage fails.
    fn invoke(&mut self, inputs: &[[Value; 2]], outputs: &[[Value; 2]]) {
        let mut b = self.frames.here();
        let mut slot = |size| {
            let slot = b.function.slots.push(SlotData { size, align: 8 });
            b.slot_address(slot)
        };
        let (status, list) =
            (slot(4), slot((inputs.len() + 1 + outputs.len()) as u32 * BUFFER_BYTES));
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
        let (arrived, lost) =
            (b.compare_imm(Comparison::Eq, error, 0), b.int(Type::I32, self.failures.len() as i64));
        self.return_unless(arrived, lost);
        let mut b = self.frames.here();
        let status = b.load(Type::I32, status, 4);
        let succeeded = b.compare_imm(Comparison::Eq, status, 0);
        self.return_unless(succeeded, status);
    }
}
