//! Calls of the functions that a program declares.

use super::overload::best_of;
use super::{Checker, Meaning};
use crate::diagnostics::Diagnostic;
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, FunctionId};
use crate::types::Type;

/// The most candidates that an error lists.
const MAX_CANDIDATES_SHOWN: usize = 6;

impl Checker {
    /// `name(arguments)`
    pub fn call(&mut self, name: Symbol, mut arguments: Vec<ExprId>, span: Span) -> ExprId {
        arguments.iter_mut().for_each(|argument| *argument = self.rvalue(*argument));
        match self.meaning(name) {
            _ if arguments.iter().any(|&id| self.ty(id) == Type::Error) => self.invalid(span),
            Some(Meaning::Function) => self.call_declared(name, &arguments, span),
            Some(Meaning::Unknown) => self.invalid(span),
            Some(_) => {
                let message = format!("'{}' is not a function", &self.session.symbols[name]);
                self.reject(span, &[], message)
            }
            None => self.call_undeclared(name, &arguments, span),
        }
    }

    fn call_declared(&mut self, name: Symbol, arguments: &[ExprId], span: Span) -> ExprId {
        let all = &self.names.functions[&name];
        let is_overloaded = all.iter().any(|&id| self.program.functions[id].is_overloadable);
        let viable: Vec<_> = all.iter().filter_map(|&id| self.candidate(id, arguments)).collect();
        let best = best_of(&viable);

        // A program may add to a built-in's overloads, or define a name that only a later version
        // of the language has taken. It keeps the calls that its own function suits.
        let types: Vec<_> = arguments.iter().map(|&id| self.ty(id)).collect();
        let builtin = match best {
            None => self.resolve_builtin(name, &types, false),
            Some(best) if is_overloaded => {
                self.resolve_builtin(name, &types, false).filter(|builtin| {
                    self.candidate(builtin.function, arguments)
                        .is_some_and(|rival| rival.beats(best))
                })
            }
            Some(best) if best.is_far_fetched() => self.resolve_builtin(name, &types, true),
            Some(_) => None,
        };
        if let Some(builtin) = builtin {
            return self.call_builtin(builtin, arguments, span);
        }
        match (best, &self.names.functions[&name][..]) {
            (Some(best), _) => self.call_function(best.function, arguments, span),
            (None, &[only]) => self.call_function(only, arguments, span),
            (None, all) if viable.is_empty() => {
                self.reject_call("no overload fits", name, arguments, all.to_vec(), span)
            }
            (None, _) => {
                let rivals = viable.iter().map(|rival| rival.function).collect();
                self.reject_call("more than one overload fits", name, arguments, rivals, span)
            }
        }
    }

    fn call_function(&mut self, id: FunctionId, arguments: &[ExprId], span: Span) -> ExprId {
        let function = &self.program.functions[id];
        let params = function.params.clone();
        let result = function.result;
        if params.len() != arguments.len() {
            let name = function.name;
            return self.reject_call(
                "the number of arguments is wrong in",
                name,
                arguments,
                vec![id],
                span,
            );
        }
        if result != Type::Void && self.program.types.layout(result).is_none() {
            return self.reject(
                span,
                &[],
                format!("the result, '{}', is incomplete", self.spell(result)),
            );
        }
        let arguments =
            arguments.iter().zip(params).map(|(&id, to)| self.convert(id, to)).collect();
        self.node(ExprKind::Call(id, arguments), result, span)
    }

    fn reject_call(
        &mut self,
        problem: &str,
        name: Symbol,
        arguments: &[ExprId],
        candidates: Vec<FunctionId>,
        span: Span,
    ) -> ExprId {
        let call = self.spell_call(name, arguments.iter().map(|&id| self.ty(id)));
        let mut error = Diagnostic::error(span, format!("{problem} '{call}'"));
        for id in candidates.into_iter().take(MAX_CANDIDATES_SHOWN) {
            let function = &self.program.functions[id];
            let prototype = self.spell_call(name, function.params.iter().copied());
            error = error.with_note(function.span, format!("'{prototype}' is declared here"));
        }
        self.session.diagnostics.report(error);
        self.invalid(span)
    }

    /// `name(types)`
    pub fn spell_call(&self, name: Symbol, types: impl Iterator<Item = Type>) -> String {
        let types: Vec<_> = types.map(|ty| self.spell(ty)).collect();
        format!("{}({})", &self.session.symbols[name], types.join(", "))
    }
}
