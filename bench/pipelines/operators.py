"""Each operator beside its peer. Both are called as `run(image, out)`."""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import halide as hl
import numpy as np
from manylane import operators as ops
from numpy.typing import NDArray

Image = NDArray[Any]
Run = Callable[[Image, Any], Image]
Case = tuple[str, Image, Run, Run, float]


def noise(shape: tuple[int, ...], dtype: str) -> Image:
    return np.random.default_rng(1).integers(0, 256, shape).astype(dtype)


def halide_transpose(image: Image) -> Run:
    """Tiles that are transposed in registers, within parallel blocks."""
    x, y, xi, yi, xo, yo = (hl.Var() for _ in range(6))
    source, block, out = hl.ImageParam(hl.Buffer(image).type(), 2), hl.Func(), hl.Func()
    block[x, y] = source[x, y]
    out[x, y] = block[y, x]
    side = 16 if image.itemsize <= 2 else 32 // image.itemsize
    out.tile(x, y, xo, yo, x, y, 64, 64).tile(x, y, xi, yi, side, side)
    out.vectorize(xi).unroll(yi).parallel(yo)
    block.compute_at(out, x).vectorize(x).unroll(y)
    return out.compile_to_callable([source])


def sobel(image: Image, out: Any) -> Image:
    across, down = (cv2.Sobel(image, cv2.CV_16S, dx, 1 - dx) for dx in (1, 0))
    return cv2.add(cv2.convertScaleAbs(across), cv2.convertScaleAbs(down), out)


def histogram(image: Image, out: Any) -> Image:
    channels = range(image.shape[2] if image.ndim == 3 else 1)
    return np.stack([cv2.calcHist([image], [c], None, [256], [0, 256]) for c in channels])


def filters(name: str, image: Image, radius: int) -> Iterator[Case]:
    side = 2 * radius + 1
    window, square = (side, side), np.ones((side, side), np.uint8)
    pairs: list[tuple[Any, Run, float]] = [
        (ops.box_blur, lambda a, out: cv2.blur(a, window, out), 1),
        (ops.gaussian_blur, lambda a, out: cv2.GaussianBlur(a, window, 0, out), 2),
        (ops.dilate, lambda a, out: cv2.dilate(a, square, out), 0),
        (ops.erode, lambda a, out: cv2.erode(a, square, out), 0),
    ]
    for operator, theirs, tolerance in pairs:

        def ours(a: Image, out: Any, operator: Any = operator) -> Image:
            return operator(a, radius, out=out)

        yield f"{operator.__name__} {side}x{side} {name}", image, ours, theirs, tolerance


def resizing(name: str, image: Image, factor: float) -> Case:
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    return (
        f"resize x{factor} {name}",
        image,
        lambda a, out: ops.resize(a, *size, out),
        lambda a, out: cv2.resize(a, size, out),
        1,
    )


def conversion(image: Image, to: Any, code: int) -> Case:
    return (
        f"convert rgb to {to}",
        image,
        lambda a, out: ops.convert(a, "rgb", to, out),
        lambda a, out: cv2.cvtColor(a, code, out),
        1,
    )


def cases(scale: float) -> Iterator[Case]:
    height, width = round(1080 * scale), round(1920 * scale)
    for dtype in ("uint8", "uint16", "float32", "float64"):
        image = noise((2 * height, 2 * width), dtype)
        yield f"transpose 4K {dtype}", image, ops.transpose, cv2.transpose, 0
    gray, rgb = noise((height, width), "uint8"), noise((height, width, 3), "uint8")
    yield "transpose rgb", rgb, ops.transpose, cv2.transpose, 0
    for name, image in (("gray", gray), ("rgb", rgb)):
        yield from filters(name, image, 1 if name == "gray" else 2)
        yield f"sobel {name}", image, ops.sobel, sobel, 0
        yield from (resizing(name, image, factor) for factor in (0.4, 1.5))
        yield f"histogram {name}", image, ops.histogram, histogram, 0
    yield from filters("gray", gray, 7)
    yield from filters("float", gray.astype("float32"), 2)
    yield conversion(rgb, "gray", cv2.COLOR_RGB2GRAY)
    yield conversion(rgb, "bgra", cv2.COLOR_RGB2BGRA)
