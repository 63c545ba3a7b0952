"""Planners: from a snapshot and the desired state to a plan. They may fill the cache, and write nothing else."""
