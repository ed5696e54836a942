//! Finds the boundaries of tokens (C99 5.1.1.2, phases 1 to 3).
//!
//! Trigraphs and spliced lines are read through where they stand, so that every offset is one into
//! the text as the user sees it.

use std::borrow::Cow;

use super::{Punct, Symbol, Symbols, Token, TokenKind};
use crate::source::Span;

/// A token that has not been interned. The end of a line counts as [`TokenKind::End`].
#[derive(Clone, Copy)]
pub struct Lexeme {
    pub kind: TokenKind,
    pub start: usize,
    pub end: usize,
    pub spaced: bool,
}

/// A cursor in one text.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a str,
    pub at: usize,
    /// The start of a comment that ran to the end of the text.
    pub open_comment: Option<usize>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, at: usize) -> Scanner<'a> {
        Scanner { text, at, open_comment: None }
    }

    /// The next byte, and the offset after it. The end of the text reads as a line's end.
    #[inline(always)]
    fn peek(&self) -> (u8, usize) {
        match self.text.as_bytes().get(self.at) {
            Some(b'\\' | b'?') => self.peek_through_splices(),
            Some(&byte) => (byte, self.at + 1),
            None => (b'\n', self.at),
        }
    }

    fn peek_through_splices(&self) -> (u8, usize) {
        let mut at = self.at;
        loop {
            let (byte, next) = match self.text.as_bytes()[at..] {
                [] => return (b'\n', at),
                [b'?', b'?', third, ..] if let Some(byte) = trigraph(third) => (byte, at + 3),
                [byte, ..] => (byte, at + 1),
            };
            if byte != b'\\' {
                return (byte, next);
            }
            // Blanks after the backslash are invisible in an editor, so they are forgiven.
            match self.text[next..].trim_start_matches([' ', '\t']).strip_prefix('\n') {
                Some(rest) => at = self.text.len() - rest.len(),
                None => return (byte, next),
            }
        }
    }

    #[inline(always)]
    fn eat_if(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let (byte, next) = self.peek();
        let found = wanted(byte);
        if found {
            self.at = next;
        }
        found
    }

    #[inline(always)]
    fn eat(&mut self, wanted: u8) -> bool {
        self.eat_if(|byte| byte == wanted)
    }

    /// Eats both bytes or neither.
    fn eat_pair(&mut self, first: u8, second: u8) -> bool {
        let mut ahead = *self;
        let found = ahead.eat(first) && ahead.eat(second);
        if found {
            *self = ahead;
        }
        found
    }

    /// Eats a character beyond ASCII, written as itself or by its universal name, if it is wanted.
    fn eat_wide(&mut self, wanted: impl Fn(char) -> bool) -> bool {
        let (byte, next) = self.peek();
        let found = match byte {
            b'\\' => universal_name(&self.text[next..]).map(|(char, length)| (char, next + length)),
            0x80.. => self.text[next - 1..].chars().next().map(|c| (c, next - 1 + c.len_utf8())),
            _ => None,
        };
        found.filter(|&(char, _)| wanted(char)).inspect(|&(_, end)| self.at = end).is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.at == self.text.len()
    }

    /// Steps over the end of a line, where [`Scanner::next`] has stopped.
    pub fn finish_line(&mut self) {
        self.eat(b'\n');
    }

    /// Skips blanks and comments within the line, and says whether there were any.
    fn skip_blanks(&mut self) -> bool {
        let start = self.at;
        loop {
            let (byte, next) = self.peek();
            match byte {
                // Hosts often count a string's NUL in its length, and DOS ended files with ^Z.
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c | 0 | 0x1a => self.at = next,
                b'/' if self.eat_pair(b'/', b'/') => while self.eat_if(|byte| byte != b'\n') {},
                b'/' if self.eat_pair(b'/', b'*') => self.skip_comment(next - 1),
                0x80.. if self.eat_wide(|char| char.is_whitespace() || char == '\u{feff}') => {}
                _ => return self.at != start,
            }
        }
    }

    fn skip_comment(&mut self, start: usize) {
        while let Some(star) = self.text[self.at..].find('*') {
            self.at += star + 1;
            if self.eat(b'/') {
                return;
            }
        }
        self.at = self.text.len();
        self.open_comment = Some(start);
    }

    /// The next token of this line, where the text starts at `file`.
    #[inline]
    pub fn token(&mut self, file: Span, symbols: &mut Symbols) -> Token {
        let lexeme = self.next();
        let symbol = match lexeme.kind {
            TokenKind::Punct(_) | TokenKind::End => Symbol::EMPTY,
            _ => symbols.intern(&self.spelling(lexeme)),
        };
        Token {
            spaced: lexeme.spaced,
            ..Token::new(lexeme.kind, symbol, file.advanced(lexeme.start))
        }
    }

    /// The next lexeme of this line.
    pub fn next(&mut self) -> Lexeme {
        let spaced = self.skip_blanks();
        let (byte, next) = self.peek();
        if self.text.as_bytes().get(self.at) == Some(&b'\\') && byte != b'\\' && byte != b'\n' {
            // The token starts after the splice.
            let splices = &self.text.as_bytes()[self.at..next];
            self.at += splices.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        }
        let start = self.at;
        let kind = match byte {
            b'\n' => TokenKind::End,
            b'\\' | 0x80.. if self.eat_wide(char::is_alphabetic) => self.identifier(),
            0x80.. if self.eat_wide(|_| true) => TokenKind::Stray,
            _ => {
                self.at = next;
                self.after_first(byte)
            }
        };
        Lexeme { kind, start, end: self.at, spaced }
    }

    #[inline(always)]
    fn after_first(&mut self, byte: u8) -> TokenKind {
        use Punct::*;
        TokenKind::Punct(match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' => return self.identifier(),
            b'0'..=b'9' => return self.number(),
            b'.' if self.peek().0.is_ascii_digit() => return self.number(),
            b'\'' => return self.quoted(byte, TokenKind::Character),
            b'"' => return self.quoted(byte, TokenKind::String),
            b'(' => LeftParen,
            b')' => RightParen,
            b'[' => LeftBracket,
            b']' => RightBracket,
            b'{' => LeftBrace,
            b'}' => RightBrace,
            b',' => Comma,
            b';' => Semicolon,
            b'?' => Question,
            b'~' => Tilde,
            b'.' if self.eat_pair(b'.', b'.') => Ellipsis,
            b'.' => Dot,
            b':' if self.eat(b'>') => RightBracket,
            b':' => Colon,
            b'#' if self.eat(b'#') => HashHash,
            b'#' => Hash,
            b'+' if self.eat(b'+') => PlusPlus,
            b'+' => self.or_assigning(Plus, PlusEq),
            b'-' if self.eat(b'-') => MinusMinus,
            b'-' if self.eat(b'>') => Arrow,
            b'-' => self.or_assigning(Minus, MinusEq),
            b'*' => self.or_assigning(Star, StarEq),
            b'/' => self.or_assigning(Slash, SlashEq),
            b'%' if self.eat(b'>') => RightBrace,
            b'%' if self.eat(b':') => [Hash, HashHash][usize::from(self.eat_pair(b'%', b':'))],
            b'%' => self.or_assigning(Percent, PercentEq),
            b'&' if self.eat(b'&') => AmpAmp,
            b'&' => self.or_assigning(Amp, AmpEq),
            b'|' if self.eat(b'|') => PipePipe,
            b'|' => self.or_assigning(Pipe, PipeEq),
            b'^' => self.or_assigning(Caret, CaretEq),
            b'!' => self.or_assigning(Bang, BangEq),
            b'=' => self.or_assigning(Eq, EqEq),
            b'<' if self.eat(b'<') => self.or_assigning(Shl, ShlEq),
            b'<' if self.eat(b':') => LeftBracket,
            b'<' if self.eat(b'%') => LeftBrace,
            b'<' => self.or_assigning(Less, LessEq),
            b'>' if self.eat(b'>') => self.or_assigning(Shr, ShrEq),
            b'>' => self.or_assigning(Greater, GreaterEq),
            _ => return TokenKind::Stray,
        })
    }

    fn or_assigning(&mut self, plain: Punct, with_equals: Punct) -> Punct {
        if self.eat(b'=') { with_equals } else { plain }
    }

    fn identifier(&mut self) -> TokenKind {
        while self.eat_if(continues_name) || self.eat_wide(char::is_alphanumeric) {}
        TokenKind::Identifier
    }

    fn number(&mut self) -> TokenKind {
        loop {
            if self.eat_if(|byte| matches!(byte, b'e' | b'E' | b'p' | b'P')) {
                self.eat_if(|byte| matches!(byte, b'+' | b'-'));
            } else if !self.eat_if(|byte| continues_name(byte) || byte == b'.') {
                return TokenKind::Number;
            }
        }
    }

    fn quoted(&mut self, quote: u8, kind: TokenKind) -> TokenKind {
        while !self.eat(quote) {
            self.eat(b'\\');
            if !self.eat_if(|byte| byte != b'\n') {
                return TokenKind::Stray;
            }
        }
        kind
    }

    /// A name in quotes or angle brackets, which has no escapes or comments, if one comes next.
    pub fn header_name(&mut self) -> Option<Lexeme> {
        let mut ahead = *self;
        let spaced = ahead.skip_blanks();
        let start = ahead.at;
        let close = if ahead.eat(b'<') { b'>' } else { ahead.eat(b'"').then_some(b'"')? };
        while ahead.eat_if(|byte| byte != close && byte != b'\n') {}
        ahead.eat(close).then(|| {
            *self = ahead;
            Lexeme { kind: TokenKind::String, start, end: ahead.at, spaced }
        })
    }

    /// The text of a token, without splices and trigraphs.
    #[inline]
    pub fn spelling(&self, lexeme: Lexeme) -> Cow<'a, str> {
        let raw = &self.text[lexeme.start..lexeme.end];
        if !raw.bytes().any(|byte| matches!(byte, b'\\' | b'?')) {
            return raw.into();
        }
        let mut reader = Scanner::new(self.text, lexeme.start);
        let mut bytes = Vec::new();
        while reader.at < lexeme.end {
            let byte;
            (byte, reader.at) = reader.peek();
            match universal_name(self.text.get(reader.at..).unwrap_or_default()) {
                Some((char, length)) if byte == b'\\' && lexeme.kind == TokenKind::Identifier => {
                    bytes.extend(char.to_string().bytes());
                    reader.at += length;
                }
                _ => bytes.push(byte),
            }
        }
        String::from_utf8_lossy(&bytes).into_owned().into()
    }
}

fn continues_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn trigraph(third: u8) -> Option<u8> {
    b"=(/)'<!>-".iter().position(|&known| known == third).map(|index| b"#[\\]^{|}~"[index])
}

/// The character that `text`, which follows a backslash, starts by naming, and the name's length.
pub(super) fn universal_name(text: &str) -> Option<(char, usize)> {
    let length = match text.as_bytes().first()? {
        b'u' => 5,
        b'U' => 9,
        _ => return None,
    };
    let digits = text.get(1..length).filter(|digits| !digits.starts_with('+'))?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, length))
}
