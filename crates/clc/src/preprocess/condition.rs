//! The expression of an `#if` (C99 6.10.1).

use super::{MAX_NESTING, Preprocessor, Result};
use crate::diagnostics::Diagnostic;
use crate::lex::literal::{self, NumericLiteral};
use crate::lex::{Punct, Symbol, Symbols, Token, TokenKind};
use crate::source::Span;

impl Preprocessor<'_> {
    pub(super) fn condition(&mut self, line: Vec<Token>, directive: Span) -> Result<bool> {
        let errors = self.session.diagnostics.error_count();
        let end = Token::new(TokenKind::End, Symbol::EMPTY, self.file().here());
        self.in_condition = true;
        let tokens = self.expand_list(line, directive)?;
        self.in_condition = false;
        if self.session.diagnostics.error_count() > errors {
            return Ok(false);
        }
        let mut evaluator =
            Evaluator { tokens: &tokens, end, symbols: &self.session.symbols, depth: 0 };
        let value = evaluator.expression(0, true).and_then(|value| match evaluator.next() {
            Token { kind: TokenKind::End, .. } => Ok(value),
            extra => Err(Diagnostic::error(extra.span, "expected an operator")),
        });
        Ok(value
            .map_err(|error| self.session.diagnostics.report(error))
            .is_ok_and(Integer::is_true))
    }

    /// Reads the operand of `defined`, and gives the answer.
    pub(super) fn defined_operator(&mut self, keyword: Token) -> Result<Token> {
        let operand = match self.sees_parenthesis() {
            true => self.parenthesized(keyword)?,
            false => vec![self.next_raw()?],
        };
        let defined = match operand[..] {
            [only] if let Some(name) = only.identifier() => self.lookup(name).is_some(),
            _ => {
                self.error(keyword.span, "'defined' needs one macro name");
                false
            }
        };
        Ok(self.made(TokenKind::Number, if defined { "1" } else { "0" }, keyword))
    }
}

/// An `intmax_t` or `uintmax_t`.
#[derive(Clone, Copy)]
struct Integer {
    bits: u64,
    unsigned: bool,
}

impl Integer {
    fn signed(value: impl Into<i64>) -> Integer {
        Integer { bits: value.into() as u64, unsigned: false }
    }

    fn is_true(self) -> bool {
        self.bits != 0
    }

    fn widened(self, unsigned: bool) -> i128 {
        if unsigned { self.bits.into() } else { (self.bits as i64).into() }
    }
}

type Evaluated = std::result::Result<Integer, Diagnostic>;

struct Evaluator<'a> {
    tokens: &'a [Token],
    end: Token,
    symbols: &'a Symbols,
    depth: usize,
}

const UNARY: u8 = 13;

impl Evaluator<'_> {
    fn next(&mut self) -> Token {
        self.tokens.split_off_first().copied().unwrap_or(self.end)
    }

    fn expect(&mut self, punct: Punct) -> std::result::Result<(), Diagnostic> {
        match self.next() {
            token if token.is(punct) => Ok(()),
            token => Err(Diagnostic::error(token.span, format!("expected '{punct}'"))),
        }
    }

    /// An expression whose operators bind more tightly than `floor`. One that is not `live` is
    /// never evaluated, so it may divide by zero.
    fn expression(&mut self, floor: u8, live: bool) -> Evaluated {
        if self.depth == MAX_NESTING {
            let message = format!("the expression nests more than {MAX_NESTING} deep");
            return Err(Diagnostic::error(self.next().span, message));
        }
        self.depth += 1;
        let mut left = self.operand(live)?;
        while let Some(&Token { kind: TokenKind::Punct(operator), span, .. }) = self.tokens.first()
            && let Some(level) = precedence(operator).filter(|&level| level > floor)
        {
            self.next();
            left = if operator == Punct::Question {
                let yes = self.expression(0, live && left.is_true())?;
                self.expect(Punct::Colon)?;
                let no = self.expression(level - 1, live && !left.is_true())?;
                let chosen = if left.is_true() { yes } else { no };
                Integer { unsigned: yes.unsigned || no.unsigned, ..chosen }
            } else {
                let skipped =
                    operator == if left.is_true() { Punct::PipePipe } else { Punct::AmpAmp };
                let right = self.expression(level, live && !skipped)?;
                let value = binary(operator, left, right).or((!live).then_some(left));
                value.ok_or_else(|| Diagnostic::error(span, "division by zero"))?
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self, live: bool) -> Evaluated {
        let token = self.next();
        let text = token.spelling(self.symbols);
        let error = |message| Diagnostic::error(token.span, message);
        match token.kind {
            TokenKind::Number => match literal::number(text).map_err(error)? {
                NumericLiteral::Integer { value, unsigned, .. } => {
                    Ok(Integer { bits: value, unsigned: unsigned || i64::try_from(value).is_err() })
                }
                NumericLiteral::Float { .. } => {
                    Err(error("a condition cannot hold a floating constant".into()))
                }
            },
            TokenKind::Character => literal::character(text).map(Integer::signed).map_err(error),
            TokenKind::Identifier
                if self.tokens.first().is_some_and(|next| next.is(Punct::LeftParen)) =>
            {
                Err(error(format!("'{text}' is not a function-like macro")))
            }
            TokenKind::Identifier => Ok(Integer::signed(text == "true")),
            TokenKind::Punct(Punct::LeftParen) => {
                let value = self.expression(0, live)?;
                self.expect(Punct::RightParen).map(|()| value)
            }
            TokenKind::Punct(sign @ (Punct::Plus | Punct::Minus | Punct::Tilde | Punct::Bang)) => {
                let value = self.expression(UNARY, live)?;
                Ok(match sign {
                    Punct::Minus => Integer { bits: value.bits.wrapping_neg(), ..value },
                    Punct::Tilde => Integer { bits: !value.bits, ..value },
                    Punct::Bang => Integer::signed(!value.is_true()),
                    _ => value,
                })
            }
            _ => Err(error("expected a value".into())),
        }
    }
}

fn precedence(operator: Punct) -> Option<u8> {
    use Punct::*;
    Some(match operator {
        Comma => 1,
        Question => 2,
        PipePipe => 3,
        AmpAmp => 4,
        Pipe => 5,
        Caret => 6,
        Amp => 7,
        EqEq | BangEq => 8,
        Less | Greater | LessEq | GreaterEq => 9,
        Shl | Shr => 10,
        Plus | Minus => 11,
        Star | Slash | Percent => 12,
        _ => return None,
    })
}

/// `None` for a division by zero.
fn binary(operator: Punct, left: Integer, right: Integer) -> Option<Integer> {
    use Punct::*;
    let unsigned = left.unsigned || (right.unsigned && !matches!(operator, Shl | Shr));
    let x = left.widened(unsigned);
    let y = right.widened(unsigned);
    let number = |value: i128| Integer { bits: value as u64, unsigned };
    Some(match operator {
        PipePipe => Integer::signed(x != 0 || y != 0),
        AmpAmp => Integer::signed(x != 0 && y != 0),
        EqEq => Integer::signed(x == y),
        BangEq => Integer::signed(x != y),
        Less => Integer::signed(x < y),
        Greater => Integer::signed(x > y),
        LessEq => Integer::signed(x <= y),
        GreaterEq => Integer::signed(x >= y),
        Pipe => number(x | y),
        Caret => number(x ^ y),
        Amp => number(x & y),
        Shl => number(x << right.bits.min(64)),
        Shr => number(x >> right.bits.min(64)),
        Plus => number(x + y),
        Minus => number(x - y),
        Star => number(x.wrapping_mul(y)),
        Slash => number(x.checked_div(y)?),
        Percent => number(x.checked_rem(y)?),
        _ => right,
    })
}
