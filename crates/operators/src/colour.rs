//! Conversion between the meanings of a pixel's channels.

use manylane_jit::*;

/// What the channels of a pixel are. Floats run from 0 to 1.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Colours {
    /// BT.601 luma.
    Gray,
    GrayAlpha,
    Rgb,
    Rgba,
    Bgr,
    Bgra,
    /// Full-range BT.601, as in JPEG.
    Ycbcr,
}

impl Colours {
    /// All the names, for messages.
    pub fn names() -> String {
        <Colours as strum::VariantNames>::VARIANTS.join(", ")
    }
    pub fn channels(self) -> usize {
        match self {
            Colours::Gray => 1,
            Colours::GrayAlpha => 2,
            Colours::Rgb | Colours::Bgr | Colours::Ycbcr => 3,
            Colours::Rgba | Colours::Bgra => 4,
        }
    }
}

const LUMA: [f64; 3] = [0.299, 0.587, 0.114];
const TO_CHROMA: [[f64; 3]; 2] = [[-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]];
const FROM_YCBCR: [[f64; 3]; 3] =
    [[1.0, 0.0, 1.402], [1.0, -0.344136, -0.714136], [1.0, 1.772, 0.0]];

/// `Σ weight × value + offset`, where 1 stands for the range of the type.
fn mixed(values: &[Expr], weights: [f64; 3], offset: f64) -> Expr {
    let ty = values[0].ty();
    let range = if ty.is_float() { 1.0 } else { f64::from(1 << ty.bits()) };
    let parts = values.iter().zip(weights).filter(|part| part.1 != 0.0);
    let rounding = if ty.is_float() { 0.0 } else { 0.5 };
    let total = parts.fold(Expr::from(offset * range + rounding), |total, (value, weight)| {
        total + cast::<f32>(value) * weight
    });
    if ty.is_float() { total } else { saturating_cast(ty, cast::<i32>(total)) }
}

pub(super) fn convert(input: &ImageParam, from: Colours, to: Colours) -> Result<Func> {
    use Colours::*;
    let [c, x, y] = vars(["c", "x", "y"]);
    let given: Vec<Expr> = (0..from.channels() as i32).map(|at| input.at((at, x, y))).collect();
    let opaque = if input.ty().is_float() { Expr::constant(1f32) } else { input.ty().highest() };
    let alpha = if given.len().is_multiple_of(2) { given[given.len() - 1].clone() } else { opaque };
    let rgb = match from {
        Gray | GrayAlpha => [0; 3].map(|at| given[at].clone()),
        Rgb | Rgba => [0, 1, 2].map(|at| given[at].clone()),
        Bgr | Bgra => [2, 1, 0].map(|at| given[at].clone()),
        Ycbcr => FROM_YCBCR.map(|weights| mixed(&given, weights, -0.5 * (weights[1] + weights[2]))),
    };
    let luma = if matches!(from, Gray | GrayAlpha | Ycbcr) {
        given[0].clone()
    } else {
        mixed(&rgb, LUMA, 0.0)
    };
    let mut channels = match to {
        _ if to == from => given,
        Gray | GrayAlpha => vec![luma, alpha],
        Rgb | Rgba => rgb.into_iter().chain([alpha]).collect(),
        Bgr | Bgra => rgb.into_iter().rev().chain([alpha]).collect(),
        Ycbcr => {
            [luma].into_iter().chain(TO_CHROMA.map(|weights| mixed(&rgb, weights, 0.5))).collect()
        }
    };
    channels.truncate(to.channels());
    Func::define("converted", (c, x, y), mux(c, channels))
}
