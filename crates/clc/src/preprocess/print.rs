//! A preprocessed program as text.

use std::fmt::{self, Display, Formatter};

use super::Preprocessed;
use super::expand::escaped;
use crate::lex::{Pragma, PragmaKind, Punct, Token, TokenKind};
use crate::source::Position;

/// The longest run of blank lines or columns that is written out.
const MAX_GAP: u32 = 16;

/// Source that needs no header and expands no macro, whatever the options, and that gives the same
/// tokens on the same lines.
impl Display for Preprocessed {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str("#pragma manylane preprocessed")?;
        let mut at = Position { file: "", line: 0, column: 0 };
        let mut pragmas = self.pragmas.iter().peekable();
        let mut previous: Option<&Token> = None;
        for (index, token) in self.tokens.iter().enumerate() {
            while let Some(pragma) = pragmas.next_if(|pragma| pragma.position == index) {
                self.write_pragma(pragma, out)?;
                at.line = 0;
            }
            if token.kind == TokenKind::End {
                break;
            }
            let to = self.session.sources.position(token.span).unwrap_or(at);
            if move_to(&mut at, to, out)? {
                // At the start of a line, this would begin a directive.
                if token.is(Punct::Hash) {
                    out.write_str("_Pragma(\"\")")?;
                }
            } else if !previous.is_some_and(|previous| self.adjoins(previous, token)) {
                out.write_str(" ")?;
                at.column += 1;
            }
            let gap = to.column.saturating_sub(at.column).min(MAX_GAP);
            let text = token.spelling(&self.session.symbols);
            (0..gap).try_for_each(|_| out.write_str(" "))?;
            out.write_str(text)?;
            at.column += gap + text.len() as u32;
            previous = Some(token);
        }
        out.write_str("\n")
    }
}

impl Preprocessed {
    /// Whether two tokens touched in the source, which proves that they need no space between.
    fn adjoins(&self, first: &Token, second: &Token) -> bool {
        self.session.sources.expansion(first.span).is_none()
            && first.span.advanced(first.spelling(&self.session.symbols).len()) == second.span
    }

    fn write_pragma(&self, pragma: &Pragma, out: &mut Formatter) -> fmt::Result {
        out.write_str("\n#pragma ")?;
        match &pragma.kind {
            PragmaKind::Unroll(count) => {
                out.write_str("unroll")?;
                count
                    .iter()
                    .try_for_each(|token| write!(out, " {}", token.spelling(&self.session.symbols)))
            }
            PragmaKind::Contract(on) => {
                write!(out, "OPENCL FP_CONTRACT {}", if *on { "ON" } else { "OFF" })
            }
            PragmaKind::Pack(size) => write!(out, "pack({})", size.unwrap_or(0)),
        }
    }
}

/// Moves to another line if need be, and says whether it did. Line 0 is no line.
fn move_to<'a>(
    at: &mut Position<'a>,
    to: Position<'a>,
    out: &mut Formatter,
) -> Result<bool, fmt::Error> {
    let same_file = std::ptr::eq(at.file, to.file) || at.file == to.file;
    match to.line.checked_sub(at.line).filter(|_| same_file && at.line != 0) {
        Some(0) => return Ok(false),
        Some(gap @ ..=MAX_GAP) => (0..gap).try_for_each(|_| out.write_str("\n"))?,
        _ if same_file => writeln!(out, "\n#line {}", to.line)?,
        _ => writeln!(out, "\n#line {} \"{}\"", to.line, escaped(to.file).collect::<String>())?,
    }
    *at = Position { column: 1, ..to };
    Ok(true)
}
