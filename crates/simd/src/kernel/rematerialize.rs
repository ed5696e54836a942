//! Finds the values that live across barriers, and rematerializes the cheap ones: computes them
//! again after the barrier, so that they need not be saved.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    BinaryOp, Block, Builder, CastOp, EntitySet, Function, Op, SecondaryMap, UnaryOp, Value,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::analysis::Divergence;
use crate::edit::copy_expression;

/// The most instructions that are repeated in place of saving a value.
const LARGEST_RECOMPUTED: u32 = 24;

/// The most values that are live at all starts together.
const MOST_LIVE: usize = 16_000_000;

/// For each of `starts`, the values that are live on entry to it. Parameters of the function are
/// left out.
pub fn live_at(function: &Function, starts: &[Block]) -> Result<Vec<Vec<Value>>, Error> {
    let cfg = Cfg::of(function);
    let homes = manylane_analysis::homes(function, &cfg);
    let mut uses = Vec::new();
    for &block in &cfg.order {
        let foreign = |&value: &Value| homes[value].is_some_and(|home| home != block);
        uses.extend(function.uses_in(block).filter(foreign).map(|value| (value, block)));
    }
    uses.sort_unstable();

    let mut index_of = SecondaryMap::<Block, Option<usize>>::new();
    starts.iter().enumerate().for_each(|(index, &block)| index_of[block] = Some(index));
    let mut live = vec![Vec::new(); starts.len()];
    let mut reached_by = SecondaryMap::<Block, Option<Value>>::new();
    let mut total = 0;
    for (value, user) in uses {
        if function[value].op == Op::Param && homes[value] == Some(Function::ENTRY) {
            continue;
        }
        let mut stack = vec![user];
        while let Some(block) = stack.pop() {
            if homes[value] != Some(block) && reached_by[block].replace(value) != Some(value) {
                index_of[block].inspect(|&index| live[index].push(value));
                total += usize::from(index_of[block].is_some());
                stack.extend(cfg.predecessors(block));
            }
        }
        if total > MOST_LIVE {
            return Err(Error::TooManyLiveValues(MOST_LIVE));
        }
    }
    Ok(live)
}

/// Where one of `crossing` is cheap to compute from ids and uniform values, computes it again in
/// each block that uses it. That keeps its strides plain to see, too.
pub fn rematerialize(function: &mut Function, crossing: &[Vec<Value>], shapes: &Divergence) {
    let sizes = recomputed_sizes(function, shapes);
    let mut wanted = EntitySet::new();
    wanted.extend(crossing.iter().flatten().copied().filter(|&value| sizes[value].is_some()));
    if wanted.is_empty() {
        return;
    }
    let cfg = Cfg::of(function);
    let homes = manylane_analysis::homes(function, &cfg);
    let originals = function.values.clone();
    let definition = |_: &Function, value| sizes[value].map(|_| originals[value].clone());
    for &block in &cfg.order {
        let insts = std::mem::take(&mut function[block].insts);
        let mut terminator = std::mem::take(&mut function[block].terminator);
        let mut b = Builder::new(function, block);
        let mut copies = FxHashMap::default();
        let mut name = |b: &mut Builder, value| {
            let is_foreign = wanted.contains(value) && homes[value] != Some(block);
            if is_foreign { copy_expression(b, value, &mut copies, &definition) } else { value }
        };
        for inst in insts {
            if !b.function[inst].op.is_group_sync() {
                let args = b.function[inst].args.clone();
                b.function[inst].args = args.into_iter().map(|arg| name(&mut b, arg)).collect();
            }
            b.function[block].insts.push(inst);
        }
        terminator.values_mut().for_each(|value| *value = name(&mut b, *value));
        function[block].terminator = terminator;
    }
    manylane_opt::remove_dead_code(function);
}

/// For each value that can be recomputed, the size of its expression.
fn recomputed_sizes(function: &Function, shapes: &Divergence) -> SecondaryMap<Value, Option<u32>> {
    let mut sizes = SecondaryMap::<Value, Option<u32>>::new();
    let mut is_given = EntitySet::new();
    is_given.extend(function.params().iter().copied());
    for value in function.instructions() {
        let inst = &function[value];
        let is_uniform = shapes.shape(value).is_uniform();
        // An address is always rebuilt, so that its object stays known and only offsets are saved.
        let is_address = matches!(inst.op, Op::PtrAdd | Op::Cast(CastOp::Space));
        let is_costly = match inst.op {
            Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => true,
            Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem) => {
                function.as_constant(inst.args[1]).is_none()
            }
            _ => !inst.op.is_pure(),
        };
        let size = |&arg: &Value| {
            let is_free = function[arg].op.is_floating()
                || is_given.contains(arg)
                || is_address
                || !is_uniform && shapes.shape(arg).is_uniform();
            sizes[arg].or(is_free.then_some(0))
        };
        let total = inst.args.iter().map(size).sum::<Option<u32>>().map(|total| total + 1);
        let limit = if is_address { 4 * LARGEST_RECOMPUTED } else { LARGEST_RECOMPUTED };
        sizes[value] = total.filter(|&total| !is_costly && total <= limit);
    }
    sizes
}
