//! Declarations of typedefs and variables.

use manylane_ir::{AddressSpace, Inlining, Unroll};

use super::{Checker, Meaning};
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{
    Content, Definition, ExprId, ExprKind, Initializer, Statement, Storage, UNSAFE_TO_SPECULATE,
    Variable, VariableId, Write,
};
use crate::types::{Element, Qualified, Qualifiers, Type};

/// The most bytes that the initializers of a program's static objects may reach, in all.
pub const MAX_STATIC_BYTES: u64 = 256 << 20;

/// What `__attribute__` has said of a declaration, type or loop.
#[derive(Clone, Default)]
pub struct Attributes {
    pub align: Option<u32>,
    pub packed: bool,
    /// A type of the kind and width that `mode` names.
    pub mode: Option<Element>,
    /// It waits here until the type that it qualifies is known.
    pub space: Option<AddressSpace>,
    pub overloadable: bool,
    pub gnu_inline: bool,
    pub internal_linkage: bool,
    pub inlining: Inlining,
    pub unroll: Unroll,
    pub vector: Option<VectorExtent>,
    pub required_group_size: Option<[u32; 3]>,
    pub required_sub_group_size: Option<u32>,
    /// Those that `CL_KERNEL_ATTRIBUTES` reports.
    pub reported: Vec<String>,
}

/// The size of the vector that an attribute makes of a scalar.
#[derive(Clone, Copy)]
pub enum VectorExtent {
    Lanes(u32),
    Bytes(u32),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StorageClass {
    #[default]
    Plain,
    Typedef,
    Extern,
    Static,
}

/// The typedef name or enum tag that a type was written with.
#[derive(Clone, Copy)]
pub enum Alias {
    Typedef(Symbol),
    Enum(Symbol),
}

/// Specifiers and one declarator.
#[derive(Clone)]
pub struct Declaration {
    /// [`Symbol::EMPTY`] if the declarator is abstract.
    pub name: Symbol,
    pub span: Span,
    /// For a function, what it returns.
    pub ty: Qualified,
    /// Present on a function.
    pub params: Option<Vec<Declaration>>,
    pub storage: StorageClass,
    pub is_inline: bool,
    pub is_kernel: bool,
    /// Whether it says `__auto_type`, which is `void` until the initializer has been read.
    pub is_deduced: bool,
    pub attributes: Attributes,
    /// The type that the specifiers gave, before the declarator made a pointer or array of it.
    pub base: Type,
    /// How the specifiers named that type.
    pub alias: Option<Alias>,
}

impl Declaration {
    /// Whether other translation units cannot name what it declares.
    pub fn is_internal(&self) -> bool {
        self.storage == StorageClass::Static || self.attributes.internal_linkage
    }
}

impl Checker {
    pub fn declare_typedef(&mut self, declaration: &Declaration) {
        let &Declaration { name, span, mut ty, .. } = declaration;
        if declaration.params.is_some() {
            self.error(span, "OpenCL C has no function types");
            ty = Type::Error.into();
        }
        ty.qualifiers.align_to(declaration.attributes.align);
        if let Type::Record(id) = ty.ty {
            let record = &mut self.program.types.records[id];
            record.name.get_or_insert_with(|| self.session.symbols[name].to_owned());
        }
        let earlier = self.names.ordinary.find_here(name).map(|binding| binding.meaning);
        if !matches!(earlier, Some(Meaning::Typedef(same)) if same == ty) {
            self.bind(name, Meaning::Typedef(ty), span);
        }
    }

    pub(super) fn add_variable(
        &mut self,
        name: Symbol,
        span: Span,
        ty: Qualified,
        storage: Storage,
    ) -> VariableId {
        let align = self.program.types.align_of(ty);
        let is_opaque = matches!(ty.ty, Type::Image(..) | Type::Sampler | Type::Event);
        let is_shown = self.language.has_stops && name != Symbol::EMPTY && !is_opaque;
        let visible = if is_shown { self.program.exprs.len()..usize::MAX } else { 0..0 };
        let needs_memory = ty.qualifiers.is_volatile || is_shown;
        self.program.variables.push(Variable {
            name,
            span,
            ty,
            align,
            storage,
            constant: None,
            needs_memory,
            visible,
        })
    }

    /// Brings a variable into scope, ahead of its initializer.
    pub fn declare_variable(&mut self, declaration: &Declaration) -> VariableId {
        let &Declaration { name, span, mut ty, storage: class, .. } = declaration;
        let has_linkage = self.function.is_none() || class == StorageClass::Extern;
        match self.space_of(declaration) {
            Ok(space) => ty.qualifiers.space = Some(space),
            Err(message) => {
                self.reject(span, &[ty.ty], message);
                ty = Type::Error.into();
            }
        }
        let id = match self.names.linked.get(&name) {
            Some(&earlier) if has_linkage => self.redeclare_variable(earlier, ty, span),
            _ if ty.qualifiers.space() == AddressSpace::Private && !has_linkage => {
                let id = self.add_variable(name, span, ty, Storage::Automatic);
                self.names.unskipped.push(id);
                id
            }
            _ => {
                let exported = has_linkage && !declaration.is_internal();
                self.add_variable(
                    name,
                    span,
                    ty,
                    Storage::Static { exported, definition: Definition::Elsewhere },
                )
            }
        };
        let variable = &mut self.program.variables[id];
        variable.align = variable.align.max(declaration.attributes.align.unwrap_or(1));
        if let Storage::Static { definition: definition @ Definition::Elsewhere, .. } =
            &mut variable.storage
            && class != StorageClass::Extern
        {
            *definition = Definition::Tentative;
        }
        if has_linkage {
            self.names.linked.insert(name, id);
        }
        let earlier = self.names.ordinary.find_here(name).map(|binding| binding.meaning);
        if !matches!(earlier, Some(Meaning::Variable(same)) if same == id) {
            self.bind(name, Meaning::Variable(id), span);
        }
        id
    }

    fn redeclare_variable(&mut self, id: VariableId, ty: Qualified, span: Span) -> VariableId {
        let Variable { ty: known, span: earlier, .. } = self.program.variables[id];
        if known.qualifiers.space != ty.qualifiers.space || !self.pointees_agree(known.ty, ty.ty) {
            if known.ty != Type::Error && ty.ty != Type::Error {
                self.conflict(span, "this variable was declared with another type", earlier);
            }
        } else if self.program.types.layout(known.ty).is_none() {
            self.program.variables[id].ty = ty;
        }
        id
    }

    /// Where a variable lives (OpenCL C 3.0, 6.7).
    fn space_of(&self, declaration: &Declaration) -> Result<AddressSpace, &'static str> {
        use AddressSpace::*;
        let Qualified { ty, qualifiers } = declaration.ty;
        let is_static = self.function.is_none() || declaration.storage != StorageClass::Plain;
        let in_kernel = self.function.is_some_and(|id| self.program.functions[id].kernel.is_some());
        match (ty, qualifiers.space) {
            _ if declaration.is_kernel || declaration.is_inline => {
                Err("only a function can be 'kernel' or 'inline'")
            }
            (Type::Void, _) => Err("a variable cannot be 'void'"),
            (Type::Image(..), _) if !self.language.is_library => {
                Err("only a parameter can be an image")
            }
            (Type::Sampler, Some(Global | Local)) => {
                Err("a sampler cannot be in global or local memory")
            }
            (Type::Sampler, None) if is_static => Ok(Constant),
            (Type::Event, space) if is_static || space.is_some_and(|space| space != Private) => {
                Err("an event must be a private variable of a function")
            }
            (_, Some(Constant)) => Ok(Constant),
            (_, None | Some(Global)) if is_static && self.language.has_global_variables => {
                Ok(Global)
            }
            _ if is_static && self.language.has_global_variables => {
                Err("a static or program-scope variable must be 'global' or 'constant'")
            }
            _ if is_static && self.language.version >= 200 => {
                Err("on this device, a static or program-scope variable must be 'constant'")
            }
            _ if is_static => {
                Err("before OpenCL C 2.0, a static or program-scope variable must be 'constant'")
            }
            (_, None | Some(Private)) => Ok(Private),
            (_, Some(Local)) if in_kernel => Ok(Local),
            (_, Some(Local)) => Err("only a kernel can declare a variable in local memory"),
            (_, Some(Global | Generic)) => {
                Err("a function's variable cannot be 'global' or 'generic'")
            }
        }
    }

    /// Finishes a variable's declaration, and yields the statement that an automatic one needs.
    pub fn define_variable(
        &mut self,
        id: VariableId,
        initializer: Option<Initializer>,
        span: Span,
    ) -> Option<Statement> {
        let variable = &mut self.program.variables[id];
        if let Some(initializer) = &initializer {
            variable.ty.ty = initializer.ty;
        }
        let Qualified { ty, qualifiers } = variable.ty;
        let problem = match (&variable.storage, initializer) {
            (Storage::Static { definition: Definition::Elsewhere, .. }, None) => return None,
            _ if self.program.types.layout(ty).is_none() => "the variable's type is incomplete",
            (Storage::Automatic, initializer) => {
                if let Some([Write { content: Content::Value(value), .. }]) =
                    initializer.as_ref().map(|all| &all.writes[..])
                    && qualifiers.is_const
                    && !qualifiers.is_volatile
                    && !ty.is_aggregate()
                    && self.program.is_constant(*value)
                {
                    self.program.variables[id].constant = Some(*value);
                }
                self.require_half(ty, span);
                return Some(Statement::Declare(id, initializer.map(Box::new)));
            }
            (Storage::Static { definition: Definition::Initialized(_), .. }, None) => return None,
            (Storage::Static { definition: Definition::Initialized(_), .. }, Some(_)) => {
                "this variable is already defined"
            }
            (_, None) if qualifiers.space() == AddressSpace::Constant => {
                "a 'constant' variable needs an initializer"
            }
            (_, None) => return None,
            (_, Some(_)) if qualifiers.space() == AddressSpace::Local => {
                "a 'local' variable cannot have an initializer"
            }
            (_, Some(initializer)) => {
                self.initialize_static(id, &initializer, span);
                return None;
            }
        };
        self.reject(span, &[ty], problem);
        None
    }

    fn initialize_static(&mut self, id: VariableId, initializer: &Initializer, span: Span) {
        let mut reach = 0;
        let mut written = 0;
        for Write { offset, content } in &initializer.writes {
            let size = self.program.size_of_content(content);
            reach = reach.max(offset + size);
            written += size;
        }
        self.static_bytes += reach.max(written);
        if self.static_bytes > MAX_STATIC_BYTES {
            return self.error(
                span,
                format!("the program's initialized data exceeds {MAX_STATIC_BYTES} bytes"),
            );
        }
        let data = self.program.evaluate(initializer).unwrap_or_else(|span| {
            self.error(span, "this initializer is not a constant");
            Default::default()
        });
        if let Storage::Static { definition, .. } = &mut self.program.variables[id].storage {
            *definition = Definition::Initialized(data);
        }
    }

    /// `(type){initializer}`
    pub fn compound_literal(
        &mut self,
        qualifiers: Qualifiers,
        initializer: Initializer,
        span: Span,
    ) -> ExprId {
        use AddressSpace::{Constant, Global, Private};
        let mut ty = Qualified { ty: initializer.ty, qualifiers };
        if self.program.types.layout(ty.ty).is_none() {
            return self.reject(span, &[], format!("'{}' is incomplete", self.spell(ty.ty)));
        }
        let space = match ty.qualifiers.space {
            Some(Constant) => Constant,
            _ if self.function.is_some() => Private,
            _ if self.language.has_global_variables && !ty.qualifiers.is_const => Global,
            _ => Constant,
        };
        ty.qualifiers.space = Some(space);
        if space == Private {
            let id = self.add_variable(Symbol::EMPTY, span, ty, Storage::Automatic);
            return self.place(
                ExprKind::Literal(id, Box::new(initializer)),
                ty,
                span,
                UNSAFE_TO_SPECULATE,
            );
        }
        let storage = Storage::Static { exported: false, definition: Definition::Tentative };
        let id = self.add_variable(Symbol::EMPTY, span, ty, storage);
        self.initialize_static(id, &initializer, span);
        self.variable(id, span)
    }

    /// GNU C's cast of a value to a union that has a member of its type.
    pub(super) fn union_of(&mut self, value: ExprId, union: Type, span: Span) -> ExprId {
        let literal =
            self.compound_literal(Qualifiers::default(), Initializer::of(value, union), span);
        self.rvalue(literal)
    }

    /// Evaluates an rvalue once, for an expression that `build` makes of two uses of it.
    pub(super) fn with_value(
        &mut self,
        value: ExprId,
        span: Span,
        build: impl FnOnce(&mut Self, [ExprId; 2]) -> ExprId,
    ) -> ExprId {
        let ty = self.ty(value);
        if self.program.is_constant(value) || self.program.types.layout(ty).is_none() {
            return build(self, [value; 2]);
        }
        let id = self.add_variable(Symbol::EMPTY, span, ty.into(), Storage::Automatic);
        let uses = [(); 2].map(|()| {
            let variable = self.variable(id, span);
            self.rvalue(variable)
        });
        let result = build(self, uses);
        let statements = vec![Statement::Declare(id, Some(Box::new(Initializer::of(value, ty))))];
        self.node(ExprKind::Block(statements, Some(result)), self.ty(result), span)
    }
}
