"""Image files as arrays of `(channels, height, width)`, so that x is dimension 0 of a Buffer.

This module needs the package `imageio`.
"""

from __future__ import annotations

from typing import Any

import imageio.v2
import numpy as np
from numpy.typing import ArrayLike, NDArray


def is_interleaved(image: ArrayLike) -> bool:
    """Whether the last of three axes has up to four channels that lie side by side."""
    array = np.asarray(image)
    return array.ndim == 3 and array.shape[2] <= 4 and array.strides[2] == array.itemsize


def copy_to_planar(image: ArrayLike) -> NDArray[Any]:
    array = np.asarray(image)
    return np.array(array.transpose(2, 0, 1) if is_interleaved(array) else array, order="C")


def copy_to_interleaved(image: ArrayLike) -> NDArray[Any]:
    array = np.asarray(image)
    is_planar = array.ndim == 3 and array.shape[0] <= 4 and not is_interleaved(array)
    return np.array(array.transpose(1, 2, 0) if is_planar else array, order="C")


def imread(uri: Any, format: Any = None, **options: Any) -> NDArray[Any]:
    return copy_to_planar(imageio.v2.imread(uri, format, **options))


def imwrite(uri: Any, image: ArrayLike, format: Any = None, **options: Any) -> None:
    imageio.v2.imwrite(uri, copy_to_interleaved(image), format, **options)
