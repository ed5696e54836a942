//! Making images, and queries about them (§5.3).
#![allow(unsafe_code)]

use manylane_ir::ImageKind;
use runtime::{ChannelOrder, ChannelType, Image, ImageLayout, PixelFormat};

use crate::abi::unknown_query;
use crate::memory::{Body, Flags, Origin};
use crate::prelude::*;

const TYPES: [(cl_mem_object_type, ImageKind); 6] = [
    (CL_MEM_OBJECT_IMAGE1D, ImageKind::Image1d),
    (CL_MEM_OBJECT_IMAGE1D_BUFFER, ImageKind::Image1dBuffer),
    (CL_MEM_OBJECT_IMAGE1D_ARRAY, ImageKind::Image1dArray),
    (CL_MEM_OBJECT_IMAGE2D, ImageKind::Image2d),
    (CL_MEM_OBJECT_IMAGE2D_ARRAY, ImageKind::Image2dArray),
    (CL_MEM_OBJECT_IMAGE3D, ImageKind::Image3d),
];

pub fn type_of(kind: ImageKind) -> cl_mem_object_type {
    TYPES.iter().find(|&&(_, known)| known == kind).map_or(0, |&(code, _)| code)
}

fn kind_of(code: cl_mem_object_type) -> Option<ImageKind> {
    TYPES.iter().find(|&&(known, _)| known == code).map(|&(_, kind)| kind)
}

/// Whether images of this kind have slices or layers.
pub fn has_slices(kind: ImageKind) -> bool {
    ImageLayout::max_extent(kind)[2] > 1
}

/// Tells a format that the specification does not define from one that we merely lack.
fn pixel_format(format: Option<cl_image_format>) -> Result<PixelFormat> {
    let Some(cl_image_format { image_channel_order: order, image_channel_data_type: channel }) =
        format
    else {
        bail!(InvalidImageFormat, "the format is null");
    };
    if let Some((order, channel)) =
        ChannelOrder::from_repr(order).zip(ChannelType::from_repr(channel))
    {
        let format = PixelFormat { order, channel };
        ensure!(
            format.is_supported(),
            InvalidImageFormat,
            "{order:?} cannot hold {channel:?} channels"
        );
        return Ok(format);
    }
    let is_defined = (CL_R..=CL_ABGR).contains(&order)
        && (CL_SNORM_INT8..=CL_UNORM_INT_101010_2).contains(&channel);
    ensure!(
        is_defined,
        InvalidImageFormat,
        "order {order:#x} with type {channel:#x} is not a format"
    );
    bail!(ImageFormatNotSupported, "order {order:#x} with type {channel:#x} is not supported")
}

fn c_format(format: PixelFormat) -> cl_image_format {
    cl_image_format {
        image_channel_order: format.order as u32,
        image_channel_data_type: format.channel as u32,
    }
}

pub fn create(
    context: Ref<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: In<cl_image_desc>,
    host: In<u8>,
) -> Result<Address> {
    new(context, In::NULL, flags, format, shape.read(), host)
}

pub fn create_with_properties(
    context: Ref<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: In<cl_image_desc>,
    host: In<u8>,
) -> Result<Address> {
    new(context, properties, flags, format, shape.read(), host)
}

pub fn create_2d(
    context: Ref<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    width: usize,
    height: usize,
    row_pitch: usize,
    host: In<u8>,
) -> Result<Address> {
    create_plain(
        context,
        flags,
        format,
        CL_MEM_OBJECT_IMAGE2D,
        [width, height, 1],
        [row_pitch, 0],
        host,
    )
}

pub fn create_3d(
    context: Ref<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    width: usize,
    height: usize,
    depth: usize,
    row_pitch: usize,
    slice_pitch: usize,
    host: In<u8>,
) -> Result<Address> {
    ensure!(depth > 1, InvalidImageSize, "a 3D image has more than one slice");
    create_plain(
        context,
        flags,
        format,
        CL_MEM_OBJECT_IMAGE3D,
        [width, height, depth],
        [row_pitch, slice_pitch],
        host,
    )
}

/// OpenCL 1.1's calls have no descriptor to blame, so they blame the size.
fn create_plain(
    context: Ref<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    image_type: cl_mem_object_type,
    [image_width, image_height, image_depth]: [usize; 3],
    [image_row_pitch, image_slice_pitch]: [usize; 2],
    host: In<u8>,
) -> Result<Address> {
    let shape = cl_image_desc {
        image_type,
        image_width,
        image_height,
        image_depth,
        image_array_size: 0,
        image_row_pitch,
        image_slice_pitch,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: std::ptr::null_mut(),
    };
    new(context, In::NULL, flags, format, Some(shape), host).map_err(|error| match error.kind {
        ErrorKind::InvalidImageDescriptor => Error { kind: ErrorKind::InvalidImageSize, ..error },
        _ => error,
    })
}

fn new(
    context: Ref<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: Option<cl_image_desc>,
    host: In<u8>,
) -> Result<Address> {
    Flags::new(flags)?;
    ensure!(properties.properties().len() <= 1, InvalidProperty, "images have no properties");
    let format = pixel_format(format.read())?;
    let Some((shape, kind)) = shape.and_then(|shape| Some((shape, kind_of(shape.image_type)?)))
    else {
        bail!(InvalidImageDescriptor, "the descriptor is null, or names no type of image");
    };
    ensure!(
        shape.num_mip_levels == 0 && shape.num_samples == 0,
        InvalidImageDescriptor,
        "images have neither mipmaps nor samples"
    );
    let width = shape.image_width;
    let height = shape.image_height;
    let extent = match kind {
        ImageKind::Image1d | ImageKind::Image1dBuffer => [width, 1, 1],
        ImageKind::Image1dArray => [width, 1, shape.image_array_size],
        ImageKind::Image2d | ImageKind::Image2dDepth => [width, height, 1],
        ImageKind::Image2dArray | ImageKind::Image2dArrayDepth => {
            [width, height, shape.image_array_size]
        }
        ImageKind::Image3d => [width, height, shape.image_depth],
    };
    let tight = ImageLayout::new(kind, format, extent)?;
    let slice_pitch = if has_slices(kind) { shape.image_slice_pitch } else { 0 };
    let layout = tight.with_pitches(shape.image_row_pitch, slice_pitch)?;

    // SAFETY: the descriptor is an argument of an API call.
    let parent = unsafe { Handle::new(shape.buffer) };
    if parent.is_null() && kind != ImageKind::Image1dBuffer {
        let origin = Origin::new(context, properties, flags, host.address())?;
        ensure!(
            !host.is_null() || shape.image_row_pitch == 0 && slice_pitch == 0,
            InvalidImageDescriptor,
            "pitches describe the host's memory, and none is given"
        );
        let pixels = origin.allocate(layout.size(), host).map_err(|error| match error.kind {
            ErrorKind::InvalidBufferSize => Error { kind: ErrorKind::AllocationFailure, ..error },
            _ => error,
        })?;
        return Ok(Memory::create(Body::Image(Image::over(&pixels, layout)?), origin));
    }

    let parent = parent.get::<Memory>().ok().filter(|parent| parent.origin.context == context);
    let fitting = parent.and_then(|parent| Some((layout_within(&parent, layout)?, parent)));
    let Some((layout, parent)) = fitting else {
        bail!(
            InvalidImageDescriptor,
            "the image cannot be made from the object that the descriptor names"
        );
    };
    let properties = Origin::new(context, properties, 0, Address::NULL)?.properties;
    let origin = Origin { properties, ..Origin::within(&parent, flags, 0)? };
    ensure!(host.is_null(), InvalidHostPointer, "the parent holds the pixels");
    Ok(Memory::create(Body::Image(Image::over(parent.bytes(), layout)?), origin))
}

/// The layout of an image that shares its pixels with `parent`, if the two can share.
fn layout_within(parent: &Memory, layout: ImageLayout) -> Option<ImageLayout> {
    match (&parent.body, layout.kind) {
        (Body::Buffer(_), ImageKind::Image1dBuffer | ImageKind::Image2d) => Some(layout),
        (Body::Image(image), ImageKind::Image2d) => {
            let other = ImageLayout { format: layout.format, ..*image.layout() };
            let same_pixels = layout.format.size() == image.layout().format.size();
            (same_pixels && (other.kind, other.extent) == (layout.kind, layout.extent))
                .then_some(other)
        }
        _ => None,
    }
}

pub fn formats(
    context: Ref<Context>,
    flags: cl_mem_flags,
    kind: cl_mem_object_type,
    room: cl_uint,
    out: Out<cl_image_format>,
    count: Out<cl_uint>,
) -> Result<()> {
    Flags::new(flags & !CL_MEM_KERNEL_READ_AND_WRITE)?;
    let Some(kind) = kind_of(kind) else { bail!(InvalidValue, "{kind:#x} is not a type of image") };
    ensure!(out.is_null() || room > 0, InvalidValue, "the list has no room");
    let has_images = context.inner.require_images().is_ok();
    let formats = || {
        PixelFormat::supported()
            .filter(|format| has_images && format.suits(kind))
            .filter(|format| format.is_writable() || flags & CL_MEM_READ_ONLY != 0)
    };
    count.write(formats().count() as cl_uint);
    out.write_all(formats().map(c_format).take(room as usize));
    Ok(())
}

pub fn info(memory: Ref<Memory>, name: cl_image_info, reply: Reply) -> Result<()> {
    let ImageLayout { kind, format, extent, row_pitch, slice_pitch } = *memory.image()?.layout();
    let only_if = |applies: bool, value: usize| if applies { value } else { 0 };
    let is_3d = kind == ImageKind::Image3d;
    match name {
        CL_IMAGE_FORMAT => reply.list(&[format.order as u32, format.channel as u32]),
        CL_IMAGE_ELEMENT_SIZE => reply.value(format.size()),
        CL_IMAGE_ROW_PITCH => reply.value(row_pitch),
        CL_IMAGE_SLICE_PITCH => reply.value(only_if(has_slices(kind), slice_pitch)),
        CL_IMAGE_WIDTH => reply.value(extent[0]),
        CL_IMAGE_HEIGHT => reply.value(only_if(ImageLayout::max_extent(kind)[1] > 1, extent[1])),
        CL_IMAGE_DEPTH => reply.value(only_if(is_3d, extent[2])),
        CL_IMAGE_ARRAY_SIZE => reply.value(only_if(has_slices(kind) && !is_3d, extent[2])),
        CL_IMAGE_BUFFER => {
            reply.value(memory.origin.parent.as_ref().map_or(Address::NULL, Ref::handle))
        }
        CL_IMAGE_NUM_MIP_LEVELS | CL_IMAGE_NUM_SAMPLES => reply.value(0_u32),
        _ => unknown_query(name),
    }
}
