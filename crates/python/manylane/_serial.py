"""Pipelines as bytes, with Halide's names, and pickling."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from ._buffer import Buffer
from ._expr import Type
from ._func import Func
from ._inputs import LIVE_INPUTS, ImageParam, Param
from ._pipeline import FileName, Pipeline
from ._target import Target, TargetFeature, get_host_target

Parameter: TypeAlias = Param | ImageParam
"""An input of a pipeline."""


def _serialize(outputs: Sequence[Func]) -> tuple[bytes, list[Parameter | None]]:
    """With the bytes comes the object for each input. A Buffer has none, and is among the bytes."""
    # Another thread may be making inputs meanwhile.
    known = [it for reference in LIVE_INPUTS.valuerefs() if (it := reference()) is not None]
    data, positions = _native.serialize(
        [it._func for it in outputs], [it._source() for it in known]
    )
    return data, [None if at is None else known[at] for at in positions]


def _deserialize(data: bytes, inputs: Sequence[Parameter | None]) -> list[Func]:
    sources = [None if it is None else it._source() for it in inputs]
    return [Func(it) for it in _native.deserialize(data, sources)]


def _bytes_of(source: bytes | FileName) -> bytes:
    return Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)


def serialize_pipeline(
    pipeline: Pipeline, filename: FileName | None = None, get_params: bool = False
) -> Any:
    """Returns the bytes of a pipeline, or writes them to a file.

    They hold its algorithm, its schedule, the Buffers that it reads and the values of its Params.
    With `get_params`, its inputs are returned too, by name.
    """
    data, inputs = _serialize(pipeline.outputs())
    params = {it.name(): it for it in inputs if it is not None}
    if filename is None:
        return (data, params) if get_params else data
    Path(filename).write_bytes(data)
    return params if get_params else None


def deserialize_pipeline(
    source: bytes | FileName, user_params: Mapping[str, Parameter] | None = None
) -> Pipeline:
    """Each of `user_params` takes the place of the input with its name."""
    data = _bytes_of(source)
    inputs = [(user_params or {}).get(name) for name, *_ in _native.serialized_inputs(data)]
    return Pipeline(_deserialize(data, inputs))


def deserialize_parameters(source: bytes | FileName) -> dict[str, Parameter]:
    """New inputs like those of a serialized pipeline, to be given to `deserialize_pipeline`."""
    return {
        name: _param(type, name, bits) if rank is None else _image(type, rank, name, None)
        for name, type, rank, bits, has_elements in _native.serialized_inputs(_bytes_of(source))
        if not has_elements
    }


def _param(type: str, name: str, bits: int | None) -> Param:
    param = Param(Type(type), name)
    if bits is not None:
        _native.set_param_bits(param._source(), bits)
    return param


def _image(type: str, dimensions: int, name: str, buffer: Buffer | None) -> ImageParam:
    image = ImageParam(Type(type), dimensions, name)
    if buffer is not None:
        image.set(buffer)
    return image


def _func(data: bytes, inputs: Sequence[Parameter | None]) -> Func:
    return _deserialize(data, inputs)[0]


def _pipeline(data: bytes, inputs: Sequence[Parameter | None]) -> Pipeline:
    return Pipeline(_deserialize(data, inputs))


def _callable(data: bytes, target: str | list[TargetFeature]) -> _native.Pipeline:
    """A list of features stands for this machine with them."""
    if isinstance(target, list):
        host = get_host_target()
        host.set_features(target)
        target = str(host)
    return _native.deserialize_callable(data, target)


def _reduce_callable(pipeline: _native.Pipeline) -> tuple[Any, ...]:
    """One that was for the host stays so, since the next host may be another processor."""
    target, host = Target(_native.describe(pipeline)[1]), get_host_target()
    devices = (TargetFeature.CUDA, TargetFeature.OpenCL, TargetFeature.HVX)
    features = [it for it in devices if target.has_feature(it)]
    host.set_features(features)
    return _callable, (
        _native.serialize_callable(pipeline),
        features if host == target else str(target),
    )


# The inputs are pickled as objects of their own, so that one which is pickled beside a function is
# still that function's input afterwards.
copyreg.pickle(Func, lambda it: (_func, _serialize([it])))
copyreg.pickle(Pipeline, lambda it: (_pipeline, _serialize(it.outputs())))
copyreg.pickle(
    Param, lambda it: (_param, (str(it.type()), it.name(), _native.param_bits(it._source())))
)
copyreg.pickle(
    ImageParam, lambda it: (_image, (str(it.type()), it.dimensions(), it.name(), it.get()))
)
copyreg.pickle(_native.Pipeline, _reduce_callable)
