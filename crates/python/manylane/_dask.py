"""Pipelines and operators on Dask arrays. Only a call with one imports this.

Each chunk of a result is one task. Bounds inference says which window of each input it reads, and
other tasks cut the parts of that window from the input's chunks, where those are.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from . import _native
from ._buffer import Buffer, aligned
from ._native import HalideError

_Window = Sequence[tuple[int, int]]
"""The start and the end of each axis."""

# Dask's own annotations leave out most of its arrays' functions.
_da: Any = da


def _shape(window: _Window) -> list[int]:
    return [end - start for start, end in window]


def _within(part: _Window, whole: _Window) -> tuple[slice, ...]:
    pairs = zip(part, whole, strict=True)
    return tuple(slice(start - origin, end - origin) for (start, end), (origin, _) in pairs)


def _edges(chunks: Sequence[Sequence[int]]) -> list[list[int]]:
    return [list(itertools.accumulate(sizes, initial=0)) for sizes in chunks]


def _block(edges: Sequence[Sequence[int]], index: Sequence[int]) -> _Window:
    return [(axis[at], axis[at + 1]) for axis, at in zip(edges, index, strict=True)]


def _placed(array: NDArray[Any], window: _Window) -> Buffer:
    buffer = Buffer(array)
    buffer.set_min([start for start, _ in reversed(window)])
    return buffer


def _cut(slices: tuple[slice, ...], block: Any) -> NDArray[Any]:
    """A copy, so that a halo does not keep its whole chunk in memory."""
    return np.array(block[slices])


@functools.lru_cache(maxsize=16)
def _loaded(pickled: bytes) -> _native.Pipeline:
    """The tasks of one worker share compiled code."""
    return pickle.loads(pickled)


@dataclass(frozen=True)
class _Gathered:
    """A window of an input, and the parts that it comes in."""

    window: _Window
    dtype: np.dtype[Any]
    parts: Sequence[_Window]


@dataclass(frozen=True)
class _Chunk:
    """The task for one chunk of the results."""

    window: _Window
    inputs: list[Any]
    outputs: list[tuple[_Window, str]]

    def __call__(self, pickled: bytes, *parts: Any) -> list[NDArray[Any]]:
        remaining = iter(parts)
        arguments = []
        for it in self.inputs:
            if not isinstance(it, _Gathered):
                arguments.append(it)
            elif len(it.parts) == 1:
                arguments.append(_placed(np.asarray(next(remaining)), it.window))
            else:
                whole = aligned(_shape(it.window), it.dtype.name)
                for part in it.parts:
                    whole[_within(part, it.window)] = next(remaining)
                arguments.append(_placed(whole, it.window))
        results = [(aligned(_shape(window), type), window) for window, type in self.outputs]
        if math.prod(_shape(self.window)) > 0:
            _loaded(pickled)(*arguments, *(_placed(*it) for it in results))
        return [
            it if own == self.window else _cut(_within(self.window, own), it) for it, own in results
        ]


def _gather(
    graph: dict[Any, Any], name: str, array: Any, window: _Window
) -> tuple[_Gathered, list[Any]]:
    """Adds the tasks that cut a window from an array. Returns their keys too."""
    edges = _edges(array.chunks)
    overlapped = [
        range(bisect_right(axis, start) - 1, bisect_left(axis, end))
        for axis, (start, end) in zip(edges, window, strict=True)
    ]
    parts, keys = [], []
    for index in itertools.product(*overlapped):
        block = _block(edges, index)
        part = [(max(a, c), min(b, d)) for (a, b), (c, d) in zip(block, window, strict=True)]
        key = (array.name, *index)
        if part != block:
            whole, key = key, (f"halo-{name}", array.name, *itertools.chain(index, *part))
            graph[key] = (functools.partial(_cut, _within(part, block)), whole)
        parts.append(part)
        keys.append(key)
    return _Gathered(window, array.dtype, parts), keys


def _chunks_like(arrays: Sequence[Any], shape: Sequence[int]) -> Any:
    """About as many chunks along each axis as the first array of that many axes has."""
    for array in arrays:
        if array.ndim == len(shape):
            return tuple(
                own if old == new else max(1, -(-new // len(own)))
                for own, old, new in zip(array.chunks, array.shape, shape, strict=True)
            )
    return "auto"


def chunked(
    pipeline: _native.Pipeline,
    arguments: Sequence[Any],
    shape: Sequence[int] | None = None,
    chunks: Any = None,
) -> list[Any]:
    """A Dask array for each output. Without a shape, the outputs have the sizes set for them."""
    parameters, _ = _native.describe(pipeline)
    types = [type for _, type, _, is_output in parameters if is_output]
    inputs = [it for it in parameters if not it[3]]
    if len(arguments) != len(inputs):
        names = ", ".join(it[0] for it in inputs)
        raise HalideError(f"the pipeline takes ({names}), but is given {len(arguments)} inputs")
    lazy = [it for it in arguments if isinstance(it, _da.Array)]
    arguments = [
        it if rank is None else _as_dask(it, name, type)
        for it, (name, type, rank, _) in zip(arguments, inputs, strict=True)
    ]
    outlines = [it.shape if isinstance(it, _da.Array) else it for it in arguments]
    shapes = (
        _native.output_shapes(pipeline, outlines) if shape is None else [list(shape)] * len(types)
    )
    if any(it != shapes[0] for it in shapes):
        raise HalideError(f"outputs that are computed in chunks have one shape, not {shapes}")
    shape = tuple(shapes[0])
    chunks = _chunks_like(lazy, shape) if chunks is None else chunks
    chunks = _da.core.normalize_chunks(chunks, shape, dtype=types[0])
    if math.prod(shape) == 0:
        return [_da.zeros(shape, dtype=type, chunks=chunks) for type in types]

    edges = _edges(chunks)
    indices = list(np.ndindex(*map(len, chunks)))
    boxes = [_block(edges, index) for index in indices]
    windowed, needs = _native.in_chunks(pipeline, [*outlines, *shapes], boxes)
    pickled = pickle.dumps(windowed)
    name = f"manylane-{tokenize(pickled, arguments, chunks)}"
    graph: dict[Any, Any] = {f"pipeline-{name}": pickled}
    for index, box, windows in zip(indices, boxes, needs, strict=True):
        given, keys = [], []
        for argument, window in zip(arguments, windows, strict=False):
            if isinstance(argument, _da.Array):
                argument, more = _gather(graph, name, argument, window)
                keys += more
            given.append(argument)
        task = _Chunk(box, given, list(zip(windows[len(arguments) :], types, strict=True)))
        graph[(name, *index)] = (task, f"pipeline-{name}", *keys)
    arrays = [it for it in arguments if isinstance(it, _da.Array)]
    shared = HighLevelGraph.from_collections(name, graph, dependencies=arrays)
    results = []
    for at, type in enumerate(types):
        own = f"output{at}-{name}"
        picks: Any = {(own, *it): (operator.itemgetter(at), (name, *it)) for it in indices}
        whole = HighLevelGraph({**shared.layers, own: picks}, {**shared.dependencies, own: {name}})
        results.append(_da.Array(whole, own, chunks, meta=np.empty((0,) * len(shape), type)))
    return results


def _as_dask(array: Any, name: str, type: str) -> Any:
    if not isinstance(array, _da.Array):
        array = _da.from_array(np.asarray(array))
    if array.dtype.name != type:
        raise HalideError(f"{name} is {type}, but is given {array.dtype.name}")
    if any(math.isnan(size) for size in array.shape):
        raise HalideError(f"the size of {name} is unknown: call compute_chunk_sizes first")
    return array


def _count(pickled: bytes, shape: Sequence[int], block: NDArray[Any]) -> NDArray[Any]:
    counts = np.zeros(shape, "uint32")
    _loaded(pickled)(block, counts)
    return counts[None, None]


def _as_samples(block: NDArray[Any]) -> NDArray[Any]:
    return block.reshape(len(block), block.shape[1] * block.shape[2])


def _as_pixels(channels: int, block: NDArray[Any]) -> NDArray[Any]:
    return block.reshape(len(block), block.shape[1] // channels, channels)


def apply_operator(name: str, operation: _native.Operator, image: Any) -> Any:
    """`image` is `(height, width)` or `(height, width, channels)`."""
    image = _as_dask(image, "the image", image.dtype.name)
    outline = np.broadcast_to(np.zeros((), image.dtype), image.shape)
    shape, type = operation.result(outline)
    pipeline, scalars, is_flat = operation.callable(outline)
    pixels = image[..., None] if image.ndim == 2 else image.rechunk({2: -1})
    rows, columns, (channels,) = pixels.chunks
    if name == "histogram":
        # Its one chunk would read the whole image, but counts can be added up.
        table = (channels, shape[-1])
        count = functools.partial(_count, pickle.dumps(pipeline), table)
        meta = np.empty((0,) * 4, type)
        tables = pixels.map_blocks(count, chunks=(1, 1, *table), new_axis=3, meta=meta)
        return tables.sum(axis=(0, 1), dtype=type).reshape(shape)
    if is_flat:
        flat = (rows, tuple(it * channels for it in columns))
        meta = np.empty((0, 0), type)
        samples = pixels.map_blocks(_as_samples, chunks=flat, drop_axis=2, meta=meta)
        (result,) = chunked(pipeline, [samples], samples.shape)
        restore = functools.partial(_as_pixels, channels)
        result = result.map_blocks(restore, chunks=pixels.chunks, new_axis=2, meta=meta[..., None])
    else:
        turned = (columns, rows, -1) if name == "transpose" else None
        (result,) = chunked(pipeline, [pixels, *scalars], [*shape, 1][:3], turned)
    return result if len(shape) == 3 else result[..., 0]
