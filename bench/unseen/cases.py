"""Model-written kernels that nobody studies or tunes for. Read only the mean and lowest ratio."""

from typing import Any

import numpy as np
from launch import Image, Launch, Local, count, f32, floats, i32, ints, out, side, u32
from numpy.typing import NDArray

Array = NDArray[Any]
Args = list[Any]
i8, u8, u16, u64, f64 = np.int8, np.uint8, np.uint16, np.uint64, np.float64


def gauss(*shape: int, seed: int = 1) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, f32)


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def offsets(sizes: Array, dtype: Any = i32) -> Array:
    return np.r_[0, sizes.cumsum()].astype(dtype)


def blobs(h: int, w: int, size: float, seed: int = 1) -> Array:
    """Smooth noise with a spread of 1, whose features are about `size` wide."""
    frequency = np.hypot(np.fft.fftfreq(h)[:, None], np.fft.rfftfreq(w))
    spectrum = np.fft.rfft2(gauss(h, w, seed=seed)) / (1 + (size * frequency) ** 2) ** 1.5
    field = np.fft.irfft2(spectrum, (h, w))
    return (field / field.std()).astype(f32)


def bfloat16(values: Array) -> Array:
    return (values.astype(f32).view(u32) >> 16).astype(u16)


def two_fluids(k: float) -> Launch:
    w, h = side(384, k, 16), side(256, k, 8)
    phase, rock = np.tanh(3 * blobs(h, w, 40)), blobs(h, w, 24, 2) > 0.8
    f = (np.array([16, 4, 4, 4, 4, 1, 1, 1, 1], f32) / 36) * floats((h, w, 9), 0.97, 1.03)
    red = f * (1 + phase[..., None]) / 2
    args: Args = [red, f - red, out(f.shape), out(f.shape), phase, rock, i32(w), i32(h)]
    args += map(f32, (0.1, 0.02, 0.01, -0.4))
    return Launch(args, (w, h), group=(16, 8), tolerance=1e-4)


def fur_occlusion(k: float) -> Launch:
    depth = 6
    roots = unit(gauss(4**depth, 3))
    for level in range(2 * depth):
        sets = roots.reshape(1 << level, -1, 3)
        along = sets[np.arange(1 << level), :, np.ptp(sets, axis=1).argmax(1)]
        roots = np.take_along_axis(sets, along.argsort(1)[..., None], 1).reshape(-1, 3)
    tips = 1.14 * roots + 0.03 * gauss(4**depth, 3, seed=2)
    low, high, nodes = np.minimum(roots, tips) - 0.012, np.maximum(roots, tips) + 0.012, []
    for level in range(1, depth + 1):
        boxes = np.c_[low.reshape(4**level, -1, 3).min(1), high.reshape(4**level, -1, 3).max(1)]
        child = np.arange(4**level) + (1 << 30 if level == depth else 4**level // 3)
        nodes.append(np.c_[boxes.astype(f32).view(i32), child].reshape(-1, 4, 7).transpose(0, 2, 1))
    strands = np.c_[roots, np.full(len(roots), 0.012), tips, floats(len(roots), 0.5, 1)]
    n = count(2048, k, 64)
    z, turn = np.linspace(-0.99, 0.99, n), np.arange(n) * (np.pi / n) ** 0.5 * 2
    skin = np.c_[np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z]
    args: Args = [np.concatenate(nodes).astype(i32, order="C"), strands.astype(f32)]
    args += [np.c_[1.01 * skin, skin].astype(f32), out((n, 4)), i32(n), i32(12), f32(0.5)]
    return Launch(args, (n,), group=(64,), tolerance=2e-3, outliers=5e-3)


def cloud_sky(k: float) -> Launch:
    w, h = side(128, k, 16), side(72, k, 4)
    weather = np.stack([140 + 60 * blobs(64, 64, 12, seed) for seed in range(4)], 2)
    args: Args = [out((h, w, 4)), Image(weather.clip(0, 255).astype(u8)), f32(3.7), i32(20)]
    return Launch(args, (w, h), group=(16, 4), tolerance=5e-3, outliers=2e-3)


def bond_order(k: float) -> Launch:
    cells = np.array([max(3, side(12, k, 1)), max(3, side(10, k, 1)), 8])
    faces = np.array([[0, 0, 0], [0, 2, 2], [2, 0, 2], [2, 2, 0]])
    corners = 4 * np.indices(tuple(cells)).reshape(3, -1).T
    sites = (corners[:, None] + np.r_[faces, faces + 1]).reshape(-1, 3)
    n, atom_at = len(sites), np.zeros(4 * cells, i32)
    atom_at[tuple(sites.T)] = np.arange(n)
    bonds = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    steps = np.r_[bonds, [a - b for a in bonds for b in bonds if (a != b).any()]]
    near = (sites[:, None] + (1 - sites[:, :1, None] % 2 * 2) * steps) % (4 * cells)
    x = sites * (5.431 / 4) + 0.27 * gauss(n, 3)
    silicon = [1830.8, 471.18, 2.4799, 1.7322, 1.3, 1.1e-6, 0.78734, 100390, 16.217, -0.59825]
    args: Args = [x.copy(), atom_at[tuple(near.T)].T.copy(), np.array([*silicon, 3, 0.2])]
    args += [cells * 5.431, out(48 * n, f64), out(n, f64), i32(n), i32(16)]
    return Launch(args, (-(-n // 64) * 64,), group=(64,), tolerance=1e-8)


def read_likelihood(k: float) -> Launch:
    n, letters = count(160, k, 2), np.frombuffer(b"ACGT", u8)
    haplotypes = letters[ints((n, 256), 4, u8)]
    bases = np.take_along_axis(haplotypes, ints((n, 1), 20, i32, 2) + np.arange(128), 1)
    bases = np.where(floats((n, 128)) < 0.02, letters[ints((n, 128), 4, u8, 3)], bases)
    qualities = [low + ints((n, 128), 15, u8, low) for low in (22, 35, 36)]
    lengths = (70 + ints(n, 58, i32, 4)) | (150 + ints(n, 100, i32, 5)) << 16
    pairs = np.c_[128 * np.arange(n), 256 * np.arange(n), lengths].astype(u32)
    args: Args = [pairs, np.stack([bases, *qualities], 2), haplotypes, out(n), i32(10)]
    return Launch(args, (32 * n,), group=(32,), tolerance=1e-4)


def index_search(k: float) -> Launch:
    size, n = (1 << 18) - 1, count(3072, k, 64)
    genome = ints(size, 4, u8)
    # Suffixes of random text differ within 27 letters.
    padded, keys = np.r_[genome + 1, np.zeros(28, u8)], np.zeros(size + 1, np.int64)
    for i in range(27):
        keys = 5 * keys + padded[i : i + size + 1]
    suffixes = keys.argsort()
    last = np.r_[genome, u8(0)][suffixes - 1].reshape(-1, 64)
    blocks = np.zeros((len(last) + 1, 8), u32)
    blocks[1:, :4] = np.stack([(last == base).sum(1) for base in range(4)], 1).cumsum(0)
    blocks[:-1, 4:] = np.packbits(np.c_[last & 1, last >> 1], 1, "little").view(u32)
    header = np.r_[1 + offsets(np.bincount(genome))[:4], suffixes.argmin(), size + 1].astype(u32)
    reads = genome[ints((n, 1), size - 32, i32, 2) + np.arange(32)]
    reads = np.where(ints((n, 1), 2, u8, 3) > 0, reads, 3 - reads[:, ::-1])
    reads = np.where(floats((n, 32)) < 0.02, reads ^ 1, reads)
    packed = (reads.astype(u64) << np.arange(0, 64, 2, dtype=u64)).sum(1)
    args: Args = [blocks, suffixes[::8].astype(u32), header, packed, 22 + ints(n, 11, u8, 4)]
    return Launch([*args, out((n, 4), u32)], (n,), group=(64,))


def key_exchange(k: float) -> Launch:
    n = count(256, k, 32)
    args: Args = [ints((n, 32), 256, u8), ints((n, 32), 256, u8, 2), out((n, 32), u8)]
    return Launch(args, (n,), group=(32,))


def merkle_sponge(k: float) -> Launch:
    n, columns, order = count(512, k, 64), 29, 2**64 - 2**32 + 1
    args: Args = [ints((columns, n), order, u64), u32(columns), ints(360, order, u64, 2)]
    return Launch([*args, out(8 * n, u64), Local(128 * 32)], (n,), group=(64,))


def memory_hard(k: float) -> Launch:
    n, cost, register, iota = count(2048, k, 64), 32, 1, [0] * 24
    for step in range(24 * 7):
        iota[step // 7] |= (register & 1) << (1 << step % 7) - 1
        register = (register << 1 ^ (register >> 7) * 0x71) & 0xFF
    args: Args = [ints(9, 1 << 64, u64), np.array(iota, u64), np.zeros(32 * cost * n, u32)]
    args += [out(2, u32), out(n, u64), u64(1 << 40), u64(1 << 58)]
    return Launch(args, (n,), group=(64,), options=f"-DCOST={cost}")


def seal_packets(k: float) -> Launch:
    n = count(4096, k, 64)
    ring = np.zeros(n, "u4, u2, u2, u1, u1, u4")
    ring["f1"] = 8 + 4 * ints(n, 8, u16)
    usual = np.array([24, 24, 24, 90, 200, 540, 540, 1380])
    ring["f2"] = usual[ints(n, 8, u8, 2)] + ints(n, 40, u8, 3)
    bounds = offsets(ring["f1"] + ring["f2"])
    ring["f0"], ring["f3"], ring["f4"] = bounds[:-1], ints(n, 200, u8, 4), floats(n) < 0.1
    ring["f5"] = np.arange(n)
    args: Args = [ring.view(u8), ints((200, 4), 1 << 64, u64), ints(bounds[-1], 256, u8, 5)]
    return Launch([*args, out(bounds[-1] + 16 * n, u8), u32(n)], (n,), group=(64,))


def speech_features(k: float) -> Launch:
    frames = count(1024, k, 8)
    t = np.arange(160 * frames + 256)
    pitch = (0.06 + 0.02 * np.sin(t / 5000)).cumsum()
    pcm = 6000 * np.sin(pitch + 3 * np.sin(2 * pitch)) * np.sin(t / 1900) + 200 * gauss(t.size)
    roots = np.exp(-2j * np.pi * np.arange(400) / 400).astype(np.complex64)
    edges = 700 / 40 * np.expm1(np.linspace(0.08, 2.49, 42))
    args: Args = [pcm.astype(np.int16), roots, np.array([4, 2, 5, 5], i32), edges.astype(f32)]
    args += [out((frames, 13)), f32(0.97)]
    return Launch(args, (64 * frames,), group=(64,), tolerance=1e-3)


def int8_bottleneck(k: float) -> Launch:
    w, h, c = side(112, k, 7), side(84, k, 7), 64

    def layer(inputs: int, shift: int) -> list[Array]:
        weights = (40 * gauss(inputs, c, seed=shift)).clip(-127, 127).astype(i8)
        scales = (1 << 30) + ints(c, 1 << 30, i32, shift)
        return [weights, np.r_[ints(c, 2000, i32) - 1000, scales, shift + ints(c, 2, i32)]]

    image = (120 + 35 * gauss(h, w, c)).clip(0, 255).astype(u8)
    args: Args = [image, u32(c), u32(c * w), out(image.shape, u8), u32(c), u32(c * w)]
    args += [*layer(9, 6), *layer(c, 8), i32(w), i32(h)]
    options = f"-DDATA_TYPE=uchar -DCHANNELS={c} -DDILATION=1 -DRELU_TOP=200"
    options += " -DSRC_ZERO=120 -DDST_ZERO=128"
    return Launch(args, (c // 4, -(-w // 16) * 16, h), group=(c // 4, 16, 1), options=options)


def paged_decode(k: float) -> Launch:
    sequences, heads = count(32, k, 1), 4
    pages = ints((32 * sequences * heads, 3136), 256, u8)
    pages.view(u16)[:, -32:] = bfloat16(floats((len(pages), 32), 0.01, 0.03))
    tables = floats(32 * sequences).argsort().astype(i32)
    q = bfloat16(gauss(sequences, 2 * heads, 128))
    args: Args = [out(q.shape), q, pages, tables, 100 + ints(sequences, 413, i32), i32(heads)]
    return Launch([*args, f32(128**-0.5)], (128 * heads, sequences), group=(128, 1), tolerance=1e-3)


def texture_blocks(k: float) -> Launch:
    w, h = side(512, k, 32), side(384, k, 32)
    light, tint = blobs(h, w, 30), blobs(h, w, 90, 2)
    image = np.stack([130 + 45 * light + 25 * tint, 110 + 40 * light, 90 - 30 * tint, light], 2)
    image += 3 * gauss(h, w, 4, seed=3)
    image[tint > 1] = 40
    args: Args = [image.clip(0, 255).astype(u8), out(w * h // 8, u32), i32(w), i32(h), i32(3)]
    return Launch(args, (w // 4, h // 4), group=(8, 8))


def track_features(k: float) -> Launch:
    w, h, n = 640, 480, count(1536, k, 64)
    scene = 128 + 45 * blobs(h, w, 24)
    moved = 0.6 * np.roll(scene, (2, -3), (0, 1)) + 0.4 * np.roll(scene, (3, -3), (0, 1))
    moved[150:300, 200:400] = scene[154:304, 195:395]

    def pyramid(image: Array) -> Array:
        levels = [image.reshape(h // s, s, w // s, s).mean((1, 3)).ravel() for s in (1, 2, 4)]
        return np.concatenate(levels).clip(0, 255).astype(u8)

    levels = [
        [0, w, h, w],
        [w * h, w // 2, h // 2, w // 2],
        [w * h * 5 // 4, w // 4, h // 4, w // 4],
    ]
    points = floats((n, 2)) * np.array([w, h], f32)
    args: Args = [pyramid(scene), pyramid(moved + gauss(h, w, seed=2)), np.array(levels, i32)]
    args += [points[points[:, 1].argsort()], out((n, 3)), i32(n), i32(2), i32(10)]
    return Launch(args, (n,), group=(64,), tolerance=5e-3, outliers=0.01)


def reactor_neutrons(k: float) -> Launch:
    n, nuclides, points = count(1024, k, 64), 16, 2000
    log_e = np.sort(floats((nuclides, points), -12, 17, dtype=f64), 1)
    log_e[:, 0], log_e[:, -1] = -12.1, 18
    slow = np.minimum(np.exp(-0.5 * (log_e + 3.7)), 2)
    peaks = np.sin(log_e * (9 + np.arange(nuclides))[:, None]) ** 40 * (abs(log_e - 5) < 4)
    elastic = np.r_[20, 4, floats(14, 5, 11)][:, None] / (1 + np.exp(log_e - 13))
    capture = np.r_[0.3, 0, 0.2, 0.2, 90, 2.7, floats(10, 5, 60)][:, None] * (slow + 4 * peaks)
    fission = (np.arange(nuclides) == 4)[:, None] * (580 * slow + 100 * peaks + 1.2)
    edges = np.linspace(-12, 17, 129)
    bins = np.array([row.searchsorted(edges) - 1 for row in log_e], i32)
    fuel = [[0.046, 16, 1], [0.022, 238, 5], [8e-4, 235, 4]] + [
        [2e-5, 140, i] for i in range(6, 16)
    ]
    recipes = np.array([*fuel, [0.03, 90, 2], [0.012, 92, 3], [0.05, 1.1, 0], [0.025, 16, 1]])
    which, bounds = recipes[:, 2].astype(int), np.array([0, 13, 15, 17], i32)
    total = elastic + capture + fission
    highest = np.array([np.maximum.reduceat(t, b)[:-1] for t, b in zip(total, bins, strict=True)])
    majorant = 1.1 * np.add.reduceat(recipes[:, :1] * highest[which], bounds[:-1]).max(0)
    recipes.view(np.int64)[:, 2] = which
    args: Args = [np.stack([np.exp(log_e), elastic, capture, fission], 2), bins, i32(points)]
    args += [recipes, bounds, np.maximum(majorant, 0.1), floats(289) > 0.09, out((n, 4), f64)]
    args += [out(n, i32), u32(n)]
    return Launch(args, (n,), group=(64,), tolerance=1e-6, outliers=5e-3)


def plasma_push(k: float) -> Launch:
    nx, ny = side(64, k, 8), side(48, k, 8)
    bounds = offsets(250 + ints(nx * ny // 64, 400, i32))
    n = int(bounds[-1])
    particles = np.c_[floats((n, 2), 0, 7.99), 0.6 * gauss(n, 3), floats(n, 0.5, 1.5, 2)]
    fields = np.array([0.2 * blobs(ny, nx, 10, seed) for seed in range(6)])
    args: Args = [particles, out((n, 6)), bounds, fields, out((ny, nx, 3), i32), i32(nx), i32(ny)]
    args += [f32(0.45), f32(-1)]
    return Launch(args, (nx * ny,), group=(64,), tolerance=1e-3)


def seismic_elements(k: float) -> Launch:
    ex, ey, ez = side(12, k, 1), side(12, k, 1), 8
    n, shape = ex * ey * ez, (4 * ez + 1, 4 * ey + 1, 4 * ex + 1)
    numbers = 1 + np.arange(np.prod(shape), dtype=i32).reshape(shape)
    ibool = np.lib.stride_tricks.sliding_window_view(numbers, (5, 5, 5))[::4, ::4, ::4].copy()
    x = np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])
    powers = np.vander(x, increasing=True)
    derivative = powers @ np.diag([1, 2, 3, 4], 1) @ np.linalg.inv(powers)
    metric = np.eye(3, dtype=f32).reshape(9, 1) + floats((9, 128 * n), -0.1, 0.1)
    args: Args = [ibool, gauss(numbers.size, 3), metric, floats(128 * n, 40, 60, 2)]
    args += [floats(128 * n, 20, 35, 3), np.arange(n) % (ex * ey) < ex * ey // 2]
    args += [floats(15 * 128 * n, -1, 1, 4), out(15 * 128 * n), out(3 * 128 * n)]
    args += [derivative.T.astype(f32, order="C"), np.array([9, 49, 64, 49, 9], f32) / 90]
    args += [np.array([0.99, 0.9, 0.5, 1e-4, 1e-3, 6e-3], f32), i32(n)]
    return Launch(args, (128 * n,), group=(128,), tolerance=1e-4)


def biased_walks(k: float) -> Launch:
    vertices, walkers, length = 30_000, count(3072, k, 64), 40
    a = (vertices * floats(180_000, dtype=f64) ** 2).astype(int)
    b = np.where(np.arange(a.size) % 3, a + 1 + ints(a.size, 30, i32, 2), a[::-1] * 7) % vertices
    edges = np.sort(np.r_[a * vertices + b, b * vertices + a])
    source, target = np.divmod(edges[np.diff(edges, prepend=-1) > 0], vertices)
    degrees = np.bincount(source, minlength=vertices)
    other = ints(source.size, 1 << 30, i32, 3) % degrees[source]
    aliases = np.c_[30_000 + ints(source.size, 35_000, i32, 4), other].astype(u16)
    args: Args = [offsets(degrees, u64), target.astype(u32), aliases, out((walkers, length), u32)]
    args += [out(vertices, u32), *map(u32, (vertices, length, 16384, 65536, 32768, 1300)), u64(7)]
    return Launch(args, (walkers,), group=(64,))


def jpeg_intervals(k: float) -> Launch:
    def table(per_length: list[int], symbols: list[int]) -> bytes:
        limit, offset, quick = np.zeros(18, i32), np.zeros(18, i32), np.zeros(64, u16)
        code = place = 0
        for length, codes in enumerate(per_length, 1):
            offset[length] = place - code
            for _ in range(codes):
                if length <= 6:
                    quick[code << 6 - length : code + 1 << 6 - length] = (
                        length << 8 | symbols[place]
                    )
                code += 1
                place += 1
            limit[length] = code
            code *= 2
        return (
            limit.tobytes() + offset.tobytes() + quick.tobytes() + bytes(symbols).ljust(256, b"\0")
        )

    # Random bits under a complete code give each symbol as often as the code expects it.
    pairs = [run << 4 | size for run in range(16) for size in range(1, 7)]
    pairs.sort(key=lambda pair: (pair >> 4) + (pair & 15) * (1.5 if pair >> 4 else 0.9))
    dc = table([0, 2, 3, 1, 2], [2, 3, 0, 1, 4, 5, 6, 7])
    ac = table([0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 8], [*pairs[:4], 0, *pairs[4:42], 0xF0])
    across, down, interval = side(192, k, 16), side(128, k, 16), 8
    n = across * down // interval
    bounds = offsets(130 + ints(n, 60, i32), u32)
    scan = ints(int(bounds[-1]), 256, u8, 2)
    scan[1:][scan[:-1] == 255] = 0
    args: Args = [scan, bounds, np.frombuffer(dc + ac, u8), (6 + np.arange(64) // 2).astype(u16)]
    args += [out(64 * across * down, u8), i32(across), i32(interval)]
    return Launch(args, (n,), group=(32,))


def column_query(k: float) -> Launch:
    rows = count(60_000, k, 100)
    ends = (1 + ints(rows // 50, 200, u32)).cumsum(dtype=u32)
    runs = np.c_[ends, ints(ends.size, 25, u32, 2)].ravel()
    nulls = np.packbits(floats(rows // 32 * 32 + 32) < 0.04).view(u32)
    noise = ints(2 * rows, 1 << 32, u32, 3)
    columns = [[0, 0, 16, 100, 0, noise.size], [1, rows // 2, 4, 0, 0, -1]]
    columns += [[1, rows, 11, 8000, 0, -1], [1, 3 * rows // 2, 10, 0, 0, -1]]
    columns += [[2, noise.size + nulls.size, 0, 0, ends.size, -1]]
    parts = [b"Green ", b"steel ", b"Brass ", b"small ", b"plated ", b"forest ", b"BOLT ", b"tin "]
    names = [b"".join(parts[i] for i in row[: 2 + row[0] % 3]) for row in ints((1024, 4), 8, u8)]
    column, constant, _, subtract, multiply, divide, less, equal, both, either, like, end = range(
        12
    )
    where = [column, 2, constant, 9500, less, 0, column, 3, like, 0, column, 1, constant, 3]
    where += [equal, 0, either, 0, both, 0, constant, 5000, column, 0, less, 0, both, 0, end, 0]
    amount = [column, 0, constant, 100, column, 1, subtract, 0, multiply, 0, constant, 100]
    amount += [divide, 0, end, 0]
    groups = -(-rows // 512)
    args: Args = [np.array(columns, i32), np.r_[noise, nulls, runs]]
    args += [np.frombuffer(b"".join(names), u8), offsets(np.array([len(name) for name in names]))]
    args += [np.frombuffer(b"%re_n%\0", u8), np.array(where, np.int16), np.array(amount, np.int16)]
    args += [i32(4), u32(rows), out((groups, 32, 3), u32)]
    return Launch(args, (128 * groups,), group=(128,))


def american_vols(k: float) -> Launch:
    n = count(1024, k, 32)
    strike, years = floats(n, 85, 115, 1, f64), floats(n, 0.2, 2, 2, f64)
    kind, spread = 2.0 * ints(n, 2, u8, 3) - 1, 40 * floats(n, 0.2, 0.5, 4) * np.sqrt(years)
    price = kind * (100 - strike) / 2 + np.hypot(spread, (100 - strike) / 2.2)
    quotes = np.c_[np.full(n, 100), strike, years, floats(n, 0, 0.04, 5), price, kind]
    times = np.array([0.08, 0.25, 0.5, 0.75, 1, 1.5, 2, 3])
    args: Args = [quotes, times, 0.03 + 0.01 * np.sqrt(times), i32(8), i32(20), f64(1e-4)]
    return Launch([*args, out((n, 2), f64)], (n,), group=(32,), tolerance=1e-6, outliers=2e-3)


def pet_events(k: float) -> Launch:
    n, rings = count(10_000, k, 100), 24
    first = ints(n, 448, u64)
    second = (first + 180 + ints(n, 88, u64, 2)) % 448 + 448 * ints(n, rings, u64, 3)
    flight = (5 * gauss(n)).astype(i8).view(u8).astype(u64)
    events = first + 448 * ints(n, rings, u64, 4) | second << 20 | flight << 40
    events[::97] = 1 << 63
    volume = np.array([0, 0, 0, 4, 4, 4.1, -192.3, -191.7, -65.1], f32)
    volume.view(i32)[:3] = 96, 96, 32
    image = np.exp(0.5 * blobs(32 * 96, 96, 20))
    args: Args = [
        events,
        floats(448 * rings, 0.8, 1.2),
        image,
        volume,
        out(image.size, u32),
        out(n),
    ]
    args += [u32(rings), f32(0.05), np.int64(n)]
    return Launch(args, (-(-n // 64) * 64,), group=(64,), tolerance=0.01, outliers=5e-3)


def convex_pairs(k: float) -> Launch:
    n = count(4096, k, 64)
    kind, hull = ints(n, 4, i32), ints(n, 20, i32, 2)
    bodies = np.zeros((n, 16), f32)
    bodies[:, :3], bodies[:, 4:8] = floats((n, 3), 0, 3), unit(gauss(n, 4))
    bodies[:, 8:11], bodies[:, 11] = floats((n, 3), 0.2, 0.7, 2), np.where(kind % 2, 0.04, 0.3)
    bodies.view(i32)[:, 12:] = np.c_[kind, 32 * hull, 12 + hull, 1 + ints(n, 15, i32, 3)]
    vertices = np.pad(0.7 * unit(gauss(640, 3, seed=2)), ((0, 0), (0, 1)))
    first = np.arange(5 * n) // 5
    pairs = np.c_[first, (first + 1 + ints(5 * n, 40, i32, 4)) % n].astype(i32)
    args: Args = [pairs, bodies, vertices, out(5 * n), i32(5 * n)]
    return Launch(args, (5 * n,), group=(64,), tolerance=2e-3, outliers=5e-3)
