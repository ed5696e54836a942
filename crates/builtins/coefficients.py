"""Derives library/generic/math/coefficients.cl. Needs mpmath: `python3 coefficients.py`.

Each polynomial has the fewest terms that meet its tolerance. It is a weighted least-squares fit at
Chebyshev nodes, which is close to the minimax one. Coefficients are rounded one at a time, and the
rest fitted again, so that they make up for the rounding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.prec = 400
NODES = 120

Real = Any
Curve = Callable[[Real], Real]


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    exponent_bits: int
    suffix: str

    def round(self, value: Real, bits: int | None = None) -> Real:
        with mp.workprec(bits or self.precision):
            return +value

    def literal(self, value: Real) -> str:
        digits, exponent = float(self.round(value)).hex().split("p")
        return f"{digits.rstrip('0').rstrip('.')}p{int(exponent)}{self.suffix}"

    def pieces(self, value: Real, widths: list[int]) -> list[Real]:
        """Numbers of these many bits whose sum is near `value`."""
        pieces: list[Real] = []
        for width in widths:
            pieces.append(self.round(value - sum(pieces), width))
        return pieces


FLOAT = Format("float", 24, 8, "f")
DOUBLE = Format("double", 53, 11, "")


@dataclass(frozen=True)
class Polynomial:
    name: str
    comment: str
    curve: Curve
    low: Real
    high: Real
    weight: Curve
    """Turns an error of the polynomial into a relative error of the function that uses it."""
    tolerance: float
    """In units of 2^-precision."""
    given: tuple[float, ...] = ()
    """The first coefficients, where they must be exact."""
    centre: float = 0
    """What is taken from the argument first, where the terms would otherwise cancel."""


def fit(spec: Polynomial, form: Format) -> tuple[list[Real], Real]:
    """The coefficients, lowest first, and the largest weighted error."""
    middle, radius = (spec.low + spec.high) / mp.mpf(2), (spec.high - spec.low) / mp.mpf(2)
    nodes = [middle + radius * mp.cospi((i + mp.mpf(0.5)) / NODES) for i in range(NODES)]
    target = [spec.weight(x) * spec.curve(x) for x in nodes]
    columns = [[mp.mpf(spec.weight(x)) for x in nodes]]
    while True:
        columns.append(
            [term * (x - spec.centre) for term, x in zip(columns[-1], nodes, strict=True)]
        )
        gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        residual, coefficients = target, []
        for index, column in enumerate(columns):
            if index < len(spec.given):
                coefficient = mp.mpf(spec.given[index])
            else:
                moments = [mp.fdot(residual, later) for later in columns[index:]]
                coefficient = form.round(mp.lu_solve(gram[index:, index:], moments)[0])
            coefficients.append(coefficient)
            residual = [
                left - coefficient * term for left, term in zip(residual, column, strict=True)
            ]
        error = max(map(abs, residual)) * 2**form.precision
        if error <= spec.tolerance:
            return coefficients, error
        if len(columns) > 30:
            raise ValueError(f"{spec.name} cannot meet its tolerance in {form.name}")


def erf_limit(form: Format) -> float:
    """From here on, erf rounds to 1."""
    return 4 if form is FLOAT else 6


def erfc_limit(form: Format) -> float:
    """From here on, erfc rounds to 0."""
    return 10.125 if form is FLOAT else 27.25


def erfc_knee(form: Format) -> float:
    return 2 if form is FLOAT else 4


def polynomials(form: Format) -> Iterator[Polynomial]:
    def relative(name: str, comment: str, curve: Curve, reach: Real) -> Polynomial:
        return Polynomial(name, comment, curve, -reach, reach, lambda x: 1 / curve(x), 0.4, (1,))

    def odd(name: str, curve: Curve, reach: Real, tolerance: float) -> Polynomial:
        def tail(z: Real) -> Real:
            return (curve(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

        comment = f"({name}(t) - t) / t^3, at x = t^2"
        return Polynomial(
            name, comment, tail, 0, reach**2, lambda z: z / (1 + z * tail(z)), tolerance
        )

    half_ln2 = mp.ln2 / 2 * 1.001
    yield relative("exp", "e^x", mp.exp, half_ln2)
    yield relative("exp2", "2^x", lambda x: 2**x, 0.5)
    yield relative("exp10", "10^x", lambda x: 10**x, half_ln2 / mp.ln10)
    yield Polynomial(
        "expm1",
        "(e^x - 1 - x) / x^2",
        lambda x: (mp.expm1(x) - x) / x**2,
        -half_ln2,
        half_ln2,
        lambda x: x * x / mp.expm1(x),
        0.4,
    )
    yield odd("sinh", mp.sinh, 1, 0.6)

    # 2 atanh(s) is log(1 + f), where s = f / (2 + f).
    def atanh_tail(z: Real) -> Real:
        return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    reach = (3 - 2 * mp.sqrt(2)) ** 2 * 1.0001
    comment = "(2 atanh(s) - 2s) / s^3, at x = s^2"
    if form is FLOAT:
        yield Polynomial(
            "log",
            "(log(1 + x) - x) / x^2",
            lambda x: (mp.log1p(x) - x) / x**2,
            mp.sqrt(0.5) - 1,
            mp.sqrt(2) - 1,
            lambda x: x * x / mp.log1p(x),
            0.7,
        )
        yield Polynomial("atanh_pair", comment, atanh_tail, 0, reach, lambda z: z / 2, 2**-7)
    else:
        yield Polynomial("atanh", comment, atanh_tail, 0, reach, lambda z: z / 2, 0.3)
        yield Polynomial(
            "atanh_pair",
            "(2 atanh(s) - 2s - 2s^3/3) / s^5, at x = s^2",
            lambda z: (atanh_tail(z) - mp.mpf(2) / 3) / z,
            0,
            reach,
            lambda z: z * z / 2,
            2**-10,
        )
    # Newton's step squares this error.
    yield Polynomial(
        "cbrt",
        "cbrt(x), to half the precision",
        mp.cbrt,
        1,
        2,
        lambda x: 1 / mp.cbrt(x),
        2 ** (form.precision / 2 - 1.5),
        centre=1.5,
    )

    # A reduced angle may overshoot a little, since its number of right angles is rounded.
    eighth_turn = mp.pi / 4 * 1.02
    yield odd("sin", mp.sin, eighth_turn, 0.3)
    yield Polynomial(
        "cos",
        "cos(t), at x = t^2",
        lambda z: mp.cos(mp.sqrt(z)),
        0,
        eighth_turn**2,
        lambda z: 1 / mp.cos(mp.sqrt(z)),
        0.3,
        (1, -0.5),
    )
    yield odd("asin", mp.asin, 0.5, 0.3)
    yield odd("atan", mp.atan, 1, 0.6)

    def erf_slope(z: Real) -> Real:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    yield Polynomial(
        "erf",
        "erf(t) / t - 1, at x = t^2",
        lambda z: erf_slope(z) - 1,
        0,
        1,
        lambda z: 1 / erf_slope(z),
        1,
    )
    yield Polynomial(
        "log2_erfc",
        "log2(erfc(x))",
        lambda x: mp.log(mp.erfc(x), 2),
        1,
        erf_limit(form),
        lambda x: mp.erfc(x) + 2.0 ** (4 - form.precision),
        1,
        centre=1,
    )
    knee, limit = erfc_knee(form), erfc_limit(form)

    def erfc_factor(w: Real) -> Real:
        a = knee * w / (1 - w)
        return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)

    yield Polynomial(
        "erfc",
        "((1 + 2a) e^(a^2) erfc(a) - 1) / x, at x = a / (a + knee)",
        lambda w: (erfc_factor(w) - 1) / w,
        0,
        limit / mp.mpf(limit + knee),
        lambda w: w / erfc_factor(w),
        2,
        centre=0 if form is FLOAT else 0.5,
    )
    yield Polynomial(
        "log_gamma",
        "log(gamma(2 + x)) / x",
        lambda x: mp.loggamma(2 + x) / x,
        -0.5,
        0.5,
        lambda x: x / mp.loggamma(2 + x),
        1,
    )

    def stirling(z: Real) -> Real:
        a = 1 / mp.sqrt(z)
        return a * (mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2)

    yield Polynomial(
        "stirling",
        "The terms of Stirling's series in 1/a, times a, at x = 1/a^2",
        stirling,
        0,
        mp.mpf(1) / 144,
        mp.sqrt,
        0.3,
    )


def write_steps(coefficients: list[str], name: str) -> list[str]:
    """Horner's rule, highest first. A long chain is split in two that run side by side."""
    if len(coefficients) < 9:
        first, *rest = coefficients
        return [f"{name} p = {first};", *(f"p = mad(p, x, {next_one});" for next_one in rest)]
    # The last steps decide the error, so they stay as they are.
    split = len(coefficients) - 2 - len(coefficients) % 2
    steps = [f"{name} square = x * x, odd = {coefficients[0]}, even = {coefficients[1]};"]
    for odd, even in zip(coefficients[2:split:2], coefficients[3:split:2], strict=True):
        steps += [f"odd = mad(odd, square, {odd});", f"even = mad(even, square, {even});"]
    return steps + write_steps(["mad(odd, x, even)", *coefficients[split:]], name)


def write_polynomial(spec: Polynomial, form: Format) -> str:
    coefficients, error = fit(spec, form)
    steps = [f"x -= {form.literal(mp.mpf(spec.centre))};"] if spec.centre else []
    steps += write_steps([form.literal(value) for value in reversed(coefficients)], form.name)
    lines = [
        f"// {spec.comment}. Weighted error: {float(error):.3g} * 2^-{form.precision}.",
        f"{form.name} __ml_{spec.name}_poly({form.name} x) {{",
        *(f"    {step}" for step in [*steps, "return p;"]),
        "}",
    ]
    return "\n".join(lines)


def write_constants(form: Format) -> str:
    name, full = form.name, form.precision
    singles = {
        "erf_limit": erf_limit(form),
        "erfc_limit": erfc_limit(form),
        "erfc_knee": erfc_knee(form),
        "log_root_two_pi": mp.log(2 * mp.pi) / 2,
    }
    short = full - form.exponent_bits
    pairs = {"ln2": (mp.ln2, short), "log10_2": (mp.log10(2), short), "half_pi": (mp.pi / 2, full)}
    if form is DOUBLE:
        pairs["two_thirds"] = (mp.mpf(2) / 3, full)
    lines = [
        f"{name} __ml_{key}_{name}(void) {{ return {form.literal(mp.mpf(value))}; }}"
        for key, value in singles.items()
    ]
    lines.append("// Sums of two numbers. A logarithm's first part times any exponent is exact.")
    for key, (value, width) in pairs.items():
        parts = ", ".join(map(form.literal, form.pieces(value, [width, full])))
        lines.append(f"{name}2 __ml_{key}_{name}(void) {{ return ({name}2)({parts}); }}")
    return "\n".join(lines)


def write_angle_reduction(form: Format) -> str:
    """Cody and Waite's reduction. Without a fused operation, the products must be exact."""
    name, full = form.name, form.precision
    fused_limit, plain_limit = (16, 9) if form is FLOAT else (40, 20)

    def steps(widths: list[int]) -> str:
        pieces = form.pieces(mp.pi / 2, widths)
        return "\n".join(f"    a = mad(n, {form.literal(-piece)}, a);" for piece in pieces)

    return f"""\
{name} __ml_small_angle_limit_{name}(void) {{
#if FMA: yes
    return 0x1p{fused_limit}f;
#else
    return 0x1p{plain_limit}f;
#endif
}}

// a - n * pi/2, for an angle below that limit.
{name} __ml_subtract_right_angles({name} a, {name} n) {{
#if FMA: yes
{steps([full] * 3)}
#else
{steps([full - plain_limit] * 3 + [full])}
#endif
    return a;
}}"""


def write_two_over_pi(form: Format) -> str:
    """Enough pieces for the largest angle, and a zero that ends them."""
    name = form.name
    count, scale = (8, 100) if form is FLOAT else (22, 400)
    with mp.workprec(2000):
        pieces = form.pieces(mp.ldexp(2 / mp.pi, scale), [form.precision] * count)
    rows = "\n".join(f"        {form.literal(piece)}," for piece in pieces)
    return f"""\
// Numbers whose sum is 2/pi, scaled so that none underflows, and what undoes that scale.
{name} __ml_two_over_pi_{name}(int index) {{
    static constant {name} pieces[] = {{
{rows}
        0,
    }};
    return pieces[index];
}}

{name} __ml_two_over_pi_unit_{name}(void) {{ return 0x1p-{scale}{form.suffix}; }}"""


def main() -> None:
    sections = ["// Written by coefficients.py: change that, and run it again."]
    for form in FLOAT, DOUBLE:
        sections += [write_constants(form), write_angle_reduction(form), write_two_over_pi(form)]
        sections += [write_polynomial(spec, form) for spec in polynomials(form)]
    path = Path(__file__).parent / "library/generic/math/coefficients.cl"
    path.write_text("\n\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
