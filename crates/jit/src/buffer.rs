//! Arrays that pipelines read and write.
//!
//! A kernel's buffer is flat, belongs to a context and is reached only through a queue. These have
//! dimensions, are indexed on the host, and may visit another maker's device.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};

use manylane_pipeline::{Dim, Element, ErrorKind, Result, Type, ensure};
use smallvec::SmallVec;

use super::{Accelerator, Residence, Storage, Target};

/// An array that owns its elements. The first dimension is the one whose elements are adjacent.
///
/// It keeps a copy on the GPU of the last pipeline that used it, and is transferred only when one
/// side needs what the other has changed. So reading an element may wait for the GPU, and panics if
/// that has failed: [`Buffer::copy_to_host`] returns the error instead.
pub struct Buffer<T> {
    elements: Storage<T>,
    dims: Vec<Dim>,
    residence: Residence,
}

const FETCHED: &str = "the buffer's contents could not be fetched from the GPU";

/// Dimensions that start at 0 and leave no gaps.
pub(crate) fn dense(extents: &[usize]) -> Result<(Vec<Dim>, usize)> {
    let too_large =
        || ErrorKind::Limit.error(format!("a buffer of {extents:?} elements is too large"));
    let mut dims = Vec::new();
    let mut count = 1usize;
    for &extent in extents {
        let fields = extent.try_into().ok().zip(count.try_into().ok());
        dims.push(
            fields.map(|(extent, stride)| Dim { min: 0, extent, stride }).ok_or_else(too_large)?,
        );
        count = count.checked_mul(extent).ok_or_else(too_large)?;
    }
    Ok((dims, count))
}

impl<T: Element> Buffer<T> {
    /// The dimensions are dense, and hold exactly the elements.
    fn of(elements: Storage<T>, dims: Vec<Dim>) -> Buffer<T> {
        let start = elements.as_ptr();
        let all = View::within(start, elements.len(), &dims, true).expect("it has its elements");
        // SAFETY: the elements never move, and each method that reaches them tells the residence.
        Buffer { residence: unsafe { Residence::of(&all) }, elements, dims }
    }

    /// A buffer of zeros.
    pub fn new(extents: &[usize]) -> Result<Buffer<T>> {
        let (dims, count) = dense(extents)?;
        Ok(Buffer::of(Storage::zeroed(count), dims))
    }

    pub fn from_vec(extents: &[usize], elements: Vec<T>) -> Result<Buffer<T>> {
        let (dims, count) = dense(extents)?;
        ensure!(
            count == elements.len(),
            "{extents:?} makes {count} elements, not {}",
            elements.len()
        );
        Ok(Buffer::of(elements.into(), dims))
    }

    /// A buffer with `element(coordinates)` at each point.
    pub fn from_fn(extents: &[usize], mut element: impl FnMut(&[i32]) -> T) -> Result<Buffer<T>> {
        let (dims, count) = dense(extents)?;
        let mut site = vec![0; extents.len()];
        let at = |index: usize| {
            site.iter_mut().zip(&dims).for_each(|(at, dim)| {
                *at = (index / dim.stride as usize % dim.extent as usize) as i32
            });
            element(&site)
        };
        let mut elements = Storage::zeroed(count);
        elements.iter_mut().zip((0..count).map(at)).for_each(|(place, value)| *place = value);
        Ok(Buffer::of(elements, dims))
    }

    /// Makes the coordinates start at `mins`.
    pub fn with_mins(mut self, mins: &[i32]) -> Buffer<T> {
        self.dims.iter_mut().zip(mins).for_each(|(dim, &min)| dim.min = min);
        self
    }

    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    pub fn as_slice(&self) -> &[T] {
        self.copy_to_host().expect(FETCHED);
        &self.elements
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        self.residence.give_to_host().expect(FETCHED);
        &mut self.elements
    }

    pub fn into_vec(self) -> Vec<T> {
        self.copy_to_host().expect(FETCHED);
        self.elements.into_vec()
    }

    pub fn view(&self) -> View<'_> {
        self.view_as(false)
    }

    pub fn view_mut(&mut self) -> View<'_> {
        self.view_as(true)
    }

    fn view_as(&self, writable: bool) -> View<'_> {
        let start = self.elements.as_ptr();
        let length = self.elements.len();
        let view = View::within(start, length, &self.dims, writable).expect("it has its elements");
        View { residence: Some(&self.residence), ..view }
    }

    /// Gives the target's GPU a copy ahead of need. Operators then run there.
    pub fn copy_to_device(&self, target: &Target) -> Result<()> {
        self.residence.copy_to_device(&Accelerator::required_by(target)?)
    }

    /// Waits for any results on the GPU, and fetches them.
    pub fn copy_to_host(&self) -> Result<()> {
        self.residence.copy_to_host()
    }

    /// Waits for the GPU, and fetches nothing.
    pub fn device_sync(&self) -> Result<()> {
        self.residence.device_sync()
    }

    /// Where the contents are, with Halide's other ways to ask and to change that.
    pub fn residence(&self) -> &Residence {
        &self.residence
    }

    fn position(&self, site: &[i32]) -> usize {
        let has = |(dim, at): (&Dim, &i32)| {
            at.checked_sub(dim.min).is_some_and(|at| (0..dim.extent).contains(&at))
        };
        assert!(
            site.len() == self.dims.len() && self.dims.iter().zip(site).all(has),
            "{site:?} is outside {:?}",
            self.dims
        );
        self.dims
            .iter()
            .zip(site)
            .map(|(dim, at)| (at - dim.min) as usize * dim.stride as usize)
            .sum()
    }
}

impl<T: Element> Clone for Buffer<T> {
    fn clone(&self) -> Buffer<T> {
        Buffer::of(self.as_slice().into(), self.dims.clone())
    }
}

impl<T: Element + PartialEq> PartialEq for Buffer<T> {
    fn eq(&self, other: &Buffer<T>) -> bool {
        self.dims == other.dims && self.as_slice() == other.as_slice()
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dims = &self.dims;
        let elements = &self.as_slice();
        f.debug_struct("Buffer").field("dims", dims).field("elements", elements).finish()
    }
}

impl<T: Element, const N: usize> Index<[i32; N]> for Buffer<T> {
    type Output = T;

    fn index(&self, site: [i32; N]) -> &T {
        &self.as_slice()[self.position(&site)]
    }
}

impl<T: Element, const N: usize> IndexMut<[i32; N]> for Buffer<T> {
    fn index_mut(&mut self, site: [i32; N]) -> &mut T {
        let position = self.position(&site);
        &mut self.as_mut_slice()[position]
    }
}

/// Borrowed elements, with any strides.
#[derive(Debug)]
pub struct View<'a> {
    ty: Type,
    /// The element at the min of each dimension.
    origin: *mut u8,
    dims: SmallVec<[Dim; 4]>,
    writable: bool,
    /// Without one, the host's memory is current before and after each call.
    residence: Option<&'a Residence>,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view stands for a slice of plain numbers, and only its owner can write through it.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}

/// The offsets from the origin, in elements, that some dimensions reach.
fn reach(dims: &[Dim]) -> Range<i64> {
    if dims.iter().any(|dim| dim.extent <= 0) {
        return 0..0;
    }
    let steps = || dims.iter().map(|dim| i64::from(dim.extent - 1) * i64::from(dim.stride));
    let total =
        |steps: &mut dyn Iterator<Item = i64>, start| steps.fold(start, i64::saturating_add);
    total(&mut steps().map(|it| it.min(0)), 0)..total(&mut steps().map(|it| it.max(0)), 1)
}

/// Copies elements of `size` bytes, and leaves alone the gaps between them, which may be another
/// array's.
///
/// # Safety
/// Each element that `dims` reach must be readable from `from`, and writable from `to`.
pub(crate) unsafe fn copy_elements(to: *mut u8, from: *const u8, dims: &[Dim], size: usize) {
    // SAFETY: each copy is of a part of what the caller vouches for.
    unsafe {
        match *dims {
            [] => to.copy_from_nonoverlapping(from, size),
            [Dim { extent, stride: 1, .. }] => {
                to.copy_from_nonoverlapping(from, extent as usize * size)
            }
            [ref inner @ .., outer] => {
                for at in 0..outer.extent as isize {
                    let offset = at * outer.stride as isize * size as isize;
                    copy_elements(to.offset(offset), from.offset(offset), inner, size);
                }
            }
        }
    }
}

impl<'a> View<'a> {
    /// The slice starts with the element at the lowest address, whatever the signs of the strides.
    pub fn of<T: Element>(elements: &'a [T], dims: &[Dim]) -> Result<View<'a>> {
        View::within(elements.as_ptr().cast_mut(), elements.len(), dims, false)
    }

    /// Like [`View::of`], for an output.
    pub fn of_mut<T: Element>(elements: &'a mut [T], dims: &[Dim]) -> Result<View<'a>> {
        View::within(elements.as_mut_ptr(), elements.len(), dims, true)
    }

    fn within<T: Element>(
        start: *mut T,
        length: usize,
        dims: &[Dim],
        writable: bool,
    ) -> Result<View<'a>> {
        let reach = reach(dims);
        let needed = reach.end.abs_diff(reach.start);
        ensure!(
            needed <= length as u64,
            "the dimensions reach over {needed} elements, but there are {length}"
        );
        let origin = start.wrapping_offset(-reach.start as isize).cast();
        // SAFETY: the dimensions stay within the slice, which is borrowed for `'a`.
        unsafe { View::from_raw(T::TYPE, origin, dims, writable) }
    }

    /// A view of foreign memory.
    ///
    /// # Safety
    /// For all of `'a`, the memory from the lowest to the highest element that `dims` reach from
    /// `origin` must be readable, and the elements must be writable if that is claimed.
    pub unsafe fn from_raw(
        ty: Type,
        origin: *mut u8,
        dims: &[Dim],
        writable: bool,
    ) -> Result<View<'a>> {
        for dim in dims {
            ensure!(dim.extent >= 0, "a buffer has a negative extent");
            let ends = [i64::from(dim.min), i64::from(dim.min) + i64::from(dim.extent)];
            ensure!(
                ends.iter().all(|end| end.abs() < i32::MAX.into()),
                "a buffer's coordinates do not fit in an int32"
            );
        }
        let view =
            View { ty, origin, dims: dims.into(), writable, residence: None, memory: PhantomData };
        ensure!(view.is_aligned_for(ty), "a buffer of {ty} is not aligned");
        Ok(view)
    }

    /// Says that the contents may be on a device.
    ///
    /// # Safety
    /// The elements are among those of the residence.
    pub unsafe fn with_residence(self, residence: &'a Residence) -> View<'a> {
        View { residence: Some(residence), ..self }
    }

    pub fn residence(&self) -> Option<&'a Residence> {
        self.residence
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    pub fn is_empty(&self) -> bool {
        self.dims.iter().any(|dim| dim.extent == 0)
    }

    /// The bytes of the elements, without any gaps.
    pub(super) fn size_in_bytes(&self) -> usize {
        let extents = self.dims.iter().map(|dim| dim.extent as usize);
        extents.fold(self.ty.bytes() as usize, usize::saturating_mul)
    }

    /// Whether two views that are not empty are known to share an element. Interleaved ones do not.
    pub(super) fn surely_overlaps(&self, other: &View) -> bool {
        let ours = self.addresses();
        let theirs = other.addresses();
        let room = ours.end.max(theirs.end) - ours.start.min(theirs.start);
        self.origin == other.origin || self.size_in_bytes() + other.size_in_bytes() > room
    }

    /// Whether elements of `ty` could start where this does.
    pub fn is_aligned_for(&self, ty: Type) -> bool {
        self.is_empty() || self.origin.addr().is_multiple_of(ty.bytes() as usize)
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    pub(super) fn origin(&self) -> *mut u8 {
        self.origin
    }

    /// The same elements, to be read.
    pub fn shared(&self) -> View<'_> {
        View { dims: self.dims.clone(), writable: false, ..*self }
    }

    /// The same memory in another shape, and perhaps as another type that is not `bool`. It must
    /// reach no further.
    pub fn recast(self, ty: Type, dims: &[Dim]) -> Result<View<'a>> {
        // SAFETY: nothing sees the view unless it proves to lie within this one.
        let view = unsafe { View::from_raw(ty, self.origin, dims, self.writable) }?;
        let old = self.addresses();
        let new = view.addresses();
        ensure!(
            new.is_empty() || old.start <= new.start && new.end <= old.end,
            "a view cannot grow"
        );
        Ok(View { residence: self.residence, ..view })
    }

    /// From the lowest byte to just past the highest.
    pub(super) fn addresses(&self) -> Range<usize> {
        let Range { start, end } = reach(&self.dims);
        let at = |offset: i64| {
            self.origin
                .addr()
                .wrapping_add_signed(offset.saturating_mul(self.ty.bytes().into()) as isize)
        };
        at(start)..at(end)
    }

    /// A copy of the bytes from the lowest to the highest, and the origin's position among them.
    pub(super) fn to_bytes(&self) -> Result<(Vec<u8>, usize)> {
        let addresses = self.addresses();
        if addresses.is_empty() {
            return Ok((Vec::new(), 0));
        }
        self.residence.map_or(Ok(()), Residence::copy_to_host)?;
        let lead = self.origin.addr() - addresses.start;
        // SAFETY: a view's whole range is readable.
        let bytes = unsafe { std::slice::from_raw_parts(self.origin.sub(lead), addresses.len()) };
        Ok((bytes.to_vec(), lead))
    }

    /// Points the view at a copy of its memory.
    ///
    /// # Safety
    /// The copy must be kept while the view is used.
    pub(super) unsafe fn detach(&mut self) -> Result<Vec<u64>> {
        let (bytes, lead) = self.to_bytes()?;
        let mut aligned: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
        self.origin = aligned.as_mut_ptr().cast::<u8>().wrapping_add(lead);
        self.residence = None;
        Ok(aligned)
    }
}
