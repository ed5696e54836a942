use crate::harness::*;

pub fn image(
    rig: &Rig,
    order: u32,
    channel: u32,
    image_type: u32,
    [width, height, depth]: [usize; 3],
) -> Result<cl_mem, cl_int> {
    let format = cl_image_format { image_channel_order: order, image_channel_data_type: channel };
    let shape = cl_image_desc {
        image_type,
        image_width: width,
        image_height: height,
        image_depth: depth,
        image_array_size: depth,
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    };
    create!(clCreateImage(rig.context, 0, &raw const format, &raw const shape, null_mut()))
}

fn read(rig: &Rig, image: cl_mem, extent: [usize; 3]) -> Vec<u8> {
    let pixel = query!(usize, clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE))[0];
    let mut bytes = vec![0; pixel * extent.iter().product::<usize>()];
    let data = bytes.as_mut_ptr().cast();
    ok!(clEnqueueReadImage(
        rig.queue,
        image,
        CL_TRUE,
        [0; 3].as_ptr(),
        extent.as_ptr(),
        0,
        0,
        data,
        0,
        null(),
        null_mut()
    ));
    bytes
}

#[test]
fn wrong_images_get_the_specified_codes() {
    let rig = Rig::new();
    for (order, channel, kind, extent, code) in [
        (CL_BGRA, CL_FLOAT, CL_MEM_OBJECT_IMAGE2D, [1; 3], CL_INVALID_IMAGE_FORMAT_DESCRIPTOR),
        (CL_Rx, CL_FLOAT, CL_MEM_OBJECT_IMAGE2D, [1; 3], CL_IMAGE_FORMAT_NOT_SUPPORTED),
        (CL_R, CL_FLOAT, CL_MEM_OBJECT_BUFFER, [1; 3], CL_INVALID_IMAGE_DESCRIPTOR),
        (CL_R, CL_FLOAT, CL_MEM_OBJECT_IMAGE1D_BUFFER, [1; 3], CL_INVALID_IMAGE_DESCRIPTOR),
        (CL_R, CL_FLOAT, CL_MEM_OBJECT_IMAGE3D, [1, 1, usize::MAX], CL_INVALID_IMAGE_SIZE),
    ] {
        assert_eq!(image(&rig, order, channel, kind, extent), Err(code));
    }
}

#[test]
fn fills_convert_their_colour() {
    let rig = Rig::new();
    let floats = [1.5_f32, 0.5, -1.0, 0.25].map(f32::to_bits);
    let integers = [300, -300, 5, 6].map(i32::cast_unsigned);
    let cases: [(_, _, _, &[u8]); 7] = [
        (CL_BGRA, CL_UNORM_INT8, floats, &[0, 128, 255, 64]),
        (CL_sRGBA, CL_UNORM_INT8, floats, &[255, 188, 0, 64]),
        (CL_ARGB, CL_SNORM_INT8, floats, &[32, 127, 64, 0x81]),
        (CL_RGB, CL_UNORM_SHORT_565, floats, &[0x00, 0xfc]),
        (CL_A, CL_HALF_FLOAT, floats, &[0x00, 0x34]),
        (CL_RG, CL_SIGNED_INT8, integers, &[127, 0x80]),
        (CL_RA, CL_UNSIGNED_INT8, integers, &[255, 6]),
    ];
    for (order, channel, color, pixel) in cases {
        let image = image(&rig, order, channel, CL_MEM_OBJECT_IMAGE3D, [3, 2, 2]).unwrap();
        let color = color.as_ptr().cast();
        let extent = [3, 2, 2];
        ok!(clEnqueueFillImage(
            rig.queue,
            image,
            color,
            [0; 3].as_ptr(),
            extent.as_ptr(),
            0,
            null(),
            null_mut()
        ));
        assert_eq!(read(&rig, image, extent), pixel.repeat(12), "order {order:#x}");
    }
}

#[test]
fn the_layers_of_a_1d_array_are_copied_as_rows() {
    let rig = Rig::new();
    let bytes = |kind, extent| image(&rig, CL_R, CL_UNSIGNED_INT8, kind, extent).unwrap();
    let array = bytes(CL_MEM_OBJECT_IMAGE1D_ARRAY, [3, 0, 3]);
    let flat = bytes(CL_MEM_OBJECT_IMAGE2D, [2, 2, 0]);
    let zero = [0; 3];
    let data = [1_u8, 2, 3, 4, 5, 6, 7, 8, 9];
    ok!(clEnqueueWriteImage(
        rig.queue,
        array,
        CL_TRUE,
        zero.as_ptr(),
        [3, 3, 1].as_ptr(),
        0,
        0,
        data.as_ptr().cast(),
        0,
        null(),
        null_mut()
    ));
    ok!(clEnqueueCopyImage(
        rig.queue,
        array,
        flat,
        [1, 1, 0].as_ptr(),
        zero.as_ptr(),
        [2, 2, 1].as_ptr(),
        0,
        null(),
        null_mut()
    ));
    assert_eq!(read(&rig, flat, [2, 2, 1]), [5, 6, 8, 9]);
    ok!(clEnqueueCopyImage(
        rig.queue,
        flat,
        array,
        zero.as_ptr(),
        zero.as_ptr(),
        [2, 2, 1].as_ptr(),
        0,
        null(),
        null_mut()
    ));
    assert_eq!(read(&rig, array, [3, 3, 1]), [5, 6, 3, 8, 9, 6, 7, 8, 9]);
}

#[test]
fn a_kernel_samples_an_image() {
    let rig = Rig::new();
    let image = image(&rig, CL_R, CL_UNSIGNED_INT8, CL_MEM_OBJECT_IMAGE2D, [2, 1, 0]).unwrap();
    let data = [10_u8, 20];
    ok!(clEnqueueWriteImage(
        rig.queue,
        image,
        CL_TRUE,
        [0; 3].as_ptr(),
        [2, 1, 1].as_ptr(),
        0,
        0,
        data.as_ptr().cast(),
        0,
        null(),
        null_mut()
    ));
    let sampler = create!(clCreateSampler(
        rig.context,
        CL_FALSE,
        CL_ADDRESS_CLAMP_TO_EDGE,
        CL_FILTER_NEAREST
    ))
    .unwrap();
    let kernel = rig.kernel(
        "kernel void k(global uint *out, read_only image2d_t image, sampler_t sampler) {
            int x = get_global_id(0);
            out[x] = read_imageui(image, sampler, (int2)(x - 1, 0)).x;
        }",
    );
    assert_eq!(
        (set(kernel, 1, &sampler), set(kernel, 2, &image)),
        (CL_INVALID_MEM_OBJECT, CL_INVALID_SAMPLER)
    );
    assert_eq!(cl!(clSetKernelArg(kernel, 2, 8, null())), CL_INVALID_SAMPLER);
    assert_eq!((set(kernel, 1, &image), set(kernel, 2, &sampler)), (CL_SUCCESS, CL_SUCCESS));
    assert_eq!(rig.results(kernel, 4), [10, 10, 20, 20]);
}

#[test]
fn depth_images_hold_one_float_a_pixel() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "kernel void k(read_only image2d_depth_t from, write_only image2d_array_depth_t to) {
            int x = get_global_id(0);
            sampler_t blend = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;
            float depth = x ? read_imagef(from, blend, (float2)(2, 0.5f)) : read_imagef(from, (int2)0);
            write_imagef(to, (int4)(x, 0, get_image_array_size(to) - get_image_dim(from).y, 0), depth);
        }",
    );
    let from = image(&rig, CL_DEPTH, CL_FLOAT, CL_MEM_OBJECT_IMAGE2D, [2, 1, 1]).unwrap();
    let to = image(&rig, CL_DEPTH, CL_UNORM_INT16, CL_MEM_OBJECT_IMAGE2D_ARRAY, [2, 1, 2]).unwrap();
    for (image, depth, extent) in [(from, 0.4_f32, [2, 1, 1]), (to, 1.0, [2, 1, 2])] {
        let depth = (&raw const depth).cast();
        ok!(clEnqueueFillImage(
            rig.queue,
            image,
            depth,
            [0; 3].as_ptr(),
            extent.as_ptr(),
            0,
            null(),
            null_mut()
        ));
    }
    let colour = image(&rig, CL_R, CL_FLOAT, CL_MEM_OBJECT_IMAGE2D, [2, 1, 1]).unwrap();
    assert_eq!(set(kernel, 0, &colour), CL_INVALID_MEM_OBJECT);
    assert_eq!([set(kernel, 0, &from), set(kernel, 1, &to), rig.launch(kernel, 2, None)], [0; 3]);
    // The second is halfway to the border, which is 0.
    let expected = [0xffff_u16, 0xffff, 0x6666, 0x3333];
    assert_eq!(read(&rig, to, [2, 1, 2]), expected.map(u16::to_le_bytes).concat());
    let solid = image(&rig, CL_DEPTH, CL_FLOAT, CL_MEM_OBJECT_IMAGE3D, [2; 3]);
    assert_eq!(solid, Err(CL_IMAGE_FORMAT_NOT_SUPPORTED));
}

#[test]
fn intels_blocks_move_an_images_bytes_as_they_are() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "__attribute__((intel_reqd_sub_group_size(4)))
        kernel void k(global uint *out, read_write image2d_t image) {
            uint i = get_global_id(0), word = 0x03020100 + 0x04040404 * i;
            intel_sub_group_block_write2(image, (int2)0, (uint2)(word, word + 0x10101010));
            sub_group_barrier(CLK_IMAGE_MEM_FENCE);
            out[i] = intel_sub_group_block_read_us2(image, (int2)(7, 1)).y;
        }",
    );
    // The fourth word of each row is dropped, and reads beyond the edges repeat the third.
    let pixels = image(&rig, CL_RGBA, CL_UNORM_INT8, CL_MEM_OBJECT_IMAGE2D, [3, 2, 1]).unwrap();
    let out = rig.buffer(&[0; 4]);
    assert_eq!(
        [set(kernel, 0, &out), set(kernel, 1, &pixels), rig.launch(kernel, 4, Some(4))],
        [0; 3]
    );
    assert_eq!(rig.read(out), [0x1817, 0x1a19, 0x181b, 0x1a19]);
    assert_eq!(read(&rig, pixels, [3, 2, 1]), Vec::from_iter((0..12).chain(16..28)));
}
