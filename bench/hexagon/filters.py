"""Four filters and their schedules. `hl` is Halide's module or Manylane's."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 1920, 1080
MARGINS = {"blur": 2, "sobel": 2, "gaussian": 4, "dilate": 2}
TAPS = (1, 4, 6, 4, 1)


@dataclass
class Filter:
    name: str
    clamps: bool
    """Whether it repeats the input's edges. If not, the input has a margin."""

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint16 if self.name == "blur" else np.uint8

    @property
    def lanes(self) -> int:
        return 64 if self.name == "blur" else 128

    def pixels(self) -> NDArray[Any]:
        shape = (HEIGHT, WIDTH) if self.clamps else (HEIGHT + 4, WIDTH + 128)
        most = 4096 if self.name == "blur" else 256
        return np.random.default_rng(1).integers(0, most, shape, self.dtype)

    def expected(self) -> NDArray[Any]:
        margin = MARGINS[self.name] // 2 if self.clamps else 0
        padded = np.pad(self.pixels(), margin, "edge").astype(np.int32)

        def at(dx: int, dy: int) -> NDArray[Any]:
            return padded[dy : dy + HEIGHT, dx : dx + WIDTH]

        result: Any
        if self.name == "blur":
            result = sum(sum(at(dx, dy) for dx in range(3)) // 3 for dy in range(3)) // 3
        elif self.name == "sobel":
            across = sum(k * (at(d, 0) - at(d, 2)) for d, k in enumerate((1, 2, 1)))
            down = sum(k * (at(0, d) - at(2, d)) for d, k in enumerate((1, 2, 1)))
            result = np.minimum(abs(across) + abs(down), 255)
        elif self.name == "gaussian":
            result = sum(TAPS[i] * TAPS[j] * at(i, j) for i in range(5) for j in range(5)) >> 8
        else:
            result = np.max([at(dx, dy) for dx in range(3) for dy in range(3)], axis=0)
        return np.asarray(result, self.dtype)


class Definition:
    """A filter's functions, with a first pass along x or along y."""

    def __init__(self, hl: ModuleType, what: Filter, first_axis: str) -> None:
        self.x, self.y = x, y = hl.Var("x"), hl.Var("y")
        self.input = hl.ImageParam(hl.UInt(8 * np.dtype(what.dtype).itemsize), 2, "input")
        self.edged = hl.BoundaryConditions.repeat_edge(self.input) if what.clamps else self.input
        self.first, self.out = hl.Func("first"), hl.Func("out")
        origin = -(MARGINS[what.name] // 2) if what.clamps else 0

        def along(axis: str, source: Any, count: int = 3) -> list[Any]:
            steps = range(origin, origin + count)
            return [source[x + d, y] if axis == "x" else source[x, y + d] for d in steps]

        def weighed(values: list[Any], taps: tuple[int, ...]) -> Any:
            terms = [hl.cast(hl.UInt(16), value) * k for value, k in zip(values, taps, strict=True)]
            return sum(terms[1:], terms[0])

        second_axis = "y" if first_axis == "x" else "x"
        if what.name == "blur":
            self.first[x, y] = weighed(along("x", self.edged), (1, 1, 1)) / 3
            self.out[x, y] = weighed(along("y", self.first), (1, 1, 1)) / 3
        elif what.name == "sobel":
            columns = hl.Func("columns")
            self.first[x, y] = weighed(along("x", self.edged), (1, 2, 1))
            columns[x, y] = weighed(along("y", self.edged), (1, 2, 1))
            across = hl.absd(*along("y", self.first)[::2])
            down = hl.absd(*along("x", columns)[::2])
            self.out[x, y] = hl.cast(hl.UInt(8), hl.min(across + down, 255))
        elif what.name == "gaussian":
            self.first[x, y] = weighed(along(first_axis, self.edged, 5), TAPS)
            total = weighed(along(second_axis, self.first, 5), TAPS)
            self.out[x, y] = hl.cast(hl.UInt(8), total >> 8)
        else:
            self.first[x, y] = hl.max(*along(first_axis, self.edged))
            self.out[x, y] = hl.max(*along(second_axis, self.first))
