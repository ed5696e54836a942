//! Filters over a window. Each goes down the columns, and then along the rows.

use manylane_jit::*;

use super::Rows;

/// A window up to this long is combined term by term, and a longer one by doubling.
const SHORT_WINDOW: i32 = 7;

fn coordinates() -> [Var; 2] {
    vars(["x", "y"])
}

impl Rows {
    fn ty(&self) -> Type {
        self.samples.types()[0]
    }

    /// The samples as `ty`, reflected about the edges.
    fn padded(&self, ty: Type) -> Result<Func> {
        let [x, y] = coordinates();
        let channels = self.channels;
        let length = &self.width * channels;
        let mirrored = |at: Expr, extent: &Expr| {
            let phase = at % (2 * extent - 2);
            clamp(min(&phase, 2 * extent - 2 - &phase), 0, extent - 1)
        };
        let outside = mirrored(x / channels, &self.width) * channels + x % channels;
        let across = select(ge(x, 0) & lt(x, &length), likely(clamp(x, 0, &length - 1)), outside);
        let mut down = mirrored(y.into(), &self.height);
        // A CPU works this out once a row. A GPU's threads each would, but for their interior.
        if self.on_gpu {
            let is_inside = ge(y, 0) & lt(y, &self.height);
            down = select(is_inside, likely(clamp(y, 0, &self.height - 1)), down);
        }
        Func::define("padded", (x, y), self.samples.at((across, down)).cast(ty))
    }
}

/// Combines the values within `radius` steps of each point.
fn window(
    source: Func,
    radius: i32,
    [dx, dy]: [i32; 2],
    combine: fn(Expr, Expr) -> Expr,
) -> Result<Func> {
    let [x, y] = coordinates();
    let at = |func: &Func, steps: i32| func.at((x + steps * dx, y + steps * dy));
    // `run` combines `length` values, and the window is cut into such runs by its binary digits.
    let mut run = source;
    let mut length = 1;
    let mut start = -radius;
    let mut parts = Vec::new();
    let mut left = 2 * radius + 1;
    while left > SHORT_WINDOW {
        if left % 2 == 1 {
            parts.push(at(&run, start));
            start += length;
        }
        run = Func::define("run", (x, y), combine(at(&run, 0), at(&run, length)))?;
        (length, left) = (2 * length, left / 2);
    }
    parts.extend((0..left).map(|part| at(&run, start + part * length)));
    Func::define("window", (x, y), parts.into_iter().reduce(combine).expect("a window has a part"))
}

fn square(rows: &Rows, ty: Type, radius: i32, combine: fn(Expr, Expr) -> Expr) -> Result<Func> {
    window(window(rows.padded(ty)?, radius, [0, 1], combine)?, radius, [rows.channels, 0], combine)
}

/// Dilation or erosion.
pub fn extreme(rows: &Rows, radius: i32, pick: fn(Expr, Expr) -> Expr) -> Result<Func> {
    square(rows, rows.ty(), radius, pick)
}

pub fn box_blur(rows: &Rows, radius: i32) -> Result<Func> {
    let [x, y] = coordinates();
    let ty = rows.ty();
    let area = (2 * radius + 1).pow(2);
    let (wide, half) = match ty {
        Type::F32 => (ty, 0),
        Type::U8 if area < 256 => (Type::U16, area / 2),
        _ => (Type::U32, area / 2),
    };
    let total = square(rows, wide, radius, |a, b| a + b)?.at((x, y));
    Func::define("blurred", (x, y), ((total + half) / area).cast(ty))
}

/// The weights from the centre outwards. With the mirrored ones, they add up to 1.
fn gaussian_weights(radius: i32, sigma: f32) -> Vec<f64> {
    let weights = match radius {
        1 if sigma == 0.0 => vec![2.0, 1.0],
        2 if sigma == 0.0 => vec![6.0, 4.0, 1.0],
        3 if sigma == 0.0 => vec![18.0, 14.0, 7.0, 2.0],
        _ => {
            let sigma = if sigma == 0.0 { 0.3 * f64::from(radius - 1) + 0.8 } else { sigma.into() };
            (0..=radius).map(|at| (-0.5 * (f64::from(at) / sigma).powi(2)).exp()).collect()
        }
    };
    let total = 2.0 * weights.iter().sum::<f64>() - weights[0];
    weights.into_iter().map(|weight| weight / total).collect()
}

/// Whole weights that add up to `total`, each rounded with the error of those further out.
fn quantized(weights: &[f64], total: i32) -> Vec<i32> {
    let mut exact = 0.0;
    let mut given = 0;
    let mut whole = vec![0; weights.len()];
    for at in (1..weights.len()).rev() {
        exact += weights[at] * f64::from(total);
        whole[at] = exact.round() as i32 - given;
        given += whole[at];
    }
    whole[0] = total - 2 * given;
    whole
}

pub fn gaussian_blur(rows: &Rows, radius: i32, sigma: f32) -> Result<Func> {
    let [x, y] = coordinates();
    let ty = rows.ty();
    let weights = gaussian_weights(radius, sigma);
    let weighted = |at: &dyn Fn(i32) -> Expr, weights: Vec<Expr>| -> Expr {
        weights
            .into_iter()
            .zip(0..)
            .map(|(weight, d)| weight * if d == 0 { at(0) } else { at(-d) + at(d) })
            .sum()
    };
    let whole = |total| quantized(&weights, total).into_exprs();
    // Eight bits of weight are too coarse for a wide window.
    let is_fixed = ty == Type::U8 && radius <= 8;
    let is_binomial = is_fixed && sigma == 0.0 && radius <= 2;
    let (wide, vertical) = match is_fixed {
        true => (Type::U16, whole(if is_binomial { 1 << (2 * radius) } else { 256 })),
        false => (Type::F32, weights[..].into_exprs()),
    };
    let padded = rows.padded(wide)?;
    let columns =
        Func::define("columns", (x, y), weighted(&|d| padded.at((x, y + d)), vertical.clone()))?;
    let beside = |d: i32| columns.at((x + d * rows.channels, y));
    let value = if is_binomial {
        (weighted(&beside, vertical) + (1 << (4 * radius)) / 2) >> (4 * radius)
    } else if is_fixed {
        // Each product keeps its upper half, and so loses half a unit on average.
        let fine = quantized(&weights, 1 << 16);
        let product =
            |d: i32| mul_shift_right(beside(d), fine[d.unsigned_abs() as usize].min(0xffff), 16);
        ((-radius..=radius).map(product).sum::<Expr>() + (128 + radius)) >> 8
    } else if ty.is_float() {
        weighted(&beside, vertical)
    } else {
        saturating_cast(ty, weighted(&beside, vertical) + 0.5)
    };
    Func::define("blurred", (x, y), value.cast(ty))
}

pub fn sobel(rows: &Rows) -> Result<Func> {
    let [x, y] = coordinates();
    let ty = rows.ty();
    let step = rows.channels;
    let wide = match ty {
        Type::U8 => Type::I16,
        Type::U16 => Type::I32,
        _ => ty,
    };
    let padded = rows.padded(wide)?;
    let [above, level, below] = [-1, 0, 1].map(|d| padded.at((x, y + d)));
    let smooth = Func::define("smooth", (x, y), &above + &below + level * 2)?;
    let slope = Func::define("slope", (x, y), below - above)?;
    let across = smooth.at((x + step, y)) - smooth.at((x - step, y));
    let down = slope.at((x - step, y)) + slope.at((x + step, y)) + slope.at((x, y)) * 2;
    Func::define("edges", (x, y), saturating_cast(ty, (abs(across) + abs(down)).cast(wide)))
}
