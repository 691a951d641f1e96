"""Least squares and ridge on sparse matrices of texts and of indicators."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

from .. import datasets
from . import namesakes
from .case import add


def skewed(generator, levels, shape):
    """Codes whose frequencies follow Zipf's law."""
    shares = 1 / np.arange(3, levels + 3)
    return generator.choice(levels, shape, p=shares / shares.sum())


def texts(n, words, size):
    """TF-IDF of texts of 60 words, half of which come from one of 20 topics."""
    n, words, generator = size(n), size(words), np.random.default_rng(0)
    used = skewed(generator, words, (n, 60))
    used[:, 30:] = (used[:, 30:] + generator.integers(20, size=(n, 1)) * (words // 40)) % words
    counts = csr_array((np.ones(used.size), (np.arange(n).repeat(60), used.ravel())))
    return datasets.with_target(TfidfTransformer().fit_transform(counts))


def reviews(size):
    counts, y = datasets.real("we8there")
    n = size(len(y))
    return TfidfTransformer().fit_transform(counts.tocsr()[:n]), y[:n]


def one_hot(n, levels, drop, size):
    generator = np.random.default_rng(0)
    codes = np.column_stack([skewed(generator, size(count), size(n)) for count in levels])
    return datasets.with_target(OneHotEncoder(drop=drop).fit_transform(codes))


def fit(model, make, size):
    return namesakes.fits(*namesakes.pair(model), *make(size))


SETS = {
    "TF-IDF we8there": reviews,
    "TF-IDF 100k×10k": partial(texts, 100_000, 10_000),
    "TF-IDF 20k×50k": partial(texts, 20_000, 50_000),
    "one-hot 200k×5k": partial(one_hot, 200_000, (12, 50, 200, 5000), None),
    "one-hot 200k×5k less first levels": partial(one_hot, 200_000, (12, 50, 200, 5000), "first"),
    "one-hot 200k×25k, two wide": partial(one_hot, 200_000, (20_000, 5000), None),
    "one-hot 50k×3k, 30 columns": partial(one_hot, 50_000, (100,) * 30, None),
}
for name, make in SETS.items():
    for model in "Ridge", "LinearRegression":
        add(f"{model}.fit {name}", partial(fit, model, make), sklearn=2)
