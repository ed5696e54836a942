//! Tokens, and how text becomes them.

mod encoding;
pub mod literal;
mod scanner;
mod symbol;
mod token;

pub(crate) use encoding::decode;
pub(crate) use scanner::Scanner;
pub use symbol::{Symbol, Symbols};
pub use token::{Pragma, PragmaKind, Punct, Token, TokenKind};

use crate::diagnostics::Session;
use crate::source::{Author, Span};

/// The tokens of library text that needs no preprocessing, with an end token.
pub fn tokenize(session: &mut Session, name: &str, text: &str) -> Vec<Token> {
    let file = session.sources.add(name.into(), text.into(), Author::Library, Span::NONE).start();
    let mut scanner = Scanner::new(text, 0);
    let mut tokens = Vec::with_capacity(text.len() / 3);
    loop {
        let token = scanner.token(file, &mut session.symbols);
        if token.kind != TokenKind::End {
            tokens.push(token);
        } else if scanner.is_finished() {
            tokens.push(token);
            return tokens;
        } else {
            scanner.finish_line();
        }
    }
}
