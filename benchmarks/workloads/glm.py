"""Logistic, count, robust and quantile regression."""
