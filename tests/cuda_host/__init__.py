"""Runs the project's CUDA kernels on the host, under sanitizers, for the tests alone.

| file         | job                                                                       |
|--------------|---------------------------------------------------------------------------|
| `gpu.py`     | stands in for `qdp.backends.cuda.runtime`, and checks each launch         |
| `build.py`   | compiles a kernel's own text against `device.h`, and caches the library   |
| `worker.py`  | sends a launch and its tensors to the worker process                      |
| `worker.cpp` | that process: exact-size buffers, and threads as fibers in a random order |
| `device.h`   | CUDA's types and intrinsics; add one here when a kernel needs it          |

Only one block runs at a time, and threads switch only at barriers and shuffles, so a race shows
as a wrong result, not as a report. Denormals are not flushed.
"""

from cuda_host.gpu import HostGpu, Launch
from cuda_host.worker import KernelFault, Worker

__all__ = ["HostGpu", "KernelFault", "Launch", "Worker"]
