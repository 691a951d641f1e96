"""What the scikit-learn estimators share. They hold no numerics."""
