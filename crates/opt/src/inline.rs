//! Replaces calls with the bodies of their callees.

use manylane_ir::cfg::{Cfg, reverse_postorder};
use manylane_ir::{Block, Edge, Function, Op, Span, Terminator, Type, Value};

use crate::copy::{Border, Copier};
use crate::edit::Replacements;
use crate::{Context, Folder};

/// Replaces one `Call` in `caller` with the body of `callee`. Only what the arguments leave
/// reachable is copied.
pub fn inline_call(caller: &mut Function, call: Value, callee: &Function, context: &Context) {
    let cfg = Cfg::of(callee);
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
    let mut folder = Folder::new(caller, context);
    folder.block = block;
    let result = copy_body(&mut folder, callee, &Cfg::of(callee), args, Span::NONE);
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
                Some((callee, cfg)) => {
                    let call = folder.function[inst].clone();
                    copy_body(&mut folder, callee, cfg, &call.args, call.span)
                }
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
fn copy_body(
    folder: &mut Folder,
    callee: &Function,
    cfg: &Cfg,
    args: &[Value],
    span: Span,
) -> Value {
    let is_cold = folder.function[folder.block].cold;
    let returns = Copier::new(callee, cfg, Some(span)).copy(folder, &cfg.order, args);
    let function = &mut *folder.function;
    let nothing = function.undef(callee.result);
    if let [only] = &returns[..] {
        folder.block = only.block;
        return std::mem::take(&mut function[only.block].terminator).operand().unwrap_or(nothing);
    }
    let after = function.add_block();
    function[after].cold = is_cold;
    folder.block = after;
    for Border { block, .. } in returns {
        let result = function[block].terminator.operand();
        function[block].terminator = Terminator::Jump(Edge::new(after, result.as_slice()));
    }
    if callee.result == Type::VOID { nothing } else { function.add_param(after, callee.result) }
}
