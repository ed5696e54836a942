//! Boxes of bytes, in buffers and in the host's memory.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::device::{Place, Strided};
use crate::memory::{Side, Site, Use, unified};
use crate::{Buffer, HostView, Result, bail, ensure};

/// A box of bytes that has been checked to lie within its buffer.
#[derive(Clone)]
pub struct Region {
    /// `None` for the host's memory, where `span` holds addresses.
    buffer: Option<Buffer>,
    /// From the first byte to the end of the last.
    span: Range<usize>,
    /// Bytes in a row, rows, and slices.
    extent: [usize; 3],
    /// The distances between rows and between slices.
    pitches: [usize; 2],
}

impl Region {
    /// Consecutive bytes of a buffer.
    pub fn new(buffer: &Buffer, offset: usize, size: usize) -> Result<Region> {
        Region::strided(buffer, offset, [size, 1, 1], [size; 2])
    }

    pub fn whole(buffer: &Buffer) -> Region {
        let size = buffer.size();
        Region {
            buffer: Some(buffer.clone()),
            span: 0..size,
            extent: [size, 1, 1],
            pitches: [size; 2],
        }
    }

    /// Rows of `extent[0]` bytes, whose rows and slices lie `pitches` apart.
    pub fn strided(
        buffer: &Buffer,
        offset: usize,
        extent: [usize; 3],
        pitches: [usize; 2],
    ) -> Result<Region> {
        let span = buffer.check_range(offset, span_size(extent, pitches)?)?;
        Ok(Region { buffer: Some(buffer.clone()), span, extent, pitches })
    }

    /// A box in the host's memory, or in shared virtual memory.
    ///
    /// # Safety
    /// The box is valid, and nothing else uses it, until each command that is made with it has
    /// finished.
    pub unsafe fn host(data: *const u8, extent: [usize; 3], pitches: [usize; 2]) -> Result<Region> {
        let start = data as usize;
        let Some(end) = start.checked_add(span_size(extent, pitches)?) else {
            bail!(InvalidValue, "the region passes the end of memory");
        };
        Ok(Region { buffer: None, span: start..end, extent, pitches })
    }

    pub fn extent(&self) -> [usize; 3] {
        self.extent
    }

    /// The number of bytes in the box.
    pub fn size(&self) -> usize {
        self.extent.iter().product()
    }

    /// The pitches that a box of this extent has when there are no gaps.
    pub fn tight_pitches([width, height, _]: [usize; 3]) -> [usize; 2] {
        [width, width.saturating_mul(height)]
    }

    /// Where the host sees the first byte while the region is mapped.
    pub fn host_view(&self) -> Result<HostView> {
        let mut view = HostView::new(self.buffer.as_ref().expect("only buffers are mapped"))?;
        view.address += self.span.start;
        Ok(view)
    }

    /// The same bytes with rows and slices swapped, if there is only one of either.
    pub fn transposed(self) -> Region {
        let [width, height, depth] = self.extent;
        let [row, slice] = self.pitches;
        match (height, depth) {
            (1, _) => Region { extent: [width, depth, 1], pitches: [slice, slice * depth], ..self },
            (_, 1) => Region { extent: [width, 1, height], pitches: [row, row], ..self },
            _ => self,
        }
    }

    pub(crate) fn buffer(&self) -> Option<&Buffer> {
        self.buffer.as_ref()
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Brings the bytes to one side, and says where they are there.
    pub(super) fn acquire(&self, site: Site, side: Side, usage: Use) -> Result<Strided> {
        let has_gaps = self.size() < self.span.len();
        let usage = if usage == Use::Overwrite && has_gaps { Use::Update } else { usage };
        let start = match &self.buffer {
            Some(buffer) => buffer.acquire(site, side, self.span.clone(), usage)?,
            None if !site.device.uses_host_memory() && unified::is_on_device(self.span.start) => {
                Place::Device(self.span.start as u64)
            }
            None => Place::Host(self.span.start as u64),
        };
        Ok(Strided { start, row_pitch: self.pitches[0], slice_pitch: self.pitches[1] })
    }

    /// Whether the two have a byte in common.
    pub(super) fn overlaps(&self, other: &Region) -> bool {
        let bases = match (&self.buffer, &other.buffer) {
            (Some(ours), Some(theirs)) => ours.starts_beside(theirs),
            (None, None) => Some([0, 0]),
            _ => None,
        };
        let Some([our_base, their_base]) = bases else { return false };
        if our_base + self.span.end <= their_base + other.span.start
            || their_base + other.span.end <= our_base + self.span.start
        {
            return false;
        }
        // Rows come in rising order, so the two lists can be walked together.
        let mut theirs = other.rows(their_base).peekable();
        self.rows(our_base).any(|row| {
            while theirs.next_if(|their| their.end <= row.start).is_some() {}
            theirs.peek().is_some_and(|their| their.start < row.end)
        })
    }

    fn rows(&self, base: usize) -> impl Iterator<Item = Range<usize>> {
        let [width, height, depth] = self.extent;
        let [row_pitch, slice_pitch] = self.pitches;
        let first = base + self.span.start;
        let slice = move |z| (0..height).map(move |y| first + y * row_pitch + z * slice_pitch);
        (0..depth).flat_map(slice).map(move |start| start..start + width)
    }
}

/// The distance from the first byte of a box to the end of its last.
fn span_size([width, height, depth]: [usize; 3], [row, slice]: [usize; 2]) -> Result<usize> {
    ensure!(width > 0 && height > 0 && depth > 0, InvalidValue, "a region cannot be empty");
    ensure!(
        row >= width && slice >= row.saturating_mul(height),
        InvalidValue,
        "pitches of {row} and {slice} bytes are too small for {height} rows of {width}"
    );
    let slices = slice.saturating_mul(depth - 1);
    Ok(slices.saturating_add(row.saturating_mul(height - 1)).saturating_add(width))
}

/// Joins rows, and then slices, that follow one another in every one of `boxes`.
pub(super) fn join_rows<const N: usize>(
    [mut width, mut height, mut depth]: [usize; 3],
    mut boxes: [Strided; N],
) -> ([usize; 3], [Strided; N]) {
    for _ in 0..2 {
        if height == 1 || boxes.iter().all(|strided| strided.row_pitch == width) {
            (width, height, depth) = (width * height, depth, 1);
            boxes.iter_mut().for_each(|strided| strided.row_pitch = strided.slice_pitch);
        }
    }
    ([width, height, depth], boxes)
}
