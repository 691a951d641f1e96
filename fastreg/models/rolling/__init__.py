"""One regression for each window of rows."""
