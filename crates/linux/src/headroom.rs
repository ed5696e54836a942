//! How much more memory the process may map, under `ulimit -v` or `ulimit -d`.
//!
//! Rust and LLVM end the process when an allocation fails. So work that allocates first asks whether
//! there is room for it, and fails with an error if there is not.

use rustix::process::{Resource, getrlimit};

/// Room for the small allocations of a call, which nothing asks about.
const MARGIN: u64 = 8 << 20;

/// Each limit, and the field of `/proc/self/statm` that counts against it.
const LIMITS: [(Resource, usize); 2] = [(Resource::As, 0), (Resource::Data, 5)];

/// The lower of the two limits, if there is any.
pub fn limit() -> Option<u64> {
    LIMITS.iter().filter_map(|&(resource, _)| getrlimit(resource).current).min()
}

/// The bytes that are left, if there is a limit.
pub fn spare() -> Option<u64> {
    let under = |&(resource, field): &(Resource, usize)| {
        let limit = getrlimit(resource).current?;
        // With no room even for this text, there is none for anything else.
        let sizes = match std::fs::read_to_string("/proc/self/statm") {
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => return Some(0),
            sizes => sizes.ok()?,
        };
        let pages: u64 = sizes.split(' ').nth(field)?.parse().ok()?;
        Some(limit.saturating_sub(pages * rustix::param::page_size() as u64))
    };
    LIMITS.iter().filter_map(under).min()
}

/// Whether the process could map so many bytes and still go on.
pub fn allows(bytes: u64) -> bool {
    spare().is_none_or(|spare| spare >= bytes + MARGIN)
}
