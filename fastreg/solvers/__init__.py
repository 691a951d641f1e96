"""The public functions: check the input, choose a route, and return a record."""
