//! Stores, in the cheapest form that their addresses and mask allow.

use std::ops::Range;

use manylane_ir::{Access, Op, Type, Value};

use super::forms::{On, Values};

use super::mem_ref::{MemRef, Spacing};
use super::patterns::Pattern;
use super::{Widener, transposes};
use crate::edit::is_unshared;
use crate::{Direction, MemoryForm, RemarkKind};

impl Widener<'_> {
    pub fn store(&mut self, store: Value, access: Access) {
        let pointer = self.scalar[store].args[0];
        let value = self.scalar[store].args[1];
        let mem = MemRef::new(pointer, self.scalar.ty(value), access);
        let copies = self.copies(store);
        if self.shapes.shape(pointer).lanes.is_uniform() {
            self.remark(RemarkKind::Memory(Direction::Store, MemoryForm::Scalar));
            for row in 0..copies {
                let address = self.safe_address(MemRef { row, ..mem }, copies == 1);
                let value = self.of_a_lane_that_is_on(value, row, copies == 1);
                self.b.effect(Op::Store(Access { streaming: false, ..access }), &[address, value]);
            }
        } else if let Some(all_rows) = self.across_rows(mem) {
            let rows: Values = (0..self.gang.rows).map(|row| self.vector(value, row)).collect();
            self.remark(RemarkKind::Memory(Direction::Store, MemoryForm::Shuffled));
            self.store_unmasked(self.spacing(all_rows), all_rows, &rows);
        } else {
            for row in 0..copies {
                let on = if copies == 1 { self.on_in_any_row() } else { self.on(row) };
                self.store_row(MemRef { row, ..mem }, value, on);
            }
        }
    }

    /// What some work-item that is on holds. With `shared`, it may be in any row.
    pub fn of_a_lane_that_is_on(&mut self, value: Value, row: u16, shared: bool) -> Value {
        if self.mask.is_none() || self.shapes.shape(value).lanes.is_uniform() {
            return self.lane(value, row, 0);
        }
        let on = if shared { self.on_in_any_row() } else { self.on(row) };
        let lane = self.first_lane_on(on);
        let components = self.components(value, row);
        let ty = self.scalar.ty(value).element();
        let extract = |component| self.b.emit(Op::Extract, ty, &[component, lane]);
        let parts: Values = components.into_iter().map(extract).collect();
        self.b.concat(&parts)
    }

    fn store_row(&mut self, mem: MemRef, value: Value, on: On) {
        let spacing = self.spacing(mem);
        let form = if let Some(butterfly) = self.butterfly(mem, on) {
            self.store_butterfly(mem, butterfly, value);
            MemoryForm::Shuffled
        } else if spacing == Spacing::Scattered
            && let Some(Pattern::Runs { length, starts }) = self.pattern(mem)
        {
            let lanes = self.vector(value, mem.row);
            let unmasked = |this: &mut Self| {
                this.store_runs(mem, length, &starts, lanes);
                Values::new()
            };
            self.by_mask(on, unmasked, |this| this.store_apart(mem, value, on));
            MemoryForm::Shuffled
        } else if spacing == Spacing::Scattered
            && let Some((likely, step)) = self.likely_spacing(mem)
        {
            let holds = self.has_step(mem, step);
            self.either(
                holds,
                |this| this.store_as(likely, mem, value, on),
                |this| this.store_apart(mem, value, on),
            );
            MemoryForm::TestedVector
        } else {
            self.store_as(spacing, mem, value, on);
            self.memory_form(spacing, mem)
        };
        self.remark(RemarkKind::Memory(Direction::Store, form));
    }

    fn store_as(&mut self, spacing: Spacing, mem: MemRef, value: Value, on: On) -> Values {
        let components = self.components(value, mem.row);
        if let (Spacing::Dense(dense), On::Some(_)) = (spacing, on)
            && self.can_mask_dense(mem.ty)
        {
            self.store_dense(mem, dense, on, &components);
            return Values::new();
        }
        // A scatter is slow to wait for the cache, so it is the first choice only in scratch memory.
        let is_scratch = is_unshared(self.scalar.ty(mem.pointer));
        if spacing == Spacing::Scattered && is_scratch && self.can_scatter(mem.ty) {
            return self.store_apart(mem, value, on);
        }
        if let On::Some(mask) = on
            && let Some(address) = self.whole_row(spacing, mem)
        {
            self.store_blended(mem, address, components[0], mask);
            return Values::new();
        }
        let unmasked = |this: &mut Self, mem, components: &[Value]| {
            this.store_unmasked(Spacing::Strided, mem, components)
        };
        if spacing == Spacing::Scattered
            && !self.can_scatter(mem.ty)
            && let Some(nothing) = self.by_repeating_a_lane(mem, on, &components, unmasked)
        {
            return nothing;
        }
        let has_instruction = spacing == Spacing::Contiguous && self.has_masked_access(mem.ty);
        let masked = |this: &mut Self| match on {
            On::Some(mask) if has_instruction => {
                let address = this.address(mem, 0, 0);
                let access = this.piece_access(mem);
                this.b.effect(Op::MaskedStore(access), &[address, components[0], mask]);
                Values::new()
            }
            On::Some(_) => this.store_apart(mem, value, on),
            _ => Values::new(),
        };
        // Without mask registers, a masked store costs many times what the test does.
        let is_cheap = has_instruction && self.target.has_mask_registers();
        if is_cheap && matches!(on, On::Some(_)) {
            return masked(self);
        }
        self.by_mask(on, |this| this.store_unmasked(spacing, mem, &components), masked)
    }

    fn can_scatter(&self, ty: Type) -> bool {
        let is_word = matches!(self.element_bytes(ty), 4 | 8) && !ty.is_vector() && !ty.is_ptr();
        let has_instruction = self.tuning.has_fast_gather && self.target.has_mask_registers();
        has_instruction && (is_word || self.word_of(ty) == Some(Type::I32))
    }

    /// Stores in little code, wherever the lanes lie and whichever are on.
    fn store_apart(&mut self, mem: MemRef, value: Value, on: On) -> Values {
        if self.can_scatter(mem.ty) {
            let components = self.components(value, mem.row);
            let words = match *components {
                [only] => only,
                _ => self.pack(&components, Type::I32),
            };
            let addresses = self.addresses(mem, 0);
            let mask = self.mask_vector(on);
            self.b.effect(Op::Scatter(self.piece_access(mem)), &[addresses, words, mask]);
            return Values::new();
        }
        let store = Op::Store(Access::aligned(mem.access.align));
        let store = |this: &mut Self, args: &[Value]| this.b.emit(store.clone(), Type::VOID, args);
        self.each_lane(&[mem.pointer, value], mem.row, on, Type::VOID, store)
    }

    fn store_unmasked(&mut self, spacing: Spacing, mem: MemRef, components: &[Value]) -> Values {
        let lanes = self.gang.lanes;
        let block = self.block_lanes(mem.ty);
        let ranges = self.pieces(mem.ty, false);
        match spacing {
            Spacing::Contiguous => {
                let address = self.address(mem, 0, 0);
                let access = self.row_access(mem);
                self.b.effect(Op::Store(access), &[address, components[0]]);
            }
            Spacing::Dense(dense)
                if dense.stride == mem.ty.lanes || self.can_mask_dense(mem.ty) =>
            {
                self.store_dense(mem, dense, On::All, components);
            }
            _ => {
                let by_lane = |piece: Range<u16>| {
                    let own = &components[piece.start.into()..piece.end.into()];
                    (piece.start, self.pieces_by_lane(own, block))
                };
                let pieces: Vec<_> = ranges.into_iter().map(by_lane).collect();
                // Lane by lane, so that each cache line is finished before the next is begun.
                for lane in 0..lanes {
                    for (start, piece) in &pieces {
                        self.store_piece(mem, lane, (*start).into(), piece[usize::from(lane)]);
                    }
                }
            }
        }
        Values::new()
    }

    /// Regroups up to a block of components into a small vector for each lane.
    fn pieces_by_lane(&mut self, components: &[Value], block: u16) -> Vec<Value> {
        let lanes = self.gang.lanes;
        let count = components.len() as u16;
        if let Some(word) = self.word_of(self.b.ty(components[0]).with_lanes(count)) {
            let words = self.pack(components, word);
            return (0..lanes).map(|lane| self.b.extract(words, lane)).collect();
        }
        let padded = count.next_power_of_two();
        let mut sources = Values::from(components);
        sources.resize(padded.into(), components[components.len() - 1]);
        let mut pieces = vec![components[0]; lanes.into()];
        for (index, vector) in (0..).zip(transposes::interleave(&mut self.b, sources, block)) {
            for (slot, lane) in
                (0..).zip(transposes::lanes_of_interleaved(index, padded, block, lanes))
            {
                let first: u16 = slot * padded;
                pieces[usize::from(lane)] = self.b.shuffle(&[vector], first..first + count);
            }
        }
        pieces
    }

    /// Stores a scalar or vector `offset` elements after a lane's address.
    pub fn store_piece(&mut self, mem: MemRef, lane: u16, offset: i64, piece: Value) {
        let address = self.address(mem, lane, offset);
        let access = self.piece_access(mem);
        self.b.effect(Op::Store(access), &[address, piece]);
    }
}
