//! Loops that only deal elements out to work-items.

use manylane_analysis::{Affine, Affines, Ranges};
use manylane_ir::cfg::{Cfg, EdgeId, LoopData, Loops};
use manylane_ir::{
    BinaryOp, Builder, CastOp, Comparison, Edge, Function, NEAR_LIMIT, Op, Query, Terminator, Value,
};
use manylane_opt::{Context, clean_up};

/// A loop that goes on while `counter < limit`, by a test at its top.
struct Counted {
    counter: Value,
    start: Value,
    step: i64,
    limit: Value,
    is_signed: bool,
    entry: EdgeId,
    back_edges: Vec<EdgeId>,
    exit: Edge,
}

impl Counted {
    fn of(function: &Function, cfg: &Cfg, data: &LoopData) -> Option<Counted> {
        let header = &function[data.header];
        let Terminator::Branch { condition, edges: [stay, exit] } = &header.terminator else {
            return None;
        };
        let is_plain = data.blocks.contains(&stay.block)
            && !data.blocks.contains(&exit.block)
            && header.insts.iter().all(|&inst| function[inst].op.is_pure());
        let (Op::Compare(relation @ (Comparison::Slt | Comparison::Ult)), &[tested, limit], true) =
            (&function[*condition].op, &function[*condition].args[..], is_plain)
        else {
            return None;
        };
        // Our callers see to it that the counter is never negative, or is tested as it is.
        let is_extended = matches!(function[tested].op, Op::Cast(CastOp::Sext | CastOp::Zext));
        let counter = if is_extended { function[tested].args[0] } else { tested };
        let index = header.params.iter().position(|&param| param == counter)?;
        let ty = Some(function.ty(counter)).filter(|ty| ty.is_int() && !ty.is_vector())?;

        let edges = cfg.order.iter().flat_map(|&from| EdgeId::leaving(function, from));
        let (back_edges, entries): (Vec<_>, Vec<_>) = edges
            .filter(|&edge| function[edge].block == data.header)
            .partition(|edge| data.blocks.contains(&edge.from));
        let [entry] = entries[..] else { return None };
        let mut affines = Affines::modulo(ty.bits());
        let mut next =
            back_edges.iter().map(|&edge| affines.of(function, function[edge].args[index]));
        let first = next.next()?;
        let takes_steps = first.terms[..] == [(counter, 1)] && first.constant > 0;
        (takes_steps && next.all(|other| other == first)).then(|| Counted {
            counter,
            start: function[entry].args[index],
            step: first.constant,
            limit,
            is_signed: *relation == Comparison::Slt,
            entry,
            back_edges: back_edges.clone(),
            exit: exit.clone(),
        })
    }
}

/// Takes the way back out of each loop that runs at most once, such as
/// `for (y = first; y < min(rows, first + 1); y++)`. Says whether there was one.
pub fn end_after_one_trip(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    if loops.all.is_empty() {
        return false;
    }
    let ranges = Ranges::new(function, context);
    let runs_once = |data: &LoopData| {
        let counted = Counted::of(function, &cfg, data)?;
        let Counted { counter, start, step, limit, is_signed, .. } = counted;
        let ty = function.ty(counter);
        let lesser = if is_signed { BinaryOp::Smin } else { BinaryOp::Umin };
        let is_least = function[limit].op == Op::Binary(lesser);
        let bounds =
            if is_least { &function[limit].args[..] } else { std::slice::from_ref(&limit) };
        let mut affines = Affines::modulo(ty.bits());
        let from = affines.of(function, start);
        let is_near = bounds.iter().any(|&bound| {
            let distance = affines.of(function, bound).plus(&from, -1, ty.bits());
            distance.terms.is_empty() && (0..=step).contains(&distance.constant)
        });
        let first = ranges.of(function, start);
        let cannot_wrap = first.is_non_negative()
            && i128::from(first.smax) + i128::from(step) < 1 << (ty.bits() - 1);
        // The exit must need nothing that a last test would have made.
        let header = &function[data.header];
        let outside = cfg.order.iter().filter(|block| !data.blocks.contains(block));
        let mut later =
            outside.flat_map(|&it| function.uses_in(it)).chain(counted.exit.args.clone());
        let leaves_nothing =
            !later.any(|used| header.params.contains(&used) || header.insts.contains(&used));
        drop(later);
        (function.ty(limit) == ty && is_near && cannot_wrap && leaves_nothing).then_some(counted)
    };
    // The exit of an inner loop may be a way back in an outer one, so those wait for another call.
    let Some(Counted { back_edges, exit, .. }) = loops.all.values().find_map(runs_once) else {
        return false;
    };
    back_edges.into_iter().for_each(|edge| function[edge] = exit.clone());
    clean_up(function, context);
    end_after_one_trip(function, context);
    true
}

/// If all that a kernel does is `for (i = global id; i < n; i += global size)`, this returns `n`, and a
/// kernel for `n` work-items that each make one trip. The trips then run in no set order.
pub fn unroll_into_grid(kernel: &Function, context: &Context) -> Option<(Function, u64)> {
    let [items, 1, 1] = context.facts.global_size? else { return None };
    let cfg = Cfg::of(kernel);
    let loops = Loops::of(&cfg);
    let has_effect = |block: manylane_ir::Block| {
        kernel[block].insts.iter().any(|&inst| kernel[inst].op.has_effect())
    };
    let first = cfg.order.iter().copied().find(|&block| has_effect(block))?;
    let data = &loops[loops.around(first).last()?];
    let Counted { counter, start, step, limit, entry, back_edges, .. } =
        Counted::of(kernel, &cfg, data)?;
    let count = kernel.as_constant(limit).filter(|count| (1..=NEAR_LIMIT).contains(count))?;

    let ranges = Ranges::new(kernel, context);
    let Affine { terms, constant: 0 } = Affines::exact(&ranges).of(kernel, start) else {
        return None;
    };
    let is_id = matches!(terms[..], [(id, 1)] if kernel[id].op == Op::Query(Query::GlobalId, 0));
    let is_inside = |block| data.blocks.contains(&block);
    let leaves_early = |&block: &_| kernel.successors(block).any(|next| !is_inside(next));
    let is_whole_kernel = kernel[data.header].params == [counter]
        && kernel.slots.is_empty()
        && data.parent.is_none()
        && cfg.is_reducible()
        && cfg.order.iter().all(|&block| is_inside(block) || !has_effect(block))
        && !data.blocks.iter().filter(|&&block| block != data.header).any(leaves_early);
    let ty = kernel.ty(counter);
    if !is_id || !is_whole_kernel || step as u64 != items || items >= NEAR_LIMIT || ty.bits() < 32 {
        return None;
    }

    // With the counter's start taken away, nothing may tell one work-item from another.
    let mut flat = kernel.clone();
    let done = flat.add_block();
    flat[done].terminator = Terminator::Return(None);
    back_edges.into_iter().for_each(|edge| flat[edge] = done.into());
    let mut probe = flat.clone();
    probe[entry].args[0] = probe.add_param(Function::ENTRY, ty);
    manylane_opt::remove_dead_code(&mut probe);
    let tells_apart = |op: &Op| matches!(op, Op::Query(..)) || op.is_convergent();
    if probe.instructions().any(|inst| tells_apart(&probe[inst].op)) {
        return None;
    }
    let mut builder = Builder::new(&mut flat, entry.from);
    let id = builder.emit(Op::Query(Query::GlobalId, 0), context.size_type(), &[]);
    flat[entry].args[0] = builder.resize(id, ty, false);
    Some((flat, count))
}
