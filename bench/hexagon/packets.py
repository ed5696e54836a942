"""Counts the packets that filters take on Hexagon v66, beside Halide's objects.

It needs the modules `manylane`, `halide` and `pyopencl`, and clang-22, lld-22 and qemu-user.
Arguments: the filters to run, or `unseen`; all by default.
Each result is checked against Halide's on the host.
"""

import itertools
import math
import multiprocessing
import os
import runpy
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
from filters import OTHERS, TUNED, Definition, Filter
from numpy.typing import NDArray

# Halide can spend minutes in its simplifier.
UNSEEN_SECONDS = 90
TUNING_SECONDS = 10

HERE = Path(__file__).parent
HALIDE_TARGET = "hexagon-32-noos-hvx-hvx_v66-no_runtime-no_asserts-no_bounds_query"
TILE_ROWS = (4, 8, 12)

Schedule = Callable[[Definition], None]


@cache
def expected(what: Filter) -> NDArray[Any]:
    hl = import_module("halide")
    it, pixels = Definition(hl, what), hl.Buffer(what.pixels())
    it.input.set(pixels)
    return np.array(it.out.realize([what.width, what.height]))


def per_pixel(packets: int, result: NDArray[Any], what: Filter) -> float:
    if not np.array_equal(result, expected(what)):
        raise ValueError(f"WRONG RESULT: {what}")
    return packets / (what.width * what.height)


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


def tiles(rows: int) -> Schedule:
    """One vector by some unrolled rows, for either system."""

    def schedule(it: Definition) -> None:
        xi, yi = it.hl.Var("xi"), it.hl.Var("yi")
        it.out.tile(it.x, it.y, xi, yi, it.what.lanes, rows).vectorize(xi).unroll(yi)

    return schedule


def padded_copy(it: Definition) -> None:
    """How Halide's apps deal with clamped edges."""
    x = it.edged.args()[0]
    it.edged.compute_at(it.out, it.y).align_storage(x, 128)
    it.edged.vectorize(x, 128, it.hl.TailStrategy.RoundUp)


def app_loops(it: Definition) -> None:
    """The loops of Halide's apps `blur` and `hexagon_benchmarks`."""
    x, y, xi, yi = it.x, it.y, it.hl.Var("xi"), it.hl.Var("yi")
    if it.what.name == "blur":
        it.out.split(y, y, yi, 128).parallel(y).vectorize(x, 256)
        it.stages[0].store_at(it.out, y).compute_at(it.out, yi).vectorize(x, 128)
        return
    if it.what.name == "gaussian":
        # The app rounds its tiles up, which takes a width that they divide.
        it.out.tile(x, y, xi, yi, 256, 4).vectorize(xi).unroll(yi)
        first = it.stages[0].compute_at(it.out, y)
        first.tile(x, y, xi, yi, 128, 4, it.hl.TailStrategy.RoundUp).vectorize(xi).unroll(yi)
    else:
        tiles(4)(it)
    padded_copy(it)


def as_the_apps(it: Definition) -> None:
    """With their prefetches and tasks, and knowing only what they promise of their buffers."""
    app_loops(it)
    if it.what.name != "blur":
        it.out.split(it.y, task := it.hl.Var("task"), it.y, 128).parallel(task)
        for buffer in (it.input, it.out.output_buffer()):
            buffer.dim(0).set_min(0)
            buffer.dim(1).set_min(0).set_stride(buffer.dim(1).stride() / 128 * 128)
    it.out.prefetch(it.input, it.y, it.y, 2)


def app_loops_retuned(it: Definition) -> None:
    """The same loops, one vector wide and with nothing else stored."""
    if it.what.name == "blur":
        it.out.split(it.y, it.y, yi := it.hl.Var("yi"), 128).vectorize(it.x, 128)
        it.stages[0].store_at(it.out, it.y).compute_at(it.out, yi).vectorize(it.x, 64)
    else:
        tiles(4)(it)
        padded_copy(it)


def told(*schedules: Schedule) -> Schedule:
    """Halide also knows the sizes and the alignment, as `host-hvx` does."""

    def schedule(it: Definition) -> None:
        shapes = (it.what.pixels().shape, (it.what.height, it.what.width))
        for buffer, (height, width) in zip((it.input, it.out.output_buffer()), shapes, strict=True):
            buffer.set_host_alignment(128)
            buffer.dim(0).set_bounds(0, width)
            buffer.dim(1).set_bounds(0, height).set_stride(width)
        if it.what.name == "gamma":
            it.table.compute_root()
        for each in schedules:
            each(it)

    return schedule


def manylane_pipeline(what: Filter, schedule: Schedule | None, first_axis: str = "y") -> float:
    hl = import_module("manylane")
    it = Definition(hl, what, first_axis)
    it.out.hexagon()
    if schedule:
        schedule(it)
    call = it.out.compile_to_callable([it.input], hl.Target("host-hvx"))
    result = np.empty((what.height, what.width), what.dtype)
    return per_pixel(printed_packets(lambda: call(what.pixels(), result)), result, what)


def manylane_kernel(what: Filter) -> float:
    cl = import_module("pyopencl")
    (platform,) = (it for it in cl.get_platforms() if "Manylane" in it.name)
    context = cl.Context(platform.get_devices(cl.device_type.ACCELERATOR))
    queue, pixels = cl.CommandQueue(context), what.pixels()
    source, target = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=pixels) for _ in "st")
    kernel = cl.Kernel(cl.Program(context, (HERE / "filters.cl").read_text()).build(), what.name)
    size, arguments = (what.width, what.height), (source, target, np.int32(pixels.shape[1]))
    packets = printed_packets(lambda: kernel(queue, size, None, *arguments).wait())
    cl.enqueue_copy(queue, pixels, target)
    return per_pixel(packets, pixels[: what.height, : what.width], what)


def compiled_object(
    system: str, what: Filter, schedule: Schedule | None, first_axis: str = "y"
) -> float:
    it = Definition(import_module(system), what, first_axis)
    if schedule:
        schedule(it)
    result = np.empty((what.height, what.width), what.dtype)
    return per_pixel(run_object(system, it.input, what.pixels(), it.out, result), result, what)


def macros_for(side: str, array: NDArray[Any]) -> list[str]:
    steps = [stride // array.itemsize for stride in array.strides]
    shape = [f"{{0, {extent}, {step}}}" for extent, step in zip(array.shape, steps, strict=True)]
    kind = f"{'iuf'.index(array.dtype.kind)}, {8 * array.itemsize}, 1"
    macros = {"BYTES": array.nbytes, "RANK": array.ndim, "SHAPE": ",".join(shape[::-1])}
    return [f"-D{side}_{key}={value}" for key, value in (macros | {"TYPE": kind}).items()]


def run_object(
    system: str, image: Any, pixels: NDArray[Any], out: Any, result: NDArray[Any]
) -> int:
    """Calls either system's object from `caller.c`, and returns its packets."""
    name = HALIDE_TARGET if system == "halide" else "hexagon-32-noos-hvx"
    target = import_module(system).Target(name)
    with TemporaryDirectory() as name:
        files = ("filter.o", "caller.o", "program", "input", "log")
        code, caller, program, source, log = (Path(name, file) for file in files)
        out.compile_to_object(str(code), [image], "filter", target)
        clang = ["clang-22", "--target=hexagon-unknown-linux-musl", "-O2", "-ffreestanding", "-c"]
        clang += ["-mv66", "-nostdlibinc"]
        clang += [*macros_for("IN", pixels), *macros_for("OUT", result)]
        subprocess.run([*clang, HERE / "caller.c", "-o", caller], check=True)
        # Only the paths that report errors need a C library.
        linker = ["ld.lld-22", "-static", "--unresolved-symbols=ignore-all"]
        subprocess.run([*linker, caller, code, "-o", program], check=True)
        source.write_bytes(pixels.tobytes())
        with source.open("rb") as given:
            qemu = ["qemu-hexagon", "-d", "exec,nochain", "-D", str(log), str(program)]
            env = os.environ | {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
            written = subprocess.check_output(qemu, stdin=given, env=env)
        with log.open("rb") as lines:
            # The caller's `memcpy` is no fair stand-in for a C library's, so it is free.
            packets = sum(b"memcpy" not in line for line in lines)
    result[...] = np.frombuffer(written, result.dtype).reshape(result.shape)
    return packets


def halide(what: Filter, schedule: Schedule, first_axis: str = "y") -> float:
    """Not a number if Halide cannot compile the filter."""
    try:
        return compiled_object("halide", what, schedule, first_axis)
    except import_module("halide").HalideError as error:
        print(f"Halide, on {what.name}: {error}".strip(), file=sys.stderr)
        return math.nan


def best_tiles(count: Callable[[Filter, int, str], float], what: Filter) -> float:
    axes = "xy" if what.name in ("gaussian", "dilate") else "x"
    return min(count(what, rows, axis) for axis in axes for rows in TILE_ROWS)


def as_apps(name: str) -> list[float]:
    what = Filter(name, clamps=name != "blur")
    return [
        halide(what, as_the_apps),
        compiled_object("manylane", what, None),
        min(halide(what, told(loops)) for loops in (app_loops, app_loops_retuned)),
        manylane_pipeline(what, None),
    ]


def padded(name: str) -> list[float]:
    what = Filter(name, clamps=False)
    return [
        best_tiles(lambda it, rows, axis: halide(it, told(tiles(rows)), axis), what),
        best_tiles(lambda it, rows, axis: manylane_pipeline(it, tiles(rows), axis), what),
        manylane_kernel(what),
    ]


def untuned(name: str) -> list[float]:
    large = Filter(name, clamps=True)
    is_stencil = name not in ("shrink", "grey", "gamma", "threshold")
    schedule = told(tiles(4), padded_copy) if is_stencil else told(tiles(4))
    sizes = (large, replace(large, width=1000, height=750))
    return [count for it in sizes for count in (halide(it, schedule), manylane_pipeline(it, None))]


def unseen_suite() -> list[Callable[..., Any]]:
    return runpy.run_path(str(HERE.parent / "pipelines/unseen.py"))["HEXAGON"]


def offload(hl: Any, out: Any) -> None:
    """Puts each function that is computed at root on the DSP, where Halide's object has it."""
    at_root, depth = set(), 0
    for line in out.loop_nest().splitlines():
        word, _, name = line.strip(" :").partition(" ")
        if len(line) - len(line.lstrip()) == depth:
            at_root |= {name} if word == "produce" else set()
            depth += 2 * (word == "consume")
    pipeline = hl.Pipeline(out)
    for index in itertools.count():
        if not at_root:
            break
        if (func := pipeline.get_func(index)).name() in at_root:
            at_root.remove(func.name())
            for stage in (func, *map(func.update, range(func.num_update_definitions()))):
                stage.hexagon()


def unseen_ratios(number: int) -> list[float]:
    """Halide's packets under the hand schedule, over ours under that, none and a tuned one."""
    define, size, hl = unseen_suite()[number], (1024, 128), import_module("halide")
    image, data, out, right, _ = define(hl, *size)
    out.compile_to_callable([image])(data, right)
    image, data, out, result, schedule = define(hl, *size)
    schedule()
    for buffer, array in ((image, data), (out.output_buffer(), result)):
        buffer.set_host_alignment(128)
        for at, (extent, stride) in enumerate(zip(array.T.shape, array.T.strides, strict=True)):
            buffer.dim(at).set_bounds(0, extent).set_stride(stride // array.itemsize)
    theirs = run_object("halide", image, data, out, result)

    def ours(is_scheduled: bool, is_tuned: bool = False) -> int:
        hl = import_module("manylane")
        image, data, out, result, schedule = define(hl, *size)
        if is_scheduled:
            schedule()
            offload(hl, out)
        call = out.hexagon().compile_to_callable([image], hl.Target("host-hvx"))
        if is_tuned:
            printed_packets(lambda: call.tune(TUNING_SECONDS, data, result))
        packets = printed_packets(lambda: call(data, result))
        if not np.array_equal(result, right):
            raise ValueError(f"WRONG RESULT: {define.__name__}")
        return packets

    return [theirs / ours(True), theirs / ours(False), theirs / ours(False, is_tuned=True)]


def print_unseen() -> None:
    rows = []
    for number in range(len(unseen_suite())):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            try:
                rows.append(pool.apply_async(unseen_ratios, [number]).get(UNSEEN_SECONDS))
            except multiprocessing.TimeoutError:
                print(f"Unseen pipeline {number + 1} took over {UNSEEN_SECONDS} s, and is left out")
    columns = zip(*rows, strict=True)
    for title, ratios in zip(("the same schedule", "no schedule", "tuned"), columns, strict=True):
        mean = statistics.geometric_mean(ratios)
        print(f"Unseen, {title}: Halide over Manylane {mean:.2f}x; lowest {min(ratios):.2f}x")


def main() -> None:
    os.environ |= {"MANYLANE_PACKETS": "print", "MANYLANE_DEVICES": "hexagon"}
    tables = [
        (as_apps, TUNED, "Halide's app | Object | Halide, told the sizes | `host-hvx`"),
        (padded, TUNED, "Halide, best tiles | Pipeline, best tiles | OpenCL kernel"),
        (untuned, OTHERS, "Halide, 1920x1080 | `host-hvx` | Halide, 1000x750 | `host-hvx`"),
    ]
    for measure, names, heading in tables:
        chosen = [name for name in names if name in (sys.argv[1:] or names)]
        if not chosen:
            continue
        print(f"\n| Packets a pixel | {heading} |\n" + "|---" * (heading.count("|") + 2) + "|")
        for name in chosen:
            print(f"| {name} |" + "".join(f" {it:.3f} |" for it in measure(name)), flush=True)
    if "unseen" in (sys.argv[1:] or ["unseen"]):
        print_unseen()


if __name__ == "__main__":
    main()
