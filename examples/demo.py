"""Predict which flights from New York arrive late. Run it with `make demo`."""

import sys
import time
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

import exactree
from examples.flights import ATTRIBUTION, load_flights, split_train_test


def main(output_directory: Path) -> None:
    train, test = split_train_test(load_flights())
    train_path, test_path = output_directory / "flights", output_directory / "held_out.parquet"
    model_path = output_directory / "late.tree"
    pq.write_to_dataset(train, train_path, ["month"], existing_data_behavior="delete_matching")
    pq.write_table(test, test_path)

    start_time = time.perf_counter()
    # Subset splits on the high-cardinality columns tailnum and dest would overfit.
    model = exactree.DecisionTreeClassifier(max_leaf_nodes=1000, ignore=["tailnum", "dest"])
    model.fit(train_path, "late")
    seconds = time.perf_counter() - start_time
    model.save(model_path)

    print(
        f"Fitted {len(train):,} flights in {seconds:.1f} s on {model.backend_}, from {train_path}/"
    )
    print(f"The top of the tree, which has {model.get_n_leaves():,} leaves:\n")
    print(model.export_text(max_depth=3))
    baseline_accuracy = 1 - pc.mean(test["late"]).as_py()
    print(f"Held-out accuracy: {model.score(test, 'late'):.1%} on {len(test):,} flights")
    print(f'Baseline accuracy: {baseline_accuracy:.1%}, from always predicting "on time"\n')
    executable = Path(sys.executable).with_name("exactree")
    print(f"Try next: {executable} evaluate {model_path} {test_path}")
    print(ATTRIBUTION)


if __name__ == "__main__":
    main(Path("build/demo"))
