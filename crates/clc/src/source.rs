//! Source files, and places in them.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crate::lex::Symbol;

/// Where a token was spelled, and the macro expansion that produced it, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// A position in all files laid end to end, from 1.
    offset: u32,
    /// An index into the expansions, from 1.
    expansion: u32,
}

impl Span {
    /// No place.
    pub const NONE: Span = Span { offset: 0, expansion: 0 };

    /// The place `bytes` further on in the same file.
    pub fn advanced(self, bytes: usize) -> Span {
        Span { offset: self.offset + bytes as u32, ..self }
    }

    /// The same spelling, as `expansion` produced it.
    pub fn within(self, expansion: ExpansionId) -> Span {
        Span { expansion: expansion.0, ..self }
    }
}

/// A handle to an [`Expansion`].
#[derive(Clone, Copy, Debug)]
pub struct ExpansionId(u32);

/// One use of a macro.
#[derive(Clone, Copy, Debug)]
pub struct Expansion {
    pub name: Symbol,
    /// Where the macro's name stood.
    pub call: Span,
    /// Where the outermost macro's name stood.
    outermost: u32,
}

/// Who wrote a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    User,
    /// Predefined macros and the built-in library, which have no place in the IR.
    Library,
}

/// One reading of a file.
pub struct File {
    pub name: Arc<str>,
    pub text: Arc<str>,
    pub author: Author,
    /// The directive that included it.
    pub included_at: Span,
    start: u32,
    line_starts: OnceLock<Vec<u32>>,
    /// The effects of `#line`, in order.
    renumberings: Vec<Renumbering>,
}

struct Renumbering {
    /// The first physical line, from 0, that this applies to.
    from: usize,
    line: u32,
    name: Arc<str>,
}

impl File {
    /// The place of the first byte.
    pub fn start(&self) -> Span {
        Span { offset: self.start, expansion: 0 }
    }

    /// The byte at which each physical line starts.
    pub fn line_starts(&self) -> &[u32] {
        self.line_starts.get_or_init(|| {
            let ends = self.text.match_indices('\n').map(|(at, _)| at as u32 + 1);
            std::iter::once(0).chain(ends).collect()
        })
    }

    /// The physical line, from 0, that holds a byte.
    pub fn line_index(&self, byte: usize) -> usize {
        self.line_starts().partition_point(|&start| start as usize <= byte) - 1
    }

    /// The name and number that `#line` has given to a physical line.
    pub fn presumed(&self, index: usize) -> (&Arc<str>, u32) {
        match self.renumberings[..self.renumberings.partition_point(|r| r.from <= index)].last() {
            Some(last) => (&last.name, last.line.saturating_add((index - last.from) as u32)),
            None => (&self.name, index as u32 + 1),
        }
    }
}

/// A place as users count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    pub file: &'a str,
    pub line: u32,
    pub column: u32,
}

/// Every file and macro expansion of one compilation.
#[derive(Default)]
pub struct SourceMap {
    files: Vec<File>,
    expansions: Vec<Expansion>,
    /// The line of the latest position. The next is seldom far from it.
    recent: Cell<PhysicalLine>,
}

/// A line as it lies in its file, whatever `#line` says. Both count from 0.
#[derive(Clone, Copy, Default)]
struct PhysicalLine {
    file: usize,
    index: usize,
}

impl SourceMap {
    /// Adds a file. The caller keeps the total length of all files below 4 GiB.
    pub fn add(&mut self, name: Arc<str>, text: Arc<str>, author: Author, at: Span) -> &File {
        // One past each file's end is a place too.
        let start = self.files.last().map_or(1, |last| last.start + last.text.len() as u32 + 1);
        let file = File {
            name,
            text,
            author,
            included_at: at,
            start,
            line_starts: Default::default(),
            renumberings: Vec::new(),
        };
        self.files.push_mut(file)
    }

    pub fn add_expansion(&mut self, name: Symbol, call: Span) -> ExpansionId {
        self.expansions.push(Expansion { name, call, outermost: self.outermost(call).offset });
        ExpansionId(self.expansions.len() as u32)
    }

    /// The expansion that produced a token.
    pub fn expansion(&self, span: Span) -> Option<&Expansion> {
        self.expansions.get(span.expansion.checked_sub(1)? as usize)
    }

    /// The place outside all macros that a token came from.
    pub fn outermost(&self, span: Span) -> Span {
        self.expansion(span).map_or(span, |used| Span { offset: used.outermost, expansion: 0 })
    }

    fn file_index(&self, span: Span) -> Option<usize> {
        self.files.partition_point(|file| file.start <= span.offset).checked_sub(1)
    }

    /// The file and byte where a token was spelled.
    pub fn spelled_at(&self, span: Span) -> Option<(&File, usize)> {
        let file = &self.files[self.file_index(span)?];
        Some((file, (span.offset - file.start) as usize))
    }

    /// Enacts `#line`: the line after the one that holds `span` gets this number and file name.
    pub fn renumber(&mut self, span: Span, line: u32, name: Option<Arc<str>>) {
        let Some(index) = self.file_index(span) else { return };
        let file = &mut self.files[index];
        let from = file.line_index((span.offset - file.start) as usize) + 1;
        let name = name.unwrap_or_else(|| file.presumed(from).0.clone());
        file.renumberings.push(Renumbering { from, line, name });
    }

    /// Where the user would look for a token: outside all macros. The library has no positions.
    pub fn position(&self, span: Span) -> Option<Position<'_>> {
        let span = self.outermost(span);
        let recent = self.recent.get();
        let mut near = (0..3).map(|ahead| PhysicalLine { index: recent.index + ahead, ..recent });
        let found = near.find(|&line| self.column_in(line, span).is_some()).or_else(|| {
            let file = self.file_index(span)?;
            let byte = (span.offset - self.files[file].start) as usize;
            Some(PhysicalLine { file, index: self.files[file].line_index(byte) })
        })?;
        self.recent.set(found);
        let file = &self.files[found.file];
        let (name, line) = file.presumed(found.index);
        let column = self.column_in(found, span)?;
        (file.author == Author::User).then_some(Position { file: name, line, column })
    }

    /// The column, from 1, at which a token was spelled, if that was on this line.
    fn column_in(&self, line: PhysicalLine, span: Span) -> Option<u32> {
        let file = self.files.get(line.file)?;
        let byte = span.offset.checked_sub(file.start)?;
        let starts = file.line_starts();
        let end = starts.get(line.index + 1).map_or(file.text.len() as u32 + 1, |&next| next);
        byte.checked_sub(*starts.get(line.index)?).filter(|_| byte < end).map(|before| before + 1)
    }

    /// A token's place in the IR, adding its file's name to a module's list if need be.
    pub fn ir_span(&self, span: Span, files: &mut Vec<String>) -> manylane_ir::Span {
        let Some(position) = self.position(span) else { return manylane_ir::Span::NONE };
        let known = files.iter().rposition(|name| name == position.file);
        let Ok(file) = u16::try_from(known.unwrap_or(files.len())) else {
            return manylane_ir::Span::NONE;
        };
        if known.is_none() {
            files.push(position.file.to_owned());
        }
        let column = u16::try_from(position.column).unwrap_or(u16::MAX);
        manylane_ir::Span { file, line: position.line, column }
    }
}
