//! The values of constants and strings (C99 6.4.4 and 6.4.5). An error is a diagnostic's message.

use super::scanner::universal_name;

/// A numeric constant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumericLiteral {
    /// `unsigned` and `long` are the suffixes. `ll` counts as `l`.
    Integer { value: u64, unsigned: bool, long: bool, decimal: bool },
    /// The value has been rounded to the suffix's type; to `double` if there is none.
    Float { value: f64, suffix: FloatSuffix },
}

/// The letter that ends a floating constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatSuffix {
    None,
    Half,
    Float,
    Long,
}

/// Reads the spelling of a [`Number`](super::TokenKind::Number) token.
pub fn number(text: &str) -> Result<NumericLiteral, String> {
    let (radix, rest) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        _ => (10, text),
    };
    let (digits, suffix) = split_digits(rest, radix);
    let exponent_mark = if radix == 16 { ['p', 'P'] } else { ['e', 'E'] };
    if radix != 2 && (suffix.starts_with('.') || suffix.starts_with(exponent_mark)) {
        return float(rest, radix, exponent_mark)
            .ok_or_else(|| format!("'{text}' is not a valid floating constant"));
    }
    let radix = if radix == 10 && digits.starts_with('0') { 8 } else { radix };
    let is_u = |char| matches!(char, 'u' | 'U');
    let without_u = suffix.strip_prefix(is_u).or_else(|| suffix.strip_suffix(is_u));
    let long = match without_u.unwrap_or(suffix) {
        "" => false,
        "l" | "L" | "ll" | "LL" => true,
        _ => return Err(format!("invalid suffix '{suffix}' on an integer constant")),
    };
    let value = u64::from_str_radix(digits, radix).map_err(|error| match error.kind() {
        std::num::IntErrorKind::PosOverflow => {
            format!("'{text}' is too large for any integer type")
        }
        _ => format!("'{text}' is not a valid constant in base {radix}"),
    })?;
    Ok(NumericLiteral::Integer { value, unsigned: without_u.is_some(), long, decimal: radix == 10 })
}

fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.find(|char: char| !char.is_digit(radix)).unwrap_or(text.len()))
}

fn float(text: &str, radix: u32, exponent_mark: [char; 2]) -> Option<NumericLiteral> {
    let (whole, rest) = split_digits(text, radix);
    let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), |r| split_digits(r, radix));
    let (exponent, letter) = match rest.strip_prefix(exponent_mark) {
        Some(signed) => {
            let (_, letter) = split_digits(signed.strip_prefix(['+', '-']).unwrap_or(signed), 10);
            // Read as a float, so that an absurd exponent saturates.
            (signed[..signed.len() - letter.len()].parse::<f64>().ok()? as i32, letter)
        }
        None if radix == 16 => return None,
        None => (0, rest),
    };
    let suffix = match letter {
        "" => FloatSuffix::None,
        "h" | "H" => FloatSuffix::Half,
        "f" | "F" => FloatSuffix::Float,
        "l" | "L" => FloatSuffix::Long,
        _ => return None,
    };
    let unsuffixed = &text[..text.len() - letter.len()];
    let value = match suffix {
        _ if whole.is_empty() && fraction.is_empty() => return None,
        _ if radix == 16 => hexadecimal(whole, fraction, exponent, suffix),
        FloatSuffix::Float => unsuffixed.parse::<f32>().ok()?.into(),
        FloatSuffix::Half => {
            // This assumes a normal `double`. A denormal one rounds to a zero `half` all the same.
            let bits = unsuffixed.parse::<f64>().ok()?.to_bits();
            round((bits & ((1 << 52) - 1)) | 1 << 52, (bits >> 52) as i64 - 1075, suffix)
        }
        FloatSuffix::None | FloatSuffix::Long => unsuffixed.parse().ok()?,
    };
    Some(NumericLiteral::Float { value, suffix })
}

fn hexadecimal(whole: &str, fraction: &str, exponent: i32, suffix: FloatSuffix) -> f64 {
    let mut exponent = i64::from(exponent) - 4 * fraction.len() as i64;
    let mut significand = 0_u64;
    for digit in whole.chars().chain(fraction.chars()).filter_map(|char| char.to_digit(16)) {
        if significand >> 60 == 0 {
            significand = significand << 4 | u64::from(digit);
        } else {
            // Digits this far down affect the rounding only by whether any of them is not zero.
            significand |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    round(significand, exponent, suffix)
}

/// `significand * 2^exponent` in the suffix's type, rounded to nearest even.
fn round(significand: u64, exponent: i64, suffix: FloatSuffix) -> f64 {
    let (precision, least, largest) = match suffix {
        FloatSuffix::Half => (11, -24, 65504.0),
        FloatSuffix::Float => (24, -149, f32::MAX.into()),
        FloatSuffix::None | FloatSuffix::Long => (53, -1074, f64::MAX),
    };
    let width = i64::from(u64::BITS - significand.leading_zeros());
    let dropped = (width - precision).max(least - exponent).clamp(0, 100);
    let wide = u128::from(significand);
    let unit = 1_u128 << dropped;
    let kept = wide / unit;
    let twice_rest = wide % unit * 2;
    let kept = kept + u128::from(twice_rest > unit || (twice_rest == unit && kept % 2 == 1));
    // Two steps, since the whole power of two may be out of range where the result is not.
    let scale = (exponent + dropped).clamp(-2000, 2000);
    let power = |n: i64| f64::from_bits(((n + 1023) as u64) << 52);
    let value = kept as f64 * power(scale / 2) * power(scale - scale / 2);
    if value > largest { f64::INFINITY } else { value }
}

/// Reads the spelling of a [`Character`](super::TokenKind::Character) token.
pub fn character(text: &str) -> Result<i32, String> {
    match string(text)?[..] {
        [] => Err("empty character constant".into()),
        [byte] => Ok((byte as i8).into()),
        ref bytes if bytes.len() > 4 => Err(format!("{text} is too long for an int")),
        ref bytes => Ok(bytes.iter().fold(0, |value, &byte| value << 8 | i32::from(byte))),
    }
}

/// Reads the spelling of a [`String`](super::TokenKind::String) token. No NUL is added.
pub fn string(text: &str) -> Result<Vec<u8>, String> {
    let mut rest = &text[1..text.len() - 1];
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        rest = &escape[unescape(escape, &mut bytes)?..];
    }
    bytes.extend(rest.bytes());
    Ok(bytes)
}

/// Appends what the escape after a backslash means, and returns its length.
fn unescape(text: &str, bytes: &mut Vec<u8>) -> Result<usize, String> {
    let mut numeric = |digits: &str, radix, length| {
        let byte = u8::from_str_radix(digits, radix);
        bytes.push(byte.map_err(|_| format!("the escape '\\{}' is not a byte", &text[..length]))?);
        Ok(length)
    };
    let (char, length) = match text.chars().next().ok_or("a string ends in a backslash")? {
        '0'..='7' => {
            let digits = split_digits(text, 8).0;
            let length = digits.len().min(3);
            return numeric(&digits[..length], 8, length);
        }
        'x' => {
            let digits = split_digits(&text[1..], 16).0;
            return numeric(digits, 16, digits.len() + 1);
        }
        'u' | 'U' => universal_name(text).ok_or("invalid universal character name")?,
        'a' => ('\x07', 1),
        'b' => ('\x08', 1),
        'e' => ('\x1b', 1),
        'f' => ('\x0c', 1),
        'n' => ('\n', 1),
        'r' => ('\r', 1),
        't' => ('\t', 1),
        'v' => ('\x0b', 1),
        other => (other, other.len_utf8()),
    };
    bytes.extend(char.encode_utf8(&mut [0; 4]).bytes());
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers() {
        let integer = |value, unsigned, long, decimal| {
            Ok(NumericLiteral::Integer { value, unsigned, long, decimal })
        };
        assert_eq!(number("42"), integer(42, false, false, true));
        assert_eq!(number("017lU"), integer(15, true, true, false));
        assert_eq!(number("0xEeull"), integer(0xee, true, true, false));
        assert_eq!(number("0b101"), integer(5, false, false, false));
        for bad in
            ["08", "1f", "0x", "1uu", "18446744073709551616", "1e", "0x1.0", "1.0ff", "1.2.3"]
        {
            assert!(number(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn floats_are_rounded_once() {
        let cases = [
            ("09.5", 9.5),
            (".5e+1", 5.0),
            ("1.f", 1.0),
            ("0.1f", 0.1_f32.into()),
            ("0.1h", 1638.0 / 16384.0),
            ("0.0h", 0.0),
            ("65520.0h", f64::INFINITY),
            ("0x1.fffffep127f", f32::MAX.into()),
            ("0x1.ffffffp127f", f64::INFINITY),
            ("0x1.000001p0f", 1.0),
            ("0x1.00000100000000000000001p0f", 1.0 + f64::from(f32::EPSILON)),
            ("0x1p-1074", f64::from_bits(1)),
            ("0x1p-1075", 0.0),
            ("0x.8p1", 1.0),
            ("0x0p99999999999", 0.0),
            ("0x1.fffffffffffffp1023", f64::MAX),
        ];
        for (text, expected) in cases {
            assert!(
                matches!(number(text), Ok(NumericLiteral::Float { value, .. }) if value == expected),
                "{text}"
            );
        }
    }

    #[test]
    fn escapes() {
        assert_eq!(string(r#""a\n\1011\x41\\\"\u00e9""#).unwrap(), "a\nA1A\\\"é".as_bytes());
        assert_eq!([character(r"'\xff'"), character("'ab'")], [Ok(-1), Ok(0x6162)]);
        assert!(string(r#""\x100""#).is_err() && character("''").is_err());
    }
}
