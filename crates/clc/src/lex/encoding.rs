//! Source files as editors save them.

/// Reads UTF-8, in which any other byte counts as Latin-1, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    // UTF-16 without a byte-order mark is known by the zeros between its first letters.
    let zeros = bytes.first_chunk().map(|first: &[u8; 4]| first.map(|byte| byte == 0));
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        || matches!(zeros, Some([false, true, false, true] | [true, false, true, false]))
    {
        return Err("is in UTF-16: save it as UTF-8");
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}
