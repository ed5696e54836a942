//! Statements, and the control flow around them.

use manylane_ir::{BinaryOp, Block, Comparison, Edge, Terminator, Type, Value};

use crate::Features;
use crate::generator::{Counter, Generator, Spread};
use crate::kernel::{MAX_TRIPS, Param};

/// Makes a statement that may hold so many others.
type Statement<'a> = fn(&mut Generator<'a>, u32);

impl<'a> Generator<'a> {
    /// About `size` statements, counting nested ones.
    pub fn statements(&mut self, mut size: u32) {
        while size > 0 {
            let share = if self.one_in(2) { 1 } else { self.rng.u32(1..=size) };
            self.part(|g| g.statement(share - 1));
            size -= share;
        }
    }

    fn statement(&mut self, inner: u32) {
        let together = u32::from(self.body.control == Spread::Uniform);
        let sub_groups = together.max(self.with(Features::DIVERGENT_COLLECTIVES, 1));
        let shallow = u32::from(self.body.counters.len() < 3);
        let jumps = u32::from(self.may_jump());
        let simple: [(u32, Statement<'a>); 17] = [
            (8, |g, _| g.assignment()),
            (3, |g, _| g.store_cell()),
            (3, |g, _| g.use_fields()),
            (self.with(Features::LOOPS, 2), |g, _| g.walk_row()),
            (self.with(Features::LOOPS, 2), |g, _| g.count_near_limits()),
            (2, |g, _| g.pun()),
            (self.with(Features::ATOMICS | Features::FLOAT | Features::LOOPS, 1), |g, _| {
                g.add_by_exchange()
            }),
            (1, |g, _| g.guarded_load()),
            (1, |g, _| g.guarded_division()),
            (4 * jumps * u32::from(!self.exits().is_empty()), |g, _| g.conditional_exit()),
            (self.with(Features::PRIVATE_ARRAYS, 1), |g, _| g.bulk_update()),
            (self.with(Features::GENERIC_POINTERS, 1), |g, _| g.update_through_pointer()),
            (self.with(Features::ATOMICS, 2), |g, _| g.atomic()),
            (self.with(Features::BARRIERS, 5 * together), |g, _| g.share()),
            (self.with(Features::GROUP_COLLECTIVES, 3 * together), |g, _| g.group_collective()),
            (self.with(Features::SUB_GROUP_COLLECTIVES, 3 * sub_groups), |g, _| {
                g.sub_group_collective()
            }),
            (2 * u32::from(self.body.borrowed.is_some()), |g, _| g.update_borrowed()),
        ];
        let compound: [(u32, Statement<'a>); 5] = [
            (4, Generator::conditional),
            (self.with(Features::LOOPS, 6 * shallow), Generator::counted_loop),
            (self.with(Features::SWITCH, 2), Generator::switch),
            (self.with(Features::GOTO, 3 * shallow * jumps), Generator::goto_tangle),
            (
                self.with(Features::CALLS, 2 * u32::from(self.body.borrowed.is_none())),
                Generator::call,
            ),
        ];
        let make = if inner == 0 { self.weigh(&simple) } else { self.weigh(&compound) };
        make(self, inner);
    }

    /// Where paths merge short of a post-dominator, it is open to passes who is together there.
    fn may_jump(&self) -> bool {
        self.body.control == Spread::Uniform || !self.has(Features::DIVERGENT_COLLECTIVES)
    }

    fn exits(&self) -> Vec<(Block, Spread)> {
        self.body.exits.iter().copied().filter(|exit| exit.1 >= self.body.control).collect()
    }

    pub fn continue_at(&mut self, block: Block) {
        self.b().jump(block, &[]);
        self.body.block = block;
    }

    /// Makes statements that a condition of this spread decides on.
    fn under(&mut self, spread: Spread, make: impl FnOnce(&mut Self)) {
        let control = self.body.control;
        let exits = self.body.exits.len();
        let counters = self.body.counters.len();
        self.body.control = control.max(spread);
        make(self);
        self.body.control = control;
        self.body.exits.truncate(exits);
        self.body.counters.truncate(counters);
    }

    pub fn only_if(&mut self, condition: Value, make: impl FnOnce(&mut Self)) {
        let then = self.new_block();
        let after = self.new_block();
        self.b().branch(condition, then, after);
        self.body.block = then;
        self.under(Spread::Varying, make);
        self.continue_at(after);
    }

    /// The spread of a construct's condition, and of the jumps within it.
    fn construct_spread(&mut self) -> Spread {
        let waits = self.features.intersects(Features::BARRIERS | Features::GROUP_COLLECTIVES);
        if waits && self.one_in(2) { Spread::Uniform } else { self.any_spread() }
    }

    /// Whether statements here may leave by a new exit from under varying conditions.
    fn jump_spread(&self) -> Spread {
        if self.has(Features::DIVERGENT_COLLECTIVES) { Spread::Uniform } else { self.body.control }
    }

    fn conditional(&mut self, size: u32) {
        let spread = self.construct_spread();
        let condition = self.condition(spread);
        let then = self.new_block();
        let otherwise = self.new_block();
        let after = self.new_block();
        self.b().branch(condition, then, otherwise);
        let first = if self.one_in(2) { size } else { self.rng.u32(1..=size) };
        self.body.function[then].cold = self.one_in(10);
        for (block, size) in [(then, first), (otherwise, size - first)] {
            self.body.block = block;
            self.under(spread, |g| g.statements(size));
            self.b().jump(after, &[]);
        }
        self.body.block = after;
    }

    fn conditional_exit(&mut self) {
        let (target, spread) = self.pick(&self.exits());
        let spread = spread.min(self.any_spread());
        let condition = self.condition(spread);
        let rest = self.new_block();
        self.b().branch(condition, target, rest);
        self.body.block = rest;
    }

    fn trip_count(&mut self, spread: Spread) -> Value {
        match self.rng.u32(..4) {
            0 => {
                let trips = self.rng.u64(1..=MAX_TRIPS);
                self.b().int(Type::I32, trips as i64)
            }
            1 => self.param(Param::Trips),
            _ => self.below(MAX_TRIPS + 1, spread),
        }
    }

    fn new_counter(&mut self, first: Value, spread: Spread) -> Counter {
        let counter = Counter { slot: self.new_slot(Type::I32, 1), limit: MAX_TRIPS, spread };
        self.store_slot(counter.slot, first);
        self.body.counters.push(counter);
        counter
    }

    fn counted_loop(&mut self, size: u32) {
        let spread = self.construct_spread();
        let bound_spread = spread.min(self.any_spread());
        let bound = self.trip_count(bound_spread);
        let zero = self.b().int(Type::I32, 0);
        let downward = self.one_in(4);
        let tests_first = !self.one_in(4);
        let step = if downward { -1 } else { self.pick(&[1, 1, 1, 2]) };
        let [test, body, latch, after] = [(); 4].map(|()| self.new_block());
        self.under(spread, |g| {
            let counter = g.new_counter(if downward { bound } else { zero }, spread);
            g.b().jump(if tests_first { test } else { body }, &[]);
            g.body.block = test;
            let count = g.load_slot(counter.slot, Type::I32);
            let (low, high) = if downward { (zero, count) } else { (count, bound) };
            let more = g.b().compare(Comparison::Slt, low, high);
            g.b().branch(more, body, after);

            g.body.block = body;
            if g.has(Features::BREAKS) {
                let spread = g.jump_spread();
                g.body.exits.extend([(after, spread), (latch, spread)]);
            }
            g.statements(size);
            g.continue_at(latch);
            let count = g.load_slot(counter.slot, Type::I32);
            let next = g.b().binary_imm(BinaryOp::Add, count, step);
            g.store_slot(counter.slot, next);
            g.b().jump(test, &[]);
        });
        self.body.block = after;
    }

    fn switch(&mut self, size: u32) {
        let spread = self.construct_spread();
        let arms: Vec<Block> = (0..self.rng.u32(2..=4)).map(|_| self.new_block()).collect();
        let value = self.below(7, spread);
        let after = self.new_block();
        let cases: Vec<u64> = (0..7).filter(|_| self.rng.bool()).collect();
        let edges: Vec<Edge> = (0..=cases.len()).map(|_| self.pick(&arms).into()).collect();
        self.b().terminate(Terminator::Switch { value, cases, edges });
        self.under(spread, |g| {
            for (index, &arm) in arms.iter().enumerate() {
                g.body.block = arm;
                g.statements(size.div_ceil(arms.len() as u32));
                let falls_through = g.may_jump() && g.one_in(3);
                g.b().jump(*arms.get(index + 1).filter(|_| falls_through).unwrap_or(&after), &[]);
            }
        });
        self.body.block = after;
    }

    /// Labels in a row, entered at two places. A counter rations the jumps backward.
    fn goto_tangle(&mut self, size: u32) {
        let divergent_collectives = self.has(Features::DIVERGENT_COLLECTIVES);
        let spread = if divergent_collectives { Spread::Uniform } else { self.construct_spread() };
        let count = self.rng.usize(2..=4);
        let labels: Vec<Block> = (0..=count).map(|_| self.new_block()).collect();
        let ration = self.trip_count(spread);
        self.under(spread, |g| {
            let counter = g.new_counter(ration, spread);
            let condition = g.condition(spread);
            let second = g.pick(&labels[1..count]);
            g.b().branch(condition, labels[0], second);
            for index in 0..count {
                g.body.block = labels[index];
                g.under(spread, |g| {
                    let exit = (g.pick(&labels[index + 1..]), g.jump_spread());
                    g.body.exits.push(exit);
                    g.statements(size.div_ceil(count as u32));
                });
                let left = g.load_slot(counter.slot, Type::I32);
                let back = g.new_block();
                let allowed = g.b().compare_imm(Comparison::Ne, left, 0);
                let wanted = g.condition(spread);
                let taken = g.b().binary(BinaryOp::And, allowed, wanted);
                g.b().branch(taken, back, labels[index + 1]);
                g.body.block = back;
                let left = g.b().binary_imm(BinaryOp::Sub, left, 1);
                g.store_slot(counter.slot, left);
                let target = g.pick(&labels[..=index]);
                g.b().jump(target, &[]);
            }
        });
        self.body.block = labels[count];
    }

    fn assignment(&mut self) {
        let control = self.body.control;
        let index = self.pick_variable(|variable| variable.spread >= control).expect("one varies");
        let ty = self.body.variables[index].ty;
        let spread = self.body.variables[index].spread;
        let value = self.expression(ty, spread, 3);
        let accumulates = !self.one_in(3);
        self.assign(index, value, accumulates);
    }

    /// Mixes a value into a varying variable, so that it reaches the results.
    pub fn absorb(&mut self, value: Value) {
        let ty = self.b().ty(value);
        let alike =
            self.pick_variable(|variable| variable.ty == ty && variable.spread == Spread::Varying);
        let value = if alike.is_some() { value } else { self.digest(value) };
        self.assign(alike.unwrap_or(0), value, true);
    }

    /// Lanes that are off hold a zero divisor.
    fn guarded_division(&mut self) {
        let divisor = self.below(4, Spread::Varying);
        let safe = self.b().compare_imm(Comparison::Ne, divisor, 0);
        self.only_if(safe, |g| {
            let op = g.pick(&[BinaryOp::Sdiv, BinaryOp::Udiv, BinaryOp::Srem, BinaryOp::Urem]);
            let dividend = g.expression(Type::I32, Spread::Varying, 1);
            let quotient = g.b().binary(op, dividend, divisor);
            g.absorb(quotient);
        });
    }
}
