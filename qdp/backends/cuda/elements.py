"""What the kernels call each dtype; see elements.cuh.

A dtype that NumPy lacks, such as bfloat16, is given as a record with one field of that name.
"""

from qdp.backends.cuda.kernel import Kernel

ELEMENT_TYPES = {
    "bool": "unsigned char",
    "uint8": "unsigned char",
    "int8": "signed char",
    "uint16": "unsigned short",
    "int16": "short",
    "uint32": "unsigned int",
    "int32": "int",
    "uint64": "unsigned long long",
    "int64": "long long",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex32": "Complex<Half>",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}

REAL_TYPES = {"complex64": "float", "complex128": "double"}


def for_each_real(file: str, function: str) -> dict[str, Kernel]:
    """A template's kernels, by the name of the states' dtype."""
    return {dtype: Kernel(file, f"{function}<{real}>") for dtype, real in REAL_TYPES.items()}
