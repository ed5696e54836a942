//! Finds and opens headers.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{MAX_INCLUDES, MAX_NESTING, Preprocessor, Result};
use crate::lex::{Punct, Token, TokenKind};
use crate::source::Span;

/// Where headers come from. The front end does no I/O of its own.
pub trait Includes {
    /// The headers that came with the program, by name. They are searched before any file, and
    /// the first of a name counts.
    fn embedded(&self) -> Vec<(&str, &[u8])> {
        Vec::new()
    }

    /// The contents of a regular file, of which no more than one byte beyond
    /// [`MAX_TEXT_BYTES`](super::MAX_TEXT_BYTES) need be read. `None` if there is no such file.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>>;
}

/// No headers at all.
pub struct NoIncludes;

impl Includes for NoIncludes {
    fn read(&self, _: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// What is known of headers.
pub struct Headers<'a> {
    includes: &'a dyn Includes,
    embedded: FxHashMap<PathBuf, &'a [u8]>,
    /// The files that have been read.
    texts: FxHashMap<PathBuf, Arc<str>>,
    /// The files that said `#pragma once`. Paths can differ through links, so a file is known by
    /// its last name and its text.
    once: FxHashSet<(PathBuf, Arc<str>)>,
    count: usize,
}

impl<'a> Headers<'a> {
    pub fn new(includes: &'a dyn Includes) -> Headers<'a> {
        let named = includes.embedded().into_iter().rev();
        let embedded = named.map(|(name, text)| (normalized(name.as_ref()), text)).collect();
        Headers {
            includes,
            embedded,
            texts: Default::default(),
            once: Default::default(),
            count: 0,
        }
    }
}

/// A header that the program asks for.
struct HeaderRequest {
    name: String,
    is_quoted: bool,
    /// Whether the search starts after the directory of the file that asks, as for `#include_next`.
    is_next: bool,
}

impl Preprocessor<'_> {
    pub(super) fn include(&mut self, is_next: bool, directive: Span) -> Result<()> {
        let (file, symbols) = self.file_and_symbols();
        let written = file.header_name(symbols);
        let rest = self.rest_of_line()?;
        let line = written.map_or(rest, |name| vec![name]);
        let span = line.first().map_or(directive, |first| first.span);
        let request = self.request(line, is_next, span)?;
        self.headers.count += 1;
        if self.files.len() > MAX_NESTING {
            return self.stop(span, format!("includes nest more than {MAX_NESTING} deep"));
        } else if self.headers.count > MAX_INCLUDES {
            return self.stop(span, format!("the program has more than {MAX_INCLUDES} includes"));
        }
        let Some((path, text)) = self.find(&request, span)? else {
            return self.stop(span, format!("'{}' was not found", request.name));
        };
        if self.headers.once.contains(&identity(&path, &text)) {
            // Comparing the texts took time, which counts against the budget too.
            return self.charge_bytes(text.len() / 16, span);
        }
        self.open(path.to_string_lossy().into(), text, span)
    }

    pub(super) fn has_include(
        &mut self,
        operand: Vec<Token>,
        is_next: bool,
        span: Span,
    ) -> Result<bool> {
        let request = self.request(operand, is_next, span)?;
        Ok(self.find(&request, span)?.is_some())
    }

    pub(super) fn mark_once(&mut self) {
        let file = self.file();
        let identity = identity(Path::new(&*file.name), &file.text);
        self.headers.once.insert(identity);
    }

    fn request(&mut self, tokens: Vec<Token>, is_next: bool, span: Span) -> Result<HeaderRequest> {
        let tokens = self.expand_list(tokens, span)?;
        let text = match &tokens[..] {
            [name, ..] if name.kind == TokenKind::String => self.text_of(&[*name])?,
            [open, .., close] if open.is(Punct::Less) && close.is(Punct::Greater) => {
                self.text_of(&tokens)?
            }
            _ => return self.stop(span, "expected \"file\" or <file>"),
        };
        // Backslashes come from programs that were written on Windows.
        let name = text[1..text.len() - 1].replace('\\', "/");
        Ok(HeaderRequest { name, is_quoted: text.starts_with('"'), is_next })
    }

    /// Looks beside the including file (for a name in quotes), then in the `-I` directories, and
    /// then in the working directory.
    fn find(
        &mut self,
        HeaderRequest { name, is_quoted, is_next }: &HeaderRequest,
        span: Span,
    ) -> Result<Option<(PathBuf, Arc<str>)>> {
        let includer = self.file().name.clone();
        let includer = Path::new(&*includer);
        let beside =
            includer.parent().filter(|parent| *is_quoted && !is_next && *parent != Path::new(""));
        let listed = self.options.include_directories.iter().map(PathBuf::as_path);
        let own = listed.clone().rposition(|directory| *is_next && includer.starts_with(directory));
        let listed = listed.skip(own.map_or(0, |own| own + 1));
        let directories = beside.into_iter().chain(listed).chain([Path::new("")]);
        let paths: Vec<_> = directories.map(|directory| directory.join(name)).collect();
        for path in paths.iter().map(|path| normalized(path)) {
            if let Some(bytes) = self.headers.embedded.get(&path) {
                return Ok(Some((path, self.decode(name, bytes, span)?)));
            }
        }
        for path in paths {
            if let Some(text) = self.headers.texts.get(&path) {
                return Ok(Some((path, text.clone())));
            }
            self.charge_bytes(1024, span)?;
            match self.headers.includes.read(&path) {
                Ok(None) => {}
                Ok(Some(bytes)) => {
                    let text = self.decode(name, &bytes, span)?;
                    self.charge_bytes(text.len(), span)?;
                    self.headers.texts.insert(path.clone(), text.clone());
                    return Ok(Some((path, text)));
                }
                Err(why) => {
                    return self.stop(span, format!("cannot read '{}': {why}", path.display()));
                }
            }
        }
        Ok(None)
    }
}

fn identity(path: &Path, text: &Arc<str>) -> (PathBuf, Arc<str>) {
    (path.file_name().unwrap_or_default().into(), text.clone())
}

/// A path without `.`, and without `..` where a directory comes before it.
fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => _ = result.pop(),
            _ => result.push(component),
        }
    }
    result
}
