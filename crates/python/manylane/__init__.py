"""Halide-style pipelines: `import manylane as hl`."""

# Each name is imported as itself, which tells type checkers that it is exported.
from . import BoundaryConditions as BoundaryConditions
from . import _native
from . import operators as operators
from ._buffer import Buffer as Buffer
from ._derivative import Derivative as Derivative
from ._derivative import propagate_adjoints as propagate_adjoints
from ._expr import BFloat as BFloat
from ._expr import Bool as Bool
from ._expr import Expr as Expr
from ._expr import Float as Float
from ._expr import Handle as Handle
from ._expr import Int as Int
from ._expr import Range as Range
from ._expr import RDom as RDom
from ._expr import RVar as RVar
from ._expr import Type as Type
from ._expr import TypeCode as TypeCode
from ._expr import UInt as UInt
from ._expr import Var as Var
from ._expr import _ as _
from ._expr import vars as vars
from ._extern import ExternFuncArgument as ExternFuncArgument
from ._func import Func as Func
from ._func import FuncRef as FuncRef
from ._func import FuncTupleElementRef as FuncTupleElementRef
from ._func import LoopLevel as LoopLevel
from ._func import MemoryType as MemoryType
from ._func import Stage as Stage
from ._func import Tuple as Tuple
from ._func import evaluate as evaluate
from ._func import evaluate_may_gpu as evaluate_may_gpu
from ._func import funcs as funcs
from ._func import lambda_func as lambda_func
from ._function import Function as Function
from ._function import function as function
from ._function import map_chunks as map_chunks
from ._generator import Generator as Generator
from ._generator import GeneratorContext as GeneratorContext
from ._generator import GeneratorParam as GeneratorParam
from ._generator import InputBuffer as InputBuffer
from ._generator import InputScalar as InputScalar
from ._generator import OutputBuffer as OutputBuffer
from ._generator import OutputScalar as OutputScalar
from ._generator import active_generator_context as active_generator_context
from ._generator import alias as alias
from ._generator import generator as generator
from ._generator import main as main
from ._inputs import ImageParam as ImageParam
from ._inputs import OutputImageParam as OutputImageParam
from ._inputs import Param as Param
from ._math import *  # noqa: F403
from ._native import HalideError as HalideError
from ._pipeline import AutoschedulerParams as AutoschedulerParams
from ._pipeline import AutoSchedulerResults as AutoSchedulerResults
from ._pipeline import Callable as Callable
from ._pipeline import OutputFileType as OutputFileType
from ._pipeline import Pipeline as Pipeline
from ._pipeline import StmtOutputFormat as StmtOutputFormat
from ._pipeline import load_plugin as load_plugin
from ._profile import FuncProfile as FuncProfile
from ._profile import Profile as Profile
from ._profile import profile as profile
from ._schedule import DeviceAPI as DeviceAPI
from ._schedule import LoopAlignStrategy as LoopAlignStrategy
from ._schedule import Partition as Partition
from ._schedule import PrefetchBoundStrategy as PrefetchBoundStrategy
from ._schedule import TailStrategy as TailStrategy
from ._serial import Parameter as Parameter
from ._serial import deserialize_parameters as deserialize_parameters
from ._serial import deserialize_pipeline as deserialize_pipeline
from ._serial import serialize_pipeline as serialize_pipeline
from ._target import Target as Target
from ._target import TargetArch as TargetArch
from ._target import TargetFeature as TargetFeature
from ._target import TargetOS as TargetOS
from ._target import get_host_target as get_host_target
from ._target import get_jit_target_from_environment as get_jit_target_from_environment
from ._target import get_target_from_environment as get_target_from_environment
from ._target import host_supports_target_device as host_supports_target_device

__version__ = _native.VERSION

_0, _1, _2, _3, _4, _5, _6, _7, _8, _9 = (Var.implicit(at) for at in range(10))
