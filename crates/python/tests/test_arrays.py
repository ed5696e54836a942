"""DLPack, functions of arrays, and arrays that pass 2 GiB. NumPy is the other library here."""

import ctypes
import gc
import mmap
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import manylane as hl
import numpy as np
import pytest
from manylane import operators
from objects import with_cuda

x, y = hl.vars("x y")


class Foreign:
    """An array that has nothing but DLPack."""

    def __init__(self, array, device=None):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def copier(dtype, dimensions=2, target=None):
    image, out = hl.ImageParam(hl.Type(dtype), dimensions, "image"), hl.Func("out")
    out[hl._] = image[hl._]
    return out.compile_to_callable([image], target)


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_dlpack_arguments_are_used_where_they_are(wrap):
    source, whole = np.arange(60, dtype="int16").reshape(6, 10), np.zeros((5, 8), "int16")
    copier("int16")(wrap(source[::-2, 1::2].T), wrap(whole[:, 2:5]))
    assert (whole[:, 2:5] == source[::-2, 1::2].T).all() and whole.sum() == whole[:, 2:5].sum()
    for dtype in ("bool", "uint64", "float16"):
        result = np.zeros((), dtype)
        copier(dtype, 0)(wrap(np.ones((), dtype)), wrap(result))
        assert result == 1
    copier("int16")(wrap(source[:0]), wrap(whole[:0]))
    held = weakref.ref(source)
    del source
    assert held() is None


def test_dlpack_arguments_are_checked():
    call, fixed = copier("float32"), np.ones((2, 2), "float32")
    fixed.flags.writeable = False
    call(Foreign(fixed), fixed.copy())
    with pytest.raises(hl.HalideError, match="read-only"):
        call(fixed.copy(), Foreign(fixed))
    with pytest.raises(hl.HalideError, match="a type that pipelines lack"):
        call(Foreign(np.ones((2, 2), "complex64")), fixed.copy())
    with pytest.raises(hl.HalideError, match="neither the CPU nor a CUDA GPU"):
        call(Foreign(fixed, (7, 0)), fixed.copy())


def test_a_buffer_lends_its_memory():
    buffer = hl.Buffer(hl.Int(32), [4, 3])
    for wrap in (Foreign, Unversioned):
        shown = np.from_dlpack(wrap(buffer.cropped(0, 1, 2)))
        buffer[1, 2] += 1
        assert shown.shape == (3, 2) and shown[2, 0] == buffer[1, 2]
    assert not np.shares_memory(np.from_dlpack(buffer, copy=True), shown)
    del buffer
    gc.collect()
    assert shown.sum() == 2
    array = np.zeros(3)
    hl.Buffer(Foreign(array))[1] = 5
    assert array[1] == 5


def on_a_gpu():
    target = hl.Target("host-cuda")
    call = copier("int32", target=target)
    data = np.arange(32 * 40, dtype="int32").reshape(32, 40)
    source, result = hl.Buffer(data).copy(), hl.Buffer(hl.Int(32), [20, 32])
    assert source.__dlpack_device__() == (1, 0)
    for each in (source, result):
        each.copy_to_device(target)
    assert source.__dlpack_device__() == (2, 0)
    is_valid = ctypes.pythonapi.PyCapsule_IsValid
    assert is_valid(ctypes.py_object(source.__dlpack__(max_version=(1, 1))), b"dltensor_versioned")
    assert is_valid(ctypes.py_object(source.__dlpack__(stream=-1)), b"dltensor")

    for wrap, start in ((Foreign, 3), (Unversioned, 9)):
        call(wrap(source.cropped(0, start, 20)), wrap(result))
        assert not result.device_dirty()
        result.set_device_dirty()
        assert (np.array(result) == data[:, start : start + 20]).all()
    source[0, 0] = -1
    assert np.from_dlpack(source, device="cpu")[0, 0] == -1
    with pytest.raises(BufferError):
        source.__dlpack__(copy=True)

    class Array(Foreign):
        """Its results come from `from_dlpack`, as JAX's do."""

        shape, dtype = (32, 40), "int32"

        def __array_namespace__(self):
            return self

        def from_dlpack(self, buffer):
            return Array(buffer)

    doubled = scale(Array(source), 2).array
    assert doubled.device_dirty() and doubled[0, 0] == -2 and doubled[39, 31] == 2 * data[-1, -1]


def test_dlpack_on_a_gpu(tmp_path):
    script = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; import {__name__} as it"
    script += "; it.on_a_gpu()"
    subprocess.run([sys.executable, "-c", script], env=with_cuda(tmp_path), check=True)


@hl.function
def scale(image, factor=3, *, offset=0):
    return hl.Func(image[hl._] * factor + offset)


def test_a_function_allocates_its_result():
    data = np.arange(6, dtype="int32").reshape(2, 3)
    assert (scale(data) == data * 3).all() and scale.__name__ == "scale"
    assert (scale(data.T, factor=2, offset=1) == data.T * 2 + 1).all()
    assert scale(data[0], 0.5).dtype == "float32" and scale(data, offset=1.0).dtype == "float32"
    assert (scale(data / 1, 0.1) == data * 0.1).all()
    assert scale(hl.Buffer(data), np.int32(2))[2, 1] == 10 and scale(data[:0]).shape == (0, 3)
    with pytest.raises(TypeError, match="a setting goes after"):
        scale(data, "twice")


def test_sizes_come_from_the_arguments():
    @hl.function
    def pooled(image, step):
        r, total = hl.RDom(image), hl.Func()
        total[()] = hl.sum(image[r.x, r.y]), 7
        return (hl.lambda_func(y, image[0, y * step]), [image.height() // step]), total

    column, total, seven = pooled(np.arange(12.0).reshape(6, 2), 2)
    assert (column.tolist(), total, seven) == ([0, 4, 8], 66, 7)
    with pytest.raises(hl.HalideError, match="an extent of -3"):
        pooled(np.zeros((6, 2)), -2)
    with pytest.raises(hl.HalideError, match="return its sizes"):
        hl.function(lambda image: hl.lambda_func(x, image[x, 0]))(np.zeros((2, 2)))


def test_a_function_pickles():
    assert pickle.loads(pickle.dumps(scale))(np.ones(2, "int64")).tolist() == [3, 3]
    local = hl.function(lambda image: hl.lambda_func(x, image[x] + 1))
    local(np.ones(2))
    restored = pickle.loads(pickle.dumps(local))
    assert restored(np.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(hl.HalideError, match="before it was pickled"):
        restored(np.ones(3, "float32"))


@pytest.fixture(scope="module")
def slide():
    """Over 2^32 elements, of which few are ever touched."""
    try:
        memory = mmap.mmap(-1, 70_000**2, flags=mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("needs 5 GB of address space")
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    slide = np.frombuffer(memory, "uint8").reshape(70_000, 70_000)
    slide[::97, :40] = np.random.default_rng(0).integers(0, 256, (722, 40))
    return slide


def test_a_strip_of_a_huge_array(slide):
    # The first shape has code of its own, and the others share code for any size.
    for strip in (slide[:, :16], slide[::-1, :40], slide[::97, :33].T):
        expected = operators.box_blur(strip.copy(), radius=2)
        assert (operators.box_blur(strip, radius=2) == expected).all()
    operators.box_blur(slide[:, :16], radius=2, out=slide[:, 64:80])
    assert (slide[:, 64:80] == operators.box_blur(slide[:, :16].copy(), radius=2)).all()


def test_gathers_and_constant_coordinates_in_a_huge_array(slide):
    @hl.function
    def pick(rows, image):
        row = hl.clamp(rows[x], 0, image.height() - 1)
        return hl.lambda_func(
            x, image[x % 32, row] ^ image[5, 97 * 721] ^ image[1, rows[0] & 0xFFFF]
        )

    for count in (722, 700, 3):
        rows = np.arange(722, dtype="int32")[::-1][:count] * 97
        expected = (
            slide[rows, np.arange(count) % 32] ^ slide[97 * 721, 5] ^ slide[rows[0] & 0xFFFF, 1]
        )
        assert (pick(rows, slide) == expected).all()


@pytest.mark.parametrize("is_constant", [True, False])
def test_huge_storage(is_constant):
    """Only the pages that the updates write ever exist, since no one reads the rest."""
    size, c, r = hl.Param(hl.Int(32)), hl.Var("c"), hl.RDom([(0, 3), (0, 2)])
    table, out, far = hl.Func("table"), hl.Func("out"), 25_000 if is_constant else size
    table[x, y, c] = hl.u8(x + c)
    table[-r.x * far, -r.x * far, -r.y] = hl.u8(r.x + 99)
    out[x] = table[x, 0, 0] + table[x, 0, -1]
    result = np.zeros(3, "uint8")
    try:
        out.compile_to_callable([size])(25_000, result)
    except hl.HalideError as error:
        if "no memory" in str(error):
            pytest.skip("needs 5 GB of address space")
        raise
    assert result.tolist() == [198, 1, 3]
