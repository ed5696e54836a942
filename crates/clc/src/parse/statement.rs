//! Statements, which become a flat list with labels and jumps.

use manylane_ir::Unroll;

use super::attribute::unroll_by;
use super::keyword::Keyword;
use super::{Parser, Result};
use crate::check::Attributes;
use crate::lex::{Punct, Symbol, Token, TokenKind};
use crate::tree::{ExprId, ExprKind, Label, LabelHints, Statement};
use crate::types::Type;

impl Parser<'_> {
    /// block: `{` statement* `}`, in the current scope.
    ///
    /// Yields whether it ends with an expression, which is then the last statement.
    pub(super) fn block(&mut self) -> Result<bool> {
        self.obey_pragmas();
        let contracts = self.check.language.contracts;
        self.expect(Punct::LeftBrace)?;
        let mut ends_with_value = false;
        while !self.at(Punct::RightBrace) && !self.at_end() {
            ends_with_value = false;
            self.recovering(|parser| parser.statement().map(|is_value| ends_with_value = is_value));
        }
        self.obey_pragmas();
        self.check.language.contracts = contracts;
        self.expect(Punct::RightBrace).map(|()| ends_with_value)
    }

    /// GNU C's `({ ... })`, within the parentheses.
    pub(super) fn statement_expression(&mut self) -> Result<ExprId> {
        let span = self.span();
        if self.check.function.is_none() {
            return Err(self.fail(span, "a statement expression must be within a function"));
        }
        let (mut statements, ends_with_value) = self.enclosed(|parser| parser.scoped(Self::block));
        let value = match (ends_with_value?, statements.last()) {
            (true, Some(&Statement::Evaluate(value))) => statements.pop().map(|_| value),
            _ => None,
        };
        let ty = value.map_or(Type::Void, |value| self.check.ty(value));
        Ok(self.check.node(ExprKind::Block(statements, value), ty, span))
    }

    /// Yields whether the statement is an expression.
    fn statement(&mut self) -> Result<bool> {
        self.nested(|parser| {
            let mut unroll = parser.loop_hint(Unroll::Auto)?;
            while parser.labels()? {
                unroll = parser.loop_hint(unroll)?;
                if parser.at(Punct::RightBrace) {
                    return Ok(false);
                }
            }
            match parser.keyword {
                Some(Keyword::If) => parser.if_statement()?,
                Some(Keyword::For) => parser.scoped(|parser| parser.for_loop(unroll))?,
                Some(Keyword::While) => parser.while_loop(unroll)?,
                Some(Keyword::Do) => parser.do_loop(unroll)?,
                Some(Keyword::Switch) => parser.switch()?,
                Some(Keyword::Break | Keyword::Continue | Keyword::Goto) => parser.jump()?,
                Some(Keyword::LocalLabel) => parser.local_labels()?,
                Some(Keyword::Return) => parser.return_statement()?,
                _ if parser.at(Punct::LeftBrace) => _ = parser.scoped(Self::block)?,
                _ => return parser.simple_statement(),
            }
            Ok(false)
        })
    }

    /// The body of a selection or loop.
    pub(super) fn substatement(&mut self) -> Result<()> {
        self.scoped(Self::statement).map(drop)
    }

    /// declaration | expression? `;`
    fn simple_statement(&mut self) -> Result<bool> {
        // Two names in a row can only be a declaration, even if the first is no type.
        let is_misspelled = self.ahead(1).identifier().is_some()
            && self.peek_name().is_some_and(|name| self.check.meaning(name).is_none());
        if self.at_declaration() || is_misspelled {
            return self.declaration().map(|()| false);
        }
        if self.eat(Punct::Semicolon) {
            return Ok(false);
        }
        let value = self.expression()?;
        let value = self.check.discard(value);
        self.emit(Statement::Evaluate(value));
        self.semicolon().map(|()| true)
    }

    fn at_declaration(&self) -> bool {
        let start = self.past_attributes(0);
        self.starts_type(start) || self.keyword_ahead(start) == Some(Keyword::StaticAssert)
    }

    /// What a pragma or attribute asks of the loop that follows, or else `earlier`.
    fn loop_hint(&mut self, earlier: Unroll) -> Result<Unroll> {
        let unroll = self.obey_pragmas().map_or(earlier, |count| self.unroll_count(count));
        let mut attributes = Attributes { unroll, ..Attributes::default() };
        // Those of a declaration are read with its specifiers.
        let has_attributes =
            self.keyword == Some(Keyword::Attribute) || self.at_bracketed_attributes(0);
        if has_attributes && !self.at_declaration() {
            self.entity_attributes(&mut attributes)?;
        }
        Ok(attributes.unroll)
    }

    fn unroll_count(&mut self, tokens: &[Token]) -> Unroll {
        let Some(last) = tokens.last() else { return Unroll::Fully };
        let tokens = [tokens, &[Token::new(TokenKind::End, Symbol::EMPTY, last.span)]].concat();
        let function = self.check.function.take();
        let count = Parser::new(self.check, &tokens, &[]).integer_constant("the count of 'unroll'");
        self.check.function = function;
        count
            .ok()
            .flatten()
            .map_or(Unroll::Auto, |count| unroll_by(count.clamp(0, u32::MAX.into()) as u32))
    }

    /// `(` expression `)`, as a `bool`.
    fn test(&mut self) -> Result<ExprId> {
        let value = self.parenthesized(Self::expression)?;
        Ok(self.check.condition(value))
    }

    /// Whether the source expects a test to hold, if it says.
    fn is_likely(&self, test: ExprId) -> Option<bool> {
        if let ExprKind::Expected(_, likely) = self.check.program[test].kind {
            Some(likely)
        } else {
            None
        }
    }

    /// Goes on with the next statement if the test holds. Yields the label to go to if it fails.
    fn branch(&mut self, test: ExprId) -> Label {
        let then = self.label();
        let otherwise = self.label();
        self.emit(Statement::Branch(test, [then, otherwise]));
        self.emit(Statement::Label(then));
        self.check.program.labels[then].cold = self.is_likely(test) == Some(false);
        otherwise
    }

    /// if test statement (else statement)?
    fn if_statement(&mut self) -> Result<()> {
        let mut end = None;
        // A chain of `else if` is a loop here, so that it can be of any length.
        loop {
            self.next();
            let test = self.test()?;
            let otherwise = self.branch(test);
            let likely = self.is_likely(test);
            self.substatement()?;
            let has_else = self.eat_keyword(Keyword::Else);
            if has_else || likely == Some(true) {
                let end = *end.get_or_insert_with(|| self.label());
                self.emit(Statement::Goto(end));
            }
            self.check.program.labels[otherwise].cold = likely == Some(true);
            self.emit(Statement::Label(otherwise));
            match (has_else, self.keyword) {
                (true, Some(Keyword::If)) => continue,
                (true, _) => self.substatement()?,
                (false, _) => {}
            }
            self.flow.statements.extend(end.map(Statement::Label));
            return Ok(());
        }
    }

    fn start_loop(&mut self, unroll: Unroll) -> Label {
        let header = self.check.program.labels.push(LabelHints { unroll, cold: false });
        self.emit(Statement::Label(header));
        header
    }

    /// Reads a loop's body, and places the label that `continue` goes to.
    fn loop_body(&mut self, exit: Label) -> Result<()> {
        let next = self.label();
        let outer_exit = self.flow.break_to.replace(exit);
        let outer_next = self.flow.continue_to.replace(next);
        let result = self.substatement();
        self.flow.break_to = outer_exit;
        self.flow.continue_to = outer_next;
        self.emit(Statement::Label(next));
        result
    }

    /// A loop that tests first, from its body on.
    fn tested_loop(
        &mut self,
        test: Option<ExprId>,
        step: Option<ExprId>,
        unroll: Unroll,
    ) -> Result<()> {
        let header = self.start_loop(unroll);
        let exit = match test {
            Some(test) => self.branch(test),
            None => self.label(),
        };
        self.loop_body(exit)?;
        self.flow.statements.extend(step.map(Statement::Evaluate));
        self.emit(Statement::Goto(header));
        self.emit(Statement::Label(exit));
        Ok(())
    }

    /// while test statement
    fn while_loop(&mut self, unroll: Unroll) -> Result<()> {
        self.next();
        let test = self.test()?;
        self.tested_loop(Some(test), None, unroll)
    }

    /// for `(` simple-statement expression? `;` expression? `)` statement
    fn for_loop(&mut self, unroll: Unroll) -> Result<()> {
        self.next();
        self.expect(Punct::LeftParen)?;
        self.simple_statement()?;
        let test = self.expression_before(Punct::Semicolon)?.map(|test| self.check.condition(test));
        let step = self.expression_before(Punct::RightParen)?.map(|step| self.check.discard(step));
        self.tested_loop(test, step, unroll)
    }

    /// expression? end
    fn expression_before(&mut self, end: Punct) -> Result<Option<ExprId>> {
        let value = if self.at(end) { None } else { Some(self.expression()?) };
        self.expect(end).map(|()| value)
    }

    /// do statement while test `;`
    fn do_loop(&mut self, unroll: Unroll) -> Result<()> {
        self.next();
        let header = self.start_loop(unroll);
        let exit = self.label();
        self.loop_body(exit)?;
        if !self.eat_keyword(Keyword::While) {
            return Err(self.expected("'while'"));
        }
        let test = self.test()?;
        self.emit(Statement::Branch(test, [header, exit]));
        self.emit(Statement::Label(exit));
        self.semicolon()
    }

    /// return expression? `;`
    fn return_statement(&mut self) -> Result<()> {
        let span = self.next().span;
        let result =
            self.check.function.map_or(Type::Error, |id| self.check.program.functions[id].result);
        let value = if self.at(Punct::Semicolon) { None } else { Some(self.expression()?) };
        let value = match value {
            Some(value) if result == Type::Void && self.check.ty(value) != Type::Void => Some(
                self.check.reject(span, &[self.check.ty(value)], "this function returns nothing"),
            ),
            Some(value) => Some(self.check.convert(value, result)),
            None if result == Type::Void => None,
            None => Some(self.check.reject(span, &[result], "this function must return a value")),
        };
        self.emit(Statement::Return(value, span));
        self.semicolon()
    }
}
