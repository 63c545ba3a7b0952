"""Whole operations on a prefix: plan, apply, verify, else undo."""
