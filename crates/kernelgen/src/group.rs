//! What work-items do together: local memory, barriers and collectives.
//!
//! The shared array has an element for each work-item. It is written only between two barriers,
//! so it may be read anywhere else.

use manylane_ir::{
    AddressSpace, AtomicOp, BinaryOp, CastOp, Collective, Comparison, Global, Op, Query, Scope,
    Type, Value,
};

use crate::Features;
use crate::generator::{Generator, Spread, stride_of};
use crate::indexing::Index;
use crate::kernel::Param;
use crate::memory::COMMUTING;

impl Generator<'_> {
    pub fn shared_bytes(&self) -> u64 {
        self.grid.group_items() * u64::from(stride_of(self.resources.shared_type))
    }

    /// The local linear id and the number of work-items in this group, as `i32`s.
    fn local_place(&mut self) -> (Value, Value) {
        let mut id = self.ask(Query::LocalId, 0, Type::I32);
        let mut count = self.ask(Query::LocalSize, 0, Type::I32);
        for dimension in 1..self.grid.range.dimensions {
            let [outer, size] =
                [Query::LocalId, Query::LocalSize].map(|q| self.ask(q, dimension, Type::I32));
            let start = self.b().binary(BinaryOp::Mul, outer, count);
            id = self.b().binary(BinaryOp::Add, start, id);
            count = self.b().binary(BinaryOp::Mul, count, size);
        }
        (id, count)
    }

    fn local_address(&mut self, global: Global) -> Value {
        self.b().emit(Op::GlobalAddress(global), Type::ptr(AddressSpace::Local), &[])
    }

    fn shared_element(&mut self, index: Value) -> Value {
        self.resources.shared_is_used = true;
        let base = if self.resources.shared_is_variable {
            let variable = self.resources.shared_variable.unwrap_or_else(|| {
                self.add_global("shared", AddressSpace::Local, self.shared_bytes(), Vec::new())
            });
            self.resources.shared_variable = Some(variable);
            self.local_address(variable)
        } else {
            self.param(Param::Shared)
        };
        self.offset_by(base, Index(index, 0), stride_of(self.resources.shared_type))
    }

    fn load_shared_at(&mut self, index: Value) -> Value {
        let ty = self.resources.shared_type;
        let address = self.shared_element(index);
        self.b().load(ty, address, stride_of(ty))
    }

    fn store_shared(&mut self, index: Value, value: Value) {
        let ty = self.resources.shared_type;
        let address = self.shared_element(index);
        self.b().store(address, value, stride_of(ty));
    }

    fn barrier(&mut self) {
        self.b().effect(Op::Barrier(Scope::WorkGroup), &[]);
    }

    pub fn initialize_shared(&mut self) {
        if self.resources.shared_is_used {
            let id = self.local_place().0;
            let value = self.convert(id, self.resources.shared_type);
            self.store_shared(id, value);
            self.barrier();
        }
    }

    /// Whether all groups have one size, a power of two.
    fn has_regular_groups(&self) -> bool {
        !self.has(Features::SHORT_GROUPS) && self.grid.group_items().is_power_of_two()
    }

    pub fn load_shared(&mut self, spread: Spread) -> Value {
        let (id, count) = self.local_place();
        let last = self.b().binary_imm(BinaryOp::Sub, count, 1);
        let index = match self.rng.u32(..8) {
            0 if spread == Spread::Varying => id,
            1 if spread == Spread::Varying => self.b().binary(BinaryOp::Sub, last, id),
            2 if spread == Spread::Varying => {
                let next = self.b().binary_imm(BinaryOp::Add, id, 1);
                self.b().binary(BinaryOp::Smin, next, last)
            }
            3 | 4 if spread == Spread::Varying && self.has_regular_groups() => {
                let any = self.expression(Type::I32, Spread::Uniform, 1);
                let distance = self.b().binary(BinaryOp::And, any, last);
                self.b().binary(BinaryOp::Xor, id, distance)
            }
            5 if spread == Spread::Varying && self.grid.range.dimensions == 2 => {
                let [x, y] = [0, 1].map(|dimension| self.ask(Query::LocalId, dimension, Type::I32));
                let height = self.ask(Query::LocalSize, 1, Type::I32);
                let column = self.b().binary(BinaryOp::Mul, x, height);
                self.b().binary(BinaryOp::Add, column, y)
            }
            _ => {
                let any = self.expression(Type::I32, spread, 1);
                self.b().binary(BinaryOp::Urem, any, count)
            }
        };
        self.load_shared_at(index)
    }

    /// A statement that changes local memory, and then reads it.
    pub fn share(&mut self) {
        match self.rng.u32(..6) {
            0 => self.reduce_tree(),
            1 if self.has(Features::ATOMICS) => return self.local_atomic(),
            _ => {
                let value = self.expression(self.resources.shared_type, Spread::Varying, 2);
                let condition = self.one_in(3).then(|| self.condition(Spread::Varying));
                let id = self.local_place().0;
                self.barrier();
                match condition {
                    Some(condition) => self.only_if(condition, |g| g.store_shared(id, value)),
                    None => self.store_shared(id, value),
                }
                self.barrier();
            }
        }
        let seen = self.load_shared(Spread::Varying);
        self.absorb(seen);
    }

    /// `for (s = n / 2; s > 0; s /= 2) { if (id < s) shared[id] += shared[id + s]; barrier(); }`
    fn reduce_tree(&mut self) {
        let (id, count) = self.local_place();
        let [head, body, after] = [(); 3].map(|()| self.new_block());
        let previous = self.body.function.add_param(head, Type::I32);
        self.barrier();
        self.b().jump(head, &[count]);
        self.body.block = head;
        let half = self.b().binary_imm(BinaryOp::Lshr, previous, 1);
        let more = self.b().compare_imm(Comparison::Ne, half, 0);
        self.b().branch(more, body, after);
        self.body.block = body;
        let active = self.b().compare(Comparison::Slt, id, half);
        self.only_if(active, |g| {
            let partner = g.b().binary(BinaryOp::Add, id, half);
            let theirs = g.load_shared_at(partner);
            let own = g.shared_element(id);
            let sum = g.mix_into(own, theirs, stride_of(g.resources.shared_type));
            g.store_shared(id, sum);
        });
        self.barrier();
        self.b().jump(head, &[half]);
        self.body.block = after;
    }

    /// A histogram of four bins. Any work-item may be the last one left, so all clear it.
    fn local_atomic(&mut self) {
        let bins = self
            .resources
            .local_total
            .unwrap_or_else(|| self.add_global("bins", AddressSpace::Local, 16, Vec::new()));
        self.resources.local_total = Some(bins);
        let base = self.local_address(bins);
        let zero = self.b().int(Type::I32, 0);
        self.barrier();
        for bin in 0..4 {
            let address = self.b().ptr_add_imm(base, 4 * bin);
            self.emit_atomic(AtomicOp::Exchange, Scope::WorkGroup, &[address, zero]);
        }
        self.barrier();
        let spreads = [self.any_spread(), self.any_spread()];
        let bin = self.index_below(4, spreads[0]);
        let value = self.expression(Type::I32, spreads[1], 1);
        let address = self.offset_by(base, bin, 4);
        let op = self.pick(&COMMUTING);
        let condition = self.condition(Spread::Varying);
        self.only_if(condition, |g| {
            g.emit_atomic(AtomicOp::Update(op), Scope::WorkGroup, &[address, value]);
        });
        self.barrier();
        let totals = self.b().load(Type::I32.with_lanes(4), base, 4);
        self.absorb(totals);
    }

    /// A reduction or scan. Floats are small whole numbers, so that any order gives one sum.
    fn combination(&mut self, scope: Scope) -> Value {
        use BinaryOp::*;
        let spread = self.any_spread();
        let ty = self.scalar_type();
        let (op, x) = if self.one_in(8) {
            (self.pick(&[And, Or]), self.condition(spread))
        } else if ty.is_float() && ty != Type::F16 {
            let whole = self.below(100, spread);
            (self.pick(&[Fadd, Fmin, Fmax]), self.b().cast(CastOp::SignedToFloat, whole, ty))
        } else {
            let ty = self.int_type();
            (
                self.pick(&[Add, Add, Add, Mul, And, Or, Xor, Smin, Smax, Umin, Umax]),
                self.expression(ty, spread, 1),
            )
        };
        let kinds =
            [Collective::Reduce(op), Collective::ScanInclusive(op), Collective::ScanExclusive(op)];
        let kind = self.pick(&kinds);
        let ty = self.b().ty(x);
        let result = self.b().emit(Op::Collective(kind, scope), ty, &[x]);
        if ty.is_bool() { self.b().resize(result, Type::I32, false) } else { result }
    }

    /// Takes a value from one of `count` work-items.
    fn fetch(&mut self, kind: Collective, scope: Scope, count: Value) -> Value {
        let ty = self.scalar_type();
        let spread = if kind == Collective::Broadcast { Spread::Uniform } else { Spread::Varying };
        let x = self.expression(ty, Spread::Varying, 1);
        let any = self.expression(Type::I32, spread, 1);
        let id = self.b().binary(BinaryOp::Urem, any, count);
        self.b().emit(Op::Collective(kind, scope), ty, &[x, id])
    }

    pub fn group_collective(&mut self) {
        let result = if !self.resources.returns_diverge && self.one_in(4) {
            let count = self.local_place().1;
            self.fetch(Collective::Broadcast, Scope::WorkGroup, count)
        } else {
            self.combination(Scope::WorkGroup)
        };
        self.absorb(result);
    }

    pub fn sub_group_collective(&mut self) {
        let all_present = self.body.control == Spread::Uniform;
        let result = match self.rng.u32(..6) {
            0 | 1 if all_present => {
                let (id, count) = self.local_place();
                let capacity = self.b().emit(Op::Query(Query::SubGroupCapacity, 0), Type::I32, &[]);
                let lane = self.b().binary(BinaryOp::Urem, id, capacity);
                let start = self.b().binary(BinaryOp::Sub, id, lane);
                let rest = self.b().binary(BinaryOp::Sub, count, start);
                let size = self.b().binary(BinaryOp::Umin, rest, capacity);
                let kind = self.pick(&[Collective::Broadcast, Collective::Shuffle]);
                self.fetch(kind, Scope::SubGroup, size)
            }
            2 => {
                let vote = self.condition(Spread::Varying);
                self.b().emit(
                    Op::Collective(Collective::Ballot, Scope::SubGroup),
                    Type::I64,
                    &[vote],
                )
            }
            _ => self.combination(Scope::SubGroup),
        };
        self.absorb(result);
    }
}
