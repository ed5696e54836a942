//! A recursive-descent parser that checks each construct as it reads it.
//!
//! A syntax error abandons the statement or declaration that it is in, and parsing resumes with
//! the next one.

mod attribute;
mod declaration;
mod declarator;
mod enumeration;
mod expression;
mod initializer;
mod jump;
mod keyword;
mod record;
mod specifier;
mod statement;
mod type_operator;

use self::jump::Flow;
pub use self::keyword::Keyword;
use crate::check::Checker;
use crate::lex::{self, Pragma, PragmaKind, Punct, Symbol, Token, TokenKind};
use crate::source::Span;
use crate::tree::FunctionId;

/// How deep statements, parentheses, unary operators, declarators and initializers may nest.
pub const MAX_NESTING: usize = 1024;

/// The most expressions in a program, with their parts and implicit conversions.
pub const MAX_NODES: usize = 4_000_000;

/// Shows that a syntax error has been reported.
struct Reported;

type Result<T> = std::result::Result<T, Reported>;

/// Reads a program into the checker.
pub fn translation_unit(check: &mut Checker, tokens: &[Token], pragmas: &[Pragma]) {
    let mut parser = Parser::new(check, tokens, pragmas);
    while !parser.at_end() {
        parser.recovering(Parser::external_declaration);
    }
}

/// Reads the definition of a built-in function that the checker has declared.
pub fn library_function(check: &mut Checker, function: FunctionId, source: &str) {
    let tokens = lex::tokenize(&mut check.session, "<built-in>", source);
    check.in_library(|check| {
        Parser::new(check, &tokens, &[]).recovering(|parser| parser.library_definition(function));
    });
}

struct Parser<'a> {
    check: &'a mut Checker,
    /// Ends with [`TokenKind::End`], which is never passed.
    tokens: &'a [Token],
    position: usize,
    /// What the token at `position` is, if it is a keyword.
    keyword: Option<Keyword>,
    /// Those that have not been obeyed yet.
    pragmas: &'a [Pragma],
    /// The limit that `#pragma pack` has put on the alignment of members.
    pack: Option<u32>,
    depth: usize,
    /// How many cases the ranges so far have added.
    ranged_cases: i128,
    /// How many tokens have been read again for the ranges in designators.
    repeated_tokens: usize,
    /// Whether the rest of the source has been skipped, so that errors mean nothing.
    gave_up: bool,
    flow: Flow,
}

impl<'a> Parser<'a> {
    fn new(check: &'a mut Checker, tokens: &'a [Token], pragmas: &'a [Pragma]) -> Parser<'a> {
        let mut parser = Parser {
            check,
            tokens,
            position: 0,
            keyword: None,
            pragmas,
            pack: None,
            depth: 0,
            ranged_cases: 0,
            repeated_tokens: 0,
            gave_up: false,
            flow: Flow::default(),
        };
        parser.seek(0);
        parser
    }

    fn seek(&mut self, position: usize) {
        self.position = position.min(self.tokens.len() - 1);
        self.keyword = self.keyword_ahead(0);
    }

    fn ahead(&self, distance: usize) -> Token {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    fn keyword_ahead(&self, distance: usize) -> Option<Keyword> {
        let name = self.ahead(distance).identifier()?;
        Keyword::named(&self.check.session.symbols[name], self.check.language.version)
    }

    fn peek(&self) -> Token {
        self.tokens[self.position]
    }

    fn span(&self) -> Span {
        self.peek().span
    }

    fn at(&self, punct: Punct) -> bool {
        self.peek().is(punct)
    }

    fn at_end(&self) -> bool {
        self.peek().kind == TokenKind::End
    }

    fn next(&mut self) -> Token {
        let token = self.peek();
        self.seek(self.position + 1);
        token
    }

    fn eat(&mut self, punct: Punct) -> bool {
        self.at(punct).then(|| self.next()).is_some()
    }

    fn eat_keyword(&mut self, keyword: Keyword) -> bool {
        (self.keyword == Some(keyword)).then(|| self.next()).is_some()
    }

    /// The name that comes next, unless it is a keyword.
    fn peek_name(&self) -> Option<Symbol> {
        self.peek().identifier().filter(|_| self.keyword.is_none())
    }

    fn name(&mut self) -> Result<Token> {
        if self.peek_name().is_some() { Ok(self.next()) } else { Err(self.expected("a name")) }
    }

    fn expect(&mut self, punct: Punct) -> Result<()> {
        if self.eat(punct) { Ok(()) } else { Err(self.expected(&format!("'{punct}'"))) }
    }

    /// A missing `;` at the end of a line is reported there, and parsing goes on as if it stood.
    fn semicolon(&mut self) -> Result<()> {
        if self.eat(Punct::Semicolon) {
            return Ok(());
        }
        let last = self.tokens[self.position.saturating_sub(1)].span;
        let line = |span| self.check.session.sources.position(span).map(|position| position.line);
        if line(last) == line(self.span()) {
            return Err(self.expected("';'"));
        }
        self.fail(last, "expected ';' after this");
        Ok(())
    }

    fn expected(&mut self, wanted: &str) -> Reported {
        if self.at_end() {
            let last = self.tokens[self.position.saturating_sub(1)].span;
            let reported =
                self.fail(last, format!("expected {wanted} before the end of the source"));
            self.gave_up = true;
            return reported;
        }
        let found = self.peek().spelling(&self.check.session.symbols).to_owned();
        self.fail(self.span(), format!("expected {wanted}, found '{found}'"))
    }

    fn fail(&mut self, span: Span, message: impl Into<String>) -> Reported {
        if !self.gave_up {
            self.check.error(span, message);
        }
        Reported
    }

    fn give_up(&mut self) {
        self.gave_up = true;
        self.seek(usize::MAX);
    }

    /// Reports an error that ends parsing.
    fn stop(&mut self, message: String) -> Reported {
        let reported = self.fail(self.span(), message);
        self.give_up();
        reported
    }

    fn check_size(&mut self) -> Result<()> {
        if self.check.node_count() > MAX_NODES {
            return Err(self.stop(format!("the program has more than {MAX_NODES} expressions")));
        }
        Ok(())
    }

    /// `( inner )`
    fn parenthesized<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(Punct::LeftParen)?;
        let result = inner(self)?;
        self.expect(Punct::RightParen)?;
        Ok(result)
    }

    /// Every cycle of calls in the parser passes through here.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.stop(format!("this is nested more than {MAX_NESTING} deep")));
        }
        self.check_size()?;
        self.depth += 1;
        let result = crate::with_stack(|| inner(self));
        self.depth -= 1;
        result
    }

    fn scoped<T>(&mut self, inner: impl FnOnce(&mut Self) -> T) -> T {
        self.check.open_scope();
        let result = inner(self);
        self.check.close_scope();
        result
    }

    /// Reads a statement or declaration, and skips the rest of it after a syntax error.
    fn recovering(&mut self, item: impl FnOnce(&mut Self) -> Result<()>) {
        let start = self.position;
        let failed = item(self).is_err();
        if self.gave_up || self.check.session.diagnostics.is_full() {
            self.give_up();
        } else if failed {
            self.skip_item(start);
        }
    }

    fn skip_item(&mut self, start: usize) {
        let error = self.position;
        let mut braces = 0;
        let mut parentheses = 0;
        let mut in_for_header = false;
        self.seek(start);
        while !self.at_end() {
            if self.at(Punct::RightBrace) && braces == 0 && self.position >= error.max(start + 1) {
                return;
            }
            in_for_header |= self.keyword == Some(Keyword::For);
            let TokenKind::Punct(punct) = self.next().kind else { continue };
            match punct {
                Punct::LeftBrace => {
                    braces += 1;
                    in_for_header = false;
                }
                Punct::RightBrace => braces = 0.max(braces - 1),
                Punct::LeftParen => parentheses += 1,
                Punct::RightParen => {
                    parentheses -= 1;
                    in_for_header &= parentheses > 0;
                }
                _ => {}
            }
            let goes_on = self.keyword == Some(Keyword::Else)
                || punct == Punct::RightBrace
                    && [Punct::Semicolon, Punct::Comma, Punct::RightParen]
                        .iter()
                        .any(|&next| self.at(next));
            let ends = punct == Punct::RightBrace || punct == Punct::Semicolon && !in_for_header;
            if ends && !goes_on && braces == 0 && self.position > error {
                return;
            }
        }
    }

    /// Obeys the pragmas that have been passed. Yields the count of an `unroll` that stands here.
    fn obey_pragmas(&mut self) -> Option<&'a [Token]> {
        let mut unroll = None;
        while let Some((pragma, rest)) = self.pragmas.split_first()
            && pragma.position <= self.position
        {
            self.pragmas = rest;
            match pragma.kind {
                PragmaKind::Contract(on) => {
                    self.check.language.contracts = on && self.check.config.has_fma
                }
                PragmaKind::Pack(limit) => self.pack = limit,
                PragmaKind::Unroll(ref count) if pragma.position == self.position => {
                    unroll = Some(&count[..])
                }
                PragmaKind::Unroll(_) => {}
            }
        }
        unroll
    }
}
