"""The widths of float literals, and bfloat16."""

import math

import manylane as hl
import ml_dtypes
import numpy as np
import pytest

x = hl.Var("x")
ONES = hl.Buffer(np.ones(4))


def at_one(value):
    return hl.lambda_func(x, value).realize([2])[1]


@pytest.mark.parametrize(
    ("literals", "expected"),
    [
        (lambda: 0.1, 0.1),
        (lambda: hl.select(x > 0, 0.1, 0.3), 0.1),
        (lambda: hl.select(x > 0, x * 0.1, 3), 0.1),
        (lambda: hl.mux(x, [0.3, 0.1]), 0.1),
        (lambda: x * 0.1, 0.1),
        (lambda: -(x / 0.3), -1 / 0.3),
        (lambda: hl.u8(x) + hl.Expr(0.1), 1.1),
        (lambda: hl.clamp(x * 0.7, 0.1, 0.3), 0.3),
        (lambda: hl.min(x, 0.1), 0.1),
        (lambda: hl.sqrt(2.0), math.sqrt(2)),
        (lambda: hl.sqrt(x + 1), math.sqrt(2)),
        (lambda: hl.abs(x * -0.1) ** 2, 0.1 * 0.1),
        (lambda: hl.lerp(0.1, 0.3, x * 0.0), 0.1),
        (lambda: hl.strict_float(x * 0.1 + 0.2), 0.1 + 0.2),
    ],
)
def test_literals_keep_64_bits_where_they_meet_a_float64(literals, expected):
    assert at_one(ONES[x] * literals()) == expected
    assert at_one(hl.select(x > 0, literals(), ONES[x])) == expected
    assert at_one(hl.f64(literals())) == expected
    f = hl.Func()
    f[x] = ONES[x]
    f[x] = literals()
    assert f.realize([2])[1] == expected


def test_what_is_made_a_float32_stays_one():
    single = float(np.float32(0.1))
    for value in (hl.f32(0.1), hl.f32(x * 0.1), hl.f32(x) * 0.1, hl.lambda_func(x, x * 0.1)[x]):
        assert at_one(ONES[x] * value) == single
    assert at_one(x * 0.1) == single


def test_a_long_literal_beside_an_integer_is_remarked_on():
    with pytest.warns(RuntimeWarning, match="more digits than a float32"):
        x * math.pi
    assert (hl.f32(x) * math.pi).type() == hl.Float(32)


def test_bfloat16_rounds_each_operation():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 1 << 16, (2, 4096)).astype("uint16").view(ml_dtypes.bfloat16)
    singles = rng.integers(0, 1 << 32, 4096).astype("uint32").view("float32")
    p, q = hl.Buffer(a)[x], hl.Buffer(b)[x]
    with np.errstate(all="ignore"):
        cases = [
            (p + q, a + b),
            (p * q, a * b),
            (p / q, a / b),
            (p * 0.75, a * ml_dtypes.bfloat16(0.75)),
            (hl.select(p < q, -p, hl.abs(q)), np.where(a < b, -a, abs(b))),
            (hl.sqrt(p), np.sqrt(a)),
            (hl.bf16(hl.Buffer(singles)[x]), singles.astype(a.dtype)),
            (hl.bf16(x), np.arange(4096).astype(a.dtype)),
            (hl.f32(p), a.astype("float32")),
        ]
        results = hl.lambda_func(x, [value for value, _ in cases]).realize([4096])
        for result, (_, expected) in zip(results, cases, strict=True):
            found = np.asarray(result)
            assert found.dtype == expected.dtype
            np.testing.assert_array_equal(found.astype("float32"), expected.astype("float32"))
    assert (p + hl.f16(1)).type() == hl.Float(32)
