"""A conda-based CUDA toolkit manager."""

__version__ = "0.2.0"
