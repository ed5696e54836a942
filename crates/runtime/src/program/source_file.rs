//! Gives line tables a file to name. Most programs come as a string, which no tool could show.

use std::sync::Arc;

use manylane_compiler::{Options, UNNAMED_SOURCE};
use manylane_ir::Module;

use crate::specialize::Cache;

/// So many lines of a program binary's source are put back, whatever its `#line`s say.
const MOST_LINES: usize = 1 << 20;

/// Asks for line tables if the options or a profiler want them, and saves the source for them.
pub fn describe(module: &mut Module, source: Option<&[u8]>, options: &str) {
    let is_wanted = || {
        crate::profile::is_on()
            || std::env::var_os("MANYLANE_PERF").is_some()
            || Options::parse(options).is_ok_and(|options| options.debug_info)
    };
    if !is_wanted() {
        return;
    }
    module.debug.get_or_insert_with(Arc::default);
    let name = module.files.iter_mut().find(|name| *name == UNNAMED_SOURCE);
    let Some((name, source)) = name.zip(source) else { return };
    let restored = restore_lines(source);
    let text = restored.as_ref().map_or(source, String::as_bytes);
    if let Some(path) = Cache::of_user().keep_text(text, "program.cl") {
        *name = path.to_string_lossy().into_owned();
    }
}

/// The main file of the preprocessed source in a program binary, with each line where it was.
fn restore_lines(source: &[u8]) -> Option<String> {
    let text = str::from_utf8(source).ok()?.strip_prefix("#pragma manylane preprocessed")?;
    let mut lines = Vec::new();
    let (mut is_main, mut next) = (false, 0);
    for line in text.lines() {
        if let Some(place) = line.strip_prefix("#line ") {
            let (number, file) = place.split_once(' ').unzip();
            next = number.unwrap_or(place).parse().ok()?;
            is_main = file.map_or(is_main, |file| file.trim_matches('"') == UNNAMED_SOURCE);
        } else if is_main && (1..=MOST_LINES).contains(&next) && !line.starts_with("#pragma") {
            lines.resize(lines.len().max(next), "");
            lines[next - 1] = line;
            next += 1;
        }
    }
    Some(lines.join("\n") + "\n")
}
