//! Finds the files that a source may include, on this driver or on another.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use manylane_clc::{Includes, Options, options};
use manylane_target::Target;

/// Keeps each file that is read.
struct Collector<'a> {
    embedded: &'a [(String, Arc<[u8]>)],
    files: RefCell<BTreeMap<PathBuf, Vec<u8>>>,
}

impl Includes for Collector<'_> {
    fn embedded(&self) -> Vec<(&str, &[u8])> {
        self.embedded.iter().map(|(name, text)| (&**name, &**text)).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let text = read_file(path)?;
        self.files.borrow_mut().extend(text.clone().map(|text| (path.to_owned(), text)));
        Ok(text)
    }
}

fn read_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    path.is_file().then(|| std::fs::read(path)).transpose()
}

/// The preprocessor finds the names that macros make, but only in the branches that it takes.
/// A search of the text then adds the names that are written out in any branch.
pub fn included_by(
    source: &[u8],
    options: &str,
    embedded: &[(String, Arc<[u8]>)],
) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut texts = vec![source];
    texts.extend(embedded.iter().map(|(_, text)| &**text));
    if texts.iter().all(|text| operands(text).next().is_none()) {
        return BTreeMap::new();
    }
    let options = Options::parse(&options::without_unknown(options)).unwrap_or_default();
    let preprocessed = manylane_compiler::on_compiler_thread(|| {
        let collector = Collector { embedded, files: RefCell::default() };
        let dialect = manylane_compiler::dialect(&Target::host());
        manylane_clc::preprocess(source, &options, &dialect, &collector);
        Ok(collector.files.into_inner())
    });
    let mut files = preprocessed.unwrap_or_default();

    let main = PathBuf::from(options.source_name.unwrap_or_default());
    let mut unsearched: Vec<_> = texts.iter().map(|text| (main.clone(), text.to_vec())).collect();
    unsearched.extend(files.clone());
    // A file may be reached by endlessly many names, through `..` or links.
    let mut searched = std::collections::BTreeSet::new();
    while let Some((includer, text)) = unsearched.pop() {
        for name in operands(&text).filter_map(written_name) {
            let listed = options.include_directories.iter().map(PathBuf::as_path);
            for folder in includer.parent().into_iter().chain(listed).chain([Path::new("")]) {
                let path = folder.join(name);
                if !files.contains_key(&path)
                    && let Ok(Some(text)) = read_file(&path)
                {
                    if searched.insert(path.canonicalize().ok()) {
                        unsearched.push((path.clone(), text.clone()));
                    }
                    files.insert(path, text);
                }
            }
        }
    }
    files
}

/// What follows each `#include`.
fn operands(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let directive = line.trim_ascii().strip_prefix(b"#")?.trim_ascii();
        let operand = directive.strip_prefix(b"include")?;
        Some(operand.strip_prefix(b"_next").unwrap_or(operand).trim_ascii())
    })
}

fn written_name(operand: &[u8]) -> Option<&str> {
    let name = operand.strip_prefix(b"\"").or(operand.strip_prefix(b"<"))?;
    str::from_utf8(name.split(|byte| b"\">".contains(byte)).next()?).ok()
}
