"""The native handlers through which XLA runs an Executable, with no Python."""
