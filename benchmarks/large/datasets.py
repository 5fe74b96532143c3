"""Write a synthetic dataset to Parquet, holding only one file's rows in memory."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.spec import Samples
from benchmarks.workloads import N_INFORMATIVE_FEATURES, generate_signal

DEFAULT_N_FEATURES = 28
WARM_UP_FILE = "_warm-up.parquet"  # dataset discovery ignores names that start with "_"
_ROWS_PER_FILE = 1_000_000


def write_dataset(directory: Path, n_rows: int, n_features: int = DEFAULT_N_FEATURES) -> Path:
    """Create `directory`, write the dataset and `WARM_UP_FILE` in it, and return it."""
    directory.mkdir()
    _write_file(directory / WARM_UP_FILE, seed=0, n_rows=20_000, n_features=n_features)
    for index, start_row in enumerate(range(0, n_rows, _ROWS_PER_FILE)):
        _write_file(
            directory / f"part-{index:04}.parquet",
            seed=index,
            n_rows=min(_ROWS_PER_FILE, n_rows - start_row),
            n_features=n_features,
        )
    return directory


def _write_file(path: Path, seed: int, n_rows: int, n_features: int) -> None:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_features, n_rows), np.float32).T
    y = (generate_signal(X[:, :N_INFORMATIVE_FEATURES], rng) > 0).astype(np.int8)
    pq.write_table(Samples(X=X, y=y).to_table(), path, use_dictionary=False)
