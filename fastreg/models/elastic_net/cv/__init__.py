"""Cross-validation of the lasso and the elastic net."""
