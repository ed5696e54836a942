//! Loads, in the cheapest form that their addresses and mask allow.

use std::ops::Range;

use manylane_analysis::{Affines, source_of};
use manylane_ir::{Access, AddressSpace, Op, Type, Value};
use smallvec::smallvec;

use super::forms::{Form, On, RowForms, Values};
use super::mem_ref::{MemRef, Spacing};
use super::{Widener, transposes};
use crate::analysis::Step;
use crate::edit::is_unshared;
use crate::{CACHE_LINE, Cause, Direction, MemoryForm, RemarkKind, Spread};

impl Widener<'_> {
    pub fn load(&mut self, value: Value, access: Access) -> RowForms {
        let pointer = self.scalar[value].args[0];
        let ty = self.scalar.ty(value);
        let mem = MemRef::new(pointer, ty, access);
        let copies = self.copies(value);
        if self.shapes.shape(pointer).lanes.is_uniform() {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Scalar));
            let load = |row| {
                let pointer = self.safe_address(MemRef { row, ..mem }, copies == 1);
                Form::Same(self.b.emit(Op::Load(access), ty, &[pointer]))
            };
            return (0..copies).map(load).collect();
        }
        if let Some(all_rows) = self.across_rows(mem) {
            let rows = self.load_row(all_rows, On::All);
            return rows.into_iter().map(|row| Form::Wide(smallvec![row])).collect();
        }
        let load = |row| {
            let on = if copies == 1 { self.on_in_any_row() } else { self.on(row) };
            Form::Wide(self.load_row(MemRef { row, ..mem }, on))
        };
        (0..copies).map(load).collect()
    }

    /// Fetches the lines of rows whose lanes lie close together, and otherwise the first lane's.
    pub fn prefetch(&mut self, pointer: Value) {
        let stride = self.shapes.shape(pointer).lanes.close_stride();
        let length = stride.map_or(1, |stride| stride * i64::from(self.gang.lanes));
        for row in 0..self.copies(pointer) {
            let first = self.lane(pointer, row, 0);
            for offset in (0..length).step_by(CACHE_LINE as usize) {
                let line = self.b.ptr_add_imm(first, offset);
                self.b.effect(Op::Prefetch, &[line]);
            }
        }
    }

    /// The lanes that are on in some row.
    pub fn on_in_any_row(&mut self) -> On {
        match self.mask {
            Some(mask) if self.copies(mask.value) > 1 => {
                let rows = 0..self.gang.rows;
                let any = self.combine_rows(manylane_ir::BinaryOp::Or, mask.value, rows);
                if self.b.ty(any).is_vector() { On::Some(any) } else { On::Together(any) }
            }
            _ => self.on(0),
        }
    }

    fn load_row(&mut self, mem: MemRef, on: On) -> Values {
        let spacing = self.spacing(mem);
        if let Some(butterfly) = self.butterfly(mem, on) {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return smallvec![self.load_butterfly(mem, butterfly)];
        }
        if spacing == Spacing::Scattered
            && let Some(pattern) = self.pattern(mem)
        {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return self.by_mask(
                on,
                |this| this.load_pattern(mem, &pattern),
                |this| this.load_partial_row(spacing, mem, on),
            );
        }
        if spacing == Spacing::Scattered
            && let Some(found) = self.look_up(mem)
        {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return found;
        }
        let tested =
            (spacing == Spacing::Scattered).then(|| self.load_after_test(mem, on)).flatten();
        let (form, values) = match tested {
            Some(values) => (MemoryForm::TestedVector, values),
            None => (self.memory_form(spacing, mem), self.load_as(spacing, mem, on)),
        };
        self.remark(RemarkKind::Memory(Direction::Load, form));
        values
    }

    /// Loads from scattered addresses, if they probably lie in a way that a test can confirm.
    fn load_after_test(&mut self, mem: MemRef, on: On) -> Option<Values> {
        // The fallback seldom runs, so it is the form with the least code.
        let compact = |this: &mut Self| this.load_masked(Spacing::Scattered, mem, on);
        let apart = |this: &mut Self| match mem.ty.is_vector() {
            true => compact(this),
            false => this.load_as(Spacing::Scattered, mem, on),
        };
        if let Some((spacing, step)) = self.likely_spacing(mem) {
            // In a narrow tile in local memory most gangs touch an edge and would fail the test of
            // the step, so windows are tried first.
            if self.scalar.ty(mem.pointer) == Type::ptr(AddressSpace::Local)
                && let Some(values) = self.load_through_windows(mem, on, compact)
            {
                return Some(values);
            }
            let holds = self.has_step(mem, step);
            return Some(self.either(holds, |this| this.load_as(spacing, mem, on), compact));
        }
        let is_likely_uniform = self.likely.shape(mem.pointer).lanes.is_uniform();
        if matches!(on, On::All) && is_likely_uniform && !mem.ty.is_vector() {
            let holds = self.has_step(mem, 0);
            let one = |this: &mut Self| {
                let scalar = this.load_piece(mem, 0, 0, 1);
                smallvec![this.b.splat(scalar, this.gang.lanes)]
            };
            return Some(self.either(holds, one, compact));
        }
        self.load_through_windows(mem, on, apart)
    }

    pub fn load_as(&mut self, spacing: Spacing, mem: MemRef, on: On) -> Values {
        if let On::Some(_) = on
            && let Some(address) = self.whole_row(spacing, mem)
        {
            return smallvec![self.load_whole_row(mem, address)];
        }
        // Masked loads are slow when they miss the cache, so a loop first tests whether all lanes
        // are on.
        let may_miss = self.is_mask_renewed && !is_unshared(self.scalar.ty(mem.pointer));
        if let (Spacing::Dense(dense), On::Some(_)) = (spacing, on)
            && self.can_mask_dense(mem.ty)
        {
            let load = |on| move |this: &mut Self| this.load_dense(mem, dense, on);
            return if may_miss {
                self.by_mask(on, load(On::All), load(on))
            } else {
                load(on)(self)
            };
        }
        if spacing == Spacing::Scattered
            && let Some(components) = self.gather_as_words(mem, on)
        {
            return components;
        }
        let is_one_instruction = matches!(spacing, Spacing::Contiguous | Spacing::Scattered)
            && !mem.ty.is_vector()
            && self.has_masked_access(mem.ty);
        if let (Spacing::Scattered, On::Some(mask)) = (spacing, on)
            && !(is_one_instruction && self.tuning.has_fast_gather)
            && let Some(safe) = self.made_safe(mem, mask)
        {
            return self.load_unmasked(Spacing::Strided, safe);
        }
        if is_one_instruction
            && !matches!(on, On::All)
            && !(may_miss && spacing == Spacing::Contiguous)
        {
            return self.load_masked(spacing, mem, on);
        }
        let unmasked =
            |this: &mut Self, mem, _: &[Value]| this.load_unmasked(Spacing::Strided, mem);
        if spacing == Spacing::Scattered
            && let Some(components) = self.by_repeating_a_lane(mem, on, &[], unmasked)
        {
            return components;
        }
        self.by_mask(
            on,
            |this| this.load_unmasked(spacing, mem),
            |this| this.load_partial_row(spacing, mem, on),
        )
    }

    /// Loads a row in which some lane is known to be off. If its lanes are on together, none is on.
    fn load_partial_row(&mut self, spacing: Spacing, mem: MemRef, on: On) -> Values {
        let On::Together(_) = on else { return self.load_masked(spacing, mem, on) };
        let nothing = self.b.function.undef(mem.ty.with_lanes(self.gang.lanes));
        Values::from_elem(nothing, mem.ty.lanes.into())
    }

    fn load_masked(&mut self, spacing: Spacing, mem: MemRef, on: On) -> Values {
        let wide = mem.ty.with_lanes(self.gang.lanes);
        if let Some(components) = self.gather_as_words(mem, on) {
            return components;
        }
        if !self.has_masked_access(mem.ty) || mem.ty.is_vector() {
            let load =
                |this: &mut Self, args: &[Value]| this.b.emit(Op::Load(mem.access), mem.ty, args);
            return self.each_lane(&[mem.pointer], mem.row, on, mem.ty, load);
        }
        let mask = self.mask_vector(on);
        let (op, address) = match spacing {
            Spacing::Contiguous => (Op::MaskedLoad(mem.access), self.address(mem, 0, 0)),
            _ => (Op::Gather(mem.access), self.addresses(mem, 0)),
        };
        smallvec![self.b.emit(op, wide, &[address, mask])]
    }

    fn load_unmasked(&mut self, spacing: Spacing, mem: MemRef) -> Values {
        let lanes = self.gang.lanes;
        let wide = mem.ty.with_lanes(lanes);
        match spacing {
            Spacing::Contiguous => {
                let address = self.address(mem, 0, 0);
                let access = self.row_access(mem);
                smallvec![self.b.emit(Op::Load(access), wide, &[address])]
            }
            Spacing::Dense(dense) => self.load_dense(mem, dense, On::All),
            Spacing::Scattered if !mem.ty.is_vector() && self.tuning.has_fast_gather => {
                let addresses = self.addresses(mem, 0);
                let all = self.mask_vector(On::All);
                smallvec![self.b.emit(Op::Gather(mem.access), wide, &[addresses, all])]
            }
            Spacing::Strided | Spacing::Scattered => {
                let pieces =
                    self.pieces(mem.ty, self.may_pad(mem, mem.ty.lanes.next_power_of_two()));
                pieces.into_iter().flat_map(|piece| self.load_pieces(mem, piece)).collect()
            }
        }
    }

    /// Whether any lane but the last may read so many elements: up to the next lane's address, they
    /// are inside the object.
    fn may_pad(&self, mem: MemRef, elements: u16) -> bool {
        let reach = i64::from(elements) * self.element_bytes(mem.ty);
        let stride = self.shapes.shape(mem.pointer).lanes.stride();
        mem.redirected.is_none() && stride.is_some_and(|stride| stride >= reach)
    }

    /// Loads up to a block of components, with one load for each lane.
    fn load_pieces(&mut self, mem: MemRef, components: Range<u16>) -> Values {
        let lanes = self.gang.lanes;
        let block = self.block_lanes(mem.ty);
        let start = components.start;
        let count = components.len() as u16;
        let padded = count.next_power_of_two();
        let unit = if count == 1 {
            Some(mem.ty.element())
        } else {
            self.word_of(mem.ty.with_lanes(count))
        };
        if let Some(words) = unit.and_then(|unit| self.gather_in_loop(mem, start, unit)) {
            return self.unpack(words, mem.ty.with_lanes(count));
        }
        if let Some(word) = self.word_of(mem.ty.with_lanes(count)) {
            let load = |lane| {
                let address = self.address(mem, lane, start.into());
                self.b.emit(Op::Load(self.piece_access(mem)), word, &[address])
            };
            let words: Vec<Value> = (0..lanes).map(load).collect();
            let words = self.b.concat(&words);
            return self.unpack(words, mem.ty.with_lanes(count));
        }
        let may_pad = self.may_pad(mem, start + padded);
        let mut piece = |lane: u16| {
            if count == padded || may_pad && lane + 1 < lanes {
                return self.load_piece(mem, lane, start.into(), padded);
            }
            let exact = self.load_piece(mem, lane, start.into(), count);
            self.b.shuffle(&[exact], (0..padded).map(|index| index.min(count - 1)))
        };
        let pieces: Vec<Value> = (0..lanes).map(&mut piece).collect();
        let interleaved = (0..padded).map(|index| {
            let own = transposes::lanes_of_interleaved(index, padded, block, lanes);
            self.b.concat(&own.map(|lane| pieces[usize::from(lane)]).collect::<Vec<_>>())
        });
        let interleaved = interleaved.collect();
        let mut components = transposes::deinterleave(&mut self.b, interleaved, block);
        components.truncate(count.into());
        components
    }

    /// Loads a `unit` at a component of each lane, where the code generator has a loop for that.
    fn gather_in_loop(&mut self, mem: MemRef, component: u16, unit: Type) -> Option<Value> {
        let ty = unit.with_lanes(self.gang.lanes);
        let fills =
            unit.is_int() && unit.bits() <= 32 && ty.bytes(32) >= self.target.vector_bytes();
        if !(self.tuning.gathers_in_loop && fills) {
            return None;
        }
        let (base, offsets) = mem.redirected.or_else(|| self.base_and_offset(mem))?;
        let base = self.b.ptr_add_imm(base, i64::from(component) * self.element_bytes(mem.ty));
        let addresses = self.b.ptr_add(base, offsets);
        let all = self.mask_vector(On::All);
        Some(self.b.emit(Op::Gather(self.piece_access(mem)), ty, &[addresses, all]))
    }

    /// Loads `count` elements, starting `offset` elements after a lane's address.
    pub fn load_piece(&mut self, mem: MemRef, lane: u16, offset: i64, count: u16) -> Value {
        let address = self.address(mem, lane, offset);
        let access = self.piece_access(mem);
        self.b.emit(Op::Load(access), mem.ty.with_lanes(count), &[address])
    }

    pub(super) fn memory_form(&self, spacing: Spacing, mem: MemRef) -> MemoryForm {
        match spacing {
            Spacing::Contiguous => MemoryForm::Vector,
            Spacing::Strided | Spacing::Scattered if !mem.ty.is_vector() => {
                MemoryForm::PerLane(self.spread(mem.pointer))
            }
            _ => MemoryForm::Shuffled,
        }
    }

    fn spread(&self, pointer: Value) -> Spread {
        let is_scattered = |value| self.shapes.shape(value).lanes == Step::Varying;
        let terms = Affines::modulo(32).of(self.scalar, pointer).terms;
        match terms.into_iter().find(|&(term, _)| is_scattered(term)) {
            Some((term, _)) => {
                Spread::Term(Cause::of(self.scalar, source_of(self.scalar, term, is_scattered)))
            }
            None => Spread::Stride(self.shapes.shape(pointer).lanes.stride()),
        }
    }
}
