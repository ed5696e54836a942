//! Loads, in the cheapest form that their addresses and mask allow.

use std::ops::Range;

use manylane_ir::{Access, AddressSpace, Op, Type, Value};
use smallvec::{SmallVec, smallvec};

use super::forms::{Form, On, Values};
use super::places::{Layout, Place};
use super::{Widener, transposes};
use crate::edit::is_unshared;
use crate::{CACHE_LINE, Direction, MemoryForm, RemarkKind};

impl Widener<'_> {
    pub(super) fn load(&mut self, value: Value, access: Access) -> SmallVec<[Form; 1]> {
        let (pointer, ty) = (self.scalar[value].args[0], self.scalar.ty(value));
        let place = Place::new(pointer, ty, access);
        let copies = self.copies(value);
        if self.shapes.shape(pointer).lanes.is_uniform() {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Scalar));
            let load = |row| {
                let pointer = self.safe_address(Place { row, ..place }, copies == 1);
                Form::Same(self.b.emit(Op::Load(access), ty, &[pointer]))
            };
            return (0..copies).map(load).collect();
        }
        if let Some(all_rows) = self.across_rows(place) {
            let rows = self.load_row(all_rows, On::All);
            return rows.into_iter().map(|row| Form::Wide(smallvec![row])).collect();
        }
        let load = |row| {
            let on = if copies == 1 { self.on_in_any_row() } else { self.on(row) };
            Form::Wide(self.load_row(Place { row, ..place }, on))
        };
        (0..copies).map(load).collect()
    }

    /// Fetches the lines of rows whose lanes lie close together, and otherwise the first lane's.
    pub(super) fn prefetch(&mut self, pointer: Value) {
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
    pub(super) fn on_in_any_row(&mut self) -> On {
        match self.mask {
            Some(mask) if self.copies(mask.value) > 1 => {
                let rows = 0..self.gang.rows;
                let any = self.combine_rows(manylane_ir::BinaryOp::Or, mask.value, rows);
                if self.b.ty(any).is_vector() { On::Some(any) } else { On::Together(any) }
            }
            _ => self.on(0),
        }
    }

    fn load_row(&mut self, place: Place, on: On) -> Values {
        let layout = self.layout(place);
        if let Some(exchange) = self.exchange(place, on) {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return smallvec![self.load_exchanged(place, exchange)];
        }
        if layout == Layout::Scattered
            && let Some(pattern) = self.pattern(place)
        {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return self.by_mask(
                on,
                |this| this.load_pattern(place, &pattern),
                |this| this.load_partial_row(layout, place, on),
            );
        }
        if layout == Layout::Scattered
            && let Some(found) = self.look_up(place)
        {
            self.remark(RemarkKind::Memory(Direction::Load, MemoryForm::Shuffled));
            return smallvec![found];
        }
        let tested =
            (layout == Layout::Scattered).then(|| self.load_after_test(place, on)).flatten();
        let (form, values) = match tested {
            Some(values) => (MemoryForm::TestedVector, values),
            None => (memory_form(layout, place.ty), self.load_as(layout, place, on)),
        };
        self.remark(RemarkKind::Memory(Direction::Load, form));
        values
    }

    /// Loads from scattered addresses, if they probably lie in a way that a test can confirm.
    fn load_after_test(&mut self, place: Place, on: On) -> Option<Values> {
        // What seldom runs had better be short.
        let compact = |this: &mut Self| this.load_masked(Layout::Scattered, place, on);
        let apart = |this: &mut Self| match place.ty.is_vector() {
            true => compact(this),
            false => this.load_as(Layout::Scattered, place, on),
        };
        if let Some((layout, step)) = self.hoped_layout(place) {
            // A tile in local memory is so narrow that most gangs touch its edge.
            if self.scalar.ty(place.pointer) == Type::ptr(AddressSpace::Local)
                && let Some(values) = self.load_through_windows(place, on, compact)
            {
                return Some(values);
            }
            let holds = self.has_step(place, step);
            return Some(self.either(holds, |this| this.load_as(layout, place, on), compact));
        }
        let is_hoped_uniform = self.hopes.shape(place.pointer).lanes.is_uniform();
        if matches!(on, On::All) && is_hoped_uniform && !place.ty.is_vector() {
            let holds = self.has_step(place, 0);
            let one = |this: &mut Self| {
                let scalar = this.load_piece(place, 0, 0, 1);
                smallvec![this.b.splat(scalar, this.gang.lanes)]
            };
            return Some(self.either(holds, one, compact));
        }
        self.load_through_windows(place, on, apart)
    }

    fn load_as(&mut self, layout: Layout, place: Place, on: On) -> Values {
        // Masked loads are slow to stream in from memory, so a loop tests for a full row first.
        let streams = self.is_mask_renewed && !is_unshared(self.scalar.ty(place.pointer));
        if let (Layout::Dense(dense), On::Some(_)) = (layout, on)
            && self.can_mask_dense(place.ty)
        {
            let load = |on| move |this: &mut Self| this.load_dense(place, dense, on);
            return if streams {
                self.by_mask(on, load(On::All), load(on))
            } else {
                load(on)(self)
            };
        }
        if layout == Layout::Scattered
            && let Some(components) = self.gather_as_words(place, on)
        {
            return components;
        }
        let is_one_instruction = matches!(layout, Layout::Contiguous | Layout::Scattered)
            && !place.ty.is_vector()
            && self.has_masked_access(place.ty);
        if let (Layout::Scattered, On::Some(mask)) = (layout, on)
            && !(is_one_instruction && self.tuning.has_fast_gather)
            && let Some(safe) = self.made_safe(place, mask)
        {
            return self.load_unmasked(Layout::Strided, safe);
        }
        if is_one_instruction
            && !matches!(on, On::All)
            && !(streams && layout == Layout::Contiguous)
        {
            return self.load_masked(layout, place, on);
        }
        self.by_mask(
            on,
            |this| this.load_unmasked(layout, place),
            |this| this.load_partial_row(layout, place, on),
        )
    }

    /// Loads a row in which some lane is known to be off. If its lanes are on together, none is on.
    fn load_partial_row(&mut self, layout: Layout, place: Place, on: On) -> Values {
        let On::Together(_) = on else { return self.load_masked(layout, place, on) };
        let nothing = self.b.function.undef(place.ty.with_lanes(self.gang.lanes));
        Values::from_elem(nothing, place.ty.lanes.into())
    }

    fn load_masked(&mut self, layout: Layout, place: Place, on: On) -> Values {
        let wide = place.ty.with_lanes(self.gang.lanes);
        if let Some(components) = self.gather_as_words(place, on) {
            return components;
        }
        if !self.has_masked_access(place.ty) || place.ty.is_vector() {
            let load = |this: &mut Self, args: &[Value]| {
                this.b.emit(Op::Load(place.access), place.ty, args)
            };
            return self.each_lane(&[place.pointer], place.row, on, place.ty, load);
        }
        let mask = self.mask_vector(on);
        let (op, address) = match layout {
            Layout::Contiguous => (Op::MaskedLoad(place.access), self.address(place, 0, 0)),
            _ => (Op::Gather(place.access), self.addresses(place, 0)),
        };
        smallvec![self.b.emit(op, wide, &[address, mask])]
    }

    fn load_unmasked(&mut self, layout: Layout, place: Place) -> Values {
        let lanes = self.gang.lanes;
        let wide = place.ty.with_lanes(lanes);
        match layout {
            Layout::Contiguous => {
                let (address, access) = (self.address(place, 0, 0), self.row_access(place));
                smallvec![self.b.emit(Op::Load(access), wide, &[address])]
            }
            Layout::Dense(dense) => self.load_dense(place, dense, On::All),
            Layout::Scattered if !place.ty.is_vector() && self.tuning.has_fast_gather => {
                let (addresses, all) = (self.addresses(place, 0), self.mask_vector(On::All));
                smallvec![self.b.emit(Op::Gather(place.access), wide, &[addresses, all])]
            }
            Layout::Strided | Layout::Scattered => {
                let pieces =
                    self.pieces(place.ty, self.may_pad(place, place.ty.lanes.next_power_of_two()));
                pieces.into_iter().flat_map(|piece| self.load_pieces(place, piece)).collect()
            }
        }
    }

    /// Whether any lane but the last may read so many elements: up to the next lane's address, they
    /// are inside the object.
    fn may_pad(&self, place: Place, elements: u16) -> bool {
        let reach = i64::from(elements) * self.element_bytes(place.ty);
        let stride = self.shapes.shape(place.pointer).lanes.stride();
        place.redirected.is_none() && stride.is_some_and(|stride| stride >= reach)
    }

    /// Loads up to a block of components, with one load for each lane.
    fn load_pieces(&mut self, place: Place, components: Range<u16>) -> Values {
        let (lanes, block) = (self.gang.lanes, self.block_lanes(place.ty));
        let (start, count) = (components.start, components.len() as u16);
        let padded = count.next_power_of_two();
        if let Some(word) = self.word_of(place.ty.with_lanes(count)) {
            let load = |lane| {
                let address = self.address(place, lane, start.into());
                self.b.emit(Op::Load(self.piece_access(place)), word, &[address])
            };
            let words: Vec<Value> = (0..lanes).map(load).collect();
            let words = self.b.concat(&words);
            return self.unpack(words, place.ty.with_lanes(count));
        }
        let may_pad = self.may_pad(place, start + padded);
        let mut piece = |lane: u16| {
            if count == padded || may_pad && lane + 1 < lanes {
                return self.load_piece(place, lane, start.into(), padded);
            }
            let exact = self.load_piece(place, lane, start.into(), count);
            self.b.shuffle(&[exact], (0..padded).map(|index| index.min(count - 1)))
        };
        let pieces: Vec<Value> = (0..lanes).map(&mut piece).collect();
        let mixed = (0..padded).map(|index| {
            let own = transposes::lanes_of_mixed(index, padded, block, lanes);
            self.b.concat(&own.map(|lane| pieces[usize::from(lane)]).collect::<Vec<_>>())
        });
        let mixed = mixed.collect();
        let mut components = transposes::separate(&mut self.b, mixed, block);
        components.truncate(count.into());
        components
    }

    /// Loads `count` elements, starting `offset` elements after a lane's address.
    pub(super) fn load_piece(&mut self, place: Place, lane: u16, offset: i64, count: u16) -> Value {
        let (address, access) = (self.address(place, lane, offset), self.piece_access(place));
        self.b.emit(Op::Load(access), place.ty.with_lanes(count), &[address])
    }
}

pub(super) fn memory_form(layout: Layout, ty: Type) -> MemoryForm {
    match layout {
        Layout::Contiguous => MemoryForm::Vector,
        Layout::Strided | Layout::Scattered if !ty.is_vector() => MemoryForm::PerLane,
        _ => MemoryForm::Shuffled,
    }
}
