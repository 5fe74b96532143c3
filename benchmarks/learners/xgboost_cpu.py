"""XGBoost. Categorical features are ordinal-encoded, as tree_method="exact" rejects them."""

import numpy as np
import xgboost

from benchmarks.learners import N_THREADS
from benchmarks.learners.boosters import BoosterLearner
from benchmarks.spec import Samples

_UNLIMITED_DEPTH = 10_000  # tree_method="exact" rejects max_depth=0


class XGBoostLearner(BoosterLearner):
    def fit(self, samples: Samples) -> None:
        tree_method = self.settings["tree_method"]
        parameters = {
            "tree_method": tree_method,
            **self.choose_objective(
                samples.y,
                regression="reg:squarederror",
                binary="binary:logistic",
                multiclass="multi:softprob",
                log_links={
                    "poisson": "count:poisson",
                    "gamma": "reg:gamma",
                    "tweedie": "reg:tweedie",
                },
            ),
            "max_depth": self.max_depth or _UNLIMITED_DEPTH,
            "learning_rate": self.learning_rate,
            "reg_lambda": self.l2_regularization,
            "min_child_weight": 1e-3,
            "nthread": N_THREADS,
            "device": self.settings.get("device", "cpu"),
            # Without feature names, XGBoost requires these as text.
            **{name: str(value) for name, value in self.get_constraints().items()},
            "seed": self.settings["random_state"],
        }
        matrix_class = xgboost.DMatrix if tree_method == "exact" else xgboost.QuantileDMatrix
        X = self.encode_features(samples.X, fit_encoder=True)
        train = matrix_class(X, samples.y, weight=samples.sample_weight, nthread=N_THREADS)
        self.model = xgboost.train(parameters, train, self.n_rounds)

    def predict(self, samples: Samples) -> np.ndarray:
        return self.decode_outputs(self.model.inplace_predict(self.encode_features(samples.X)))

    def count_leaves(self) -> int | None:
        return None if self.is_boosting else self.model.get_dump()[0].count("leaf=")

    def get_version(self) -> str:
        return f"xgboost {xgboost.__version__}"  # the distribution is xgboost or xgboost-cpu
