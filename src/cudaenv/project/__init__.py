"""The project around a prefix: finding its env, its pins, `cudaenv.toml` and `cudaenv.lock`."""
