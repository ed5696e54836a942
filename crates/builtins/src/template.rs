//! The `$` substitutions of library text. The build script shares this file.

/// Appends `text` to `out`, with each variable replaced according to `word_of`.
pub fn expand<'a>(text: &str, word_of: &impl Fn(&str) -> &'a str, out: &mut String) {
    let mut rest = text;
    while let Some((before, reference, after)) = next_reference(rest) {
        out.push_str(before);
        substitute(reference, word_of, out);
        rest = after;
    }
    out.push_str(rest);
}

/// Splits `text` around its first `$NAME` or `${NAME.attribute}`.
pub fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let dollar = text.bytes().position(|byte| byte == b'$')?;
    let before = &text[..dollar];
    let rest = &text[dollar + 1..];
    let (reference, after) = match rest.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => rest.split_at(rest.bytes().take_while(u8::is_ascii_uppercase).count()),
    };
    Some((before, reference, after))
}

/// Appends the text that `NAME` or `NAME.attribute` stands for.
pub fn substitute<'a>(reference: &str, word_of: &impl Fn(&str) -> &'a str, out: &mut String) {
    match reference {
        "V" => return expand("$T$N", word_of, out),
        "R" if word_of("N") == "1" => return out.push_str("int"),
        "I" | "R" => return expand("${T.signed}$N", word_of, out),
        "U" => return expand("${T.unsigned}$N", word_of, out),
        _ => {}
    }
    let (name, attribute) = split(reference, b'.');
    let (word, value) = split(word_of(name), b'=');
    match attribute {
        "" if word == "-" || word == "1" && matches!(name, "N" | "M") => {}
        "" | "count" => out.push_str(word),
        "value" => expand(value, word_of, out),
        _ => out.push_str(type_attribute(word, attribute)),
    }
}

/// The text before and after the first `separator`, if there is one.
pub fn split(text: &str, separator: u8) -> (&str, &str) {
    match text.bytes().position(|byte| byte == separator) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    }
}

fn type_attribute(name: &str, attribute: &str) -> &'static str {
    let floats = [("half", "10", "15"), ("float", "23", "127"), ("double", "52", "1023")];
    match (floats.iter().find(|row| row.0 == name), attribute) {
        (Some(&(_, mantissa, _)), "mantissa") => return mantissa,
        (Some(&(_, _, bias)), "bias") => return bias,
        (row, "float") => return if row.is_some() { "f" } else { "" },
        _ => {}
    }
    const COLUMNS: [&str; 8] =
        ["kind", "bits", "bytes", "signed", "unsigned", "wide", "min", "max"];
    let row = match name {
        "char" => ["s", "8", "1", "char", "uchar", "short", "CHAR_MIN", "CHAR_MAX"],
        "uchar" => ["u", "8", "1", "char", "uchar", "ushort", "0", "UCHAR_MAX"],
        "short" => ["s", "16", "2", "short", "ushort", "int", "SHRT_MIN", "SHRT_MAX"],
        "ushort" => ["u", "16", "2", "short", "ushort", "uint", "0", "USHRT_MAX"],
        "int" => ["s", "32", "4", "int", "uint", "long", "INT_MIN", "INT_MAX"],
        "uint" => ["u", "32", "4", "int", "uint", "ulong", "0", "UINT_MAX"],
        "long" => ["s", "64", "8", "long", "ulong", "long", "LONG_MIN", "LONG_MAX"],
        "ulong" => ["u", "64", "8", "long", "ulong", "ulong", "0", "ULONG_MAX"],
        "half" => ["f", "16", "2", "short", "ushort", "float", "HALF_MIN", "HALF_MAX"],
        "float" => ["f", "32", "4", "int", "uint", "double", "FLT_MIN", "FLT_MAX"],
        "double" => ["f", "64", "8", "long", "ulong", "double", "DBL_MIN", "DBL_MAX"],
        _ => panic!("the library asks for the `{attribute}` of `{name}`, which is not a type"),
    };
    let column = COLUMNS.iter().position(|&column| column == attribute);
    row[column.unwrap_or_else(|| panic!("types have no attribute `{attribute}`"))]
}
