"""Types, arithmetic and definitions, against NumPy and Python's own integers."""

import math
import re

import manylane as hl
import numpy as np
import pytest

x, y = hl.vars("x y")


def evaluate(formulas, *arrays):
    """Each formula of the arrays' elements, from one pipeline."""
    func = hl.Func()
    func[x] = [formula(*(hl.Buffer(array)[x] for array in arrays)) for formula in formulas]
    results = func.realize([len(arrays[0])])
    return [np.array(result) for result in (results if len(formulas) > 1 else [results])]


def test_types_mix_as_in_halide():
    u8 = hl.u8(x)
    for expr, name in [
        (u8 + 1, "uint8"),
        (u8 * 2.0, "float32"),
        (hl.f64(x) * 0.1, "float64"),
        (u8 + hl.i8(x), "int8"),
        (u8 + hl.u16(x), "uint16"),
        (hl.u32(x) - x, "int32"),
        (hl.u32(x) * 2654435761, "int64"),
        (u8 << hl.u16(x), "uint16"),
        (hl.min(u8, 3), "int32"),
        (hl.clamp(u8, 0, 9), "uint8"),
        (hl.select(x > 0, u8, 1), "uint8"),
        (hl.abs(hl.i16(x)), "uint16"),
        (hl.widening_sub(u8, u8), "int16"),
        (np.float32(2) * x, "float32"),
        (u8**2, "uint8"),
    ]:
        assert str(expr.type()) == name


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32", "int32"])
def test_integer_arithmetic(dtype):
    info = np.iinfo(dtype)
    some = {0, 1, 2, 7, 100, info.max - 1, info.max, info.min + 1, -1, -7}
    values = sorted(value for value in some if value >= info.min)
    a, b = (grid.ravel().astype(dtype) for grid in np.meshgrid(values, values))

    def saturated(value):
        return min(max(value, info.min), info.max)

    def remainder(a, b):
        return a % abs(b) if b else 0

    cases = [
        (lambda a, b: a / b, lambda a, b: (a - remainder(a, b)) // b if b else 0),
        (lambda a, b: a % b, remainder),
        (lambda a, b: a / 7, lambda a, b: a // 7),
        (lambda a, b: a % 8, lambda a, b: a % 8),
        (hl.saturating_add, lambda a, b: saturated(a + b)),
        (hl.saturating_sub, lambda a, b: saturated(a - b)),
        (hl.absd, lambda a, b: abs(a - b)),
        (hl.halving_add, lambda a, b: (a + b) // 2),
        (hl.rounding_halving_add, lambda a, b: (a + b + 1) // 2),
        (hl.halving_sub, lambda a, b: ((a - b) // 2 - info.min) % 2**info.bits + info.min),
        (hl.widening_mul, lambda a, b: a * b),
        (lambda a, b: hl.rounding_shift_right(a, 3), lambda a, b: (a + 4) >> 3),
        (lambda a, b: hl.mul_shift_right(a, b, 4), lambda a, b: saturated(a * b >> 4)),
        (lambda a, b: hl.u8_sat(a), lambda a, b: min(max(a, 0), 255)),
        (lambda a, b: hl.i8_sat(a), lambda a, b: min(max(a, -128), 127)),
        (lambda a, b: hl.lerp(a, b, hl.u8(64)), lambda a, b: (191 * a + 64 * b + 127) // 255),
    ]
    results = evaluate([ours for ours, _ in cases], a, b)
    for number, (result, (_, plain)) in enumerate(zip(results, cases, strict=True)):
        assert result.tolist() == list(map(plain, a.tolist(), b.tolist())), number


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math(dtype):
    values = np.linspace(0.05, 0.95, 19).astype(dtype)
    names = ["sin", "cos", "tan", "acos", "tanh", "exp", "log", "sqrt", "erf", "floor"]
    formulas = [getattr(hl, name) for name in names] + [lambda a: a**a, lambda a: -a % 0.25]
    plain = [getattr(math, name) for name in names] + [lambda a: a**a, lambda a: -a % 0.25]
    for result, function in zip(evaluate(formulas, values), plain, strict=True):
        assert result.dtype == dtype
        np.testing.assert_allclose(result, list(map(function, values.tolist())), 1e-5, 1e-7)


def test_floats_saturate():
    values = np.array([np.nan, -np.inf, -1.5, 254.9, 3e9, 1e30], "float32")
    small, wide, unsigned = evaluate([hl.u8_sat, hl.i32_sat, hl.u32_sat], values)
    assert small.tolist() == [0, 0, 0, 254, 255, 255]
    assert wide.tolist() == [0, -(2**31), -1, 254, 2**31 - 1, 2**31 - 1]
    assert unsigned.tolist() == [0, 0, 0, 254, 3_000_000_000, 2**32 - 1]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("repeat_edge", "edge"),
        ("repeat_image", "wrap"),
        ("mirror_image", "symmetric"),
        ("mirror_interior", "reflect"),
        ("constant_exterior", "constant"),
    ],
)
def test_boundary_conditions(name, mode):
    array, result = np.arange(1, 61, dtype="int16").reshape(3, 20), hl.Buffer(hl.Int(16), [70, 53])
    result.set_min([-25, -25])
    arguments = [0] if mode == "constant" else []
    getattr(hl.BoundaryConditions, name)(hl.Buffer(array), *arguments).realize(result)
    assert np.array_equal(result, np.pad(array, 25, mode))


def test_tuples_updates_and_where():
    r, func = hl.RDom([(0, 4), (0, 4)]), hl.Func()
    r.where(r.x <= r.y)
    func[x, y] = (x, hl.f32(y))
    func[r.x, r.y] += (10, 0.5)
    func[x, 0][0] *= 2
    numbers, halves = func.realize([4, 4])
    assert np.array(numbers)[:2].tolist() == [[20, 2, 4, 6], [10, 11, 2, 3]]
    assert np.array(halves)[:2].tolist() == [[0.5, 0, 0, 0], [1.5, 1.5, 1, 1]]


def test_inline_reductions_and_implicit_variables():
    r, table, func = hl.RDom([(1, 3)]), hl.Func(), hl.Func()
    table[x] = (hl.sum(x * r), hl.product(x + r), hl.minimum(x - r), hl.sum(r, 2))
    func[hl._] = sum(table[hl._])
    assert np.array(func.realize([2])).tolist() == [0 + 6 - 3 + 6, 6 + 24 - 2 + 6]


def test_nested_reductions():
    r, s = hl.RDom([(0, 5)]), hl.RDom([(1, 2)])
    func = hl.lambda_func(x, hl.sum(r, hl.maximum(s, (x - r) * s)))
    expected = [sum(max(x - r, 2 * (x - r)) for r in range(5)) for x in range(4)]
    assert np.array(func.realize([4])).tolist() == expected


def test_a_curve_of_bytes_becomes_a_table():
    pixels = np.arange(600, dtype="uint16").reshape(2, 300).astype("uint8")
    func = hl.lambda_func(x, y, hl.u8(5000.0 / (hl.Buffer(pixels)[x, y] + 20.0)))
    assert "_table" in func.loop_nest()
    assert np.array_equal(func.realize([300, 2]), 5000 // (pixels.astype(int) + 20))


def test_mistakes_are_raised_where_they_are_made():
    for mistake, message in [
        (lambda: hl.u8(x) + 256, "256 does not fit in uint8"),
        (lambda: hl.f32(x) & 1, "takes integers or booleans"),
        (lambda: hl.Int(12), "no type int12"),
        (lambda: hl.Func("f").realize([1]), "the output f has no definition"),
        (lambda: hl.RDom([(0, 1), (0, 1)]) + 1, "use .x"),
        (lambda: hl.Param(hl.UInt(8), "p").set(-1), "p is uint8, so it cannot be -1"),
        (
            lambda: hl.lambda_func(x, x + hl.Param(hl.Int(32), "p")).realize([1]),
            "p has not been set",
        ),
        (lambda: hl.Target("x86-64-linux-hvz"), "hvz"),
    ]:
        with pytest.raises(hl.HalideError, match=re.escape(message)):
            mistake()
    with pytest.raises(ValueError, match="no truth value"):
        bool(x > 0)


def test_a_target_is_edited_by_its_parts():
    feature = hl.TargetFeature
    target = hl.Target(hl.TargetOS.Android, hl.TargetArch.X86, 64, [feature.AVX512_Skylake])
    assert target == hl.Target("x86-64-android-avx512-no_asserts")
    assert target.has_feature(feature.AVX2) and target.natural_vector_size(hl.Int(32)) == 16
    assert str(target.without_feature(feature.AVX512_Skylake)) == "x86-64-android-sse41"
    assert target.with_feature(feature.CUDA).has_gpu_feature() and not target.has_gpu_feature()
    target.arch = hl.TargetArch.ARM
    target.set_feature(feature.HVX)
    assert str(target) == "arm-64-android-hvx"
    target.arch = hl.TargetArch.Hexagon
    target.os = hl.TargetOS.QuRT
    assert (str(target), target.bits) == ("hexagon-32-qurt", 32)
    with pytest.raises(hl.HalideError, match="supported with 32 bits"):
        target.bits = 64
