"""The only writer of a prefix: it applies plans, and takes them back."""
