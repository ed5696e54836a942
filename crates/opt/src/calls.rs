//! Decides which calls are inlined, and inlines them from the leaves up.

use std::sync::Arc;

use manylane_ir::cfg::Cfg;
use manylane_ir::passes::Runner;
use manylane_ir::{
    EntitySet, FuncId, Function, Inlining, LaunchFacts, Module, Op, SecondaryMap, Type, Value,
};

use crate::inline::inline_where;
use crate::properties::size;
use crate::{Context, Error, Options, clean_up, promote_slots};

/// The most instructions that inlining may add to a module.
pub const MAX_INLINED_INSTRUCTIONS: usize = 1_000_000;
/// The deepest nest of loops. Passes take time that grows with its square.
pub const MAX_LOOP_DEPTH: usize = 128;
/// A function of up to this size is inlined wherever it is called.
const SMALL: usize = 250;
/// Once inlining has added this much, only small functions and those that must be are inlined.
const PLENTY: usize = 200_000;
/// Beyond this, a function is inlined only if it must be.
const MOST_BY_CHOICE: usize = MAX_INLINED_INSTRUCTIONS / 10 * 9;

/// A function that is ready to be copied into its callers.
#[derive(Clone)]
struct Inlinable {
    cfg: Arc<Cfg>,
    size: usize,
}

/// Inlines throughout a module, and promotes and cleans each function before its callers see it.
///
/// A function that waits for other work-items is always inlined, and so is one that uses an image or
/// `printf`, if all its copies fit. Others stay calls if the source says so, or if they are large and
/// much used.
pub fn inline(module: &mut Module, facts: &LaunchFacts, options: &Options) -> Result<(), Error> {
    let callees = call_graph(module);
    let mut calls = SecondaryMap::<FuncId, usize>::new();
    callees.values().flatten().for_each(|&callee| calls[callee] += 1);
    let mut bodies = SecondaryMap::<FuncId, Option<Inlinable>>::new();
    let mut added = 0usize;
    let mut promised = 0usize;
    let order = callees_first(module, &callees)?;
    // How many copies of each function there would be if every call were inlined.
    let mut copies = SecondaryMap::<FuncId, usize>::new();
    for &id in order.iter().rev() {
        let own = copies[id].max(1);
        callees[id].iter().for_each(|&callee| copies[callee] = copies[callee].saturating_add(own));
    }
    for id in order {
        if module.functions[id].imported {
            continue;
        }
        let mut function = take_function(module, id);
        let context = Context::new(module.address_bits, facts).with_globals(&module.globals);
        check_depth(&function)?;
        if !callees[id].is_empty() {
            // Constant arguments then show, and calls that cannot happen go.
            simplify(&mut function, module, &context);
            added += function
                .callees()
                .filter_map(|callee| bodies[callee].as_ref())
                .map(|body| body.size)
                .sum::<usize>();
            if added > MAX_INLINED_INSTRUCTIONS {
                return Err(Error::TooLarge { function: function.name });
            }
            let body_of = |caller: &Function, call: Value| {
                let Op::Call(callee) = caller[call].op else { return None };
                Some((&module.functions[callee], &*bodies[callee].as_ref()?.cfg))
            };
            let name = function.name.clone();
            let copy = |it: &mut Function| inline_where(it, &context, body_of);
            Runner::within(&name, &*module).run("copy bodies", &mut function, copy);
            check_depth(&function)?;
        }
        simplify(&mut function, module, &context);
        let size = size(&function);
        let growth = size * calls[id].saturating_sub(1);
        let is_wanted = match function.inlining {
            Inlining::Never => false,
            _ if promised + size * calls[id] > MOST_BY_CHOICE => false,
            Inlining::Always | Inlining::Auto if size <= SMALL => true,
            _ if added > PLENTY => false,
            Inlining::Always => growth <= 10 * options.growth,
            Inlining::Auto => growth <= options.growth,
        };
        let holds =
            |test: fn(&Op) -> bool| function.instructions().any(|inst| test(&function[inst].op));
        let all_fit = size.saturating_mul(copies[id]) <= MOST_BY_CHOICE;
        if calls[id] > 0
            && (is_wanted
                || options.inline_all
                || holds(needs_its_kernel)
                || all_fit && holds(gains_by_its_kernel))
        {
            promised += size * calls[id];
            bodies[id] = Some(Inlinable { cfg: Cfg::of(&function), size });
        }
        module.functions[id] = function;
    }
    Ok(())
}

fn check_depth(function: &Function) -> Result<(), Error> {
    match crate::reducible::nests_deeper(function, MAX_LOOP_DEPTH) {
        true => Err(Error::TooDeep { function: function.name.clone() }),
        false => Ok(()),
    }
}

/// Takes a function out, so that it can be changed while the rest of its module is read.
pub(crate) fn take_function(module: &mut Module, id: FuncId) -> Function {
    std::mem::replace(&mut module.functions[id], Function::new("", &[], Type::VOID))
}

fn simplify(function: &mut Function, module: &Module, context: &Context) {
    let name = function.name.clone();
    let runner = Runner::within(&name, module);
    // Twice, since folding makes more offsets constant.
    for is_first in [true, false] {
        if runner.run("promote slots", function, |it| promote_slots(it, context)) || is_first {
            runner.run("clean up", function, |it| clean_up(it, context));
        }
    }
}

/// The functions that each function calls, with repeats.
pub(crate) fn call_graph(module: &Module) -> SecondaryMap<FuncId, Vec<FuncId>> {
    module.functions.iter().map(|(id, function)| (id, function.callees().collect())).collect()
}

fn needs_its_kernel(op: &Op) -> bool {
    op.is_convergent() || matches!(op, Op::PointsInto(_))
}

/// Only the kernel knows the format of an image, and perhaps that of a `printf`.
fn gains_by_its_kernel(op: &Op) -> bool {
    matches!(op, Op::Image(_) | Op::Print)
}

pub(crate) fn callees_first(
    module: &Module,
    callees: &SecondaryMap<FuncId, Vec<FuncId>>,
) -> Result<Vec<FuncId>, Error> {
    let mut order = Vec::with_capacity(module.functions.len());
    let mut entered = EntitySet::new();
    let mut finished = EntitySet::new();
    for root in module.functions.keys() {
        if !entered.insert(root) {
            continue;
        }
        let mut stack = vec![(root, callees[root].iter())];
        while let Some((id, rest)) = stack.last_mut() {
            match rest.find(|&&callee| !finished.contains(callee)) {
                Some(&callee) if entered.insert(callee) => {
                    stack.push((callee, callees[callee].iter()))
                }
                Some(&callee) => {
                    let function = module.functions[callee].name.clone();
                    return Err(Error::Recursion { function });
                }
                None => {
                    finished.insert(*id);
                    order.push(*id);
                    stack.pop();
                }
            }
        }
    }
    Ok(order)
}
