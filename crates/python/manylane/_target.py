"""Targets, with Halide's strings and feature names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from enum import Enum

from . import _native
from ._expr import PACKAGE, Type


class TargetArch(Enum):
    X86 = "x86"
    ARM = "arm"
    Hexagon = "hexagon"


class TargetOS(Enum):
    Linux = "linux"
    Android = "android"
    OSX = "osx"
    IOS = "ios"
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
    ARMv7s = "armv7s"
    ARMv81a = "armv81a"
    HVX = "hvx"
    HVX_v65 = "hvx_v65"
    HVX_v66 = "hvx_v66"
    CUDA = "cuda"
    Vulkan = "vulkan"
    OpenCL = "opencl"
    JIT = "jit"
    NoAsserts = "no_asserts"
    NoBoundsQuery = "no_bounds_query"
    NoRuntime = "no_runtime"
    Profile = "profile"
    # A program may ask for these, but no target has them.
    Metal = "metal"
    D3D12Compute = "d3d12compute"
    WebGPU = "webgpu"


class Target:
    """`Target("x86-64-linux-avx2")`, or `Target(os, arch, bits, features)`.

    `Target()` is this kind of machine with no optional feature, to be filled in.
    """

    def __init__(
        self,
        name: str | TargetOS | None = None,
        arch: TargetArch = TargetArch.X86,
        bits: int = 64,
        features: Iterable[TargetFeature] = (),
    ) -> None:
        if isinstance(name, TargetOS):
            self._name = str(_native.Target.of(arch.value, bits, name.value))
            self.set_features(features)
        elif name is None:
            host = _native.Target("host")
            self._name = str(_native.Target.of(host.arch(), host.bits(), host.os()))
        else:
            self._name = str(_native.Target(name or "host"))

    @staticmethod
    def validate_target_string(name: str) -> bool:
        try:
            Target(name)
        except _native.HalideError:
            return False
        return True

    @property
    def _parsed(self) -> _native.Target:
        return _native.Target(self._name)

    @property
    def arch(self) -> TargetArch:
        return TargetArch(self._parsed.arch())

    @arch.setter
    def arch(self, arch: TargetArch) -> None:
        self._name = str(self._parsed.with_arch(arch.value))

    @property
    def bits(self) -> int:
        return self._parsed.bits()

    @bits.setter
    def bits(self, bits: int) -> None:
        self._name = str(self._parsed.with_bits(bits))

    @property
    def os(self) -> TargetOS:
        return TargetOS(self._parsed.os())

    @os.setter
    def os(self, system: TargetOS) -> None:
        self._name = str(self._parsed.with_os(system.value))

    def to_string(self) -> str:
        return self._name

    __str__ = to_string

    def __repr__(self) -> str:
        return f"<{PACKAGE}.Target {self._name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._name == other._name

    def has_feature(self, feature: TargetFeature) -> bool:
        return self._parsed.has(feature.value)

    def has_gpu_feature(self) -> bool:
        return self.has_feature(TargetFeature.CUDA) or self.has_feature(TargetFeature.OpenCL)

    def set_feature(self, feature: TargetFeature, value: bool = True) -> None:
        self._name = str(self._parsed.with_feature(feature.value, value))

    def set_features(self, features: Iterable[TargetFeature], value: bool = True) -> None:
        for feature in features:
            self.set_feature(feature, value)

    def with_feature(self, feature: TargetFeature) -> Target:
        return Target(str(self._parsed.with_feature(feature.value, True)))

    def without_feature(self, feature: TargetFeature) -> Target:
        return Target(str(self._parsed.with_feature(feature.value, False)))

    def natural_vector_size(self, type: Type) -> int:
        return self._parsed.vector_bytes() // type.bytes()


def get_host_target() -> Target:
    """This machine, as far as `MANYLANE_TARGET` allows."""
    return Target(str(_native.Target(None)))


def host_supports_target_device(target: Target) -> bool:
    """Whether this process can run the target's code, on any GPU that it names."""
    return target._parsed.is_available()


def get_target_from_environment() -> Target:
    """What `HL_TARGET` names, or else the host."""
    name = os.environ.get("HL_TARGET")
    return Target(name) if name else get_host_target()


def get_jit_target_from_environment() -> Target:
    """What `HL_JIT_TARGET` names. Failing that, `HL_TARGET` if it starts with `host`."""
    shared = os.environ.get("HL_TARGET", "")
    name = os.environ.get("HL_JIT_TARGET") or (shared if shared.startswith("host") else "")
    return Target(name) if name else get_host_target()
