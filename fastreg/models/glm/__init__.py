"""Generalised linear models, and Huber and quantile regression."""
