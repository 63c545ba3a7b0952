"""Whole commands: take a snapshot, change the desired state, plan, apply."""
