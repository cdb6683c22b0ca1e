"""Runs first in each Python that a test starts: conftest.py puts this folder on PYTHONPATH.

Searching torch's and PennyLane's objects for garbage takes a quarter of a short process's time.
"""

import atexit
import gc

gc.set_threshold(20_000)
atexit.register(gc.freeze)
