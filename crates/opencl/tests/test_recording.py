"""`manylane record` and `replay`, on small PyOpenCL programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

BUILT = (
    Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target")).resolve()
    / "debug"
)
DRIVER = BUILT / "libmanylane_opencl.so"

PRELUDE = """
import os, sys
import numpy as np
import pyopencl as cl

context = cl.Context(dev_type=cl.device_type.CPU)
queue = cl.CommandQueue(context)
F = cl.mem_flags

def buffer(array, flags=0):
    return cl.Buffer(context, flags | F.COPY_HOST_PTR, hostbuf=array)

def kernel(source, options=""):
    return cl.Program(context, source).build(options).all_kernels()[0]

ADD = "kernel void add(global int *x, int by) { x[get_global_id(0)] += by; }"
numbers = np.arange(4096, dtype=np.int32)
"""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        (path / "manylane.icd").write_text(f"{DRIVER}\n")

    def execute(self, *words: object, status: int = 0) -> str:
        env = os.environ | {"OCL_ICD_VENDORS": str(self.path), "XDG_CACHE_HOME": str(self.path)}
        env["PATH"] = f"{BUILT}:{env['PATH']}"
        done = subprocess.run(
            list(map(str, words)),
            cwd=self.path,
            env=env,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def record(self, script: str, options: str = "", status: int = 0) -> str:
        words = ["-o", "app.mlrec", *options.split(), "--", sys.executable, "-c", PRELUDE + script]
        return self.execute("manylane", "record", *words, status=status)

    def replay(self, options: str = "", status: int = 0) -> str:
        return self.execute("manylane", "replay", "app.mlrec", *options.split(), status=status)

    def listed(self, options: str = "") -> list[list[str]]:
        return [
            line.split()
            for line in self.replay(f"--list {options}").splitlines()
            if line.startswith("app/")
        ]

    def assert_replays(self, script: str, launches: int) -> None:
        assert "warning" not in self.record(script)
        assert self.replay().endswith(f": {launches} same\n")


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)


def test_values_local_memory_and_overlapping_buffers(folder):
    script = """
mix = kernel('''
typedef struct { char c; float f; } Pair;
typedef float real;
kernel void mix(global int *whole, global int *part, global int *same, constant int *hidden,
                global int *none, local int *shared, Pair pair, float3 v, real r) {
    int i = get_global_id(0), l = get_local_id(0);
    shared[l] = hidden[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    part[i] = shared[7 - l] + pair.c + pair.f + v.z + r;
    whole[i] = whole[1024 + i] + same[1024 + i] + (none == 0);
}''')
whole = buffer(numbers)
pair = np.array((3, 4), np.dtype([("c", "i1"), ("f", "f4")], align=True))
rest = [buffer(numbers, F.HOST_NO_ACCESS), None, cl.LocalMemory(32)]
rest += [pair, np.float32([1, 2, 3, 0]), np.float32(5)]
mix(queue, (64,), (8,), whole, whole[4096:8192], whole, *rest, global_offset=(8,))
other = buffer(numbers)
mix(queue, (32,), (8,), whole, other[4096:8192], other[8192:], *rest)
"""
    folder.assert_replays(script, 2)
    assert "cannot pass buffers that overlap" in folder.replay(
        f"--only {name_of(folder, '64')} --extract one"
    )

    folder.replay(f"--only {name_of(folder, '32')} --extract two")
    folder.execute("two/run.sh")
    assert np.load(folder.path / "two/arg1.recorded.npy")[:2].tolist() == [7 + 15, 6 + 15]
    for index in (0, 1):
        result, recorded = (
            np.load(folder.path / f"two/arg{index}.{it}.npy") for it in ("result", "recorded")
        )
        assert (result == recorded).all()


def name_of(folder: Folder, size: str) -> str:
    return next(row[0] for row in folder.listed() if row[1] == size)


def test_images_and_samplers(folder):
    script = """
blend = kernel('''
kernel void blend(read_only image2d_t a, read_only image1d_array_t b, read_only image1d_buffer_t c,
                  sampler_t sampler, write_only image3d_t out) {
    int x = get_global_id(0), y = get_global_id(1);
    float4 sum = read_imagef(a, sampler, (float2)(x, y) / 7) + read_imagef(b, (int2)(x, y));
    sum += read_imagef(c, x);
    write_imagef(out, (int4)(x, y, 1, 0), sum / 3);
}''', "-cl-std=CL3.0")
pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 9, 4), np.uint8)
rgba = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
def image(flags, shape, **more):
    return cl.create_image(context, flags | F.COPY_HOST_PTR, rgba, shape, hostbuf=pixels, **more)
of_buffer = cl.create_image(context, F.READ_ONLY, rgba, (9,), buffer=buffer(pixels))
sampler = cl.Sampler(context, True, cl.addressing_mode.REPEAT, cl.filter_mode.LINEAR)
images = [image(F.READ_ONLY, (9, 5)), image(F.READ_ONLY, (9, 5), is_array=True), of_buffer]
blend(queue, (9, 5), None, *images, sampler, image(F.WRITE_ONLY, (9, 5, 2)))
"""
    folder.assert_replays(script, 1)


def test_shared_memory_with_stored_pointers(folder):
    script = """
follow = kernel('''
typedef struct { global int *to; global int *end; } Link;
kernel void follow(global Link *link) { link->to[1] += link->end - link->to; link->to += 2; }
''', "-cl-std=CL3.0")
flags = cl.svm_mem_flags.READ_WRITE | cl.svm_mem_flags.SVM_FINE_GRAIN_BUFFER
target = cl.svm_empty(context, flags, 16, np.int32)
target[:] = 5
links = cl.svm_empty(context, flags, 4, np.uint64)
links[:] = [0, 0, target.ctypes.data + 8, target.ctypes.data + 64]
follow(queue, (1,), None, cl.SVM(links[2:])).wait()
assert target[3] == 19
"""
    folder.assert_replays(script, 1)
    assert folder.replay("--time --warm 0").endswith("1 same\n")


def test_headers_travel_with_the_recording(folder):
    headers = folder.path / "my headers"
    (headers / "deep").mkdir(parents=True)
    (headers / "deep/a.h").write_text('#pragma once\n#include "../b.h"\n')
    for name in "bcde":
        (headers / f"{name}.h").write_text(f"#define {name.upper()} {ord(name)}\n")
    (folder.path / "plain").symlink_to(headers)
    script = f"""
source = '''
#define TEXT(x) #x
#define PATH(x) TEXT(x)
#include <deep/a.h>
#include "{headers}/c.h"
#include PATH(WHERE/d.h)
#ifdef __ANOTHER_VENDOR__
#include "plain/e.h"
#endif
kernel void sum(global int *x) {{ x[0] = B + C + D; }}'''
options = ['-I "my headers"', "-DWHERE={folder.path}/plain"]
kernel(source, options)(queue, (1,), None, buffer(numbers))
"""
    folder.record(script)
    shutil.rmtree(headers)
    assert folder.replay().endswith("1 same\n")
    folder.replay("--extract out")
    assert (folder.path / "out/headers/here/plain/e.h").exists()
    folder.execute("out/run.sh")
    assert np.load(folder.path / "out/arg0.result.npy")[0] == sum(b"bcd")


def test_linked_programs_and_binaries_lead_back_to_their_sources(folder):
    script = """
header = cl.Program(context, "int twice(int);")
main = cl.Program(context, '#include "t.h"\\nkernel void call(global int *x) { x[1] = twice(N); }')
main.compile("-DN=21", headers=[("t.h", header)])
twice = cl.Program(context, "int twice(int n) { return 2 * n; }").compile()
library = cl.link_program(context, [twice], ["-create-library"])
linked = cl.link_program(context, [main, library])
again = cl.Program(context, context.devices, linked.binaries).build()
again.call(queue, (1,), None, buffer(numbers))
open("binary", "wb").write(linked.binaries[0])
"""
    folder.assert_replays(script, 1)
    folder.replay("--extract out")
    assert "2 * n" in (folder.path / "out/program1.cl").read_text()

    script = """
program = cl.Program(context, context.devices, [open("binary", "rb").read()]).build()
program.call(queue, (1,), None, buffer(numbers))
"""
    assert "`call` came from a binary" in folder.record(script)
    assert folder.replay().endswith("1 same\n")


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_spirv(folder):
    (folder.path / "k.cl").write_text("kernel void k(global int *x) { x[get_global_id(0)] *= 3; }")
    folder.execute("clang-22", "-target", "spirv64", "-O1", "-c", "k.cl", "-o", "k.spv")
    folder.assert_replays(
        "kernel(open('k.spv', 'rb').read())(queue, (9,), None, buffer(numbers))", 1
    )


def test_the_layer_can_stand_in_for_the_driver(folder):
    script = """
assert "OPENCL_LAYERS" not in os.environ
kernel(ADD)(queue, (8,), None, buffer(numbers), np.int32(1))
"""
    folder.record(script, "--driver manylane.icd")
    assert folder.replay().endswith("1 same\n")
    assert "libm.so.6: the library is not" in folder.record(script, "--driver libm.so.6", status=1)


def test_bounds_and_selection(folder):
    script = """
add = kernel(ADD)
x = buffer(numbers)
for size in (10, 20, 30):
    for by in range(size):
        add(queue, (size,), None, x, np.int32(by))
big = kernel("kernel void big(global char *x) { x[0] = 1; }")
big(queue, (1,), None, cl.Buffer(context, 0, 3 << 20))
"""
    said = folder.record(script, "--sizes 2 --limit 2")
    assert "`add` has more sizes than the 2" in said
    assert "`big` is left out: its data may not fit in the 2 MB" in said
    assert (
        sorted((row[1], row[4]) for row in folder.listed())
        == [("10", "10")] * 2 + [("20", "20")] * 2
    )
    assert len(folder.listed("--costliest 5")) == 2
    assert "nothing is called `sub`" in folder.replay("--only add,sub", status=1)

    assert "warning" not in folder.record(script, "--kernel add --first 1 --skip 25")
    folder.replay("--save small.mlrec")
    folder.execute("manylane", "replay", "small.mlrec", "--extract", "out")
    assert "(int by): 25:int" in (folder.path / "out/launch.txt").read_text()


def test_what_cannot_be_recorded_is_named_and_the_program_goes_on(folder):
    script = """
add = kernel(ADD)
x = buffer(numbers)
gate = cl.UserEvent(context)
add(queue, (1,), None, x, np.int32(5), wait_for=[gate])
gate.set_status(cl.command_execution_status.COMPLETE)
count = kernel("global int n; kernel void count(global int *x) { x[0] += ++n; }", "-cl-std=CL3.0")
count(queue, (1,), None, x)
cl.enqueue_copy(queue, numbers, x)
assert numbers[0] == 6
"""
    said = folder.record(script)
    assert "`add` is left out: it may have been waiting for a user event" in said
    assert "`count` uses program-scope variables" in said
    assert "no launch to record" in folder.record("", status=1)
    assert "never loaded the recording layer" in folder.execute(
        "manylane", "record", "-o", "x", "--", "true", status=1
    )


def test_a_crash_is_recorded_and_spoils_no_other_launch(folder):
    script = """
kernel(ADD)(queue, (8,), None, buffer(numbers), np.int32(1))
crash = kernel("kernel void crash(long at) { *(volatile global int *)at = 1; }")
crash(queue, (1,), None, np.int64(16))
"""
    assert "`crash` did not finish" in folder.record(script, status=1)
    said = folder.replay(status=1)
    assert "1 fails, 1 same" in said
    assert "SIGSEGV" in said


def test_a_wrong_result_fails_unless_a_peer_strays_too(folder):
    # Each run is in another process, where the buffer has another address.
    source = "kernel void where(global ulong *x) { x[2] = (ulong)x; }"
    folder.record(f"kernel({source!r})(queue, (1,), None, buffer(numbers))")
    assert "in `x`, 1 of 1 results; at byte 16" in folder.replay(status=1)
    assert folder.replay(f"--driver a={DRIVER} --driver b=manylane.icd").endswith("1 varies\n")
    assert "not an OpenCL driver" in folder.replay("--driver libm.so.6", status=1)


def test_timed_runs_start_from_the_recorded_inputs(folder):
    folder.record("kernel(ADD)(queue, (4096,), None, buffer(numbers), np.int32(1))")
    timed = f"--time --warm 0.01 --driver a={DRIVER} --driver b={DRIVER}"
    said = folder.replay(timed)
    assert re.search(r"^app/add( +([\d.]+ +){3}same){2}( +[\d.]+){3}$", said, re.MULTILINE), said
    summary = folder.replay(f"{timed} --summary")
    assert "lowest over launches (1)" in summary
    assert "add" not in summary


def test_command_buffers_run_and_are_said_to_be_left_out(folder: Folder) -> None:
    script = f"""
sys.path.insert(0, {str(Path(__file__).parent)!r})
from sequences.generate import generate
from sequences.play import Player

sequence = generate(0, "small")
launch = ("launch", "main", len(sequence.kernels) - 1, *[("buffer0", 0)] * 3, 0, 0)
sequence.steps = [("record", "main"), launch]
Player("cpu", sequence).play()
kernel(ADD)(queue, (4096,), None, buffer(numbers), np.int32(1)).wait()
"""
    said = folder.record(script, f"--driver {DRIVER}")
    assert "launches from command buffers are left out" in said
