"""Files, folders, locks, child processes and secrets: plumbing that knows nothing of CUDA."""
