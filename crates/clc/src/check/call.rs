//! Calls, and the choice among a program's overloads.

use super::convert::{encloses, promoted};
use super::{Checker, Meaning};
use crate::diagnostics::Diagnostic;
use crate::lex::Symbol;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind, FunctionId};
use crate::types::{Element, Number, Type};

/// The most candidates that an error lists.
const MAX_CANDIDATES_SHOWN: usize = 6;

/// How well an argument fits a parameter, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// A pointer gains `const` or `volatile`.
    Qualified,
    Promoted,
    Converted,
    Splat,
    /// The conversion draws a warning.
    Doubtful,
}

/// An overload that could be called, and the fit of each argument.
type Viable = (FunctionId, Vec<Fit>);

impl Checker {
    /// `name(arguments)`
    pub fn call(&mut self, name: Symbol, mut arguments: Vec<ExprId>, span: Span) -> ExprId {
        arguments.iter_mut().for_each(|argument| *argument = self.rvalue(*argument));
        match self.meaning(name) {
            _ if arguments.iter().any(|&id| self.ty(id) == Type::Error) => self.invalid(span),
            Some(Meaning::Function(first)) => self.call_declared(first, &arguments, span),
            Some(Meaning::Unknown) => self.invalid(span),
            Some(_) => {
                let message = format!("'{}' is not a function", &self.session.symbols[name]);
                self.reject(span, &[], message)
            }
            None => self.call_undeclared(name, &arguments, span),
        }
    }

    fn call_declared(&mut self, first: FunctionId, arguments: &[ExprId], span: Span) -> ExprId {
        let function = &self.program.functions[first];
        let (name, is_overloaded) = (function.name, function.is_overloadable);
        let fits = |&id: &FunctionId| {
            let params = &self.program.functions[id].params;
            (params.len() == arguments.len()).then_some(())?;
            let fits = arguments.iter().zip(params).map(|(&argument, &to)| self.fit(argument, to));
            Some((id, fits.collect::<Option<_>>()?))
        };
        let viable: Vec<Viable> = self.names.functions[&name].iter().filter_map(fits).collect();
        let best = best_of(&viable);

        // A program may add to a built-in's overloads, or define a name that only a later version
        // of the language has taken. It keeps the calls that its own function suits.
        let worst = best.map(|(_, fits)| fits.iter().copied().max().unwrap_or(Fit::Exact));
        let suits = if is_overloaded { Fit::Qualified } else { Fit::Converted };
        if worst.is_none_or(|worst| worst > suits)
            && let Some(call) = self.call_builtin(name, arguments, worst.is_some(), span)
        {
            return call;
        }
        match (best, &self.names.functions[&name][..]) {
            (Some(&(function, _)), _) => self.call_function(function, arguments, span),
            (None, &[only]) => self.call_function(only, arguments, span),
            (None, all) if viable.is_empty() => {
                self.reject_call("no overload fits", name, arguments, all.to_vec(), span)
            }
            (None, _) => {
                let rivals = viable.iter().map(|&(id, _)| id).collect();
                self.reject_call("more than one overload fits", name, arguments, rivals, span)
            }
        }
    }

    fn call_function(&mut self, id: FunctionId, arguments: &[ExprId], span: Span) -> ExprId {
        let function = &self.program.functions[id];
        let (params, result) = (function.params.clone(), function.result);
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

    fn fit(&self, argument: ExprId, to: Type) -> Option<Fit> {
        let from = self.ty(argument);
        Some(match (from, to) {
            _ if from == to => Fit::Exact,
            (Type::Number(Number { element, lanes: 1 }), Type::Number(to)) => match to.element {
                _ if to.lanes > 1 => Fit::Splat,
                Element::Double if element.is_float() => Fit::Promoted,
                Element::Float if element == Element::Half => Fit::Promoted,
                wider if wider == promoted(element) => Fit::Promoted,
                _ => Fit::Converted,
            },
            (_, Type::Pointer(_) | Type::Event) if self.is_null(argument) => Fit::Converted,
            (_, Type::Sampler) if from.is_integer() => Fit::Converted,
            (Type::Pointer(_), Type::BOOL) => Fit::Converted,
            _ => {
                let (from, to) =
                    (self.program.types.pointee(from)?, self.program.types.pointee(to)?);
                let (had, has) = (from.qualifiers, to.qualifiers);
                encloses(has.space(), had.space()).then_some(())?;
                let drops =
                    had.is_const && !has.is_read_only() || had.is_volatile && !has.is_volatile;
                if drops || !self.pointees_agree(from.ty, to.ty) {
                    Fit::Doubtful
                } else if from.ty == to.ty && had.space() == has.space() {
                    Fit::Qualified
                } else {
                    Fit::Converted
                }
            }
        })
    }
}

/// The overload that fits every argument as well as any other does, and some argument better.
fn best_of(viable: &[Viable]) -> Option<&Viable> {
    let beats = |a: &Viable, b: &Viable| a.1 != b.1 && a.1.iter().zip(&b.1).all(|(a, b)| a <= b);
    let best = viable.iter().reduce(|best, next| if beats(next, best) { next } else { best })?;
    viable.iter().all(|other| other.0 == best.0 || beats(best, other)).then_some(best)
}
