//! IR for terms and addresses.

use manylane_ir::{self as ir, BinaryOp, Builder, Comparison, PointerFacts, Value};

use super::frames::{Key, Placed, Role};
use super::remote::PIECE_BYTES;
use super::{Emitter, load};
use crate::Type;
use crate::language::op::Op;
use crate::lower::near::is_gather;
use crate::term::{BufferId, Kind, Linear, Range, Term};

impl Emitter<'_> {
    /// The value of a term in the innermost function.
    pub(super) fn value(&mut self, term: Term) -> Value {
        let placed = self.place(term);
        self.frames.local(placed)
    }

    pub(super) fn place(&mut self, term: Term) -> Placed {
        if let Some(known) = self.frames.find(Key::Term(term)) {
            return known;
        }
        let ty = self.terms[term].ty;
        let args = self.terms[term].args.clone();
        let placed = match self.terms[term].kind {
            Kind::Sum(ref numbers) if args.is_empty() => {
                let wrapped = self.terms.int(numbers[0]);
                self.place(wrapped)
            }
            Kind::Sum(_) => self.sum(self.terms.linear(term)),
            Kind::Load(buffer) => {
                let address = self.address(buffer, args[0]);
                let value = load(&mut self.frames.here(), ty.in_register(), address, ty.bytes());
                Placed { value, scope: self.frames.depth() }
            }
            Kind::Argument(position) => self.scalar_argument(position, ty),
            Kind::Shape(position, dimension, field) => {
                self.buffer_field(position, dimension, field)
            }
            Kind::Op(Op::Math(function)) => {
                let callee = self.math_function(function, ty);
                let operands: Vec<Placed> = args.iter().map(|&arg| self.place(arg)).collect();
                self.frames.compute(&operands, |b, values| {
                    b.emit(ir::Op::Call(callee), ty.in_register(), values)
                })
            }
            Kind::Op(op) => {
                let operands: Vec<Placed> = args.iter().map(|&arg| self.place(arg)).collect();
                let from = args.first().map_or(ty, |&arg| self.terms[arg].ty);
                let ranges: Vec<Range> = args.iter().map(|&arg| self.terms[arg].range).collect();
                self.frames
                    .compute(&operands, |b, values| operation(b, op, (from, ty), values, &ranges))
            }
            Kind::Variable(_) | Kind::Call(..) => {
                unreachable!("a tree has neither free variables nor calls")
            }
        };
        self.frames.remember(Key::Term(term), placed)
    }

    /// Splits a sum into the parts of its innermost scope, and the rest.
    fn split_innermost(&mut self, sum: &Linear) -> (Vec<(Term, i64)>, Linear) {
        let scopes: Vec<usize> = sum.parts.iter().map(|part| self.place(part.0).scope).collect();
        let innermost = scopes.iter().max();
        let parts = |inner: bool| {
            sum.parts
                .iter()
                .zip(&scopes)
                .filter(move |it| (Some(it.1) == innermost) == inner)
                .map(|it| *it.0)
        };
        (parts(true).collect(), Linear { parts: parts(false).collect(), constant: sum.constant })
    }

    /// Adds the parts from the outermost scope inwards, so that a loop adds only its own.
    fn sum(&mut self, sum: Linear) -> Placed {
        let (inner, outer) = self.split_innermost(&sum);
        let outer = self.terms.sum(&outer);
        let operands: Vec<Placed> =
            inner.iter().map(|part| part.0).chain([outer]).map(|it| self.place(it)).collect();
        self.frames.compute(&operands, |b, values| {
            let parts = values.iter().copied().zip(inner.iter().map(|part| part.1).chain([1]));
            weighted_sum(b, parts)
        })
    }

    /// The address of an element, in the innermost function.
    pub(super) fn address(&mut self, buffer: BufferId, offset: Term) -> Value {
        let bytes = i64::from(self.buffers[buffer].ty.bytes());
        let sum = self.terms.linear(offset);
        let lane = self.lane.filter(|_| self.frames.frame().role == Role::Lanes);
        let is_short =
            self.buffers[buffer].is_near || self.on_dsp || self.module.size_type() == ir::Type::I32;
        if is_short && lane.is_some_and(|lane| is_gather(self.terms, offset, lane)) {
            // Offsets of 32 bits make the cheaper gather.
            let base = self.pointer(buffer, &Linear::default());
            let base = self.frames.local(base);
            let moving = self.terms.sum(&Linear { constant: 0, ..sum.clone() });
            let size = self.buffers[buffer].elements.map(|count| count * bytes as u64);
            let is_whole =
                |&size: &u64| !self.shared.contains(&buffer) || size <= PIECE_BYTES as u64;
            let size = size.filter(is_whole);
            let moving = self.value(moving);
            let mut b = self.frames.here();
            if b.function.params().contains(&base) {
                b.function.pointer_facts[base] = PointerFacts {
                    align_log2: bytes.ilog2() as u8,
                    distinct: false,
                    near: self.buffers[buffer].is_near,
                    size,
                };
            }
            // Only a small constant is sure to leave the rest of the offset within 32 bits.
            let (apart, within) =
                if sum.constant.abs() < 1024 { (sum.constant, 0) } else { (0, sum.constant) };
            let offset = b.binary_imm(BinaryOp::Add, moving, within);
            let offset = weighted_sum(&mut b, [(offset, bytes)]);
            let near = b.ptr_add(base, offset);
            return b.ptr_add_imm(near, apart * bytes);
        }
        let near = self.pointer(buffer, &Linear { constant: 0, ..sum.clone() });
        let near = self.frames.local(near);
        self.frames.here().ptr_add_imm(near, sum.constant * bytes)
    }

    /// Moves a pointer once in each scope, by offsets as wide as it is.
    pub(super) fn pointer(&mut self, buffer: BufferId, offset: &Linear) -> Placed {
        let key = Key::Address(buffer, self.terms.sum(offset));
        if let Some(known) = self.frames.find(key) {
            return known;
        }
        if offset.parts.is_empty() {
            let position =
                self.buffers[buffer].parameter.expect("storage is allocated before it is used");
            let host = self.buffer_memory(position);
            return self.frames.remember(key, host);
        }
        let (inner, outer) = self.split_innermost(offset);
        let mut operands = vec![self.pointer(buffer, &outer)];
        for &(atom, _) in &inner {
            let wide = if self.on_dsp || self.module.address_bits == 32 {
                atom
            } else {
                self.terms.widened(atom)
            };
            operands.push(self.place(wide));
        }
        let bytes = i64::from(self.buffers[buffer].ty.bytes());
        let moved = self.frames.compute(&operands, |b, values| {
            let offset = weighted_sum(
                b,
                values[1..].iter().zip(&inner).map(|(&it, part)| (it, part.1 * bytes)),
            );
            b.ptr_add(values[0], offset)
        });
        self.frames.remember(key, moved)
    }
}

pub(crate) fn weighted_sum(
    b: &mut Builder,
    parts: impl IntoIterator<Item = (Value, i64)>,
) -> Value {
    let mut total = None;
    for (value, multiple) in parts {
        total = Some(match (total, multiple) {
            (Some(total), _) if b.function.as_constant(value) == Some(0) => total,
            (Some(total), -1) => b.binary(BinaryOp::Sub, total, value),
            _ => {
                let part = if multiple == 1 {
                    value
                } else {
                    b.binary_imm(BinaryOp::Mul, value, multiple)
                };
                total.map_or(part, |total| b.binary(BinaryOp::Add, total, part))
            }
        });
    }
    total.expect("a sum has a part")
}

/// The operands may be vectors, all of whose lanes lie within the ranges.
pub(crate) fn operation(
    b: &mut Builder,
    op: Op,
    (from, ty): (Type, Type),
    args: &[Value],
    ranges: &[Range],
) -> Value {
    let register = ty.in_register().with_lanes(args.first().map_or(1, |&arg| b.ty(arg).lanes));
    match op {
        Op::Const(bits) => b.function.constant(register, bits),
        Op::Unary(op) => b.unary(op, args[0]),
        Op::Binary(op) => b.binary(op, args[0], args[1]),
        Op::Compare(relation) => b.compare(relation, args[0], args[1]),
        Op::Cast | Op::Narrow | Op::Reinterpret => op
            .conversion(from, ty)
            .map_or(args[0], |conversion| b.cast(conversion, args[0], register)),
        Op::Select => b.select(args[0], args[1], args[2]),
        Op::MulAdd => b.fma(args[0], args[1], args[2]),
        Op::Product => b.binary(BinaryOp::Mul, args[0], args[1]),
        Op::Likely | Op::Index => args[0],
        Op::Div | Op::Mod => {
            euclidean(b, op == Op::Mod, ty, [args[0], args[1]], [ranges[0], ranges[1]])
        }
        Op::Math(_) | Op::Report(_) => unreachable!("these are calls and statements"),
    }
}

/// The quotient or remainder for which the remainder is not negative; 0 for a zero divisor.
fn euclidean(
    b: &mut Builder,
    remainder: bool,
    ty: Type,
    [x, y]: [Value; 2],
    [of_x, of_y]: [Range; 2],
) -> Value {
    use BinaryOp::*;
    if of_y.low == of_y.high && of_y.low > 0 && (of_y.low as u128).is_power_of_two() {
        return match remainder {
            true => b.binary_imm(And, x, (of_y.low - 1) as i64),
            false => {
                b.binary_imm(if ty.is_signed() { Ashr } else { Lshr }, x, of_y.low.ilog2().into())
            }
        };
    }
    let sign = |b: &mut Builder, value| b.binary_imm(Ashr, value, (ty.bits() - 1).into());
    let size = if of_y.low < 0 { b.unary(ir::UnaryOp::Abs, y) } else { y };
    // For a negative x, the floor of x / n is the complement of (!x) / n.
    let floor = if of_x.low < 0 {
        let sign = sign(b, x);
        let flipped = b.binary(Xor, x, sign);
        let quotient = b.binary(Udiv, flipped, size);
        b.binary(Xor, quotient, sign)
    } else {
        b.binary(Udiv, x, size)
    };
    let result = if remainder {
        let product = b.binary(Mul, floor, size);
        b.binary(Sub, x, product)
    } else if of_y.low < 0 {
        let sign = sign(b, y);
        let flipped = b.binary(Xor, floor, sign);
        b.binary(Sub, flipped, sign)
    } else {
        floor
    };
    if of_y.low > 0 || of_y.high < 0 {
        return result;
    }
    let zero = b.int(b.ty(x), 0);
    let is_zero = b.compare(Comparison::Eq, y, zero);
    b.select(is_zero, zero, result)
}
