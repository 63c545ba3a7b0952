"""Readers for the files in which projects declare and lock their dependencies."""
