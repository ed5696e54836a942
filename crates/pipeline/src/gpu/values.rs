//! A thread's values. Its neighbouring points become vectors, as wide as the device's model likes.
//!
//! Adjacent loads and stores are always joined. Arithmetic is joined where the device computes on
//! several elements at once, from each store back for as long as all its lanes are alike.

use manylane_ir::{self as ir, BinaryOp, Builder, Comparison, Function, Value};
use rustc_hash::FxHashMap;

use super::kernel::KernelBuilder;
use crate::Type;
use crate::emit::{self, operation, weighted_sum};
use crate::language::op::Op;
use crate::lower::tree::Write;
use crate::term::{BufferId, Kind, Range, Term};

/// What is known while one statement is built.
#[derive(Default)]
pub(super) struct Vectors {
    /// For each load that has neighbours, all that are loaded with it.
    wide_loads: FxHashMap<Term, Vec<Term>>,
    values: FxHashMap<Vec<Term>, Value>,
}

/// Arithmetic on narrow scalars, done in 32 bits. A GPU's registers have that many, and the optimizer
/// drops the conversions between one such operation and the next.
fn promoted(b: &mut Builder, op: Op, ty: Type, args: &[Value], ranges: &[Range]) -> Option<Value> {
    use BinaryOp::*;
    let narrow = b.ty(args[0]);
    if !matches!(narrow, ir::Type::I8 | ir::Type::I16) {
        return None;
    }
    let is_signed = match op {
        Op::Binary(Add | Sub | Mul | And | Or | Xor) | Op::Div | Op::Mod => ty.is_signed(),
        Op::Binary(Smin | Smax | SabsDiff) => true,
        Op::Binary(Umin | Umax | UabsDiff) => false,
        // A longer shift would wrap its count at another width.
        Op::Binary(shift @ (Shl | Lshr | Ashr))
            if ranges[1].low >= 0 && ranges[1].high < ty.bits().into() =>
        {
            if shift == Shl {
                ty.is_signed()
            } else {
                shift == Ashr
            }
        }
        _ => return None,
    };
    let wide = Type::I32.with_sign(is_signed);
    let args = [args[0], args[1]].map(|arg| b.resize(arg, ir::Type::I32, is_signed));
    let result = operation(b, op, (wide, wide), &args, ranges);
    Some(b.resize(result, narrow, is_signed))
}

impl KernelBuilder<'_> {
    pub(super) fn value(&mut self, term: Term) -> Value {
        if let Some(&known) = self.scopes.iter().rev().find_map(|scope| scope.get(&term)) {
            return known;
        }
        if let Some(neighbours) = self.vectors.wide_loads.get(&term).cloned() {
            let lane = neighbours.iter().position(|&it| it == term).expect("it is among them");
            let vector = self.vector(&neighbours);
            let value = self.here().extract(vector, lane as u16);
            return self.bind(term, value);
        }
        match self.terms[term].kind {
            // The counters of the kernel's own loops are bound by now, so any other is the host's.
            Kind::Variable(_) | Kind::Argument(_) | Kind::Shape(..) => self.parameter(term),
            _ => {
                let value = self.compute(&[term]);
                self.bind(term, value)
            }
        }
    }

    fn parameter(&mut self, term: Term) -> Value {
        let ty = self.terms[term].ty;
        let mut value = self.function.add_param(Function::ENTRY, ty.in_memory());
        if ty == Type::Bool {
            let mut entry = Builder::new(&mut self.function, Function::ENTRY);
            value = entry.compare_imm(Comparison::Ne, value, 0);
        }
        self.scalars.push(term);
        self.scopes[0].insert(term, value);
        value
    }

    /// One instruction for terms that are alike. If they are loads, they are adjacent.
    fn compute(&mut self, lanes: &[Term]) -> Value {
        let first = &self.terms[lanes[0]];
        let ty = first.ty;
        let kind = first.kind.clone();
        let args = first.args.clone();
        let register = ty.in_register().with_lanes(lanes.len() as u16);
        if let Some(bits) = self.terms.bits(lanes[0]) {
            return self.function.constant(register, bits);
        }
        if let Kind::Load(buffer) = kind {
            let index = self.value(args[0]);
            let address = self.address(self.arrays[&buffer], index);
            return emit::load(&mut self.here(), register, address, ty.bytes());
        }
        let columns: Vec<Vec<Term>> = (0..args.len()).map(|at| self.column(lanes, at)).collect();
        let operands: Vec<Value> = columns.iter().map(|column| self.vector(column)).collect();
        match kind {
            Kind::Sum(numbers) => {
                let constant = self.here().int(register, numbers[args.len()]);
                let multiples = numbers[..args.len()].iter().copied();
                let parts = operands.into_iter().zip(multiples).chain([(constant, 1)]);
                weighted_sum(&mut self.here(), parts)
            }
            Kind::Op(Op::Math(function)) => {
                let callee = self.kernels.math_function(function, ty, register.lanes);
                self.here().emit(ir::Op::Call(callee), register, &operands)
            }
            Kind::Op(op) => {
                let ranges: Vec<Range> = columns.iter().map(|column| self.range(column)).collect();
                let from = self.terms[args[0]].ty;
                let mut b = self.here();
                promoted(&mut b, op, from, &operands, &ranges)
                    .unwrap_or_else(|| operation(&mut b, op, (from, ty), &operands, &ranges))
            }
            _ => unreachable!("a tree has neither free variables nor calls"),
        }
    }

    /// The terms that are the operand at one position of each lane.
    fn column(&self, lanes: &[Term], position: usize) -> Vec<Term> {
        lanes.iter().map(|&it| self.terms[it].args[position]).collect()
    }

    fn range(&self, lanes: &[Term]) -> Range {
        let ranges = lanes.iter().map(|&it| self.terms[it].range);
        let join = |a: Range, b: Range| Range { low: a.low.min(b.low), high: a.high.max(b.high) };
        ranges.reduce(join).expect("there is a lane")
    }

    /// A vector of terms of one type, or the value of a single one.
    fn vector(&mut self, lanes: &[Term]) -> Value {
        if let [only] = *lanes {
            return self.value(only);
        }
        if let Some(&known) = self.vectors.values.get(lanes) {
            return known;
        }
        let vector = if self.terms[lanes[0]].ty == Type::Bool || self.gains_from_joining(lanes) {
            self.compute(lanes)
        } else if lanes.iter().all(|&it| it == lanes[0]) {
            let scalar = self.value(lanes[0]);
            self.here().splat(scalar, lanes.len() as u16)
        } else {
            let scalars: Vec<Value> = lanes.iter().map(|&it| self.value(it)).collect();
            self.here().concat(&scalars)
        };
        self.vectors.values.insert(lanes.to_vec(), vector);
        vector
    }

    /// Whether all lanes do the same, to data, and not to the same data.
    fn are_alike(&self, lanes: &[Term]) -> bool {
        let first = &self.terms[lanes[0]];
        let types = |lane: Term| self.terms[lane].args.iter().map(|&it| self.terms[it].ty);
        let is_like =
            |&lane: &Term| self.terms[lane].kind == first.kind && types(lane).eq(types(lanes[0]));
        first.reads && lanes[0] != lanes[1] && lanes.iter().all(is_like)
    }

    /// Whether one vector operation can serve all the lanes, and is faster on the device. The only
    /// vectors of booleans are the comparisons that this lets a `select` have.
    fn gains_from_joining(&self, lanes: &[Term]) -> bool {
        if !self.are_alike(lanes) {
            return false;
        }
        let first = &self.terms[lanes[0]];
        let operand_type =
            |term: Term, position: usize| self.terms[self.terms[term].args[position]].ty;
        let from = operand_type(lanes[0], first.args.len() - 1);
        match first.kind {
            Kind::Load(_) => self.column(lanes, 0).windows(2).all(|it| self.follows(it[0], it[1])),
            _ if first.ty.bytes().max(from.bytes()) >= self.gpu.tuning.arithmetic_bytes => false,
            // In OpenCL C, a comparison of vectors gives a mask as wide as its operands.
            Kind::Op(Op::Select) => {
                let tests = self.column(lanes, 0);
                matches!(self.terms.op(tests[0]), Some(Op::Compare(_)))
                    && self.are_alike(&tests)
                    && operand_type(tests[0], 0).bits() == first.ty.bits()
            }
            _ => first.args.iter().all(|&it| self.terms[it].ty != Type::Bool),
        }
    }

    /// The most elements of a buffer that one access takes.
    fn widest_access(&self, buffer: BufferId) -> usize {
        let ty = self.buffers[buffer].ty;
        if ty == Type::Bool { 1 } else { self.gpu.tuning.vector_lanes(ty.bytes()) as usize }
    }

    fn follows(&self, earlier: Term, later: Term) -> bool {
        let step = self.terms.difference(later, earlier);
        step.parts.is_empty() && step.constant == 1
    }

    /// Computes all the offsets and values of a statement, and then writes in order.
    pub(super) fn write(&mut self, writes: &[Write]) {
        self.find_wide_loads(writes);
        let mut ready = Vec::new();
        let mut left = writes;
        while let [first, ..] = left {
            let is_next = |pair: &&[Write]| {
                pair.iter().all(|it| it.buffer == first.buffer && it.combines.is_none())
                    && self.follows(pair[0].offset, pair[1].offset)
            };
            let adjacent = 1 + left.windows(2).take_while(is_next).count();
            let joined;
            (joined, left) =
                left.split_at(1 << adjacent.min(self.widest_access(first.buffer)).ilog2());
            let values: Vec<Term> = joined.iter().map(|it| it.value).collect();
            ready.push((first, self.value(first.offset), self.vector(&values)));
        }
        for (write, index, value) in ready {
            if let Some(op) = write.combines {
                self.combine(write.buffer, index, op, value);
            } else {
                let address = self.address(self.arrays[&write.buffer], index);
                let align = self.buffers[write.buffer].ty.bytes();
                emit::store(&mut self.here(), address, value, align);
            }
        }
        self.vectors = Vectors::default();
    }

    /// Cuts the loads of each row into vectors that are aligned, if the row is.
    fn find_wide_loads(&mut self, writes: &[Write]) {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Load {
            buffer: BufferId,
            row: Term,
            column: i64,
            term: Term,
        }
        let plain = writes.iter().filter(|it| it.combines.is_none());
        let mut loads = Vec::new();
        for term in self.terms.accesses(plain.flat_map(|it| [it.offset, it.value])) {
            let Kind::Load(buffer) = self.terms[term].kind else { continue };
            let offset = self.terms[term].args[0];
            let column = self.terms.linear(offset).constant;
            loads.push(Load { buffer, row: self.terms.offset(offset, -column), column, term });
        }
        loads.sort_unstable();
        let are_adjacent =
            |a: &Load, b: &Load| (a.buffer, a.row, a.column + 1) == (b.buffer, b.row, b.column);
        for mut left in loads.chunk_by(are_adjacent) {
            while let [first, ..] = left {
                let most = left.len().min(self.widest_access(first.buffer)).ilog2();
                let joined;
                (joined, left) = left.split_at(1 << most.min(first.column.trailing_zeros()));
                let lanes: Vec<Term> = joined.iter().map(|it| it.term).collect();
                if lanes.len() > 1 {
                    self.vectors.wide_loads.extend(lanes.iter().map(|&it| (it, lanes.clone())));
                }
            }
        }
    }
}
