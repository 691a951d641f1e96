"""What the estimators that cross-validate along a path of alphas share."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from fastreg.core.records import Path
from fastreg.data.arrays import Data
from fastreg.estimator_base.scoring import Scorer, Scoring
from fastreg.estimator_base.splitting import CrossValidated, rows_of
from fastreg.jit.decorators import Array


class PathCV(CrossValidated):
    """It takes a `scoring`, and keeps the path on all the rows."""

    scoring: Scoring

    def get_metadata_routing(self) -> MetadataRouter:
        """Where `fit` sends each piece of metadata: to the splitter, and to any scorer."""
        router = super().get_metadata_routing()
        if self.scoring is None:
            return router
        mapping = MethodMapping().add(caller="fit", callee="score")
        return router.add(scorer=get_scorer(self.scoring), method_mapping=mapping)

    def _scorer(
        self, routed: Any, data: Data | None, kept: Array | None, per_target: bool = False
    ) -> Scorer:
        """With its metadata for the `kept` rows. Dask's folds have no `data`, and need none."""
        if self.scoring is not None:
            if not (callable(self.scoring) or isinstance(self.scoring, str)):
                raise TypeError(f"scoring must be a name or a scorer, not {self.scoring!r}")
            get_scorer(self.scoring)  # It refuses an unknown name.
        metadata: dict[str, Any] = {}
        if data and routed and self.scoring is not None:
            metadata = rows_of(routed.scorer.score, kept)
        elif data and len(data.weights):
            metadata = {"sample_weight": data.weights}
        return Scorer(self.scoring, per_target, metadata)

    @staticmethod
    def _path_attributes(path: Path | None, terms: Array | None = None) -> dict[str, Any]:
        """What `_keep` needs for `path_`. The path may hold only those `terms` that it uses."""
        return {"_path": path, "_path_terms": terms}

    @property
    def path_(self) -> Path:
        """The fits to all the rows, at every alpha that was tried."""
        check_is_fitted(self, "result_")
        path: Path | None = self.__dict__.get("_path")
        if path is None:
            raise AttributeError(
                f"this {type(self).__name__} kept no path_, as it is from an older release or the "
                "path would be larger than X: call the model's path function with alphas_"
            )
        coefs, terms = path.coefs, self.__dict__["_path_terms"]
        if terms is not None:
            coefs = np.zeros((self.result_.n_features, len(path.alphas)))
            coefs[terms] = path.coefs
        stamped: Path = self.result_._intake().stamp(dataclasses.replace(path, coefs=coefs))
        return stamped
