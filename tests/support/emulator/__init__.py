"""Runs the CUDA backend without a GPU: the real kernels on the CPU, behind a fake CuPy.

It verifies logic and arithmetic. It has no concurrency, so it cannot detect a missing atomic or a
memory ordering error, and it does not model speed.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from emulator.fake_cupy import cupy
from emulator.state import DEVICE_STATE, DeviceState

__all__ = ["DeviceState", "emulate_gpu"]

_lock = threading.Lock()
_previous_modules: list[object] = []  # a stack, because contexts may nest or overlap
_ABSENT = object()


@contextmanager
def emulate_gpu(seed: int = 0) -> Iterator[DeviceState]:
    """Make `import cupy` return the fake, in every host thread. `seed` sets the thread order."""
    with _lock:
        _previous_modules.append(sys.modules.get("cupy", _ABSENT))
        sys.modules["cupy"] = cupy
        DEVICE_STATE.reset(seed)
    try:
        yield DEVICE_STATE
    finally:
        with _lock:
            if (previous := _previous_modules.pop()) is _ABSENT:
                del sys.modules["cupy"]
            else:
                sys.modules["cupy"] = previous
