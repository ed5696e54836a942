"""The classic kernels: one function for each .cl file beside this one, of the problem's scale."""

import math

import numpy as np
from launch import (
    Array,
    Image,
    Launch,
    Local,
    bilinear,
    count,
    f32,
    floats,
    i32,
    ints,
    out,
    rotate,
    side,
    u8,
    u32,
    windows,
)

CL3 = "-cl-std=CL3.0"


def saxpy(k: float) -> Launch:
    n = count(1 << 22, k)
    x, y = floats(n), floats(n, seed=2)
    args = (x, y, out(n), f32(2), i32(n - 3))
    return Launch(args, (n,), lambda: np.pad((2 * x + y)[:-3], (0, 3)), tolerance=1e-6)


def empty_launch(k: float) -> Launch:
    return Launch([out(64, i32)], (64,), lambda: np.full(64, 7))


def transpose_plain(k: float, group: tuple[int, int] | None = None) -> Launch:
    w, h = side(2560, k), side(1920, k)
    src = floats((h, w))
    return Launch([src, out(w * h), i32(w), i32(h)], (w, h), lambda: src.T, group)


def transpose_tiled(k: float) -> Launch:
    return transpose_plain(k, (16, 16))


def transpose_vector(k: float) -> Launch:
    w, h = side(3840, k), side(2176, k)
    src = ints((h, w), 256, u8)
    return Launch([src, out(w * h, u8), u32(w), u32(h)], (w // 8, h // 8), lambda: src.T)


def blur(k: float) -> Launch:
    w, h = side(1920, k), side(1088, k)
    src = ints((h, w), 4096, np.uint16)
    args = (src, out(w * h, np.uint16), i32(w), i32(h))
    return Launch(args, (w, h), lambda: np.sum(windows(np.pad(src, 1, "edge"), 3), 0) // 9)


def rgb_to_gray(k: float) -> Launch:
    n = count(1 << 22, k)
    rgb = ints((n, 3), 256, u8)
    return Launch(
        [rgb, out(n, u8)], (n,), lambda: np.rint(rgb @ np.array([0.25, 0.625, 0.125], f32))
    )


def image_resize(k: float) -> Launch:
    w, h = side(1920, k), side(1088, k)
    pixels, grid = ints((h, w, 4), 256, u8), (w * 3 // 4, h * 3 // 4)

    def expect() -> Array:
        u, v = np.meshgrid(*((np.arange(n) + 0.5) * 4 / 3 - 0.5 for n in grid))
        return bilinear(pixels, u, v) / 255

    return Launch([Image(pixels), out((*grid, 4))], grid, expect, tolerance=1e-2)


def gemm_plain(k: float) -> Launch:
    n = side(640, k)
    a, b = floats((n, n)), floats((n, n), seed=2)
    return Launch([a, b, out(n * n), i32(n)], (n, n), lambda: a @ b, (16, 16), 1e-4)


gemm_tiled = gemm_plain


def gemv_rows(k: float) -> Launch:
    n = side(2304, k)
    a, x = floats((n, n)), floats(n, seed=2)
    return Launch([a, x, out(n), i32(n)], (n,), lambda: a @ x, (64,), 1e-4)


def reduce_tree(k: float) -> Launch:
    n = count(1 << 22, k)
    x = ints((n // 256, 256), 1000, i32)
    return Launch([x, out(n // 256, i32), Local(1024)], (n,), lambda: x.sum(1), (256,))


def group_reduce(k: float) -> Launch:
    n = count(1 << 22, k)
    x = ints((n // 256, 256), 1000, i32)
    return Launch(
        [x, out(n // 256, i32)], (n,), lambda: np.ptp(x, 1) + x.sum(1), (256,), options=CL3
    )


def group_scan(k: float) -> Launch:
    n = count(1 << 22, k)
    x = ints((n // 256, 256), 1000, u32)
    return Launch([x, out(n, u32)], (n,), lambda: x.cumsum(1, u32), (256,), options=CL3)


def histogram(k: float) -> Launch:
    n = count(1 << 23, k)
    data = ints(n, 256, u8)
    args = (data, out(256, u32), u32(n))
    return Launch(args, (count(1 << 15, k),), lambda: np.bincount(data, minlength=256), (256,))


def bitonic(k: float) -> Launch:
    n = count(1 << 19, k)
    keys = ints((n // 256, 256), 1 << 32, u32)
    return Launch([keys, out(n, u32)], (n,), lambda: np.sort(keys), (256,))


def mandelbrot(k: float) -> Launch:
    n = side(1024, k)

    def expect() -> Array:
        axis = np.arange(n) * 2.5 / n
        c = (axis - 2 + 1j * (axis[:, None] - 1.25)).ravel().astype(np.complex64)
        z, alive, escape = c, np.arange(n * n), np.full(n * n, 256)
        for step in range(1, 256):
            stays = np.abs(z) <= 2
            escape[alive[~stays]] = step
            z, c, alive = z[stays], c[stays], alive[stays]
            z = z * z + c
        return escape

    return Launch([out(n * n, i32), f32(2.5 / n), i32(256)], (n, n), expect, None, 2e-2, 0.005)


def nbody(k: float) -> Launch:
    n = side(6144, k * k if k > 1 else k)
    body = floats((n, 4))

    def expect() -> Array:
        force, place = np.zeros((n, 4), f32), body[:, :3].T.copy()
        for i in range(n):
            d = place - place[:, i, None]
            square = (d * d).sum(0) + f32(0.01)
            force[i, :3] = d @ (body[:, 3] / (square * np.sqrt(square)))
        return force

    return Launch([body, out((n, 4)), i32(n)], (n,), expect, (64,), 1e-3)


def black_scholes(k: float) -> Launch:
    n = count(1 << 21, k)
    spot, strike, years = floats(n, 5, 30), floats(n, 1, 100, 2), floats(n, 0.25, 10, 3)

    def expect() -> Array:
        xs = np.linspace(-8, 8, 1 << 15)
        cdf = [0.5 * math.erfc(-x / math.sqrt(2)) for x in xs]
        spread = 0.3 * np.sqrt(years)
        d1 = (np.log(spot / strike) + 0.065 * years) / spread
        paid = strike * np.exp(-0.02 * years)
        return spot * np.interp(d1, xs, cdf) - paid * np.interp(d1 - spread, xs, cdf)

    return Launch([spot, strike, years, out(n), f32(0.02), f32(0.3)], (n,), expect, tolerance=1e-4)


def spmv(k: float) -> Launch:
    n = count(1 << 17, k)
    lengths = ints(n, 32, i32)
    starts, rows = np.pad(lengths.cumsum(dtype=i32), (1, 0)), np.repeat(np.arange(n), lengths)
    columns = ((rows + ints(rows.size, 2000, i32)) % n).astype(i32)
    values, x = floats(rows.size, dtype=np.float64), floats(n, dtype=np.float64)
    args = (starts, columns, values, x, out(n, np.float64))
    return Launch(args, (n,), lambda: np.bincount(rows, values * x[columns], n), (128,), 1e-12)


def hash_rounds(k: float) -> Launch:
    n = count(1 << 20, k)
    seed = ints(n, 1 << 32, u32)

    def digest(seed: Array) -> Array:
        w = [seed * u32(2 * i + 1) for i in range(16)]
        start = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
        a, b, c, d, e = (np.full_like(seed, word) for word in start)
        for i in range(80):
            if i >= 16:
                w.append(rotate(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1))
            f = b & c | ~b & d if i < 20 else b & c | b & d | c & d if 40 <= i < 60 else b ^ c ^ d
            t = rotate(a, 5) + f + e + w[i] + u32(0x5A827999 * (i // 20 + 1) % (1 << 32))
            a, b, c, d, e = t, a, rotate(b, 30), c, d
        return a ^ b ^ c ^ d ^ e

    parts = np.array_split(seed, 1 + n // 16384)
    return Launch([seed, out(n, u32)], (n,), lambda: np.concatenate([digest(p) for p in parts]))


def stencil3d(k: float) -> Launch:
    w, h, d = side(256, k), side(256, k), 64
    u = floats((d, h, w))

    def expect() -> Array:
        around = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (-1, 1))
        return np.pad((0.4 * u + 0.1 * around)[1:-1, 1:-1, 1:-1], 1)

    return Launch([u, out(u.size), i32(w), i32(h), i32(d)], (w, h, d), expect, (32, 4, 1), 1e-5)
