"""The example in docs/architecture.md of how to add a criterion works as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_FIT_SCRIPT = """
import numpy as np, exactree
from emulator import emulate_gpu

def compute_score(y):
    return (np.bincount(y) ** 3).sum() / len(y) ** 2

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
for edges in ([0.3], [-1, 0, 0.5]):
    y = np.digitize(X[:, 1] + rng.normal(size=300), edges)
    left_masks = [x < threshold for x in X.T for threshold in np.sort(x)[1:]]
    best_left = max(left_masks, key=lambda left: compute_score(y[left]) + compute_score(y[~left]))
    with emulate_gpu():
        models = [
            exactree.DecisionTreeClassifier(criterion="cubic", backend=backend).fit(X, y)
            for backend in ("numpy", "numba", "cuda")
        ]
    tree = models[0].tree_
    assert ((X[:, tree.feature[0]] < tree.threshold[0]) == best_left).all()
    assert np.isclose(tree.impurity[0], 1 - compute_score(y) / len(y))
    assert len({model.to_json().replace(model.backend, "") for model in models}) == 1
for estimator_class in (exactree.CARTClassifier, exactree.RandomForestClassifier):
    assert estimator_class(criterion="cubic", backend="numpy").fit(X, y).score(X, y) > 0.4
"""


def test_a_criterion_is_one_class_and_one_struct(tmp_path):
    package, page = tmp_path / "exactree", (ROOT / "docs/architecture.md").read_text()
    shutil.copytree(ROOT / "src/exactree", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "kernels", package / "kernels")
    python, cuda = (re.search(rf"```{tag}\n(.*?)```", page, re.S)[1] for tag in ("py", "cuda"))
    with (package / "backends/criteria.py").open("a") as source:
        source.write(python)
    header = package / "kernels/criteria.cuh"
    header.write_text(header.read_text().replace("struct Gini ", cuda + "struct Gini "))

    paths = os.pathsep.join(map(str, (tmp_path, ROOT / "tests/support")))
    environment = os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(
        [sys.executable, "-c", _FIT_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
