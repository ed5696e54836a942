//! The first line is the options, and the rest is both the source and the header `self.h`. What
//! preprocesses without error must print as text that gives the same tokens.
#![no_main]

use std::io;
use std::path::Path;

use manylane_clc::{Includes, NoIncludes, Options, Preprocessed, preprocess};

struct Itself<'a>(&'a [u8]);

impl Includes for Itself<'_> {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok((path == "self.h").then(|| self.0.to_vec()))
    }
}

fn spellings(program: &Preprocessed) -> Vec<&str> {
    program.tokens.iter().map(|token| token.spelling(&program.session.symbols)).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (line, source) = data.split_at(data.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let options = Options::parse(&String::from_utf8_lossy(line)).unwrap_or_default();
    let dialect = manylane_fuzz::dialect(64);
    let first = preprocess(source, &options, &dialect, &Itself(source));
    let log = first.session.log();
    assert_eq!(log.is_empty(), first.session.diagnostics.entries().is_empty());
    if !first.session.diagnostics.has_errors() {
        let second = preprocess(first.to_string().as_bytes(), &options, &dialect, &NoIncludes);
        assert_eq!(spellings(&first), spellings(&second));
    }
});
