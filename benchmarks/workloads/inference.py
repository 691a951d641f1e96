"""Summaries with clustered and Newey-West errors, and fixed effects."""
