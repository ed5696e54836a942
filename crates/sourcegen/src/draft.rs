//! Source text in which some stretches are marked with a simpler text that may replace them.
//!
//! The marks are control characters, so drafts nest and are joined like any other strings.

const OPEN: char = '\u{1}';
const OR: char = '\u{2}';
const CLOSE: char = '\u{3}';

/// `full`, for which `simpler` must be as safe: it may bring no race and read nothing unwritten.
/// It may fail to compile, or go out of bounds, since the interpreter shows that.
pub fn reducible(full: &str, simpler: &str) -> String {
    format!("{OPEN}{full}{OR}{simpler}{CLOSE}")
}

pub fn optional(full: &str) -> String {
    reducible(full, "")
}

/// The position of the first `wanted` that is not inside a stretch that opens in `draft`.
fn find_outer(draft: &str, wanted: char) -> usize {
    let mut depth = 0;
    let found = draft.find(|mark| {
        let is_found = depth == 0 && mark == wanted;
        depth += i32::from(mark == OPEN) - i32::from(mark == CLOSE);
        is_found
    });
    found.expect("the marks are balanced")
}

/// The pieces of text that are in use, and where each marked stretch among them opens.
fn walk(draft: &str) -> (String, Vec<usize>) {
    let mut text = String::new();
    let mut openings = Vec::new();
    let mut at = 0;
    while let Some(length) = draft[at..].find([OPEN, OR]) {
        text += &draft[at..at + length];
        at += length + 1;
        if draft[..at].ends_with(OPEN) {
            openings.push(at - 1);
        } else {
            at += find_outer(&draft[at..], CLOSE) + 1;
        }
    }
    (text + &draft[at..], openings)
}

/// The draft with one stretch replaced, counting them in the order that they open.
pub fn simplified(draft: &str, stretch: usize) -> Option<String> {
    let open = *walk(draft).1.get(stretch)?;
    let simpler = open + 1 + find_outer(&draft[open + 1..], OR) + 1;
    let close = simpler + find_outer(&draft[simpler..], CLOSE);
    Some([&draft[..open], &draft[simpler..close], &draft[close + 1..]].concat())
}

/// The source without marks, indented by its braces.
pub fn render(draft: &str) -> String {
    let mut depth = 0;
    let text = walk(draft).0;
    let lines = text.lines().filter(|line| !line.is_empty()).map(|line| {
        depth -= usize::from(line.starts_with('}'));
        let indented = format!("{}{line}\n", "    ".repeat(depth));
        depth += usize::from(line.ends_with('{'));
        indented
    });
    lines.collect()
}

/// Whether `name` is one of the identifiers in `text`.
pub fn mentions(text: &str, name: &str) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').any(|word| word == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_are_counted_outside_in_and_not_within_replacements() {
        let inner = reducible("b * c", "c");
        let draft = format!("{}{}", reducible(&format!("a + {inner}"), &inner), optional(" + d"));
        assert_eq!(render(&draft), "a + b * c + d\n");
        let simpler = (0..).map_while(|stretch| simplified(&draft, stretch));
        let texts: Vec<String> = simpler.map(|draft| render(&draft)).collect();
        assert_eq!(texts, ["b * c + d\n", "a + c + d\n", "a + b * c\n"]);
    }
}
