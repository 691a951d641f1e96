"""Ridge regression, its paths and its cross-validation."""
