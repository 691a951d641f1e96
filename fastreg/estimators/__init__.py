"""scikit-learn estimators. They hold no numerics: `fit` calls a solver and keeps its record."""
