//! Bilinear resampling.

use super::Rows;
use crate::pipeline::*;

/// For an output coordinate: the two input coordinates about it, and the weight of the second.
fn neighbours(at: Expr, step: &Param, extent: &Expr) -> (Expr, Expr, Expr) {
    let centre = (cast::<f32>(at) + 0.5) * step - 0.5;
    let first = cast::<i32>(floor(&centre));
    (clamp(&first, 0, extent - 1), clamp(first + 1, 0, extent - 1), &centre - floor(&centre))
}

/// `steps` are the input pixels that one output pixel spans, in x and y.
pub fn bilinear(rows: &Rows, steps: &[Param; 2], enlarges: bool) -> Result<Func> {
    let ([x, y], ty, channels) = (vars(["x", "y"]), rows.samples.types()[0], rows.channels);
    let (left, right, weight) = neighbours(x / channels, &steps[0], &rows.width);
    let taps = Func::define(
        "taps",
        x,
        (left * channels + x % channels, right * channels + x % channels, weight),
    )?
    .tuple_at(x)?;
    let (above, below, weight) = neighbours(y.into(), &steps[1], &rows.height);
    let blend = |a: Expr, b: Expr, weight: &Expr| {
        let (a, b) = (cast::<f32>(a), cast::<f32>(b));
        (b - &a) * weight + a
    };
    let across = |source: &Func| {
        Func::define(
            "across",
            (x, y),
            blend(source.at((&taps[0], y)), source.at((&taps[1], y)), &taps[2]),
        )
    };
    let down = |source: &Func| {
        Func::define("down", (x, y), blend(source.at((x, &above)), source.at((x, &below)), &weight))
    };
    // Going across gathers, so it is done where there are fewer rows.
    let value =
        if enlarges { down(&across(&rows.samples)?)? } else { across(&down(&rows.samples)?)? }
            .at((x, y));
    Func::define(
        "resized",
        (x, y),
        if ty.is_float() { value } else { saturating_cast(ty, cast::<i32>(value + 0.5)) },
    )
}
