//! Replaces calls with the bodies of their callees.

use manylane_ir::cfg::{Cfg, reverse_postorder};
use manylane_ir::{Args, Block, Edge, Function, Op, SecondaryMap, Slot, Terminator, Type, Value};

use crate::clean::Incoming;
use crate::edit::{Replacements, is_cycle_entry};
use crate::{Context, Folder};

/// Replaces one `Call` in `caller` with the body of `callee`. Only what the arguments leave
/// reachable is copied.
pub fn inline_call(caller: &mut Function, call: Value, callee: &Function, context: &Context) {
    let cfg = Cfg::new(callee);
    inline_where(caller, context, |_, inst| (inst == call).then_some((callee, &cfg)));
}

/// Appends to `block` what `callee` does with `args`. Returns the block where that ends, which is
/// left without a terminator, and the result.
pub fn append_body(
    caller: &mut Function,
    block: Block,
    callee: &Function,
    args: &[Value],
    context: &Context,
) -> (Block, Value) {
    let site = caller.add_value(Op::CallIndirect, callee.result, args, manylane_ir::Span::NONE);
    let mut folder = Folder::new(caller, context);
    folder.block = block;
    let result = copy_body(&mut folder, site, callee, &Cfg::new(callee));
    (folder.block, result)
}

/// Inlines each call for which `choose` gives a body. Calls within those bodies stay.
pub(crate) fn inline_where<'a>(
    caller: &mut Function,
    context: &Context,
    mut choose: impl FnMut(&Function, Value) -> Option<(&'a Function, &'a Cfg)>,
) {
    let order = reverse_postorder(caller);
    let mut folder = Folder::new(caller, context);
    let mut replacements = Replacements::default();
    for block in order {
        let insts = folder.restart(block);
        let mut terminator = std::mem::take(&mut folder.function[block].terminator);
        let span = folder.function[block].span;
        for inst in insts {
            folder.function[inst].args.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
            let is_call = matches!(folder.function[inst].op, Op::Call(_));
            let value = match is_call.then(|| choose(folder.function, inst)).flatten() {
                Some((callee, cfg)) => copy_body(&mut folder, inst, callee, cfg),
                None => folder.place(inst),
            };
            replacements.insert(inst, value);
        }
        terminator.values_mut().for_each(|value| *value = replacements.resolve(*value));
        let last = &mut folder.function[folder.block];
        (last.terminator, last.span) = (terminator, span);
    }
}

/// Appends the body at the folder's place, leaves the folder after it, and returns the result.
fn copy_body(folder: &mut Folder, call: Value, callee: &Function, cfg: &Cfg) -> Value {
    let site = folder.function[call].clone();
    let is_cold = folder.function[folder.block].cold;
    let mut values = SecondaryMap::<Value, Option<Value>>::with_capacity(callee.values.len());
    let mut slots = SecondaryMap::<Slot, Option<Slot>>::new();
    let mut blocks = SecondaryMap::<Block, Option<Block>>::new();
    let mut incoming = SecondaryMap::<Value, Incoming>::new();
    let mut returns = Vec::new();
    for (&param, &arg) in callee.params().iter().zip(&site.args) {
        values[param] = Some(arg);
    }
    blocks[Function::ENTRY] = Some(folder.block);
    // Otherwise the first edge to a block may come from a later one, so nothing is left out.
    let can_prune = cfg.is_reducible();

    let copy_of =
        |function: &mut Function, blocks: &mut SecondaryMap<Block, Option<Block>>, block: Block| {
            *blocks[block].get_or_insert_with(|| {
                let (copy, data) = (function.add_block(), &callee[block]);
                for &param in &data.params {
                    function.add_param(copy, callee.ty(param));
                }
                function[copy].unroll = data.unroll;
                function[copy].cold = data.cold || is_cold;
                copy
            })
        };
    let look_up =
        |function: &mut Function, values: &SecondaryMap<Value, Option<Value>>, value: Value| {
            values[value]
                .unwrap_or_else(|| function.floating(callee[value].op.clone(), callee.ty(value)))
        };

    for &block in &cfg.order {
        if can_prune && blocks[block].is_none() {
            continue;
        }
        let data = &callee[block];
        folder.block = copy_of(folder.function, &mut blocks, block);
        if block != Function::ENTRY {
            for (&param, &copy) in data.params.iter().zip(&folder.function[folder.block].params) {
                values[param] = Some(match incoming[param] {
                    Incoming::Always(value) if !is_cycle_entry(cfg, block) => value,
                    _ => copy,
                });
            }
        }
        for &inst in &data.insts {
            let old = &callee[inst];
            let args: Args =
                old.args.iter().map(|&arg| look_up(folder.function, &values, arg)).collect();
            let op = match old.op {
                Op::SlotAddress(slot) => Op::SlotAddress(
                    *slots[slot]
                        .get_or_insert_with(|| folder.function.slots.push(callee.slots[slot])),
                ),
                ref other => other.clone(),
            };
            folder.span = old.span.or(site.span);
            values[inst] = Some(folder.emit(op, old.ty, &args));
        }
        let mut terminator = data.terminator.clone();
        terminator
            .values_mut()
            .for_each(|value| *value = look_up(folder.function, &values, *value));
        let mut terminator = folder.fold_terminator(terminator);
        for edge in terminator.edges_mut() {
            for (&param, &arg) in callee[edge.block].params.iter().zip(&edge.args) {
                incoming[param].meet(arg);
            }
            edge.block = copy_of(folder.function, &mut blocks, edge.block);
        }
        folder.function[folder.block].span = data.span.or(site.span);
        match terminator {
            Terminator::Return(value) => returns.push((folder.block, value)),
            other => folder.function[folder.block].terminator = other,
        }
    }

    let nothing = folder.function.undef(site.ty);
    if let [(block, value)] = returns[..] {
        folder.block = block;
        return value.unwrap_or(nothing);
    }
    let after = folder.function.add_block();
    folder.function[after].cold = is_cold;
    folder.block = after;
    for (block, value) in returns {
        folder.function[block].terminator = Terminator::Jump(Edge::new(after, value.as_slice()));
    }
    if site.ty == Type::VOID { nothing } else { folder.function.add_param(after, site.ty) }
}
