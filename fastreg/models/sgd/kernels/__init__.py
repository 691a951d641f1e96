"""The compiled loops of gradient descent."""
