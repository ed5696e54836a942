//! How a gang's addresses lie in memory: what loads and stores have in common.

use manylane_ir::{Access, BinaryOp, CastOp, Comparison, Op, SlotData, Type, UnaryOp, Value};

use super::Widener;
use super::dense::Dense;
use super::forms::{On, Values};
use crate::analysis::Step;

/// The largest access that scalar code makes: a `long16`.
const SPARE: SlotData = SlotData { size: 128, align: 128 };

/// With more lanes, too many may be off.
const MOST_REPEATING_LANES: u16 = 16;

/// A memory reference: the load or store that one row of a gang makes.
#[derive(Clone, Copy)]
pub struct MemRef {
    /// The address, in the scalar code.
    pub pointer: Value,
    pub row: u16,
    /// What one work-item moves.
    pub ty: Type,
    pub access: Access,
    /// A start and a vector of offsets that take the place of `pointer`, for scattered accesses.
    pub redirected: Option<(Value, Value)>,
}

impl MemRef {
    pub fn new(pointer: Value, ty: Type, access: Access) -> MemRef {
        MemRef { pointer, row: 0, ty, access, redirected: None }
    }
}

/// How the addresses of neighbouring lanes relate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spacing {
    /// Consecutive scalars.
    Contiguous,
    /// So few elements apart that several lanes share a block of a register.
    Dense(Dense),
    /// Any other constant or affine stride.
    Strided,
    Scattered,
}

impl Widener<'_> {
    pub fn element_bytes(&self, ty: Type) -> i64 {
        ty.element().bytes(self.target.address_bits()).into()
    }

    /// The elements in the part of a register within which shuffles are cheap.
    pub fn block_lanes(&self, ty: Type) -> u16 {
        self.gang.lanes.min((i64::from(self.tuning.shuffle_bytes) / self.element_bytes(ty)) as u16)
    }

    pub fn spacing(&self, mem: MemRef) -> Spacing {
        self.spacing_by(mem, self.shapes.shape(mem.pointer).lanes)
    }

    fn spacing_by(&self, mem: MemRef, step: Step) -> Spacing {
        let bytes = self.element_bytes(mem.ty);
        let components = i64::from(mem.ty.lanes);
        match step {
            Step::By(step) if step == bytes && components == 1 => Spacing::Contiguous,
            Step::By(step)
                if let Ok(stride) = u16::try_from((step / bytes).unsigned_abs())
                    && step % bytes == 0
                    && self.is_dense(mem.ty, stride) =>
            {
                Spacing::Dense(Dense { stride, descends: step < 0 })
            }
            Step::Varying if self.parts_vary(mem.pointer) => Spacing::Scattered,
            _ => Spacing::Strided,
        }
    }

    /// Whether an address needs vectors to be computed.
    fn parts_vary(&self, value: Value) -> bool {
        let inst = &self.scalar[value];
        self.shapes.shape(value).lanes == Step::Varying
            && (inst.op != Op::PtrAdd || inst.args.iter().any(|&arg| self.parts_vary(arg)))
    }

    /// The access of all rows as one, where it is the rows and not the lanes that are consecutive.
    pub fn across_rows(&self, mem: MemRef) -> Option<MemRef> {
        let consecutive = Step::By(self.element_bytes(mem.ty));
        let shape = self.shapes.shape(mem.pointer);
        let fits = self.mask.is_none() && !mem.ty.is_vector() && shape.rows == consecutive;
        let is_packed =
            |it| matches!(it, Spacing::Contiguous | Spacing::Dense(Dense { stride: 1, .. }));
        let helps = !shape.lanes.is_uniform() && !is_packed(self.spacing(mem));
        (fits && helps).then(|| MemRef { ty: mem.ty.with_lanes(self.gang.rows), ..mem })
    }

    /// The address of a lane's component.
    pub fn address(&mut self, mem: MemRef, lane: u16, component: i64) -> Value {
        let pointer = match mem.redirected {
            Some((start, offsets)) => {
                let offset = self.b.extract(offsets, lane);
                self.b.ptr_add(start, offset)
            }
            None => self.lane(mem.pointer, mem.row, lane),
        };
        self.b.ptr_add_imm(pointer, component * self.element_bytes(mem.ty))
    }

    /// Splits an address into a uniform base and the one vector of offsets that is added to it.
    pub fn base_and_offset(&mut self, mem: MemRef) -> Option<(Value, Value)> {
        let is_uniform = |value| self.shapes.shape(value).lanes.is_uniform();
        let mut start = mem.pointer;
        let mut offsets = Vec::new();
        while !is_uniform(start) && self.scalar[start].op == Op::PtrAdd {
            offsets.push(self.scalar[start].args[1]);
            start = self.scalar[start].args[0];
        }
        let (uniform, moving): (Vec<_>, Vec<_>) = offsets.iter().partition(|&&v| is_uniform(v));
        let (true, &[moving]) = (is_uniform(start), moving.as_slice()) else { return None };
        let mut base = self.lane(start, mem.row, 0);
        for &offset in uniform.iter().rev() {
            let offset = self.lane(offset, mem.row, 0);
            base = self.b.ptr_add(base, offset);
        }
        Some((base, self.vector(moving, mem.row)))
    }

    /// The addresses of one component in all lanes.
    pub fn addresses(&mut self, mem: MemRef, component: i64) -> Value {
        let bytes = component * self.element_bytes(mem.ty);
        match self.base_and_offset(mem) {
            Some((base, offsets)) => {
                let base = self.b.ptr_add_imm(base, bytes);
                self.b.ptr_add(base, offsets)
            }
            None => {
                let pointers = self.vector(mem.pointer, mem.row);
                self.b.ptr_add_imm(pointers, bytes)
            }
        }
    }

    /// The spacing and step of scattered addresses that probably follow one another without a gap.
    pub fn likely_spacing(&self, mem: MemRef) -> Option<(Spacing, i64)> {
        let size = self.element_bytes(mem.ty) * i64::from(mem.ty.lanes);
        let step = self.likely.shape(mem.pointer).lanes;
        let spacing = self.spacing_by(mem, step);
        let pays = matches!(spacing, Spacing::Contiguous | Spacing::Dense(_));
        (step == Step::By(size) && pays).then_some((spacing, size))
    }

    /// Tests whether the addresses of all lanes, on or off, are `step` bytes apart.
    pub fn has_step(&mut self, mem: MemRef, step: i64) -> Value {
        let numbers = match self.base_and_offset(mem) {
            Some((_, offsets)) => offsets,
            None => {
                let pointers = self.vector(mem.pointer, mem.row);
                let ty = self.step_type(self.b.ty(pointers)).with_lanes(self.gang.lanes);
                self.b.cast(CastOp::PtrToInt, pointers, ty)
            }
        };
        let first = self.b.extract(numbers, 0);
        let ramp = self.ramp(self.b.ty(numbers), step);
        // Saturating, because a 32-bit offset that wraps is not next to its neighbour.
        let last = self.b.binary_imm(BinaryOp::SaddSat, first, step * i64::from(self.gang.lanes));
        let start = self.b.binary_imm(BinaryOp::Sub, last, step * i64::from(self.gang.lanes));
        let expected = self.advance(start, ramp);
        let equal = self.b.compare(Comparison::Eq, numbers, expected);
        self.b.emit(Op::Reduce(BinaryOp::And), Type::BOOL, &[equal])
    }

    /// The access of a whole row of consecutive scalars, as aligned as it is known to be.
    pub fn row_access(&self, mem: MemRef) -> Access {
        let known = 1 << self.shapes.shape(mem.pointer).low.zeros().min(7);
        let bytes = self.element_bytes(mem.ty) as u32 * u32::from(self.gang.lanes);
        let align = mem.access.align.max(bytes.min(known));
        let streaming = mem.access.streaming && align >= self.target.vector_bytes();
        Access { align, streaming, ..mem.access }
    }

    /// The access of a piece that may start at any of the accessed elements.
    pub fn piece_access(&self, mem: MemRef) -> Access {
        Access::aligned(mem.access.align.min(self.element_bytes(mem.ty) as u32))
    }

    /// A row's uniform address, or that of spare memory if no lane is on, so that the access needs
    /// no branch. With `shared`, the access serves every row.
    pub fn safe_address(&mut self, mem: MemRef, shared: bool) -> Value {
        let pointer = self.lane(mem.pointer, mem.row, 0);
        let Some(mask) = self.mask else { return pointer };
        let shared = shared || self.copies(mask.value) == 1;
        if shared && mask.never_empty {
            return pointer;
        }
        let rows = if shared { 0..self.copies(mask.value) } else { mem.row..mem.row + 1 };
        let needed = self.combine_booleans(BinaryOp::Or, mask.value, rows);
        let slot = *self.spare.get_or_insert_with(|| self.b.function.slots.push(SPARE));
        let spare = self.b.slot_address(slot);
        let spare = crate::edit::as_pointer(&mut self.b, spare, self.scalar.ty(mem.pointer));
        self.b.select(needed, pointer, spare)
    }

    /// Builds `unmasked` for when all lanes are on, and `masked` for when they may not be.
    pub fn by_mask(
        &mut self,
        on: On,
        unmasked: impl FnOnce(&mut Self) -> Values,
        masked: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let all = match on {
            On::All => return unmasked(self),
            On::Together(all) => all,
            On::Some(mask) => self.b.emit(Op::Reduce(BinaryOp::And), Type::BOOL, &[mask]),
        };
        self.either(all, unmasked, masked)
    }

    /// Makes a scattered access without its mask, unless no lane is on. Each lane that is off repeats
    /// the last that is on: `access` gets the addresses, and these `components`, changed to suit.
    /// That has no branch for each lane, which a loop over those that are on would mispredict.
    pub fn by_repeating_a_lane(
        &mut self,
        mem: MemRef,
        on: On,
        components: &[Value],
        access: impl FnOnce(&mut Self, MemRef, &[Value]) -> Values,
    ) -> Option<Values> {
        let lanes = self.gang.lanes;
        let On::Some(mask) = on else { return None };
        if lanes > MOST_REPEATING_LANES || self.is_cold || !self.tuning.has_mask_bits {
            return None;
        }
        let (base, offsets) = self.base_and_offset(mem)?;
        let bits = self.b.emit(Op::MaskBits, Type::I32, &[mask]);
        let any = self.b.compare_imm(Comparison::Ne, bits, 0);
        let some = |this: &mut Self| {
            let b = &mut this.b;
            let above = b.unary(UnaryOp::Clz, bits);
            let last = b.binary_imm(BinaryOp::Xor, above, 31);
            let last = b.splat(last, lanes);
            let mut repeated = |vector: Value| {
                // Processors permute narrow lanes badly.
                let ty = b.ty(vector);
                let is_narrow = ty.is_int() && ty.bits() < 32;
                let own = if is_narrow { b.resize(vector, Type::I32, false) } else { vector };
                let everywhere = b.emit(Op::Permute, b.ty(own), &[own, last]);
                let chosen = b.select(mask, own, everywhere);
                if is_narrow { b.resize(chosen, ty, false) } else { chosen }
            };
            let redirected = Some((base, repeated(offsets)));
            let components: Values = components.iter().copied().map(repeated).collect();
            access(this, MemRef { redirected, ..mem }, &components)
        };
        let none = |this: &mut Self| {
            let loaded = if components.is_empty() { mem.ty.lanes } else { 0 };
            Values::from_elem(this.b.function.undef(mem.ty.with_lanes(lanes)), loaded.into())
        };
        Some(self.either(any, some, none))
    }

    /// The number of the lowest lane that is on, or any lane if none is.
    pub fn first_lane_on(&mut self, on: On) -> Value {
        let On::Some(mask) = on else { return self.b.int(Type::I32, 0) };
        let lanes = self.gang.lanes;
        if lanes <= 32 {
            let bits = self.b.emit(Op::MaskBits, Type::I32, &[mask]);
            let first = self.b.unary(UnaryOp::Ctz, bits);
            return self.b.binary_imm(BinaryOp::And, first, i64::from(lanes - 1));
        }
        let numbers = self.ramp(Type::I16, 1);
        let ty = Type::I16.with_lanes(lanes);
        let last = self.b.int(ty, i64::from(lanes - 1));
        let candidates = self.b.select(mask, numbers, last);
        let first = self.b.emit(Op::Reduce(BinaryOp::Umin), Type::I16, &[candidates]);
        self.b.resize(first, Type::I32, false)
    }

    pub fn has_masked_access(&self, ty: Type) -> bool {
        self.target.has_masked_loads(ty.lane_bits(self.target.address_bits()))
    }
}
