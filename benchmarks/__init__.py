"""Workloads, their NumPy baselines, and three ways to time them."""
