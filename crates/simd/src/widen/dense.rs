//! Accesses whose lanes lie a few elements apart, as pixels and the fields of small structs do.
//! They move whole vectors, and shuffle. LLVM calls these interleaved accesses.

use manylane_ir::{BinaryOp, Op, Type, Value};
use manylane_target::{Features, Target};

use super::forms::{On, Values};
use super::mem_ref::MemRef;
use super::{Widener, transposes};

/// Up to this stride, whole registers are shuffled where that is cheap.
pub const WIDEST_FREE_STRIDE: u16 = 8;

/// How such lanes lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dense {
    /// In elements.
    pub stride: u16,
    pub descends: bool,
}

impl Widener<'_> {
    /// Whether lanes that lie so many elements apart are best moved together.
    pub fn is_dense(&self, ty: Type, stride: u16) -> bool {
        let is_free = shuffles_freely(self.target, self.element_bytes(ty) as u32);
        let any_stride = if is_free { WIDEST_FREE_STRIDE } else { 4 };
        self.is_structured(ty, stride)
            || (ty.lanes..self.dense_block_lanes(ty, stride).max(2)).contains(&stride)
                && (stride <= any_stride || stride.is_power_of_two())
    }

    /// Whether the lanes are whole records, which one instruction takes apart or puts together.
    fn is_structured(&self, ty: Type, stride: u16) -> bool {
        let field_bytes = u32::from(self.gang.lanes) * self.element_bytes(ty) as u32;
        self.target.has_structured_access()
            && stride == ty.lanes
            && (2..=4).contains(&stride)
            && field_bytes.is_multiple_of(self.target.vector_bytes())
    }

    fn load_structured(&mut self, mem: MemRef, dense: Dense) -> Values {
        let (lanes, stride) = (self.gang.lanes, dense.stride);
        let records = self.load_piece(mem, self.lowest_lane(dense), 0, lanes * stride);
        let field = |index| {
            let field = self.b.shuffle(&[records], (0..lanes).map(|lane| lane * stride + index));
            self.in_memory_order(field, dense)
        };
        (0..stride).map(field).collect()
    }

    fn store_structured(&mut self, mem: MemRef, dense: Dense, fields: &[Value]) {
        let (lanes, stride) = (self.gang.lanes, dense.stride);
        // A shuffle has at most two sources.
        let pair = |two: &[Value]| self.b.shuffle(&[two[0], two[two.len() - 1]], 0..2 * lanes);
        let pairs: Values = fields.chunks(2).map(pair).collect();
        let fields = self.b.shuffle(&pairs, 0..lanes * stride);
        let picks = (0..lanes * stride).map(|lane| lane % stride * lanes + lane / stride);
        let records = self.b.shuffle(&[fields], picks);
        self.store_piece(mem, self.lowest_lane(dense), 0, records);
    }

    /// Whether the access can leave out lanes and gaps at little cost.
    pub fn can_mask_dense(&self, ty: Type) -> bool {
        (self.target.has_mask_registers() || self.target.is_dsp()) && self.has_masked_access(ty)
    }

    /// Loads everything from the lowest lane's address to the highest one's, and takes it apart.
    /// Unless all lanes are on, it must be [possible to mask](Self::can_mask_dense).
    pub fn load_dense(&mut self, mem: MemRef, dense: Dense, on: On) -> Values {
        if self.is_structured(mem.ty, dense.stride) {
            return self.load_structured(mem, dense);
        }
        let block = self.dense_block_lanes(mem.ty, dense.stride);
        let stride = dense.stride;
        let pieces = match on {
            On::All => self.load_blocks(mem, dense, block),
            _ => {
                let lanes = self.gang.lanes;
                let access = self.piece_access(mem);
                let mut pieces = Vec::new();
                for (address, mask) in self.masked_runs(mem, dense, on) {
                    let ty = mem.ty.with_lanes(lanes);
                    let run = self.b.emit(Op::MaskedLoad(access), ty, &[address, mask]);
                    let starts = (0..lanes).step_by(block.into());
                    pieces.extend(starts.map(|start| self.b.shuffle(&[run], start..start + block)));
                }
                pieces
            }
        };
        let interleaved = (0..usize::from(stride)).map(|first| {
            let own: Vec<_> = pieces[first..].iter().copied().step_by(stride.into()).collect();
            self.b.concat(&own)
        });
        let interleaved = interleaved.collect();
        let components = transposes::deinterleave(&mut self.b, interleaved, block);
        let used = &components[..mem.ty.lanes.into()];
        used.iter().map(|&component| self.in_memory_order(component, dense)).collect()
    }

    fn load_blocks(&mut self, mem: MemRef, dense: Dense, block: u16) -> Vec<Value> {
        let last = self.gang.lanes / block * dense.stride - 1;
        let lowest = self.lowest_lane(dense);
        let gap = dense.stride - mem.ty.lanes;
        let piece = |index: u16| {
            let start = i64::from(index) * i64::from(block);
            if index < last || gap == 0 {
                return self.load_piece(mem, lowest, start, block);
            }
            // The gap after the highest lane may lie outside the object.
            let early = self.load_piece(mem, lowest, start - i64::from(gap), block);
            self.b.shuffle(&[early], (0..block).map(|lane| (lane + gap) % block))
        };
        (0..=last).map(piece).collect()
    }

    /// Unless all lanes are on and leave no gaps, it must be [possible to mask](Self::can_mask_dense).
    pub fn store_dense(&mut self, mem: MemRef, dense: Dense, on: On, components: &[Value]) {
        let block = self.dense_block_lanes(mem.ty, dense.stride);
        let stride = dense.stride;
        let mut fields: Values =
            components.iter().map(|&c| self.in_memory_order(c, dense)).collect();
        if self.is_structured(mem.ty, stride) {
            return self.store_structured(mem, dense, &fields);
        }
        fields.resize(stride.into(), fields[0]);
        let interleaved = transposes::interleave(&mut self.b, fields, block);
        let piece = |index: u16| {
            let first = index / stride * block;
            self.b.shuffle(&[interleaved[usize::from(index % stride)]], first..first + block)
        };
        let pieces: Vec<Value> = (0..self.gang.lanes / block * stride).map(piece).collect();
        if matches!(on, On::All) && stride == mem.ty.lanes {
            for (index, piece) in (0..).zip(pieces) {
                self.store_piece(mem, self.lowest_lane(dense), index * i64::from(block), piece);
            }
            return;
        }
        let runs = pieces.chunks((self.gang.lanes / block).into());
        for ((address, mask), run) in self.masked_runs(mem, dense, on).into_iter().zip(runs) {
            let run = self.b.concat(run);
            let access = self.piece_access(mem);
            self.b.effect(Op::MaskedStore(access), &[address, run, mask]);
        }
    }

    /// For each run of as many elements as there are lanes: its address, and which are wanted.
    fn masked_runs(&mut self, mem: MemRef, dense: Dense, on: On) -> Vec<(Value, Value)> {
        let lanes = self.gang.lanes;
        let stride = dense.stride;
        let on = self.mask_vector(on);
        let on = self.in_memory_order(on, dense);
        let run = |index: u16| {
            let elements = index * lanes..(index + 1) * lanes;
            let is_field = |element| u64::from(element % stride < mem.ty.lanes);
            let fields: Vec<u64> = elements.clone().map(is_field).collect();
            let fields = self.b.function.constant_lanes(Type::BOOL, &fields);
            let owners = self.b.shuffle(&[on], elements.clone().map(|element| element / stride));
            let address = self.address(mem, self.lowest_lane(dense), elements.start.into());
            (address, self.b.binary(BinaryOp::And, owners, fields))
        };
        (0..stride).map(run).collect()
    }

    fn lowest_lane(&self, dense: Dense) -> u16 {
        if dense.descends { self.gang.lanes - 1 } else { 0 }
    }

    /// Turns a vector from the lanes' order to that of their addresses, or back.
    fn in_memory_order(&mut self, vector: Value, dense: Dense) -> Value {
        if dense.descends { self.b.shuffle(&[vector], (0..self.gang.lanes).rev()) } else { vector }
    }

    fn dense_block_lanes(&self, ty: Type, stride: u16) -> u16 {
        let bytes = self.element_bytes(ty) as u32;
        match stride {
            1 => self.gang.lanes,
            ..=WIDEST_FREE_STRIDE if shuffles_freely(self.target, bytes) => {
                self.gang.lanes.min((self.target.vector_bytes() / bytes) as u16)
            }
            _ => self.block_lanes(ty),
        }
    }
}

/// Whether any shuffle of two registers of such elements is one instruction.
pub fn shuffles_freely(target: &Target, element_bytes: u32) -> bool {
    target.has(if element_bytes == 1 { Features::AVX512_ICELAKE } else { Features::AVX512 })
}
