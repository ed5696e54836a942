"""Kernels in the styles that applications use: one function for each .cl file beside this one."""

import zlib

import numpy as np
from launch import (
    Array,
    Launch,
    Local,
    Out,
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

# Linear algebra and graphs.


def atax_columns(k: float) -> Launch:
    nx, ny = side(2000, k, 50), side(2000, k, 50)
    a, tmp = floats((nx, ny)), floats(nx, seed=2)
    args = (a, tmp, out(ny), i32(nx), i32(ny))
    return Launch(args, (-(-ny // 32) * 32,), lambda: tmp @ a, (32,), 1e-4)


def syrk(k: float) -> Launch:
    n, m = side(512, k), side(384, k)
    a, c = floats((n, m)), floats((n, n), seed=2)
    args = (a, Out(c), f32(1.5), f32(0.5), i32(n), i32(m))
    return Launch(args, (n, n), lambda: 0.5 * c + 1.5 * a @ a.T, (32, 8), 1e-4)


def covariance(k: float) -> Launch:
    m, n = side(384, k), side(400, k, 10)
    data = floats((n, m), -1, 1)
    args = (data, out((m, m)), i32(m), i32(n))
    return Launch(args, (m,), lambda: data.T @ data / (n - 1), (64,), 1e-3)


def fdtd(k: float) -> Launch:
    n = side(1024, k)
    shapes = ((n, n + 1), (n + 1, n), (n, n))
    ex, ey, hz = (floats(shape, seed=i, dtype=np.float64) for i, shape in enumerate(shapes))

    def expect() -> Array:
        return hz - 0.7 * (np.diff(ex, axis=1) + np.diff(ey, axis=0))

    return Launch([ex, ey, Out(hz), i32(n), i32(n)], (n, n), expect, (32, 8), 1e-12)


def shortest_paths(k: float) -> Launch:
    n = side(1536, k)
    distance = ints((n, n), 1000, u32)

    def expect() -> list[Array]:
        detour = distance[:, 7, None] + distance[7]
        return [np.minimum(detour, distance), np.where(detour < distance, 7, 0)]

    return Launch([Out(distance), out((n, n), u32), u32(n), u32(7)], (n, n), expect, (16, 16))


def graph_frontier(k: float) -> Launch:
    n = count(1 << 19, k)
    degrees = ints(n, 12, i32)
    nodes = np.stack([degrees.cumsum(dtype=i32) - degrees, degrees], 1)
    edges = ints(int(degrees.sum()), n, i32, 2)
    frontier, visited = ints(n, 4, u8, 3) == 0, ints(n, 2, u8, 4) == 0

    def expect() -> Array:
        return (np.bincount(edges[np.repeat(frontier, degrees)], minlength=n) > 0) & ~visited

    return Launch([nodes, edges, frontier, visited, out(n, u8), i32(n)], (n,), expect, (256,))


def cheapest_path(k: float) -> Launch:
    rows, columns = 100, count(1 << 15, k)
    cost = ints((rows, columns // 256, 256), 10, i32)

    def expect() -> Array:
        total = cost[0]
        for row in cost[1:]:
            wide = np.pad(total, ((0, 0), (1, 1)), "edge")
            total = np.minimum(np.minimum(wide[:, :-2], wide[:, 2:]), total) + row
        return total

    args = (cost, out(columns, i32), i32(rows), i32(columns), Local(1024))
    return Launch(args, (columns,), expect, (256,))


# Images.


def sobel(k: float) -> Launch:
    w, h = side(1920, k), side(1080, k, 8)
    src = ints((h + 2, w + 2), 64, u8)

    def expect() -> Array:
        a, b, c, d, _, f, g, m, n = windows(src.astype(i32), 3)
        return (abs(c + 2 * f + n - a - 2 * d - g) + abs(g + 2 * m + n - a - 2 * b - c)).clip(
            0, 255
        )

    return Launch([src, i32(w + 2), i32(w + 3), out(w * h, u8), i32(h), i32(w)], (w, h), expect)


def median(k: float) -> Launch:
    w, h = side(1280, k), side(720, k, 16)
    src = ints((h, w), 256, u8)
    args = (src, out(w * h, u8), i32(w), i32(h))
    return Launch(args, (w, h), lambda: np.sort(windows(np.pad(src, 1, "edge"), 3), 0)[4], (16, 16))


def bilateral(k: float) -> Launch:
    w, h = side(640, k), side(480, k, 16)
    src = floats((h, w))

    def expect() -> Array:
        values = np.array(windows(np.pad(src, 2, constant_values=1e3), 5))
        far = np.array([x * x + y * y for y in range(-2, 3) for x in range(-2, 3)], f32)
        weights = np.exp(-0.125 * far[:, None, None] - 8 * (values - src) ** 2)
        return (weights * values).sum(0) / weights.sum(0)

    return Launch([src, out(w * h), i32(w), i32(h), i32(2), f32(8)], (w, h), expect, tolerance=1e-4)


def warp_affine(k: float) -> Launch:
    w, h = side(1920, k), side(1080, k, 8)
    src, m = floats((h, w)), np.array([0.875, 0.25, -40.5, -0.25, 0.875, 90.25], f32)

    def expect() -> Array:
        y, x = np.indices((h, w))
        u, v = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
        return bilinear(src, u, v) * ((u >= 0) & (v >= 0) & (u < w - 1) & (v < h - 1))

    return Launch([src, out(w * h), m, i32(w), i32(h)], (w, h), expect, tolerance=1e-5)


def nv12_to_rgba(k: float) -> Launch:
    w, h = side(1920, k), side(1080, k, 8)
    luma, chroma = ints((h, w), 256, u8), ints((h // 2, w // 2, 2), 256, u8, 2)

    def expect() -> Array:
        c = 298 * (luma.astype(i32) - 16) + 128
        u, v = np.moveaxis(chroma.repeat(2, 0).repeat(2, 1).astype(i32) - 128, 2, 0)
        wide = [c + 409 * v, c - 100 * u - 208 * v, c + 516 * u, np.full_like(c, 255 << 8)]
        return (np.stack(wide, 2) >> 8).clip(0, 255)

    return Launch([luma, chroma, out((h, w, 4), u8), i32(w)], (w, h), expect)


def alpha_blend(k: float) -> Launch:
    n = count(1 << 21, k)
    over, under = ints((n, 4), 256, u8), ints((n, 4), 256, u8, 2)

    def expect() -> Array:
        alpha = over[:, 3:].astype(i32)
        return (over * alpha + under * (255 - alpha) + 127) // 255

    return Launch([over, under, out((n, 4), u8)], (n,), expect)


def dct_blocks(k: float) -> Launch:
    n = side(1280, k)
    src = floats((n // 8, 8, n // 8, 8))
    basis = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8).astype(f32)

    def expect() -> Array:
        return (basis @ src.swapaxes(1, 2) @ basis.T).swapaxes(1, 2)

    return Launch([src, basis, out(n * n), i32(n)], (n, n), expect, (8, 8), 1e-4)


# Machine learning.


def kmeans_assign(k: float) -> Launch:
    n = count(1 << 16, k)
    points, centres = floats((n, 20)), floats((12, 20), seed=2)

    def expect() -> Array:
        return np.argmin([((points - centre) ** 2).sum(1) for centre in centres], 0)

    args = (points, centres, out(n, i32), i32(n), i32(12), i32(20))
    return Launch(args, (n,), expect, (256,), outliers=1e-3)


def softmax_rows(k: float) -> Launch:
    rows, n = side(2048, k), side(1000, k, 10)
    x = floats((rows, n), -5, 5)
    args = (x, out((rows, n)), i32(n), Local(512))
    return Launch(args, (rows * 128,), lambda: np.exp(x) / np.exp(x).sum(1)[:, None], (128,), 1e-4)


def layer_norm(k: float) -> Launch:
    rows, n = side(2048, k), side(768, k)
    x, gain = floats((rows, n), -1, 3), floats(n, seed=2)

    def expect() -> Array:
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * gain

    return Launch([x, gain, out((rows, n)), i32(n)], (rows,), expect, tolerance=1e-4)


def conv_layer(k: float) -> Launch:
    n, channels, filters = side(56, k, 4), 32, 64
    x, weights = floats((channels, n + 2, n + 2)), floats((filters, channels, 9), -1, 1, 2)

    def expect() -> Array:
        return np.maximum(np.tensordot(weights, np.stack(windows(x, 3), 1)), 0)

    args = (x, weights, out((filters, n, n)), i32(channels))
    return Launch(args, (n, n, filters), expect, tolerance=1e-4)


def gelu(k: float) -> Launch:
    n = count(1 << 21, k)
    x = floats(n, -4, 4)

    def expect() -> Array:
        return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    return Launch([x, out(n), u32(n)], (count(1 << 18, k),), expect, (256,), 1e-5)


def max_pool(k: float) -> Launch:
    planes, n = 256, side(112, k, 4)
    x, size = floats((planes, n // 2, 2, n // 2, 2), -1, 1), planes * n * n // 4
    return Launch([x, out(size), i32(size), i32(n), i32(n)], (size,), lambda: x.max((2, 4)), (256,))


def quantized_matvec(k: float) -> Launch:
    n = side(3072, k)
    weights, x = ints((n, n), 256, u8).view(np.int8), ints(n, 256, u8, 2).view(np.int8)
    return Launch([weights, x, out(n, i32), i32(n)], (n,), lambda: weights @ x.astype(i32), (64,))


# Physics and signals.


def heat_tile(k: float) -> Launch:
    tiles = side(84, k, 1)
    n = tiles * 12 + 4
    heat, power = floats((n, n)), floats((n, n), seed=2)

    def expect() -> Array:
        now, source = heat, power
        for _ in range(2):
            _, up, _, left, cell, right, _, down, _ = windows(now, 3)
            source = source[1:-1, 1:-1]
            now = cell + 0.1 * (up + down + left + right - 4 * cell + source)
        return np.pad(now, 2)

    return Launch(
        [heat, power, out(n * n), i32(n), i32(n)], (tiles * 16,) * 2, expect, (16, 16), 1e-5
    )


def lennard_jones(k: float) -> Launch:
    n, each = count(1 << 14, k), 96
    position = floats((n, 4), 0, 4)
    neighbours = ((np.arange(n) + ints((each, n), 500, i32)) % n).astype(i32)

    def expect() -> Array:
        d = (position - position[neighbours])[..., :3]
        r2 = (d * d).sum(2, keepdims=True) + 1
        return np.pad((d * (r2 < 12) / r2**4 * (1.5 / r2**3 - 2)).sum(0), ((0, 0), (0, 1)))

    args = (position, neighbours, out((n, 4)), i32(each), f32(12))
    return Launch(args, (n,), expect, (128,), 1e-4, 1e-3)


def particles(k: float) -> Launch:
    n = count(1 << 19, k)
    before = floats((n, 8), -1, 1)
    before[:, 6:] = 2, 0

    def expect() -> Array:
        after = before.copy()
        after[:, 4] -= 9.8 * 0.125 / 2
        after[:, :3] += after[:, 3:6] * 0.125
        below = after[:, 1] < 0
        after[below] *= np.array([1, -1, 1, 1, -0.5, 1, 1, 1], f32)
        after.view(i32)[:, 7] = below
        return after

    return Launch([before, out((n, 8)), f32(0.125)], (n,), expect, None, 1e-5, 1e-5)


def ray_spheres(k: float) -> Launch:
    n = side(640, k)
    spheres = floats((32, 4)) * np.array([8, 8, 6, 0.6], f32) + np.array([-4, -4, 6, 0.3], f32)

    def expect() -> Array:
        y, x = np.indices((n, n)).reshape(2, -1) / n - 0.5
        ray = np.stack([x, y, np.ones_like(x)], 1) / np.sqrt(x * x + y * y + 1)[:, None]
        depth, light = np.full(n * n, np.inf), np.zeros(n * n)
        for *centre, radius in spheres.astype(float):
            along = ray @ centre
            gap = radius**2 - np.dot(centre, centre) + along * along
            distance = along - np.sqrt(np.abs(gap))
            hit = (gap >= 0) & (distance < depth)
            depth[hit] = distance[hit]
            light[hit] = np.maximum(0, (centre[2] - ray[hit, 2] * depth[hit]) / radius)
        return light

    return Launch([spheres, i32(32), out(n * n)], (n, n), expect, None, 2e-3, 2e-3)


def monte_carlo(k: float) -> Launch:
    n, steps = count(1 << 15, k), 48
    seeds = ints(n, 1 << 63, np.uint64)

    def expect() -> Array:
        state, draws = seeds, []
        for _ in range(2 * steps):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            draws.append(((state >> 40) + 1) / (1 << 24))
        u = np.array(draws)
        return (np.sqrt(-2 * np.log(u[::2])) * np.cos(2 * np.pi * u[1::2])).sum(0)

    return Launch([seeds, out(n), i32(steps)], (n,), expect, tolerance=1e-4)


def fft_pass(k: float) -> Launch:
    n, p = count(1 << 20, k), 64
    x = floats(4 * n, -1, 1)

    def expect() -> Array:
        a, b = x.view(np.complex64).reshape(2, -1, p)
        b = b * np.exp(-1j * np.pi * np.arange(p) / p)
        return np.stack([a + b, a - b], 1).view(np.float64)

    return Launch([x, out(4 * n), i32(p)], (n,), expect, (64,), 1e-5)


# Hashing, searching and sorting.


def chacha(k: float) -> Launch:
    n, key = count(1 << 16, k), ints(16, 1 << 32, u32)

    def expect() -> Array:
        first = np.repeat(key[:, None], n, 1)
        first[12] = np.arange(n)
        x = first.copy()
        for turn, i in np.ndindex(20, 4):
            a, b, c, d = (4 * row + (i + turn % 2 * row) % 4 for row in range(4))
            for p, q, r, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
                x[p] += x[q]
                x[r] = rotate(x[r] ^ x[p], bits)
        return (x + first).T

    return Launch([key, out((n, 16), u32)], (n,), expect)


def crc32(k: float) -> Launch:
    n, table = count(1 << 14, k), np.arange(256, dtype=u32)
    data = ints((n, 200), 256, u8)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * u32(0xEDB88320)
    args = (data, table, out(n, u32), i32(200))
    return Launch(args, (n,), lambda: np.array([zlib.crc32(row) for row in data]))


def edit_distance(k: float) -> Launch:
    n = count(1 << 15, k)
    words, query = ints((n, 24), 4, u8), ints(24, 4, u8, 2)

    def expect() -> Array:
        row = [np.full(n, j, u8) for j in range(25)]
        for letters in words.T:
            above, row = row, [row[0] + 1]
            for j, letter in enumerate(query):
                row.append(
                    np.minimum(above[j] + (letters != letter), np.minimum(above[j + 1], row[j]) + 1)
                )
        return row[-1]

    return Launch([words, query, out(n, i32)], (n,), expect, (64,))


def binary_search(k: float) -> Launch:
    n = count(1 << 18, k)
    table, keys = np.sort(ints(50_000, 1 << 32, u32)), ints(n, 1 << 32, u32, 2)
    return Launch(
        [table, u32(table.size), keys, out(n, u32)], (n,), lambda: table.searchsorted(keys)
    )


def radix_split(k: float) -> Launch:
    n = count(1 << 20, k)
    keys = ints((n // 256, 256), 1 << 32, u32)

    def expect() -> Array:
        return np.take_along_axis(keys, np.argsort(keys >> 5 & 1, kind="stable"), 1)

    return Launch([keys, out(n, u32), u32(5), Local(1024)], (n,), expect, (256,))
