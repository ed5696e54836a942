//! The C99 preprocessor (6.10), with the GNU extensions that real kernels use.
//!
//! Tokens come from a stack of *frames*, each the replacement of one macro, and when that is empty
//! from a stack of files. A macro is disabled while its frame is on the stack, and its name, if read
//! then, is painted so that it never expands. Directives are obeyed as the files are read.
//!
//! Every token that is copied and every byte that is read or made is charged to a budget, so no
//! input takes long or much memory.

mod condition;
mod directive;
mod expand;
mod include;
mod input;
mod macros;
mod pragma;
mod predefined;
mod print;
mod query;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

pub use self::include::{Includes, NoIncludes};
use crate::Dialect;
use crate::diagnostics::Session;
use crate::lex::{Pragma, Symbol, Token, TokenKind};
use crate::options::{MacroOption, Options};
use crate::source::{Author, Span};

/// The most bytes of text: each file as often as it is included, what `#` and `##` make, and the
/// result, together.
pub const MAX_TEXT_BYTES: usize = 128 << 20;
/// The most tokens in a preprocessed program, and the most spellings on the way to it.
pub const MAX_TOKENS: usize = 1 << 22;
/// The most tokens in all directives, macro arguments and replacements together.
pub const MAX_EXPANSION_TOKENS: usize = 1 << 24;
/// How deep includes, macro calls within arguments, and `#if` expressions may each nest.
pub const MAX_NESTING: usize = 256;
/// The most `#include` directives that are obeyed.
pub const MAX_INCLUDES: usize = 50_000;

/// A program, ready to be parsed.
pub struct Preprocessed {
    pub session: Session,
    /// Ends with [`TokenKind::End`]. After an error that stops preprocessing, that is all.
    pub tokens: Vec<Token>,
    /// In order of position.
    pub pragmas: Vec<Pragma>,
}

/// Preprocesses a program. What went wrong is in the session's diagnostics.
pub fn preprocess(
    source: &[u8],
    options: &Options,
    dialect: &Dialect,
    includes: &dyn Includes,
) -> Preprocessed {
    let mut preprocessor = Preprocessor::new(options, dialect, includes);
    if preprocessor.run(source).is_err() {
        preprocessor.output = vec![Token::new(TokenKind::End, Symbol::EMPTY, Span::NONE)];
        preprocessor.pragmas.clear();
    }
    let Preprocessor { session, output, pragmas, .. } = preprocessor;
    Preprocessed { session, tokens: output, pragmas }
}

/// An error has been reported after which there is no use in going on.
struct Stop;

type Result<T> = std::result::Result<T, Stop>;

/// Identifiers that the preprocessor looks for.
struct SpecialNames {
    defined: Symbol,
    pragma: Symbol,
    va_args: Symbol,
    va_opt: Symbol,
}

struct Preprocessor<'a> {
    options: &'a Options,
    dialect: &'a Dialect,
    session: Session,
    names: SpecialNames,
    output: Vec<Token>,
    pragmas: Vec<Pragma>,

    files: Vec<input::OpenFile>,
    headers: include::Headers<'a>,
    frames: Vec<expand::Frame>,
    bindings: SecondaryMap<Symbol, macros::MacroBinding>,
    /// The macros whose replacements are being read.
    disabled: SecondaryMap<Symbol, bool>,
    /// Emptied lists, kept for their memory.
    spare_lists: Vec<Vec<Token>>,
    /// Whether a macro that was replaced had space before it, which the next token inherits.
    pending_space: bool,
    in_arguments: bool,
    in_condition: bool,
    /// Whether the source says that it has been preprocessed already.
    verbatim: bool,
    pragma_stacks: pragma::Stacks,
    counter: u32,

    nesting: usize,
    tokens_left: usize,
    bytes_left: usize,
}

impl<'a> Preprocessor<'a> {
    fn new(options: &'a Options, dialect: &'a Dialect, includes: &'a dyn Includes) -> Self {
        let mut session = Session::default();
        session.diagnostics.warnings = options.warnings;
        let [defined, pragma, va_args, va_opt] =
            ["defined", "_Pragma", "__VA_ARGS__", "__VA_OPT__"]
                .map(|name| session.symbols.intern(name));
        Preprocessor {
            options,
            dialect,
            session,
            names: SpecialNames { defined, pragma, va_args, va_opt },
            output: Vec::new(),
            pragmas: Vec::new(),
            files: Vec::new(),
            headers: include::Headers::new(includes),
            frames: Vec::new(),
            bindings: SecondaryMap::new(),
            disabled: SecondaryMap::new(),
            spare_lists: Vec::new(),
            pending_space: false,
            in_arguments: false,
            in_condition: false,
            verbatim: false,
            pragma_stacks: pragma::Stacks::default(),
            counter: 0,
            nesting: 0,
            tokens_left: MAX_EXPANSION_TOKENS,
            bytes_left: MAX_TEXT_BYTES,
        }
    }

    fn run(&mut self, source: &[u8]) -> Result<()> {
        for definition in &self.options.definitions {
            self.apply(definition)?;
        }
        let name = self.options.source_name.as_deref().unwrap_or(crate::UNNAMED_SOURCE);
        let text = self.decode(name, source, Span::NONE)?;
        self.output.reserve(text.len().min(MAX_TOKENS) / 4);
        self.open(name.into(), text, Span::NONE)?;
        loop {
            let token = self.next_expanded()?;
            match token.kind {
                TokenKind::End => {
                    self.output.push(token);
                    return Ok(());
                }
                TokenKind::Stray => self.report_stray(token)?,
                TokenKind::Identifier if token.symbol == self.names.pragma => {
                    self.pragma_operator(token)?;
                }
                _ if self.output.len() == MAX_TOKENS => {
                    let message = format!("the program has more than {MAX_TOKENS} tokens");
                    return self.stop(token.span, message);
                }
                _ => {
                    self.charge_bytes(self.session.symbols[token.symbol].len(), token.span)?;
                    self.output.push(token);
                }
            }
        }
    }

    /// Obeys `-D` or `-U`. The text is one line of tokens, so it cannot hold a directive.
    fn apply(&mut self, definition: &MacroOption) -> Result<()> {
        let text = match definition {
            MacroOption::Define { name, body } => format!("{name} {body}"),
            MacroOption::Undefine(name) => name.clone(),
        };
        let text = text.replace('\n', " ").into();
        let line = self.scan_text("<options>", text, Author::User, Span::NONE)?;
        match definition {
            MacroOption::Define { .. } => self.define(&line, Span::NONE),
            MacroOption::Undefine(_) => self.undefine(&line, Span::NONE),
        }
        Ok(())
    }

    fn report_stray(&mut self, token: Token) -> Result<()> {
        let message = match self.spelling(&token).chars().next().unwrap_or_default() {
            quote @ ('\'' | '"') => format!("missing terminating {quote} character"),
            other => {
                format!("stray '{}' (U+{:04X}) in the program", other.escape_debug(), other as u32)
            }
        };
        self.error(token.span, message);
        if self.session.diagnostics.is_full() { Err(Stop) } else { Ok(()) }
    }

    fn decode(&mut self, name: &str, bytes: &[u8], at: Span) -> Result<Arc<str>> {
        if bytes.len() > self.bytes_left {
            self.charge_bytes(bytes.len(), at)?;
        }
        crate::lex::decode(bytes)
            .map(Arc::from)
            .or_else(|why| self.stop(at, format!("'{name}' {why}")))
    }

    fn spelling(&self, token: &Token) -> &str {
        token.spelling(&self.session.symbols)
    }

    /// The text of some tokens, with one space wherever they had any.
    fn text_of(&mut self, tokens: &[Token]) -> Result<String> {
        let mut text = String::new();
        for token in tokens {
            self.charge_bytes(self.spelling(token).len() + 1, token.span)?;
            if token.spaced && !text.is_empty() {
                text.push(' ');
            }
            text.push_str(self.spelling(token));
        }
        Ok(text)
    }

    fn error(&mut self, span: Span, message: impl Into<String>) {
        self.session.diagnostics.error(span, message);
    }

    fn stop<T>(&mut self, span: Span, message: impl Into<String>) -> Result<T> {
        self.error(span, message);
        Err(Stop)
    }

    fn charge_tokens(&mut self, count: usize, span: Span) -> Result<()> {
        let Some(left) = self.tokens_left.checked_sub(count) else {
            let message = format!("macros expand to more than {MAX_EXPANSION_TOKENS} tokens");
            return self.stop(span, message);
        };
        self.tokens_left = left;
        if self.session.symbols.count() > MAX_TOKENS {
            return self.stop(span, format!("the program has more than {MAX_TOKENS} spellings"));
        }
        Ok(())
    }

    fn charge_bytes(&mut self, count: usize, span: Span) -> Result<()> {
        let Some(left) = self.bytes_left.checked_sub(count) else {
            let mebibytes = MAX_TEXT_BYTES >> 20;
            return self.stop(span, format!("the program has more than {mebibytes} MiB of text"));
        };
        self.bytes_left = left;
        Ok(())
    }
}
