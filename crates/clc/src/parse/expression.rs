//! Expressions: operators, casts and calls.

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::check::Operator;
use crate::lex::{Punct, TokenKind, literal};
use crate::source::Span;
use crate::tree::ExprId;
use crate::types::{Number, Qualified, Type};

/// A binary operator and how tightly it binds.
fn binary_operator(punct: Punct) -> Option<(Operator, u8)> {
    Some(match punct {
        Punct::PipePipe => (Operator::Or, 1),
        Punct::AmpAmp => (Operator::And, 2),
        Punct::Pipe => (Operator::BitOr, 3),
        Punct::Caret => (Operator::BitXor, 4),
        Punct::Amp => (Operator::BitAnd, 5),
        Punct::EqEq => (Operator::Equal, 6),
        Punct::BangEq => (Operator::NotEqual, 6),
        Punct::Less => (Operator::Less, 7),
        Punct::Greater => (Operator::Greater, 7),
        Punct::LessEq => (Operator::LessOrEqual, 7),
        Punct::GreaterEq => (Operator::GreaterOrEqual, 7),
        Punct::Shl => (Operator::ShiftLeft, 8),
        Punct::Shr => (Operator::ShiftRight, 8),
        Punct::Plus => (Operator::Add, 9),
        Punct::Minus => (Operator::Subtract, 9),
        Punct::Star => (Operator::Multiply, 10),
        Punct::Slash => (Operator::Divide, 10),
        Punct::Percent => (Operator::Remainder, 10),
        _ => return None,
    })
}

fn compound_operator(punct: Punct) -> Option<Operator> {
    Some(match punct {
        Punct::PlusEq => Operator::Add,
        Punct::MinusEq => Operator::Subtract,
        Punct::StarEq => Operator::Multiply,
        Punct::SlashEq => Operator::Divide,
        Punct::PercentEq => Operator::Remainder,
        Punct::AmpEq => Operator::BitAnd,
        Punct::PipeEq => Operator::BitOr,
        Punct::CaretEq => Operator::BitXor,
        Punct::ShlEq => Operator::ShiftLeft,
        Punct::ShrEq => Operator::ShiftRight,
        _ => return None,
    })
}

impl Parser<'_> {
    fn punct(&self) -> Option<Punct> {
        if let TokenKind::Punct(punct) = self.peek().kind { Some(punct) } else { None }
    }

    /// expression: assignment (`,` assignment)*
    pub(super) fn expression(&mut self) -> Result<ExprId> {
        let mut left = self.assignment()?;
        while self.at(Punct::Comma) {
            let span = self.next().span;
            let right = self.assignment()?;
            left = self.check.comma(left, right, span);
        }
        Ok(left)
    }

    /// assignment: conditional (assignment-operator assignment)?
    pub(super) fn assignment(&mut self) -> Result<ExprId> {
        let target = self.conditional()?;
        let operator = self.punct().and_then(compound_operator);
        if operator.is_none() && !self.at(Punct::Eq) {
            return Ok(target);
        }
        let span = self.next().span;
        let value = self.nested(Self::assignment)?;
        Ok(match operator {
            Some(operator) => self.check.update(operator, [target, value], false, span),
            None => self.check.assign(target, value, span),
        })
    }

    /// `None` if the expression is not one, which has been reported.
    pub(super) fn integer_constant(&mut self, role: &str) -> Result<Option<i128>> {
        let value = self.conditional()?;
        Ok(self.check.integer_constant(value, role))
    }

    /// conditional: (binary `?` expression? `:`)* binary
    fn conditional(&mut self) -> Result<ExprId> {
        let mut tests = Vec::new();
        let mut last = self.binary(1)?;
        while self.at(Punct::Question) {
            let span = self.next().span;
            let arm =
                if self.at(Punct::Colon) { None } else { Some(self.nested(Self::expression)?) };
            self.expect(Punct::Colon)?;
            tests.push((last, arm, span));
            last = self.binary(1)?;
        }
        Ok(tests.into_iter().rfold(last, |otherwise, (test, arm, span)| match arm {
            Some(arm) => self.check.conditional(test, [arm, otherwise], span),
            None => self.check.value_or(test, otherwise, span),
        }))
    }

    /// Operands joined by operators that bind at least as tightly as `loosest`.
    fn binary(&mut self, loosest: u8) -> Result<ExprId> {
        let mut left = self.unary()?;
        while let Some((operator, strength)) = self.punct().and_then(binary_operator)
            && strength >= loosest
        {
            let span = self.next().span;
            let right = self.binary(strength + 1)?;
            left = self.check.binary(operator, left, right, span);
        }
        Ok(left)
    }

    /// unary: unary-operator unary | `(` type-name `)` unary | sizeof operand | postfix
    pub(super) fn unary(&mut self) -> Result<ExprId> {
        use Keyword::{Alignof, Countof, Sizeof, VecStep, VectorElements};
        use Punct::*;
        self.nested(|parser| {
            let span = parser.span();
            match (parser.punct(), parser.keyword) {
                (Some(LeftParen), _) if parser.starts_type(1) => {
                    let ty = parser.parenthesized(Self::type_name)?;
                    parser.after_type(ty, span)
                }
                (
                    Some(
                        punct @ (Plus | Minus | Tilde | Bang | Amp | Star | PlusPlus | MinusMinus),
                    ),
                    _,
                ) => {
                    parser.next();
                    let operand = parser.unary()?;
                    Ok(match punct {
                        Amp => parser.check.address_of(operand, span),
                        Star => parser.check.dereference(operand, span),
                        PlusPlus | MinusMinus => parser.step(punct, operand, false, span),
                        _ => parser.check.unary(punct, operand, span),
                    })
                }
                (_, Some(keyword @ (Sizeof | Alignof | VecStep | VectorElements | Countof))) => {
                    parser.next();
                    parser.measure(keyword, span)
                }
                (_, Some(Keyword::Extension)) => {
                    parser.next();
                    parser.unary()
                }
                _ => {
                    let primary = parser.primary()?;
                    parser.postfix(primary)
                }
            }
        })
    }

    /// `++` or `--`
    fn step(&mut self, punct: Punct, target: ExprId, yields_old: bool, span: Span) -> ExprId {
        let operator = if punct == Punct::PlusPlus { Operator::Add } else { Operator::Subtract };
        let one = self.check.constant(Type::INT, 1, span);
        self.check.update(operator, [target, one], yields_old, span)
    }

    /// The rest of a cast, compound literal or vector literal.
    pub(super) fn after_type(&mut self, ty: Qualified, span: Span) -> Result<ExprId> {
        if self.at(Punct::LeftBrace) {
            let initializer = self.initializer(ty.ty)?;
            let literal = self.check.compound_literal(ty.qualifiers, initializer, span);
            return self.postfix(literal);
        }
        if let Some(vector) = ty.ty.as_vector()
            && self.at(Punct::LeftParen)
            && !self.starts_type(1)
            && !self.ahead(1).is(Punct::LeftBrace)
        {
            return self.vector_literal(vector, ty, span);
        }
        let operand = self.unary()?;
        Ok(self.cast(operand, ty, span))
    }

    fn cast(&mut self, operand: ExprId, to: Qualified, span: Span) -> ExprId {
        if to.qualifiers.is_gnu_vector && to.ty.as_vector().is_some() {
            self.check.reinterpret(operand, to.ty, span)
        } else {
            self.check.cast(operand, to.ty, span)
        }
    }

    fn vector_literal(&mut self, vector: Number, written: Qualified, span: Span) -> Result<ExprId> {
        let parts = self.arguments()?;
        if let [only] = parts[..]
            && let ty = self.check.ty(only)
            && ty.as_scalar().is_none()
            && ty != Type::Number(vector)
        {
            // This is a cast after all, as in `(float4)(pointer)->x`.
            let operand = self.postfix(only)?;
            return Ok(self.cast(operand, written, span));
        }
        let literal = self.check.vector(vector, &parts, false, span);
        self.postfix(literal)
    }

    /// postfix: primary (`[` expression `]` | `.` name | `->` name | `++` | `--`)*
    pub(super) fn postfix(&mut self, mut operand: ExprId) -> Result<ExprId> {
        loop {
            self.check_size()?;
            let span = self.span();
            operand = match self.punct() {
                Some(Punct::LeftBracket) => {
                    self.next();
                    let index = self.expression()?;
                    self.expect(Punct::RightBracket)?;
                    self.check.subscript(operand, index, span)
                }
                Some(punct @ (Punct::Dot | Punct::Arrow)) => {
                    self.next();
                    let name = self.name()?;
                    if punct == Punct::Arrow {
                        operand = self.check.dereference(operand, span);
                    }
                    self.check.member(operand, name.symbol, name.span)
                }
                Some(punct @ (Punct::PlusPlus | Punct::MinusMinus)) => {
                    self.next();
                    self.step(punct, operand, true, span)
                }
                Some(Punct::LeftParen) => {
                    self.arguments()?;
                    self.check.reject(
                        span,
                        &[self.check.ty(operand)],
                        "only a function's name can be called",
                    )
                }
                _ => return Ok(operand),
            };
        }
    }

    /// arguments: `(` (assignment (`,` assignment)*)? `)`
    fn arguments(&mut self) -> Result<Vec<ExprId>> {
        self.parenthesized(|parser| {
            let mut arguments = Vec::new();
            while if arguments.is_empty() {
                !parser.at(Punct::RightParen)
            } else {
                parser.eat(Punct::Comma)
            } {
                arguments.push(parser.assignment()?);
            }
            Ok(arguments)
        })
    }

    /// primary: constant | string+ | name arguments? | `(` expression `)` | `(` block `)`
    fn primary(&mut self) -> Result<ExprId> {
        let token = self.peek();
        let span = token.span;
        match (token.kind, self.keyword) {
            (TokenKind::Number | TokenKind::Character, _) => {
                self.next();
                Ok(if token.kind == TokenKind::Number {
                    self.check.number(token)
                } else {
                    self.check.character(token)
                })
            }
            (TokenKind::String, _) => self.string().map(|bytes| self.check.string(bytes, span)),
            (TokenKind::Identifier, None) => {
                self.next();
                if self.at(Punct::LeftParen) {
                    return self
                        .arguments()
                        .map(|arguments| self.check.call(token.symbol, arguments, span));
                }
                Ok(self.check.name(token.symbol, span))
            }
            (TokenKind::Punct(Punct::LeftParen), _) => self.parenthesized_primary(),
            (TokenKind::Punct(Punct::Caret), _) => Err(self.refuse_block()),
            _ => self.call_with_type(),
        }
    }

    fn parenthesized_primary(&mut self) -> Result<ExprId> {
        let name = self.ahead(1);
        if name.is(Punct::LeftBrace) {
            return self.parenthesized(Self::statement_expression);
        }
        // `(name)(arguments)` is how a program calls a function past a macro of its name.
        if name.identifier().is_some()
            && self.ahead(2).is(Punct::RightParen)
            && self.ahead(3).is(Punct::LeftParen)
        {
            self.seek(self.position + 3);
            return self
                .arguments()
                .map(|arguments| self.check.call(name.symbol, arguments, name.span));
        }
        self.parenthesized(Self::expression)
    }

    /// The bytes of adjacent string literals.
    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        if self.peek().kind != TokenKind::String {
            return Err(self.expected("a string"));
        }
        let mut bytes = Vec::new();
        while self.peek().kind == TokenKind::String {
            let token = self.next();
            match literal::string(&self.check.session.symbols[token.symbol]) {
                Ok(part) => bytes.extend(part),
                Err(message) => self.check.error(token.span, message),
            }
        }
        Ok(bytes)
    }
}
