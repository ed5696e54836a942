//! Numbers, characters, strings and vector literals.

use manylane_ir::{AddressSpace, Op, eval};

use super::Checker;
use crate::lex::literal::{self, FloatSuffix, NumericLiteral};
use crate::lex::{Symbol, Token};
use crate::source::Span;
use crate::tree::{Data, Definition, ExprId, Storage};
use crate::types::{Element, Number, Qualified, Type, lane_type};

impl Checker {
    pub fn number(&mut self, token: Token) -> ExprId {
        let (element, bits) = match literal::number(&self.session.symbols[token.symbol]) {
            Ok(NumericLiteral::Integer { value, unsigned, long, decimal }) => {
                let element = if !long && !unsigned && i32::try_from(value).is_ok() {
                    Element::Int
                } else if !long && (unsigned || !decimal) && u32::try_from(value).is_ok() {
                    Element::Uint
                } else if !unsigned && i64::try_from(value).is_ok() {
                    Element::Long
                } else {
                    Element::Ulong
                };
                (element, value)
            }
            Ok(NumericLiteral::Float { value, suffix }) => {
                let language = self.language;
                let element = match suffix {
                    FloatSuffix::Half => Element::Half,
                    FloatSuffix::Float => Element::Float,
                    _ if language.single_precision_constants || !language.has_double => {
                        Element::Float
                    }
                    _ => Element::Double,
                };
                self.require_half(Type::scalar(element), token.span);
                (element, eval::float_to_bits(lane_type(element), value))
            }
            Err(message) => return self.reject(token.span, &[], message),
        };
        self.constant(Type::scalar(element), bits, token.span)
    }

    pub fn character(&mut self, token: Token) -> ExprId {
        match literal::character(&self.session.symbols[token.symbol]) {
            Ok(value) => self.constant(Type::INT, value as u64, token.span),
            Err(message) => self.reject(token.span, &[], message),
        }
    }

    /// An array in constant memory that holds `bytes` and a zero.
    pub fn string(&mut self, mut bytes: Vec<u8>, span: Span) -> ExprId {
        bytes.push(0);
        let ty = self.array_of(Type::CHAR, Some(bytes.len() as u64), span);
        let definition = Definition::Initialized(Data { bytes, ..Data::default() });
        let storage = Storage::Static { exported: false, definition };
        let ty = Qualified::in_space(ty, AddressSpace::Constant);
        let variable = self.add_variable(Symbol::EMPTY, span, ty, storage);
        self.variable(variable, span)
    }

    /// `(vector)(parts)`, or `{parts}`, in which missing lanes are zero.
    pub fn vector(&mut self, vector: Number, parts: &[ExprId], braced: bool, span: Span) -> ExprId {
        let ty = Type::Number(vector);
        if let (&[only], false) = (parts, braced) {
            // Unlike a cast, a literal takes `true` for 1.
            let only = if self.ty(only) == Type::BOOL { self.promote(only) } else { only };
            return self.cast(only, ty, span);
        }
        let mut converted = Vec::new();
        let mut lanes = 0;
        for &part in parts {
            let width = self.ty(part).number().map_or(1, |number| number.lanes);
            let part = self.convert(part, Type::vector(vector.element, width));
            if self.ty(part) == Type::Error {
                return part;
            }
            converted.push(part);
            lanes += usize::from(width);
        }
        while braced && lanes < vector.lanes.into() {
            converted.push(self.constant(Type::scalar(vector.element), 0, span));
            lanes += 1;
        }
        match converted[..] {
            _ if lanes != vector.lanes.into() => self.reject(
                span,
                &[],
                format!("'{vector}' has {} lanes, not {lanes}", vector.lanes),
            ),
            [only] => only,
            _ => self.op(Op::Concat, ty, &converted, span),
        }
    }

    /// A `size_t`.
    pub fn size(&mut self, bytes: u64, span: Span) -> ExprId {
        self.constant(self.program.types.size_type(), bytes, span)
    }
}
