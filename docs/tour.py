"""Fit every fastreg model to the diabetes data, in its raw units, and compare them."""

import time

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

import fastreg

MODELS = {
    "least squares": fastreg.LinearRegression(),
    "ridge": fastreg.Ridge(30.0, standardize=True),
    "ridge, tuned": fastreg.RidgeCV(standardize=True),
    "lasso": fastreg.Lasso(3.0, standardize=True),
    "lasso, tuned": fastreg.LassoCV(standardize=True),
    "elastic net": fastreg.ElasticNet(0.3, standardize=True),
    "elastic net, tuned": fastreg.ElasticNetCV(l1_ratio=[0.5, 0.9], standardize=True),
    "Huber": fastreg.HuberRegressor(),
    "median": fastreg.QuantileRegressor(alpha=0.0),
    "Poisson": fastreg.GLMRegressor("poisson"),
    "Poisson, tuned": fastreg.GLMRegressorCV("poisson", alphas=20, standardize=True),
    "gradient descent": fastreg.SGDRegressor(random_state=0),
    "forward stagewise": fastreg.StagewiseRegressor(n_steps=150),
    "quadratic lasso": fastreg.PolynomialRegression(2, penalty="l1", alpha=2.0, standardize=True),
    "local regression": fastreg.LocalRegression(),
}


def main():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=1)
    print(f"Diabetes: {len(y_train)} training rows, {len(y_test)} test rows, {X.shape[1]} columns.")
    print("The first run compiles each model, which takes most of a minute. Later runs do not.\n")
    print(f"{'model':20}{'test RMSE':>10}{'test R²':>9}{'terms':>7}{'fit, ms':>9}")
    for name, model in MODELS.items():
        model.fit(X_train, y_train)
        start = time.perf_counter()
        model.fit(X_train, y_train)
        milliseconds = 1000 * (time.perf_counter() - start)
        predicted = model.predict(X_test)
        error, score = root_mean_squared_error(y_test, predicted), r2_score(y_test, predicted)
        terms = np.count_nonzero(model.coef_) if hasattr(model, "coef_") else "-"
        print(f"{name:20}{error:10.1f}{score:9.3f}{terms:>7}{milliseconds:9.2f}", flush=True)


if __name__ == "__main__":
    main()
