"""Times a fit under several values of each tuning constant, one constant at a time."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from sklearn.base import clone
from tables import assert_same_model

from benchmarks.gpu_check.device import measure_warm_seconds
from benchmarks.workloads import SyntheticWorkload
from exactree import DecisionTreeClassifier, GradientBoostingClassifier, RandomForestClassifier
from exactree.backends.cuda.compiler import compile_unit
from exactree.backends.cuda.device import load_cupy
from exactree.backends.cuda.sorted_frontier import MAX_SUBTREE_ROWS

_TREE = DecisionTreeClassifier(criterion="entropy", max_depth=16, backend="cuda")
_DEEP_TREE = RandomForestClassifier(n_estimators=1, backend="cuda")
_BOOSTING = GradientBoostingClassifier(
    n_estimators=10, max_depth=8, learning_rate=0.5, backend="cuda"
)

SWEEPS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "MIN_ROWS": (_BOOSTING, (0, 2**31)),  # histograms, or sorted segments
    "BINS_PER_SQRT_ROW": (_BOOSTING, (0.3, 0.7, 1.3, 2)),
    "BUILD_BLOCK_THREADS": (_BOOSTING, (512, 1024)),
    "BUILD_BLOCKS_PER_MULTIPROCESSOR": (_BOOSTING, (1, 2, 4, 8)),
    "BLOCKS_PER_MULTIPROCESSOR": (_BOOSTING, (2, 8, 16)),
    "MAX_SUBTREE_ROWS": (_DEEP_TREE, (0, 64, 128, MAX_SUBTREE_ROWS)),
    "TILES_PER_WARP": (_TREE, (8, 16, 32)),
    "BATCH_SIZE": (_TREE, (2, 4, 7)),
}


@contextmanager
def patch_constant(name: str, value: float) -> Iterator[None]:
    """Replace `name` in every module of exactree that has it, and in the kernels' macros."""
    modules = [module for key, module in sys.modules.items() if key.startswith("exactree.")]
    owners = [module for module in modules if name in vars(module)]
    if not owners:
        raise LookupError(f"No module of exactree defines {name}")
    with ExitStack() as stack:
        stack.callback(compile_unit.cache_clear)
        for module in owners:
            stack.enter_context(patch.object(module, name, value))
        compile_unit.cache_clear()
        yield


def main(scale: float) -> None:
    cupy = load_cupy()
    for n_rows in (1_000_000, 11_000_000):
        samples = SyntheticWorkload(n_rows)(scale).train
        X, y = cupy.asarray(samples.X), cupy.asarray(samples.y)
        print(f"{len(X):,} x {X.shape[1]} on the device")
        for name, (estimator, values) in SWEEPS.items():
            expected, model = clone(estimator).fit(X, y), clone(estimator)
            for value in values:
                with patch_constant(name, value):
                    seconds = measure_warm_seconds(partial(model.fit, X, y), n_runs=1)
                assert_same_model(model, expected)
                print(f"  {type(model).__name__}, {name} = {value}: {1e3 * seconds:.1f} ms")


if __name__ == "__main__":
    main(float(sys.argv[1]))
