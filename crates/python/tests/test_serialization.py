import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import manylane as hl
import numpy as np
import pytest

x, y, xi, yi = hl.vars("x y xi yi")
DATA = np.arange(48, dtype="float32").reshape(6, 8)


def scheduled():
    image, gain = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Float(32), "gain", 3)
    gain.set_range(0, 10)
    table = hl.Buffer(np.float32([[5, 6, 7, 8]])[:, ::-2])
    edges, rows, out = hl.BoundaryConditions.repeat_edge(image), hl.Func("rows"), hl.Func("out")
    r = hl.RDom([(0, 4), (0, 2)])
    rows[x, y] += edges[x + r.x, y + r.y] * gain
    out[x, y] = rows[x, y] * table[x % 2, 0] + hl.random_float()
    rows.update().rfactor(r.y, hl.Var("part")).compute_root()
    rows.clone_in(out).compute_at(out, y)
    image.in_().compute_root().vectorize(hl._0, 4)
    image.dim(0).set_stride(1)
    out.specialize(gain > 5).tile(x, y, xi, yi, 4, 2).unroll(yi)
    out.fuse(x, y, y).parallel(y)
    image.set(DATA)
    return out, image, gain


def values(func):
    return np.asarray(func.realize([8, 6]))


def test_a_pickled_function_keeps_its_schedule_its_data_and_its_inputs():
    out, image, gain = original = scheduled()
    restored, new_image, new_gain = pickle.loads(pickle.dumps(original))
    assert restored.loop_nest().count("\n") == out.loop_nest().count("\n")
    assert (values(restored) == values(out)).all()
    for each, factor in ((image, gain), (new_image, new_gain)):
        each.set(DATA + 1)
        factor.set(6)
    assert (values(restored) == values(out)).all()
    new_gain.set(11)
    with pytest.raises(hl.HalideError, match="gain must be at most"):
        values(restored)
    assert (values(copy.deepcopy(hl.Pipeline(out))) == values(out)).all()


def run(call):
    result = np.zeros((6, 8), "float32")
    call(DATA, 7, result)
    return result


def test_a_callable_runs_in_another_process():
    out, image, gain = scheduled()
    call = out.compile_to_callable([image, gain])
    # What changes later is no part of the callable.
    out.specialize_fail("too late")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert (pool.submit(run, call).result() == run(call)).all()
    with pytest.raises(hl.HalideError, match="stride of image"):
        pickle.loads(pickle.dumps(call))(DATA.T, 1, np.zeros((8, 6), "float32"))


def test_inputs_are_replaced_by_name(tmp_path):
    out, image, gain = scheduled()
    path = tmp_path / "out.hlpipe"
    assert hl.serialize_pipeline(hl.Pipeline(out), path, get_params=True).keys() == {
        "image",
        "gain",
    }
    params = hl.deserialize_parameters(path)
    assert params.keys() == {"image", "gain"} and params["image"].dimensions() == 2
    params["image"].set(DATA)
    expected = values(out)
    assert (values(hl.deserialize_pipeline(path, params)) == expected).all()
    own = hl.deserialize_pipeline(path.read_bytes(), {"image": image, "gain": gain.parameter()})
    assert (values(own) == expected).all() and (values(out) == expected).all()
    with pytest.raises(hl.HalideError, match="gain is a scalar float32"):
        hl.deserialize_pipeline(path, {"gain": hl.Param(hl.Int(32))})


def test_other_bytes_are_refused():
    data = hl.serialize_pipeline(hl.Pipeline(hl.lambda_func(x, x)))
    for damaged, cause in [
        (b"", "not a pipeline"),
        (data[:8] + b"\2" + data[9:], "format 2, not 1"),
        (data[:-1], "damaged"),
        (data + b"\0", "damaged"),
    ]:
        with pytest.raises(hl.HalideError, match=cause):
            hl.deserialize_pipeline(damaged)
