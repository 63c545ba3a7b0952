"""Making bitsandbytes load a binary that suits torch and the GPUs."""
