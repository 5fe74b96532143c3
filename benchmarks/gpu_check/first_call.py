"""Times a new process's first fit, with an empty kernel cache and with a populated one."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory


def time_fits(scale: float) -> None:
    import numpy as np

    X = np.random.default_rng(0).standard_normal((max(round(1e5 * scale), 150), 28), np.float32)
    y, times = X[:, 0] * X[:, 1] > X[:, 2], [time.perf_counter()]
    from exactree import DecisionTreeClassifier

    times.append(time.perf_counter())
    for _ in range(2):
        DecisionTreeClassifier(criterion="entropy", max_depth=8, backend="cuda").fit(X, y)
        times.append(time.perf_counter())
    import_seconds, first_seconds, second_seconds = np.diff(times)
    print(
        f"import {import_seconds:.2f} s, first fit {first_seconds:.2f} s, "
        f"second fit {second_seconds:.3f} s"
    )


def main(scale: str) -> None:
    print("100k x 28 host rows, depth 8. The first fit imports CuPy and starts CUDA.")
    with TemporaryDirectory() as cache_directory:
        environment = {**os.environ, "CUPY_CACHE_DIR": cache_directory, "CUDA_CACHE_DISABLE": "1"}
        for state in ("Empty kernel cache", "Populated kernel cache"):
            print(f"{state}: ", end="", flush=True)
            code = f"from {__package__}.first_call import time_fits; time_fits({scale})"
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)


if __name__ == "__main__":
    main(sys.argv[1])
