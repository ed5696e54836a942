//! Obeys directives, and skips the groups that conditionals leave out.

use super::{Preprocessor, Result, Stop};
use crate::lex::{Token, TokenKind, literal};
use crate::source::Span;

/// An `#if` whose `#endif` is still to come.
pub struct Conditional {
    pub span: Span,
    /// Whether one of its groups has been chosen.
    taken: bool,
    seen_else: bool,
}

impl Preprocessor<'_> {
    /// Obeys the directive whose `#` has just been read.
    pub(super) fn directive(&mut self) -> Result<()> {
        let name = self.next_in_line();
        match &*self.session.symbols.shared(name.symbol) {
            _ if name.kind == TokenKind::End => {}
            // A line marker, as other preprocessors write them.
            _ if name.kind == TokenKind::Number => {
                let line = [vec![name], self.rest_of_line()?].concat();
                self.renumber(line, name.span)?;
            }
            "include" => self.include(false, name.span)?,
            "include_next" => self.include(true, name.span)?,
            "if" | "ifdef" | "ifndef" => {
                let conditional = Conditional { span: name.span, taken: false, seen_else: false };
                self.file().conditionals.push(conditional);
                self.choose_group(name)?;
            }
            "elif" | "elifdef" | "elifndef" | "else" | "endif" => self.choose_group(name)?,
            other => self.plain_directive(other, name)?,
        }
        if self.session.diagnostics.is_full() { Err(Stop) } else { Ok(()) }
    }

    fn plain_directive(&mut self, text: &str, name: Token) -> Result<()> {
        let line = self.rest_of_line()?;
        match text {
            "define" => self.define(&line, name.span),
            "undef" => self.undefine(&line, name.span),
            "line" => self.renumber(line, name.span)?,
            "pragma" => self.pragma_directive(&line, name.span)?,
            "error" | "warning" => {
                let message = format!("#{text} {}", self.text_of(&line)?);
                match text {
                    "error" => self.error(name.span, message),
                    _ => self.session.diagnostics.warning(name.span, message),
                }
            }
            "ident" => {}
            _ => self.error(name.span, format!("unknown directive '#{}'", self.spelling(&name))),
        }
        Ok(())
    }

    /// From a directive of the innermost conditional, moves on to a group that is chosen or to
    /// the end of the conditional.
    fn choose_group(&mut self, mut name: Token) -> Result<()> {
        loop {
            let text = self.session.symbols.shared(name.symbol);
            let line = self.rest_of_line()?;
            let Some(mut conditional) = self.file().conditionals.pop() else {
                self.error(name.span, format!("#{text} without #if"));
                return Ok(());
            };
            let chosen = match &*text {
                "endif" => return Ok(()),
                _ if conditional.seen_else => {
                    self.error(name.span, format!("#{text} after #else"));
                    false
                }
                _ if conditional.taken => false,
                "if" | "elif" => self.condition(line, name.span)?,
                "else" => true,
                _ => {
                    let defined = self.macro_name(&line, name.span).map(|name| self.lookup(name));
                    defined.is_some_and(|found| found.is_some() != text.ends_with("ndef"))
                }
            };
            conditional.taken |= chosen;
            conditional.seen_else |= &*text == "else";
            self.file().conditionals.push(conditional);
            match (!chosen).then(|| self.skip_group()).flatten() {
                Some(next) => name = next,
                None => return Ok(()),
            }
        }
    }

    /// Skips to the name of the innermost conditional's next directive, or to the file's end.
    fn skip_group(&mut self) -> Option<Token> {
        let mut depth = 0_usize;
        while self.file().skip_to_directive() {
            let name = self.next_in_line();
            match self.spelling(&name) {
                "if" | "ifdef" | "ifndef" => depth += 1,
                "elif" | "elifdef" | "elifndef" | "else" | "endif" if depth == 0 => {
                    return Some(name);
                }
                "endif" => depth -= 1,
                _ => {}
            }
        }
        None
    }

    fn renumber(&mut self, line: Vec<Token>, span: Span) -> Result<()> {
        let line = self.expand_list(line, span)?;
        let number = line.first().and_then(|token| self.spelling(token).parse().ok());
        let name = line.get(1).map(|token| {
            let quoted = (token.kind == TokenKind::String).then(|| self.spelling(token))?;
            Some(String::from_utf8_lossy(&literal::string(quoted).ok()?).into())
        });
        let (Some(number), None | Some(Some(_))) = (number, &name) else {
            self.error(span, "#line needs a line number, and then perhaps a file name in quotes");
            return Ok(());
        };
        self.charge_bytes(line.get(1).map_or(0, |token| self.spelling(token).len()), span)?;
        let here = self.file().here();
        self.session.sources.renumber(here, number, name.flatten());
        Ok(())
    }
}
