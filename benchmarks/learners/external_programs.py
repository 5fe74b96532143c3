"""Peers in R and Java, with default parameters. Their startup and input parsing are not timed.

Each script has two commands, and prints one value per line:

fit DATA MODEL      prints "started", "stopped", the leaf count and the library's version
predict DATA MODEL  prints the predictions
"""

import shutil
import subprocess
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.learners import Learner, LearnerUnavailableError
from benchmarks.spec import TARGET_COLUMN, Samples

_SCRIPT_DIRECTORY = Path(__file__).parent
_WEKA_JAR = Path("/usr/share/java/weka.jar")  # installed by Debian's package


class ExternalProgramLearner(Learner):
    is_in_process = False
    command_prefix: ClassVar[list[str | Path]]

    def fit(self, samples: Path) -> None:
        command = self._build_command("fit", samples)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            self.timer.stop()  # startup and parsing must not count toward the timeout either
            process.stdout.readline()  # "started"
            self.timer.start()
            process.stdout.readline()  # "stopped"
            self.timer.stop()
            output_lines = process.stdout.read().splitlines()
        if process.returncode:
            raise RuntimeError(f"{command[0]} exited with status {process.returncode}")
        self._n_leaves, self._version = output_lines

    def predict(self, samples: Path) -> np.ndarray:
        output = subprocess.check_output(self._build_command("predict", samples))
        return np.array(output.split(), np.float64)

    def count_leaves(self) -> int:
        return int(self._n_leaves)

    def get_version(self) -> str:
        return self._version

    def _build_command(self, subcommand: str, data_path: Path) -> list[str | Path]:
        return [*self.command_prefix, subcommand, data_path, self.work_directory / "model"]


class RpartLearner(ExternalProgramLearner):
    command_prefix: ClassVar = ["Rscript", _SCRIPT_DIRECTORY / "rpart.R"]

    def convert_input(self, samples: Samples) -> Path:
        if not shutil.which("Rscript"):
            raise LearnerUnavailableError("R and rpart are required (Debian's r-cran-rpart)")
        path = self.work_directory / "samples.csv"
        csv.write_csv(samples.to_table(), path)
        return path


class J48Learner(ExternalProgramLearner):
    command_prefix: ClassVar = [
        "java",
        "-XX:MaxRAMPercentage=60",
        "-cp",
        _WEKA_JAR,
        _SCRIPT_DIRECTORY / "RunJ48.java",
    ]

    def convert_input(self, samples: Samples) -> Path:
        if not (_WEKA_JAR.exists() and shutil.which("javac")):
            raise LearnerUnavailableError(
                "Weka and a JDK are required (Debian's weka and default-jdk-headless)"
            )
        path = self.work_directory / "samples.arff"
        _write_arff(samples.to_table(), path)
        return path


def _write_arff(table: pa.Table, path: Path) -> None:
    attributes = [
        f"@attribute {name} {_format_arff_type(name, table[name])}" for name in table.column_names
    ]
    text_columns = [column.cast(pa.string()).fill_null("?") for column in table.columns]
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write("\n".join(["@relation samples", *attributes, "@data\n"]).encode())
        csv.write_csv(pa.table(text_columns, table.column_names), file, options)


def _format_arff_type(name: str, column: pa.ChunkedArray) -> str:
    if name == TARGET_COLUMN:
        return "{" + ",".join(map(str, range(column.to_numpy().max() + 1))) + "}"
    if pa.types.is_dictionary(column.type):
        return "{" + ",".join(column.chunk(0).dictionary.to_pylist()) + "}"
    return "numeric"
