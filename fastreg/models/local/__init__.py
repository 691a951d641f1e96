"""Locally weighted regression and lowess."""
