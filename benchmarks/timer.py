"""Wall time and peak memory of one timed step."""

import math
import time
from collections.abc import Callable
from pathlib import Path


def _ignore_event(event: str) -> None:
    pass


class Timer:
    """Measures `seconds` and `peak_bytes` between `start` and `stop`.

    `on_event` receives "started" and "stopped". A learner that runs an external program may
    restart the timer, or stop it early, to exclude work that is not being measured.
    """

    def __init__(self, on_event: Callable[[str], None] = _ignore_event) -> None:
        self._on_event = on_event
        self.is_running = False
        self.read_seconds: float | None = None

    def start(self) -> None:
        self._on_event("started")
        try:
            Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak RSS
            self._start_rss = _read_status_bytes("VmRSS")
        except OSError:  # some sandboxes do not support clear_refs
            self._start_rss = math.nan
        self.is_running, self._start_time = True, time.perf_counter()

    def record_read_time(self) -> None:
        """Set `read_seconds` to the time since `start`."""
        self.read_seconds = time.perf_counter() - self._start_time

    def stop(self) -> None:
        if self.is_running:
            self.is_running, self.seconds = False, time.perf_counter() - self._start_time
            self.peak_bytes = max(_read_status_bytes("VmHWM") - self._start_rss, 0)
            self._on_event("stopped")


def _read_status_bytes(field: str) -> float:
    """Return `field` of /proc/self/status in bytes, or NaN if the field is absent."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 if field in status else math.nan
