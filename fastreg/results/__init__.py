"""The frozen records that the functions return."""
