"""`@hl.function`: a pipeline as a function of arrays."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays import Results, dtype_of, is_on_gpu, library_of, shape_of
from ._buffer import Buffer
from ._expr import Type, Value
from ._func import Func
from ._inputs import ImageParam, Param
from ._native import HalideError
from ._pipeline import Pipeline
from ._target import Target, TargetFeature, get_jit_target_from_environment

_Kind = tuple[str, int | None]
"""An argument's type, and its dimensions unless it is a number."""

_NUMBERS = (bool, int, float, np.generic)


class Trace:
    """A pipeline whose outputs have set sizes, with its gradients as they are needed."""

    def __init__(self, pipeline: _native.Pipeline) -> None:
        self.pipeline = pipeline
        parameters, self._target = _native.describe(pipeline)
        self.types = [type for _, type, _, is_output in parameters if is_output]
        self._gradients: dict[tuple[int, ...], Trace] = {}
        self._on_gpu: _native.Pipeline | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Trace, (self.pipeline,)

    def gradient(self, wanted: tuple[int, ...]) -> Trace:
        """It takes the inputs, and then the adjoint of each output of a float type."""
        if wanted not in self._gradients:
            self._gradients[wanted] = Trace(_native.gradient(self.pipeline, wanted))
        return self._gradients[wanted]

    def _for_gpu(self) -> _native.Pipeline:
        if self._on_gpu is None:
            target = Target(self._target)
            self._on_gpu = self.pipeline
            if not target.has_feature(TargetFeature.CUDA):
                data = _native.serialize_callable(self.pipeline)
                self._on_gpu = _native.deserialize_callable(data, str(_with_cuda(target)))
        return self._on_gpu

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Allocates the results, like the first array that is on a GPU or else the first of all."""
        arrays = [it for it in arguments if not isinstance(it, _NUMBERS)]
        on_gpu = [it for it in arrays if is_on_gpu(it)]
        results = Results((on_gpu or arrays or [np.empty(0)])[0])
        outlines = [it if isinstance(it, _NUMBERS) else shape_of(it) for it in arguments]
        shapes = _native.output_shapes(self.pipeline, outlines)
        outputs = [results.allocate(*it) for it in zip(shapes, self.types, strict=True)]
        (self._for_gpu() if on_gpu else self.pipeline)(*arguments, *outputs)
        return [results.finish(it) for it in outputs]

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Any]:
        libraries = {library_of(it) for it in arguments if not isinstance(it, _NUMBERS)}
        if "dask" in libraries:
            from ._dask import chunked

            return chunked(self.pipeline, arguments)
        if "torch" in libraries:
            from ._torch import apply

            return apply(self, arguments)
        return self.run(arguments)


def _with_cuda(target: Target) -> Target:
    return target.without_feature(TargetFeature.OpenCL).with_feature(TargetFeature.CUDA)


def _kinds(names: Sequence[str], arguments: Sequence[Any]) -> tuple[_Kind, ...]:
    kinds: list[_Kind] = []
    for name, it in zip(names, arguments, strict=True):
        if isinstance(it, np.generic):
            kinds.append((it.dtype.name, None))
        elif isinstance(it, _NUMBERS):
            kinds.append(
                ("bool" if isinstance(it, bool) else "int32" if isinstance(it, int) else "", None)
            )
        elif isinstance(it, Buffer) or hasattr(it, "shape"):
            kinds.append((dtype_of(it), len(shape_of(it))))
        else:
            raise TypeError(
                f"{name} is a {type(it).__name__}, and not an array or a number: "
                "a setting goes after `*` among the parameters"
            )
    real = (
        "float64"
        if any(type == "float64" and rank is not None for type, rank in kinds)
        else "float32"
    )
    return tuple((type or real, rank) for type, rank in kinds)


def _sized_outputs(returned: Any, images: Sequence[ImageParam]) -> list[Func]:
    """Sets the size of each Func that a definition has returned."""

    def has_sizes(it: Any) -> bool:
        return isinstance(it, tuple) and len(it) == 2 and isinstance(it[1], list)

    is_several = isinstance(returned, Sequence) and not has_sizes(returned)
    outputs = []
    for item in returned if is_several else [returned]:
        func, given = item if has_sizes(item) else (item, None)
        if not isinstance(func, Func):
            raise TypeError("a function returns a Func, a Func and a list of its sizes, or several")
        count = func.dimensions()
        alike = [it for it in images if it.dimensions() == count]
        if given is None and count > 0 and not alike:
            raise HalideError(
                f"no array has the {count} dimensions of {func.name()}: return its sizes"
            )
        sizes: list[Value] = (
            [alike[0].dim(at).extent() for at in range(count)] if given is None else given
        )
        if len(sizes) != count:
            raise HalideError(f"{func.name()} has {count} dimensions, but {len(sizes)} sizes")
        for at, size in enumerate(sizes):
            func.output_buffer().dim(at).set_bounds(0, size)
        outputs.append(func)
    return outputs


class Function:
    """What `function` makes."""

    __qualname__: str

    def __init__(self, define: Callable[..., Any]) -> None:
        functools.update_wrapper(self, define)
        self._define: Callable[..., Any] | None = define
        parameters = inspect.signature(define).parameters.values()
        if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
            raise TypeError(f"{self.__qualname__} must name each of its parameters")
        # Annotations may not pickle.
        self._signature = inspect.Signature([it.replace(annotation=it.empty) for it in parameters])
        self._names = [it.name for it in parameters if it.kind != it.KEYWORD_ONLY]
        self._traces: dict[tuple[Any, ...], Trace] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The pipelines so far travel as bytes, and the Python code by its name."""
        kept = ("__module__", "__name__", "__qualname__", "_signature", "_names", "_traces")
        return {name: getattr(self, name) for name in kept} | {"_define": None}

    def _definition(self) -> Callable[..., Any]:
        if self._define is not None:
            return self._define
        name = f"{self.__module__}:{self.__qualname__}"
        try:
            found = pkgutil.resolve_name(name)
        except (AttributeError, ImportError, ValueError):
            raise HalideError(
                f"{name} cannot be imported here, so it takes only the kinds of arguments that it "
                "was called with before it was pickled"
            ) from None
        return found._definition() if isinstance(found, Function) else found

    def _trace(self, kinds: Sequence[_Kind], settings: dict[str, Any], on_gpu: bool) -> Trace:
        inputs = [
            Param(Type(type), name) if rank is None else ImageParam(Type(type), rank, name)
            for name, (type, rank) in zip(self._names, kinds, strict=True)
        ]
        images = [it for it in inputs if isinstance(it, ImageParam)]
        for image in images:
            for at in range(image.dimensions()):
                image.dim(at).set_min(0)
        outputs = _sized_outputs(self._definition()(*inputs, **settings), images)
        target = get_jit_target_from_environment()
        target = _with_cuda(target) if on_gpu else target
        return Trace(Pipeline(outputs).compile_to_callable(inputs, target))

    def __call__(self, *positional: Any, **named: Any) -> Any:
        bound = self._signature.bind(*positional, **named)
        bound.apply_defaults()
        arguments, settings = bound.args, bound.kwargs
        kinds = _kinds(self._names, arguments)
        # 1 and 1.0 are equal, but make different pipelines.
        key = kinds, tuple((type(it), it) for it in settings.values())
        if key not in self._traces:
            self._traces[key] = self._trace(kinds, settings, any(map(is_on_gpu, arguments)))
        results = self._traces[key](arguments)
        return results[0] if len(results) == 1 else tuple(results)


def function(define: Callable[..., Any]) -> Function:
    """Turns a function that defines a pipeline into one that runs it on arrays.

    `define` gets an ImageParam for each array and a Param for each number, and its keyword-only
    arguments as they are. It runs once for each combination of those, of types and of dimensions.
    It returns a Func, a Func and a list of its sizes, or several of these. A Func without sizes has
    those of the first array with as many dimensions.

    The results are arrays of the same library, on the same device. PyTorch can differentiate them.
    """
    return Function(define)


def map_chunks(
    pipeline: _native.Pipeline,
    *inputs: Any,
    shape: Sequence[int] | None = None,
    chunks: Any = None,
) -> Any:
    """Applies a callable to Dask arrays. Returns one for each output, with the bits of one call.

    The outputs have this shape, or else that of the first array. Their chunks are like that
    array's, unless they are given.
    """
    from ._dask import chunked

    arrays = [it for it in inputs if not isinstance(it, _NUMBERS)]
    shape = shape_of(arrays[0]) if shape is None and arrays else shape
    results = chunked(pipeline, inputs, shape, chunks)
    return results[0] if len(results) == 1 else tuple(results)
