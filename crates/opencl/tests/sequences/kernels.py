"""Random kernels on w x h words. Each writes `o` from `a` and `b`, and has no race."""

from dataclasses import dataclass
from random import Random

Range = tuple[list[int] | None, list[int], list[int] | None]

FROM_I = "int x = i % w, y = i / w;"
FROM_XY = "int i = y * w + x;"

# How work-items come to their elements. `@` stands for the work on one.
SHAPES = {
    "flat": f"int i = get_global_id(0); {FROM_I} @",
    "guarded": f"int i = get_global_id(0); if (i >= n) return; {FROM_I} @",
    "by_group": "int i = get_group_id(0) * get_local_size(0) + get_local_id(0);"
    f" if (i < n) {{ {FROM_I} @ }}",
    "plane": f"int x = get_global_id(0), y = get_global_id(1); {FROM_XY} @",
    "guarded_plane": "int x = get_global_id(0), y = get_global_id(1);"
    f" if (x < w && y < h) {{ {FROM_XY} @ }}",
    "turned": f"int x = get_global_id(1), y = get_global_id(0); {FROM_XY} @",
    "slabs": "int x = get_global_id(0), y = get_global_id(2) * 4 + get_global_id(1);"
    f" if (y < h) {{ {FROM_XY} @ }}",
    "strided": f"for (int i = get_global_id(0); i < n; i += get_global_size(0)) {{ {FROM_I} @ }}",
    "fours": "for (int i = 4 * get_global_id(0); i < min(n, 4 * (int)get_global_id(0) + 4); i++)"
    f" {{ {FROM_I} @ }}",
    "rows": f"int y = get_global_id(0); for (int x = 0; x < w; x++) {{ {FROM_XY} @ }}",
    "backwards": f"int i = get_global_size(0) - 1 - get_global_id(0); {FROM_I} @",
    "tiled": f"local uint tile[64]; int i = get_global_id(0), l = get_local_id(0); {FROM_I}"
    " tile[l] = i < n ? a[i] : 0; barrier(CLK_LOCAL_MEM_FENCE); p += tile[63 - l];"
    " if (i < n) { @ }",
}

# `$` stands for the argument. These touch only the element's own word.
OWN_READS = [
    "$[i]",
    "$[i]",
    "$[y * w + x]",
    "((global uchar *)$)[4 * i + 1]",
    "(x & 1 ? $[i] : 7)",
    "($[i] + get_num_groups(0) * (get_work_dim() > 3) + get_global_size(0) + get_global_offset(0))",
    "(uint)sqrt(fabs((float)($[i] & 0xffff)))",
    "p",
]
NEAR_READS = [
    "($[max(i - 1, 0)] + 3 * $[min(i + 1, n - 1)])",
    "($[max(y - 1, 0) * w + x] + 3 * $[min(y + 1, h - 1) * w + x] + $[i])",
    "((y > 1 ? $[i - 2 * w] : 0) + (y < h - 1 && x < w - 1 ? $[i + w + 1] : 0))",
    "$[clamp(y + (int)(p % 7) - 3, 0, h - 1) * w + x]",
    "$[abs(y - 2) * w + x]",
    "$[min(i + (int)($[i] & 255), n - 1)]",
    "((global uchar *)$)[min(4 * i + 5, 4 * n - 1)]",
    "$[min(i ^ 1024, n - 1)]",
    "$[y * w]",
    "$[i / 2]",
    "$[min(2 * i, n - 1)]",
    "column($, x, y, w, h, p % 4)",
]
FAR_READS = [
    "$[(i + 1) % n]",
    "$[(y + h - 1) % h * w + x]",
    "$[min((uint)i - 1, (uint)n - 1)]",
    "$[min((int)(ushort)(i + 9), n - 1)]",
    "$[n - 1 - i]",
    "$[x * h + y]",
    "($[0] + $[n - 1] + $[i])",
    "$[$[i] % n]",
    "$[i == n / 3 ? n - 1 : i]",
]
IMAGE_READS = [
    "read_imageui($, (int2)(x, y)).x",
    "read_imageui($, EDGE, (int2)(x + 1, y - 1)).x + read_imageui($, EDGE, (int2)(x, y + 2)).x",
    "read_imageui($, BORDER, (float2)(x - 0.5f, y + 1.5f)).x",
    "read_imageui($, REPEAT, (float2)((x + 0.5f) / w, (y + 1.5f) / h)).x",
]
# An integer argument holds the address of shared memory.
ADDRESS_READ = "((global uint *)$)[n - 1 - i]"

OWN_WRITES = [
    *["o[i] = v;"] * 6,
    "o[i] += v;",
    "if (v & 64) o[i] = v;",
    "if (x > 0 && y > 0 && x < w - 1 && y < h - 1) o[i] = v;",
    "if (i != n / 2) o[i] = v;",
    "if (i % 2 == 0) o[i] = v;",
    "if (p & 1) o[i] = v;",
    "((global ushort *)o)[2 * i + 1] = v;",
    "for (uint k = 0; k < (v & 3); k++) o[i] = v + k;",
    'o[i] = v; if (i == n - 2) printf("%u\\n", v);',
]
MOVED_WRITES = [
    "o[n - 1 - i] = v;",
    "o[x * h + y] = v;",
    "if (i + w < n) o[i + w] = v;",
    "o[(i + 1) % n] = v;",
    "if (i % 2) o[i / 2] = v;",
    "atomic_add(&o[y], v);",
    "if (x < 3) atomic_xor(&o[v & 15], v);",
]
IMAGE_WRITE = "write_imageui(o, (int2)(x, y), (uint4)v);"

PRELUDE = """
#define EDGE (CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST)
#define BORDER (CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST)
#define REPEAT (CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_NEAREST)
uint column(global const uint *a, int x, int y, int w, int h, int radius) {
    uint sum = 0;
    for (int k = max(y - radius, 0); k <= min(y + radius, h - 1); k++) sum = 3 * sum + a[k * w + x];
    return sum;
}
"""


@dataclass(frozen=True)
class Kernel:
    shape: str
    a: str
    b: str
    write: str

    def takes(self, parameter: str) -> str:
        use = self.write if parameter == "o" else getattr(self, parameter)
        return "image" if "_imageui" in use else "address" if use == ADDRESS_READ else "words"

    def may_alias(self, parameter: str) -> bool:
        """Whether this input may be the output too."""
        reads_own = getattr(self, parameter) in OWN_READS or "as_float" in getattr(self, parameter)
        return reads_own and (self.write in OWN_WRITES or "as_uint" in self.write)

    def source(self) -> str:
        types = {"image": "read_only image2d_t", "address": "ulong", "words": "global const uint *"}
        output = "write_only image2d_t" if self.takes("o") == "image" else "global uint *"
        a, b = self.a.replace("$", "a"), self.b.replace("$", "b")
        if "as_uint" in self.write:
            work = f"float fa = {a}, fb = {b}; {self.write}"
        else:
            work = f"uint v = ({a}) * 2654435761u + rotate((uint)({b}), 7u) + p; {self.write}"
        return (
            f"kernel void k({output} o, {types[self.takes('a')]} a, {types[self.takes('b')]} b,"
            f" uint p, int w, int h) {{\n    int n = w * h;\n"
            f"    {SHAPES[self.shape].replace('@', work)}\n}}"
        )

    def range(self, w: int, h: int, skip: int) -> Range:
        """The offset, global size and local size. Some shapes leave out `skip` first rows."""
        n = w * h

        def up(size: int, step: int) -> int:
            return -(-size // step) * step

        ranges: dict[str, Range] = {
            "flat": ([skip * w], [n - skip * w], None),
            "guarded": (None, [up(n, 64)], [64]),
            "by_group": (None, [up(n, 32)], [32]),
            "plane": ([0, skip], [w, h - skip], None),
            "guarded_plane": (None, [up(w, 16), up(h, 4)], [16, 4]),
            "turned": (None, [h, w], None),
            "slabs": (None, [w, 4, up(h, 4) // 4], None),
            "strided": (None, [up(n // 5, 64)], [64]),
            "fours": (None, [up(n, 4) // 4], None),
            "rows": (None, [h - skip], None),
            "backwards": (None, [n], None),
            "tiled": (None, [up(n, 64)], [64]),
        }
        return ranges[self.shape]


def random_kernel(random: Random, shape: str, style: str) -> Kernel:
    """`style` is "own", "stencil", "image", "address" or "any"."""
    pick = random.choice
    a, b, write = pick(OWN_READS[:-1]), pick(OWN_READS), pick(OWN_WRITES)
    if style == "stencil":
        a = pick(NEAR_READS * 3 + FAR_READS)
    elif style == "image":
        a = pick(IMAGE_READS)
        write = pick([IMAGE_WRITE, IMAGE_WRITE, write])
        shape = "plane" if shape == "tiled" else shape
    elif style == "address":
        b = ADDRESS_READ
    elif style == "any":
        b = pick(OWN_READS + NEAR_READS + FAR_READS)
        write = pick([*MOVED_WRITES, IMAGE_WRITE, write, write])
    return Kernel(shape, a, b, write)


def float_kernels(shape: str) -> list[Kernel]:
    """Makes floats, multiplies and adds. An `fma` across the last two would change the bits."""
    made, read = "as_float($[i] >> 9 | 0x3f800000)", "as_float($[i])"
    return [
        Kernel(shape, made, made, "o[i] = as_uint(fa + fb);"),
        Kernel(shape, read, made, "o[i] = as_uint(fa * fb);"),
        Kernel(shape, read, made, "o[i] = as_uint(fa - fb);"),
    ]
