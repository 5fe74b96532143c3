from contextlib import closing

import pytest
from emulator import emulate_gpu

from exactree.backends.cuda import CudaBackend


@pytest.fixture
def gpu(cuda):
    """The CUDA backend, on the GPU if there is one and otherwise emulated."""
    with closing(CudaBackend()) as backend:
        yield backend


@pytest.fixture
def device_state():
    """Emulate the GPU, even if there is one, and return the emulator's counters."""
    with emulate_gpu() as state:
        yield state
