"""Runs a part from this checkout with a timeout, and captures its output."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from benchmarks.gpu_check.parts import Part

ROOT = Path(__file__).resolve().parents[2]


class PartResult(NamedTuple):
    name: str
    status: str
    seconds: float
    output: str

    @property
    def has_passed(self) -> bool:
        return self.status == "passed"


class Runner:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._processes: set[subprocess.Popen[bytes]] = set()

    def run(self, part: Part, timeout: float) -> PartResult:
        start_time = time.monotonic()
        with TemporaryFile() as log:
            try:
                exit_status = self._run_command(part.command, log.fileno(), timeout)
                status = f"FAILED with status {exit_status}" if exit_status else "passed"
            except subprocess.TimeoutExpired:
                status = "TIMED OUT; run it alone"
            except OSError as error:
                status = f"FAILED to start {part.command[0]}: {error.strerror}"
            log.seek(0)
            output = log.read().decode(errors="replace")
        return PartResult(
            name=part.name, status=status, seconds=time.monotonic() - start_time, output=output
        )

    def stop(self) -> None:
        for process in list(self._processes):
            _kill_process_group(process)

    def _run_command(self, command: list[str], log: int, timeout: float) -> int:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        self._processes.add(process)
        try:
            return process.wait(timeout)
        finally:
            _kill_process_group(process)
            self._processes.discard(process)


@contextmanager
def open_runner(is_rehearsal: bool) -> Iterator[Runner]:
    """Set TMPDIR to a temporary directory, because a killed part cannot delete its files."""
    support = ROOT / "tests/support"
    paths = [support / "emulator/as_cupy"] * is_rehearsal + [ROOT / "src", ROOT, support]
    inherited_paths = filter(None, [os.environ.get("PYTHONPATH")])
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        yield Runner(
            {
                **os.environ,
                "PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited_paths]),
                "PYTHONUNBUFFERED": "1",
                "EXACTREE_REQUIRE_GPU": "1",
                "TMPDIR": directory,
            }
        )


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    """Kill the process and its workers, which would otherwise keep using the GPU."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
