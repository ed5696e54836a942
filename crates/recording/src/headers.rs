//! Lays a source's header files out in a folder, and points the source and its options at them.
//!
//! The headers cannot simply be expanded, since each driver defines macros of its own and so may
//! take other branches.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use crate::{Source, Store};

/// In the folder, the copy of the file system's root.
const ROOT: &str = "root";
/// In the folder, a link to the copy of the working directory, whose own name may need quoting.
const HERE: &str = "here";

/// A source that finds its headers in their new place.
pub struct Unpacked {
    pub text: Vec<u8>,
    pub embedded: Vec<(String, Vec<u8>)>,
    pub options: String,
}

impl Source {
    /// Writes the header files to `folder`, which the result refers to as `name`. That goes into
    /// options and macros as it is, so it must need no quoting.
    pub fn unpack(
        &self,
        options: &str,
        store: &Store,
        folder: &Path,
        name: &str,
    ) -> io::Result<Unpacked> {
        let tops = self.files.keys().filter_map(|path| path.split('/').find(|it| !it.is_empty()));
        let moving = Move { tops: tops.collect(), root: format!("{name}/{ROOT}") };
        let mut options = options.to_owned();
        if !self.files.is_empty() {
            for (path, text) in &self.files {
                fs::write(make_way(folder, path)?, moving.directives(&store.bytes(text)))?;
            }
            let here = make_way(folder, &self.working_directory)?;
            fs::create_dir_all(&here)?;
            let target = here.strip_prefix(folder).expect("the path was made from the folder");
            std::os::unix::fs::symlink(target, folder.join(HERE))?;

            let moved = String::from_utf8_lossy(&moving.paths(options.as_bytes())).into_owned();
            let here = format!("{name}/{HERE}");
            options = format!("{} -I {here}", move_relative_includes(&moved, &here, &moving.root));
        }
        let text_of = |data| moving.directives(&store.bytes(data));
        let embedded = self.embedded.iter().map(|(name, text)| (name.clone(), text_of(text)));
        Ok(Unpacked { text: text_of(&self.text), embedded: embedded.collect(), options })
    }
}

/// The place of an absolute path under `folder`, which it cannot leave. Makes each folder on the
/// way, even those that a later `..` leaves again.
fn make_way(folder: &Path, path: &str) -> io::Result<PathBuf> {
    let root = folder.join(ROOT);
    let mut place = root.clone();
    for component in Path::new(path).components() {
        fs::create_dir_all(&place)?;
        match component {
            Component::Normal(name) => place.push(name),
            Component::ParentDir if place != root => _ = place.pop(),
            _ => {}
        }
    }
    Ok(place)
}

/// Puts a new root before absolute paths.
struct Move<'a> {
    /// The first components of the headers' paths. Text that starts with any other is left alone.
    tops: BTreeSet<&'a str>,
    root: String,
}

impl Move<'_> {
    fn paths(&self, text: &[u8]) -> Vec<u8> {
        let is_boundary = |byte: &u8| byte.is_ascii_whitespace() || b"\"'=<>(),\\".contains(byte);
        let mut moved = Vec::with_capacity(text.len());
        for (at, &byte) in text.iter().enumerate() {
            let starts_word = || text[..at].last().is_none_or(is_boundary);
            let goes_on_with = |top: &&str| {
                let rest = text[at + 1..].strip_prefix(top.as_bytes());
                rest.is_some_and(|rest| {
                    rest.first().is_none_or(|it| *it == b'/' || is_boundary(it))
                })
            };
            if byte == b'/'
                && (starts_word() || text[..at].ends_with(b"-I"))
                && self.tops.iter().any(goes_on_with)
            {
                moved.extend(self.root.as_bytes());
            }
            moved.push(byte);
        }
        moved
    }

    /// Moves the paths in `#include` lines, and in macros that one may use.
    fn directives(&self, text: &[u8]) -> Vec<u8> {
        let mut moved = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let directive = line.trim_ascii().strip_prefix(b"#").unwrap_or_default().trim_ascii();
            // In any other macro, `/usr` is more likely to be a division.
            let defines_file = directive.starts_with(b"define")
                && directive.iter().filter(|&&byte| byte == b'/').count() > 1;
            if directive.starts_with(b"include") || defines_file {
                moved.extend(self.paths(line));
            } else {
                moved.extend(line);
            }
        }
        moved
    }
}

/// Drivers quote in different ways, so the options are edited and not parsed and written again.
fn move_relative_includes(options: &str, here: &str, root: &str) -> String {
    let mut moved = String::new();
    let mut copied = 0;
    for (at, flag) in options.match_indices("-I") {
        let before = options[..at].trim_end_matches('"');
        let path = options[at + flag.len()..].trim_start_matches([' ', '\t', '"']);
        let is_flag = before.is_empty() || before.ends_with(char::is_whitespace);
        if is_flag && !path.starts_with('/') && !path.starts_with(root) {
            let start = options.len() - path.len();
            moved.extend([&options[copied..start], here, "/"]);
            copied = start;
        }
    }
    moved + &options[copied..]
}
