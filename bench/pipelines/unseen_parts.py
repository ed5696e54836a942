"""What the unseen pipelines share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Program = tuple[Any, NDArray[Any], Any, NDArray[Any], Callable[[], None]]


def lanes(hl: Any) -> int:
    """Floats in one of the host's vectors."""
    return int(hl.get_host_target().natural_vector_size(hl.Float(32)))


def texture(height: int, width: int, shift: float = 0) -> NDArray[np.float32]:
    """Waves, hard edges and noise, from 0 to 1. `shift` moves all but the noise to the left."""
    rows, columns = np.ogrid[:height, :width]
    moved = columns + shift
    waves = 0.15 * np.sin(moved / 3.1) * np.cos(rows / 4.3) + 0.1 * np.sin((moved + rows) / 29)
    patches = 0.35 * (np.sin(moved / 41 + np.sin(rows / 67)) * np.sin(rows / 23) > 0.2)
    noise = 0.06 * np.random.default_rng(round(10 * shift)).random((height, width))
    return (0.28 + waves + patches + noise).astype(np.float32)


def colours(height: int, width: int) -> NDArray[np.float32]:
    return np.stack([texture(height, width, shift) for shift in (0, 7, 19)])


def as_bytes(levels: NDArray[np.float32]) -> NDArray[np.uint8]:
    return (255 * levels).astype(np.uint8)


@cache
def normal(*shape: int, spread: float = 1, dtype: Any = np.float32) -> NDArray[Any]:
    """Cached, because a `Buffer` does not keep its array alive."""
    values = np.random.default_rng(shape).standard_normal(shape)
    return (spread * values.clip(-3, 3)).astype(dtype)


def total(terms: Any) -> Any:
    """A sum with no leading zero, whose type would join the expression."""
    first, *others = terms
    return sum(others, first)
