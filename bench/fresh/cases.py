"""The kinds of kernel in `core`, spelt otherwise: a function for each .cl file beside this one."""

import numpy as np
from launch import (
    Array,
    Image,
    Launch,
    Local,
    Out,
    count,
    f32,
    floats,
    i32,
    ints,
    out,
    side,
    u8,
    u32,
    windows,
)

f64 = np.float64


def triad(k: float) -> Launch:
    n = count(1 << 21, k)
    b, c = floats(n, dtype=f64), floats(n, seed=2, dtype=f64)
    return Launch([b, c, out(n, f64), f64(3), np.uint64(n)], (n,), lambda: b + 3 * c, (128,), 1e-14)


def haversine(k: float) -> Launch:
    n = count(1 << 20, k)
    places, home = floats((n, 2), -80, 80), np.array([48, 11], f32)

    def expect() -> Array:
        (lat, lon), (lat0, lon0) = np.radians(places.astype(f64)).T, np.radians(home)
        a = (
            np.sin((lat - lat0) / 2) ** 2
            + np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
        )
        return 12742 * np.arcsin(np.sqrt(a))

    return Launch([places, out(n), home.view(np.uint64)[0]], (n,), expect, tolerance=1e-4)


def brighten(k: float) -> Launch:
    w, h = side(1920, k), side(1080, k, 8)
    src = ints((h, 3 * w), 256, u8)
    args = (src, out(src.shape, u8), i32(w), i32(3 * w), f32(1.25))
    return Launch(args, (w, h), lambda: np.minimum(src * 1.25, 255).astype(u8), (32, 8))


def rgb_to_hsv(k: float) -> Launch:
    n = count(1 << 20, k)
    rgba = ints((n, 4), 256, u8)

    def expect() -> Array:
        r, g, b, a = rgba.T / 255
        top, spread = np.max([r, g, b], 0), np.ptp([r, g, b], 0)
        sixths = np.select([top == r, top == g], [g - b, 2 * spread + b - r], 4 * spread + r - g)
        hue = 60 * sixths / np.maximum(spread, 1e-9) % 360
        return np.stack([hue, spread / np.maximum(top, 1e-9), top, a], 1)

    return Launch([rgba, out((n, 4))], (n,), expect, tolerance=1e-5)


def gaussian_mirror(k: float) -> Launch:
    w, h = side(1280, k), side(720, k, 16)
    src, taps = ints((h, w), 256, u8), np.kron([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])

    def expect() -> Array:
        return np.tensordot(taps, windows(np.pad(src, 2, "reflect"), 5), 1) + 128 >> 8

    return Launch([src, out(w * h, u8), i32(w), i32(h)], (w, h), expect, (16, 16))


def convolve_rows(k: float) -> Launch:
    w, h = side(1920, k, 128), side(1080, k, 8)
    src, taps = floats((h, w)), floats(17, seed=2)
    args = (src, taps, out(w * h), i32(w), Local(4 * (128 + 16)))
    return Launch(
        args, (w, h), lambda: np.array([np.correlate(r, taps, "same") for r in src]), (128, 1), 1e-5
    )


def image_sharpen(k: float) -> Launch:
    w, h = side(1920, k), side(1080, k, 8)
    pixels = ints((h, w, 4), 256, u8)

    def expect() -> Array:
        planes = np.pad(np.moveaxis(pixels, 2, 0).astype(i32), ((0, 0), (1, 1), (1, 1)), "edge")
        _, up, _, left, here, right, _, down, _ = windows(planes, 3)
        return np.moveaxis((5 * here - up - left - right - down).clip(0, 255), 0, 2)

    return Launch([Image(pixels), out((h, w, 4), u8)], (w, h), expect)


def life(k: float) -> Launch:
    n = side(1536, k)
    now = ints((n, n), 2, u8)

    def expect() -> Array:
        alive = np.sum(windows(np.pad(now, 1, "wrap"), 3), 0) - now
        return (alive == 3) | (alive == 2) & (now == 1)

    return Launch([now, out(n * n, u8), i32(n), i32(n)], (n, n), expect)


def wave_march(k: float) -> Launch:
    n, depth = side(192, k, 32), 96
    u = floats((depth, n + 2, n + 2))

    def expect() -> Array:
        around = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (-1, 1))
        return np.pad((around - 5 * u)[1:-1, 1:-1, 1:-1], 1)

    return Launch([u, out(u.size), i32(depth)], (n, n), expect, (32, 8), 1e-4)


def rotate_quarter(k: float) -> Launch:
    w, h = side(1920, k), side(2560, k)
    src = ints((w, h), 1 << 16, np.uint16)
    return Launch([src, out(w * h, np.uint16)], (w, h), lambda: src[::-1].T)


def transpose_strips(k: float) -> Launch:
    n = side(2048, k)
    src = ints((n, n), 1 << 30, i32)
    return Launch([src, out(n * n, i32), i32(n), i32(n)], (n, n // 4), lambda: src.T, (32, 8))


def transpose_float4(k: float) -> Launch:
    w, h = side(2304, k), side(1728, k)
    src = floats((h, w))
    return Launch([src, out(w * h)], (w // 4, h // 4), lambda: src.T)


def gemm_rows_first(k: float) -> Launch:
    n = side(448, k)
    a, b = floats((n, n), dtype=f64), floats((n, n), seed=2, dtype=f64)
    return Launch([i32(n), a, b, out(n * n, f64)], (n, n), lambda: a @ b, tolerance=1e-12)


def gemm_blocked(k: float) -> Launch:
    n = side(640, k)
    a, b = floats((n, n)), floats((n, n), seed=2)
    return Launch([a, b, out(n * n), i32(n)], (n // 4, n // 4), lambda: a @ b, (8, 8), 1e-4)


def gemv_groups(k: float) -> Launch:
    n = side(2048, k)
    a, x = floats((n, n)), floats(n, seed=2)
    return Launch([a, x, out(n), u32(n), Local(256)], (n * 64,), lambda: a @ x, (64,), 1e-4)


def spmv_ell(k: float) -> Launch:
    n, longest = count(1 << 17, k), 20
    columns = ((np.arange(n) + ints((longest, n), 3000, i32)) % n).astype(i32)
    columns[np.arange(longest)[:, None] > ints(n, longest, i32, 2)] = -1
    values, x = floats((longest, n)), floats(n, seed=2)
    args = (columns, values, x, out(n), i32(n), i32(longest))
    return Launch(args, (n,), lambda: (values * x[columns] * (columns >= 0)).sum(0), (64,), 1e-5)


def reduce_interleaved(k: float) -> Launch:
    x = floats((count(1 << 14, k), 128))
    return Launch([x, out(len(x))], (x.size,), lambda: x.sum(1), (128,), 1e-5)


def arg_max(k: float) -> Launch:
    x = floats((count(1 << 13, k), 256))
    args = (x, out(len(x), i32), Local(1024), Local(1024))
    return Launch(args, (x.size,), lambda: x.argmax(1), (256,), outliers=1e-3)


def scan_sweeps(k: float) -> Launch:
    x = ints((count(1 << 12, k), 512), 1000, i32)
    return Launch(
        [x, out(x.size, i32), Local(2048)], (x.size // 2,), lambda: x.cumsum(1) - x, (256,)
    )


def compact(k: float) -> Launch:
    x = floats((count(1 << 14, k), 128), -1, 1)

    def expect() -> list[Array]:
        return [np.take_along_axis(x.clip(0), np.argsort(x <= 0, kind="stable"), 1), (x > 0).sum(1)]

    return Launch(
        [x, out(x.size), out(len(x), u32)], (x.size,), expect, (128,), options="-cl-std=CL3.0"
    )


def histogram_global(k: float) -> Launch:
    x = floats(count(1 << 20, k))
    args = (x, out(1024, i32), i32(1024))
    return Launch(args, (x.size,), lambda: np.bincount((x * 1024).astype(int), minlength=1024))


def bitonic_pass(k: float) -> Launch:
    keys = ints((count(1 << 10, k), 2, 16, 2, 64), 1 << 30, i32)

    def expect() -> Array:
        rising = np.sort(keys, 3)
        return np.stack([rising[:, 0], rising[:, 1, :, ::-1]], 1)

    return Launch([Out(keys), u32(10), u32(4)], (keys.size // 2,), expect, (256,))


def rank_sort(k: float) -> Launch:
    x = floats((count(1 << 11, k, 16), 128))
    return Launch([x, out(x.size), Local(512)], (x.size,), lambda: np.sort(x), (128,))


def philox(k: float) -> Launch:
    n, key = count(1 << 20, k), np.array([12345, 678], u32)

    def expect() -> Array:
        start: Array = np.array(np.broadcast_arrays(np.arange(n), 1, 2, 3), np.uint64)
        x, y, z, w = start
        for turn in range(10):
            first, second = key + np.array([0x9E3779B9, 0xBB67AE85], u32) * u32(turn)
            p, q = x * 0xD2511F53, z * 0xCD9E8D57
            x, y, z, w = q >> 32 ^ y ^ first, q & 0xFFFFFFFF, p >> 32 ^ w ^ second, p & 0xFFFFFFFF
        return np.stack([x, y, z, w], 1)

    return Launch([out((n, 4), u32), key.view(np.uint64)[0]], (n,), expect)


def collatz(k: float) -> Launch:
    n = count(1 << 17, k)

    def expect() -> Array:
        lengths, alive, x = np.zeros(n, int), np.arange(1, n), np.arange(2, n + 1)
        while alive.size:
            lengths[alive] += 1
            x = np.where(x & 1, 3 * x + 1, x >> 1)
            alive, x = alive[x != 1], x[x != 1]
        return lengths

    return Launch([out(n, np.uint16)], (n,), expect)


def burning_ship(k: float) -> Launch:
    n = side(768, k)

    def expect() -> Array:
        rounds, alive = np.zeros(n * n, int), np.arange(n * n)
        c = z = 3.5 * (alive % n) / n - 2.25 + 1j * (3.0 * (alive // n) / n - 2)
        for _ in range(100):
            stays = np.abs(z) <= 2
            z, c, alive = z[stays], c[stays], alive[stays]
            rounds[alive] += 1
            z = (abs(z.real) + 1j * abs(z.imag)) ** 2 + c
        return rounds

    return Launch([out(n * n, u8), i32(n)], (n * n,), expect, outliers=0.01)


def coulomb_tiles(k: float) -> Launch:
    n = side(4096, k * k if k > 1 else k, 128)
    atoms = floats((n, 4))

    def expect() -> Array:
        place = atoms[:, :3].T.copy()
        gaps = (np.sqrt(((place - here[:, None]) ** 2).sum(0)) for here in place.T)
        return np.array([(atoms[:, 3] / (gap + 0.1)).sum() for gap in gaps])

    return Launch([atoms, out(n), Local(128 * 16)], (n,), expect, (128,), 1e-4)
