//! Lowering: a checked program becomes an IR module.
//!
//! Functions and variables enter the module when they are first referred to, so what nothing
//! reaches costs nothing, and that is when the body of a built-in is parsed.

mod body;
mod debug;
mod expression;
mod place;
mod variable;

use std::collections::VecDeque;

use cranelift_entity::SecondaryMap;
use manylane_ir::{self as ir, AddressSpace, FuncId, Global, GlobalData, Module, Op, Relocation};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Output;
use crate::check::Checker;
use crate::diagnostics::Diagnostic;
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{Data, Definition, Function, FunctionId, Origin, Program, Storage, VariableId};
use crate::types::{Qualifiers, Type};

/// One IR function that stands for a source function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instance {
    function: FunctionId,
    /// A kernel takes structs from the host in constant memory. If another function calls it, and
    /// passes them in private memory, it is lowered a second time.
    is_private_copy: bool,
}

/// A function or variable that is used, and that the program does not define.
struct Undefined {
    /// The operation that refers to it.
    op: Op,
    name: Symbol,
    first_use: Span,
}

/// What part of a program has entered a module.
#[derive(Default)]
pub struct Unit {
    functions: FxHashMap<Instance, FuncId>,
    globals: FxHashMap<VariableId, Global>,
    /// Declared, and waiting for their bodies.
    pending_functions: VecDeque<(Instance, FuncId)>,
    /// Declared, and waiting for their contents.
    pending_globals: Vec<(Global, Data)>,
    /// Where each function is defined.
    spans: SecondaryMap<FuncId, Span>,
    undefined: Vec<Undefined>,
    /// Whether no other unit can name what this one exports.
    is_whole_program: bool,
    /// The size of the functions that have been defined.
    values: usize,
    stops: debug::Stops,
}

/// Lowers a program that has no errors so far.
pub fn module(check: &mut Checker, output: Output) -> Module {
    let mut unit = Unit { is_whole_program: output == Output::Executable, ..Unit::default() };
    let mut module = Module::new(check.config.address_bits);
    for &id in &check.program.definitions {
        let function = &check.program.functions[id];
        if function.kernel.is_some() {
            unit.declare(
                check,
                &mut module,
                Instance { function: id, is_private_copy: false },
                Span::NONE,
            );
        }
        if output == Output::Object && function.is_exported() {
            unit.callee(check, &mut module, id, Span::NONE);
        }
    }
    for (id, variable) in &check.program.variables {
        if let Storage::Static {
            exported: true,
            definition: Definition::Tentative | Definition::Initialized(_),
        } = variable.storage
            && (output == Output::Object || variable.ty.qualifiers.space() == AddressSpace::Global)
        {
            unit.global(check, &mut module, id, Span::NONE);
        }
    }
    unit.complete(check, &mut module);
    if unit.is_whole_program && !unit.undefined.is_empty() {
        unit.report_undefined(check, &module);
    }
    module.debug = check.language.has_stops.then(|| std::mem::take(&mut unit.stops.info).into());
    if let Some(cycle) = ir::link::find_recursion(&module) {
        let message =
            format!("{}, and OpenCL C has no recursion", ir::link::describe_cycle(&module, &cycle));
        check.session.diagnostics.report(Diagnostic::error(unit.spans[cycle[0]], message));
    }
    module
}

impl Unit {
    /// The function that a call at `span` goes to.
    pub fn callee(
        &mut self,
        check: &Checker,
        module: &mut Module,
        id: FunctionId,
        span: Span,
    ) -> FuncId {
        let function = &check.program.functions[id];
        if let Origin::Prototype(builtin) = function.origin {
            return self.callee(check, module, builtin, span);
        }
        let is_private_copy =
            function.kernel.is_some() && function.params.iter().any(|ty| ty.is_aggregate());
        self.declare(check, module, Instance { function: id, is_private_copy }, span)
    }

    fn declare(
        &mut self,
        check: &Checker,
        module: &mut Module,
        instance: Instance,
        used_at: Span,
    ) -> FuncId {
        if let Some(&known) = self.functions.get(&instance) {
            return known;
        }
        let source = &check.program.functions[instance.function];
        let kernel = source.kernel.clone().filter(|_| !instance.is_private_copy);
        let (params, result) = signature(&check.program, source, kernel.is_some());
        let mut name = linked_name(check, source);
        if instance.is_private_copy {
            name.push_str(".called");
        }
        let mut function = ir::Function::new(name, &params, result);
        function.span = check.session.sources.ir_span(source.span, &mut module.files);
        function.imported = source.is_imported();
        function.exported = !function.imported && source.is_exported();
        // A debugger then has a frame for each call.
        let has_frame = check.language.has_stops && matches!(source.origin, Origin::Program);
        function.inlining = if has_frame { ir::Inlining::Never } else { source.inlining };
        function.kernel = kernel;
        let is_imported = function.imported;
        let id = module.functions.push(function);
        if is_imported {
            self.undefined.push(Undefined {
                op: Op::Call(id),
                name: source.name,
                first_use: used_at,
            });
        } else {
            self.pending_functions.push_back((instance, id));
        }
        self.functions.insert(instance, id);
        self.spans[id] = source.span;
        id
    }

    /// The global for a static variable that is used at `span`.
    fn global(
        &mut self,
        check: &Checker,
        module: &mut Module,
        id: VariableId,
        span: Span,
    ) -> Global {
        if let Some(&known) = self.globals.get(&id) {
            return known;
        }
        let variable = &check.program.variables[id];
        let (exported, data) = match &variable.storage {
            Storage::Static { definition: Definition::Elsewhere, .. } => {
                self.undefined.push(Undefined {
                    op: Op::GlobalAddress(module.globals.next_key()),
                    name: variable.name,
                    first_use: span,
                });
                (true, None)
            }
            Storage::Static { exported, definition: Definition::Initialized(data) } => {
                (*exported, Some(data.clone()))
            }
            Storage::Static { exported, .. } => (*exported, Some(Data::default())),
            Storage::Automatic => {
                unreachable!("automatic variables are lowered with their function")
            }
        };
        // A `const` variable whose address is not taken moves to constant memory, where reads fold.
        let Qualifiers { is_const, space, .. } = variable.ty.qualifiers;
        let is_fixed = is_const && !variable.needs_memory && (self.is_whole_program || !exported);
        let space = match space {
            Some(AddressSpace::Global) if is_fixed => AddressSpace::Constant,
            _ => variable.ty.qualifiers.space(),
        };
        let global = self.add_global(check, module, id, space, exported, data);
        self.globals.insert(id, global);
        global
    }

    /// Without data, the global is imported.
    fn add_global(
        &mut self,
        check: &Checker,
        module: &mut Module,
        id: VariableId,
        space: AddressSpace,
        is_linked: bool,
        data: Option<Data>,
    ) -> Global {
        let variable = &check.program.variables[id];
        let name = match &check.session.symbols[variable.name] {
            name if is_linked => name.to_owned(),
            "" => format!("literal.{}", module.globals.len()),
            name => format!("{name}.{}", module.globals.len()),
        };
        let size = check.program.types.size_of(variable.ty.ty);
        let global = module.globals.push(GlobalData {
            exported: is_linked && data.is_some(),
            imported: data.is_none(),
            ..GlobalData::new(name, space, size, check.program.placement(id))
        });
        self.pending_globals.extend(data.map(|data| (global, data)));
        global
    }

    /// A call that a constant condition rules out needs no definition.
    fn report_undefined(&self, check: &mut Checker, module: &Module) {
        let functions = module.functions.values();
        let ops =
            functions.flat_map(|function| function.instructions().map(|inst| &function[inst].op));
        let calls: FxHashSet<_> = ops.filter(|op| matches!(op, Op::Call(_))).collect();
        for Undefined { op, name, first_use } in &self.undefined {
            if calls.contains(op) || !matches!(op, Op::Call(_)) {
                let name = &check.session.symbols[*name];
                check.error(*first_use, format!("'{name}' is declared but never defined"));
            }
        }
    }

    /// Defines all that has been declared, and all that that refers to.
    pub fn complete(&mut self, check: &mut Checker, module: &mut Module) {
        while let Some((instance, id)) = self.pending_functions.pop_front() {
            let source = &mut check.program.functions[instance.function];
            if let Origin::Library(manylane_builtins::Body::Source(text)) = &mut source.origin {
                let text = std::mem::take(text);
                crate::parse::library_function(check, instance.function, &text);
            }
            if check.session.diagnostics.has_errors() {
                return;
            }
            if let Err(error) = body::define(self, check, module, instance.function, id) {
                check.session.diagnostics.report(error);
            }
        }
        while let Some((global, Data { bytes, addresses })) = self.pending_globals.pop() {
            let relocate = |(offset, (variable, addend))| Relocation {
                offset,
                target: self.global(
                    check,
                    module,
                    variable,
                    check.program.variables[variable].span,
                ),
                addend,
            };
            let relocations = addresses.into_iter().map(relocate).collect();
            module.globals[global].initial = bytes;
            module.globals[global].relocations = relocations;
        }
    }
}

/// The IR's parameters and result. An aggregate is returned through a first, added parameter.
fn signature(program: &Program, function: &Function, is_kernel: bool) -> (Vec<ir::Type>, ir::Type) {
    let lower = |&ty: &Type| match ty.is_aggregate() && is_kernel {
        true => ir::Type::ptr(AddressSpace::Constant),
        false => program.types.lowered(ty),
    };
    let returned_in_memory = Some(&function.result).filter(|ty| ty.is_aggregate());
    let params = returned_in_memory.into_iter().chain(&function.params).map(lower).collect();
    (params, if returned_in_memory.is_some() { ir::Type::VOID } else { lower(&function.result) })
}

/// An overload's name also spells its parameters, the same in every translation unit.
fn linked_name(check: &Checker, function: &Function) -> String {
    let mut name = check.session.symbols[function.name].to_owned();
    if function.is_overloadable {
        let params: Vec<_> = function.params.iter().map(|&ty| check.spell(ty)).collect();
        name = format!("{name}({})", params.join(", "));
    }
    name
}
