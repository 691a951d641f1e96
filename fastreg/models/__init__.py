"""A folder for each model: its functions in `api`, then `records`, `estimators` and `kernels`."""
