"""Dask arrays, against one call on the whole image."""

import dask.array as da
import manylane as hl
import numpy as np
import pytest
from distributed import Client, LocalCluster
from manylane import operators

x, y = hl.vars("x y")
Edges = hl.BoundaryConditions
RNG = np.random.default_rng(0)
IMAGE = RNG.random((50, 70), "float32")
COLOURS = RNG.integers(0, 256, (50, 70, 3), "uint8")


def assert_same(lazy, expected):
    found = lazy.compute()
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert found.shape == expected.shape and found.tobytes() == expected.tobytes()


def chunks_read(lazy, source):
    """How many chunks of the source each chunk of the result depends on."""
    graph = lazy.__dask_graph__()
    keys = [(lazy.name, *index) for index in np.ndindex(lazy.numblocks)]
    return [sum(key[0] == source.name for key in graph.cull({it})) for it in keys]


@hl.function
def filtered(image, gain, *, edges):
    e, r = edges(image), hl.RDom([(-2, 5)])
    rows = hl.lambda_func(x, y, hl.sum(e[x + r.x, y] * gain))
    place = hl.f32(x) / image.width() + hl.sin(hl.f32(y))
    return hl.lambda_func(x, y, rows[x, y - 3] * rows[x, y + 1] + place)


def zeros_outside(image):
    return Edges.constant_exterior(image, 0)


@pytest.mark.parametrize(
    "edges", [Edges.repeat_edge, Edges.mirror_image, Edges.mirror_interior, zeros_outside]
)
def test_each_chunk_reads_only_its_neighbours(edges):
    source = da.from_array(IMAGE, chunks=(10, 14))
    result = filtered(source, 0.3, edges=edges)
    assert_same(result, filtered(IMAGE, 0.3, edges=edges))
    counts = chunks_read(result, source)
    assert result.chunks == source.chunks and (counts[0], max(counts)) == (4, 9)


def test_halos_that_wrap_or_pass_a_chunk():
    source = da.from_array(IMAGE, chunks=((1, 2, 0, 47), (69, 1)))
    for edges in (Edges.repeat_image, Edges.repeat_edge):
        assert_same(filtered(source, 2.0, edges=edges), filtered(IMAGE, 2.0, edges=edges))


def test_a_callable_with_a_schedule_a_table_a_warp_and_a_scan():
    image, shifts = hl.ImageParam(hl.Float(32), 2), hl.ImageParam(hl.UInt(8), 2)
    table, r = hl.Buffer(RNG.random(256, "float32")), hl.RDom([(1, image.width() // 2 - 1)])
    warped, out = hl.funcs("warped out")
    row = hl.clamp(y + hl.i32(shifts[x, y] % 4), 0, image.height() - 1)
    warped[x, y] = image[2 * x, row] * table[shifts[x, y]]
    out[x, y] = warped[x, y], x - out.output_buffer().width()
    out[r.x, y] = out[r.x - 1, y][0] + out[r.x, y][0], out[r.x, y][1]
    warped.compute_root().vectorize(x, 8)
    image.dim(0).set_min(0)
    call = out.compile_to_callable([image, shifts])
    expected = np.zeros((50, 35), "float32"), np.zeros((50, 35), "int32")
    call(IMAGE, COLOURS[..., 0], *expected)
    source = da.from_array(IMAGE, chunks=(10, 35))
    results = hl.map_chunks(call, source, COLOURS[..., 0], shape=(50, 35), chunks=(10, 20))
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)
    assert max(chunks_read(results[0], source)) == 4
    with pytest.raises(hl.HalideError, match="too small"):
        hl.map_chunks(call, source, COLOURS[..., 0])
    with pytest.raises(hl.HalideError, match="is uint8, but is given float32"):
        hl.map_chunks(call, source, source)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("transpose", ()), ("box_blur", (12,)), ("gaussian_blur", (2,)), ("sobel", ())),
        *(("dilate", (1,)), ("resize", (101, 23)), ("resize", (33, 120)), ("histogram", ())),
    ],
)
@pytest.mark.parametrize("image", [COLOURS, COLOURS[..., 1]], ids=["colour", "gray"])
def test_operators(name, settings, image):
    operator, source = (
        getattr(operators, name),
        da.from_array(image, chunks=(20, 24, 2)[: image.ndim]),
    )
    assert_same(operator(source, *settings), operator(image, *settings))


def test_conversions():
    gray = operators.convert(da.from_array(COLOURS, chunks=30), "rgb", "gray")
    expected = operators.convert(COLOURS, "rgb", "gray")
    assert_same(gray, expected)
    assert_same(
        operators.convert(gray, "gray", "rgba"), operators.convert(expected, "gray", "rgba")
    )


def stripes(block_info):
    """An image that repeats every 50 rows."""
    (top, bottom), (left, right) = block_info[None]["array-location"]
    period = COLOURS[:, np.arange(left, right) % 70, 0]
    return period[np.arange(top, bottom) % 50]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_image_larger_than_the_memory_of_a_cluster(tmp_path):
    height, width, limit = 100_000, 10_000, 400_000_000
    assert height * width > 2 * limit
    options = {"dashboard_address": None, "local_directory": tmp_path, "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **options) as cluster,
        Client(cluster),
    ):
        image = da.map_blocks(stripes, chunks=((2000,) * 50, (5000,) * 2), meta=COLOURS[:0, :0, 0])
        sums = operators.gaussian_blur(image, radius=3).sum(axis=1, dtype="uint32").compute()
        source = da.from_array(IMAGE, chunks=25)
        result = filtered(source, 1.5, edges=Edges.mirror_image)
        assert_same(result, filtered(IMAGE, 1.5, edges=Edges.mirror_image))
    small = stripes({None: {"array-location": [(0, 150), (0, width)]}})
    top, middle, bottom = operators.gaussian_blur(small, radius=3).sum(axis=1).reshape(3, 50)
    assert (sums == np.concatenate([top, *[middle] * (height // 50 - 2), bottom])).all()
