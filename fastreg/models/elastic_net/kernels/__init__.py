"""The compiled loops of the elastic net."""
