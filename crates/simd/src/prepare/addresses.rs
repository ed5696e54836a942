//! Rewrites each address in a near object as `base + sum + constant`, with a 32-bit sum.
//!
//! ```text
//! a + 4 * sext(y * w + x + 1)    =>    a + ((y * w + x) << 2) + 4
//! ```
//!
//! An offset into a near object is known from its low 32 bits, whatever widths the source computed
//! it in and whether or not they wrapped. So extensions drop out, strides become plain to see,
//! neighbouring accesses share all but their constant, and gathers take 32-bit indices.
//!
//! This holds only for pointers that are accessed. One that is merely compared, such as the end of
//! a loop, may lie far outside its object, so comparisons keep all their bits.

use manylane_analysis::{Affine, Affines, Origin, Provenance, Ranges, Rank, Uniformity, ranks};
use manylane_ir::{BinaryOp, Builder, CastOp, Function, Module, Op, SecondaryMap, Type, Value};
use rustc_hash::FxHashMap;

use crate::edit::{address_count, as_pointer, rewrite};
use crate::gang::Setting;

/// A term at most this large may be added to the pointer by itself. The rest of the sum then still
/// fits in 32 bits, as an object with its margins takes 3 GiB.
const SMALL: i64 = 1 << 25;

pub fn simplify_addresses(function: &mut Function, setting: &Setting) {
    let provenance = Provenance::new(function);
    let mut pass = Addresses {
        module: setting.module,
        ranks: ranks(function, &Uniformity::of_work_items(function, 0)),
        ranges: Ranges::new(function, &setting.context()),
        offset_params: add_offset_params(function, &provenance),
        provenance,
        affines: Affines::modulo(32),
        known: FxHashMap::default(),
    };
    rewrite(function, |b, inst| {
        pass.instruction(b, inst);
        None
    });
    pass.feed_offset_params(function);
}

/// Gives each block parameter that always points into one near object a second parameter, which
/// holds its offset in the object.
fn add_offset_params(function: &mut Function, provenance: &Provenance) -> FxHashMap<Value, Value> {
    let mut twins = FxHashMap::default();
    for block in manylane_ir::cfg::reverse_postorder(function).into_iter().skip(1) {
        for param in function[block].params.clone() {
            if provenance.is_near(param) && provenance.of(param).is_single() {
                twins.insert(param, function.add_param(block, Type::I32));
            }
        }
    }
    twins
}

/// What an address is counted from.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Start(Origin),
    /// A pointer into one of several objects.
    Pointer(Value),
}

/// A pointer, as a base and a 32-bit offset.
#[derive(Clone)]
struct Address {
    base: Base,
    offset: Affine,
}

struct Addresses<'a> {
    module: &'a Module,
    provenance: Provenance,
    ranks: SecondaryMap<Value, Rank>,
    ranges: Ranges,
    offset_params: FxHashMap<Value, Value>,
    affines: Affines<'a>,
    known: FxHashMap<Value, Address>,
}

impl Addresses<'_> {
    fn instruction(&mut self, b: &mut Builder, value: Value) {
        let inst = b.function[value].clone();
        if self.provenance.is_near(value) {
            let address = self.derive(b, value);
            self.known.insert(value, address);
        }
        for (index, &pointer) in inst.args.iter().enumerate().take(address_count(&inst.op)) {
            if self.provenance.is_near(pointer) {
                b.function[value].args[index] = self.build_address(b, pointer);
            }
        }
    }

    fn address_of(&self, pointer: Value) -> Address {
        self.known.get(&pointer).cloned().unwrap_or_else(|| {
            let origin = self.provenance.of(pointer);
            let base =
                if origin.is_single() { Base::Start(origin) } else { Base::Pointer(pointer) };
            let offset = self.offset_params.get(&pointer).copied().map(Affine::term);
            Address { base, offset: offset.unwrap_or_default() }
        })
    }

    /// The address of a pointer that an instruction yields.
    fn derive(&mut self, b: &mut Builder, pointer: Value) -> Address {
        let inst = b.function[pointer].clone();
        match inst.op {
            Op::Cast(CastOp::Space) => self.address_of(inst.args[0]),
            Op::PtrAdd => {
                let Address { base, offset } = self.address_of(inst.args[0]);
                let sum = offset.plus(&self.affines.of(b.function, inst.args[1]), 1, 32);
                if sum.terms.len() <= Affine::MOST_TERMS {
                    return Address { base, offset: sum };
                }
                let total = self.build_sum(b, &sum, 0);
                self.ranks[total] = self.ranks[pointer];
                Address { base, offset: Affine::term(total) }
            }
            Op::Select if self.provenance.of(pointer).is_single() => {
                let [x, y] = [1, 2].map(|arm| self.build_offset(b, inst.args[arm]));
                let offset = b.select(inst.args[0], x, y);
                self.ranks[offset] = self.ranks[pointer];
                let base = Base::Start(self.provenance.of(pointer));
                Address { base, offset: Affine::term(offset) }
            }
            _ => self.address_of(pointer),
        }
    }

    fn build_offset(&mut self, b: &mut Builder, pointer: Value) -> Value {
        self.build_sum(b, &self.address_of(pointer).offset, 0)
    }

    fn build_address(&mut self, b: &mut Builder, pointer: Value) -> Value {
        let Address { base, offset: mut sum } = self.address_of(pointer);
        let mut address = match base {
            Base::Pointer(base) | Base::Start(Origin::Given(base)) => base,
            Base::Start(Origin::Slot(slot)) => b.slot_address(slot),
            Base::Start(Origin::Global(global)) => {
                b.emit(Op::GlobalAddress(global), Type::ptr(self.module.globals[global].space), &[])
            }
            Base::Start(_) => unreachable!("only a single object has a start"),
        };
        if b.ty(address) != b.ty(pointer) {
            address = as_pointer(b, address, b.ty(pointer));
        }
        // A small uniform loop counter is added last, so that all rows can share it as an index
        // register.
        let mut counters = Affine::default();
        sum.terms.retain(|&mut (value, factor)| {
            let is_counter = self.is_small_counter(b.function, value, factor);
            counters.terms.extend(is_counter.then_some((value, factor)));
            !is_counter
        });
        let constant =
            if sum.constant.abs() <= SMALL { std::mem::take(&mut sum.constant) } else { 0 };
        for part in [sum, counters] {
            if !part.terms.is_empty() || part.constant != 0 {
                let offset = self.build_sum(b, &part, 0);
                address = b.ptr_add(address, offset);
            }
        }
        b.ptr_add_imm(address, constant)
    }

    fn is_small_counter(&self, function: &Function, value: Value, factor: i64) -> bool {
        let rank = self.ranks[value];
        let range = self.ranges.of(function, value);
        let reach = range.smin.unsigned_abs().max(range.smax.unsigned_abs());
        let reach = reach.saturating_mul(factor.unsigned_abs());
        rank.loop_depth > 0 && rank.fastest_axis == 0 && reach <= SMALL as u64
    }

    fn build_sum(&mut self, b: &mut Builder, sum: &Affine, depth: u32) -> Value {
        let mut terms = sum.terms.clone();
        terms.sort_by_key(|&(value, _)| (self.ranks[value], value));
        let shift = terms.iter().map(|(_, factor)| factor.trailing_zeros()).min().unwrap_or(0);
        let mut total = None;
        for (value, factor) in terms {
            let term = self.low_half(b, value, depth);
            let term = b.binary_imm(BinaryOp::Mul, term, factor >> shift);
            total = Some(total.map_or(term, |total| b.binary(BinaryOp::Add, total, term)));
        }
        let total = total.unwrap_or_else(|| b.int(Type::I32, 0));
        let total = b.binary_imm(BinaryOp::Shl, total, shift.into());
        b.binary_imm(BinaryOp::Add, total, sum.constant)
    }

    /// The low 32 bits of a term.
    fn low_half(&mut self, b: &mut Builder, value: Value, depth: u32) -> Value {
        let inst = b.function[value].clone();
        match inst.op {
            _ if inst.ty == Type::I32 => value,
            Op::Binary(BinaryOp::Mul) if depth < 3 => {
                let [x, y] = [0, 1].map(|index| {
                    let sum = self.affines.of(b.function, inst.args[index]);
                    self.build_sum(b, &sum, depth + 1)
                });
                b.binary(BinaryOp::Mul, x, y)
            }
            Op::Cast(op @ (CastOp::Sext | CastOp::Zext)) => {
                b.resize(inst.args[0], Type::I32, op == CastOp::Sext)
            }
            _ => b.resize(value, Type::I32, false),
        }
    }

    fn feed_offset_params(&mut self, function: &mut Function) {
        for block in manylane_ir::cfg::reverse_postorder(function) {
            let mut terminator = std::mem::take(&mut function[block].terminator);
            let mut b = Builder::new(function, block);
            for edge in terminator.edges_mut() {
                for index in 0..edge.args.len() {
                    if self.offset_params.contains_key(&b.function[edge.block].params[index]) {
                        edge.args.push(self.build_offset(&mut b, edge.args[index]));
                    }
                }
            }
            function[block].terminator = terminator;
        }
    }
}
