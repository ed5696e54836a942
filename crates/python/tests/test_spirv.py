"""The SPIR-V that Manylane writes gives, on each driver, what that driver makes of the source.

The other drivers are those that `cargo xtask bench` installs. Each runs in a process of its own.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SOURCE = Path(__file__).parents[2] / "manylane/tests/kernels/targets.cl"
PEERS = Path.home() / ".cache/manylane-peers"


@pytest.mark.parametrize("driver", ["manylane", "pocl", "intel"])
def test_spirv_agrees_with_source(driver, tmp_path):
    if driver == "manylane":
        from manylane import _native

        env = {"OCL_ICD_VENDORS": _native.__file__}
    elif (PEERS / driver).is_dir():
        prefix = PEERS / driver
        env = {"OCL_ICD_VENDORS": prefix / "etc/OpenCL/vendors", "LD_LIBRARY_PATH": prefix / "lib"}
    else:
        pytest.skip(f"{driver} is not installed")
    module = tmp_path / "kernels.spv"
    command = ["-m", "manylane", "compile", SOURCE, "--target", "spirv64", "-o", module]
    subprocess.run([sys.executable, *command], check=True)
    env |= {"PYOPENCL_NO_CACHE": "1", "XDG_CACHE_HOME": tmp_path}
    subprocess.run([sys.executable, __file__, module], env=os.environ | env, check=True)


def results(cl, context, program):
    queue, copy = cl.CommandQueue(context), cl.mem_flags.COPY_HOST_PTR
    ramp = np.arange(64, dtype=np.float32)
    rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    flat, target = (cl.create_image(context, copy, rgba, (4, 4), hostbuf=ramp) for _ in range(2))
    deep = cl.create_image(context, 0, rgba, (2, 3, 4))
    params = np.array([np.float32(1.3).view(np.int32), 2, 3, 5], np.int32)
    found = {}
    for name, size, group, arguments in [
        ("arithmetic", 64, 16, [params, np.array([1, 2, 3, 4], np.int32)]),
        ("groups", 64, 16, [cl.LocalMemory(64)]),
        ("queries", 1, 1, [flat, deep]),
        ("sub_groups", 64, 32, []),
    ]:
        out, found[name] = cl.Buffer(context, copy, hostbuf=ramp), np.empty(64, np.int32)
        cl.Kernel(program, name)(queue, (size,), (group,), out, *arguments)
        cl.enqueue_copy(queue, found[name], out)
    found["resample"] = np.empty(64, np.float32)
    cl.Kernel(program, "resample")(queue, (4, 4), None, flat, target)
    cl.enqueue_copy(queue, found["resample"], target, origin=(0, 0), region=(4, 4))
    return found


if __name__ == "__main__":
    import pyopencl

    context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1])
    from_spirv = pyopencl.Program(context, Path(sys.argv[1]).read_bytes()).build()
    from_source = pyopencl.Program(context, SOURCE.read_text()).build("-cl-std=CL3.0")
    np.testing.assert_equal(*(results(pyopencl, context, p) for p in (from_spirv, from_source)))
