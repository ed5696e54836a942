//! Image formats, samplers and queries.

use manylane::ChannelOrder::{self, *};
use manylane::ChannelType::{self, *};
use manylane::{Addressing, Filter, Sampler};

use crate::harness::{buffer, context, kernel, launch, run};

/// Requires that `colour` be written as `bytes`, and that those be read as `read`.
#[track_caller]
fn round_trip(
    order: ChannelOrder,
    channel: ChannelType,
    colour: [f32; 4],
    bytes: &[u8],
    read: [f32; 4],
) {
    let (suffix, ty) = match channel {
        I8 | I16 | I32 => ("i", "int"),
        U8 | U16 | U32 => ("ui", "uint"),
        _ => ("f", "float"),
    };
    let source = format!(
        "kernel void k(read_write image2d_t image, float4 colour, global float *out) {{
            write_image{suffix}(image, (int2)(0, 0), convert_{ty}4(colour));
            write_image{suffix}(image, (int2)(0, 1 << 20), ({ty}4)1);
            barrier(CLK_IMAGE_MEM_FENCE);
            vstore4(convert_float4(read_image{suffix}(image, (int2)(0, 0))), 0, out);
        }}"
    );
    let image = context().image(&[1, 1], order, channel, &vec![0u8; bytes.len()]).unwrap();
    assert_eq!(run::<f32>(&source, [1], &[&image, &colour], 4), read, "{order:?} {channel:?}");
    assert_eq!(image.to_vec::<u8>().unwrap(), bytes, "{order:?} {channel:?}");
}

#[test]
fn formats() {
    round_trip(Bgra, Unorm8, [2., 0., -1., 1.], &[0, 0, 255, 255], [1., 0., 0., 1.]);
    round_trip(Argb, I8, [1., -2., 300., 4.], &[4, 1, 254, 127], [1., -2., 127., 4.]);
    round_trip(Rg, Snorm16, [-2., f32::NAN, 1., 0.], &[0, 128, 0, 0], [-1., 0., 0., 1.]);
    round_trip(A, U16, [1., 2., 3., 70000.], &[255, 255], [0., 0., 0., 65535.]);
    round_trip(Luminance, F16, [1.5, 0., 0., 0.], &[0, 0x3e], [1.5, 1.5, 1.5, 1.]);
    round_trip(Intensity, F32, [2., 0., 0., 0.], &[0, 0, 0, 0x40], [2.; 4]);
    round_trip(Rgb, Packed565, [1., 0., 1., 0.], &[0x1f, 0xf8], [1., 0., 1., 1.]);
}

#[test]
fn srgb_is_decoded() {
    let pixels: Vec<u8> = (0..=255).flat_map(|level| [level; 4]).collect();
    let image = context().image(&[256], Srgba, Unorm8, &pixels).unwrap();
    let source = "kernel void k(image1d_t image, global float2 *out) {
        int x = get_global_id(0);
        out[x] = read_imagef(image, x).zw;
    }";
    for (level, [blue, alpha]) in run::<[f32; 2]>(source, [256], &[&image], 256).iter().enumerate()
    {
        let c = level as f32 / 255.;
        let linear = if c <= 0.04045 { c / 12.92 } else { ((c + 0.055) / 1.055).powf(2.4) };
        assert!((blue - linear).abs() < 1e-6 && (alpha - c).abs() < 1e-6, "{level}: {blue}");
    }
}

#[test]
fn samplers() {
    use Addressing::*;
    let image = context().image(&[4, 1], R, F32, &[1f32, 2., 4., 8.]).unwrap();
    let sample = kernel(
        "kernel void k(image2d_t image, sampler_t sampler, global float *at, global float *out) {
            out[get_global_id(0)] = read_imagef(image, sampler, (float2)(at[get_global_id(0)], 0.5f)).x;
        }",
    );
    let at = buffer(&[-0.375f32, 0., 0.5, 1.125, 1e30]);
    let out = buffer(&[0f32; 5]);
    for (addressing, filter, expected) in [
        (ClampToEdge, Filter::Nearest, [1., 1., 4., 8., 8.]),
        (Clamp, Filter::Nearest, [0., 1., 4., 0., 0.]),
        (Repeat, Filter::Nearest, [4., 1., 4., 1., 1.]),
        (MirroredRepeat, Filter::Nearest, [2., 1., 4., 8., 1.]),
        (ClampToEdge, Filter::Linear, [1., 1., 3., 8., 8.]),
        (Clamp, Filter::Linear, [0., 0.5, 3., 0., 0.]),
        (Repeat, Filter::Linear, [4., 4.5, 3., 1., 4.5]),
        (MirroredRepeat, Filter::Linear, [2., 1., 3., 8., 1.]),
    ] {
        let sampler = Sampler { normalized: true, addressing, filter };
        launch(&sample, [5], &[&image, &sampler, &at, &out]).unwrap();
        assert_eq!(out.to_vec().unwrap(), expected, "{addressing:?} {filter:?}");
    }
}

#[test]
fn volumes_are_filtered_and_measured() {
    let image = context().image(&[2, 3, 4], R, F32, &std::array::from_fn::<_, 24, _>(|i| i as f32));
    let source = "kernel void k(image3d_t image, global int4 *out) {
        float4 colour = read_imagef(image, CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR, (float4)(1, 2, 3, 0));
        out[0] = get_image_dim(image);
        out[1] = (int4)(convert_int2(colour.xw * 2),
            get_image_channel_order(image) == CLK_R, get_image_channel_data_type(image) == CLK_FLOAT);
    }";
    assert_eq!(run::<[i32; 4]>(source, [1], &[&image.unwrap()], 2), [[2, 3, 4, 0], [37, 2, 1, 1]]);
}

#[test]
fn resizing_reads_the_right_pixels_at_any_scale() {
    for ty in ["uchar", "half", "float"] {
        let resize = kernel(&format!(
            "kernel void k(global {ty} *in, float scale, float start, global uchar *out) {{
                int x = get_global_id(0);
                out[x] = in[min((int)(x * scale + start), 250)];
            }}"
        ));
        let levels = context().zeros::<u8>(4 * 251).unwrap();
        let out = buffer(&[0u8; 192]);
        let fill = format!(
            "kernel void k(global {ty} *out) {{ out[get_global_id(0)] = get_global_id(0); }}"
        );
        let levels = manylane::runtime::Arg::from(levels.raw());
        launch(&kernel(&fill), [251], &[&levels]).unwrap();
        for (scale, start) in [(0.25f32, 3f32), (1.25, 0.), (2.0625, 1.), (4.25, 0.), (-1., 200.)] {
            launch(&resize, [192], &[&levels, &scale, &start, &out]).unwrap();
            let expected: Vec<_> =
                (0..192).map(|x| (x as f32 * scale + start).min(250.) as u8).collect();
            assert_eq!(out.to_vec().unwrap(), expected, "{ty} by {scale}");
        }
    }
}

#[test]
fn packed_pixels_are_resized_and_reflected() {
    let bytes: Vec<u8> = (0..750u32).map(|i| (i * 89 % 251) as u8).collect();
    let pixels = buffer(&bytes);
    let out = buffer(&[0u8; 3 * 320]);
    let check = |column: &str, scale: f32, expected: &dyn Fn(i32) -> i32| {
        let copy = kernel(&format!(
            "kernel void k(global uchar *in, float scale, global uchar *out) {{
                int x = get_global_id(0);
                vstore3(vload3({column}, in), x, out);
            }}"
        ));
        launch(&copy, [320], &[&pixels, &scale, &out]).unwrap();
        let expected = (0..320).flat_map(|x| &bytes[3 * expected(x) as usize..][..3]);
        assert!(out.to_vec().unwrap().iter().eq(expected), "{column} by {scale}");
    };
    for scale in [0.25, 1.25, 2.75, 3.] {
        check("min((int)(x * scale), 249)", scale, &|x| ((x as f32 * scale) as i32).min(249));
    }
    check("min(498 - (x - 2), max(x - 2, 2 - x))", 1., &|x| (500 - x).min((x - 2).abs()));
}
