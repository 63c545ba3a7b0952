"""Read-only facts about the machine, the env and binary files."""
