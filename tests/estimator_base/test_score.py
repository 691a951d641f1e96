import numpy as np
import pytest
from sklearn.metrics import r2_score

import fastreg
from tests.helpers import problem


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_score_is_scikit_learns(targets, weighted):
    X, y, weights = problem(50, 3)
    Y = y if targets == 1 else np.column_stack([y + 1e9, np.ones(50), X[:, 0] ** 2])
    model, weights = fastreg.Ridge().fit(X, Y), weights if weighted else None
    expected = r2_score(Y, model.predict(X), sample_weight=weights)
    assert model.score(X, Y, weights) == pytest.approx(expected, rel=1e-9)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.score(X, Y * np.nan)
    with pytest.raises(ValueError, match="2 targets"):
        model.score(X, X[:, :2])
