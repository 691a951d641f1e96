"""Least squares and ridge on large sparse data, by iteration."""
