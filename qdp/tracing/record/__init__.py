"""The torch calls of one real call, kept as a trace that can be replayed."""
