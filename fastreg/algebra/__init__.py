"""Numerical methods on checked data: they plan and call kernels, and call LAPACK."""
