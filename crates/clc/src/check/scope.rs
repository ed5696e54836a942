//! What names mean, scope by scope.

use cranelift_entity::SecondaryMap;
use manylane_builtins as builtins;

use super::Checker;
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{FunctionId, VariableId};
use crate::types::{Qualified, RecordId, Type};

/// What an ordinary identifier stands for.
#[derive(Clone, Copy)]
pub enum Meaning {
    Variable(VariableId),
    /// One or more of [`Names::functions`].
    Function,
    Typedef(Qualified),
    Constant(Type, u64),
    /// An error has been reported on this name.
    Unknown,
}

/// What the name after `struct`, `union` or `enum` stands for.
#[derive(Clone, Copy)]
pub enum Tag {
    Record(RecordId),
    Enum(Enumeration),
}

/// What the declarations of an enum have said so far.
#[derive(Clone, Copy)]
pub struct Enumeration {
    pub ty: Qualified,
    /// The position of the token `enum` that first declared it.
    pub first_mention: usize,
    pub is_defined: bool,
    pub is_packed: bool,
    pub align: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Binding<T> {
    pub meaning: T,
    pub span: Span,
    name: Symbol,
    /// The binding that this one hides.
    hidden: Option<u32>,
}

/// One name space: a stack of bindings, with the innermost of each name at hand.
pub struct Scopes<T> {
    bindings: Vec<Binding<T>>,
    innermost: SecondaryMap<Symbol, Option<u32>>,
    /// Where each scope within the file's starts among the bindings.
    starts: Vec<usize>,
}

impl<T> Default for Scopes<T> {
    fn default() -> Self {
        Scopes { bindings: Vec::new(), innermost: SecondaryMap::new(), starts: Vec::new() }
    }
}

impl<T: Copy> Scopes<T> {
    pub fn find(&self, name: Symbol) -> Option<Binding<T>> {
        self.innermost[name].map(|index| self.bindings[index as usize])
    }

    /// Looks in the innermost scope only.
    pub fn find_here(&self, name: Symbol) -> Option<Binding<T>> {
        let index = self.innermost[name]? as usize;
        (index >= self.starts.last().copied().unwrap_or(0)).then(|| self.bindings[index])
    }

    pub fn bind(&mut self, name: Symbol, meaning: T, span: Span) {
        let hidden = self.innermost[name].replace(self.bindings.len() as u32);
        self.bindings.push(Binding { meaning, span, name, hidden });
    }

    fn open(&mut self) {
        self.starts.push(self.bindings.len());
    }

    fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(self.bindings.len());
        for binding in self.bindings.drain(start..).rev() {
            self.innermost[binding.name] = binding.hidden;
        }
    }
}

/// The names that one source text has declared.
#[derive(Default)]
pub struct Names {
    pub ordinary: Scopes<Meaning>,
    pub tags: Scopes<Tag>,
    /// For each label that `__label__` has declared, a name that is unique in its function.
    pub local_labels: Scopes<Symbol>,
    /// The functions of each name, whichever scope declared them.
    pub(super) functions: rustc_hash::FxHashMap<Symbol, Vec<FunctionId>>,
    /// The variables that `extern` can refer to.
    pub(super) linked: rustc_hash::FxHashMap<Symbol, VariableId>,
    /// The automatic variables in scope that no label follows yet. A jump to a later label could
    /// skip their declarations.
    pub(super) unskipped: Vec<VariableId>,
    /// The first variable of each open scope.
    first_variables: Vec<VariableId>,
}

impl Checker {
    pub fn open_scope(&mut self) {
        self.names.ordinary.open();
        self.names.tags.open();
        self.names.local_labels.open();
        self.names.first_variables.push(self.program.variables.next_key());
    }

    pub fn close_scope(&mut self) {
        self.names.ordinary.close();
        self.names.tags.close();
        self.names.local_labels.close();
        if let Some(first) = self.names.first_variables.pop() {
            self.take_unskipped(first);
            if self.language.has_stops {
                let end = self.program.exprs.len();
                for variable in self.program.variables.values_mut().skip(first.as_u32() as usize) {
                    variable.visible.end = variable.visible.end.min(end);
                }
            }
        }
    }

    /// Notes a label that a jump can reach past the declarations of `first` and later variables.
    pub fn skip_declarations(&mut self, first: VariableId) {
        for variable in self.take_unskipped(first) {
            self.program.variables[variable].needs_memory = true;
        }
    }

    fn take_unskipped(&mut self, first: VariableId) -> Vec<VariableId> {
        let unskipped = &mut self.names.unskipped;
        unskipped.split_off(unskipped.partition_point(|id| id.as_u32() < first.as_u32()))
    }

    /// What a name means here. The language's own types and constants lie outside the file's
    /// scope, so a program may declare those names for itself.
    pub fn meaning(&self, name: Symbol) -> Option<Meaning> {
        match self.names.ordinary.find(name) {
            Some(binding) => Some(binding.meaning),
            None => self.predefined(&self.session.symbols[name]),
        }
    }

    /// Binds a name in the innermost scope, where it must be new.
    pub fn bind(&mut self, name: Symbol, meaning: Meaning, span: Span) {
        if let Some(earlier) = self.names.ordinary.find_here(name)
            && !matches!(earlier.meaning, Meaning::Unknown)
        {
            let message = format!("'{}' is already declared", &self.session.symbols[name]);
            self.conflict(span, message, earlier.span);
        }
        self.names.ordinary.bind(name, meaning, span);
    }

    fn predefined(&self, name: &str) -> Option<Meaning> {
        if let "false" | "true" = name {
            return Some(Meaning::Constant(Type::BOOL, (name == "true").into()));
        }
        let name = if let "_Float16" | "__fp16" = name { "half" } else { name };
        let ty = builtins::Type::named(name, self.config.address_bits)?;
        Some(Meaning::Typedef(Type::plain(ty)?.into()))
    }
}
