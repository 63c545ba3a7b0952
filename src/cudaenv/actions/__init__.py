"""The actions that plans are made of. Each prepares files in a workspace; the journal moves them into the prefix."""
