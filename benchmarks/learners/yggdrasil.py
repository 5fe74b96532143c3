"""YDF, with its pruning, validation split, vocabulary limits and out-of-bag evaluation disabled.

`CartLearner` neither presorts nor uses threads, and takes twice as long as a one-tree ensemble.
So a single tree is one boosting round of squared error without shrinkage, which on labels 0 and 1
gives the same tree as Gini impurity. With more classes, it is a random forest of one tree on all
rows and features, which uses entropy.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import ydf

from benchmarks.learners import N_THREADS, Learner
from benchmarks.learners.data_frames import convert_timestamps
from benchmarks.spec import TARGET_COLUMN, WEIGHT_COLUMN, Samples


class YdfLearner(Learner):
    package = "ydf"

    def convert_input(self, samples: Samples) -> dict[str, np.ndarray]:
        table = convert_timestamps(samples.to_table())
        return {name: _convert_column(table[name]) for name in table.column_names}

    def fit(self, samples: dict[str, np.ndarray]) -> None:
        max_depth = self.settings.get("max_depth")
        self._is_regression_task = not self.is_classification or (
            self.method == "tree" and samples[TARGET_COLUMN].max() < 2
        )
        self.model = self._create_ydf_learner(
            label=TARGET_COLUMN,
            weights=WEIGHT_COLUMN if WEIGHT_COLUMN in samples else None,
            task=ydf.Task.REGRESSION if self._is_regression_task else ydf.Task.CLASSIFICATION,
            max_depth=-1 if max_depth is None else max_depth + 1,  # YDF's root has depth 1
            min_examples=1,
            min_vocab_frequency=1,
            max_vocab_count=-1,
            sorting_strategy="PRESORT",
            num_threads=N_THREADS,
            random_seed=self.settings["random_state"],
        ).train(samples, verbose=0)

    def predict(self, samples: dict[str, np.ndarray]) -> np.ndarray:
        outputs = self.model.predict(samples, num_threads=N_THREADS)
        if self._is_regression_task:
            return outputs > 0.5 if self.is_classification else outputs
        codes = outputs.argmax(axis=1) if outputs.ndim == 2 else (outputs > 0.5).astype(np.intp)
        return np.array(self.model.label_classes()).astype(np.int32)[codes]

    def count_leaves(self) -> int | None:
        return (self.model.num_nodes() + 1) // 2 if self.method == "tree" else None

    def _create_ydf_learner(self, **parameters: Any) -> Any:
        parameters["num_trees"] = self.settings.get("n_estimators", 1)
        if self.method == "boosting" or (self.method == "tree" and self._is_regression_task):
            shrinkage = self.settings.get("learning_rate", 1.0)
            return ydf.GradientBoostedTreesLearner(
                shrinkage=shrinkage, validation_ratio=0.0, early_stopping="NONE", **parameters
            )
        if self.method == "tree":
            parameters |= {"bootstrap_training_dataset": False, "num_candidate_attributes": -1}
        return ydf.RandomForestLearner(
            compute_oob_performances=False, winner_take_all=False, **parameters
        )


def _convert_column(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_dictionary(values.type) or pa.types.is_string(values.type):
        return values.cast(pa.string()).fill_null("").to_numpy().astype(bytes)
    return values.to_numpy()
