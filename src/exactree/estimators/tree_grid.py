"""The `estimators_` of gradient boosting."""

from collections.abc import Iterable
from typing import Any

import numpy as np


class TreeGrid(list[Any]):
    """A flat list of trees that also takes the 2-D indices of scikit-learn's array."""

    def __init__(self, trees: Iterable[Any], trees_per_iteration: int) -> None:
        super().__init__(trees)
        self.shape = (len(self) // trees_per_iteration, trees_per_iteration)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self.ravel().reshape(self.shape)[index]
        return super().__getitem__(index)

    @property
    def flat(self) -> np.ndarray:
        return self.ravel()

    def ravel(self) -> np.ndarray:
        return np.fromiter(self, object, len(self))

    flatten = ravel
