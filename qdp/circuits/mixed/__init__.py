"""Noisy circuits as real Programs.

An operator on k qubits is 4**k real numbers, its weights on the Pauli words. There every gate and
channel is a small real matrix with few entries, called a *map*. A state holds the expectation of
each word, and maps act on it in order; an observable holds the coefficient of each word, and their
transposes act on it in reverse.
"""
