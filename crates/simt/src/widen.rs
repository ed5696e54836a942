//! Does arithmetic on bytes and shorts in 32 bits, the width of a GPU's registers.
//!
//! The high bits of a widened value may hold anything. Its range is followed, so that it is extended
//! only where an operation reads those bits and they may be wrong. NVIDIA's assembler would extend
//! nearly every operand, and it miscompiles several 16-bit instructions.

use manylane_analysis::{Context, Range, Ranges};
use manylane_ir::BinaryOp::*;
use manylane_ir::{
    BinaryOp, Block, Builder, CastOp, Comparison, Function, Op, SecondaryMap, Type, UnaryOp, Value,
};

const WIDE: Type = Type::I32;

/// A 32-bit value whose low bits are those of a narrow one.
#[derive(Clone, Copy)]
struct Wide {
    value: Value,
    range: Range,
}

struct Widener<'a> {
    b: Builder<'a>,
    ranges: &'a Ranges,
    widened: SecondaryMap<Value, Option<Wide>>,
}

fn is_narrow(ty: Type) -> bool {
    ty == Type::I8 || ty == Type::I16
}

/// Each narrow result becomes a truncation, which goes once its users have been widened too.
pub fn widen_integers(function: &mut Function, context: &Context) {
    if !function.instructions().any(|inst| is_narrow(function.ty(inst))) {
        return;
    }
    let ranges = Ranges::new(function, context);
    let order = &ranges.cfg().order;
    let b = Builder::new(function, Function::ENTRY);
    let mut widener = Widener { b, ranges: &ranges, widened: SecondaryMap::new() };
    order[1..].iter().for_each(|&block| widener.widen_params(block));
    for &block in order {
        widener.b.block = block;
        for inst in std::mem::take(&mut widener.b.function[block].insts) {
            widener.b.span = widener.b.function[inst].span;
            widener.widen(inst);
            widener.b.function[block].insts.push(inst);
        }
        let mut terminator = std::mem::take(&mut widener.b.function[block].terminator);
        for arg in terminator.edges_mut().iter_mut().flat_map(|edge| &mut edge.args) {
            if is_narrow(widener.b.ty(*arg)) {
                *arg = widener.any(*arg).value;
            }
        }
        widener.b.function[block].terminator = terminator;
    }
}

impl Widener<'_> {
    fn widen_params(&mut self, block: Block) {
        let function = &mut *self.b.function;
        for index in 0..function[block].params.len() {
            let param = function[block].params[index];
            if is_narrow(function.ty(param)) {
                let value = function.add_value(Op::Param, WIDE, &[], function[param].span);
                function[block].params[index] = value;
                function[block].insts.insert(0, param);
                function[param].op = Op::Cast(CastOp::Trunc);
                function[param].args = [value][..].into();
            }
        }
    }

    fn constant(&mut self, number: i64) -> Wide {
        Wide {
            value: self.b.int(WIDE, number),
            range: Range::constant(WIDE, WIDE.wrap(number as u64)),
        }
    }

    fn binary(&mut self, op: BinaryOp, x: Wide, y: Wide) -> Wide {
        Wide { value: self.b.binary(op, x.value, y.value), range: x.range.binary(op, y.range) }
    }

    fn binary_imm(&mut self, op: BinaryOp, x: Wide, number: i64) -> Wide {
        let y = self.constant(number);
        self.binary(op, x, y)
    }

    /// A value of any width, with whatever high bits it has.
    fn any(&mut self, value: Value) -> Wide {
        match self.widened[value] {
            Some(wide) => wide,
            None if is_narrow(self.b.ty(value)) => self.extended(value, false),
            None => Wide { value, range: self.ranges.at(self.b.function, value, self.b.block) },
        }
    }

    fn extended(&mut self, value: Value, signed: bool) -> Wide {
        let ty = self.b.ty(value);
        if !is_narrow(ty) {
            return self.any(value);
        }
        if let Some(raw) = self.b.function.as_constant(value) {
            return self.constant(if signed { ty.signed(raw) } else { raw as i64 });
        }
        let op = if signed { CastOp::Sext } else { CastOp::Zext };
        let range = self.ranges.of(self.b.function, value).cast(op, WIDE);
        let spare = i64::from(WIDE.bits() - ty.bits());
        let value = match self.widened[value] {
            None => self.b.cast(op, value, WIDE),
            Some(wide) if wide.range.fits(ty.bits(), signed) => return wide,
            Some(wide) if signed => {
                let top = self.b.binary_imm(Shl, wide.value, spare);
                self.b.binary_imm(Ashr, top, spare)
            }
            Some(wide) => self.b.binary_imm(And, wide.value, ty.wrap(u64::MAX) as i64),
        };
        Wide { value, range }
    }

    /// Whether a value is at hand extended by its sign, and not with zeros.
    fn is_signed(&self, value: Value) -> bool {
        let bits = self.b.ty(value).bits();
        self.widened[value].is_some_and(|it| it.range.fits_signed(bits) && it.range.smin < 0)
    }

    /// Two operands whose high bits do not matter. Extended alike, they tend to give a result that is.
    fn alike(&mut self, x: Value, y: Value) -> [Wide; 2] {
        let signed = self.is_signed(x) || self.is_signed(y);
        [x, y].map(|it| self.widened[it].unwrap_or_else(|| self.extended(it, signed)))
    }

    fn clamped(&mut self, x: Wide, ty: Type, signed: bool) -> Wide {
        let (least, most) = Range::full(ty).interval(signed);
        let x = if x.range.smax > most as i64 { self.binary_imm(Smin, x, most as i64) } else { x };
        if x.range.smin < least as i64 { self.binary_imm(Smax, x, least as i64) } else { x }
    }

    fn widen(&mut self, inst: Value) {
        let data = self.b.function[inst].clone();
        let from_narrow = data.args.first().is_some_and(|&arg| is_narrow(self.b.ty(arg)));
        if is_narrow(data.ty) {
            if let Some(wide) = self.result(&data.op, data.ty, &data.args) {
                self.widened[inst] = Some(wide);
                self.b.function[inst].op = Op::Cast(CastOp::Trunc);
                self.b.function[inst].args = [wide.value][..].into();
            }
        } else if from_narrow {
            let signed = match data.op {
                Op::Compare(Comparison::Eq | Comparison::Ne) => {
                    data.args.iter().any(|&arg| self.is_signed(arg))
                }
                Op::Compare(relation) => matches!(relation, Comparison::Slt | Comparison::Sle),
                Op::Cast(CastOp::Sext | CastOp::SignedToFloat) => true,
                Op::Cast(CastOp::Zext | CastOp::UnsignedToFloat) => false,
                _ => return,
            };
            let args = data.args.iter().map(|&arg| self.extended(arg, signed).value).collect();
            self.b.function[inst].args = args;
            if data.ty == WIDE {
                let zero = self.b.int(WIDE, 0);
                self.b.function[inst].op = Op::Binary(Or);
                self.b.function[inst].args.push(zero);
            }
        }
    }

    /// The wide form of a narrow result, unless it is to be left as it is.
    fn result(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Wide> {
        let from = self.b.ty(*args.first()?);
        Some(match *op {
            Op::Binary(op) => self.binary_result(op, ty, args[0], args[1])?,
            Op::Unary(UnaryOp::Not) => {
                let x = self.any(args[0]);
                self.binary_imm(
                    Xor,
                    x,
                    if x.range.smin < 0 { -1 } else { ty.wrap(u64::MAX) as i64 },
                )
            }
            Op::Unary(UnaryOp::Abs) => {
                let x = self.extended(args[0], true);
                let value = self.b.unary(UnaryOp::Abs, x.value);
                Wide { value, range: x.range.unary(UnaryOp::Abs) }
            }
            Op::Select => {
                let [x, y] = self.alike(args[1], args[2]);
                let value = self.b.select(args[0], x.value, y.value);
                Wide { value, range: x.range.union(y.range) }
            }
            Op::Cast(op @ (CastOp::Sext | CastOp::Zext)) if from.is_bool() => {
                let range = Range::full(Type::BOOL).cast(op, WIDE);
                Wide { value: self.b.cast(op, args[0], WIDE), range }
            }
            Op::Cast(op) if from == Type::I64 && op == CastOp::Trunc => {
                let range = self.ranges.of(self.b.function, args[0]).cast(op, WIDE);
                Wide { value: self.b.cast(op, args[0], WIDE), range }
            }
            Op::Cast(op) if from.is_int() && from.bits() <= WIDE.bits() => match op {
                CastOp::Trunc => self.any(args[0]),
                CastOp::Sext | CastOp::Zext => self.extended(args[0], op == CastOp::Sext),
                CastOp::SatUnsigned => {
                    let x = self.extended(args[0], false);
                    self.binary_imm(Umin, x, ty.wrap(u64::MAX) as i64)
                }
                CastOp::SatSigned | CastOp::SatSignedToUnsigned => {
                    let x = self.extended(args[0], true);
                    self.clamped(x, ty, op == CastOp::SatSigned)
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    fn binary_result(&mut self, op: BinaryOp, ty: Type, x: Value, y: Value) -> Option<Wide> {
        let signed = matches!(op, Sdiv | Srem | Ashr | Smin | Smax | SaddSat | SsubSat)
            || matches!(op, SmulHigh | SavgDown | SavgUp | SabsDiff);
        let [x, y] = match op {
            RotateLeft => return None,
            Add | Sub | Mul if self.b.function.as_constant(y).is_some() => {
                [self.any(x), self.extended(y, true)]
            }
            Add | Sub | Mul | And | Or | Xor => self.alike(x, y),
            Shl | Lshr | Ashr => {
                let count = self.any(y);
                let x = if op == Shl { self.any(x) } else { self.extended(x, signed) };
                [x, self.binary_imm(And, count, i64::from(ty.bits() - 1))]
            }
            _ => [x, y].map(|it| self.extended(it, signed)),
        };
        Some(match op {
            SaddSat | UaddSat | SsubSat | UsubSat => {
                let exact =
                    self.binary(if matches!(op, SaddSat | UaddSat) { Add } else { Sub }, x, y);
                self.clamped(exact, ty, signed)
            }
            SmulHigh | UmulHigh => {
                let product = self.binary(Mul, x, y);
                self.binary_imm(if signed { Ashr } else { Lshr }, product, ty.bits().into())
            }
            SavgDown | UavgDown | SavgUp | UavgUp => {
                let sum = self.binary(Add, x, y);
                let sum = self.binary_imm(Add, sum, matches!(op, SavgUp | UavgUp).into());
                self.binary_imm(Ashr, sum, 1)
            }
            _ => self.binary(op, x, y),
        })
    }
}
