"""The compiled loops of local regression."""
