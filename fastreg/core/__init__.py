"""What every model stands on: moments, their factors, folds, predictions and Dask."""
