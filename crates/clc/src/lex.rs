//! Tokens, and how text becomes them.

mod symbol;
mod token;

pub use symbol::{Symbol, Symbols};
pub use token::{Pragma, PragmaKind, Punct, Token, TokenKind};
