"""With this directory on PYTHONPATH, `import cupy` returns the fake, in child processes too."""

import os
import sys

from emulator.fake_cupy import cupy

if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
    cupy.cuda.runtime.getDeviceCount = lambda: 0
sys.modules[__name__] = cupy
