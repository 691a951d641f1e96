"""Labels are honoured, or the call is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GroupKFold

import fastreg
from tests.data.test_inputs import every_model
from tests.estimator_base.test_protocol import NAMES
from tests.helpers import assert_close, flat, problem


@pytest.fixture
def labelled():
    X, y, weights = problem(60, 3)
    return pd.DataFrame(X, columns=list("abc")), pd.Series(y), pd.Series(weights + 1)


@every_model
def test_functions_refuse_rows_in_another_order(model, labelled):
    X, y, weights = labelled
    with pytest.raises(ValueError, match=r"same index labels.*y\.loc\[X\.index\]"):
        model(X.sort_values("a"), y)
    with pytest.raises(ValueError, match="y and sample_weight have the same index labels"):
        model(X.to_numpy(), y, sample_weight=weights[::-1])
    assert_close(model(X, y.set_axis(y.index + 100)), model(X, y))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("text", [False, True])
def test_estimators_refuse_rows_in_another_order(name, text, labelled):
    X, y, _ = labelled
    X = X.assign(kind=["p", "q"] * 30) if text else X
    model = getattr(fastreg, name)().fit(X, y)
    for method in {"fit", "partial_fit", "score", "summary"} & set(dir(model)):
        with pytest.raises(ValueError, match="same index labels"):
            getattr(model, method)(X, y[::-1])


@pytest.mark.parametrize("name", ["LassoCV", "RidgeCV"])
def test_fold_groups_in_another_order_are_refused(name, labelled):
    X, y, _ = labelled
    with pytest.raises(ValueError, match="X and groups have the same index labels"):
        getattr(fastreg, name)(cv=GroupKFold(3)).fit(X, y, groups=(y.index.to_series() % 5)[::-1])


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_options_by_column_are_matched_by_label(form, labelled):
    X, y, _ = labelled
    by_place = {"penalty_factor": [1, 9, 0], "bounds": ([-np.inf, -np.inf, 2], [0.1, None, None])}
    by_name = {
        "penalty_factor": form({"c": 0, "b": 9}),
        "bounds": (form({"c": 2}), form({"a": 0.1})),
    }
    expected = fastreg.lasso(X, y, 0.1, **by_place)
    assert_close(flat(fastreg.lasso(X, y, 0.1, **by_name)), flat(expected))
    assert_close(flat(fastreg.lasso_path(X, y, alphas=[0.1], **by_name).at(0)), flat(expected))
    assert_close(flat(fastreg.LassoCV(alphas=[0.1], **by_name).fit(X, y)), flat(expected))
    by_name["bounds"] = {"c": (2, None), "a": (None, 0.1)}
    assert_close(flat(fastreg.Lasso(0.1, **by_name).fit(X, y)), flat(expected))


def test_a_label_names_a_text_column_or_one_indicator(labelled):
    X, y, _ = labelled
    X = X.assign(kind=["p", "q", "r"] * 20)
    model = fastreg.Lasso(1e3, penalty_factor={"kind": 0, "kind_p": 1, "b": 0}).fit(X, y)
    assert list(model.term_names_[model.coef_ != 0]) == ["b", "kind_q", "kind_r"]


def test_labels_that_cannot_be_honoured_are_refused(labelled):
    X, y, _ = labelled
    with pytest.raises(ValueError, match="penalty_factor has the label 'd'"):
        fastreg.lasso(X, y, penalty_factor={"d": 1})
    with pytest.raises(ValueError, match="pass X as a frame"):
        fastreg.lasso(X.to_numpy(), y, penalty_factor=pd.Series({"a": 1, "b": 2, "c": 3}))
    unlabelled = fastreg.lasso(X, y, penalty_factor=pd.Series([0, 99, 99]))
    assert list(unlabelled.coef != 0) == [True, False, False]


def test_target_columns_are_matched_by_name(labelled):
    X, y, _ = labelled
    Y = pd.DataFrame({"u": y, "v": 5 * X["b"]})
    model = fastreg.Ridge().fit(X[:30], Y[:30]).partial_fit(X[30:], Y[30:][["v", "u"]])
    assert_close(model.coef_, fastreg.ridge(X, Y).coef)
    assert model.score(X, Y[["v", "u"]]) == model.score(X, Y)
    with pytest.raises(ValueError, match=r"target names.*Unseen: \['w'\]"):
        model.score(X, Y.rename(columns={"v": "w"}))


@pytest.mark.parametrize(
    ("spell", "example"),
    [
        (lambda i: f"{i},5", "0,5"),
        (lambda i: f"{i + 1},250.00", "1,250.00"),
        (lambda i: f"{i + 1}.250,5", "1.250,5"),
        (lambda i: f"{i + 1}\N{NO-BREAK SPACE}250", "250"),
        (lambda i: f"${i}", r"\$0"),
        (lambda i: f"{i}%", "0%"),
        (lambda i: str(i % 3) if i % 4 else "?", r"\?"),
        (lambda i: f"-{i}e-3" if i else "see note", "see note"),
        (lambda i: str(i % 3), "0"),
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
def test_numbers_read_as_text_are_refused(spell, example, library):
    X, y = library.DataFrame({"cost": list(map(spell, range(40)))}), np.arange(40.0)
    for fit in (fastreg.Ridge().fit, fastreg.ols):
        with pytest.raises(ValueError, match=f"'cost' holds numbers as text.*{example}"):
            fit(X, y)
    levels = X.astype("category") if library is pd else X.cast(pl.Categorical)
    assert len(fastreg.Ridge().fit(levels, y).coef_) == len(set(X["cost"]))


@pytest.mark.parametrize("levels", [["1", "2", "3+"], ["0-9", "10-19"], ["A1", "B2"], ["?", "-"]])
def test_text_that_only_has_digits_in_it_is_levels(levels):
    X = pd.DataFrame({"kind": levels * 10})
    assert len(fastreg.Ridge().fit(X, np.arange(len(X))).coef_) == len(levels)


@pytest.mark.parametrize(
    "fit",
    [fastreg.polynomial, lambda X, y, **given: fastreg.fit_groups(X, y, [0] * 60, **given)],
)
def test_a_ratio_without_a_penalty_means_the_elastic_net(fit, labelled):
    X, y, _ = labelled
    expected = fit(X, y, penalty="elasticnet", alpha=0.3, l1_ratio=0.9)
    assert_close(fit(X, y, alpha=0.3, l1_ratio=0.9).coef, expected.coef)
    with pytest.warns(UserWarning, match="l1_ratio=0.9 has no effect"):
        fit(X, y, penalty="l2", l1_ratio=0.9)
