//! Scattered loads whose addresses rise slowly from lane to lane, such as `in[(int)(x * 0.7f)]`.
//!
//! Where all lanes of a register read close to the first, two loads and a permutation replace the
//! gather. Only bytes between the first lane's and the last's are read, and those are in the
//! object. HVX also takes lanes that a byte displaces, and reads between the lowest and the highest.

use manylane_ir::{Access, BinaryOp, CastOp, Comparison, Op, Type, UnaryOp, Value};
use manylane_target::{Arch, Features};
use smallvec::smallvec;

use super::Widener;
use super::forms::{On, Values};
use super::mem_ref::MemRef;
use crate::analysis::Step;

/// The most operations that are looked through to tell whether an address rises slowly.
const MAX_SEARCH: u32 = 96;

/// The largest stride or factor that may still keep lanes together.
const MAX_FACTOR: i64 = 8;

/// The memory that one register's worth of lanes reads.
#[derive(Clone, Copy)]
struct Window {
    /// That of the lowest lane.
    address: Value,
    /// Each lane's bytes from there.
    distances: Value,
    /// The highest lane's distance, in every lane.
    spans: Value,
}

impl Widener<'_> {
    /// The entries of a window, where the machine looks narrow lanes up in several registers at once.
    fn table_entries(&self, ty: Type) -> Option<u16> {
        let entries = match self.target.arch {
            Arch::Hexagon => 256,
            // Four words are loaded one by one in less time than the test takes.
            Arch::Arm if !ty.is_ptr() && ty.bits() < 32 => 512 / ty.bits() as u16,
            _ => return None,
        };
        (ty.lanes <= 4 && self.permutes(ty.element())).then_some(entries)
    }

    /// Loads a row, with `otherwise` where its lanes turn out to be far apart. Does nothing if they
    /// are likely to be.
    pub fn load_through_windows(
        &mut self,
        mem: MemRef,
        on: On,
        otherwise: impl FnOnce(&mut Self) -> Values,
    ) -> Option<Values> {
        let (word, parts) = (mem.ty, self.in_units(mem));
        let entries = self
            .table_entries(parts.ty)
            .filter(|_| self.element_bytes(parts.ty) <= mem.access.align.into());
        let mem = if entries.is_some() { parts } else { mem };
        let bytes = self.element_bytes(mem.ty);
        // The lanes that share a window.
        let lanes = match entries {
            Some(entries) => self.gang.lanes.clamp(8, entries / 2),
            None => (self.target.vector_bytes() / 4) as u16,
        };
        let whole = bytes * i64::from(mem.ty.lanes);
        let is_element = !mem.ty.is_vector() && bytes <= i64::from(mem.access.align.min(4));
        let is_bytes = whole <= 8 && bytes <= 4 && self.target.has(Features::AVX512_ICELAKE);
        let fits = (is_element || is_bytes || entries.is_some())
            && self.gang.lanes >= lanes
            && self.provenance.is_near(mem.pointer)
            && (entries.is_some()
                || self.target.arch == Arch::X86 && self.has_masked_access(mem.ty));
        let is_near =
            |is_displaced| self.rises_slowly(mem.pointer, is_displaced, &mut { MAX_SEARCH });
        let is_displaced = !is_near(false);
        if !fits || is_displaced && !(entries == Some(256) && is_near(true)) {
            return None;
        }
        let mut is_unmoved = self.b.int(Type::BOOL.with_lanes(self.gang.lanes), 1);
        let (mem, indices, shift) = match on {
            On::All => {
                let (index, shift) = self.moving_part(mem.pointer)?;
                (mem, self.vector(index, mem.row), shift)
            }
            _ => {
                let (start, offsets) = self.clamped(mem)?;
                // A lane that is on may reach past the end, as `vload4` of the last RGB pixel does.
                let wanted = self.offsets_from_start(mem)?;
                let is_same = self.b.compare(Comparison::Eq, offsets, wanted);
                let mask = self.mask_vector(on);
                is_unmoved = self.b.select(mask, is_same, is_unmoved);
                (MemRef { redirected: Some((start, offsets)), ..mem }, offsets, 0)
            }
        };

        let all = 0..self.gang.lanes;
        let ends = |this: &mut Self, values: Value, op: BinaryOp, place: u16| {
            if !is_displaced {
                return this
                    .b
                    .shuffle(&[values], all.clone().map(|lane| lane & !(lanes - 1) | place));
            }
            let extreme = |start| {
                let part = this.b.shuffle(&[values], start..start + lanes);
                let extreme = this.b.emit(Op::Reduce(op), Type::I32, &[part]);
                this.b.splat(extreme, lanes)
            };
            let parts: Values = all.clone().step_by(lanes.into()).map(extreme).collect();
            this.b.concat(&parts)
        };
        let firsts = ends(self, indices, BinaryOp::Smin, 0);
        let distances = self.b.binary(BinaryOp::Sub, indices, firsts);
        let distances = self.b.binary_imm(BinaryOp::Shl, distances, shift);
        let spans = ends(self, distances, BinaryOp::Umax, lanes - 1);
        // Narrow lanes have room to spare in one register.
        let registers = if bytes == 4 || !is_element { 2 } else { 1 };
        let room = i64::from(registers * self.target.vector_bytes());
        let reach = entries.map_or(room, |it| i64::from(it) * bytes) - whole + 1;
        let bounds = self.b.binary_imm(BinaryOp::Umin, spans, reach - 1);
        let inside = self.b.compare(Comparison::Ule, distances, bounds);
        let inside = self.b.binary(BinaryOp::And, inside, is_unmoved);
        let holds = self.b.emit(Op::Reduce(BinaryOp::And), Type::BOOL, &[inside]);

        let through_windows = |this: &mut Self| {
            let parts = all.step_by(lanes.into()).map(|start| {
                let [distances, spans] =
                    [distances, spans].map(|whole| this.b.shuffle(&[whole], start..start + lanes));
                let mut address = this.address(mem, start, 0);
                if is_displaced {
                    let ahead = this.b.extract(distances, 0);
                    let back = this.b.binary_imm(BinaryOp::Mul, ahead, -1);
                    address = this.b.ptr_add(address, back);
                }
                let window = Window { address, distances, spans };
                match bytes {
                    _ if let Some(entries) = entries => this.pick_from_table(mem, window, entries),
                    _ if !is_element => this.pick_bytes(mem, window),
                    4 => smallvec![this.pick_words(mem, window)],
                    _ => smallvec![this.pick_narrow(mem, window)],
                }
            });
            let parts: Vec<Values> = parts.collect();
            let join = |component: usize| {
                this.b.concat(&parts.iter().map(|it| it[component]).collect::<Values>())
            };
            let components: Values = (0..mem.ty.lanes.into()).map(join).collect();
            if mem.ty == word { components } else { smallvec![this.pack(&components, word)] }
        };
        Some(self.either(holds, through_windows, otherwise))
    }

    /// The `i32` that, shifted left, is all that differs among the lanes of an address. The rows of
    /// a picture have the same one, and so share their tests.
    fn moving_part(&self, mut value: Value) -> Option<(Value, i64)> {
        let is_uniform = |value| self.shapes.shape(value).lanes.is_uniform();
        let mut shift = 0;
        loop {
            let inst = &self.scalar[value];
            match (&inst.op, &inst.args[..]) {
                (Op::PtrAdd | Op::Binary(BinaryOp::Add), &[x, y]) if is_uniform(x) => value = y,
                (Op::PtrAdd | Op::Binary(BinaryOp::Add), &[x, y]) if is_uniform(y) => value = x,
                (Op::Binary(BinaryOp::Shl), &[x, count])
                    if let Some(count @ 0..8) = self.scalar.as_signed(count)
                        && shift < 8 =>
                {
                    (value, shift) = (x, shift + count);
                }
                _ => return (inst.ty == Type::I32).then_some((value, shift)),
            }
        }
    }

    /// The register at `skip` bytes from `address`, as far as it is within `spans` of that.
    fn load_window(&mut self, mem: MemRef, address: Value, skip: u64, spans: Value) -> Value {
        let ty = self.b.ty(spans);
        let bytes = self.element_bytes(mem.ty) as u64;
        let positions: Vec<_> = (0..ty.lanes.into()).map(|lane: u64| skip + lane * bytes).collect();
        let positions = self.b.function.constant_lanes(ty.element(), &positions);
        let mask = self.b.compare(Comparison::Ule, positions, spans);
        let address = self.b.ptr_add_imm(address, skip as i64);
        let load = Op::MaskedLoad(self.piece_access(mem));
        self.b.emit(load, mem.ty.with_lanes(ty.lanes), &[address, mask])
    }

    fn pick_from_table(&mut self, mem: MemRef, window: Window, entries: u16) -> Values {
        let Window { address, distances, spans } = window;
        let shift = self.element_bytes(mem.ty).ilog2().into();
        let span = self.b.extract(spans, 0);
        let last = self.b.binary_imm(BinaryOp::Lshr, span, shift);
        let last = self.b.binary_imm(BinaryOp::Add, last, i64::from(mem.ty.lanes) - 1);
        let last = self.b.splat(last, entries);
        let places = self.b.function.constant_lanes(Type::I32, &Vec::from_iter(0..entries.into()));
        let mask = self.b.compare(Comparison::Ule, places, last);
        let load = Op::MaskedLoad(self.piece_access(mem));
        let table = self.b.emit(load, mem.ty.with_lanes(entries), &[address, mask]);
        let indices = self.b.binary_imm(BinaryOp::Lshr, distances, shift);
        let indices = self.b.resize(indices, Type::I8, false);
        let component = |index: u16| {
            let indices = self.b.binary_imm(BinaryOp::Add, indices, index.into());
            let indices = self.b.resize(indices, Type::I32, false);
            self.permute(table, indices)
        };
        (0..mem.ty.lanes).map(component).collect()
    }

    fn pick_words(&mut self, mem: MemRef, window: Window) -> Value {
        let Window { address, distances, spans } = window;
        let register = u64::from(self.target.vector_bytes());
        let indices = self.b.binary_imm(BinaryOp::Lshr, distances, 2);
        let [low, high] = [0, register].map(|skip| {
            let window = self.load_window(mem, address, skip, spans);
            self.b.emit(Op::Permute, self.b.ty(window), &[window, indices])
        });
        let is_low = self.b.compare_imm(Comparison::Ult, distances, register as i64);
        self.b.select(is_low, low, high)
    }

    /// Permutes the words that hold the lanes, and shifts each lane to the bottom of its word.
    fn pick_narrow(&mut self, mem: MemRef, window: Window) -> Value {
        let Window { address, distances, spans } = window;
        let words = self.b.ty(distances);
        let bits = Type::int(mem.ty.bits());
        let span = self.b.extract(spans, 0);
        let span = self.b.resize(span, bits, false);
        let spans = self.b.splat(span, words.lanes * (32 / bits.bits()) as u16);
        let window = self.load_window(mem, address, 0, spans);
        let window = self.b.cast(CastOp::Bitcast, window, words);
        let indices = self.b.binary_imm(BinaryOp::Lshr, distances, 2);
        let picked = self.b.emit(Op::Permute, words, &[window, indices]);
        let counts = self.b.binary_imm(BinaryOp::Shl, distances, 3);
        let shifted = self.b.binary(BinaryOp::Lshr, picked, counts);
        self.unpack(shifted, mem.ty)[0]
    }

    /// Gives each lane two words of bytes from any position, and takes its components out of them.
    fn pick_bytes(&mut self, mem: MemRef, window: Window) -> Values {
        let Window { address, distances, spans } = window;
        let words = self.b.ty(distances);
        let bits = Type::int(mem.ty.bits());
        let bytes = Type::I8.with_lanes(8 * words.lanes);
        let span = self.b.extract(spans, 0);
        let last = self.b.binary_imm(BinaryOp::Add, span, i64::from(mem.ty.bytes(64)) - 1);
        let last = self.b.resize(last, Type::I8, false);
        let last = self.b.splat(last, bytes.lanes);
        let positions =
            self.b.function.constant_lanes(Type::I8, &Vec::from_iter(0..bytes.lanes.into()));
        let mask = self.b.compare(Comparison::Ule, positions, last);
        let window = self.b.emit(Op::MaskedLoad(Access::aligned(1)), bytes, &[address, mask]);

        let repeated = self.b.binary_imm(BinaryOp::Mul, distances, 0x0101_0101);
        let indices = [0x0302_0100, 0x0706_0504]
            .map(|steps| self.b.binary_imm(BinaryOp::Add, repeated, steps));
        let indices = self.b.concat(&indices);
        let indices = self.b.cast(CastOp::Bitcast, indices, bytes);
        let indices = self.b.resize(indices, Type::I32, false);
        let picked = self.b.emit(Op::Permute, bytes, &[window, indices]);
        let picked = self.b.cast(CastOp::Bitcast, picked, words.with_lanes(2 * words.lanes));
        let component = |index: u16| {
            let position = u32::from(index) * bits.bits();
            let first = (position / 32) as u16 * words.lanes;
            let word = self.b.shuffle(&[picked], first..first + words.lanes);
            let shifted = self.b.binary_imm(BinaryOp::Lshr, word, (position % 32).into());
            self.unpack(shifted, mem.ty.element())[0]
        };
        (0..mem.ty.lanes).map(component).collect()
    }

    /// Whether `value` is made from the ids by steps that keep neighbours in order and close.
    /// If it `is_displaced`, it may have bytes of any kind in it, as a disparity is.
    fn rises_slowly(&self, value: Value, is_displaced: bool, budget: &mut u32) -> bool {
        use BinaryOp::*;
        use CastOp::*;
        match self.shapes.shape(value).lanes {
            Step::By(step) => return (0..=MAX_FACTOR).contains(&step),
            _ if is_displaced && self.scalar.ty(value) == Type::I8 => return true,
            _ if *budget == 0 => return false,
            _ => *budget -= 1,
        }
        let inst = &self.scalar[value];
        let factor = || self.scalar.as_signed(inst.args[1]);
        let is_uniform = |index: usize| self.shapes.shape(inst.args[index]).lanes.is_uniform();
        let is_gentle = match inst.op {
            Op::PtrAdd | Op::Select | Op::Fma => true,
            Op::Binary(Add | Smin | Smax | Umin | Umax | Fadd | Fmul | Fmin | Fmax) => true,
            Op::Binary(Sub | Fsub | Sdiv | Udiv | Fdiv | Lshr | Ashr) => is_uniform(1),
            Op::Binary(Mul) => factor().is_some_and(|factor| (0..=MAX_FACTOR).contains(&factor)),
            Op::Binary(Shl) => factor().is_some_and(|count| count <= MAX_FACTOR.ilog2().into()),
            Op::Unary(
                UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::RoundEven | UnaryOp::RoundToZero,
            ) => true,
            Op::Cast(op) => !matches!(op, Bitcast | IntToPtr | PtrToInt),
            _ => false,
        };
        // A quotient shrinks again what a product of any size has spread.
        if let Op::Binary(Sdiv | Udiv | Lshr | Ashr) = inst.op
            && self.shapes.shape(inst.args[0]).lanes != Step::Varying
        {
            return is_gentle;
        }
        let operands = &inst.args[usize::from(inst.op == Op::Select)..];
        is_gentle
            && operands.iter().all(|&operand| self.rises_slowly(operand, is_displaced, budget))
    }
}
