//! The build log.

use std::ops::Range;

use codespan_reporting::diagnostic::{self, Label};
use codespan_reporting::files::{Error, Files};
use codespan_reporting::term;

use super::{Diagnostic, MAX_REPORTED, Session, Severity};
use crate::lex::Scanner;
use crate::source::{Author, Span};

/// How many macros, and how many includes, a backtrace shows at each of its ends.
const BACKTRACE_ENDS: usize = 3;

/// How many bytes of a line are quoted on each side of the caret. Generated lines can be huge.
const CONTEXT_BYTES: usize = 100;

impl Session {
    /// The build log, which is empty if nothing was reported.
    pub fn log(&self) -> String {
        let mut log = String::new();
        for entry in self.diagnostics.entries() {
            self.render(entry, &mut log);
        }
        let counts = [
            (self.diagnostics.error_count, "errors"),
            (self.diagnostics.warning_count, "warnings"),
        ];
        for (_, kind) in counts.iter().filter(|(count, _)| *count > MAX_REPORTED) {
            log += &format!("note: only the first {MAX_REPORTED} {kind} are shown\n");
        }
        log
    }

    fn render(&self, entry: &Diagnostic, log: &mut String) {
        let severity = match entry.severity {
            Severity::Warning => diagnostic::Severity::Warning,
            Severity::Error => diagnostic::Severity::Error,
        };
        let note = diagnostic::Severity::Note;
        let place = self.sources.outermost(entry.span);
        self.emit(severity, &entry.message, place, log);

        let expansion = |span: Span| Some((span, self.sources.expansion(span)?));
        let macros = std::iter::successors(expansion(entry.span), |(_, used)| expansion(used.call));
        let mut macros: Vec<_> = macros.filter(|&(span, _)| self.is_users(span)).collect();
        macros.reverse();
        for (span, used) in ends(&macros) {
            self.emit(
                note,
                &format!("expanded from macro '{}'", &self.symbols[used.name]),
                *span,
                log,
            );
        }
        for (span, message) in &entry.notes {
            self.emit(note, message, self.sources.outermost(*span), log);
        }
    }

    fn is_users(&self, span: Span) -> bool {
        self.sources.spelled_at(span).is_some_and(|(file, _)| file.author == Author::User)
    }

    fn emit(&self, severity: diagnostic::Severity, message: &str, span: Span, log: &mut String) {
        let mut rendered = diagnostic::Diagnostic::new(severity).with_message(message);
        let excerpt = self.excerpt(span).unwrap_or_default();
        if excerpt.line > 0 {
            rendered.labels.push(Label::primary((), excerpt.token.clone()));
        }
        if severity != diagnostic::Severity::Note {
            let includer = |span: &Span| Some(self.sources.spelled_at(*span)?.0.included_at);
            let includers = std::iter::successors(includer(&span), includer);
            let places: Vec<_> = includers.filter_map(|at| self.sources.position(at)).collect();
            let notes = ends(&places).map(|at| format!("included from {}:{}", at.file, at.line));
            rendered.notes.extend(notes);
        }
        let config = term::Config { chars: term::Chars::ascii(), ..Default::default() };
        term::emit_to_string(log, &config, &excerpt, &rendered)
            .expect("an excerpt holds its token");
    }

    fn excerpt(&self, span: Span) -> Option<Excerpt<'_>> {
        let (file, byte) = self.sources.spelled_at(span)?;
        let index = file.line_index(byte);
        let line_start = file.line_starts()[index] as usize;
        let start =
            file.text.ceil_char_boundary(byte.saturating_sub(CONTEXT_BYTES).max(line_start));
        let after = &file.text[byte..file.text.floor_char_boundary(byte + CONTEXT_BYTES)];
        let after = after.split('\n').next()?;
        let (name, line) = file.presumed(index);
        Some(Excerpt {
            name,
            // A NUL would cut the log short for a C client.
            text: file.text[start..byte + after.len()].replace('\0', " "),
            token: byte - start..byte - start + Scanner::new(after, 0).next().end,
            line: line as usize,
            column: file.text[line_start..byte].chars().count() + 1,
        })
    }
}

/// The first and last few of a backtrace.
fn ends<T>(items: &[T]) -> impl Iterator<Item = &T> {
    let (first, rest) = items.split_at(items.len().min(BACKTRACE_ENDS));
    first.iter().chain(&rest[rest.len().saturating_sub(BACKTRACE_ENDS)..])
}

/// The part of one line that is quoted, as a file of its own.
#[derive(Default)]
struct Excerpt<'a> {
    name: &'a str,
    text: String,
    token: Range<usize>,
    line: usize,
    column: usize,
}

impl<'a> Files<'a> for Excerpt<'_> {
    type FileId = ();
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(self.name)
    }

    fn source(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(&self.text)
    }

    fn line_index(&self, (): (), _: usize) -> Result<usize, Error> {
        Ok(0)
    }

    fn line_number(&self, (): (), _: usize) -> Result<usize, Error> {
        Ok(self.line)
    }

    fn column_number(&self, (): (), _: usize, _: usize) -> Result<usize, Error> {
        Ok(self.column)
    }

    fn line_range(&self, (): (), _: usize) -> Result<Range<usize>, Error> {
        Ok(0..self.text.len())
    }
}
