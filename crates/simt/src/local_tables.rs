//! Has each block copy the small tables that it reads into local memory.
//!
//! The cache takes a turn for each line that a warp's threads read, and local memory only for
//! those that meet in one bank. Its addresses are cheaper too.

use manylane_analysis::{Affines, Context, Origin, Provenance, Ranges};
use manylane_ir::{
    Access, AddressSpace, BinaryOp, Builder, Function, Global, GlobalData, Op, PrimaryMap, Scope,
    Type, Value,
};
use rustc_hash::FxHashMap;

use crate::bulk::Bulk;
use crate::frequency::frequencies;
use crate::local_memory::{STATIC_LOCAL_BYTES, take_room};
use crate::offsets::{ACCESS_BYTES, clamped_offset, thread_number};

/// The most loads that a thread makes to copy one table.
const MOST_STEPS: u32 = 32;

/// An object that nothing changes while the kernel runs.
#[derive(Clone, Copy)]
pub struct Table {
    pub origin: Origin,
    pub bytes: u32,
    align: u32,
    /// How many times a thread is expected to load from it, at places that are not constant.
    pub loads: f64,
}

impl Table {
    /// Whether the threads of a block read it often enough to repay the copy.
    pub fn pays(&self, threads: u32) -> bool {
        let steps = self.bytes.div_ceil(self.align * threads);
        steps <= MOST_STEPS && self.loads >= f64::from(4 * steps)
    }

    fn start(&self, b: &mut Builder) -> Value {
        match self.origin {
            Origin::Given(param) => param,
            Origin::Global(id) => {
                b.emit(Op::GlobalAddress(id), Type::ptr(AddressSpace::Constant), &[])
            }
            _ => unreachable!("a table is a parameter or a constant"),
        }
    }

    /// Threads that have nothing left to copy repeat the last piece, so that none branches.
    fn copy(&self, b: &mut Builder, to: Value, shape: [u32; 3]) {
        let threads: u32 = shape.iter().product();
        let from = self.start(b);
        let whole = self.bytes / self.align * self.align;
        for (range, size) in [(0..whole, self.align), (whole..self.bytes, 1)] {
            for first in range.clone().step_by((size * threads) as usize) {
                let thread = thread_number(b, shape);
                let own = b.binary_imm(BinaryOp::Mul, thread, size.into());
                let offset = b.binary_imm(BinaryOp::Add, own, first.into());
                let offset = b.binary_imm(BinaryOp::Umin, offset, (range.end - size).into());
                let [from, to] = [from, to].map(|start| b.ptr_add(start, offset));
                Bulk { to, from, access: Access::aligned(size) }.in_line(b, size);
            }
        }
    }
}

/// The busiest for its size comes first.
pub fn tables(function: &Function, context: &Context, ranges: &Ranges) -> Vec<Table> {
    let provenance = Provenance::new(function);
    let frequencies = frequencies(function, ranges);
    let unchanging = provenance.unchanging_params(function);
    let table = |origin: Origin| {
        let (bytes, align) = match origin {
            Origin::Given(param) if unchanging.contains(&param) => {
                let facts = function.pointer_facts[param];
                (facts.size?, 1 << facts.align_log2)
            }
            Origin::Global(id) => {
                let is_constant = |it: &&GlobalData| it.space == AddressSpace::Constant;
                context.global(id).filter(is_constant).map(|it| (it.size, it.align))?
            }
            _ => return None,
        };
        let align = align.min(ACCESS_BYTES);
        let fits = (1..=STATIC_LOCAL_BYTES).contains(&bytes);
        fits.then_some(Table { origin, bytes: bytes as u32, align, loads: 0.0 })
    };
    let mut affines = Affines::modulo(32);
    let mut tables = Vec::<Table>::new();
    let mut places = FxHashMap::default();
    for &block in &ranges.cfg().order {
        for inst in function[block].insts.iter().map(|&inst| &function[inst]) {
            if matches!(inst.op, Op::Load(_))
                && let Some(table) = table(provenance.of(inst.args[0]))
                && affines.of(function, inst.args[0]).terms.len() > 1
            {
                let place = *places.entry(table.origin).or_insert_with(|| {
                    tables.push(table);
                    tables.len() - 1
                });
                tables[place].loads += frequencies[block];
            }
        }
    }
    let density = |table: &Table| table.loads / f64::from(table.bytes);
    tables.sort_by(|a, b| density(b).total_cmp(&density(a)));
    tables
}

/// Copies as many as pay and fit in `room` bytes, for whole blocks of this shape.
pub fn copy_tables(
    function: &mut Function,
    globals: &mut PrimaryMap<Global, GlobalData>,
    context: &Context,
    shape: [u32; 3],
    mut room: u64,
) {
    let ranges = Ranges::new(function, context);
    let mut chosen = tables(function, &context.with_globals(globals), &ranges);
    chosen.retain(|table| table.pays(shape.iter().product()));
    let mut copies = FxHashMap::default();
    let body = std::mem::take(&mut function[Function::ENTRY].insts);
    let mut b = Builder::new(function, Function::ENTRY);
    for table in chosen {
        let Some(copy) = take_room(globals, &mut room, table.bytes.into()) else { continue };
        let copy = b.emit(Op::GlobalAddress(copy), Type::ptr(AddressSpace::Local), &[]);
        table.copy(&mut b, copy, shape);
        copies.insert(table.origin, (table, copy));
    }
    if !copies.is_empty() {
        b.effect(Op::Barrier(Scope::WorkGroup), &[]);
    }
    let prologue = std::mem::replace(&mut function[Function::ENTRY].insts, body);

    let provenance = Provenance::new(function);
    let mut affines = Affines::modulo(32);
    for &block in &ranges.cfg().order {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Load(access) = function[inst].op
                && let pointer = function[inst].args[0]
                && let Some(&(table, copy)) = copies.get(&provenance.of(pointer))
                && let Some(last) = table.bytes.checked_sub(function.ty(inst).bytes(64))
                && access.align.min(ACCESS_BYTES) <= table.align
            {
                let align = access.align.min(ACCESS_BYTES);
                let address = affines.of(function, pointer);
                let mut b = Builder { span: function[inst].span, function, block };
                let start = table.start(&mut b);
                let offset = clamped_offset(&mut b, &ranges, address, start, last / align * align);
                b.function[inst].args[0] = b.ptr_add(copy, offset);
                function[inst].op = Op::Load(Access { align, ..access });
            }
            function[block].insts.push(inst);
        }
    }
    function[Function::ENTRY].insts.splice(0..0, prologue);
}
