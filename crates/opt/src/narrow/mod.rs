//! Does integer arithmetic in fewer bits than C asks for.
//!
//! ```text
//! trunc((zext(a) + zext(b)) >> 2)    =>    the same in 16 bits, for bytes `a` and `b`
//! ```
//!
//! An operation can be narrowed if its users read only its low bits, or if its values fit. Its
//! result is then extended again, which the next operation sees through. So chains shrink one link
//! at a time, and the conversions between links vanish.

mod legality;

use manylane_analysis::{Ranges, Uniformity, split_sum};
use manylane_ir::BinaryOp::*;
use manylane_ir::cfg::Cfg;
use manylane_ir::{Args, CastOp, EntitySet, Function, Op, SecondaryMap, Type, Value};

use crate::edit::{Replacements, rewrite};
use crate::properties::{address_terms, uniformity};
use crate::{Context, Folder};
use legality::{Candidate, NarrowOp, demanded_bits, operand_type};

/// Narrows 64-bit arithmetic to 32 bits, and arithmetic on narrow data to as few as `least_bits`.
/// Ids and the terms of addresses are never narrowed below 32 bits. Says whether anything was
/// narrowed.
pub fn narrow_integers(function: &mut Function, context: &Context, least_bits: u32) -> bool {
    let ranges = Ranges::new(function, context);
    let varying = uniformity(function);
    let halved = worth_halving(function, ranges.cfg(), &varying, least_bits < 32);
    let demanded = demanded_bits(function, &ranges, &halved);
    let chooser =
        Chooser { demanded, varying, halved, in_addresses: address_terms(function, ranges.cfg()) };
    let paying = if least_bits < 32 {
        chooser.paying_chains(function, &ranges, least_bits)
    } else {
        EntitySet::new()
    };
    rewrite(function, ranges.cfg(), context, |folder, inst, old| {
        let function = &*folder.function;
        let candidate =
            Candidate { function, ranges: &ranges, block: folder.block, inst, args: old };
        let least_bits = if paying.contains(inst) { least_bits } else { 32 };
        let (bits, how) = chooser.choose(&candidate, least_bits, |index| {
            source_bits(function, function[inst].args[index])
        })?;
        Some(emit(folder, inst, Type::int(bits), how))
    })
}

/// The width of what an extension extends.
fn source_bits(function: &Function, value: Value) -> Option<u32> {
    let data = &function[value];
    matches!(data.op, Op::Cast(CastOp::Sext | CastOp::Zext))
        .then(|| function.ty(data.args[0]).bits())
}

/// The instructions worth doing in 32 bits: those that are slow in 64, and those whose operands are
/// uniform or already narrow, so that truncating them takes no shuffle.
fn worth_halving(
    function: &Function,
    cfg: &Cfg,
    varying: &Uniformity,
    has_scalar_unit: bool,
) -> EntitySet<Value> {
    // A scalar unit compares any width alike, and a loop's test must still be seen to count.
    let is_counter = |&arg: &Value| {
        let (base, _) = split_sum(function, arg);
        let is_carried = function[base].op == Op::Param && !function.params().contains(&base);
        has_scalar_unit && is_carried && !varying.varies(arg)
    };
    let mut worth = EntitySet::new();
    for &inst in cfg.order.iter().flat_map(|&block| &function[block].insts) {
        let data = &function[inst];
        let is_packed = |&arg: &Value| {
            worth.contains(arg) || !varying.varies(arg) || function.ty(arg).lane_bits(64) < 64
        };
        let is_dear = matches!(data.op, Op::Binary(Mul | Sdiv | Udiv | Srem | Urem));
        let counts = matches!(data.op, Op::Compare(_)) && data.args.iter().any(is_counter);
        if is_dear || !counts && data.op.is_pure() && data.args.iter().all(is_packed) {
            worth.insert(inst);
        }
    }
    worth
}

struct Chooser {
    demanded: SecondaryMap<Value, u8>,
    varying: Uniformity,
    halved: EntitySet<Value>,
    in_addresses: EntitySet<Value>,
}

impl Chooser {
    /// The least width that an instruction can be done in without dear conversions of its operands.
    /// `source` gives the width that an operand is extended from.
    fn choose(
        &self,
        candidate: &Candidate,
        least_bits: u32,
        source: impl Fn(usize) -> Option<u32>,
    ) -> Option<(u32, NarrowOp)> {
        let op = &candidate.function[candidate.inst].op;
        let wide = operand_type(candidate.function, candidate.inst)?;
        let least_bits = match op {
            _ if self.in_addresses.contains(candidate.inst) => 32,
            // Few processors multiply, divide or shift bytes.
            Op::Binary(Mul | Sdiv | Udiv | Srem | Urem | Shl | Lshr | Ashr) => least_bits.max(16),
            _ => least_bits,
        };
        let data = usize::from(*op == Op::Select)..candidate.args.len();
        // Narrow data is cheap to narrow again, and so is what all work-items share.
        let is_cheap = |bits: u32| {
            let is_narrow =
                |index: usize| source(index).is_some_and(|source| (8..=bits).contains(&source));
            let is_free = |index: usize| {
                source(index).is_some_and(|source| source <= bits)
                    || !self.varying.varies(candidate.args[index])
            };
            match bits {
                32 => self.halved.contains(candidate.inst),
                _ => data.clone().any(is_narrow) && data.clone().all(is_free),
            }
        };
        let widths =
            [8, 16, 32].into_iter().filter(|bits| (least_bits..wide.bits()).contains(bits));
        widths.filter(|&bits| is_cheap(bits)).find_map(|bits| {
            Some((bits, candidate.narrow_op(bits, self.demanded[candidate.inst].into())?))
        })
    }

    /// The instructions in chains that save more operations than they add extensions.
    fn paying_chains(
        &self,
        function: &Function,
        ranges: &Ranges,
        least_bits: u32,
    ) -> EntitySet<Value> {
        let mut widths = SecondaryMap::<Value, Option<u32>>::new();
        let mut chains = Replacements::default();
        let mut gains = Vec::new();
        let mut widened = EntitySet::new();
        for &block in &ranges.cfg().order {
            for &inst in &function[block].insts {
                let data = &function[inst];
                let candidate = Candidate { function, ranges, block, inst, args: &data.args };
                let source = |index: usize| {
                    widths[data.args[index]].or(source_bits(function, data.args[index]))
                };
                let chosen = self.choose(&candidate, least_bits, source);
                let bits = chosen.map(|(bits, _)| bits).filter(|&bits| bits < 32);
                let is_shrinking =
                    matches!(data.op, Op::Cast(_)) && data.ty.is_int() && data.ty.bits() < 32;
                for &arg in data.args.iter().filter(|&&arg| widths[arg].is_some()) {
                    if bits.is_some() {
                        let chain = chains.resolve(arg);
                        chains.insert(chain, inst);
                    } else if is_shrinking {
                        gains.push((arg, 1));
                    } else if widened.insert(arg) {
                        gains.push((arg, -1));
                    }
                }
                gains.extend(bits.map(|_| (inst, 1)));
                widths[inst] = bits.filter(|_| !data.ty.is_bool());
            }
            let passed = function[block].terminator.values();
            let passed = passed.filter(|&value| widths[value].is_some() && widened.insert(value));
            gains.extend(passed.map(|value| (value, -1)));
        }
        let mut totals = SecondaryMap::<Value, i32>::new();
        gains.iter().for_each(|&(value, gain)| totals[chains.resolve(value)] += gain);
        let mut paying = EntitySet::new();
        let members = gains.iter().map(|&(value, _)| value);
        paying.extend(members.filter(|&value| totals[chains.resolve(value)] > 0));
        paying
    }
}

fn emit(folder: &mut Folder, inst: Value, narrow: Type, how: NarrowOp) -> Value {
    let data = folder.function[inst].clone();
    let shrink = |&arg: &Value| {
        if folder.ty(arg).is_bool() { arg } else { folder.resize(arg, narrow, false) }
    };
    let args: Args = data.args.iter().map(shrink).collect();
    if data.ty.is_bool() {
        return folder.emit(how.op, data.ty, &args);
    }
    let result = folder.emit(how.op, data.ty.with_element(narrow), &args);
    folder.resize(result, data.ty, how.signed)
}
