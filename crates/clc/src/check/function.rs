//! Declarations of functions, and what the host is told of kernels.

use manylane_ir::{AddressSpace, Inlining, Kernel, KernelParam, ParamKind};

use super::{Alias, Checker, Declaration, Meaning, StorageClass};
use crate::lex::Symbol;
use crate::tree::{Function, FunctionId, Origin, Storage, VariableId};
use crate::types::{Qualified, Type};

/// The most functions that may share a name.
pub const MAX_OVERLOADS: usize = 4096;

impl Checker {
    /// Turns an array parameter into a pointer, and checks the rest.
    pub fn adjust_param(&mut self, param: &mut Declaration) {
        let Qualified { ty, qualifiers } = param.ty;
        let problem = match (self.program.types.array(ty), ty) {
            _ if param.params.is_some() => "OpenCL C has no function pointers",
            (Some(array), _) => {
                param.ty =
                    self.pointer_to(Qualified { ty: array.element, qualifiers }, param.span).into();
                param.ty.qualifiers.is_restrict = qualifiers.is_restrict;
                return;
            }
            (_, Type::Void) => "a parameter cannot be 'void'",
            (_, Type::Image(..)) | (_, Type::Sampler) => {
                param.ty.qualifiers.space = None;
                return;
            }
            _ if qualifiers.space() != AddressSpace::Private => {
                "only what a parameter points to can have an address space"
            }
            _ => return self.require_half(ty, param.span),
        };
        self.reject(param.span, &[ty], problem);
        param.ty = Type::Error.into();
    }

    pub fn declare_function(
        &mut self,
        declaration: &Declaration,
        params: &[Declaration],
        defines: bool,
    ) -> FunctionId {
        let &Declaration {
            name, span, ty: Qualified { ty: mut result, .. }, ref attributes, ..
        } = declaration;
        if matches!(result, Type::Array(_) | Type::Image(..) | Type::Sampler) {
            self.error(span, format!("a function cannot return '{}'", self.spell(result)));
            result = Type::Error;
        }
        let new = Function {
            name,
            span,
            result,
            params: params.iter().map(|param| param.ty.ty).collect(),
            is_overloadable: attributes.overloadable,
            is_static: false,
            is_inline_only: true,
            inlining: Inlining::Auto,
            kernel: None,
            origin: Origin::Program,
            body: None,
        };
        let id = self.earlier_declaration(&new, defines).unwrap_or_else(|| {
            let id = self.program.functions.push(new);
            let overloads = self.names.functions.entry(name).or_default();
            if !attributes.overloadable {
                // After a clash, later calls go by the latest declaration.
                overloads.retain(|&other| self.program.functions[other].is_overloadable);
            }
            if overloads.len() < MAX_OVERLOADS {
                overloads.push(id);
            } else {
                self.error(span, format!("more than {MAX_OVERLOADS} functions have this name"));
            }
            id
        });
        let earlier = self.names.ordinary.find_here(name).map(|binding| binding.meaning);
        if !matches!(earlier, Some(Meaning::Function)) {
            self.bind(name, Meaning::Function, span);
        }

        let function = &mut self.program.functions[id];
        function.is_static |= declaration.is_internal();
        // GNU C89 gives `inline` and `extern inline` each other's meaning.
        let is_extern = declaration.storage == StorageClass::Extern;
        function.is_inline_only &= declaration.is_inline && is_extern == attributes.gnu_inline;
        if attributes.inlining != Inlining::Auto {
            function.inlining = attributes.inlining;
        }
        if defines {
            function.span = span;
        }
        if declaration.is_kernel || function.kernel.is_some() {
            self.declare_kernel(id, declaration, params);
        }
        id
    }

    /// The function that `new` declares again.
    fn earlier_declaration(&mut self, new: &Function, defines: bool) -> Option<FunctionId> {
        let functions = &self.program.functions;
        let agree = |&a: &Type, &b: &Type| self.program.types.are_compatible(a, b);
        let has_same_params = |old: &Function| {
            old.params.len() == new.params.len()
                && old.params.iter().zip(&new.params).all(|(a, b)| agree(a, b))
        };
        let is_same = |&id: &FunctionId| {
            has_same_params(&functions[id])
                || !(functions[id].is_overloadable || new.is_overloadable)
        };
        let id = self.names.functions.get(&new.name)?.iter().copied().find(is_same)?;
        let old = &functions[id];
        let problem = if !has_same_params(old) || !agree(&old.result, &new.result) {
            "was declared with another type"
        } else if defines && old.body.is_some() {
            "is already defined"
        } else {
            return Some(id);
        };
        let is_in_error = |f: &Function| f.result == Type::Error || f.params.contains(&Type::Error);
        if !is_in_error(old) && !is_in_error(new) {
            self.conflict(
                new.span,
                format!("'{}' {problem}", &self.session.symbols[new.name]),
                old.span,
            );
        }
        None
    }

    /// Brings a definition's parameters into scope.
    pub fn declare_params(
        &mut self,
        function: FunctionId,
        params: &[Declaration],
    ) -> Vec<VariableId> {
        let Function { result, span, .. } = self.program.functions[function];
        if result != Type::Void && self.program.types.layout(result).is_none() {
            self.error(span, format!("the result, '{}', is incomplete", self.spell(result)));
        }
        let declare = |&Declaration { name, span, ty, .. }| {
            if self.program.types.layout(ty.ty).is_none() {
                self.error(
                    span,
                    format!("the parameter's type, '{}', is incomplete", self.spell(ty.ty)),
                );
            }
            let variable = self.add_variable(name, span, ty, Storage::Automatic);
            if name != Symbol::EMPTY {
                self.bind(name, Meaning::Variable(variable), span);
            }
            variable
        };
        params.iter().map(declare).collect()
    }

    fn declare_kernel(
        &mut self,
        id: FunctionId,
        declaration: &Declaration,
        params: &[Declaration],
    ) {
        let function = &mut self.program.functions[id];
        let mut kernel = function.kernel.take().unwrap_or_default();
        let is_defined = function.body.is_some();
        if !matches!(function.result, Type::Void | Type::Error) {
            self.error(declaration.span, "a kernel must return 'void'");
        } else if function.is_static || function.is_overloadable {
            self.error(declaration.span, "a kernel cannot be 'static' or overloadable");
        }
        if !is_defined {
            kernel.params = params.iter().filter_map(|param| self.kernel_param(param)).collect();
        }
        let attributes = &declaration.attributes;
        if !attributes.reported.is_empty() {
            kernel.attributes = attributes.reported.join(" ");
        }
        self.program.functions[id].kernel = Some(Kernel {
            required_group_size: attributes.required_group_size.or(kernel.required_group_size),
            required_sub_group_size: attributes
                .required_sub_group_size
                .or(kernel.required_sub_group_size),
            uniform_groups: self.language.uniform_groups,
            flushes_denormals: self.language.flushes_denormals,
            waives_progress: self.language.waives_progress,
            ..kernel
        });
    }

    fn kernel_param(&mut self, param: &Declaration) -> Option<KernelParam> {
        let types = &self.program.types;
        let ty = param.ty.ty;
        let pointee = types.pointee(param.ty.ty);
        let size = types.size_of(ty) as u32;
        let kind = match (ty, pointee.map(|pointee| pointee.qualifiers.space())) {
            (Type::Error, _) => return None,
            (_, Some(space @ (AddressSpace::Global | AddressSpace::Constant))) => {
                ParamKind::Buffer(space)
            }
            (_, Some(AddressSpace::Local)) => ParamKind::Local,
            (_, Some(_)) => {
                self.error(
                    param.span,
                    "a kernel's pointer must point to 'global', 'constant' or 'local' memory",
                );
                return None;
            }
            (Type::Number(_), _) if ty != Type::BOOL => ParamKind::Value { size },
            (Type::Record(_), _) => ParamKind::Aggregate { size, align: types.align_of(ty.into()) },
            (Type::Image(kind, access), _) => ParamKind::Image(kind, access),
            (Type::Sampler, _) => ParamKind::Sampler,
            _ => {
                self.error(param.span, format!("a kernel cannot take '{}'", self.spell(ty)));
                return None;
            }
        };
        let pointee = pointee.map(|pointee| pointee.qualifiers).unwrap_or_default();
        Some(KernelParam {
            name: self.session.symbols[param.name].to_owned(),
            kind,
            type_name: self.reported_type(param),
            is_const: pointee.is_read_only(),
            is_volatile: pointee.is_volatile,
            is_restrict: param.ty.qualifiers.is_restrict && ty.is_pointer(),
        })
    }

    /// A parameter's type as it was written, less qualifiers and spaces.
    fn reported_type(&self, param: &Declaration) -> String {
        let Declaration { base, alias, .. } = *param;
        let mut ty = param.ty.ty;
        let mut stars = String::new();
        while (ty != base || alias.is_none())
            && let Some(pointee) = self.program.types.pointee(ty)
        {
            ty = pointee.ty;
            stars.push('*');
        }
        let symbols = &self.session.symbols;
        match (alias.filter(|_| ty == base || matches!(ty, Type::Image(..))), ty) {
            (Some(Alias::Typedef(name)), _) => format!("{}{stars}", &symbols[name]),
            (Some(Alias::Enum(tag)), _) => format!("enum {}{stars}", &symbols[tag]),
            (None, _) => format!("{}{stars}", self.spell(ty)),
        }
    }
}
