"""Running pipelines, and compiling them ahead of time."""

from __future__ import annotations

import html
import os
import sys
from collections import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from . import _native
from ._buffer import Buffer, aligned
from ._expr import Type, Value, literal, words
from ._inputs import ImageParam, Param
from ._native import HalideError
from ._profile import Profile
from ._target import Target, TargetOS, get_jit_target_from_environment, get_target_from_environment

if TYPE_CHECKING:
    from ._func import Func

Arguments: TypeAlias = Sequence[Param | ImageParam]
FileName: TypeAlias = str | os.PathLike[str]

Callable = _native.Pipeline
"""Takes the inputs and then the outputs: numbers, Buffers, or arrays, whose last axis is x."""


class OutputFileType(Enum):
    """What `compile_to` writes. Each value is the file's usual extension."""

    assembly = ".s"
    bitcode = ".bc"
    c_header = ".h"
    c_source = ".halide_generated.cpp"
    llvm_assembly = ".ll"
    object = ".o"
    python_extension = ".py.cpp"
    schedule = ".schedule.py"
    static_library = ".a"
    stmt = ".stmt"
    stmt_html = ".stmt.html"

    def extension(self, target: Target) -> str:
        renamed = {".o": ".obj", ".a": ".lib"} if target.os is TargetOS.Windows else {}
        return renamed.get(self.value, self.value)


class StmtOutputFormat(Enum):
    Text = OutputFileType.stmt
    HTML = OutputFileType.stmt_html


@dataclass(frozen=True)
class AutoschedulerParams:
    """Whichever scheduler is named, Manylane's own does the work."""

    name: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AutoSchedulerResults:
    target: Target
    autoscheduler_params: AutoschedulerParams
    schedule_source: str


def load_plugin(name: str) -> None:
    """Accepts the name of any of Halide's schedulers, for which Manylane's own stands in."""
    if "autoschedule" not in name:
        raise HalideError(f"{name} is no scheduler, and Manylane has no other plugins")


def _writer(kind: OutputFileType) -> abc.Callable[..., None]:
    def write(
        self: Compilable,
        filename: FileName,
        arguments: Arguments,
        fn_name: str | Target = "",
        target: Target | None = None,
        *,
        tune: float = 0,
    ) -> None:
        self.compile_to({kind: filename}, arguments, fn_name, target, tune=tune)

    return write


class Compilable:
    """What a Func and a Pipeline can both do."""

    _realized: tuple[str, _native.Pipeline] | None = None

    def _outputs(self) -> list[_native.Func]:
        raise NotImplementedError

    def _compiled(self, target: Target | None) -> _native.Pipeline:
        """The code for `realize`. Without a target, that of the last compilation stands."""
        name = str(
            target or (self._realized[0] if self._realized else get_jit_target_from_environment())
        )
        if self._realized is None or self._realized[0] != name or self._realized[1].is_stale():
            self._realized = name, _native.Pipeline(self._outputs(), None, name)
        return self._realized[1]

    def realize(
        self,
        sizes: Sequence[int] | Buffer | Sequence[Buffer] | Any = (),
        target: Target | None = None,
    ) -> Any:
        """Returns a new Buffer of these sizes for each value, or fills the ones given."""
        return self._realize(self._compiled(target), sizes)

    def _realize(self, pipeline: _native.Pipeline, sizes: Any, tune: float | None = None) -> Any:
        if isinstance(sizes, int):
            raise TypeError("realize takes a list of sizes, as in realize([width, height])")
        if not isinstance(sizes, Sequence):
            return pipeline.realize([sizes], tune)
        extents: list[Any] = [size for size in sizes if isinstance(size, (int, float, np.number))]
        if len(extents) < len(sizes):
            return pipeline.realize(sizes, tune)
        if not all(isinstance(size, (int, np.integer)) and size >= 0 for size in extents):
            raise HalideError(f"sizes are integers that are not negative, unlike {extents}")
        shape = [int(size) for size in reversed(extents)]
        types = [type for func in self._outputs() for type in func.types()]
        buffers = [Buffer._owning(aligned(shape, type, np.zeros).T) for type in types]
        pipeline.realize(buffers, tune)
        return buffers[0] if len(buffers) == 1 else tuple(buffers)

    def tune(self, seconds: float, sizes: Any = (), target: Target | None = None) -> str:
        """Realizes this over and over for at most so long, to find the fastest schedule.

        Later calls like these use it, in any process. It returns `automatic_schedule()`.
        """
        pipeline = self._compiled(target)
        self._realize(pipeline, sizes, seconds)
        return pipeline.automatic_schedule()

    def profile(self, sizes: Any = (), target: Target | None = None, runs: int = 3) -> Profile:
        """Realizes this with timers, and tells where the time of the quickest run went."""
        timed = self._compiled(target).profiled()
        return Profile(lambda: self._realize(timed, sizes), runs)

    def remarks(self, target: Target | None = None) -> list[str]:
        """A line for each definition that is scalar, which says why."""
        return self._compiled(target).remarks()

    def infer_arguments(self) -> list[Param | ImageParam]:
        """The images and then the parameters that it uses, each in order of name. Buffers that
        definitions read directly are left out."""
        used = sorted(_native.Pipeline.inputs_of(self._outputs()), key=lambda it: it.name())
        images = [it for it in used if isinstance(it, _native.ImageParam)]
        wrapped = [ImageParam._around(it) for it in images]
        given: list[Param | ImageParam] = [
            it for it in wrapped if it.get() is not None or not it._image.is_set()
        ]
        return given + [Param._around(it) for it in used if isinstance(it, _native.Param)]

    def infer_input_bounds(
        self, outputs: Sequence[int] | Buffer | Sequence[Buffer], target: Target | None = None
    ) -> None:
        """Gives each image that has not been set a buffer of zeros, with all that will be read.

        It takes the sizes or the buffers that `realize` will. A bounds query among them is given
        the shape that it needs too.
        """
        listed = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        buffers = [it for it in listed if isinstance(it, Buffer)]
        wanted = [(it._shape(), it.is_bounds_query()) for it in buffers]
        if not buffers:
            shape = [(0, size, 1) for size in cast("list[int]", listed)]
            wanted = [(shape, True) for func in self._outputs() for _ in func.types()]
        inputs, shapes = self._compiled(target).query(wanted)
        for image, needed in inputs:
            ImageParam._around(image).set(Buffer._shaped(Type(image.type()), needed))
        for buffer, needed in zip(buffers, shapes, strict=False):
            if buffer.is_bounds_query():
                buffer._become(Buffer._shaped(buffer.type(), needed))

    def compile_jit(self, target: Target | None = None) -> None:
        """Compiles now, for dense buffers of any size that is not tiny."""
        self._compiled(target).compile()

    def compile_to_callable(self, arguments: Arguments, target: Target | None = None) -> Callable:
        """Checks the schedule. The machine code is made at the first call, for its shapes."""
        inputs = [argument._source() for argument in arguments]
        return _native.Pipeline(
            self._outputs(), inputs, str(target or get_jit_target_from_environment())
        )

    def loop_nest(self, target: Target | None = None) -> str:
        return self._compiled(target).loop_nest()

    def print_loop_nest(self) -> None:
        sys.stdout.write(self.loop_nest())

    def gpu_source(self, target: Target | None = None) -> str:
        """The OpenCL C of the stages that run on the target's GPU."""
        return self._compiled(target).gpu_source()

    def automatic_schedule(self, target: Target | None = None) -> str:
        """The schedule that Manylane chooses, as code that expects `hl` and `pipeline`."""
        return self._compiled(target).automatic_schedule()

    def compile_to(
        self,
        outputs: Mapping[OutputFileType, FileName],
        arguments: Arguments,
        fn_name: str | Target = "",
        target: Target | None = None,
        *,
        tune: float = 0,
    ) -> None:
        """Writes each of these files, for a C function with this name.

        `tune` gives seconds in which to search for a schedule, at the sizes of `set_estimates`.
        """
        if isinstance(fn_name, Target):
            target = fn_name
            fn_name = ""
        name = fn_name or self._outputs()[0].name()
        target = target or get_target_from_environment()
        inputs = [argument._source() for argument in arguments]
        pipeline = _native.Pipeline(self._outputs(), inputs, str(target), ahead_of_time=True)
        pipeline = pipeline.tuned_ahead(tune, str(target)) if tune else pipeline
        for kind, path in outputs.items():
            if kind is OutputFileType.schedule:
                Path(path).write_text(pipeline.automatic_schedule(), "utf-8")
            elif kind is OutputFileType.stmt:
                Path(path).write_text(pipeline.lowered_text(), "utf-8")
            elif kind is OutputFileType.stmt_html:
                title, text = html.escape(name), html.escape(pipeline.lowered_text())
                page = (
                    f'<!DOCTYPE html><meta charset="utf-8"><title>{title}</title><pre>{text}</pre>'
                )
                Path(path).write_text(page, "utf-8")
            else:
                artifact = "header" if kind is OutputFileType.c_header else kind.name
                pipeline.compile_to(artifact, path, name, str(target))

    compile_to_assembly = _writer(OutputFileType.assembly)
    compile_to_bitcode = _writer(OutputFileType.bitcode)
    compile_to_c = _writer(OutputFileType.c_source)
    compile_to_header = _writer(OutputFileType.c_header)
    compile_to_llvm_assembly = _writer(OutputFileType.llvm_assembly)
    compile_to_object = _writer(OutputFileType.object)

    def compile_to_lowered_stmt(
        self,
        filename: FileName,
        arguments: Arguments,
        fmt: StmtOutputFormat = StmtOutputFormat.Text,
        target: Target | None = None,
    ) -> None:
        """Writes the loops that code is made from, with their bounds, checks and storage."""
        self.compile_to({fmt.value: filename}, arguments or self.infer_arguments(), "", target)

    def _write_with_header(
        self,
        kind: OutputFileType,
        prefix: FileName,
        arguments: Arguments,
        name: str,
        target: Target | None,
        tune: float,
    ) -> None:
        target = target or get_target_from_environment()
        kinds = kind, OutputFileType.c_header
        files = {it: os.fspath(prefix) + it.extension(target) for it in kinds}
        self.compile_to(files, arguments, name or Path(prefix).name, target, tune=tune)

    def compile_to_static_library(
        self,
        filename_prefix: FileName,
        arguments: Arguments,
        fn_name: str = "",
        target: Target | None = None,
        *,
        tune: float = 0,
    ) -> None:
        """Writes `PREFIX.a`, or `.lib` for Windows, and `PREFIX.h`."""
        kind = OutputFileType.static_library
        self._write_with_header(kind, filename_prefix, arguments, fn_name, target, tune)

    def compile_to_file(
        self,
        filename_prefix: FileName,
        arguments: Arguments,
        fn_name: str = "",
        target: Target | None = None,
        *,
        tune: float = 0,
    ) -> None:
        """Writes `PREFIX.o`, or `.obj` for Windows, and `PREFIX.h`."""
        self._write_with_header(
            OutputFileType.object, filename_prefix, arguments, fn_name, target, tune
        )


class Pipeline(Compilable):
    """One output function, or several that are computed together."""

    def __init__(self, outputs: Func | Sequence[Func]) -> None:
        self._funcs = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        self._all: _native.Pipeline | None = None

    def _outputs(self) -> list[_native.Func]:
        return [func._func for func in self._funcs]

    def outputs(self) -> list[Func]:
        return list(self._funcs)

    def defined(self) -> bool:
        return True

    def add_requirement(self, condition: Value, *message: Value | str) -> None:
        """Has each call fail unless the condition holds. It stays with the first output."""
        self._outputs()[0].add_requirement(literal(condition), words(message))

    def apply_autoscheduler(
        self, target: Target, autoscheduler_params: AutoschedulerParams
    ) -> AutoSchedulerResults:
        """Changes nothing: a pipeline with no directive is scheduled when it is compiled."""
        source = _native.Pipeline(self._outputs(), None, str(target)).automatic_schedule()
        return AutoSchedulerResults(target, autoscheduler_params, source)

    def invalidate_cache(self) -> None:
        self._realized = self._all = None

    def get_func(self, index: int) -> Func:
        """A function by the number that `automatic_schedule` gives it."""
        from ._func import Func

        return Func(self._numbered().funcs()[index])

    def get_image(self, index: int) -> ImageParam:
        """An image by the number that `automatic_schedule` gives it."""
        return ImageParam._around(self._numbered().images()[index])

    def _numbered(self) -> _native.Pipeline:
        # Kept, so that the numbers hold while a schedule is being applied.
        self._all = self._all or self._compiled(None)
        return self._all
