"""Common operations on images: arrays of `(height, width)` or `(height, width, channels)`.

All but `transpose` take uint8, uint16 or float32, in up to four channels. A window is a square of
`2 * radius + 1`, reflected about the image's edges. Each function returns `out`, or a new array.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from ._buffer import aligned
from ._native import Operator

Image: TypeAlias = NDArray[Any]
Colours: TypeAlias = Literal["gray", "gray-alpha", "rgb", "rgba", "bgr", "bgra", "ycbcr"]


def transpose(image: Image, out: Image | None = None) -> Image:
    """Exchanges rows and columns."""
    return Operator("transpose").apply(image, out, aligned)


def box_blur(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The mean of the window, rounded to nearest."""
    return Operator("box_blur", radius=radius).apply(image, out, aligned)


def gaussian_blur(
    image: Image, radius: int = 1, sigma: float = 0, out: Image | None = None
) -> Image:
    """A sigma of 0 is chosen from the radius, as OpenCV chooses it."""
    return Operator("gaussian_blur", radius=radius, sigma=sigma).apply(image, out, aligned)


def sobel(image: Image, out: Image | None = None) -> Image:
    """The sum of the magnitudes of the two 3x3 Sobel gradients, saturated."""
    return Operator("sobel").apply(image, out, aligned)


def dilate(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The greatest value in the window."""
    return Operator("dilate", radius=radius).apply(image, out, aligned)


def erode(image: Image, radius: int = 1, out: Image | None = None) -> Image:
    """The least value in the window."""
    return Operator("erode", radius=radius).apply(image, out, aligned)


def resize(image: Image, width: int, height: int, out: Image | None = None) -> Image:
    """Bilinear interpolation between the centres of pixels."""
    return Operator("resize", size=(width, height)).apply(image, out, aligned)


def convert(image: Image, source: Colours, to: Colours, out: Image | None = None) -> Image:
    """Changes what the channels mean. Gray and YCbCr are those of JPEG."""
    return Operator("convert", colours=(source, to)).apply(image, out, aligned)


def histogram(image: Image, out: Image | None = None) -> Image:
    """The uint32 count of each integer value, as `(values,)` or `(channels, values)`."""
    return Operator("histogram").apply(image, out, aligned)
