//! Cuts a module down to what some of its functions reach.

use manylane_ir::{EntityRef, FuncId, Function, Global, Module, Op, SecondaryMap};

/// A module of one kernel and the functions and variables that it reaches, with the kernel's new
/// number. Nothing else in it is a kernel or is exported.
pub fn extract_kernel(module: &Module, kernel: FuncId) -> (Module, FuncId) {
    let mut extracted = extract(module, [kernel], |id| module.functions[id].clone());
    for function in extracted.functions.values_mut().skip(1) {
        function.kernel = None;
        function.exported = false;
    }
    (extracted, FuncId::new(0))
}

/// Drops the functions and variables that no exported function reaches.
pub fn drop_unreached(module: &mut Module) {
    let exported = module.functions.iter().filter(|(_, it)| it.exported && !it.imported);
    prune(module, exported.map(|(id, _)| id).collect::<Vec<_>>());
}

/// Drops the functions and variables that `roots` do not reach. The roots come first, in order.
pub(crate) fn prune(module: &mut Module, roots: impl IntoIterator<Item = FuncId>) {
    let mut functions: Vec<Option<Function>> = std::mem::take(&mut module.functions)
        .into_iter()
        .map(|(_, function)| Some(function))
        .collect();
    *module =
        extract(module, roots, |id| functions[id.index()].take().expect("each is taken once"));
}

/// Numbers things in the order that they are first named.
struct Numbering<T: EntityRef> {
    order: Vec<T>,
    new: SecondaryMap<T, Option<T>>,
}

impl<T: EntityRef> Numbering<T> {
    fn new() -> Numbering<T> {
        Numbering { order: Vec::new(), new: SecondaryMap::new() }
    }

    fn number(&mut self, old: T) -> T {
        *self.new[old].get_or_insert_with(|| {
            self.order.push(old);
            T::new(self.order.len() - 1)
        })
    }
}

pub(crate) fn extract(
    module: &Module,
    roots: impl IntoIterator<Item = FuncId>,
    mut take: impl FnMut(FuncId) -> Function,
) -> Module {
    let mut extracted = module.with_same_source();
    let mut functions = Numbering::new();
    let mut globals = Numbering::<Global>::new();
    for root in roots {
        functions.number(root);
    }
    while let Some(&id) = functions.order.get(extracted.functions.len()) {
        let mut function = take(id);
        for inst in function.instructions().collect::<Vec<_>>() {
            match &mut function[inst].op {
                Op::Call(callee) | Op::FunctionAddress(callee) | Op::CallLanes { callee, .. } => {
                    *callee = functions.number(*callee);
                }
                Op::GlobalAddress(global) => *global = globals.number(*global),
                _ => {}
            }
        }
        extracted.functions.push(function);
    }
    while let Some(&id) = globals.order.get(extracted.globals.len()) {
        let mut global = module.globals[id].clone();
        for relocation in &mut global.relocations {
            relocation.target = globals.number(relocation.target);
        }
        extracted.globals.push(global);
    }
    extracted
}
