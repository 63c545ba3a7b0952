"""Views of a toolkit, and the hooks that put one into a process's environment."""
