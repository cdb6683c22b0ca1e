"""The parts of benchmark_peers.py."""
