"""Choosing and fetching a set of wheels that fit together. uv resolves and downloads them."""
