"""Formulas as the tables that their kernel interprets, for one row of parameters at a time.

The kernel fills a list of registers in double precision. Register 0 is 1, and node n gives register
n + 1. A node either reads a parameter, or applies a function to a sum of products of earlier
registers. Derivatives are formulas too (see engine/formulas.py), so there is no backward kernel.
"""

from typing import NamedTuple

import numpy as np

# A node with function READ + t reads column `first` of source table t. The tables with an odd t
# have a row for each sample, and the others one row. Exported programs hold these numbers.
PLAIN, SIN, COS, EXP, LOG, POWER, ASIN, ATAN, TANH, SIGMOID, SIGN, READ = range(12)

# function(Σ weight · registers[left] · registers[right]), over products[first:stop].
NODE = np.dtype([("function", "i8"), ("first", "i4"), ("stop", "i4"), ("exponent", "f8")])
PRODUCT = np.dtype([("left", "i4"), ("right", "i4"), ("weight", "f8")])


class FormulaTable(NamedTuple):
    nodes: np.ndarray
    products: np.ndarray
    levels: np.ndarray  # The nodes between two of these numbers do not read each other.
    results: np.ndarray  # The register of each.
