"""Seeded synthetic datasets, and real datasets that are bundled with the dependencies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn import datasets

from benchmarks.spec import Dataset, Samples
from examples.flights import load_flights, read_table

_MIN_ROWS = 150
N_INFORMATIVE_FEATURES = 12

# Each converts standard normal float32 features to one `feature_kind`.
_FEATURE_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "float32": lambda X: X,
    "float64": lambda X: X + np.random.default_rng(1).random(X.shape) * 1e-6,
    "int64": lambda X: (X.astype(np.float64) * 2**40).astype(np.int64),
    "binary": lambda X: (X > 0).astype(np.uint8),
    "low cardinality": lambda X: np.clip(X * 2 + 4, 0, 7).astype(np.uint8),
    "half constant": lambda X: X * (np.arange(X.shape[1]) % 2 == 0),
    "sorted": lambda X: X,
}


@dataclass(frozen=True)
class SyntheticWorkload:
    """Normally distributed features, followed by optional categorical features.

    The target is a noisy function of the first 12 numeric features and every categorical one.
    """

    n_rows: int
    n_features: int = 28  # numeric features only
    n_classes: int = 2  # 0 for regression
    feature_kind: str = "float32"  # a key of `_FEATURE_TRANSFORMS`
    missing_fraction: float = 0.0
    is_weighted: bool = False
    category_counts: tuple[int, ...] = ()  # the cardinality of each categorical feature
    n_test_rows: int = 20_000

    def __call__(self, scale: float) -> Dataset:
        rng = np.random.default_rng(0)
        n_train = _scale_row_count(self.n_rows, scale)
        n_rows = n_train + _scale_row_count(self.n_test_rows, scale)
        X = rng.standard_normal((n_rows, self.n_features), np.float32)
        if self.feature_kind == "sorted":  # like features that all increase with time
            X[:n_train].sort(axis=0)  # the test rows stay unsorted
        codes = [rng.integers(0, count, n_rows, np.int32) for count in self.category_counts]
        signal = generate_signal(X[:, :N_INFORMATIVE_FEATURES], rng)
        for n_categories, feature_codes in zip(self.category_counts, codes, strict=True):
            signal += rng.normal(size=n_categories)[feature_codes]
        X = _FEATURE_TRANSFORMS[self.feature_kind](X)
        if self.missing_fraction:
            X[rng.random(X.shape, np.float32) < self.missing_fraction] = np.nan
        sample_weight = rng.lognormal(size=n_rows) if self.is_weighted else None
        samples = Samples(
            X=self._append_categorical_features(X, codes, rng),
            y=self.compute_target(signal),
            sample_weight=sample_weight,
        )
        return Dataset(train=samples[:n_train], test=samples[n_train:])

    def compute_target(self, signal: np.ndarray) -> np.ndarray:
        if not self.n_classes:
            return signal
        bin_edges = np.quantile(signal, np.arange(1, self.n_classes) / self.n_classes)
        return np.searchsorted(bin_edges, signal).astype(np.int32)

    def _append_categorical_features(
        self, X: np.ndarray, codes: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray | pa.Table:
        if not codes:
            return X
        columns = {
            f"x{index}": pa.array(values, from_pandas=True) for index, values in enumerate(X.T)
        }
        for index, n_categories in enumerate(self.category_counts):
            is_missing = rng.random(len(X)) < self.missing_fraction
            categories = [f"level{code}" for code in range(n_categories)]
            columns[f"c{index}"] = pa.DictionaryArray.from_arrays(
                pa.array(codes[index], mask=is_missing), categories
            )
        return pa.table(columns)


@dataclass(frozen=True)
class ClaimsWorkload:
    """Normally distributed features, and a target that follows the distribution of `loss`."""

    n_rows: int
    loss: str  # "poisson", "gamma" or "tweedie"

    def __call__(self, scale: float) -> Dataset:
        dataset, rng = SyntheticWorkload(self.n_rows, n_classes=0)(scale), np.random.default_rng(1)

        def draw_target(samples: Samples) -> Samples:
            mean = np.exp(samples.y / 4)
            y = rng.gamma(2, mean / 2) if self.loss == "gamma" else rng.poisson(mean).astype(float)
            return Samples(X=samples.X, y=rng.gamma(y) if self.loss == "tweedie" else y)

        return Dataset(train=draw_target(dataset.train), test=draw_target(dataset.test))


@dataclass(frozen=True)
class MultiOutputWorkload:
    """Each output has its own noisy signal, from a different order of the informative features."""

    n_rows: int
    n_classes: int  # of each output; 0 for regression
    n_outputs: int = 3

    def __call__(self, scale: float) -> Dataset:
        rng, single = (
            np.random.default_rng(1),
            SyntheticWorkload(self.n_rows, n_classes=self.n_classes),
        )
        dataset = single(scale)
        X = np.concatenate([dataset.train.X, dataset.test.X])
        signals = (
            generate_signal(np.roll(X[:, :N_INFORMATIVE_FEATURES], shift, axis=1), rng)
            for shift in range(self.n_outputs)
        )
        samples = Samples(X=X, y=np.column_stack([*map(single.compute_target, signals)]))
        return Dataset(train=samples[: len(dataset.train.y)], test=samples[len(dataset.train.y) :])


@dataclass(frozen=True)
class AlternatingWorkload:
    """Classes that alternate along one feature, so that each split separates only one row."""

    n_rows: int

    def __call__(self, scale: float) -> Dataset:
        x = np.arange(_scale_row_count(self.n_rows, scale))
        samples = Samples(X=x.astype(np.float32)[:, None], y=x % 2)
        return Dataset(train=samples, test=samples)


@dataclass(frozen=True)
class RealWorkload:
    """A random `row_fraction` of a real dataset, shuffled, of which 20% is the test set."""

    name: str  # a key of `DATASET_LOADERS`
    row_fraction: float = 1.0
    dropped_columns: tuple[str, ...] = ()

    def __call__(self, scale: float) -> Dataset:
        X, y = DATASET_LOADERS[self.name]()
        if isinstance(X, pa.Table):
            X = X.drop_columns(list(self.dropped_columns))
        n_rows = _scale_row_count(len(y), scale * self.row_fraction)
        rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
        samples = Samples(X=X.take(rows) if isinstance(X, pa.Table) else X[rows], y=y[rows])
        n_train = len(rows) * 4 // 5
        return Dataset(train=samples[:n_train], test=samples[n_train:])


def _load_flight_delays() -> tuple[pa.Table, np.ndarray]:
    table = load_flights()
    return table.drop_columns("late"), table["late"].to_numpy().astype(np.int32)


def _load_airport_visibility() -> tuple[pa.Table, np.ndarray]:
    table = read_table("weather").filter(pc.field("visib").is_valid())
    return table.drop_columns("visib"), table["visib"].to_numpy()


DATASET_LOADERS: dict[str, Callable[[], tuple[np.ndarray | pa.Table, np.ndarray]]] = {
    "flights": _load_flight_delays,
    "airport weather": _load_airport_visibility,
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
}


def _scale_row_count(n_rows: int, scale: float) -> int:
    return max(round(n_rows * scale), min(n_rows, _MIN_ROWS))


def generate_signal(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise plus one term per feature, with geometrically decaying weights.

    The terms cycle through linear, sinusoidal, and the product with the previous feature.
    """
    signal = rng.normal(size=len(X))
    for index, column in enumerate(X.T):
        terms = (column, np.sin(2 * column), column * X[:, index - 1])
        signal += terms[index % 3] * 0.85**index
    return signal
