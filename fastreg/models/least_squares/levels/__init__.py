"""Least squares and ridge on tables with many levels, and fixed effects."""
