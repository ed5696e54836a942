//! Which instructions can be done in fewer bits.

use manylane_analysis::{Range, Ranges};
use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{
    Block, CastOp, Comparison, EntitySet, Function, Op, SecondaryMap, Type, UnaryOp, Value,
};

/// How an instruction is done narrowly.
pub(super) struct NarrowOp {
    pub op: Op,
    /// Whether the result is extended by its sign.
    pub signed: bool,
}

/// The integer type that an instruction works in, if it is one that can be narrowed.
pub(super) fn operand_type(function: &Function, inst: Value) -> Option<Type> {
    let data = &function[inst];
    let ty = match data.op {
        Op::Unary(_) | Op::Binary(_) | Op::Select => data.ty,
        Op::Compare(_) => function.ty(data.args[0]),
        _ => return None,
    };
    ty.is_int().then_some(ty)
}

/// Whether the low bits of the result depend only on the low bits of the operands.
fn is_modular(op: &Op) -> bool {
    matches!(
        op,
        Op::Binary(Add | Sub | Mul | And | Or | Xor | Shl) | Op::Unary(UnaryOp::Not) | Op::Select
    )
}

/// An instruction, with the operands that the ranges know it by.
pub(super) struct Candidate<'a> {
    pub function: &'a Function,
    pub ranges: &'a Ranges,
    pub block: Block,
    pub inst: Value,
    pub args: &'a [Value],
}

impl Candidate<'_> {
    fn range(&self, index: usize) -> Range {
        self.ranges.at(self.function, self.args[index], self.block)
    }

    /// How to get the low `demanded` bits of the result by working in `bits`, if that can be done.
    pub fn narrow_op(&self, bits: u32, demanded: u32) -> Option<NarrowOp> {
        let op = &self.function[self.inst].op;
        let is_shift = matches!(op, Op::Binary(Shl | Lshr | Ashr));
        if is_shift && self.range(1).umax >= bits.into() {
            return None;
        }
        if is_modular(op) {
            let result = self.ranges.of(self.function, self.inst);
            // Sums and products of ids stay as wide as the addresses that they are for.
            let is_linear = matches!(op, Op::Binary(Add | Sub | Mul | Shl));
            let fitting = [false, true]
                .into_iter()
                .find(|&signed| result.fits(bits, signed) && !(is_linear && bits == 32));
            return fitting
                .or((demanded <= bits).then_some(false))
                .map(|signed| NarrowOp { op: op.clone(), signed });
        }
        let data = 0..if is_shift { 1 } else { self.args.len() };
        let fit = |signed| data.clone().all(|index| self.range(index).fits(bits, signed));
        let (as_signed, as_unsigned) = match *op {
            Op::Binary(Lshr) if self.range(1).umax + u64::from(demanded) <= bits.into() => {
                return Some(NarrowOp { op: op.clone(), signed: false });
            }
            Op::Unary(UnaryOp::Abs) => {
                return fit(true).then(|| NarrowOp { op: op.clone(), signed: false });
            }
            // The narrow type's least value, divided by -1, would be unspecified.
            Op::Binary(Sdiv | Srem) if self.range(1).smin < 0 => return None,
            Op::Binary(op) => {
                let (signed, unsigned) = readings(op)?;
                ((op == signed).then_some(Op::Binary(op)), Op::Binary(unsigned))
            }
            Op::Compare(Comparison::Slt) => (Some(op.clone()), Op::Compare(Comparison::Ult)),
            Op::Compare(Comparison::Sle) => (Some(op.clone()), Op::Compare(Comparison::Ule)),
            Op::Compare(_) => (Some(op.clone()), op.clone()),
            _ => return None,
        };
        let signed = as_signed
            .filter(|_| fit(true))
            .map(|op| NarrowOp { signed: op != Op::Binary(SabsDiff), op });
        let unsigned = fit(false).then_some(NarrowOp { op: as_unsigned, signed: false });
        // Extending with zeros is cheaper, but more processors can compare signed lanes.
        if matches!(op, Op::Compare(_)) { signed.or(unsigned) } else { unsigned.or(signed) }
    }
}

/// The signed and unsigned forms of an operation that gives the same number at any width that its
/// operands fit in.
fn readings(op: BinaryOp) -> Option<(BinaryOp, BinaryOp)> {
    let pairs = [
        (Sdiv, Udiv),
        (Srem, Urem),
        (Ashr, Lshr),
        (Smin, Umin),
        (Smax, Umax),
        (SavgDown, UavgDown),
        (SavgUp, UavgUp),
        (SabsDiff, UabsDiff),
    ];
    pairs.into_iter().find(|&(signed, unsigned)| op == signed || op == unsigned)
}

/// How many low bits of each integer instruction its users read, given that the 64-bit ones among
/// `halved` will be narrowed if they can be.
pub(super) fn demanded_bits(
    function: &Function,
    ranges: &Ranges,
    halved: &EntitySet<Value>,
) -> SecondaryMap<Value, u8> {
    let cfg = ranges.cfg();
    let mut demanded = SecondaryMap::<Value, u8>::with_capacity(function.values.len());
    for &block in cfg.order.iter().rev() {
        function[block].terminator.values().for_each(|value| demanded[value] = 64);
        for &inst in function[block].insts.iter().rev() {
            let data = &function[inst];
            let own = demanded[inst];
            let candidate = Candidate { function, ranges, block, inst, args: &data.args };
            let right = data.args.get(1).and_then(|&arg| function.as_constant(arg));
            let is_narrowed = || {
                operand_type(function, inst).is_some_and(|ty| ty.bits() == 64)
                    && halved.contains(inst)
                    && candidate.narrow_op(32, own.into()).is_some()
            };
            let needed = match (&data.op, right) {
                (Op::Cast(CastOp::Trunc), _) => own.min(data.ty.bits() as u8),
                (Op::Cast(CastOp::Sext | CastOp::Zext), _) => own,
                (Op::Binary(And), Some(mask)) => own.min(64 - mask.leading_zeros() as u8),
                (Op::Binary(Lshr | Ashr), Some(count @ ..64)) if !is_narrowed() => {
                    64.min(own + count as u8)
                }
                (op, _) if is_narrowed() => (if is_modular(op) { own } else { 32 }).min(32),
                (op, _) if is_modular(op) => own,
                _ => 64,
            };
            for (index, &arg) in data.args.iter().enumerate() {
                let is_count = index == 1 && matches!(data.op, Op::Binary(Shl | Lshr | Ashr));
                demanded[arg] = demanded[arg].max(if is_count { 64 } else { needed });
            }
        }
    }
    demanded
}
