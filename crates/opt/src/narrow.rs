//! Does integer arithmetic in fewer bits than C asks for.
//!
//! An operation can be narrowed if its users read only its low bits, or if its values fit. Its
//! result is then extended again, which the next operation sees through. So chains shrink one link
//! at a time, and the conversions between links vanish.

use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{
    Args, Block, CastOp, Comparison, Function, Op, SecondaryMap, Type, UnaryOp, Value,
};

use crate::edit::rewrite;
use crate::survey::{address_terms, varying};
use crate::{Context, Folder, Range, Ranges};

/// Narrows 64-bit arithmetic to 32 bits, and arithmetic on narrow data to as few as `least_bits`.
/// Ids and the terms of addresses are never narrowed below 32 bits. Says whether anything
/// was narrowed.
pub fn narrow_integers(function: &mut Function, context: &Context, least_bits: u32) -> bool {
    let ranges = Ranges::new(function, context);
    let demanded = demanded_bits(function, &ranges);
    let (varying, in_addresses) =
        (varying(function, ranges.cfg()), address_terms(function, ranges.cfg()));
    rewrite(function, ranges.cfg(), context, |folder, inst, old| {
        let (op, wide) = (folder.function[inst].op.clone(), operand_type(folder.function, inst)?);
        let site = Site {
            function: folder.function,
            ranges: &ranges,
            block: folder.block,
            inst,
            args: old,
        };
        let data = &folder.function[inst].args[usize::from(op == Op::Select)..];
        let old_data = &old[usize::from(op == Op::Select)..];
        // Narrow data is cheap to narrow again, and so is what all work-items share.
        let source_bits = |&arg: &Value| {
            folder
                .as_extension(arg)
                .map(|(source, _)| folder.ty(source).bits())
                .filter(|&bits| bits > 1)
        };
        let is_cheap = |bits: u32| {
            let is_narrow = |arg: &Value| source_bits(arg).is_some_and(|source| source <= bits);
            let is_free = |(arg, &old): (&Value, &Value)| {
                is_narrow(arg) || folder.as_flag(*arg).is_some() || !varying.contains(old)
            };
            bits == 32 || data.iter().any(is_narrow) && data.iter().zip(old_data).all(is_free)
        };
        // Few processors multiply, divide or shift bytes.
        let is_bytewise =
            !matches!(op, Op::Binary(Mul | Sdiv | Udiv | Srem | Urem | Shl | Lshr | Ashr));
        let least_bits = if in_addresses.contains(inst) { 32 } else { least_bits };
        let mut widths = [8, 16, 32]
            .into_iter()
            .filter(|&bits| bits >= least_bits && bits < wide.bits() && (bits > 8 || is_bytewise));
        let (bits, plan) = widths.find_map(|bits| {
            Some((bits, is_cheap(bits).then(|| site.plan(bits, demanded[inst].into()))??))
        })?;
        Some(emit(folder, inst, Type::int(bits), plan))
    })
}

/// How an instruction is done narrowly.
struct Plan {
    op: Op,
    /// Whether the result is extended by its sign.
    signed: bool,
}

fn emit(folder: &mut Folder, inst: Value, narrow: Type, plan: Plan) -> Value {
    let data = folder.function[inst].clone();
    let shrink = |&arg: &Value| {
        if folder.ty(arg).is_bool() { arg } else { folder.resize(arg, narrow, false) }
    };
    let args: Args = data.args.iter().map(shrink).collect();
    if data.ty.is_bool() {
        return folder.emit(plan.op, data.ty, &args);
    }
    let result = folder.emit(plan.op, data.ty.with_element(narrow), &args);
    folder.resize(result, data.ty, plan.signed)
}

/// The integer type that an instruction works in, if it is one that can be narrowed.
fn operand_type(function: &Function, inst: Value) -> Option<Type> {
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

struct Site<'a> {
    function: &'a Function,
    ranges: &'a Ranges,
    block: Block,
    inst: Value,
    args: &'a [Value],
}

impl Site<'_> {
    fn range(&self, index: usize) -> Range {
        self.ranges.at(self.function, self.args[index], self.block)
    }

    /// How to get the low `demanded` bits of the result by working in `bits`, if that can be done.
    fn plan(&self, bits: u32, demanded: u32) -> Option<Plan> {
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
                .map(|signed| Plan { op: op.clone(), signed });
        }
        let data = 0..if is_shift { 1 } else { self.args.len() };
        let fit = |signed| data.clone().all(|index| self.range(index).fits(bits, signed));
        let (as_signed, as_unsigned) = match *op {
            Op::Binary(Lshr) if self.range(1).umax + u64::from(demanded) <= bits.into() => {
                return Some(Plan { op: op.clone(), signed: false });
            }
            Op::Unary(UnaryOp::Abs) => {
                return fit(true).then(|| Plan { op: op.clone(), signed: false });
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
            .map(|op| Plan { signed: op != Op::Binary(SabsDiff), op });
        let unsigned = fit(false).then_some(Plan { op: as_unsigned, signed: false });
        // Zeros are the cheaper extension, and signed comparison the more widely had.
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

/// How many low bits of each integer instruction its users read.
fn demanded_bits(function: &Function, ranges: &Ranges) -> SecondaryMap<Value, u8> {
    let cfg = ranges.cfg();
    let mut demanded = SecondaryMap::<Value, u8>::with_capacity(function.values.len());
    for &block in cfg.order.iter().rev() {
        function[block].terminator.values().for_each(|value| demanded[value] = 64);
        for &inst in function[block].insts.iter().rev() {
            let (data, own) = (&function[inst], demanded[inst]);
            let site = Site { function, ranges, block, inst, args: &data.args };
            let right = data.args.get(1).and_then(|&arg| function.as_constant(arg));
            let is_narrowed = || {
                operand_type(function, inst).is_some_and(|ty| ty.bits() == 64)
                    && site.plan(32, own.into()).is_some()
            };
            let needed = match (&data.op, right) {
                (Op::Cast(CastOp::Trunc), _) => own.min(data.ty.bits() as u8),
                (Op::Cast(CastOp::Sext | CastOp::Zext), _) => own,
                (Op::Binary(And), Some(mask)) => own.min(64 - mask.leading_zeros() as u8),
                (Op::Binary(Lshr | Ashr), Some(count @ ..64)) if !is_narrowed() => {
                    64.min(own + count as u8)
                }
                _ if is_narrowed() => {
                    if is_modular(&data.op) {
                        own.min(32)
                    } else {
                        32
                    }
                }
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
