"""From a request to an installed toolkit."""
