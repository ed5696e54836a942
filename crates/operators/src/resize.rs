//! Bilinear resampling: across each row of the input that is needed, and then down.

use manylane_jit::*;

/// What a resize is built for, besides its type and channels.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Resizing {
    /// It makes more rows than it reads.
    pub enlarges: bool,
    /// Whether the input has a second column, and a second row.
    pub has_pairs: [bool; 2],
}

/// For an output coordinate: the first of the two input coordinates about it, and the weight of the
/// second. At the edges the pair stays inside, so that its loads are always neighbours.
fn neighbours(at: Var, step: &Param, extent: Expr) -> (Expr, Expr) {
    // The magnitude shows that the window only moves forwards.
    let centre = (cast::<f32>(at) + 0.5) * abs(step) - 0.5;
    let first = clamp(cast::<i32>(centre.clone()), 0, extent - 2);
    (first.clone(), clamp(centre - first, 0.0, 1.0))
}

/// `steps` are the input pixels that one output pixel spans, in x and y. With `lanes`, it is
/// scheduled for a CPU.
pub fn bilinear(
    input: &ImageParam,
    channels: i32,
    steps: &[Param; 2],
    how: Resizing,
    lanes: Option<i32>,
) -> Result<Func> {
    let [c, x, y, row] = vars(["c", "x", "y", "row"]);
    let ty = input.ty();
    let blend = |at: &dyn Fn(Expr) -> Expr, axis: usize| {
        let (first, weight) = neighbours([x, y][axis], &steps[axis], input.extent(axis + 1));
        let a = cast::<f32>(at(first.clone()));
        let b = cast::<f32>(at(first + i32::from(how.has_pairs[axis])));
        (b - &a) * weight + a
    };
    let across = Func::define("across", (c, x, y), blend(&|x| input.at((c, x, y)), 0))?;
    let value = blend(&|y| across.at((c, x, y)), 1);
    let resized = Func::define(
        "resized",
        (c, x, y),
        if ty.is_float() { value } else { cast::<i32>(value + 0.5).cast(ty) },
    )?;

    resized.bound(c, 0, channels)?;
    let Some(lanes) = lanes else { return Ok(resized) };

    // The scheduler cannot know how many rows a step spans.
    resized.unroll(c)?.split(y, y, row, 24)?.parallel(y)?;
    resized.vectorize_by(x, if how.enlarges { 4 * lanes } else { lanes })?;
    if how.enlarges {
        across
            .store_at(&resized, y)?
            .compute_at(&resized, row)?
            .reorder_storage([x, c])?
            .fold_storage(y, 2)?
            .unroll(c)?
            .vectorize_by(x, lanes)?;
    }
    Ok(resized)
}
