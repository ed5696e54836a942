//! Buffers and images: the runtime's, with a type of element and a queue to reach them by.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use manylane_ir::ImageKind;
use manylane_runtime::{self as runtime, Command, ImageLayout, PixelFormat, Region, ensure};

use crate::{ChannelOrder, ChannelType, Context, Result};

/// An array that kernels read and write. A clone is another name for the same memory.
///
/// A vector is an array: `float4` is `[f32; 4]`, and so is `float3`.
#[derive(Clone)]
pub struct Buffer<T> {
    context: Context,
    raw: runtime::Buffer,
    element: PhantomData<T>,
}

/// Pixels that kernels sample, read and write.
#[derive(Clone)]
pub struct Image {
    context: Context,
    raw: runtime::Image,
}

impl Context {
    /// A buffer that starts as a copy of `data`.
    pub fn buffer<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let raw = runtime::Buffer::from_bytes(self.queue().context(), cast_slice(data))?;
        Ok(Buffer { context: self.clone(), raw, element: PhantomData })
    }

    /// A buffer of `len` zeros.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let raw = runtime::Buffer::new(self.queue().context(), len.saturating_mul(size_of::<T>()))?;
        self.queue().enqueue(Command::fill(Region::whole(&raw), &[0])?, &[])?;
        Ok(Buffer { context: self.clone(), raw, element: PhantomData })
    }

    /// A 1D, 2D or 3D image that starts as a copy of `pixels`, row after row.
    pub fn image<T: Pod>(
        &self,
        size: &[usize],
        order: ChannelOrder,
        channel: ChannelType,
        pixels: &[T],
    ) -> Result<Image> {
        let (kind, extent) = match *size {
            [width] => (ImageKind::Image1d, [width, 1, 1]),
            [width, height] => (ImageKind::Image2d, [width, height, 1]),
            [width, height, depth] => (ImageKind::Image3d, [width, height, depth]),
            _ => runtime::bail!(InvalidImageSize, "an image has 1 to 3 dimensions"),
        };
        self.image_with_layout(
            ImageLayout::new(kind, PixelFormat { order, channel }, extent)?,
            pixels,
        )
    }

    /// Like [`Context::image`], for arrays of images and for padded rows.
    pub fn image_with_layout<T: Pod>(&self, layout: ImageLayout, pixels: &[T]) -> Result<Image> {
        let raw = runtime::Image::from_bytes(self.queue().context(), layout, cast_slice(pixels))?;
        Ok(Image { context: self.clone(), raw })
    }

    fn read<T: Pod>(&self, region: Region, into: &mut [T]) -> Result<()> {
        self.queue().read(region, cast_slice_mut(into))
    }

    fn read_to_vec<T: Pod>(&self, region: Region) -> Result<Vec<T>> {
        let mut data = bytemuck::zeroed_vec(region.size() / size_of::<T>().max(1));
        self.read(region, &mut data).map(|()| data)
    }
}

impl<T: Pod> Buffer<T> {
    /// The number of elements.
    #[expect(clippy::len_without_is_empty, reason = "OpenCL has no empty buffers")]
    pub fn len(&self) -> usize {
        self.raw.size() / size_of::<T>()
    }

    /// Waits for earlier launches, and copies the contents out.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.context.read_to_vec(Region::whole(&self.raw))
    }

    /// Waits for earlier launches, and fills `into` with the elements from `start` on.
    pub fn read(&self, start: usize, into: &mut [T]) -> Result<()> {
        self.context.read(self.region(start, into)?, into)
    }

    /// Waits for earlier launches, and replaces the elements from `start` on.
    pub fn write(&self, start: usize, data: &[T]) -> Result<()> {
        self.context.queue().write(self.region(start, data)?, cast_slice(data))
    }

    /// The same memory, as elements of another type.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let size = self.raw.size();
        let element = size_of::<U>();
        ensure!(
            size.is_multiple_of(element),
            InvalidBufferSize,
            "{size} bytes are not whole elements of {element}"
        );
        Ok(Buffer { context: self.context.clone(), raw: self.raw.clone(), element: PhantomData })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn raw(&self) -> &runtime::Buffer {
        &self.raw
    }

    fn region(&self, start: usize, like: &[T]) -> Result<Region> {
        Region::new(&self.raw, start.saturating_mul(size_of::<T>()), size_of_val(like))
    }
}

impl Image {
    /// Waits for earlier launches, and copies the pixels out, row after row.
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        self.context.read_to_vec(self.raw.region([0; 3], self.raw.layout().extent)?)
    }

    pub fn raw(&self) -> &runtime::Image {
        &self.raw
    }
}
