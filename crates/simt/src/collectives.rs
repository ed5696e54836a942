//! Expands collectives into what a GPU has: shuffles of 32 bits, ballots, local memory and barriers.

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{
    AddressSpace, BinaryOp, Builder, CastOp, Collective, Comparison, Edge, Function, Global,
    GlobalData, Module, Op, Query, Scope, Type, UnaryOp, Value,
};

/// Of a kernel's work-group collectives, this many may have local memory to themselves.
const MOST_EXCHANGES: usize = 16;

/// The hardware that collectives are expanded for.
#[derive(Clone, Copy, Debug)]
pub struct Warps {
    /// The sub-group size, a power of two up to 64. With 1, no shuffle or ballot is left.
    pub width: u32,
    pub max_group_size: u32,
}

/// Leaves no collective but a sub-group `Shuffle` of an `i32` from a lane below the width, and
/// `Ballot`. Each other one becomes a call of a new function, which is then to be inlined. Also
/// answers `Query::SubGroupCapacity`.
pub fn expand_collectives(module: &mut Module, warps: Warps) {
    let mut shared_exchange = None;
    let last_own_exchange = module.globals.len() + MOST_EXCHANGES;
    for id in module.functions.keys().collect::<Vec<_>>() {
        let cfg = Cfg::of(&module.functions[id]);
        let loops = Loops::of(&cfg);
        for &block in &cfg.order {
            for inst in module.functions[id][block].insts.clone() {
                let function = &module.functions[id];
                let params: Vec<_> = function[inst].args.iter().map(|&a| function.ty(a)).collect();
                let name = format!("__collective_{}", module.functions.len());
                let mut helper = match function[inst].op {
                    Op::Collective(..) | Op::Query(Query::SubGroupCapacity, _) => {
                        Function::new(name, &params, function.ty(inst))
                    }
                    _ => continue,
                };
                let args = helper.params().to_vec();
                let b = Builder::new(&mut helper, Function::ENTRY);
                let mut expander =
                    Expander { b, width: warps.width.into(), size_type: module.size_type() };
                let result = match function[inst].op {
                    Op::Collective(collective, Scope::WorkGroup) => {
                        // Memory that is used once needs no barrier before it is written.
                        let runs_once = function.kernel.is_some()
                            && cfg.is_reducible()
                            && loops.innermost(block).is_none();
                        let is_fresh = runs_once
                            && warps.width > 1
                            && module.globals.len() < last_own_exchange;
                        let exchange = match is_fresh {
                            true => add_exchange(module, warps),
                            false => {
                                *shared_exchange.get_or_insert_with(|| add_exchange(module, warps))
                            }
                        };
                        expander.across_group(collective, &args, exchange, is_fresh)
                    }
                    Op::Collective(collective, _) => expander.across_warp(collective, &args),
                    _ => expander.b.int(Type::I32, warps.width.into()),
                };
                expander.b.ret(Some(result));
                let helper = module.functions.push(helper);
                module.functions[id][inst].op = Op::Call(helper);
            }
        }
    }
}

/// Local memory with room for a value from each warp.
fn add_exchange(module: &mut Module, warps: Warps) -> Global {
    let name = format!("__exchange_{}", module.globals.len());
    let size = 8 * u64::from(warps.max_group_size.div_ceil(warps.width));
    module.globals.push(GlobalData::new(name, AddressSpace::Local, size, 16))
}

struct Expander<'a> {
    b: Builder<'a>,
    width: i64,
    size_type: Type,
}

impl Expander<'_> {
    fn query(&mut self, query: Query, dimension: u8) -> Value {
        let value = self.b.emit(Op::Query(query, dimension), self.size_type, &[]);
        self.b.resize(value, Type::I32, false)
    }

    /// This work-item's local linear id, and the size of its group.
    fn place_in_group(&mut self) -> (Value, Value) {
        let [mut id, mut count] = [0, 1].map(|start| self.b.int(Type::I32, start));
        for dimension in 0..3 {
            let place = self.query(Query::LocalId, dimension);
            let before = self.b.binary(BinaryOp::Mul, place, count);
            id = self.b.binary(BinaryOp::Add, id, before);
            let size = self.query(Query::LocalSize, dimension);
            count = self.b.binary(BinaryOp::Mul, count, size);
        }
        (id, count)
    }

    fn ballot(&mut self, vote: Value) -> Value {
        match self.width {
            1 => self.b.resize(vote, Type::I64, false),
            _ => {
                self.b.emit(Op::Collective(Collective::Ballot, Scope::SubGroup), Type::I64, &[vote])
            }
        }
    }

    /// `x` of another lane, which counts modulo the width.
    fn shuffle(&mut self, x: Value, lane: Value) -> Value {
        let ty = self.b.ty(x);
        if self.width == 1 {
            x
        } else if ty == Type::I32 {
            let lane = self.b.binary_imm(BinaryOp::And, lane, self.width - 1);
            self.b.emit(Op::Collective(Collective::Shuffle, Scope::SubGroup), ty, &[x, lane])
        } else if ty.is_float() || ty.is_ptr() {
            let (there, back, bits_type) = match ty.is_ptr() {
                true => (CastOp::PtrToInt, CastOp::IntToPtr, self.size_type),
                false => (CastOp::Bitcast, CastOp::Bitcast, Type::int(ty.bits())),
            };
            let bits = self.b.cast(there, x, bits_type);
            let bits = self.shuffle(bits, lane);
            self.b.cast(back, bits, ty)
        } else if ty == Type::I64 {
            let words = self.b.cast(CastOp::Bitcast, x, Type::I32.with_lanes(2));
            let words = [0, 1].map(|position| {
                let word = self.b.extract(words, position);
                self.shuffle(word, lane)
            });
            let words = self.b.concat(&words);
            self.b.cast(CastOp::Bitcast, words, ty)
        } else {
            let word = self.b.resize(x, Type::I32, false);
            let word = self.shuffle(word, lane);
            self.narrow(word, ty)
        }
    }

    fn narrow(&mut self, word: Value, ty: Type) -> Value {
        match ty {
            Type::BOOL => self.b.compare_imm(Comparison::Ne, word, 0),
            _ => self.b.resize(word, ty, false),
        }
    }

    /// `x` of the lane `from`, or the identity if `from` is negative.
    fn fetch(&mut self, op: BinaryOp, x: Value, from: Value) -> Value {
        let other = self.shuffle(x, from);
        let nothing = self.b.identity(op, self.b.ty(x));
        let is_missing = self.b.compare_imm(Comparison::Slt, from, 0);
        self.b.select(is_missing, nothing, other)
    }

    /// Combines into `x` that of the lane `from`, unless that is negative.
    fn absorb(&mut self, op: BinaryOp, x: Value, from: Value) -> Value {
        let other = self.shuffle(x, from);
        let both = self.b.binary(op, other, x);
        let is_missing = self.b.compare_imm(Comparison::Slt, from, 0);
        self.b.select(is_missing, x, both)
    }

    /// An inclusive scan, where all lanes below this one take part.
    fn scan_dense(&mut self, op: BinaryOp, x: Value, lane: Value) -> Value {
        (0..self.width.ilog2()).fold(x, |x, step| {
            let from = self.b.binary_imm(BinaryOp::Sub, lane, 1 << step);
            self.absorb(op, x, from)
        })
    }

    /// An inclusive scan over any lanes, each of which follows a chain of links to earlier ones.
    fn scan_sparse(&mut self, op: BinaryOp, mut x: Value, mut link: Value) -> Value {
        for _ in 0..self.width.ilog2() {
            x = self.absorb(op, x, link);
            let further = self.shuffle(link, link);
            let has_ended = self.b.compare_imm(Comparison::Slt, link, 0);
            link = self.b.select(has_ended, link, further);
        }
        x
    }

    /// The number of the highest bit of an `i64`, or -1.
    fn highest(&mut self, bits: Value) -> Value {
        let zeros = self.b.unary(UnaryOp::Clz, bits);
        let top = self.b.int(Type::I32, 63);
        let zeros = self.b.resize(zeros, Type::I32, false);
        self.b.binary(BinaryOp::Sub, top, zeros)
    }

    fn across_warp(&mut self, collective: Collective, args: &[Value]) -> Value {
        let x = args[0];
        let op = match collective {
            Collective::Ballot => return self.ballot(x),
            Collective::Broadcast | Collective::Shuffle => return self.shuffle(x, args[1]),
            Collective::Reduce(op)
            | Collective::ScanInclusive(op)
            | Collective::ScanExclusive(op) => op,
        };
        let (id, _) = self.place_in_group();
        let lane = self.b.binary_imm(BinaryOp::And, id, self.width - 1);
        let yes = self.b.int(Type::BOOL, 1);
        let active = self.ballot(yes);
        let one = self.b.int(Type::I64, 1);
        let wide_lane = self.b.resize(lane, Type::I64, false);
        let own_bit = self.b.binary(BinaryOp::Shl, one, wide_lane);
        let below = self.b.binary(BinaryOp::Sub, own_bit, one);
        let active_below = self.b.binary(BinaryOp::And, active, below);
        let previous = self.highest(active_below);

        let [dense, sparse, done] = [(); 3].map(|()| self.b.function.add_block());
        let scan = self.b.function.add_param(done, self.b.ty(x));
        let next = self.b.binary(BinaryOp::Add, active, one);
        let beyond_gap = self.b.binary(BinaryOp::And, active, next);
        let has_no_gap = self.b.compare_imm(Comparison::Eq, beyond_gap, 0);
        self.b.branch(has_no_gap, dense, sparse);
        self.b.block = dense;
        let result = self.scan_dense(op, x, lane);
        self.b.jump(done, &[result]);
        self.b.block = sparse;
        self.b.function[sparse].cold = true;
        let result = self.scan_sparse(op, x, previous);
        self.b.jump(done, &[result]);

        self.b.block = done;
        match collective {
            Collective::ScanInclusive(_) => scan,
            Collective::ScanExclusive(_) => self.fetch(op, scan, previous),
            _ => {
                let last = self.highest(active);
                self.shuffle(scan, last)
            }
        }
    }

    fn across_group(
        &mut self,
        collective: Collective,
        args: &[Value],
        exchange: Global,
        is_fresh: bool,
    ) -> Value {
        let x = args[0];
        let ty = self.b.ty(x);
        if ty.is_bool() {
            let word = self.b.resize(x, Type::I32, false);
            let word =
                self.across_group(collective, &[&[word], &args[1..]].concat(), exchange, is_fresh);
            return self.narrow(word, ty);
        }
        let exchange =
            self.b.emit(Op::GlobalAddress(exchange), Type::ptr(AddressSpace::Local), &[]);
        let (id, count) = self.place_in_group();
        if !is_fresh {
            self.b.effect(Op::Barrier(Scope::WorkGroup), &[]);
        }
        let (Collective::Reduce(op)
        | Collective::ScanInclusive(op)
        | Collective::ScanExclusive(op)) = collective
        else {
            let is_source = self.b.compare(Comparison::Eq, id, args[1]);
            self.publish(is_source, exchange, x);
            return self.b.load(ty, exchange, self.bytes(ty));
        };

        let lane = self.b.binary_imm(BinaryOp::And, id, self.width - 1);
        let scan = self.scan_dense(op, x, lane);
        let last_id = self.b.binary_imm(BinaryOp::Sub, count, 1);
        let end_of_warp = self.b.binary_imm(BinaryOp::Or, id, self.width - 1);
        let end_of_warp = self.b.binary(BinaryOp::Umin, end_of_warp, last_id);
        let is_last = self.b.compare(Comparison::Eq, id, end_of_warp);
        let warp = self.b.binary_imm(BinaryOp::Lshr, id, self.width.ilog2().into());
        let place = self.element(exchange, ty, warp);
        self.publish(is_last, place, scan);

        let last_warp = self.b.binary_imm(BinaryOp::Lshr, last_id, self.width.ilog2().into());
        let warp_count = self.b.binary_imm(BinaryOp::Add, last_warp, 1);
        if let Collective::Reduce(_) = collective {
            return self.combine_totals(op, ty, exchange, warp_count, warp_count);
        }
        let before = self.combine_totals(op, ty, exchange, warp_count, warp);
        if let Collective::ScanInclusive(_) = collective {
            return self.b.binary(op, before, scan);
        }
        let previous = self.b.binary_imm(BinaryOp::Sub, lane, 1);
        let within = self.fetch(op, scan, previous);
        self.b.binary(op, before, within)
    }

    fn bytes(&self, ty: Type) -> u32 {
        ty.bytes(self.size_type.bits())
    }

    fn element(&mut self, array: Value, ty: Type, index: Value) -> Value {
        let offset = self.b.binary_imm(BinaryOp::Mul, index, self.bytes(ty).into());
        self.b.ptr_add(array, offset)
    }

    /// Stores `x` if `condition` holds, and waits for the group.
    fn publish(&mut self, condition: Value, place: Value, x: Value) {
        let [write, done] = [(); 2].map(|()| self.b.function.add_block());
        self.b.branch(condition, write, done);
        self.b.block = write;
        self.b.store(place, x, self.bytes(self.b.ty(x)));
        self.b.jump(done, &[]);
        self.b.block = done;
        self.b.effect(Op::Barrier(Scope::WorkGroup), &[]);
    }

    /// Combines the first `wanted` of `count` totals. The loop runs `count` times, so that it
    /// unrolls where the local size is known.
    fn combine_totals(
        &mut self,
        op: BinaryOp,
        ty: Type,
        totals: Value,
        count: Value,
        wanted: Value,
    ) -> Value {
        let [body, done] = [(); 2].map(|()| self.b.function.add_block());
        let [index, sum] = [Type::I32, ty].map(|ty| self.b.function.add_param(body, ty));
        let initial = [self.b.int(Type::I32, 0), self.b.identity(op, ty)];
        self.b.jump(body, &initial);

        self.b.block = body;
        let place = self.element(totals, ty, index);
        let total = self.b.load(ty, place, self.bytes(ty));
        let mut next_sum = self.b.binary(op, sum, total);
        if wanted != count {
            let is_wanted = self.b.compare(Comparison::Ult, index, wanted);
            next_sum = self.b.select(is_wanted, next_sum, sum);
        }
        let next_index = self.b.binary_imm(BinaryOp::Add, index, 1);
        let has_more = self.b.compare(Comparison::Ult, next_index, count);
        self.b.branch(has_more, Edge::new(body, &[next_index, next_sum]), done);
        self.b.block = done;
        next_sum
    }
}
