"""The time, the memory and the ratio to a baseline of warm calls, by workload."""

from benchmarks import timing
from benchmarks.workloads import TABLE


class _Calls:
    """asv repeats `setup` and `teardown` around each timed call, so both do their work once."""

    param_names = ("workload",)
    baseline = "numpy"
    repeat = (5, 200, 2.0)  # The least and most samples, and seconds.
    timeout = 600
    name = None

    def setup(self, name):
        if name != self.name:
            self.name, self.case = name, TABLE[name].case(timing.SMALL).for_any_release()
            self.answer, self.is_verified = None, False
            self.case.ours()
            timing.pause(timing.SMALL)

    def teardown(self, name):
        if self.answer is not None and not self.is_verified:
            self.case.verify(self.answer)
            self.is_verified = True
            timing.pause(timing.SMALL)
        self.answer = None

    def time_call(self, name):
        self.answer = self.case.ours()

    def track_peak_memory(self, name):
        """asv's own `peakmem_` would count the data, the imports and the compiler."""
        return timing.peak_bytes(self.case.ours)

    def track_time_over_baseline(self, name):
        """Ours over the baseline's, so that asv reads a rise as a regression."""
        ours = timing.our_seconds(self.case, timing.SMALL)
        theirs = timing.peer_seconds(
            self.case.peers[self.baseline], self.case.accepts, timing.SMALL
        )
        assert theirs is not None, "the baseline's answer is wrong"
        return ours / theirs

    track_peak_memory.unit = "bytes"
    track_time_over_baseline.unit = "ratio"


class LeastSquares(_Calls):
    params = (
        "ols 1M×50 C",
        "ols 1M×50 F",
        "ols 50k×500",
        "ols 200k×50, condition 1e9",
        "ols 100×2",
        "fit_groups 20k×50×5, sorted",
    )


class Ridge(_Calls):
    params = ("ridge 1M×50 C", "ridge 1k×20k", "ridge path 200k×100")


class ElasticNet(_Calls):
    params = ("lasso with intercept, tall", "elastic net with intercept, tall")


class GradientDescent(_Calls):
    params = (
        "sgd 1M×20, numeric eta0",
        "sgd 1M×20, batches of 32, numeric eta0",
        "sgd 1M×20, full batch, numeric eta0",
    )


class LocalRegression(_Calls):
    params = ("lwlr 20k×4",)


class Stagewise(_Calls):
    params = ("stagewise 2k×100, 100k steps",)


class LassoPaths(_Calls):
    baseline = "sklearn"
    params = ("lasso path, tall C", "lasso path, wide C", "lasso path, sparse")


class SparseFits(_Calls):
    baseline = "sklearn"
    params = (
        "sweep: Ridge.fit 27000×2200 sparse",
        "one lasso, sparse",
        "sgd CSR 200k×100k, auto",
    )


class Estimators(_Calls):
    baseline = "sklearn"
    params = (
        "sweep: LinearRegression.fit 26000×83",
        "sweep: Ridge.fit 26000×83",
        "sweep: RidgeCV.fit 26000×83",
        "sweep: Lasso.fit 26000×83",
        "sweep: ElasticNet.fit 26000×83",
        "sweep: LassoCV.fit 26000×83",
        "sweep: ElasticNetCV.fit 26000×83",
        "sweep: SGDRegressor.fit 26000×83",
        "sgd defaults 200k×20",
    )
