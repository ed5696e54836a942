"""Targets, with Halide's strings and feature names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import Enum

from . import _native
from ._expr import Type


class TargetArch(Enum):
    X86 = "x86"
    ARM = "arm"
    Hexagon = "hexagon"


class TargetOS(Enum):
    Linux = "linux"
    Android = "android"
    OSX = "osx"
    Windows = "windows"
    QuRT = "qurt"
    NoOS = "noos"


class TargetFeature(Enum):
    SSE41 = "sse41"
    AVX = "avx"
    AVX2 = "avx2"
    FMA = "fma"
    F16C = "f16c"
    AVX512 = "avx512"
    AVX512_Skylake = "avx512_skylake"
    ARMDotProd = "arm_dot_prod"
    ARMFp16 = "arm_fp16"
    HVX = "hvx"
    HVX_v65 = "hvx_v65"
    HVX_v66 = "hvx_v66"
    CUDA = "cuda"
    OpenCL = "opencl"
    JIT = "jit"
    NoAsserts = "no_asserts"
    NoBoundsQuery = "no_bounds_query"
    NoRuntime = "no_runtime"


# These turn off what costs nothing here, or what does not exist.
_WITHOUT_EFFECT = {"jit", "no_asserts", "no_bounds_query", "no_runtime"}


class Target:
    """`Target("x86-64-linux-avx2")`, or `Target(os, arch, bits, features)`."""

    def __init__(
        self,
        name: str | TargetOS = "host",
        arch: TargetArch = TargetArch.X86,
        bits: int = 64,
        features: Iterable[TargetFeature] = (),
    ) -> None:
        if isinstance(name, TargetOS):
            name = "-".join([arch.value, str(bits), name.value, *(it.value for it in features)])
        self._parse(name.split("-"))

    def _parse(self, words: list[str]) -> None:
        name = "-".join(word for word in words if word not in _WITHOUT_EFFECT)
        self._name, self._features, self._vector_bytes = _native.describe_target(name)

    def _replace_word(self, position: int, word: str) -> None:
        # Features belong to an architecture, so they go when it changes.
        words = self._name.split("-")
        if position == 0 and word != words[0]:
            words = [word] if "hexagon" in (word, words[0]) else [word, *words[1:3]]
        words[position] = word
        self._parse(words)

    @property
    def arch(self) -> TargetArch:
        return TargetArch(self._name.split("-")[0])

    @arch.setter
    def arch(self, arch: TargetArch) -> None:
        self._replace_word(0, arch.value)

    @property
    def bits(self) -> int:
        return int(self._name.split("-")[1])

    @bits.setter
    def bits(self, bits: int) -> None:
        self._replace_word(1, str(bits))

    @property
    def os(self) -> TargetOS:
        return TargetOS(self._name.split("-")[2])

    @os.setter
    def os(self, system: TargetOS) -> None:
        self._replace_word(2, system.value)

    def to_string(self) -> str:
        return self._name

    __str__ = to_string

    def __repr__(self) -> str:
        return f"<manylane.Target {self._name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._name == other._name

    def has_feature(self, feature: TargetFeature) -> bool:
        return feature.value.removesuffix("_skylake") in self._features

    def has_gpu_feature(self) -> bool:
        return self.has_feature(TargetFeature.CUDA) or self.has_feature(TargetFeature.OpenCL)

    def set_feature(self, feature: TargetFeature, value: bool = True) -> None:
        words = [word for word in self._name.split("-") if word != feature.value]
        self._parse([*words, feature.value] if value else words)

    def set_features(self, features: Iterable[TargetFeature], value: bool = True) -> None:
        for feature in features:
            self.set_feature(feature, value)

    def with_feature(self, feature: TargetFeature) -> Target:
        return Target(f"{self._name}-{feature.value}")

    def without_feature(self, feature: TargetFeature) -> Target:
        target = Target(self._name)
        target.set_feature(feature, False)
        return target

    def natural_vector_size(self, type: Type) -> int:
        return self._vector_bytes // type.bytes()


def get_host_target() -> Target:
    """This machine, as far as `MANYLANE_TARGET` allows."""
    return Target(_native.describe_target(None)[0])


def get_target_from_environment() -> Target:
    """What `HL_TARGET` names, or else the host."""
    name = os.environ.get("HL_TARGET")
    return Target(name) if name else get_host_target()


def get_jit_target_from_environment() -> Target:
    """What `HL_JIT_TARGET` names. Failing that, `HL_TARGET` if it starts with `host`."""
    shared = os.environ.get("HL_TARGET", "")
    name = os.environ.get("HL_JIT_TARGET") or (shared if shared.startswith("host") else "")
    return Target(name) if name else get_host_target()
