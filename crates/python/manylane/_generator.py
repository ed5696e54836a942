"""Generators: classes that describe a pipeline's arguments and settings, and build it."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

from . import _pipeline
from ._expr import Bool, Expr, Float, Int, Operand, Type, Value
from ._func import Func
from ._inputs import ImageParam, OutputImageParam, Param
from ._math import cast
from ._native import HalideError
from ._pipeline import AutoschedulerParams, OutputFileType, Pipeline
from ._target import Target, get_jit_target_from_environment

Setting: TypeAlias = bool | int | float | str | Type
_Types: TypeAlias = Type | type | Sequence[Type | type] | None
_PYTHON_TYPES = {bool: Bool(), int: Int(32), float: Float(32)}

_contexts: ContextVar[GeneratorContext | None] = ContextVar("context", default=None)
# Each name, with its class and the settings that an alias gives.
_registered: dict[str, tuple[type[Generator], Mapping[str, Setting]]] = {}


@dataclass
class GeneratorContext:
    """Within `with`, the target of the generators that are made."""

    _target: Target
    _scheduler: AutoschedulerParams = field(default_factory=AutoschedulerParams)
    _tokens: list[Token[GeneratorContext | None]] = field(default_factory=list, init=False)

    def target(self) -> Target:
        return self._target

    def autoscheduler_params(self) -> AutoschedulerParams:
        return self._scheduler

    def __enter__(self) -> Self:
        self._tokens.append(_contexts.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        _contexts.reset(self._tokens.pop())


def active_generator_context() -> GeneratorContext:
    return _contexts.get() or GeneratorContext(get_jit_target_from_environment())


@dataclass(frozen=True)
class GeneratorParam:
    """A setting and its default, whose type any other value must have."""

    value: Setting

    def _given(self, name: str, value: Setting) -> Setting:
        kind = type(self.value)
        if type(value) is kind or (kind is float and type(value) is int):
            return float(value) if kind is float and isinstance(value, int) else value
        try:
            if isinstance(value, str):
                return (
                    {"true": True, "false": False}[value.lower()] if kind is bool else kind(value)
                )
        except (KeyError, ValueError, HalideError):
            pass
        raise HalideError(f"{name} is of type {kind.__name__}, not {value!r}")


@dataclass(frozen=True)
class _Port:
    """What is `None` comes from the setting `NAME.type` or `NAME.dim`, or from use."""

    types: _Types
    dimensions: int | None

    def _shape(self, name: str, settings: dict[str, Setting]) -> tuple[list[Type], int | None]:
        declared = [] if self.types is None else self.types
        listed = declared if isinstance(declared, Sequence) else [declared]
        types = [it if isinstance(it, Type) else _PYTHON_TYPES[it] for it in listed]
        if not types and f"{name}.type" in settings:
            types = [Type(it) for it in str(settings.pop(f"{name}.type")).split(",")]
        if self.dimensions is None and f"{name}.dim" in settings:
            return types, int(str(settings.pop(f"{name}.dim")))
        return types, self.dimensions


class InputBuffer(_Port):
    """Becomes an `ImageParam`."""


class InputScalar(_Port):
    """Becomes a `Param`."""

    def __init__(self, type: _Types) -> None:
        super().__init__(type, 0)


class OutputBuffer(_Port):
    """Becomes a `Func` that is yet to be defined."""


class OutputScalar(OutputBuffer):
    def __init__(self, types: _Types) -> None:
        super().__init__(types, 0)


class _Scalar(Expr):
    """A value that stands where a generator expects a `Param`."""

    def set_estimate(self, value: float) -> None:
        """The value itself is known, so it needs none."""


class Generator:
    """The base that `@generator` gives a class."""

    _declared: ClassVar[dict[str, GeneratorParam | _Port]]

    def __init__(self, generator_params: Mapping[str, Setting] | None = None) -> None:
        self._context, self._settings = active_generator_context(), dict(generator_params or {})
        self._ports = {name: it for name, it in self._declared.items() if isinstance(it, _Port)}
        self._requirements: list[tuple[Value, Sequence[Value | str]]] = []
        self._built: tuple[Pipeline, list[Any]] | None = None
        for name, it in self._declared.items():
            if isinstance(it, GeneratorParam):
                vars(self)[name] = it._given(name, self._settings.pop(name, it.value))
        self.configure()

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._declared or name in vars(self).get("_ports", ()):
            raise HalideError(f"{name} is declared by the generator, and cannot be assigned")
        super().__setattr__(name, value)

    def configure(self) -> None:
        """May add inputs and outputs. The settings have their values by then."""

    def generate(self) -> None:
        raise HalideError(f"{type(self).__name__} has no generate method")

    def add_input(self, name: str, port: _Port) -> None:
        if hasattr(self, name) or name in self._ports:
            raise HalideError(f"{type(self).__name__} already has something named {name}")
        self._ports[name] = port

    add_output = add_input

    def add_requirement(self, condition: Value, *message: Value | str) -> None:
        self._requirements.append((condition, message))

    def context(self) -> GeneratorContext:
        return self._context

    def target(self) -> Target:
        return self._context.target()

    def autoscheduler(self) -> AutoschedulerParams:
        return self._context.autoscheduler_params()

    def using_autoscheduler(self) -> bool:
        return bool(self.autoscheduler().name)

    def natural_vector_size(self, type: Type) -> int:
        return self.target().natural_vector_size(type)

    def _input_names(self) -> list[str]:
        return [name for name, port in self._ports.items() if not isinstance(port, OutputBuffer)]

    def _make(self, name: str, port: _Port, given: Any) -> Any:
        """What `generate` finds under this name. `given` is an argument of `call`, if any."""
        types, dimensions = port._shape(name, self._settings)
        if isinstance(port, OutputBuffer):
            return Func(types, dimensions, name)
        if given is None:
            if len(types) != 1 or dimensions is None:
                raise HalideError(f"{name} needs the settings {name}.type and {name}.dim")
            is_scalar = isinstance(port, InputScalar)
            return Param(types[0], name) if is_scalar else ImageParam(types[0], dimensions, name)
        if isinstance(port, InputScalar):
            is_number = types and not isinstance(given, Operand)
            given = (
                given
                if isinstance(given, Param)
                else _Scalar(cast(types[0], given) if is_number else given)
            )
        elif not isinstance(given, Func | OutputImageParam):
            given = ImageParam._holding(given, name)
        found = [given.type()], 0 if isinstance(port, InputScalar) else given.dimensions()
        if types not in ([], found[0]) or dimensions not in (None, found[1]):
            raise HalideError(f"{name} cannot be {found[0][0]} in {found[1]} dimensions")
        return given

    def _build(self, given: Mapping[str, Any]) -> tuple[Pipeline, list[Any]]:
        """The pipeline and its inputs."""
        if self._built is None:
            made = {name: self._make(name, it, given.get(name)) for name, it in self._ports.items()}
            for name in self._settings:
                raise HalideError(f"{type(self).__name__} has no setting {name}")
            vars(self).update(made)
            with self._context:
                self.generate()
            inputs = [made.pop(name) for name in self._input_names()]
            if not made or not all(output.defined() for output in made.values()):
                raise HalideError(f"{type(self).__name__} must define an output, and all it has")
            pipeline = Pipeline(list(made.values()))
            for condition, message in self._requirements:
                pipeline.add_requirement(condition, *message)
            self._built = pipeline, inputs
        return self._built

    def compile_to_callable(self) -> _pipeline.Callable:
        pipeline, inputs = self._build({})
        return pipeline.compile_to_callable(inputs, self.target())

    @classmethod
    def call(
        cls, *inputs: Any, generator_params: Mapping[str, Setting] | None = None, **named: Any
    ) -> Func | tuple[Func, ...]:
        """The outputs as functions of these inputs, for use within another pipeline."""
        self = cls(generator_params)
        names = self._input_names()
        if len(inputs) > len(names) or sorted(named) != sorted(names[len(inputs) :]):
            raise HalideError(f"{cls.__name__} takes ({', '.join(names)})")
        first, *rest = self._build(dict(zip(names, inputs, strict=False)) | named)[0].outputs()
        return (first, *rest) if rest else first


def _register(name: str, cls: type[Generator], settings: Mapping[str, Setting]) -> None:
    """Running a definition again, as a notebook does, replaces it."""
    old = _registered.get(name, (cls,))[0]
    if (old.__module__, old.__qualname__) != (cls.__module__, cls.__qualname__):
        raise HalideError(f"two generators are named {name}")
    _registered[name] = cls, settings


def generator(name: str = "") -> Callable[[type], type[Generator]]:
    """Makes a class a `Generator`, and registers it for `main`."""

    def make(cls: type) -> type[Generator]:
        members = {key: it for base in cls.__mro__[::-1] for key, it in vars(base).items()}
        declared = {
            key: it for key, it in members.items() if isinstance(it, GeneratorParam | _Port)
        }
        names = {key: getattr(cls, key) for key in ("__module__", "__qualname__", "__doc__")}
        bases = (cls,) if issubclass(cls, Generator) else (cls, Generator)
        made = type(cls.__name__, bases, {"_declared": declared, **names})
        _register(name or f"{cls.__module__}.{cls.__name__}".removeprefix("__main__."), made, {})
        return made

    return make


def alias(**aliases: Mapping[str, Setting]) -> Callable[[type[Generator]], type[Generator]]:
    """Registers further names for a generator, each with settings of its own."""

    def register(cls: type[Generator]) -> type[Generator]:
        for name, settings in aliases.items():
            _register(name, cls, settings)
        return cls

    return register


def main(argv: Sequence[str] | None = None) -> None:
    """Compiles a registered generator ahead of time, as the command line says."""
    kinds = OutputFileType.__members__
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("-g", required=True, choices=_registered, help="the generator")
    parser.add_argument("-o", required=True, type=Path, help="the folder to write to")
    parser.add_argument("-f", help="the C function (default: the generator's name)")
    parser.add_argument("-n", help="the files' stem (default: the function's name)")
    parser.add_argument("-e", default="static_library,c_header", help=f"of {','.join(kinds)}")
    parser.add_argument("-p", help="Halide's scheduler plugins, which are not needed")
    parser.add_argument("--tune", type=float, default=0, help="seconds to search for a schedule")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="target=… among them")
    options = parser.parse_intermixed_args(argv)
    cls, defaults = _registered[options.g]
    settings = {**defaults, **dict(it.partition("=")[::2] for it in options.settings)}
    if "target" not in settings or not set(options.e.split(",")) <= set(kinds):
        parser.error(f"give target=…, and to -e only {','.join(kinds)}")
    scheduler = AutoschedulerParams(str(settings.pop("autoscheduler", "")))
    settings = {key: it for key, it in settings.items() if not key.startswith("autoscheduler.")}
    function = options.f or re.sub(r".*\.", "", options.g)
    stem = options.n or function
    try:
        with GeneratorContext(Target(str(settings.pop("target"))), scheduler) as context:
            pipeline, inputs = cls(settings)._build({})
        target = context.target()
        wanted = [kinds[name] for name in options.e.split(",")]
        files = {kind: options.o / (stem + kind.extension(target)) for kind in wanted}
        pipeline.compile_to(files, inputs, function, target, tune=options.tune)
    except HalideError as error:
        sys.exit(f"error: {error}")
