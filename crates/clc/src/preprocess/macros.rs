//! Macro definitions.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Preprocessor;
use super::predefined::Computed;
use crate::diagnostics::Diagnostic;
use crate::lex::{Punct, Symbol, Token};
use crate::source::Span;

/// What a name means to the preprocessor.
#[derive(Clone, Default)]
pub enum MacroBinding {
    /// The name has not been met, and may yet be a predefined macro.
    #[default]
    Unknown,
    Undefined,
    Macro(Rc<Macro>),
}

pub struct Macro {
    pub span: Span,
    pub kind: MacroKind,
    pub body: Vec<BodyToken>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MacroKind {
    Object,
    /// `params` counts the variable arguments as one.
    Function {
        params: usize,
        variadic: bool,
    },
    Computed(Computed),
}

/// One piece of a replacement list.
#[derive(Clone, Copy)]
pub struct BodyToken {
    pub token: Token,
    pub role: TokenRole,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TokenRole {
    Plain,
    Param(u32),
    /// `#` and a parameter.
    Stringify(u32),
    /// `##`
    Paste,
    /// `__VA_OPT__(…)`, which governs this many of the items that follow.
    Optional(u32),
}

impl Macro {
    /// Whether a redefinition changes nothing.
    fn means_the_same(&self, other: &Macro) -> bool {
        let meaning = |item: &BodyToken| {
            (
                item.role,
                (item.role == TokenRole::Plain).then_some((item.token.kind, item.token.symbol)),
            )
        };
        self.kind == other.kind && self.body.iter().map(meaning).eq(other.body.iter().map(meaning))
    }
}

type Params = FxHashMap<Symbol, u32>;

impl Preprocessor<'_> {
    #[inline]
    pub(super) fn lookup(&mut self, name: Symbol) -> Option<Rc<Macro>> {
        if let MacroBinding::Unknown = self.bindings[name] {
            self.bindings[name] = self
                .predefined(name)
                .map_or(MacroBinding::Undefined, |found| MacroBinding::Macro(found.into()));
        }
        match &self.bindings[name] {
            MacroBinding::Macro(found) => Some(found.clone()),
            _ => None,
        }
    }

    /// The name that starts a directive's line.
    pub(super) fn macro_name(&mut self, line: &[Token], directive: Span) -> Option<Symbol> {
        let name =
            line.first().and_then(Token::identifier).filter(|&name| name != self.names.defined);
        if name.is_none() {
            self.error(line.first().map_or(directive, |token| token.span), "expected a macro name");
        }
        name
    }

    pub(super) fn undefine(&mut self, line: &[Token], directive: Span) {
        if let Some(name) = self.macro_name(line, directive) {
            self.bindings[name] = MacroBinding::Undefined;
        }
    }

    pub(super) fn define(&mut self, line: &[Token], directive: Span) {
        let Some(name) = self.macro_name(line, directive) else { return };
        let new = match self.parse_definition(line) {
            Ok(new) => new,
            Err(error) => return self.session.diagnostics.report(error),
        };
        // Programs often bring their own `M_PI` or `NULL`, which deserves no warning.
        if let MacroBinding::Macro(old) = &self.bindings[name]
            && !old.means_the_same(&new)
            && self.session.sources.position(old.span).is_some()
        {
            let message = format!("'{}' is redefined", &self.session.symbols[name]);
            let warning = Diagnostic::warning(new.span, message);
            self.session.diagnostics.report(warning.with_note(old.span, "it was defined here"));
        }
        self.bindings[name] = MacroBinding::Macro(new.into());
    }

    /// Reads a name, any parameters, and a replacement list.
    pub(super) fn parse_definition(&self, line: &[Token]) -> Result<Macro, Diagnostic> {
        let mut params = Params::default();
        let (kind, rest) = match &line[1..] {
            [open, rest @ ..] if open.is(Punct::LeftParen) && !open.spaced => {
                let (variadic, rest) = self.parse_params(rest, open.span, &mut params)?;
                (MacroKind::Function { params: params.len(), variadic }, rest)
            }
            rest => (MacroKind::Object, rest),
        };
        let mut body = Vec::with_capacity(rest.len());
        self.parse_body(rest, kind, &params, &mut body)?;
        if let Some(first) = body.first_mut() {
            first.token.spaced = false;
        }
        Ok(Macro { span: line[0].span, kind, body })
    }

    fn parse_params<'t>(
        &self,
        tokens: &'t [Token],
        open: Span,
        params: &mut Params,
    ) -> Result<(bool, &'t [Token]), Diagnostic> {
        let Some(close) = tokens.iter().position(|token| token.is(Punct::RightParen)) else {
            return Err(Diagnostic::error(open, "the parameter list has no ')'"));
        };
        let mut variadic = false;
        for param in tokens[..close].split(|token| token.is(Punct::Comma)).filter(|_| close > 0) {
            let span = param.first().map_or(open, |token| token.span);
            if variadic {
                return Err(Diagnostic::error(span, "'...' must be the last parameter"));
            }
            variadic = param.last().is_some_and(|last| last.is(Punct::Ellipsis));
            let name = match &param[..param.len() - usize::from(variadic)] {
                [] if variadic => self.names.va_args,
                [only] if let Some(name) = only.identifier() => name,
                _ => return Err(Diagnostic::error(span, "expected a parameter name")),
            };
            if params.insert(name, params.len() as u32).is_some() {
                let message = format!("two parameters are named '{}'", &self.session.symbols[name]);
                return Err(Diagnostic::error(span, message));
            }
        }
        Ok((variadic, &tokens[close + 1..]))
    }

    fn parse_body(
        &self,
        mut rest: &[Token],
        kind: MacroKind,
        params: &Params,
        body: &mut Vec<BodyToken>,
    ) -> Result<(), Diagnostic> {
        if let Some(paste) = [rest.first(), rest.last()]
            .into_iter()
            .flatten()
            .find(|token| token.is(Punct::HashHash))
        {
            return Err(Diagnostic::error(paste.span, "'##' needs a token on each side"));
        }
        let param = |token: &Token| params.get(&token.identifier()?).copied();
        while let Some(&token) = rest.split_off_first() {
            let role = match kind {
                _ if token.is(Punct::HashHash) => TokenRole::Paste,
                MacroKind::Function { .. } if token.is(Punct::Hash) => {
                    let error = || Diagnostic::error(token.span, "'#' needs a parameter after it");
                    TokenRole::Stringify(rest.split_off_first().and_then(param).ok_or_else(error)?)
                }
                MacroKind::Function { variadic: true, params: count }
                    if token.symbol == self.names.va_opt =>
                {
                    let error = || Diagnostic::error(token.span, "expected '(…)' after __VA_OPT__");
                    let close = closing_parenthesis(rest).ok_or_else(error)?;
                    let mut inner = Vec::new();
                    // Inside `__VA_OPT__(...)` the name is ordinary, so this recursion is one deep.
                    let plain = MacroKind::Function { variadic: false, params: count };
                    self.parse_body(&rest[1..close], plain, params, &mut inner)?;
                    body.push(BodyToken { token, role: TokenRole::Optional(inner.len() as u32) });
                    body.append(&mut inner);
                    rest = &rest[close + 1..];
                    continue;
                }
                _ => param(&token).map_or(TokenRole::Plain, TokenRole::Param),
            };
            body.push(BodyToken { token, role });
        }
        Ok(())
    }
}

/// The index of the `)` that closes the `(` with which `tokens` start.
fn closing_parenthesis(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(token.is(Punct::LeftParen)) - i32::from(token.is(Punct::RightParen));
        depth <= 0
    });
    end.filter(|&end| end > 0)
}
