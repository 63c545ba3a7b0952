"""Naming the cause of a broken env or a failed run."""
