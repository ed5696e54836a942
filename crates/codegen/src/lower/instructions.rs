//! Spreads each instruction over the parts of its operands.

use manylane_ir::{BinaryOp, CastOp, Comparison, Inst, Op, Scope, Slot, Type, UnaryOp, Value};
use manylane_target::Arch;
use smallvec::smallvec;

use super::function::Lowering;
use super::memory::Spilled;
use super::repr::Repr;
use super::signature;
use crate::Error;
use crate::llvm::{Ty, Val};
use crate::registers::{Parts, Reg};

impl<'a> Lowering<'a, '_> {
    pub fn instruction(&mut self, value: Value) -> Result<Parts<'a>, Error> {
        let e = self.e;
        let function = self.function;
        let Inst { op, ty, args, .. } = &function[value];
        if let Some(what) = e.isa.lacks(function, value) {
            return Err(self.refusal(what.to_owned()));
        }
        let repr = self.own_repr(value);
        let selector = self.selector.as_deref();
        if let Some(parts) = selector.and_then(|it| it.instruction(self, value, repr)) {
            return Ok(parts);
        }
        let improved = |access| selector.map_or(access, |it| it.improve(args[0], access));
        let one = |val| smallvec![Reg::new(val, *ty)];
        Ok(match *op {
            _ if self.is_deferred(value) => Parts::new(),
            Op::Unary(op) => self.each([args[0]], repr, |[x]| e.unary(op, x)),
            Op::Binary(op) => self.each([args[0], args[1]], repr, |[x, y]| e.binary(op, x, y)),
            Op::Fma => self.each([args[0], args[1], args[2]], repr, |[x, y, z]| e.fma(x, y, z)),
            Op::PackedSum(op) => self.each([args[0], args[1], args[2]], repr, |[x, y, sum]| {
                e.packed_sum(op, [x, y], sum)
            }),
            Op::Compare(comparison) => self.compare(comparison, [args[0], args[1]], repr),
            Op::Select => self.select(args[0], [args[1], args[2]], repr),
            Op::Cast(op) => self.cast(op, args[0], repr),

            Op::Splat => self.splat(args[0], repr),
            Op::Concat => e.regroup(&self.sequence(args, repr), repr.part_lanes),
            Op::Extract => smallvec![self.natural(value, self.extract(args[0], args[1]))],
            Op::Insert => self.insert(args[0], args[1], args[2], repr),
            Op::Shuffle(ref picks) => {
                let sources = self.sequence(args, repr);
                let parts = picks.chunks(repr.part_lanes.into());
                parts.map(|picks| e.pick(&sources, picks.iter().map(|&pick| pick.into()))).collect()
            }
            Op::Permute => self.permute(args[0], args[1], repr),
            Op::Reduce(op) => smallvec![self.reduce(op, args[0])],
            Op::MaskBits => smallvec![self.mask_bits(&self.parts(args[0]), *ty)],

            Op::SlotAddress(slot) => smallvec![self.slot(slot)],
            Op::GlobalAddress(global) => one(e.held(self.symbols.globals[global], *ty)),
            Op::FunctionAddress(callee) => one(self.symbols.functions[callee]),
            Op::PtrAdd => {
                let offsets = self.in_parts_of(args[1], repr.part_lanes);
                let pointers = self.get(args[0], repr).into_iter().zip(offsets.into_iter().cycle());
                pointers.map(|(pointer, offset)| e.ptr_add(pointer, offset)).collect()
            }
            Op::Load(access) => self.load(self.scalar(args[0]), repr, improved(access)),
            Op::Store(access) => {
                self.store(self.scalar(args[0]), &self.parts(args[1]), improved(access))
            }
            Op::MaskedLoad(access) => {
                self.masked_load(self.scalar(args[0]), args[1], repr, improved(access))
            }
            Op::MaskedStore(access) => {
                self.masked_store(self.scalar(args[0]), args[1], args[2], improved(access))
            }
            Op::Gather(access) => self.gather(args[0], args[1], repr, access),
            Op::Scatter(access) => self.scatter(args[0], args[1], args[2], access),
            Op::Copy(access) => self.bulk("memmove", args, access),
            Op::Fill(access) => self.bulk("memset", args, access),
            Op::Prefetch => self.prefetch(self.scalar(args[0])),
            Op::Atomic(atomic) => self.atomic(atomic, args, *ty),
            Op::Fence(ordering, scope) => {
                e.llvm.fence(e.isa.atomicity(ordering, scope));
                Parts::new()
            }
            Op::Clock(scope) => {
                // The cores of an x86 count cycles in step, and for AArch64 LLVM reads the system's
                // timer. Each of a GPU's processors has a counter of its own.
                let counts_cycles = match e.target.arch {
                    Arch::X86 | Arch::Arm => true,
                    _ => scope <= Scope::WorkGroup,
                };
                let name = if counts_cycles { "readcyclecounter" } else { "readsteadycounter" };
                self.received(value, e.intrinsic(name, *ty, &[]).val)
            }

            Op::Call(callee) => {
                let callee = self.symbols.functions[callee];
                self.call(value, callee.value_type(), callee, args)
            }
            Op::CallIndirect => {
                let signature = signature(e, args[1..].iter().map(|&arg| self.ty(arg)), *ty);
                self.call(value, signature, self.scalar(args[0]).val, &args[1..])
            }
            _ => {
                let args: Parts = args.iter().map(|&arg| e.join(&self.parts(arg))).collect();
                let result = e.isa.work_item_op(e, op, *ty, &args);
                self.received(value, result.ok_or_else(|| self.unsupported(op))?.val)
            }
        })
    }

    /// Applies a function to the matching parts of operands that have one representation.
    fn each<const N: usize>(
        &self,
        operands: [Value; N],
        repr: Repr,
        mut apply: impl FnMut([Reg<'a>; N]) -> Reg<'a>,
    ) -> Parts<'a> {
        let operands = operands.map(|operand| self.get(operand, repr));
        (0..operands[0].len())
            .map(|part| apply(operands.each_ref().map(|parts| parts[part])))
            .collect()
    }

    /// The parts of several values one after another, held like `repr`.
    fn sequence(&self, values: &[Value], repr: Repr) -> Parts<'a> {
        let like = |value| Repr { held: self.ty(value).with_element(repr.held), ..repr };
        values.iter().flat_map(|&value| self.get(value, like(value))).collect()
    }

    fn compare(&self, comparison: Comparison, operands: [Value; 2], repr: Repr) -> Parts<'a> {
        let ty = self.ty(operands[0]);
        let from = if ty.is_bool() { repr } else { Repr { held: ty, ..repr } };
        self.each(operands, from, |[x, y]| {
            self.e.resize(self.e.compare(comparison, x, y), repr.held, true)
        })
    }

    fn select(&self, condition: Value, arms: [Value; 2], repr: Repr) -> Parts<'a> {
        let conditions = match self.uniform_scalar(condition) {
            Some(scalar) if scalar == condition => self.parts(scalar),
            _ => self.conditions(condition, repr),
        };
        let mut conditions = conditions.into_iter().cycle();
        self.each(arms, repr, |[x, y]| self.e.select(conditions.next().expect("it cycles"), x, y))
    }

    fn cast(&self, op: CastOp, source: Value, repr: Repr) -> Parts<'a> {
        let e = self.e;
        let from = self.ty(source);
        let to = repr.held;
        if from.is_bool() && from.is_vector() {
            let masks = Repr { held: Repr::mask(e, to.lanes, to.bits()).held, ..repr };
            return self.each([source], masks, |[mask]| match op {
                CastOp::Zext if !mask.ty.is_bool() => {
                    e.binary_imm(BinaryOp::And, e.resize(mask, to, true), 1)
                }
                _ => e.resize(mask, to, op == CastOp::Sext),
            });
        }
        if op == CastOp::Bitcast {
            let is_scalars = |repr: Repr| repr.part_lanes == 1 && repr.held.is_vector();
            let sides = [self.repr(source), repr].map(is_scalars);
            if sides != [false; 2] && (sides != [true; 2] || from.lanes != to.lanes) {
                let Spilled { start, access, .. } = self.spill(&self.parts(source));
                return self.load(start, repr, access);
            }
            let part_lanes = (u32::from(repr.part_lanes) * to.bits() / from.bits()).max(1) as u16;
            let parts = self.in_parts_of(source, part_lanes).into_iter();
            let cast = |part: Reg<'a>| to.with_lanes((e.bytes(part.ty) * 8 / to.bits()) as u16);
            let parts: Parts = parts.map(|part| e.bitcast(part, cast(part))).collect();
            return e.regroup(&parts, repr.part_lanes);
        }
        // Multi-word arithmetic keeps cutting sums down to a word. LLVM would pack and unpack them.
        if op == CastOp::Zext
            && to.is_vector()
            && let Inst { op: Op::Cast(CastOp::Trunc), ref args, .. } = self.function[source]
            && self.ty(args[0]) == to
        {
            let low = from.wrap(u64::MAX) as i64;
            return self.each([args[0]], repr, |[x]| e.binary_imm(BinaryOp::And, x, low));
        }
        e.convert(op, &self.parts(source), to, repr.part_lanes)
    }

    /// An index that is in range, whatever the program gave.
    fn index_within(&self, index: Value, vector: Value) -> Reg<'a> {
        let last = i64::from(self.ty(vector).lanes) - 1;
        self.e.binary_imm(BinaryOp::Umin, self.scalar(index), last)
    }

    fn constant_index(&self, index: Value, vector: Value) -> Option<u16> {
        let last = u64::from(self.ty(vector).lanes) - 1;
        self.function.as_constant(index).map(|index| index.min(last) as u16)
    }

    fn extract(&self, vector: Value, index: Value) -> Reg<'a> {
        let parts = self.parts(vector);
        if let Some(lane) = self.constant_index(index, vector) {
            return self.e.pick(&parts, std::iter::once(lane.into()));
        }
        let spilled = self.spill(&self.get(vector, self.storable_repr(vector)));
        self.spilled_lane(spilled, self.index_within(index, vector))
    }

    fn insert(&self, vector: Value, index: Value, scalar: Value, repr: Repr) -> Parts<'a> {
        if let Some(lane) = self.constant_index(index, vector) {
            let mut parts = self.get(vector, repr);
            let part = &mut parts[usize::from(lane / repr.part_lanes)];
            *part =
                self.e.insert(*part, (lane % repr.part_lanes).into(), self.lane_of(scalar, repr));
            return parts;
        }
        let stored = self.storable_repr(vector);
        let Spilled { start, ty, access } = self.spill(&self.get(vector, stored));
        let place = self.lane_address(start, ty, self.index_within(index, vector));
        self.store(
            place,
            &[self.lane_of(scalar, stored)],
            access.at_offset(self.e.bytes(ty.element())),
        );
        self.in_repr(&self.load(start, stored, access), repr)
    }

    /// A representation for a vector in which booleans are integers.
    fn storable_repr(&self, vector: Value) -> Repr {
        match self.repr(vector).held {
            held if held.is_bool() => Repr::standard(self.e, held.with_element(Type::I32)),
            held => Repr::standard(self.e, held),
        }
    }

    fn permute(&self, vector: Value, indices: Value, repr: Repr) -> Parts<'a> {
        let e = self.e;
        let stored = self.storable_repr(vector);
        let table = self.get(vector, stored);
        let index_parts = || self.in_parts_of(indices, stored.part_lanes);
        let full = (e.target.vector_bytes() / e.bytes(table[0].ty.element())) as u16;
        let lanes = match table[..] {
            // Repeating a short table to fill a register changes no index's meaning.
            [short] if short.lanes() < full => {
                let repeated = || smallvec![e.fit(index_parts()[0], full)];
                let found = e.isa.permute(e, &[e.fit(short, full)], &repeated);
                found.map(|found| smallvec![e.fit(found[0], short.lanes())])
            }
            _ if table[0].lanes() == full => e.isa.permute(e, &table, &index_parts),
            _ => None,
        };
        self.in_repr(
            &lanes.unwrap_or_else(|| self.permute_in_memory(&table, &self.parts(indices))),
            repr,
        )
    }

    pub fn reduce(&self, op: BinaryOp, vector: Value) -> Reg<'a> {
        let e = self.e;
        let parts = self.parts(vector);
        let by_size = parts.chunk_by(|a, b| a.ty == b.ty).map(|alike| {
            let combined = alike.iter().copied().reduce(|a, b| e.binary(op, a, b));
            let combined = combined.expect("a chunk is not empty");
            if self.ty(vector).is_bool() {
                self.reduce_mask(op, combined)
            } else {
                e.reduce(op, combined)
            }
        });
        by_size.reduce(|a, b| e.binary(op, a, b)).expect("a value has lanes")
    }

    fn reduce_mask(&self, op: BinaryOp, mask: Reg<'a>) -> Reg<'a> {
        let e = self.e;
        if let Some(lane) = e.isa.reduce(e, op, mask) {
            return e.truth(lane);
        }
        if mask.lanes() > 64 || mask.lanes() == 1 {
            return e.truth(e.reduce(op, mask));
        }
        let bits = e.mask_bits(mask, if mask.lanes() > 32 { Type::I64 } else { Type::I32 });
        match op {
            BinaryOp::And => {
                e.compare_imm(Comparison::Eq, bits, (u64::MAX >> (64 - mask.lanes())) as i64)
            }
            BinaryOp::Or => e.compare_imm(Comparison::Ne, bits, 0),
            _ => {
                let parity = e.binary_imm(BinaryOp::And, e.unary(UnaryOp::Popcount, bits), 1);
                e.compare_imm(Comparison::Ne, parity, 0)
            }
        }
    }

    pub fn mask_bits(&self, masks: &[Reg<'a>], ty: Type) -> Reg<'a> {
        let e = self.e;
        let from_the_top = masks.iter().rev().map(|&mask| (e.mask_bits(mask, ty), mask.lanes()));
        let joined = from_the_top.reduce(|(high, _), (low, lanes)| {
            (e.binary(BinaryOp::Or, e.binary_imm(BinaryOp::Shl, high, lanes.into()), low), 0)
        });
        joined.expect("a value has lanes").0
    }

    fn slot(&mut self, slot: Slot) -> Reg<'a> {
        let data = self.function.slots[slot];
        *self.slots[slot].get_or_insert_with(|| self.e.stack_slot(data.size.max(1), data.align))
    }

    fn call(&self, value: Value, signature: Ty<'a>, callee: Val<'a>, args: &[Value]) -> Parts<'a> {
        let args: Vec<_> = args.iter().map(|&arg| self.passed(arg)).collect();
        self.received(value, self.e.llvm.call(signature, callee, &args))
    }
}
