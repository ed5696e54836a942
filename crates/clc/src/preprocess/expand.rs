//! Macro replacement (C99 6.10.3).

use smallvec::SmallVec;

use super::macros::{Macro, MacroKind, TokenRole};
use super::{MAX_NESTING, Preprocessor, Result};
use crate::diagnostics::Diagnostic;
use crate::lex::{Punct, Scanner, Symbol, Token, TokenKind};
use crate::source::{ExpansionId, Span};

/// Tokens that are read before those of the files.
pub struct Frame {
    tokens: Vec<Token>,
    next: usize,
    kind: FrameKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameKind {
    /// The replacement of this macro.
    Replacement(Symbol),
    /// A list that is expanded as if it were the rest of the file.
    Isolated,
}

/// The arguments of one call, as written.
#[derive(Default)]
struct Arguments {
    tokens: Vec<Token>,
    ends: SmallVec<[usize; 8]>,
    /// Whether the variable arguments were left out, comma and all.
    lacks_rest: bool,
}

impl Arguments {
    fn get(&self, index: usize) -> &[Token] {
        &self.tokens[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

impl Preprocessor<'_> {
    pub(super) fn push_frame(&mut self, tokens: Vec<Token>, kind: FrameKind) {
        if let FrameKind::Replacement(name) = kind {
            self.disabled[name] = true;
        }
        self.frames.push(Frame { tokens, next: 0, kind });
    }

    fn pop_frame(&mut self) {
        let Some(frame) = self.frames.pop() else { return };
        if let FrameKind::Replacement(name) = frame.kind {
            self.disabled[name] = false;
        }
        self.recycle(frame.tokens);
    }

    fn new_list(&mut self) -> Vec<Token> {
        self.spare_lists.pop().unwrap_or_default()
    }

    fn recycle(&mut self, mut list: Vec<Token>) {
        if list.capacity() <= 4096 && self.spare_lists.len() < 64 {
            list.clear();
            self.spare_lists.push(list);
        }
    }

    /// Drops the replacements that have been read, and gives the next token if a frame has it.
    #[inline]
    fn peek_frames(&mut self) -> Option<Token> {
        loop {
            let frame = self.frames.last()?;
            match frame.tokens.get(frame.next) {
                Some(&token) => return Some(token),
                None if frame.kind == FrameKind::Isolated => {
                    let span = frame.tokens.last().map_or(Span::NONE, |last| last.span);
                    return Some(Token::new(TokenKind::End, Symbol::EMPTY, span));
                }
                None => self.pop_frame(),
            }
        }
    }

    /// The next token, not expanded.
    #[inline]
    pub(super) fn next_raw(&mut self) -> Result<Token> {
        let mut token = loop {
            if let (Some(token), Some(frame)) = (self.peek_frames(), self.frames.last_mut()) {
                frame.next += 1;
                break token;
            }
            if let Some(token) = self.next_from_files()? {
                break token;
            }
        };
        token.painted |= self.disabled[token.symbol];
        token.spaced |= std::mem::take(&mut self.pending_space);
        Ok(token)
    }

    pub(super) fn sees_parenthesis(&mut self) -> bool {
        match self.peek_frames() {
            Some(token) => token.is(Punct::LeftParen),
            None => self.file().sees_parenthesis(),
        }
    }

    /// The next token that is not the start of a macro's use.
    #[inline]
    pub(super) fn next_expanded(&mut self) -> Result<Token> {
        loop {
            let token = self.next_raw()?;
            if token.kind != TokenKind::Identifier || token.painted || self.verbatim {
                return Ok(token);
            }
            if self.in_condition && token.symbol == self.names.defined {
                return self.defined_operator(token);
            }
            let Some(definition) = self.lookup(token.symbol) else { return Ok(token) };
            let arguments = match definition.kind {
                MacroKind::Computed(computed) => return self.compute(computed, token),
                MacroKind::Object => Some(Arguments::default()),
                MacroKind::Function { .. } if !self.sees_parenthesis() => return Ok(token),
                MacroKind::Function { params, variadic } => {
                    let arguments = self.collect_arguments(token, params, variadic)?;
                    self.check_count(token, definition.span, arguments, params)
                }
            };
            if let Some(arguments) = arguments {
                let replacement = self.substitute(token, &definition, &arguments)?;
                self.recycle(arguments.tokens);
                self.push_frame(replacement, FrameKind::Replacement(token.symbol));
                self.pending_space = token.spaced;
            }
        }
    }

    /// Expands a list by itself.
    pub(super) fn expand_list(&mut self, tokens: Vec<Token>, span: Span) -> Result<Vec<Token>> {
        if self.nesting == MAX_NESTING {
            return self.stop(span, format!("macro calls nest more than {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        self.push_frame(tokens, FrameKind::Isolated);
        let mut expanded = self.new_list();
        loop {
            match self.next_expanded()? {
                Token { kind: TokenKind::End, .. } => break,
                token => expanded.push(token),
            }
        }
        self.pop_frame();
        self.nesting -= 1;
        Ok(expanded)
    }

    /// Reads the parentheses that come next, and gives what was between them.
    pub(super) fn parenthesized(&mut self, name: Token) -> Result<Vec<Token>> {
        Ok(self.collect_arguments(name, 1, true)?.tokens)
    }

    fn collect_arguments(
        &mut self,
        name: Token,
        params: usize,
        variadic: bool,
    ) -> Result<Arguments> {
        let outer = std::mem::replace(&mut self.in_arguments, true);
        let mut arguments = Arguments { tokens: self.new_list(), ..Arguments::default() };
        let mut depth = 0_usize;
        self.next_raw()?;
        loop {
            let token = self.next_raw()?;
            self.charge_tokens(1, name.span)?;
            let in_rest = variadic && arguments.ends.len() + 1 == params;
            match token.kind {
                TokenKind::End => {
                    let message =
                        format!("the arguments of '{}' have no ')'", self.spelling(&name));
                    return self.stop(name.span, message);
                }
                TokenKind::Punct(Punct::Comma) if depth == 0 && !in_rest => {
                    arguments.ends.push(arguments.tokens.len());
                    continue;
                }
                TokenKind::Punct(Punct::RightParen) if depth == 0 => break,
                TokenKind::Punct(Punct::RightParen) => depth -= 1,
                TokenKind::Punct(Punct::LeftParen) => depth += 1,
                _ => {}
            }
            arguments.tokens.push(token);
        }
        self.in_arguments = outer;
        if params > 0 || !arguments.tokens.is_empty() || !arguments.ends.is_empty() {
            arguments.ends.push(arguments.tokens.len());
        }
        arguments.lacks_rest = params == 1 && arguments.tokens.is_empty();
        if variadic && arguments.ends.len() + 1 == params {
            arguments.lacks_rest = true;
            arguments.ends.push(arguments.tokens.len());
        }
        Ok(arguments)
    }

    fn check_count(
        &mut self,
        name: Token,
        defined: Span,
        arguments: Arguments,
        params: usize,
    ) -> Option<Arguments> {
        let given = arguments.ends.len();
        if given == params {
            return Some(arguments);
        }
        let text = self.spelling(&name);
        let plural = if params == 1 { "" } else { "s" };
        let message = format!("the macro '{text}' takes {params} argument{plural}, not {given}");
        let error = Diagnostic::error(name.span, message).with_note(defined, "it is defined here");
        self.session.diagnostics.report(error);
        None
    }

    /// The replacement list, with the arguments put in and `#` and `##` done.
    fn substitute(
        &mut self,
        name: Token,
        definition: &Macro,
        arguments: &Arguments,
    ) -> Result<Vec<Token>> {
        self.charge_tokens(definition.body.len() + 1, name.span)?;
        let expansion = self.session.sources.add_expansion(name.symbol, name.span);
        let variable = match definition.kind {
            MacroKind::Function { params, variadic: true } => Some(params - 1),
            _ => None,
        };
        let mut expanded: SmallVec<[Option<Vec<Token>>; 4]> =
            arguments.ends.iter().map(|_| None).collect();
        let mut result = self.new_list();
        // The `##` that waits for its right operand, and where in the result its left one starts.
        let mut paste = None;
        let mut left = 0;
        let mut items = &definition.body[..];
        while let Some(item) = items.split_off_first() {
            let token = Token { span: item.token.span.within(expansion), ..item.token };
            let start = result.len();
            match item.role {
                TokenRole::Plain => result.push(token),
                TokenRole::Paste => {
                    paste = Some(item.token.span);
                    continue;
                }
                TokenRole::Stringify(index) => {
                    result.push(self.stringify(arguments.get(index as usize), token)?)
                }
                TokenRole::Param(index) => {
                    let index = index as usize;
                    let raw = paste.is_some()
                        || items.first().is_some_and(|next| next.role == TokenRole::Paste);
                    let mut tokens = arguments.get(index);
                    if !raw {
                        tokens = self.expand_argument(tokens, &mut expanded[index], name.span)?;
                    }
                    self.charge_tokens(tokens.len(), name.span)?;
                    result.extend_from_slice(tokens);
                    if let Some(first) = result.get_mut(start) {
                        first.spaced = token.spaced;
                    }
                    // GNU's `, ## __VA_ARGS__` pastes nothing, and drops a comma that is left over.
                    let after_comma =
                        paste.is_some() && start > left && result[start - 1].is(Punct::Comma);
                    if after_comma && variable == Some(index) {
                        paste = None;
                        result.truncate(result.len() - usize::from(arguments.lacks_rest));
                    }
                }
                TokenRole::Optional(length) => {
                    let index = variable.unwrap_or_default();
                    let rest = self.expand_argument(
                        arguments.get(index),
                        &mut expanded[index],
                        name.span,
                    )?;
                    if length > 0 && !rest.is_empty() {
                        continue;
                    }
                    items = &items[length as usize..];
                }
            }
            match paste.take() {
                Some(span) if left < start && start < result.len() => {
                    self.paste(&mut result, start, span, expansion)?;
                }
                Some(_) => {}
                None => left = start,
            }
        }
        expanded.into_iter().flatten().for_each(|list| self.recycle(list));
        Ok(result)
    }

    fn expand_argument<'t>(
        &mut self,
        raw: &'t [Token],
        cache: &'t mut Option<Vec<Token>>,
        span: Span,
    ) -> Result<&'t [Token]> {
        if cache.is_none()
            && raw
                .iter()
                .any(|token| token.identifier().is_some_and(|name| self.lookup(name).is_some()))
        {
            let mut copy = self.new_list();
            copy.extend_from_slice(raw);
            *cache = Some(self.expand_list(copy, span)?);
        }
        Ok(cache.as_deref().unwrap_or(raw))
    }

    /// Joins the token at `right` to the one before it.
    fn paste(
        &mut self,
        tokens: &mut Vec<Token>,
        right: usize,
        operator: Span,
        expansion: ExpansionId,
    ) -> Result<()> {
        let span = operator.within(expansion);
        let text = [self.spelling(&tokens[right - 1]), self.spelling(&tokens[right])].concat();
        self.charge_bytes(text.len(), span)?;
        let mut scanner = Scanner::new(&text, 0);
        let joined = scanner.token(Span::NONE, &mut self.session.symbols);
        if joined.spaced || !scanner.is_finished() {
            self.error(span, format!("pasting makes '{text}', which is not one token"));
            return Ok(());
        }
        tokens[right - 1] = Token { span, spaced: tokens[right - 1].spaced, ..joined };
        tokens.remove(right);
        Ok(())
    }

    /// A string of the text of `tokens`, in the place of `at`.
    pub(super) fn stringify(&mut self, tokens: &[Token], at: Token) -> Result<Token> {
        let mut text = String::from('"');
        for (index, token) in tokens.iter().enumerate() {
            if token.spaced && index > 0 {
                text.push(' ');
            }
            let spelling = self.spelling(token);
            match token.kind {
                TokenKind::Stray if spelling == "\\" => text.push_str(spelling),
                _ => text.extend(escaped(spelling)),
            }
            self.charge_bytes(spelling.len() + 1, at.span)?;
        }
        text.push('"');
        if Scanner::new(&text, 0).next().kind != TokenKind::String {
            self.error(at.span, "'#' makes a string that ends in a backslash");
        }
        Ok(self.made(TokenKind::String, &text, at))
    }

    /// A new token in the place of `at`.
    pub(super) fn made(&mut self, kind: TokenKind, text: &str, at: Token) -> Token {
        Token { kind, symbol: self.session.symbols.intern(text), painted: false, ..at }
    }
}

/// `text` as it is written between the quotes of a string.
pub fn escaped(text: &str) -> impl Iterator<Item = char> {
    text.chars()
        .flat_map(|char| match char {
            '"' | '\\' => [Some('\\'), Some(char)],
            '\n' => [Some('\\'), Some('n')],
            '\r' => [Some('\\'), Some('r')],
            _ => [None, Some(char)],
        })
        .flatten()
}
