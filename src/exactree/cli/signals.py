"""Exits promptly on SIGINT, SIGTERM or SIGHUP, even during a long native call."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

# Held while a partial output file exists, as only stack unwinding removes that file.
OUTPUT_LOCK = threading.RLock()

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_GRACE_PERIOD_SECONDS = 0.5  # for the main thread to unwind, before the watchdog exits


@contextmanager
def handle_signals() -> Iterator[None]:
    """Python runs handlers only between bytecodes, so a watchdog thread reads the wakeup fd."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _: Any) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    threading.Thread(target=_run_watchdog, args=(wakeup_reader,), daemon=True).start()
    previous_wakeup_fd = signal.set_wakeup_fd(wakeup_writer.fileno())
    previous_handlers = {
        number: signal.signal(number, raise_interrupt)
        for number in _SIGNALS
        if number.name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN  # nohup
    }
    try:
        yield
    finally:
        if received_signals:  # even if a library converted KeyboardInterrupt to another error
            _exit_immediately(received_signals[0])
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_wakeup_fd)
        wakeup_writer.close()


def _run_watchdog(wakeup_reader: socket.socket) -> None:
    with wakeup_reader:
        while received := wakeup_reader.recv(1):
            if received[0] in _SIGNALS:
                time.sleep(_GRACE_PERIOD_SECONDS)
                with OUTPUT_LOCK:
                    _exit_immediately(received[0])


def _exit_immediately(signal_number: int) -> NoReturn:
    """Exit without joining worker threads."""
    if sys.stderr.isatty():
        os.write(sys.stderr.fileno(), b"\x1b[?25h\n")  # show the cursor, which a progress bar hides
    os._exit(128 + signal_number)
