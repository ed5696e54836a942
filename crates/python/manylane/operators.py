"""Common operations on images: arrays of `(height, width)` or `(height, width, channels)`.

All but `transpose` take uint8, uint16 or float32, in up to four channels. A window is a square of
`2 * radius + 1`, reflected about the image's edges. Each function returns `out`, or a new array.

Given a Buffer, it returns one, and runs on the GPU that holds a copy of it, if any does.
Given an array of PyTorch, JAX, CuPy or Dask, it runs where that is, and returns one of its kind.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

from ._arrays import Results, library_of
from ._buffer import aligned
from ._native import HalideError, Operator

Image = TypeVar("Image")
Colours: TypeAlias = Literal["gray", "gray-alpha", "rgb", "rgba", "bgr", "bgra", "ycbcr"]


def _apply(name: str, image: Image, out: Image | None, **settings: Any) -> Image:
    operator = Operator(name, **settings)
    if type(image) is np.ndarray:
        return operator.apply(image, out, cast("Any", aligned))
    if library_of(image) == "dask":
        from ._dask import apply_operator

        if out is not None:
            raise HalideError("a Dask array is computed later, so its result has no `out`")
        return apply_operator(name, operator, image)
    results = Results(image)
    result = operator.apply(image, out, results.allocate)
    return results.finish(result) if out is None else result


def transpose(image: Image, out: Image | None = None) -> Image:
    """Exchanges rows and columns."""
    return _apply("transpose", image, out)


def box_blur(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The mean of the window, rounded to nearest."""
    return _apply("box_blur", image, out, radius=radius)


def gaussian_blur(
    image: Image, radius: int = 1, sigma: float = 0, out: Image | None = None
) -> Image:
    """A sigma of 0 is chosen from the radius, as OpenCV chooses it."""
    return _apply("gaussian_blur", image, out, radius=radius, sigma=sigma)


def sobel(image: Image, out: Image | None = None) -> Image:
    """The sum of the magnitudes of the two 3x3 Sobel gradients, saturated."""
    return _apply("sobel", image, out)


def dilate(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The greatest value in the window."""
    return _apply("dilate", image, out, radius=radius)


def erode(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The least value in the window."""
    return _apply("erode", image, out, radius=radius)


def resize(image: Image, width: int, height: int, out: Image | None = None) -> Image:
    """Bilinear interpolation between the centres of pixels."""
    return _apply("resize", image, out, size=(width, height))


def convert(image: Image, source: Colours, to: Colours, out: Image | None = None) -> Image:
    """Changes what the channels mean. Gray and YCbCr are those of JPEG."""
    return _apply("convert", image, out, colours=(source, to))


def histogram(image: Image, out: Image | None = None) -> Image:
    """The uint32 count of each integer value, as `(values,)` or `(channels, values)`."""
    return _apply("histogram", image, out)
