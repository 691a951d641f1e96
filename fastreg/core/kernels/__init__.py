"""The compiled loops that models share."""
