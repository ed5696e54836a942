//! Reads tokens and lines from the stack of open files.

use std::sync::Arc;

use super::directive::Conditional;
use super::{Preprocessor, Result};
use crate::lex::{Punct, Scanner, Symbol, Symbols, Token, TokenKind};
use crate::source::{Author, Span};

/// What the bookkeeping of one more text costs, in bytes.
const FILE_OVERHEAD: usize = 128;

/// A file that is being read.
pub struct OpenFile {
    pub name: Arc<str>,
    pub text: Arc<str>,
    /// The `#if`s that are open in this file.
    pub conditionals: Vec<Conditional>,
    start: Span,
    at: usize,
    at_line_start: bool,
    open_comment: Option<usize>,
}

impl OpenFile {
    /// Reads on with a scanner.
    #[inline]
    pub fn scan<T>(&mut self, read: impl FnOnce(&mut Scanner) -> T) -> T {
        let mut scanner = Scanner::new(&self.text, self.at);
        let result = read(&mut scanner);
        self.at = scanner.at;
        self.open_comment = self.open_comment.or(scanner.open_comment);
        result
    }

    /// The next token of this line, or an end token.
    #[inline]
    pub fn token(&mut self, symbols: &mut Symbols) -> Token {
        let start = self.start;
        self.scan(|scanner| scanner.token(start, symbols))
    }

    /// A header name as a string token, brackets or quotes included, if one comes next.
    pub fn header_name(&mut self, symbols: &mut Symbols) -> Option<Token> {
        let start = self.start;
        self.scan(|scanner| {
            let name = scanner.header_name()?;
            let symbol = symbols.intern(&scanner.spelling(name));
            Some(Token::new(name.kind, symbol, start.advanced(name.start)))
        })
    }

    /// Where reading has got to.
    pub fn here(&self) -> Span {
        self.start.advanced(self.at)
    }

    /// Whether `(` is the next token, on this line or a later one.
    pub fn sees_parenthesis(&self) -> bool {
        let mut scanner = Scanner::new(&self.text, self.at);
        loop {
            match scanner.next().kind {
                TokenKind::End if !scanner.is_finished() => scanner.finish_line(),
                kind => return kind == TokenKind::Punct(Punct::LeftParen),
            }
        }
    }

    /// Skips to just after the `#` of the next directive, if there is one.
    pub fn skip_to_directive(&mut self) -> bool {
        self.scan(|scanner| {
            while !scanner.is_finished() {
                while scanner.next().kind != TokenKind::End {}
                scanner.finish_line();
                if scanner.next().kind == TokenKind::Punct(Punct::Hash) {
                    return true;
                }
            }
            false
        })
    }
}

impl Preprocessor<'_> {
    pub(super) fn file(&mut self) -> &mut OpenFile {
        self.file_and_symbols().0
    }

    pub(super) fn file_and_symbols(&mut self) -> (&mut OpenFile, &mut Symbols) {
        (self.files.last_mut().expect("the main file stays open"), &mut self.session.symbols)
    }

    /// Goes on in another file, until it ends.
    pub(super) fn open(&mut self, name: Arc<str>, text: Arc<str>, at: Span) -> Result<()> {
        self.charge_bytes(text.len() + FILE_OVERHEAD, at)?;
        let start = self.session.sources.add(name.clone(), text.clone(), Author::User, at).start();
        let file = OpenFile {
            name,
            text,
            conditionals: Vec::new(),
            start,
            at: 0,
            at_line_start: true,
            open_comment: None,
        };
        self.files.push(file);
        Ok(())
    }

    /// The tokens of one line of text that is in no file.
    pub(super) fn scan_text(
        &mut self,
        name: &str,
        text: Arc<str>,
        author: Author,
        at: Span,
    ) -> Result<Vec<Token>> {
        self.charge_bytes(text.len() + FILE_OVERHEAD, at)?;
        let start = self.session.sources.add(name.into(), text.clone(), author, at).start();
        let mut scanner = Scanner::new(&text, 0);
        let line = self.collect_line(|this| scanner.token(start, &mut this.session.symbols))?;
        if let Some(comment) = scanner.open_comment {
            self.error(start.advanced(comment), "this comment is never closed");
        }
        Ok(line)
    }

    /// The remaining tokens of a directive's line.
    pub(super) fn rest_of_line(&mut self) -> Result<Vec<Token>> {
        self.collect_line(Self::next_in_line)
    }

    fn collect_line(&mut self, mut next: impl FnMut(&mut Self) -> Token) -> Result<Vec<Token>> {
        let mut line = Vec::new();
        loop {
            let token = next(self);
            if token.kind == TokenKind::End {
                return Ok(line);
            }
            self.charge_tokens(1, token.span)?;
            line.push(token);
        }
    }

    #[inline]
    pub(super) fn next_in_line(&mut self) -> Token {
        let (file, symbols) = self.file_and_symbols();
        file.token(symbols)
    }

    /// The next token of the files, after any directives. `None` if one of those pushed a frame.
    #[inline]
    pub(super) fn next_from_files(&mut self) -> Result<Option<Token>> {
        while self.frames.is_empty() {
            let token = self.next_in_line();
            let file = self.file();
            let first = std::mem::take(&mut file.at_line_start);
            match token.kind {
                TokenKind::Punct(Punct::Hash) if first => self.directive()?,
                TokenKind::End if file.at < file.text.len() => {
                    file.scan(|scanner| scanner.finish_line());
                    file.at_line_start = true;
                }
                TokenKind::End => {
                    self.check_closed()?;
                    if self.files.len() == 1 {
                        return Ok(Some(self.end_of_input()));
                    }
                    self.files.pop();
                }
                _ => return Ok(Some(Token { spaced: token.spaced || first, ..token })),
            }
        }
        Ok(None)
    }

    /// An end token just after the last visible character, where a caret is of most use.
    fn end_of_input(&mut self) -> Token {
        let file = self.file();
        Token::new(TokenKind::End, Symbol::EMPTY, file.start.advanced(file.text.trim_end().len()))
    }

    fn check_closed(&mut self) -> Result<()> {
        let file = self.file();
        let comment = file.open_comment.map(|at| file.start.advanced(at));
        match (comment, file.conditionals.last().map(|conditional| conditional.span)) {
            (Some(span), _) => self.stop(span, "this comment is never closed"),
            (None, Some(span)) => self.stop(span, "this conditional has no #endif"),
            (None, None) => Ok(()),
        }
    }
}
