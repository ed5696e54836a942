//! Private and global memory. Inputs are only read, and a cell belongs to one work-item.

use fastrand::Rng;
use manylane_ir::{
    Access, AddressSpace, Atomic, AtomicOp, BinaryOp, CastOp, Comparison, Edge, Op, Ordering,
    Scope, Type, Value,
};

use crate::Features;
use crate::generator::{Generator, Spread, Variable, stride_of};
use crate::indexing::Index;
use crate::kernel::{Param, RECORD_BYTES, TABLE_BYTES, TOTALS_BYTES, int_bytes};

/// Which cells belong to which work-item.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    ty: Type,
    /// The bytes of a cell: three lanes may be packed.
    stride: u32,
    cells_each: u64,
    /// Whether a work-item's cells lie together, or one in each plane.
    interleaved: bool,
    numbering: u32,
}

impl Default for Layout {
    fn default() -> Layout {
        Layout { ty: Type::I32, stride: 4, cells_each: 1, interleaved: false, numbering: 0 }
    }
}

/// The atomic updates whose order does not matter.
pub(crate) const COMMUTING: [BinaryOp; 8] = {
    use BinaryOp::*;
    [Add, Sub, Or, Xor, Smin, Smax, Umin, Umax]
};

/// The places in a row of the totals.
const PLACES: u64 = 7;

fn align_of(stride: u32) -> u32 {
    1 << stride.trailing_zeros()
}

impl Generator<'_> {
    pub fn choose_layout(&mut self) -> Layout {
        let ty = self.any_type();
        Layout {
            ty,
            stride: self.pick(&[ty.bytes(64), stride_of(ty)]),
            cells_each: self.rng.u64(1..=4),
            interleaved: self.rng.bool(),
            numbering: self.rng.u32(..7),
        }
    }

    pub fn offset_by(&mut self, base: Value, index: Index, stride: u32) -> Value {
        let size = self.module.size_type();
        let signed = !self.one_in(4);
        let wide = self.b().resize(index.0, size, signed);
        let offset = self.scaled(Index(wide, 0), stride.into()).0;
        self.b().ptr_add(base, offset)
    }

    /// The address of a `ty` in a buffer, which grows to hold it.
    pub fn element(&mut self, buffer: Param, index: Index, stride: u32, ty: Type) -> Value {
        let extent = &mut self.resources.extents[buffer as usize];
        *extent = (index.1 * u64::from(stride) + u64::from(ty.bytes(64))).max(*extent);
        self.offset_by(self.param(buffer), index, stride)
    }

    fn load_input_at(&mut self, ty: Type, index: Index) -> Value {
        let buffer = if ty.is_float() { Param::Floats } else { Param::Ints };
        let stride = self.pick(&[stride_of(ty), ty.bytes(64), ty.element().bytes(64)]);
        let address = self.element(buffer, index, stride, ty);
        self.b().load(ty, address, align_of(stride))
    }

    pub fn load_input(&mut self, ty: Type, spread: Spread) -> Value {
        let index = self.input_index(spread);
        self.load_input_at(ty, index)
    }

    pub fn gathered(&mut self, ty: Type, spread: Spread, _depth: u32) -> Value {
        let length = self.pick(&[4, 16, 50, 256]);
        let index = self.below(length, spread);
        let index = self.index_from(index, length - 1);
        self.load_input_at(ty, index)
    }

    /// Lanes that are off hold addresses outside the buffer.
    pub fn guarded_load(&mut self) {
        let (index, inside) = self.guarded_index();
        self.only_if(inside, |g| {
            let ty = g.any_type();
            let value = g.load_input_at(ty, index);
            g.absorb(value);
        });
    }

    pub fn load_constant(&mut self, spread: Spread) -> Value {
        let (base, bytes) = if self.one_in(3) {
            (self.param(Param::Record), RECORD_BYTES)
        } else {
            let table = self.resources.table.unwrap_or_else(|| {
                let bytes =
                    int_bytes(Rng::with_seed(self.seed)).take(TABLE_BYTES as usize).collect();
                self.add_global("table", AddressSpace::Constant, TABLE_BYTES.into(), bytes)
            });
            self.resources.table = Some(table);
            (
                self.b().emit(Op::GlobalAddress(table), Type::ptr(AddressSpace::Constant), &[]),
                TABLE_BYTES,
            )
        };
        let ty = self.int_type();
        let stride = ty.bytes(64);
        let index = self.input_index(spread);
        let last = bytes / stride - 1;
        let index = Index(self.b().binary_imm(BinaryOp::And, index.0, last.into()), last.into());
        let address = self.offset_by(base, index, stride);
        self.b().load(ty, address, stride)
    }

    fn own_cell(&mut self) -> Value {
        let Layout { ty, stride, cells_each, interleaved, numbering } = self.resources.cells;
        let spread = self.any_spread();
        let owner = self.numbering(numbering);
        let cell = self.index_below(cells_each, spread);
        let index = match interleaved {
            true => (self.scaled(owner, cells_each), cell),
            false => (self.scaled(cell, self.grid.items()), owner),
        };
        let index = self.sum(index.0, index.1);
        self.element(Param::Cells, index, stride, ty)
    }

    pub fn load_cell(&mut self) -> Value {
        let Layout { ty, stride, .. } = self.resources.cells;
        let address = self.own_cell();
        self.b().load(ty, address, align_of(stride))
    }

    pub fn store_cell(&mut self) {
        let Layout { ty, stride, .. } = self.resources.cells;
        let address = self.own_cell();
        let value = self.expression(ty, Spread::Varying, 2);
        let value =
            if self.one_in(2) { self.mix_into(address, value, align_of(stride)) } else { value };
        let value = self.without_nan(value);
        self.b().store(address, value, align_of(stride));
    }

    /// Combines a value with the one at an address.
    pub fn mix_into(&mut self, address: Value, value: Value, align: u32) -> Value {
        let ty = self.b().ty(value);
        let old = self.b().load(ty, address, align);
        let op =
            if ty.is_float() { BinaryOp::Fadd } else { self.pick(&[BinaryOp::Add, BinaryOp::Xor]) };
        self.b().binary(op, old, value)
    }

    pub fn update(&mut self, address: Value, value: Value, align: u32) {
        let mixed = self.mix_into(address, value, align);
        let mixed = self.without_nan(mixed);
        self.b().store(address, mixed, align);
    }

    fn variable_address(&mut self, index: usize, spread: Spread) -> Value {
        let Variable { ty, length, .. } = self.body.variables[index].clone();
        let slot = self.variable_slot(index);
        let base = self.b().slot_address(slot);
        if length == 1 {
            return base;
        }
        let element = self.index_below(length.into(), spread);
        self.offset_by(base, element, stride_of(ty))
    }

    pub fn read_variable(&mut self, index: usize, spread: Spread) -> Value {
        let ty = self.body.variables[index].ty;
        let address = self.variable_address(index, spread);
        self.b().load(ty, address, stride_of(ty))
    }

    pub fn assign(&mut self, index: usize, value: Value, accumulates: bool) {
        let Variable { ty, spread, .. } = self.body.variables[index];
        let address = self.variable_address(index, spread);
        let value = if accumulates { self.mix_into(address, value, stride_of(ty)) } else { value };
        self.b().store(address, value, stride_of(ty));
    }

    /// Fills a private array, or moves its elements along.
    pub fn bulk_update(&mut self) {
        let control = self.body.control;
        let Some(index) = self.pick_variable(|v| v.length > 1 && v.spread >= control) else {
            return;
        };
        let Variable { ty, length, .. } = self.body.variables[index].clone();
        let slot = self.variable_slot(index);
        let size = self.module.size_type();
        let stride = stride_of(ty);
        let base = self.b().slot_address(slot);
        let second = self.b().ptr_add_imm(base, stride.into());
        let bytes = self.b().int(size, (stride * (length - 1)).into());
        let access = Access::aligned(stride);
        let byte = self.pick(&[0, 0x3c]);
        let byte = self.b().int(Type::I8, byte);
        match self.rng.u32(..3) {
            0 => self.b().effect(Op::Fill(access), &[second, byte, bytes]),
            1 => self.b().effect(Op::Copy(access), &[second, base, bytes]),
            _ => self.b().effect(Op::Copy(access), &[base, second, bytes]),
        }
    }

    pub fn update_borrowed(&mut self) {
        let Some(base) = self.body.borrowed else { return };
        let index = self.index_below(4, Spread::Varying);
        let value = self.expression(Type::I32, Spread::Varying, 2);
        let address = self.offset_by(base, index, 4);
        self.update(address, value, 4);
    }

    /// Changes a cell or a private value, as a condition chooses.
    pub fn update_through_pointer(&mut self) {
        let Layout { ty, stride, .. } = self.resources.cells;
        let slot = self.new_slot(ty, 1);
        let first = self.expression(ty, Spread::Varying, 0);
        self.store_slot(slot, first);
        let choices = [self.b().slot_address(slot), self.own_cell()];
        let [private, global] =
            choices.map(|p| self.b().cast(CastOp::Space, p, Type::ptr(AddressSpace::Generic)));
        let spread = self.any_spread();
        let condition = self.condition(spread);
        let value = self.expression(ty, Spread::Varying, 1);
        let pointer = self.b().select(condition, private, global);
        self.update(pointer, value, align_of(stride));
        let left = self.load_slot(slot, ty);
        self.absorb(left);
        if self.one_in(2) {
            let space =
                self.pick(&[AddressSpace::Private, AddressSpace::Global, AddressSpace::Local]);
            let is_there = self.b().emit(Op::PointsInto(space), Type::BOOL, &[pointer]);
            let is_there = self.b().resize(is_there, Type::I32, false);
            self.absorb(is_there);
        }
    }

    pub fn emit_atomic(&mut self, op: AtomicOp, scope: Scope, args: &[Value]) -> Value {
        let ordering = self.pick(&[Ordering::Relaxed, Ordering::Relaxed, Ordering::SeqCst]);
        let ty = self.b().ty(args[1]);
        self.b().emit(Op::Atomic(Atomic { op, ordering, scope }), ty, args)
    }

    /// Adds a small whole number to a float, so that any order gives one sum, with a loop that
    /// retries a compare-exchange.
    pub fn add_by_exchange(&mut self) {
        let spread = self.any_spread();
        let whole = self.below(4, Spread::Varying);
        let column = self.index_below(PLACES, spread);
        let index = self.shifted(column, 17 * PLACES);
        let address = self.offset_by(self.param(Param::Totals), index, 8);
        let amount = self.b().cast(CastOp::SignedToFloat, whole, Type::F32);
        let [retry, after] = [(); 2].map(|()| self.new_block());
        let guess = self.body.function.add_param(retry, Type::I32);
        let zero = self.b().int(Type::I32, 0);
        self.b().jump(retry, &[zero]);
        self.body.block = retry;
        let old = self.b().cast(CastOp::Bitcast, guess, Type::F32);
        let sum = self.b().binary(BinaryOp::Fadd, old, amount);
        let new = self.b().cast(CastOp::Bitcast, sum, Type::I32);
        let found =
            self.emit_atomic(AtomicOp::CompareExchange, Scope::Device, &[address, guess, new]);
        let has_won = self.b().compare(Comparison::Eq, found, guess);
        self.b().branch(has_won, after, Edge::new(retry, &[found]));
        self.body.block = after;
    }

    /// The totals are rows of 8-byte places: a row for each operation and width, then the tickets,
    /// then the floats.
    pub fn atomic(&mut self) {
        let cell = self.resources.cells.ty;
        let place = |g: &mut Self, row: u64, spread: Spread| {
            let column = g.index_below(PLACES, spread);
            let index = g.shifted(column, row * PLACES);
            debug_assert!(index.1 * 8 < TOTALS_BYTES.into());
            g.offset_by(g.param(Param::Totals), index, 8)
        };
        let spread = self.any_spread();
        match self.rng.u32(..4) {
            0 if matches!(cell, Type::I32 | Type::I64) => {
                let address = self.own_cell();
                let [x, y] = [(); 2].map(|()| self.expression(cell, Spread::Varying, 1));
                let update =
                    AtomicOp::Update(self.pick(&[BinaryOp::And, BinaryOp::Add, BinaryOp::Smin]));
                let old = match self.pick(&[AtomicOp::Exchange, AtomicOp::CompareExchange, update])
                {
                    op @ AtomicOp::CompareExchange => {
                        self.emit_atomic(op, Scope::Device, &[address, x, y])
                    }
                    op => self.emit_atomic(op, Scope::Device, &[address, x]),
                };
                self.absorb(old);
            }
            1 => {
                // Whoever draws which ticket, the same tickets are drawn.
                let add = AtomicOp::Update(BinaryOp::Add);
                let one = self.b().int(Type::I32, 1);
                let dispenser = place(self, 16, spread);
                let ticket = self.emit_atomic(add, Scope::Device, &[dispenser, one]);
                let sum = self.b().ptr_add_imm(dispenser, 4);
                let square = self.b().binary(BinaryOp::Mul, ticket, ticket);
                self.emit_atomic(add, Scope::Device, &[sum, square]);
            }
            _ => {
                let row = self.rng.usize(..COMMUTING.len());
                let long = self.has(Features::LONG) && self.one_in(3);
                let address = place(self, 2 * row as u64 + u64::from(long), spread);
                let spread = self.any_spread();
                let value = self.expression(if long { Type::I64 } else { Type::I32 }, spread, 2);
                self.emit_atomic(
                    AtomicOp::Update(COMMUTING[row]),
                    Scope::Device,
                    &[address, value],
                );
            }
        }
    }
}
