//! Declarations and function definitions.

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::check::{Declaration, StorageClass};
use crate::lex::{Punct, Symbol};
use crate::tree::{Body, FunctionId, Initializer};
use crate::types::Qualified;

impl Parser<'_> {
    pub(super) fn external_declaration(&mut self) -> Result<()> {
        self.obey_pragmas();
        let start = self.past_attributes(0);
        if !self.ahead(start).is(Punct::Semicolon) {
            return self.declaration();
        }
        self.seek(self.position + start + 1);
        Ok(())
    }

    /// declaration: specifiers (declarator (`=` initializer)? `,`?)* `;` | specifiers declarator block
    pub(super) fn declaration(&mut self) -> Result<()> {
        while self.eat_keyword(Keyword::Extension) {}
        if self.static_assertion()? {
            return Ok(());
        }
        let specifiers = self.specifiers()?;
        if self.eat(Punct::Semicolon) {
            return Ok(());
        }
        loop {
            let declaration = self.declarator(&specifiers)?;
            match &declaration.params {
                _ if declaration.name == Symbol::EMPTY => return Err(self.expected("a name")),
                _ if declaration.is_deduced => self.deduced_variable(declaration)?,
                _ if declaration.storage == StorageClass::Typedef => {
                    self.check.declare_typedef(&declaration)
                }
                Some(params) if self.at(Punct::LeftBrace) => {
                    if self.check.function.is_some() {
                        return Err(self.fail(declaration.span, "functions cannot be nested"));
                    }
                    let function = self.check.declare_function(&declaration, params, true);
                    self.check.program.definitions.push(function);
                    return self.function_body(function, params);
                }
                // No prototype can stand for the built-in `printf`.
                Some(_) if &self.check.session.symbols[declaration.name] == "printf" => {}
                Some(params) => _ = self.check.declare_function(&declaration, params, false),
                None => self.variable(&declaration)?,
            }
            if !self.eat(Punct::Comma) {
                return self.semicolon();
            }
        }
    }

    fn variable(&mut self, declaration: &Declaration) -> Result<()> {
        let id = self.check.declare_variable(declaration);
        let ty = self.check.program.variables[id].ty.ty;
        let initializer = if self.eat(Punct::Eq) { Some(self.initializer(ty)?) } else { None };
        let statement = self.check.define_variable(id, initializer, declaration.span);
        self.flow.statements.extend(statement);
        Ok(())
    }

    /// The rest of a declaration with `__auto_type`: `=` assignment
    fn deduced_variable(&mut self, mut declaration: Declaration) -> Result<()> {
        let span = declaration.span;
        let is_variable =
            declaration.params.is_none() && declaration.storage != StorageClass::Typedef;
        if !is_variable || !self.eat(Punct::Eq) {
            return Err(self.fail(span, "'__auto_type' needs a variable with an initializer"));
        }
        let value = self.assignment()?;
        let from_typedef = self.type_of(value).qualifiers.of_value();
        let value = self.check.rvalue(value);
        let ty = self.check.ty(value);
        if declaration.ty.ty.is_pointer() && !ty.is_pointer() {
            self.check.reject(span, &[ty], "the initializer is not a pointer");
        }
        declaration.ty = Qualified { ty, qualifiers: declaration.ty.qualifiers.and(from_typedef) };
        let id = self.check.declare_variable(&declaration);
        let statement = self.check.define_variable(id, Some(Initializer::of(value, ty)), span);
        self.flow.statements.extend(statement);
        Ok(())
    }

    /// _Static_assert `(` constant (`,` string)? `)` `;`, if that comes next.
    pub(super) fn static_assertion(&mut self) -> Result<bool> {
        let span = self.span();
        if !self.eat_keyword(Keyword::StaticAssert) {
            return Ok(false);
        }
        self.parenthesized(|parser| {
            let value = parser.integer_constant("an assertion")?;
            let text = if parser.eat(Punct::Comma) { parser.string()? } else { Vec::new() };
            if value == Some(0) {
                let message = format!("the assertion fails: {}", String::from_utf8_lossy(&text));
                parser.check.error(span, message.trim_end_matches([':', ' ']));
            }
            Ok(())
        })?;
        self.semicolon().map(|()| true)
    }

    pub(super) fn library_definition(&mut self, function: FunctionId) -> Result<()> {
        let specifiers = self.specifiers()?;
        let params = self.declarator(&specifiers)?.params.unwrap_or_default();
        self.function_body(function, &params)
    }

    fn function_body(&mut self, function: FunctionId, params: &[Declaration]) -> Result<()> {
        self.check.function = Some(function);
        self.check.open_scope();
        let params = self.check.declare_params(function, params);
        let result = self.block();
        self.check.close_scope();
        self.check.function = None;
        let statements = self.finish_flow();
        self.check.program.functions[function].body = Some(Body { params, statements });
        result.map(drop)
    }
}
