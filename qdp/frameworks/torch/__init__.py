"""The engine under torch."""

# This loads the adapter (see qdp/startup.py), which must not find a module here half loaded.
import torch  # noqa: F401
