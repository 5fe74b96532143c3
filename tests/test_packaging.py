"""The built wheel works outside the checkout, and the demo runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from examples import demo

ROOT = Path(__file__).parents[1]


def run_python(*args, **options):
    return subprocess.check_output([sys.executable, *args], text=True, **options)


def read_kernels(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.cu*")}


def test_wheel_contains_kernels_and_runs_cli(tmp_path):
    site_packages = tmp_path / "site-packages"
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    pip_flags = ["--no-index", "--no-deps", "--no-compile"]
    run_python("-m", "pip", "install", *pip_flags, "--target", site_packages, wheel)
    expected_kernels = read_kernels(ROOT / "kernels")
    assert expected_kernels
    assert read_kernels(site_packages / "exactree" / "kernels") == expected_kernels

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site_packages)}}
    module_path = run_python("-c", "import exactree; print(exactree.__file__)", **options)
    assert Path(module_path.strip()).is_relative_to(site_packages)
    (tmp_path / "t.csv").write_text("x,y\n1,no\n2,no\n3,yes\n4,yes\n")
    script = site_packages / "bin" / "exactree"
    run_python(script, "fit", "t.csv", "--target", "y", "-o", "m.tree", **options)
    assert "x < 2.5: no" in run_python("-m", "exactree", "show", "m.tree", **options)
    run_python(script, "predict", "m.tree", "t.csv", "-o", "scored.csv", **options)
    assert (tmp_path / "scored.csv").read_text().splitlines()[-1] == '"yes",0,1'


def test_demo_accuracy_exceeds_majority_class_baseline(tmp_path, capsys):
    demo.main(tmp_path)
    output = capsys.readouterr().out
    accuracy, baseline = (
        float(re.search(rf"{label} accuracy: ([\d.]+)%", output)[1])
        for label in ("Held-out", "Baseline")
    )
    assert baseline + 1 < accuracy < 85  # a higher accuracy would indicate target leakage
