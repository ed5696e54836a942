//! Joining modules, and the checks that only a whole program allows.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{EntityRef, FuncId, Function, GlobalData, Module, Op, Span, debug};

/// Why modules do not make a program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("there is nothing to link")]
    Empty,
    #[error("the modules differ in the width of a pointer")]
    AddressBits,
    #[error("'{0}' is defined more than once")]
    Duplicate(String),
    #[error("'{0}' is declared with different types")]
    Mismatch(String),
    #[error("'{0}' is declared but never defined")]
    Undefined(String),
    #[error("{0}, and OpenCL C has no recursion")]
    Recursion(String),
}

struct Linkage {
    exported: bool,
    imported: bool,
    link_once: bool,
}

/// What functions and globals have in common.
trait Symbol {
    fn name(&mut self) -> &mut String;
    fn linkage(&self) -> Linkage;
    fn agrees_with(&self, other: &Self) -> bool;
}

impl Symbol for Function {
    fn name(&mut self) -> &mut String {
        &mut self.name
    }

    fn linkage(&self) -> Linkage {
        Linkage { exported: self.exported, imported: self.imported, link_once: self.link_once }
    }

    fn agrees_with(&self, other: &Function) -> bool {
        let params = |f: &Function| f.params().iter().map(|&param| f.ty(param)).collect::<Vec<_>>();
        self.result == other.result && params(self) == params(other)
    }
}

impl Symbol for GlobalData {
    fn name(&mut self) -> &mut String {
        &mut self.name
    }

    fn linkage(&self) -> Linkage {
        Linkage { exported: self.exported, imported: self.imported, link_once: self.link_once }
    }

    /// An import may not know its size.
    fn agrees_with(&self, other: &GlobalData) -> bool {
        self.space == other.space && (self.size == other.size || self.size == 0 || other.size == 0)
    }
}

/// The functions or globals of all modules.
struct Merged<K: EntityRef, T> {
    /// Each with the index of the module that it came from.
    items: PrimaryMap<K, (usize, T)>,
    /// For each module, the new key of each of its own.
    keys: Vec<Vec<K>>,
}

fn merge<K: EntityRef, T: Symbol>(
    tables: Vec<PrimaryMap<K, T>>,
) -> Result<Merged<K, T>, LinkError> {
    let mut merged = Merged { items: PrimaryMap::<K, (usize, T)>::new(), keys: Vec::new() };
    let mut linked = FxHashMap::<String, K>::default();
    for (module, table) in tables.into_iter().enumerate() {
        let mut keys = Vec::new();
        for (_, mut item) in table {
            let Linkage { exported, imported, link_once } = item.linkage();
            if !exported && !imported {
                keys.push(merged.items.push((module, item)));
            } else if let Some(&key) = linked.get(item.name()) {
                let (_, known) = &merged.items[key];
                let gives_way = known.linkage().imported || known.linkage().link_once;
                if !imported && !link_once && !gives_way {
                    return Err(LinkError::Duplicate(item.name().clone()));
                } else if !known.agrees_with(&item) {
                    return Err(LinkError::Mismatch(item.name().clone()));
                } else if !imported && gives_way {
                    merged.items[key] = (module, item);
                }
                keys.push(key);
            } else {
                linked.insert(item.name().clone(), merged.items.next_key());
                keys.push(merged.items.push((module, item)));
            }
        }
        merged.keys.push(keys);
    }
    let mut taken: FxHashSet<String> = linked.into_keys().collect();
    for (key, (_, item)) in &mut merged.items {
        let Linkage { exported, imported, .. } = item.linkage();
        while !exported && !imported && !taken.insert(item.name().clone()) {
            *item.name() = format!("{}.{}", item.name(), key.index());
        }
    }
    Ok(merged)
}

/// Joins modules, and resolves the imports that one of them defines. The rest stay imports, as in
/// a library: see [`check_complete`].
pub fn link(modules: Vec<Module>) -> Result<Module, LinkError> {
    let mut linked = Module::new(modules.first().ok_or(LinkError::Empty)?.address_bits);
    let mut functions = Vec::new();
    let mut globals = Vec::new();
    let mut files = Vec::new();
    let mut first_stops = Vec::new();
    for module in modules {
        if module.address_bits != linked.address_bits {
            return Err(LinkError::AddressBits);
        }
        let append = |own: Arc<_>| Arc::make_mut(linked.debug.get_or_insert_default()).append(&own);
        first_stops.push(module.debug.map_or(0, append));
        functions.push(module.functions);
        globals.push(module.globals);
        let numbers = module.files.into_iter().map(|name| add_file(&mut linked, name));
        files.push(Vec::from_iter(numbers));
    }
    let functions = merge(functions)?;
    let globals = merge(globals)?;
    for (_, (module, mut function)) in functions.items {
        let relocate = |span: &mut Span| match files[module].get(usize::from(span.file)) {
            Some(&Some(file)) if span.line != 0 => span.file = file,
            _ => *span = Span::NONE,
        };
        relocate(&mut function.span);
        function.blocks.values_mut().for_each(|block| relocate(&mut block.span));
        function.values.values_mut().for_each(|inst| relocate(&mut inst.span));
        // A dead instruction may name what has been pruned.
        for inst in function.instructions().collect::<Vec<_>>() {
            match &mut function[inst].op {
                Op::Call(callee) | Op::FunctionAddress(callee) | Op::CallLanes { callee, .. } => {
                    *callee = functions.keys[module][callee.index()];
                }
                Op::GlobalAddress(global) => *global = globals.keys[module][global.index()],
                op if let Some(stop) = debug::as_stop(op) => {
                    *op = debug::stop(first_stops[module] + stop)
                }
                _ => {}
            }
        }
        linked.functions.push(function);
    }
    for (_, (module, mut global)) in globals.items {
        for relocation in &mut global.relocations {
            relocation.target = globals.keys[module][relocation.target.index()];
        }
        linked.globals.push(global);
    }
    match find_recursion(&linked) {
        Some(cycle) => Err(LinkError::Recursion(describe_cycle(&linked, &cycle))),
        None => Ok(linked),
    }
}

/// `None` if a span cannot number so many files.
fn add_file(module: &mut Module, name: String) -> Option<u16> {
    let index = module.files.iter().position(|known| *known == name).unwrap_or_else(|| {
        module.files.push(name);
        module.files.len() - 1
    });
    index.try_into().ok()
}

/// Checks that nothing is imported.
pub fn check_complete(module: &Module) -> Result<(), LinkError> {
    let functions = module.functions.values().filter(|function| function.imported).map(|f| &f.name);
    let globals = module.globals.values().filter(|global| global.imported).map(|g| &g.name);
    functions.chain(globals).next().map_or(Ok(()), |name| Err(LinkError::Undefined(name.clone())))
}

/// Some functions of which each calls the next, and the last the first.
pub fn find_recursion(module: &Module) -> Option<Vec<FuncId>> {
    #[derive(Clone, Copy, Default, PartialEq)]
    enum Visit {
        #[default]
        Not,
        Open,
        Done,
    }
    let callees = |id: FuncId| {
        let function = &module.functions[id];
        function.instructions().filter_map(move |inst| match function[inst].op {
            Op::Call(callee) | Op::CallLanes { callee, .. } => Some(callee),
            _ => None,
        })
    };
    let mut visits = SecondaryMap::<FuncId, Visit>::new();
    let mut roots = module.functions.keys();
    let mut path: Vec<(FuncId, _)> = Vec::new();
    loop {
        let next = match path.last_mut() {
            None => roots.next()?,
            Some((caller, rest)) => match Iterator::next(rest) {
                Some(callee) => callee,
                None => {
                    visits[*caller] = Visit::Done;
                    path.pop();
                    continue;
                }
            },
        };
        match visits[next] {
            Visit::Not => {
                visits[next] = Visit::Open;
                path.push((next, callees(next)));
            }
            Visit::Open => {
                return Some(path.iter().map(|&(id, _)| id).skip_while(|&id| id != next).collect());
            }
            Visit::Done => {}
        }
    }
}

/// Says in words what [`find_recursion`] found.
pub fn describe_cycle(module: &Module, cycle: &[FuncId]) -> String {
    let name = |index: usize| &module.functions[cycle[index]].name;
    match cycle.len() {
        1 => format!("'{}' calls itself", name(0)),
        _ => format!("'{}' calls itself through '{}'", name(0), name(1)),
    }
}
