//! Rewrites each address in a near object as `base + sum + constant`, with a 32-bit sum.
//!
//! An offset into a near object is known from its low 32 bits, whatever widths the source computed
//! it in and whether or not they wrapped. So extensions drop out, strides become plain to see,
//! neighbouring accesses share all but their constant, and gathers take 32-bit indices.
//!
//! This holds only for pointers that are accessed. One that is merely compared, such as the end of
//! a loop, may lie far outside its object, so comparisons keep all their bits.

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{
    BinaryOp, Builder, CastOp, Function, Module, Op, Query, SecondaryMap, Type, Value,
};
use manylane_opt::Ranges;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::{Origin, Origins};
use crate::edit::{address_count, as_pointer, rewrite};
use crate::gang::Setting;

/// How far an expression is taken apart.
const DEPTH: u32 = 12;
const MOST_TERMS: usize = 8;

/// A term at most this large may be added to the pointer by itself. The rest of the sum then still
/// fits in 32 bits, as an object with its margins takes 3 GiB.
const SMALL: i64 = 1 << 25;

/// A sum of multiples of integers, modulo 2³².
#[derive(Clone, Default)]
struct Sum {
    terms: SmallVec<[(Value, i32); 4]>,
    constant: i32,
}

impl Sum {
    fn of(value: Value) -> Sum {
        Sum { terms: SmallVec::from_slice(&[(value, 1)]), constant: 0 }
    }

    fn plus(mut self, other: &Sum, factor: i32) -> Sum {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(value, times) in &other.terms {
            let times = times.wrapping_mul(factor);
            match self.terms.iter_mut().find(|term| term.0 == value) {
                Some(term) => term.1 = term.1.wrapping_add(times),
                None => self.terms.push((value, times)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

/// How often a value changes. Sums add the steadiest terms first, so that those can be hoisted.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    loop_depth: u32,
    /// 0 for no id; otherwise higher for the ids that change faster.
    id: u8,
}

pub fn simplify_addresses(function: &mut Function, setting: &Setting) {
    let origins = Origins::new(function);
    let mut pass = Addresses {
        module: setting.module,
        ranks: ranks(function),
        ranges: Ranges::new(function, &setting.context()),
        offset_params: add_offset_params(function, &origins),
        origins,
        sums: FxHashMap::default(),
        places: FxHashMap::default(),
    };
    rewrite(function, |b, inst| {
        pass.instruction(b, inst);
        None
    });
    pass.feed_offset_params(function);
}

fn ranks(function: &Function) -> SecondaryMap<Value, Rank> {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let mut ranks = SecondaryMap::<Value, Rank>::new();
    // Twice, so that what a loop's later rounds bring is seen.
    for &block in cfg.order.iter().chain(&cfg.order) {
        let loop_depth = loops.around(block).count() as u32;
        function[block].params.iter().for_each(|&param| ranks[param].loop_depth = loop_depth);
        for &value in &function[block].insts {
            let inst = &function[value];
            let args = || inst.args.iter().map(|&arg| ranks[arg]);
            let id = match inst.op {
                Op::Query(Query::GlobalId | Query::LocalId, dimension) => 3 - dimension,
                Op::Query(Query::Lane, _) | Op::Atomic(_) | Op::Call(_) | Op::Collective(..) => 3,
                _ => args().map(|rank| rank.id).max().unwrap_or(0),
            };
            let own = if inst.op.is_pure() { 0 } else { loop_depth };
            let loop_depth = args().map(|rank| rank.loop_depth).fold(own, u32::max);
            ranks[value] = Rank { loop_depth, id };
        }
        for edge in function[block].terminator.edges() {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                ranks[param].id = ranks[param].id.max(ranks[arg].id);
            }
        }
    }
    ranks
}

/// Gives each block parameter that always points into one near object a twin, for its offset.
fn add_offset_params(function: &mut Function, origins: &Origins) -> FxHashMap<Value, Value> {
    let mut twins = FxHashMap::default();
    for block in manylane_ir::cfg::reverse_postorder(function).into_iter().skip(1) {
        for param in function[block].params.clone() {
            if origins.is_near(param) && origins.of(param) != Origin::Other {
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

struct Addresses<'a> {
    module: &'a Module,
    origins: Origins,
    ranks: SecondaryMap<Value, Rank>,
    ranges: Ranges,
    offset_params: FxHashMap<Value, Value>,
    sums: FxHashMap<Value, Sum>,
    places: FxHashMap<Value, (Base, Sum)>,
}

impl Addresses<'_> {
    fn instruction(&mut self, b: &mut Builder, value: Value) {
        let inst = b.function[value].clone();
        if self.origins.is_near(value) {
            let place = self.derive(b, value);
            self.places.insert(value, place);
        }
        for (index, &pointer) in inst.args.iter().enumerate().take(address_count(&inst.op)) {
            if self.origins.is_near(pointer) {
                b.function[value].args[index] = self.build_address(b, pointer);
            }
        }
    }

    fn place(&self, pointer: Value) -> (Base, Sum) {
        let origin = self.origins.of(pointer);
        match (self.places.get(&pointer), self.offset_params.get(&pointer)) {
            (Some(place), _) => place.clone(),
            (_, Some(&offset)) => (Base::Start(origin), Sum::of(offset)),
            _ if matches!(origin, Origin::Other | Origin::Nothing) => {
                (Base::Pointer(pointer), Sum::default())
            }
            _ => (Base::Start(origin), Sum::default()),
        }
    }

    /// The place of a pointer that an instruction yields.
    fn derive(&mut self, b: &mut Builder, pointer: Value) -> (Base, Sum) {
        let inst = b.function[pointer].clone();
        match inst.op {
            Op::Cast(CastOp::Space) => self.place(inst.args[0]),
            Op::PtrAdd => {
                let (base, sum) = self.place(inst.args[0]);
                let sum = sum.plus(&self.sum(b.function, inst.args[1], 0), 1);
                if sum.terms.len() <= MOST_TERMS {
                    return (base, sum);
                }
                let total = self.build_sum(b, &sum, 0);
                self.ranks[total] = self.ranks[pointer];
                (base, Sum::of(total))
            }
            Op::Select if self.origins.of(pointer) != Origin::Other => {
                let [x, y] = [1, 2].map(|arm| self.build_sum(b, &self.place(inst.args[arm]).1, 0));
                let offset = b.select(inst.args[0], x, y);
                self.ranks[offset] = self.ranks[pointer];
                (Base::Start(self.origins.of(pointer)), Sum::of(offset))
            }
            _ => self.place(pointer),
        }
    }

    fn sum(&mut self, function: &Function, value: Value, depth: u32) -> Sum {
        if let Some(constant) = function.as_signed(value) {
            return Sum { constant: constant as i32, ..Sum::default() };
        }
        if let Some(sum) = self.sums.get(&value) {
            return sum.clone();
        }
        let inst = &function[value];
        let is_wide = |value: &Value| matches!(function.ty(*value), Type::I32 | Type::I64);
        let constant = inst.args.get(1).and_then(|&right| function.as_signed(right));
        let mut operand = |index: usize| self.sum(function, inst.args[index], depth + 1);
        let sum = match (&inst.op, constant) {
            _ if depth == DEPTH || !inst.args.iter().all(is_wide) => Sum::of(value),
            (Op::Binary(BinaryOp::Add), _) => operand(0).plus(&operand(1), 1),
            (Op::Binary(BinaryOp::Sub), _) => operand(0).plus(&operand(1), -1),
            (Op::Binary(BinaryOp::Mul), Some(factor)) => {
                Sum::default().plus(&operand(0), factor as i32)
            }
            (Op::Binary(BinaryOp::Shl), Some(count @ 0..32)) => {
                Sum::default().plus(&operand(0), 1 << count)
            }
            (Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc), _) => operand(0),
            _ => Sum::of(value),
        };
        let sum = if sum.terms.len() > MOST_TERMS { Sum::of(value) } else { sum };
        self.sums.insert(value, sum.clone());
        sum
    }

    fn build_address(&mut self, b: &mut Builder, pointer: Value) -> Value {
        let (base, mut sum) = self.place(pointer);
        let mut address = match base {
            Base::Pointer(base) | Base::Start(Origin::Param(base)) => base,
            Base::Start(Origin::Slot(slot)) => b.slot_address(slot),
            Base::Start(Origin::Global(global)) => {
                b.emit(Op::GlobalAddress(global), Type::ptr(self.module.globals[global].space), &[])
            }
            Base::Start(Origin::Other | Origin::Nothing) => unreachable!("those have no start"),
        };
        if b.ty(address) != b.ty(pointer) {
            address = as_pointer(b, address, b.ty(pointer));
        }
        // A small counter that stands apart becomes an addressing mode, shared by all rows.
        let mut counters = Sum::default();
        sum.terms.retain(|&mut (value, factor)| {
            let is_counter = self.is_small_counter(b.function, value, factor);
            counters.terms.extend(is_counter.then_some((value, factor)));
            !is_counter
        });
        let constant = i64::from(sum.constant);
        let constant = if constant.abs() <= SMALL { std::mem::take(&mut sum.constant) } else { 0 };
        for part in [sum, counters] {
            if !part.terms.is_empty() || part.constant != 0 {
                let offset = self.build_sum(b, &part, 0);
                address = b.ptr_add(address, offset);
            }
        }
        b.ptr_add_imm(address, constant.into())
    }

    fn is_small_counter(&self, function: &Function, value: Value, factor: i32) -> bool {
        let (rank, range) = (self.ranks[value], self.ranges.of(function, value));
        let reach = range.smin.unsigned_abs().max(range.smax.unsigned_abs());
        let reach = reach.saturating_mul(factor.unsigned_abs().into());
        rank.loop_depth > 0 && rank.id == 0 && reach <= SMALL as u64
    }

    fn build_sum(&mut self, b: &mut Builder, sum: &Sum, depth: u32) -> Value {
        let mut terms = sum.terms.clone();
        terms.sort_by_key(|&(value, _)| (self.ranks[value], value));
        let shift = terms.iter().map(|term| term.1.trailing_zeros()).min().unwrap_or(0);
        let mut total = None;
        for (value, factor) in terms {
            let term = self.low_half(b, value, depth);
            let term = b.binary_imm(BinaryOp::Mul, term, (factor >> shift).into());
            total = Some(total.map_or(term, |total| b.binary(BinaryOp::Add, total, term)));
        }
        let total = total.unwrap_or_else(|| b.int(Type::I32, 0));
        let total = b.binary_imm(BinaryOp::Shl, total, shift.into());
        b.binary_imm(BinaryOp::Add, total, sum.constant.into())
    }

    /// The low 32 bits of a term.
    fn low_half(&mut self, b: &mut Builder, value: Value, depth: u32) -> Value {
        let inst = b.function[value].clone();
        match inst.op {
            _ if inst.ty == Type::I32 => value,
            Op::Binary(BinaryOp::Mul) if depth < 3 => {
                let [x, y] = [0, 1].map(|index| {
                    let sum = self.sum(b.function, inst.args[index], 0);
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
                        let (_, sum) = self.place(edge.args[index]);
                        edge.args.push(self.build_sum(&mut b, &sum, 0));
                    }
                }
            }
            function[block].terminator = terminator;
        }
    }
}
