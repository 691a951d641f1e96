"""The lasso on tables, and the group lasso."""
