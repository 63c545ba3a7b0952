"""Compiling a user's CUDA source for a prefix."""
