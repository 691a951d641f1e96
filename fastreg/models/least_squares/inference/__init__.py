"""Inference: summaries, robust and clustered errors, tests and influence."""
