"""LightGBM, with its default 255 bins per feature, computed from a sample of 200,000 rows."""

import lightgbm
import numpy as np

from benchmarks.learners import N_THREADS
from benchmarks.learners.boosters import BoosterLearner
from benchmarks.spec import Samples

_MAX_COMPLETE_TREE_DEPTH = 17  # LightGBM requires num_leaves <= 2**17


class LightGBMLearner(BoosterLearner):
    package = "lightgbm"

    def fit(self, samples: Samples) -> None:
        depth = min(self.max_depth or _MAX_COMPLETE_TREE_DEPTH, _MAX_COMPLETE_TREE_DEPTH)
        parameters = {
            **self.choose_objective(
                samples.y,
                regression="regression",
                binary="binary",
                multiclass="multiclass",
                log_links={"poisson": "poisson", "gamma": "gamma", "tweedie": "tweedie"},
            ),
            "max_depth": self.max_depth or -1,
            "num_leaves": min(2**depth, len(samples.y)),  # so that only max_depth limits growth
            "learning_rate": self.learning_rate,
            "lambda_l2": self.l2_regularization,
            "min_data_in_leaf": 1,
            "force_col_wise": True,  # otherwise LightGBM first times both histogram layouts
            "histogram_pool_size": 200,  # MB; clearing a histogram for every leaf is slower
            "num_threads": N_THREADS,
            **self.get_constraints(),
            "seed": self.settings["random_state"],
            "verbose": -1,
        }
        train = lightgbm.Dataset(samples.X, samples.y, weight=samples.sample_weight)
        # Without keep_training_booster, train() serializes the model to text and parses it again.
        self.model = lightgbm.train(parameters, train, self.n_rounds, keep_training_booster=True)

    def predict(self, samples: Samples) -> np.ndarray:
        return self.decode_outputs(np.asarray(self.model.predict(samples.X, num_threads=N_THREADS)))

    def count_leaves(self) -> int | None:
        return None if self.is_boosting else self.model.dump_model()["tree_info"][0]["num_leaves"]
