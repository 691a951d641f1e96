"""Least squares, the solver that ridge shares, and inference."""
