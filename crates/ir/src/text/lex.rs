//! Splits the text form into tokens, and offers a cursor over them.

use std::fmt;
use std::str::FromStr;

/// Why a text is not IR.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
}

impl fmt::Debug for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}")
    }
}

pub(super) type Result<T> = std::result::Result<T, ParseError>;

pub(super) const LINE_END: &str = "\n";

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-' | '$')
}

/// A word, a string with its quotes, `->`, a line's end or a single mark; empty past the end.
#[derive(Clone)]
pub(super) struct Tokens<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Tokens<'a> {
        Tokens { rest: text, line: 1 }
    }

    pub fn next(&mut self) -> &'a str {
        let mut rest = self.rest.trim_start_matches([' ', '\t', '\r']);
        if rest.starts_with("//") {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        }
        let length = match rest.chars().next() {
            None => 0,
            Some('-') if rest.starts_with("->") => 2,
            Some('"') => {
                let mut escaped = true;
                let closes = |c: char| {
                    let literal = escaped;
                    escaped = !literal && c == '\\';
                    !literal && c == '"'
                };
                rest.find(closes).map_or(1, |end| end + 1)
            }
            Some(c) if is_word_char(c) => rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()),
            Some(c) => c.len_utf8(),
        };
        let (token, rest) = rest.split_at(length);
        self.rest = rest;
        self.line += usize::from(token == LINE_END);
        token
    }

    pub fn peek(&self) -> &'a str {
        self.clone().next()
    }

    pub fn peek_second(&self) -> &'a str {
        let mut ahead = self.clone();
        ahead.next();
        ahead.next()
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && !self.next().is_empty()
    }

    pub fn skip_blank_lines(&mut self) {
        while self.eat(LINE_END) {}
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        ParseError { line: self.line, message: message.into() }
    }

    pub fn unexpected(&self, wanted: &str) -> ParseError {
        self.error(format!("expected {wanted}, found {:?}", self.peek()))
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("{token:?}"))) }
    }

    /// Takes the next token if `read` understands it.
    pub fn take<T>(&mut self, wanted: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let item = read(self.peek()).ok_or_else(|| self.unexpected(wanted))?;
        self.next();
        Ok(item)
    }

    pub fn parse<T: FromStr>(&mut self, wanted: &str) -> Result<T> {
        self.take(wanted, |token| token.parse().ok())
    }

    /// The number that follows a keyword.
    pub fn field<T: FromStr>(&mut self, keyword: &str) -> Result<T> {
        self.expect(keyword)?;
        self.parse("a number")
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.take("a name", |token| {
            token.chars().all(is_word_char).then_some(token).filter(|t| !t.is_empty())
        })
    }

    pub fn string(&mut self) -> Result<String> {
        let inner = self.take("a string", |token| token.strip_prefix('"')?.strip_suffix('"'))?;
        let mut chars = inner.chars();
        let unescaped = std::iter::from_fn(|| match chars.next()? {
            '\\' => chars.next().map(|c| if c == 'n' { '\n' } else { c }),
            c => Some(c),
        });
        Ok(unescaped.collect())
    }

    /// The name after an `@`.
    pub fn symbol(&mut self) -> Result<String> {
        self.expect("@")?;
        if self.peek().starts_with('"') { self.string() } else { self.word().map(String::from) }
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            self.skip_blank_lines();
            items.push(item(self)?);
            self.skip_blank_lines();
        }
        Ok(items)
    }
}
