//! The meaning of OpenCL C. Most files under `language/` are a kernel that checks itself.

use crate::harness::{buffer, run};

/// A file's checks run twice: once with `Z` a constant zero, so that the front end folds what it
/// can, and once with a zero that only the device knows.
const PRELUDE: &str = "
    #define CHECK(...) ((__VA_ARGS__) ? (void)out[0]++ : (void)(out[1] = out[1] ?: __LINE__))
    #define SAME(a, ...) CHECK(all((a) == (__VA_ARGS__)))
    #define TYPE(x, T) CHECK(_Generic(x, T: 1, default: 0))
    #define TEST kernel void test(global const int *in, global int *out)
    #line 1
";

#[track_caller]
fn check(source: &str) {
    let written = ["CHECK(", "SAME(", "TYPE("].map(|name| source.matches(name).count() as i32);
    for zero in ["0", "in[0]"] {
        let source = format!("#define Z {zero}\n{PRELUDE}{source}");
        let results = run::<i32>(&source, [1], &[&buffer(&[0i32])], 2);
        assert_eq!(results[1], 0, "this line failed, with Z = {zero}");
        assert_eq!(results[0], written.iter().sum::<i32>(), "each check runs once");
    }
}

macro_rules! files {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("language/", stringify!($name), ".cl")));
        }
    )*};
}

files!(arithmetic attributes control declarations extensions functions gnu_functions);
files!(initializers pointers records vectors);

#[test]
fn blocks_of_each_element_size_transpose_on_padded_strides() {
    let width = 44;
    let height = 12;
    for (name, size) in [("uchar", 1), ("ushort", 2), ("uint", 4)] {
        let from_stride = (width + 3) * size;
        let to_stride = (height + 5) * size;
        let from: Vec<u8> = (0..height * from_stride).map(|at| (at % 251 + 1) as u8).collect();
        let mut expected = vec![0; width * to_stride];
        for (x, y) in (0..width).flat_map(|x| (0..height).map(move |y| (x, y))) {
            let pixel = &from[y * from_stride + x * size..][..size];
            expected[x * to_stride + y * size..][..size].copy_from_slice(pixel);
        }
        let source = format!("#define T {name}\n{}", include_str!("language/block_transpose.cl"));
        let from = buffer(&from);
        let strides = [from_stride as u32, to_stride as u32];
        let grid = [width / 4, height / 4];
        let to = run::<u8>(&source, grid, &[&from, &strides[0], &strides[1]], expected.len());
        assert_eq!(to, expected, "{name}");
    }
}
