"""Groups and windows, from frames."""
