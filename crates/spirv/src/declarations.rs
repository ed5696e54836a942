//! Walks a module: its variables and functions, and the names that it links by.

use std::rc::Rc;

use manylane_builtins::Builtin;
use manylane_clc::{Builtins, Dialect, Options};
use manylane_ir::{
    self as ir, AddressSpace, FuncId, Function, Global, GlobalData, Inlining, Module,
};
use rustc_hash::{FxHashMap, FxHashSet};
use spirv::{BuiltIn, FunctionControl, LinkageType, Op};

use crate::annotations::Annotations;
use crate::binary::{Binary, Id, Instruction, unknown_form};
use crate::body::Body;
use crate::constants::Constant;
use crate::mangling::{self, Demangled, Intrinsic};
use crate::types::{Type, TypeKind};
use crate::{Result, ensure, error};

/// The greatest alignment that a variable may ask for.
const MAX_ALIGNMENT: u64 = 1 << 16;

/// A function of the module.
pub struct FunctionDeclaration {
    pub callee: Callee,
    pub result: Rc<Type>,
    pub params: Vec<(Id, Rc<Type>)>,
}

pub enum Callee {
    /// An aggregate result is stored through a further, first parameter.
    Function(FuncId),
    /// Producers leave the built-ins that they have no instruction for as imported functions.
    Builtin(Demangled),
    /// One of LLVM's intrinsics, which they leave in the same way.
    Intrinsic(Intrinsic),
    /// What DPC++ calls when an `assert` fails.
    AssertionFailure,
}

/// The function that an import means, if it is for the device to provide.
fn provided(symbol: &str) -> Option<Callee> {
    match symbol {
        "__devicelib_assert_fail" => Some(Callee::AssertionFailure),
        _ if let Some(intrinsic) = mangling::intrinsic(symbol) => {
            Some(Callee::Intrinsic(intrinsic))
        }
        _ => mangling::built_in(symbol).map(Callee::Builtin),
    }
}

/// How a function or variable is known to other modules.
struct Linkage {
    name: String,
    exported: bool,
    imported: bool,
    link_once: bool,
}

pub struct Translator<'a> {
    pub module: Module,
    pub options: &'a Options,
    pub dialect: &'a Dialect,
    pub annotations: Annotations,
    pub specializations: FxHashMap<u32, &'a [u8]>,
    pub types: FxHashMap<Id, Rc<Type>>,
    /// The address of a variable counts as a constant too.
    pub constants: FxHashMap<Id, Rc<Constant>>,
    /// The memory of the aggregate constants that code has used.
    pub constant_memory: FxHashMap<Id, Global>,
    pub constant_bytes: usize,
    /// The built-in variables, with the types of their pointers.
    pub inputs: FxHashMap<Id, (BuiltIn, Rc<Type>)>,
    pub functions: FxHashMap<Id, Rc<FunctionDeclaration>>,
    /// Where in the module's list each source file's name is.
    pub files: FxHashMap<Id, u16>,
    pub config: manylane_builtins::Config,
    pub library: Builtins,
    /// The overloads that have been chosen, by name and argument types.
    pub resolved: FxHashMap<(String, Vec<manylane_builtins::Type>), (Rc<Builtin>, ir::Op)>,
    kernel_names: FxHashSet<String>,
    linked_names: FxHashSet<String>,
    /// All but the annotations.
    instructions: Vec<Instruction<'a>>,
}

impl<'a> Translator<'a> {
    pub fn new(
        binary: &'a Binary,
        specializations: &'a [(u32, Vec<u8>)],
        options: &'a Options,
        dialect: &'a Dialect,
    ) -> Result<Translator<'a>> {
        let mut annotations = Annotations::default();
        let mut instructions = Vec::new();
        for instruction in binary.instructions() {
            if !annotations.read(instruction).map_err(|error| instruction.locate(error))? {
                instructions.push(instruction);
            }
        }
        let config = dialect.builtins_config(options);
        Ok(Translator {
            module: Module::new(dialect.address_bits),
            options,
            dialect,
            kernel_names: annotations.entry_points.iter().map(|(_, name)| name.clone()).collect(),
            annotations,
            specializations: specializations.iter().map(|(id, bytes)| (*id, &bytes[..])).collect(),
            types: FxHashMap::default(),
            constants: FxHashMap::default(),
            constant_memory: FxHashMap::default(),
            constant_bytes: 0,
            inputs: FxHashMap::default(),
            functions: FxHashMap::default(),
            files: FxHashMap::default(),
            config,
            library: Builtins::new(config),
            resolved: FxHashMap::default(),
            linked_names: FxHashSet::default(),
            instructions,
        })
    }

    pub fn run(mut self) -> Result<Module> {
        let instructions = std::mem::take(&mut self.instructions);
        let mut rest = &instructions[..];
        let mut bodies = Vec::new();
        while let Some(&first) = rest.split_off_first() {
            let located = |error| first.locate(error);
            if first.op != Op::Function {
                self.declare(first.op, first.operands).map_err(located)?;
                continue;
            }
            let end = rest.iter().position(|instruction| instruction.op == Op::FunctionEnd);
            let (inside, after) =
                rest.split_at(end.ok_or_else(|| error!("the module is cut short"))?);
            let label = inside.iter().position(|instruction| instruction.op == Op::Label);
            let (params, code) = inside.split_at(label.unwrap_or(inside.len()));
            bodies.push((
                self.declare_function(first.operands, params, !code.is_empty()).map_err(located)?,
                code,
            ));
            rest = &after[1..];
        }
        for (declaration, code) in bodies {
            if let (&Callee::Function(id), [_, ..]) = (&declaration.callee, code) {
                let function = self.module.functions[id].clone();
                self.module.functions[id] =
                    Body::new(&mut self, function).translate(&declaration, code)?;
            }
        }
        for (function, name) in std::mem::take(&mut self.annotations.entry_points) {
            self.add_kernel(function, &name).map_err(|why| error!("the kernel '{name}': {why}"))?;
        }
        Ok(self.module)
    }

    fn declare(&mut self, op: Op, operands: &[u32]) -> Result<()> {
        match (op, operands) {
            (Op::Line | Op::NoLine, _) => Ok(()),
            _ if self.declare_type(op, operands)? => Ok(()),
            (Op::Variable, &[ty, id, _, ref initializer @ ..]) => {
                self.declare_variable(self.ty(ty)?, id, initializer.first().copied())
            }
            (_, &[ty, id, ref operands @ ..]) => {
                let constant = self.evaluate(op, ty, id, operands)?;
                self.define_constant(id, constant)
            }
            _ => Err(unknown_form()),
        }
    }

    /// The alignment of a variable.
    pub fn alignment(&self, id: Id, ty: &Type) -> Result<u32> {
        let decorations = self.annotations.of(id);
        let by_id = decorations.alignment_id.map(|constant| self.integer(constant)).transpose()?;
        let asked = by_id.or(decorations.alignment.map(u64::from)).unwrap_or(1);
        ensure!(
            asked.is_power_of_two() && asked <= MAX_ALIGNMENT,
            "an alignment cannot be {asked}"
        );
        Ok(ty.align.max(asked as u32))
    }

    fn declare_variable(
        &mut self,
        pointer: Rc<Type>,
        id: Id,
        initializer: Option<Id>,
    ) -> Result<()> {
        // A built-in variable is read through a private copy, whichever storage class it has. Older
        // producers put them in constant memory.
        if let Some(which) = self.annotations.of(id).built_in {
            let kind = TypeKind::Pointer { pointee: Some(self.pointee_id(&pointer)?) };
            let private = Type { kind, ir: ir::Type::ptr(AddressSpace::Private), ..*pointer };
            self.inputs.insert(id, (which, private.into()));
            return Ok(());
        }
        let ty = self.pointee(&pointer)?;
        let space = pointer.ir.space().ok_or_else(unknown_form)?;
        // Local memory starts out unspecified, and producers say so with an `undef`.
        let initial = initializer.map(|value| self.constant(value)).transpose()?;
        let initial = initial.unwrap_or_else(|| Constant::zero(ty.clone()).into());
        ensure!(initial.ty.size == ty.size, "the initializer has the wrong type");
        self.charge(initial.weight())?;
        let Linkage { name, exported, imported, link_once } = self.linkage(id)?;
        let global = self.module.globals.push(GlobalData {
            name,
            space,
            size: ty.size.into(),
            align: self.alignment(id, &ty)?,
            initial: initial.bytes.clone(),
            relocations: initial.relocations.clone(),
            exported: exported && space != AddressSpace::Local,
            imported,
            link_once,
        });
        self.define_constant(id, Constant::address(pointer, global))
    }

    fn declare_function(
        &mut self,
        operands: &[u32],
        params: &[Instruction],
        defined: bool,
    ) -> Result<Rc<FunctionDeclaration>> {
        let &[result, id, control, _] = operands else { return Err(unknown_form()) };
        let result = self.ty(result)?;
        let params = params.iter().filter(|param| !matches!(param.op, Op::Line | Op::NoLine));
        let params = params.map(|param| match (param.op, param.operands) {
            (Op::FunctionParameter, &[ty, id]) => Ok((id, self.sized(ty)?)),
            _ => Err(error!("Op{:?} stands among the parameters", param.op)),
        });
        let params = params.collect::<Result<Vec<_>>>()?;
        let linkage = self.annotations.of(id).linkage.as_ref().filter(|_| !defined);
        let callee = match linkage.and_then(|(name, _)| provided(name)) {
            Some(callee) => callee,
            None => {
                let Linkage { name, exported, imported, link_once } = self.linkage(id)?;
                ensure!(imported != defined, "a function has a body unless it is imported");
                let hidden = result.is_aggregate().then_some(result.ir);
                let types: Vec<_> =
                    hidden.into_iter().chain(params.iter().map(|(_, ty)| ty.ir)).collect();
                let returned = if hidden.is_some() { ir::Type::VOID } else { result.ir };
                let mut function = Function::new(name, &types, returned);
                function.exported = exported;
                function.imported = imported;
                function.link_once = link_once;
                // `DontInline` is left unheeded: clang puts it on every function at -O0.
                if FunctionControl::from_bits_retain(control).contains(FunctionControl::INLINE) {
                    function.inlining = Inlining::Always;
                }
                Callee::Function(self.module.functions.push(function))
            }
        };
        let declaration = Rc::new(FunctionDeclaration { callee, result, params });
        ensure!(self.functions.insert(id, declaration.clone()).is_none(), "%{id} is defined twice");
        Ok(declaration)
    }

    fn linkage(&mut self, id: Id) -> Result<Linkage> {
        match self.annotations.of(id).linkage.clone() {
            // The name of a kernel goes to the function that the host launches.
            Some((name, kind)) if !self.kernel_names.contains(&*name) => {
                self.claim_name(&name)?;
                let imported = kind == LinkageType::Import;
                let link_once = kind == LinkageType::LinkOnceODR;
                Ok(Linkage { name: name.to_string(), exported: !imported, imported, link_once })
            }
            _ => {
                let name = self.annotations.names.get(&id).map_or("", String::as_str);
                let name: String =
                    name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '_').collect();
                Ok(Linkage {
                    name: format!("_{name}${id}"),
                    exported: false,
                    imported: false,
                    link_once: false,
                })
            }
        }
    }

    /// Reserves a name that other modules, or the host, will use.
    pub fn claim_name(&mut self, name: &str) -> Result<()> {
        let plain = |char: char| char.is_alphanumeric() || "_$.".contains(char);
        let usable = !name.is_empty() && name.chars().all(plain) && !name.starts_with("llvm.");
        ensure!(usable, "'{}' cannot be a name", name.escape_debug());
        ensure!(self.linked_names.insert(name.into()), "two things are named '{name}'");
        Ok(())
    }
}
