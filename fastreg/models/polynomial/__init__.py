"""Polynomial regression."""
