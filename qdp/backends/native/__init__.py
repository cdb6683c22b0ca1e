"""What all code on the host shares: compiling with Numba, vectors, threads and memory."""
