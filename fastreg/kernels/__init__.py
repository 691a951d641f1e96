"""Compiled loops, a file per algorithm. They trust their arguments: check them first."""
