"""Fit, save and export with an installed exactree, using only its required dependencies."""

import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import exactree


def create_table(row_count: int) -> pa.Table:
    """Return a table whose `label` a tree of depth 2 predicts without error."""
    rng = np.random.default_rng(0)
    amount = rng.normal(size=row_count).astype(np.float32)
    region = rng.choice(["north", "south", "east"], row_count)
    label = (amount > 0) & (region != "south")
    return pa.table({"amount": amount, "region": region, "label": label})


def check_backend(backend: str, directory: Path) -> None:
    table = create_table(2000)
    data_path, model_path = directory / "train.parquet", directory / "model.tree"
    pq.write_table(table, data_path)
    exactree.DecisionTreeClassifier(max_depth=2, backend=backend).fit(data_path, "label").save(
        model_path
    )
    model, expected = exactree.load(model_path), table["label"].to_numpy()
    np.testing.assert_array_equal(model.predict(data_path), expected)
    exported = model.to_sklearn()
    np.testing.assert_array_equal(exported.predict(model.to_sklearn_input(table)), expected)


def main() -> None:
    if not Path(exactree.__file__).is_relative_to(sys.prefix):
        sys.exit(f"exactree was imported from {exactree.__file__}, outside {sys.prefix}.")
    for backend in ("numpy", "numba"):
        with TemporaryDirectory() as directory:
            check_backend(backend, Path(directory))
        print(f"The wheel fits with backend={backend!r} on Python {platform.python_version()}")


if __name__ == "__main__":
    main()
