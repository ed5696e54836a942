//! OpenCL's `printf`. The device only records the arguments, and the host formats them.
//!
//! [`lower`] turns each `Op::Print` into writes to the launch's print buffer. The runtime starts
//! that buffer with [`empty_header`], and after the launch gives it to [`render`].
//!
//! # The buffer
//!
//! Everything is little-endian and padded to four bytes. The header is two words: the bytes that
//! work-items have claimed, and the limit below which records are whole. A call claims its record
//! with one atomic addition. If that passes the limit, it lowers the limit to where its record
//! would have started, and returns -1.
//!
//! A record is a count of items, and then the items, of which the first is the format. An item is
//! an `ItemHeader` and its bytes. Strings are copied, so the buffer can be read on its own.

mod decimal;
mod format;
mod lower;
mod render;

pub use lower::lower;
pub use render::{failed_assertion, render};

/// A call with this format reports that an assertion has failed. The arguments are the file, the
/// line, the function, the three global ids, the three local ids and the condition.
pub const ASSERTION_FORMAT: &str =
    "%s:%d: %s: global id: [%lu,%lu,%lu], local id: [%lu,%lu,%lu] Assertion `%s` failed.";

/// The size of the header.
pub const HEADER_BYTES: usize = 8;

/// The header of an empty buffer that is `capacity` bytes long, header included.
pub fn empty_header(capacity: u32) -> [u8; HEADER_BYTES] {
    (u64::from(capacity) << 32 | HEADER_BYTES as u64).to_le_bytes()
}

/// How much of the buffer, header included, [`render`] needs.
pub fn used_bytes(header: &[u8; HEADER_BYTES]) -> usize {
    let Header { claimed, limit } = Header::read(header);
    claimed.min(limit) as usize
}

/// Whether some call found the buffer full.
pub fn overflowed(header: &[u8; HEADER_BYTES]) -> bool {
    let Header { claimed, limit } = Header::read(header);
    claimed > limit
}

struct Header {
    claimed: u32,
    limit: u32,
}

impl Header {
    fn read(bytes: &[u8; HEADER_BYTES]) -> Header {
        let words = u64::from_le_bytes(*bytes);
        Header { claimed: words as u32, limit: (words >> 32) as u32 }
    }
}

/// The word before an item's bytes: its kind, the size of a lane, and in 24 bits the lane count.
/// A string has a lane for each byte.
#[derive(Clone, Copy)]
struct ItemHeader {
    kind: ItemKind,
    lane_bytes: u32,
    lanes: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemKind {
    Integer,
    Float,
    Text,
}

impl ItemHeader {
    const LANES_SHIFT: u32 = 8;

    fn to_word(self) -> u32 {
        self.lanes << ItemHeader::LANES_SHIFT | self.lane_bytes << 4 | self.kind as u32
    }

    fn from_word(word: u32) -> Option<ItemHeader> {
        let kind = *[ItemKind::Integer, ItemKind::Float, ItemKind::Text].get(word as usize & 15)?;
        let lane_bytes = word >> 4 & 15;
        let lanes = word >> ItemHeader::LANES_SHIFT;
        matches!(lane_bytes, 1 | 2 | 4 | 8).then_some(ItemHeader { kind, lane_bytes, lanes })
    }
}
