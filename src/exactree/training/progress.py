"""Progress reporting on standard error."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from copy import copy
from typing import Any, Self

_DISPLAY_DELAY_SECONDS = 1.0  # before the bar appears under `verbose=None`
_REFRESH_INTERVAL_SECONDS = 0.2


class ProgressReporter:
    """Shows a bar on a terminal. Elsewhere it prints lines, but only if `verbose` is positive."""

    def __init__(self, verbose: int | None) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shows_bar = is_terminal and (verbose is None or bool(verbose))
        self._prints_lines = bool(verbose) and not is_terminal
        self._next_refresh = time.monotonic() + (0 if verbose else _DISPLAY_DELAY_SECONDS)
        self._bar: Any = None
        self._canceled = threading.Event()

    def create_silent_copy(self) -> Self:
        """Return a reporter for a sub-fit. It displays nothing, and is canceled with this one."""
        silent = copy(self)
        silent._shows_bar = silent._prints_lines = False
        return silent

    def report(self, text: str | Callable[[], str], fraction_done: float | None = None) -> None:
        """Display `text`. If it is a function, it is called only when the text is displayed."""
        if self._canceled.is_set():
            raise CancelledError
        is_refresh_due = self._shows_bar and time.monotonic() >= self._next_refresh
        if not (self._prints_lines or is_refresh_due):
            return
        text = text if isinstance(text, str) else text()
        if self._prints_lines:
            print(text, file=sys.stderr)
        else:
            self._next_refresh = time.monotonic() + _REFRESH_INTERVAL_SECONDS
            self._bar = self._bar or _start_bar()
            self._bar.update(self._bar.task_ids[0], description=text, completed=fraction_done)

    def cancel_fit(self) -> None:
        """Make `report` raise `CancelledError` in all threads. SIGINT reaches only one."""
        self._canceled.set()

    def close(self) -> None:
        self.cancel_fit()
        if self._bar is not None:
            self._bar.stop()


def _start_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=1.0)
    bar.start()
    return bar
