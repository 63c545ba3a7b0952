"""Scripts for the target env's own Python (3.8 or later). They import nothing of cudaenv."""
