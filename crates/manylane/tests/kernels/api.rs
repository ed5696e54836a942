//! The Rust API itself.

use manylane::{Bytes, ChannelOrder, ChannelType, ErrorKind, Filter, Grid, Local, Sampler};

use crate::harness::{buffer, build_error, check, context, kernel, launch, run};

#[test]
fn work_items_are_numbered() {
    check(
        "kernel void k(global int *out) { out[get_global_id(0)] = get_global_id(0) * 3; }",
        &[0, 3, 6],
    );
    let source = "kernel void k(global uint *out) {
        out[get_global_linear_id()] = get_global_id(0) * 100 + get_global_id(1) * 10 + get_local_id(0);
    }";
    let grid = Grid::new([3, 2]).local([2, 1]).offset([5, 1]);
    assert_eq!(run::<u32>(source, grid, &[], 6), [510, 611, 710, 520, 621, 720]);
}

#[test]
fn every_kind_of_argument() {
    let source = "typedef struct { int a, b; } Pair;
        kernel void k(char c, float3 v, Pair pair, local float *spare, image2d_t image, sampler_t s,
                      global float *out) {
            *spare = c;
            vstore4((float4)(*spare, v.z, pair.b, read_imagef(image, s, (float2)(1, 0.5f)).x), 0, out);
        }";
    let image =
        context().image(&[2, 1], ChannelOrder::R, ChannelType::F32, &[1.0f32, 2.0]).unwrap();
    let linear = Sampler { filter: Filter::Linear, ..Sampler::default() };
    let vector = [1.0f32, 2.0, 3.0];
    let pair = Bytes([4, 5]);
    let out = run::<f32>(source, [1], &[&-7i8, &vector, &pair, &Local(4), &image, &linear], 4);
    assert_eq!(out, [-7.0, 3.0, 5.0, 1.5]);
    assert_eq!(image.to_vec::<f32>().unwrap(), [1.0, 2.0]);
}

#[test]
fn parts_of_buffers() {
    let numbers = buffer(&[1u16, 2, 3, 4]);
    numbers.write(1, &[20, 30]).unwrap();
    let mut tail = [0; 2];
    numbers.read(2, &mut tail).unwrap();
    assert_eq!(tail, [30, 4]);
    assert_eq!(numbers.cast::<u32>().unwrap().to_vec().unwrap(), [20 << 16 | 1, 4 << 16 | 30]);
    assert_eq!(numbers.read(3, &mut tail).unwrap_err().kind, ErrorKind::InvalidValue);
    assert!(numbers.cast::<[u8; 3]>().is_err());
    assert!(context().zeros::<u64>(usize::MAX / 2).is_err());
}

#[test]
fn wrong_launches_are_refused() {
    let kernel = kernel("kernel void k(global float *x, float by) { x[get_global_id(0)] *= by; }");
    let floats = buffer(&[1.0f32; 4]);
    let doubles = buffer(&[1.0f64; 4]);
    for (outcome, expected) in [
        (launch(&kernel, [4], &[&floats]), "`k` takes 2 arguments, not 1"),
        (launch(&kernel, [4], &[&floats, &2]), "`float by` cannot take i32"),
        (launch(&kernel, [4], &[&floats, &2.0]), "`float by` cannot take f64"),
        (launch(&kernel, [4], &[&doubles, &2.0f32]), "`float* x` cannot take f64"),
        (launch(&kernel, [4], &[&1.0f32, &2.0f32]), "must be a buffer"),
        (launch(&kernel, [1, 1, 1, 4], &[&floats, &2.0f32]), "1 to 3 dimensions"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
    assert_eq!(floats.to_vec().unwrap(), [1.0; 4]);
}

#[test]
fn a_failed_build_gives_its_log() {
    let log = build_error("kernel void k() {\n    mistake = 1;\n}");
    assert!(log.contains(":2:5") && log.contains("mistake"), "{log}");
}
