"""cudaenv beside conda, micromamba and pixi; see docs/benchmarks.md."""
