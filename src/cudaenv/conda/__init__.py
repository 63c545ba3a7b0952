"""Conda channels and packages: Python fetches and unpacks, libmamba solves and links."""
