"""The CHAID package. It cannot predict, and numeric features must be binned for it."""

import pandas as pd
from CHAID import Tree

from benchmarks.learners.data_frames import DataFrameLearner
from benchmarks.spec import TARGET_COLUMN, Samples

_N_BINS = 10


class ChaidLearner(DataFrameLearner):
    package = "CHAID"

    def fit(self, samples: Samples) -> None:
        columns, feature_types = {TARGET_COLUMN: samples.y}, {}
        for name, values in pd.DataFrame(samples.X).items():
            if isinstance(values.dtype, pd.CategoricalDtype):
                columns[name] = values.cat.codes
                feature_types[name] = "nominal"
            else:
                columns[name] = pd.qcut(values, _N_BINS, labels=False)
                feature_types[name] = "ordinal"
        self.model = Tree.from_pandas_df(
            pd.DataFrame(columns),
            feature_types,
            TARGET_COLUMN,
            max_depth=self.settings["max_depth"],
            min_parent_node_size=self.settings["min_samples_split"],
            min_child_node_size=self.settings["min_samples_leaf"],
        )
        self.model.build_tree()

    def predict(self, samples: Samples) -> None:
        return None

    def count_leaves(self) -> int:
        return sum(node.is_terminal for node in self.model)
