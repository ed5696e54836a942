//! The built-in functions, but for mathematics.

mod atomics;
mod collectives;
mod conversions;
mod images;
mod values;

use crate::harness::run;

/// Requires that each line of `claims`, an OpenCL C condition, be true. `same(a, b)` compares
/// two vectors.
#[track_caller]
fn holds(claims: &str) {
    let claims: Vec<_> = claims.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let stores: String =
        claims.iter().enumerate().map(|(i, claim)| format!("out[{i}] = {claim};\n")).collect();
    let source = format!(
        "#define same(a, b) all((a) == (b))\nkernel void k(global int *out) {{\n{stores}}}"
    );
    let results = run::<i32>(&source, [1], &[], claims.len());
    let failed: Vec<_> = claims.iter().zip(results).filter(|(_, result)| *result != 1).collect();
    assert_eq!(failed, []);
}
