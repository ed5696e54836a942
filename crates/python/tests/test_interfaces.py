"""How pipelines meet other code: bounds queries, extern functions, files and generated source."""

import ctypes
import importlib
import subprocess
import sysconfig

import manylane as hl
import manylane.imageio
import numpy as np
import pytest

x, y, c = hl.vars("x y c")


def shape(buffer):
    dims = map(buffer.dim, range(buffer.dimensions()))
    return [(dim.min(), dim.extent(), dim.stride()) for dim in dims]


def stencil():
    image, reach = hl.ImageParam(hl.Int(16), 2, "image"), hl.Param(hl.Int(32), "reach", 3)
    out = hl.Func("out")
    out[x, y] = image[2 * x - 1, y] + image[x, y + reach]
    return image, reach, out


def library(tmp_path, *sources):
    path = tmp_path / "library.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", *sources, "-lm", "-o", path],
        check=True,
    )
    return ctypes.CDLL(path)


def test_a_bounds_query_allocates_what_is_read():
    image, _, out = stencil()
    assert [it.name() for it in out.infer_arguments()] == ["image", "reach"]
    out.infer_input_bounds([10, 5])
    assert shape(image.get()) == [(-1, 19, 1), (0, 8, 19)]
    assert out.realize([10, 5]).all_equal(0)
    with pytest.raises(hl.HalideError, match=r"too small in dimension 1: .*\(read by out\)"):
        out.realize([10, 6])


def test_a_bounds_query_keeps_promises():
    image, _, out = stencil()
    image.dim(1).set_min(-2).set_stride(1)
    out.output_buffer().dim(0).set_min(0)
    width = out.output_buffer().dim(0).extent()
    out.output_buffer().dim(0).set_extent((width + 7) // 8 * 8)
    query = hl.Buffer.make_bounds_query(hl.Int(16), [10, 5])
    out.infer_input_bounds(query)
    assert shape(query) == [(0, 16, 1), (0, 5, 16)]
    assert shape(image.get()) == [(-1, 31, 10), (-2, 10, 1)]
    assert out.realize([16, 5]).all_equal(0)


def test_a_bounds_error_names_only_the_stage_that_strays():
    image, near, far, out = hl.ImageParam(hl.Int(32), 1), *hl.funcs("near far out")
    near[x], far[x] = image[x], 0
    far[x] += image[x + 1]
    out[x] = near[x] + far[x]
    near.compute_root()
    image.set(np.zeros(4, "int32"))
    with pytest.raises(hl.HalideError, match=r"\(read by far.update\(0\)\)$"):
        out.realize([4])


def test_a_python_function_computes_a_stage():
    image, gain = hl.ImageParam(hl.Float(32), 1, "image"), hl.Param(hl.Float(32), "gain")
    squares, sums, ordered, out = hl.funcs("squares sums ordered out")
    squares[x] = hl.f32(x * x) * gain

    def add_neighbours(source, bias, result):
        assert shape(source)[0][:2] == (result.dim(0).min() - 1, result.width() + 2)
        np.asarray(result)[:] = np.asarray(source)[:-2] + np.asarray(source)[2:] + bias

    def sort(values, more, low, high):
        np.asarray(low)[:] = np.sort(values)[: low.width()] + more[0]
        np.asarray(high)[:] = np.max(values)

    def wider(region, bias):
        return [[(region[0][0] - 1, region[0][1] + 2)]]

    sums.define_extern(add_neighbours, [squares, gain + 1], hl.Float(32), 1, needs=wider)
    ordered.define_extern(sort, [image, sums], [hl.Float(32)] * 2, [x])
    out[x] = ordered[x][0] + 100 * ordered[x][1] + 1000 * sums[x + 1]
    result = np.zeros(2, "float32")
    out.compile_to_callable([image, gain])(np.array([3, 1, 2], "float32"), 2, result)
    assert result.tolist() == [11308, 23309]


def test_an_extern_function_that_fails_stops_the_call(tmp_path):
    f = hl.Func("f")
    f.define_extern(lambda result: 1 / 0, [], hl.Int(32), 1)
    with pytest.raises(hl.HalideError, match="ZeroDivisionError"):
        f.realize([2])
    with pytest.raises(hl.HalideError, match="only in this process"):
        f.compile_to_object(tmp_path / "f.o", [])


@pytest.mark.parametrize("kind", ["object", "c_source"])
def test_compiled_code_answers_queries_and_serves_as_an_extern_function(tmp_path, kind):
    image, reach, inner = stencil()
    path = tmp_path / ("inner.o" if kind == "object" else "inner.c")
    inner.compile_to({hl.OutputFileType[kind]: path}, [image, reach], "inner")
    ramp, outer, out = hl.funcs("ramp outer out")
    ramp[x, y] = hl.i16(x + 100 * y)
    outer.define_extern(library(tmp_path, path).inner, [ramp, 2], hl.Int(16), 2)
    out[x, y] = outer[x - 3, y]
    rows, columns = np.mgrid[:4, -3:3]
    np.testing.assert_array_equal(out.realize([6, 4]), 3 * columns - 1 + 200 * rows + 200)


def test_c_source_computes_the_same_bits(tmp_path):
    image = hl.ImageParam(hl.UInt(64), 1)
    values = []
    for type in (hl.Int(8), hl.UInt(16), hl.Int(32), hl.Int(64), hl.UInt(64)):
        a, b = hl.cast(type, image[x]), hl.cast(type, image[x + 1] >> hl.u64(x % 64))
        functions = hl.saturating_add, hl.saturating_sub, hl.halving_add, hl.rounding_halving_add
        values += [it(a, b) for it in (*functions, hl.absd, hl.min)]
        values += [a * b, a / b, a % b, a >> 3, hl.abs(a), hl.count_leading_zeros(b)]
        values += [hl.mul_shift_right(a, b, type.bits()), hl.i8_sat(a), hl.u8_sat(a)]
    for type in (hl.Float(32), hl.Float(64)):
        a = hl.cast(type, hl.i16(image[x])) / 64
        functions = hl.sin, hl.tan, hl.exp, hl.atan, hl.tanh, hl.erf, hl.round, lambda a: a * a + 1
        floats = [it(a) for it in functions] + [hl.pow(hl.abs(a), 0.3), hl.log(hl.abs(a))]
        values += [hl.reinterpret(hl.UInt(type.bits()), it) for it in floats]
    f, g = hl.funcs("f g")
    f[x, y] = hl.mux(y, [hl.u64(it) for it in values])
    f.vectorize(x, 4).parallel(y)
    f.compile_to_c(tmp_path / "f.c", [image], "f")
    subprocess.run(["c++", "-fsyntax-only", "-x", "c++", tmp_path / "f.c"], check=True)
    image.set(np.random.default_rng(0).integers(0, 2**64, 201, "uint64"))
    g.define_extern(library(tmp_path, tmp_path / "f.c").f, [image], hl.UInt(64), 2)
    np.testing.assert_array_equal(g.realize([200, len(values)]), f.realize([200, len(values)]))


def test_a_python_extension_calls_the_object(tmp_path, monkeypatch):
    image, reach, out = stencil()
    kinds = hl.OutputFileType
    files = {kinds.object: tmp_path / "ext.o", kinds.python_extension: tmp_path / "ext.c"}
    out.compile_to(files, [image, reach], "stencil_module")
    library(tmp_path, *files.values(), "-I", sysconfig.get_paths()["include"])
    (tmp_path / "library.so").rename(tmp_path / "stencil_module.so")
    monkeypatch.syspath_prepend(tmp_path)
    call = importlib.import_module("stencil_module").stencil_module
    pixels = hl.Buffer(np.arange(24, dtype="int16").reshape(4, 6)).translated(0, -1)
    result = np.zeros((2, 3), "int16")
    call(pixels, out=result, reach=1)
    assert result.tolist() == [[7, 10, 13], [19, 22, 25]]
    for arguments, error in [
        ((pixels, 3, result), RuntimeError),
        ((pixels, 2**31, result), ValueError),
        ((pixels, 1, result.astype("uint16")), ValueError),
        ((pixels, 1, result[0]), ValueError),
        ((pixels, 1), TypeError),
    ]:
        with pytest.raises(error):
            call(*arguments)


def test_lowered_loops_are_written_as_text_and_html(tmp_path):
    image, out = hl.ImageParam(hl.UInt(8), 1, "<i>"), hl.Func("out")
    value = hl.select(x < 3, (image[x + 1] - image[x]) * 2, hl.max(image[x] >> 1, hl.u8(7)))
    assert str(value) == "select(x < 3, (<i>(x + 1) - <i>(x)) * 2, max(<i>(x) >> 1, 7))"
    out[x] = value
    out.compile_to_lowered_stmt(tmp_path / "out.html", [image], hl.StmtOutputFormat.HTML)
    page = (tmp_path / "out.html").read_text()
    assert "&lt;i&gt;[" in page and "<i>" not in page
    out.compile_to_bitcode(tmp_path / "out.bc", [image])
    assert (tmp_path / "out.bc").read_bytes()[:4] == b"BC\xc0\xde"


def test_estimates_shape_code_that_is_compiled_ahead():
    image, out = hl.ImageParam(hl.UInt(8), 3), hl.Func()
    out[c, x, y] = image[c, x, y] / 2 + image[c, x + 1, y] / 2
    assert ".fuse(c, x" not in out.automatic_schedule()
    for it in (image, out):
        it.set_estimates([(0, 3), (0, 1920), (0, 540)])
    pipeline = hl.Pipeline(out)
    assert ".fuse(c, x" in pipeline.automatic_schedule()
    pipeline.compile_jit()
    for channels in (3, 5):
        image.set(np.full((70, 71, channels), 8, "uint8"))
        assert pipeline.realize([channels, 70, 70]).all_equal(8)


def test_images_are_read_with_their_channels_first(tmp_path):
    planar = np.arange(3 * 5 * 7, dtype="uint8").reshape(3, 5, 7)
    manylane.imageio.imwrite(tmp_path / "a.png", planar)
    manylane.imageio.imwrite(tmp_path / "b.png", hl.Buffer(planar))
    for name in ("a.png", "b.png"):
        read = manylane.imageio.imread(tmp_path / name)
        assert read.flags.c_contiguous
        np.testing.assert_array_equal(read, planar)
