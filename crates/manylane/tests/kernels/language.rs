//! The meaning of OpenCL C. Each file under `language/` is a function `test` that checks itself.

use crate::harness::run;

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
        let results = run::<i32>(&source, [1], &[&crate::harness::buffer(&[0i32])], 2);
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

files!(arithmetic control extensions functions initializers pointers records vectors);
