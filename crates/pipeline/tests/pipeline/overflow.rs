//! Arithmetic wraps, and no value leads outside a buffer. Each case is compared with plain
//! evaluation under several schedules, with and without knowledge of its buffers.

use manylane_pipeline::*;
use manylane_pipelinegen::{Argument, Array, Case};

use crate::interpret::interpret;
use crate::machine;

const WIDTH: i32 = 21;

const EXTREMES: [i32; 9] =
    [0, -1, 3, 70_000, 400_000_000, -400_000_000, 1 << 30, i32::MAX - 4, i32::MIN];

/// Two rows of `int32`, with both coordinates starting at `origin`.
fn array(origin: i32) -> Array {
    let dims = [(WIDTH, 1), (2, 4096)].map(|(extent, stride)| Dim { min: origin, extent, stride });
    let elements = (0..4096 + WIDTH).map(|at| at.wrapping_mul(0x3779_b1f3));
    Array { ty: Type::I32, dims: dims.into(), bytes: elements.flat_map(i32::to_le_bytes).collect() }
}

/// What a definition is made from.
struct Parts {
    x: Var,
    y: Var,
    p: Param,
    input: ImageParam,
    /// The input with its edges repeated, as a function that is stored for just what is read.
    table: Func,
}

/// Runs `define`'s function with each of the extreme values for `p`. Returns how many calls were
/// refused as out of bounds; all others must be right.
#[track_caller]
fn refusals(origin: i32, define: impl Fn(&Parts) -> Result<Func>) -> usize {
    let mut refused = 0;
    for (number, value) in EXTREMES.into_iter().enumerate() {
        for variety in 0..3 {
            let [x, y, xo] = vars(["x", "y", "xo"]);
            let input = ImageParam::new(Type::I32, 2, "input");
            let table = Boundary::RepeatEdge.around(&input).unwrap();
            let parts = Parts { x, y, p: Param::new(Type::I32, "p"), input, table };
            parts.p.set(value).unwrap();
            let value = define(&parts).unwrap();
            let out = Func::define("out", (x, y), value.at((x, y))).unwrap();
            out.split(x, xo, x, 8).and_then(|it| it.vectorize_by(x, 4)).unwrap();
            match (number + variety) % 3 {
                0 => parts.table.compute_root(),
                1 => parts.table.store_root().and_then(|it| it.compute_at(&out, xo)),
                _ => Ok(&parts.table),
            }
            .unwrap();

            let inputs = [(&parts.p).into(), (&parts.input).into()];
            let program = Program::new(&[out]).and_then(|it| it.with_inputs(&inputs)).unwrap();
            let bits = parts.p.bits().unwrap();
            let array = array(origin);
            let shape =
                ArgumentFacts::Buffer(array.dims.iter().map(|&it| DimFacts::exactly(it)).collect());
            let facts = match variety {
                0 => Facts::default(),
                1 => Facts(vec![ArgumentFacts::Unknown, shape.clone(), shape]),
                _ => Facts(vec![ArgumentFacts::Scalar(bits), shape.clone(), shape]),
            };
            let arguments = vec![
                Argument::Scalar(bits),
                Argument::Array(array.clone()),
                Argument::Array(array),
            ];
            let case = Case { program, facts, arguments };
            let context = format!("p = {}, variety {variety}", bits as i32);
            match interpret(&case) {
                Ok(run) => case.assert_result(&run.arguments, &machine(), &context),
                Err(error) if error.kind() == ErrorKind::Bounds => refused += 1,
                Err(error) => panic!("{context}: {error}"),
            }
        }
    }
    refused
}

#[track_caller]
fn check_look_up(coordinate: impl Fn(&Parts) -> Expr) {
    let look_up = |it: &Parts| Func::define("f", (it.x, it.y), it.table.at((coordinate(it), it.y)));
    assert_eq!(refusals(0, look_up), 0);
}

#[test]
fn hashes_are_exact() {
    let hash = |it: &Parts| ((it.x * 73856093) ^ ((it.y + &it.p) * 19349663)) % 251;
    check_look_up(hash);
    let wide = |it: &Parts| cast::<i64>(it.x) * &it.p * i32::MAX * i32::MAX;
    let value = |it: &Parts| hash(it) + cast::<i32>(max(wide(it), 0) % 1000) + it.x * (1 << 30) / 7;
    assert_eq!(refusals(0, |it| Func::define("f", (it.x, it.y), value(it))), 0);
}

#[test]
fn a_clamp_holds_whatever_overflows_within_it() {
    let within = |value: Expr| clamp(value, 0, 9);
    check_look_up(|it| within(it.x * (1 << 28)));
    check_look_up(|it| within(it.x * &it.p));
    check_look_up(|it| within(it.x + &it.p));
    check_look_up(|it| within((it.x + i32::MIN) / &it.p));
    check_look_up(|it| within(clamp(it.x / 64, -&it.p, &it.p)));
    check_look_up(|it| within(max(it.input.at((it.x, it.y)), 0) + i32::MAX / 2));
    check_look_up(|it| within(cast::<i32>(cast::<i64>(it.x) * &it.p)));
    check_look_up(|it| within((it.x & 7) % &it.p * 1000));
}

/// The interpreter saturates a float that is out of range and makes 0 of NaN, as plain evaluation
/// does. The bits of the extremes are NaN, tiny, and huge as floats.
#[test]
fn floats_that_are_not_finite_stay_within_their_clamps() {
    let within = |value: Expr| clamp(cast::<i32>(value), -5, 9);
    let float = |it: &Parts| reinterpret(Type::F32, &it.p);
    let data = |it: &Parts| reinterpret(Type::F32, it.input.at((it.x, it.y)));
    check_look_up(|it| within(cast::<f32>(it.x) * float(it)));
    check_look_up(|it| within(cast::<f32>(it.x) / float(it)));
    check_look_up(|it| within(max(cast::<f32>(it.x) / float(it), -3.0)));
    check_look_up(|it| within(clamp(data(it), 0.0, float(it))));
    check_look_up(|it| within(min(max(abs(data(it) / 0.0 * 0.0), -3.0), 4.0)));
}

#[test]
fn scatters_and_conditions_wrap() {
    let histogram = |it: &Parts| {
        let r = RDom::new([(0, 9)])?;
        r.where_(le(r.x() * 3 + &it.p, i32::MAX - 9) & ge(r.x(), -&it.p))?;
        let f = Func::define("f", (it.x, it.y), 0)?;
        let bin = clamp(r.x() * &it.p, 0, 6);
        f.add((bin, it.y), it.table.at((r.x() * 1000 % 7, it.y))).cloned()
    };
    assert_eq!(refusals(0, histogram), 0);
}

#[test]
fn buffers_may_lie_far_from_zero() {
    for origin in [1_000_000, -1_500_000_000, 2_100_000_000] {
        let blur = |it: &Parts| {
            let taps = it.table.at((it.x - 1, it.y)) + it.table.at((it.x + 1, it.y + 1));
            Func::define("f", (it.x, it.y), taps + it.x * 2 / 3)
        };
        assert_eq!(refusals(origin, blur), 0);
    }
}

#[test]
fn what_cannot_be_bounded_is_refused() {
    let all = 3 * EXTREMES.len();
    let direct = |site: fn(&Parts) -> Expr| {
        refusals(0, |it| Func::define("f", (it.x, it.y), it.input.at((site(it), it.y))))
    };
    // Only 0 leaves these within the input.
    assert_eq!(direct(|it| it.x * &it.p), all - 3);
    assert_eq!(direct(|it| it.x + &it.p), all - 3);
    let long = |it: &Parts| {
        let r = RDom::new([(&it.p, 9)])?;
        Func::define("f", (it.x, it.y), sum(r.x() + it.x))
    };
    // The domain would start at the least `int32`, or end past the greatest.
    assert_eq!(refusals(0, long), 6);
    assert_eq!(refusals(i32::MAX - 30, |it| Func::define("f", (it.x, it.y), it.x)), all);
}

#[test]
fn only_a_small_buffer_is_called_near() -> Result<()> {
    let x = Var::new("x");
    let input = ImageParam::new(Type::U8, 1, "input");
    let gather = Func::define("gather", x, input.at(clamp(x * x, 0, input.width() - 1)))?;
    let program = Program::new(&[gather.vectorize_by(x, 8)?.clone()])?;
    let is_near = |program: &Program, extent: Option<i32>| {
        let dim = DimFacts { fields: [Some(0), extent, Some(1)], ..DimFacts::default() };
        let output = DimFacts::exactly(Dim { min: 0, extent: 64, stride: 1 });
        let facts = Facts([dim, output].map(|it| ArgumentFacts::Buffer(vec![it])).into());
        let lowered = program.lower("entry", &facts, &machine()).unwrap();
        let is_checked = lowered.failures.iter().any(|it| it.message.contains("1 GiB"));
        (lowered.module.to_string().contains("near"), is_checked)
    };
    assert_eq!(is_near(&program, Some(1 << 30)), (true, false));
    assert_eq!(is_near(&program, Some((1 << 30) + 1)), (false, false));
    assert_eq!(is_near(&program, None), (true, true));
    assert_eq!(is_near(&program.without_assumptions(), None), (false, false));
    Ok(())
}
