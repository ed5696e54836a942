//! Formats a print buffer on the host.

use fish_printf::{Arg, printf_c_locale};

use crate::decimal::decimal;
use crate::format::{self, Conversion, Count, MAX_FIELD, Piece};
use crate::{ASSERTION_FORMAT, HEADER_BYTES, ItemHeader, ItemKind, used_bytes};

/// The text that a buffer stands for, without the reports of assertions.
pub fn render(buffer: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    records(buffer).filter(|it| !is_assertion(it)).for_each(|it| write_record(it, &mut out));
    out
}

/// The report of the first assertion that failed.
pub fn failed_assertion(buffer: &[u8]) -> Option<String> {
    let mut out = Vec::new();
    write_record(records(buffer).find(|record| is_assertion(record))?, &mut out);
    Some(String::from_utf8_lossy(&out).into_owned())
}

/// A kernel may have written anything to the buffer: reading stops at the first record that makes
/// no sense.
fn records(buffer: &[u8]) -> impl Iterator<Item = Vec<RecordedItem<'_>>> {
    let used = buffer.first_chunk().map_or(0, used_bytes).min(buffer.len());
    let mut rest = buffer.get(HEADER_BYTES..used).unwrap_or_default();
    std::iter::from_fn(move || read_record(&mut rest).filter(|items| !items.is_empty()))
}

fn is_assertion(record: &[RecordedItem]) -> bool {
    record[0].bytes == ASSERTION_FORMAT.as_bytes()
}

fn write_record(record: Vec<RecordedItem>, out: &mut Vec<u8>) {
    let format = record[0].bytes;
    let mut arguments = record.into_iter().skip(1);
    for piece in format::pieces(format) {
        match piece {
            Piece::Text(text) => out.extend_from_slice(text),
            Piece::Conversion(conversion) => {
                if write_conversion(&conversion, &mut arguments, out).is_none() {
                    out.extend_from_slice(conversion.spelling);
                }
            }
        }
    }
}

struct RecordedItem<'a> {
    header: ItemHeader,
    bytes: &'a [u8],
}

fn read_word(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?))
}

fn read_record<'a>(rest: &mut &'a [u8]) -> Option<Vec<RecordedItem<'a>>> {
    let count = read_word(rest)?;
    let read_item = |_| {
        let header = ItemHeader::from_word(read_word(rest)?)?;
        let length = (header.lanes * header.lane_bytes) as usize;
        Some(RecordedItem {
            header,
            bytes: &rest.split_off(..length.next_multiple_of(4))?[..length],
        })
    };
    (0..count).map(read_item).collect()
}

/// One lane of a number.
#[derive(Clone, Copy)]
struct Lane {
    is_float: bool,
    bytes: u32,
    bits: u64,
}

impl RecordedItem<'_> {
    fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.bytes.chunks(self.header.lane_bytes as usize).map(|lane| Lane {
            is_float: self.header.kind == ItemKind::Float,
            bytes: self.header.lane_bytes,
            bits: lane.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        })
    }
}

// A number of the wrong kind for its conversion is undefined: it is converted by value.
impl Lane {
    fn float(self) -> f64 {
        match self.bytes {
            _ if !self.is_float => self.signed(8) as f64,
            2 => half::f16::from_bits(self.bits as u16).to_f64(),
            4 => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }

    fn unused_bits(self, most_bytes: u32) -> u32 {
        64 - 8 * self.bytes.min(most_bytes)
    }

    fn signed(self, most_bytes: u32) -> i64 {
        let unused = self.unused_bits(most_bytes);
        if self.is_float { self.float() as i64 } else { (self.bits << unused) as i64 >> unused }
    }

    fn unsigned(self, most_bytes: u32) -> u64 {
        self.signed(most_bytes) as u64 & u64::MAX >> self.unused_bits(most_bytes)
    }
}

/// Returns `None` if an argument is missing, or is no string where one is wanted.
fn write_conversion<'a>(
    conversion: &Conversion,
    items: &mut impl Iterator<Item = RecordedItem<'a>>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let mut value_of = |count, absent| match count {
        None => Some(absent),
        Some(Count::Given(count)) => Some(count as i64),
        Some(Count::FromArgument) => Some(items.next()?.lanes().next()?.signed(4)),
    };
    let width = value_of(conversion.width, 0)?;
    let precision = usize::try_from(value_of(conversion.precision, -1)?).ok();
    let to_the_left = width < 0 || conversion.flags.contains(&b'-');
    let width = (width.unsigned_abs() as usize).min(MAX_FIELD);
    let item = items.next()?;

    // Text need not be UTF-8, so it is padded here.
    let padded = |text: &[u8]| {
        let padding = vec![b' '; width.saturating_sub(text.len())];
        if to_the_left { [text, &padding] } else { [&padding, text] }.concat()
    };
    match conversion.letter {
        b's' if item.header.kind != ItemKind::Text => return None,
        b's' => {
            out.extend(padded(&item.bytes[..precision.unwrap_or(usize::MAX).min(item.bytes.len())]))
        }
        b'c' => out.extend(padded(&[item.lanes().next()?.unsigned(1) as u8])),
        b'p' => out.extend(padded(format!("{:#x}", item.lanes().next()?.bits).as_bytes())),
        letter => {
            let precision = precision.map(|digits| digits.min(MAX_FIELD));
            let c_format = format!(
                "%{}{}{}{}{}",
                conversion.flags.escape_ascii(),
                if to_the_left { "-" } else { "" },
                if width > 0 { width.to_string() } else { String::new() },
                precision.map_or(String::new(), |digits| format!(".{digits}")),
                char::from(letter),
            );
            for (position, lane) in item.lanes().enumerate() {
                out.extend((position > 0).then_some(b','));
                let argument = match letter {
                    b'd' | b'i' => Arg::SInt(lane.signed(conversion.integer_bytes), 64),
                    b'o' | b'u' | b'x' | b'X' => Arg::UInt(lane.unsigned(conversion.integer_bytes)),
                    b'e' | b'E' | b'f' | b'F' | b'g' | b'G' if lane.float().is_finite() => {
                        let zeros_to = if to_the_left { 0 } else { width };
                        let text =
                            decimal(conversion, lane.float(), precision.unwrap_or(6), zeros_to);
                        out.extend(padded(text.as_bytes()));
                        continue;
                    }
                    _ => Arg::Float(lane.float()),
                };
                let mut text = String::new();
                printf_c_locale(&mut text, c_format.as_str(), &mut [argument]).ok()?;
                out.extend_from_slice(text.as_bytes());
            }
        }
    }
    Some(())
}
