//! Divides a module into several that can be compiled at the same time.

use manylane_ir::{FuncId, Function, GlobalData, Module, Type};

use crate::calls::{call_graph, callees_first};
use crate::extract::extract;
use crate::size;

/// Makes modules of about `most` instructions each, of one whose functions are only ever called.
/// Each imports from those before it alone. What was private gets a name with a dot in it.
pub fn divide_module(mut module: Module, most: usize) -> Vec<Module> {
    let callees = call_graph(&module);
    let mut groups = Vec::<Vec<FuncId>>::new();
    let mut filled = most;
    for id in callees_first(&module, &callees).expect("inlining has refused recursion") {
        let function = &mut module.functions[id];
        if function.imported {
            continue;
        }
        if !std::mem::replace(&mut function.exported, true) {
            function.name = format!("{}.{id}", function.name);
        }
        if filled >= most {
            groups.push(Vec::new());
            filled = 0;
        }
        filled += size(function);
        groups.last_mut().expect("one has been started").push(id);
    }

    let mut data = Module::new(module.address_bits);
    for (id, global) in module.globals.iter_mut() {
        let name = if global.imported { global.name.clone() } else { format!("data.{id}") };
        let declared = GlobalData::new(name.clone(), global.space, global.size, global.align);
        let defined = std::mem::replace(global, GlobalData { imported: true, ..declared });
        data.globals.push(GlobalData { name, exported: !defined.imported, ..defined });
    }
    let mut bodies = std::mem::take(&mut module.functions);
    module.functions = bodies.values().map(declaration).collect();
    // A body is taken by the first module that names it, which is its own.
    let mut take = |id| std::mem::replace(&mut bodies[id], module.functions[id].clone());
    let code = groups.into_iter().map(|group| extract(&module, group, &mut take));
    (!data.globals.is_empty()).then_some(data).into_iter().chain(code).collect()
}

fn declaration(function: &Function) -> Function {
    let params: Vec<Type> = function.params().iter().map(|&param| function.ty(param)).collect();
    let mut declared = Function::new(function.name.clone(), &params, function.result);
    declared.imported = true;
    declared
}
