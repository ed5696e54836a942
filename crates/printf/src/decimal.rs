//! `%e`, `%f` and `%g`. The digits come from Rust's standard library, which rounds exactly.
//! `fish_printf` drops digits before it rounds, so its last digit is at times too small.

use crate::format::Conversion;

/// A finite number without its sign or padding. `letter` is in lower case.
fn digits(letter: u8, magnitude: f64, precision: usize, keeps_point: bool) -> String {
    let scientific = |precision: usize| {
        let text = format!("{magnitude:.precision$e}");
        let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
        (mantissa.to_owned(), exponent.parse::<isize>().ok())
    };
    let (mut text, exponent) = match letter {
        b'e' => scientific(precision),
        b'f' => (format!("{magnitude:.precision$}"), None),
        _ => {
            let after_first = precision.saturating_sub(1);
            match scientific(after_first) {
                (_, Some(exponent)) if (-4..=after_first as isize).contains(&exponent) => {
                    let places = after_first.saturating_add_signed(-exponent);
                    (format!("{magnitude:.places$}"), None)
                }
                parts => parts,
            }
        }
    };
    if !text.contains('.') {
        text.extend(keeps_point.then_some('.'));
    } else if letter == b'g' && !keeps_point {
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
    }
    text.extend(exponent.map(|exponent| format!("e{exponent:+03}")));
    text
}

/// A finite number with its sign, and with leading zeros up to `width` if the flags ask for them.
pub fn decimal(conversion: &Conversion, number: f64, precision: usize, width: usize) -> String {
    let has = |flag| conversion.flags.contains(&flag);
    let sign = match number.is_sign_negative() {
        true => "-",
        false if has(b'+') => "+",
        false if has(b' ') => " ",
        false => "",
    };
    let mut text =
        digits(conversion.letter.to_ascii_lowercase(), number.abs(), precision, has(b'#'));
    if conversion.letter.is_ascii_uppercase() {
        text.make_ascii_uppercase();
    }
    let zeros = if has(b'0') { width.saturating_sub(sign.len() + text.len()) } else { 0 };
    format!("{sign}{}{text}", "0".repeat(zeros))
}
