"""What describes one benchmark case, and seeded input data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = int | tuple[int, ...]
f32, i32, u8, u32 = np.float32, np.int32, np.uint8, np.uint32


@dataclass
class Out:
    """A buffer that is read back and checked."""

    initial: Array


@dataclass
class Local:
    size: int


@dataclass
class Image:
    """An RGBA, UNORM_INT8 2D image."""

    pixels: Array


@dataclass
class Launch:
    args: Sequence[Array | np.generic | Out | Local | Image]
    grid: tuple[int, ...]
    # Works out with NumPy what each `Out` must hold. Without it, a peer's results decide.
    expect: Callable[[], Array | list[Array]] | None = None
    group: tuple[int, ...] | None = None
    tolerance: float = 0
    # The share of elements that may miss the tolerance, where rounding flips a branch.
    outliers: float = 0
    options: str = ""

    def accepts(self, found: Array, expected: Array) -> bool:
        found, expected = found.ravel(), expected.ravel()
        slack = self.tolerance * float(np.abs(expected).mean())
        close = np.isclose(found, expected, self.tolerance, slack) if slack else found == expected
        return bool(np.count_nonzero(~close) <= self.outliers * close.size)


def out(shape: Shape, dtype: DTypeLike = f32) -> Out:
    return Out(np.zeros(shape, dtype))


def floats(shape: Shape, low: float = 0, high: float = 1, seed: int = 1, dtype: Any = f32) -> Array:
    data: Array = np.random.default_rng(seed).random(shape, dtype) * dtype(high - low) + dtype(low)
    return data


def ints(shape: Shape, high: int, dtype: Any, seed: int = 1) -> Array:
    data: Array = np.random.default_rng(seed).integers(0, high, shape, dtype)
    return data


def side(base: int, scale: float, step: int = 64) -> int:
    """One side of a 2D problem, as a multiple of step."""
    return max(1, round(base * scale / step)) * step


def count(base: int, scale: float, step: int = 256) -> int:
    """The length of a 1D problem, which grows as a 2D one does."""
    return side(base, scale * scale, step)


def windows(padded: Array, size: int) -> list[Array]:
    """The image seen from each place of a square window, row by row."""
    h, w = (n - size + 1 for n in padded.shape[-2:])
    return [padded[..., y : y + h, x : x + w] for y in range(size) for x in range(size)]


def rotate(x: Array, bits: int) -> Array:
    return x << u32(bits) | x >> u32(32 - bits)


def bilinear(image: Array, u: Array, v: Array) -> Array:
    """Samples between pixels, whose centres lie at whole numbers. The edge repeats."""
    h, w = image.shape[:2]
    x, y = np.floor(u).astype(int), np.floor(v).astype(int)
    result: Any = 0
    for row, down in ((y, 1 - (v - y)), (y + 1, v - y)):
        for column, across in ((x, 1 - (u - x)), (x + 1, u - x)):
            pixels = image[row.clip(0, h - 1), column.clip(0, w - 1)]
            result += (pixels.T * (down * across).T).T
    return np.asarray(result)
