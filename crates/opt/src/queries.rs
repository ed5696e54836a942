//! Passes a function what it asks about its work-item, so that the function can stay a call.
//!
//! ```text
//! fn @leaf(p) { id = global_id.0 ... }     fn @leaf(p, id) { ... }
//! kernel @k(p) { call @leaf, p }       =>  kernel @k(p) { id = global_id.0; call @leaf, p, id }
//! ```

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{AddressSpace, Builder, FuncId, Function, Module, Op, SecondaryMap, Type, Value};

use crate::calls::{call_graph, callees_first};
use crate::{Error, Replacements};

/// Leaves queries and the addresses of local variables in `kernel` alone. Each other function gets a
/// parameter for each one that it, or a function that it calls, asks for.
pub fn lift_queries(module: &mut Module, kernel: FuncId) -> Result<(), Error> {
    let callees = call_graph(module);
    let mut asked = SecondaryMap::<FuncId, Vec<(Op, Type)>>::new();
    for id in callees_first(module, &callees)? {
        let function = &mut module.functions[id];
        if callees[id].iter().any(|&callee| !asked[callee].is_empty()) {
            answer_at_calls(function, &asked);
        }
        if id != kernel {
            asked[id] = take_as_params(function, |op| match *op {
                Op::GlobalAddress(global) => module.globals[global].space == AddressSpace::Local,
                _ => matches!(op, Op::Query(..)),
            });
        }
    }
    Ok(())
}

fn answer_at_calls(function: &mut Function, asked: &SecondaryMap<FuncId, Vec<(Op, Type)>>) {
    for block in reverse_postorder(function) {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Call(callee) = function[inst].op {
                for (op, ty) in &asked[callee] {
                    let answer = Builder::new(function, block).emit(op.clone(), *ty, &[]);
                    function[inst].args.push(answer);
                }
            }
            function[block].insts.push(inst);
        }
    }
}

/// Replaces the chosen instructions, which have no operands, with new parameters. Returns what each
/// of those stands for.
fn take_as_params(function: &mut Function, is_chosen: impl Fn(&Op) -> bool) -> Vec<(Op, Type)> {
    let mut params: Vec<(Op, Value)> = Vec::new();
    let mut replacements = Replacements::default();
    for block in reverse_postorder(function) {
        for inst in std::mem::take(&mut function[block].insts) {
            let op = function[inst].op.clone();
            if !is_chosen(&op) {
                function[block].insts.push(inst);
            } else if let Some(&(_, param)) = params.iter().find(|(known, _)| *known == op) {
                replacements.insert(inst, param);
            } else {
                let param = function.add_param(Function::ENTRY, function.ty(inst));
                replacements.insert(inst, param);
                params.push((op, param));
            }
        }
    }
    if replacements.apply(function) {
        // A kernel that another calls is now no more than a function.
        function.kernel = None;
    }
    params.into_iter().map(|(op, param)| (op, function.ty(param))).collect()
}
