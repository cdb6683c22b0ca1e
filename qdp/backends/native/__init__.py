"""What all code on the host shares: compiling, vectors, threads and memory."""
