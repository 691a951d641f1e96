"""The compiled loops of rolling fits."""
