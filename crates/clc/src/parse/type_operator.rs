//! Operators that take a type: `sizeof`, `vec_step`, `_Generic` and some `__builtin_` names.

use super::keyword::Keyword;
use super::{Parser, Result};
use crate::lex::Punct;
use crate::source::Span;
use crate::tree::{ExprId, ExprKind};
use crate::types::{Array, Qualified, Type};

impl Parser<'_> {
    /// operand: `(` type-name `)` | unary
    ///
    /// A variable or member gives its type the alignment that it was declared with.
    fn type_or_operand(&mut self) -> Result<Qualified> {
        let span = self.span();
        let operand = if self.at(Punct::LeftParen) && self.starts_type(1) {
            let ty = self.parenthesized(Self::type_name)?;
            let is_vector_literal = ty.ty.as_vector().is_some() && self.at(Punct::LeftParen);
            if !self.at(Punct::LeftBrace) && !is_vector_literal {
                return Ok(ty);
            }
            self.after_type(ty, span)?
        } else {
            self.unary()?
        };
        let mut ty = self.type_of(operand);
        let program = &self.check.program;
        ty.qualifiers.align_to(match program[operand].kind {
            ExprKind::Variable(id) => Some(program.variables[id].align),
            ExprKind::Member { align, .. } => Some(align),
            _ => None,
        });
        Ok(ty)
    }

    /// What follows `typeof`: `(` (type-name | expression) `)`
    pub(super) fn typeof_operand(&mut self) -> Result<Qualified> {
        self.parenthesized(|parser| match parser.starts_type(0) {
            true => parser.type_name(),
            false => parser.expression().map(|operand| parser.type_of(operand)),
        })
    }

    pub(super) fn type_of(&self, operand: ExprId) -> Qualified {
        let expr = &self.check.program[operand];
        Qualified { ty: expr.ty, qualifiers: expr.qualifiers.unwrap_or_default() }
    }

    /// What follows `sizeof`, `_Alignof`, `vec_step` and their kin.
    pub(super) fn measure(&mut self, keyword: Keyword, span: Span) -> Result<ExprId> {
        let qualified = self.type_or_operand()?;
        let ty = qualified.ty;
        let types = &self.check.program.types;
        let layout = types
            .layout(if ty == Type::Void { Type::CHAR } else { ty })
            .filter(|_| ty != Type::Error);
        Ok(match (keyword, layout, ty.number()) {
            (Keyword::Sizeof, Some(layout), _) => self.check.size(layout.size, span),
            (Keyword::Alignof, Some(_), _) => {
                self.check.size(types.align_of(qualified).into(), span)
            }
            (Keyword::Countof, ..)
                if let Some(Array { length: Some(length), .. }) = types.array(ty) =>
            {
                self.check.size(length, span)
            }
            (Keyword::VectorElements, _, Some(number)) => {
                self.check.size(number.lanes.into(), span)
            }
            (Keyword::VecStep, _, Some(number)) => {
                self.check.constant(Type::INT, number.lanes.next_power_of_two().into(), span)
            }
            _ => self.check.reject(
                span,
                &[ty],
                format!("'{}' cannot be measured", self.check.spell(ty)),
            ),
        })
    }

    /// A primary expression that looks like a call, with a type among its arguments.
    pub(super) fn call_with_type(&mut self) -> Result<ExprId> {
        let arguments = match self.keyword {
            Some(Keyword::AsType) => Self::as_type,
            Some(Keyword::ConvertVector) => Self::convert_vector,
            Some(Keyword::Offsetof) => Self::offset_of,
            Some(Keyword::BitCast) => Self::bit_cast,
            Some(Keyword::ChooseExpr) => Self::choose_expr,
            Some(Keyword::TypesCompatible) => Self::types_compatible,
            Some(Keyword::Generic) => Self::generic_selection,
            _ => return Err(self.expected("an expression")),
        };
        let span = self.next().span;
        self.parenthesized(|parser| arguments(parser, span))
    }

    /// assignment `,` type-name
    fn value_and_type(&mut self) -> Result<(ExprId, Type)> {
        let value = self.assignment()?;
        self.expect(Punct::Comma)?;
        Ok((value, self.type_name()?.ty))
    }

    fn as_type(&mut self, span: Span) -> Result<ExprId> {
        self.value_and_type().map(|(value, to)| self.check.reinterpret(value, to, span))
    }

    fn convert_vector(&mut self, span: Span) -> Result<ExprId> {
        self.value_and_type().map(|(value, to)| self.check.convert_vector(value, to, span))
    }

    /// type-name `,` assignment
    fn bit_cast(&mut self, span: Span) -> Result<ExprId> {
        let to = self.type_name()?.ty;
        self.expect(Punct::Comma)?;
        self.assignment().map(|value| self.check.reinterpret(value, to, span))
    }

    /// constant `,` assignment `,` assignment
    fn choose_expr(&mut self, _: Span) -> Result<ExprId> {
        let choice = self.integer_constant("the choice")?;
        self.expect(Punct::Comma)?;
        let first = self.assignment()?;
        self.expect(Punct::Comma)?;
        self.assignment().map(|second| if choice == Some(0) { second } else { first })
    }

    /// type-name `,` type-name
    fn types_compatible(&mut self, span: Span) -> Result<ExprId> {
        let first = self.type_name()?.ty;
        self.expect(Punct::Comma)?;
        let second = self.type_name()?.ty;
        let answer = self.check.program.types.are_compatible(first, second);
        Ok(self.check.constant(Type::INT, answer.into(), span))
    }

    /// type-name `,` name (`.` name | `[` expression `]`)*
    fn offset_of(&mut self, span: Span) -> Result<ExprId> {
        let record = self.type_name()?;
        self.expect(Punct::Comma)?;
        let name = self.name()?;
        let pointer = self.check.pointer_to(record, span);
        let null = self.check.constant(pointer, 0, span);
        let object = self.check.dereference(null, span);
        let member = self.check.member(object, name.symbol, name.span);
        let part = self.postfix(member)?;
        let address = self.check.address_of(part, span);
        Ok(self.check.cast(address, self.check.program.types.size_type(), span))
    }

    /// (assignment | type-name) (`,` (type-name | default) `:` assignment)+
    fn generic_selection(&mut self, span: Span) -> Result<ExprId> {
        let Qualified { ty, qualifiers } = if self.starts_type(0) {
            self.type_name()?
        } else {
            let control = self.assignment()?;
            let control = self.check.rvalue(control);
            self.check.ty(control).into()
        };
        let mut chosen = None;
        let mut default = None;
        while self.eat(Punct::Comma) {
            let case =
                if self.eat_keyword(Keyword::Default) { None } else { Some(self.type_name()?) };
            self.expect(Punct::Colon)?;
            let value = Some(self.assignment()?);
            match case {
                Some(case)
                    if case.qualifiers.are_like(qualifiers)
                        && self.check.program.types.are_compatible(case.ty, ty) =>
                {
                    chosen = value
                }
                Some(_) => {}
                None => default = value,
            }
        }
        Ok(chosen.or(default).unwrap_or_else(|| {
            self.check.reject(
                span,
                &[ty],
                format!("no association takes '{}'", self.check.spell(ty)),
            )
        }))
    }
}
