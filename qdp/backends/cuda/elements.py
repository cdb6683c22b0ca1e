"""What the kernels call torch's dtypes; see elements.cuh."""

import torch

ELEMENT_TYPES = {
    torch.bool: "unsigned char",
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.uint16: "unsigned short",
    torch.int16: "short",
    torch.uint32: "unsigned int",
    torch.int32: "int",
    torch.uint64: "unsigned long long",
    torch.int64: "long long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.complex32: "Complex<Half>",
    torch.complex64: "Complex<float>",
    torch.complex128: "Complex<double>",
}

REAL_TYPES = {torch.complex64: "float", torch.complex128: "double"}
