"""Unseen pipelines from bytes to bytes. Each has a schedule for a CPU and one for Hexagon."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, lanes, normal, texture, total

Portable = tuple[Any, NDArray[Any], Any, NDArray[Any], Callable[[], None], Callable[[], None]]


def in_strips(hl: Any, out: Any, stages: list[Any], vector: int, rows: int) -> None:
    """Each stage slides down a strip, a row at a time, in whole aligned vectors."""
    (x, y), yi = out.args(), hl.Var("yi")
    out.split(y, y, yi, rows).parallel(y).vectorize(x, vector)
    for stage in stages:
        stage.store_at(out, y).compute_at(out, yi).align_storage(x, vector)
        stage.align_bounds(x, vector).vectorize(x, vector, hl.TailStrategy.RoundUp)


def corners(hl: Any, width: int, height: int) -> Portable:
    """Harris's response in fixed point, where it is the greatest of its neighbours."""
    x, y = variables(hl, "x y")
    stages = functions(hl, "padded products down response")
    padded, products, down, response = stages
    source, out = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Func("out")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    taps, three = ((-1, 1), (0, 2), (1, 1)), (-1, 0, 1)
    gx = total(k * (hl.i16(padded[x + 1, y + d]) - hl.i16(padded[x - 1, y + d])) for d, k in taps)
    gy = total(k * (hl.i16(padded[x + d, y + 1]) - hl.i16(padded[x + d, y - 1])) for d, k in taps)
    gx, gy = gx >> 3, gy >> 3
    products[x, y] = ((gx * gx) >> 4, (gx * gy) >> 4, (gy * gy) >> 4)
    down[x, y] = tuple(total(products[x, y + d][k] for d in three) for k in range(3))
    xx, xy, yy = (total(down[x + d, y][k] for d in three) for k in range(3))
    trace = hl.i32(xx + yy)
    measure = hl.i32(xx) * hl.i32(yy) - hl.i32(xy) * hl.i32(xy) - ((trace * trace) >> 4)
    response[x, y] = hl.i16(hl.clamp(measure >> 4, -32768, 32767))
    peak = hl.max(*(response[x + i, y + j] for i in three for j in three))
    out[x, y] = hl.select(response[x, y] == peak, hl.u8(hl.clamp(peak, 0, 255)), hl.u8(0))

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: in_strips(hl, out, stages, 4 * lanes(hl), 90),
        lambda: in_strips(hl, out, stages, 128, height // 2),
    )


def enlarge(hl: Any, width: int, height: int) -> Portable:
    """Resizes by three to two, with a cubic filter of three phases."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    padded, wide, out = functions(hl, "padded wide out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    phases = ((-1, 9, 60, -4), (-4, 36, 36, -4), (-4, 60, 9, -1))
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]

    def filtered(taps: Any, samples: list[Any]) -> Any:
        weighed = total(k * hl.i16(it) for k, it in zip(taps, samples, strict=True))
        return hl.u8(hl.clamp((weighed + 32) >> 6, 0, 255))

    choices = [
        filtered(taps, [padded[x / 3 * 2 + phase + d - 2, y] for d in range(4)])
        for phase, taps in enumerate(phases)
    ]
    wide[x, y] = hl.mux(x % 3, choices)
    taps = [hl.i16(hl.mux(y % 3, [hl.i8(it[d]) for it in phases])) for d in range(4)]
    out[x, y] = filtered(taps, [wide[x, (4 * y - 1) / 6 + d - 1] for d in range(4)])
    result = np.empty((height * 3 // 2, width * 3 // 2), np.uint8)

    def schedule(vector: int, rows: int) -> None:
        whole = hl.TailStrategy.RoundUp
        out.bound(x, 0, result.shape[1]).split(y, y, yi, rows).parallel(y).vectorize(x, vector)
        wide.store_at(out, y).compute_at(out, yi).fold_storage(y, 4).align_storage(x, vector)
        wide.split(x, x, xi, 3, whole).unroll(xi).vectorize(x, vector, whole)
        padded.compute_at(wide, y).align_bounds(x, vector).vectorize(x, vector, whole)

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        result,
        lambda: schedule(4 * lanes(hl), 90),
        lambda: schedule(128, result.shape[0] // 2),
    )


@cache
def gamma_knots() -> NDArray[np.uint16]:
    """A display curve at 129 points, in quarters of a level."""
    return np.round(1020 * np.linspace(0, 1, 129) ** (1 / 2.2)).astype(np.uint16)


def tone_curve(hl: Any, width: int, height: int) -> Portable:
    """Twelve bits to eight: black level, lens shading, an interpolated table and a dither."""
    x, y, yi = variables(hl, "x y yi")
    falloff, dither, out = functions(hl, "falloff dither out")
    source, knots = hl.ImageParam(hl.UInt(16), 2, "source"), hl.Buffer(gamma_knots())

    def shade(at: Any, size: int) -> Any:
        apart = ((at - size // 2) * (65536 // size)) >> 8
        return hl.u16((apart * apart) >> 4)

    falloff[x] = 4096 + shade(x, width)
    lit, gain = hl.max(source[x, y], 64) - 64, falloff[x] + shade(y, height)
    level = hl.min(hl.u16((hl.u32(lit) * hl.u32(gain)) >> 12), 4095)
    knot, part = hl.i32(level >> 5), level & 31
    dither[x, y] = hl.u16(64 * ((x ^ y) & 1) + 32 * (y & 1) + 8 * ((x ^ y) & 2) + 4 * (y & 2) + 4)
    out[x, y] = hl.u8((knots[knot] * (32 - part) + knots[knot + 1] * part + dither[x, y % 4]) >> 7)

    def schedule(vector: int, rows: int) -> None:
        out.split(y, y, yi, rows).parallel(y).vectorize(x, vector)
        for table in (falloff, dither):
            table.compute_root().align_storage(x, vector).vectorize(x, vector)

    return (
        source,
        (4095 * texture(height, width) ** 2).astype(np.uint16),
        out,
        np.empty((height, width), np.uint8),
        lambda: schedule(2 * lanes(hl), 30),
        lambda: schedule(128, height // 2),
    )


def nv12_to_rgba(hl: Any, width: int, height: int) -> Portable:
    """Full-range video to interleaved colour, with the chroma interpolated."""
    x, y, c, yi = variables(hl, "x y c yi")
    padded, between, out = functions(hl, "padded between out")
    frame = hl.ImageParam(hl.UInt(8), 2, "frame")
    column, row = hl.clamp(hl.likely(x), 0, width // 2 - 1), hl.clamp(y, 0, height // 2 - 1)
    padded[x, y] = tuple(frame[2 * column + k, height + row] for k in (0, 1))
    near, far = padded[x, y / 2], padded[x, y / 2 + 2 * (y % 2) - 1]
    between[x, y] = tuple(3 * hl.i16(near[k]) + hl.i16(far[k]) - 512 for k in (0, 1))
    u, v = ((between[x / 2, y][k] + between[(x + 1) / 2, y][k] + 4) >> 3 for k in (0, 1))
    luma = 64 * hl.i16(frame[x, y]) + 32
    mixes = (luma + 90 * v, luma - 22 * u - 46 * v, luma + 113 * u)
    out[c, x, y] = hl.mux(c, [*(hl.u8(hl.clamp(it >> 6, 0, 255)) for it in mixes), hl.u8(255)])

    def schedule(vector: int, rows: int) -> None:
        out.output_buffer().dim(0).set_bounds(0, 4).dim(1).set_stride(4)
        out.bound(c, 0, 4).bound(x, 0, width).unroll(c).vectorize(x, vector)
        out.split(y, y, yi, rows).parallel(y)
        padded.store_at(out, y).fold_storage(y, 4)
        for stage in (padded, between):
            stage.compute_at(out, yi).align_storage(x, vector)
            stage.vectorize(x, vector, hl.TailStrategy.RoundUp)

    chroma = np.stack([texture(height // 2, width // 2, shift) for shift in (7, 19)], axis=-1)
    return (
        frame,
        as_bytes(np.concatenate([texture(height, width), chroma.reshape(-1, width)])),
        out,
        np.empty((height, width, 4), np.uint8),
        lambda: schedule(4 * lanes(hl), 60),
        lambda: schedule(128, height // 2),
    )


def quantized_depthwise(hl: Any, width: int, height: int) -> Portable:
    """A padded 5x5 layer of stride two on 128 channels, each with its own scale."""
    c, x, y, ci, yi = variables(hl, "c x y ci yi")
    padded, sums, out = functions(hl, "padded sums out")
    source, columns, rows = hl.ImageParam(hl.UInt(8), 3, "source"), width // 32, height // 16
    weights = hl.Buffer(normal(5, 5, 128, spread=40, dtype=np.int8))
    bias = hl.Buffer(normal(128, spread=5000, dtype=np.int32))
    scales = hl.Buffer(normal(128, spread=150, dtype=np.int16))
    inside = [(0, 128), (0, 2 * columns), (0, 2 * rows)]
    padded[c, x, y] = hl.BoundaryConditions.constant_exterior(source, hl.u8(128), inside)[c, x, y]
    r = hl.RDom([(0, 5), (0, 5)])
    centred = hl.i16(padded[c, 2 * x + r.x - 2, 2 * y + r.y - 2]) - 128
    sums[c, x, y] = bias[c]
    sums[c, x, y] += hl.i32(centred) * hl.i32(weights[c, r.x, r.y])
    scaled = (sums[c, x, y] * (hl.i32(scales[c]) + 1000) + (1 << 17)) >> 18
    out[c, x, y] = hl.u8(hl.clamp(scaled + 96, 0, 255))

    def schedule(vector: int, strip: int) -> None:
        out.bound(c, 0, 128).split(c, c, ci, vector).vectorize(ci)
        out.split(y, y, yi, strip).parallel(y)
        padded.store_at(out, y).compute_at(out, yi).vectorize(c)
        sums.compute_at(out, c).vectorize(c)
        sums.update().reorder(c, r.x, r.y).vectorize(c).unroll(r.x).unroll(r.y)

    return (
        source,
        as_bytes(texture(2 * rows, 256 * columns)).reshape(2 * rows, 2 * columns, 128),
        out,
        np.empty((rows, columns, 128), np.uint8),
        lambda: schedule(2 * lanes(hl), 15),
        lambda: schedule(128, rows // 2),
    )


def other_eye(hl: Any, width: int, height: int) -> Portable:
    """A second view from a picture and its depth map, which moves pixels by up to 32."""
    x, y = variables(hl, "x y")
    stages = functions(hl, "picture depth widest parallax")
    picture, depth, widest, parallax = stages
    source, out = hl.ImageParam(hl.UInt(8), 3, "source"), hl.Func("out")
    edged = hl.BoundaryConditions.repeat_edge(source, [(0, width), (0, height)])
    picture[x, y] = edged[x, y, 0]
    depth[x, y] = edged[x, y, 1]
    # Near objects are widened, so that their outlines move with them.
    widest[x, y] = hl.max(*(depth[x + d, y] for d in range(-2, 3)))
    smooth = hl.u16(widest[x, y - 1]) + 2 * hl.u16(widest[x, y]) + hl.u16(widest[x, y + 1])
    parallax[x, y] = hl.u8((smooth + 2) >> 2)
    at, part = x + hl.i32(parallax[x, y] >> 3) - 16, parallax[x, y] & 7
    blend = hl.u16(picture[at, y]) * hl.u16(8 - part) + hl.u16(picture[at + 1, y]) * hl.u16(part)
    out[x, y] = hl.u8((blend + 4) >> 3)

    data = as_bytes(np.stack([texture(height, width, shift) for shift in (0, 53)]))
    return (
        source,
        data,
        out,
        np.empty((height, width), np.uint8),
        lambda: in_strips(hl, out, stages, 4 * lanes(hl), 90),
        lambda: in_strips(hl, out, stages, 128, height // 2),
    )


def for_cpu(define: Callable[[Any, int, int], Portable]) -> Callable[[Any, int, int], Program]:
    """At twice the size, so that a run takes a millisecond or more."""

    @wraps(define)
    def program(hl: Any, width: int, height: int) -> Program:
        return define(hl, 2 * width, 2 * height)[:5]

    return program


def for_hexagon(define: Callable[[Any, int, int], Portable]) -> Callable[[Any, int, int], Program]:
    @wraps(define)
    def program(hl: Any, width: int, height: int) -> Program:
        source, data, out, result, _, schedule = define(hl, width, height)
        return source, data, out, result, schedule

    return program


PORTABLE = [corners, enlarge, tone_curve, nv12_to_rgba, quantized_depthwise, other_eye]
PIPELINES = [for_cpu(define) for define in PORTABLE]
HEXAGON = [for_hexagon(define) for define in PORTABLE]
