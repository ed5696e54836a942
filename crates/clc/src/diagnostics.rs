//! Errors and warnings, as data.

mod render;

use crate::lex::Symbols;
use crate::source::{SourceMap, Span};

/// After this many errors, or this many warnings, the rest are counted but not kept.
pub const MAX_REPORTED: usize = 20;

/// What every phase of one compilation shares.
#[derive(Default)]
pub struct Session {
    pub sources: SourceMap,
    pub symbols: Symbols,
    pub diagnostics: Diagnostics,
}

/// Whether a diagnostic fails the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

/// One entry of the build log. The caret marks the token at `span`.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub span: Span,
    pub message: String,
    /// Remarks that follow, each at a place or at [`Span::NONE`].
    pub notes: Vec<(Span, String)>,
}

impl Diagnostic {
    pub fn error(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Error, span, message: message.into(), notes: Vec::new() }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(span, message) }
    }

    #[must_use]
    pub fn with_note(mut self, span: Span, message: impl Into<String>) -> Diagnostic {
        self.notes.push((span, message.into()));
        self
    }
}

/// What becomes of warnings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Warnings {
    #[default]
    Show,
    /// `-w`
    Hide,
    /// `-Werror`
    Fail,
}

/// The diagnostics of one compilation, in the order of their reports.
#[derive(Clone, Default)]
pub struct Diagnostics {
    pub warnings: Warnings,
    entries: Vec<Diagnostic>,
    error_count: usize,
    warning_count: usize,
}

impl Diagnostics {
    pub fn report(&mut self, mut diagnostic: Diagnostic) {
        let count = match (diagnostic.severity, self.warnings) {
            (Severity::Warning, Warnings::Hide) => return,
            (Severity::Warning, Warnings::Show) => &mut self.warning_count,
            (Severity::Warning, Warnings::Fail) | (Severity::Error, _) => {
                diagnostic.severity = Severity::Error;
                &mut self.error_count
            }
        };
        *count += 1;
        if *count <= MAX_REPORTED {
            self.entries.push(diagnostic);
        }
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) {
        self.report(Diagnostic::error(span, message));
    }

    pub fn warning(&mut self, span: Span, message: impl Into<String>) {
        self.report(Diagnostic::warning(span, message));
    }

    pub fn has_errors(&self) -> bool {
        self.error_count > 0
    }

    pub fn error_count(&self) -> usize {
        self.error_count
    }

    /// Whether further errors would go unseen, so that the compiler may as well stop.
    pub fn is_full(&self) -> bool {
        self.error_count > MAX_REPORTED
    }

    pub fn entries(&self) -> &[Diagnostic] {
        &self.entries
    }
}
