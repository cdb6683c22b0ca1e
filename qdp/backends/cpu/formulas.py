"""Evaluating formulas (see backends/formulas.py). A thread's registers are in its scratch."""

import ctypes
import math
from functools import cache

import numpy as np

from qdp.backends import formulas as layout
from qdp.backends.formulas import NODE, PLAIN, PRODUCT, READ
from qdp.backends.native.driver import JOB_BYTES
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import inlined
from qdp.backends.native.simd import pointer, record
from qdp.backends.native.threads import JOB_HEAD, integer_fields


class FormulaJob(ctypes.Structure):
    """A row's first `width` results go to `out`, and the other `part_width` to `parts`."""

    _fields_ = integer_fields(
        f"{JOB_HEAD} source0 source1 source2 source3 width0 width1 width2 width3 "
        "nodes node_count products results rows rows_per_ticket out width parts part_width"
    )


_JOB, _NODE_BYTES, _PRODUCT_BYTES = np.dtype(FormulaJob), NODE.itemsize, PRODUCT.itemsize
_SOURCES, _WIDTHS = FormulaJob.source0.offset, FormulaJob.width0.offset


@inlined
def _apply(function: int, x: float, exponent: float) -> float:
    if function <= layout.COS:
        return math.sin(x) if function == layout.SIN else math.cos(x)
    if function <= layout.LOG:
        return math.exp(x) if function == layout.EXP else math.log(x)
    if function <= layout.ASIN:
        return math.pow(x, exponent) if function == layout.POWER else math.asin(x)
    if function <= layout.TANH:
        return math.atan(x) if function == layout.ATAN else math.tanh(x)
    return 1 / (1 + math.exp(-x)) if function == layout.SIGMOID else float(np.sign(x))


@cache
def formula_kernel(real_name: str) -> CompiledKernel:
    real = np.dtype(real_name).type(0)

    def evaluate(address: int) -> None:
        job, registers = record(address, _JOB), pointer(address + JOB_BYTES, 0.0)
        sources, widths = pointer(address + _SOURCES, 0), pointer(address + _WIDTHS, 0)
        nodes, products, results = job.nodes, job.products, pointer(job.results, np.int32(0))
        registers[0], first = 1.0, job.ticket * job.rows_per_ticket
        for row in range(first, min(job.rows, first + job.rows_per_ticket)):
            for number in range(job.node_count):
                node, value = record(nodes + number * _NODE_BYTES, NODE), 0.0
                for index in range(node.first, node.stop):
                    product = record(products + index * _PRODUCT_BYTES, PRODUCT)
                    value += product.weight * registers[product.left] * registers[product.right]
                if node.function >= READ:
                    table = node.function - READ
                    value = pointer(sources[table], real)[row * widths[table] + node.first]
                elif node.function != PLAIN:
                    value = _apply(node.function, value, node.exponent)
                registers[number + 1] = value
            for column in range(job.width):
                pointer(job.out, real)[row * job.width + column] = registers[results[column]]
            for column in range(job.part_width):
                value = registers[results[job.width + column]]
                pointer(job.parts, 0.0)[row * job.part_width + column] = value

    return compile_kernel(evaluate, real_name)
