//! Calls into the built-in library, whose bodies are parsed only when they are needed.

use manylane_builtins::{self as builtins, Body, Builtin, Pointer};
use manylane_ir::{Inlining, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Checker, Language, Names};
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, Function, FunctionId, Origin};
use crate::types::{Qualified, Qualifiers, Type};

type ArgumentTypes = SmallVec<[builtins::Type; 4]>;

/// What has been looked up in the library so far.
#[derive(Default)]
pub struct LibraryCache {
    /// By the types of a call's arguments.
    calls: FxHashMap<(Symbol, ArgumentTypes), Option<Overload>>,
    /// By [`Builtin::symbol`].
    overloads: FxHashMap<Symbol, Overload>,
    /// The names that bodies see, none of which are the program's.
    names: Names,
}

#[derive(Clone)]
pub struct Overload {
    /// This holds the signature, and is called unless there is an operation.
    pub function: FunctionId,
    op: Option<Op>,
}

/// Whether the library has a function of this name for programs to call.
pub fn is_public(name: &str) -> bool {
    builtins::is_builtin(name) && !name.starts_with("__ml_")
}

impl Checker {
    /// Runs `read` as if on a file of the library.
    pub fn in_library<T>(&mut self, read: impl FnOnce(&mut Checker) -> T) -> T {
        let language = std::mem::replace(&mut self.language, Language::LIBRARY);
        std::mem::swap(&mut self.names, &mut self.library.names);
        let result = read(self);
        std::mem::swap(&mut self.names, &mut self.library.names);
        self.language = language;
        result
    }

    /// Whether the library has a function of this name that this source may call.
    pub(super) fn is_in_library(&self, name: Symbol) -> bool {
        let name = &self.session.symbols[name];
        is_public(name) || self.language.is_library && builtins::is_builtin(name)
    }

    /// Whether the source so far calls a built-in whose name holds `word`.
    pub fn calls_builtin_with(&self, word: &str) -> bool {
        let mut resolved = self.library.calls.iter().filter(|(_, overload)| overload.is_some());
        resolved.any(|(&(name, _), _)| self.session.symbols[name].contains(word))
    }

    pub(super) fn call_builtin(
        &mut self,
        overload: Overload,
        arguments: &[ExprId],
        span: Span,
    ) -> ExprId {
        let Overload { function, op } = overload;
        let Function { ref params, mut result, .. } = self.program.functions[function];
        let params = params.clone();
        let convert = |(&id, to): (&ExprId, Type)| match to {
            Type::Pointer(_) => self.repoint(id, to),
            _ => self.convert(id, to),
        };
        let converted: Box<[ExprId]> = arguments.iter().zip(params).map(convert).collect();
        if converted.iter().any(|&id| self.ty(id) == Type::Error) {
            return self.invalid(span);
        }
        // `to_global` and its kin keep what their argument points to.
        let pointee = |ty| self.program.types.pointee(ty);
        if let (Some(to), Some(from)) =
            (pointee(result), arguments.first().and_then(|&id| pointee(self.ty(id))))
        {
            let qualifiers = Qualifiers { space: to.qualifiers.space, ..from.qualifiers };
            result = self.program.types.pointer_to(Qualified { qualifiers, ..from });
        }
        match op {
            Some(op) => self.op(op, result, &converted, span),
            None => self.node(ExprKind::Call(function, converted), result, span),
        }
    }

    /// The overload that takes arguments of these types; with `exactly`, as they are.
    pub(super) fn resolve_builtin(
        &mut self,
        name: Symbol,
        types: &[Type],
        exactly: bool,
    ) -> Option<Overload> {
        self.is_in_library(name).then_some(())?;
        let key = (
            name,
            types.iter().map(|&ty| self.export_type(ty)).collect::<Option<ArgumentTypes>>()?,
        );
        let overload = self.library.calls.get(&key).cloned().unwrap_or_else(|| {
            let builtin = builtins::resolve(&self.session.symbols[name], &key.1, &self.config);
            let overload = builtin.ok().map(|builtin| self.declare_builtin(&builtin));
            self.library.calls.insert(key, overload.clone());
            overload
        })?;
        let params = &self.program.functions[overload.function].params;
        let pointee = |ty| self.program.types.pointee(ty).map(|pointee| pointee.ty);
        let agree =
            |(&param, &argument): (&Type, &Type)| match pointee(param).zip(pointee(argument)) {
                // The library takes a struct for `void`.
                Some((Type::Number(_), given)) => matches!(given, Type::Number(_) | Type::Void),
                Some(_) => true,
                None => !exactly || param == argument,
            };
        params.iter().zip(types).all(agree).then_some(overload)
    }

    pub fn declare_builtin(&mut self, builtin: &Builtin) -> Overload {
        let name = self.session.symbols.intern(&builtin.symbol());
        if let Some(known) = self.library.overloads.get(&name) {
            return known.clone();
        }
        let body = builtin.body();
        let op = if let Body::Op(op) = &body { Some(op.clone()) } else { None };
        let function = Function {
            name,
            span: Span::NONE,
            result: self.program.types.import(builtin.result),
            params: builtin.params.iter().map(|&ty| self.program.types.import(ty)).collect(),
            is_overloadable: false,
            is_static: true,
            is_inline_only: true,
            inlining: Inlining::Auto,
            kernel: None,
            origin: Origin::Library(body),
            body: None,
        };
        let overload = Overload { function: self.program.functions.push(function), op };
        self.library.overloads.insert(name, overload.clone());
        overload
    }

    /// Gives the library's body to each function that the program declares as the library does,
    /// and does not define.
    pub fn adopt_builtin_prototypes(&mut self) {
        for id in self.program.functions.keys() {
            let function = &self.program.functions[id];
            if !function.is_imported() {
                continue;
            }
            let name = function.name;
            let params = function.params.clone();
            let result = function.result;
            let Some(overload) = self.resolve_builtin(name, &params, true) else { continue };
            let builtin = &self.program.functions[overload.function];
            let lower = |&ty: &Type| self.program.types.lowered(ty);
            if builtin.result == result
                && builtin.params.iter().map(lower).eq(params.iter().map(lower))
            {
                self.program.functions[id].origin = Origin::Prototype(overload.function);
            }
        }
    }

    fn export_type(&self, ty: Type) -> Option<builtins::Type> {
        Some(match ty {
            Type::Number(number) => builtins::Type::Number(number),
            Type::Image(kind, access) => builtins::Type::Image(kind, access),
            Type::Sampler => builtins::Type::Sampler,
            Type::Event => builtins::Type::Event,
            _ => {
                let Qualified { ty, qualifiers } = self.program.types.pointee(ty)?;
                let space = qualifiers.space();
                let pointee = ty.number();
                builtins::Type::Pointer(Pointer {
                    space,
                    pointee,
                    is_const: false,
                    is_volatile: false,
                })
            }
        })
    }
}
