//! What the preprocessor hands to the parser.

use strum::IntoStaticStr;

use super::{Symbol, Symbols};
use crate::source::Span;

/// One preprocessing token. Keywords are identifiers here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub kind: TokenKind,
    /// The spelling, with any quotes and suffix. Empty for punctuators and the end.
    pub symbol: Symbol,
    pub span: Span,
    /// Whether white space or a comment came before.
    pub spaced: bool,
    /// Whether this named a macro within that macro's own expansion, and so is never expanded.
    pub(crate) painted: bool,
}

impl Token {
    pub fn new(kind: TokenKind, symbol: Symbol, span: Span) -> Token {
        Token { kind, symbol, span, spaced: false, painted: false }
    }

    pub fn is(&self, punct: Punct) -> bool {
        self.kind == TokenKind::Punct(punct)
    }

    /// The name, if this is an identifier or keyword.
    pub fn identifier(&self) -> Option<Symbol> {
        (self.kind == TokenKind::Identifier).then_some(self.symbol)
    }

    pub fn spelling<'a>(&self, symbols: &'a Symbols) -> &'a str {
        match self.kind {
            TokenKind::Punct(punct) => punct.into(),
            _ => &symbols[self.symbol],
        }
    }
}

/// The class of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Identifier,
    /// A preprocessing number, which may or may not be a valid constant.
    Number,
    Character,
    String,
    Punct(Punct),
    /// A stray character or an unclosed quote. The preprocessor reports and drops those that
    /// would reach the parser.
    Stray,
    /// The last token of every stream.
    End,
}

macro_rules! punctuators {
    ($($name:ident $text:literal)*) => {
        /// A punctuator. A digraph is the punctuator that it stands for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
        pub enum Punct {
            $(#[strum(serialize = $text)] $name,)*
        }
    };
}

punctuators! {
    LeftParen "(" RightParen ")" LeftBracket "[" RightBracket "]" LeftBrace "{" RightBrace "}"
    Dot "." Arrow "->" Ellipsis "..." Comma "," Semicolon ";" Colon ":" Question "?"
    Plus "+" Minus "-" Star "*" Slash "/" Percent "%" PlusPlus "++" MinusMinus "--"
    Amp "&" Pipe "|" Caret "^" Tilde "~" Bang "!" AmpAmp "&&" PipePipe "||" Shl "<<" Shr ">>"
    Less "<" Greater ">" LessEq "<=" GreaterEq ">=" EqEq "==" BangEq "!="
    Eq "=" PlusEq "+=" MinusEq "-=" StarEq "*=" SlashEq "/=" PercentEq "%="
    AmpEq "&=" PipeEq "|=" CaretEq "^=" ShlEq "<<=" ShrEq ">>="
    Hash "#" HashHash "##"
}

impl std::fmt::Display for Punct {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.into())
    }
}

/// A pragma that means something to us. Pragmas may stand anywhere, even within an expression,
/// so they are listed beside the tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Pragma {
    /// The index of the token that follows.
    pub position: usize,
    pub kind: PragmaKind,
}

/// What a [`Pragma`] asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum PragmaKind {
    /// `unroll`, with the macro-expanded tokens of its count and no end token; none for a full
    /// unroll. `nounroll` is a count of 1.
    Unroll(Vec<Token>),
    /// `OPENCL FP_CONTRACT` or `STDC FP_CONTRACT`: whether it is on.
    Contract(bool),
    /// `pack`, with pushes and pops worked out: the greatest alignment of a member from here on.
    Pack(Option<u32>),
}
