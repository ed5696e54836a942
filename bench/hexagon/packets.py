"""Counts the packets that four filters take on Hexagon v66 at 1920x1080, beside Halide's objects.

It needs the modules `manylane`, `halide` and `pyopencl`, and clang-22, lld-22 and qemu-user.
Arguments: the filters to run; all by default. Each result is checked against NumPy.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
from filters import HEIGHT, MARGINS, WIDTH, Definition, Filter
from numpy.typing import NDArray

HERE = Path(__file__).parent
HALIDE_TARGET = "hexagon-32-noos-hvx-hvx_v66-no_runtime-no_asserts-no_bounds_query"
TILE_ROWS = (4, 8, 12)


def per_pixel(packets: int, result: NDArray[Any], what: Filter) -> float:
    if not np.array_equal(result, what.expected()):
        raise ValueError(f"WRONG RESULT: {what}")
    return packets / (WIDTH * HEIGHT)


def printed_packets(run: Callable[[], object]) -> int:
    """What Manylane's simulator reports on standard error meanwhile."""
    with TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            run()
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        return sum(int(line.split()[-2]) for line in log if line.endswith(b" packets\n"))


def manylane_pipeline(what: Filter, first_axis: str, rows: int) -> float:
    hl = import_module("manylane")
    definition = Definition(hl, what, first_axis)
    x, y, yi = definition.x, definition.y, hl.Var("yi")
    definition.out.hexagon().split(y, y, yi, rows).unroll(yi).vectorize(x, what.lanes)
    call = definition.out.compile_to_callable([definition.input], hl.Target("host-hvx"))
    result = np.empty((HEIGHT, WIDTH), what.dtype)
    return per_pixel(printed_packets(lambda: call(what.pixels(), result)), result, what)


def manylane_kernel(what: Filter) -> float:
    cl = import_module("pyopencl")
    (platform,) = (it for it in cl.get_platforms() if "Manylane" in it.name)
    context = cl.Context(platform.get_devices(cl.device_type.ACCELERATOR))
    queue, pixels = cl.CommandQueue(context), what.pixels()
    source, target = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=pixels) for _ in "st")
    kernel = cl.Kernel(cl.Program(context, (HERE / "filters.cl").read_text()).build(), what.name)
    arguments = (source, target, np.int32(pixels.shape[1]))
    packets = printed_packets(lambda: kernel(queue, (WIDTH, HEIGHT), None, *arguments).wait())
    cl.enqueue_copy(queue, pixels, target)
    return per_pixel(packets, pixels[:HEIGHT, :WIDTH], what)


def halide(what: Filter, first_axis: str, rows: int | None) -> float:
    """With tiles of `rows`, or else scheduled in the manner of Halide's own Hexagon apps."""
    hl = import_module("halide")
    it, pixels = Definition(hl, what, first_axis), what.pixels()
    for buffer, (height, width) in (
        (it.input, pixels.shape),
        (it.out.output_buffer(), (HEIGHT, WIDTH)),
    ):
        buffer.set_host_alignment(128)
        buffer.dim(0).set_bounds(0, width)
        buffer.dim(1).set_bounds(0, height).set_stride(width)
    if rows is None and what.name == "blur":
        yi = hl.Var("yi")
        it.out.split(it.y, it.y, yi, 128).parallel(it.y).vectorize(it.x, 128)
        it.first.store_at(it.out, it.y).compute_at(it.out, yi).vectorize(it.x, 64)
    else:
        xi, yi = hl.Var("xi"), hl.Var("yi")
        it.out.tile(it.x, it.y, xi, yi, what.lanes, rows or 4).vectorize(xi).unroll(yi)
    if what.clamps:
        it.edged.compute_at(it.out, it.y).align_storage(it.edged.args()[0], 128)
        it.edged.vectorize(it.edged.args()[0], what.lanes, hl.TailStrategy.RoundUp)

    sizes = {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "BYTES": pixels.itemsize}
    sizes |= {"IN_PITCH": pixels.shape[1], "IN_HEIGHT": pixels.shape[0]}
    with TemporaryDirectory() as name:
        files = ("filter.o", "caller.o", "program", "input", "log")
        code, caller, program, source, log = (Path(name, file) for file in files)
        it.out.compile_to_object(str(code), [it.input], "filter", hl.Target(HALIDE_TARGET))
        clang = ["clang-22", "--target=hexagon-unknown-linux-musl", "-O2", "-ffreestanding", "-c"]
        clang += ["-mv66", "-nostdlibinc"]
        clang += [f"-D{key}={value}" for key, value in sizes.items()]
        subprocess.run([*clang, HERE / "caller.c", "-o", caller], check=True)
        # Only the paths that report errors need a C library.
        linker = ["ld.lld-22", "-static", "--unresolved-symbols=ignore-all"]
        subprocess.run([*linker, caller, code, "-o", program], check=True)
        source.write_bytes(pixels.tobytes())
        with source.open("rb") as given:
            qemu = ["qemu-hexagon", "-d", "exec,nochain", "-D", str(log), str(program)]
            env = os.environ | {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
            written = subprocess.check_output(qemu, stdin=given, env=env)
        packets = log.read_bytes().count(b"\n")
    return per_pixel(packets, np.frombuffer(written, what.dtype).reshape(HEIGHT, WIDTH), what)


def best_tiles(count: Callable[[Filter, str, int], float], what: Filter) -> float:
    axes = "xy" if what.name in ("gaussian", "dilate") else "x"
    return min(count(what, axis, rows) for axis in axes for rows in TILE_ROWS)


def main() -> None:
    os.environ |= {"MANYLANE_PACKETS": "print", "MANYLANE_DEVICES": "hexagon"}
    print("| Packets a pixel | Halide, as its apps | Pipeline, same work |", end="")
    print(" Halide, best tiles | Pipeline, best tiles | OpenCL kernel |")
    print("|---" * 6 + "|")
    for name in sys.argv[1:] or MARGINS:
        apps, padded = Filter(name, clamps=name != "blur"), Filter(name, clamps=False)
        counts = [halide(apps, "y", None), best_tiles(manylane_pipeline, apps)]
        counts += [best_tiles(halide, padded), best_tiles(manylane_pipeline, padded)]
        counts += [manylane_kernel(padded)]
        print(f"| {name} |" + "".join(f" {count:.3f} |" for count in counts), flush=True)


if __name__ == "__main__":
    main()
