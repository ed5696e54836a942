"""Large kernels, written by a model as applications write theirs. A peer checks their results."""

import json
import math
from typing import Any

import numpy as np
from launch import Launch, Local, count, f32, floats, i32, ints, out, side, u32
from numpy.typing import NDArray

Array = NDArray[Any]
Args = list[Any]
u8, u16, i16, i64, u64, f64 = np.uint8, np.uint16, np.int16, np.int64, np.uint64, np.float64


def normal(shape: int | tuple[int, ...], spread: float = 1, seed: int = 1) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, f32) * f32(spread)


def starts(lengths: Array) -> Array:
    return np.pad(lengths.cumsum(), (1, 0)).astype(i32)


def lattice(*sides: int) -> Array:
    """Each point's coordinates. The last changes fastest."""
    return np.indices(sides).reshape(len(sides), -1).T


def scenery(w: int, h: int, dx: Any = 0, dy: Any = 0, seed: int = 1) -> Array:
    """A picture from 0 to 1, with smooth parts, edges, texture and noise."""
    x, y = np.arange(w, dtype=f32) + dx, np.arange(h, dtype=f32)[:, None] + dy
    smooth = np.sin(x / 41 + np.sin(y / 53)) * np.cos(y / 29)
    texture = np.sin(x / 2.3 + y / 7) * np.sin(y / 3.1) * (smooth > 0)
    edges = (x // 37 + y // 23) % 3 - 1
    return 0.5 + 0.2 * smooth + 0.1 * texture + 0.1 * edges + normal((h, w), 0.006, seed)


def words(n: int) -> list[str]:
    letters = np.frombuffer(b"eeettaaooiinnsshhrdlcumwfgypb", u8)[ints((n, 10), 29, u8)]
    return [bytes(row[: 2 + i % 9]).decode() for i, row in enumerate(letters)]


# Fluids and solids.


def lbm_channel(k: float) -> Launch:
    nx, ny, nz = side(64, k, 32), side(40, k, 4), 24
    z, y, x = np.indices((nz, ny, nx))
    flags = np.select([x == 0, x == nx - 1], [2, 4]).astype(u8)
    flags[(x % 32 - 16) ** 2 + (y % 20 - 10) ** 2 + (z - 10) ** 2 < 36] = 1
    flags[0], flags[-1] = 1, 9
    weights = np.repeat(np.array([1 / 3, 1 / 18, 1 / 36], f32), [1, 6, 12])
    f = weights[:, None] * floats((19, flags.size), 0.95, 1.05)
    args: Args = [f, out(f.shape), flags, out((flags.size, 4)), i32(nx), i32(ny), i32(nz)]
    args += [f32(0.56), f32(0.08), f32(1e-4)]
    return Launch(args, (nx, ny, nz), group=(32, 2, 1), tolerance=1e-4)


def sph_forces(k: float) -> Launch:
    sides = side(32, k, 2), side(24, k, 2), 12
    sites = lattice(*sides)
    points = (sites + floats(sites.shape, 0.3, 0.7)) * 0.0125
    cells = np.array(sides) // 2
    cell = (points / 0.03125).astype(int) @ [1, cells[0], cells[0] * cells[1]]
    order, n = cell.argsort(kind="stable"), len(sites)
    positions = np.c_[points, sites[:, 2] < 2][order].astype(f32)
    velocities = np.c_[normal((n, 3), 0.2), floats(n, 998, 1010, 2)]
    bounds = starts(np.bincount(cell, minlength=cells.prod()))
    first = np.where(np.diff(bounds) > 0, bounds[:-1], -1).astype(i32)
    fluid = np.array([0.015625, 0.00195, 1000, 30, 0.05, 0.1, 0.002, 9.81], f32)
    args: Args = [positions, velocities, first, bounds[1:], fluid, out((n, 4)), out((n, 4))]
    args += [*map(i32, cells), u32(n)]
    return Launch(args, (-(-n // 128) * 128,), group=(128,), tolerance=1e-3, outliers=1e-3)


def euler_cells(k: float) -> Launch:
    w, h = side(192, k), side(128, k, 16)
    n, (y, x) = w * h, lattice(h, w).T
    shocked = (x + y // 2) % 96 < 40
    states = np.where(shocked[:, None], [1.7, 0.9, -0.2, 1.5], [1, 1.25, 0, 0.71])
    states *= floats((n, 4), 0.97, 1.03, dtype=f64)
    cell = np.arange(n)
    sideways = np.where(x < w - 1, cell + 1, -2), np.where(x > 0, cell - 1, -2)
    upright = np.where(y < h - 1, cell + w, -2), np.where(y > 0, cell - w, -1)
    angle = np.array([0, np.pi, np.pi / 2, -np.pi / 2])[:, None] + normal((4, n), 0.05)
    nx, ny = np.cos(angle), np.sin(angle)
    faces = np.stack([nx, ny, floats((4, n), 0.9, 1.1), nx / 2, ny / 2], 2)
    args: Args = [states, normal((n, 8), 0.02, 2).astype(f64), np.array([*sideways, *upright], i32)]
    args += [faces, floats(n, 0.9, 1.1, 3, f64), np.array([1, 1.25, 0, 0.71]), out((n, 4), f64)]
    return Launch([*args, f64(0.8), i32(n)], (n,), group=(64,), tolerance=1e-9)


def plastic_bricks(k: float) -> Launch:
    nx, ny, nz = side(32, k, 4), side(24, k, 4), 16
    nodes, n = lattice(nx + 1, ny + 1, nz + 1), nx * ny * nz
    ring = [(0, 0), (1, 0), (1, 1), (0, 1)]
    corners = lattice(nx, ny, nz)[:, None] + [(x, y, z) for z in (0, 1) for x, y in ring]
    connectivity = (corners @ [(ny + 1) * (nz + 1), nz + 1, 1]).astype(i32)
    points = np.ascontiguousarray(nodes + floats(nodes.shape, -0.15, 0.15, dtype=f64))
    moved = 0.008 * np.sin(points[:, [2, 0, 1]] / 4) + normal(nodes.shape, 1e-4)
    steels = np.array([[164e3, 80e3, 250, 400, 17, 130], [160e3, 77e3, 450, 715, 12, 300]])
    args: Args = [i32(n), connectivity, points, np.ascontiguousarray(moved), ints(n, 2, u8), steels]
    args += [floats(8 * n, 0, 0.01, 2, f64), out(8 * n, f64), out(24 * n, f64)]
    return Launch(args, (n // 2,), group=(64,), tolerance=1e-8)


# Particles and rays.


def md_pairs(k: float) -> Launch:
    sides = np.array([max(8, side(20, k, 4)), max(8, side(16, k, 4)), 16])
    sites = lattice(*sides)
    n, near = len(sites), lattice(7, 7, 7) - 3
    near = near[np.argsort((near**2).sum(1), kind="stable")][1:123]
    index = np.arange(n, dtype=u32).reshape(sides)
    lists = np.array([np.roll(index, step, (0, 1, 2)).ravel() for step in near])
    lists[:3] |= np.array([[1], [2], [3]], u32) << u32(30)
    types = ints(n, 6, i32)
    charges = np.array([-0.8, 0.4, 0.4, 0, 0.25, -0.25])[types]
    atoms = np.c_[(sites + floats((n, 3), -0.15, 0.15)) * 3.1, charges].astype(f32, order="C")
    sixth = (np.add.outer(*[np.linspace(2.2, 3, 6)] * 2) / 2) ** 6
    table = np.stack([0.5 * sixth**2, 0.5 * sixth], 2).astype(f32)
    settings = np.array([*sides * 3.1, 72, 49, 72, 0.35, 1, 0, 0, 0.5, 1, 0, 0, 0.83], f32)
    args: Args = [atoms, types, table, lists, 92 + ints(n, 31, i32, 2), settings, out((n, 4))]
    args += [out(n // 8), i32(n), i32(6), i32(1)]
    return Launch(args, (n,), group=(64,), tolerance=2e-3, outliers=2e-3)


def path_trace(k: float) -> Launch:
    def quads(p: Array) -> Array:
        a, b, c, d = p[:-1, :-1], p[1:, :-1], p[1:, 1:], p[:-1, 1:]
        return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)

    x, z = np.meshgrid(*[np.linspace(-6, 6, 33)] * 2)
    parts = [quads(np.stack([x, 0.25 * np.sin(1.3 * x) * np.cos(z), z], 2))]
    up, around = np.meshgrid(np.linspace(0.02, 3.12, 9), np.linspace(0, 2 * np.pi, 17))
    ball = quads(
        np.stack([np.sin(up) * np.cos(around), np.cos(up), np.sin(up) * np.sin(around)], 2)
    )
    parts += [0.6 * ball + [i % 6 * 1.5 - 3.7, 0.8, i // 6 * 1.7 - 2.5] for i in range(24)]
    material = np.r_[np.zeros(2048), np.repeat(np.arange(24) % 5 + 1, 256)]
    corners, levels = np.concatenate(parts), 11
    order = np.arange(len(corners))
    nodes = []
    for level in range(levels + 1):
        sets = order.reshape(1 << level, -1)
        low, high = corners[sets].min((1, 2)) - 1e-4, corners[sets].max((1, 2)) + 1e-4
        at, leaf = np.arange(1 << level), level == levels
        node = np.c_[low, at, high, at].astype(f32)
        node.view(i32)[:, 3] = 4 * at if leaf else (2 << level) - 1 + 2 * at
        node.view(i32)[:, 7] = 4 * leaf
        nodes.append(node)
        centres = corners.mean(1)[sets, (high - low).argmax(1)[:, None]]
        order = np.take_along_axis(sets, centres.argsort(1, kind="stable"), 1).ravel()
    triangles = np.zeros((len(order), 3, 4), f32)
    triangles[..., :3], triangles[:, 0, 3] = corners[order], material[order]
    triangles[:, 1:, :3] -= triangles[:, :1, :3]
    matte = [[0.6, 0.6, 0.5, 0, 1, 0], [0.8, 0.2, 0.2, 0, 1, 0], [0.2, 0.4, 0.8, 0, 1, 0]]
    others = [[0.9, 0.8, 0.5, 0.2, 1, 1], [0.95, 1, 0.95, 0, 1.5, 2], [4, 3, 2, 0, 1, 3]]
    w, h = side(96, k, 8), side(64, k, 8)
    args: Args = [np.concatenate(nodes), triangles, np.array(matte + others, f32), out((h, w, 4))]
    args += [i32(w), i32(h), u32(3)]
    return Launch(args, (w, h), group=(8, 8), tolerance=5e-3, outliers=0.02)


def tissue_photons(k: float) -> Launch:
    n, air = count(2048, k, 64), [0, 0, 1, 0, 0, 0]
    skin = [[0, 0.01, 1.5, 8, 100, 0.8], [0.01, 0.1, 1.4, 6, 60, 0.85], [0.1, 0.3, 1.44, 4, 30, 0]]
    args: Args = [np.array([air, *skin, air], f32), i32(3), ints((n, 2), 1 << 64, u64)]
    args += [out(256, u32), out(32, u32), i32(2), f32(0.01), f32(0.02)]
    return Launch(args, (n,), group=(64,), tolerance=0.02, outliers=0.02)


def cone_beam(k: float) -> Launch:
    n, nz, views, rows = side(64, k, 16), 16, 48, 32
    columns = 3 * n // 2
    angle = (np.arange(views) + 0.5) * (np.pi + 0.6) / views
    cos, sin, zero, focus = np.cos(angle), np.sin(angle), np.zeros(views), columns * 1.9
    w = np.c_[-cos, -sin, zero + 0.01, zero + 500]
    u = focus * np.c_[-sin, cos, zero, zero] + (columns - 1) / 2 * w
    v = np.array([0, 0, 190, 0]) + (rows - 1) / 2 * w
    matrices = np.c_[u, v, w, angle, floats(views, 0.98, 1.02), zero, zero].astype(f32)
    geometry = np.array([256 / n, 4, 125.3, 500, 0.3, 1 / focus, 1, (np.pi + 0.6) / views], f32)
    args: Args = [scenery(columns, rows * views).astype(f32), matrices, geometry, out((nz, n, n))]
    args += map(i32, (views, columns, rows, n, n, nz))
    return Launch(args, (n, n, nz // 8), group=(16, 8, 1), tolerance=1e-3)


# Integers and ciphers.


def curve_multiply(k: float) -> Launch:
    p = 2**256 - 2**32 - 977
    gx = 0x79BE667EF9DCBBAC55A06295CE870B07029BFCDB2DCE28D959F2815B16F81798
    gy = 0x483ADA7726A3C4655DA4FBFC0E1108A8FD17B448A68554199C47D08FFB10D4B8
    x, y, table = gx, gy, b""
    for _ in range(15):
        table += x.to_bytes(32, "little") + y.to_bytes(32, "little")
        slope = 3 * x * x * pow(2 * y, -1, p) if x == gx else (y - gy) * pow(x - gx, -1, p)
        x = (slope * slope - x - gx) % p
        y = (slope * (gx - x) - gy) % p
    n = count(256, k, 32)
    args: Args = [ints(n, 1 << 48, u64), np.frombuffer(table, u32), out(33 * n, u8), i32(48)]
    return Launch(args, (n,), group=(32,))


def prime_search(k: float) -> Launch:
    n = count(1536, k, 64)
    limbs = ints((4, n), 1 << 64, u64)
    limbs[0] |= u64(1)
    limbs[3] |= u64(1 << 63)
    return Launch([limbs, out(n, u32), out(n, u64)], (n,), group=(64,))


def pbkdf2_sha512(k: float) -> Launch:
    def cube_root(value: int) -> int:
        root = 1 << 70
        while (better := (2 * root + value // root**2) // 3) < root:
            root = better
        return root

    primes = [p for p in range(2, 410) if all(p % d for d in range(2, p))]
    roots = [cube_root(p << 192) for p in primes] + [math.isqrt(p << 128) for p in primes[:8]]
    n = count(1024, k, 64)
    passwords = 33 + ints((n, 64), 94, u8)
    passwords.view(u32)[:, 0] = 6 + ints(n, 20, u32, 2)
    args: Args = [
        passwords,
        ints(16, 256, u8, 3),
        u32(16),
        np.array([r % 2**64 for r in roots], u64),
    ]
    return Launch([*args, u32(40), out(8 * n, u64)], (n,), group=(64,))


def aes_xts(k: float) -> Launch:
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ powers[-1] << 1 ^ (0x11B if powers[-1] & 0x80 else 0))
    inverse = np.zeros(256, int)
    inverse[powers] = [powers[-i] for i in range(255)]
    spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4
    sbox = (spread ^ spread >> 8 ^ 0x63).astype(u8)
    n = count(3072, k)
    args: Args = [
        ints(128 * n, 1 << 32, u32),
        out(128 * n, u32),
        sbox,
        ints((8, 16), 1 << 32, u32, 2),
    ]
    args += [np.sort(ints(n, 8, u16)), u64(5_000_000_000), u32(n)]
    return Launch(args, (n,), group=(128,))


# Signals, networks and finance.


def pulse_compress(k: float) -> Launch:
    n, valid = count(1024, k, 8), 480
    chirp = np.fft.fft(np.exp(0.02j * np.arange(64) ** 2), 512).astype(np.complex64)
    args: Args = [normal((n, valid, 2), 900).astype(i16), np.hamming(valid).astype(f32), chirp]
    args += [out((n, 512, 2)), i32(valid), f32(1 / 32768)]
    return Launch(args, (64 * n,), group=(64,), tolerance=1e-4)


def gated_matvec(k: float) -> Launch:
    rows, columns = side(1536, k), side(2048, k, 256)
    blocks = ints((2 * rows * columns // 256, 176), 256, u8)
    scale = floats(len(blocks), 5e-5, 1e-4)
    blocks.view(np.float16)[:, :2] = np.c_[scale, 15.5 * scale]
    args: Args = [blocks, u64(0), u64(blocks.size // 2), normal(columns), floats(columns, 0.5, 1.5)]
    args += [out(rows), i32(columns), i32(rows), f32(1e-5)]
    return Launch(args, (rows // 2 * 32,), group=(32,), tolerance=1e-3)


def flash_attention(k: float) -> Launch:
    batch, longest, heads = count(4, k, 1), 192, 4
    q = normal((batch, longest, heads, 64))
    keys, values = (normal((batch, longest, 2, 64), 1, seed).astype(np.float16) for seed in (2, 3))
    args: Args = [q, keys, values, longest - ints(batch, 80, i32), out(q.shape), i32(longest)]
    args += [i32(heads), i32(2), f32(0.125), f32(30), f32(8), i32(128)]
    return Launch(args, (longest, batch * heads), group=(32, 1), tolerance=1e-3)


def heston_notes(k: float) -> Launch:
    paths, n = side(512, k), side(8, k, 1)
    notes = np.array([1, 0.8, 0.6, 0.02, 2, 0.03], f32) * floats((n, 6), 0.95, 1.05)
    models = np.array([0.04, 1.5, 0.05, 0.6, -0.7, 0.01], f32) * floats((3, 6), 0.8, 1.2, 2)
    cholesky = np.linalg.cholesky(0.6 + 0.4 * np.eye(3)).astype(f32)
    args: Args = [notes, models, cholesky, out((n, paths // 64, 2)), i32(8), i32(3), u32(2024)]
    return Launch(args, (paths, n), group=(64, 1), tolerance=1e-3, outliers=0.05)


# Video and photographs.


def motion_search(k: float) -> Launch:
    bx, by = side(120, k, 8), side(72, k, 8)
    w, h = 8 * bx + 64, 8 * by + 64
    dx, dy = 6 * np.sin(np.arange(h, dtype=f32) / 90)[:, None], 4 * np.cos(np.arange(w) / 120)
    current, reference = scenery(w, h, dx, dy.astype(f32), 2), scenery(w, h)
    args: Args = [(255 * current).astype(u8), (255 * reference).astype(u8)]
    args += [normal((by, bx, 2), 8).astype(i16), out((by, bx, 2), i16), out((by, bx), u16)]
    return Launch([*args, i32(bx), i32(by), i32(w), i32(4)], (bx, by), group=(8, 8))


def intra_blocks(k: float) -> Launch:
    bx, by = side(128, k, 16), side(72, k, 4)
    frame = (255 * scenery(4 * bx + 8, 4 * by + 1)).astype(u8)
    args: Args = [
        frame,
        18 + ints(bx * by // 16, 12, u8),
        out((by, bx, 16), i16),
        out((by, bx), u8),
    ]
    return Launch([*args, i32(4 * bx + 8), i32(bx), i32(12)], (bx, by), group=(16, 4))


def raw_develop(k: float) -> Launch:
    w, h = side(640, k, 16), side(480, k, 16)
    mosaic = 512 + 14000 * scenery(w, h) ** 2 * np.tile([[0.5, 1], [1, 0.6]], (h // 2, w // 2))
    mosaic[floats((h, w), seed=2) < 1e-3] = 16383
    matrix = [1.7, -0.6, -0.1, -0.2, 1.5, -0.3, 0, -0.5, 1.5]
    camera = np.array([512, 16383, 2.1, 1, 1.6, *matrix, 0.6, 1.7], f32)
    args: Args = [mosaic.astype(u16), out((h, w, 4)), camera, i32(w), i32(h), u32(0b10010100)]
    return Launch(
        [*args, Local(4 * 22 * 22), Local(4 * 22 * 22)], (w, h), group=(16, 16), tolerance=1e-3
    )


# Text, sequences and graphs.


def seed_extend(k: float) -> Launch:
    n, bases = count(768, k, 64), ints(1 << 20, 4, u32)
    genome = (bases.reshape(-1, 16) << np.arange(30, -1, -2, dtype=u32)).sum(1, dtype=u32)
    at, length = ints(n, len(bases) - 400, i32, 2), 40 + ints(n, 111, i32, 3)
    luck = floats((n, 152), seed=4)
    letters = bases[at[:, None] + np.arange(152) + (luck < 0.01).cumsum(1)]
    junk = (luck > 0.96) | (np.arange(152) > ints((n, 1), 600, i32, 5))
    reads = np.frombuffer(b"ACGTN", u8)[np.where(junk, ints((n, 152), 5, u32, 6), letters)]
    jobs = np.c_[at, length + 30, 152 * np.arange(n), length, 19 + ints(n, 30, i32, 7)].astype(i32)
    matrix = np.pad(5 * np.eye(4) - 4, (0, 1), constant_values=-1).astype(np.int8)
    args: Args = [
        genome,
        reads,
        jobs,
        matrix,
        np.array([6, 1, 6, 1, 24, 40, 5], i32),
        out((n, 6), i32),
    ]
    return Launch([*args, i32(n)], (n,), group=(64,))


def lz_pages(k: float) -> Launch:
    n, known = count(1024, k, 32), words(600)
    prose = " ".join(known[int(i) - 1] for i in 600 ** floats(60_000)).encode()
    bounds = starts(1024 + ints(n, 1024, i32))
    text = np.resize(np.frombuffer(prose, u8), bounds[-1])
    for page in range(7, n, 23):
        text[bounds[page] : bounds[page + 1]] = ints(bounds[page + 1] - bounds[page], 256, u8, page)
    return Launch([text, bounds, out(text.size, u8), out((n, 2), u32), u32(n)], (n,), group=(32,))


def json_orders(k: float) -> Launch:
    n, known, pool = count(20480, k), words(500), []
    for a, b, c, d in ints((2000, 4), 1 << 30, i32).tolist():
        time = f"20{a % 30:02}-{b % 12 + 1:02}-{c % 28 + 1:02}T{d % 24:02}:{a % 60:02}:{b % 60:02}Z"
        name = known[a % 500] + (" ", " ", ' "', " \u00e9")[d % 4] + known[b % 500]
        fields = [("id", a >> d % 20), ("price", b % 99999 / 100 if c % 11 else None)]
        fields += [("time", time), ("name", name), ("paid", c % 3 > 0)]
        fields += [("tags", known[c % 400 :][: d % 4]), ("ship", {"zone": c % 9})][: a % 3]
        turn = c % 4 if d % 5 == 0 else 0
        line = json.dumps(dict(fields[turn:] + fields[:turn]))
        pool.append((line if b % 97 else line[: c % len(line)]).encode() + b"\n")
    lines = [pool[i] for i in ints(n, len(pool), i32, 2)]
    args: Args = [np.frombuffer(b"".join(lines), u8), starts(np.array([*map(len, lines)])), i32(n)]
    args += [out(n, i64), out(n, i64), out(n, i64), out(n, u32), out(n, u8)]
    return Launch(args, (n,), group=(64,))


def community_moves(k: float) -> Launch:
    n = count(1 << 15, k)
    degrees = np.minimum(4 / floats(n, 1e-4, 1) ** 0.7, 400).astype(int)
    source = np.repeat(np.arange(n), degrees)
    reach = np.where(floats(source.size, seed=2) < 0.8, 40, n / 4)
    target = (source + normal(source.size) * reach).astype(int) % n
    weight = 1 + ints(source.size, 9, u32, 3)
    community = np.where(ints(n, 5, u8, 4) > 0, np.arange(n) // 12 * 12, np.arange(n)).astype(u32)
    strength = np.bincount(source, weight, n)
    args: Args = [starts(degrees), np.c_[target, weight].astype(u32), community]
    args += [np.bincount(community, w, n).astype(u32) for w in (strength, None)]
    args += [strength.astype(u32), out(n, u32), out(1, u32), i64(strength.sum()), u32(n)]
    return Launch(args, (n,), group=(128,))


def sparse_product(k: float) -> Launch:
    n = count(3072, k)
    lengths = 2 + (floats(n) ** 2 * 24).astype(int)
    bounds, row = starts(lengths), np.repeat(np.arange(n), lengths)
    walk = (1 + ints(row.size, 5, i32, 2)).cumsum()
    columns = ((row + walk - walk[bounds[row]] - 20) % n).astype(i32)
    room = starts(np.bincount(row, lengths[columns], n))
    args: Args = [bounds, columns, 1 + ints(row.size, 9, i32, 3)] * 2
    args += [room, out(room[-1], i32), out(room[-1], i32), out(n, i32), i32(4)]
    return Launch(args, (32 * n,), group=(32,))
