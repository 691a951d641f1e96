"""The compiled loops of least squares."""
