"""The command line: one module per verb, imported on demand. Nothing else prints."""
