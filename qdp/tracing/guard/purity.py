"""Which code is a library's, and which of that is known to be pure.

The user's code is read line by line, and so is that of any package that is not listed here. A
library's code is trusted instead, but only where it is *pure*: its result follows from its
arguments, and from nothing else that can change. Calling any other part of a library means no
trace, so a name that is missing here costs speed and never gives a wrong number.
"""

import os
import sys
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import autoray
import numpy as np

from qdp.tracing.guard import kinds
from qdp.tracing.guard.generators import DRAWS
from qdp.tracing.refusals import UntraceableError

PACKAGES = frozenset(
    """
    qdp pennylane pennylane_lightning torch numpy scipy autoray autograd networkx rustworkx
    cachetools packaging opt_einsum optree typing_extensions jax jaxlib numba llvmlite cupy
    platformdirs psutil pennylane_qiskit qiskit sympy mpmath
    """.split()
)
# The longest prefix of a dotted name decides. One with a minus sign is not pure. Printing and
# logging count as pure, as they return nothing.
_RULES = {
    "": """
    builtins math cmath operator _operator itertools functools _functools collections _collections
    _collections_abc copy copyreg dataclasses enum typing typing_extensions types abc _abc numbers
    fractions contextlib re string textwrap pprint reprlib heapq _heapq bisect _bisect statistics
    struct _struct array json warnings _warnings _py_warnings weakref _weakref _weakrefset
    argparse.Namespace argparse._AttributeHolder ast.literal_eval inspect.signature gc.collect
    os.getenv os._Environ os._createenviron os._create_environ_mapping
    pathlib.PurePath time.sleep datetime.timedelta
    importlib._bootstrap _frozen_importlib codecs -codecs.open encodings threading.RLock
    pennylane pennylane_lightning pennylane_qiskit.converter autoray autograd cachetools opt_einsum
    networkx -networkx.readwrite -networkx.drawing
    """,
    "builtins.": "-input -breakpoint -__import__ -open",
    "logging.": "Logger LoggerAdapter debug info warning error",
    "numpy.": """
    _core lib -lib.format -lib._format_impl -lib.npyio -lib._npyio_impl linalg fft polynomial ma
    matrixlib exceptions dtypes ndarray dtype matrix poly1d vectorize frompyfunc errstate finfo
    iinfo ndindex ndenumerate nditer broadcast array asarray asanyarray ascontiguousarray
    asfortranarray asmatrix require frombuffer fromiter fromfunction zeros ones empty full eye
    identity tri arange indices diag_indices tril_indices triu_indices mask_indices isscalar
    iterable issubdtype promote_types binary_repr base_repr broadcast_shapes bartlett blackman
    hamming hanning kaiser
    random.default_rng random._generator random._pcg64 random._philox random._mt19937
    random.bit_generator random.Generator random.SeedSequence __getattr__
    """,
    "scipy.": """
    _lib constants fft integrate interpolate linalg ndimage optimize signal sparse spatial special
    stats -sparse._matrix_io __getattr__
    """,
    "torch.": """
    _VariableFunctionsClass -_VariableFunctionsClass.from_file _C._nn _C._linalg _C._special _C._fft
    _C.TensorBase Tensor FloatTensor DoubleTensor LongTensor IntTensor BoolTensor Size device dtype
    finfo iinfo Generator _C.Generator is_tensor is_grad_enabled is_inference_mode_enabled
    get_default_dtype _tensor _tensor_str _VF _ops functional nn distributions optim overrides func
    _functorch amp autograd.function autograd.grad_mode utils._contextlib utils._device
    utils._python_dispatch utils.dlpack _library.simple_registry _compile
    _dynamo.mutation_guard __getattr__
    """,
    "pennylane.": """
    -data -io -configuration -about -logging -debugging -concurrency -qchem
    qchem.structure.hf_state qchem.structure.excitations qchem.structure.excitations_to_wires
    """,
    "qdp.": """
    encoding frameworks.placement circuits pennylane tracing nn qiskit.for_pennylane
    AmplitudeEmbedding ShallowEmbedding __getattr__
    """,
}
_IS_PURE = {
    prefix + name.lstrip("-"): not name.startswith("-")
    for prefix, names in _RULES.items()
    for name in names.split()
}
_ARRAY_FUNCTION = type(np.sum)
_DESCRIPTORS = (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)
_REASONS = dict.fromkeys(("random", "_random", "secrets", "numpy.random"), DRAWS)
_REASONS |= dict.fromkeys(("time", "datetime"), "reads the clock")


def is_library(module_name: Any) -> bool:
    package = str(module_name).partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own file may bear the name of a standard module.
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or path.startswith(os.path.dirname(os.__file__))
    return package in PACKAGES or package.startswith("namedtuple_")


def _decide(table: dict[str, Any], name: str) -> Any:
    while name and name not in table:
        name = name.rpartition(".")[0]
    return table.get(name)


@cache
def is_pure(name: str) -> bool:
    """For the dotted name of a library's function, class or method."""
    return name.startswith("namedtuple_") or bool(_decide(_IS_PURE, name))


def why_impure(name: str) -> str:
    reason = _decide(_REASONS, name)
    shown = ".".join(part for part in name.split(".") if part not in ("builtins", "_io", "io"))
    unknown = f"uses {shown}, which may read what cannot be watched"
    return f"{reason} ({shown})" if reason else unknown


def require_pure(function: Any) -> None:
    """For anything callable. What the user wrote in Python passes, as its lines will be read."""
    for name in _names_of(function):
        if not is_pure(name):
            raise UntraceableError(why_impure(name))


def is_library_function(function: Any) -> bool:
    """Whether it is part of a library, and was not made from anything of the user's."""
    kind = type(function)
    if kind is FunctionType:
        home = sys.modules.get(function.__module__)
        is_at_home = vars(home).get(function.__name__) is function if home else False
        return is_at_home and is_library(function.__globals__.get("__name__"))
    is_fixed_class = issubclass(kind, type) and kinds.is_fixed(function)
    is_ufunc = kind is np.ufunc and not function.__name__.endswith("(vectorized)")
    return is_fixed_class or is_ufunc or _is_compiled_function(function) or _is_numpys(function)


def _is_compiled_function(function: Any) -> bool:
    kind = type(function)
    if kind is BuiltinFunctionType:  # Else it is a method of an object, which is looked at itself.
        return function.__self__ is None or issubclass(type(function.__self__), ModuleType)
    return kind in _DESCRIPTORS or kind is _ARRAY_FUNCTION or "cython_function" in kind.__name__


def _is_numpys(function: Any) -> bool:
    """`qml.math` has each name of NumPy's, as a call of autoray."""
    return type(function) is partial and function.func is autoray.do


def _names_of(function: Any) -> list[str]:
    """The dotted names that must be pure for it to be."""
    kind = type(function)
    if _is_numpys(function):
        return _names_of(getattr(np, function.args[0], None))
    if kind in _DESCRIPTORS:
        return _names_of(function.__objclass__)
    if issubclass(kind, type):
        if issubclass(function, BaseException | np.number | np.bool_):
            return []
        is_own = not is_library(function.__module__)
        classes = filter(kinds.is_compiled, function.__mro__) if is_own else [function]
        return [f"{each.__module__}.{each.__qualname__}" for each in classes]
    if kind is _ARRAY_FUNCTION and not function.__name__.startswith("save"):
        return []
    if kind is FunctionType:
        if not is_library(home := function.__globals__.get("__name__")):
            return []
        if function.__module__ != "numpy" or not home.startswith("numpy."):
            return [f"{home}.{function.__code__.co_qualname}"]
    if kind is FunctionType or _is_compiled_function(function):
        return [f"{function.__module__}.{function.__qualname__}"]
    return []
