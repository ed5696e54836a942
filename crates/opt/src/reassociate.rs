//! Regroups integer sums, so that what changes least is added first and constants come last.
//!
//! ```text
//! (x + 1) + row    =>    (row + x) + 1
//! ```

use manylane_analysis::{Rank, homes, ranks};
use manylane_ir::cfg::Cfg;
use manylane_ir::{BinaryOp, Block, EntitySet, Function, Op, SecondaryMap, Value, eval};
use smallvec::SmallVec;

use crate::edit::rewrite;
use crate::properties::{address_terms, uniformity};
use crate::{Context, Folder};

/// The most terms that are regrouped at once.
const MAX_TERMS: usize = 16;

/// Regroups sums so that hoisting finds their invariant parts. In addresses it also multiplies out
/// constants, so that neighbouring accesses share all but a final constant. Says whether anything
/// changed.
pub fn reassociate(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let mut ranks = ranks(function, &uniformity(function));
    // Which axis lies along the lanes is not decided yet.
    ranks.values_mut().for_each(|rank| rank.fastest_axis = rank.fastest_axis.min(1));
    let inner = inner_sums(function, &cfg, &homes(function, &cfg));
    let in_addresses = address_terms(function, &cfg);
    let mut sums = Sums { ranks, inner };
    rewrite(function, &cfg, context, |folder, inst, _| {
        let is_address = in_addresses.contains(inst);
        let new = match folder.function[inst].op {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub) if !sums.inner.contains(inst) => {
                sums.regroup(folder, inst, is_address)
            }
            Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Shl)) if is_address => {
                sums.distribute(folder, inst, op)
            }
            _ => None,
        }?;
        sums.ranks[new] = sums.ranks[inst];
        Some(new)
    })
}

fn is_sum(function: &Function, value: Value) -> bool {
    matches!(function[value].op, Op::Binary(BinaryOp::Add | BinaryOp::Sub))
}

/// The sums whose only use is in a sum in their block.
fn inner_sums(
    function: &Function,
    cfg: &Cfg,
    homes: &SecondaryMap<Value, Option<Block>>,
) -> EntitySet<Value> {
    let mut other_uses = SecondaryMap::<Value, u32>::with_capacity(function.values.len());
    let mut inner = EntitySet::new();
    for &block in cfg.order.iter().rev() {
        function[block].terminator.values().for_each(|value| other_uses[value] += 2);
        for &inst in function[block].insts.iter().rev() {
            let data = &function[inst];
            if is_sum(function, inst) && other_uses[inst] == 1 {
                inner.insert(inst);
            }
            for &arg in &data.args {
                other_uses[arg] +=
                    if is_sum(function, inst) && homes[arg] == Some(block) { 1 } else { 2 };
            }
        }
    }
    inner
}

struct Sums {
    ranks: SecondaryMap<Value, Rank>,
    inner: EntitySet<Value>,
}

impl Sums {
    /// `(x + c) * k` as `x * k + c * k`.
    fn distribute(&mut self, folder: &mut Folder, inst: Value, op: BinaryOp) -> Option<Value> {
        let (sum, factor) = folder.as_binary_imm(inst, op)?;
        let (x, constant) = folder.as_binary_imm(sum, BinaryOp::Add)?;
        let scaled = folder.binary_imm(op, x, factor);
        self.ranks[scaled] = self.ranks[inst];
        let constant = eval::binary(op, folder.ty(inst), constant, factor);
        Some(folder.binary_imm(BinaryOp::Add, scaled, constant))
    }

    fn regroup(&mut self, folder: &mut Folder, root: Value, is_address: bool) -> Option<Value> {
        // Each with whether it is subtracted, in the order of the source.
        let mut terms = SmallVec::<[(Value, bool); 8]>::new();
        let mut constant = 0u64;
        let mut is_constant_buried = false;
        let mut pending = SmallVec::<[(Value, bool); 8]>::from_slice(&[(root, false)]);
        while let Some((value, negated)) = pending.pop() {
            let data = &folder.function[value];
            let is_open = value == root
                || self.inner.contains(value)
                || is_address && folder.as_binary_imm(value, BinaryOp::Add).is_some();
            if let Op::Const(raw) = data.op {
                constant = constant.wrapping_add(if negated { raw.wrapping_neg() } else { raw });
                is_constant_buried |= !pending.is_empty();
            } else if is_open && terms.len() + pending.len() < MAX_TERMS {
                pending.push((data.args[1], negated != (data.op == Op::Binary(BinaryOp::Sub))));
                pending.push((data.args[0], negated));
                is_constant_buried |= value != root && folder.as_constant(data.args[1]).is_some();
            } else {
                terms.push((value, negated));
            }
        }
        let rank = |&(value, _): &(Value, bool)| self.ranks[value];
        let is_grouped = terms.len() <= 2
            || terms[2..]
                .iter()
                .zip(1..)
                .all(|(term, before)| rank(term) >= rank(&terms[before]).max(rank(&terms[0])));
        let is_plain = matches!(*terms, [(only, _)] if folder.function[root].args.contains(&only));
        if is_plain || is_grouped && !is_constant_buried {
            return None;
        }
        terms.sort_by_key(|&(value, negated)| (self.ranks[value], negated));
        // While every term so far is subtracted, `sum` holds their negation.
        let (mut sum, mut is_negated) = *terms.first()?;
        for &(term, negated) in &terms[1..] {
            sum = match (is_negated, negated) {
                (true, false) => folder.binary(BinaryOp::Sub, term, sum),
                (false, true) => folder.binary(BinaryOp::Sub, sum, term),
                _ => folder.binary(BinaryOp::Add, sum, term),
            };
            is_negated &= negated;
            self.ranks[sum] = self.ranks[term];
        }
        let constant = folder.constant(folder.ty(root), constant);
        Some(if is_negated {
            folder.binary(BinaryOp::Sub, constant, sum)
        } else {
            folder.binary(BinaryOp::Add, sum, constant)
        })
    }
}
