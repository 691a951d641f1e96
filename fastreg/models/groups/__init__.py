"""One regression for each group of rows."""
