"""The compiled loops of ridge."""
